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


@cache
def load_bfloat16() -> DType:
    """Return bfloat16. Importing ml_dtypes takes 0.4 s, so only those who ask pay for it."""
    import ml_dtypes

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"


def kind_of(dtype: DType) -> str:
    """Return NumPy's kind letter, with bfloat16 counted among the floats."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


def as_dtype(dtype: DTypeLike | None, operation: str) -> DType:
    """Return the supported dtype that `dtype` names, in this machine's byte order."""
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
    raise TypeError(f"{operation}: needs a boolean or numeric dtype, got {found}")
