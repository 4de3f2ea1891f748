"""The table of formats. One is chosen by the contents when loading, and by suffix when saving."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from ndfuse._io import (
    archives,
    djl,
    djl_model,
    dl4j,
    gzipped,
    java,
    mxnet,
    nd4j,
    nd4j_datasets,
    nd4j_normalizers,
    nd4j_text,
    npy,
    safetensors,
    table,
)
from ndfuse._io.entry import Entry
from ndfuse._io.source import Source


class Format(NamedTuple):
    """A file format.

    `holds` says what a file contains: "one" array, a "list", a list with optional names ("either"),
    or arrays that must have "names".
    """

    name: str
    holds: Literal["one", "list", "either", "names"]
    read: Callable[..., list[Entry]]
    write: Callable[..., None] | None = None
    suffixes: tuple[str, ...] = ()
    is_text: bool = False


_ALL = (
    Format("mxnet", "either", mxnet.read, mxnet.write, (".params", ".nd")),
    Format("djl", "one", djl.read_array, djl.write_arrays, (".ndarray",)),
    Format("djl_list", "either", djl.read_list, djl.write_list, (".ndlist",)),
    Format("djl_model", "list", djl_model.read),
    Format("nd4j", "one", nd4j.read_stream, nd4j.write_stream, (".bin", ".nd4j")),
    Format("nd4j_serde", "one", nd4j.read_serde, None, (".serde",)),
    Format("nd4j_text", "one", nd4j_text.read, nd4j_text.write, (".txt",), is_text=True),
    Format("nd4j_dataset", "names", nd4j_datasets.read_dataset, nd4j_datasets.write_dataset),
    Format(
        "nd4j_multi_dataset",
        "names",
        nd4j_datasets.read_multi_dataset,
        nd4j_datasets.write_multi_dataset,
    ),
    Format("nd4j_normalizer", "names", nd4j_normalizers.read),
    Format("dl4j", "names", dl4j.read, None, (".zip",)),
    Format("npy", "one", npy.read, npy.write, (".npy",)),
    Format("npz", "names", archives.read_npz, archives.write_npz, (".npz",)),
    Format("safetensors", "names", safetensors.read, safetensors.write, (".safetensors",)),
    Format("csv", "one", table.read, table.write, (".csv",), is_text=True),
    Format("tsv", "one", table.read, partial(table.write, delimiter="\t"), (".tsv",), is_text=True),
)
FORMATS = {format.name: format for format in _ALL}
WRITABLE = tuple(format.name for format in _ALL if format.write)

_HEAD_BYTES = 1024
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
# Signatures of unsupported formats that users are likely to try, so that the error can name them.
_FOREIGN = {
    gzipped.SIGNATURE: "gzip data inside gzip data",
    java.OBJECT_SIGNATURE: java.OBJECT,
    b"\x89HDF": "HDF5",
    b"PAR1": "Parquet",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    **{bytes((0x80, version)): "a pickle, which is never loaded" for version in range(2, 6)},
}
# Suffixes of formats that cannot be written. Saving another format under one would mislead other
# programs.
_FOREIGN_SUFFIXES = frozenset(
    ".bz2 .gz .h5 .hdf5 .json .mat .onnx .parquet .pickle .pkl .pt .pth .xls .xlsx .xz .zst".split()  # noqa: SIM905
)


def named(name: str, operation: str) -> Format:
    if not isinstance(name, str) or name.lower() not in FORMATS:
        known = WRITABLE if operation == "save" else FORMATS
        raise ValueError(f"{operation}: format must be one of {', '.join(known)}, got {name!r}")
    return FORMATS[name.lower()]


def for_saving(target: str, name: str | None, is_lone_dense: bool) -> Format:
    stem, suffix = os.path.splitext(target.lower())
    if suffix == ".gz" and str(name or os.path.splitext(stem)[1][1:]).lower() in ("csv", "tsv"):
        plain = for_saving(stem, name, is_lone_dense)
        assert plain.write is not None
        return plain._replace(write=gzipped.deflating(plain.write))
    if name is None and suffix in _FOREIGN_SUFFIXES:
        raise ValueError(f"save: cannot write {suffix} files; choose another suffix, or a format")
    by_suffix = next((format.name for format in _ALL if suffix in format.suffixes), None)
    default = "npy" if is_lone_dense else "mxnet"
    format = named((by_suffix or default) if name is None else name, "save")
    if format.write is None:
        raise ValueError(
            f"save: {format.name} files can only be read; choose one of {', '.join(WRITABLE)}"
        )
    return format


def recognise(source: Source) -> Format:
    return FORMATS[_recognise(source, source.peek(_HEAD_BYTES))]


def _recognise(source: Source, head: bytes) -> str:
    # A safetensors file opens with a length, which could look like any short signature.
    if safetensors.is_safetensors(head):
        return "safetensors"
    for name, signature in (
        ("npy", npy.SIGNATURE),
        ("mxnet", mxnet.SIGNATURE),
        ("djl", djl.SIGNATURE),
        ("djl_model", djl_model.SIGNATURE),
        ("nd4j_normalizer", nd4j_normalizers.SIGNATURE),
    ):
        if head.startswith(signature):
            return name
    if head.startswith(archives.SIGNATURES):
        return "dl4j" if dl4j.is_dl4j(source) else "npz"
    if head.startswith(djl.SIGNATURE, 4) or head == bytes(4):
        return "djl_list"
    if nd4j.is_stream(head):
        return "nd4j"
    if nd4j_datasets.is_dataset(head):
        return "nd4j_dataset"
    if nd4j_datasets.is_multi_dataset(head):
        return "nd4j_multi_dataset"
    if nd4j_text.OPENING.match(head):
        return "nd4j_text"
    if nd4j.is_serde(head):
        return "nd4j_serde"
    for signature, what in _FOREIGN.items():
        if head.startswith(signature):
            raise source.error(f"needs an array file, got {what}")
    if not head:
        raise source.error("the file is empty")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or not _BINARY.search(head):
        return "tsv" if b"\t" in head else "csv"
    raise source.error(
        f"no known format starts with the bytes {head[:8].hex(' ')}; "
        "the file is of another kind, or damaged"
    )
