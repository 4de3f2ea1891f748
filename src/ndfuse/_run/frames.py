"""Reading and writing a running function's variables, and hiding our frames from tracebacks."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from types import FrameType, TracebackType
from typing import Any

from ndfuse._run.units import FILES

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_HIDDEN = tuple(os.path.join(_PACKAGE, x, "") for x in ("_run", "_jit"))


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Return a function's own variables. The frame keeps no copy, which would keep them alive."""
    if (found := frame.f_locals) is frame.f_globals:
        return {}
    variables = dict(found)
    if sys.version_info < (3, 13):
        found.clear()
    return variables


def assign(frame: FrameType, values: Mapping[str, Any]) -> None:
    if values:
        (found := frame.f_locals).update(values)
        if sys.version_info < (3, 13):
            import ctypes

            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
            found.clear()


def is_programs(error: BaseException) -> bool:
    """Whether the program's own code raised an exception, as a signal handler may at any time."""
    return any(x.tb_frame.f_code.co_filename in FILES for x in _entries(error.__traceback__))


def _entries(traceback: TracebackType | None) -> list[TracebackType]:
    found = []
    while traceback is not None:
        found.append(traceback)
        traceback = traceback.tb_next
    return found


def _merged(real: TracebackType, shell: TracebackType) -> TracebackType:
    """Return an entry for the real frame that points at what its shell was running."""
    place = [*shell.tb_frame.f_code.co_positions()][shell.tb_lasti // 2]
    places = [*real.tb_frame.f_code.co_positions()]
    if place not in places:
        return shell
    return TracebackType(None, real.tb_frame, 2 * places.index(place), shell.tb_lineno)


def mended(traceback: TracebackType | None) -> TracebackType | None:
    """Return the traceback that the program would have had under Python."""
    kept: list[TracebackType] = []
    is_taken_over = False
    for entry in _entries(traceback):
        code = entry.tb_frame.f_code
        if code.co_filename.startswith(_HIDDEN):
            is_taken_over |= code.co_name == "take_over"
            while (
                code.co_name == "get_code"
                and kept
                and "importlib" in kept[-1].tb_frame.f_code.co_filename
            ):
                del kept[-1]
        elif is_taken_over and kept and ".run" in code.co_varnames:
            is_same = kept[-1].tb_frame.f_code.co_name == code.co_name
            kept[-1:] = [_merged(kept[-1], entry)] if is_same else [kept[-1], entry]
            is_taken_over = False
        else:
            kept.append(entry)
            is_taken_over = False
    for entry, after in zip(kept, [*kept[1:], None], strict=False):
        entry.tb_next = after
    return kept[0] if kept else None
