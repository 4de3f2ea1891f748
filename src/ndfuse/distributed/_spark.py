"""An array as a Spark RDD of blocks along one axis, one block to a partition."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Self

from ndfuse import pickling
from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import integers, one_axis
from ndfuse._core.convert import Operand, as_array
from ndfuse._evaluation import evaluate
from ndfuse._ops.manipulation.joining import concat
from ndfuse.distributed._engines import at_most_threads, leaving, pieces, require

# Spark cannot hold a record of 2 GiB, and an executor needs room for several copies of one.
_BLOCK_BYTES = 64 << 20


@pickling.register
class Span(NamedTuple):
    """The indices, along the axis, that a block was cut from."""

    start: int
    stop: int


@dataclass(frozen=True)
class BroadcastArray:
    """An array that each executor fetches once. `broadcast` makes one; `with` destroys it.

    Attributes:
        variable: Spark's `Broadcast` of the array, or of a dict of its blocks by their spans.
        spans: The spans of the blocks, or None if the array was sent whole.
    """

    variable: Any
    spans: tuple[Span, ...] | None

    def destroy(self) -> None:
        """Free the array on the driver and the executors."""
        self.variable.destroy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.destroy()

    def _for(self, span: Span) -> NDArray:
        value = self.variable.value
        # An executor keeps the value for later tasks, which must not see this one's writes.
        return as_array(value if self.spans is None else value[span], "map").copy()


class _Zipped:
    """A placeholder, among a function's arguments, for the next block in the zipped record."""


def _as_row(record: tuple[Span, NDArray]) -> tuple[Span, list[NDArray]]:
    return record[0], [record[1]]


def _extended(pair: Any) -> tuple[Span, list[NDArray]]:
    (span, blocks), (other_span, block) = pair
    if span != other_span:
        raise ValueError(f"map: needs blocks in the same order, got {span} and {other_span}")
    return span, [*blocks, block]


def _mapped(
    function: Callable[..., Any], arguments: Sequence[Any], row: tuple[Span, list[NDArray]]
) -> tuple[Span, NDArray]:
    from pyspark import TaskContext

    span, blocks = row[0], iter(row[1])

    def given(argument: Any) -> Any:
        if isinstance(argument, BroadcastArray):
            return argument._for(span)
        return next(blocks) if isinstance(argument, _Zipped) else argument

    task: Any = TaskContext.get()
    with at_most_threads(int(task.cpus())):
        result = as_array(function(*map(given, arguments)), "map")
        evaluate(result)
    return span, result


@dataclass(frozen=True)
class Blocks:
    """An array that is spread over a Spark cluster. `partition` makes one.

    Attributes:
        rdd: An RDD of `(Span, NDArray)` pairs.
        axis: The axis along which the blocks were cut, and will be joined.
        spans: The keys of the RDD, in order.
    """

    rdd: Any
    axis: int
    spans: tuple[Span, ...]

    def map(self, function: Callable[..., Operand], *others: Any) -> Blocks:
        """Return the blocks that `function(block, *others)` gives on the executors.

        Among `others`, a `Blocks` supplies its block with the same span, and a `BroadcastArray`
        supplies its value or its block. Anything else is sent with each task.

        >>> rows = nd.distributed.partition(spark, nd.ones((3, 2)), 2)  # doctest: +SKIP
        >>> rows.map(nd.add, rows).map(nd.pow, 3).assemble().tolist()  # doctest: +SKIP
        [[8.0, 8.0], [8.0, 8.0], [8.0, 8.0]]
        """
        if not callable(function):
            raise TypeError(f"map: needs a function, got {type(function).__name__}")
        rows, arguments = self.rdd.map(_as_row), [_Zipped()]
        for other in others:
            if isinstance(other, Blocks | BroadcastArray) and other.spans not in (None, self.spans):
                raise ValueError(
                    f"map: needs blocks that are cut alike, got {_outline(self.spans)} "
                    f"and {_outline(other.spans or ())}"
                )
            if isinstance(other, Blocks):
                rows, other = rows.zip(other.rdd).map(_extended), _Zipped()
            elif isinstance(other, NDArray):
                # Copy it now. Spark reads it only when a result is needed, which may be after a
                # write.
                (other,) = pieces(leaving(other, "map"), [...])
            arguments.append(other)
        return replace(self, rdd=rows.map(partial(_mapped, function, arguments)))

    def cache(self) -> Blocks:
        """Keep the blocks on the executors once they have been computed. Return them."""
        self.rdd.cache()
        return self

    def assemble(self) -> NDArray:
        """Compute the blocks, and return them joined along the axis, in order.

        >>> nd.distributed.partition(spark, nd.arange(5), 3).assemble().tolist()  # doctest: +SKIP
        [0, 1, 2, 3, 4]
        """
        records = sorted(self.rdd.collect(), key=lambda record: record[0])
        found = tuple(span for span, _ in records)
        if found != self.spans:
            raise ValueError(f"assemble: needs {_outline(self.spans)}, got {_outline(found)}")
        try:
            return concat([block for _, block in records], axis=self.axis)
        except (ValueError, IndexError) as error:
            raise ValueError(
                f"assemble: needs blocks that join along axis {self.axis} ({error})"
            ) from None


def _outline(spans: Sequence[Span]) -> str:
    shown = ", ".join(f"{start}:{stop}" for start, stop in spans)
    return f"{len(spans)} blocks [{shown:.80}]"


def _context(spark: Any, operation: str) -> Any:
    pyspark = require("pyspark", "spark", operation)
    context = getattr(spark, "sparkContext", spark)
    if not isinstance(context, pyspark.SparkContext):
        got = type(spark).__name__
        raise TypeError(f"{operation}: needs a SparkSession or a SparkContext, got {got}")
    return context


def _cut(x: NDArray, axis: int, spans: Sequence[Span]) -> list[tuple[Span, NDArray]]:
    keys = [(*[slice(None)] * axis, slice(*span)) for span in spans]
    return list(zip(spans, pieces(x, keys), strict=True))


def partition(spark: Any, x: Operand, /, count: int | None = None, *, axis: int = 0) -> Blocks:
    """Cut `x` into blocks of nearly equal length along an axis, and give them to Spark.

    Args:
        spark: A `SparkSession` or a `SparkContext`.
        count: How many blocks, at most. The default is Spark's default parallelism, or as many
            more as keep each within 64 MiB.

    >>> nd.distributed.partition(spark, nd.ones((2, 5)), 2, axis=1).spans  # doctest: +SKIP
    (Span(start=0, stop=2), Span(start=2, stop=5))
    """
    context, x = _context(spark, "partition"), leaving(x, "partition")
    axis = one_axis(axis, x.ndim, "partition")
    if count is None:
        count = max(context.defaultParallelism, -(-x.nbytes // _BLOCK_BYTES))
    (count,) = integers((count,), "partition", "a count")
    if count < 1:
        raise ValueError(f"partition: needs a count of 1 or more, got {count}")
    length = x.shape[axis]
    count = min(count, max(length, 1))
    spans = tuple(Span(*ends) for ends in pairwise(n * length // count for n in range(count + 1)))
    return Blocks(context.parallelize(_cut(x, axis, spans), count), axis, spans)


def broadcast(spark: Any, x: Operand, /, *, like: Blocks | None = None) -> BroadcastArray:
    """Send `x` to each executor once, as an argument for `Blocks.map`.

    Args:
        like: Cut `x` as these blocks are, so that each task is given only its own part.

    >>> rows = nd.distributed.partition(spark, nd.ones(3), 2)  # doctest: +SKIP
    >>> with nd.distributed.broadcast(spark, nd.arange(3), like=rows) as y:  # doctest: +SKIP
    ...     rows.map(nd.add, y).assemble().tolist()
    [1.0, 2.0, 3.0]
    """
    context, x = _context(spark, "broadcast"), leaving(x, "broadcast")
    if like is None:
        return BroadcastArray(context.broadcast(x), None)
    if not isinstance(like, Blocks):
        raise TypeError(f"broadcast: needs Blocks for like, got {type(like).__name__}")
    length = like.spans[-1].stop
    if x.shape[like.axis : like.axis + 1] != (length,):
        raise ValueError(
            f"broadcast: needs {length} elements along axis {like.axis}, got shape {x.shape}"
        )
    return BroadcastArray(context.broadcast(dict(_cut(x, like.axis, like.spans))), like.spans)
