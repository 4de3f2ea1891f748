"""Warm times of ndfuse and its peers, and the ratios between them.

The libraries take turns at each job, so a machine whose speed drifts treats them alike.
"""

import statistics
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from ndfuse._bench import limits
from ndfuse._bench.case import Job, Suite
from ndfuse._bench.child import Child
from ndfuse._bench.libraries import PEERS
from ndfuse._bench.measure import Outcome
from ndfuse._bench.report import Report, duration, label, problem
from ndfuse._bench.suites import SUITES


class Group(NamedTuple):
    peers: Sequence[str]
    legend: str


# Each ratio is the time of the fastest in a group over that of ndfuse.
GROUPS = {
    "numpy": Group(["numpy"], "NumPy"),
    "torch": Group(["torch"], "eager PyTorch"),
    "eager": Group(["numpy", "torch"], "the better of NumPy and eager PyTorch"),
    "compilers": Group(["jax", "torch.compile"], "the better of jax.jit and torch.compile"),
    "cupy": Group(["cupy"], "eager CuPy"),
    "torch-gpu": Group(["torch-gpu"], "eager PyTorch on the GPU"),
    "torch.compile-gpu": Group(["torch.compile-gpu"], "torch.compile on the GPU"),
    "best": Group([name for name, x in PEERS.items() if x.package != "ndfuse"], "the best peer"),
    "one-thread": Group(["one-thread"], "ndfuse on one thread"),
}
BOUND_FACTOR, BOUND_SECONDS = 1.25, 2e-6


class Row(NamedTuple):
    job: Job
    outcomes: dict[str, Outcome]

    @property
    def times(self) -> dict[str, float]:
        return {name: x["seconds"] for name, x in self.outcomes.items() if x["status"] == "ok"}

    def ratios(self, ours: str = "ndfuse") -> dict[str, float]:
        times = self.times
        return {
            group: min(rivals) / times[ours]
            for group, (names, _) in GROUPS.items()
            if ours in times and (rivals := [times[name] for name in names if name in times])
        }

    def share_of_bound(self) -> float | None:
        times = self.times
        if "ndfuse" not in times or "numpy" not in times:
            return None
        return times["ndfuse"] / (BOUND_FACTOR * times["numpy"] + BOUND_SECONDS)

    def share_of_limit(self, machine: limits.Limits) -> float | None:
        own = self.outcomes["ndfuse"]
        if own["status"] != "ok":
            return None
        return machine.least_seconds(own["read_bytes"], own["written_bytes"]) / own["seconds"]

    def loss(self, rivals: Sequence[str]) -> str:
        """Say how ndfuse lost, or return "" if it did not."""
        times = self.times
        if "ndfuse" not in times:
            return f"{label(self.job)}: {self.outcomes['ndfuse']['status']}"
        field = [name for name in times if name in ("ndfuse", *(rivals or GROUPS["best"].peers))]
        winner = min(field, key=lambda name: times[name])
        ratio = times[winner] / times["ndfuse"]
        return f"{label(self.job)}: {ratio:.2f}x {winner}" if ratio < 1 else ""


def run(suite: str, jobs: Iterable[Job], peers: Sequence[str], quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        children = {"ndfuse": stack.enter_context(Child(SUITES[suite].contender, directory))}
        for name in peers:
            children[name] = stack.enter_context(Child(name, directory, **PEERS[name].variables))
        for job in jobs:
            judged = children["numpy"].ask("expect", suite, job)
            outcomes = {
                name: child.ask("speed", suite, job, quick)
                if judged["status"] == "ok"
                else unjudged(judged)
                for name, child in children.items()
            }
            yield Row(job, outcomes)


def unjudged(failure: Outcome) -> Outcome:
    return {"status": "error", "detail": f"NumPy in float64 failed: {failure['detail']}"}


def _cell(outcome: Outcome) -> str:
    if outcome["status"] == "ok":
        return duration(outcome["seconds"])
    return "-" if outcome["status"] == "unsupported" else outcome["status"]


def _decorated(suite: Suite, rows: Sequence[Row]) -> dict[str, list[str]]:
    """Return the means of the ways of running under `nd.jit` that took part."""
    return {
        f"Geometric means of {ours}": [
            f"{statistics.geometric_mean(found):.2f}x {GROUPS[group].legend}"
            for group in suite.ratios
            if (found := [x[group] for row in rows if group in (x := row.ratios(ours))])
        ]
        for ours in ("nd.jit", "nd.jit-numpy")
    }


def summarise(suite: Suite, rows: Sequence[Row], machine: Sequence[limits.Limits] = ()) -> Report:
    """Tabulate a race. Shares of the bandwidth are of the last of `machine`, if it is given."""
    ratios = [row.ratios() for row in rows]
    groups = (*suite.ratios, "one-thread")
    columns = {group: [x[group] for x in ratios if group in x] for group in groups}
    means = {group: statistics.geometric_mean(x) for group, x in columns.items() if x}
    losses = [loss for row in rows if (loss := row.loss(suite.rivals))]

    table = [["program", "size", *rows[0].outcomes, *(f"vs {group}" for group in means)]]
    results: list[dict[str, Any]] = []
    for row, found in zip(rows, ratios, strict=True):
        shown = [f"{found[group]:.2f}x" if group in found else "-" for group in means]
        table.append(
            [row.job.case, f"{row.job.size:,}", *map(_cell, row.outcomes.values()), *shown]
        )
        results.append({**row.job._asdict(), "libraries": row.outcomes, "ratios": found})

    notes = {
        "Geometric means": [
            f"{mean:.2f}x {GROUPS[group].legend} ({len(columns[group])} of {len(rows)} cases)"
            for group, mean in means.items()
        ],
        **_decorated(suite, rows),
        "Losses": losses or ["none"],
        "Problems": [
            problem(row.job, name, outcome)
            for row in rows
            for name, outcome in row.outcomes.items()
            if outcome["status"] not in ("ok", "unsupported")
        ],
    }
    if suite.kind == "bounded":
        table[0].append("of bound")
        over = []
        for row, line, result in zip(rows, table[1:], results, strict=True):
            share = result["share_of_bound"] = row.share_of_bound()
            line.append(f"{share:.0%}" if share else "-")
            if share and share > 1:
                over.append(f"{label(row.job)}: {share:.0%}")
        bound = f"Over the bound of {BOUND_FACTOR} x NumPy + {duration(BOUND_SECONDS)}"
        notes[bound] = over or ["none"]

    figures: dict[str, Any] = {"results": results, "geometric_means": means, "losses": losses}
    if machine:
        table[0].append("of bandwidth")
        for row, line, result in zip(rows, table[1:], results, strict=True):
            share = result["share_of_bandwidth"] = row.share_of_limit(machine[-1])
            line.append(f"{share:.0%}" if share else "-")
        notes |= {f"Limits with threads={x.threads}": limits.described(x) for x in machine}
        figures["limits"] = [{"footprints": limits.FOOTPRINTS, **x._asdict()} for x in machine]
    return Report(table, notes, figures, sum("ndfuse" not in row.times for row in rows))
