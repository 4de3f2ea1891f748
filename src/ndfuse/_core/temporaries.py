"""Telling the arrays that a program holds from those that an operation makes along the way.

A byte cap is about the former: `x.std()` and `x += 1` must work in a manager that has room for `x`
alone. Marking every composite operation would cost those who use no cap, so the call stack is read
instead, and only at the moment when a cap would otherwise be exceeded.
"""

from __future__ import annotations

import inspect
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
    return frame.f_code.co_name[0].isalpha() and not _module(frame).startswith(_PLUMBING)


def _writes(frame: FrameType) -> bool:
    return frame.f_code.co_name in _WRITERS or type(frame.f_locals.get("out")) is handle.Array


def working_space(newcomer: NDArray) -> tuple[set[Storage], bool]:
    """Return the temporaries of the call in progress, and whether to count `newcomer` as one.

    It is one if it is about to be written to another array, or if a step of a composite operation
    made it and it has no more elements than an operand. Should it turn out to be that operation's
    result, the next operation finds it held.
    """
    stack = (frame for frame, _ in walk_stack(inspect.currentframe().f_back))  # type: ignore[union-attr]
    frames = list(takewhile(lambda frame: _module(frame).startswith("ndfuse."), stack))
    entry = inspect.getargvalues(frames[-1])
    operands = list(_arrays(entry.locals.get(name or "") for name in (*entry.args, entry.varargs)))
    in_use = {x._storage for frame in frames for x in _arrays(frame.f_locals.values())}
    is_step = sum(map(_is_operation, frames)) > 1 and any(x.size >= newcomer.size for x in operands)
    return in_use - {x._storage for x in operands}, is_step or any(map(_writes, frames))
