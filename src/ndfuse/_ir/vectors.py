"""Expressions that know about lanes and memory. With `scalar.py`, they are the loop IR's values.

A scalar operation on vectors works lane by lane, and repeats any scalar operand across the lanes.
"""

from collections.abc import Iterable

import numpy as np

from ndfuse._basics.dtypes import DType, bool_, int32, int64, uint8
from ndfuse._ir.scalar import Expr, constant

POINTER = np.dtype("V8")


def as_expression(value: Expr | float, dtype: DType = int64) -> Expr:
    if isinstance(value, Expr):
        return value
    assert dtype.kind not in "iu" or value == int(value), f"{value} is not an {dtype}"
    return constant(value, dtype)


def argument(number: int, dtype: DType = int64) -> Expr:
    """Return one of the launch's 64-bit arguments. A narrower dtype reads its low bytes."""
    return Expr("argument", dtype, (), number)


def vector(values: Iterable[float], dtype: DType) -> Expr:
    items = tuple(values)
    return Expr("vector", dtype, (), items, len(items))


def widen(value: Expr, lanes: int) -> Expr:
    """Repeat a scalar across `lanes`. A vector is returned as it is."""
    is_ready = value.lanes > 1 or lanes == 1
    return value if is_ready else Expr("widen", value.dtype, (value,), None, lanes)


def shuffle(value: Expr, lanes: Iterable[int]) -> Expr:
    """Pick lanes of a vector. Picking one gives a scalar."""
    picks = tuple(lanes)
    return Expr("shuffle", value.dtype, (value,), picks, len(picks))


def insert(value: Expr, lane: int, item: Expr) -> Expr:
    """Return a vector with one lane replaced."""
    return Expr("insert", value.dtype, (value, item), lane)


def first_lanes(lanes: int, count: Expr | int) -> Expr:
    """Return the mask that is true in the first `count` lanes. A `count` that varies is int32."""
    if isinstance(count, int):
        return vector((lane < count for lane in range(lanes)), bool_)
    return vector(range(lanes), int32) < count


def compress(value: Expr, mask: Expr) -> Expr:
    """Move the selected lanes to the front. The other lanes may hold anything."""
    return Expr("compress", value.dtype, (value, mask))


def as_bits(mask: Expr) -> Expr:
    """Return an integer with one bit for each lane of a mask. The first lane is the lowest bit."""
    return Expr("as_bits", int64, (mask,), None, 1)


def count_bits(value: Expr) -> Expr:
    return Expr("count_bits", value.dtype, (value,))


def trailing_zeros(value: Expr) -> Expr:
    """Return the position of the lowest set bit of an integer that is not zero."""
    return Expr("trailing_zeros", value.dtype, (value,))


def as_pointer(address: Expr) -> Expr:
    """Return the pointer for an int64 address. A pointer is returned as it is."""
    return address if address.dtype == POINTER else Expr("as_pointer", POINTER, (address,))


def as_address(pointer: Expr) -> Expr:
    return Expr("as_address", int64, (pointer,))


def advance(pointer: Expr, elements: Expr | int, dtype: DType) -> Expr:
    """Return the pointer that many elements further on. A vector of counts gives many."""
    if isinstance(elements, int) and not elements:
        return pointer
    element = uint8 if dtype == bool_ else dtype
    return Expr("advance", POINTER, (pointer, as_expression(elements)), element)
