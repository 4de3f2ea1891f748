"""NumPy's `astype` between the real dtypes, with one answer on every processor.

Floats round to nearest, ties to even. C leaves a float outside an integer dtype's range undefined;
here it gives what x86-64 gives, as docs/numerics.md lists.
"""

from ndfuse._basics.dtypes import (
    DType,
    bool_,
    float16,
    float32,
    float64,
    int32,
    int64,
    is_half,
    uint16,
    uint32,
    uint64,
)
from ndfuse._ir.scalar import Expr, bits, convert, isnan, reinterpret, select, shortcut

# float16 has 13 fewer fraction bits than float32, and an exponent bias that is 112 smaller.
_DROPPED_BITS = 13
_BIAS_GAP = 112


def cast(x: Expr, dtype: DType) -> Expr:
    """Return `x.astype(dtype)`."""
    if x.dtype == dtype:
        return x
    if x.dtype == float16:
        return cast(shortcut("widen_float16", float32, [x], _widen_float16), dtype)
    if is_half(x.dtype):
        return cast(reinterpret(_pattern(x) << 16, float32), dtype)
    if is_half(dtype):
        exact = x.dtype == float32 or x.dtype.itemsize <= 2
        single = convert(x, float32) if exact else _round_to_odd(x)
        if dtype == float16:
            return shortcut("narrow_float16", float16, [single], _narrow_float16)
        return _narrow_bfloat16(single, dtype)
    if x.kind == "f" and dtype != bool_ and dtype.kind != "f":
        return _to_integer(x, dtype)
    return convert(x, dtype)


def _to_integer(x: Expr, dtype: DType) -> Expr:
    if dtype == uint64:
        large = x >= 2.0**63
        signed = _to_integer(select(large, x - 2.0**63, x), int64)
        return convert(select(large, signed ^ (1 << 63), signed), uint64)
    carrier = int64 if dtype in (int64, uint32) else int32
    limit = 2 ** (8 * carrier.itemsize - 1)
    return convert(select(abs(x) < limit, convert(x, carrier), -limit), dtype)


def _pattern(half: Expr) -> Expr:
    return convert(reinterpret(half, uint16), uint32)


def _widen_float16(x: Expr) -> Expr:
    pattern = _pattern(x)
    magnitude = (pattern & 0x7FFF) << _DROPPED_BITS
    finite = reinterpret(reinterpret(magnitude, float32) * 2.0**_BIAS_GAP, uint32)
    widened = select(magnitude < 0x7C00 << _DROPPED_BITS, finite, magnitude | 0x7F800000)
    return reinterpret(widened | (pattern & 0x8000) << 16, float32)


def _drop_bits(pattern: Expr, count: int) -> Expr:
    """Shift right, rounding to nearest and ties to even. A carry rightly raises the exponent."""
    return (pattern + ((1 << (count - 1)) - 1) + ((pattern >> count) & 1)) >> count


def _narrow_float16(x: Expr) -> Expr:
    magnitude = abs(x)
    normal = _drop_bits(bits(magnitude) - (_BIAS_GAP << 23), _DROPPED_BITS)
    # The last place of 0.5 is the smallest float16, so the addition does the rounding.
    subnormal = bits(magnitude + 0.5) & 0x7FF
    finite = select(magnitude < 2.0**-14, subnormal, normal)
    pattern = select(magnitude < 2.0**16, finite, 0x7C00)
    pattern = select(isnan(x), (bits(x) >> _DROPPED_BITS) & 0x3FF | 0x7E00, pattern)
    return reinterpret(convert(pattern | (bits(x) >> 16) & 0x8000, uint16), float16)


def _narrow_bfloat16(x: Expr, dtype: DType) -> Expr:
    pattern = select(isnan(x), (bits(x) >> 16) | 0x40, _drop_bits(bits(x), 16))
    return reinterpret(convert(pattern, uint16), dtype)


def _round_to_odd(x: Expr) -> Expr:
    """Narrow to float32 with a sticky last bit (round to odd), to avoid double rounding."""
    if x.dtype in (int64, uint64):
        # The same trick first, for integers that float64 cannot hold.
        lost = (1 << 11) - 1
        sticky = (x | ((x & lost) + lost)) & ~lost
        x = select(convert(abs(x), uint64) < 1 << 53, x, sticky)
    x = convert(x, float64)
    nearest = convert(x, float32)
    widened = convert(nearest, float64)
    truncated = bits(nearest) - convert(abs(widened) > abs(x), int32)
    return reinterpret(truncated | convert(widened.ne(x), int32), float32)
