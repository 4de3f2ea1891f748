"""Write a file's arrays in another format, such as .params to .safetensors."""

import argparse
from collections import Counter
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from ndfuse._io import files, formats, storage
from ndfuse._io.entry import Entry
from ndfuse._io.formats import Format
from ndfuse._sparse.array import SparseArray
from ndfuse.cli import _options
from ndfuse.cli._errors import CommandError, UsageError, check_destination


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", metavar="IN", help="a path or URL; its bytes tell its format")
    add("output", metavar="OUT", help="a path or URL; its suffix picks the format")
    add("--format", choices=formats.WRITABLE, help="write this format, whatever the suffix")
    add("-f", "--force", "--overwrite", action="store_true", help="replace OUT if it exists")
    add("--only", nargs="+", metavar="NAME", help="keep just these arrays, by name or position")
    add("--number", action="store_true", help="put each array's position before its name")
    add("--dense", action="store_true", help="write sparse arrays with all their zeros")
    _options.add_reading_options(parser)


def _check_output(arguments: argparse.Namespace) -> None:
    output = arguments.output
    if "://" not in output:
        check_destination(Path(output).expanduser())
    if not arguments.force and storage.exists(output, _options.storage_options(arguments, output)):
        raise UsageError(f"{storage.name_of(output)} exists; add --force to replace it")


def _format(arguments: argparse.Namespace, is_lone_dense: bool) -> Format:
    try:
        return formats.for_saving(arguments.output, arguments.format, is_lone_dense)
    except ValueError as error:
        raise UsageError(str(error).removeprefix("save: ")) from None


def _chosen(entries: list[Entry], arguments: argparse.Namespace) -> list[Entry]:
    positions = [] if arguments.only else list(range(len(entries)))
    for wanted in arguments.only or ():
        found = [n for n, entry in enumerate(entries) if entry.name == wanted]
        found = found or [n for n in range(len(entries)) if str(n) == wanted]
        if not found:
            raise UsageError(f"there is no array {wanted!r}; `ndfuse info` lists them")
        positions += found
    chosen = []
    for position in dict.fromkeys(positions):
        name, array, omission, _ = entries[position]
        if omission:
            member = f"array {position}" if name is None else repr(name)
            raise CommandError(f"{member} is {omission}; pick the others with --only")
        if arguments.number:
            name = str(position) if name is None else f"{position}.{name}"
        if arguments.dense and isinstance(array, SparseArray):
            array = array.to_dense().numpy()
        chosen.append(Entry(name, array))
    return chosen


def _check_fit(entries: list[Entry], format: Format) -> None:
    """Refuse, in the command's own terms, what an option would put right."""
    if format.holds == "one" and len(entries) != 1:
        raise CommandError(
            f"{format.name} holds one array, not {len(entries)}; pick it with --only"
        )
    if any(entry.contents is None for entry in entries):
        raise CommandError('an entry is "none", which cannot be written; pick others with --only')
    if format.name != "mxnet" and any(isinstance(x.contents, SparseArray) for x in entries):
        raise CommandError(f"{format.name} cannot hold sparse arrays; add --dense")
    for name, count in Counter(entry.name for entry in entries).items():
        if name is not None and count > 1 and format.name != "djl_list":
            raise CommandError(
                f"{count} arrays are called {name!r}; add --number to tell them apart"
            )


def run(arguments: argparse.Namespace) -> None:
    errors = Console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    bars = Progress(*columns, console=errors, transient=True)
    # Older versions of rich end even disabled bars with a blank line.
    with _options.one_line_errors(), bars if errors.is_terminal else nullcontext():
        _format(arguments, True)
        _check_output(arguments)
        task = bars.add_task("reading", total=None)
        options = _options.storage_options(arguments, arguments.input)
        with storage.reading(
            arguments.input, options, "read", partial(bars.advance, task)
        ) as source:
            bars.update(task, total=source.size)
            found, entries = files.read(source, **_options.table_options(arguments))
        entries = _chosen(entries, arguments)
        is_lone_dense = found.holds == "one" and isinstance(entries[0].contents, np.ndarray)
        format = _format(arguments, is_lone_dense)
        _check_fit(entries, format)
        # Reading may have taken minutes.
        _check_output(arguments)
        total = sum(entry.contents.nbytes for entry in entries if entry.contents is not None)
        bars.reset(task, total=total, description="writing")
        options = _options.storage_options(arguments, arguments.output)
        files.write(arguments.output, entries, format, options, partial(bars.advance, task))
    count = f"{len(entries)} array{'' if len(entries) == 1 else 's'}"
    print(f"Wrote {count} to {storage.name_of(arguments.output)} ({found.name} to {format.name})")
