"""The sixth batch of wider programs: maps, mixtures, particles, spectra and recommendations."""

import math

import numpy as np

from ndfuse._bench.case import Array, Data, Namespace, Suite

INTERIOR = np.s_[1:-1, 1:-1]

suite = Suite()


@suite.case(lambda data: [data.uniform(0, 40, data.side(), data.side() + 3)], size=4_004_001)
def hillshade(xp: Namespace, elevation: Array) -> Array:
    east = (elevation[1:-1, 2:] - elevation[1:-1, :-2]) / 60
    north = (elevation[2:, 1:-1] - elevation[:-2, 1:-1]) / 60
    slope = math.pi / 2 - xp.arctan(xp.sqrt(east**2 + north**2))
    aspect = xp.arctan2(-east, north)
    shade = 0.7 * xp.sin(slope) + 0.7 * xp.cos(slope) * xp.cos(2.36 - aspect)
    return xp.clip(shade, 0, 1)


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
    lambda data: [data.uniform(-1, 1, data.rows(2), 2), data.normal(data.rows(2), 2)],
    size=1_000_002,
    dtype=np.float64,
)
def bouncing_particles(xp: Namespace, position: Array, velocity: Array) -> Array:
    for _ in range(4):
        radius = xp.sqrt((position**2).sum(axis=1, keepdims=True)) + 0.1
        velocity = velocity - 0.01 * position / radius**3
        position = position + 0.01 * velocity
        velocity = xp.where(abs(position) > 1, -velocity, velocity)
    return position, velocity, 0.5 * (velocity**2).sum()


@suite.case(lambda data: [data.uniform(0.1, 1, data.side(), data.side())], size=810_000)
def anisotropic_diffusion(xp: Namespace, image: Array) -> Array:
    image = image + 0
    for _ in range(4):
        down, across = image[1:] - image[:-1], image[:, 1:] - image[:, :-1]
        down, across = down * xp.exp(-((down / 0.3) ** 2)), across * xp.exp(-((across / 0.3) ** 2))
        flow = down[1:, 1:-1] - down[:-1, 1:-1] + across[1:-1, 1:] - across[1:-1, :-1]
        image = xp.assign(image, INTERIOR, image[1:-1, 1:-1] + 0.2 * flow)
    return image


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
    lambda data: [data.normal(2, data.rows(513), 513), data.uniform(0, 0.1, 513, 40)],
    size=1_539_000,
)
def mel_features(xp: Namespace, spectrum: Array, filters: Array) -> Array:
    power = spectrum[0] ** 2 + spectrum[1] ** 2
    level = 10 * xp.log10(power @ filters + 1e-6)
    level = xp.maximum(level, xp.max(level) - 80)
    flatness = xp.exp(xp.log(power + 1e-6).mean(axis=1)) / power.mean(axis=1)
    return level - level.mean(axis=0), flatness


@suite.case(
    lambda data: [data.integers(4096, 7, data.side(depth=7), data.side(depth=7), dtype=np.int16)],
    size=15_750_000,
)
def clipped_frames(xp: Namespace, frames: Array) -> Array:
    x = xp.astype(frames, xp.float32)
    kept = abs(x - x.mean(axis=0)) <= 1.4142 * xp.std(x, axis=0) + 0.123
    return xp.where(kept, x, 0.0).sum(axis=0) / kept.sum(axis=0)


@suite.case(
    lambda data: [data.normal(data.rows(126) + 21, 126, scale=0.01)],
    size=2_520_126,
    dtype=np.float64,
)
def momentum_strategy(xp: Namespace, returns: Array) -> Array:
    prices = xp.cumsum(returns, axis=0)
    signal = xp.sign(prices[20:-1] - prices[:-21])
    weights = signal / abs(signal).sum(axis=1, keepdims=True)
    costs = 1e-4 * abs(weights[1:] - weights[:-1]).sum(axis=1)
    daily = (weights * returns[21:]).sum(axis=1)[1:] - costs
    return daily, daily.mean() / xp.std(daily)


@suite.case(
    lambda data: [
        data.normal(8, 32, data.side(depth=256), data.side(depth=256)),
        data.normal(32, 9),
    ],
    size=3_211_264,
)
def depthwise_convolution(xp: Namespace, x: Array, taps: Array) -> Array:
    side = x.shape[2] - 2
    y = 0
    for tap in range(9):
        row, column = divmod(tap, 3)
        y = y + x[:, :, row : row + side, column : column + side] * taps[:, tap, None, None]
    y = xp.clip(y, 0, 6)
    return y / (1 + xp.exp(-y.mean(axis=(2, 3), keepdims=True)))


@suite.case(
    lambda data: [data.uniform(0, 1, data.rows(90), 2), data.uniform(0, 1, 90, 3)],
    size=3_600_000,
    dtype=np.float64,
)
def inverse_distances(xp: Namespace, places: Array, stations: Array) -> Array:
    dx = places[:, 0, None] - stations[:, 0]
    dy = places[:, 1, None] - stations[:, 1]
    weights = 1 / (xp.hypot(dx, dy) ** 2 + 1e-9)
    return (weights * stations[:, 2]).sum(axis=1) / weights.sum(axis=1)


@suite.case(lambda data: [data.uniform(0.5, 1.5, 3, data.rows(3))], size=180_003, dtype=np.float64)
def epidemic_ensemble(xp: Namespace, draws: Array) -> Array:
    def rates(well: Array, ill: Array) -> Array:
        caught = 0.3 * draws[0] * well * ill
        return -caught, caught - 0.1 * draws[1] * ill

    ill = 0.01 * draws[2]
    well, peak = 1 - ill, ill
    for _ in range(8):
        a, b = rates(well, ill)
        a, b = rates(well + 0.5 * a, ill + 0.5 * b)
        well, ill = well + a, ill + b
        peak = xp.maximum(peak, ill)
    return peak.mean(), well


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
