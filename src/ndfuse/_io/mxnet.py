"""MXNet's list of arrays. All four record versions are read. A file is written all V2 or all V3."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np

from ndfuse._basics.dtypes import Data, DType
from ndfuse._basics.layout import Shape
from ndfuse._core.contents import data_of
from ndfuse._core.handle import adopt
from ndfuse._io.entry import Entry, code_for, distinct_names, stored_dtype
from ndfuse._io.sink import Sink
from ndfuse._io.source import Source
from ndfuse._sparse import build
from ndfuse._sparse.array import SparseArray

SIGNATURE = struct.pack("<Q", 0x112)

_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
# A storage code is also the number of index arrays.
_UNDEFINED, _DENSE, _ROW_SPARSE, _CSR = -1, 0, 1, 2
_DTYPES = {
    0: "float32",
    1: "float64",
    2: "float16",
    3: "uint8",
    4: "int32",
    5: "int8",
    6: "int64",
    7: "bool",
    8: "int16",
    9: "uint16",
    10: "uint32",
    11: "uint64",
    12: "bfloat16",
}
_CPU_CONTEXT = (1, 0)
_SHORTEST_RECORD = 4


def read(source: Source) -> list[Entry]:
    if source.take(8, "the signature") != SIGNATURE:
        raise source.error("needs MXNet's signature", 0)
    _, count = source.numbers("<QQ", "the array count")
    source.need(count * _SHORTEST_RECORD, f"{count:,} arrays")
    arrays = [_read_record(source) for _ in range(count)]
    name_count = source.number("<Q", "the name count")
    if name_count not in (0, count):
        raise source.error(f"needs 0 or {count} names, got {name_count:,}", source.offset - 8)
    return [Entry(_read_name(source) if name_count else None, array) for array in arrays]


def _read_name(source: Source) -> str:
    raw = source.take(source.number("<Q", "a name's length"), "a name")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        start = source.offset - len(raw)
        raise source.error(f"needs a name in UTF-8, got {raw[:40]!r}", start) from None


def _read_shape(source: Source) -> Shape:
    """Read a shape. An unknown rank gives `(-1,)`."""
    rank = source.number("<i", "a rank")
    return (-1,) if rank == -1 else source.extents(rank, "<q")


def _read_dtype(source: Source) -> tuple[DType, bool]:
    code = source.number("<i", "a dtype")
    if code not in _DTYPES:
        raise source.error(f"needs a dtype code from 0 to 12, got {code}", source.offset - 4)
    return stored_dtype(_DTYPES[code], "<")


def _read_record(source: Source) -> Data | SparseArray | None:
    version = source.number("<I", "a record")
    storage = source.number("<i", "a storage type") if version in (_V2, _V3) else _DENSE
    if not _UNDEFINED <= storage <= _CSR:
        raise source.error(f"needs a storage type from 0 to 2, got {storage}", source.offset - 4)
    if storage > _DENSE:
        # Skip the shape of the values. MXNet writes it before it is final, so it may be stale.
        _read_shape(source)
    # The oldest records have no version, and start with the rank.
    shape = _read_shape(source) if version in (_V1, _V2, _V3) else source.extents(version, "<I")
    if -1 in shape if version == _V3 else not shape:
        return None
    source.take(8, "a device")
    dtype = _read_dtype(source)
    if storage > _DENSE:
        return _read_sparse(source, storage, dtype, source.checked(shape))
    return source.array(*dtype, shape)


def _read_sparse(
    source: Source, storage: int, dtype: tuple[DType, bool], shape: Shape
) -> SparseArray:
    start = source.offset
    layouts = [(*_read_dtype(source), _read_shape(source)) for _ in range(storage)]
    values_shape = layouts[-1][2] + (shape[1:] if storage == _ROW_SPARSE else ())
    values = adopt(source.array(*dtype, values_shape, access="read"))
    indices = [adopt(source.array(*layout, access="read")) for layout in layouts]
    try:
        if storage == _ROW_SPARSE:
            return build.row_sparse(values, indices[0], shape, copy=False)
        return build.csr(values, indices[1], indices[0], shape, copy=False)
    except (TypeError, ValueError) as error:
        raise source.error(str(error), start) from None


def _shape(shape: Shape) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def _record(array: Data | SparseArray | None, version: int) -> tuple[bytes, list[Data]]:
    """Return a record's fields, and the arrays that follow them."""
    if array is None:
        raise TypeError("save: needs arrays, got None, which MXNet 1.9 itself could not load")
    code = code_for(array.dtype, _DTYPES, "mxnet")
    description = _shape(array.shape) + struct.pack("<3i", *_CPU_CONTEXT, code)
    if isinstance(array, np.ndarray):
        return struct.pack("<Ii", version, _DENSE) + description, [array]
    if version == _V3:
        raise ValueError(
            "save: mxnet cannot hold a sparse array and a 0-d array in one file; "
            "give the 0-d array the shape (1,)"
        )
    if array.sparse_format == "row_sparse":
        parts = [array.indices]
    elif array.ndim == 2:
        array = array.to_sparse("csr")
        parts = [array.indptr, array.indices]
    else:
        raise ValueError(
            f"save: mxnet holds a COO array as CSR, which needs two axes, got shape {array.shape}"
        )
    indices = [data_of(part).astype(np.int64, copy=False) for part in parts]
    fields = struct.pack("<Ii", version, len(indices)) + _shape(array.data.shape) + description
    for index in indices:
        fields += struct.pack("<i", code_for(index.dtype, _DTYPES, "mxnet")) + _shape(index.shape)
    return fields, [data_of(array.data), *indices]


def write(sink: Sink, entries: Sequence[Entry]) -> None:
    # MXNet's bindings put named arrays in a map, and would lose all but one of a repeated name.
    is_named = any(entry.name is not None for entry in entries)
    names = distinct_names(entries, "mxnet") if is_named else []
    has_scalar = any(array is not None and not array.shape for _, array, *_ in entries)
    records = [_record(array, _V3 if has_scalar else _V2) for _, array, *_ in entries]
    sink.write(SIGNATURE + struct.pack("<QQ", 0, len(records)))
    for fields, arrays in records:
        sink.write(fields)
        for array in arrays:
            sink.array(array, "<")
    sink.numbers("<Q", len(names))
    for name in map(str.encode, names):
        sink.write(struct.pack("<Q", len(name)) + name)
