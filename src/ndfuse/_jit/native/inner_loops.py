"""Applying a ufunc by calling NumPy's own loop, with no Python in between."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndfuse._backends.cpu.support import GIVEN, release_gil, word
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, int32
from ndfuse._basics.threads import shared_cache
from ndfuse._ir.scalar import Expr, constant
from ndfuse._ir.vectors import advance, as_address
from ndfuse._jit.native import integers, storing
from ndfuse._jit.native.data import Array, Scalar, dense_strides, parts_of
from ndfuse._jit.native.emitter import Emitter

# NumPy changes this name whenever it changes the structure behind it.
_CAPSULE = b"numpy_1.24_ufunc_call_info"

# Operands lie this many words apart, since a loop takes another path if they seem to overlap.
_SPACING = 16


class _CallInfo(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("loop", "context", "data")),
        ("needs_python", ctypes.c_bool),
    )


@shared_cache
def _loop(function: Any, dtypes: tuple[DType, ...]) -> tuple[_CallInfo, object] | None:
    """Return how to call a loop, and the capsule that keeps that valid."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    try:
        _, capsule = function._resolve_dtypes_and_context(dtypes)
        function._get_strided_loop(capsule)
        address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, _CAPSULE)
    except (AttributeError, TypeError, ValueError):
        return None
    info = _CallInfo.from_address(address)
    return None if info.needs_python else (info, capsule)


def exists(function: np.ufunc, dtypes: Sequence[DType]) -> bool:
    """The last dtype is the result's. A loop over integers could raise, and is never called."""
    is_plain = getattr(np, function.__name__, None) is function and function.signature is None
    return is_plain and dtypes[0].kind in "fc" and _loop(function, tuple(dtypes)) is not None


def _parts(number: int, dtype: DType) -> list[Expr]:
    """Return where an operand that is one number is kept."""
    place = word(GIVEN + _SPACING * (number + 1))
    return [advance(place, n, x) for n, x in enumerate(parts_of(dtype))]


def _call(c: Emitter, function: np.ufunc, operands: Sequence[Any], count: integers.Size) -> None:
    """Each operand is a number, or an array that one stride leads through."""
    found = _loop(function, tuple(x.dtype for x in operands))
    assert found is not None
    addresses, strides, info = list[Any](), list[Any](), found[0]
    for number, x in enumerate(operands):
        if type(x) is Array:
            addresses.append(storing.address_of_first(x))
            strides.append(x.dtype.itemsize * (x.place.strides[0] if x.ndim == 1 else 1))
            continue
        # A reduction's total is its first operand and also its result.
        places = _parts(0 if x is operands[0] and number == function.nin else number, x.dtype)
        for place, part in zip(places, x.parts, strict=False):
            c.builder.store(place, part)
        addresses.append(as_address(places[0]))
        strides.append(0 if x.parts else x.dtype.itemsize)
    c.give([count, *addresses, *strides])
    loop, context, data = (c.given_word(str(x or 0)) for x in (info.loop, info.context, info.data))
    given = word(GIVEN + 1), word(GIVEN), word(GIVEN + 1 + len(operands))
    c.builder.result_of(int32, loop, context, *given, data)


def on_numbers(c: Emitter, function: np.ufunc, args: Sequence[Scalar], dtype: DType) -> Scalar:
    """The arguments have the loop's dtypes."""
    _call(c, function, [*args, Scalar(dtype.type, ())], 1)
    c.fixed_work += 2 * tuning.LIBRARY_WORK
    return _number(c, len(args), dtype)


def summed(c: Emitter, x: Array) -> Scalar:
    """Add up a stored array that is one run. The loop sees that it reduces, and adds pairwise."""
    total = Scalar(x.dtype.type, tuple(constant(0, part) for part in parts_of(x.dtype)))
    _call(c, np.add, [total, x, total], x.size)
    c.spend(x.size * (tuning.COST_PER_WORK // 4))
    return _number(c, 0, x.dtype)


def _number(c: Emitter, place: int, dtype: DType) -> Scalar:
    parts = (c.builder.load(x, parts_of(dtype)[0]) for x in _parts(place, dtype))
    return Scalar(dtype.type, tuple(parts))


def is_one_run(x: Array, like: Array) -> bool:
    """Whether NumPy would give an array to the loop whole, beside another of its operands."""
    if x.ndim != like.ndim or not x.ndim or 1 in x.shape:
        return False
    is_dense = x.stored is None or x.stored.strides == dense_strides(x.shape, x.order)
    return x.ndim == 1 or (is_dense and x.order == tuple(range(x.ndim)))


def on_arrays(c: Emitter, function: np.ufunc, args: Sequence[Any], result: Array) -> None:
    """The arguments are numbers, and stored arrays of the result's shape that are one run."""
    work = result.size * (tuning.LIBRARY_WORK * tuning.COST_PER_WORK // 4)
    with c.builder.when(integers.as_expr(integers.at_most(tuning.REGION_UNLOCKED_WORK, work))):
        release_gil(c.builder)
    _call(c, function, [*args, result], result.size)
    c.spend(work)
    c.operations += 1
