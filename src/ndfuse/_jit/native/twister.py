"""The Mersenne Twister in the loop IR, working on the very state of NumPy's or Python's generator.

That state is a key of 624 words of 32 bits, and the position of the next one to use. Each routine
takes the addresses in `Arguments`, a count, and where to store that many numbers.
"""

from __future__ import annotations

from collections.abc import Callable

from ndfuse._backends.cpu import support
from ndfuse._backends.cpu.target import host
from ndfuse._basics.dtypes import DType, float64, int32, int64, uint32, uint64
from ndfuse._basics.records import NamedTuple
from ndfuse._basics.threads import shared_cache
from ndfuse._ir.builder import Builder
from ndfuse._ir.loops import ARGUMENTS, SCRATCH
from ndfuse._ir.scalar import Expr, convert, least, library, reinterpret, select, sqrt
from ndfuse._ir.vectors import advance, as_pointer
from ndfuse._jit.native.roundings import square_of_radius

LENGTH = 624
_FAR = 397

# Normal numbers are made in batches of this many pairs, which stay in the first-level cache.
_PAIRS = 256


class Arguments(NamedTuple):
    """`spare` holds an int32 for whether a normal number is left over, and then that number."""

    key: Expr
    position: Expr
    refill: Expr
    doubles: Expr | None = None
    spare: Expr | None = None


def _at(address: Expr, count: Expr | int, dtype: DType = uint32) -> Expr:
    return advance(as_pointer(address), count, dtype)


def refill(b: Builder) -> None:
    """Replace the key, whose address is the routine's only argument."""

    def twist(n: Expr | int, following: Expr | int, far: Expr | int, lanes: int) -> None:
        old, after, other = (b.load(_at(ARGUMENTS, x), uint32, lanes) for x in (n, following, far))
        mixed = (old & 0x80000000) | (after & 0x7FFFFFFF)
        b.store(_at(ARGUMENTS, n), other ^ (mixed >> 1) ^ (-(after & 1) & 0x9908B0DF), lanes)

    near, lanes = LENGTH - _FAR, b.vector_bytes // uint32.itemsize
    for start, stop, step in ((0, near, _FAR), (near, LENGTH - 1, -near)):
        for n, count in b.by_vectors(start, b.number(stop), lanes):
            twist(n, n + 1, n + step, count)
    twist(LENGTH - 1, 0, _FAR - 1, 1)


def _tempered(y: Expr) -> Expr:
    y ^= y >> 11
    y ^= (y << 7) & 0x9D2C5680
    y ^= (y << 15) & 0xEFC60000
    return y ^ (y >> 18)


def _position(b: Builder, given: Arguments) -> Expr:
    return convert(b.load(given.position, uint32), int64)


def word(b: Builder, given: Arguments) -> Expr:
    position = b.variable(_position(b, given))
    with b.when(position.value >= LENGTH, rare=True):
        b.call(given.refill, as_pointer(given.key), b.number(0), SCRATCH)
        position.value = 0
    b.store(given.position, convert((n := position.value) + 1, int32))
    return _tempered(b.load(_at(given.key, n), uint32))


def _fraction(first: Expr, second: Expr) -> Expr:
    """Make 53 bits of two words."""
    high, low = (convert(reinterpret(x, int32), float64) for x in (first >> 5, second >> 6))
    return (high * 2.0**26 + low) * 2.0**-53


def double(b: Builder, given: Arguments) -> Expr:
    return _fraction(word(b, given), word(b, given))


def _given(b: Builder) -> Arguments:
    return Arguments(*(support.read(b, n) for n in range(len(Arguments._fields))))


def doubles(b: Builder) -> None:
    given, done = _given(b), b.variable(0)
    with b.repeating(lambda: done.value < b.task):
        start, out = _position(b, given), _at(SCRATCH, done.value, float64)
        for is_at_end in b.either(start >= LENGTH - 1):
            if is_at_end:
                b.store(out, double(b, given))
                done.value += 1
                continue
            count = b.now(least(b.task - done.value, (LENGTH - start) >> 1))
            for n, lanes in b.by_vectors(0, count, b.vector_bytes // uint32.itemsize):
                pairs = _at(given.key, start + 2 * n)
                words = (
                    b.load_fields(pairs, uint32, 2, lanes, None)
                    if lanes > 1
                    else [b.load(_at(pairs, x), uint32) for x in (0, 1)]
                )
                b.store(_at(out, n, float64), _fraction(*map(_tempered, words)), lanes)
            b.store(given.position, convert(start + 2 * count, int32))
            done.value += count


def _pair(b: Builder, start: Expr, n: Expr) -> tuple[Expr, Expr]:
    return b.load(_at(start, 2 * n, float64), float64), b.load(
        _at(start, 2 * n + 1, float64), float64
    )


def _store_pair(b: Builder, start: Expr, n: Expr, first: Expr, second: Expr) -> None:
    b.store(_at(start, 2 * n, float64), first)
    b.store(_at(start, 2 * n + 1, float64), second)


def normals(b: Builder) -> None:
    """Marsaglia's polar method, as `RandomState` has it.

    A pair of uniform numbers gives at most one pair of results, so a batch never draws too many.
    """
    given, done = _given(b), b.variable(0)
    assert given.spare is not None and given.doubles is not None
    left_over, last = _at(given.spare, 1, float64), support.word(len(given))
    with b.when((b.task > 0) & b.load(given.spare, int32).ne(0)):
        b.store(SCRATCH, b.load(left_over, float64))
        b.store(given.spare, b.number(0, int32))
        b.store(left_over, b.number(0, float64))
        done.value = 1
    with b.repeating(lambda: done.value < b.task):
        out, is_last = _at(SCRATCH, done.value, float64), (b.task - done.value).eq(1)
        batch = b.now(select(is_last, last, out))
        count, kept = (
            b.now(select(is_last, 1, least((b.task - done.value) >> 1, _PAIRS))),
            b.variable(0),
        )
        b.call(given.doubles, ARGUMENTS, 2 * count, batch)
        for n in b.range(0, count):
            x, y = (2 * u - 1 for u in _pair(b, batch, n))
            _store_pair(b, batch, kept.value, x, y)
            kept.value += convert(((square := square_of_radius(x, y)) < 1) & square.ne(0), int64)
        for n in b.range(0, kept.value):
            x, y = _pair(b, batch, n)
            factor = sqrt(-2 * library("log", square := square_of_radius(x, y)) / square)
            _store_pair(b, batch, n, factor * y, factor * x)
        with b.when(is_last & kept.value.eq(1)):
            first, second = _pair(b, batch, b.number(0))
            b.store(out, first)
            b.store(given.spare, b.number(1, int32))
            b.store(left_over, second)
        done.value += 2 * kept.value


def bit_length(x: Expr) -> Expr:
    """The integer is positive and has up to 32 bits, so a float holds it exactly."""
    return convert(reinterpret(convert(x, float64), uint64) >> 52, int64) - 1022


@shared_cache
def _compiled(write: Callable[[Builder], None]) -> tuple[int, object]:
    write(builder := Builder(host().vector_bytes))
    code = support.region_code(builder.finish(), has_scalar_loops=False)
    return code.addresses["kernel"], code


def address(routine: Callable[[Builder], None]) -> int:
    return _compiled(routine)[0]
