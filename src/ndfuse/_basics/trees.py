"""Nested lists, tuples and dicts, taken apart into their leaves and put together again."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

MAX_DEPTH = 100
_BRANCHES = (list, tuple, dict)


def flatten(tree: Any, leaves: list[Any], depth: int = 0) -> Hashable:
    """Append the leaves to a list, and return the structure that `unflatten` takes."""
    if not isinstance(tree, _BRANCHES):
        leaves.append(tree)
        return None
    if depth > MAX_DEPTH:
        raise ValueError(f"needs lists and dicts nested at most {MAX_DEPTH} deep")
    is_dict = isinstance(tree, dict)
    items = tree.values() if isinstance(tree, dict) else tree
    structure: list[Hashable] = [type(tree), is_dict and tuple(tree)]
    for item in items:
        # Most items are leaves, and a call for each would double what a nested argument costs.
        if isinstance(item, _BRANCHES):
            structure.append(flatten(item, leaves, depth + 1))
        else:
            structure.append(None)
            leaves.append(item)
    return tuple(structure)


def unflatten(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, *children = structure
    items = [next(leaves) if child is None else unflatten(child, leaves) for child in children]
    if keys is not False:
        mapping = kind()
        for key, item in zip(keys, items, strict=True):
            mapping[key] = item
        return mapping
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves: list[Any] = []
    return unflatten(flatten(tree, leaves), map(function, leaves))
