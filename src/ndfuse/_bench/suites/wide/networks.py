"""Neural networks: layers, losses and training steps."""

import math

from ndfuse._bench.case import Array, Data, Namespace, Suite

suite = Suite()


@suite.case(
    lambda data: [data.normal(data.rows(24 * 28 * 28), 24, 28, 28), *data.normal(2, 24, 1, 1)],
    size=2_400_000,
)
def batch_norm_relu(xp: Namespace, x: Array, gain: Array, bias: Array) -> Array:
    mean = x.mean(axis=(0, 2, 3), keepdims=True)
    variance = xp.var(x, axis=(0, 2, 3), keepdims=True)
    return xp.maximum(gain * (x - mean) / xp.sqrt(variance + 1e-5) + bias, 0)


@suite.case(lambda data: [data.normal(data.rows(16 * 56 * 56), 16, 56, 56)], size=3_200_000)
def swish_max_pool(xp: Namespace, x: Array) -> Array:
    active = x / (1 + xp.exp(-x))
    return xp.max(active.reshape(x.shape[0], 16, 28, 2, 28, 2), axis=(3, 5))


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


@suite.case(lambda data: [*data.normal(3, 8, data.side(depth=8), 64)], size=1_180_000)
def attention(xp: Namespace, queries: Array, keys: Array, values: Array) -> Array:
    position = xp.arange(queries.shape[1])
    scores = queries @ keys.mT / math.sqrt(queries.shape[-1])
    scores = xp.where(position[:, None] >= position[None, :], scores, -1e9)
    weights = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ values


@suite.case(
    lambda data: [data.normal(12, data.rows(12 * 64), 64), data.uniform(0, 6, data.rows(768), 32)],
    size=786_432,
)
def rotary_embedding(xp: Namespace, x: Array, angles: Array) -> Array:
    x = x / xp.sqrt((x**2).mean(axis=-1, keepdims=True) + 1e-6)
    first, second, cos, sin = x[..., :32], x[..., 32:], xp.cos(angles), xp.sin(angles)
    return xp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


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


@suite.case(
    lambda data: [data.normal(data.rows(1003), 1003), data.integers(1003, data.rows(1003), 1)],
    size=4_108_288,
)
def cross_entropy(xp: Namespace, logits: Array, labels: Array) -> Array:
    shifted = logits - xp.max(logits, axis=1, keepdims=True)
    log_chances = shifted - xp.log(xp.exp(shifted).sum(axis=1, keepdims=True))
    return -xp.take_along_axis(log_chances, labels, axis=1).mean(), xp.argmax(logits, axis=1)


@suite.case(lambda data: [*data.normal(2, data.side(), 64)], size=1_048_576)
def contrastive_loss(xp: Namespace, images: Array, captions: Array) -> Array:
    a, b = (x / xp.sqrt((x * x).sum(axis=1, keepdims=True)) for x in (images, captions))
    weights = xp.exp(10 * (a @ b.T))
    matched = 10 * (a * b).sum(axis=1)
    return (xp.log(weights.sum(axis=0)) + xp.log(weights.sum(axis=1)) - 2 * matched).mean() / 2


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


@suite.case(lambda data: [data.normal(data.rows(3001), 3001)], size=6_146_048, ties=1e-4)
def quantise_weights(xp: Namespace, stored: Array) -> Array:
    weights = stored.T
    scale = xp.max(abs(weights), axis=1, keepdims=True) / 127
    codes = xp.astype(xp.clip(xp.round(weights / scale), -127, 127), xp.int8)
    error = weights - xp.astype(codes, xp.float32) * scale
    return codes, scale, xp.sqrt((error**2).mean())
