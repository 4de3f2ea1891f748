"""Vector maths for float32 and float64."""

from ndfuse._ir.scalar import Expr, library_where, select


def exp(x: Expr) -> Expr:
    return library_where(x.eq(x), "exp", [x], x)


def exp2(x: Expr) -> Expr:
    return library_where(x.eq(x), "exp2", [x], x)


def expm1(x: Expr) -> Expr:
    return library_where(x.eq(x), "expm1", [x], x)


def log(x: Expr) -> Expr:
    return library_where(x.eq(x), "log", [x], x)


def log2(x: Expr) -> Expr:
    return library_where(x.eq(x), "log2", [x], x)


def log10(x: Expr) -> Expr:
    return library_where(x.eq(x), "log10", [x], x)


def log1p(x: Expr) -> Expr:
    return library_where(x.eq(x), "log1p", [x], x)


def cbrt(x: Expr) -> Expr:
    return library_where(x.eq(x), "cbrt", [x], x)


def sin(x: Expr) -> Expr:
    return library_where(x.eq(x), "sin", [x], x)


def cos(x: Expr) -> Expr:
    return library_where(x.eq(x), "cos", [x], x)


def tan(x: Expr) -> Expr:
    return library_where(x.eq(x), "tan", [x], x)


def asin(x: Expr) -> Expr:
    return library_where(x.eq(x), "asin", [x], x)


def acos(x: Expr) -> Expr:
    return library_where(x.eq(x), "acos", [x], x)


def atan(x: Expr) -> Expr:
    return library_where(x.eq(x), "atan", [x], x)


def sinh(x: Expr) -> Expr:
    return library_where(x.eq(x), "sinh", [x], x)


def cosh(x: Expr) -> Expr:
    return library_where(x.eq(x), "cosh", [x], x)


def tanh(x: Expr) -> Expr:
    return library_where(x.eq(x), "tanh", [x], x)


def asinh(x: Expr) -> Expr:
    return library_where(x.eq(x), "asinh", [x], x)


def acosh(x: Expr) -> Expr:
    return library_where(x.eq(x), "acosh", [x], x)


def atanh(x: Expr) -> Expr:
    return library_where(x.eq(x), "atanh", [x], x)


def erf(x: Expr) -> Expr:
    return library_where(x.eq(x), "erf", [x], x)


def erfc(x: Expr) -> Expr:
    return library_where(x.eq(x), "erfc", [x], x)


def pow(a: Expr, b: Expr) -> Expr:
    return library_where(a.eq(a) | b.eq(b), "pow", [a, b], a)


def hypot(a: Expr, b: Expr) -> Expr:
    return library_where(a.eq(a) | b.eq(b), "hypot", [a, b], a)


def atan2(a: Expr, b: Expr) -> Expr:
    return library_where(a.eq(a) | b.eq(b), "atan2", [a, b], a)


def fmod(a: Expr, b: Expr) -> Expr:
    return library_where(a.eq(a) | b.eq(b), "fmod", [a, b], a)


def nextafter(a: Expr, b: Expr) -> Expr:
    return library_where(a.eq(a) | b.eq(b), "nextafter", [a, b], a)


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))


def logaddexp(a: Expr, b: Expr) -> Expr:
    return select(a > b, a, b) + log1p(exp(-abs(a - b)))


def erfinv(x: Expr) -> Expr:
    raise NotImplementedError
