"""The values of an estimate: arrays known by their shapes, and what operations make of those."""

from __future__ import annotations

import math
import sys
from collections import deque
from itertools import zip_longest
from types import ModuleType
from typing import Any

from ndfuse._basics import tuning
from ndfuse._run.units import FILES


class Blocked(Exception):
    """A statement would not compile. The argument completes "because it"."""


class Shaped:
    """An array. A mask is told apart, since it selects in another way.

    If it is one of the program's, that is its `data`.
    """

    __slots__ = ("data", "is_mask", "shape", "size")

    def __init__(self, shape: Any, is_mask: bool = False, data: Any = None) -> None:
        self.data = data
        self.shape: tuple[int, ...] = tuple(shape)
        self.size, self.is_mask = math.prod(self.shape), is_mask


class Unknown:
    """A value that cannot be foreseen. It is taken for a number."""


UNKNOWN: Any = Unknown()
NUMBERS = (int, float, bool, complex, Unknown)
CONTAINERS = (list, tuple, dict, set, deque)

# The length of an axis that cannot be foreseen.
_SOME = 8


def seen(value: Any) -> Any:
    """Return what stands for one of the program's values."""
    if (numpy := sys.modules.get("numpy")) is None or type(value) in NUMBERS:
        return value
    if type(value) is numpy.ndarray and value.dtype.kind in "biufc":
        return Shaped(value.shape, value.dtype.kind == "b", value)
    if issubclass(type(value), (numpy.number, numpy.bool_)):
        return numpy.generic.item(value)
    return value


def is_plain(value: Any, depth: int = 4) -> bool:
    """Whether a region could read it from a container. Only first items are looked at."""
    if type(value) in CONTAINERS:
        items = value.values() if type(value) is dict else value
        return depth > 0 and is_plain(next(iter(items), None), depth - 1)
    return value is None or type(seen(value)) in (str, Shaped, *NUMBERS) or is_instance(value)


def is_instance(value: Any) -> bool:
    module = sys.modules.get(type(value).__module__) if type(type(value)) is type else None
    return type(module) is ModuleType and vars(module).get("__file__") in FILES


def is_boxed(items: Any) -> bool:
    """Whether a region could go through a sequence with a real loop, and would."""
    is_short = len(items) <= tuning.SHORT_UNROLL
    is_unrolled = is_short and any(is_instance(x) or type(seen(x)) is Shaped for x in items[:1])
    return is_plain(items) and not is_unrolled


def extent(value: Any) -> int:
    return max(value, 0) if type(value) is int else _SOME


def of_shape(shape: Any) -> Shaped:
    return Shaped(map(extent, shape if type(shape) in (tuple, list) else [shape]))


def as_operand(value: Any) -> Any:
    """Return an array or a number."""
    if type(value) in (list, tuple):
        first = as_operand(seen(value[0])) if value else UNKNOWN
        return Shaped((len(value), *getattr(first, "shape", ())))
    if type(value) is not Shaped and type(value) not in NUMBERS:
        raise Blocked(f"computes with a `{type(value).__name__}`")
    return value


def broadcast(values: Any) -> Any:
    if not (shapes := [x.shape[::-1] for x in values if type(x) is Shaped]):
        return UNKNOWN
    return Shaped([*map(max, zip_longest(*shapes, fillvalue=1))][::-1])


def reduced(x: Shaped, axis: Any, keeps_axes: Any) -> Any:
    axes = axis if type(axis) is tuple else (axis,)
    if not (x.shape and all(type(n) is int for n in axes)):
        return UNKNOWN
    gone = {n % len(x.shape) for n in axes}
    shape = [
        1 if n in gone else size
        for n, size in enumerate(x.shape)
        if keeps_axes is True or n not in gone
    ]
    return Shaped(shape) if shape else UNKNOWN


def product(a: Any, b: Any) -> Any:
    if type(a) is not Shaped or type(b) is not Shaped:
        return broadcast((a, b))
    shape = a.shape[:-1] + (b.shape[-1:] if len(b.shape) > 1 else ())
    return Shaped(shape) if shape else UNKNOWN


def _sliced(key: slice, length: int) -> int:
    bounds = key.start, key.stop, key.step
    if all(x is None or type(x) is int for x in bounds) and key.step != 0:
        return len(range(length)[key])
    return min(length, _SOME)


def indexed(x: Shaped, key: Any) -> tuple[Any, bool]:
    """Return the result, and whether it is a copy."""
    keys = [as_operand(k) if type(k) is list else k for k in (key if type(key) is tuple else [key])]
    is_element = x.data is not None and len(keys) == len(x.shape)
    pairs = zip(keys, x.shape, strict=False)
    if is_element and all(type(k) is int and -n <= k < n for k, n in pairs):
        return x.data.item(*keys), False
    left, shape, picks = list(x.shape), list[int](), []
    for number, item in enumerate(keys):
        if item is None:
            shape.append(1)
        elif item is ...:
            after = sum(k is not None for k in keys[number + 1 :])
            shape += [left.pop(0) for _ in range(len(left) - after)]
        elif type(item) is Shaped and item.is_mask:
            del left[: len(item.shape)]
            picks.append(Shaped([item.size // 2]))
        elif left:
            length = left.pop(0)
            shape += [_sliced(item, length)] if type(item) is slice else []
            picks += [item] if type(item) is Shaped else []
    shape = [*getattr(broadcast(picks), "shape", ()), *shape, *left]
    return Shaped(shape, x.is_mask) if shape else UNKNOWN, bool(picks)


def rearranged(name: str, args: list[Any]) -> Any:
    """Return the result of a function that makes or rearranges arrays."""
    arrays = [x for x in args if type(x) is Shaped]
    if name == "linspace":
        return of_shape(args[2:3] or 50)
    if name == "arange" and all(type(x) is int for x in args) and args[2:] != [0]:
        return of_shape(len(range(*args[:3] or [0])))
    if name == "meshgrid":
        return tuple(Shaped([x.size for x in arrays]) for _ in arrays)
    if name == "outer":
        return Shaped([x.size for x in arrays])
    if not arrays:
        return as_operand(args[0]) if args and type(args[0]) in (list, tuple) else UNKNOWN
    if name == "reshape" and len(args) > 1:
        wanted = args[1] if type(args[1]) in (tuple, list) else args[1:]
        known = math.prod(extent(n) for n in wanted if n != -1)
        return of_shape([arrays[0].size // max(known, 1) if n == -1 else n for n in wanted])
    if name in ("shape", "transpose"):
        return arrays[0].shape if name == "shape" else Shaped(arrays[0].shape[::-1])
    return Shaped([arrays[0].size]) if name in ("ravel", "flatten") else arrays[0]
