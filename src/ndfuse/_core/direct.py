"""The quickest ways in, for small plain arrays in memory that nothing is watching.

Each calls NumPy once, or else hands its arguments unchanged to the general code, which is the
definition: it words the errors, and it is what gradients, managers and tracing see. A Python call
costs as much as NumPy takes to multiply two numbers, so the operators and indexing make none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps
from operator import eq, ge, gt, le, lt, ne, setitem
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import STANDARD, bool_
from ndfuse._basics.quiet import as_asked, error_state, runners
from ndfuse._core import handle
from ndfuse._core.contents import small_data
from ndfuse._core.convert import BASIC, INTEGERS, SCALARS
from ndfuse._core.dispatch import DECLINED, apply, on_data, record_plain, update
from ndfuse._core.handle import LOOSE, UNMEASURED, adopt, announce, births, direct, new, storage_of
from ndfuse._core.observe import observed
from ndfuse._core.policy import choose, is_large, is_small
from ndfuse._core.scope import composite
from ndfuse._core.storage import lend, loan_for
from ndfuse._core.views import large_slice, of_memory
from ndfuse._core.write import write
from ndfuse._graph.operations import Derivative, Elementwise

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

F = TypeVar("F", bound=Callable[..., Any])
Operator: TypeAlias = Callable[["NDArray", Any], "NDArray"]

_ERRORS = (*DECLINED, IndexError)

# A Python complex would answer for NumPy's float64, which is a subclass of `float`.
_REALS = SCALARS - {complex, np.complex64, np.complex128}

# Neither of these meets a floating-point condition on its way into float64.
_FLOATS = (float, np.float64)
_FLOAT64 = np.dtype(np.float64)

# NumPy's functions can make only one thing of these.
_PLAIN = frozenset((int, float, bool, type(None)))

_USUAL = STANDARD - {np.dtype(np.float16)}

_COMPARISONS = (lt, le, gt, ge, eq, ne)

# A global is found sooner than an attribute of NumPy.
_ARRAY, _DOUBLE, _LONG = np.ndarray, np.float64, np.int64


def shortcut(
    function: Callable[..., Any], *args: Any, name: str = "", derivative: Derivative | None = None
) -> NDArray | None:
    """Return what `function` makes of the arrays' data, or None if the general code has to run.

    It must give the same values and layout as that code, and refuse what it refuses or return None.
    Given a name and a derivative, it serves while a gradient tape is recording too.
    """
    if not settings.direct_below and (derivative is None or choose(0, args) != "run"):
        return None
    given = []
    for arg in args:
        if type(arg) is handle.Array:
            data = arg._data
            if (data is None or not arg._storage.is_plain) and (data := small_data(arg)) is None:
                return None
            arg = data if type(data) is _ARRAY else np.asarray(data)
        given.append(arg)
    try:
        found = as_asked().run(function, *given)
    except _ERRORS:
        return None
    if found is None:
        return None
    is_ready = type(found) is not _ARRAY or (found.base is None and found.size < tuning.DEFER_FROM)
    result = direct(found) if is_ready else adopt(found)
    return observed(name, result, args, derivative) if settings.is_watched else result


def quick(reference: Callable[..., Any], most: int, *names: str) -> Callable[[F], F]:
    """Do as `composite` does, and try NumPy's `reference` first, as `shortcut` does.

    It gets the calls that start with an array which has axes and elements and is not of half
    precision, have at most `most` positional arguments, and have no keywords but `names`. Its
    result must be about as small as its arguments.
    """
    accepted = frozenset(names)

    def decorate(function: F) -> F:
        general = composite(function)

        @wraps(function)
        def call(*args: Any, **keywords: Any) -> Any:
            data = args[0]._data if args and type(args[0]) is handle.Array else None
            is_fit = type(data) is _ARRAY and data.ndim and data.dtype in _USUAL and data.size
            is_fit = is_fit and len(args) <= most
            for arg in args:
                if type(arg) is not handle.Array and type(arg) not in _PLAIN:
                    is_fit = False
            attempt = reference
            if keywords:
                are_plain = _PLAIN.issuperset(map(type, keywords.values()))
                is_fit = is_fit and are_plain and accepted.issuperset(keywords)
                attempt = partial(reference, **keywords)
            if is_fit and (result := shortcut(attempt, *args)) is not None:
                return result
            return general(*args, **keywords)

        # The tests compare each such function with its general code.
        vars(call).update(quick_arguments=(most, names))
        return cast(F, call)

    return decorate


def changed(function: Callable[..., Any], x: Any, *args: Any) -> bool:
    """Do as `shortcut` does, for a function that checks its arguments and then changes `x`."""
    if not settings.direct_below or type(x) is not handle.Array:
        return False
    target = x._data if x._storage.is_plain else None
    given: list[Any] = []
    if type(target) is not _ARRAY or target.dtype not in _USUAL:
        return False
    for arg in args:
        if type(arg) is handle.Array:
            data = small_data(arg)
            if data is None or data.dtype not in (target.dtype, bool_):
                return False
            given.append(np.array(data))
        elif type(arg) is float and target.dtype.kind == "f":
            given.append(arg)
        else:
            return False
    try:
        run, _loan = as_asked().run, loan_for(storage_of(x))
        run(function, target, *given)
    except _ERRORS:
        return False
    return True


def made(size: int, function: Callable[..., Any], *args: Any) -> NDArray | None:
    """Return the array of about `size` elements that a NumPy function makes, as `shortcut` does."""
    if size >= settings.direct_below or size >= tuning.DEFER_FROM or settings.uses_gpu:
        return None
    try:
        data = as_asked().run(function, *args)
    except _ERRORS:
        return None
    return direct(data) if data.dtype in STANDARD else None


def copy_of(x: Any, order: Any) -> NDArray | None:
    """Return a copy of a small array that has axes, as `shortcut` does."""
    if type(x) is not handle.Array or not x._storage.is_plain:
        return None
    data = x._data
    if data is None or not settings.direct_below or order not in ("C", "F", "K"):
        return None
    return direct(data.copy(order)) if type(data) is _ARRAY and data.ndim else None


def _longer_chain(op: Elementwise, x: NDArray, other: Any) -> int:
    """Return the `_chain` of a medium-sized result that the policy would run now, and else 0."""
    data, chain = x._data, x._chain
    if type(other) is handle.Array:
        if other._data.shape != data.shape or not other._storage.is_plain:
            return 0
        chain += other._chain
    chain += data.nbytes
    is_short = op.is_light and chain <= tuning.CHAIN_BYTES and data.size < settings.record_from
    return chain if is_short and settings.direct_below and x._storage.is_plain else 0


def forward(op: Elementwise | None, quick: Callable[..., Any], general: Operator) -> Operator:
    """Return a binary operator. `op` is the primitive that it stands for, if there is one."""

    # Comparing with a float64 meets no floating-point condition.
    is_comparison = quick in _COMPARISONS

    def operator(x: NDArray, other: Any, /) -> NDArray:
        a, chain = x._data, 0
        if type(other) is handle.Array:
            b = other._data
            if a is None or b is None:
                return record_plain(op, x, other) if op else general(x, other)
            if type(a) is type(b) is _DOUBLE:
                is_quick = settings.direct_below > 0
            else:
                size, limit = a.size, settings.direct_below
                is_quick = size * b.size < limit or (size < limit and a.shape == b.shape)
                is_quick = is_quick and x._storage.is_plain and other._storage.is_plain
        elif type(other) not in SCALARS:
            return general(x, other)
        elif a is None:
            return record_plain(op, x, other) if op else general(x, other)
        else:
            b = other
            size = 1 if type(a) is _DOUBLE else a.size
            is_quick = size < settings.direct_below and x._storage.is_plain
        if not is_quick:
            if op is None:
                return general(x, other)
            if not (chain := _longer_chain(op, x, other)):
                return on_data(op, (x, other))
        try:
            if is_comparison and type(a) is _DOUBLE:
                found = quick(a, b)
            else:
                found = runners[error_state()](quick, a, b)
        except _ERRORS:
            return general(x, other)
        result = new(handle.Array)
        result._chain = chain
        result._data = found
        result._storage = LOOSE
        result._window = None
        if births:
            announce(result)
        return result

    return operator


def reflected(op: Elementwise, general: Operator) -> Operator:
    """Return the operator for `other op x`."""
    quick = op.operator

    def operator(x: NDArray, other: Any, /) -> NDArray:
        b = x._data
        if type(other) in _REALS:
            if b is None:
                return record_plain(op, other, x)
            is_quick = b.size < settings.direct_below and x._storage.is_plain
            if is_quick or (chain := _longer_chain(op, x, other)):
                try:
                    result = direct(runners[error_state()](quick, other, b))
                except _ERRORS:
                    return general(x, other)
                if not is_quick:
                    result._chain = chain
                return result
        return general(x, other)

    return operator


def unary(op: Elementwise) -> Callable[[NDArray], NDArray]:
    quick = op.operator

    def operator(x: NDArray, /) -> NDArray:
        a = x._data
        if a is not None and a.size < settings.direct_below and x._storage.is_plain:
            try:
                # Changing the sign of a float64 meets no floating-point condition.
                is_safe = type(a) is _DOUBLE
                return direct(quick(a) if is_safe else runners[error_state()](quick, a))
            except _ERRORS:
                pass
        return apply(op, x)

    return operator


def in_place(op: Elementwise, plain: Operator, general: Operator) -> Operator:
    """Return the operator for `x op= other`. For NumPy's scalar that is the `plain` one.

    An update would end a chain of operations anyway, so NumPy makes it at medium sizes too.
    """
    ufunc = op.reference

    def operator(x: NDArray, other: Any, /) -> NDArray:
        a, kind = x._data, type(other)
        if type(a) is not _ARRAY:
            if a is not None and (kind is handle.Array or kind in SCALARS):
                return plain(x, other)
            form = x._storage.form if a is None and x._window is None else None
            return update(op, x, (x, other)) if form and form.shape else general(x, other)
        storage = x._storage
        if kind is handle.Array:
            b = other._data if other._storage.is_plain else None
        else:
            b = other if kind in SCALARS else None
        is_quick = b is not None and settings.direct_below > 0 and storage.is_plain
        if is_quick and (a.ndim or not hasattr(x, "_is_number")):
            try:
                run = runners[error_state()]
                _loan = None if storage.value is None else lend(storage)
                run(ufunc, a, b, a)
                return x
            except _ERRORS:
                pass
        # These refer to its memory, which would keep the update from being deferred.
        a = b = None
        return general(x, other)

    return operator


def _plain_key(key: Any) -> tuple[Any, ...] | list[Any] | None:
    """Return a key's items with NumPy's data in place of small arrays, or None if there are others.

    They are in a tuple if the key gives a view or an element, and otherwise in a list.
    """
    if type(key) is tuple and BASIC.issuperset(map(type, key)):
        return key
    items, has_arrays = [], False
    for item in key if type(key) is tuple else (key,):
        if type(item) is handle.Array:
            item = item._data if item._storage.is_plain else None
            if type(item) is _ARRAY and item.ndim:
                has_arrays = True
            elif type(item) not in INTEGERS:
                return None
        elif type(item) not in BASIC:
            return None
        items.append(item)
    return items if has_arrays else tuple(items)


def _picks_few(data: Any, items: Sequence[Any]) -> bool:
    """Whether index arrays are sure to select few elements of a small array."""
    count = size = data.size
    for item in items:
        if type(item) is _ARRAY:
            count *= item.size
    if count < settings.direct_below:
        return True
    for item in items:
        if type(item) is _ARRAY and item.dtype.kind == "b":
            count //= item.size or 1
    return is_small(size) and size > 1 and not is_large(count // min(data.shape))


def reading(general: F) -> F:
    """Give the function for `x[key]` a quick way with small keys."""

    @wraps(general)
    def getitem(x: NDArray, key: Any, /) -> Any:
        data, storage = x._data, x._storage
        if type(data) is not _ARRAY:
            data = storage.data if x._window is None else None
            if type(data) is not _ARRAY:
                large = large_slice(x, key) if x._data is None else None
                return general(x, key) if large is None else large
        try:
            if settings.is_watched or not storage.is_plain:
                part = None
            elif (
                type(key) is int
                or type(key) is slice
                or (
                    type(key) is tuple
                    and len(key) == 2
                    and type(key[0]) in BASIC
                    and type(key[1]) in BASIC
                )
            ):
                part = data[key]
            elif type(key) is handle.Array and type(key._data) is _LONG:
                part = data[key._data]
            elif type(plain := _plain_key(key)) is tuple:
                part = data[plain]
            elif plain and _picks_few(data, plain):
                return adopt(data[tuple(plain)])
            else:
                part = None
        except _ERRORS:
            part = None
        if part is None:
            data = None
            return general(x, key)
        if type(part) is not _ARRAY:
            result = new(handle.Array)
            result._chain = 0
            result._data = part
            result._storage = LOOSE
            result._window = None
            if births:
                announce(result)
        elif part.size < settings.direct_below:
            result = new(handle.Array)
            result._chain = 0
            result._data = part
            result._storage = storage_of(x) if storage is LOOSE else storage
            result._window = UNMEASURED
        else:
            storage_of(x)
            result = of_memory(x, part)
        return result

    return cast(F, getitem)


def writing(general: F) -> F:
    """Give the function for `x[key] = value` a quick way with small writes."""

    @wraps(general)
    def put(x: NDArray, key: Any, value: Any, /) -> None:
        data, storage = x._data, x._storage
        if data is None and x._window is None:
            data = storage.data
        if type(data) is _ARRAY and storage.is_plain and not settings.is_watched:
            source: Any = value
            if type(value) is handle.Array:
                source = value._data if value._storage.is_plain else None
            try:
                is_element = type(key) is int and data.ndim == 1
                if type(key) is tuple and len(key) == 2 == data.ndim:
                    is_element = type(key[0]) is type(key[1]) is int
                if not (is_element and type(source) in _REALS):
                    data, plain, source = _small_write(data, key, source, value)
                elif type(source) in _FLOATS and data.dtype is _FLOAT64 and storage.value is None:
                    data[key] = source
                    return
                else:
                    plain = key
                if data is not None:
                    run = runners[error_state()]
                    _loan = None if storage.value is None else lend(storage)
                    run(setitem, data, plain, source)
                    return
            except _ERRORS:
                pass
        data = source = None
        if x._data is None and type(key) is not int and (large := large_slice(x, key)) is not None:
            write(large, value, "assign")
        else:
            general(x, key, value)

    return cast(F, put)


def _small_write(data: Any, key: Any, source: Any, value: Any) -> tuple[Any, Any, Any]:
    """Return the target, key and source of a write, if NumPy would do just what is wanted."""
    declined = None, None, None
    is_array = type(source) is _ARRAY and type(value) is handle.Array
    is_lossless = is_array and (source.dtype.kind != "c" or data.dtype.kind == "c")
    if not (is_lossless or type(source) in _REALS):
        return declined
    given = key
    if type(key) not in BASIC and (key := _plain_key(key)) is None:
        return declined
    may_overlap = is_array and (value._storage is not LOOSE or source is data)
    if type(key) is list:
        if not _picks_few(data, key):
            return declined
        # NumPy would read an index or a value that overlaps the target while it writes.
        if type(given) is tuple or given._storage is not LOOSE or given._data is data:
            key = [item.copy("K") if type(item) is _ARRAY else item for item in key]
        return data, tuple(key), source.copy("K") if may_overlap else source
    if not is_array and data.size < settings.direct_below:
        return data, key, source
    part = data[key]
    if part.size >= tuning.DEFER_FROM or (is_array and source.ndim > part.ndim):
        return declined
    if type(part) is not _ARRAY or not is_array:
        return data, key, source
    # NumPy misses an overlap between vectors whose strides differ.
    return part, ..., source.copy() if may_overlap and part.strides != source.strides else source


def elements(x: NDArray) -> Iterator[NDArray] | None:
    """Return an iterator over a small vector that no gradient tape can come to record."""
    data, storage = x._data, x._storage
    if data is None or data.ndim != 1 or settings.is_watched or not storage.is_plain:
        return None
    return map(direct, data) if storage.gradient is None else None


def converting(convert: Callable[[Any], Any], general: F) -> F:
    """Return the method that turns a number into Python's, as `float` or `bool` does."""

    def method(x: NDArray, /) -> Any:
        data = x._data
        if (type(data) in _REALS or type(data) is np.bool_) and not settings.is_watched:
            try:
                return convert(data)
            except TypeError:
                pass
        return general(x)

    return cast(F, method)
