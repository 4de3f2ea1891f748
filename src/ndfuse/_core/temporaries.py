"""Telling the arrays that a program holds from those that an operation makes along the way.

A byte cap is about the former: `x.std()` and `x += 1` must work in a manager that has room for `x`
alone. Marking every composite operation would cost those who use no cap, so the call stack is read
instead, and only at the moment when a cap would otherwise be exceeded.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable, Iterator
from itertools import takewhile
from traceback import walk_stack
from types import FrameType
from typing import TYPE_CHECKING, Any

from ndfuse._core import handle
from ndfuse._core.handle import Storage

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# These only pass a call on, so their frames do not make an operation composite.
_PLUMBING = ("ndfuse._array", "ndfuse._core", "ndfuse._managers")
_WRITERS = ("setitem", "write")


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _arrays(values: Iterable[Any]) -> Iterator[NDArray]:
    for value in values:
        items = value if isinstance(value, list | tuple) else (value,)
        yield from (x for x in items if type(x) is handle.Array and not x._storage.closed)


def _is_operation(frame: FrameType) -> bool:
    """An operator that is one primitive skips its function, so `binary` stands for that."""
    if frame.f_code.co_name == "binary" and frame.f_back:
        return _module(frame.f_back) == "ndfuse._array.operators"
    return frame.f_code.co_name[0].isalpha() and not _module(frame).startswith(_PLUMBING)


def _writes(frame: FrameType) -> bool:
    return frame.f_code.co_name in _WRITERS or type(frame.f_locals.get("out")) is handle.Array


class Call:
    """The outermost call into ndfuse that is in progress on this thread."""

    def __init__(self) -> None:
        # The caller's frame holds this object, and would make a cycle that keeps arrays alive.
        stack = (frame for frame, _ in walk_stack(sys._getframe(2)))
        self._frames = list(takewhile(lambda frame: _module(frame).startswith("ndfuse."), stack))
        entry = inspect.getargvalues(self._frames[-1])
        names = (*entry.args, entry.varargs or "")
        self._operands = list(_arrays(map(entry.locals.get, names)))

    def temporaries(self) -> set[Storage]:
        """Return the storages that its variables hold, other than its operands."""
        held = (x for frame in self._frames for x in _arrays(frame.f_locals.values()))
        return {x._storage for x in held} - {x._storage for x in self._operands}

    def excused(self) -> set[Any]:
        """Return a set that lasts as long as the call, for what was let past a cap during it.

        A temporary in the middle of an expression is in no variable, and is known only from this.
        """
        found: set[Any] = self._frames[-1].f_locals.setdefault("<excused>", set())
        return found

    def is_working_space(self, x: NDArray) -> bool:
        """Whether to count a new array as a temporary.

        It is one if it is about to be written to another array, or if a step of a composite made it
        and it has no more elements than an operand. Should it turn out to be the composite's
        result, the next call finds it held.
        """
        is_step = sum(map(_is_operation, self._frames)) > 1
        is_modest = any(operand.size >= x.size for operand in self._operands)
        return (is_step and is_modest) or any(map(_writes, self._frames))
