"""ndfuse: NumPy-style arrays that run as fused, vectorised, multi-threaded kernels.

This module only exports. `docs/architecture.md` says where things are.
"""

import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

from ndfuse._array.creation import (
    arange,
    array,
    asarray,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from ndfuse._array.ndarray import NDArray
from ndfuse._basics import dtypes as _dtypes
from ndfuse._basics.config import config
from ndfuse._basics.device import Device, cpu
from ndfuse._basics.dtypes import bool_ as bool
from ndfuse._basics.dtypes import (
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ndfuse._basics.errors import ClosedArrayError, NonFiniteError
from ndfuse._evaluation import Explanation, KernelPlan, evaluate, explain
from ndfuse._ops.arithmetic import (
    abs,
    add,
    clip,
    conj,
    copysign,
    divide,
    imag,
    maximum,
    minimum,
    multiply,
    negative,
    nextafter,
    positive,
    real,
    reciprocal,
    sign,
    sqrt,
    square,
    subtract,
)
from ndfuse._ops.bitwise import (
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
)
from ndfuse._ops.casting import astype, copy
from ndfuse._ops.exponentials import (
    cbrt,
    exp,
    exp2,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
)
from ndfuse._ops.indexing import take
from ndfuse._ops.logic import (
    equal,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
    signbit,
    where,
)
from ndfuse._ops.powers import pow
from ndfuse._ops.products import matmul
from ndfuse._ops.reductions import all, any, argmax, argmin, max, min, prod, sum
from ndfuse._ops.rounding import ceil, floor, floor_divide, remainder, rint, round, trunc
from ndfuse._ops.shaping import (
    broadcast_to,
    expand_dims,
    flatten,
    matrix_transpose,
    permute_dims,
    ravel,
    reshape,
    squeeze,
    swapaxes,
)
from ndfuse._ops.special import erf, erfc, erfinv, sigmoid
from ndfuse._ops.statistics import log_softmax, mean, softmax, std, var
from ndfuse._ops.trigonometry import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    sin,
    sinh,
    tan,
    tanh,
)

__version__ = "0.1.0"
__array_api_version__ = "2025.12"

newaxis = None

# Other names for the same functions.
absolute = abs
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
invert = bitwise_invert
left_shift = bitwise_left_shift
mod = remainder
power = pow
right_shift = bitwise_right_shift
transpose = permute_dims

# These take long to import, so they load on first use.
if _typing.TYPE_CHECKING:
    bfloat16: _dtypes.DType
else:

    def __getattr__(name: str) -> object:
        if name == "bfloat16":
            return _dtypes.load_bfloat16()
        raise AttributeError(f"module 'ndfuse' has no attribute {name!r}")


__all__ = [
    "ClosedArrayError",
    "Device",
    "Explanation",
    "KernelPlan",
    "NDArray",
    "NonFiniteError",
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "all",
    "any",
    "arange",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "argmax",
    "argmin",
    "array",
    "asarray",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bool",
    "broadcast_to",
    "cbrt",
    "ceil",
    "clip",
    "complex64",
    "complex128",
    "config",
    "conj",
    "copy",
    "copysign",
    "cos",
    "cosh",
    "cpu",
    "divide",
    "e",
    "empty",
    "empty_like",
    "equal",
    "erf",
    "erfc",
    "erfinv",
    "evaluate",
    "exp",
    "exp2",
    "expand_dims",
    "explain",
    "expm1",
    "eye",
    "flatten",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "full",
    "full_like",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "linspace",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mod",
    "multiply",
    "nan",
    "negative",
    "newaxis",
    "nextafter",
    "not_equal",
    "ones",
    "ones_like",
    "permute_dims",
    "pi",
    "positive",
    "pow",
    "power",
    "prod",
    "ravel",
    "real",
    "reciprocal",
    "remainder",
    "reshape",
    "right_shift",
    "rint",
    "round",
    "sigmoid",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "softmax",
    "sqrt",
    "square",
    "squeeze",
    "std",
    "subtract",
    "sum",
    "swapaxes",
    "take",
    "tan",
    "tanh",
    "transpose",
    "trunc",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "var",
    "where",
    "zeros",
    "zeros_like",
]
