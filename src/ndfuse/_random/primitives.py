"""The random primitives, and the ways to run them.

Element `n` of a draw, counted in C order, depends on the key and on `counter + n` alone. So a draw
may be deferred, split among threads or cut from a block made earlier, and gives the same bits.
"""

import math
from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU
from ndfuse._basics.dtypes import Data, DType, float32, float64, int64, uint32, uint64
from ndfuse._basics.layout import Shape, dense
from ndfuse._basics.quiet import ignoring_errors, quiet
from ndfuse._basics.sizes import is_small
from ndfuse._core.calls import device_for
from ndfuse._core.convert import as_array
from ndfuse._core.dispatch import apply
from ndfuse._core.handle import adopt, allocated, direct
from ndfuse._core.policy import choose, defers
from ndfuse._graph.operations import CONSTANT, RESULT, Derivative, Elementwise, keeps
from ndfuse._graph.step import count_step
from ndfuse._graph.value import pending
from ndfuse._ir.scalar import Expr, Lowering, bits, convert, rarely, select
from ndfuse._ops.creation.basic import counting
from ndfuse._ops.elementwise.exponentials import exp
from ndfuse._ops.elementwise.logic import isinf, where
from ndfuse._ops.elementwise.special import erfc
from ndfuse._random import transforms
from ndfuse._random.reference import Reference
from ndfuse._random.threefry import joined, threefry
from ndfuse._runtime.force import force

# A key or a counter: a Python integer below 2**64, or a 0-d uint64 array.
Word: TypeAlias = int | NDArray

# Draws up to _BUFFERED long are cut from blocks that start every _BLOCK counters. A kernel takes
# about as long to launch as to fill one.
_BUFFERED = 512
_BLOCK = 2048
_CACHED_BLOCKS = 64

# NumPy makes this many blocks in about the time of one compilation. After that a kernel does.
_HOT_AFTER = 64

# Changes a key into that of the stream which holds the lower bits of integers.
_LOWER_STREAM = 0x9E3779B97F4A7C15


def _primitive(
    name: str, lowering: Lowering, *parameters: DType, derivative: Derivative = CONSTANT
) -> Elementwise:
    """Return the operation on positions, a key, a counter and these parameters."""
    dtypes = (uint64, uint64, uint64, *parameters)
    reference = Reference(lowering, *dtypes)
    return Elementwise(
        name, reference, lowering, lambda *_: dtypes, like=reference.like, derivative=derivative
    )


def _of_bits(transform: Callable[..., Expr]) -> Lowering:
    return lambda place, key, counter, *rest: transform(*threefry(key, counter + place), *rest)


def _in_each_precision(name: str, transform: Callable[..., Expr]) -> dict[DType, Elementwise]:
    return {
        dtype: _primitive(f"random_{name}_{dtype}", _of_bits(partial(transform, dtype=dtype)))
        for dtype in (float32, float64)
    }


def _carry(key: Expr, counter: Expr, span: Expr, fraction: Expr) -> Expr:
    lower = joined(*threefry(key ^ _LOWER_STREAM, counter))
    return fraction + transforms.high_product(lower, span) < fraction


def _integer(place: Expr, key: Expr, counter: Expr, span: Expr) -> Expr:
    """Return `span` times a random fraction of 128 bits, rounded down. A span of 0 means 2**64.

    No value's probability is off by more than one part in 2**64, and no draw is rejected. The
    fraction's lower half is made only if it could carry.
    """
    counter += place
    word = joined(*threefry(key, counter))
    fraction = word * span
    might_carry = fraction + span < fraction
    carries = rarely(might_carry, _carry, [key, counter, span, fraction], might_carry)
    scaled = transforms.high_product(word, span) + convert(carries, uint64)
    return bits(select(span.eq(0), word, scaled))


@keeps(RESULT, 3, 4)
def _by_bounds(
    g: NDArray, y: NDArray, _place: Any, _key: Any, _counter: Any, lower: Any, upper: Any, *_: Any
) -> tuple[NDArray | None, ...]:
    """Differentiate by the bounds, holding the draw's quantile in the truncated normal fixed."""
    a, b = (x if type(x) is NDArray else as_array(np.float64(x), "normal") for x in (lower, upper))
    # Probabilities are counted from the nearer tail, where they keep their digits.
    side = where(a > 0, math.sqrt(0.5), -math.sqrt(0.5))
    below, at, above = (erfc(where(isinf(x), 99 * x.clip(-1, 1), x) * side) for x in (a, y, b))

    def by(bound: NDArray, share: NDArray) -> NDArray:
        finite = where(isinf(bound), y, bound)
        return where(isinf(bound), 0, g * share * exp((y - finite) * (y + finite) * 0.5))

    width = above - below
    return None, None, None, by(a, (above - at) / width), by(b, (at - below) / width)


BITS = _primitive("random_bits", _of_bits(joined))
INTEGER = _primitive("random_integer", _integer, uint64)
# `INTEGER` for a span of `2 ** (32 - shift)`, in half as many registers.
TOP_BITS = _primitive(
    "random_top_bits", _of_bits(lambda high, _, shift: high >> convert(shift, uint32)), uint64
)
UNIFORM = _in_each_precision("uniform", transforms.uniform)
NORMAL = _in_each_precision("normal", transforms.normal)
EXPONENTIAL = _in_each_precision("exponential", transforms.exponential)
TRUNCATED_NORMAL = _primitive(
    "random_truncated_normal",
    _of_bits(transforms.truncated_normal),
    *[float64] * 5,
    derivative=(None, None, None, _by_bounds, _by_bounds),
)

_runs: Counter[Elementwise] = Counter()


def _computed(op: Elementwise, size: int, *constants: Any) -> Data:
    """Compute elements now: on NumPy at first, in a kernel once `op` is hot. The bits agree."""
    _runs[op] += 1
    if _runs[op] <= _HOT_AFTER or settings.mode == "eager":
        data: Data = quiet().run(op.reference, np.arange(size), *constants)
        return data
    layout = dense(int64, (size,))
    step = op.step(layout, *map(type, constants))
    assert step is not None
    return force(pending(step, (pending(count_step("arange", layout)),), constants))


@lru_cache(_CACHED_BLOCKS)
def _block(op: Elementwise, *constants: Any) -> Data:
    return _computed(op, _BLOCK + _BUFFERED, *constants)


def _few_integers(size: int, key: int, counter: int, span: int) -> Data:
    """Compute `INTEGER` from cached blocks of raw bits, which stay valid when `span` changes."""
    offset = counter % _BLOCK
    upper, lower = (
        _block(BITS, stream, counter - offset)[offset : offset + size].tolist()
        for stream in (key, key ^ _LOWER_STREAM)
    )
    found = [((a << 64 | b) * span) >> 128 for a, b in zip(upper, lower, strict=True)]
    return np.array(found, int64)


def _small(op: Elementwise, size: int, key: int, counter: int, *parameters: Any) -> Data:
    if size > _BUFFERED:
        # Round the size up to whole blocks, so that few distinct plans are built.
        return _computed(op, -(-size // _BLOCK) * _BLOCK, key, counter, *parameters)[:size]
    if op is INTEGER and size <= tuning.UNROLLED and 0 < parameters[0] < 2**63:
        return _few_integers(size, key, counter, *parameters)
    offset = counter % _BLOCK
    return _block(op, key, counter - offset, *parameters)[offset : offset + size]


@ignoring_errors
def draw(op: Elementwise, shape: Shape, key: Word, counter: Word, *parameters: Any) -> NDArray:
    """Return an array of `shape`, to which the parameters, arrays or Python numbers, broadcast."""
    size, args = math.prod(shape), (key, counter, *parameters)
    if settings.uses_gpu and (device := device_for(op.name, args)) is not CPU:
        layout = dense(int64, shape).on(device)
        return apply(op, counting(layout) if size else allocated(layout), *args)
    if is_small(size) and choose(size) == "run" and NDArray not in map(type, args):
        data = _small(op, size, *args)  # type: ignore[arg-type]
        return direct(data.reshape(shape).copy() if shape else data[0])
    layout = dense(int64, shape)
    is_deferred = defers(layout, *(arg for arg in args if type(arg) is NDArray))
    return apply(
        op, counting(layout) if is_deferred else adopt(np.arange(size).reshape(shape)), *args
    )
