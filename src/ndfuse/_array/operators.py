"""Python's operators, made from the functions that they stand for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from ndfuse._core import handle
from ndfuse._core.convert import SCALARS, Operand

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

Operator: TypeAlias = Callable[["NDArray", Operand], "NDArray"]

_CONVERTIBLE = (np.ndarray, np.generic, list, tuple, range, int, float, complex)


class Binary(Protocol):
    def __call__(self, x1: Operand, x2: Operand, /, *, out: NDArray | None = None) -> NDArray: ...


def forward(function: Binary) -> Operator:
    """An operand of another library's type gets its own turn, as Python's protocol intends."""

    def operator(x: NDArray, other: Any, /) -> NDArray:
        if type(other) is handle.Array or type(other) in SCALARS or isinstance(other, _CONVERTIBLE):
            return function(x, other)
        return NotImplemented  # type: ignore[no-any-return]

    return operator


def reflected(function: Binary) -> Operator:
    def operator(x: NDArray, other: Any, /) -> NDArray:
        if type(other) in SCALARS or isinstance(other, _CONVERTIBLE):
            return function(other, x)
        return NotImplemented  # type: ignore[no-any-return]

    return operator


def in_place(function: Binary) -> Operator:
    def operator(x: NDArray, other: Any, /) -> NDArray:
        return function(x, other, out=None if not x.ndim and hasattr(x, "_is_number") else x)

    return operator
