"""MXNet's key-value store, with every rank holding a replica in place of parameter servers.

A call checks all its arguments before it changes anything. Under MPI it also checks that the other
ranks' checks passed. Every rank applies the same sums in the same way, so the replicas stay equal.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import count
from typing import Any, Literal, get_args

from ndfuse._array.ndarray import NDArray
from ndfuse._array.ndlist import NDList
from ndfuse._basics.axes import integers
from ndfuse._basics.device import cpu
from ndfuse._core.convert import as_array
from ndfuse._core.ownership import outside
from ndfuse._core.write import write
from ndfuse._io import storage
from ndfuse._io.api import decode, save
from ndfuse._io.storage import Options
from ndfuse._ops.creation.basic import zeros
from ndfuse._optim.checks import number
from ndfuse._optim.optimizer import Optimizer
from ndfuse.distributed import _exchange
from ndfuse.distributed._entries import (
    Entry,
    Factory,
    Key,
    as_value,
    is_several,
    keys_of,
    per_device,
    per_key,
    placed,
    term,
)
from ndfuse.distributed._ranks import world

Kind = Literal["local", "device", "dist_sync"]
Keys = Key | Sequence[Key]

_shared_stores = count()


class KVStore:
    """Arrays by key, which several devices or processes add to and read.

    Args:
        type: `"local"` keeps and adds values in main memory, and `"device"` on the device of each
            key's first value. `"dist_sync"` also adds them over the ranks of an MPI job. There,
            every rank has to make the same calls in the same order, except for the two pulls.
        timeout: How many seconds to wait for another rank before raising `RankError`.

    A key is an integer or a string. Each method also takes a list of keys, with lists to match.
    `priority` is accepted for compatibility with MXNet, and does nothing: calls take effect in
    order.

    >>> store = nd.distributed.KVStore("local")
    >>> store.init("w", nd.zeros(2))
    >>> store.push("w", [nd.ones(2), nd.ones(2)])
    >>> store.pull("w").tolist()
    [2.0, 2.0]
    """

    def __init__(self, type: Kind = "local", *, timeout: float = 300.0) -> None:
        if type not in get_args(Kind):
            raise ValueError(f"KVStore: needs a type in {get_args(Kind)}, got {type!r}")
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise ValueError(f"KVStore: needs a timeout above 0 seconds, got {timeout!r}")
        self._type: Kind = type
        self._timeout = timeout
        self._entries: dict[Key, Entry] = {}
        self._factory: Factory | None = None
        self._lr = math.nan
        self._ranks = world() if type == "dist_sync" else None
        self._number = next(_shared_stores) if self._ranks else 0
        with self._together("KVStore"):
            pass

    @property
    def type(self) -> Kind:
        """`"local"`, `"device"` or `"dist_sync"`."""
        return self._type

    @property
    def rank(self) -> int:
        """This process's number, from 0 to `num_workers - 1`."""
        return self._ranks.rank if self._ranks else 0

    @property
    def num_workers(self) -> int:
        """How many processes share the store."""
        return self._ranks.size if self._ranks else 1

    def __repr__(self) -> str:
        place = f"rank {self.rank} of {self.num_workers}"
        return f"KVStore({self._type!r}, {place}, {len(self._entries)} keys)"

    @contextmanager
    def _together(self, operation: str) -> Iterator[list[str]]:
        ranks = self._ranks
        agreement: AbstractContextManager[list[str]] = (
            ranks.agreement(operation, self._timeout) if ranks else nullcontext([])
        )
        with agreement as terms:
            terms.append(f"uses store number {self._number}")
            yield terms

    def _entry(self, key: Key, operation: str) -> Entry:
        if key not in self._entries:
            raise KeyError(f"{operation}: needs a key that was given to init, got {key!r}")
        return self._entries[key]

    def barrier(self) -> None:
        """Wait until every rank has called this.

        >>> nd.distributed.KVStore().barrier()
        """
        with self._together("barrier"):
            pass

    def init(self, key: Keys, value: Any) -> None:
        """Give new keys their values, dense or row-sparse. Every rank gets rank 0's.

        >>> store = nd.distributed.KVStore()
        >>> store.init([3, 5], [nd.ones(2), nd.zeros((2, 2))])
        >>> [x.shape for x in store.pull([3, 5])]
        [(2,), (2, 2)]
        """
        with self._together("init") as terms:
            given: dict[Key, Any] = {}
            for each, x in sorted(per_key(key, value, "init", "values"), key=_by_key):
                if each in self._entries or each in given:
                    raise ValueError(f"init: needs a new key, got {each!r} a second time")
                given[each] = as_value(x, "init")
                terms.append(term(each, given[each]))
            values = list(given.values())
            _exchange.finish(values)
        if self._ranks:
            values = _exchange.from_first(self._ranks, values)
        for each, x in zip(given, values, strict=True):
            device = given[each].device if self._type == "device" else cpu()
            entry = self._entries[each] = Entry(each, placed(x, device), self._factory)
            if entry.optimizer:
                entry.optimizer.lr = self._lr

    def push(self, key: Keys, value: Any, priority: int = 0) -> None:
        """Add up a key's values from all devices and ranks. The sum replaces the stored value.

        After `set_optimizer` the sum is the gradient of one step instead. A key's value is an
        array, dense or row-sparse, or a list of them. Small keys that are pushed in one call share
        their messages.

        >>> store = nd.distributed.KVStore()
        >>> store.init(0, nd.ones(2))
        >>> store.push(0, nd.asarray([3.0, 4.0]))
        >>> store.pull(0).tolist()
        [3.0, 4.0]
        """
        with self._together("push") as terms:
            totals = self._totals(key, value, "push", terms)
        self._apply(totals)

    def _totals(self, key: Keys, value: Any, operation: str, terms: list[str]) -> dict[Key, Any]:
        grouped: dict[Key, list[Any]] = {}
        for each, given in sorted(per_key(key, value, operation, "values"), key=_by_key):
            grouped.setdefault(each, []).extend(per_device(given))
        totals = {}
        for each, values in grouped.items():
            entry = self._entry(each, operation)
            if self._factory and entry.optimizer is None:
                raise TypeError(
                    f"{operation}: needs a key of real floats for the optimiser, "
                    f"got {each!r}, of {entry.value.dtype}"
                )
            totals[each] = entry.total(values, operation)
            terms.append(term(each, totals[each]))
        terms.append(f"has learning rate {self._lr}")
        # Evaluate the gradients together, since they share most of their work, and inside the
        # agreement, so that a failure reaches the other ranks.
        _exchange.finish(list(totals.values()))
        return totals

    def _apply(self, totals: dict[Key, Any]) -> None:
        values = list(totals.values())
        with outside():
            if self._ranks:
                values = _exchange.summed(self._ranks, values)
            for key, total in zip(totals, values, strict=True):
                self._entries[key].accept(total, is_ours=self._ranks is not None)

    def _targets(self, key: Keys, out: Any, operation: str) -> list[tuple[Entry, NDArray]]:
        found = []
        for each, given in per_key(key, out, operation, "outputs"):
            entry = self._entry(each, operation)
            found += [(entry, entry.check_out(x, operation)) for x in per_device(given)]
        return found

    def pull(self, key: Keys, out: Any = None, priority: int = 0) -> Any:
        """Return a dense copy of a key's value, or write it to `out` and return that.

        A key's `out` is an array or a list of them. No other rank takes part.

        >>> store = nd.distributed.KVStore()
        >>> store.init("w", nd.ones(2))
        >>> store.pull("w", out=nd.zeros(2)).tolist()
        [1.0, 1.0]
        """
        if out is not None:
            _fill(self._targets(key, out, "pull"), "pull")
            return out
        entries = [self._entry(each, "pull") for each in keys_of(key, "pull")]
        found = [entry.pulled() for entry in entries]
        return found if is_several(key) else found[0]

    def pushpull(self, key: Keys, value: Any, out: Any = None, priority: int = 0) -> Any:
        """Push `value`, then pull into `out`, or by default into `value`. Return the destination.

        >>> store = nd.distributed.KVStore()
        >>> store.init("g", nd.zeros(1))
        >>> [x.item() for x in store.pushpull("g", [nd.ones(1), nd.ones(1)])]
        [2.0, 2.0]
        """
        out = value if out is None else out
        with self._together("pushpull") as terms:
            targets = self._targets(key, out, "pushpull")
            totals = self._totals(key, value, "pushpull", terms)
        self._apply(totals)
        _fill(targets, "pushpull")
        return out

    def row_sparse_pull(
        self, key: Keys, out: Any = None, priority: int = 0, *, row_ids: Any
    ) -> Any:
        """Return some rows of a key's value, as a row-sparse array of the whole shape.

        Args:
            out: A dense array for each key, to get these rows and zeros elsewhere.
            row_ids: Integers in any order, with repeats or not. For a list of keys, a list of
                them, or one array for all.

        >>> store = nd.distributed.KVStore()
        >>> store.init("table", nd.ones((3, 2)))
        >>> store.row_sparse_pull("table", row_ids=[2, 0, 2]).to_dense().tolist()
        [[1.0, 1.0], [0.0, 0.0], [1.0, 1.0]]
        """
        operation = "row_sparse_pull"
        if is_several(key) and not isinstance(row_ids, list | tuple):
            row_ids = [row_ids] * len(keys_of(key, operation))
        wanted = per_key(key, row_ids, operation, "row_ids")
        found = [self._entry(each, operation).rows(ids, operation) for each, ids in wanted]
        if out is None:
            return found if is_several(key) else found[0]
        self._targets(key, out, operation)
        for rows, (_, given) in zip(found, per_key(key, out, operation, "outputs"), strict=True):
            for x in per_device(given):
                write(x, rows.to_dense().to_device(x.device), operation, is_fresh=True)
        return out

    def set_optimizer(self, optimizer: Callable[..., Optimizer], /, **options: Any) -> None:
        """Make each later push a step of an optimiser, starting with fresh state.

        Args:
            optimizer: A class from `nd.optim`. Each key gets `optimizer(value, **options)`.

        >>> store = nd.distributed.KVStore()
        >>> store.init("w", nd.ones(2))
        >>> store.set_optimizer(nd.optim.SGD, lr=0.25)
        >>> store.pushpull("w", nd.asarray([1.0, 2.0])).tolist()
        [0.75, 0.5]
        """
        with self._together("set_optimizer") as terms:
            factory = partial(optimizer, **options) if callable(optimizer) else None
            sample = factory(zeros(1)) if factory else None
            if not isinstance(sample, Optimizer):
                raise TypeError(
                    "set_optimizer: needs a class and its options, as in "
                    f"set_optimizer(nd.optim.SGD, lr=0.1), got {optimizer!r:.80}"
                )
            terms.append(f"has {sample._rule} and learning rate {sample.lr}")
            entries = {key: Entry(key, x.value, factory) for key, x in self._entries.items()}
        self._entries, self._factory, self._lr = entries, factory, sample.lr

    @property
    def lr(self) -> float:
        """The optimiser's learning rate. Set the same value on every rank."""
        self._need_optimizer()
        return self._lr

    @lr.setter
    def lr(self, lr: float) -> None:
        self._need_optimizer()
        self._lr = number(lr.item() if isinstance(lr, NDArray) else lr, "lr", "KVStore")
        for entry in self._entries.values():
            if entry.optimizer:
                entry.optimizer.lr = self._lr

    def _need_optimizer(self) -> None:
        if self._factory is None:
            raise AttributeError("lr: needs an optimiser; call set_optimizer first")

    def save_checkpoint(
        self, target: str | os.PathLike[str], step: int = 0, *, storage_options: Options = None
    ) -> None:
        """Save the values, the optimiser's state and `step` in one npz file, atomically.

        Every rank calls this. Rank 0 writes, and none returns until it has.

        >>> store, path = nd.distributed.KVStore(), "memory://checkpoint.npz"
        >>> store.init("w", nd.ones(2))
        >>> store.save_checkpoint(path, step=7)
        >>> store.push("w", nd.zeros(2))
        >>> store.load_checkpoint(path), store.pull("w").tolist()
        (7, [1.0, 1.0])
        """
        operation = "save_checkpoint"
        with self._together(operation) as terms:
            (step,) = integers((step,), operation, "a step")
            terms.append(f"is at step {step}")
        with self._together(operation):
            if self.rank == 0:
                arrays = {"step": as_array(step, operation)}
                for key, entry in self._entries.items():
                    arrays |= {f"{key!r}/{name}": x for name, x in entry.state().items()}
                save(target, arrays, "npz", storage_options=storage_options)

    def load_checkpoint(
        self, source: str | os.PathLike[str], *, storage_options: Options = None
    ) -> int:
        """Resume from a checkpoint, on any number of ranks, and return its `step`.

        The store needs the same keys and optimiser as the one that saved it; if it does not have
        them, nothing changes. Every rank calls this, and only rank 0 reads the file.
        """
        operation = "load_checkpoint"
        contents: bytes | memoryview = b""
        with self._together(operation):
            if self.rank == 0:
                with storage.reading(source, storage_options, "read") as file:
                    contents = file.take(file.size, "a checkpoint")
        if self._ranks:
            contents = _exchange.bytes_from_first(self._ranks, bytes(contents))
        with self._together(operation), outside():
            step, states = _parsed(decode(contents))
            if odd := sorted(states.keys() ^ map(repr, self._entries)):
                fault = "has" if odd[0] in states else "lacks"
                raise ValueError(f"{operation}: needs this store's keys, but it {fault} {odd[0]}")
            entries = {
                key: entry.restored(states[repr(key)], self._factory)
                for key, entry in self._entries.items()
            }
        self._entries = entries
        self._lr = next((x.optimizer.lr for x in entries.values() if x.optimizer), self._lr)
        return step


def _by_key(pair: tuple[Key, Any]) -> str:
    """Return a sort key, since ranks may list their keys in different orders."""
    return repr(pair[0])


def _fill(targets: list[tuple[Entry, NDArray]], operation: str) -> None:
    for entry, out in targets:
        write(out, entry.pulled().to_device(out.device), operation, is_fresh=True)


def _parsed(arrays: Any) -> tuple[int, dict[str, dict[str, NDArray]]]:
    """Return a checkpoint's step, and each key's arrays by the key's `repr`."""
    named = {x.name or "": x for x in arrays} if isinstance(arrays, NDList) else {}
    if "step" not in named:
        raise ValueError("load_checkpoint: needs a file from save_checkpoint, got one with no step")
    step = int(named.pop("step"))
    states: dict[str, dict[str, NDArray]] = {}
    for name, x in named.items():
        key, _, part = name.rpartition("/")
        states.setdefault(key, {})[part] = x
    return step, states
