"""A program for each kind of code that the CPU back end writes, at any length.

Each takes a vector of `n` small whole numbers, and gives exactly NumPy's results.
"""

import fuzzing
import numpy as np

import ndfuse as nd


def _table(xp, x, width):
    """Return rows that fill their memory exactly."""
    return xp.array(np.resize(np.asarray(x), (x.size, width)))


def _elementwise(xp, x):
    return x + 1, xp.where(x > 2, x, x * 2), x > 1, x.astype("float64"), x.astype("float16")


def _maths(xp, x):
    zero = x.astype("float32") * 0
    return (
        xp.exp(zero) + xp.log(zero + 1),
        xp.sin(zero) + xp.tanh(zero),
        x % 3,
        xp.sqrt(x * x * 1.0),
    )


def _strided(xp, x):
    return x[::-1] * 2, x[::2] + 1, x[::-2] + 1, x[x.size % 3 :: 3] + 1, x[::-5] + 1


def _whole_reductions(xp, x):
    return x.max(), x[::-1].argmin(), (x * 1.0).sum(dtype="float64"), (x > 3).any(), x[::-3].min()


def _rows_and_columns(xp, x):
    tall, wide = _table(xp, x, 37), _table(xp, x, 37).T.copy()
    return tall.max(0), tall.argmax(1), wide.max(0), wide[::-1, ::-1].max(1), wide - wide.min(0)


def _records(xp, x):
    points = _table(xp, x, 3)
    return points.max(1), points * points[0], points[::-1, ::-1] + 1, points.max(0)


def _kept_rows(xp, x):
    def centred(y, axis):
        costly = xp.sqrt(y * y * 4.0) / 2
        return costly - costly.max(axis, keepdims=True)

    blocks = _table(xp, x, 3 * 35).reshape(-1, 3, 35).astype("float32")
    short = _table(xp, x, 13).astype("float32")
    return (
        centred(short, 1),
        centred(short.T.copy(), 0),
        centred(blocks[:, :, 1:].repeat(2, 1)[:, :, 1:], (1, 2)),
    )


def _rolls(xp, x):
    table = _table(xp, x, 3).T.copy()
    return xp.roll(x, -1) + xp.roll(x, 40), xp.roll(table, (1, 5), (0, 1)) + table


def _transposes(xp, x):
    table = _table(xp, x, 41)
    return table.T.copy(), table[::-1].T.copy() + table.reshape(41, -1)


def _all_pairs(xp, x):
    points = _table(xp, x, 3) * 1.0
    return (abs(points[:, None] - points[::-1]).max(-1).argmin(1),)


def _scans(xp, x):
    table = _table(xp, x % 2, 5).astype("int32")
    return xp.cumsum(table[::-1, 0]), xp.cumsum(table, axis=0), xp.cumsum(table, axis=1)


def _gathers(xp, x):
    places, table = xp.arange(x.size) * 7 % x.size - 1, _table(xp, x, 5)
    return x[places] + 1, x[::-1][places], table[places], xp.take(table.T, places, 1)


def _masks(xp, x):
    y = x.copy()
    y[::-1][x > 2] = 7
    return x[x > 1], x[::-1][x > 0], xp.nonzero(x)[0], _table(xp, x, 3)[x > 2], y + 1


def _scatters(xp, x):
    y, table, places = x * 0, _table(xp, x, 4), xp.arange(x.size) * 7 % x.size
    y[places] = x
    table[::-1][places] = _table(xp, x, 4) + 1
    return y, table, xp.bincount(x.astype("int64"))


def _joins(xp, x):
    joined = xp.concatenate([x + 1, x[::-1]]), xp.stack([x, x * 2, x], -1), xp.roll(x, 3) + 1
    return *joined, xp.repeat(x, 3), xp.tile(x, 2), xp.pad(x, 2, "edge")


def _sorts(xp, x):
    short = _table(xp, x, 7)
    return xp.sort(short, axis=1), xp.sort(x[::-1]), xp.argsort(x, stable=True)


def _writes(xp, x):
    y, grid = x.copy(), _table(xp, x, 35)
    y[::-1] = x + 1
    y[2::3] = 1
    y[1:] += y[:-1].copy()
    grid[:, 1:-1] = grid[:, 2:] + grid[::-1, :-2]
    return y, grid


def _products(xp, x):
    table = _table(xp, x, 35).astype("float32")
    small = table[:1].T * table[0]
    return table @ small, table.T @ table, table[::-1] @ small.T, table @ table[0], table @ table.T


def _replays(xp, x):
    def step(table):
        table[1:] *= 2
        return table.T @ table, table.max(0)

    return (nd.jit(step, strict=True) if xp is nd else step)(_table(xp, x, 35).astype("float64"))


FAMILIES = {
    function.__name__[1:]: function
    for function in (
        *(_elementwise, _maths, _strided, _whole_reductions, _rows_and_columns, _records),
        *(_transposes, _all_pairs, _scans, _gathers, _masks, _scatters, _joins, _sorts),
        *(_writes, _products, _replays, _kept_rows, _rolls),
    )
}


def compare_family(family, n, dtype):
    data = (np.arange(n) * 3 % 5).astype(dtype)
    results = zip(FAMILIES[family](nd, nd.asarray(data)), FAMILIES[family](np, data), strict=True)
    for number, (found, expected) in enumerate(results):
        assert np.array_equal(found, expected), (family, number, n, dtype)


def check_family(family, n, dtype):
    """Compare on the paths of the largest arrays, with streamed stores and split reductions."""
    with fuzzing.shrunk("compiled"):
        compare_family(family, n, dtype)
