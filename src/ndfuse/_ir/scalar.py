"""Scalar expressions: the language in which every operation says how one element is computed.

An expression knows nothing of vectors, loops or devices, so one lowering serves them all. Every
operation rounds exactly as written. Nothing is contracted or reassociated: write `fma` to get one.
Operands of an operator have one dtype, and a Python number takes the dtype of the other operand.
Half-precision values can only be loaded, stored, selected and reinterpreted; `_ir.casts` widens
them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ndfuse._basics.dtypes import DType, bool_, kind_of

Operand: TypeAlias = "Expr | bool | int | float"


class Expr:
    """One operation on other expressions. `==` is identity: compare values with `eq`.

    It has as many `lanes` as its widest operand, unless given. Only the loop IR has vectors.
    """

    __slots__ = ("args", "detail", "dtype", "lanes", "op")

    def __init__(
        self, op: str, dtype: DType, args: tuple[Expr, ...] = (), detail: Any = None, lanes: int = 0
    ) -> None:
        if not lanes:
            lanes = 1
            for arg in args:
                if arg.lanes > lanes:
                    lanes = arg.lanes
        self.lanes: int = lanes
        self.op = op
        self.dtype = dtype
        self.args = args
        self.detail = detail

    @property
    def kind(self) -> str:
        return kind_of(self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value while a kernel is built: use select")

    def __add__(self, other: Operand) -> Expr:
        return _uniform("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return _uniform("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return _uniform("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return _uniform("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return _uniform("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return _uniform("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        """Divide. Integers truncate, and the caller rules out division by zero and overflow."""
        return _uniform("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return _uniform("div", other, self)

    def __neg__(self) -> Expr:
        return _uniform("neg", self) if self.kind == "f" else 0 - self

    def __abs__(self) -> Expr:
        return _uniform("abs", self) if self.kind in "fi" else self

    def __and__(self, other: Operand) -> Expr:
        return _uniform("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return _uniform("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return _uniform("xor", self, other)

    def __invert__(self) -> Expr:
        return self ^ -1

    def __lshift__(self, count: Operand) -> Expr:
        """Shift left by a count that the caller keeps below the width."""
        return _uniform("shl", self, count)

    def __rshift__(self, count: Operand) -> Expr:
        """Shift right, keeping the sign of a signed dtype."""
        return _uniform("shr", self, count)

    def __lt__(self, other: Operand) -> Expr:
        return _compare("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return _compare("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return _compare("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return _compare("le", other, self)

    def eq(self, other: Operand) -> Expr:
        return _compare("eq", self, other)

    def ne(self, other: Operand) -> Expr:
        """True also where either side is NaN."""
        return _compare("ne", self, other)


Lowering: TypeAlias = Callable[..., Expr]


def constant(value: bool | int | float, dtype: DType) -> Expr:
    """Return `value` rounded to `dtype`. Integers wrap, so masks may be written in hexadecimal."""
    return Expr("constant", dtype, (), value)


def _alike(*operands: Operand) -> tuple[Expr, ...]:
    dtype = None
    for x in operands:
        if isinstance(x, Expr):
            assert dtype is None or dtype == x.dtype, f"operands mix {dtype} and {x.dtype}"
            dtype = x.dtype
    assert dtype is not None, "some operand has to be an expression"
    return tuple([x if isinstance(x, Expr) else constant(x, dtype) for x in operands])


def _uniform(op: str, *operands: Operand) -> Expr:
    args = _alike(*operands)
    return Expr(op, args[0].dtype, args)


def _compare(op: str, left: Operand, right: Operand) -> Expr:
    return Expr(op, bool_, _alike(left, right))


def select(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    args = _alike(chosen, otherwise)
    return Expr("select", args[0].dtype, (condition, *args))


def least(a: Expr, b: Operand) -> Expr:
    """Return the smaller of two integers."""
    return select(a < b, a, b)


def overflows(op: str, a: Expr, b: Expr) -> Expr:
    """Whether the "add", "sub" or "mul" of two scalar int64 values wraps round."""
    return Expr("overflows", bool_, (a, b), op)


def library(name: str, *args: Expr) -> Expr:
    """Return the C maths library's `name(*args)`."""
    return library_where(constant(True, bool_), name, args, args[0])


def fma(a: Operand, b: Operand, c: Operand) -> Expr:
    """Return `a * b + c` with a single rounding."""
    return _uniform("fma", a, b, c)


def sqrt(x: Expr) -> Expr:
    return _uniform("sqrt", x)


def floor(x: Expr) -> Expr:
    return _uniform("floor", x)


def ceil(x: Expr) -> Expr:
    return _uniform("ceil", x)


def trunc(x: Expr) -> Expr:
    return _uniform("trunc", x)


def rint(x: Expr) -> Expr:
    """Round to the nearest whole number, ties to even."""
    return _uniform("rint", x)


def copysign(magnitude: Operand, sign: Operand) -> Expr:
    return _uniform("copysign", magnitude, sign)


def isnan(x: Expr) -> Expr:
    return x.ne(x)


def convert(x: Expr, dtype: DType) -> Expr:
    """Convert by value. A float outside an integer dtype's range gives some value, and no trap."""
    if x.dtype == dtype:
        return x
    return x.ne(0) if dtype == bool_ else Expr("convert", dtype, (x,))


def reinterpret(x: Expr, dtype: DType) -> Expr:
    """Read the same bits as another dtype of the same width."""
    return x if x.dtype == dtype else Expr("reinterpret", dtype, (x,))


def bits(x: Expr) -> Expr:
    """Return the bits of `x` as a signed integer."""
    return reinterpret(x, np.dtype(f"i{x.dtype.itemsize}"))


def lookup(table: Sequence[float], index: Expr, dtype: DType) -> Expr:
    """Return `table[index % len(table)]`. The table's length is a power of two."""
    return Expr("lookup", dtype, (index,), tuple(table))


def library_where(condition: Expr, name: str, args: Sequence[Expr], otherwise: Expr) -> Expr:
    """Return the C maths library's `name(*args)` where `condition` holds, else `otherwise`.

    It costs one test while no element needs it, and a scalar call for each that does: it is for
    rare arguments, such as the sine of 1e300.
    """
    return Expr("library", otherwise.dtype, (condition, otherwise, *args), name)


def rarely(condition: Expr, lowering: Lowering, args: Sequence[Expr], otherwise: Expr) -> Expr:
    """Return `select(condition, lowering(*args), otherwise)`, skipping the work if none needs it.

    `lowering` may use no expression from outside but through `args`.
    """
    return Expr("rarely", otherwise.dtype, (condition, otherwise, *args), lowering)


def shortcut(name: str, dtype: DType, args: Sequence[Expr], portable: Lowering) -> Expr:
    """Return `portable(*args)`, for which some processors have an instruction of their own.

    A backend that does not know `name` prints `portable`. One that does must give the same bits.
    """
    return Expr("shortcut", dtype, tuple(args), (name, portable))
