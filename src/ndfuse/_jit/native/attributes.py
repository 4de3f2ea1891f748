"""Instances of the user's classes that a region meets as it runs, such as in a long list."""

from __future__ import annotations

from inspect import getattr_static
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any

from ndfuse._basics.dtypes import int32
from ndfuse._ir.scalar import Expr
from ndfuse._jit.evaluation import objects
from ndfuse._jit.evaluation.values import UNBOUND, Partial, Refusal, class_of, name_of
from ndfuse._jit.native.boxes import HEADER
from ndfuse._jit.native.collecting import Collecting
from ndfuse._jit.native.data import Boxed
from ndfuse._jit.native.integers import expr


def _is_instance(value: Any) -> bool:
    return type(value) is Boxed and class_of(value) is not None


class Attributes(Collecting):
    def _on_class(self, owner: Boxed, name: str) -> Any:
        """Return what the class holds under a name, and guard its type."""
        kind, constant = owner.kind, self.guards.constant
        objects.require_same_names(self, kind)
        found = getattr_static(kind, name, None)
        is_known = type(found) in (FunctionType, property, MemberDescriptorType)
        if not is_known and hasattr(type(found), "__get__"):
            raise Refusal(f"uses `{name}`, which {name_of(found)} computes")
        text = f"getattr({constant(kind)}, {constant(name)}, None)"
        self.guards.require(f"type({text}) is {constant(type(found))}")
        return found

    def _fetched(self, owner: Boxed, name: str) -> Expr:
        """Return a new reference to an attribute."""
        api = self.api
        api.hold()
        found = api.call("PyObject_GetAttr", expr(owner.address), api.name(name))
        api.leave_if_failed(found)
        return found

    def _method(self, owner: Boxed, name: str) -> Partial:
        """An instance could have something else under the same name."""
        function, api, b = objects.class_attribute(self, owner, name), self.api, self.builder
        if not hasattr(function, "reading"):
            raise Refusal(f"calls `{name}`, which belongs to a library")
        is_same = b.variable(api.has_type(found := self._fetched(owner, name), MethodType))
        with b.when(is_same.value):
            wanted = self.inputs.address(f"id({function.reading})")
            is_same.value = b.load(found + HEADER).eq(wanted) & b.load(found + HEADER + 8).eq(
                expr(owner.address)
            )
        api.release(found)
        self.check(is_same.value)
        return Partial(function, (owner,))

    def get_attribute(self, owner: Any, name: str, default: Any = UNBOUND) -> Any:
        if not _is_instance(owner):
            return super().get_attribute(owner, name, default)
        found = self._on_class(owner, name)
        if type(found) is property:
            return self.call(objects.accessor(self, owner, name, "fget"), [owner], {})
        if type(found) is FunctionType:
            return self._method(owner, name)
        # The instance or its class still holds the value.
        self.api.release(address := self._fetched(owner, name))
        return self.api.unboxed(address, owner.contents.of(name))

    def set_attribute_of_data(self, owner: Any, name: str, value: Any) -> None:
        if not _is_instance(owner):
            super().set_attribute_of_data(owner, name, value)
        elif type(found := self._on_class(owner, name)) is property:
            self.call(objects.accessor(self, owner, name, "fset"), [owner, value], {})
        elif type(found) is MemberDescriptorType or (
            owner.kind.__dictoffset__ and not hasattr(type(found), "__set__")
        ):
            api = self.api
            (made,) = self.objects_for((value, owner.contents.of(name)))
            # Only a lack of memory can make this fail. The region then ends with that error.
            api.call("PyObject_SetAttr", expr(owner.address), api.name(name), made, result=int32)
            api.release(made)
            self.changed(owner)
        else:
            raise Refusal(f"sets `{name}` on {name_of(owner)}")
