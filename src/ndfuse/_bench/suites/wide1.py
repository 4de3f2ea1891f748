"""The first batch of wider programs: elementwise work, reductions, views and matmul."""

import math

import numpy as np

from ndfuse._bench.case import Array, Namespace, Suite

suite = Suite()

INTERIOR = np.s_[1:-1, 1:-1]


@suite.case(lambda data: [data.uniform(0, 9, data.rows(37), 37)], size=3_700_000, dtype=np.float64)
def skewness_kurtosis(xp: Namespace, samples: Array) -> Array:
    scores = (samples - samples.mean(axis=0)) / xp.std(samples, axis=0)
    return (scores**3).mean(axis=0), (scores**4).mean(axis=0) - 3


@suite.case(
    lambda data: [data.normal(data.rows(501)), data.uniform(-4, 4, 501)],
    size=5_000_000,
    dtype=np.float64,
)
def kernel_density(xp: Namespace, samples: Array, grid: Array) -> Array:
    bandwidth = 0.2
    scaled = (grid[:, None] - samples[None, :]) / bandwidth
    return xp.exp(-0.5 * scaled**2).mean(axis=1) / (bandwidth * math.sqrt(2 * math.pi))


@suite.case(
    lambda data: [*data.normal(2, data.side(), data.side())], size=251_001, dtype=np.float64
)
def wave_equation(xp: Namespace, now: Array, before: Array) -> Array:
    for _ in range(10):
        centre = now[1:-1, 1:-1]
        laplacian = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * centre
        after = 2 * centre - before[1:-1, 1:-1] + 0.2 * laplacian
        now, before = xp.assign(before, INTERIOR, after), now
    return now, before


@suite.case(
    lambda data: [data.uniform(0, 30, data.side(depth=3), 3)], size=3_000_000, dtype=np.float64
)
def lennard_jones(xp: Namespace, positions: Array) -> Array:
    offsets = positions[:, None] - positions
    offsets = offsets - 30.0 * xp.round(offsets / 30.0)
    squares = xp.sum(offsets * offsets, axis=-1)
    near = (squares > 0) & (squares < 9.0)
    sixth = (1 / xp.maximum(squares, 0.8)) ** 3
    return 0.5 * xp.sum(xp.where(near, 4 * (sixth**2 - sixth), 0.0))


@suite.case(lambda data: [data.normal(data.size)], size=10_000_019, dtype=np.float64)
def monte_carlo_option(xp: Namespace, draws: Array) -> Array:
    final = 100 * xp.exp(0.05 - 0.5 * 0.2**2 + 0.2 * draws)
    payoff = math.exp(-0.05) * xp.maximum(final - 105, 0.0)
    return payoff.mean(), xp.std(payoff) / math.sqrt(draws.shape[0])


@suite.case(
    lambda data: [data.integers(256, data.side(depth=3), data.side(depth=3), 3, dtype=np.uint8)],
    size=6_220_800,
    ties=0.01,
)
def greyscale_gamma(xp: Namespace, photo: Array) -> Array:
    scaled = xp.astype(photo, xp.float32) / 255
    grey = 0.299 * scaled[..., 0] + 0.587 * scaled[..., 1] + 0.114 * scaled[..., 2]
    return xp.astype(xp.clip(255 * grey ** (1 / 2.2), 0, 255), xp.uint8)


@suite.case(lambda data: [data.uniform(0, 1, data.side(), data.side() + 3)], size=4_000_000)
def sobel(xp: Namespace, image: Array) -> Array:
    down = image[:-2] + 2 * image[1:-1] + image[2:]
    across = image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:]
    return xp.hypot(down[:, 2:] - down[:, :-2], across[2:] - across[:-2])


@suite.case(lambda data: [data.normal(data.size + 15), data.normal(15)], size=480_000)
def fir_filter(xp: Namespace, signal: Array, taps: Array) -> Array:
    length = signal.shape[0] - taps.shape[0] + 1
    filtered = xp.zeros(length, dtype=signal.dtype)
    for delay in range(taps.shape[0]):
        filtered += taps[delay] * signal[delay : delay + length]
    return filtered


@suite.case(
    lambda data: [data.normal(data.rows(24 * 28 * 28), 24, 28, 28), *data.normal(2, 24, 1, 1)],
    size=2_400_000,
)
def batch_norm_relu(xp: Namespace, x: Array, gain: Array, bias: Array) -> Array:
    mean = x.mean(axis=(0, 2, 3), keepdims=True)
    variance = xp.var(x, axis=(0, 2, 3), keepdims=True)
    return xp.maximum(gain * (x - mean) / xp.sqrt(variance + 1e-5) + bias, 0)


@suite.case(
    lambda data: [
        data.normal(data.rows(50), 50),
        data.integers(2, data.rows(50), dtype=np.float64),
        data.normal(50, scale=0.1),
    ],
    size=1_000_000,
    dtype=np.float64,
)
def logistic_regression(xp: Namespace, features: Array, labels: Array, weights: Array) -> Array:
    for _ in range(5):
        chance = 1 / (1 + xp.exp(-(features @ weights)))
        weights = weights - 0.5 * (features.T @ (chance - labels)) / labels.shape[0]
    return weights, -xp.mean(labels * xp.log(chance) + (1 - labels) * xp.log(1 - chance))


@suite.case(lambda data: [*data.normal(3, 8, data.side(depth=8), 64)], size=1_180_000)
def attention(xp: Namespace, queries: Array, keys: Array, values: Array) -> Array:
    position = xp.arange(queries.shape[1])
    scores = queries @ keys.mT / math.sqrt(queries.shape[-1])
    scores = xp.where(position[:, None] >= position[None, :], scores, -1e9)
    weights = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ values


@suite.case(lambda data: [*data.uniform(-9, 9, 3, data.size)], size=10_007, dtype=np.float64)
def lorenz_ensemble(xp: Namespace, x: Array, y: Array, z: Array) -> Array:
    step = 0.005
    for _ in range(8):
        dx, dy, dz = 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z
        x, y, z = x + step * dx, y + step * dy, z + step * dz
    return x, y, z
