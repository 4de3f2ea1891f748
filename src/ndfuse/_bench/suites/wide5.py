"""The fifth batch of wider programs: fluids, filters, portfolios, pictures and small networks."""

import math

import numpy as np

from ndfuse._bench.case import Array, Data, Namespace, Suite

# `torch.compile` cannot follow `np.s_` inside a program.
ALL, AFTER, BEFORE = np.s_[:, 1:, :-1]

suite = Suite()


@suite.case(
    lambda data: [data.uniform(1, 2, *[data.side()] * 2), *data.normal(2, *[data.side()] * 2)],
    size=589_824,
    dtype=np.float64,
)
def shallow_water(xp: Namespace, height: Array, u: Array, v: Array) -> Array:
    def slope(x: Array, axis: int) -> Array:
        return (xp.roll(x, -1, axis=axis) - xp.roll(x, 1, axis=axis)) / 2

    for _ in range(3):
        u = u - 0.01 * (9.81 * slope(height, 1) + 0.1 * u)
        v = v - 0.01 * (9.81 * slope(height, 0) + 0.1 * v)
        height = height - 0.01 * (slope(height * u, 1) + slope(height * v, 0))
    return height, u, v


@suite.case(lambda data: [data.normal(data.size)], size=150_001, dtype=np.float64)
def autocorrelation(xp: Namespace, x: Array) -> Array:
    x = x - x.mean()
    return xp.stack([(x[:-lag] * x[lag:]).mean() for lag in range(1, 25)]) / xp.var(x)


@suite.case(
    lambda data: [data.normal(data.rows(61), 61, scale=0.02), data.uniform(0, 1, 61)],
    size=6_100_000,
    dtype=np.float64,
)
def portfolio_risk(xp: Namespace, returns: Array, weights: Array) -> Array:
    losses = -((xp.exp(returns) - 1) * (weights / weights.sum())).sum(axis=1)
    limit = losses.mean() + 1.645 * xp.std(losses)
    tail = losses > limit
    blame = xp.where(tail[:, None], returns, 0.0).sum(axis=0) / tail.sum()
    return limit, xp.where(tail, losses, 0.0).sum() / tail.sum(), blame


@suite.case(
    lambda data: [data.integers(256, data.side(depth=3), data.side(depth=3), 3, dtype=np.uint8)],
    size=7_372_800,
    ties=0.01,
)
def boost_saturation(xp: Namespace, photo: Array) -> Array:
    rgb = xp.astype(photo, xp.float32)
    red, green, blue = rgb[..., 0], rgb[..., 1], rgb[..., 2]
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    cb, cr = 1.3 * 0.564 * (blue - luma), 1.3 * 0.713 * (red - luma)
    planes = [luma + 1.403 * cr, luma - 0.344 * cb - 0.714 * cr, luma + 1.773 * cb]
    return xp.astype(xp.clip(xp.stack(planes, axis=-1) + 0.5, 0, 255), xp.uint8)


@suite.case(lambda data: [data.uniform(0, 1, data.side(), data.side() + 1)], size=1_440_000)
def harris_corners(xp: Namespace, image: Array) -> Array:
    def smoothed(x: Array) -> Array:
        x = x[:-2] + 2 * x[1:-1] + x[2:]
        return (x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]) / 16

    dx, dy = image[1:-1, 2:] - image[1:-1, :-2], image[2:, 1:-1] - image[:-2, 1:-1]
    xx, yy, xy = smoothed(dx * dx), smoothed(dy * dy), smoothed(dx * dy)
    response = xx * yy - xy**2 - 0.04 * (xx + yy) ** 2
    return response / xp.max(abs(response))


def _network(data: Data) -> list[Array]:
    rows = data.rows(300)
    weights = [data.normal(*shape, scale=0.1) for shape in ((90, 300), (300,), (300, 7))]
    return [data.normal(rows, 90), data.uniform(0, 0.3, rows, 7), *weights]


@suite.case(_network, size=1_200_000)
def backpropagation(xp: Namespace, x: Array, y: Array, w1: Array, b1: Array, w2: Array) -> Array:
    hidden = xp.tanh(x @ w1 + b1)
    scores = hidden @ w2
    chances = xp.exp(scores - xp.max(scores, axis=1, keepdims=True))
    error = (chances / chances.sum(axis=1, keepdims=True) - y) / x.shape[0]
    back = error @ w2.T * (1 - hidden**2)
    return w1 - 0.1 * x.T @ back, b1 - 0.1 * back.sum(axis=0), w2 - 0.1 * hidden.T @ error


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


@suite.case(lambda data: [data.normal(19, data.rows(19))], size=9_500_019)
def eeg_features(xp: Namespace, channels: Array) -> Array:
    x = channels - channels.mean(axis=0)
    first = x[:, 1:] - x[:, :-1]
    second = first[:, 1:] - first[:, :-1]
    activity, slope = xp.var(x, axis=1), xp.var(first, axis=1)
    mobility = xp.sqrt(slope / activity)
    return activity, mobility, xp.sqrt(xp.var(second, axis=1) / slope) / mobility


@suite.case(
    lambda data: [data.uniform(0, 1, data.rows(23), 23), data.uniform(0, 1, data.rows(23), 23)],
    size=2_300_000,
)
def jensen_shannon(xp: Namespace, first: Array, second: Array) -> Array:
    p = (first + 1e-3) / (first + 1e-3).sum(axis=1, keepdims=True)
    q = (second + 1e-3) / (second + 1e-3).sum(axis=1, keepdims=True)
    middle = (p + q) / 2
    return 0.5 * (p * xp.log2(p / middle) + q * xp.log2(q / middle)).sum(axis=1)


def _boxes(data: Data) -> list[Array]:
    corners = data.uniform(0, 90, data.side(), 2)
    return [np.concatenate([corners, corners + data.uniform(5, 30, data.side(), 2)], axis=1)]


@suite.case(_boxes, size=2_250_000, ties=1e-2)
def box_overlaps(xp: Namespace, boxes: Array) -> Array:
    low = xp.maximum(boxes[:, None, :2], boxes[None, :, :2])
    high = xp.minimum(boxes[:, None, 2:], boxes[None, :, 2:])
    sides = xp.maximum(high - low, 0)
    shared = sides[..., 0] * sides[..., 1]
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    overlap = shared / (areas[:, None] + areas[None, :] - shared)
    return overlap, (overlap > 0.5).sum(axis=1)


@suite.case(lambda data: [data.normal(data.side(), data.side())], size=160_801, dtype=np.float64)
def conjugate_gradients(xp: Namespace, load: Array) -> Array:
    def stiffness(x: Array) -> Array:
        y = 4.5 * x
        y = xp.assign(y, AFTER, y[1:] - x[:-1])
        y = xp.assign(y, BEFORE, y[:-1] - x[1:])
        y = xp.assign(y, (ALL, AFTER), y[:, 1:] - x[:, :-1])
        return xp.assign(y, (ALL, BEFORE), y[:, :-1] - x[:, 1:])

    x, residual, direction = xp.zeros_like(load), load, load
    size = (residual * residual).sum()
    for _ in range(5):
        pushed = stiffness(direction)
        step = size / (direction * pushed).sum()
        x, residual = x + step * direction, residual - step * pushed
        size, before = (residual * residual).sum(), size
        direction = residual + size / before * direction
    return x, size


@suite.case(lambda data: [data.normal(2, 12, data.rows(24))], size=4_800_024, dtype=np.float64)
def heston_paths(xp: Namespace, draws: Array) -> Array:
    step = 1 / 12
    price, variance = 100 * xp.ones_like(draws[0, 0]), 0.04 * xp.ones_like(draws[0, 0])
    for month in range(draws.shape[1]):
        shock = draws[0, month]
        other = -0.7 * shock + math.sqrt(1 - 0.7**2) * draws[1, month]
        root = xp.sqrt(variance * step)
        price = price * xp.exp((0.02 - variance / 2) * step + root * shock)
        variance = xp.maximum(variance + 2 * (0.04 - variance) * step + 0.3 * root * other, 0.0)
    return xp.maximum(price - 100, 0.0).mean()
