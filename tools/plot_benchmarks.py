"""Turn the timing tools' JSON into a chart, OUTPUT.svg, and a table of every time, OUTPUT.csv.

    python tools/plot_benchmarks.py bench core.json wide.json --output docs/figures/arrays

KIND names what wrote the files: `ndfuse bench`, or `time_programs.py`, `time_npbench.py` or
`time_kernels.py`. Each program is a row, slowest last, with its ratios on a logarithmic axis.
Times in the table are in seconds, and a contender that failed has none.
"""

import argparse
import csv
import json
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from ndfuse._bench.race import GROUPS

# Told apart by shape too, and by readers with any kind of colour blindness.
MARKS = (
    '<circle cx="{x:.1f}" cy="{y}" r="4" fill="#0072b2"/>',
    '<path d="M{x:.1f} {y}m-5 0l5-5 5 5-5 5z" fill="#d55e00"/>',
)
WIDTH, LEFT, RIGHT, TOP, ROW = 760, 220, 730, 92, 14

Figures = dict[str, float]
Records = Iterator[tuple[str, dict[str, Any]]]


class Ratio(NamedTuple):
    """The time of the fastest rival over ours."""

    legend: str
    ours: str
    rivals: Sequence[str]


class Kind(NamedTuple):
    read: Callable[[Any], Records]
    columns: Sequence[str]
    ratios: tuple[Ratio, Ratio]


def read_bench(file: Any) -> Records:
    for result in file["results"]:
        times = {
            name: x["seconds"] for name, x in result["libraries"].items() if x["status"] == "ok"
        }
        share = {"share_of_bandwidth": result.get("share_of_bandwidth")}
        yield f"{result['case']} {result['size']:,}", times | share


def read_rows(file: Any) -> Records:
    for row in file["rows"]:
        yield f"{row['name']} {file.get('size', '')}".strip(), {} if "error" in row else row


KINDS = {
    "bench": Kind(
        read_bench,
        ("ndfuse", "nd.jit", "numpy", "torch", "torch.compile", "jax", "share_of_bandwidth"),
        (
            Ratio(f"than {GROUPS['eager'].legend}", "ndfuse", GROUPS["eager"].peers),
            Ratio(f"than {GROUPS['compilers'].legend}", "ndfuse", GROUPS["compilers"].peers),
        ),
    ),
    "programs": Kind(
        read_rows,
        ("python", "empty", "filled"),
        (
            Ratio("than Python, with a filled kernel cache", "filled", ["python"]),
            Ratio("than Python, with an empty one", "empty", ["python"]),
        ),
    ),
    "npbench": Kind(
        read_rows,
        ("ndfuse", "numpy", "numba", "jax"),
        (
            Ratio("than NumPy", "ndfuse", ["numpy"]),
            Ratio("than the best of NumPy, Numba and JAX", "ndfuse", ["numpy", "numba", "jax"]),
        ),
    ),
    "kernels": Kind(
        lambda file: iter(file.items()),
        ("arrays", "nd.jit", "numpy", "torch", "torch.compile", "jax", "numba"),
        (
            Ratio("than NumPy, under nd.jit", "nd.jit", ["numpy"]),
            Ratio("than NumPy, on NDArrays with no decorator", "arrays", ["numpy"]),
        ),
    ),
}


def read(kind: Kind, files: list[Path]) -> dict[str, Figures]:
    """Return each program's figures. Of two records of one program, the later file's counts."""
    return {
        name: {key: record[key] for key in kind.columns if isinstance(record.get(key), float)}
        for file in files
        for name, record in kind.read(json.loads(file.read_text()))
    }


def ratios_of(kind: Kind, times: Figures) -> Figures:
    return {
        legend: min(found) / times[ours]
        for legend, ours, rivals in kind.ratios
        if ours in times and (found := [times[name] for name in rivals if name in times])
    }


def write_table(path: Path, kind: Kind, programs: dict[str, Figures]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, ["program", *kind.columns], lineterminator="\n")
        writer.writeheader()
        for name, figures in programs.items():
            writer.writerow({"program": name} | {key: f"{x:.4g}" for key, x in figures.items()})


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y + 4}" text-anchor="{anchor}">{escape(words)}</text>'


def chart(kind: Kind, rows: list[tuple[str, Figures]]) -> str:
    marks = {ratio.legend: mark for ratio, mark in zip(kind.ratios, MARKS, strict=True)}
    powers = [math.log2(x) for _, ratios in rows for x in ratios.values()]
    low, high = math.floor(min(-1, *powers)), math.ceil(max(1, *powers))
    bottom = TOP + ROW * len(rows)

    def place(ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(ratio) - low) / (high - low)

    parts = [text(12, 16, "How many times faster ndfuse is; left of 1x it is slower")]
    for line, (group, mark) in enumerate(marks.items()):
        if found := [ratios[group] for _, ratios in rows if group in ratios]:
            mean, y = statistics.geometric_mean(found), 36 + 16 * line
            legend = f"{group}: geometric mean {mean:.2f}x"
            parts += [mark.format(x=18, y=y), text(30, y, legend)]
    for ratio in (2.0**power for power in range(low, high + 1)):
        x, colour = place(ratio), "#222" if ratio == 1 else "#ddd"
        parts.append(f'<path d="M{x:.1f} {TOP - 8}V{bottom - 4}" stroke="{colour}"/>')
        parts += [text(x, y, f"{ratio:g}x", "middle") for y in (TOP - 18, bottom + 6)]
    for line, (name, ratios) in enumerate(rows):
        y = TOP + ROW * line
        parts += [
            text(LEFT - 10, y, name, "end"),
            f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#0001"/>',
        ]
        parts += [marks[group].format(x=place(x), y=y) for group, x in ratios.items()]
    size = f'width="{WIDTH}" height="{bottom + 20}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    )
    return "\n".join([opening, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kind", choices=list(KINDS), metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()
    kind = KINDS[arguments.kind]
    programs = read(kind, arguments.files)
    rows = [(name, x) for name, times in programs.items() if (x := ratios_of(kind, times))]
    if not rows:
        parser.error("these files hold no ratios against other libraries")
    rows.sort(key=lambda row: -min(row[1].values()))
    arguments.output.with_suffix(".svg").write_text(chart(kind, rows))
    write_table(arguments.output.with_suffix(".csv"), kind, programs)


if __name__ == "__main__":
    main()
