"""What all optimisers share: their state, and how a rule is applied to it.

Everything that changes from step to step is an array that is made in the constructor and updated in
place, so a step can be traced. Each parameter's update is under `nd.jit` itself, which makes it one
kernel whatever its size and wherever its state lies.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._autograd.collector import paused
from ndfuse._basics.dtypes import DType, float32, float64, int64, kind_of
from ndfuse._basics.watch import is_tracing, tracing
from ndfuse._core.calls import at_once
from ndfuse._core.convert import as_array_beside
from ndfuse._core.handle import layout_of_array
from ndfuse._core.ownership import outside
from ndfuse._core.scope import composite
from ndfuse._core.write import check_writable
from ndfuse._evaluation import evaluate
from ndfuse._jit.function import jit
from ndfuse._ops.creation.basic import zeros
from ndfuse._ops.creation.like_functions import zeros_like
from ndfuse._ops.data_types.casting import astype
from ndfuse._optim import checks
from ndfuse._optim.rules import Rule
from ndfuse._sparse.array import SparseArray


def _working_dtype(parameter: NDArray) -> DType:
    """Return at least float32, since squared gradients underflow in half precision."""
    return float64 if parameter.dtype == float64 else float32


def _zeros_for(parameter: NDArray) -> NDArray:
    state = zeros_like(parameter, dtype=_working_dtype(parameter))
    state.detach()
    return state


def _new_values(rule: Rule, x: NDArray, *others: NDArray) -> Sequence[NDArray]:
    dtype = _working_dtype(x)
    return rule.applied(*(astype(item, dtype, copy=False) for item in (x, *others)))


def _update(rule: Rule, x: NDArray, gradient: NDArray, *others: NDArray) -> None:
    found = _new_values(rule, x, gradient, *others)
    for destination, value in zip((x, *others), found, strict=False):
        destination[...] = value


def _update_rows(
    rule: Rule, arrays: Sequence[NDArray], gradient: SparseArray, factors: Sequence[NDArray]
) -> None:
    rows = gradient.indices
    x, *state = (array[rows] for array in arrays)
    found = _new_values(rule, x, gradient.data, *state, *factors)
    if not is_tracing():
        evaluate(found)
    for destination, value in zip(arrays, found, strict=True):
        destination[rows] = value


def _checked_rate(rate: Any) -> Any:
    return np.float64(checks.number(rate.item(), "lr", "lr"))


class Optimizer:
    """The base of `SGD`, `Adam` and `AdamW`."""

    # With slots, assigning to a setting that cannot change is an error, and is not just ignored.
    __slots__ = ("_parameters", "_rate", "_rule", "_states", "_steps", "_structure", "_updates")

    # What `nd.jit` guards when a region uses an optimiser.
    _traced_state = ("_parameters", "_states")

    def __init__(self, parameters: Any, lr: float, rule: Rule) -> None:
        self._structure, self._parameters = checks.parameters_of(parameters, type(self).__name__)
        self._rule = rule
        with outside():
            device = self._parameters[0].device
            self._rate, self._steps = (zeros((), x, device=device) for x in (float64, int64))
            self._states = tuple(tuple(_zeros_for(x) for _ in rule.names) for x in self._parameters)
        self.lr = lr
        self._jit_updates()

    def _jit_updates(self) -> None:
        self._updates = tuple(jit(partial(_update, self._rule)) for _ in self._parameters)

    def __getstate__(self) -> tuple[dict[str, Any] | None, dict[str, Any]]:
        """Leave out whatever pickle would store under the name of a private module."""
        state: Any = super().__getstate__()
        attributes, slots = state
        del slots["_updates"]
        slots["_structure"] = checks.without_own_types(self._structure)
        return attributes, slots

    def __setstate__(self, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        attributes, slots = state
        if attributes:
            vars(self).update(attributes)
        for name, value in slots.items():
            setattr(self, name, value)
        self._jit_updates()

    @property
    def parameters(self) -> tuple[NDArray, ...]:
        """The arrays that it updates, in the order in which they were given."""
        return self._parameters

    @property
    def steps(self) -> NDArray:
        """How many steps it has taken, as a 0-d array."""
        return self._steps.copy()

    @property
    def lr(self) -> Any:
        """The learning rate. Changing it retraces nothing. Under `nd.jit` it is a 0-d array."""
        return self._rate.copy() if is_tracing() else self._rate.item()

    @lr.setter
    def lr(self, lr: float | NDArray) -> None:
        if type(lr) is NDArray and not lr.shape:
            self._rate[...] = at_once("lr", _checked_rate, lr)
        else:
            self._rate[...] = checks.number(lr, "lr", type(self).__name__)

    @property
    def parameter_count(self) -> int:
        """The number of elements in all the parameters."""
        return sum(x.size for x in self._parameters)

    @property
    def state_size(self) -> int:
        """The number of elements that `set_state_view` needs."""
        return len(self._rule.names) * self.parameter_count

    @composite
    def step(self, gradients: Any = None) -> None:
        """Update the parameters in place.

        Args:
            gradients: Nested as the parameters are. The default is each one's attached `gradient`.
                A sparse gradient updates only the rows that it stores.

        >>> x = nd.asarray([1.0, 2.0])
        >>> nd.optim.SGD(x, lr=0.5).step(nd.asarray([2.0, 2.0]))
        >>> x.tolist()
        [0.0, 1.0]
        """
        with paused(self._parameters):
            if gradients is None:
                given = list(map(checks.attached_gradient, self._parameters))
            else:
                given = checks.matched(self._structure, gradients)
            given = list(map(checks.gradient_for, self._parameters, given))
            states = self._states
            if is_tracing():
                states = tuple(tuple(map(tracing.get().piece, state)) for state in states)
            else:
                # Evaluate the gradients together and first: they share most of their work, and
                # they read the parameters that are about to be overwritten.
                evaluate([x for x in given if type(x) is NDArray])
            self._steps += 1
            factors = self._rule.factors(self._rate, self._steps)
            for x, gradient, state, update in zip(
                self._parameters, given, states, self._updates, strict=True
            ):
                if type(gradient) is SparseArray:
                    _update_rows(self._rule, (x, *state), gradient, factors)
                else:
                    update(x, gradient, *state, *factors)

    @composite
    def set_state_view(self, flat: NDArray, order: str = "C", *, initialize: bool = True) -> None:
        """Keep the state in views of `flat`, a vector of `state_size` elements, from now on.

        It holds the first kind of state for each parameter in turn, and then the second.

        Args:
            order: `"C"` or `"F"`: how each parameter's state lies in its stretch.
            initialize: Copy the state so far into `flat`. Otherwise go on from what it holds.

        >>> optimizer = nd.optim.SGD(nd.zeros((2, 2)), lr=0.1, momentum=0.9)
        >>> flat = nd.empty(optimizer.state_size)
        >>> optimizer.set_state_view(flat, "F")
        >>> optimizer.step(nd.asarray([[1.0, 2.0], [3.0, 4.0]]))
        >>> flat.tolist()
        [1.0, 3.0, 2.0, 4.0]
        """
        name, size = "set_state_view", self.state_size
        dtype = np.result_type(*map(_working_dtype, self._parameters))
        if type(flat) is not NDArray or flat.dtype not in (dtype, float64):
            got = flat.dtype if type(flat) is NDArray else type(flat).__name__
            raise TypeError(f"{name}: needs an NDArray of {dtype}, got {got}")
        if flat.shape not in ((size,), (1, size)):
            raise ValueError(f"{name}: needs a vector of {size} elements, got shape {flat.shape}")
        if order not in ("C", "F", "c", "f"):
            raise ValueError(f"{name}: needs order 'C' or 'F', got {order!r}")
        check_writable(flat, name)
        vector, start = flat[0] if flat.ndim == 2 else flat, 0
        views: list[list[NDArray]] = [[] for _ in self._parameters]
        for _ in self._rule.names:
            for x, state in zip(self._parameters, views, strict=True):
                state.append(vector[start : start + x.size].reshape(x.shape, order=order))
                start += x.size
        # Copies, since the state may lie in `flat` already.
        saved = self.state_dict() if initialize else None
        self._states = tuple(map(tuple, views))
        if saved:
            self.load_state_dict(saved)

    def _arrays(self) -> dict[str, NDArray]:
        found = {"steps": self._steps, "lr": self._rate}
        for kind, name in enumerate(self._rule.names):
            found |= {f"{name}.{n}": state[kind] for n, state in enumerate(self._states)}
        return found

    def state_dict(self) -> dict[str, NDArray]:
        """Return a copy of the state, which `nd.save` takes. The parameters are not part of it.

        >>> list(nd.optim.Adam([nd.ones(2)]).state_dict())
        ['steps', 'lr', 'mean.0', 'variance.0']
        """
        return {name: x.copy() for name, x in self._arrays().items()}

    @composite
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` returned. If that does not fit, nothing changes.

        >>> optimizer = nd.optim.SGD(nd.ones(2), lr=0.5)
        >>> optimizer.load_state_dict({"steps": 7, "lr": 0.25})
        >>> optimizer.steps.item(), optimizer.lr
        (7, 0.25)
        """
        name, arrays = "load_state_dict", self._arrays()
        if not isinstance(state, Mapping):
            raise TypeError(f"{name}: needs a dict of arrays, got {type(state).__name__}")
        if odd := sorted(map(str, arrays.keys() ^ state.keys())):
            fault = "lacks" if odd[0] in arrays else "has"
            raise ValueError(f"{name}: needs this optimiser's state, got one that {fault} {odd[0]}")
        given = {key: as_array_beside(x, state[key], name) for key, x in arrays.items()}
        for key, x in arrays.items():
            found = given[key]
            # Some file formats have no 0-d arrays.
            fits = found.shape == x.shape or (not x.shape and found.shape == (1,))
            if not fits or kind_of(found.dtype) != x.dtype.kind:
                wanted, got = layout_of_array(x), layout_of_array(found)
                raise ValueError(f"{name}: needs {wanted} for {key}, got {got}")
        for key in ("steps", "lr"):
            checks.number(given[key].item(), key, name)
        for key, x in arrays.items():
            x[...] = given[key]
