"""Values whose type is known only at run time. An operation on one is compiled for each type."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

from ndfuse._jit.evaluation.values import (
    UNBOUND,
    UNCHANGED,
    Key,
    Method,
    Refusal,
    class_of,
)
from ndfuse._jit.native import integers, library
from ndfuse._jit.native.attributes import Attributes
from ndfuse._jit.native.containers import METHODS
from ndfuse._jit.native.data import (
    Array,
    Mixed,
    boolean,
    resolved,
)


def first_mixed(value: Any) -> Mixed | None:
    parts = (value.start, value.stop, value.step) if type(value) is slice else value
    if type(parts) in (tuple, list):
        return next(filter(None, map(first_mixed, parts)), None)
    return value if type(value) is Mixed else None


def _replaced(value: Any, old: Mixed, new: Any) -> Any:
    if type(value) is slice:
        return slice(*_replaced((value.start, value.stop, value.step), old, new))
    if type(value) in (tuple, list) and first_mixed(value):
        return type(value)(_replaced(x, old, new) for x in value)
    return new if value is old else value


def _is_method(owner: Mixed, name: str) -> bool:
    if classes := [*filter(None, map(class_of, owner.options))]:
        return any(type(getattr(x, name, None)) is FunctionType for x in classes)
    return name in library.METHODS or name in METHODS


class Splitting(Attributes):
    def split(self, compute: Callable[..., Any], *args: Any) -> Any:
        """Compute something for each type that the arguments may have."""
        if (mixed := first_mixed(args)) is None:
            return compute(*args)
        self.frame.stack += args

        def chosen(number: int) -> Any:
            return self.split(compute, *_replaced(args, mixed, mixed.options[number]))

        def from_on(number: int) -> Any:
            if number + 1 == len(mixed.options):
                return chosen(number)
            sides = partial(chosen, number), partial(from_on, number + 1)
            return self.fork(integers.equal(mixed.tag, number), sides)

        return from_on(0)

    def value_of(self, key: Key) -> Any:
        value = resolved(super().value_of(key))
        if type(value) is Mixed and any(x is UNCHANGED or x is UNBOUND for x in value.options):
            first = self.first_value(key) if any(x is UNCHANGED for x in value.options) else UNBOUND

            def bound(x: Any) -> Any:
                if (x := first if x is UNCHANGED else x) is UNBOUND:
                    raise Refusal("reads a variable that has no value")
                return x

            return self.split(bound, value)
        return value

    def operate(self, op: Any, *args: Any) -> Any:
        return self.split(partial(super().operate, op), *args)

    def get_attribute(self, owner: Any, name: str, default: Any = UNBOUND) -> Any:
        if type(owner) is Mixed and _is_method(owner, name):
            return Method(owner, name)
        return self.split(partial(super().get_attribute, name=name, default=default), owner)

    def set_attribute_of_data(self, owner: Any, name: str, value: Any) -> None:
        store = super().set_attribute_of_data
        self.split(lambda x, y: store(x, name, y), owner, value)

    def get_item(self, owner: Any, key: Any) -> Any:
        get = super().get_item
        return self.split(lambda x: get(x, key), owner) if type(owner) is Mixed else get(owner, key)

    def is_same(self, a: Any, b: Any) -> Any:
        return self.split(super().is_same, a, b)

    def truth(self, value: Any) -> Any:
        if type(value) is not Mixed:
            return super().truth(value)
        return self.truth(self.split(lambda x: boolean(self.truth(x)), value))

    def unpacked(self, value: Any, count: int) -> list[Any]:
        if type(value) is Mixed:
            return list(self.split(lambda x: self._exactly(x, count), value))
        if type(value) is Array and value.ndim and count >= 0:
            self.check(integers.equal(value.shape[0], count))
            return self.each(partial(self.get_item, value), range(count))
        return super().unpacked(value, count)

    def _exactly(self, value: Any, count: int) -> tuple[Any, ...]:
        if len(items := self.unpacked(value, count)) != count:
            raise Refusal("unpacks the wrong number of values")
        return tuple(items)
