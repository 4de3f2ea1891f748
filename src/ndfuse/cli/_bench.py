"""Race ndfuse against NumPy and whichever other array libraries are installed."""

import argparse
import json
import math
from pathlib import Path

from rich.console import Console
from rich.progress import track

from ndfuse._basics.config import settings
from ndfuse._basics.device import gpu
from ndfuse._basics.errors import DeviceError
from ndfuse._bench import cold, limits, race, report
from ndfuse._bench.case import Suite
from ndfuse._bench.libraries import PEERS, is_installed
from ndfuse._bench.suites import SUITES
from ndfuse._core.scope import placed
from ndfuse.cli._errors import CommandError, UsageError, check_destination

METHOD = """Every library runs the same source, written as for NumPy: none is given its own softmax,
layer norm, GELU or buffer donation, and numexpr runs only the programs that it can express. Each
has its own process, and one is timed at a time. A time is the median of warm calls, and counts
only if the first and the last result match NumPy's in float64. Ratios above 1 favour ndfuse.
Three peers are ndfuse itself: on one-thread, under nd.jit, and under nd.jit on NumPy's arrays. A
share of the bandwidth is the time that this machine needs just to read the inputs and write the
outputs, at their size, over ndfuse's time."""


def _size(text: str) -> int:
    scale = {"K": 10**3, "M": 10**6}.get(text[-1:].upper())
    try:
        size = float(text[:-1]) * scale if scale else float(text)
    except ValueError:
        size = 0
    if not 1 <= size < math.inf:
        raise argparse.ArgumentTypeError(f"expected a size such as 4096, 100K or 16M, got {text!r}")
    return round(size)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = METHOD
    add = parser.add_argument
    add("--quick", action="store_true", help="up to 1M elements, fewer repeats, no torch.compile")
    add("--suite", choices=SUITES, default="core", help="what to measure (default: core)")
    add("--only", nargs="+", metavar="PATTERN", help="programs whose name holds one, as in 'k*s'")
    add("--sizes", nargs="+", type=_size, metavar="N", help="element counts, such as 100K 16M")
    add("--peers", nargs="*", choices=PEERS, help="whom to race besides NumPy (default: installed)")
    add("--limits", action="store_true", help="also show each program's share of the bandwidth")
    add("--json", type=Path, metavar="FILE", help="also write every figure to FILE")
    add("--markdown", action="store_true", help="print the report as Markdown")


def _peers(suite: Suite, arguments: argparse.Namespace) -> list[str]:
    if arguments.peers is None:
        wanted = [peer for peer in suite.peers if is_installed(peer)]
        return [peer for peer in wanted if not (arguments.quick and "compile" in peer)]
    for peer in arguments.peers:
        if not is_installed(peer):
            raise UsageError(f"{peer} is not installed: pip install {PEERS[peer].package}")
    return [peer for peer in PEERS if peer == "numpy" or peer in arguments.peers]


def _publish(found: report.Report, peers: list[str], arguments: argparse.Namespace) -> None:
    setting = report.setting(peers)
    report.show(found, setting, arguments.markdown)
    if arguments.json:
        record = {"suite": arguments.suite, "quick": arguments.quick, **setting, **found.figures}
        arguments.json.write_text(json.dumps(record, indent=1) + "\n")


def run(arguments: argparse.Namespace) -> None:
    suite = SUITES[arguments.suite]
    jobs = suite.jobs(arguments.only, arguments.sizes, arguments.quick)
    if not jobs:
        raise UsageError(f"--only matches none of {', '.join(suite.cases)}")
    if suite.contender == "ndfuse-gpu":
        try:
            placed(gpu(), "bench")
        except DeviceError as error:
            raise CommandError(str(error).removeprefix("bench: ")) from None
    peers = _peers(suite, arguments)
    if arguments.json:
        check_destination(arguments.json)

    # Redrawing takes a core from the library being timed, so it happens only between jobs.
    errors = Console(stderr=True)
    progress = track(
        jobs,
        arguments.suite,
        console=errors,
        auto_refresh=False,
        transient=True,
        disable=not errors.is_terminal,
    )
    if suite.kind == "cold":
        found = cold.summarise(cold.run(arguments.suite, progress, arguments.quick))
    else:
        rows: list[race.Row] = []
        try:
            rows.extend(race.run(arguments.suite, progress, peers, arguments.quick))
        except KeyboardInterrupt:
            if rows:
                _publish(race.summarise(suite, rows), peers, arguments)
            raise
        counts = sorted({1, settings.threads}) if arguments.limits else []
        found = race.summarise(suite, rows, [limits.measure(threads) for threads in counts])

    _publish(found, peers, arguments)
    if found.failures:
        raise CommandError(
            f"ndfuse gave no checked result in {found.failures} of {len(jobs)} cases"
        )
