"""Python's operators, made from the functions that they stand for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from ndfuse._core import direct_operators, handle
from ndfuse._core.calls import at_once
from ndfuse._core.convert import SCALARS, Operand
from ndfuse._core.dispatch import apply
from ndfuse._core.handle import is_number
from ndfuse._graph.operations import Elementwise
from ndfuse._ops.elementwise.arithmetic import MULTIPLY
from ndfuse._ops.elementwise.logic import EQUAL, NOT_EQUAL

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

Operator: TypeAlias = Callable[["NDArray", Operand], "NDArray"]

_SEQUENCES = (list, tuple)
_CONVERTIBLE = (np.ndarray, np.generic, *_SEQUENCES, range, int, float, complex)


class Binary(Protocol):
    def __call__(self, x1: Operand, x2: Operand, /, *, out: NDArray | None = None) -> NDArray: ...


def _takes(op: Elementwise | Binary, x: NDArray, other: Any) -> bool:
    """Whether the operator handles `other`.

    A list times an integer scalar is left to the list, which repeats itself.
    """
    if op is MULTIPLY and isinstance(other, _SEQUENCES) and is_number(x):
        return x.dtype.kind not in "iu"
    return type(other) is handle.Array or isinstance(other, _CONVERTIBLE)


def _otherwise(op: Elementwise | Binary, x: NDArray, other: Any) -> Any:
    """Handle an unsupported operand.

    Another library's array gets `NotImplemented`, so that its own operator runs. Any other object
    supports only `==` and `!=`, as in NumPy.
    """
    is_array = hasattr(other, "__array_ufunc__") or hasattr(other, "__array_priority__")
    if is_array or not (op is EQUAL or op is NOT_EQUAL):
        return NotImplemented
    if other is None or isinstance(other, str | bytes):
        # Comparing with NaN gives the same answer, and can be deferred.
        return apply(op, x, np.nan)
    return at_once(op.name, op.operator, x, other)


def _function(op: Elementwise | Binary) -> Callable[..., NDArray]:
    return partial(apply, op) if isinstance(op, Elementwise) else op


def forward(op: Elementwise | Binary, quick: Callable[..., Any] | None = None) -> Operator:
    """Return the operator method for `op`.

    If `op` is not a single primitive, `quick` may give a faster equivalent for small NumPy arrays.
    """
    function = _function(op)

    def general(x: NDArray, other: Any, /) -> NDArray:
        is_taken = type(other) in SCALARS or _takes(op, x, other)
        return function(x, other) if is_taken else _otherwise(op, x, other)

    if isinstance(op, Elementwise):
        return direct_operators.forward(op, op.operator, general)
    return direct_operators.forward(None, quick, general) if quick else general


def reflected(op: Elementwise | Binary) -> Operator:
    function = _function(op)

    def general(x: NDArray, other: Any, /) -> NDArray:
        return function(other, x) if _takes(op, x, other) else NotImplemented

    return direct_operators.reflected(op, general) if isinstance(op, Elementwise) else general


def in_place(op: Elementwise | Binary) -> Operator:
    function = _function(op)

    def general(x: NDArray, other: Any, /) -> NDArray:
        return function(x, other, out=None if is_number(x) else x)

    if not (isinstance(op, Elementwise) and type(op.reference) is np.ufunc):
        return general
    return direct_operators.in_place(op, forward(op), general)
