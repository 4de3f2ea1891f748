"""Reading and writing a running function's variables, and hiding our frames from tracebacks."""

from __future__ import annotations

import _imp
import gc
import os
import sys
from types import TracebackType

from ndfuse._run.units import FILES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from types import FrameType
    from typing import Any, TypeVar

    _Function = TypeVar("_Function", bound=Callable[..., Any])

PACKAGE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
RUN = os.path.join(PACKAGE, "_run", "")
_SITES, _DECORATOR = (os.path.join(PACKAGE, "_jit", x) for x in ("sites.py", "function.py"))


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Return a function's own variables. The frame keeps no copy, which would keep them alive."""
    if (found := frame.f_locals) is frame.f_globals:
        return {}
    variables = dict(found)
    # Only a function's are a copy. `exec` may have been given variables of its own.
    if sys.version_info < (3, 13) and frame.f_code.co_name != "<module>":
        found.clear()
    return variables


def assign(frame: FrameType, values: Mapping[str, Any]) -> None:
    if not values:
        return
    found = frame.f_locals
    if sys.version_info >= (3, 13):
        found.update(values)
        if sys.version_info >= (3, 14):
            _drop_overwritten(frame)
    else:
        import ctypes

        # Only these are written, since another thread may be changing a shared variable.
        found.clear()
        found.update(values)
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
        found.clear()


def _drop_overwritten(frame: FrameType) -> None:
    """Free the values that were replaced, which Python would keep until the function returns.

    It keeps them, in a tuple, in case the frame's stack has borrowed one. Between statements it has
    not. The field that holds the tuple is recognised by its contents.
    """
    import ctypes

    count = type(frame).__basicsize__ // ctypes.sizeof(ctypes.c_void_p)
    fields = (ctypes.c_void_p * count).from_address(id(frame))
    # A running frame's own variables are not among its referents.
    for kept in gc.get_referents(frame):
        if type(kept) is tuple and id(kept) in (addresses := list(fields)):
            fields[addresses.index(id(kept))] = None
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(kept))


def is_finding_a_module(start: FrameType) -> bool:
    frame = start if _imp.lock_held() else None
    while frame is not None and frame.f_code.co_name != "_find_spec":
        frame = frame.f_back
    return frame is not None


def is_programs(error: BaseException) -> bool:
    """Whether the program's own code raised an exception, as a signal handler may at any time."""
    return any(x.tb_frame.f_code.co_filename in FILES for x in _entries(error.__traceback__))


def or_else(default: Any) -> Callable[[_Function], _Function]:
    """Make a function that only looks at the program give a safe answer if it fails."""

    def decorate(function: Any) -> Any:
        def guarded(*args: Any) -> Any:
            try:
                return function(*args)
            except Exception as error:
                if is_programs(error):
                    raise
                return default

        return guarded

    return decorate


def _entries(traceback: TracebackType | None) -> list[TracebackType]:
    found = []
    while traceback is not None:
        found.append(traceback)
        traceback = traceback.tb_next
    return found


def _is_shell(entry: TracebackType) -> bool:
    return entry.tb_frame.f_code.co_varnames[:1] == (".run",)


def _is_ours(entry: TracebackType) -> bool:
    return _is_shell(entry) or entry.tb_frame.f_code.co_filename == _SITES


def _merged(real: TracebackType, shell: TracebackType) -> TracebackType:
    """Return an entry for the real frame that points at what its shell was running."""
    place = [*shell.tb_frame.f_code.co_positions()][shell.tb_lasti // 2]
    places = [*real.tb_frame.f_code.co_positions()]
    if place not in places:
        return shell
    return TracebackType(None, real.tb_frame, 2 * places.index(place), shell.tb_lineno)


def mended(traceback: TracebackType | None) -> TracebackType | None:
    """Return the traceback that the program would have had under Python.

    Our frames go, with those of the libraries that we call. The frames of `nd.jit` stay.
    """
    kept: list[TracebackType] = []
    is_ours = is_taken_over = is_decorated = False
    for entry in _entries(traceback):
        name, file = entry.tb_frame.f_code.co_name, entry.tb_frame.f_code.co_filename
        is_decorated = (is_decorated or file == _DECORATOR) and not file.startswith(RUN)
        if file.startswith(RUN) or (file == _SITES and not is_decorated):
            # `Call.rest` runs the program's iterator, which may be a library's.
            is_ours = name != "rest"
            is_taken_over |= name == "take_over"
            # A bare `raise` adds no entry for the frame that it is in, be that a shell.
            after = entry.tb_next
            if is_taken_over and name == "resume" and not (after and _is_ours(after)):
                del kept[-1:]
                is_ours = is_taken_over = False
        elif is_taken_over and kept and _is_shell(entry):
            is_same = kept[-1].tb_frame.f_code.co_name == name
            kept[-1:] = [_merged(kept[-1], entry)] if is_same else [kept[-1], entry]
            is_ours = is_taken_over = False
        elif not is_ours or file in FILES or _is_shell(entry):
            kept.append(entry)
            is_ours = is_taken_over = False
    for entry, after in zip(kept, [*kept[1:], None], strict=False):
        entry.tb_next = after
    return kept[0] if kept else None


def mend() -> None:
    """Mend the traceback of the exception that is being handled, if there is one."""
    if (error := sys.exception()) is not None:
        error.__traceback__ = mended(error.__traceback__)
