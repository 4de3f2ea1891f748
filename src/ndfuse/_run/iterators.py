"""Describing what a running `for` loop has left, so that a region can go on from there."""

from __future__ import annotations

import sys
from operator import length_hint
from typing import Any

from ndfuse._run.shapes import UNKNOWN, Shaped, indexed, seen

_RANGE, _SEQUENCE = "range_iterator", "iterator"
_LISTS = ("list_iterator", "tuple_iterator")


def _inner(iterator: Any) -> list[Any]:
    """Return the iterators inside a `zip` or an `enumerate`."""
    _, parts, *is_strict = iterator.__reduce__()
    return [] if is_strict else list(parts[:1] if type(iterator) is enumerate else parts)


def _references(iterator: Any) -> list[int]:
    return [*map(sys.getrefcount, _inner(iterator))]


(_PRIVATE,) = _references(enumerate(range(1)))


def described(iterator: Any) -> tuple[Any, ...] | None:
    """Return the items that are left, in the form of `sites.remaining`, if a region can take them.

    An iterator that the program can also reach has to be used up in Python.
    """
    kind = type(iterator)
    if kind in (zip, enumerate):
        if {*_references(iterator)} != {_PRIVATE}:
            return None
        parts = [described(x) for x in _inner(iterator)]
        first = iterator.__reduce__()[1][1:] if kind is enumerate else ()
        return None if None in parts else (kind.__name__, *first, *parts)
    if kind.__module__ != "builtins" or kind.__name__ not in (_RANGE, _SEQUENCE):
        return None
    _, (items,), *state = iterator.__reduce__()
    done = state[0] if state else None
    if type(items) is range:
        return "range", (left := items[done:]).start, items.stop if left else left.stop, left.step
    return ("array", items[done:] if done else items) if type(seen(items)) is Shaped else None


def left_in(iterator: Any) -> int | None:
    """Return how many items are left, if that is known without calling the program's code."""
    kind = type(iterator)
    if kind in (zip, enumerate):
        counts: list[Any] = [left_in(x) for x in _inner(iterator)]
        return None if None in counts else min(counts, default=None)
    is_plain = kind.__module__ == "builtins" and kind.__name__ in (_RANGE, *_LISTS)
    return length_hint(iterator) if is_plain or described(iterator) else None


def next_item(iterator: Any) -> Any:
    """Return what stands for the next item in an estimate."""
    if type(iterator) in (zip, enumerate):
        return (UNKNOWN,) * (type(iterator) is enumerate) + tuple(map(next_item, _inner(iterator)))
    if not left_in(iterator):
        return UNKNOWN
    _, (items,), done = iterator.__reduce__()
    return indexed(x, 0)[0] if type(x := seen(items)) is Shaped else seen(items[done or 0])
