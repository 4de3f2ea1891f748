"""Instructions that only some processors have. Each gives the bits of the portable code.

Every function here returns None where the target lacks the instruction.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ndfuse._backends.cpu.assembly import Assembler, Register, splat, type_of, vector
from ndfuse._basics.dtypes import DType, bool_, float16, float32, float64, int32

_REGISTER_BYTES = 64
_NARROWEST_BYTES = 16
_TABLE_ENTRIES = 16
_CURRENT_ROUNDING = "i32 4"
# vgetmant's control: a mantissa from 3/4 to 3/2, positive for zeros and NaN for negative input.
_CENTRED_MANTISSA = "i32 15"


def emit(out: Assembler, name: str, args: Sequence[Register]) -> Register | None:
    """Emit the `shortcut` called `name`."""
    target, x = out.target, args[0]
    halves = "half" if x.lanes == 1 else f"<{x.lanes} x half>"
    match name:
        case "widen_float16" if target.has_float16:
            half = out.named(f"bitcast {x} to {halves}")
            wide = f"fpext {halves} {half} to {type_of(float32, x.lanes)}"
            return out.emit(wide, float32, x.lanes)
        case "narrow_float16" if target.has_float16:
            half = out.named(f"fptrunc {x} to {halves}")
            pattern = f"bitcast {halves} {half} to {type_of(float16, x.lanes)}"
            return out.emit(pattern, float16, x.lanes)
        case "scale" | "mantissa" | "exponent" if target.has_masks:
            return _by_register(out, partial(_BY_NAME[name], out), args, _NARROWEST_BYTES)
    return None


def permute(
    out: Assembler, table: Sequence[float], index: Register, dtype: DType
) -> Register | None:
    """Look up a small table in registers, which is several times faster than a gather."""
    is_float = dtype in (float32, float64) and index.dtype.itemsize == dtype.itemsize
    if not is_float or index.lanes == 1 or len(table) > _TABLE_ENTRIES:
        return None
    if not out.target.has_masks:
        return _permute_words(out, table, index, dtype) if out.target.has_avx2 else None
    lanes = _REGISTER_BYTES // dtype.itemsize
    repeated = list(table) * (2 * lanes // len(table))
    low, high = vector(repeated[:lanes], dtype), vector(repeated[lanes:], dtype)
    name = f"llvm.x86.avx512.vpermi2var.{_packed(dtype)}.512"
    return _by_register(
        out, lambda part: out.call(name, low, low, part, high), [index], _REGISTER_BYTES
    )


def _permute_words(
    out: Assembler, table: Sequence[float], index: Register, dtype: DType
) -> Register:
    """AVX2 picks among eight 32-bit words at a time, so a float64 is looked up half by half."""
    words = np.resize(np.array(table, dtype), _TABLE_ENTRIES).view(np.int32)
    lanes, halves = index.lanes, dtype.itemsize // 4
    if halves > 1:
        index = out.emit(f"trunc {index} to {type_of(int32, lanes)}", int32, lanes)

    def pick(half: int, part: Register) -> Register:
        low, high = (
            out.call("llvm.x86.avx2.permd", part, vector(x, int32), part)
            for x in words[half::halves].reshape(2, -1).tolist()
        )
        sign = out.emit(f"shl {part}, {splat(28, int32, part.lanes).name}", int32, part.lanes)
        is_high = out.emit(f"icmp slt {sign}, zeroinitializer", bool_, part.lanes)
        return out.emit(f"select {is_high}, {high}, {low}", int32, part.lanes)

    size = out.target.vector_bytes
    found, *more = (_by_register(out, partial(pick, n), [index], size) for n in range(halves))
    if more:
        found = out.shuffle((n // 2 + n % 2 * lanes for n in range(2 * lanes)), found, *more)
    return out.emit(f"bitcast {found} to {type_of(dtype, lanes)}", dtype, lanes)


def _by_register(
    out: Assembler, operation: Callable[..., Register], args: Sequence[Register], least: int
) -> Register:
    """Split or pad the operands into registers of at least `least` bytes, as intrinsics need."""
    lanes, itemsize = args[0].lanes, args[0].dtype.itemsize
    width = min(max(lanes * itemsize, least), out.target.vector_bytes) // itemsize
    if width == lanes:
        return operation(*args)
    if lanes == 1:
        return out.shuffle([0], operation(*(out.widen(x, width) for x in args)))
    parts = []
    for start in range(0, lanes, width):
        picks = [(start + lane) % lanes for lane in range(width)]
        parts.append(operation(*(out.shuffle(picks, x) for x in args)))
    return out.join(parts) if lanes > width else out.shuffle(range(lanes), parts[0])


def _packed(dtype: DType) -> str:
    return "ps" if dtype == float32 else "pd"


def _avx512(out: Assembler, instruction: str, x: Register, *rest: Register | str) -> Register:
    """Call an intrinsic that takes a mask, with every lane switched on."""
    size = x.lanes * x.dtype.itemsize
    name = f"llvm.x86.avx512.mask.{instruction}.{_packed(x.dtype)}.{8 * size}"
    rounding = [_CURRENT_ROUNDING] if size == _REGISTER_BYTES else []
    return out.call(name, x, x, *rest, x, f"i{max(x.lanes, 8)} -1", *rounding)


def _scale(out: Assembler, x: Register, n: Register) -> Register:
    return _avx512(out, "scalef", x, n)


def _mantissa(out: Assembler, x: Register) -> Register:
    return _avx512(out, "getmant", x, _CENTRED_MANTISSA)


def _exponent(out: Assembler, x: Register) -> Register:
    whole = _avx512(out, "getexp", x)
    kept = _avx512(out, "getexp", _mantissa(out, x))
    return out.emit(f"fsub {whole}, {kept.name}", x.dtype, x.lanes)


_BY_NAME: dict[str, Callable[..., Register]] = {
    "scale": _scale,
    "mantissa": _mantissa,
    "exponent": _exponent,
}
