"""A product's epilogue: an elementwise kernel that runs on the tiles of its result.

The kernel's own loops are dropped. Each of its loads, stores and positions becomes a *walk*, which
has a stride along each of the product's loops, as the factors do.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

from ndfuse._backends.frame import Binding, Bindings, fixed
from ndfuse._basics.dtypes import DType
from ndfuse._basics.records import NamedTuple
from ndfuse._ir import kernel as ir
from ndfuse._ir.tiles import StridedLoop

_NOWHERE = ir.Argument(0), ir.Linear(())

# The number by which an epilogue's statements refer to the product's element.
PRODUCT = -1

Walking: TypeAlias = ir.Load | ir.Store | ir.Position


class Epilogue(NamedTuple):
    """A kernel with one nest of loops, which reads the product through the argument `source`.

    `sizes` has the values of the arguments that are extents or strides. If `keeps_product`, the
    product is stored too.
    """

    kernel: ir.Kernel
    sizes: tuple[int, ...]
    source: int
    keeps_product: bool


class Work(NamedTuple):
    """What to do with each element of a product.

    Attributes:
        statements: They name no argument, so equal work compares equal whatever its sizes.
        starts: The address or position at which each walk starts.
        scalars: The value of each scalar.
        loops: The extent of each loop over the result, its stride there, and each walk's stride.
    """

    statements: tuple[ir.Statement, ...]
    starts: list[Binding]
    scalars: list[Binding]
    loops: list[StridedLoop]


def storing(dtype: DType) -> ir.Store:
    """Return the statement that stores the product itself."""
    return ir.Store(PRODUCT, dtype, *_NOWHERE)


def _renamed(statement: ir.Statement, source: int) -> ir.Statement:
    match statement:
        case ir.Scalar():
            return statement._replace(argument=_NOWHERE[0])
        case ir.Position():
            return statement._replace(start=0, at=_NOWHERE[1])
        case ir.Load(result, dtype):
            return ir.Load(result, dtype, *_NOWHERE)
        case ir.Store(value, dtype, _, _, part):
            return ir.Store(PRODUCT if value == source else value, dtype, *_NOWHERE, part)
    assert isinstance(statement, ir.Compute)
    return statement._replace(args=tuple(PRODUCT if x == source else x for x in statement.args))


def work_of(epilogue: Epilogue | None, dtype: DType, size: int, bindings: Bindings) -> Work:
    """Return the work on a result of `size` elements, whose address is the first binding."""
    result, *arguments = bindings
    if epilogue is None:
        return Work((storing(dtype),), [result], [], [(size, 1, 1)])
    kernel, sizes, source, keeps_product = epilogue

    def number(size: ir.Size) -> int:
        return size if isinstance(size, int) else sizes[size.number]

    def start(x: Walking) -> Binding:
        if isinstance(x, ir.Position):
            return fixed(number(x.start) + x.at.constant)
        assert isinstance(x.pointer, ir.Argument)
        buffer, shift, offset = arguments[x.pointer.number]
        return buffer, shift, offset + x.at.constant * x.dtype.itemsize

    body = [x for x in ir.statements(kernel.body) if not isinstance(x, ir.Pass)]
    (read,) = (x for x in body if isinstance(x, ir.Load) and x.pointer == ir.Argument(source))
    body.remove(read)
    if keeps_product:
        body.append(ir.Store(read.result, dtype, read.pointer, read.at))
    walks = [x for x in body if isinstance(x, Walking)]
    loops = [
        (number(loop.extent), *(number(x.at.stride(n)) for x in (read, *walks)))
        for n, loop in enumerate(kernel.loops)
    ]
    scalars = [arguments[x.argument.number] for x in body if isinstance(x, ir.Scalar)]
    return Work(tuple(_renamed(x, read.result) for x in body), [*map(start, walks)], scalars, loops)


def merged(first: Sequence[StridedLoop], second: Sequence[StridedLoop]) -> list[StridedLoop]:
    """Return one nest, outermost loop first, from two that cover the same dense array.

    In both, a loop's extent is followed by its stride in that array. The result's loops have an
    extent, then the first nest's other strides, and then the second's.
    """

    def strides(nest: Sequence[StridedLoop], step: int) -> list[int]:
        _, own, *others = next(loop for loop in nest if loop[1] <= step < loop[0] * loop[1])
        return [stride * (step // own) for stride in others]

    steps = sorted({1, *(loop[0] * loop[1] for loop in (*first, *second))}, reverse=True)
    return [
        (outer // step, *strides(first, step), *strides(second, step))
        for outer, step in pairwise(steps)
    ]
