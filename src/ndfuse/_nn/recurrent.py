"""LSTMs and GRUs over a sequence. The inputs of all the steps are projected in one product."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import count, takewhile
from typing import NamedTuple

from ndfuse._array.ndarray import NDArray
from ndfuse._core.convert import Operand
from ndfuse._core.scope import composite
from ndfuse._nn import layers
from ndfuse._nn.arguments import check_shape, floats, probability, rounded
from ndfuse._ops.creation.basic import zeros
from ndfuse._ops.elementwise.special import sigmoid
from ndfuse._ops.elementwise.trigonometry import tanh
from ndfuse._ops.manipulation.joining import concat, stack, unstack


class _Cell(NamedTuple):
    """`step` takes the gates' inputs from the sequence and from the hidden state, and the state."""

    name: str
    gates: int
    states: int
    step: Callable[[Sequence[NDArray], Sequence[NDArray], list[NDArray]], list[NDArray]]


def _lstm_step(
    given: Sequence[NDArray], fed: Sequence[NDArray], state: list[NDArray]
) -> list[NDArray]:
    admit, forget, candidate, emit = (x + y for x, y in zip(given, fed, strict=True))
    cell = sigmoid(forget) * state[1] + sigmoid(admit) * tanh(candidate)
    return [sigmoid(emit) * tanh(cell), cell]


def _gru_step(
    given: Sequence[NDArray], fed: Sequence[NDArray], state: list[NDArray]
) -> list[NDArray]:
    reset, update = sigmoid(given[0] + fed[0]), sigmoid(given[1] + fed[1])
    candidate = tanh(given[2] + reset * fed[2])
    return [candidate + update * (state[0] - candidate)]


_LSTM, _GRU = _Cell("lstm", 4, 2, _lstm_step), _Cell("gru", 3, 1, _gru_step)
_KINDS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _suffixes(name: str, weights: Mapping[str, Operand]) -> list[list[str]]:
    """Return how the weights' names end, for each layer and direction."""
    if not isinstance(weights, Mapping):
        raise TypeError(f"{name}: needs weights as a dict by name, got {type(weights).__name__}")
    ends = ("", "_reverse") if "weight_ih_l0_reverse" in weights else ("",)
    numbers = [0, *takewhile(lambda n: f"weight_ih_l{n}" in weights, count(1))]
    suffixes = [[f"_l{n}{end}" for end in ends] for n in numbers]
    kinds = _KINDS if "bias_ih_l0" in weights else _KINDS[:2]
    wanted = [kind + suffix for layer in suffixes for suffix in layer for kind in kinds]
    if set(wanted) != set(weights):
        raise ValueError(f"{name}: needs the weights {wanted}, got {list(weights)}")
    return suffixes


def _one_way(
    cell: _Cell, x: NDArray, state: list[NDArray], weights: Mapping[str, NDArray], suffix: str
) -> tuple[NDArray, list[NDArray]]:
    (steps, batch, inputs), size = x.shape, state[0].shape[-1]
    rows, found = cell.gates * size, [weights.get(kind + suffix) for kind in _KINDS]
    shapes = ((rows, inputs), (rows, size), (rows,), (rows,))
    for kind, weight, shape in zip(_KINDS, found, shapes, strict=True):
        check_shape(weight, shape, cell.name, kind + suffix)
    given = layers.linear(x, weights["weight_ih" + suffix], found[2])
    by_step = unstack(given.reshape(steps, batch, cell.gates, size))
    matrix, outputs = weights["weight_hh" + suffix].T, []
    # Many rows are multiplied sooner by a matrix that need not be transposed at each step.
    matrix = matrix.copy("C") if batch > 1 else matrix
    order = slice(None, None, -1 if suffix.endswith("reverse") else 1)
    for now in by_step[order]:
        fed = state[0] @ matrix
        fed = (fed if found[3] is None else fed + found[3]).reshape(batch, cell.gates, size)
        state = cell.step(unstack(now, axis=1), unstack(fed, axis=1), state)
        outputs.append(state[0])
    return stack(outputs[order]), state


@composite
def _recurrence(
    cell: _Cell,
    input: Operand,
    initial: Sequence[Operand],
    weights: Mapping[str, Operand],
    dropout: float,
    batch_first: bool,
) -> list[NDArray]:
    """Return the output, and then each part of the final state."""
    name, suffixes = cell.name, _suffixes(cell.name, weights)
    (x, *others), dtype = floats(name, input, *initial, *weights.values())
    starts, named = others[: len(initial)], dict(zip(weights, others[len(initial) :], strict=True))
    is_batched = x.ndim == 3
    if x.ndim not in (2, 3) or not x.shape[int(is_batched and batch_first)]:
        raise ValueError(
            f"{name}: needs an input with at least one step, an optional batch axis and features, "
            f"got shape {x.shape}"
        )
    x = x[:, None] if not is_batched else x.swapaxes(0, 1) if batch_first else x
    size = (named["weight_hh_l0"].shape or (0,))[-1]
    shape = (len(suffixes) * len(suffixes[0]), x.shape[1], size)
    for start in starts:
        check_shape(start, shape if is_batched else shape[::2], name, "a state")
    starts = [start.reshape(shape) for start in starts] or [zeros(shape, x.dtype)] * cell.states
    finals: list[list[NDArray]] = []
    for layer in suffixes:
        x, outputs = layers.dropout(x, dropout, bool(finals)), []
        for suffix in layer:
            output, state = _one_way(
                cell, x, [start[len(finals)] for start in starts], named, suffix
            )
            outputs.append(output)
            finals.append(state)
        x = concat(outputs, axis=-1) if len(outputs) > 1 else outputs[0]
    results = [x.swapaxes(0, 1) if is_batched and batch_first else x]
    results += map(stack, zip(*finals, strict=True))
    return [rounded(y if is_batched else y[:, 0], dtype) for y in results]


def lstm(
    input: Operand,
    hx: tuple[Operand, Operand] | None,
    weights: Mapping[str, Operand],
    *,
    dropout: float = 0.0,
    training: bool = False,
    batch_first: bool = False,
) -> tuple[NDArray, tuple[NDArray, NDArray]]:
    """Run an LSTM. Return the last layer's output at every step, and the final `(h, c)`.

    Args:
        input: Its shape is (steps, batch, features). The batch axis is optional.
        hx: The first `(h, c)`, each of shape (layers * directions, batch, size), or None for zeros.
        weights: As in `torch.nn.LSTM.state_dict()`: `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0`,
            `bias_hh_l0`, then `_l1` and so on, and each with `_reverse` if it is bidirectional.
            The biases are optional. The gates' rows are in the order input, forget, cell, output.
        dropout: It applies between layers, in `training`.
        batch_first: The input and the output have the batch axis before the steps.

    >>> weights = {"weight_ih_l0": nd.ones((32, 3)), "weight_hh_l0": nd.ones((32, 8))}
    >>> output, (h, c) = nd.nn.lstm(nd.ones((5, 2, 3)), None, weights)
    >>> output.shape, h.shape
    ((5, 2, 8), (1, 2, 8))
    """
    if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
        raise TypeError(f"lstm: needs hx as a pair (h, c) or None, got {type(hx).__name__}")
    dropout = probability(dropout, "lstm", "dropout") * bool(training)
    output, h, c = _recurrence(_LSTM, input, hx or (), weights, dropout, batch_first)
    return output, (h, c)


def gru(
    input: Operand,
    hx: Operand | None,
    weights: Mapping[str, Operand],
    *,
    dropout: float = 0.0,
    training: bool = False,
    batch_first: bool = False,
) -> tuple[NDArray, NDArray]:
    """Run a GRU. Return the last layer's output at every step, and the final state.

    The arguments are as in `lstm`. The gates' rows are in the order reset, update, new, and the
    reset gate applies after the hidden state's product and bias.

    >>> weights = {"weight_ih_l0": nd.ones((24, 3)), "weight_hh_l0": nd.ones((24, 8))}
    >>> [x.shape for x in nd.nn.gru(nd.ones((5, 2, 3)), None, weights)]
    [(5, 2, 8), (1, 2, 8)]
    """
    dropout = probability(dropout, "gru", "dropout") * bool(training)
    output, h = _recurrence(_GRU, input, () if hx is None else (hx,), weights, dropout, batch_first)
    return output, h
