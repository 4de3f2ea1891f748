"""The third batch of wider programs, which also scan, sort, gather, roll and join."""

import math

import numpy as np

from ndfuse._bench.case import Array, Namespace, Suite

suite = Suite()


@suite.case(
    lambda data: [data.normal(1001), data.integers(1001, data.rows(1001), 1001)],
    size=2_002_000,
    dtype=np.float64,
)
def bootstrap(xp: Namespace, sample: Array, draws: Array) -> Array:
    resampled = xp.take(sample, draws.reshape(-1), axis=0).reshape(draws.shape)
    scores = xp.sort(resampled.mean(axis=1) / xp.std(resampled, axis=1))
    tail = scores.shape[0] // 40
    return scores[tail], scores[-1 - tail]


@suite.case(
    lambda data: [data.uniform(0, 9, data.rows(101), 101)], size=1_010_000, dtype=np.float64
)
def gini_coefficient(xp: Namespace, incomes: Array) -> Array:
    running = xp.cumsum(xp.sort(incomes, axis=1), axis=1)
    count = incomes.shape[1]
    return (count + 1 - 2 * running.sum(axis=1) / running[:, -1]) / count


@suite.case(
    lambda data: [*data.uniform(0, 0.5, 2, data.side(), data.side())], size=65_536, dtype=np.float64
)
def reaction_diffusion(xp: Namespace, u: Array, v: Array) -> Array:
    def laplacian(x: Array) -> Array:
        rows = xp.roll(x, 1, axis=0) + xp.roll(x, -1, axis=0)
        return rows + xp.roll(x, 1, axis=1) + xp.roll(x, -1, axis=1) - 4 * x

    for _ in range(4):
        reaction = u * v * v
        u = u + 0.16 * laplacian(u) - reaction + 0.035 * (1 - u)
        v = v + 0.08 * laplacian(v) + reaction - 0.1 * v
    return u, v


@suite.case(
    lambda data: [data.integers(2, data.side(), data.side(), dtype=np.int8)], size=16_008_001
)
def ising_energy(xp: Namespace, bits: Array) -> Array:
    spins = 2 * bits - 1
    bonds = spins * (xp.roll(spins, 1, axis=0) + xp.roll(spins, 1, axis=1))
    return -bonds.sum(), spins.sum()


@suite.case(lambda data: [*data.normal(2, data.rows(3), 3)], size=900_003, dtype=np.float64)
def lorentz_force(xp: Namespace, velocity: Array, field: Array) -> Array:
    x = velocity[:, 1] * field[:, 2] - velocity[:, 2] * field[:, 1]
    y = velocity[:, 2] * field[:, 0] - velocity[:, 0] * field[:, 2]
    z = velocity[:, 0] * field[:, 1] - velocity[:, 1] * field[:, 0]
    pushed = velocity + 0.01 * xp.stack([x, y, z], axis=1)
    return pushed, 0.5 * (pushed**2).sum()


@suite.case(lambda data: [data.normal(data.rows(252), 252)], size=5_040_000, dtype=np.float64)
def asian_barrier_option(xp: Namespace, draws: Array) -> Array:
    step = 1 / 252
    paths = 100 * xp.exp(xp.cumsum(0.03 * step + 0.2 * math.sqrt(step) * draws, axis=1))
    payoff = xp.maximum(paths.mean(axis=1) - 100, 0.0)
    return xp.where(xp.any(paths < 80, axis=1), 0.0, payoff).mean()


@suite.case(lambda data: [data.uniform(-5, 5, data.size + 20)], size=100_003, dtype=np.float64)
def bollinger_bands(xp: Namespace, prices: Array) -> Array:
    def moving_mean(x: Array) -> Array:
        running = xp.concatenate([xp.zeros(1, dtype=x.dtype), xp.cumsum(x, axis=0)])
        return (running[20:] - running[:-20]) / 20

    mean = moving_mean(prices)
    width = 2 * xp.sqrt(moving_mean(prices**2) - mean**2)
    return mean - width, mean + width


@suite.case(
    lambda data: [data.integers(256, data.side(), data.side(), dtype=np.uint8)], size=2_073_600
)
def box_blur(xp: Namespace, image: Array) -> Array:
    table = xp.cumsum(xp.cumsum(xp.astype(image, xp.int64), axis=0), axis=1)
    window = table[5:, 5:] - table[:-5, 5:] - table[5:, :-5] + table[:-5, :-5]
    return xp.astype(window // 25, xp.uint8)


@suite.case(lambda data: [data.uniform(0, 1, data.size), data.normal(257)], size=3_000_017)
def wavetable(xp: Namespace, phase: Array, table: Array) -> Array:
    position = phase * 256
    below = xp.clip(xp.floor(position), 0, 255)
    index, fraction = xp.astype(below, xp.int64), position - below
    left, right = xp.take(table, index, axis=0), xp.take(table, index + 1, axis=0)
    return left + fraction * (right - left)


@suite.case(lambda data: [data.normal(data.rows(5) + 4)], size=1_000_000)
def median_filter(xp: Namespace, signal: Array) -> Array:
    length = signal.shape[0] - 4
    windows = xp.stack([signal[start : start + length] for start in range(5)], axis=1)
    return xp.sort(windows, axis=1)[:, 2]


@suite.case(
    lambda data: [data.normal(data.rows(1003), 1003), data.integers(1003, data.rows(1003), 1)],
    size=4_108_288,
)
def cross_entropy(xp: Namespace, logits: Array, labels: Array) -> Array:
    shifted = logits - xp.max(logits, axis=1, keepdims=True)
    log_chances = shifted - xp.log(xp.exp(shifted).sum(axis=1, keepdims=True))
    return -xp.take_along_axis(log_chances, labels, axis=1).mean(), xp.argmax(logits, axis=1)


@suite.case(
    lambda data: [data.normal(12, data.rows(12 * 64), 64), data.uniform(0, 6, data.rows(768), 32)],
    size=786_432,
)
def rotary_embedding(xp: Namespace, x: Array, angles: Array) -> Array:
    x = x / xp.sqrt((x**2).mean(axis=-1, keepdims=True) + 1e-6)
    first, second, cos, sin = x[..., :32], x[..., 32:], xp.cos(angles), xp.sin(angles)
    return xp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
