"""What has NumPy's very bits. Under `--exact`, all else is refused here, and so left to NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.dtypes import DType
from ndfuse._ir.scalar import Expr, bits, convert, reinterpret
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import integers
from ndfuse._jit.native.data import Array

if TYPE_CHECKING:
    from ndfuse._jit.native.emitter import Emitter

_REASON = "could round differently from NumPy, which `--exact` rules out"

# From this size, NumPy's operators may store their result in an operand that is a temporary.
_REUSED_BYTES = 256 << 10

# IEEE 754 leaves no choice in these. `maximum` and `minimum` may choose either of two zeros.
_OF_COMPLEX = frozenset((
    np.add, np.subtract, np.negative, np.positive, np.conjugate, np.equal, np.not_equal,
    np.isnan, np.isinf, np.isfinite,
))  # fmt: skip
_OF_REAL = _OF_COMPLEX | {
    np.multiply, np.divide, np.sqrt, np.square, np.reciprocal, np.absolute, np.fabs, np.sign,
    np.floor, np.ceil, np.trunc, np.rint, np.copysign, np.signbit, np.nextafter,
    np.fmod, np.remainder, np.floor_divide, np.less, np.less_equal, np.greater, np.greater_equal,
    np.logical_and, np.logical_or, np.logical_xor, np.logical_not,
}  # fmt: skip


def differs(c: Emitter, function: np.ufunc, dtypes: Sequence[DType]) -> bool:
    """Whether a ufunc on operands of these dtypes has to be NumPy's own."""
    kinds = {x.kind for x in dtypes}
    alike = _OF_COMPLEX if "c" in kinds else _OF_REAL
    return c.lessons.is_exact and not kinds.isdisjoint("fc") and function not in alike


def refuse_if(c: Emitter, could_differ: bool = True) -> None:
    if could_differ and c.lessons.is_exact:
        raise Refusal(_REASON)


def refuse_floats(c: Emitter, *dtypes: DType) -> None:
    """Called for a sum, a product or an extreme, whose bits depend on the order of its steps."""
    refuse_if(c, any(x.kind in "fc" for x in dtypes))


def _is_temporary(c: Emitter, x: Any) -> bool:
    if type(x) is not Array or any(x is y for y in c.variables.values()):
        return False
    return not (x.stored and (x.stored.memory.is_input or integers.high(x.stored.identity) < 1))


def rule_out_reuse(c: Emitter, operands: Sequence[Any], *, is_complex_product: bool) -> None:
    """Leave an operator to Python if NumPy could store its result in a temporary operand.

    The result would then have that operand's order in memory, which later sums depend on. If it is
    the second, the two change places, and a complex product rounds differently.
    """
    if not c.lessons.is_exact:
        return
    orders = {x.order for x in operands if type(x) is Array and x.ndim > 1}
    for x in operands if len(orders) > 1 else operands[1:] if is_complex_product else ():
        if _is_temporary(c, x):
            is_small = integers.less(x.size * x.dtype.itemsize, _REUSED_BYTES)
            refuse_if(c, is_small is False)
            c.check(is_small)


def hidden(c: Emitter, x: Expr) -> Expr:
    """Return the same float, unknown to LLVM, which would turn `pow(x, 2)` into `x * x`."""
    return reinterpret(bits(x) ^ convert(c.given_word("0"), bits(x).dtype), x.dtype)
