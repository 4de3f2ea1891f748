"""Gradients of functions. Arguments are copied first, so a function may write to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._autograd.backward import backward, conjugated
from ndfuse._basics.dtypes import kind_of
from ndfuse._basics.trees import flatten, unflatten
from ndfuse._basics.watch import is_tracing, set_watching
from ndfuse._core.convert import as_array_beside, small_on
from ndfuse._core.handle import is_plain, is_whole, layout_of_array, storage_of
from ndfuse._core.ownership import with_owner_of
from ndfuse._core.tape import Tape, TapeNode, forget, frozen, is_recorded, nodes_of
from ndfuse._ops.creation.basic import eye, zeros
from ndfuse._ops.data_types.casting import copy
from ndfuse._ops.manipulation.joining import stack

P = ParamSpec("P")


def _differentiable(x: Any, others: list[Any], name: str) -> NDArray:
    array = as_array_beside(others, x, name)
    if array.dtype.kind in "biu":
        raise TypeError(
            f"{name}: needs floating-point arguments to differentiate, got {array.dtype}"
        )
    return array


def _private(x: NDArray) -> NDArray:
    """Return a copy of an argument. A trace writes to no memory, so it may skip the copy."""
    is_free = is_tracing() and is_whole(x) and not is_recorded(x)
    return with_owner_of(x, frozen(x)) if is_free and layout_of_array(x).is_dense else copy(x)


class _Recording:
    """One run of a function on a tape, with respect to the arrays in `primals`."""

    def __init__(
        self, name: str, function: Callable[..., Any], primals: Any, has_aux: bool
    ) -> None:
        leaves: list[Any] = []
        self.aux: Any
        self.structure = flatten(primals, leaves)
        tape = Tape()
        self.primals = [_differentiable(x, leaves, name) for x in leaves]
        given = list(map(_private, self.primals))
        self.sources = [TapeNode(layout_of_array(x)) for x in given]
        for x, source in zip(given, self.sources, strict=True):
            storage = storage_of(x)
            storage.nodes = {**storage.nodes, tape: source} if storage.nodes else {tape: source}
        tape.is_active = True
        try:
            set_watching(tape, True)
            returned = function(unflatten(self.structure, iter(given)))
            if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
                raise TypeError(
                    f"{name}: with has_aux, needs a function that returns (value, aux), "
                    f"got {type(returned).__name__}"
                )
            self.output, self.aux = returned if has_aux else (returned, None)
            outputs: list[Any] = []
            self.output_structure = flatten(self.output, outputs)
            self.outputs = [as_array_beside(given, x, name) for x in outputs]
            self.nodes = [nodes_of(x).get(tape) for x in self.outputs]
        finally:
            tape.is_active = False
            set_watching(tape, False)

    def pull_back(self, seeds: Sequence[NDArray | None], is_last: bool = False) -> list[NDArray]:
        """Return a gradient, with memory of its own, for each of the flattened primals."""
        pairs = zip(self.nodes, seeds, strict=True)
        found = backward([(node, g) for node, g in pairs if node and g is not None], is_last)
        # Two arrays that are not views never share a storage, so comparing identities finds
        # aliases.
        taken = set(map(id, seeds))
        gradients = []
        for x, source in zip(self.primals, self.sources, strict=True):
            if source in found:
                g = conjugated(found[source].value())
            else:
                g = zeros(source.layout.shape, source.layout.dtype, device=x.device)
            if g.is_view or id(g) in taken:
                g = copy(g)
            taken.add(id(g))
            gradients.append(g if is_plain(x) else with_owner_of(x, g))
        return gradients

    def rebuilt(self, leaves: Sequence[Any]) -> Any:
        return unflatten(self.structure, iter(leaves))


def _record(
    name: str,
    function: Callable[..., Any],
    argnums: int | Sequence[int],
    args: Sequence[Any],
    keywords: dict[str, Any],
    has_aux: bool,
) -> _Recording:
    if type(argnums) is int and 0 <= argnums < len(args):
        before, after = args[:argnums], args[argnums + 1 :]
        return _Recording(
            name, lambda x: function(*before, x, *after, **keywords), args[argnums], has_aux
        )
    places = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= n < len(args) for n in places) or len(
        {n % len(args) for n in places}
    ) != len(places):
        raise ValueError(
            f"{name}: needs argnums to be distinct positions among {len(args)} positional "
            f"arguments, got {argnums}"
        )

    def of_primals(primals: Any) -> Any:
        given = list(args)
        for place, primal in zip(
            places, [primals] if isinstance(argnums, int) else primals, strict=True
        ):
            given[place] = primal
        return function(*given, **keywords)

    primals = args[argnums] if isinstance(argnums, int) else tuple(args[n] for n in places)
    return _Recording(name, of_primals, primals, has_aux)


def value_and_grad(
    function: Callable[P, Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[P, tuple[Any, Any]]:
    """Return a function that gives the value of `function`, a real number, and its gradient.

    Args:
        argnums: The position of the argument to differentiate by, or several. Each may be an array,
            or nested lists, tuples and dicts of arrays; its gradient has the same structure.
        has_aux: The function returns `(value, aux)`, which is passed on in place of the value.

    >>> value, gradient = nd.value_and_grad(lambda x: (x * x).sum())(nd.asarray([1.0, 3.0]))
    >>> value.item(), gradient.tolist()
    (10.0, [2.0, 6.0])
    """

    @wraps(function)
    def differentiated(*args: P.args, **keywords: P.kwargs) -> tuple[Any, Any]:
        run = _record("grad", function, argnums, args, keywords, has_aux)
        value = run.outputs[0] if run.output_structure is None else None
        if value is None or value.size != 1 or kind_of(value.dtype) != "f":
            shown = type(run.output).__name__ if value is None else layout_of_array(value)
            raise TypeError(
                f"grad: needs a function that returns one real number, got {shown}; "
                "sum it, or use nd.jacobian or nd.vjp"
            )
        seed = small_on(value.device, np.array(1, value.dtype, ndmin=value.ndim))
        gradients = run.pull_back([seed], is_last=True)
        return (value, run.aux) if has_aux else value, run.rebuilt(gradients)

    return differentiated


def grad(
    function: Callable[P, Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[P, Any]:
    """Return a function that gives the gradient of `function`, as `value_and_grad` does.

    With `has_aux` it gives `(gradient, aux)`.

    >>> nd.grad(nd.grad(lambda x: x**3))(2.0).item()
    12.0
    """
    both = value_and_grad(function, argnums, has_aux=has_aux)

    @wraps(function)
    def differentiated(*args: P.args, **keywords: P.kwargs) -> Any:
        value, gradient = both(*args, **keywords)
        return (gradient, value[1]) if has_aux else gradient

    return differentiated


def vjp(function: Callable[..., Any], /, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `function(*primals)`, and a function from its gradient to the primals' gradients.

    With `has_aux`, the function's `aux` comes third.

    >>> y, pull_back = nd.vjp(nd.square, nd.asarray([1.0, 3.0]))
    >>> pull_back(nd.asarray([1.0, 10.0]))[0].tolist()
    [2.0, 60.0]
    """
    run = _Recording("vjp", lambda given: function(*given), primals, has_aux)

    def pull_back(cotangent: Any) -> Any:
        leaves: list[Any] = [cotangent]
        if (
            run.output_structure is not None
            and flatten(cotangent, leaves := []) != run.output_structure
        ):
            raise ValueError("vjp: needs a gradient with the structure of the function's result")
        seeds = [as_array_beside(run.outputs, x, "vjp") for x in leaves]
        for seed, output in zip(seeds, run.outputs, strict=True):
            if seed.shape != output.shape:
                raise ValueError(f"vjp: needs a gradient of shape {output.shape}, got {seed.shape}")
        return run.rebuilt(run.pull_back(seeds))

    return (run.output, pull_back, run.aux) if has_aux else (run.output, pull_back)


def jacobian(function: Callable[P, Any], argnums: int | Sequence[int] = 0) -> Callable[P, Any]:
    """Return a function that gives the derivative of every output by every input.

    Each block has the output's shape followed by the input's. It takes one backward pass for each
    element of the output.

    >>> nd.jacobian(lambda x: x * x[0])(nd.asarray([2.0, 5.0])).tolist()
    [[4.0, 0.0], [5.0, 2.0]]
    """

    @wraps(function)
    def differentiated(*args: P.args, **keywords: P.kwargs) -> Any:
        run = _record("jacobian", function, argnums, args, keywords, has_aux=False)
        blocks = []
        for n, output in enumerate(run.outputs):
            if kind_of(output.dtype) != "f":
                raise TypeError(f"jacobian: needs real floating-point outputs, got {output.dtype}")
            seeds: list[NDArray | None] = [None] * len(run.outputs)
            rows = []
            for k in range(output.size):
                seeds[n] = eye(1, output.size, k, output.dtype, device=output.device).reshape(
                    output.shape
                )
                rows.append(run.pull_back(seeds))
            columns = [
                stack([row[m] for row in rows]).reshape(output.shape + source.layout.shape)
                if rows
                else zeros(
                    output.shape + source.layout.shape, source.layout.dtype, device=output.device
                )
                for m, source in enumerate(run.sources)
            ]
            blocks.append(run.rebuilt(columns))
        forget(run.nodes)
        return unflatten(run.output_structure, iter(blocks))

    return differentiated


def hessian(function: Callable[P, Any], argnums: int | Sequence[int] = 0) -> Callable[P, Any]:
    """Return a function that gives the second derivatives of a real number.

    >>> nd.hessian(lambda x: x[0] ** 2 * x[1])(nd.asarray([1.0, 2.0])).tolist()
    [[4.0, 2.0], [2.0, 0.0]]
    """
    return jacobian(grad(function, argnums), argnums)
