"""Lowering a kernel's loads and stores, each by the quickest means that its stride allows."""

from collections.abc import Callable, Sequence

from ndfuse._backends.cpu.access import LINE_BYTES
from ndfuse._backends.cpu.cursor import Cursor, Lanes, size
from ndfuse._backends.cpu.vectorise import is_dense_enough, is_short_row
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, int64, uint8
from ndfuse._ir import kernel as ir
from ndfuse._ir import loops
from ndfuse._ir.scalar import Expr, convert, least
from ndfuse._ir.vectors import advance, as_address, insert, shuffle, widen

_WIDEST_TRANSPOSE = _MOST_SEPARATE_LANES = 16


class Mover:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._builder = cursor.builder
        loads = (x for x in ir.statements(cursor.kernel.body) if isinstance(x, ir.Load))
        self._read = {load.pointer for load in loads}
        # For each load that reads a transposed block in scratch, a function giving its pointer.
        self.staged: dict[ir.Load, Callable[[], Expr]] = {}

    def load(self, cluster: Sequence[ir.Load]) -> None:
        """Lower loads whose positions differ only by a small constant."""
        # A value that is read back from a row buffer has the number that it had in an earlier pass.
        self._cursor.forget(cluster[0].result)
        for load, value in zip(cluster, self._loaded(cluster), strict=True):
            self._cursor.results[load.result] = [value]

    def _loaded(self, cluster: Sequence[ir.Load]) -> list[Expr]:
        cursor, b, first = self._cursor, self._builder, cluster[0]
        dtype, (width, active) = first.dtype, cursor.lanes
        if cursor.across is not None and is_short_row(first, cursor.kernel):
            return [b.load(self._in_short_row(first), dtype, width)]
        is_staged = first in self.staged
        stride = 1 if is_staged else cursor.stride(first.at)
        fields = [member.at.constant - first.at.constant for member in cluster]
        pointer = self.staged[first]() if is_staged else cursor.pointer(first)
        is_spread = stride and not is_dense_enough(cluster, stride)
        spread = cursor.lane_steps(stride) if is_spread else None
        if first.indirect is not None:
            (offset,) = cursor.results[first.indirect]
            split, *offsets = cursor.splits.get(first.indirect, [offset])
            if stride == 1 < offset.lanes and offsets:
                before, after = (advance(pointer, x, dtype) for x in offsets)
                return [b.load_split(split, before, after, dtype, width, active)]
            if stride == len(cluster) == 2 and offset.lanes > 1 and offsets:
                before, after = (advance(pointer, x, dtype) for x in offsets)
                used = None if active is None else active * 2
                pairs = b.load_split(split * 2, before, after, dtype, 2 * width, used)
                return [b.now(shuffle(pairs, range(n, 2 * width, 2))) for n in fields]
            if offset.lanes == 1:
                pointer = advance(pointer, offset, dtype)
            else:
                spread = offset + cursor.lane_steps(stride)
        if is_spread and first.indirect is None and self._goes_by_lanes(cursor.lanes):
            places = self._lane_pointers(pointer, stride, dtype, cursor.lanes)
            return [self._loaded_by_lanes(places, field, dtype) for field in fields]
        if spread is not None:
            vectors = (advance(advance(pointer, field, dtype), spread, dtype) for field in fields)
            return [b.load(vector, dtype, width, active) for vector in vectors]
        if not stride:
            return [b.load(pointer, dtype)]
        assert isinstance(stride, int)
        # The memory after a task's partial totals is another thread's.
        is_private = is_staged or any(loop < 0 for loop, _ in first.at.terms)
        # The hardware prefetcher ignores masked loads, and is too slow for wide iterations.
        needs_hint = active is not None or cursor.is_wide
        if needs_hint and isinstance(first.pointer, ir.Argument) and not is_private:
            ahead = tuning.PREFETCH_BYTES if stride > 0 else -tuning.PREFETCH_BYTES
            b.prefetch(pointer, ahead, abs(stride) * width * dtype.itemsize)
        return b.load_fields(pointer, dtype, stride, width, active, fields)

    def _goes_by_lanes(self, lanes: Lanes) -> bool:
        """Without AVX-512, moving single elements beats a gather, a scatter or a masked store."""
        return not self._cursor.target.has_masks and 1 < lanes.width <= _MOST_SEPARATE_LANES

    def _lane_pointers(
        self, first: Expr, stride: ir.Size, dtype: DType, lanes: Lanes
    ) -> list[Expr]:
        if isinstance(lanes.active, Expr):
            last = convert(lanes.active, int64) - 1
            return [
                advance(first, least(last, n) * size(stride), dtype) for n in range(lanes.width)
            ]
        return [advance(first, size(stride) * n, dtype) for n in range(lanes.active or lanes.width)]

    def _loaded_by_lanes(self, places: list[Expr], field: int, dtype: DType) -> Expr:
        items = [self._builder.load(advance(place, field, dtype), dtype) for place in places]
        value = widen(items[0], self._cursor.lanes.width)
        for lane, item in enumerate(items[1:], 1):
            value = insert(value, lane, item)
        return value

    def store(self, clusters: Sequence[Sequence[ir.Store]], *, is_tail: bool) -> None:
        """Lower a block's stores.

        A masked store cannot stream, so except in a loop's tail, each iteration tests whether its
        mask is full.
        """
        lanes = self._cursor.lanes
        if is_tail or not isinstance(lanes.active, Expr):
            for cluster in clusters:
                self._store(cluster, lanes, may_stream=lanes.active is None)
            return
        for is_full in self._builder.either(lanes.active.eq(lanes.width)):
            for cluster in clusters:
                self._store(cluster, Lanes(lanes.width) if is_full else lanes, may_stream=is_full)

    def streams(self, store: ir.Store, width: int) -> bool:
        """Whether a store could fill cache lines of an array that the kernel does not read."""
        return (
            self._cursor.kernel.is_huge is not None
            and self._cursor.target.is_x86
            and width * store.dtype.itemsize >= LINE_BYTES
            and store.pointer not in self._read
        )

    def _store(self, cluster: Sequence[ir.Store], lanes: Lanes, *, may_stream: bool) -> None:
        cursor, b, first = self._cursor, self._builder, cluster[0]
        stride, pointer, dtype = cursor.stride(first.at), cursor.pointer(first), first.dtype
        fields = {
            x.at.constant - first.at.constant: widen(cursor.results[x.source][x.part], lanes.width)
            for x in cluster
        }
        has_gaps = not isinstance(stride, int) or len(fields) < abs(stride)
        if cursor.across is not None and is_short_row(first, cursor.kernel):
            b.store(self._in_short_row(first), fields[0], lanes.width)
        elif not stride:
            b.store(pointer, fields[0], lanes.width)
        elif has_gaps and self._goes_by_lanes(lanes):
            # A lane that is not in use points at the last that is, so it has to be stored first.
            for lane, place in [*enumerate(self._lane_pointers(pointer, stride, dtype, lanes))][
                ::-1
            ]:
                for field, value in fields.items():
                    b.store(advance(place, field, dtype), shuffle(value, [lane]))
        elif not is_dense_enough(cluster, stride):
            for field, value in fields.items():
                places = advance(advance(pointer, field, dtype), cursor.lane_steps(stride), dtype)
                b.store(places, value, *lanes)
        else:
            assert isinstance(stride, int)
            streams = None
            if may_stream and stride == len(fields) and self.streams(first, lanes.width):
                streams = self._is_huge().ne(0) & (as_address(pointer) & (LINE_BYTES - 1)).eq(0)
            values = list(fields.values())
            b.add(loops.Store(values, pointer, stride, list(fields), lanes.active, streams))

    def _in_short_row(self, move: ir.Load | ir.Store) -> Expr:
        """Return where a whole vector is kept. If lanes are rows, each has a buffer of its own."""
        cursor = self._cursor
        if not cursor.stride(move.at):
            terms = tuple((loop, cursor.lanes.width) for loop, _ in move.at.terms)
            move = move._replace(at=ir.Linear(terms))
        return cursor.pointer(move)

    def _is_huge(self) -> Expr:
        assert self._cursor.kernel.is_huge is not None
        return size(self._cursor.kernel.is_huge)

    def until_aligned(self, store: ir.Store) -> Expr:
        """Return how many elements a contiguous store has before it can stream, if it will."""
        shift = store.dtype.itemsize.bit_length() - 1
        address = as_address(self._cursor.pointer(store))
        return self._builder.now(((-address & (LINE_BYTES - 1)) >> shift) * self._is_huge())

    def stage(self, load: ir.Load, number: int, outer: int, inner: int) -> None:
        """Transpose into scratch all that a load will read within the two loops' present bounds."""
        cursor, b, dtype = self._cursor, self._builder, load.dtype
        (top, bottom), (left, right) = cursor.bounds[outer], cursor.bounds[inner]
        width = min(b.vector_bytes // dtype.itemsize, _WIDEST_TRANSPOSE)
        start = (tuning.ROW_BUFFERS + number) * tuning.ROW_BUFFER_BYTES
        block = b.now(advance(loops.SCRATCH, start, uint8))

        def in_block() -> Expr:
            row, column = cursor.counters[outer] - top, cursor.counters[inner]
            return advance(block, row * tuning.TRANSPOSE_WIDTH + column - left, dtype)

        for j in b.nonempty_range(left, right, width):
            for i in b.nonempty_range(top, bottom, width):
                cursor.counters[outer], rows = i, []
                for n in range(width):
                    cursor.counters[inner] = least(j + n, right - 1)
                    rows.append(cursor.pointer(load))
                    b.prefetch(rows[-1], tuning.TRANSPOSE_AHEAD)
                cursor.counters[inner] = j
                active = cursor.lanes_until(width, i, bottom).active
                b.transpose(
                    in_block(), tuning.TRANSPOSE_WIDTH * dtype.itemsize, rows, dtype, active
                )
        self.staged[load] = in_block
