"""Running a call in NumPy when its arguments contain NDArrays at any depth.

NumPy gets read-only data. An array that the call modifies is passed as a copy, which is written
back afterwards. Results are NDArrays, and are views wherever NumPy returns views.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.dtypes import STANDARD, Data, is_bfloat16
from ndfuse._basics.layout import address_of, layout_of
from ndfuse._core import handle
from ndfuse._core.calls import from_data
from ndfuse._core.contents import memory_of
from ndfuse._core.convert import copied
from ndfuse._core.handle import Window, is_on_gpu, layout_of_array, storage_of, viewing, window_of
from ndfuse._core.tape import check_unrecorded
from ndfuse._core.write import write
from ndfuse._ops.manipulation.shaping import broadcast_to

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to all that is not a list, a tuple or a dictionary, at any depth."""
    if isinstance(tree, list):
        return [_mapped(function, item) for item in tree]
    if isinstance(tree, tuple):
        items = [_mapped(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)
    if isinstance(tree, dict):
        return {key: _mapped(function, item) for key, item in tree.items()}
    return function(tree)


def _leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(found.append, tree)
    return found


def _is_numeric(item: Any) -> bool:
    is_numpy = type(item) is np.ndarray or isinstance(item, np.generic)
    return is_numpy and (item.dtype in STANDARD or is_bfloat16(item.dtype))


def _read_only(data: Data) -> Data:
    data = data.view()
    data.flags.writeable = False
    return data


def _as_view(x: NDArray, data: Data, part: Data) -> NDArray:
    """Return the view of `x` that corresponds to `part`, a NumPy view of its data."""
    if is_on_gpu(x) and not layout_of_array(x).is_dense:
        # NumPy was given a compacted copy. Make the result read-only, so that a write fails instead
        # of being lost.
        return broadcast_to(copied(part, device=x.device), part.shape)
    window, layout = window_of(x), layout_of(part).on(x.device)
    offset = (window.offset if window else 0) + (address_of(part) - address_of(data)) // x.itemsize
    is_writable = memory_of(x).flags.writeable and not layout.repeats
    return viewing(storage_of(x), Window(layout, offset, is_writable))


def _independent(results: list[Any], foreign: list[Data]) -> list[Any]:
    """Return the results, copying any that shares a buffer with another or with the caller."""

    def buffer(item: Any) -> int:
        return id(item if item.base is None else item.base)

    users = Counter(map(buffer, results))
    return [
        item.copy("K")
        if users[buffer(item)] > 1 or any(np.may_share_memory(item, x) for x in foreign)
        else item
        for item in results
    ]


def on_numpy(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    written: Sequence[Any] = (),
) -> Any:
    """Return `function(*args, **kwargs)`. `written` lists the arguments that it modifies."""
    given = _leaves((args, kwargs))
    arrays = list({id(x): x for x in given if type(x) is handle.Array}.values())
    for x in arrays:
        check_unrecorded(x, f"numpy.{name}")
    foreign = [x for x in given if isinstance(x, np.ndarray)]
    targets = [x for x in arrays if any(x is target for target in written)]
    known: dict[int, Any] = {id(x): x for x in written if isinstance(x, np.ndarray)}
    fresh: list[Any] = []
    outcome: list[Any] = []

    def run(*data: Data) -> list[Any]:
        stand_ins = {id(x): _read_only(each) for x, each in zip(arrays, data, strict=True)}
        for x in targets:
            stand_ins[id(x)] = stand_ins[id(x)].copy("K")
            known[id(stand_ins[id(x)])] = x
            fresh.append(stand_ins[id(x)])
        plain_args, plain_kwargs = _mapped(lambda x: stand_ins.get(id(x), x), (args, kwargs))
        outcome.append(function(*plain_args, **plain_kwargs))
        for item in filter(_is_numeric, _leaves(outcome)):
            if id(item) in known:
                continue
            pairs = zip(arrays, data, strict=True)
            owner = next((pair for pair in pairs if np.may_share_memory(item, pair[1])), None)
            if owner is not None and owner[0].dtype == item.dtype:
                known[id(item)] = _as_view(*owner, item)
            else:
                fresh.append(item)
        return _independent(fresh, foreign)

    results = from_data(name, run, *arrays)
    for target, contents in zip(targets, results, strict=False):
        write(target, contents, name)
    known = dict(zip(map(id, fresh), results, strict=True)) | known
    return _mapped(lambda item: known.get(id(item), item), outcome[0])
