"""Python's operators, made from the functions that they stand for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from ndfuse._core import handle
from ndfuse._core.convert import SCALARS, Operand
from ndfuse._core.dispatch import binary
from ndfuse._graph.operations import Elementwise
from ndfuse._ops.arithmetic import MULTIPLY

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

Operator: TypeAlias = Callable[["NDArray", Operand], "NDArray"]

_SEQUENCES = (list, tuple)
_CONVERTIBLE = (np.ndarray, np.generic, *_SEQUENCES, range, int, float, complex)


class Binary(Protocol):
    def __call__(self, x1: Operand, x2: Operand, /, *, out: NDArray | None = None) -> NDArray: ...


def _call(function: Binary, a: Any, b: Any, out: NDArray | None = None) -> NDArray:
    return function(a, b, out=out)


def _caller(op: Elementwise | Binary) -> Callable[..., NDArray]:
    """An operator that is just one primitive skips its function, and a tenth of its time."""
    return binary if isinstance(op, Elementwise) else _call


def _takes(op: Elementwise | Binary, x: NDArray, other: Any) -> bool:
    """A list times an integer that an operation gave is left to the list, which repeats itself."""
    if op is MULTIPLY and isinstance(other, _SEQUENCES) and hasattr(x, "_is_number"):
        return x.dtype.kind not in "iu"
    return isinstance(other, _CONVERTIBLE)


def forward(op: Elementwise | Binary) -> Operator:
    """An operand of another library's type gets its own turn, as Python's protocol intends."""
    call = _caller(op)

    def operator(x: NDArray, other: Any, /) -> NDArray:
        if type(other) is handle.Array or type(other) in SCALARS or _takes(op, x, other):
            return call(op, x, other)
        return NotImplemented  # type: ignore[no-any-return]

    return operator


def reflected(op: Elementwise | Binary) -> Operator:
    call = _caller(op)

    def operator(x: NDArray, other: Any, /) -> NDArray:
        if type(other) in SCALARS or _takes(op, x, other):
            return call(op, other, x)
        return NotImplemented  # type: ignore[no-any-return]

    return operator


def in_place(op: Elementwise | Binary) -> Operator:
    call = _caller(op)

    def operator(x: NDArray, other: Any, /) -> NDArray:
        return call(op, x, other, None if not x.ndim and hasattr(x, "_is_number") else x)

    return operator
