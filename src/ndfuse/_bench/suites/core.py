"""Ten well-known programs, each at three sizes."""

import math

import numpy as np

from ndfuse._bench.case import Array, Namespace, Suite

suite = Suite(sizes=(100_000, 1_000_003, 16_000_000))

INTERIOR = np.s_[1:-1, 1:-1]


@suite.case(lambda data: [data.normal(data.size)])
def gelu(xp: Namespace, x: Array) -> Array:
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@suite.case(
    lambda data: [*data.normal(3, data.size), data.uniform(0.1, 1, data.size)],
)
def adam(xp: Namespace, weights: Array, gradient: Array, mean: Array, variance: Array) -> Array:
    rate, beta1, beta2, step = 0.01, 0.9, 0.999, 10
    mean = beta1 * mean + (1 - beta1) * gradient
    variance = beta2 * variance + (1 - beta2) * gradient**2
    update = mean / (1 - beta1**step) / (xp.sqrt(variance / (1 - beta2**step)) + 1e-8)
    return weights - rate * update, mean, variance


@suite.case(lambda data: [data.normal(data.rows(1000), 1000)])
def softmax(xp: Namespace, x: Array) -> Array:
    exponentials = xp.exp(x - xp.max(x, axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


@suite.case(lambda data: [data.normal(data.rows(768), 768), *data.normal(2, 768)])
def layer_norm(xp: Namespace, x: Array, gain: Array, bias: Array) -> Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred**2).mean(axis=-1, keepdims=True)
    return centred / xp.sqrt(variance + 1e-5) * gain + bias


@suite.case(lambda data: [*data.uniform(-1.5, 1.5, 4, data.size)], dtype=np.float64)
def haversine(xp: Namespace, north1: Array, east1: Array, north2: Array, east2: Array) -> Array:
    across = xp.cos(north1) * xp.cos(north2) * xp.sin((east2 - east1) / 2) ** 2
    return 2 * 6371.0 * xp.arcsin(xp.sqrt(xp.sin((north2 - north1) / 2) ** 2 + across))


@suite.case(lambda data: [data.uniform(0, 1, data.side(), data.side())])
def jacobi(xp: Namespace, grid: Array) -> Array:
    for _ in range(4):
        around = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
        grid = xp.assign(grid, INTERIOR, 0.25 * around)
    return grid


@suite.case(lambda data: [data.normal(data.rows(16 * 8), 8), data.normal(16, 8)])
def kmeans_distances(xp: Namespace, points: Array, centres: Array) -> Array:
    return ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)


@suite.case(lambda data: [data.uniform(-1, 3, data.rows(200), 200)])
def standardise(xp: Namespace, x: Array) -> Array:
    return (x - x.mean(axis=0)) / xp.std(x, axis=0)


@suite.case(lambda data: [*data.uniform(50, 150, 2, data.size), data.uniform(0.25, 5, data.size)])
def black_scholes(xp: Namespace, spot: Array, strike: Array, years: Array) -> Array:
    def normal_cdf(x: Array) -> Array:
        return 0.5 * (1 + xp.erf(x / math.sqrt(2)))

    rate, volatility = 0.02, 0.3
    spread = volatility * xp.sqrt(years)
    d1 = (xp.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    discounted = strike * xp.exp(-rate * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    return call, call - spot + discounted


@suite.case(
    lambda data: [data.normal(data.side(depth=3), 3), data.uniform(1, 2, data.side(depth=3))]
)
def nbody(xp: Namespace, positions: Array, masses: Array) -> Array:
    offsets = positions[None, :, :] - positions[:, None, :]
    squares = (offsets**2).sum(axis=2) + 0.01
    pull = masses[None, :] / (squares * xp.sqrt(squares))
    return (offsets * pull[:, :, None]).sum(axis=1)
