"""A region's arrays and numbers. Python checks their types, and native code all the rest.

Sizes, strides and values are arguments. What is compiled in is an axis of up to four elements that
has not varied, the order of the axes in memory, which strides are those of a dense array, and which
inputs overlap.
"""

from __future__ import annotations

import math
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from ndfuse._backends.cpu import support
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import STANDARD, Data, float64, int32, is_standard
from ndfuse._basics.layout import layout_of
from ndfuse._ir import loops
from ndfuse._ir.scalar import Expr
from ndfuse._jit import ours
from ndfuse._jit.evaluation.guards import Reading
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import integers, storing
from ndfuse._jit.native.data import (
    FIRST_INPUT,
    Array,
    Axes,
    Memory,
    Scalar,
    Stored,
    dense_strides,
    parts_of,
)
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.integers import HIGHEST, LONGEST, LOWEST, Atom, Condition, Size

# Where NumPy's ABI puts the fields of an array, and the value of a scalar.
_HEADER = object.__basicsize__
DATA, RANK, SHAPE, STRIDES, DTYPE, FLAGS = (_HEADER + 8 * n for n in (0, 1, 2, 3, 5, 6))
IN_C_ORDER, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400

_INTEGER_RANGES = ((0, LONGEST), (-LONGEST, LONGEST), (LOWEST, HIGHEST))


class Inputs:
    """
    Attributes:
        given: For each of the workspace's input words, its format and the text of its value.
        arrays: For each array, the readings of the object and of its data.
        homes: The words that unknowns were read from.
        sizes: The text of each array's size, and what that is now.
    """

    def __init__(self, c: Emitter) -> None:
        self._c = c
        self.given: list[tuple[str, str]] = []
        self.arrays: list[tuple[int, int]] = []
        self.homes: dict[Any, int] = {}
        self.sizes: dict[str, int] = {}
        self._counts: set[Size] = set()
        self._admitted: list[tuple[Array, Data]] = []
        self._examples: dict[Atom, tuple[str, int]] = {}
        self._numbers: dict[Scalar, Reading] = {}
        self._addresses: dict[str, Expr] = {}
        self._declined = loops.Label()
        with c.builder.inside(handler := list[Any]()):
            c.builder.store(support.word(support.EXIT), 0)
        c.prologue.append(loops.Handler(self._declined, handler))

    def _require(self, condition: Condition) -> None:
        if condition is not True:
            self._c.prologue.append(loops.Check(integers.as_expr(condition), self._declined))

    def _word(self, code: str, text: str) -> Expr:
        if (number := support.INPUTS + len(self.given)) >= support.GIVEN:
            raise Refusal("reads too many arrays and numbers")
        self.given.append((code, text))
        value = support.read(self._c.builder, number, *[float64] * (code == "d"))
        self.homes[value] = number
        return value

    def address(self, text: str) -> Expr:
        """Return an input that is an address, given the expression that computes it."""
        if text not in self._addresses:
            with self._c.builder.inside(self._c.prologue):
                self._addresses[text] = self._word("Q", text)
        return self._addresses[text]

    def _unknown(self, value: Expr, bounds: tuple[int, int], name: str, example: int) -> Size:
        found = integers.unknown(value, *bounds, 0)
        self._examples[found.newest] = name, example
        if value in self.homes:
            self.homes[found] = self.homes[value]
        return found

    def number(self, reading: Reading) -> Scalar:
        guards, value, b = self._c.guards, reading.value, self._c.builder
        guards.require_type(reading)
        with b.inside(self._c.prologue):
            if type(value) is int:
                bounds = next((x for x in _INTEGER_RANGES if x[0] <= value <= x[1]), None)
                guards.require(
                    f"{bounds[0]} <= {reading} <= {bounds[1]}"
                    if bounds
                    else f"not {LOWEST} <= {reading} <= {HIGHEST}"
                )
                if bounds is None:
                    raise Refusal("uses an integer of over 64 bits")
                name = guards.texts[reading.number]
                parts: Any = [self._unknown(self._word("q", str(reading)), bounds, name, value)]
            elif isinstance(value, float):
                parts = [self._word("d", str(reading))]
            else:
                start, dtypes = (
                    self._word("Q", f"id({reading})") + _HEADER,
                    parts_of(np.dtype(type(value))),
                )
                parts = [b.load(start + n * x.itemsize, x) for n, x in enumerate(dtypes)]
        self._numbers[found := Scalar(type(value), tuple(parts), born=0)] = reading
        return found

    def _strides(
        self, data: Data, start: Expr, shape: tuple[Size, ...], order: Axes
    ) -> tuple[Size, ...]:
        b, width, layout = self._c.builder, data.itemsize, layout_of(data)
        wanted, long = dense_strides(shape, order), [x for x in order if data.shape[x] != 1]
        if not data.size:
            return wanted
        strides = list(wanted)
        is_dense, addresses = True, b.load(start + STRIDES)
        for axis in reversed(long):
            found = b.load(addresses + 8 * axis)
            if is_dense := is_dense and layout.strides[axis] == layout.packed.strides[axis]:
                self._require(found.eq(integers.expr(wanted[axis] * width)))
                continue
            sign = (data.strides[axis] > 0) - (data.strides[axis] < 0)
            self._require((found & (width - 1)).eq(0) & (found * sign > 0 if sign else found.eq(0)))
            bounds = min(sign, sign * LONGEST), max(sign, sign * LONGEST)
            strides[axis] = sign and integers.unknown(found >> width.bit_length() - 1, *bounds, 0)
            if axis == long[-1] and sign:
                self._require(found.ne(width))
        for outer, inner in () if layout.repeats else pairwise(long):
            steps = [integers.larger(strides[axis], -strides[axis]) for axis in (outer, inner)]
            self._require(integers.less(steps[1] * (shape[inner] - 1), steps[0]))
        return tuple(strides)

    def _least_extent(self, name: str, extent: int, is_inner: bool) -> int:
        """Return the shortest length that is an argument. Short ones are, once they have varied.

        Kernels on large arrays gain much from knowing the length of an inner loop.
        """
        history = self._c.job.history
        seen = history.setdefault(f"lengths of {name}", set())
        seen.add(extent)
        varied = history.setdefault("lengths that may be short", set())
        if len({min(x, tuning.UNROLLED + 1) for x in seen} - {0, 1}) > 1:
            varied.add(name)
        # If one length has become short, the others that vary probably will.
        if varied and len(seen - {0, 1}) > 1:
            return 2
        is_fixed = is_inner and len(seen) == 1 and extent <= tuning.SHORT
        return max(extent + 1 if is_fixed else 0, tuning.UNROLLED + 1)

    def array(self, reading: Reading, given: Reading) -> Array:
        c, data = self._c, reading.value
        b, guards = c.builder, c.guards
        guards.require_type(reading)
        guards.require(
            f"{reading}.dtype == {guards.constant(data.dtype)} and {reading}.ndim == {data.ndim}"
        )
        if not is_standard(data.dtype):
            raise Refusal(f"uses an array of {data.dtype}")
        if not data.flags.aligned or any(x % data.itemsize for x in data.strides):
            guards.require(f"{reading}.strides == {data.strides}")
            guards.require(f"{reading}.flags.aligned is {data.flags.aligned}")
            raise Refusal("uses an array that is not aligned")
        order = tuple(range(data.ndim))
        if not data.flags.c_contiguous:
            order = tuple(sorted(order, key=lambda axis: -abs(data.strides[axis])))
        is_large = data.size >= tuning.DEFER_FROM
        follows_large = any(x.size >= tuning.DEFER_FROM for _, x in self._admitted)
        with b.inside(c.prologue):
            start = self._word("Q", f"id({reading})")
            flags = b.load(start + FLAGS, int32) & (ALIGNED | WRITEABLE)
            self._require(flags.eq(ALIGNED | WRITEABLE * data.flags.writeable))
            extents, shape = b.load(start + SHAPE), list[Size]()
            for axis, extent in enumerate(data.shape):
                found = b.load(extents + 8 * axis)
                name = f"{guards.texts[reading.number]}.shape[{axis}]"
                is_inner = axis != order[0] if is_large else data.ndim > 1 and follows_large
                least = self._least_extent(name, extent, is_inner)
                is_open = extent >= least
                self._require(
                    (found >= least) & (found <= LONGEST) if is_open else found.eq(extent)
                )
                shape.append(
                    self._unknown(found, (least, LONGEST), name, extent) if is_open else extent
                )
            strides = self._strides(data, start, tuple(shape), order)
            base = integers.unknown(b.load(start + DATA), 0, LONGEST << 17, 0)
        memory = Memory(is_input=True, born=0)
        for other, theirs in self._admitted:
            if np.may_share_memory(data, theirs):
                memory.overlaps.add(other.place.memory)
                other.place.memory.overlaps.add(memory)
        place = Stored(memory, FIRST_INPUT + len(self.arrays), base, 0, 1, strides)
        array = Array(data.dtype, tuple(shape), order, place, born=0)
        if not data.flags.writeable:
            array.access = "read-only"
        elif layout_of(data).repeats:
            array.access = "self-overlapping"
        self.arrays.append((given.number, reading.number))
        self.sizes[f"{reading}.size"] = data.size
        self._counts.add(array.size)
        self._admitted.append((array, data))
        return array

    def ours(self, reading: Reading) -> Array | Scalar:
        guards = self._c.guards
        guards.require_type(reading)
        pair = guards.read(
            f"{guards.constant(ours.lent)}({reading})", ours.lent(reading.value), may_change=False
        )
        if pair.value is None:
            guards.require(f"{pair} is None")
            raise Refusal("uses an array that has a manager or a gradient, or is on a GPU")
        data = guards.read(f"{pair}[0]", pair.value[0], may_change=False)
        if type(data.value) is not np.ndarray and data.value.dtype not in STANDARD:
            raise Refusal(f"uses an array of {data.value.dtype}")
        found = self.array(data, reading) if type(data.value) is np.ndarray else self.number(data)
        found.is_ours = True
        return found

    def _note(self, name: str, value: Any) -> bool:
        """Count a value that is compiled in. Return whether there have been few enough."""
        seen = self._c.job.history.setdefault(name, set())
        if len(seen) < tuning.MOST_PINNED_VALUES:
            seen.add(value)
        return value in seen

    def pinned(self, number: Scalar) -> Any:
        """Return the present value of a number, and require it. Only the inputs may decide it."""
        guards = self._c.guards
        if reading := self._numbers.get(number):
            if not self._note(guards.texts[reading.number], reading.value):
                return None
            guards.require_value(reading)
            return reading.value
        if number.kind is not int:
            return None
        size = number.parts[0]
        atoms = {x for term in size.terms for x in term}
        if not (
            atoms <= self._examples.keys() and all(self._note(*self._examples[x]) for x in atoms)
        ):
            return None
        total: int = size.constant
        for term, factor in size.terms.items():
            for atom in term:
                self._require(integers.equal(integers.of_atom(atom), self._examples[atom][1]))
                factor *= self._examples[atom][1]
            total += factor
        return total

    def note_size(self, size: Size) -> None:
        """Add a new array's size to `sizes`, if the inputs alone decide it."""
        if size in self._counts:
            return
        self._counts.add(size)
        terms = {(): size} if isinstance(size, int) else {(): size.constant, **size.terms}
        if all(atom in self._examples for term in terms for atom in term):
            products = [
                [(str(n), n), *map(self._examples.__getitem__, x)] for x, n in terms.items()
            ]
            text = " + ".join(" * ".join(name for name, _ in x) for x in products)
            self.sizes[f"({text})"] = sum(math.prod(n for _, n in x) for x in products)

    def finish(self) -> None:
        """Require that no input which is written to overlaps another, unless that was expected."""
        written = {x for memory in self._c.memories if memory.is_written for x in memory.origins()}
        for (a, _), (b, _) in combinations(self._admitted, 2):
            first, second = a.place.memory, b.place.memory
            is_written = (
                first.is_written or second.is_written or not written.isdisjoint((first, second))
            )
            if is_written and first not in second.overlaps and 0 not in (*a.shape, *b.shape):
                (start, end), (other_start, other_end) = (
                    storing.byte_range(a),
                    storing.byte_range(b),
                )
                self._require(
                    integers.some(
                        integers.at_most(end, other_start), integers.at_most(other_end, start)
                    )
                )
        self._admitted.clear()
        self._numbers.clear()
