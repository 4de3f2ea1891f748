"""The commonest cases of `direct_operators.py` and `direct_indexing.py`, as native code.

A Python method takes several times as long as NumPy does to add two numbers or to take a slice. So
once a program has made many such calls, each method is replaced by a native one. That makes the
same call of NumPy on the same data, or else passes its arguments on to the Python method, which
defines the behaviour. It runs no Python code between a test and the call that relies on it.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from operator import setitem
from typing import Any

import numpy as np

from ndfuse._backends.cpu import CompileError
from ndfuse._backends.cpu.callables import HEADER, OWN, api_address, for_good, native_method
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import STANDARD, bool_, float32, float64, int32, int64
from ndfuse._basics.quiet import error_variable, runners
from ndfuse._core import handle
from ndfuse._core.convert import INTEGERS, SCALARS
from ndfuse._core.direct import REALS, REFUSALS
from ndfuse._core.storage import Storage
from ndfuse._ir import loops
from ndfuse._ir.builder import Builder
from ndfuse._ir.scalar import Expr, convert, select

# An object's type is the last word of its header. NumPy's ABI puts these after an array's.
_TYPE = HEADER - 8
_RANK, _SHAPE, _STRIDES, _DTYPE = (HEADER + 8 * n for n in (1, 2, 3, 5))

# What is known of a type, as bits. Each dtype has a type of its own, but may have many instances.
_SCALAR, _REAL, _INTEGER, _FLOAT, _TRUTH, _FILLER, _MULTIPLIED, _RAISED = (1 << n for n in range(8))
_KINDS: dict[int, Any] = {
    _SCALAR: SCALARS,
    _REAL: REALS,
    _INTEGER: INTEGERS,
    _FLOAT: {float, np.float64},
    _TRUTH: {np.bool_},
    _FILLER: {type(None), type(...)},
    _MULTIPLIED: {type(dtype) for dtype in STANDARD if dtype.itemsize > 2},
    _RAISED: {type(float32), type(float64), np.float32, np.float64},
}
_KIND_BITS = 8

_ENDS = ("start", "stop", "step")

_FUNCTIONS = (
    *("Py_IncRef", "Py_DecRef", "PyType_GenericAlloc", "PyObject_Vectorcall", "PyObject_GetItem"),
    *("PyObject_SetItem", "PyContextVar_Get", "PyDict_GetItem", "PyErr_ExceptionMatches"),
    "PyErr_Clear",
)
_OBJECTS = {
    "None": None,
    "...": ...,
    "0": 0,
    "True": True,
    "tuple": tuple,
    "slice": slice,
    "ndarray": np.ndarray,
    "float64": type(float64),
    "setitem": setitem,
    "LOOSE": handle.LOOSE,
    "UNMEASURED": handle.UNMEASURED,
    "births": handle.births,
    "runners": runners,
    "error_variable": error_variable,
    "REFUSALS": REFUSALS,
}

# The table that all the methods share has a word for each of these. A hash table of kinds follows.
_WORDS = (*_FUNCTIONS, *_OBJECTS, "Array", "limit", "multiplier")


@cache
def _place(name: str) -> int:
    """Return how many bytes into an object a field is: a slice's, an array's or a storage's."""
    mark = object()
    if name in _ENDS:
        sample: Any = slice(*[mark if x == name else 0 for x in _ENDS])
    else:
        setattr(sample := object.__new__(handle.Array if name[0] == "_" else Storage), name, mark)
    words = (ctypes.c_int64 * (type(sample).__basicsize__ // 8)).from_address(id(sample))
    return 8 * list(words).index(id(mark))


def _table() -> int:
    """Return the address of the shared table. Its hash function gives each kind its own place."""
    known = {for_good(item): 0 for items in _KINDS.values() for item in items}
    for bit, items in _KINDS.items():
        for item in items:
            known[id(item)] |= bit
    for multiplier in count(0x1E3779B97F4A7C15, 0x9E3779B97F4A):
        places = {(x * multiplier) % (1 << 64) >> 64 - _KIND_BITS: x for x in known}
        if len(places) == len(known):
            break
    words = [*map(api_address, _FUNCTIONS), *map(for_good, (*_OBJECTS.values(), handle.Array))]
    words += [settings.native_limits.ctypes.data, multiplier]
    for place in range(1 << _KIND_BITS):
        words += [places[place], known[places[place]]] if place in places else [0, 0]
    for_good((table := (ctypes.c_int64 * len(words))(*words), settings.native_limits))
    return ctypes.addressof(table)


class _Method:
    """Writes one native method. Objects are addresses.

    Attributes:
        limit: `settings.direct_below`.
        view_limit: A smaller view keeps its NumPy data, and NumPy makes a smaller write.
        reference: The function that does the method's work on NumPy's data.
    """

    def __init__(self, code: Builder) -> None:
        self.code, self._declined = code, loops.Label()
        code.add(loops.Handler(self._declined, []))
        self._shared, self.reference, self.other_reference = (
            code.load(code.task + OWN + 8 * n) for n in range(3)
        )
        self.limit = code.load(self["limit"])
        self.view_limit = code.load(self["limit"] + 8)
        self.require((self.limit > 0) & code.load(self["births"] + HEADER).eq(0))

    def __getitem__(self, name: str) -> Expr:
        return self.code.load(self._shared + 8 * _WORDS.index(name))

    def require(self, condition: Expr) -> None:
        """Decline unless the condition holds."""
        self.code.add(loops.Check(condition, self._declined))

    def type_of(self, thing: Expr) -> Expr:
        return self.code.load(thing + _TYPE)

    def is_a(self, thing: Expr, name: str) -> Expr:
        return self.type_of(thing).eq(self[name])

    def is_among(self, kind: Expr, bits: int) -> Expr:
        place = (kind * self["multiplier"] >> 64 - _KIND_BITS) & (1 << _KIND_BITS) - 1
        entry = self._shared + 8 * len(_WORDS) + 16 * place
        return self.code.load(entry).eq(kind) & (self.code.load(entry + 8) & bits).ne(0)

    def has_kind(self, thing: Expr, bits: int) -> Expr:
        return self.is_among(self.type_of(thing), bits)

    def field(self, x: Expr, name: str) -> Expr:
        """Read a field of an array or of a storage."""
        value = self.code.load(x + _place(name))
        self.require(value.ne(0))
        return value

    def storage(self, x: Expr) -> Expr:
        """Return an array's storage, which has to be plain."""
        storage = self.field(x, "_storage")
        self.require(self.field(storage, "is_plain").eq(self["True"]))
        return storage

    def unwrapped(self, thing: Expr) -> Expr:
        """Return the `_data` of a plain array, and any other object but an `ndarray` as it is."""
        self.require(~self.is_a(thing, "ndarray"))
        found = self.code.variable(thing)
        with self.code.when(self.is_a(thing, "Array")):
            self.storage(thing)
            found.value = self.field(thing, "_data")
        return found.value

    def rank(self, data: Expr) -> Expr:
        return convert(self.code.load(data + _RANK, int32), int64)

    def dtype(self, data: Expr) -> Expr:
        return self.type_of(self.code.load(data + _DTYPE))

    def size(self, data: Expr, bits: int = 0) -> Expr:
        """Return the size of an `ndarray`. Anything else has to be a number of these kinds."""
        size = self.code.variable(1)
        for is_array in self.code.either(self.is_a(data, "ndarray")):
            if is_array:
                for axis in self.code.range(0, self.rank(data)):
                    size.value *= self.code.load(self.code.load(data + _SHAPE) + 8 * axis)
            else:
                self.require(self.has_kind(data, bits))
        return size.value

    def broadcast_size(self, *arrays: Expr) -> Expr:
        """Return the size that two `ndarray`s broadcast to, if they do."""
        code, (first, second) = self.code, map(self.rank, arrays)
        size = code.variable(1)
        for back in code.range(1, select(first > second, first, second) + 1):
            extent = code.variable(1)
            for data, rank in zip(arrays, (first, second), strict=True):
                with code.when(back <= rank):
                    own = code.load(code.load(data + _SHAPE) + 8 * (rank - back))
                    extent.value = select(own > extent.value, own, extent.value)
            size.value *= extent.value
        return size.value

    def api(self, name: str, *args: Expr | int) -> Expr:
        given = [x if isinstance(x, Expr) else self.code.number(x) for x in args]
        return self.code.result_of(int64, self[name], *given)

    def status(self, name: str, *args: Expr) -> Expr:
        return self.code.result_of(int32, self[name], *args)

    def hold(self, thing: Expr) -> Expr:
        self.code.call(self["Py_IncRef"], thing)
        return thing

    def drop(self, thing: Expr) -> None:
        self.code.call(self["Py_DecRef"], thing)

    @contextmanager
    def holding(self, *things: Expr) -> Iterator[None]:
        """Keep borrowed objects alive, since NumPy may let other threads run."""
        for thing in things:
            self.hold(thing)
        yield
        for thing in things:
            self.drop(thing)

    def call(self, function: Expr, *args: Expr) -> Expr:
        for n, arg in enumerate(args, 1):
            self.code.store(self.code.scratch + 8 * n, arg)
        with self.holding(function, *args):
            found = self.api("PyObject_Vectorcall", function, self.code.scratch + 8, len(args), 0)
        return found

    def quietly(self, *call: Expr) -> Expr:
        """Do `runners[error_state()](*call)`."""
        place = self.code.scratch + 8
        self.code.store(place, 0)
        self.status("PyContextVar_Get", self["error_variable"], self.code.number(0), place)
        self.require((state := self.code.load(place)).ne(0))
        runner = self.api("PyDict_GetItem", self["runners"], state)
        self.drop(state)
        self.require(runner.ne(0))
        return self.checked(self.call(runner, *call))

    def checked(self, found: Expr) -> Expr:
        """If NumPy has raised, decline or raise. The Python method words a refusal."""
        with self.code.when(found.eq(0), rare=True):
            for is_refusal in self.code.either(
                self.status("PyErr_ExceptionMatches", self["REFUSALS"]).ne(0)
            ):
                if is_refusal:
                    self.code.call(self["PyErr_Clear"])
                else:
                    self.give(found)
        self.require(found.ne(0))
        return found

    def give(self, result: Expr) -> None:
        self.code.store(self.code.scratch, result)

    def give_array(self, data: Expr, storage: Expr | None = None) -> None:
        """Return an array for a new reference to NumPy's data: fresh, or a view in `storage`."""
        fields = {
            "_data": data,
            "_chain": self.hold(self["0"]),
            "_storage": self.hold(self["LOOSE"] if storage is None else storage),
            "_window": self.hold(self["None" if storage is None else "UNMEASURED"]),
        }
        self.give(array := self.api("PyType_GenericAlloc", self["Array"], 0))
        for is_made in self.code.either(array.ne(0)):
            for name, value in fields.items():
                if is_made:
                    self.code.store(array + _place(name), value)
                else:
                    self.drop(value)

    def indexed(self, x: Expr) -> tuple[Expr, Expr]:
        """Return the storage and the memory of an array that has axes, whatever its size."""
        self.require(self.is_a(x, "Array"))
        storage, data = self.storage(x), self.field(x, "_data")
        is_whole = data.eq(self["None"]) & self.field(x, "_window").eq(self["None"])
        data = select(is_whole, self.field(storage, "data"), data)
        self.require(self.is_a(data, "ndarray"))
        self.require(self.rank(data) > 0)
        return storage, data

    def integers_in(self, key: Expr) -> Expr:
        """Return how many integers a basic key has, or a negative number if it has other items."""
        code, is_tuple = self.code, self.is_a(key, "tuple")
        first, length, found = code.variable(code.scratch + 8), code.variable(1), code.variable(0)
        code.store(code.scratch + 8, key)
        with code.when(is_tuple):
            first.value, length.value = key + tuple.__basicsize__, code.load(key + HEADER)
        for n in code.range(0, length.value):
            item = code.load(first.value + 8 * n)
            for is_slice in code.either(self.is_a(item, "slice")):
                if is_slice:
                    for name in _ENDS:
                        end = code.load(item + _place(name))
                        with code.when(end.ne(self["None"])):
                            self.require(self.has_kind(self.unwrapped(end), _INTEGER))
                else:
                    self.require(self.has_kind(item, _INTEGER | _FILLER))
            found.value += select(self.has_kind(item, _INTEGER), code.number(1), -(1 << 32))
        return found.value

    def item(self, data: Expr, key: Expr) -> Expr:
        with self.holding(data, key):
            found = self.api("PyObject_GetItem", data, key)
        return self.checked(found)


def _operands(m: _Method, bits: int) -> tuple[Expr, Expr, Expr]:
    """Return an operator's array, its data, and the other operand's. The result will be small."""
    x, other = m.code.arguments(2)
    m.require(m.is_a(x, "Array"))
    a, b = m.unwrapped(x), m.unwrapped(other)
    first, second = m.size(a, _SCALAR | _TRUTH), m.size(b, bits)
    m.require((first < m.limit) & (second < m.limit))
    with m.code.when(first * second >= m.limit):
        m.require(m.broadcast_size(a, b) < m.limit)
    return x, a, b


def _forward(code: Builder) -> None:
    _, a, b = _operands(m := _Method(code), _SCALAR)
    m.give_array(m.quietly(m.reference, a, b))


def _power(code: Builder) -> None:
    _, a, b = _operands(m := _Method(code), _SCALAR)
    kind = code.variable(m.type_of(a))
    with code.when(m.is_a(a, "ndarray")):
        kind.value = m.dtype(a)
    m.require(m.is_among(kind.value, _RAISED))
    m.give_array(m.quietly(m.reference, a, b))


def _reflected(code: Builder) -> None:
    _, a, b = _operands(m := _Method(code), _REAL)
    m.give_array(m.quietly(m.reference, b, a))


def _in_place(code: Builder) -> None:
    x, a, b = _operands(m := _Method(code), _SCALAR)
    for is_array in code.either(m.is_a(a, "ndarray")):
        if is_array:
            m.require((m.rank(a) > 0) & m.field(m.storage(x), "value").eq(m["None"]))
            m.drop(m.quietly(m.other_reference, a, b, a))
            m.give(m.hold(x))
        else:
            m.give_array(m.quietly(m.reference, a, b))


def _unary(code: Builder) -> None:
    m, (x,) = _Method(code), code.arguments(1)
    m.require(m.is_a(x, "Array"))
    m.require(m.size(data := m.unwrapped(x), _SCALAR | _TRUTH) < m.limit)
    m.give_array(m.quietly(m.reference, data))


def _converting(code: Builder) -> None:
    m, (x,) = _Method(code), code.arguments(1)
    m.require(m.is_a(x, "Array"))
    m.require(m.has_kind(data := m.field(x, "_data"), _REAL | _TRUTH))
    with code.when((found := m.call(m.reference, data)).eq(0), rare=True):
        m.checked(found)
    m.give(found)


def _product(code: Builder) -> None:
    m, operands, work = _Method(code), [], code.number(1)
    for x in code.arguments(2):
        m.require(m.is_a(x, "Array"))
        size = m.size(data := m.unwrapped(x))
        is_usual = m.is_among(m.dtype(data), _MULTIPLIED) & (size < m.view_limit)
        m.require(is_usual & (m.rank(data) > 0) & (m.rank(data) < 3))
        operands.append(data)
        work *= size
    # With nothing to add up, the work says nothing of the result's size, unless that is a number.
    depth, ranks = (
        code.load(code.load(operands[1] + _SHAPE)),
        m.rank(operands[0]) + m.rank(operands[1]),
    )
    m.require((work < m.limit * depth) | (depth.eq(0) & ranks.eq(2)))
    m.give_array(m.quietly(m.reference, *operands))


def _reading(code: Builder) -> None:
    m, (x, key) = _Method(code), code.arguments(2)
    (storage, data), key = m.indexed(x), m.unwrapped(key)
    is_gather = m.is_a(key, "ndarray")
    for is_taken in code.either(is_gather):
        if is_taken:
            m.require((m.size(key) < m.limit) & m.rank(data).eq(1) & m.rank(key).eq(1))
        else:
            # The `_data` of a large array is None, which is a key too.
            m.require(key.ne(m["None"]))
            is_element = m.integers_in(key).eq(m.rank(data))
            m.require(is_element | storage.ne(m["LOOSE"]))
    part = m.item(data, key)
    for is_view in code.either(m.is_a(part, "ndarray") & ~is_gather):
        if is_view:
            is_small = (m.size(part) < m.view_limit) & m.field(x, "_storage").eq(storage)
            with code.when(~is_small):
                m.drop(part)
            m.require(is_small)
        m.give_array(part, storage if is_view else None)


def _writing(code: Builder) -> None:
    m, (x, key, value) = _Method(code), code.arguments(3)
    (storage, data), key, source = m.indexed(x), m.unwrapped(key), m.unwrapped(value)
    m.require(key.ne(m["None"]) & m.field(storage, "value").eq(m["None"]))
    is_element, dtype = m.integers_in(key).eq(m.rank(data)), m.dtype(data)
    is_exact = code.variable(True, bool_)
    for is_array in code.either(m.is_a(source, "ndarray")):
        if is_array:
            m.require(m.dtype(source).eq(dtype) & ~is_element & source.ne(data))
        else:
            m.require(m.has_kind(source, _REAL))
            is_exact.value = m.has_kind(source, _FLOAT) & dtype.eq(m["float64"])
    with code.when(~is_element):
        part = m.item(data, key)
        is_fit = code.variable(m.is_a(part, "ndarray"))
        with code.when(is_fit.value):
            is_fit.value = m.size(part) < m.view_limit
            with code.when(m.is_a(source, "ndarray")):
                is_fit.value &= m.rank(source) <= m.rank(part)
                # NumPy misses an overlap between vectors whose strides differ.
                is_apart = code.load(value + _place("_storage")).eq(m["LOOSE"])
                with code.when(is_fit.value & ~is_apart):
                    is_fit.value = m.rank(source).eq(m.rank(part))
                    for axis in code.range(0, m.rank(source)):
                        a, b = (
                            code.load(code.load(y + _STRIDES) + 8 * axis) for y in (source, part)
                        )
                        is_fit.value &= a.eq(b)
        m.drop(part)
        m.require(is_fit.value)
    for is_safe in code.either(is_exact.value):
        if is_safe:
            with m.holding(data, key, source):
                status = m.status("PyObject_SetItem", data, key, source)
            m.give(m.hold(m.checked(select(status.eq(0), m["None"], 0))))
        else:
            m.give(m.quietly(m["setitem"], data, key, source))


_ROUTINES = {
    "forward": (_forward, 2),
    "power": (_power, 2),
    "reflected": (_reflected, 2),
    "in place": (_in_place, 2),
    "unary": (_unary, 1),
    "converting": (_converting, 1),
    "product": (_product, 2),
    "reading": (_reading, 2),
    "writing": (_writing, 3),
}


@cache
def methods() -> dict[str, Any]:
    """Return a native method for each of the array's that has a `native` attribute, by name."""
    table, found = _table(), {}
    for name, general in list(vars(handle.Array).items()):
        if hasattr(general, "native"):
            kind, *references = general.native
            routine, arguments = _ROUTINES[kind]
            own = (table, *map(for_good, references))
            found[name] = native_method(general, arguments, (routine,), *own)
    return found


def install() -> None:
    """Put the native methods in the class. Where they cannot run, Python's methods stay."""
    if getattr(sys, "_is_gil_enabled", lambda: True)() and HEADER == 16:
        with suppress(CompileError):
            for name, method in methods().items():
                setattr(handle.Array, name, method)
