"""The seventh batch of wider programs: fields, credit, colour, arrays of sensors and networks."""

import math

import numpy as np

from ndfuse._bench.case import Array, Namespace, Suite

ALL, INSIDE = np.s_[:, 1:-1]

suite = Suite()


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


@suite.case(
    lambda data: [data.normal(data.rows(31), 31, scale=0.5)], size=1_550_031, dtype=np.float64
)
def jackknife(xp: Namespace, logs: Array) -> Array:
    x, count = xp.exp(logs), logs.shape[1] - 1
    means = (x.sum(axis=1, keepdims=True) - x) / count
    squares = ((x * x).sum(axis=1, keepdims=True) - x * x) / count
    variation = xp.sqrt(squares - means**2) / means
    return variation.mean(axis=1), math.sqrt(count) * xp.std(variation, axis=1)


@suite.case(lambda data: [*data.normal(3, data.side(), data.side())], size=490_000)
def maxwell_grid(xp: Namespace, ez: Array, hx: Array, hy: Array) -> Array:
    for _ in range(4):
        hx = xp.assign(hx, (ALL, INSIDE), hx[:, 1:-1] - 0.5 * (ez[:, 2:] - ez[:, 1:-1]))
        hy = xp.assign(hy, INSIDE, hy[1:-1] + 0.5 * (ez[2:] - ez[1:-1]))
        curl = hy[1:-1, 1:-1] - hy[:-2, 1:-1] - hx[1:-1, 1:-1] + hx[1:-1, :-2]
        ez = xp.assign(ez, (INSIDE, INSIDE), ez[1:-1, 1:-1] + 0.5 * curl)
    return ez, hx, hy


@suite.case(
    lambda data: [data.uniform(0, 6.28, data.size), data.uniform(0, 0.7, data.size)],
    size=750_001,
    dtype=np.float64,
)
def kepler_orbits(xp: Namespace, mean_anomaly: Array, eccentricity: Array) -> Array:
    angle = mean_anomaly + eccentricity * xp.sin(mean_anomaly)
    for _ in range(4):
        error = angle - eccentricity * xp.sin(angle) - mean_anomaly
        angle = angle - error / (1 - eccentricity * xp.cos(angle))
    return xp.cos(angle) - eccentricity, xp.sqrt(1 - eccentricity**2) * xp.sin(angle)


@suite.case(
    lambda data: [data.normal(data.rows(700), 1), *data.uniform(0.1, 0.5, 3, 700)],
    size=7_000_700,
    dtype=np.float64,
)
def credit_losses(xp: Namespace, economy: Array, link: Array, depth: Array, owed: Array) -> Array:
    threshold = (-6 * depth - xp.sqrt(link) * economy) / xp.sqrt(1 - link)
    loss = (owed * 0.5 * (1 + xp.erf(threshold / math.sqrt(2)))).sum(axis=1)
    return loss.mean(), xp.sort(loss)[-loss.shape[0] // 20 :].mean()


@suite.case(
    lambda data: [data.uniform(1, 2, data.rows(390), 390), data.integers(900, data.rows(390), 390)],
    size=1_170_000,
    dtype=np.float64,
)
def weighted_prices(xp: Namespace, price: Array, lots: Array) -> Array:
    volume = xp.astype(lots + 1, xp.float64)
    average = xp.cumsum(price * volume, axis=1) / xp.cumsum(volume, axis=1)
    return xp.max(abs(price / average - 1), axis=1), (price > average).sum(axis=1)


@suite.case(
    lambda data: [data.integers(256, 2, data.side(2, 4), data.side(2, 4), 4, dtype=np.uint8)],
    size=8_294_400,
    ties=0.01,
)
def alpha_compositing(xp: Namespace, layers: Array) -> Array:
    top, bottom = (xp.astype(layers[n], xp.float32) / 255 for n in range(2))
    behind = bottom[..., 3:] * (1 - top[..., 3:])
    colour = (top[..., :3] * top[..., 3:] + bottom[..., :3] * behind) / (
        top[..., 3:] + behind + 1e-3
    )
    return xp.astype(xp.clip(colour * 255, 0, 255), xp.uint8)


@suite.case(lambda data: [*data.uniform(0, 1, 2, data.side(), data.side())], size=1_002_001)
def structural_similarity(xp: Namespace, x: Array, y: Array) -> Array:
    def smooth(z: Array) -> Array:
        z = (z[:-2] + z[1:-1] + z[2:]) / 3
        return (z[:, :-2] + z[:, 1:-1] + z[:, 2:]) / 3

    y = 0.7 * x + 0.3 * y
    a, b = smooth(x), smooth(y)
    spread = smooth(x * x) - a * a + smooth(y * y) - b * b
    shared = smooth(x * y) - a * b
    return (
        (2 * a * b + 1e-4) * (2 * shared + 9e-4) / (a * a + b * b + 1e-4) / (spread + 9e-4)
    ).mean()


@suite.case(
    lambda data: [data.normal(2, 16, data.rows(181)), data.uniform(-1, 1, 181, 1)], size=3_620_000
)
def beamforming(xp: Namespace, signal: Array, sines: Array) -> Array:
    phase = math.pi * sines * xp.astype(xp.arange(16), xp.float32)
    cosine, sine = xp.cos(phase), xp.sin(phase)
    real, imag = cosine @ signal[0] + sine @ signal[1], cosine @ signal[1] - sine @ signal[0]
    return 10 * xp.log10((real**2 + imag**2).mean(axis=1))


@suite.case(
    lambda data: [data.integers(30_000, data.size, dtype=np.int16)], size=20_000_003, ties=0.01
)
def companding(xp: Namespace, samples: Array) -> Array:
    x = (xp.astype(samples, xp.float32) - 15_000) / 15_000
    x = (x[1:] - 0.97 * x[:-1]) / 2
    return xp.astype(127.5 + 127 * xp.sign(x) * xp.log1p(255 * abs(x)) / math.log(256), xp.uint8)


@suite.case(
    lambda data: [
        data.normal(data.rows(32 * 16 * 16), 32, 16, 16),
        data.normal(32, 32, scale=0.2),
    ],
    size=1_048_576,
)
def squeeze_and_excite(xp: Namespace, x: Array, weights: Array) -> Array:
    groups = x.reshape(x.shape[0], 8, -1)
    centred = groups - groups.mean(axis=2, keepdims=True)
    y = (centred / xp.sqrt(xp.var(groups, axis=2, keepdims=True) + 1e-5)).reshape(x.shape)
    y = xp.maximum(y, 0)
    gates = 1 / (1 + xp.exp(-(y.mean(axis=(2, 3)) @ weights)))
    return x + y * gates[:, :, None, None]


@suite.case(lambda data: [*data.normal(2, data.side(), 64)], size=1_048_576)
def contrastive_loss(xp: Namespace, images: Array, captions: Array) -> Array:
    a, b = (x / xp.sqrt((x * x).sum(axis=1, keepdims=True)) for x in (images, captions))
    weights = xp.exp(10 * (a @ b.T))
    matched = 10 * (a * b).sum(axis=1)
    return (xp.log(weights.sum(axis=0)) + xp.log(weights.sum(axis=1)) - 2 * matched).mean() / 2
