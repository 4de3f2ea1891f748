"""Fast paths for functions on small, plain, evaluated arrays that nothing is watching.

Each calls NumPy once, or else hands its arguments unchanged to the general code, which defines the
behaviour: it writes the error messages, and it is what gradients, managers and tracing see.
`direct_operators.py` and `direct_indexing.py` do the same for Python's own syntax.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import STANDARD, bool_
from ndfuse._basics.errors import reraise_if_users
from ndfuse._basics.quiet import as_asked
from ndfuse._core import handle
from ndfuse._core.contents import small_data
from ndfuse._core.convert import SCALARS
from ndfuse._core.dispatch import DECLINED
from ndfuse._core.handle import adopt, direct, storage_of
from ndfuse._core.irregular import is_brief
from ndfuse._core.observe import observed
from ndfuse._core.policy import choose
from ndfuse._core.scope import composite
from ndfuse._core.storage import loan_for
from ndfuse._graph.operations import Derivative

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

F = TypeVar("F", bound=Callable[..., Any])

# What NumPy raises where the general code has to run instead.
REFUSALS = (*DECLINED, IndexError)

# No complex types: Python's `complex` would handle an operator with `np.float64` itself, since that
# is a subclass of `float`.
REALS = SCALARS - {complex, np.complex64, np.complex128}

# Argument types that NumPy's functions can interpret in only one way.
_PLAIN = frozenset((int, float, bool, type(None)))

_USUAL = STANDARD - {np.dtype(np.float16)}

# Looking up a global is faster than looking up an attribute of `np`.
_ARRAY = np.ndarray


# Counts the calls of Python's own syntax on small arrays.
next_call = count().__next__


def go_native() -> None:
    import_module("ndfuse._core.native_operators").install()


def with_native(method: F, kind: str, *references: Callable[..., Any]) -> F:
    """Say which routine of `native_operators.py` can stand in for a method, and what it calls."""
    vars(method).update(native=(kind, *references))
    return method


def shortcut(
    function: Callable[..., Any],
    *args: Any,
    name: str = "",
    derivative: Derivative | None = None,
    takes_irregular: bool = False,
) -> NDArray | None:
    """Return what `function` makes of the arrays' data, or None if the general code has to run.

    `function` must give the same values and layout as the general code, and must raise or return
    None where that code raises. With a name and a derivative, it also works while a tape is
    recording. If it `takes_irregular` arrays too, it has to decline those that are too large.
    """
    if not settings.direct_below and (derivative is None or choose(0, args) != "run"):
        return None
    given = []
    for arg in args:
        if type(arg) is handle.Array:
            data = arg._data
            if (data is None or not arg._storage.is_plain) and (data := small_data(arg)) is None:
                return None
            if type(data) is not _ARRAY:
                data = np.asarray(data)
            elif data.size >= tuning.DEFER_FROM and not (takes_irregular and settings.direct_below):
                return None
            arg = data
        given.append(arg)
    try:
        found = as_asked().run(function, *given)
    except REFUSALS:
        reraise_if_users()
        return None
    if found is None:
        return None
    is_ready = type(found) is not _ARRAY or (found.base is None and found.size < tuning.DEFER_FROM)
    result = direct(found) if is_ready else adopt(found)
    return observed(name, result, args, derivative) if settings.is_watched else result


def quick(reference: Callable[..., Any], most: int, *names: str) -> Callable[[F], F]:
    """Do as `composite` does, and try NumPy's `reference` first, as `shortcut` does.

    `reference` is tried if the first argument is a non-empty array that is not 0-d or half
    precision, there are at most `most` positional arguments, and all keywords are in `names`. Its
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
    if type(target) is not _ARRAY or target.dtype not in _USUAL or target.size >= tuning.DEFER_FROM:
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
    except REFUSALS:
        reraise_if_users()
        return False
    return True


def made(size: int, function: Callable[..., Any], *args: Any) -> NDArray | None:
    """Return the array of about `size` elements that a NumPy function makes, as `shortcut` does."""
    if size >= settings.direct_below or size >= tuning.DEFER_FROM or settings.uses_gpu:
        return None
    try:
        data = as_asked().run(function, *args)
    except REFUSALS:
        reraise_if_users()
        return None
    return direct(data) if data.dtype in STANDARD else None


def copy_of(x: Any, order: Any) -> NDArray | None:
    """Return a copy of a small or irregular array that has axes, as `shortcut` does."""
    if type(x) is not handle.Array or not x._storage.is_plain:
        return None
    data = x._data
    if data is None or not settings.direct_below or order not in ("C", "F", "K"):
        return None
    if type(data) is not _ARRAY or not data.ndim:
        return None
    if data.size < tuning.DEFER_FROM:
        return direct(data.copy(order))
    return adopt(data.copy(order)) if is_brief(data) else None
