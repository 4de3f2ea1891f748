"""Python's own objects in native code, which reads and makes them through CPython's C API.

Code that touches one holds the GIL. It expects the types that it found when it was compiled, and
leaves if it meets another. Every object whose address it keeps is in its `Keeper`'s list, so that
no other thread can free it meanwhile. An array is kept in a slot of the workspace instead.
"""

from __future__ import annotations

import ctypes
import sys
from types import NoneType
from typing import Any

import numpy as np

from ndfuse._backends.cpu import support
from ndfuse._backends.cpu.threads import address_of_function
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, float64, int32, int64
from ndfuse._ir.scalar import Expr, constant, select
from ndfuse._ir.vectors import as_address
from ndfuse._jit.evaluation.values import NUMBERS, Refusal, Restart, name_of
from ndfuse._jit.native import integers
from ndfuse._jit.native.contents import FLAT, LONGEST_RECORD, Contents, Fields, Form
from ndfuse._jit.native.data import (
    FIRST_INPUT,
    Array,
    Boxed,
    Letter,
    Memory,
    Mixed,
    Scalar,
    expressions,
    is_number,
    kind_of,
    parts_of,
)
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.inputs import (
    ALIGNED,
    DTYPE,
    FLAGS,
    IN_C_ORDER,
    RANK,
    SHAPE,
    WRITEABLE,
    Inputs,
)
from ndfuse._jit.native.integers import LONGEST, Size, expr

# An object's type is the last word of its header. A length or a number's value comes next.
HEADER = object.__basicsize__
_TYPE = HEADER - 8

_CACHED = 256

# What a call of the C API costs, in a loop's units of work.
_CALL_WORK = 10

HAS_GIL: bool = getattr(sys, "_is_gil_enabled", lambda: True)()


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
        self._objects_of: dict[Array, Expr] = {}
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
        self._c.leave_unless((address := self.call(name, *args)).ne(0), has_raised=True)
        return address

    def name(self, text: str) -> Expr:
        return self.constant(sys.intern(text))

    def has_type(self, address: Expr, kind: type) -> Expr:
        return self._b.load(address + _TYPE).eq(self.constant(kind))

    def apply(self, function: Any, *objects: Expr) -> Expr:
        """Call a built-in function. Return a new reference, or 0."""
        self._c.give(objects)
        given = as_address(support.word(support.GIVEN))
        return self.call("PyObject_Vectorcall", self.constant(function), given, len(objects), 0)

    def leave_if_failed(self, result: Expr) -> None:
        """Drop the error of a call that had no effect. Python will meet it again."""
        with self._b.when(result.eq(0), rare=True):
            self.call("PyErr_Clear")
        self._c.leave_unless(result.ne(0))

    def succeed(self, name: str, *args: Expr | int) -> None:
        self._c.leave_unless(self.call(name, *args, result=int32).eq(0), has_raised=True)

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
        is_in_header = x.kind in (list, tuple, str)
        found = (
            self._b.load(address + HEADER) if is_in_header else self.call("PyObject_Size", address)
        )
        return integers.unknown(found, 0, LONGEST)

    def item(self, x: Boxed, index: Size) -> Expr:
        """Return the address of an item of a sequence. The index has been checked."""
        address, b = expr(x.address), self._b
        if x.kind not in (list, tuple):
            self.release(found := self.call("PySequence_GetItem", address, expr(index)))
            return found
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

    def _one_of(self, kinds: dict[type, Any], address: Expr) -> Mixed:
        b = self._b
        tag, options = b.variable(-1), list[Any]()
        for number, (kind, inner) in enumerate(kinds.items()):
            dtypes = parts_of(np.dtype(kind)) if kind in NUMBERS else ()
            variables = [b.variable(constant(0, x)) for x in dtypes]
            with b.when(self.has_type(address, kind)):
                parts, fits = self._flat(kind, address) if dtypes else ([], True)
                tag.value = select(integers.as_expr(fits), b.number(number), -1)
                for variable, part in zip(variables, parts, strict=True):
                    variable.value = part
            options.append(
                Boxed(kind, integers.unknown(address), inner, 0)
                if inner
                else self._number(kind, [x.value for x in variables])
            )
        self._c.check((found := tag.value) >= 0)
        if any(kinds.values()):
            self._keep(address)
        return Mixed(integers.unknown(found, 0, len(kinds) - 1), tuple(options))

    def _array(self, address: Expr, form: Form) -> Array:
        c, b, wanted = self._c, self._b, IN_C_ORDER | ALIGNED | WRITEABLE
        c.check(
            b.load(address + DTYPE).eq(self.constant(np.dtype(form.dtype.type)))
            & b.load(address + RANK, int32).eq(len(form.shape))
            & (b.load(address + FLAGS, int32) & wanted).eq(wanted)
        )
        extents, shape = b.load(address + SHAPE), list[Size]()
        for axis, extent in enumerate(form.shape):
            found = b.load(extents + 8 * axis)
            c.check(found <= LONGEST if extent is None else found.eq(extent))
            shape.append(integers.unknown(found, 0, LONGEST) if extent is None else extent)
        c.shared.append(memory := Memory(is_input=True, sources=set()))
        support.call(b, support.HOLD, c.slots_in_use(), self.shared(address))
        array = c.in_chosen_slot(memory, form.dtype, tuple(shape), tuple(range(len(shape))))
        self._objects_of[array] = address
        return array

    def unboxed(self, address: Expr, contents: Contents) -> Any:
        c, b = self._c, self._b
        contents.is_read = True
        if not (contents.kinds and contents.is_plain()):
            raise Refusal("reads from a container that is empty, or holds unlike or unknown things")
        # All the instances of a class are reached in one way, so that each sees the others' stores.
        found_now = {x: y for x, y in contents.kinds.items() if type(y) is Fields}
        if not found_now.keys() <= c.lessons.boxed.keys():
            c.lessons.boxed |= found_now
            raise Restart
        if len(contents.kinds) > 1:
            return self._one_of(contents.kinds, address)
        ((kind, inner),) = contents.kinds.items()
        c.check(self.has_type(address, kind))
        if type(inner) is Form:
            return self._array(address, inner)
        if kind in FLAT:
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

    def object_of(self, array: Array) -> Expr:
        """Return the address of the `ndarray` that a stored array is, and that its slot keeps."""
        c, b, place = self._c, self._b, array.place
        if array in self._objects_of:
            return self._objects_of[array]
        if array.is_ours or integers.high(place.identity) < 1:
            raise Refusal("puts a view or an `NDArray` in a container that changes")
        if list(array.order) != sorted(array.order):
            raise Refusal("puts an array that is not in C order in a container that changes")
        c.shared.append(place.memory)
        c.check(integers.equal(place.identity, 1))
        self.hold()
        owner, found = expr(place.owner), b.variable(0)
        with b.when(owner < FIRST_INPUT):
            slots = b.load(support.read(b, support.BUFFERS) + HEADER + 8)
            is_object = support.read(b, owner + support.OWNED).eq(support.SHARED)
            found.value = select(is_object, b.load(slots + owner * 8), 0)
        for number, (given, _) in enumerate(self._inputs.arrays, FIRST_INPUT):
            if integers.low(place.owner) <= number <= integers.high(place.owner):
                given_object = self._inputs.address(f"id(v{given})")
                found.value = select(owner.eq(number), given_object, found.value)
        c.check((address := found.value).ne(0))
        return address

    def boxed(self, value: Any, contents: Contents, arrays: dict[Array, Expr]) -> Expr:
        """Return a new reference to an object for a value, and note its type."""
        b, kind = self._b, type(value)
        if kind is Array:
            contents.add_array(value.dtype, value.shape)
            return self.shared(arrays[value])
        if kind is Boxed:
            contents.add(value.kind, value.contents)
            return self.shared(expr(value.address))
        if kind is Letter:
            contents.add(str, Contents())
            return self.new("PyUnicode_FromOrdinal", expr(value.code))
        if kind is tuple and len(value) <= LONGEST_RECORD:
            fields = contents.add(tuple, [Contents() for _ in value])
            fields = fields if type(fields) is list and len(fields) == len(value) else None
            items = [
                self.boxed(x, fields[n] if fields else Contents(), arrays)
                for n, x in enumerate(value)
            ]
            record = self.new("PyTuple_New", len(items))
            for number, item in enumerate(items):
                b.store(record + tuple.__basicsize__ + 8 * number, item)
            return record
        if kind in FLAT or kind is str:
            contents.add(kind, Contents() if kind is str else None)
            return self.shared(self.constant(value))
        if not is_number(value) or value.is_ours:
            raise Refusal(f"puts {name_of(value)} in a container that changes")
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
