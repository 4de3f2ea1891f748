"""The dtypes that arrays may have. They are NumPy's own objects, with NumPy 2's promotion."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

DType: TypeAlias = np.dtype[Any]
Data: TypeAlias = np.ndarray[Any, Any]

bool_: DType = np.dtype(np.bool_)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
float16: DType = np.dtype(np.float16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)

INTEGERS = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
STANDARD = frozenset((bool_, *INTEGERS, float16, float32, float64, complex64, complex128))
_PARTS = {complex64: (float32, float32), complex128: (float64, float64)}
_CLASSES = frozenset(map(type, STANDARD))


@cache
def load_bfloat16() -> DType:
    """Return bfloat16. Importing ml_dtypes takes 0.4 s, so only those who ask pay for it."""
    import ml_dtypes

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


@cache
def float_for(dtype: DType) -> DType:
    """Return the dtype that a real ufunc such as `cbrt` gives for `dtype`."""
    return np.cbrt.resolve_dtypes((dtype, None))[1]


def is_standard(dtype: DType) -> bool:
    """Whether this is a standard dtype itself, and not an equal one with another class of scalar.

    Which C types are such aliases depends on the platform: `longlong` on Linux, `intc` on Windows.
    """
    return type(dtype) in _CLASSES and dtype in STANDARD


def is_bfloat16(dtype: DType) -> bool:
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16"


def kind_of(dtype: DType) -> str:
    """Return NumPy's kind letter, with bfloat16 counted among the floats."""
    kind = dtype.kind
    return "f" if kind == "V" and is_bfloat16(dtype) else kind


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


def parts_of(*dtypes: DType) -> tuple[DType, ...]:
    """Return the real numbers that one element of each dtype consists of: two if it is complex."""
    return tuple(part for dtype in dtypes for part in _PARTS.get(dtype, (dtype,)))


def is_zero(number: complex) -> bool:
    """Whether a Python number is stored as zero bytes in every dtype, which -0.0 is not."""
    return number == 0 and "-" not in repr(number)


def as_dtype(dtype: DTypeLike | None, operation: str) -> DType:
    """Return the supported dtype that `dtype` names, in this machine's byte order."""
    if type(dtype) in _CLASSES and dtype in STANDARD:
        return dtype  # type: ignore[return-value]
    if isinstance(dtype, str) and dtype == "bfloat16":
        return load_bfloat16()
    try:
        found: DType = np.dtype(dtype)
    except TypeError:
        raise TypeError(f"{operation}: needs a dtype, got {dtype!r}") from None
    if found in STANDARD or is_bfloat16(found):
        return found
    if found.newbyteorder("=") in STANDARD:
        return found.newbyteorder("=")
    hint = "; widen it with nd.asarray(x, nd.float32)" if found.name.startswith("float8") else ""
    raise TypeError(f"{operation}: needs a boolean or numeric dtype, got {found}{hint}")
