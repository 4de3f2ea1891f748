"""What the commands that open files share."""

import argparse
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ndfuse.cli._errors import CommandError


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError("expected KEY=VALUE, as in anon=true")
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value


def _column(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--storage-option",
        action="append",
        type=_option,
        default=[],
        metavar="KEY=VALUE",
        help="a setting for a URL's file system, such as endpoint_url=...; may be repeated",
    )
    add = parser.add_argument_group("reading CSV and TSV").add_argument
    add("--columns", nargs="+", type=_column, metavar="COLUMN", help="positions from 0, or names")
    add("--header", type=int, metavar="LINES", help="how many lines come before the numbers")
    add("--footer", type=int, metavar="LINES", help="how many lines to drop from the end")
    add("--delimiter", metavar="CHARACTER", help="what separates cells")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, '.' or ','")
    add("--comments", metavar="TEXT", help="what a comment starts with; '' for no comments")
    add("--empty-rows", choices=["skip", "nan"], help="what a row of only delimiters is")
    add("--dtype", help="default: float64")
    add("--encoding", help="the text's encoding")


def table_options(arguments: argparse.Namespace) -> dict[str, Any]:
    layout = ("columns", "header", "footer", "comments", "empty_rows")
    names = (*layout, "delimiter", "decimal", "dtype", "encoding")
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def storage_options(arguments: argparse.Namespace, location: str) -> dict[str, Any] | None:
    return dict(arguments.storage_option) if "://" in location else None


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Each storage client has exceptions of its own, with no common base."""
    try:
        yield
    except (CommandError, BrokenPipeError):
        raise
    except Exception as error:
        message = " ".join(str(error).split()) or type(error).__name__
        if isinstance(error, OSError) and error.filename and error.strerror:
            message = f"{error.filename}: {error.strerror}"
        elif isinstance(error, FileNotFoundError):
            message = f"not found: {message}"
        raise CommandError(message.removeprefix("load: ").removeprefix("save: ")) from error
