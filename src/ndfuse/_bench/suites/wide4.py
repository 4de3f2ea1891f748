"""The fourth batch of wider programs: recurrences, mosaics, blocks, meshes and factorisations."""

import math

import numpy as np

from ndfuse._bench.case import Array, Data, Namespace, Suite

suite = Suite()


@suite.case(lambda data: [data.normal(data.rows(46), 46)], size=920_046, dtype=np.float64)
def welch_t_test(xp: Namespace, expression: Array) -> Array:
    treated, control = expression[:, ::2], expression[:, 1::2]
    count = treated.shape[1]
    first, second = xp.var(treated, axis=1) / (count - 1), xp.var(control, axis=1) / (count - 1)
    t = (treated.mean(axis=1) - control.mean(axis=1)) / xp.sqrt(first + second)
    freedom = (count - 1) * (first + second) ** 2 / (first**2 + second**2)
    return t, freedom, (abs(t) > 2).sum()


@suite.case(
    lambda data: [np.linspace(-2, 0.6, data.side()), np.linspace(-1.2, 1.2, data.side())],
    size=361_201,
    dtype=np.float64,
    ties=1e-4,
)
def mandelbrot(xp: Namespace, real: Array, imaginary: Array) -> Array:
    x = real[None, :] + 0 * imaginary[:, None]
    y, steps = xp.zeros_like(x) + imaginary[:, None], xp.zeros(x.shape, dtype=xp.int32)
    for _ in range(16):
        inside = x**2 + y**2 <= 4
        x, y = (
            xp.where(inside, x**2 - y**2 + real, x),
            xp.where(inside, 2 * x * y + imaginary[:, None], y),
        )
        steps += inside
    return steps


@suite.case(
    lambda data: [data.normal(21, data.rows(21), scale=0.01)], size=10_563, dtype=np.float64
)
def garch_likelihood(xp: Namespace, returns: Array) -> Array:
    variance = xp.assign(xp.zeros_like(returns), 0, xp.var(returns, axis=0))
    for day in range(1, returns.shape[0]):
        forecast = 2e-6 + 0.08 * returns[day - 1] ** 2 + 0.9 * variance[day - 1]
        variance = xp.assign(variance, day, forecast)
    return -0.5 * (xp.log(2 * math.pi * variance) + returns**2 / variance).sum(axis=0)


@suite.case(
    lambda data: [data.integers(4096, 2 * data.side(2, 4), 2 * data.side(2, 4), dtype=np.int16)],
    size=12_000_000,
)
def bayer_white_balance(xp: Namespace, raw: Array) -> Array:
    light = xp.astype(xp.maximum(raw - 64, 0), xp.float32) / 4031
    red, blue = light[::2, ::2], light[1::2, 1::2]
    green = (light[::2, 1::2] + light[1::2, ::2]) / 2
    grey = green.mean()
    planes = [red * (grey / red.mean()), green, blue * (grey / blue.mean())]
    return xp.clip(xp.stack(planes, axis=-1), 0, 1)


_DIRECTIONS = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]


def _lattice(data: Data) -> list[Array]:
    side = data.side(2, 9)
    weights = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
    flow = weights * data.uniform(0.95, 1.05, side, side, 9)
    return [flow, weights, *np.array(_DIRECTIONS, np.float64).T.copy()]


@suite.case(_lattice, size=815_409, dtype=np.float64)
def lattice_boltzmann(xp: Namespace, flow: Array, weights: Array, east: Array, up: Array) -> Array:
    density = flow.sum(axis=2, keepdims=True)
    u = (flow * east).sum(axis=2, keepdims=True) / density
    v = (flow * up).sum(axis=2, keepdims=True) / density
    along = 3 * (u * east + v * up)
    balance = density * weights * (1 + along + along**2 / 2 - 1.5 * (u**2 + v**2))
    flow = flow - (flow - balance) / 0.6
    for k, (across, down) in enumerate(_DIRECTIONS):
        streamed = xp.roll(xp.roll(flow[:, :, k], across, axis=1), down, axis=0)
        flow = xp.assign(flow, (..., k), streamed)
    return flow


def _factors(data: Data) -> list[Array]:
    shapes = [(data.rows(513), 513), (data.rows(513), 20), (20, 513)]
    return [data.uniform(0.1, 1, *shape) for shape in shapes]


@suite.case(_factors, size=1_539_000)
def nonnegative_factors(xp: Namespace, spectrum: Array, w: Array, h: Array) -> Array:
    for _ in range(3):
        h = h * (w.T @ (spectrum / (w @ h + 1e-9))) / w.sum(axis=0)[:, None]
        w = w * ((spectrum / (w @ h + 1e-9)) @ h.T) / h.sum(axis=1)
    return w, h


def _climate(data: Data) -> list[Array]:
    side = data.side(2, 2 * 360)
    return [data.normal(360, side, 2 * side), data.uniform(-90, 90, side)]


@suite.case(_climate, size=23_587_920)
def climate_anomalies(xp: Namespace, temperature: Array, latitude: Array) -> Array:
    by_year = temperature.reshape(-1, 12, *temperature.shape[1:])
    anomaly = by_year - by_year.mean(axis=0)
    area = xp.cos(latitude * (math.pi / 180))[:, None]
    series = (anomaly * area).mean(axis=(2, 3)) / area.mean()
    return series.reshape(-1), xp.max(anomaly, axis=(0, 1))


@suite.case(
    lambda data: [
        data.uniform(0, 100, 701),
        data.normal(701),
        data.uniform(0.1, 9, data.rows(701)),
    ],
    size=701_000,
    dtype=np.float64,
)
def lomb_scargle(xp: Namespace, times: Array, flux: Array, frequencies: Array) -> Array:
    phase = xp.outer(frequencies, times)
    offset = xp.arctan2(xp.sin(2 * phase).sum(axis=1), xp.cos(2 * phase).sum(axis=1)) / 2
    cos, sin = xp.cos(phase - offset[:, None]), xp.sin(phase - offset[:, None])
    flux = flux - flux.mean()
    return ((cos @ flux) ** 2 / (cos**2).sum(axis=1) + (sin @ flux) ** 2 / (sin**2).sum(axis=1)) / 2


@suite.case(
    lambda data: [*data.uniform(80, 120, 2, data.rows(25), 1), np.arange(-24.0, 25, 2)],
    size=50_025,
    dtype=np.float64,
)
def american_put(xp: Namespace, spot: Array, strike: Array, moves: Array) -> Array:
    steps = moves.shape[0] - 1
    rise, discount = math.exp(0.25 / math.sqrt(steps)), math.exp(-0.04 / steps)
    chance = (1 / discount - 1 / rise) / (rise - 1 / rise)
    prices = spot * rise**moves
    value = xp.maximum(strike - prices, 0.0)
    for _ in range(steps):
        prices = prices[:, :-1] * rise
        held = discount * (chance * value[:, 1:] + (1 - chance) * value[:, :-1])
        value = xp.maximum(held, strike - prices)
    return value[:, 0]


@suite.case(lambda data: [data.normal(data.rows(3001), 3001)], size=6_146_048, ties=1e-4)
def quantise_weights(xp: Namespace, stored: Array) -> Array:
    weights = stored.T
    scale = xp.max(abs(weights), axis=1, keepdims=True) / 127
    codes = xp.astype(xp.clip(xp.round(weights / scale), -127, 127), xp.int8)
    error = weights - xp.astype(codes, xp.float32) * scale
    return codes, scale, xp.sqrt((error**2).mean())


def _blocks(data: Data) -> list[Array]:
    side, k = 8 * data.side(2, 64), np.arange(8)
    basis = np.cos(np.outer(k, 2 * k + 1) * math.pi / 16) / np.where(k, 2, math.sqrt(8))[:, None]
    image = data.integers(256, side, side, dtype=np.uint8)
    return [image, basis.astype(np.float32), data.uniform(10, 99, 8, 8)]


@suite.case(_blocks, size=2_073_600, ties=1e-4)
def jpeg_blocks(xp: Namespace, image: Array, basis: Array, steps: Array) -> Array:
    height, width = image.shape
    blocks = xp.swapaxes(image.reshape(height // 8, 8, width // 8, 8), 1, 2)
    spectrum = basis @ (xp.astype(blocks, xp.float32) - 128) @ basis.T
    return xp.astype(xp.round(spectrum / steps), xp.int16)


@suite.case(
    lambda data: [
        data.normal(data.rows(18), 3),
        data.integers(data.rows(18), data.rows(9), 3, dtype=np.int32),
    ],
    size=1_800_009,
    ties=1e-5,  # The normal of a face with no area is all rounding.
)
def mesh_normals(xp: Namespace, vertices: Array, faces: Array) -> Array:
    corners = vertices[faces]
    normals = xp.linalg.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    lengths = xp.linalg.norm(normals, axis=1, keepdims=True)
    return normals / (lengths + 1e-3), lengths.sum() / 2
