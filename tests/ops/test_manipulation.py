"""Joining, rearranging, accumulating, sorting and searching, against NumPy."""

import numpy as np
import pytest
from oracle import assert_same, check, sample

import ndfuse as nd

pytestmark = pytest.mark.usefixtures("mode")

EXACT = {
    "concat": lambda xp, x: xp.concat([x, x * 2, x[:0]]),
    "concat columns": lambda xp, x: xp.concat((x + 1, x[:, ::-1]), axis=-1),
    "concat flat": lambda xp, x: xp.concat([x, x.T], axis=None),
    "concat promoted": lambda xp, x: xp.concat([x > 0, x]),
    "concat one": lambda xp, x: xp.concat([x]),
    "stack": lambda xp, x: xp.stack([x, -x]),
    "stack last": lambda xp, x: xp.stack([x, x + 1, x], axis=-1),
    "unstack": lambda xp, x: xp.unstack(x[:3]),
    "roll": lambda xp, x: xp.roll(x, 5),
    "roll axes": lambda xp, x: xp.roll(x + 1, (-2, 1000), (0, 1)),
    "roll nothing": lambda xp, x: xp.roll(x, 0, 1),
    "flip": lambda xp, x: (xp.flip(x), xp.flip(x * 2, axis=1)),
    "moveaxis": lambda xp, x: xp.moveaxis(x[None], (0, 1), (2, 0)),
    "tile": lambda xp, x: (xp.tile(x, (2, 1, 3)), xp.tile(x, 0)),
    "repeat": lambda xp, x: (xp.repeat(x, 2), x.repeat(3, 0), x.repeat(0, 1)),
    "repeat each": lambda xp, x: xp.repeat(x, xp.arange(x.shape[1]) % 3, axis=1),
    "broadcast_arrays": lambda xp, x: xp.broadcast_arrays(x[0], x[:, :1]),
    "cumsum": lambda xp, x: (x.cumsum(), x.cumsum(0), x.cumsum(1), xp.cumsum(x > 0, 1)),
    "cumprod": lambda xp, x: xp.cumulative_prod(x, axis=0, include_initial=True),
    "diff": lambda xp, x: (xp.diff(x), xp.diff(x, n=2, axis=0), xp.diff(x > 0)),
    "diff edges": lambda xp, x: xp.diff(x, prepend=0, append=x[:, :2]),
    "sort": lambda xp, x: (xp.sort(x), xp.sort(x, axis=0), xp.sort(x, axis=None)),
    "argsort": lambda xp, x: [xp.argsort(x, axis=n, stable=True) for n in (0, 1, None)],
    "take": lambda xp, x: (xp.take(x, xp.arange(-2, 3), axis=1), x.take(xp.arange(x.size)[::-1])),
    "take modes": lambda xp, x: [x.take(xp.arange(-9, 500), 0, mode=m) for m in ("wrap", "clip")],
    "take_along_axis": lambda xp, x: xp.take_along_axis(x, xp.argsort(x, stable=True) - 1, 1),
    "take_along_axis wide": lambda xp, x: xp.take_along_axis(x, xp.arange(3)[:, None], 0),
    "nonzero": lambda xp, x: (xp.nonzero(x), (x[None] > 0).nonzero()),
    "count_nonzero": lambda xp, x: [xp.count_nonzero(x, axis=n) for n in (None, 0, (0, 1))],
    "searchsorted": lambda xp, x: xp.searchsorted(xp.sort(x[0]), x, side="right"),
    "tril": lambda xp, x: (xp.tril(x, k=-1), xp.triu(x[None], k=2), xp.tril(x > 0)),
    "diagonal": lambda xp, x: ((x + 1).diagonal(), x.diagonal(-2), xp.diagonal(x, 9999)),
    "divmod": lambda xp, x: (divmod(x, 3), divmod(7, abs(x) + 1)),
}
ROUNDED = {
    "tensordot": lambda xp, x: (xp.tensordot(x, x), xp.tensordot(x, x[None], ((0,), (1,)))),
    "vecdot": lambda xp, x: (xp.vecdot(x, x[0]), xp.vecdot(x, x, axis=-2)),
    "trace": lambda xp, x: x.trace(1),
}
SHAPES = [(5, 8), (331, 806)]


def _strided(program):
    return lambda xp, x: program(xp, x[::-1, ::2])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", EXACT)
def test_equals_numpy(name, shape):
    check(_strided(EXACT[name]), sample(shape, np.float32))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ROUNDED)
def test_is_close_to_numpy(name, shape):
    check(_strided(ROUNDED[name]), sample(shape), tolerance=1e-13)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "name", ["concat", "concat columns", "stack", "stack last", "roll axes", "tile", "sort", "tril"]
)
def test_layout_is_numpys(name, shape):
    check(EXACT[name], np.asfortranarray(sample(shape, np.int16)), layout=True)


@pytest.mark.parametrize("size", [7, 300, 70_001])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_with_nans_last(size, dtype, descending):
    values = np.resize([4, -np.nan, 0.0, -np.inf, -0.0, np.inf, np.nan, -0.0, 4, 0.0, -1], size)
    order = np.argsort(-values if descending else values, stable=True)
    x = nd.asarray(values).astype(dtype)
    assert_same(x.argsort(descending=descending), order)
    found = x.sort(descending=descending).astype(nd.float64)
    assert_same(found, values[order])
    assert_same(nd.signbit(found[found == 0]), np.signbit(values[order][values[order] == 0]))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "int64", "uint64"])
def test_sorting_integers_over_their_whole_range(dtype):
    bits = np.random.default_rng(1).integers(0, 256, (3, 8000), np.uint8)
    data = bits > 127 if dtype == "bool" else bits.view(dtype)
    data[:, 1::2] = data[:, ::2] ^ (data[:, ::2] > 0)
    x = nd.asarray(data)
    assert_same(x.argsort(), data.argsort(stable=True))
    assert_same(x.argsort(descending=True), (~data).argsort(stable=True))
    assert_same(x.sort(descending=True), np.sort(data)[:, ::-1])


def test_argsort_tells_apart_keys_that_differ_in_their_last_bits():
    data = 1 + sample((4, 3000), np.int64) * 2.0**-50
    data[:, 0] = -1e300
    check(lambda xp, x: xp.argsort(x, stable=True), data)


def test_the_sort_method_leaves_the_array_alone():
    x = nd.asarray([3, 1, 2])
    assert (x.sort().tolist(), x.tolist()) == ([1, 2, 3], [3, 1, 2])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_totals_do_not_stall(dtype):
    totals = nd.ones(4096, dtype).cumsum()
    assert (totals.dtype.name, float(totals[-1])) == (dtype, 4096)


@pytest.mark.parametrize("size", [4, 40_000])
def test_joined_arrays_are_copies(size):
    x = nd.arange(float(size))
    doubled = x * 2
    results = [nd.concat([doubled, x]), nd.roll(doubled, 0), nd.tile(x, 1), nd.repeat(x, 1)]
    for result in results:
        result[:] = -1
    assert_same([x, doubled], [np.arange(float(size)), np.arange(size) * 2.0])


@pytest.mark.parametrize("rows", [2, 20_000])
@pytest.mark.parametrize(
    ("error", "message", "program"),
    [
        (ValueError, "concat: needs shapes", lambda x: nd.concat([x, x[:, :1]])),
        (ValueError, "concat: needs at least one", lambda x: nd.concat([])),
        (ValueError, "concat: axis 2", lambda x: nd.concat([x, x], axis=2)),
        (ValueError, "stack: needs arrays of one shape", lambda x: nd.stack([x, x[1:]])),
        (ValueError, "roll: needs one shift", lambda x: nd.roll(x, (1, 2, 3), (0, 1))),
        (ValueError, "tile: needs repetitions", lambda x: nd.tile(x, -1)),
        (ValueError, "tile: shape", lambda x: nd.tile(x, (2**40, 2**40))),
        (ValueError, "repeat: needs a count", lambda x: x.repeat(-1)),
        (ValueError, "repeat: shape", lambda x: x.repeat(2**62)),
        (ValueError, "repeat: needs counts", lambda x: x.repeat([2**62] * 3, 1)),
        (ValueError, "repeat: needs one count", lambda x: x.repeat([1, 2], 1)),
        (TypeError, "repeat: needs integer", lambda x: x.repeat(1.5)),
        (ValueError, "cumulative_sum: needs an axis", nd.cumulative_sum),
        (ValueError, "diff: needs an order", lambda x: nd.diff(x, -1)),
        (ValueError, "sort: axis 2", lambda x: x.sort(2)),
        (IndexError, "take: index 3", lambda x: x.take([0, 3], 1)),
        (TypeError, "take: needs integer", lambda x: x.take([0.5])),
        (IndexError, "take_along_axis: index -4", lambda x: nd.take_along_axis(x, x - 4)),
        (ValueError, "take_along_axis: needs indices", lambda x: nd.take_along_axis(x, x[0])),
        (ValueError, "searchsorted: needs a vector", lambda x: nd.searchsorted(x, 1)),
        (ValueError, "tensordot: needs equal extents", lambda x: nd.tensordot(x, x, 1)),
        (ValueError, "vecdot: needs equal extents", lambda x: nd.vecdot(x, x[:, :1])),
        (ValueError, "diagonal: needs at least 2", lambda x: x[0].diagonal()),
    ],
)
def test_bad_input(error, message, program, rows):
    with pytest.raises(error, match=message):
        program(nd.zeros((rows, 3), nd.int64))
