"""The functions, methods and operators of NumPy that a native region carries out."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ndfuse._basics import pure_names
from ndfuse._basics.dtypes import float32, float64, int64, uint64
from ndfuse._jit.evaluation.functions import IN_PLACE, OPERATORS
from ndfuse._jit.evaluation.values import UNBOUND, Method, Refusal, name_of
from ndfuse._jit.native import (
    composed,
    counting,
    creation,
    delegating,
    elementwise,
    exactness,
    indexing,
    inner_loops,
    integers,
    products,
    pure,
    reductions,
    rolling,
    scalars,
    searching,
    sequential,
    shaping,
    storing,
)
from ndfuse._jit.native.creation import as_dtype
from ndfuse._jit.native.data import (
    Array,
    Scalar,
    Selected,
    integer,
    is_number,
    kind_of,
    parts_of,
    resolved,
)
from ndfuse._jit.native.elementwise import as_array, as_data, needs_numpy, promotion_kind, ufunc
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.python_numbers import as_complex
from ndfuse._jit.native.reductions import reduced
from ndfuse._jit.native.rules import loop_dtypes

OUT_OF_PLACE = {op: OPERATORS[kind] for kind, op in IN_PLACE.items()}
_QUICK_EXPONENTS = (-1, 0, 0.5, 1, 2)


def _dtype(x: Any) -> Any:
    return np.dtype(promotion_kind(x))


def _into(c: Emitter, out: Any, result: Any) -> Any:
    out, result = (as_array(c, x) if type(x) is Selected else x for x in (out, result))
    if type(out) is not Array:
        raise Refusal("stores a result in something other than an array")
    if (
        not np.can_cast(_dtype(result), out.dtype, "same_kind")
        or getattr(result, "ndim", 0) > out.ndim
    ):
        raise Refusal("stores a result in an array that cannot take it")
    value = scalars.cast(c, result, out.dtype) if is_number(result) else result
    indexing.assign(c, out, value)
    return out


def _by_numpy(c: Emitter, function: np.ufunc, written: Any, args: list[Any]) -> Any:
    """Call a ufunc's loop directly if NumPy would call it just once, and else go through Python."""
    given = c.each(lambda x: as_array(c, x) if type(x) is Selected else x, args)
    arrays = [x for x in given if type(x) is Array]
    *dtypes, dtype = loop_dtypes(function, *map(promotion_kind, given))
    pairs = list(zip(given, dtypes, strict=True))
    # For a few exponents, the operator chooses another ufunc.
    is_special = written is operator.pow and (
        type(args[1]) is Scalar or args[1] in _QUICK_EXPONENTS
    )
    is_direct = all(
        is_number(x) or (x.dtype == to and inner_loops.is_one_run(x, arrays[0])) for x, to in pairs
    )
    if is_special or not (arrays and is_direct and inner_loops.exists(function, (*dtypes, dtype))):
        return delegating.call(c, written, given, {})
    shape = elementwise.broadcast_shape(c, [x.shape for x in arrays])
    operands = [scalars.cast(c, x, to) if is_number(x) else storing.stored(c, x) for x, to in pairs]
    result = c.allocate(dtype, shape, shaping.c_order(len(shape)))
    inner_loops.on_arrays(c, function, operands, result)
    return result


def _applied(c: Emitter, function: np.ufunc, written: Any, args: Sequence[Any], out: Any) -> Any:
    """Apply a ufunc. If NumPy has to, it is called as it was `written`, perhaps as an operator."""
    given, plain = c.each(partial(as_data, c), args), OUT_OF_PLACE.get(written, written)
    if type(out := resolved(out)) is Array and needs_numpy(c, function, *given):
        delegating.update(c, written, out, [*given, out] if written is function else given, {})
        return out
    compiled = partial(products.matmul, c) if function is np.matmul else partial(ufunc, c, function)
    result = delegating.either(
        c, lambda: compiled(*given), lambda: _by_numpy(c, function, plain, given)
    )
    return result if out is None else _into(c, out, result)


def call_ufunc(function: np.ufunc, c: Emitter, /, *args: Any, out: Any = None) -> Any:
    if len(args) == function.nin + 1 and out is None:
        *args, out = args  # type: ignore[assignment]
    is_plain = function.signature is None or function is np.matmul
    if len(args) != function.nin or function.nout != 1 or not is_plain:
        raise Refusal(f"calls `{function.__name__}` with arguments that are not compiled")
    exactness.refuse_if(c, function is np.matmul and out is not None)
    return _applied(c, function, function, args, out)


def operate(c: Emitter, op: Any, *args: Any) -> Any:
    """Apply an operator to operands of which at least one is an array."""
    first, plain = args[0], OUT_OF_PLACE.get(op, op)
    if op is operator.getitem or op is operator.setitem:
        if is_number(first):
            raise Refusal("indexes a number")
        c.frame.stack += args
        return (indexing.get if op is operator.getitem else indexing.put)(
            c, as_array(c, first), *args[1:]
        )
    if (
        any(type(x) in (list, tuple) for x in args)
        and type(first) not in (Array, Selected)
        and op is not plain
    ):
        raise Refusal("extends a list")
    if op is operator.matmul:
        return _applied(c, np.matmul, op, args, None)
    if plain not in scalars.UFUNCS:
        raise Refusal(f"applies {name_of(op)} to an array")
    if op is not plain and type(first) is Selected:
        args = (first := as_array(c, first)), *args[1:]
    if plain is operator.pow and type(first) in (Array, Selected) and _dtype(first).kind == "b":
        raise Refusal("raises booleans to a power")
    out = first if op is not plain and type(first) is Array else None
    if out is None:
        is_complex = any(type(x) is Array and x.dtype.kind == "c" for x in args[1:])
        exactness.rule_out_reuse(c, args, is_complex_product=is_complex and plain is operator.mul)
    return _applied(c, scalars.UFUNCS[plain], plain if out is None else op, args, out)


def operate_on_numbers(c: Emitter, op: Any, *args: Any) -> Any:
    op = OUT_OF_PLACE.get(op, op)
    if op is not operator.pow or all(_dtype(x).kind in "biu" for x in args):
        return scalars.operate(c, op, *args)
    return delegating.either(
        c, lambda: scalars.operate(c, op, *args), lambda: pure.call(c, op, list(args), {})
    )


def _by_position(function: Any, args: list[Any], keywords: dict[str, Any]) -> tuple[Any, Any]:
    """Give a function's first arguments by position, where the caller has named them."""
    if not keywords or type(function) is not type(np.sum):
        return args, keywords
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return args, keywords
    args, keywords = list(args), dict(keywords)
    for x in parameters[len(args) :]:
        is_needed = x.default is x.empty or function is np.clip
        if not (x.name in keywords and x.kind is x.POSITIONAL_OR_KEYWORD and is_needed):
            break
        args.append(keywords.pop(x.name))
    return args, keywords


def call(c: Emitter, function: Any, handler: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    """Compile a call with its handler. Failing that, have the region make it through Python."""

    def compiled() -> Any:
        return c.handled(handler, function, *_by_position(function, args, keywords))

    if (own := pure.behind(function)) is None:
        return compiled()
    delegated = partial(pure.call, c, own, args, keywords)
    return delegating.either(c, compiled, delegated) if handler else delegated()


def _on_copy(op: Any, old: Any, value: Any) -> Any:
    return op(old.copy("K"), value)


def updated(c: Emitter, op: Any, old: Any, value: Any) -> Any:
    """Return what an in-place operator would make of a copy that is about to be stored back."""
    function = scalars.UFUNCS.get(OUT_OF_PLACE[op])
    if (
        function
        and c.lessons.is_exact
        and needs_numpy(c, function, old, value := as_data(c, value))
    ):
        return delegating.call(c, partial(_on_copy, op), [old, value], {})
    new = c.operate(OUT_OF_PLACE[op], old, value)
    is_larger = type(new) is Array and new.ndim > getattr(old, "ndim", 1)
    if (
        is_larger
        or type(new) not in (Array, Selected)
        or not np.can_cast(_dtype(new), _dtype(old), "same_kind")
    ):
        raise Refusal("stores a result in an array that cannot take it")
    return new


def _cumulative(
    name: str, combine: Any, identity: float, c: Emitter, x: Any, /, axis: Any = None
) -> Any:
    x = as_array(c, x)
    dtype = getattr(np, name)(np.ones(1, x.dtype)).dtype
    if dtype not in (int64, uint64, float32, float64) or not x.ndim:
        raise Refusal(f"calls `{name}` on {x.dtype}")
    x = x if dtype == x.dtype else elementwise.astype(c, x, dtype)
    x = shaping.flatten(c, x) if axis is None and x.ndim > 1 else x
    c.frame.stack.append(x)
    return sequential.scan(c, combine, identity, x, shaping.axis_or_first(c, axis, x.ndim))


def _nonzero(c: Emitter, x: Any, /) -> tuple[Any, ...]:
    mask = storing.stored(c, elementwise.astype(c, as_array(c, x), np.dtype(bool)))
    c.frame.stack.append(mask)
    if not mask.ndim:
        raise Refusal("calls `nonzero` on a number")
    return sequential.nonzero(c, mask)


def _where(c: Emitter, *args: Any) -> Any:
    return c.handled(_nonzero if len(args) == 1 else elementwise.where, np.where, list(args), {})


def _accumulating(
    name: str, c: Emitter, x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: Any = False
) -> Any:
    return reduced(c, name, x, axis, None if dtype is None else as_dtype(c, dtype), keepdims)


def _selecting(name: str, c: Emitter, x: Any, /, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduced(c, name, x, axis, None, keepdims)


def _count_nonzero(c: Emitter, x: Any, /, axis: Any = None) -> Any:
    total = reduced(c, "sum", elementwise.astype(c, as_data(c, x), np.dtype(bool)), axis)
    is_python = axis is None and not isinstance(np.count_nonzero([1]), np.generic)
    return scalars.to_int(c, total) if is_python else total


def _std(c: Emitter, x: Any, /, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return ufunc(c, np.sqrt, reductions.variance(c, x, axis, ddof=ddof, keepdims=keepdims))


def _norm(c: Emitter, x: Any, /, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    exactness.refuse_if(c)
    x = as_array(c, x)
    axes, ord = reductions.axes_of(c, axis, x.ndim), c.constant(ord)
    ord = None if ord == "fro" and axis is None and x.ndim == 2 else ord
    if x.dtype.kind != "f" or not (
        len(axes) == 1 or (ord is None and (axis is None or len(axes) == 2))
    ):
        raise Refusal("takes a norm that is not compiled")
    if ord is None or ord == 2:
        return ufunc(c, np.sqrt, reduced(c, "sum", ufunc(c, np.square, x), axis, None, keepdims))
    if ord not in (1, np.inf):
        raise Refusal("takes a norm that is not compiled")
    return reduced(c, "sum" if ord == 1 else "max", ufunc(c, np.absolute, x), axis, None, keepdims)


def _clip(c: Emitter, x: Any, /, low: Any, high: Any) -> Any:
    x = as_data(c, x)
    x = scalars.cast(c, x, _dtype(x)) if is_number(x) else x
    bounds = [as_data(c, bound) for bound in (low, high) if bound is not None]
    if not bounds or (dtype := elementwise.common_dtype(x, *bounds)).kind in "cb":
        raise Refusal("calls `clip` with arguments that are not compiled")
    exactness.refuse_floats(c, dtype)
    x = x if _dtype(x) == dtype else elementwise.astype(c, x, dtype)
    x = x if low is None else ufunc(c, np.maximum, x, low)
    return x if high is None else ufunc(c, np.minimum, x, high)


def _part(number: int, c: Emitter, x: Any, /) -> Any:
    if type(x) is Scalar and x.dtype.kind == "c":
        return Scalar(float if x.kind is complex else parts_of(x.dtype)[0].type, (x.parts[number],))
    if type(x) is Array and x.dtype.kind == "c":
        return storing.part_of(c, x, number)
    if number or (is_number(x) and kind_of(x) is bool):
        raise Refusal("takes a part of a real number")
    return as_data(c, x)


def _conjugate(c: Emitter, x: Any, /) -> Any:
    if is_number(x) and kind_of(x) is complex:
        real, imag = as_complex(x)
        return Scalar(complex, (real, -imag))
    if _dtype(x).kind != "c":
        raise Refusal("takes the conjugate of a real number")
    return ufunc(c, np.conjugate, x)


def _vectors(function: Callable[..., Any], c: Emitter, a: Any, b: Any, /) -> Any:
    a, b = as_array(c, a), as_array(c, b)
    if (a.ndim, b.ndim) != (1, 1):
        raise Refusal("takes a product that is compiled for vectors alone")
    return function(c, a, b)


def _vdot(c: Emitter, a: Array, b: Array) -> Any:
    return products.matmul(c, ufunc(c, np.conjugate, a) if a.dtype.kind == "c" else a, b)


def _cross(c: Emitter, a: Any, b: Any, /) -> Any:
    c.frame.stack += (both := c.each(partial(as_array, c), (a, b)))
    lengths = integers.every(*(x.ndim > 0 and integers.equal(x.shape[-1], 3) for x in both))
    if lengths is False or both[0].ndim != both[1].ndim:
        raise Refusal("takes a cross product of unlike arrays, or of vectors whose length is not 3")
    c.check(lengths)
    keys = [(..., n) if both[0].ndim > 1 else n for n in range(3)]
    u, v = c.each(lambda x: c.each(partial(indexing.get, c, x), keys), both)
    pairs = (((n + 1) % 3, (n + 2) % 3) for n in range(3))
    sides = [[ufunc(c, np.multiply, u[m], v[n]) for m, n in (pair, pair[::-1])] for pair in pairs]
    parts = [ufunc(c, np.subtract, *pair) for pair in sides]
    return creation.array(True, c, parts) if is_number(parts[0]) else shaping.stack(c, parts, -1)


def _shape(c: Emitter, x: Any, /) -> tuple[Any, ...]:
    return tuple(map(integer, as_array(c, x).shape))


def length(c: Emitter, x: Any, /) -> Any:
    if type(x := resolved(x)) is Selected:
        return scalars.to_int(c, reduced(c, "sum", x.mask))
    if type(x) is not Array or not x.ndim:
        raise Refusal(f"takes the length of {name_of(x)}")
    return integer(x.shape[0])


def _size(c: Emitter, x: Any, /) -> Any:
    return length(c, x) if type(x) is Selected else integer(as_array(c, x).size)


def only_element(c: Emitter, x: Any) -> Any:
    if is_number(x):
        return x
    c.check(integers.equal((x := as_array(c, x)).size, 1))
    return storing.load(c, x)


def _item(c: Emitter, x: Any, /) -> Any:
    kind = {"b": bool, "f": float, "c": complex}.get(_dtype(x).kind, int)
    return c.call(kind, [only_element(c, x)], {})


def _astype(c: Emitter, x: Any, /, dtype: Any, *, copy: Any = True) -> Any:
    if not c.constant(copy) and as_dtype(c, dtype) == _dtype(x):
        return x
    return elementwise.astype(c, x, as_dtype(c, dtype))


def _astype_function(c: Emitter, x: Any, dtype: Any, /, *, copy: Any = True) -> Any:
    if type(x) not in (Array, Selected):
        raise Refusal(f"calls `astype` on {name_of(x)}")
    return _astype(c, x, dtype, copy=copy)


def _sort(c: Emitter, x: Any, /, axis: Any = -1, kind: Any = None) -> None:
    if type(x := resolved(x)) is Selected:
        x = as_array(c, x)
    delegating.update(c, np.ndarray.sort, x, [x, c.constant(axis), c.constant(kind)], {})


def _spread(function: Callable[..., Any], c: Emitter, x: Any, /, *sizes: Any) -> Any:
    """Let a method take one tuple, or its items."""
    return function(
        c, x, *([sizes] if len(sizes) > 1 or (sizes and is_number(sizes[0])) else sizes)
    )


_SHARED: dict[str, Callable[..., Any]] = {
    "mean": reductions.mean, "var": reductions.variance, "std": _std, "dot": products.dot,
    "clip": _clip, "ravel": shaping.ravel, "swapaxes": shaping.swapaxes,
    "diagonal": shaping.diagonal, "nonzero": _nonzero, "repeat": shaping.repeat,
    # Starting from 0.0 would turn a first element of -0.0 into 0.0.
    "cumsum": partial(_cumulative, "cumsum", operator.add, -0.0),
    "cumprod": partial(_cumulative, "cumprod", operator.mul, 1),
    "searchsorted": searching.searchsorted,
    "trace": lambda c, x, /: reduced(c, "sum", shaping.diagonal(c, x)),
    **{name: partial(_accumulating, name) for name in ("sum", "prod")},
    **{x: partial(_selecting, x) for x in ("max", "min", "any", "all", "argmax", "argmin")},
}  # fmt: skip

METHODS: dict[str, Callable[..., Any]] = _SHARED | composed.METHODS | {
    "copy": creation.copy, "fill": creation.fill, "astype": _astype, "item": _item,
    "sort": _sort, "flatten": shaping.flatten, "conj": _conjugate, "conjugate": _conjugate,
    "reshape": partial(_spread, shaping.reshape), "transpose": partial(_spread, shaping.transpose),
}  # fmt: skip

_ATTRIBUTES: dict[str, Callable[..., Any]] = {
    "shape": _shape, "size": _size, "T": shaping.transpose,
    "mT": lambda c, x: shaping.swapaxes(c, x, -1, -2),
    "ndim": lambda c, x: 1 if type(x) is Selected else as_array(c, x).ndim,
    "dtype": lambda c, x: _dtype(x), "itemsize": lambda c, x: _dtype(x).itemsize,
    "real": partial(_part, 0), "imag": partial(_part, 1),
}  # fmt: skip

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **creation.FUNCTIONS,
    **composed.FUNCTIONS,
    **{getattr(np, name): handler for name, handler in _SHARED.items()},
    **{getattr(np, x): _ATTRIBUTES[x] for x in ("shape", "size", "ndim", "real", "imag")},
    **{
        getattr(np, name): getattr(shaping, name)
        for name in (
            *("transpose", "reshape", "flip", "expand_dims", "diff", "meshgrid", "tile"),
            *("concatenate", "stack", "hstack", "vstack", "column_stack"),
        )
    },
    len: length, np.roll: rolling.roll, np.where: _where, np.linalg.norm: _norm,
    np.amax: _SHARED["max"], np.amin: _SHARED["min"], np.count_nonzero: _count_nonzero,
    np.outer: partial(_vectors, lambda c, a, b: products.outer(c, np.multiply, a, b)),
    np.inner: partial(_vectors, products.matmul), np.vdot: partial(_vectors, _vdot),
    np.histogram: counting.histogram, np.bincount: counting.bincount,
    np.cross: _cross, np.linalg.cross: _cross, np.astype: _astype_function,
    np.flipud: lambda c, x, /: shaping.flip(c, x, 0),
    np.fliplr: lambda c, x, /: shaping.flip(c, x, 1),
}  # fmt: skip

_OF_NUMBERS = (
    "item",
    "tolist",
    "conjugate",
    "conj",
    "astype",
    "copy",
    "round",
    "sum",
    "max",
    "min",
    "any",
    "all",
)
_REDUCING = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}


def ufunc_method(function: np.ufunc, name: str) -> Callable[..., Any] | None:
    if name == "outer" and function.nin == 2:
        return lambda c, a, b, /: products.outer(c, function, a, b)
    if name == "at" and function in (*_REDUCING, np.subtract):
        return partial(indexing.combine_at, function)
    if name == "reduce" and function in _REDUCING:
        return lambda c, x, /, axis=0, *, keepdims=False: reduced(
            c, _REDUCING[function], x, axis, None, keepdims
        )
    return None


def attribute(c: Emitter, x: Any, name: str) -> Any:
    kind = kind_of(x) if is_number(x) else np.ndarray
    if not hasattr(kind, name) and not getattr(x, "is_ours", False):
        return UNBOUND
    is_method = name in METHODS or name in pure_names.METHODS or name == "tolist"
    if is_method and (kind is np.ndarray or name in _OF_NUMBERS):
        return Method(x, name)
    if name in _ATTRIBUTES and (name not in ("T", "mT") or kind is np.ndarray):
        return _ATTRIBUTES[name](c, x)
    raise Refusal(f"uses `{name}` of an array or a number")
