"""Print a benchmark's findings, for a terminal or as Markdown."""

import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Column, Table

from ndfuse._basics.config import settings
from ndfuse._bench.case import Job
from ndfuse._bench.libraries import PEERS
from ndfuse._bench.measure import Outcome


class Report(NamedTuple):
    """A table under its header, titled lists, the figures for JSON, and ndfuse's failed jobs."""

    table: list[list[str]]
    notes: dict[str, list[str]]
    figures: dict[str, Any]
    failures: int


def duration(seconds: float) -> str:
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if abs(seconds * scale) < 999.5:
            return f"{seconds * scale:#.3g}".rstrip(".") + f" {unit}"
    return f"{seconds:.2f} s"


def label(job: Job) -> str:
    return f"{job.case} at {job.size:,}"


def problem(job: Job, who: str, outcome: Outcome) -> str:
    return f"{label(job)}, {who}: {outcome['status']} ({outcome['detail']})"


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


def setting(peers: Sequence[str]) -> dict[str, Any]:
    """Return the hardware and the versions, without which the figures mean little."""
    versions = {"python": platform.python_version()}
    for package in ("ndfuse", *(PEERS[peer].package for peer in peers)):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {"processor": _processor(), "threads": settings.threads, "versions": versions}


def _print_markdown(table: list[list[str]]) -> None:
    header, *rows = table
    for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(row)} |")


def _print_aligned(table: list[list[str]]) -> None:
    (first, *others), *rows = table
    columns = (Column(name, justify="right") for name in others)
    drawn = Table(first, *columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
    for row in rows:
        drawn.add_row(*row)
    # Given the terminal's width, rich would cut digits off the figures to fit it.
    Console(width=1000).print(drawn)


def show(report: Report, setting: dict[str, Any], markdown: bool) -> None:
    versions = ", ".join(f"{name} {version}" for name, version in setting["versions"].items())
    print(f"{setting['processor']}, {setting['threads']} threads; {versions}\n")
    (_print_markdown if markdown else _print_aligned)(report.table)
    for title, lines in report.notes.items():
        if lines:
            print(f"\n{title}:", *(f"- {line}" for line in lines), sep="\n")
