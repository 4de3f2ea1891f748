"""`--report`: where a program's time went, what was compiled, and why the rest was not.

The report only watches. Nothing that it measures reaches the decision to compile.
"""

import os

from ndfuse._run import endings
from ndfuse._run.options import options
from ndfuse._run.reporting import page, text
from ndfuse._run.reporting.findings import Findings
from ndfuse._run.reporting.ledger import Ledger
from ndfuse._run.reporting.sampling import Sampler


def start(destination: str) -> None:
    """Report at exit: as a page if there is a destination, and otherwise on standard error."""
    path = destination and os.path.abspath(destination)
    ledger = Ledger()
    options.observers.append(ledger.note)
    options.obstacles = ledger.obstacles
    sampler = Sampler(ledger)

    def finish() -> str:
        sampler.stop()
        findings = Findings(sampler.samples, sampler.elapsed, ledger)
        if not path:
            return text.written(findings)
        try:
            with open(path, "w", encoding="utf-8", errors="replace") as file:
                file.write(page.written(findings))
        except OSError as error:
            return f"{text.written(findings)}\nndfuse: cannot write {path}: {error.strerror}"
        return f"ndfuse: {text.totals(findings)}\nndfuse: the report is in {path}"

    endings.say_at_exit(finish)
