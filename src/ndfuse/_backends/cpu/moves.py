"""A kernel's loads and stores, each by the quickest means that its stride allows."""

from collections.abc import Callable, Sequence

from ndfuse._backends.cpu import access
from ndfuse._backends.cpu.access import LINE_BYTES, Lanes
from ndfuse._backends.cpu.assembly import Register
from ndfuse._backends.cpu.cursor import Cursor, least
from ndfuse._backends.cpu.vectorise import is_dense_enough, is_short_row
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import int64
from ndfuse._ir import kernel as ir

_WIDEST_TRANSPOSE = 16


class Mover:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._function = cursor.function
        loads = (x for x in ir.statements(cursor.kernel.body) if isinstance(x, ir.Load))
        self._read = {load.pointer for load in loads}
        self._has_streamed = False
        # For each load that is staged, the function that gives its pointer into the block.
        self.staged: dict[ir.Load, Callable[[], str]] = {}

    def load(self, cluster: Sequence[ir.Load]) -> None:
        """Emit loads that differ only by a small constant."""
        cursor, function, first = self._cursor, self._function, cluster[0]
        # What is read back from a row buffer has the number that it had in an earlier pass.
        cursor.forget(first.result)
        if cursor.across is not None and is_short_row(first, cursor.kernel):
            place, whole = self._in_short_row(first), Lanes(cursor.lanes.width)
            cursor.results[first.result] = access.load_records(
                function, place, first.dtype, 1, [0], whole
            )
            return
        is_staged = first in self.staged
        stride, dtype, lanes = (
            1 if is_staged else cursor.stride(first.at),
            first.dtype,
            cursor.lanes,
        )
        fields = [member.at.constant - first.at.constant for member in cluster]
        pointer = self.staged[first]() if is_staged else cursor.pointer(first)
        is_spread = stride and not is_dense_enough(cluster, stride)
        spread = cursor.lane_steps(stride) if is_spread else None
        if first.indirect is not None:
            (offset,) = cursor.results[first.indirect]
            seam, *offsets = cursor.seams.get(first.indirect, [offset])
            if stride == 1 < offset.lanes and offsets:
                starts = (access.advance(function, pointer, dtype, x) for x in offsets)
                value = access.load_either(function, seam, *starts, dtype=dtype, lanes=lanes)
                cursor.results[first.result] = [value]
                return
            if offset.lanes == 1:
                pointer = access.advance(function, pointer, dtype, offset)
            else:
                spread = cursor.integer("add", offset, cursor.lane_steps(stride))
        if spread is not None:
            starts = (access.advance(function, pointer, dtype, field) for field in fields)
            places = (access.advance(function, start, dtype, spread) for start in starts)
            values = [access.load_scattered(function, at, dtype, lanes) for at in places]
        elif stride:
            assert isinstance(stride, int)
            is_sparse = lanes.active is not None or cursor.is_wide
            # What lies ahead of a task's partial totals is another thread's.
            is_private = is_staged or any(loop < 0 for loop, _ in first.at.terms)
            if is_sparse and isinstance(first.pointer, ir.Argument) and not is_private:
                # The processor does not learn which memory comes next from masked loads, nor in
                # time from loads that are far apart in the code.
                ahead = tuning.PREFETCH_BYTES if stride > 0 else -tuning.PREFETCH_BYTES
                access.prefetch(
                    function, pointer, ahead, abs(stride) * lanes.width * dtype.itemsize
                )
            values = access.load_records(function, pointer, dtype, stride, fields, lanes)
        else:
            values = [access.load_scalar(function, pointer, dtype)]
        for load, value in zip(cluster, values, strict=True):
            cursor.results[load.result] = [value]

    def store(self, clusters: Sequence[Sequence[ir.Store]], *, is_tail: bool) -> None:
        """Emit a block's stores.

        A masked store cannot stream, so outside a tail each round looks if its mask is full.
        """
        cursor, lanes = self._cursor, self._cursor.lanes
        if is_tail or not isinstance(lanes.active, Register):
            for cluster in clusters:
                self._store(cluster, lanes, may_stream=lanes.active is None)
            return
        is_full = cursor.of(lambda active: active.eq(lanes.width), lanes.active)
        for is_taken in self._function.either(is_full):
            for cluster in clusters:
                self._store(cluster, Lanes(lanes.width) if is_taken else lanes, may_stream=is_taken)

    def streams(self, store: ir.Store, width: int) -> bool:
        """Whether a store could fill cache lines of an array that the kernel does not read."""
        return (
            self._cursor.kernel.is_huge is not None
            and self._function.target.is_x86
            and width * store.dtype.itemsize >= LINE_BYTES
            and store.pointer not in self._read
        )

    def _store(self, cluster: Sequence[ir.Store], lanes: Lanes, *, may_stream: bool) -> None:
        cursor, function, first = self._cursor, self._function, cluster[0]
        stride, pointer = cursor.stride(first.at), cursor.pointer(first)
        fields = {
            x.at.constant - first.at.constant: function.widen(
                cursor.results[x.source][x.part], lanes.width
            )
            for x in cluster
        }
        if cursor.across is not None and is_short_row(first, cursor.kernel):
            access.store_records(function, self._in_short_row(first), 1, fields, Lanes(lanes.width))
        elif not stride:
            access.store_scalar(function, pointer, fields[0])
        elif not is_dense_enough(cluster, stride):
            for field, value in fields.items():
                at = access.advance(function, pointer, first.dtype, field)
                pointers = access.advance(function, at, first.dtype, cursor.lane_steps(stride))
                access.store_scattered(function, pointers, value, lanes)
        else:
            assert isinstance(stride, int)
            stream = None
            if may_stream and stride == len(fields) and self.streams(first, lanes.width):
                self._has_streamed = True
                stream = cursor.of(
                    lambda is_huge, at: is_huge.ne(0) & (at & (LINE_BYTES - 1)).eq(0),
                    self._is_huge(),
                    self._address(pointer),
                )
            access.store_records(function, pointer, stride, fields, lanes, stream)

    def _in_short_row(self, move: ir.Load | ir.Store) -> str:
        """Return where a whole vector is kept. If lanes are rows, each has a buffer of its own."""
        cursor = self._cursor
        if not cursor.stride(move.at):
            terms = tuple((loop, cursor.lanes.width) for loop, _ in move.at.terms)
            move = move._replace(at=ir.Linear(terms))
        return cursor.pointer(move)

    def _is_huge(self) -> Register:
        assert self._cursor.kernel.is_huge is not None
        return self._cursor.size(self._cursor.kernel.is_huge)

    def _address(self, pointer: str) -> Register:
        return self._function.emit(f"ptrtoint ptr {pointer} to i64", int64)

    def until_aligned(self, store: ir.Store) -> Register:
        """Return how many elements a contiguous store has before it can stream, if it will."""
        shift = store.dtype.itemsize.bit_length() - 1
        address = self._address(self._cursor.pointer(store))
        return self._cursor.of(
            lambda is_huge, at: ((-at & (LINE_BYTES - 1)) >> shift) * is_huge,
            self._is_huge(),
            address,
        )

    def fence(self) -> None:
        """Streamed stores are not ordered with others, and the next reader may be another core."""
        if self._has_streamed:
            self._function.line(self._function.declared("void", "llvm.x86.sse.sfence"))

    def stage(self, load: ir.Load, number: int, outer: int, inner: int) -> None:
        """Transpose into scratch all that a load will read within the two loops' present bounds."""
        cursor, function, dtype = self._cursor, self._function, load.dtype
        (top, bottom), (left, right) = cursor.bounds[outer], cursor.bounds[inner]
        width = min(function.target.vector_bytes // dtype.itemsize, _WIDEST_TRANSPOSE)
        block = cursor.scratch((tuning.ROW_BUFFERS + number) * tuning.ROW_BUFFER_BYTES)

        def in_block() -> str:
            places = (cursor.counters[outer], top, cursor.counters[inner], left)
            offset = cursor.of(lambda i, a, j, b: (i - a) * tuning.TRANSPOSE_WIDTH + j - b, *places)
            return access.advance(function, block, dtype, offset)

        with function.loop(left, right, width, []) as j, function.loop(top, bottom, width, []) as i:
            cursor.counters[outer], rows = i, []
            for n in range(width):
                cursor.counters[inner] = cursor.of(
                    lambda j, n, b: least(j + n, b - 1), j, cursor.size(n), right
                )
                rows.append(cursor.pointer(load))
            cursor.counters[inner] = j
            lanes = cursor.lanes_until(width, i, bottom)
            access.transpose(function, dtype, rows, lanes, in_block(), tuning.TRANSPOSE_WIDTH)
        self.staged[load] = in_block
