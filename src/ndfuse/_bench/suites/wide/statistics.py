"""Statistics: moments, densities, tests and resampling."""

import math

import numpy as np

from ndfuse._bench.case import Array, Namespace, Suite

suite = Suite()


@suite.case(lambda data: [data.uniform(0, 9, data.rows(37), 37)], size=3_700_000, dtype=np.float64)
def skewness_kurtosis(xp: Namespace, samples: Array) -> Array:
    scores = (samples - samples.mean(axis=0)) / xp.std(samples, axis=0)
    return (scores**3).mean(axis=0), (scores**4).mean(axis=0) - 3


@suite.case(lambda data: [data.normal(data.rows(129), 129)], size=2_000_000, dtype=np.float64)
def correlation_matrix(xp: Namespace, x: Array) -> Array:
    centred = x - x.mean(axis=0)
    covariance = centred.T @ centred / (x.shape[0] - 1)
    deviations = xp.sqrt((centred**2).sum(axis=0) / (x.shape[0] - 1))
    return xp.clip(covariance / deviations[:, None] / deviations[None, :], -1, 1)


@suite.case(
    lambda data: [data.uniform(0, 9, data.rows(101), 101)], size=1_010_000, dtype=np.float64
)
def gini_coefficient(xp: Namespace, incomes: Array) -> Array:
    running = xp.cumsum(xp.sort(incomes, axis=1), axis=1)
    count = incomes.shape[1]
    return (count + 1 - 2 * running.sum(axis=1) / running[:, -1]) / count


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
    lambda data: [data.uniform(0, 1, data.rows(23), 23), data.uniform(0, 1, data.rows(23), 23)],
    size=2_300_000,
)
def jensen_shannon(xp: Namespace, first: Array, second: Array) -> Array:
    p = (first + 1e-3) / (first + 1e-3).sum(axis=1, keepdims=True)
    q = (second + 1e-3) / (second + 1e-3).sum(axis=1, keepdims=True)
    middle = (p + q) / 2
    return 0.5 * (p * xp.log2(p / middle) + q * xp.log2(q / middle)).sum(axis=1)


@suite.case(
    lambda data: [data.uniform(0.01, 0.99, data.rows(60), 60), data.integers(2, data.rows(60), 60)],
    size=2_400_060,
    dtype=np.float64,
)
def calibration_scores(xp: Namespace, chance: Array, happened: Array) -> Array:
    outcome = xp.astype(happened, xp.float64)
    loss = -(outcome * xp.log(chance) + (1 - outcome) * xp.log1p(-chance)).mean(axis=0)
    brier = ((chance - outcome) ** 2).mean(axis=0)
    return loss, 1 - brier / xp.var(outcome, axis=0)


@suite.case(lambda data: [data.normal(data.rows(46), 46)], size=920_046, dtype=np.float64)
def welch_t_test(xp: Namespace, expression: Array) -> Array:
    treated, control = expression[:, ::2], expression[:, 1::2]
    count = treated.shape[1]
    first, second = xp.var(treated, axis=1) / (count - 1), xp.var(control, axis=1) / (count - 1)
    t = (treated.mean(axis=1) - control.mean(axis=1)) / xp.sqrt(first + second)
    freedom = (count - 1) * (first + second) ** 2 / (first**2 + second**2)
    return t, freedom, (abs(t) > 2).sum()


@suite.case(
    lambda data: [data.normal(data.rows(40), 40), data.normal(data.rows(40), 1)],
    size=3_000_040,
    dtype=np.float64,
)
def simple_regressions(xp: Namespace, x: Array, y: Array) -> Array:
    dx, dy = x - x.mean(axis=0), y - y.mean()
    slope = (dx * dy).sum(axis=0) / (dx**2).sum(axis=0)
    residuals = dy - slope * dx
    error = xp.sqrt((residuals**2).sum(axis=0) / (x.shape[0] - 2) / (dx**2).sum(axis=0))
    return slope, slope / error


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
    lambda data: [data.normal(data.rows(31), 31, scale=0.5)],
    size=1_550_031,
    dtype=np.float64,
)
def jackknife(xp: Namespace, logs: Array) -> Array:
    x, count = xp.exp(logs), logs.shape[1] - 1
    means = (x.sum(axis=1, keepdims=True) - x) / count
    squares = ((x * x).sum(axis=1, keepdims=True) - x * x) / count
    variation = xp.sqrt(squares - means**2) / means
    return variation.mean(axis=1), math.sqrt(count) * xp.std(variation, axis=1)
