"""NumPy's dispatch protocols: `np.exp(x)` and `np.mean(x)` call ndfuse, and so still fuse.

A NumPy function is matched by name to an export of `ndfuse`, `linalg` or `fft`, and its arguments
are mapped by comparing the two signatures. NumPy itself runs any call that the ndfuse function
cannot express or rejects.
"""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable, Collection
from functools import cache, lru_cache
from inspect import Parameter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import float32, float64
from ndfuse._basics.errors import GradientError
from ndfuse._core import handle
from ndfuse._core.convert import SCALARS
from ndfuse._core.write import into
from ndfuse._ops.interchange.numpy_fallback import on_numpy

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

Function = Callable[..., Any]

_MODULES = {
    "numpy": "ndfuse",
    "numpy.lib.stride_tricks": "ndfuse",
    "numpy.linalg": "ndfuse.linalg",
    "numpy.fft": "ndfuse.fft",
}
_PARAMETER_NAMES = {"a_min": "min", "a_max": "max"}
_SCIPY_NAMES = {"erf": "erf", "erfc": "erfc", "erfinv": "erfinv", "expit": "sigmoid"}

# The ndfuse functions of these names behave differently: `save*` write other files, `eig*` are
# always complex, `pinv` has another default cut-off, and the last two pass NDArrays to a callback.
_DIFFERENT = frozenset((
    "save", "savez", "savez_compressed", "eig", "eigvals", "pinv", "apply_along_axis", "piecewise",
))  # fmt: skip

# These change their first argument.
_MUTATORS = (np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask)

# These read no elements, so they must not evaluate anything.
_DESCRIBERS = (np.iscomplexobj, np.isrealobj, np.common_type)

_REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
}

_REFUSALS = (TypeError, ValueError, NotImplementedError)
_UNSET: Any = np._NoValue


def _exported(module: str, name: str) -> Function | None:
    namespace = importlib.import_module(module)
    found = getattr(namespace, name) if name in namespace.__all__ else None
    return found if inspect.isfunction(found) else None


@cache
def _our_ufunc(ufunc: np.ufunc) -> Function | None:
    name = ufunc.__name__
    return _exported("ndfuse", name) if getattr(np, name, None) is ufunc else None


def _our_special(ufunc: np.ufunc, x: Any) -> Function | None:
    """Return ndfuse's equivalent of a SciPy ufunc. The two agree only on float32 and float64."""
    name = ufunc.__name__
    is_scipys = getattr(sys.modules.get("scipy.special"), name, None) is ufunc
    if is_scipys and name in _SCIPY_NAMES and x.dtype in (float32, float64):
        return _exported("ndfuse", _SCIPY_NAMES[name])
    return None


def _is_foreign(x: Any) -> bool:
    """Whether `x` is another library's array, such as xarray's or Dask's, which may wrap ours."""
    protocol = getattr(type(x), "__array_ufunc__", np.ndarray.__array_ufunc__)
    return type(x) is not handle.Array and protocol is not np.ndarray.__array_ufunc__


def _otherwise(refusal: Exception | None, *call: Any) -> Any:
    """Fall back to NumPy. If it fails too, raise ndfuse's error, which is clearer."""
    try:
        return on_numpy(*call)
    except (*_REFUSALS, GradientError):
        if refusal is None:
            raise
    raise refusal


def array_ufunc(x: NDArray, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
    if not kwargs and method == "__call__" and (ours := _our_ufunc(ufunc)):
        # NumPy's scalars send their operators here, and ours have the quickest paths.
        if type(inputs[0]) is np.float64 and inputs[-1] is x and ufunc in _REFLECTED:
            return getattr(x, _REFLECTED[ufunc])(inputs[0])
        for item in inputs:
            if type(item) is not handle.Array and type(item) not in SCALARS:
                break
        else:
            try:
                return ours(*inputs)
            except _REFUSALS:
                pass
    outs = kwargs.get("out", ())
    for item in inputs + outs:
        if type(item) is not handle.Array and type(item) not in SCALARS and _is_foreign(item):
            return NotImplemented
    refusal = None
    function = _our_ufunc(ufunc) or (None if kwargs else _our_special(ufunc, x))
    if method != "__call__":
        function = getattr(function, method, None)
    if function is not None and (not outs or list(map(type, outs)) == [handle.Array]):
        try:
            return function(*inputs, **(kwargs | {"out": outs[0]} if outs else kwargs))
        except _REFUSALS as error:
            refusal = error
    written = inputs[:1] if method == "at" else outs
    return _otherwise(refusal, ufunc.__name__, getattr(ufunc, method), inputs, kwargs, written)


@cache
def _parameters(function: Function) -> dict[str, Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:
        # Before NumPy 2.4, the functions written in C have no signature.
        return dict(inspect.signature(lambda *args, **kwargs: None).parameters)


class Plan(NamedTuple):
    """How to map a NumPy call's arguments to ours. They are numbered, with the keywords last.

    Attributes:
        defaults: NumPy's defaults, where ours differ.
        spare: Arguments that ours lacks, each with NumPy's default, which it must equal.
        is_direct: Whether ours accepts the arguments unchanged.
    """

    function: Function
    positional: list[int]
    keywords: dict[str, int]
    defaults: dict[str, Any]
    spare: dict[int, Any]
    is_direct: bool = False


def _names(function: Function, count: int, keywords: tuple[str, ...]) -> list[str]:
    """Return the parameter that each of a call's arguments is for."""
    names: list[str] = []
    for name, parameter in _parameters(function).items():
        if parameter.kind < Parameter.KEYWORD_ONLY:
            names += [name] * (count if parameter.kind is Parameter.VAR_POSITIONAL else 1)
    return [*names[:count], *keywords]


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (type(value) in (str, int, float, tuple) and value == default)


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _plan(theirs: Function, count: int, keywords: tuple[str, ...]) -> Plan | None:
    """Return how to map a NumPy call to ours, or None if it cannot be mapped.

    Required and positional-only arguments are matched by position, and the others by name.
    """
    module, name = _MODULES.get(theirs.__module__), theirs.__name__
    function = _exported(module, name) if module else None
    if function is None or name in _DIFFERENT:
        return None
    given, declared, ours = (
        _names(theirs, count, keywords),
        _parameters(theirs),
        _parameters(function),
    )
    named = {n for n, p in ours.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    plan = Plan(function, [], {}, {}, {})
    for number, name in enumerate(given):
        parameter = declared.get(name) or Parameter(name, Parameter.KEYWORD_ONLY, default=_UNSET)
        is_leading = (
            parameter.default is Parameter.empty or parameter.kind is Parameter.POSITIONAL_ONLY
        )
        if is_leading and parameter.kind is not Parameter.KEYWORD_ONLY:
            plan.positional.append(number)
        elif name == "out":
            continue
        elif _PARAMETER_NAMES.get(name, name) in named:
            plan.keywords[_PARAMETER_NAMES.get(name, name)] = number
        else:
            plan.spare[number] = parameter.default
    plan.positional.sort(key=lambda number: list(declared).index(given[number]))
    for name in (named & declared.keys()) - set(given):
        default = declared[name].default
        if not (default in (_UNSET, Parameter.empty) or _is_default(default, ours[name].default)):
            plan.defaults[name] = default
    try:
        inspect.signature(function).bind(*plan.positional, **plan.keywords, **plan.defaults)
    except TypeError:
        return None
    return plan._replace(
        is_direct=plan.positional == list(range(count)) and not (keywords or plan.defaults)
    )


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _target(function: Function, count: int, keywords: tuple[str, ...]) -> int | None:
    """Return the number of the argument that a call writes its result to, if there is one."""
    names = _names(function, count, keywords)
    wanted = next(iter(_parameters(function))) if function in _MUTATORS else "out"
    return names.index(wanted) if wanted in names else None


def _outline(x: Any) -> Any:
    return np.broadcast_to(np.zeros((), x.dtype), x.shape) if type(x) is handle.Array else x


def array_function(
    x: NDArray,
    function: Function,
    types: Collection[type],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    /,
) -> Any:
    for kind in types:
        if kind is not handle.Array and not issubclass(kind, np.ndarray):
            return NotImplemented
    call = function, len(args), tuple(kwargs)
    values = (*args, *kwargs.values())
    plan, number = _plan(*call), _target(*call)
    if plan is not None and number is None and plan.is_direct:
        try:
            return plan.function(*args)
        except _REFUSALS:
            pass
    out = None if number is None else values[number]
    refusal = None
    if (
        plan is not None
        and (out is None or type(out) is handle.Array)
        and all(_is_default(values[n], default) for n, default in plan.spare.items())
    ):
        options = {name: values[n] for name, n in plan.keywords.items() if values[n] is not _UNSET}
        try:
            result = plan.function(
                *[values[n] for n in plan.positional], **options, **plan.defaults
            )
            return (
                result
                if out is None or function in _MUTATORS
                else into(out, result, function.__name__)
            )
        except _REFUSALS as error:
            refusal = error
    if function in _DESCRIBERS:
        return function(*map(_outline, args), **{key: _outline(kwargs[key]) for key in kwargs})
    if function is np.empty_like:
        # Dask calls `empty_like(chunk)` with a structured dtype, and keeps the chunk's array type
        # only if that raises an error.
        dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
        if np.dtype(dtype).names is not None:
            raise TypeError(f"empty_like: needs a boolean or numeric dtype, got {np.dtype(dtype)}")
    if "overwrite_input" in kwargs:
        kwargs = {**kwargs, "overwrite_input": False}
    # Bypass NumPy's dispatcher. It would recurse to here for arrays in a container that `on_numpy`
    # does not search.
    plain = getattr(function, "__wrapped__", function)
    return _otherwise(refusal, function.__name__, plain, args, kwargs, (out,))
