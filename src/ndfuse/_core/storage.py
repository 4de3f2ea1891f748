"""The memory that an array and its views share, and the rule that makes concurrent use safe.

**Two states.** A storage whose `value` is None is *direct*: its contents are in `data`, no pending
work refers to that memory, and it is read and written just as NumPy would. Otherwise it is *in the
graph*: its contents are `value`, which pending work may read, so the memory must not be written.
Tiny storages and those that are lent out stay direct: pending work reads snapshots.

**What the lock covers.** Every change to a storage's `value`, `data` or `loan`, every change to a
value, and every launch that overwrites memory. Those changes are all made in this file and in
`_runtime/commit.py`. During a long launch that does not, other threads get in as handlers do below.

**Why reads need no lock.** Each is one load of a field, and what it loads stays valid.

- `storage.value`, while `loan` is None. A value's meaning never changes, and a write that finds
  any other reference to the value first gives it a copy of the memory.
- `storage.data`, or an array's own `_data`. A storage never leaves memory that anything else refers
  to, so a reference keeps the memory current.

**Why writes are safe.** A write that is one call of NumPy needs only `storage.value is None`,
tested right before that call. Anything longer, an export included, holds a `Loan`. While one is
alive, no new pending work refers to the memory.

**Signal handlers, finalisers and the garbage collector** run on a thread that may hold the lock
already, so it cannot keep them out. CPython starts them only at a call or at the end of a loop
iteration, and switches threads at the same points. So each change is prepared with no effect, and
is then made by a test and some assignments with no call between them. If the test shows that other
code got in, the change is prepared again. That code always finds a consistent state, may do
anything, and counts as having run first. Ctrl-C is safe for the same reason.
"""

from __future__ import annotations

from itertools import starmap
from operator import setitem
from sys import getrefcount
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.errors import ClosedArrayError
from ndfuse._basics.layout import Layout, layout_of
from ndfuse._basics.threads import lock
from ndfuse._graph.step import View
from ndfuse._graph.value import Value, descendants, graph, leaf, outside_references
from ndfuse._memory import pool
from ndfuse._runtime.force import force, force_all

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


class Owner(Protocol):
    """What the core needs of a manager."""

    def take(self, x: NDArray, /) -> None:
        """Own a new result, or learn of a new view of a storage that is owned already."""


class Loan:
    """While anything but its storage refers to this, the memory may be written at any moment."""

    __slots__ = ()


class Storage:
    """Make one with `over` or `holding_value`.

    Attributes:
        value: The contents, if the storage is in the graph.
        data: The memory, if it is direct or has been read: NumPy's data, or a GPU's buffer.
        layout: The layout of both. It is None until it is needed, and once the storage is closed.
        loan: The latest loan, until it is found to have ended.
        version: Changes whenever a loan or a new value is given.
        is_plain: It is open and has no manager, so operations need do nothing but compute.
        keepsake: Keeps a loan alive for good, if other code has the memory's address.
        lender: The storage whose memory this is under another dtype, and which is charged for it.
        is_frozen: It holds another storage's old value, and may still share that storage's memory.
        spare: While a value is being copied: its serial number, a mark once done, and the copy.
        snapshot: The latest copy of a tiny storage: its bytes, and its value.
        manager: Who closes it, if anyone does.
        closed: Why it can no longer be used, once it cannot.
        nodes: The node for its current contents on each gradient tape.
        gradient: Where a gradient collector puts its gradient, if one is attached.
        relabellings: Changes whenever an array over it is given another shape or flag.
        all_relabellings: The same for every storage, kept on the class.
    """

    # Rarely set fields have class-level defaults, so creating a storage need not assign them.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "data",
        "is_plain",
        "layout",
        "loan",
        "value",
        "version",
    )

    value: Value | None
    data: Any
    layout: Layout | None
    loan: Loan | None
    version: int
    is_plain: bool

    keepsake: object = None
    lender: Storage | None = None
    is_frozen = False
    spare: tuple[int, list[None], tuple[Any, int]] | None = None
    snapshot: tuple[bytes, Value] | None = None
    manager: Owner | None = None
    closed: str | None = None
    nodes: dict[Any, Any] = MappingProxyType({})  # type: ignore[assignment]
    gradient: Any = None
    relabellings = all_relabellings = 0

    def set_manager(self, manager: Owner | None) -> None:
        self.manager, self.is_plain = manager, manager is None and not self.closed

    def close(self, reason: str) -> None:
        """Let go of the memory. Pending work and exports keep what they need of it."""
        with lock:
            self.version = graph.changes = graph.changes + 1
            self.closed, self.is_plain = reason, False
            self.data = self.value = self.layout = None
            self.manager = self.gradient = self.snapshot = self.lender = None


def over(data: Any, layout: Layout | None = None) -> Storage:
    """Return a direct storage. The memory of a GPU needs its layout."""
    storage = Storage()
    storage.data = data
    storage.layout = layout
    storage.value = storage.loan = None
    storage.version = 0
    storage.is_plain = True
    return storage


def holding_value(value: Value) -> Storage:
    storage = over(None, value.layout)
    storage.value = value
    return storage


def layout_of_storage(storage: Storage) -> Layout:
    layout = storage.layout
    if layout is None:
        data = storage.data
        if data is None:
            raise ClosedArrayError(storage.closed)
        layout = layout_of(data)
        if storage.data is not None:
            storage.layout = layout
    return layout


_probe = holding_value(leaf(np.empty(0)))
_probe.loan = Loan()
_ONLY_STORAGE = getrefcount(_probe.loan)


def is_shared(storage: Storage) -> bool:
    """Whether the memory is lent out."""
    return storage.loan is not None and getrefcount(storage.loan) > _ONLY_STORAGE


def is_tiny(layout: Layout) -> bool:
    """Whether a direct storage of this layout stays direct, so that writing to it needs no loan."""
    return layout.nbytes <= tuning.SNAPSHOT_BYTES and layout.is_dense and not layout.is_on_gpu


def memory(storage: Storage) -> Any:
    """Return the memory for reading, once its contents are evaluated."""
    data = storage.data
    if data is not None:
        return data
    with lock:
        while storage.data is None:
            value = storage.value
            if value is None:
                raise ClosedArrayError(storage.closed)
            data = force(value)
            if storage.is_frozen:
                return data
            if storage.value is value:
                storage.data = data
        return storage.data


def graph_value(storage: Storage) -> Value | None:
    """Put a storage in the graph and return its value, or return None if it has to stay direct."""
    value = storage.value
    if value is not None and storage.loan is None:
        return value
    layout = storage.layout or layout_of_storage(storage)
    stays_direct = is_tiny(layout)
    while not (is_shared(storage) or (stays_direct and storage.value is None)):
        with lock:
            version, old, data = storage.version, storage.value, storage.data
            if storage.closed:
                raise ClosedArrayError(storage.closed)
            value = old or (None if stays_direct else leaf(data, layout))
            if (
                value
                and not is_shared(storage)
                and storage.version == version
                and storage.value is old
            ):
                storage.value, storage.loan = value, None
                return value
    return None


def tiny_snapshot(storage: Storage) -> Value:
    """Return a copy of a tiny storage's contents. While they stay the same, so does the copy."""
    # A signal handler may find it pending, while a loan waits for it to be evaluated.
    data, last = memory(storage), storage.snapshot
    if last is None or last[0] != data.tobytes("A"):
        copy = data.copy("K")
        last = storage.snapshot = copy.tobytes("A"), leaf(copy, storage.layout)
    return last[1]


def rebind(storage: Storage, value: Value, version: int) -> bool:
    """Give a storage that is in the graph a new value. The old value keeps the memory.

    Return False if anything refers to that memory, or if the storage has changed since `version`.
    The caller holds the lock.
    """
    old = storage.value
    if old is None or storage.loan is not None or storage.is_frozen:
        return False
    storage.data = None
    is_free = old.data is None or old.owns_memory()
    if is_free and storage.version == version and storage.data is None:
        storage.version = graph.changes = graph.changes + 1
        storage.value = value
        return True
    return False


def open_loan(storage: Storage) -> tuple[Loan, int, int]:
    """Keep new pending work from reading the memory. Return the versions before and after that.

    The caller holds the lock.
    """
    spare = Loan()
    loan = storage.loan = storage.loan or spare
    before = storage.version
    after = storage.version = graph.changes = graph.changes + 1
    return loan, before, after


def lend(storage: Storage) -> Loan:
    """Make a storage direct. Its memory may be written for as long as the result is kept."""
    with lock:
        loan = open_loan(storage)[0]
        while storage.value is not None:
            if storage.is_frozen:
                _thaw(storage)
            else:
                if storage.data is None:
                    memory(storage)
                if getrefcount(storage.value) == _ONLY_STORAGE:
                    storage.value = None
                else:
                    settle_readers(storage)
                    leave_value(storage, None)
    return loan


def loan_for(storage: Storage) -> Loan | None:
    """Do as `lend` does, but return None for a tiny storage, which stays direct anyway."""
    if storage.value is None and is_tiny(storage.layout or layout_of_storage(storage)):
        return None
    return lend(storage)


def _thaw(storage: Storage) -> None:
    memory(storage)
    value = storage.value
    data = value and value.copied_data()[0]
    if value and storage.value is value:
        storage.data, storage.value, storage.is_frozen = data, None, False


def is_unread(storage: Storage) -> bool:
    """Whether nothing but the storage refers to its value, if it has one."""
    return getrefcount(storage.value) == _ONLY_STORAGE or storage.value is None


def settle_readers(storage: Storage, spared: Value | None = None) -> bool:
    """Evaluate the pending work that reads a storage, unless copying the storage is less work.

    Return whether nothing needs its contents any more, except in order to give `spared`. The caller
    holds the lock and a loan, and the storage's contents are in memory.
    """
    if is_unread(storage):
        return True
    nbytes = layout_of_storage(storage).nbytes
    values = list(filter(None, [storage.value]))
    if not values or values[0].layout.size < tuning.DEFER_FROM:
        return False
    values += descendants(values)
    own, *counts = outside_references(values)
    readers = [x for x, count in zip(values[1:], counts, strict=True) if count and x is not spared]
    del values
    if own > 1 or any(isinstance(reader.step, View) for reader in readers):
        return False
    if sum(reader.layout.nbytes for reader in readers) > 2 * nbytes:
        return False
    force_all(readers, with_siblings=False)
    return True


def _copy_for_readers(storage: Storage, old: Value) -> tuple[Any, int]:
    """Return a copy of the storage's contents, and its address.

    A signal that arrives during a long copy is handled as soon as the copy returns. If the handler
    writes too, it has to take over this copy: making its own would let the next signal nest again.
    """
    if old.layout.is_on_gpu:
        return old.copied_data()
    if (spare := storage.spare) and spare[0] == old.serial and spare[1]:
        return spare[2]
    is_finished: list[None] = []
    copy = pool.allocate(old.layout)
    try:
        storage.spare = old.serial, is_finished, copy
        # One C call makes the copy and notes that it is finished.
        is_finished.extend(starmap(setitem, [(copy[0], ..., old.data)]))
    finally:
        storage.spare = None
    return copy


def leave_value(storage: Storage, successor: Value | None) -> None:
    """Detach the memory from the storage's value, and replace that value with `successor`.

    If anything still needs the old value, it gets a copy of the memory.

    The caller holds the lock and a loan.
    """
    is_needed = not is_unread(storage)
    old = storage.value
    if old is None:
        return
    data, address = _copy_for_readers(storage, old) if is_needed else (old.data, old.address)
    if storage.value is old:
        graph.changes += 1
        old.address, old.data, storage.value = address, data, successor
