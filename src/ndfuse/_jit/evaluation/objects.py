"""Attributes and items of Python's own objects, with a guard for each that is read."""

from __future__ import annotations

import math
import operator
from collections import OrderedDict
from functools import partial
from inspect import getattr_static
from itertools import product
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._array.ndlist import NDList
from ndfuse._basics import tuning
from ndfuse._jit.evaluation.values import (
    UNBOUND,
    Instance,
    Iteration,
    Method,
    Outside,
    Partial,
    Place,
    Refusal,
    Super,
    class_of,
    is_constant,
    is_named_tuple,
    name_of,
    rebuilt,
)
from ndfuse._jit.syntax.finding import is_library, package_of

if TYPE_CHECKING:
    from ndfuse._jit.evaluation.evaluator import Evaluator

DICTS = (dict, OrderedDict)
_PLAIN_LOOKUPS = (object.__getattribute__, SimpleNamespace.__getattribute__)
_PLAIN_STORES = (object.__setattr__, SimpleNamespace.__setattr__)


def is_sequence(kind: type) -> bool:
    return kind in (list, tuple, NDList) or is_named_tuple(kind)


def is_container(value: Any) -> bool:
    """Whether it is a list, tuple or dict: the region's own, or from outside."""
    kind = type(value.value if isinstance(value, Outside) else value)
    return kind in DICTS or is_sequence(kind)


def length(e: Evaluator, value: Outside) -> int:
    reading = e.guards.read(f"len({value.reading})", len(value.value))
    e.guards.require(f"{reading} == {reading.value}")
    return int(reading.value)


def opened(e: Evaluator, value: Any) -> Any:
    """Return a container from outside as one that holds the evaluator's values."""
    if not (isinstance(value, Outside) and is_container(value)):
        return value
    kind, guards = type(value.value), e.guards
    if len(value.value) > tuning.MOST_ITEMS:
        raise Refusal(f"goes through a {kind.__name__} of over {tuning.MOST_ITEMS:,} items")
    if kind not in DICTS:
        items = [e.value_of(Place(value, n, True)) for n in range(length(e, value))]
        return items if kind is NDList else rebuilt(kind, items)
    if not is_constant(keys := tuple(value.value)):
        raise Refusal("uses a dict whose keys are not numbers or strings")
    if length(e, value):
        # 1, 1.0 and True are equal keys.
        shown = tuple if all(type(key) is str for key in keys) else repr
        found = f"{guards.constant(shown)}(tuple({value.reading}))"
        guards.require(f"{found} == {guards.constant(shown(keys))}")
    return kind((key, e.value_of(Place(value, key, True))) for key in keys)


def items_of(e: Evaluator, value: Any) -> list[Any]:
    """Return all that iterating gives. Their number has to be known now."""
    value = opened(e, value)
    if isinstance(value, Iteration):
        if value.is_bare:
            return items_of(e, value.parts[0])
        if value.kind == "zip":
            return list(zip(*(items_of(e, x) for x in value.parts), strict=False))
        if value.kind == "product":
            parts = [items_of(e, x) for x in value.parts]
            e.count_iterations(math.prod(map(len, parts)))
            return list(product(*parts))
        if value.kind == "enumerate":
            counted = enumerate(items_of(e, value.parts[1]))
            return [(e.operate(operator.add, value.parts[0], n), x) for n, x in counted]
        return list(value.parts)
    if type(value) is range:
        e.count_iterations(len(value))
    if is_container(value) or type(value) in (range, str, bytes):
        return list(value)
    return e.items_of_data(value)


def _origins(value: Any, step: int = 1) -> list[tuple[Any, int]]:
    """Return the lists and dicts that an iterator goes through, each with its direction."""
    if isinstance(value, Iteration):
        if value.origin is not None:
            return _origins(value.origin, -1 if value.is_bare else 1)
        return [] if value.kind == "items" else [x for part in value.parts for x in _origins(part)]
    is_changeable = is_container(value) and not isinstance(getattr(value, "value", value), tuple)
    return [(value, step)] if is_changeable else []


class Snapshot:
    """The lists and dicts behind a loop whose items were all taken before it started."""

    def __init__(self, e: Evaluator, value: Any) -> None:
        self._e, self._changes = e, e.changes
        self.origins = _origins(value)
        self._taken = self._contents()

    def _contents(self) -> list[list[tuple[Any, ...]]]:
        found = [(opened(self._e, x), step) for x, step in self.origins]
        return [[*(x.items() if type(x) in DICTS else zip(x))][::step] for x, step in found]

    def check(self, done: int) -> None:
        """Refuse unless Python would go on with the same item, or end too."""
        if self._e.changes == self._changes:
            return
        for then, now in zip(self._taken, self._contents(), strict=True):
            pairs = zip(then[done : done + 1], now[done : done + 1], strict=False)
            if len(then) != len(now) or not all(all(map(operator.is_, *x)) for x in pairs):
                raise Refusal("changes a list or a dict while it goes through it")


def _constant_key(e: Evaluator, key: Any) -> Any:
    key = opened(e, key)
    if type(key) is slice:
        return slice(*(e.constant(x) for x in (key.start, key.stop, key.step)))
    return tuple(_constant_key(e, x) for x in key) if type(key) is tuple else e.constant(key)


def _item_place(e: Evaluator, owner: Outside, key: Any) -> Place:
    if type(owner.value) in DICTS:
        return Place(owner, key, True)
    if not isinstance(key, int | np.integer) or not -len(owner.value) <= key < len(owner.value):
        raise Refusal(f"indexes {name_of(owner)} with {key!r:.20}")
    return Place(owner, int(key) + (length(e, owner) if key < 0 else 0), True)


def get_item(e: Evaluator, owner: Any, key: Any, default: Any = UNBOUND) -> Any:
    """Index a container or a constant."""
    key = _constant_key(e, key)
    if not isinstance(owner, Outside) or type(key) is slice:
        return e.folded(operator.getitem, opened(e, owner), key)
    value = e.value_of(_item_place(e, owner, key))
    if value is UNBOUND and default is UNBOUND:
        raise Refusal("looks up a key that is missing")
    return default if value is UNBOUND else value


def set_item(e: Evaluator, owner: Any, key: Any, value: Any) -> None:
    key = _constant_key(e, key)
    if not isinstance(owner, Outside):
        e.change(owner)
        e.folded(operator.setitem, owner, key, opened(e, value) if type(key) is slice else value)
        return
    if type(owner.value) not in (list, *DICTS):
        raise Refusal(f"sets an item of {name_of(owner)}")
    if e.value_of(place := _item_place(e, owner, key)) is UNBOUND:
        raise Refusal(f"adds an item to {name_of(owner)}")
    e.assign(place, value)


def _is_plain(kind: type) -> bool:
    """Whether looking up an instance's attributes runs no code of its class."""
    lookup: Any = kind.__getattribute__
    is_record = kind is SimpleNamespace or package_of(kind.__module__) not in ("ndfuse", "numpy")
    return (lookup in _PLAIN_LOOKUPS and is_record) or is_named_tuple(kind) or kind is FunctionType


def class_attribute(e: Evaluator, owner: Any, name: str) -> Any:
    """Return a special method, or another attribute that is looked up on the object's class."""
    kind = class_of(owner)
    if not isinstance(getattr_static(kind, name, None), FunctionType | property):
        return UNBOUND
    text = e.guards.attribute(e.guards.constant(kind), name)
    return e.admit(e.guards.read(text, getattr(kind, name)))


def accessor(e: Evaluator, owner: Any, name: str, role: str) -> Any:
    found = class_attribute(e, owner, name)
    return e.part(found.reading, role)


def _is_data(found: Any) -> bool:
    """Whether a class's attribute leaves the matter to the instance, or is simple to bind."""
    kinds = (FunctionType, staticmethod, classmethod, MemberDescriptorType)
    is_field = type(found).__name__ == "_tuplegetter"
    return type(found) in kinds or is_field or not hasattr(type(found), "__get__")


def _module_attribute(e: Evaluator, owner: Outside, name: str) -> Any:
    module = owner.value
    if package_of(module.__name__) in ("numpy", "ndfuse"):
        getattr(module, name, None)  # It may load on first use.
    if name not in vars(module) and "__getattr__" in vars(module):
        raise Refusal(f"reads `{name}`, which its module computes")
    e.guards.require_identity(owner.reading, module)
    return e.value_of(Place(e.holder(vars(module)), name, True))


def _outside_attribute(e: Evaluator, owner: Outside, name: str) -> Any:
    value, kind = owner.value, type(owner.value)
    if kind is ModuleType:
        return _module_attribute(e, owner, name)
    if is_container(owner) and not is_named_tuple(kind):
        return Method(owner, name)
    is_class = issubclass(type(value), type) and not is_library(value.__module__, e.lessons.home)
    if name == "__dict__" or not (is_class or _is_plain(kind)):
        return e.attribute_of_data(owner, name)
    found = getattr_static(value if is_class else kind, name, UNBOUND)
    if type(found) is property and not is_class:
        return e.call(accessor(e, owner, name, "fget"), [owner], {})
    is_set = name in getattr(value, "__dict__", ())
    is_cached = is_set and not is_class and not hasattr(type(found), "__set__")
    if not (is_cached or _is_data(found)):
        raise Refusal(f"reads `{name}`, which {name_of(found)} computes")
    if found is UNBOUND and not is_set and hasattr(kind, "__getattr__"):
        raise Refusal(f"reads `{name}`, which `__getattr__` computes")
    if is_named_tuple(kind) and name in kind._fields:
        return e.value_of(Place(owner, kind._fields.index(name), True))
    return e.value_of(Place(owner, name, False))


def is_users_plain(cls: Any, home: str) -> bool:
    """Whether a class is the user's, and its instances are no more than their attributes."""
    if type(cls) is not type or is_library(cls.__module__, home) or not _is_plain(cls):
        return False
    specials, bases = ("__new__", "__del__", "__getattr__", "__setattr__"), cls.__mro__[:-1]
    is_own = all(x.__module__ not in ("builtins", "collections") for x in bases)
    return is_own and not any(x in vars(base) for base in bases for x in specials)


def require_same_names(e: Evaluator, cls: type) -> None:
    sizes = (f"len({e.guards.constant(vars(x))}) == {len(vars(x))}" for x in cls.__mro__[:-1])
    e.guards.require(" and ".join(sizes))


def instance(e: Evaluator, kind: Outside) -> Instance:
    """Return an object whose `__init__` has yet to run."""
    if not is_users_plain(kind.value, e.lessons.home):
        raise Refusal(f"calls {name_of(kind)}")
    require_same_names(e, kind.value)
    return e.made(Instance(kind.value))  # type: ignore[no-any-return]


def _instance_attribute(e: Evaluator, owner: Instance, name: str) -> Any:
    found = getattr_static(owner.kind, name, UNBOUND)
    if type(found) is property:
        return e.call(accessor(e, owner, name, "fget"), [owner], {})
    if name in owner or found is UNBOUND or type(found) is MemberDescriptorType:
        return owner.get(name, UNBOUND)
    if type(found) is FunctionType:
        return Partial(class_attribute(e, owner, name), (owner,))
    if not _is_data(found):
        raise Refusal(f"reads `{name}`, which {name_of(found)} computes")
    return get_attribute(e, e.call(type, [owner], {}), name)


def _set_in_instance(e: Evaluator, owner: Instance, name: str, value: Any) -> None:
    found = getattr_static(owner.kind, name, UNBOUND)
    if type(found) is property:
        e.call(accessor(e, owner, name, "fset"), [owner, value], {})
    elif type(found) is MemberDescriptorType or (
        owner.kind.__dictoffset__ and not hasattr(type(found), "__set__")
    ):
        e.change(owner)
        owner[name] = value
    else:
        raise Refusal(f"sets `{name}` on {name_of(owner)}")


def get_attribute(e: Evaluator, owner: Any, name: str) -> Any:
    """Return an attribute, or `UNBOUND` if the object lacks it."""
    if isinstance(owner, Outside):
        return _outside_attribute(e, owner, name)
    if type(owner) is Instance:
        return _instance_attribute(e, owner, name)
    if isinstance(owner, Super):
        guards = e.guards
        found: Any = super(owner.after, class_of(owner.owner))
        if type(function := getattr(found, name, None)) is not FunctionType:
            raise Refusal(f"reads `{name}` through `super`")
        text = guards.attribute(guards.constant(found), name)
        return Partial(e.admit(guards.read(text, function)), (owner.owner,))
    if is_named_tuple(type(owner)) and name in owner._fields:
        return getattr(owner, name)
    if is_container(owner) or is_constant(owner) or isinstance(owner, np.finfo | np.iinfo):
        found = getattr(owner, name, UNBOUND)
        return Method(owner, name) if callable(found) and not isinstance(found, type) else found
    return e.attribute_of_data(owner, name)


def set_attribute(e: Evaluator, owner: Any, name: str, value: Any) -> None:
    kind = type(owner.value) if isinstance(owner, Outside) else object
    store: Any = kind.__setattr__
    if type(owner) is Instance:
        _set_in_instance(e, owner, name, value)
    elif kind is ModuleType:
        _module_attribute(e, owner, name)
        e.assign(Place(e.holder(vars(owner.value)), name, True), value)
    elif kind is object or not _is_plain(kind) or store not in _PLAIN_STORES:
        e.set_attribute_of_data(owner, name, value)
    elif type(found := getattr_static(kind, name, UNBOUND)) is property:
        e.call(accessor(e, owner, name, "fset"), [owner, value], {})
    elif type(found) is MemberDescriptorType or (
        hasattr(owner.value, "__dict__") and not hasattr(type(found), "__set__")
    ):
        text = f"{e.guards.constant(partial(_has_setter, kind, name))}()"
        e.guards.require(f"not {text}")
        e.assign(Place(owner, name, False), value)
    else:
        raise Refusal(f"sets `{name}` on {name_of(owner)}")


def _has_setter(kind: type, name: str) -> bool:
    store: Any = kind.__setattr__
    return store not in _PLAIN_STORES or type(getattr(kind, name, None)) is property


def call_method(e: Evaluator, method: Method, args: list[Any], keywords: dict[str, Any]) -> Any:
    """Call a method of a container or of a constant."""
    owner, name = method.owner, method.name
    kind = type(owner.value if isinstance(owner, Outside) else owner)
    if kind in DICTS and name in ("items", "keys", "values") and not args:
        return Iteration("items", tuple(getattr(opened(e, owner), name)()), origin=owner)
    if kind in DICTS and name == "get" and len(args) in (1, 2):
        default = args[1] if len(args) == 2 else None
        if isinstance(owner, Outside):
            return get_item(e, owner, args[0], default)
        return owner.get(_constant_key(e, args[0]), default)
    if kind in (list, dict) and name == "copy" and not args:
        return e.made(opened(e, owner).copy())
    if type(owner) is list and name in ("append", "extend", "insert", "pop", "reverse"):
        given = [items_of(e, x) for x in args] if name == "extend" else list(args)
        if name in ("insert", "pop"):
            given[:1] = map(e.constant, given[:1])
        e.change(owner)
        return e.folded(getattr(owner, name), *given)
    if is_constant(owner) and name not in ("dump", "tofile"):
        options = {key: _constant_key(e, x) for key, x in keywords.items()}
        result = e.folded(getattr(owner, name), *(_constant_key(e, x) for x in args), **options)
        if is_constant(result):
            return result
    raise Refusal(f"calls `{name}` on {name_of(owner)}")
