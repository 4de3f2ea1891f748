"""Vector maths for float32 and float64, written once for every width and device.

Each function takes and returns expressions of one dtype, has C's special values, and gives the
same bits on every target. docs/numerics.md lists the measured errors.
"""

from ndfuse._ir.maths.error_function import erf, erfc, erfinv
from ndfuse._ir.maths.exact import fmod, nextafter
from ndfuse._ir.maths.exponential import cosh, exp, exp2, expm1, sigmoid, sinh, tanh
from ndfuse._ir.maths.logarithmic import acosh, asinh, atanh, log, log1p, log2, log10, logaddexp
from ndfuse._ir.maths.powers import cbrt, hypot, pow
from ndfuse._ir.maths.trigonometric import acos, asin, atan, atan2, cos, sin, tan

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cbrt",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "exp2",
    "expm1",
    "fmod",
    "hypot",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "nextafter",
    "pow",
    "sigmoid",
    "sin",
    "sinh",
    "tan",
    "tanh",
]
