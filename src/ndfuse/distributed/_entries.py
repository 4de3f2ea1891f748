"""One key of a `KVStore`: its value, its optimiser, and the checks of what it is given.

An entry owns its arrays. No manager closes them, and writing to a pushed or pulled array does not
change them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from numbers import Integral
from operator import add
from typing import Any, TypeAlias

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import DType, float32, int64, is_bfloat16, kind_of
from ndfuse._core.contents import is_pending
from ndfuse._core.convert import as_array, as_numpy
from ndfuse._core.ownership import outside
from ndfuse._core.write import check_writable
from ndfuse._optim.optimizer import Optimizer
from ndfuse._sparse.array import SparseArray
from ndfuse._sparse.build import row_sparse
from ndfuse.distributed._engines import leaving
from ndfuse.distributed._exchange import Stored, widened

Key: TypeAlias = int | str
Factory: TypeAlias = Callable[[NDArray], Optimizer]

_KIND_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def keys_of(key: Any, operation: str) -> list[Key]:
    keys = key if is_several(key) else [key]
    for each in keys:
        if isinstance(each, bool) or not isinstance(each, Integral | str):
            raise TypeError(f"{operation}: needs integers or strings as keys, got {each!r:.40}")
    return [str(each) if isinstance(each, str) else int(each) for each in keys]


def is_several(key: Any) -> bool:
    return isinstance(key, list | tuple | range)


def per_key(key: Any, given: Any, operation: str, what: str) -> list[tuple[Key, Any]]:
    """Pair the keys with what was given for each."""
    keys = keys_of(key, operation)
    if not is_several(key):
        return [(keys[0], given)]
    if not isinstance(given, list | tuple) or len(given) != len(keys):
        got = len(given) if isinstance(given, list | tuple) else type(given).__name__
        raise ValueError(f"{operation}: needs a list of {len(keys)} {what}, one a key, got {got}")
    return list(zip(keys, given, strict=True))


def per_device(given: Any) -> list[Any]:
    """Return one value per device. A list of arrays is several values; a list of numbers is one."""
    is_list = isinstance(given, list | tuple) and any(
        isinstance(x, NDArray | SparseArray | np.ndarray) for x in given
    )
    return list(given) if is_list else [given]


def as_value(x: Any, operation: str) -> Stored:
    if not isinstance(x, SparseArray):
        return leaving(x, operation)
    if x.sparse_format != "row_sparse":
        raise TypeError(f"{operation}: needs a dense or row-sparse array, got {x.sparse_format}")
    leaving(x.data, operation)
    return x


def term(key: Key, x: Stored) -> str:
    """Describe a key's value, as text that must match on every rank."""
    return f"has key {key!r} as {'row-sparse ' if x.is_sparse else ''}{x.dtype} {x.shape}"


def owned(x: Stored) -> Stored:
    with outside():
        x = x.copy()
        x.detach()
    return x


def _dense(x: Stored) -> NDArray:
    return x.to_dense() if isinstance(x, SparseArray) else x


def _portable(x: NDArray) -> NDArray:
    """Widen bfloat16, which npz lacks, to float32, which holds it exactly."""
    return x.astype(float32) if is_bfloat16(x.dtype) else x


class Entry:
    """One key's state. `value` is dense if there is an optimiser, and otherwise as last given."""

    def __init__(self, key: Key, value: Stored, factory: Factory | None) -> None:
        self.key, self.value = key, value
        self.optimizer: Optimizer | None = None
        if factory is not None and kind_of(value.dtype) == "f":
            with outside():
                self.value = _dense(value).copy()
                self.optimizer = factory(self.value)

    def _check(self, x: Stored, source: DType, target: DType, operation: str) -> None:
        if x.shape != self.value.shape:
            raise ValueError(
                f"{operation}: needs shape {self.value.shape} for key {self.key!r}, got {x.shape}"
            )
        if _KIND_RANKS[kind_of(source)] > _KIND_RANKS[kind_of(target)]:
            raise TypeError(f"{operation}: cannot store {source} in {target} for key {self.key!r}")

    def total(self, given: Sequence[Any], operation: str) -> Stored:
        """Return this process's sum of the values that are pushed."""
        dtype, device = self.value.dtype, self.value.device
        if dtype.kind == "b":
            raise TypeError(f"{operation}: needs a key of numbers, got {self.key!r}, of booleans")
        values = [as_value(x, operation) for x in given]
        for x in values:
            self._check(x, x.dtype, dtype, operation)
        cast = (x if x.dtype == dtype else x.astype(dtype) for x in values)
        return reduce(add, (widened(x.to_device(device)) for x in cast))

    def check_out(self, out: Any, operation: str) -> NDArray:
        if type(out) is not NDArray:
            hint = "; it cannot change, so use the result" if type(out) is SparseArray else ""
            raise TypeError(
                f"{operation}: needs an NDArray for out, got {type(out).__name__}{hint}"
            )
        self._check(out, self.value.dtype, out.dtype, operation)
        check_writable(out, operation)
        return out

    def accept(self, total: Stored, is_ours: bool) -> None:
        """Apply the sum of a push.

        `is_ours` means that nothing else refers to it, so no copy is made.
        """
        total = total.to_device(self.value.device)
        if self.optimizer is not None:
            self.optimizer.step(total)
        elif total.dtype != self.value.dtype:
            self.value = owned(total.astype(self.value.dtype))
        else:
            self.value = total if is_ours else owned(total)

    def pulled(self) -> NDArray:
        """Return a dense copy of the value."""
        x = self.value
        if isinstance(x, SparseArray):
            return x.to_dense()
        if self.optimizer is not None or is_pending(x):
            return x.copy()
        # The caller will read the elements, while the store will probably replace them unread. So
        # the caller gets the buffer, and the store keeps a deferred copy.
        self.value = owned(x)
        return x

    def rows(self, row_ids: Any, operation: str) -> SparseArray:
        x, ids = self.value, as_numpy(row_ids, None, operation)
        if not x.ndim:
            raise ValueError(f"{operation}: needs a key with rows, got {self.key!r} of shape ()")
        if ids.size and ids.dtype.kind not in "iu":
            raise TypeError(f"{operation}: needs integers for row_ids, got {ids.dtype}")
        ids = np.unique(ids)
        for row in (*ids[:1], *ids[-1:]):
            if not 0 <= row < x.shape[0]:
                raise IndexError(f"{operation}: needs rows from 0 to {x.shape[0] - 1}, got {row}")
        ids = ids.astype(int64)
        return row_sparse(_dense(x[ids]), ids, x.shape, copy=False)

    def state(self) -> dict[str, NDArray]:
        x = self.value
        if isinstance(x, SparseArray):
            return {"rows": _portable(x.data), "indices": x.indices, "shape": as_array(x.shape, "")}
        found = {"value": _portable(x)}
        return found if self.optimizer is None else found | self.optimizer.state_dict()

    def restored(self, state: Mapping[str, NDArray], factory: Factory | None) -> Entry:
        """Return a new entry like this one, from what `state` returned."""
        operation, rest = "load_checkpoint", dict(state)
        value: Stored
        if "value" in rest:
            value = rest.pop("value")
        elif {"rows", "indices", "shape"} <= rest.keys():
            value = row_sparse(rest.pop("rows"), rest.pop("indices"), rest.pop("shape").tolist())
        else:
            raise ValueError(f"{operation}: needs a value for key {self.key!r}, got none")
        dtype = self.value.dtype
        self._check(value, value.dtype, dtype, operation)
        entry = Entry(self.key, placed(value.astype(dtype), self.value.device), factory)
        if entry.optimizer is None:
            if rest:
                raise ValueError(f"{operation}: it has an optimiser's state; call set_optimizer")
            return entry
        try:
            entry.optimizer.load_state_dict(rest)
        except ValueError as error:
            cause = str(error).partition(": ")[2]
            raise ValueError(f"{operation}: key {self.key!r} {cause}") from None
        return entry


def placed(x: Stored, device: Device) -> Stored:
    return owned(x.to_device(device))
