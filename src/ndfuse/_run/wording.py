"""Phrases that `--report` and `--check` share."""

import os


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def label(filename: str, first: int, last: int = 0, function: str = "<module>") -> str:
    place = f"{os.path.basename(filename)}:{first}" + (f"-{last}" if last > first else "")
    return place if function == "<module>" else f"{place} in {function}"
