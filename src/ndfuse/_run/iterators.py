"""Describing what a running `for` loop has left, so that a region can go on from there."""

from __future__ import annotations

import sys
from itertools import chain
from operator import length_hint

from ndfuse._run.frames import or_else
from ndfuse._run.shapes import UNKNOWN, Shaped, indexed, is_boxed, seen

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from types import FrameType
    from typing import Any

_RANGE, _SEQUENCE = "range_iterator", "iterator"
_LISTS = ("list_iterator", "tuple_iterator", "str_iterator", "str_ascii_iterator")
_MAKERS = {x.__name__: x for x in (zip, enumerate, reversed)}


@or_else(False)
def _has_rows(items: Any) -> bool:
    return type(x := seen(items)) is Shaped and bool(x.shape)


def private(items: Any, header: ast.expr, frame: FrameType) -> Any:
    """Return an iterator over what a loop's `header` gave, which the program cannot reach.

    Nothing of the program's is called here: its own frame has to be the one that calls `__iter__`.
    """
    if type(items) in (range, list, tuple, str) or _has_rows(items):
        return iter(items)
    if (name := getattr(getattr(header, "func", None), "id", "")) in _MAKERS:
        code, maker = frame.f_code, _MAKERS[name]
        is_local = name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        is_built_in = frame.f_globals.get(name, frame.f_builtins.get(name)) is maker
        if is_built_in and not is_local and type(items) in (maker, type(iter(range(0)))):
            return items
    return chain(items)


def _inner(iterator: Any) -> list[Any]:
    """Return the iterators inside a `zip` or an `enumerate`."""
    _, parts, *is_strict = iterator.__reduce__()
    return [] if is_strict else list(parts[:1] if type(iterator) is enumerate else parts)


def _references(iterator: Any) -> list[int]:
    return [*map(sys.getrefcount, _inner(iterator))]


(_PRIVATE,) = _references(enumerate(range(1)))


def _is_private(iterator: Any) -> bool:
    return {*_references(iterator)} == {_PRIVATE}


@or_else(None)
def described(iterator: Any) -> tuple[Any, ...] | None:
    """Return the items that are left, in the form of `sites.remaining`, if a region can take them.

    An iterator that the program can also reach has to be used up in Python.
    """
    kind = type(iterator)
    if kind in (zip, enumerate):
        if not _is_private(iterator):
            return None
        parts = [described(x) for x in _inner(iterator)]
        first = iterator.__reduce__()[1][1:] if kind is enumerate else ()
        return None if None in parts else (kind.__name__, *first, *parts)
    if kind is reversed:
        _, (items,), *state = iterator.__reduce__()
        return ("array", items[state[0] :: -1]) if _has_rows(items) and state[0] >= 0 else None
    if kind.__module__ != "builtins" or kind.__name__ not in (_RANGE, _SEQUENCE, *_LISTS):
        return None
    _, (items,), *state = iterator.__reduce__()
    done = state[0] if state else None
    if type(items) in (list, tuple, str):
        return ("list", items, done or 0) if is_boxed(items) else None
    if type(items) is range:
        return "range", (left := items[done:]).start, items.stop if left else left.stop, left.step
    return ("array", items[done:] if done else items) if _has_rows(items) else None


@or_else(None)
def left_in(iterator: Any) -> int | None:
    """Return how many items are left, if that is known without calling the program's code."""
    kind = type(iterator)
    if kind in (zip, enumerate):
        if not _is_private(iterator):
            return None
        counts: list[Any] = [left_in(x) for x in _inner(iterator)]
        return None if None in counts else min(counts, default=None)
    is_plain = kind.__module__ == "builtins" and kind.__name__ in (_RANGE, *_LISTS)
    return length_hint(iterator) if is_plain or described(iterator) else None


@or_else(UNKNOWN)
def next_item(iterator: Any) -> Any:
    """Return what stands for the next item in an estimate."""
    if type(iterator) in (zip, enumerate):
        return (UNKNOWN,) * (type(iterator) is enumerate) + tuple(map(next_item, _inner(iterator)))
    if not left_in(iterator):
        return UNKNOWN
    _, (items,), done = iterator.__reduce__()
    return indexed(x, 0)[0] if type(x := seen(items)) is Shaped else seen(items[done or 0])
