"""What Python's containers and objects are expected to hold, from samples and from stores."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from types import NoneType
from typing import Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType
from ndfuse._basics.records import NamedTuple
from ndfuse._jit.evaluation.objects import is_users_plain
from ndfuse._jit.evaluation.state import Lessons
from ndfuse._jit.evaluation.values import NUMBERS, Restart

CONTAINERS = (list, tuple, dict, str, set, deque)
FLAT = NUMBERS | {NoneType}
LONGEST_RECORD = 8

_MOST_KINDS = 4
_SAMPLES = 32


class Form(NamedTuple):
    """Writable arrays in C order. An extent that is long, or that varies, is None."""

    dtype: DType
    shape: tuple[int | None, ...]


def _has_form(x: Any) -> bool:
    return bool(x.flags.carray and x.dtype.type in NUMBERS and x.dtype is np.dtype(x.dtype.type))


def values_of(container: Any) -> Iterable[Any]:
    kind = type(container)
    return container.values() if kind is dict else () if kind is str else container


def first_type(container: Any) -> Any:
    """Return what a guard compares with `Contents.first_types`."""
    for x in values_of(container):
        return (x.dtype, x.ndim) if type(x) is np.ndarray else type(x)
    return None


class Fields:
    """The attributes of the instances of one of the user's classes."""

    def __init__(self, lessons: Lessons) -> None:
        self._lessons = lessons
        self._samples: dict[int, Any] = {}
        self._attributes: dict[str, Contents] = {}

    def sample(self, instances: Iterable[Any]) -> None:
        for x in instances:
            if id(x) not in self._samples and len(self._samples) < 4 * _SAMPLES:
                self._samples[id(x)] = x
                for name, contents in [*self._attributes.items()]:
                    contents.sample([getattr(x, name)] if hasattr(x, name) else [], self._lessons)

    def of(self, name: str) -> Contents:
        """Return the contents of an attribute, which no descriptor may compute."""
        if name not in self._attributes:
            found = [getattr(x, name) for x in self._samples.values() if hasattr(x, name)]
            self._attributes[name] = Contents()
            self._attributes[name].sample(found, self._lessons)
        return self._attributes[name]


class Contents:
    """The types of a container's items. A short tuple is a record, with contents for each field.

    Attributes:
        kinds: For each type, what its own items are, its `Form` or its `Fields`.
        is_read: Some code has been compiled for just these types.
    """

    def __init__(self) -> None:
        self.kinds: dict[type, Any] = {}
        self.is_read = False

    @cached_property
    def keys(self) -> Contents:
        """The types of a dict's keys."""
        return Contents()

    def _change(self, kind: type, inner: Any) -> None:
        self.kinds[kind] = inner
        if self.is_read:
            raise Restart

    def add(self, kind: type, inner: Any = None) -> Any:
        if kind not in self.kinds:
            self._change(kind, inner)
        return self.kinds[kind]

    def add_array(self, dtype: DType, shape: Iterable[Any]) -> None:
        short = tuple(n if type(n) is int and n <= tuning.UNROLLED else None for n in shape)
        old = self.add(np.ndarray, Form(dtype, short))
        if old.dtype != dtype or len(old.shape) != len(short):
            self.add(object)
        elif any(a not in (None, b) for a, b in zip(old.shape, short, strict=True)):
            pairs = zip(old.shape, short, strict=True)
            self._change(np.ndarray, Form(dtype, tuple(a if a == b else None for a, b in pairs)))

    def include(self, other: Contents) -> None:
        """Expect another's items too. If those change, this has to be done again."""
        other.is_read = True
        for kind, inner in [*other.kinds.items()]:
            if type(inner) is Form:
                self.add_array(*inner)
            else:
                self.add(kind, inner)

    def sample_from(self, container: Any, lessons: Lessons, depth: int = 0) -> None:
        self.sample(values_of(container), lessons, depth)
        if type(container) is dict:
            self.keys.sample(container, lessons, depth)

    def sample(self, items: Iterable[Any], lessons: Lessons, depth: int = 0) -> None:
        items = list(islice(items, tuning.MOST_READINGS))
        for kind in sorted({*map(type, items)}, key=lambda kind: kind.__name__):
            found: list[Any] = [] if kind in FLAT else [x for x in items if type(x) is kind]
            found = found[:: len(found) // _SAMPLES + 1]
            if not found:
                self.add(kind)
            elif kind is np.ndarray and all(map(_has_form, found)):
                for array in found:
                    self.add_array(array.dtype, array.shape)
            elif is_users_plain(kind, lessons.home):
                self.add(kind, lessons.fields.setdefault(kind, Fields(lessons))).sample(found)
            elif kind not in CONTAINERS or depth == tuning.DEEPEST_CONTAINER:
                self.add(object)
            elif kind is tuple and len(found[0]) <= LONGEST_RECORD:
                fields = self.add(tuple, [Contents() for _ in found[0]])
                for number, field in enumerate(fields if type(fields) is list else ()):
                    column = (x[number] for x in found if len(x) == len(fields))
                    field.sample(column, lessons, depth + 1)
            elif type(inner := self.add(kind, Contents())) is Contents:
                for container in found:
                    inner.sample_from(container, lessons, depth + 1)

    def _inner(self) -> list[Contents]:
        parts = (x if type(x) is list else [x] for x in self.kinds.values())
        return [x for part in parts for x in part if type(x) is Contents]

    def classes(self) -> list[type]:
        """Return the user's classes among the items, at any depth."""
        own = [kind for kind, inner in self.kinds.items() if type(inner) is Fields]
        return own + [kind for x in self._inner() for kind in x.classes()]

    def is_plain(self) -> bool:
        """Whether native code could read every item. Only numbers and instances may be mixed."""
        if len(self.kinds) > 1:
            are_simple = (x in FLAT or type(y) is Fields for x, y in self.kinds.items())
            return len(self.kinds) <= _MOST_KINDS and all(are_simple)
        return object not in self.kinds and all(x.is_plain() for x in self._inner())

    def is_literal(self, containers: tuple[type, ...] = CONTAINERS) -> bool:
        """Whether the items are numbers and text, in containers or not."""
        is_flat = all(x in FLAT or x in containers for x in self.kinds)
        return is_flat and all(x.is_literal(containers) for x in self._inner())

    def first_types(self) -> set[Any]:
        found = ((y.dtype, len(y.shape)) if type(y) is Form else x for x, y in self.kinds.items())
        return {None, *found}
