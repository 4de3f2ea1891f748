"""MPI collectives that cannot hang.

Before any data moves, the ranks compare what each is about to do. So if a rank has different keys,
has failed or is exiting, every rank raises an error at once instead of exchanging mismatched
messages. The remaining case is a rank that stops responding. Every collective is non-blocking and
polled with a timeout, so that raises an error too.
"""

from __future__ import annotations

import atexit
import hashlib
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from ndfuse import pickling
from ndfuse._basics.dtypes import Data, int32, int64, uint8
from ndfuse.distributed._engines import at_most_threads, require

# Large arrays are sent in pieces, so that MPI's scratch buffer stays in cache, counts fit in 32
# bits, and the timeout measures lack of progress, whatever the array's size.
_PIECE_BYTES = 4 << 20
# Synchronised ranks respond within this time. After it, a waiting rank sleeps between polls.
_SPIN_SECONDS = 2e-3
_SLEEP_SECONDS = 1e-4

# Windows has no sched_yield, and there a sleep of no time does the same.
_give_way = getattr(os, "sched_yield", partial(time.sleep, 0))

_LEAVING = "has exited"


@pickling.register
class RankError(RuntimeError):
    """The ranks of an MPI job disagree, or another one has failed, exited or stopped answering.

    Every rank has to make the same calls, with the same keys and shapes. After a disagreement or
    another rank's bad input nothing has changed, and the store can still be used. After a rank is
    lost, start the job again from a checkpoint.
    """


def _pieces(flat: Data) -> Iterator[Data]:
    count = _PIECE_BYTES // flat.itemsize
    return (flat[start : start + count] for start in range(0, flat.size, count))


class Ranks:
    """All the processes of the job. Stores share one instance, so that their calls are ordered."""

    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        self._communicator = mpi.COMM_WORLD
        self.rank: int = mpi.COMM_WORLD.rank
        self.size: int = mpi.COMM_WORLD.size
        self._operation, self._timeout = "", math.inf
        self._has_joined = False
        self._lost: str | None = None
        # Keep the last request alive: MPI may write to an unfinished request's buffers at any time.
        self._request: Any = None

    def _join(self) -> None:
        # A communicator of our own keeps these messages apart from the program's.
        self._communicator, request = self._communicator.Idup()
        self._wait(request)
        self._has_joined = True
        atexit.register(self._leave)
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        places = self._texts(f"{self._mpi.Get_processor_name()} {cores}")
        at_most_threads((len(cores) or os.cpu_count() or 1) // places.count(places[self.rank]))

    def _leave(self) -> None:
        """Announce this rank's exit to any rank that still calls a store, with no timeout."""
        if self._lost is None and not self._mpi.Is_finalized():
            self._timeout = math.inf
            self._compare(_LEAVING)

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """Guard a sequence of collectives. A rank that fails partway can never resynchronise."""
        try:
            yield
        except BaseException as error:
            from mpi4py.run import set_abort_status

            if isinstance(error, KeyboardInterrupt):
                # A launcher may kill this rank before it could print a whole traceback.
                sys.stderr.write(
                    f"{self._operation}: rank {self.rank} was interrupted while it waited for the "
                    "others; unless that was Ctrl-C, another rank has died\n"
                )
            self._lost = self._lost or f"an earlier call ended in {type(error).__name__}"
            # An orderly exit would wait for the other ranks for ever.
            set_abort_status(1)
            if isinstance(error, self._mpi.Exception):
                raise RankError(f"{self._operation}: a rank cannot be reached: {error}") from error
            raise

    def _wait(self, request: Any, *, may_sleep: bool = False) -> None:
        """Poll a request until it completes or times out.

        MPI moves data only while it is polled, so set `may_sleep` only when waiting for other ranks
        to arrive.
        """
        self._request, start = request, time.monotonic()
        while not request.Test():
            waited = time.monotonic() - start
            if waited > self._timeout:
                self._lost = f"a rank did not answer within {self._timeout:g} s"
                raise RankError(
                    f"{self._operation}: {self._lost}, so rank {self.rank} gives up; the other is "
                    "dead or stuck, or needs a longer timeout"
                )
            if may_sleep and waited > _SPIN_SECONDS:
                time.sleep(_SLEEP_SECONDS)
            else:
                _give_way()

    def _table(self, number: int, *, may_sleep: bool = False) -> Data:
        numbers = np.empty(self.size, int64)
        request = self._communicator.Iallgather(np.array([number], int64), numbers)
        self._wait(request, may_sleep=may_sleep)
        return numbers

    def _texts(self, text: str) -> list[str]:
        joined, counts = self._gathered(np.frombuffer(text.encode(errors="replace"), uint8))
        return [part.tobytes().decode() for part in np.split(joined, counts.cumsum()[:-1])]

    def _compare(self, text: str) -> list[str]:
        """Return every rank's text, or an empty list if they are all the same."""
        digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
        with self.in_step():
            digests = self._table(int.from_bytes(digest, "little", signed=True), may_sleep=True)
            return [] if (digests == digests[0]).all() else self._texts(text)

    @contextmanager
    def agreement(self, operation: str, timeout: float) -> Iterator[list[str]]:
        """Run a call's checks, which describe it in the yielded list. Raise if the ranks differ."""
        if self._lost:
            raise RankError(f"{operation}: the job cannot go on, since {self._lost}")
        self._operation, self._timeout = operation, timeout
        if not self._has_joined:
            with self.in_step():
                self._join()
        terms: list[str] = []
        try:
            yield terms
        except Exception as error:
            self._note_leavers(self._compare(f"failed with {type(error).__name__}: {error}"))
            raise
        if texts := self._compare("\n".join([f"called {operation}", *terms])):
            self._note_leavers(texts)
            raise RankError(f"{operation}: {self._lost or _difference(texts, self.rank)}")

    def _note_leavers(self, texts: list[str]) -> None:
        if _LEAVING in texts:
            self._lost = f"rank {texts.index(_LEAVING)} {_LEAVING}"

    def add(self, flat: Data, total: Data) -> None:
        """Fill `total` with the sum of every rank's `flat`."""
        for piece, room in zip(_pieces(flat), _pieces(total), strict=True):
            # Open MPI's vector code saturates sums of 8 and 16 bits, where NumPy's wrap round.
            is_narrow = piece.dtype.kind in "iu" and piece.itemsize < int32.itemsize
            terms = piece.astype(int32) if is_narrow else piece
            sums = np.empty_like(terms) if is_narrow else room
            self._wait(self._communicator.Iallreduce(terms, sums, self._mpi.SUM))
            if is_narrow:
                room[...] = sums

    def broadcast(self, flat: Data) -> None:
        """Fill `flat` with rank 0's."""
        for piece in _pieces(flat.view(uint8)):
            self._wait(self._communicator.Ibcast(piece, 0))

    def gather(self, flat: Data) -> Data:
        """Return every rank's `flat`, concatenated. Their lengths may differ."""
        return self._gathered(flat.view(uint8))[0].view(flat.dtype)

    def _gathered(self, raw: Data) -> tuple[Data, Data]:
        counts = self._table(raw.size)
        joined = np.empty(counts.sum(), uint8)
        bounds, done = np.concatenate([[0], counts.cumsum()]), 0
        for piece in _pieces(joined):
            shares = np.diff(bounds.clip(done, done + piece.size)).tolist()
            mine, raw = raw[: shares[self.rank]], raw[shares[self.rank] :]
            self._wait(self._communicator.Iallgatherv(mine, (piece, shares)))
            done += piece.size
        return joined, counts


def _difference(texts: list[str], rank: int) -> str:
    for other, text in enumerate(texts):
        if text.startswith("failed"):
            return f"rank {other} {text}"
    other = next(n for n, text in enumerate(texts) if text != texts[rank])
    ours, theirs = ([*texts[n].split("\n"), "has nothing more"] for n in (rank, other))
    mine, its = next(pair for pair in zip(ours, theirs, strict=False) if pair[0] != pair[1])
    return f"the ranks disagree: rank {rank} {mine}, but rank {other} {its}"


@cache
def world() -> Ranks:
    return Ranks(require("mpi4py.MPI", "mpi", "KVStore"))
