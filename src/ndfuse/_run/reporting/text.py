"""The report as plain text."""

import linecache
from textwrap import wrap

from ndfuse._run.reporting.findings import COMPILED, LIBRARY, Finding, Findings
from ndfuse._run.reporting.sampling import Activity
from ndfuse._run.wording import counted, label

_WIDTH = 100
_INDENT = " " * 16

# Seconds. Less than this shows as 0.00.
_LEAST = 0.005


def heading(findings: Findings) -> str:
    text = f"{findings.elapsed:.2f} s in all"
    if findings.total > 1.1 * findings.elapsed:
        text += f", and {findings.total:.2f} s over all threads"
    return text


def totals(findings: Findings) -> str:
    ledger, spent = findings.ledger, findings.overheads
    parts = [f"Loading and compiling took {spent[Activity.COMPILING]:.2f} s"]
    for activity, name in (
        (Activity.COUNTING, "counting and entering regions"),
        (Activity.CHECKING, "checking"),
        (Activity.IMPORTING, "imports"),
    ):
        parts += [f"{name} {spent[activity]:.2f} s"] * (spent[activity] >= _LEAST)
    regions = f"{counted(ledger.compiled, 'region')} compiled, {len(ledger.ran):,} ran"
    return f"{regions}. {', '.join(parts)}."


def where(findings: Findings, finding: Finding) -> str:
    if not finding.filename:
        return "outside your code"
    function = findings.functions.get(finding, "<module>")
    return label(finding.filename, finding.first_line, finding.last_line, function)


def verdict(findings: Findings, finding: Finding) -> str:
    if finding.state == COMPILED:
        text = f"Compiled, and entered {counted(findings.runs(finding), 'time')}."
        warming = findings.warming[finding]
        return text + f" {warming:.2f} s was in Python, until it was hot." * (warming >= _LEAST)
    if finding.state == LIBRARY:
        return f"The time is spent {finding.reason}."
    if not (cause := finding.cause) or cause == finding[:2]:
        return f"Not compiled: it {finding.reason}."
    subject = f"line {cause[1]}" if cause[0] == finding.filename else label(*cause)
    return f"Not compiled: {subject} {finding.reason}."


def _source(filename: str, line: int) -> list[str]:
    text, room = linecache.getline(filename, line).strip(), _WIDTH - len(f"{_INDENT}{line} | ")
    text = text if len(text) <= room else f"{text[: room - 3]}..."
    shown = "".join(x if x.isprintable() else "?" for x in text)
    return [f"{_INDENT}{line} | {shown}"] if shown else []


def written(findings: Findings) -> str:
    lines, given = [f"ndfuse: {heading(findings)}"], {""}
    for finding in findings.hottest():
        seconds = findings.seconds[finding]
        lines += [
            "",
            f"{seconds:7.2f} s {seconds / findings.total:4.0%}  {where(findings, finding)}",
        ]
        lines += _source(finding.filename, finding.first_line)
        if finding.cause and finding.cause != (finding.filename, finding.first_line):
            lines += _source(*finding.cause)
        for text in (verdict(findings, finding), finding.advice * (finding.advice not in given)):
            lines += wrap(text, _WIDTH, initial_indent=_INDENT, subsequent_indent=_INDENT)
        given.add(finding.advice)
    return "\n".join([*lines, "", totals(findings)])
