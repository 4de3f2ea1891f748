"""Matrix products inside a program: a stub that calls BLAS, with no Python in between."""

import ctypes
from functools import cache

import numpy as np

from ndfuse._backends.cpu.printer import assembly
from ndfuse._backends.cpu.program import Launch, loaded, target
from ndfuse._backends.cpu.target import Target
from ndfuse._backends.frame import Bindings, fixed
from ndfuse._basics.dtypes import DType, float32, int64
from ndfuse._basics.layout import Layout
from ndfuse._ir.builder import Builder
from ndfuse._ir.loops import ARGUMENTS
from ndfuse._ir.vectors import POINTER, advance

_LARGEST = 2**31 - 1

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def blas_layout(layout: Layout) -> tuple[str, int] | None:
    """Return the flag and leading dimension with which BLAS reads a matrix's transpose."""
    (rows, columns), (down, across) = layout.shape, layout.strides
    if max(rows, columns, down, across) > _LARGEST:
        return None
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return "N", max(down, columns)
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return "T", max(across, rows)
    return None


@cache
def _gemm(dtype: DType) -> int:
    from scipy.linalg import cython_blas

    capsule = cython_blas.__pyx_capi__["sgemm" if dtype == float32 else "dgemm"]
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))


@cache
def _stub(processor: Target) -> str:
    """Return the stub that calls BLAS.

    Fortran takes every argument by address. On a little-endian machine the address of a 64-bit
    argument is also that of its narrower value.
    """
    builder = Builder(processor.vector_bytes)
    a, b, c, gemm = builder.arguments(4, POINTER)
    by_address = [advance(ARGUMENTS, n, int64) for n in range(4, 14)]
    *flags_and_sizes, b_stride, a_stride, c_stride, one, zero = by_address
    builder.call(gemm, *flags_and_sizes, one, b, b_stride, a, a_stride, zero, c, c_stride)
    return assembly(builder.finish(), processor)


def multiplying(a: Layout, b: Layout, bindings: Bindings) -> Launch:
    """Return the launch for a C-ordered `a @ b`, which Fortran sees as `b.T @ a.T`."""
    first, second = blas_layout(b), blas_layout(a)
    assert first and second
    (rows, depth), columns = a.shape, b.shape[1]
    numbers = [_gemm(a.dtype), ord(first[0]), ord(second[0]), columns, rows, depth]
    one = int(np.ones((), a.dtype).view(f"i{a.dtype.itemsize}"))
    numbers += [first[1], second[1], columns, one, 0]
    code = loaded(_stub(target()), target())
    return Launch(code.addresses["kernel"], code, 1, [*bindings, *map(fixed, numbers)])
