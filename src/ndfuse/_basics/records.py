"""A `NamedTuple` that is quick to define, for the private records that start-up has to load.

That of `typing` compiles each annotation and a constructor, which takes 0.2 ms a class and 15 ms in
all. This one compiles a constructor once for each number of fields, and renames its parameters.
Instances are as quick, and type checkers see the usual one.
"""

from collections import namedtuple
from functools import cache
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, Self

__all__ = ["NamedTuple"]


class _Record(tuple[Any, ...]):
    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]]

    @classmethod
    def _make(cls, values: Any) -> Self:
        return cls(*values)

    def _replace(self, /, **changes: Any) -> Self:
        changed = tuple.__new__(type(self), map(changes.pop, self._fields, self))
        if changes:
            raise TypeError(f"{type(self).__name__} has no fields {list(changes)}")
        return changed

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{type(self).__name__}({shown})"


@cache
def _model(count: int) -> Any:
    return namedtuple("Model", [f"field{n}" for n in range(count)])


class _Definer(type):
    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        if not bases:
            return super().__new__(cls, name, bases, body)
        record: Any = type(name, (_Record,), body | {"__slots__": ()})
        record._fields = fields = tuple(record.__annotations__)
        record.__match_args__ = fields  # type: ignore[misc]
        defaults = tuple(body[field] for field in fields if field in body)
        if any(field in body for field in fields[: len(fields) - len(defaults)]):
            raise TypeError(f"{name}: the fields with defaults have to come last")
        model = _model(len(fields))
        for field, getter in zip(fields, model._fields, strict=True):
            setattr(record, field, getattr(model, getter))
        code = model.__new__.__code__.replace(co_varnames=("_cls", *fields), co_qualname=name)
        record.__new__ = staticmethod(FunctionType(code, model.__new__.__globals__, None, defaults))
        return record


if TYPE_CHECKING:
    from typing import NamedTuple
else:
    NamedTuple = _Definer("NamedTuple", (), {})
