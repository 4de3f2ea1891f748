"""Converting between users' arrays and the entries that formats read and write."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._array.ndlist import NDList
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import Data
from ndfuse._core.contents import data_of
from ndfuse._core.convert import as_numpy
from ndfuse._core.handle import adopt, sharing
from ndfuse._core.scope import placed
from ndfuse._core.tape import check_unrecorded
from ndfuse._io import formats, gzipped, safetensors, storage
from ndfuse._io.entry import Entry, is_foreign
from ndfuse._io.formats import Format
from ndfuse._io.source import Progress, Source
from ndfuse._io.storage import Location, Options
from ndfuse._sparse import build
from ndfuse._sparse.array import SparseArray


class Archive(dict[Any, Any]):
    """A dict of an npz file's arrays, with the commonly used parts of NumPy's `NpzFile`."""

    @property
    def files(self) -> list[str]:
        return list(self)

    def close(self) -> None:
        """Do nothing: the file is already closed, and the arrays stay usable."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def save(
    target: Location,
    arrays: Any,
    format: str | None,
    storage_options: Options,
    compress: bool,
    header: Sequence[str] | None,
) -> None:
    entries, is_lone = _entries(arrays)
    is_lone_dense = is_lone and isinstance(entries[0].contents, np.ndarray)
    name = storage.name_of(target)
    if hasattr(target, "write"):
        # A file object from `gzip.open` or the like compresses by itself, so ignore that suffix.
        name = re.sub(r"\.(gz|bz2|xz|zst)$", "", name)
    chosen = formats.for_saving(name, format, is_lone_dense)
    if chosen.name == "djl" and not is_lone:
        chosen = formats.FORMATS["djl_list"]
    if chosen.holds == "one" and not is_lone:
        raise ValueError(
            f"save: {chosen.name} needs a lone array, got a {type(arrays).__name__} of "
            f"{len(entries)}; make it one array, or choose npz, safetensors or mxnet"
        )
    options: dict[str, Any] = {}
    if compress:
        options |= _only_for(("npz",), chosen, "save", compress=True)
    if header is not None:
        options |= _only_for(("csv", "tsv"), chosen, "save", header=header)
    write(target, entries, chosen, storage_options, **options)


def write(
    target: Location,
    entries: Sequence[Entry],
    format: Format,
    storage_options: Options = None,
    progress: Progress | None = None,
    **options: Any,
) -> None:
    assert format.write is not None
    with storage.writing(target, storage_options, progress) as sink:
        format.write(sink, entries, **options)


def _only_for(
    names: Sequence[str], format: Format, operation: str, **options: Any
) -> dict[str, Any]:
    if options and format.name not in names:
        raise ValueError(
            f"{operation}: {next(iter(options))} is for {' and '.join(names)} files, "
            f"got {format.name}"
        )
    return options


def _entries(arrays: Any) -> tuple[list[Entry], bool]:
    """Return what is to be saved, and whether it is a lone array."""
    if isinstance(arrays, Mapping) and not hasattr(arrays, "tocsr"):
        for name in arrays:
            if not isinstance(name, str):
                raise TypeError(f"save: needs strings as names, got {name!r:.40}")
        # Pass on the NumPy-only dtypes that `load` can return. Each format checks the dtypes.
        return [
            Entry(name, x) if type(x) is np.ndarray and is_foreign(x) else _entry(name, x)
            for name, x in arrays.items()
        ], False
    if isinstance(arrays, NDList):
        return [_entry(getattr(array, "name", None), array) for array in arrays], False
    # A list of numbers, or of lists of them, is one array, as it is everywhere else.
    if isinstance(arrays, list | tuple) and (not arrays or any(map(_is_entry, arrays))):
        return [_entry(None, array) for array in arrays], False
    if arrays is None:
        raise TypeError("save: needs arrays, got None")
    name = arrays.name if isinstance(arrays, NDArray | SparseArray) else None
    return [_entry(name, arrays)], True


def _is_entry(x: Any) -> bool:
    return x is None or (hasattr(x, "shape") and not isinstance(x, np.generic))


def _entry(name: str | None, array: Any) -> Entry:
    if isinstance(array, NDArray | SparseArray):
        check_unrecorded(array if isinstance(array, NDArray) else array.data, "save")
    if array is None or isinstance(array, SparseArray):
        return Entry(name, array)
    if hasattr(array, "tocsr"):
        return Entry(name, build.from_scipy(array))
    data = data_of(array) if isinstance(array, NDArray) else as_numpy(array, None, "save")
    return Entry(name, data)


def load(
    source: Location,
    format: str | None,
    mmap: bool,
    storage_options: Options,
    options: dict[str, Any],
    device: Device,
) -> Any:
    with storage.reading(source, storage_options, "map" if mmap else "read") as opened:
        found, entries = read(opened, format, **options)
    names = [entry.name for entry in entries]
    is_keyed = None not in names and len(set(names)) == len(names)
    if is_keyed and (found.holds == "names" or (found.holds == "either" and names)):
        _warn_of_omissions(entries, f"load: {opened.name}", 2)
        arrays = _as_arrays(entries, device)
        return (Archive if found.name == "npz" else dict)(
            (entry.name, entry.contents if is_foreign(entry.contents) else array)
            for entry, array in zip(entries, arrays, strict=True)
            if not entry.omission
        )
    arrays = _as_list(entries, f"load: {opened.name}", device)
    # SciPy's npz is a lone sparse array.
    return arrays[0] if found.holds == "one" or (found.name, names) == ("npz", [None]) else arrays


def _warn_of_omissions(entries: Sequence[Entry], operation: str, depth: int) -> None:
    """Warn about skipped members. `depth` counts ndfuse's frames between the user and here."""
    for position, (name, _, omission, _) in enumerate(entries):
        if omission:
            member = f"array {position}" if name is None else f"{name!r:.80}"
            warnings.warn(
                f"{operation}: left out {member}, as it is {omission}", stacklevel=depth + 2
            )


def _as_list(entries: Sequence[Entry], operation: str, device: Device) -> NDList:
    """Return the entries as an `NDList`, with None for each member that it cannot hold."""
    entries = [
        Entry(entry.name, None, f"of dtype {entry.contents.dtype}, which an NDList cannot hold")
        if entry.contents is not None and is_foreign(entry.contents)
        else entry
        for entry in entries
    ]
    _warn_of_omissions(entries, operation, 3)
    return _as_arrays(entries, device)


def read(source: Source, name: str | None = None, **options: Any) -> tuple[Format, list[Entry]]:
    head = source.peek(9)
    # A safetensors file opens with a length, which could look like the signature.
    if not head.startswith(gzipped.SIGNATURE) or safetensors.is_safetensors(head):
        return _read_plain(source, name, options)
    with gzipped.inflated(source) as inner:
        return _read_plain(inner, name, options)


def _read_plain(
    source: Source, name: str | None, options: dict[str, Any]
) -> tuple[Format, list[Entry]]:
    format = formats.recognise(source) if name is None else formats.named(name, "load")
    if format.is_text and source.access == "map":
        raise source.unmappable("it is text")
    entries = format.read(source, **_only_for(("csv", "tsv"), format, "load", **options))
    source.finish()
    if entries and all(entry.omission for entry in entries):
        raise source.error(
            f"needs numbers or booleans, but what it holds is {entries[0].omission}", 0
        )
    return format, entries


def _as_arrays(entries: Sequence[Entry], device: Device) -> NDList:
    arrays = NDList()
    for name, contents, _, part in entries:
        if contents is None or is_foreign(contents):
            arrays.append(None)
            continue
        array = (
            part.select(arrays[part.position]) if part else _as_array(contents).to_device(device)
        )
        array.name = name
        arrays.append(array)
    return arrays


def _as_array(contents: Data | SparseArray) -> NDArray | SparseArray:
    if isinstance(contents, SparseArray):
        return contents
    # Another process can change a mapped file, so its data counts as shared memory.
    return adopt(contents) if contents.flags.writeable else sharing(contents)


def encode(arrays: Any) -> bytes:
    entries, is_lone = _entries(arrays)
    for position, (name, contents, *_) in enumerate(entries):
        if isinstance(contents, SparseArray):
            entries[position] = _entry(name, contents._dense("encode"))
    write(file := io.BytesIO(), entries, formats.FORMATS["djl" if is_lone else "djl_list"])
    return file.getvalue()


def decode(data: bytes | bytearray | memoryview) -> Any:
    format, entries = read(Source("<bytes>", io.BytesIO(data), memoryview(data).nbytes))
    arrays = _as_list(entries, "decode", placed(None, "decode"))
    return arrays[0] if format.holds == "one" else arrays
