"""Queries about dtypes and promotion. The answers match what the operations do."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ndfuse import pickling
from ndfuse._basics.dtypes import Data, DType, as_dtype, is_bfloat16, kind_of

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def _dtype_of(x: Any, name: str) -> DType:
    if x is None:
        raise TypeError(f"{name}: needs an array or a dtype, got None")
    return as_dtype(x if isinstance(x, type) else getattr(x, "dtype", x), name)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """Return the dtype that arrays, dtypes and Python numbers are promoted to together.

    >>> nd.result_type(nd.int8, nd.uint8, 1)
    dtype('int16')
    """
    if not arrays_and_dtypes:
        raise ValueError("result_type: needs at least one array or dtype, got none")
    given: list[Any] = [
        x if type(x) in (bool, int, float, complex) else _dtype_of(x, "result_type")
        for x in arrays_and_dtypes
    ]
    if any(isinstance(x, np.dtype) and is_bfloat16(x) for x in given):
        # Only NumPy's ufuncs know how bfloat16 mixes with other dtypes.
        samples = sorted(given, key=lambda x: not isinstance(x, np.dtype))
        total: Data = np.zeros(0, samples[0])
        for x in samples[1:]:
            total = total + (np.zeros(0, x) if isinstance(x, np.dtype) else type(x)())
        dtype: DType = total.dtype
        return dtype
    return np.result_type(*given)


def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> bool:
    """Return whether an array or a dtype can be cast to `to`, by default without loss.

    >>> nd.can_cast(nd.int8, nd.int16), nd.can_cast(nd.float64, nd.float32)
    (True, False)
    """
    return np.can_cast(_dtype_of(from_, "can_cast"), _dtype_of(to, "can_cast"), casting)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Return whether `dtype` is of a kind: a dtype, a name such as "integral", or a tuple of them.

    >>> nd.isdtype(nd.float16, ("real floating", "complex floating"))
    True
    """
    if not isinstance(dtype, np.dtype | type):
        raise TypeError(f"isdtype: needs a dtype, got {dtype!r}")
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return np.dtype(dtype) == _dtype_of(kind, "isdtype")
    if kind not in _KINDS:
        raise ValueError(f"isdtype: kind must be one of {tuple(_KINDS)}, got {kind!r}")
    return kind_of(np.dtype(dtype)) in _KINDS[kind]


@pickling.register
class FloatInfo(NamedTuple):
    """The limits of a floating-point dtype. `tiny` is NumPy's name for `smallest_normal`."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float
    resolution: float
    dtype: DType


@pickling.register
class IntegerInfo(NamedTuple):
    """The limits of an integer dtype."""

    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: Any, /) -> FloatInfo:
    """Return the limits of a floating-point dtype or array, or of the parts of a complex one.

    >>> nd.finfo(nd.float16).max
    65504.0
    """
    dtype = _dtype_of(type, "finfo")
    if kind_of(dtype) not in "fc":
        raise ValueError(f"finfo: needs a floating-point dtype, got {dtype}")
    info: Any
    if is_bfloat16(dtype):
        import ml_dtypes

        info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    else:
        info = np.finfo(dtype)
    names = ("eps", "max", "min", "smallest_normal", "smallest_subnormal", "tiny", "resolution")
    limits = {name: float(getattr(info, name)) for name in names}
    return FloatInfo(bits=info.bits, dtype=info.dtype, **limits)


def iinfo(type: Any, /) -> IntegerInfo:
    """Return the limits of an integer dtype or array.

    >>> nd.iinfo(nd.int8).min
    -128
    """
    dtype = _dtype_of(type, "iinfo")
    if dtype.kind not in "iu":
        raise ValueError(f"iinfo: needs an integer dtype, got {dtype}")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)
