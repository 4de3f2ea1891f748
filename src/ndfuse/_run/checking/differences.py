"""Measuring how far a region's values are from Python's."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf
from typing import Any

import numpy as np

from ndfuse._basics.records import NamedTuple
from ndfuse._run.checking.saving import attributes

# Python's side fills `np.empty` with this byte, so that elements which were never set can be told.
UNSET = 0xA5

_DEEPEST = 16


class Difference(NamedTuple):
    """Differences are ordered by their relative size.

    Attributes:
        relative: `absolute`, over the largest magnitude in the variable. It is infinite for a
            difference that is not one of size, which `text` then describes.
        ulps: The same in units of the last place, or 0 for integers.
    """

    relative: float
    name: str
    absolute: float = inf
    ulps: float = 0.0
    text: str = ""


def mismatch(name: str, ours: object, pythons: object) -> Difference:
    return Difference(inf, name, text=f"{ours} compiled, and {pythons} in Python")


def _of_arrays(name: str, ours: Any, pythons: Any) -> Iterator[Difference]:
    if (ours.dtype, ours.shape) != (pythons.dtype, pythons.shape):
        yield mismatch(name, *(f"{x.dtype} of shape {x.shape}" for x in (ours, pythons)))
        return
    a, b = ours.ravel(), np.ascontiguousarray(pythons.ravel())
    is_set = (b.view(np.uint8).reshape(b.size, b.itemsize) != UNSET).any(axis=1)
    a, b = a[is_set], b[is_set]
    if not (differs := (a != b) & ((a == a) | (b == b))).any():
        return
    x, y = a[differs], b[differs]
    if a.dtype.kind not in "iufc" or not (is_finite := np.isfinite(x) & np.isfinite(y)).all():
        first = 0 if a.dtype.kind not in "iufc" else is_finite.argmin()
        yield mismatch(name, x[first], y[first])
        return
    is_inexact = a.dtype.kind in "fc"
    wide = np.result_type(a.dtype, np.float64) if is_inexact else object
    absolute = float(np.abs(x.astype(wide) - y.astype(wide)).max())
    largest = max(float(np.abs(z[np.isfinite(z)]).max()) for z in (a, b))
    ulps = absolute / float(np.spacing(a.real.dtype.type(largest))) if is_inexact else 0.0
    yield Difference(absolute / largest, name, absolute, ulps)


def differences(name: str, ours: Any, pythons: Any, depth: int = 0) -> Iterator[Difference]:
    if ours is pythons or depth > _DEEPEST:
        return
    if (kind := type(ours)) is not type(pythons):
        yield mismatch(name, *(f"of type `{type(x).__name__}`" for x in (ours, pythons)))
    elif kind is np.ndarray:
        yield from () if ours.dtype.hasobject else _of_arrays(name, ours, pythons)
    elif kind in (int, bool, str, bytes, range, slice):
        if ours != pythons:
            yield mismatch(name, *(f"{x!r:.40}" for x in (ours, pythons)))
    elif issubclass(kind, float | complex | np.generic):
        if ours != pythons:
            yield from _of_arrays(name, np.array(ours), np.array(pythons))
    elif issubclass(kind, list | tuple):
        if len(ours) != len(pythons):
            yield mismatch(name, f"{len(ours)} items", len(pythons))
        elif {*map(type, ours), *map(type, pythons)} in ({float}, {np.float64}):
            yield from _of_arrays(name, np.array(ours), np.array(pythons))
        else:
            for n, pair in enumerate(zip(ours, pythons, strict=True)):
                yield from differences(f"{name}[{n}]", *pair, depth=depth + 1)
    elif issubclass(kind, dict):
        if list(ours) != list(pythons):
            yield mismatch(name, f"the keys {list(ours)!r:.40}", f"{list(pythons)!r:.40}")
        for key in ours.keys() & pythons.keys():
            yield from differences(f"{name}[{key!r:.20}]", ours[key], pythons[key], depth + 1)
    elif (a := attributes(ours)) is not None and (b := attributes(pythons)) is not None:
        for key in a.keys() | b.keys():
            yield from differences(f"{name}.{key}", a.get(key), b.get(key), depth + 1)
