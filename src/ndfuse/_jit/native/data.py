"""The arrays and numbers of a native region."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from ndfuse._basics.dtypes import DType, bool_
from ndfuse._basics.records import NamedTuple
from ndfuse._ir.functions import ScalarFunction
from ndfuse._ir.scalar import Expr, constant
from ndfuse._jit.evaluation.values import NUMBERS, Refusal, Symbolic
from ndfuse._jit.native import integers
from ndfuse._jit.native.integers import Condition, Size, now

Shape: TypeAlias = tuple[Size, ...]
Axes: TypeAlias = tuple[int, ...]
# Elements of a self-overlapping array may share memory. NumPy writes to one, and a region does not.
Access: TypeAlias = Literal["writable", "read-only", "self-overlapping"]

PYTHON_NUMBERS = (bool, int, float, complex)

# An array's owner is a slot of the workspace, or from this number on, one of the region's inputs.
FIRST_INPUT = 64


@cache
def parts_of(dtype: DType) -> tuple[DType, ...]:
    """Return the real dtypes that one element is held in."""
    return (np.empty(0, dtype).real.dtype,) * (2 if dtype.kind == "c" else 1)


@dataclass(eq=False, repr=False, slots=True)
class Scalar(Symbolic):
    """A number of Python's or NumPy's type `kind`, or if it `is_ours`, a 0-d `NDArray`.

    A Python integer has one part, which is a polynomial. All other parts are expressions.
    """

    kind: type
    parts: tuple[Any, ...]
    is_ours: bool = False
    born: int = field(default_factory=now)
    index: Size | None = None

    @property
    def dtype(self) -> DType:
        return np.dtype(self.kind)


def is_number(value: Any) -> bool:
    return type(value) in NUMBERS or type(value) is Scalar


def kind_of(value: Any) -> type:
    return value.kind if type(value) is Scalar else type(value)


def integer(size: Size) -> Any:
    return size if isinstance(size, int) else Scalar(int, (size,))


def boolean(condition: Condition) -> Any:
    return condition if isinstance(condition, bool) else Scalar(bool, (condition,))


def as_scalar(value: Any) -> Scalar:
    if type(value) is Scalar:
        return value
    if type(value) is int:
        if not integers.fits(value):
            raise Refusal("uses an integer of over 64 bits")
        return Scalar(int, (value,))
    dtypes = parts_of(np.dtype(type(value)))
    if dtypes[0] == np.float16:
        return Scalar(type(value), (constant(int(value.view(np.uint16)), dtypes[0]),))
    numbers = (value.real, value.imag) if len(dtypes) == 2 else (value,)
    cast = bool if dtypes[0] == bool_ else float if dtypes[0].kind == "f" else int
    return Scalar(type(value), tuple(map(constant, map(cast, numbers), dtypes)))


def expressions(value: Any) -> tuple[Expr, ...]:
    """Return a number's parts, in the dtype that NumPy would give it."""
    if type(value) is int and not integers.fits(value):
        raise Refusal("uses an integer of over 64 bits")
    scalar = as_scalar(value)
    return (integers.expr(scalar.parts[0]),) if scalar.kind is int else scalar.parts


@dataclass(eq=False, repr=False)
class Memory:
    """Where an array's elements may be, as far as is known when compiling.

    It is an input, an allocation, or where control flow joins, any one of its `sources`. One that
    was found in a container is an input with no sources, and may be anything older.

    Attributes:
        overlaps: For an input, the other inputs that it shares memory with.
        escapes: For an allocation, a constant that says whether Python will be given the array.
        as_object: What that constant has to be, for the array to go into a container.
        only_after: It is written to by a call that may change nothing older than this.
    """

    is_input: bool = False
    sources: set[Memory] | None = None
    born: int = field(default_factory=now)
    overlaps: set[Memory] = field(default_factory=set)
    escapes: Expr | None = None
    as_object: int = 0
    is_written: bool = False
    only_after: int = 0

    def origins(self) -> set[Memory]:
        """Return itself, and all that it may be."""
        found, stack = {self}, [self]
        while stack:
            unseen = (stack.pop().sources or set()) - found
            found |= unseen
            stack += unseen
        return found

    def may_alias(self, other: Memory) -> bool:
        """New memory is apart from all that was in use, so only the younger of two can be both."""
        older, younger = (self, other) if self.born < other.born else (other, self)
        if older is younger or younger in older.overlaps:
            return True
        return younger.sources is not None


class Stored(NamedTuple):
    """Where an array is. `base` is an address, and `offset` and `strides` count elements.

    `identity` is 1 for the very array that its owner stands for. For a view of that, it is another
    number, which tells apart the views that different expressions make.
    """

    memory: Memory
    owner: Size
    base: Size
    offset: Size
    identity: Size
    strides: Shape


class Operand(NamedTuple):
    """An argument, the dtype that it is cast to, and the result's axis for each of its own.

    An axis of length 1 that is broadcast has None.
    """

    value: Any
    dtype: DType
    axes: tuple[int | None, ...] = ()


class Map(NamedTuple):
    """`function` takes the parts of each operand, and returns those of the result."""

    function: ScalarFunction
    operands: tuple[Operand, ...]
    cost: int = 1


class Pick(NamedTuple):
    """What an index or a slice takes of one axis. An index has no `length`."""

    start: Size
    step: Size = 1
    length: Size | None = None


class Count(NamedTuple):
    """Each element is its own position along an axis."""

    axis: int
    operands: tuple[Operand, ...] = ()
    cost: int = 1


class Gather(NamedTuple):
    """The first operand is stored, and is read as many elements further on as the second says.

    For a roll, `shifts` says how far each axis has moved, from 0 to its length.
    """

    operands: tuple[Operand, ...]
    cost: int = 6
    shifts: Shape = ()


@dataclass(eq=False, repr=False, slots=True)
class Array(Symbolic):
    """An array that is `stored`, or else pending `work`. `order` lists its axes, outermost first.

    `weight` is an upper bound on the cost of a pending element, which is quick to work out.
    A slice of a pending array is pending too. Its `base` says what it is a view of, for when it
    needs memory. `sliced_cost` adds up what such slices of this array cost.
    """

    dtype: DType
    shape: Shape
    order: Axes
    stored: Stored | None = None
    work: Map | Count | Gather | None = None
    access: Access = "writable"
    is_ours: bool = False
    weight: int = 0
    born: int = field(default_factory=now)
    base: tuple[Array, tuple[Pick | None, ...]] | None = None
    sliced_cost: int = 0

    @property
    def type_name(self) -> str:
        return "NDArray" if self.is_ours else "ndarray"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return integers.product(self.shape)

    @property
    def place(self) -> Stored:
        assert self.stored is not None
        return self.stored

    def operand(self, dtype: DType | None = None, rank: int | None = None) -> Operand:
        """Return it as an operand of a result with `rank` axes, aligned from the right."""
        first = 0 if rank is None else rank - self.ndim
        axes = tuple(None if n == 1 else axis for axis, n in enumerate(self.shape, first))
        return Operand(self, dtype or self.dtype, axes)


@dataclass(eq=False, repr=False, slots=True)
class Selected(Symbolic):
    """`values[mask]`, which is `packed` only where it has to be. Masks with one `key` are equal.

    `origin` is the array that the mask was copied from, and the emitter's version at that time.
    """

    values: Array
    mask: Array
    key: Any
    origin: tuple[Array, int] | None = None
    is_ours: bool = False
    packed: Array | None = None

    @property
    def type_name(self) -> str:
        return self.values.type_name


def resolved(value: Any) -> Any:
    """Return the array that a selection has become, or else the value itself."""
    return (value.packed or value) if type(value) is Selected else value


@dataclass(eq=False, repr=False, slots=True)
class Mixed(Symbolic):
    """A value whose type is known only at run time. `tag` is its place among the options."""

    tag: Size
    options: tuple[Any, ...]

    @property
    def type_name(self) -> str:
        return " | ".join(getattr(x, "type_name", type(x).__name__) for x in self.options)


@dataclass(eq=False, repr=False, slots=True)
class Boxed(Symbolic):
    """A container, a string or an instance that is left as Python's object.

    An old one is `born` at 0.
    """

    kind: type
    address: Size
    contents: Any
    born: int = field(default_factory=now)

    @property
    def instance_of(self) -> type | None:
        return None if self.kind.__module__ in ("builtins", "collections") else self.kind


@dataclass(eq=False, repr=False, slots=True)
class Letter(Symbolic):
    """A string of one character."""

    code: Size
    kind: ClassVar[type] = str


@dataclass(eq=False, repr=False, slots=True)
class Range(Symbolic):
    start: Size
    stop: Size
    step: Size
    kind: ClassVar[type] = range


def dense_strides(shape: Shape, order: Axes) -> Shape:
    strides: list[Size] = [0] * len(shape)
    step: Size = 1
    for axis in reversed(order):
        strides[axis], step = step, integers.product((step, shape[axis]))
    return tuple(strides)


def inputs_of(array: Array) -> Iterator[Array]:
    for operand in array.work.operands if array.work else ():
        if type(operand.value) is Array:
            yield operand.value


def graph_of(
    arrays: list[Array], *, with_bases: bool = False, ends: Container[Array] = ()
) -> list[Array]:
    """Return these arrays and all that the pending ones are made from, oldest first.

    The search does not go past the `ends`. It may include the arrays that pending views are of.
    """
    found = dict.fromkeys(arrays)
    stack = list(found)
    while stack:
        if (last := stack.pop()).work is None or last in ends:
            continue
        for array in (*inputs_of(last), *(last.base[:1] if with_bases and last.base else ())):
            if array not in found:
                found[array] = None
                stack.append(array)
    return sorted(found, key=lambda array: array.born)
