"""Six steps of gradient descent, with `nd.jit` and without. Each returns its loss and parameters.

`xp.value_and_grad(loss)` calls `loss(xp, parameters, *data)` and differentiates by `parameters`.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndfuse._bench.case import Array, Data, Namespace, Program, Suite

suite = Suite(peers=["numpy", "torch", "torch.compile", "jax"], ratios=["torch", "compilers"])

# A long step, so that a wrong gradient shows in the new parameters.
RATE = 0.5


def _step(xp: Namespace, loss: Program, parameters: Sequence[Array], *data: Array) -> Array:
    value, gradients = xp.value_and_grad(loss)(parameters, *data)
    return value, *[x - RATE * g for x, g in zip(parameters, gradients)]  # noqa: B905


def _log_sum_exp(xp: Namespace, x: Array) -> Array:
    top = xp.stop_gradient(xp.max(x, axis=1, keepdims=True))
    return top + xp.log(xp.exp(x - top).sum(axis=1, keepdims=True))


def _network(data: Data, *widths: int) -> Sequence[NDArray[Any]]:
    batch = data.rows(widths[0])
    labels = np.eye(widths[-1], dtype=np.float32)[data.integers(widths[-1], batch)]
    layers = [
        (data.normal(m, n, scale=m**-0.5), data.normal(n, scale=0.1)) for m, n in pairwise(widths)
    ]
    return [data.normal(batch, widths[0]), labels, *(x for layer in layers for x in layer)]


def _cross_entropy(xp: Namespace, parameters: Sequence[Array], x: Array, labels: Array) -> Array:
    for n in range(0, len(parameters) - 2, 2):
        x = xp.maximum(x @ parameters[n] + parameters[n + 1], 0.0)
    logits = x @ parameters[-2] + parameters[-1]
    return ((_log_sum_exp(xp, logits) - logits) * labels).sum(axis=1).mean()


@suite.case(lambda data: _network(data, 64, 32, 10), size=32 * 64)
def tiny_mlp(xp: Namespace, x: Array, labels: Array, *parameters: Array) -> Array:
    return _step(xp, _cross_entropy, parameters, x, labels)


@suite.case(lambda data: _network(data, 784, 256, 128, 10), size=256 * 784)
def classifier(xp: Namespace, x: Array, labels: Array, *parameters: Array) -> Array:
    return _step(xp, _cross_entropy, parameters, x, labels)


def _surprise(xp: Namespace, parameters: Sequence[Array], points: Array) -> Array:
    means, log_scales, logits = parameters
    scaled = (points[:, None, :] - means) * xp.exp(-log_scales)
    log_weights = logits - _log_sum_exp(xp, logits[None, :])
    joint = log_weights - log_scales.sum(axis=1) - 0.5 * (scaled**2).sum(axis=2)
    return -_log_sum_exp(xp, joint).mean()


@suite.case(
    lambda data: [
        data.normal(data.rows(8 * 4), 4),
        *data.normal(2, 8, 4, scale=0.5),
        data.normal(8),
    ],
    size=20_000 * 8 * 4,
)
def mixture(xp: Namespace, points: Array, *parameters: Array) -> Array:
    return _step(xp, _surprise, parameters, points)


def _energy(xp: Namespace, parameters: Sequence[Array], charges: Array) -> Array:
    (positions,) = parameters
    squares = ((positions[:, None, :] - positions[None, :, :]) ** 2).sum(axis=2)
    return (charges[:, None] * charges / xp.sqrt(squares + 0.01)).sum() / len(charges)


@suite.case(
    lambda data: [data.uniform(1, 2, data.side(depth=3)), data.normal(data.side(depth=3), 3)],
    size=1000 * 1000 * 3,
)
def pairwise_forces(xp: Namespace, charges: Array, positions: Array) -> Array:
    return _step(xp, _energy, (positions,), charges)


def _block_error(xp: Namespace, parameters: Sequence[Array], target: Array) -> Array:
    x, gain, bias, weights = parameters
    centred = x - x.mean(axis=-1, keepdims=True)
    normalised = centred / xp.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5)
    y = x + xp.tanh((normalised * gain + bias) @ weights)
    return ((y - target) ** 2).sum() / len(x)


@suite.case(
    lambda data: [
        *data.normal(2, data.rows(128), 128),
        *data.normal(2, 128),
        data.normal(128, 128, scale=128**-0.5),
    ],
    size=2048 * 128,
)
def layer_norm_block(xp: Namespace, target: Array, *parameters: Array) -> Array:
    return _step(xp, _block_error, parameters, target)


def _roughness(xp: Namespace, parameters: Sequence[Array], noisy: Array) -> Array:
    (image,) = parameters
    down, across = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
    return 0.5 * ((image - noisy) ** 2).sum() + 0.1 * xp.sqrt(down**2 + across**2 + 1e-3).sum()


@suite.case(lambda data: [*data.uniform(0, 1, 2, data.side(), data.side())], size=512 * 512)
def total_variation(xp: Namespace, noisy: Array, image: Array) -> Array:
    return _step(xp, _roughness, (image,), noisy)


untraced = Suite(peers=["numpy", "torch"], ratios=["torch"], cases=suite.cases)
traced = replace(suite, cases={name: replace(x, is_traced=True) for name, x in suite.cases.items()})
