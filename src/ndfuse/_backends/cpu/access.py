"""Moving vectors to and from memory. No instruction touches a byte outside its array."""

from collections.abc import Sequence

from ndfuse._backends.cpu.assembly import Assembler, Register, splat, suffix_of, type_of, vector
from ndfuse._backends.cpu.instructions import apply, as_bits, gather
from ndfuse._basics.dtypes import DType, bool_, int32, int64, uint8
from ndfuse._basics.records import NamedTuple
from ndfuse._ir.reducers import maximum, minimum
from ndfuse._ir.scalar import Expr

LINE_BYTES = 64


class Lanes(NamedTuple):
    """How many lanes a vector has, and how many of the first are in use; None is all."""

    width: int
    active: Register | int | None = None


def below(out: Assembler, numbers: Sequence[int], limit: Register | int) -> Register:
    """Return the mask of the `numbers` that are less than `limit`."""
    if isinstance(limit, int):
        return vector((number < limit for number in numbers), bool_)
    limits = out.widen(limit, len(numbers))
    return out.emit(f"icmp slt {vector(numbers, int32)}, {limits.name}", bool_, len(numbers))


def _mask(out: Assembler, lanes: Lanes) -> Register:
    if lanes.active is None:
        return splat(True, bool_, lanes.width)
    return below(out, range(lanes.width), lanes.active)


def _stored(dtype: DType) -> DType:
    return uint8 if dtype == bool_ else dtype


def _to_memory(out: Assembler, value: Register) -> Register:
    if value.dtype != bool_:
        return value
    return out.emit(f"zext {value} to {type_of(uint8, value.lanes)}", uint8, value.lanes)


def _from_memory(out: Assembler, value: Register, dtype: DType) -> Register:
    if dtype != bool_:
        return value
    return out.emit(f"icmp ne {value}, zeroinitializer", bool_, value.lanes)


def advance(out: Assembler, pointer: str, dtype: DType, elements: Register | int) -> str:
    """Return a pointer, or a vector of them, that many elements further on."""
    if isinstance(elements, int):
        if not elements:
            return pointer
        elements = splat(elements, int64)
    return out.named(f"getelementptr {type_of(_stored(dtype))}, ptr {pointer}, {elements}")


def _read(
    out: Assembler, pointer: str, dtype: DType, lanes: int, mask: Register | None
) -> Register:
    if mask is None:
        return out.emit(f"load {type_of(dtype, lanes)}, ptr {pointer}, align 1", dtype, lanes)
    zeros = splat(0, dtype, lanes)
    name = f"llvm.masked.load.{suffix_of(dtype, lanes)}.p0"
    return out.call(name, zeros, f"ptr {pointer}", "i32 1", mask, zeros)


def prefetch(out: Assembler, pointer: str, start: int, nbytes: int) -> None:
    """Ask for some bytes past a pointer. It is only a hint, so they need not exist."""
    for offset in range(start, start + nbytes, LINE_BYTES):
        at = f"ptr {advance(out, pointer, uint8, offset)}"
        out.line(out.declared("void", "llvm.prefetch.p0", at, "i32 0", "i32 3", "i32 1"))


def transpose(
    out: Assembler, dtype: DType, rows: Sequence[str], lanes: Lanes, to: str, stride: int
) -> None:
    """Load a square block from pointers to its rows, and store its columns `stride` apart."""
    dtype = _stored(dtype)
    lines = [load_records(out, row, dtype, 1, [0], lanes)[0] for row in rows]
    for n, column in enumerate(_deinterleave(out, lines)):
        _write(out, advance(out, to, dtype, n * stride), column, None)


def _write(out: Assembler, pointer: str, value: Register, mask: Register | None) -> None:
    if mask is None:
        out.line(f"store {value}, ptr {pointer}, align 1")
    else:
        name = f"llvm.masked.store.{suffix_of(value.dtype, value.lanes)}.p0"
        out.line(out.declared("void", name, value, f"ptr {pointer}", "i32 1", mask))


def load_scalar(out: Assembler, pointer: str, dtype: DType) -> Register:
    return _from_memory(out, _read(out, pointer, _stored(dtype), 1, None), dtype)


def store_scalar(out: Assembler, pointer: str, value: Register) -> None:
    _write(out, pointer, _to_memory(out, value), None)


def load_scattered(out: Assembler, pointers: str, dtype: DType, lanes: Lanes) -> Register:
    zeros = splat(0, _stored(dtype), lanes.width)
    return _from_memory(out, gather(out, pointers, _mask(out, lanes), zeros), dtype)


def load_either(
    out: Assembler, split: Register, first: str, second: str, *, dtype: DType, lanes: Lanes
) -> Register:
    """Load the lanes before `split` from `first`, and the rest from `second`, at lane offsets."""
    stored, width = _stored(dtype), lanes.width
    active = _count(lanes)
    (split,) = apply(out, lambda n, most: minimum(maximum(n, n & 0), most), [split, active])

    def both() -> Register:
        if not out.target.masks(stored.itemsize):
            buffer = out.stack(width * stored.itemsize)
            _copy(out, buffer, first, stored, split)
            rest = out.emit(f"sub {active}, {split.name}", int32)
            ends = (advance(out, start, stored, split) for start in (buffer, second))
            _copy(out, next(ends), next(ends), stored, rest)
            return _read(out, buffer, stored, width, None)
        before = below(out, range(width), split)
        after = out.emit(f"xor {before}, {_mask(out, lanes).name}", bool_, width)
        # The side that gives no lane may point outside the array. Where nothing is mapped, even
        # an empty masked load takes hundreds of cycles.
        has_first, has_second = apply(out, lambda n, most: (n > 0, n < most), [split, active])
        sides = [
            _read(out, out.named(f"select {has}, ptr {a}, ptr {b}"), stored, width, mask)
            for has, a, b, mask in [
                (has_first, first, second, before),
                (has_second, second, first, after),
            ]
        ]
        return out.emit(f"select {before}, {sides[0]}, {sides[1]}", stored, width)

    if out.target.has_masks or lanes.active is not None:
        return _from_memory(out, both(), dtype)
    # Nearly every vector lies on one side, and a plain load is quicker here.
    is_first = out.emit(f"icmp eq {split}, {width}", bool_)
    (is_split,) = apply(out, lambda n: (n & (width - 1)).ne(0), [split])
    found = [splat(0, stored, width)]
    with out.only_if(apply(out, Expr.__invert__, [is_split])[0], found):
        side = out.named(f"select {is_first}, ptr {first}, ptr {second}")
        found[0] = _read(out, side, stored, width, None)
    with out.only_if(is_split, found, rare=True):
        found[0] = both()
    return _from_memory(out, found[0], dtype)


def _count(lanes: Lanes) -> Register:
    active = lanes.width if lanes.active is None else lanes.active
    return splat(active, int32) if isinstance(active, int) else active


def _copy(out: Assembler, to: str, source: str, dtype: DType, count: Register) -> None:
    (nbytes,) = apply(out, lambda n: maximum(n, n & 0) * dtype.itemsize, [count])
    args = (f"ptr {to}", f"ptr {source}", nbytes, "i1 false")
    out.line(out.declared("void", "llvm.memcpy.p0.p0.i32", *args))


def store_scattered(out: Assembler, pointers: str, value: Register, lanes: Lanes) -> None:
    value = _to_memory(out, value)
    name = f"llvm.masked.scatter.{suffix_of(value.dtype, lanes.width)}.v{lanes.width}p0"
    args = (value, f"<{lanes.width} x ptr> {pointers}", "i32 1", _mask(out, lanes))
    out.line(out.declared("void", name, *args))


def _spans(
    out: Assembler,
    pointer: str,
    dtype: DType,
    stride: int,
    touched: Sequence[int],
    lanes: Lanes,
) -> list[tuple[str, Register | None]]:
    """Return the address and mask of each whole vector that `lanes` records of `stride` cover.

    Only the `touched` fields are in the mask. If they are a range, the gaps between records
    may be touched too, though nothing after the last one.
    """
    count = lanes.width
    spans = []
    for part in range(abs(stride)):
        if stride < 0:
            first, records = 1 - count, list(reversed(range(count)))
        else:
            first = part * count
            places = (divmod(place, stride) for place in range(first, first + count))
            skipped = (lambda record: record + 1) if isinstance(touched, range) else lambda _: count
            records = [record if field in touched else skipped(record) for record, field in places]
        limit = count if lanes.active is None else lanes.active
        is_whole = isinstance(limit, int) and max(records) < limit
        mask = None if is_whole else below(out, records, limit)
        spans.append((advance(out, pointer, dtype, first), mask))
    return spans


def _pick(out: Assembler, sources: Sequence[Register], places: Sequence[int]) -> Register:
    """Return the lanes at `places` of the sources laid end to end, by two-source shuffles."""
    count = len(places)
    first, *others = sorted({place // count for place in places})
    result, lanes = sources[first], [place % count for place in places]
    for number in others:
        picks = [
            count + place % count if place // count == number else lane
            for place, lane in zip(places, lanes, strict=True)
        ]
        result, lanes = out.shuffle(picks, result, sources[number]), list(range(count))
    return result if others else out.shuffle(lanes, result)


def _deinterleave(out: Assembler, parts: Sequence[Register]) -> list[Register]:
    """Turn vectors of whole records into one vector for each field, halving while that is even."""
    fields, count = len(parts), parts[0].lanes
    if fields == 1:
        return list(parts)
    if fields % 2:
        return [_pick(out, parts, range(n, fields * count, fields)) for n in range(fields)]
    pairs = list(zip(parts[::2], parts[1::2], strict=True))
    evens, odds = (
        _deinterleave(out, [out.shuffle(range(n, 2 * count, 2), *pair) for pair in pairs])
        for n in (0, 1)
    )
    return [field for pair in zip(evens, odds, strict=True) for field in pair]


def _interleave(out: Assembler, fields: Sequence[Register]) -> list[Register]:
    """Undo `_deinterleave`."""
    width, count = len(fields), fields[0].lanes
    if width == 1:
        return list(fields)
    if width % 2:
        places = [field * count + record for record in range(count) for field in range(width)]
        return [_pick(out, fields, places[n : n + count]) for n in range(0, len(places), count)]
    zipped = [side * count + lane for lane in range(count) for side in (0, 1)]
    pairs = zip(_interleave(out, fields[::2]), _interleave(out, fields[1::2]), strict=True)
    return [out.shuffle(zipped[n : n + count], *pair) for pair in pairs for n in (0, count)]


def _reversed(out: Assembler, value: Register) -> Register:
    return out.shuffle(reversed(range(value.lanes)), value)


def _in_use(out: Assembler, stride: int, fields: int, lanes: Lanes) -> tuple[Register, Register]:
    """Return the elements of a run of records that are in use: the first, and how many."""
    active = _count(lanes)
    if stride < 0:
        return apply(out, lambda n: 1 - n, [active])[0], active
    return splat(0, int32), apply(out, lambda n: n * stride + (fields - stride), [active])[0]


def _stand_in(out: Assembler, dtype: DType, stride: int, width: int) -> str:
    """Return a stack buffer for a full vector of records, used to stage a partial one."""
    buffer = out.stack(abs(stride) * width * dtype.itemsize)
    return advance(out, buffer, dtype, width - 1 if stride < 0 else 0)


def _read_first(out: Assembler, pointer: str, dtype: DType, count: int, width: int) -> Register:
    """Load `count` elements, as a few moves of falling size. The other lanes are zero."""
    if count >= width:
        return _read(out, pointer, dtype, width, None)
    if count <= 0:
        return splat(0, dtype, width)
    kind = f"<{count} x {type_of(dtype)}>"
    part = out.named(f"load {kind}, ptr {pointer}, align 1")
    picks = vector((min(lane, count) for lane in range(width)), int32)
    text = f"shufflevector {kind} {part}, {kind} zeroinitializer, {picks}"
    return out.emit(text, dtype, width)


def load_records(
    out: Assembler, pointer: str, dtype: DType, stride: int, fields: Sequence[int], lanes: Lanes
) -> list[Register]:
    """Load `fields` (ascending) of records `stride` elements apart. A stride of -1 reverses."""
    stored, width, used = _stored(dtype), lanes.width, fields[-1] + 1
    has_masks = out.target.masks(stored.itemsize)
    if not has_masks and isinstance(lanes.active, Register):
        first, count = _in_use(out, stride, used, lanes)
        buffer = _stand_in(out, stored, stride, width)
        store_records(
            out,
            buffer,
            stride,
            dict.fromkeys(range(abs(stride)), splat(0, stored, width)),
            Lanes(width),
        )
        to, source = (advance(out, start, stored, first) for start in (buffer, pointer))
        _copy(out, to, source, stored, count)
        pointer, lanes, used = buffer, Lanes(width), abs(stride)
    if has_masks or stride < 0:
        spans = _spans(out, pointer, dtype, stride, range(used), lanes)
        parts = [_read(out, at, stored, width, mask) for at, mask in spans]
    else:
        assert not isinstance(lanes.active, Register)
        end = ((lanes.active or width) - 1) * stride + used
        parts = [
            _read_first(out, advance(out, pointer, dtype, n), stored, end - n, width)
            for n in range(0, stride * width, width)
        ]
    loaded = [_reversed(out, parts[0])] if stride < 0 else _deinterleave(out, parts)
    return [_from_memory(out, loaded[field], dtype) for field in fields]


def _hidden(out: Assembler, mask: Register) -> Register:
    """Return a constant mask in a form that LLVM cannot see through.

    This avoids a miscompilation: if LLVM sees that a truncating store has one active lane, it
    stores that lane at full width and overwrites the elements after it.
    """
    bits, narrow = f"i{mask.lanes}", "trunc" if mask.lanes < 64 else "bitcast"
    word = out.named(f'call i64 asm "", "=r,0"({as_bits(out, mask)})')
    word = out.named(f"{narrow} i64 {word} to {bits}")
    return out.emit(f"bitcast {bits} {word} to {mask.type}", bool_, mask.lanes)


def store_records(
    out: Assembler,
    pointer: str,
    stride: int,
    fields: dict[int, Register],
    lanes: Lanes,
    stream: Register | None = None,
) -> None:
    """Store only the given fields of records `stride` elements apart. A stride of -1 reverses.

    If `stream` is true at run time, the stores are non-temporal: they fill whole cache lines
    without reading them first.
    """
    values = {field: _to_memory(out, value) for field, value in fields.items()}
    dtype, target = values[0].dtype, out.target
    # Without AVX-512, a masked store is slower than a few plain ones.
    is_masked = target.has_masks if isinstance(lanes.active, int) else target.masks(dtype.itemsize)
    if lanes.active is not None and len(fields) == abs(stride) and not is_masked:
        buffer = _stand_in(out, dtype, stride, lanes.width)
        store_records(out, buffer, stride, values, Lanes(lanes.width))
        first, count = _in_use(out, stride, stride, lanes)
        to, source = (advance(out, start, dtype, first) for start in (pointer, buffer))
        return _copy(out, to, source, dtype, count)
    if stride < 0:
        parts = [_reversed(out, values[0])]
    else:
        parts = _interleave(out, [values.get(field, values[0]) for field in range(stride)])
    spans = _spans(out, pointer, dtype, stride, list(fields), lanes)
    if target.has_masks and dtype.itemsize < 8 and not isinstance(lanes.active, Register):
        spans = [(at, mask and _hidden(out, mask)) for at, mask in spans]
    for is_streamed in [False] if stream is None else out.either(stream, []):
        for (at, mask), part in zip(spans, parts, strict=True):
            if is_streamed:
                out.line(f"store {part}, ptr {at}, align {LINE_BYTES}, !nontemporal !{{i32 1}}")
            else:
                _write(out, at, part, mask)
        if is_streamed:
            # Without this, LLVM would merge the two branches' stores into plain ones.
            out.line('call void asm sideeffect "", ""()')
