"""`--report`: which pieces were hot, and what became of them."""

import atexit
import sys

from ndfuse._run.counting import Piece
from ndfuse._run.units import all_pieces


def _show() -> None:
    for x in all_pieces():
        if x.takeover or x.refusal or x.saving > 5e6 or (x.obstacle and x.steps > 1000):
            place = f"{x.unit.original.co_filename.rpartition('/')[2]}:{x.first_line}-{x.last_line}"
            state = "taken over" if x.takeover else "counted"
            counts = f"{x.steps} steps, {x.saving / 1e6:.0f} ms to save"
            print(
                place,
                type(x).__name__,
                state,
                counts,
                x.refusal or x.obstacle or "",
                file=sys.stderr,
            )
    if Piece.has_loaded_compiler:
        from ndfuse._jit.report import report
        from ndfuse._run.takeover import project

        print(report(project), file=sys.stderr)


def start(destination: str) -> None:
    atexit.register(_show)
