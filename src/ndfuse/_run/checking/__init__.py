"""`--check`: running each region's first executions as Python too, and comparing the results.

The program goes on with what the region made, so it behaves as it does without the check. NumPy and
the compiler are not loaded until there is a region.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from ndfuse._run import endings
from ndfuse._run.options import options

if TYPE_CHECKING:
    from ndfuse._jit.evaluation.state import Job
    from ndfuse._run.checking.comparing import Check


def start() -> None:
    checks: list[Check] = []
    process = os.getpid()

    def observe(job: Job, region: Any) -> None:
        if not hasattr(region, "refusal") and os.getpid() == process:
            from ndfuse._run.checking.comparing import Check

            checks.append(Check(job, region))

    def finish() -> str:
        if not any(x.attempts for x in checks):
            return "ndfuse check: no region ran, so the results are Python's own."
        from ndfuse._run.checking.text import written

        return written(checks)

    options.observers.append(observe)
    endings.say_at_exit(finish)
