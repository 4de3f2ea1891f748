"""Writing LLVM assembly text: typed registers, blocks, loops and lane shuffles.

The text holds only names and numbers that we generate. Nothing that a user typed reaches it.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count

import numpy as np

from ndfuse._backends.cpu.target import Target
from ndfuse._basics.dtypes import DType, bool_, float32, float64, int64
from ndfuse._basics.records import NamedTuple
from ndfuse._ir.vectors import POINTER

_FLOATS = {float32: "float", float64: "double"}
_NAMES = {**_FLOATS, bool_: "i1", POINTER: "ptr"}


@cache
def type_of(dtype: DType, lanes: int = 1) -> str:
    """Return LLVM's name for a dtype. Half-precision values travel as their 16 bits."""
    element = _NAMES.get(dtype) or f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def suffix_of(dtype: DType, lanes: int = 1) -> str:
    """Return the part of an intrinsic's name that says which type it works on."""
    element = f"f{8 * dtype.itemsize}" if dtype in _FLOATS else type_of(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


def literal(value: float, dtype: DType) -> str:
    if dtype in _FLOATS:
        if dtype != float64:
            with np.errstate(over="ignore"):
                value = dtype.type(value)
        return f"0x{struct.pack('>d', value).hex()}"
    if dtype == bool_:
        return "true" if value else "false"
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(value) + half) % (2 * half) - half)


class Register(NamedTuple):
    """A scalar (one lane) or a vector. In an f-string it reads as a typed operand."""

    name: str
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{type_of(self.dtype, self.lanes)} {self.name}"


def splat(value: float, dtype: DType, lanes: int = 1) -> Register:
    text = literal(value, dtype)
    return Register(text if lanes == 1 else f"splat ({type_of(dtype)} {text})", dtype, lanes)


def vector(values: Iterable[float], dtype: DType) -> Register:
    items = [f"{type_of(dtype)} {literal(value, dtype)}" for value in values]
    return Register(f"<{', '.join(items)}>", dtype, len(items))


class Assembler:
    """The body of one function, with the declarations and tables that it needs."""

    def __init__(self, target: Target, avoids_branches: bool = False) -> None:
        self.target = target
        self.avoids_branches = avoids_branches
        self._arguments: dict[tuple[int, DType], Register] = {}
        self.block = "entry"
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._globals: dict[str, str] = {}
        self._numbers = count()

    def module(self, signature: str) -> str:
        """Return the finished module, in which this function has the given signature."""
        attributes = f'nounwind "min-legal-vector-width"="{8 * self.target.vector_bytes}"'
        header = f"define {signature} {attributes} {{\nentry:"
        body = [*self._prologue, *self._lines, "ret void", "}"]
        return "\n".join([*self._globals.values(), header, *body])

    def fresh(self, prefix: str = "%r") -> str:
        return f"{prefix}{next(self._numbers)}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def named(self, text: str) -> str:
        name = f"%r{next(self._numbers)}"
        self._lines.append(f"{name} = {text}")
        return name

    def emit(self, text: str, dtype: DType, lanes: int = 1) -> Register:
        return Register(self.named(text), dtype, lanes)

    def at_entry(self, text: str) -> str:
        """Run an instruction once, before all others, and return the name of its result."""
        name = self.fresh()
        self._prologue.append(f"{name} = {text}")
        return name

    def argument(self, number: int, dtype: DType) -> Register:
        """Load one of the launch's arguments, once, as the function starts."""
        if (number, dtype) not in self._arguments:
            at = self.at_entry(f"getelementptr i64, ptr %arguments, i64 {number}")
            name = self.at_entry(f"load {type_of(dtype)}, ptr {at}")
            self._arguments[number, dtype] = Register(name, dtype)
        return self._arguments[number, dtype]

    def stack(self, nbytes: int) -> str:
        """Return a pointer to memory that lasts for one call."""
        return self.at_entry(f"alloca [{nbytes} x i8], align {self.target.vector_bytes}")

    def table(self, values: Sequence[float], dtype: DType) -> str:
        """Return a pointer to constant data."""
        element = type_of(dtype)
        items = ", ".join(f"{element} {literal(value, dtype)}" for value in values)
        data = f"private constant [{len(values)} x {element}] [{items}], align 64"
        return self._globals.setdefault(data, f"{self.fresh('@table')} = {data}").partition(" ")[0]

    def declared(self, result: str, name: str, *args: Register | str) -> str:
        """Declare a function and return the text that calls it with typed operands."""
        types = ", ".join(a.type if isinstance(a, Register) else a.rsplit(" ", 1)[0] for a in args)
        self._globals[name] = f"declare {result} @{name}({types})"
        return f"call {result} @{name}({', '.join(map(str, args))})"

    def call(self, name: str, like: Register, *args: Register | str) -> Register:
        """Call a function whose result has the type of `like`."""
        return self.emit(self.declared(like.type, name, *args), like.dtype, like.lanes)

    def start(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self.block = block

    def jump(self, block: str) -> None:
        self._lines.append(f"br label %{block}")

    def unless(self, condition: Register, block: str) -> None:
        """Jump to a block in the rare case that `condition` is false."""
        after = self.fresh("checked")
        weights = '!prof !{!"branch_weights", i32 2000, i32 1}'
        self.line(f"br {condition}, label %{after}, label %{block}, {weights}")
        self.start(after)

    def phi(self, *sources: tuple[Register, str]) -> Register:
        first = sources[0][0]
        edges = ", ".join(f"[{value.name}, %{block}]" for value, block in sources)
        return self.emit(f"phi {first.type} {edges}", first.dtype, first.lanes)

    @contextmanager
    def only_if(
        self, condition: Register, values: list[Register], *, rare: bool = False
    ) -> Iterator[None]:
        """Run the body if `condition` holds. It may replace the items of `values`."""
        before, skipped = self.block, list(values)
        body, after = self.fresh("then"), self.fresh("after")
        condition = self._seldom(condition) if rare else condition
        self.line(f"br {condition}, label %{body}, label %{after}")
        self.start(body)
        yield
        end = self.block
        self.jump(after)
        self.start(after)
        pairs = zip(skipped, values, strict=True)
        values[:] = [self.phi((old, before), (new, end)) for old, new in pairs]

    def _seldom(self, condition: Register) -> Register:
        return self.call("llvm.expect.i1", condition, condition, "i1 false")

    def either(
        self,
        condition: Register,
        values: list[Register],
        *,
        rare: bool = False,
        unpredictable: bool = False,
    ) -> Iterator[bool]:
        """Yield True for the code that runs if `condition` holds, and then False for the rest.

        Each side may replace the items of `values`.
        """
        taken, other, after = self.fresh("then"), self.fresh("else"), self.fresh("after")
        condition = self._seldom(condition) if rare else condition
        hint = ", !unpredictable !{}" if unpredictable else ""
        self.line(f"br {condition}, label %{taken}, label %{other}{hint}")
        initial, sides = list(values), []
        for block in (taken, other):
            self.start(block)
            values[:] = initial
            yield block is taken
            sides.append([(value, self.block) for value in values])
            self.jump(after)
        self.start(after)
        values[:] = [self.phi(*sources) for sources in zip(*sides, strict=True)]

    @contextmanager
    def repeat(self, carried: list[Register]) -> Iterator[list[Register]]:
        """Run the body at least once. It may replace the items of `carried`.

        It ends by appending, to the list that is yielded, the condition for running again.
        """
        before, initial = self.block, list(carried)
        body, after = self.fresh("loop"), self.fresh("after")
        self.jump(body)
        self.start(body)
        header = len(self._lines)
        carried[:] = current = [value._replace(name=self.fresh()) for value in initial]
        again: list[Register] = []
        yield again
        self.line(f"br {again[0]}, label %{body}, label %{after}")
        self._lines[header:header] = [
            f"{now.name} = phi {now.type} [{first.name}, %{before}], [{later.name}, %{self.block}]"
            for now, first, later in zip(current, initial, carried, strict=True)
        ]
        self.start(after)

    @contextmanager
    def loop(
        self, start: Register, stop: Register, step: Register, carried: list[Register]
    ) -> Iterator[Register]:
        """Run the body at least once, counting up. It may replace the items of `carried`."""
        values = [start, *carried]
        with self.repeat(values) as again:
            index, *carried[:] = values
            yield index
            following = self.emit(f"add nsw {index}, {step.name}", int64)
            values[:] = [following, *carried]
            again.append(self.emit(f"icmp slt {following}, {stop.name}", bool_))

    def shuffle(self, lanes: Iterable[int], a: Register, b: Register | None = None) -> Register:
        """Pick lanes of `a` followed by `b`."""
        picks = list(lanes)
        if len(picks) == 1:
            return self.emit(f"extractelement {a}, i32 {picks[0]}", a.dtype)
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {lane}' for lane in picks)}>"
        second = f"{a.type} poison" if b is None else b
        return self.emit(f"shufflevector {a}, {second}, {mask}", a.dtype, len(picks))

    def join(self, parts: Sequence[Register]) -> Register:
        """Concatenate a power of two of equal vectors."""
        if len(parts) == 1:
            return parts[0]
        low, high = self.join(parts[: len(parts) // 2]), self.join(parts[len(parts) // 2 :])
        return self.shuffle(range(2 * low.lanes), low, high)

    def widen(self, value: Register, lanes: int) -> Register:
        """Repeat a scalar across `lanes`; a vector is returned as it is."""
        if value.lanes == lanes:
            return value
        if not value.name.startswith("%"):
            return Register(f"splat ({value})", value.dtype, lanes)
        type = type_of(value.dtype, lanes)
        first = self.named(f"insertelement {type} poison, {value}, i32 0")
        spread = f"shufflevector {type} {first}, {type} poison, <{lanes} x i32> zeroinitializer"
        return self.emit(spread, value.dtype, lanes)
