"""Matrix products inside a program: a stub that calls BLAS, with no Python in between."""

import ctypes
from functools import cache

from ndfuse._backends.cpu.assembly import literal, type_of
from ndfuse._backends.cpu.program import Bindings, Launch, loaded, target
from ndfuse._basics.dtypes import DType, float32
from ndfuse._basics.layout import Layout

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


def _stub(dtype: DType) -> str:
    """Fortran takes everything by address. A little-endian binding starts with its low part."""
    bindings = "\n".join(f"%at{n} = getelementptr i64, ptr %arguments, i64 {n}" for n in range(12))
    return f"""
@one = private constant {type_of(dtype)} {literal(1, dtype)}
@zero = private constant {type_of(dtype)} {literal(0, dtype)}
define void @kernel(ptr %arguments, i64 %task, ptr %scratch) nounwind {{
{bindings}
%a = load ptr, ptr %at0
%b = load ptr, ptr %at1
%c = load ptr, ptr %at2
%gemm = load ptr, ptr %at3
call void %gemm(ptr %at4, ptr %at5, ptr %at6, ptr %at7, ptr %at8, ptr @one, ptr %b, ptr %at9,
  ptr %a, ptr %at10, ptr @zero, ptr %c, ptr %at11)
ret void
}}"""


def multiplying(a: Layout, b: Layout, bindings: Bindings) -> Launch:
    """Return the launch for a C-ordered `a @ b`, which Fortran sees as `b.T @ a.T`."""
    first, second = blas_layout(b), blas_layout(a)
    assert first and second
    (rows, depth), columns = a.shape, b.shape[1]
    fixed = [_gemm(a.dtype), ord(first[0]), ord(second[0]), columns, rows, depth]
    fixed += [first[1], second[1], columns]
    code = loaded(_stub(a.dtype), target())
    return Launch(
        code.addresses["kernel"], code, 1, [*bindings, *((0, 0, binding) for binding in fixed)]
    )
