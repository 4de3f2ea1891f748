"""Moving arrays between ranks. A large array goes straight from its memory to the result's.

Small arrays of one dtype are packed into one message, because a message's fixed cost exceeds that
of copying them. All ranks have agreed on the shapes and dtypes, so they form the same buckets.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.device import cpu
from ndfuse._basics.dtypes import Data, DType, float32, int64, is_half
from ndfuse._basics.layout import dense
from ndfuse._core.convert import copied
from ndfuse._core.exports import for_reading
from ndfuse._core.handle import adopt
from ndfuse._evaluation import evaluate
from ndfuse._memory import pool
from ndfuse._sparse.array import SparseArray
from ndfuse._sparse.build import row_sparse
from ndfuse.distributed._ranks import Ranks

Stored: TypeAlias = NDArray | SparseArray

# Copying this much into a bucket and out again takes about as long as a message's latency between
# hosts, which is some tens of microseconds.
_SMALL_BYTES = 256 << 10
_BUCKET_BYTES = 4 << 20


def buckets(arrays: dict[int, NDArray]) -> Iterator[list[int]]:
    """Yield the keys of `arrays` in groups, one group for each message."""
    filling: dict[DType, tuple[list[int], int]] = {}
    for number, x in arrays.items():
        if x.nbytes > _SMALL_BYTES:
            yield [number]
            continue
        members, nbytes = filling.get(x.dtype, ([], 0))
        if nbytes + x.nbytes > _BUCKET_BYTES:
            yield members
            members, nbytes = [], 0
        members.append(number)
        filling[x.dtype] = members, nbytes + x.nbytes
    yield from (members for members, _ in filling.values())


def _flat(x: NDArray) -> Data:
    return for_reading(x.to_device(cpu()), "KVStore").ravel()


def _exchanged(
    values: Sequence[Stored],
    move: Callable[[Data, Data], None],
    move_rows: Callable[[SparseArray], SparseArray],
) -> list[Stored]:
    arrays = {n: x for n, x in enumerate(values) if isinstance(x, NDArray)}
    found: dict[int, Stored] = {}
    for members in buckets(arrays):
        parts = [_flat(arrays[n]) for n in members]
        sent = parts[0] if len(parts) == 1 else np.concatenate(parts)
        shape = arrays[members[0]].shape if len(parts) == 1 else sent.shape
        received, _ = pool.allocate(dense(sent.dtype, shape))
        move(sent, received.reshape(-1))
        if len(parts) == 1:
            found[members[0]] = adopt(received)
            continue
        start = 0
        for n, part in zip(members, parts, strict=True):
            # A copy, so that a key that is seldom pushed does not keep a whole bucket alive.
            found[n] = copied(received[start : start + part.size].reshape(arrays[n].shape))
            start += part.size
    return [move_rows(x) if isinstance(x, SparseArray) else found[n] for n, x in enumerate(values)]


def _all_rows(ranks: Ranks, x: SparseArray) -> SparseArray:
    indices = ranks.gather(_flat(x.indices.astype(int64)))
    rows = ranks.gather(_flat(x.data)).reshape(len(indices), *x.shape[1:])
    return row_sparse(adopt(rows), indices, x.shape, copy=False)


def widened(x: Stored) -> Stored:
    """Widen half precision to float32, so that a sum is rounded only once."""
    return x.astype(float32) if is_half(x.dtype) else x


def finish(values: Sequence[Stored]) -> None:
    evaluate([x.data if isinstance(x, SparseArray) else x for x in values])


def summed(ranks: Ranks, values: Sequence[Stored]) -> list[Stored]:
    """Return each value's sum over the ranks."""
    with ranks.in_step():
        return _exchanged(values, ranks.add, lambda x: _all_rows(ranks, x))


def from_first(ranks: Ranks, values: Sequence[Stored]) -> list[Stored]:
    """Return rank 0's values."""

    def move(sent: Data, received: Data) -> None:
        if ranks.rank == 0:
            received[...] = sent
        ranks.broadcast(received)

    def move_rows(x: SparseArray) -> SparseArray:
        kept = slice(None if ranks.rank == 0 else 0)
        return _all_rows(ranks, row_sparse(x.data[kept], x.indices[kept], x.shape, copy=False))

    with ranks.in_step():
        return _exchanged(values, move, move_rows)


def bytes_from_first(ranks: Ranks, contents: bytes) -> memoryview:
    """Return rank 0's bytes."""
    size = np.array([len(contents)], int64)
    with ranks.in_step():
        ranks.broadcast(size)
        raw = np.frombuffer(contents if ranks.rank == 0 else bytearray(size.item()), np.uint8)
        ranks.broadcast(raw)
    return raw.data
