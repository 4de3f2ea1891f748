"""Reading and writing by index. Basic indices give views, and a full integer index gives a copy."""

from __future__ import annotations

from operator import getitem as subscript
from operator import setitem as store
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import bool_
from ndfuse._basics.quiet import quiet
from ndfuse._core import handle
from ndfuse._core.apply import call, defers, from_data
from ndfuse._core.convert import Operand, as_numpy, copied
from ndfuse._core.handle import data_of, direct, form_of_array, like_numpy
from ndfuse._core.views import view
from ndfuse._core.write import contents_for, is_unread, writable_data, write
from ndfuse._ops.casting import astype, copy
from ndfuse._ops.logic import where
from ndfuse._ops.taking import take

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_INTEGERS = frozenset(
    (int, *(kind for kind in np.sctypeDict.values() if issubclass(kind, np.integer)))
)
_BASIC = _INTEGERS | {slice, type(None), type(...)}


def _is_view(x: NDArray, key: Any) -> bool | None:
    """Return True for a key that gives a view, False for one element, None if it is advanced."""
    kind = type(key)
    if kind is not tuple:
        return x.ndim > 1 if kind in _INTEGERS else kind in _BASIC or None
    kinds = set(map(type, key))
    if kinds <= _INTEGERS:
        return len(key) < x.ndim
    return kinds <= _BASIC or None


def _plain(key: Any) -> Any:
    """Return a key for NumPy. A 0-d integer array counts as an integer, as NumPy's scalars do."""
    if type(key) is tuple:
        return tuple(map(_plain, key))
    if type(key) is not handle.Array:
        return key
    data = data_of(key)
    return int(data) if hasattr(key, "_is_number") and data.dtype.kind in "iu" else data


def getitem(x: NDArray, key: Any, /) -> NDArray:
    """Return `x[key]`, by NumPy's rules.

    >>> nd.arange(6).reshape(2, 3)[1, ::-1].tolist()
    [5, 4, 3]
    """
    is_view = type(key) is slice or _is_view(x, key)
    if is_view:
        return view("index", x, subscript, key)
    if is_view is False:
        if not x._storage.is_plain:
            return like_numpy(copy(view("index", x, subscript, (*np.index_exp[key], ...))))
        try:
            return direct(data_of(x)[key])
        except IndexError as error:
            raise IndexError(f"index: {error}") from None
    if type(key) is handle.Array and key.dtype.kind in "iu" and key.ndim and x.ndim:
        return take(x, key, 0)
    key = _plain(key)
    if _is_view(x, key) is not None:
        return getitem(x, key)
    return from_data("index", _fresh_subscript, x, key)[0]


def _fresh_subscript(data: Any, key: Any) -> Any:
    result = data[key]
    return (result.copy() if np.may_share_memory(result, data) else result,)


def setitem(x: NDArray, key: Any, value: Operand, /) -> None:
    """Do `x[key] = value`, by NumPy's rules. Of duplicate indices, the last wins.

    >>> x = nd.zeros(3)
    >>> x[1:] = [5, 6]
    >>> x.tolist()
    [0.0, 5.0, 6.0]
    """
    is_view = type(key) is slice or _is_view(x, key)
    data = x._data
    if is_view is not None and data is not None and type(value) in (int, float):
        storage = x._storage
        if data.size < settings.shortcut_below and storage.is_plain and is_unread(storage):
            try:
                return quiet().run(data.__setitem__, key, value)
            except (IndexError, ValueError, OverflowError):
                pass
    if is_view:
        return write(view("assign", x, subscript, key), value, "assign")
    if type(value) is not handle.Array:
        value = copied(
            as_numpy(value, None if isinstance(value, np.ndarray) else x.dtype, "assign")
        )
    is_mask = type(key) is handle.Array and key.dtype == bool_ and key.shape == x.shape
    if is_mask and not value.ndim and defers(form_of_array(x), key, value):
        return write(x, where(key, astype(value, x.dtype, copy=False), x), "assign", is_fresh=True)
    if value.dtype.kind == "c" and x.dtype.kind not in "cb":
        raise TypeError(
            f"assign: cannot store {value.dtype} in {x.dtype}; take its real part first"
        )
    key, contents = _plain(key), contents_for(x, value)
    call("assign", store, writable_data(x, "assign"), key, contents)
    return None
