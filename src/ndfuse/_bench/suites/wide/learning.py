"""Machine learning: regression, mixtures, factorisations and embeddings."""

import math

import numpy as np

from ndfuse._bench.case import Array, Data, Namespace, Suite

suite = Suite()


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


@suite.case(
    lambda data: [
        data.normal(data.rows(7 * 5), 5),
        data.normal(7, 5),
        data.uniform(0.5, 2, 7, 5),
        data.uniform(0.1, 0.2, 7),
    ],
    size=3_500_000,
    dtype=np.float64,
)
def mixture_step(xp: Namespace, x: Array, means: Array, variances: Array, priors: Array) -> Array:
    terms = (x[:, None, :] - means) ** 2 / variances + xp.log(2 * math.pi * variances)
    joint = xp.log(priors) - 0.5 * terms.sum(axis=2)
    top = xp.max(joint, axis=1, keepdims=True)
    evidence = top + xp.log(xp.exp(joint - top).sum(axis=1, keepdims=True))
    shares = xp.exp(joint - evidence)
    return shares.T @ x / shares.sum(axis=0)[:, None], evidence.mean()


def _factors(data: Data) -> list[Array]:
    shapes = [(data.rows(513), 513), (data.rows(513), 20), (20, 513)]
    return [data.uniform(0.1, 1, *shape) for shape in shapes]


@suite.case(_factors, size=1_539_000)
def nonnegative_factors(xp: Namespace, spectrum: Array, w: Array, h: Array) -> Array:
    for _ in range(3):
        h = h * (w.T @ (spectrum / (w @ h + 1e-9))) / w.sum(axis=0)[:, None]
        w = w * ((spectrum / (w @ h + 1e-9)) @ h.T) / h.sum(axis=1)
    return w, h


def _ratings(data: Data) -> list[Array]:
    count = data.rows(24)
    tables = [data.normal(rows, 24, scale=0.3) for rows in (9001, 3001)]
    pairs = [data.integers(rows, count) for rows in (9001, 3001)]
    return [*tables, data.normal(3001), *pairs, data.uniform(1, 5, count)]


@suite.case(_ratings, size=4_800_000)
def rating_error(
    xp: Namespace, users: Array, items: Array, bias: Array, who: Array, what: Array, stars: Array
) -> Array:
    predicted = xp.clip(3 + bias[what] + (users[who] * items[what]).sum(axis=1), 1, 5)
    return predicted, xp.sqrt(((predicted - stars) ** 2).mean())


@suite.case(
    lambda data: [data.uniform(0, 1, data.side(), data.side()), data.normal(data.side(), 2)],
    size=1_210_000,
)
def neighbour_embedding(xp: Namespace, affinity: Array, y: Array) -> Array:
    p = (affinity + affinity.T) / (2 * affinity.sum())
    difference = y[:, None] - y[None]
    closeness = 1 / (1 + (difference**2).sum(axis=2))
    pull = (p - closeness / closeness.sum()) * closeness
    return y - 400 * (pull[:, :, None] * difference).sum(axis=1)


@suite.case(
    lambda data: [data.uniform(0, 1, data.side(), 2), data.uniform(0, 1, data.side() + 7, 2)],
    size=1_000_000,
    dtype=np.float64,
)
def sinkhorn(xp: Namespace, sources: Array, targets: Array) -> Array:
    cost = ((sources[:, None] - targets[None]) ** 2).sum(axis=-1)
    kernel = xp.exp(-cost / 0.05)
    v = xp.ones_like(targets[:, 0])
    for _ in range(6):
        u = 1 / (kernel @ v) / sources.shape[0]
        v = 1 / (kernel.T @ u) / targets.shape[0]
    return (u[:, None] * kernel * v * cost).sum()
