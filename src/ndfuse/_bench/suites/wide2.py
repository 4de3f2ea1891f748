"""The second batch of wider programs, from the same functions as the first."""

import math

import numpy as np

from ndfuse._bench.case import Array, Namespace, Suite

suite = Suite()

INTERIOR = np.s_[1:-1, 1:-1]
CORE = np.s_[1:-1, 1:-1, 1:-1]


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


@suite.case(lambda data: [data.normal(data.rows(129), 129)], size=2_000_000, dtype=np.float64)
def correlation_matrix(xp: Namespace, x: Array) -> Array:
    centred = x - x.mean(axis=0)
    covariance = centred.T @ centred / (x.shape[0] - 1)
    deviations = xp.sqrt((centred**2).sum(axis=0) / (x.shape[0] - 1))
    return xp.clip(covariance / deviations[:, None] / deviations[None, :], -1, 1)


@suite.case(lambda data: [data.uniform(0, 1, *[data.side(3)] * 3)], size=2_146_689)
def heat_3d(xp: Namespace, heat: Array) -> Array:
    for _ in range(3):
        around = heat[2:, 1:-1, 1:-1] + heat[:-2, 1:-1, 1:-1] + heat[1:-1, 2:, 1:-1]
        around += heat[1:-1, :-2, 1:-1] + heat[1:-1, 1:-1, 2:] + heat[1:-1, 1:-1, :-2]
        heat = xp.assign(heat, CORE, heat[CORE] + 0.1 * (around - 6 * heat[CORE]))
    return heat


@suite.case(
    lambda data: [data.integers(2, data.side(), data.side(), dtype=np.uint8)], size=1_002_001
)
def game_of_life(xp: Namespace, board: Array) -> Array:
    for _ in range(4):
        above = board[:-2, :-2] + board[:-2, 1:-1] + board[:-2, 2:]
        below = board[2:, :-2] + board[2:, 1:-1] + board[2:, 2:]
        neighbours = above + board[1:-1, :-2] + board[1:-1, 2:] + below
        alive = (neighbours == 3) | ((board[1:-1, 1:-1] == 1) & (neighbours == 2))
        board = xp.assign(board, INTERIOR, xp.astype(alive, xp.uint8))
    return board


@suite.case(
    lambda data: [data.uniform(1, 9, data.rows(30), 30), data.uniform(0.01, 0.08, data.rows(30))],
    size=600_000,
    dtype=np.float64,
)
def bond_duration(xp: Namespace, payments: Array, yields: Array) -> Array:
    years = xp.arange(1, 31, dtype=payments.dtype)
    values = payments / (1 + yields[:, None]) ** years
    price = values.sum(axis=1)
    return price, (values * years).sum(axis=1) / price


@suite.case(
    lambda data: [data.uniform(90, 110, 1261, data.rows(1261))], size=634_283, dtype=np.float64
)
def sortino_ratio(xp: Namespace, prices: Array) -> Array:
    returns = xp.log(prices[1:] / prices[:-1])
    downside = xp.sqrt(xp.mean(xp.where(returns < 0, returns**2, 0.0), axis=0))
    return math.sqrt(252) * returns.mean(axis=0) / downside


@suite.case(
    lambda data: [
        data.integers(256, data.rows(3 * 31 * 33), 31, 33, 3, dtype=np.uint8),
        *data.uniform(0.2, 0.5, 2, 3, 1, 1),
    ],
    size=12_000_000,
)
def channels_first(xp: Namespace, photos: Array, mean: Array, deviation: Array) -> Array:
    planes = xp.astype(xp.permute_dims(photos, (0, 3, 1, 2)), xp.float32)
    return ((planes / 255 - mean) / deviation).reshape(photos.shape[0], -1)


@suite.case(lambda data: [*data.integers(256, 2, data.size, dtype=np.uint8)], size=50_000_000)
def frame_difference(xp: Namespace, frame: Array, background: Array) -> Array:
    change = xp.abs(xp.astype(frame, xp.int16) - xp.astype(background, xp.int16))
    return xp.where(change > 25, frame, 0), xp.max(change)


@suite.case(
    lambda data: [data.integers(2**16, data.rows(800) * 400, 2, dtype=np.int16)], size=5_292_000
)
def audio_levels(xp: Namespace, stereo: Array) -> Array:
    frames = (xp.astype(stereo, xp.float32) / 32768).mean(axis=1).reshape(-1, 400)
    decibels = 10 * xp.log10((frames**2).mean(axis=1) + 1e-10)
    return decibels, (frames[:, 1:] * frames[:, :-1] < 0).sum(axis=1)


@suite.case(lambda data: [data.normal(2 * data.rows(2))], size=2_000_002)
def fm_demodulation(xp: Namespace, interleaved: Array) -> Array:
    real, imaginary = interleaved[::2], interleaved[1::2]
    cross = imaginary[1:] * real[:-1] - real[1:] * imaginary[:-1]
    return xp.arctan2(cross, real[1:] * real[:-1] + imaginary[1:] * imaginary[:-1])


@suite.case(lambda data: [data.normal(data.rows(16 * 56 * 56), 16, 56, 56)], size=3_200_000)
def swish_max_pool(xp: Namespace, x: Array) -> Array:
    active = x / (1 + xp.exp(-x))
    return xp.max(active.reshape(x.shape[0], 16, 28, 2, 28, 2), axis=(3, 5))


@suite.case(
    lambda data: [
        data.normal(6, data.rows(512), 512),
        *data.normal(2, data.rows(512), 128),
        data.normal(128, 512, scale=0.1),
    ],
    size=32_768,
)
def lstm(xp: Namespace, inputs: Array, hidden: Array, cell: Array, weights: Array) -> Array:
    def sigmoid(x: Array) -> Array:
        return 1 / (1 + xp.exp(-x))

    for step in range(inputs.shape[0]):
        gates = inputs[step] + hidden @ weights
        admit, keep, show, new = (gates[:, start : start + 128] for start in range(0, 512, 128))
        cell = sigmoid(keep) * cell + sigmoid(admit) * xp.tanh(new)
        hidden = sigmoid(show) * xp.tanh(cell)
    return hidden, cell
