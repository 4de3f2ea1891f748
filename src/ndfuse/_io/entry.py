"""`Entry`, the record that formats read and write, and the checks that writers share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ndfuse._basics.dtypes import STANDARD, Data, DType, as_dtype, is_bfloat16
from ndfuse._sparse.array import SparseArray

Code = TypeVar("Code")


class Part(NamedTuple):
    """The view that `select` makes of an earlier entry's array, whether NumPy's or ours."""

    position: int
    select: Callable[[Any], Any]


class Entry(NamedTuple):
    """One array of a file.

    `contents` is None for MXNet's "none", and for a member that is not read. `omission` then says
    what that member is. `part` is set if `contents` is a view of another entry's.
    """

    name: str | None
    contents: Data | SparseArray | None
    omission: str | None = None
    part: Part | None = None


def is_foreign(contents: object) -> bool:
    """Whether this is NumPy data of a dtype that ndfuse's arrays lack, such as text or float8."""
    if not isinstance(contents, np.ndarray):
        return False
    dtype = contents.dtype if contents.dtype.isnative else contents.dtype.newbyteorder()
    return not (dtype in STANDARD or is_bfloat16(dtype))


def stored_dtype(name: str, byte_order: str) -> tuple[DType, bool]:
    """Return the dtype called `name`, and whether bytes in `byte_order` need swapping for it."""
    dtype = as_dtype(name, "load")
    return dtype, dtype.itemsize > 1 and not np.dtype(f"{byte_order}u2").isnative


def code_for(dtype: DType, names: Mapping[Code, str], format: str) -> Code:
    """Return a format's code for a dtype."""
    for code, name in names.items():
        if name == dtype.name:
            return code
    raise TypeError(
        f"save: {format} cannot hold {dtype}; convert it with astype, or choose another format"
    )


def dense_contents(entry: Entry, format: str) -> Data:
    """Return an entry's data, for a format that has only dense arrays."""
    if isinstance(entry.contents, np.ndarray):
        return entry.contents
    what = "None" if entry.contents is None else "a sparse array"
    named = "" if entry.name is None else f" ({entry.name!r})"
    raise TypeError(f"save: {format} needs dense arrays, got {what}{named}")


def distinct_names(entries: Sequence[Entry], format: str) -> list[str]:
    """Return the names as UTF-8 keys. An array with none is called `arr_N`, as NumPy does."""
    names = [f"arr_{n}" if entry.name is None else entry.name for n, entry in enumerate(entries)]
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"save: {format} needs distinct names, got {name!r} {count} times")
        if "\0" in name or name != name.encode(errors="replace").decode():
            raise ValueError(f"save: {format} cannot hold the name {name!r}")
    return names
