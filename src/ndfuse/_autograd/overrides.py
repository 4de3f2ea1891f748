"""Overriding derivatives: with zero, or with a function of the user's."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from ndfuse._array.creation import zeros
from ndfuse._array.ndarray import NDArray
from ndfuse._basics.errors import GradientError
from ndfuse._basics.trees import map_leaves
from ndfuse._core.convert import as_array
from ndfuse._core.observe import observed
from ndfuse._core.tape import is_recorded, nodes_of
from ndfuse._ops.casting import copy

R = TypeVar("R")


def _constant(x: Any) -> Any:
    if type(x) is not NDArray:
        return x
    result = copy(x)
    if result._storage.nodes:
        result._storage.nodes = {}
    return result


def stop_gradient(x: R, /) -> R:
    """Return a copy of an array, or of nested arrays, that counts as a constant.

    >>> nd.grad(lambda x: x * nd.stop_gradient(x))(3.0).item()
    3.0
    """
    return map_leaves(_constant, x)  # type: ignore[no-any-return]


def custom_gradient(
    function: Callable[..., tuple[NDArray, Callable[..., Any]]],
) -> Callable[..., NDArray]:
    """Give a function a derivative of your own. It returns its result, and a function for that.

    That second function takes the result's gradient, and returns a gradient, or None, for each
    positional argument. Both see the arguments as constants, so they may use NumPy. There is no
    second derivative.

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
        result, pull_back = as_array(returned[0], name), returned[1]
        if is_recorded(result):
            raise GradientError(
                f"{name}: its result depends on an array that is being differentiated and is not "
                "one of its positional arguments"
            )
        last: list[Any] = [None, None]

        def rule_for(place: int) -> Callable[..., NDArray]:
            def rule(g: NDArray, *_: Any) -> NDArray:
                if last[0] is not g:
                    found = pull_back(g)
                    last[:] = g, found if isinstance(found, tuple | list) else (found,)
                if len(last[1]) != len(args):
                    raise TypeError(f"{name}: needs {len(args)} gradients, got {len(last[1])}")
                found = (
                    zeros((), g.dtype) if last[1][place] is None else as_array(last[1][place], name)
                )
                # How it depends on the arguments is unknown, so differentiating again is an error.
                if is_recorded(*kept):
                    return observed(f"the gradient of {name}", copy(found), kept)
                return found

            return rule

        kept = [copy(x) for x in args if type(x) is NDArray and len(nodes_of(x)) > 1]
        return observed(name, copy(result), args, tuple(map(rule_for, range(len(args)))))

    return wrapped
