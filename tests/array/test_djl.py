"""Each behaviour of DJL's NDArray and of MXNet's guide, under the names that it has here."""

import math
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ndfuse as nd


@pytest.fixture
def manager(mode):
    with nd.NDManager() as found:
        yield found


@pytest.fixture(params=[(3, 4), (181, 183)], ids=["small", "large"])
def pair(request, manager):
    """Return a strided float32 matrix with elements between 0.1 and 0.9, and NumPy's twin."""
    rows, columns = request.param
    data = np.random.default_rng(0).uniform(0.1, 0.9, (rows, 2 * columns)).astype(np.float32)
    return manager.create(data)[:, ::2], data[:, ::2]


def check(found, expected):
    expected = np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert_allclose(found.numpy(), expected, rtol=2e-5 if expected.dtype.kind == "f" else 0)


# Elementwise ------------------------------------------------------------------------------------

ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "mod": np.mod,
    "pow": np.power,
}
BINARY = ARITHMETIC | {
    "maximum": np.maximum,
    "minimum": np.minimum,
    "eq": np.equal,
    "neq": np.not_equal,
    "gt": np.greater,
    "gte": np.greater_equal,
    "lt": np.less,
    "lte": np.less_equal,
}
UNARY = (
    "abs square sqrt cbrt floor ceil round trunc exp log log2 log10 sin cos tan asin acos atan "
    "sinh cosh tanh asinh acosh atanh degrees radians isnan isinf logical_not neg"
)


@pytest.mark.parametrize("name", BINARY)
def test_binary_methods_take_a_number_or_broadcast_an_array(pair, name):
    x, data = pair
    check(getattr(x, name)(0.25), BINARY[name](data, 0.25))
    check(getattr(x, name)(x[1]), BINARY[name](data, data[1]))
    check(x, data)


@pytest.mark.parametrize("name", ARITHMETIC)
def test_in_place_methods_return_the_array(pair, name):
    x, data = pair
    for ours, theirs in [(x[1], data[1].copy()), (0.25, 0.25)]:
        assert getattr(x, f"{name}i")(ours) is x
        data = ARITHMETIC[name](data, theirs)
        check(x, data)
    assert x.negi() is x
    check(x, -data)


def test_in_place_methods_change_a_scalar_and_refuse_what_does_not_fit(manager):
    total = manager.ones(3).sum()
    assert (total.addi(1) is total, total.item()) == (True, 4)
    counts = manager.arange(3)
    for error, attempt in [(TypeError, counts.divi), (ValueError, counts[:1].addi)]:
        with pytest.raises(error):
            attempt([2, 2, 2])
    assert counts.tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_methods(pair, name):
    x, data = pair
    if name in ("abs", "floor", "ceil", "round", "trunc", "acosh"):
        start = 1 if name == "acosh" else -2
        x, data = x * 4 + start, data * 4 + start
    check(getattr(x, name)(), getattr(np, {"neg": "negative"}.get(name, name))(data))


def test_special_values(manager):
    assert np.signbit(manager.zeros(1).neg().item())
    assert manager.create([-2.5, 0.5, 3.5]).round().tolist() == [-2, 0, 4]
    assert manager.zeros(1).log().item() == -math.inf
    x = manager.create([math.nan, -math.inf, 4])
    assert (x.isnan().tolist(), x.isinf().tolist()) == ([1, 0, 0], [0, 1, 0])
    assert manager.create([-4.0, 0.5, 6]).clip(-1, 2).tolist() == [-1, 0.5, 2]


@pytest.mark.parametrize("name", ["logical_and", "logical_or", "logical_xor"])
def test_logic_broadcasts(pair, name):
    x, data = pair
    check(getattr(x.gt(0.4), name)(x[0].lt(0.6)), getattr(np, name)(data > 0.4, data[0] < 0.6))


def test_whole_array_comparisons_give_python_booleans(manager):
    x = manager.full((2, 2), 7.0)
    assert x.content_equals(7) is x.content_equals([[7, 7], [7, 7]]) is True
    assert x.content_equals(8) is x.content_equals(x[0]) is x.content_equals(x.tile(2)) is False
    assert (x.shape_equals(manager.empty((2, 2))), x.shape_equals(x[None])) == (True, False)
    assert (x.allclose(x + 3e-5), x.allclose(x + 3e-4), x.allclose(x + 1, 0, 1)) == (1, 0, 1)
    x[0, 0] = math.nan
    assert (x.allclose(x), x.allclose(x, equal_nan=True), x.content_equals(x)) == (0, 1, 0)


# Reductions -------------------------------------------------------------------------------------


@pytest.mark.parametrize("name", ["max", "min", "sum", "prod", "mean", "median"])
def test_reductions_take_axes_and_keepdims(pair, name):
    x, data = pair
    if name == "prod":
        x, data = x[:3, :4], data[:3, :4]
    check(getattr(x, name)(), getattr(np, name)(data))
    for axis, keepdims in [(0, False), (-1, True), ((0, 1), True)]:
        expected = getattr(np, name)(data, axis, keepdims=keepdims)
        check(getattr(x, name)(axis, keepdims=keepdims), expected)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_positions_counts_and_running_sums(pair, axis):
    x, data = pair
    for name in ("argmax", "argmin"):
        check(getattr(x, name)(axis), getattr(data, name)(axis))
    check(x.cumsum(axis), data.cumsum(axis, np.float64).astype(np.float32))
    check(x.percentile(35, axis), np.percentile(data, 35, axis))
    check(x.std(axis, correction=1), data.std(axis, ddof=1))
    x, data = x.round(), data.round()
    check(x.count_nonzero(axis), np.count_nonzero(data, axis))
    check(x.all(axis), data.all(axis))
    check(x.any(axis), data.any(axis))
    check(x.none(axis), ~data.any(axis))


def test_none_and_argwhere(manager):
    x = manager.zeros((2, 3))
    assert (x.none().item(), x.argwhere().shape) == (True, (0, 2))
    x[1, ::2] = -4
    assert (x.none().item(), x.argwhere().tolist()) == (False, [[1, 0], [1, 2]])
    assert x[1].argwhere().tolist() == [[0], [2]]


@pytest.mark.parametrize("arguments", [(), (1,), (-1,), (1, 1, 2)])
def test_trace(manager, arguments):
    data = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    check(manager.create(data).trace(*arguments), data.trace(*arguments))


def test_sorting_gives_a_new_array_and_keeps_ties_in_order(manager):
    x = manager.create([[5.0, 5, 1], [2, 9, 1]])
    assert x.sort().tolist() == [[1, 5, 5], [1, 2, 9]]
    assert x.sort(0).tolist() == [[2, 5, 1], [5, 9, 1]]
    assert x.sort(descending=True).tolist() == [[5, 5, 1], [9, 2, 1]]
    check(x.argsort(), [[2, 0, 1], [2, 0, 1]])
    check(x.argsort(0, descending=True), [[0, 1, 0], [1, 0, 1]])
    assert x.tolist() == [[5, 5, 1], [2, 9, 1]]


@pytest.mark.parametrize("axis", [0, (0, 1), None])
def test_softmax_divides_by_its_temperature(pair, axis):
    x, data = pair
    weights = np.exp(data.astype(float) / 0.5)
    expected = weights / weights.sum(axis, keepdims=True)
    check(x.softmax(axis, temperature=0.5), expected.astype(np.float32))
    check(x.log_softmax(axis, temperature=0.5), np.log(expected).astype(np.float32))


@pytest.mark.parametrize(
    "shapes",
    [((3,), (3,)), ((2, 3), (3, 4)), ((2, 3), (3,)), ((3,), (3, 2)), ((4, 2, 3), (4, 3, 2))],
)
def test_dot_and_matmul(manager, shapes):
    a, b = (np.arange(math.prod(shape), dtype=np.float32).reshape(shape) for shape in shapes)
    x, y = manager.create(a), manager.create(b)
    check(x.dot(y), np.tensordot(a, b, (-1, max(b.ndim - 2, 0))))
    check(x.matmul(y), a @ b)
    check(x.dot(manager.create(3.0)), a * 3)


# Shapes -----------------------------------------------------------------------------------------


def test_reshaping(pair):
    x, data = pair
    check(x.flatten(), data.flatten())
    check(x.reshape(1, -1), data.reshape(1, -1))
    check(x.reshape_like(x.T), data.reshape(data.T.shape))
    padded = x.expand_dims(0).expand_dims(-1)
    check(padded, data[None, ..., None])
    for squeezed in (padded.squeeze(), padded.squeeze((0, 3)), padded.squeeze(0).squeeze(2)):
        check(squeezed, data)
    check(x.transpose(), data.T)
    check(padded.transpose(2, 0, 3, 1), data.T[:, None, None])
    check(x.swapaxes(0, -1), data.T)
    check(x.broadcast(2, *x.shape), [data, data])
    check(x[0].broadcast(x.shape), np.broadcast_to(data[0], data.shape))


@pytest.mark.parametrize("axis", [0, -1])
def test_joining(pair, axis):
    x, data = pair
    check(x.stack(-x, axis), np.stack([data, -data], axis))
    check(x.concat(-x, axis), np.concatenate([data, -data], axis))
    check(x.concat(nd.NDList(-x, x), axis), np.concatenate([data, -data, data], axis))


def test_split_gives_a_list_of_views(manager):
    x = manager.arange(12.0).reshape(2, 6)
    assert isinstance(x.split(2), nd.NDList)
    assert x.split(2).shapes == [(1, 6), (1, 6)]
    assert x.split([1, 4, 9], axis=1).shapes == [(2, 1), (2, 3), (2, 2), (2, 0)]
    x.split(3, 1)[1].muli(0)
    assert x[0].tolist() == [0, 1, 0, 0, 4, 5]


def test_tiling_and_repeating(pair):
    x, data = pair
    rows, columns = x.shape
    check(x.tile(2), np.tile(data, 2))
    check(x.tile((2, 1, 3)), np.tile(data, (2, 1, 3)))
    check(x.repeat(2), data.repeat(2))
    check(x.repeat(2, 0), data.repeat(2, 0))
    check(x.tile_to((2 * rows, 3 * columns)), np.tile(data, (2, 3)))
    check(x.tile_to([2 * columns]), np.tile(data, 2))
    check(x.repeat_to((2 * rows, 3 * columns)), data.repeat(2, 0).repeat(3, 1))
    check(x.repeat_to(2 * columns), data.repeat(2, 1))
    for same in (x.tile_to(x.shape), x.repeat_to(x.shape)):
        same += 1
    check(x, data)
    assert (x[:0].tile_to((0, columns)).size, x[0, 0].repeat_to(()).shape) == (0, ())


# Parts ------------------------------------------------------------------------------------------


def test_get_takes_positions_strings_and_masks(pair):
    x, data = pair
    check(x.get(-1), data[-1])
    check(x.get(1, 2), data[1, 2])
    check(x.get("1:, -1"), data[1:, -1])
    check(x.get(x.gt(0.5)), data[data > 0.5])
    assert x.item(2, 1) == data[2, 1]


def test_set_takes_values_functions_and_whole_contents(pair):
    x, data = pair
    data = data.copy()
    x.set("1:", x[0])
    x.set(":, 0", lambda column: column.addi(1))
    x.set(x.lt(0.5), 0)
    x.set_scalar(nd.NDIndex(-1, -1), 8)
    data[1:] = data[0]
    data[:, 0] += 1
    data[data < 0.5] = 0
    data[-1, -1] = 8
    check(x, data)
    counting = np.arange(x.size, dtype=np.float32)
    for contents in (counting.tolist(), counting.tobytes(), memoryview(counting), x.like()):
        if isinstance(contents, nd.NDArray):
            contents.set(counting)
        x.muli(0).set(contents)
        check(x, counting.reshape(x.shape))


def test_slice_is_a_view_that_keeps_the_first_axis(pair):
    x, data = pair
    check(x.slice(1), data[1:2])
    check(x.slice(-1), data[-1:])
    check(x.slice(1, 3), data[1:3])
    check(x.slice(2, 2), data[:0])
    x.slice(0).muli(0)
    assert x[0].none()


def test_boolean_mask(pair):
    x, data = pair
    check(x.boolean_mask(x[:, 0] > 0.5), data[data[:, 0] > 0.5])
    check(x.boolean_mask(x[0].round(), axis=-1), data[:, data[0] > 0.5])
    check(x.boolean_mask(x > 0.5), data[data > 0.5])


def test_sequence_mask(pair, manager):
    x, data = pair
    lengths = np.arange(len(data)) * 3
    expected = data.copy()
    for row, length in zip(expected, lengths, strict=True):
        row[length:] = 0
    check(x.sequence_mask(manager.create(lengths, dtype=nd.float32)), expected)
    deep = manager.ones((2, 2, 2), nd.int8).sequence_mask([1, 2], -1)
    check(deep, np.int8([[[1, 1], [-1, -1]], [[1, 1], [1, 1]]]))
    assert manager.full((1, 2), math.nan).sequence_mask([0]).tolist() == [[0, 0]]


def test_create_mask_from_predicates(pair):
    x, data = pair
    check(x.create_mask(lambda v: v > 0.5), data > 0.5)
    check(x.create_mask(lambda v: 0.25 < v < 0.5), (data > 0.25) & (data < 0.5))
    check(x.create_mask(math.isfinite), np.ones(data.shape, bool))


# Properties, copies and exports -----------------------------------------------------------------


def test_properties(manager):
    x = manager.zeros((2, 0, 3))
    assert (x.shape, x.dtype, x.device, x.manager) == ((2, 0, 3), nd.float32, nd.cpu(), manager)
    assert (x.size, x.is_empty, x.is_scalar, x.name) == (0, True, False, None)
    assert (x.sum().is_scalar, x.sum().is_empty, manager.ones(1).is_scalar) == (True, False, False)
    assert x.uid == x.uid
    assert len({manager.ones(1).uid for _ in range(20)} | {x.uid, x[0].uid}) == 22


def test_like_keeps_the_dtype(manager):
    x = manager.full((2, 3), 5, nd.int16)
    assert (x.like().shape, x.like().dtype) == ((2, 3), nd.int16)
    check(x.zeros_like(), np.zeros((2, 3), np.int16))
    check(x.ones_like(), np.ones((2, 3), np.int16))


def test_copies_are_independent(pair):
    x, data = pair
    target, duplicate = nd.empty(x.shape), x.copy()
    x.copy_to(target)
    assert x.astype(nd.float32, copy=False) is x.to_device(nd.cpu()) is x
    cast = x.astype(nd.float32)
    x.muli(0)
    check(target, data.astype(float))
    check(duplicate, data)
    check(cast, data)


def test_exports_are_in_c_order(manager):
    x = manager.create([1, 2, 3, 250], (2, 2), nd.uint8).T
    assert (x.tobytes(), x.flatten().tolist()) == (bytes([1, 3, 2, 250]), [1, 3, 2, 250])
    assert x.astype(nd.float32).tobytes() == struct.pack("=4f", 1, 3, 2, 250)
    assert [type(y.item(1, 1)) for y in (x, x / 2, x > 2)] == [int, float, bool]


def test_encode_keeps_the_name(pair):
    x, data = pair
    x.name = "gewicht"
    decoded = nd.decode(x.encode())
    assert decoded.name == "gewicht"
    check(decoded, data)


@pytest.mark.parametrize("format", ["csr", "coo", "row_sparse"])
def test_sparse_round_trip(manager, format):
    x = manager.eye(3, 4, 2)
    sparse = x.to_sparse(format)
    assert (x.is_sparse, x.sparse_format) == (False, "dense")
    assert (sparse.is_sparse, sparse.sparse_format) == (True, format)
    assert_array_equal(sparse.to_dense().numpy(), x.to_dense().numpy(), strict=True)


def test_text_form(manager):
    x = manager.arange(12.0).reshape(3, 4)
    header = "ND: (3, 4) cpu() float32\n"
    assert x.to_debug_string() == repr(x) == str(x)
    assert x.sum().to_debug_string() == "ND: () cpu() float32\n66."
    assert x[:0].to_debug_string() == "ND: (0, 4) cpu() float32\n[]"
    assert x.to_debug_string(11) == header + "... 12 elements, over max_size=11"
    assert x.to_debug_string(12, 1) == header + "... 2 axes, over max_depth=1"
    corner = "[[0., 1.],\n [4., 5.]]\n... and 8 more elements"
    assert x.to_debug_string(12, 2, 2, 2) == header + corner


@pytest.mark.parametrize(
    ("error", "name", "arguments"),
    [
        (ValueError, "reshape", (5,)),
        (ValueError, "squeeze", (0,)),
        (ValueError, "split", (2, 1)),
        (ValueError, "transpose", (0, 2)),
        (ValueError, "repeat", (2, 2)),
        (ValueError, "stack", ([1.0, 2.0],)),
        (ValueError, "broadcast", (3, 3)),
        (ValueError, "tile_to", ((2, 4),)),
        (ValueError, "tile_to", ((2, 2, 3),)),
        (ValueError, "repeat_to", ((3, 3),)),
        (ValueError, "repeat_to", (-3,)),
        (ValueError, "item", ()),
        (ValueError, "set", ([1, 2, 3],)),
        (ValueError, "set", (np.zeros((3, 2)),)),
        (ValueError, "set", (bytes(6),)),
        (ValueError, "set", ("0", [1, 2])),
        (TypeError, "set", ("0", lambda row: None)),
        (ValueError, "set_scalar", ("0", 1)),
        (ValueError, "copy_to", (nd.ones((1, 2, 3)),)),
        (TypeError, "copy_to", (np.ones((2, 3)),)),
        (IndexError, "slice", (2,)),
        (IndexError, "slice", (-3,)),
        (IndexError, "slice", (1, 0)),
        (IndexError, "slice", (0, 3)),
        (IndexError, "boolean_mask", ([True] * 3,)),
        (ValueError, "sequence_mask", ([1],)),
        (ValueError, "sequence_mask", ([1, -1],)),
        (ValueError, "sequence_mask", ([1, 1.5],)),
        (ValueError, "to_debug_string", (-1,)),
    ],
)
def test_bad_arguments_leave_the_array_alone(manager, error, name, arguments):
    x = manager.full((2, 3), 9.0)
    with pytest.raises(error, match=r"^\w+: "):
        getattr(x, name)(*arguments)
    assert x.content_equals(9)
