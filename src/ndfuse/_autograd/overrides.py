"""Overriding derivatives: with zero, or with a function of the user's."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from ndfuse._array.ndarray import NDArray
from ndfuse._autograd.backward import conjugated
from ndfuse._basics.errors import GradientError
from ndfuse._basics.layout import Shape
from ndfuse._basics.trees import map_leaves
from ndfuse._core.convert import as_array_beside
from ndfuse._core.observe import observed
from ndfuse._core.tape import is_recorded, unrecorded
from ndfuse._graph.operations import keeps
from ndfuse._ops.data_types.casting import copy

R = TypeVar("R")


def _constant(x: Any) -> Any:
    return unrecorded(copy(x)) if type(x) is NDArray else x


def stop_gradient(x: R, /) -> R:
    """Return a copy of an array, or of nested arrays, that counts as a constant.

    >>> nd.grad(lambda x: x * nd.stop_gradient(x))(3.0).item()
    3.0
    """
    return map_leaves(_constant, x)  # type: ignore[no-any-return]


def _spreads_to(shape: Shape, wider: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(wider), strict=False)
    return len(shape) <= len(wider) and all(n in (1, m) for n, m in pairs)


def custom_gradient(
    function: Callable[..., tuple[NDArray, Callable[..., Any]]],
) -> Callable[..., NDArray]:
    """Give a function a custom derivative. It must return `(result, gradient_function)`.

    The gradient function takes the result's gradient, and returns a gradient, or None, for each
    positional argument. Both functions see the arguments as constants, so they may use NumPy. There
    is no second derivative.

    >>> @nd.custom_gradient
    ... def round_through(x):
    ...     return nd.round(x), lambda g: g
    >>> nd.grad(lambda x: 5 * round_through(x))(0.3).item()
    5.0
    """
    name = getattr(function, "__name__", "custom_gradient")

    @wraps(function)
    def wrapped(*args: Any, **keywords: Any) -> NDArray:
        returned = function(*map(_constant, args), **keywords)
        if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
            raise TypeError(
                f"{name}: needs to return (result, gradient function), got {returned!r:.80}"
            )
        result, pull_back = as_array_beside(args, returned[0], name), returned[1]
        if is_recorded(result):
            raise GradientError(
                f"{name}: its result depends on an array that is being differentiated and is not "
                "one of its positional arguments"
            )

        def checked(found: Any, x: Any, arrays: list[Any]) -> NDArray | None:
            if found is None or type(x) is not NDArray:
                return None
            g = as_array_beside(x, found, name)
            if g.ndim and not _spreads_to(x.shape, g.shape):
                raise ValueError(f"{name}: needs a gradient of shape {x.shape}, got {g.shape}")
            g = _constant(conjugated(g))
            # How it depends on the arguments is unknown, so differentiating again is an error.
            return observed(f"the gradient of {name}", g, arrays)

        @keeps(0, ...)
        def rule(g: NDArray, _y: Any, *given: Any) -> tuple[NDArray | None, ...]:
            found = pull_back(_constant(conjugated(g)))
            found = found if isinstance(found, tuple | list) else (found,)
            if len(found) != len(given):
                raise TypeError(f"{name}: needs {len(given)} gradients, got {len(found)}")
            return tuple(checked(a, x, [g, *given]) for a, x in zip(found, given, strict=True))

        return observed(name, copy(result), args, (rule,) * len(args))

    return wrapped
