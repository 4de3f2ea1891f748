"""Draw ndfuse's speed against its peers as an SVG chart, from files of `ndfuse bench --json`.

    python tools/plot_benchmarks.py core.json wide.json --output docs/benchmarks.svg

Each program is a row, slowest last, with a mark for each group of peers on a logarithmic axis.
"""

import argparse
import json
import math
import statistics
from collections import Counter
from html import escape
from pathlib import Path

from ndfuse._bench.race import GROUPS

# Told apart by shape too, and by readers with any kind of colour blindness.
MARKS = {
    "eager": '<circle cx="{x:.1f}" cy="{y}" r="4" fill="#0072b2"/>',
    "compilers": '<path d="M{x:.1f} {y}m-5 0l5-5 5 5-5 5z" fill="#d55e00"/>',
}
WIDTH, LEFT, RIGHT, TOP, ROW = 760, 220, 730, 92, 14

Rows = list[tuple[str, dict[str, float]]]


def read(files: list[Path]) -> tuple[Rows, str]:
    """Return the rows, and the hardware. Of two figures for one job, the later file's counts."""
    records = [json.loads(file.read_text()) for file in files]
    jobs = {
        (result["case"], result["size"]): ratios
        for record in records
        for result in record["results"]
        if (ratios := {name: x for name, x in result.get("ratios", {}).items() if name in MARKS})
    }
    sizes = Counter(name for name, _ in jobs)
    rows = [
        (f"{name} {size:,}" if sizes[name] > 1 else name, x) for (name, size), x in jobs.items()
    ]
    rows.sort(key=lambda row: -min(row[1].values()))
    machines = {f"{record['processor']}, {record['threads']} threads" for record in records}
    return rows, "; ".join(sorted(machines))


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y + 4}" text-anchor="{anchor}">{escape(words)}</text>'


def chart(rows: Rows, machine: str) -> str:
    powers = [math.log2(x) for _, ratios in rows for x in ratios.values()]
    low, high = math.floor(min(-1, *powers)), math.ceil(max(1, *powers))
    bottom = TOP + ROW * len(rows)

    def place(ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(ratio) - low) / (high - low)

    parts = [text(12, 16, f"How many times faster ndfuse is; left of 1x it is slower ({machine})")]
    for line, (group, mark) in enumerate(MARKS.items()):
        if found := [ratios[group] for _, ratios in rows if group in ratios]:
            mean, y = statistics.geometric_mean(found), 36 + 16 * line
            legend = f"than {GROUPS[group].legend}: geometric mean {mean:.2f}x"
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
        parts += [MARKS[group].format(x=place(x), y=y) for group, x in ratios.items()]
    size = f'width="{WIDTH}" height="{bottom + 20}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    )
    return "\n".join([opening, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()
    rows, machine = read(arguments.files)
    if not rows:
        parser.error("these files hold no ratios against other libraries")
    arguments.output.write_text(chart(rows, machine))


if __name__ == "__main__":
    main()
