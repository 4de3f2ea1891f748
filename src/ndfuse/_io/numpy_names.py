"""NumPy's file functions. NumPy itself reads and writes the text and raw binary formats.

Unlike `nd.save`, those writers are not atomic: a failure leaves a partial file.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import STANDARD
from ndfuse._core.convert import Operand
from ndfuse._io.api import save
from ndfuse._ops.creation.basic import asarray


def _or_default(dtype: DTypeLike | None) -> Any:
    return settings.default_float if dtype is None else dtype


def _loaded(found: Any) -> Any:
    """Convert numeric NumPy data to an `NDArray`, and return anything else unchanged."""
    if isinstance(found, list):
        return list(map(_loaded, found))
    return asarray(found) if type(found) is np.ndarray and found.dtype in STANDARD else found


def loadtxt(fname: Any, dtype: DTypeLike | None = None, *args: Any, **options: Any) -> Any:
    """Read a table as `numpy.loadtxt` does, with its options. `nd.load` detects them.

    Strings and records are returned as NumPy arrays.

    >>> nd.loadtxt(["x,y", "1,2", "3,4"], delimiter=",", skiprows=1).tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    return _loaded(np.loadtxt(fname, _or_default(dtype), *args, **options))


def genfromtxt(fname: Any, *args: Any, **options: Any) -> Any:
    """Read a table with gaps as `numpy.genfromtxt` does, with its options.

    Strings, records and masked arrays are returned as NumPy arrays.

    >>> nd.genfromtxt(["1,", "3,4"], delimiter=",").tolist()
    [[1.0, nan], [3.0, 4.0]]
    """
    if not args:
        options.setdefault("dtype", settings.default_float)
    return _loaded(np.genfromtxt(fname, *args, **options))


def savetxt(
    fname: Any, X: Operand, fmt: str | Sequence[str] = "%.18e", *args: Any, **options: Any
) -> None:
    """Write a vector or a matrix as `numpy.savetxt` does, with its options.

    >>> import sys
    >>> nd.savetxt(sys.stdout, nd.eye(2), "%d", delimiter=",")
    1,0
    0,1
    """
    np.savetxt(fname, np.asarray(X), fmt, *args, **options)


def fromfile(
    file: Any, dtype: DTypeLike | None = None, count: int = -1, sep: str = "", offset: int = 0
) -> NDArray:
    """Return the vector that `x.tofile` wrote. The dtype may have either byte order.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nd.arange(3.0).tofile(f"{folder}/raw")
    ...     nd.fromfile(f"{folder}/raw").tolist()
    [0.0, 1.0, 2.0]
    """
    return asarray(np.fromfile(file, _or_default(dtype), count, sep, offset))


def fromiter(iterable: Iterable[Any], /, dtype: DTypeLike, count: int = -1) -> NDArray:
    """Return a vector of the numbers that an iterable gives: all of them, or the first `count`.

    >>> nd.fromiter((n * n for n in range(3)), int).tolist()
    [0, 1, 4]
    """
    return asarray(np.fromiter(iterable, dtype, count))


def _save_zipped(file: Any, unnamed: Sequence[Any], named: dict[str, Any], compress: bool) -> None:
    numbered = {f"arr_{number}": x for number, x in enumerate(unnamed)}
    if clashes := numbered.keys() & named.keys():
        raise ValueError(f"savez: needs each name once, got {min(clashes)!r} by position too")
    if isinstance(file, str | os.PathLike):
        file = os.fspath(file).removesuffix(".npz") + ".npz"
    save(file, named | numbered, "npz", compress=compress)


def savez(file: Any, *arrays: Operand, **named: Operand) -> None:
    """Save arrays in an npz file, whose path gets that suffix. Unnamed ones are `arr_0` and so on.

    >>> import io
    >>> nd.savez(file := io.BytesIO(), nd.ones(2), bias=nd.zeros(2))
    >>> list(nd.load(io.BytesIO(file.getvalue())))
    ['bias', 'arr_0']
    """
    _save_zipped(file, arrays, named, compress=False)


def savez_compressed(file: Any, *arrays: Operand, **named: Operand) -> None:
    """Like `savez`, but deflate the file.

    >>> import io
    >>> nd.savez_compressed(file := io.BytesIO(), nd.ones(10_000))
    >>> len(file.getvalue()) < 1000
    True
    """
    _save_zipped(file, arrays, named, compress=True)
