"""The report as one page that needs no other file. All text goes through `_escaped`."""

import linecache
import os
import sys
from collections import defaultdict

from ndfuse._run.reporting import text
from ndfuse._run.reporting.advice import advice_for
from ndfuse._run.reporting.findings import COMPILED, LIBRARY, PYTHON, Finding, Findings
from ndfuse._run.reporting.ledger import Place
from ndfuse._run.units import FILES

_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#39;"})

# Lines and findings with less than this share of the time are not marked with it.
_LEAST_SHARE = 0.005

_HEAD = """\
<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2024; background: #fff;
  max-width: 72em; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.4em } h2 { font-size: 1.1em; margin-top: 2em; overflow-wrap: anywhere }
table { border-collapse: collapse; width: 100% }
td { padding: 0 .6em; vertical-align: top }
a { color: #0b5cad }
code, .source td { font: 13px/1.5 ui-monospace, Menlo, Consolas, monospace }
.summary td { padding: .4em .6em; border-top: 1px solid #dde1e5 }
.number { text-align: right; white-space: nowrap; color: #60666d; width: 1% }
.source .text { white-space: pre-wrap; overflow-wrap: anywhere; border-left: 4px solid #fff }
.source .note { font: 14px/1.45 system-ui, sans-serif; padding: .3em .6em; background: #f1f3f5 }
.advice { color: #50565d }
.tag { padding: .1em .5em; border-radius: .3em }
.tag.compiled, .compiled .text { background: #e1f4e4; border-color: #2e9447 }
.tag.Python, .Python .text { background: #fdebd7; border-color: #d9730d }
.tag.library, .library .text { background: #e4edfb; border-color: #4a7fd0 }
tr:target .number { background: #fff3b0 }
</style>
"""


def _escaped(value: str) -> str:
    return value.translate(_ENTITIES)


def _prose(value: str) -> str:
    """What stands between backquotes is code."""
    parts = _escaped(value).split("`")
    return "".join(f"<code>{x}</code>" if n % 2 else x for n, x in enumerate(parts))


def _explained(verdict: str, advice: str) -> str:
    return _prose(verdict) + f' <span class="advice">{_prose(advice)}</span>' * bool(advice)


def _tag(state: str) -> str:
    return f'<span class="tag {state}">{state}</span>'


def _summary_row(findings: Findings, finding: Finding, files: list[str]) -> str:
    seconds, place = findings.seconds[finding], _escaped(text.where(findings, finding))
    if finding.filename:
        place = f'<a href="#f{files.index(finding.filename)}-{finding.first_line}">{place}</a>'
    return (
        f'<tr><td class="number">{seconds:.2f} s</td>'
        f'<td class="number">{seconds / findings.total:.0%}</td>'
        f"<td>{_tag(finding.state)}</td><td>{place}</td>"
        f"<td>{_explained(text.verdict(findings, finding), finding.advice)}</td></tr>"
    )


def _marks(findings: Findings) -> tuple[dict[Place, str], dict[Place, list[str]]]:
    """Return each line's state, and the notes that follow it. Later marks replace earlier ones."""
    states: dict[Place, str] = {}
    notes: dict[Place, list[str]] = defaultdict(list)

    def mark(filename: str, first: int, last: int, state: str) -> None:
        states.update(((filename, n), state) for n in range(first, last + 1))

    shown = [x for x, y in findings.seconds.items() if y >= _LEAST_SHARE * findings.total]
    shown.sort(key=lambda x: x.first_line - x.last_line)
    for finding in shown:
        mark(finding.filename, finding.first_line, finding.last_line, finding.state)
        if finding.cause is None:
            note = _explained(text.verdict(findings, finding), finding.advice)
            notes[finding.filename, finding.first_line].append(note)
    for region in findings.ledger.ran:
        mark(region.filename, region.first_line, region.last_line, COMPILED)
        for code in (x for x in region.callees if x.co_filename in FILES):
            last = max(x or 0 for _, _, x in code.co_lines())
            mark(code.co_filename, code.co_firstlineno, last, COMPILED)
    causes = {x.cause: x.reason for x in shown if x.cause}
    for place, reason in (findings.refusals | causes).items():
        states[place] = PYTHON
        notes[place].append(_explained(f"Not compiled: it {reason}.", advice_for(reason)))
    return states, notes


def written(findings: Findings) -> str:
    states, notes = _marks(findings)
    times: dict[str, float] = defaultdict(float)
    for place in filter(all, states):
        times[place[0]] += findings.lines.get(place, 0)
    files = sorted(times, key=lambda x: -times[x])
    title = _escaped(f"ndfuse run {os.path.basename(sys.argv[0] if sys.argv else '')}")
    parts = [
        f"{_HEAD}<title>{title}</title>\n<h1>{title}</h1>",
        f"<p>{_escaped(text.heading(findings))}. {_escaped(text.totals(findings))}</p>",
        '<table class="summary">',
        *(_summary_row(findings, x, files) for x in findings.hottest()),
        "</table>",
        f"<p>Lines below are marked {_tag(COMPILED)}, {_tag(PYTHON)} or {_tag(LIBRARY)}. A region's"
        " time stands at its first line, and includes the functions that it calls.</p>",
    ]
    for number, filename in enumerate(files):
        parts.append(f'<h2>{_escaped(filename)}</h2>\n<table class="source">')
        for line, source in enumerate(linecache.getlines(filename), 1):
            seconds = findings.lines.get(place := (filename, line), 0)
            time = f"{seconds:.2f} s" * (seconds > _LEAST_SHARE * findings.total)
            parts.append(
                f'<tr id="f{number}-{line}" class="{states.get(place, "")}">'
                f'<td class="number">{time}</td><td class="number">{line}</td>'
                f'<td class="text">{_escaped(source.rstrip())}</td></tr>'
            )
            parts += (
                f'<tr><td></td><td></td><td class="note">{x}</td></tr>'
                for x in notes.get(place, ())
            )
        parts.append("</table>")
    return "\n".join([*parts, "</html>\n"])
