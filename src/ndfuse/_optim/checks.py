"""Checks of what an optimiser is given. They all come before anything is changed."""

from __future__ import annotations

import math
from collections.abc import Hashable
from numbers import Real
from typing import Any

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.dtypes import kind_of
from ndfuse._basics.trees import flatten, unflatten
from ndfuse._core.convert import as_array_beside
from ndfuse._core.handle import storage_of, window_of
from ndfuse._core.write import check_writable
from ndfuse._sparse.array import SparseArray


def number(value: Any, name: str, operation: str, below: float = math.inf) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{operation}: needs a number for {name}, got {type(value).__name__}")
    if not 0 <= float(value) < below:
        raise ValueError(f"{operation}: needs 0 <= {name} < {below}, got {value}")
    return float(value)


def parameters_of(tree: Any, operation: str) -> tuple[Hashable, tuple[NDArray, ...]]:
    """Return the structure and the leaves of some parameters."""
    leaves: list[Any] = []
    structure = flatten(tree, leaves)
    if not leaves:
        raise ValueError(f"{operation}: needs at least one parameter, got none")
    places = set()
    for x in leaves:
        if type(x) is not NDArray or kind_of(x.dtype) != "f":
            got = x.dtype if type(x) is NDArray else type(x).__name__
            raise TypeError(
                f"{operation}: needs NDArrays of real floats, or lists and dicts of them, got {got}"
            )
        check_writable(x, operation)
        places.add((storage_of(x), window_of(x)))
    if len(places) < len(leaves):
        raise ValueError(f"{operation}: needs distinct parameters, got the same array twice")
    return structure, tuple(leaves)


def without_own_types(structure: Any) -> Any:
    """Replace ndfuse's containers, such as `NDList`, by `list`. `matched` treats them alike."""
    if structure is None:
        return None
    kind, keys, *children = structure
    is_own = kind.__module__.startswith("ndfuse.")
    return list if is_own else kind, keys, *map(without_own_types, children)


def matched(structure: Any, gradients: Any) -> list[Any]:
    """Return the gradients in the order of the parameters. Dicts are matched by key."""
    if structure is None:
        return [gradients]
    _, keys, *children = structure
    if keys is not False:
        is_alike = isinstance(gradients, dict) and gradients.keys() == set(keys)
    else:
        is_alike = isinstance(gradients, list | tuple) and len(gradients) == len(children)
    if not is_alike:
        wanted, got = _outline(structure), _outline(flatten(gradients, []))
        raise ValueError(f"step: needs gradients nested as {wanted:.200}, got {got:.200}")
    items = gradients if keys is False else map(gradients.__getitem__, keys)
    return [x for child, item in zip(children, items, strict=True) for x in matched(child, item)]


def _outline(structure: Any) -> str:
    return repr(unflatten(structure, iter(lambda: "x", None)))


def attached_gradient(parameter: NDArray) -> NDArray | SparseArray:
    gradient: NDArray | SparseArray = parameter.gradient
    return gradient


def gradient_for(parameter: NDArray, gradient: Any) -> NDArray | SparseArray:
    found = (
        gradient if type(gradient) is SparseArray else as_array_beside(parameter, gradient, "step")
    )
    if found.shape != parameter.shape:
        raise ValueError(f"step: needs a gradient of shape {parameter.shape}, got {found.shape}")
    if found.dtype.kind == "c":
        raise TypeError(f"step: needs a real gradient, got {found.dtype}")
    return found.to_sparse("row_sparse") if isinstance(found, SparseArray) else found
