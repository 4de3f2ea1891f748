"""Python's own objects in native code, which reads and makes them through CPython's C API.

Code that touches one holds the GIL. It expects the types that it found when it was compiled, and
leaves if it meets another. Every object whose address it keeps is in its `Keeper`'s list, so that
no other thread can free it meanwhile.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterable
from itertools import islice
from types import NoneType
from typing import Any

import numpy as np

from ndfuse._backends.cpu import support
from ndfuse._backends.cpu.threads import address_of_function
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, float64, int32, int64
from ndfuse._ir.scalar import Expr, constant, select
from ndfuse._jit.evaluation.values import NUMBERS, Refusal, Restart, name_of
from ndfuse._jit.native import integers
from ndfuse._jit.native.data import (
    Boxed,
    Letter,
    Mixed,
    Scalar,
    expressions,
    is_number,
    kind_of,
    parts_of,
)
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.inputs import Inputs
from ndfuse._jit.native.integers import LONGEST, Size, expr

# An object's type is the last word of its header. A length or a number's value comes next.
HEADER = object.__basicsize__
_TYPE = HEADER - 8

CONTAINERS = (list, tuple, dict, str)
_FLAT = NUMBERS | {NoneType}
_MOST_KINDS = 4
_LONGEST_RECORD = 8
_SAMPLES = 32
_CACHED = 256

# What a call of the C API costs, in a loop's units of work.
_CALL_WORK = 10

HAS_GIL: bool = getattr(sys, "_is_gil_enabled", lambda: True)()


class Contents:
    """The types of a container's items. A short tuple is a record, with contents for each field.

    Attributes:
        kinds: For each type, what its own items are, if it has any.
        is_read: Some code has been compiled for just these types.
    """

    def __init__(self) -> None:
        self.kinds: dict[type, Any] = {}
        self.is_read = False

    def add(self, kind: type, inner: Any = None) -> Any:
        if kind not in self.kinds:
            self.kinds[kind] = inner
            if self.is_read:
                raise Restart
        return self.kinds[kind]

    def sample(self, items: Iterable[Any], depth: int = 0) -> None:
        items = list(islice(items, tuning.MOST_READINGS))
        for kind in sorted({*map(type, items)}, key=lambda kind: kind.__name__):
            found = [x for x in items if type(x) is kind] if kind in CONTAINERS else []
            found = found[:: len(found) // _SAMPLES + 1]
            if not found or depth == tuning.DEEPEST_CONTAINER:
                self.add(object if found else kind)
            elif kind is tuple and len(found[0]) <= _LONGEST_RECORD:
                fields = self.add(tuple, [Contents() for _ in found[0]])
                for number, field in enumerate(fields if type(fields) is list else ()):
                    field.sample((x[number] for x in found if len(x) == len(fields)), depth + 1)
            elif type(inner := self.add(kind, Contents())) is Contents:
                for container in found:
                    inner.sample(values_of(container), depth + 1)

    def is_plain(self) -> bool:
        """Whether native code could read every item."""
        if self.kinds.keys() <= _FLAT or len(self.kinds) != 1:
            return self.kinds.keys() <= _FLAT and len(self.kinds) <= _MOST_KINDS
        ((kind, inner),) = self.kinds.items()
        return kind in CONTAINERS and all(
            x.is_plain() for x in (inner if type(inner) is list else [inner])
        )


def values_of(container: Any) -> Iterable[Any]:
    return (
        container.values()
        if type(container) is dict
        else ()
        if type(container) is str
        else container
    )


class Keeper:
    """Keeps objects alive for one run of a region.

    `table` first has a cache of the addresses that are kept. Then comes the number of the
    containers whose items the region reads as constants or stores late, and their addresses.
    """

    __slots__ = ("objects", "table")

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.table = (ctypes.c_int64 * (_CACHED + 1 + tuning.LONGEST_LIST))()

    def forbid(self, *containers: Any) -> bool:
        self.table[_CACHED : _CACHED + 1 + len(containers)] = [
            len(containers),
            *map(id, containers),
        ]
        return True

    def keep_only(self, *addresses: int) -> None:
        """Some may belong to a type that a variable does not have just now, and mean nothing."""
        ctypes.memset(self.table, 0, 8 * _CACHED)
        kept = dict(zip(map(id, self.objects), self.objects, strict=True))
        self.objects[:] = [kept[x] for x in kept.keys() & addresses]


class Api:
    """Writes the calls of one region. Addresses are inputs, so its code suits any process."""

    def __init__(self, c: Emitter, inputs: Inputs) -> None:
        self._c, self._b, self._inputs = c, c.builder, inputs
        guards = c.guards
        c.keeper = guards.read(f"{guards.constant(Keeper)}()", Keeper(), may_change=False)
        self._objects = inputs.address(f"id({c.keeper}.objects)")
        self._table = inputs.address(f"{guards.constant(ctypes.addressof)}({c.keeper}.table)")

    def hold(self) -> None:
        support.take_gil(self._b)

    def constant(self, value: Any) -> Expr:
        self._c.guards.constant(value)
        return self._inputs.address(str(id(value)))

    def call(self, name: str, *args: Expr | int, result: DType = int64) -> Expr:
        function = self._inputs.address(str(address_of_function(getattr(ctypes.pythonapi, name))))
        self._c.fixed_work += _CALL_WORK
        given = (x if isinstance(x, Expr) else constant(x, int64) for x in args)
        return self._b.result_of(result, function, *given)

    def new(self, name: str, *args: Expr | int) -> Expr:
        """Call a function that makes an object. If it fails, the region leaves and raises."""
        self._c.leave_unless((address := self.call(name, *args)).ne(0))
        return address

    def succeed(self, name: str, *args: Expr | int) -> None:
        self._c.leave_unless(self.call(name, *args, result=int32).eq(0))

    def release(self, *addresses: Expr) -> None:
        for address in addresses:
            self.call("Py_DecRef", address)

    def shared(self, address: Expr) -> Expr:
        self.call("Py_IncRef", address)
        return address

    def adopt(self, kind: type, address: Expr, contents: Contents) -> Boxed:
        """Take over a new container."""
        self.succeed("PyList_Append", self._objects, address)
        self.release(address)
        return Boxed(kind, integers.unknown(address), contents)

    def _keep(self, address: Expr) -> None:
        b, c = self._b, self._c
        entry = self._table + ((address >> 6) & (_CACHED - 1)) * 8
        status = b.variable(0, int32)
        with b.when(b.load(entry).ne(address), rare=True):
            status.value = self.call("PyList_Append", self._objects, address, result=int32)
            b.store(entry, address)
            for n in b.range(0, b.load(self._table + 8 * _CACHED)):
                with b.when(b.load(self._table + 8 * (_CACHED + 1) + 8 * n).eq(address)):
                    status.value = 1
        c.leave_unless(status.value.eq(0))

    def length(self, x: Boxed) -> Size:
        self.hold()
        address = expr(x.address)
        found = (
            self.call("PyDict_Size", address) if x.kind is dict else self._b.load(address + HEADER)
        )
        return integers.unknown(found, 0, LONGEST)

    def item(self, x: Boxed, index: Size) -> Expr:
        """Return the address of an item of a list or a tuple. The index has been checked."""
        address, b = expr(x.address), self._b
        items = b.load(address + HEADER + 8) if x.kind is list else address + tuple.__basicsize__
        return b.load(items + expr(index) * 8)

    # From objects to values.

    def _flat(self, kind: type, address: Expr) -> tuple[list[Expr], Expr | bool]:
        """Return a number's parts, and whether they hold it."""
        b = self._b
        if kind is NoneType:
            return [], True
        if kind is bool:
            return [address.eq(self.constant(True))], True
        if kind is int:
            b.store(overflow := support.word(support.GIVEN), 0)
            value = self.call("PyLong_AsLongLongAndOverflow", address, overflow)
            return [value], b.load(overflow).eq(0)
        dtypes = enumerate(parts_of(np.dtype(kind)))
        return [b.load(address + HEADER + n * x.itemsize, x) for n, x in dtypes], True

    def _number(self, kind: type, parts: list[Expr]) -> Any:
        if kind is NoneType:
            return None
        return Scalar(kind, (integers.unknown(parts[0]),) if kind is int else tuple(parts))

    def _one_of(self, kinds: list[type], address: Expr) -> Mixed:
        b = self._b
        actual, tag, options = b.load(address + _TYPE), b.variable(-1), []
        for number, kind in enumerate(kinds):
            dtypes = () if kind is NoneType else parts_of(np.dtype(kind))
            variables = [b.variable(constant(0, x)) for x in dtypes]
            with b.when(actual.eq(self.constant(kind))):
                parts, fits = self._flat(kind, address)
                tag.value = select(integers.as_expr(fits), b.number(number), -1)
                for variable, part in zip(variables, parts, strict=True):
                    variable.value = part
            options.append(self._number(kind, [x.value for x in variables]))
        self._c.check((found := tag.value) >= 0)
        return Mixed(integers.unknown(found, 0, len(kinds) - 1), tuple(options))

    def unboxed(self, address: Expr, contents: Contents) -> Any:
        c, b = self._c, self._b
        contents.is_read = True
        if not (contents.kinds and contents.is_plain()):
            raise Refusal(
                "reads a list or a dict that is empty, or holds more than numbers and text"
            )
        if len(contents.kinds) > 1:
            return self._one_of(list(contents.kinds), address)
        ((kind, inner),) = contents.kinds.items()
        c.check(b.load(address + _TYPE).eq(self.constant(kind)))
        if kind in _FLAT:
            parts, fits = self._flat(kind, address)
            c.check(fits)
            return self._number(kind, parts)
        found = Boxed(kind, integers.unknown(address), inner, 0)
        if type(inner) is list:
            c.check(b.load(address + HEADER).eq(len(inner)))
            return tuple(self.unboxed(self.item(found, n), x) for n, x in enumerate(inner))
        self._keep(address)
        return found

    # From values to objects.

    def boxed(self, value: Any, contents: Contents) -> Expr:
        """Return a new reference to an object for a value, and note its type."""
        b, kind = self._b, type(value)
        if kind is Boxed:
            contents.add(value.kind, value.contents)
            return self.shared(expr(value.address))
        if kind is Letter:
            contents.add(str, Contents())
            return self.new("PyUnicode_FromOrdinal", expr(value.code))
        if kind is tuple and len(value) <= _LONGEST_RECORD:
            fields = contents.add(tuple, [Contents() for _ in value])
            fields = fields if type(fields) is list and len(fields) == len(value) else None
            items = [
                self.boxed(x, fields[n] if fields else Contents()) for n, x in enumerate(value)
            ]
            record = self.new("PyTuple_New", len(items))
            for number, item in enumerate(items):
                b.store(record + tuple.__basicsize__ + 8 * number, item)
            return record
        if kind in _FLAT or kind is str:
            contents.add(kind, Contents() if kind is str else None)
            return self.shared(self.constant(value))
        if not is_number(value) or value.is_ours:
            raise Refusal(f"puts {name_of(value)} in a list or a dict that changes")
        contents.add(kind := kind_of(value))
        parts = expressions(value)
        if kind in (bool, np.bool_):
            return self.shared(select(parts[0], *(self.constant(kind(x)) for x in (1, 0))))
        if kind in (int, float):
            return self.new(
                "PyFloat_FromDouble" if parts[0].dtype == float64 else "PyLong_FromLongLong", *parts
            )
        address = self.new("PyType_GenericAlloc", self.constant(kind), 0)
        for number, part in enumerate(parts):
            b.store(address + HEADER + number * part.dtype.itemsize, part)
        return address
