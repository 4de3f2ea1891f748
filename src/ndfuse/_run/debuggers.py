"""Keeping pdb, and the debuggers built like it, from stepping into counters.

A debugger that starts late, at a `breakpoint()`, finds functions that are already instrumented.
"""

from __future__ import annotations

from importlib.machinery import SourceFileLoader

from ndfuse._run.frames import RUN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, ModuleType
    from typing import Any


def hide_counters(bdb: ModuleType) -> None:
    stop_here = bdb.Bdb.stop_here

    def stop_in_the_program(debugger: Any, frame: FrameType) -> Any:
        return not frame.f_code.co_filename.startswith(RUN) and stop_here(debugger, frame)

    if stop_here.__module__ != __name__:
        bdb.Bdb.stop_here = stop_in_the_program


class BdbLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        hide_counters(module)
