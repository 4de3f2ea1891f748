"""Each quick way for small arrays gives what the general code that it stands in for gives."""

import itertools
import operator
import random
from functools import partial

import numpy as np
import public_calls
import pytest

import ndfuse as nd
from ndfuse._basics.watch import set_watching
from ndfuse._core import native_operators
from ndfuse._core.handle import is_number

DTYPES = [
    "bool",
    "uint8",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex128",
    "bfloat16",
]
LAYOUTS = [
    lambda x: x[0, 0, 0],
    lambda x: x[0, 0, :0].copy(),
    lambda x: x[0, 0, :4].copy(),
    lambda x: x.reshape(-1)[::-9],
    lambda x: x[0, :4, :4].copy(),
    lambda x: x[0, :4, :4].T,
    lambda x: x.transpose(1, 0, 2)[:4, :, :8:2],
]
NUMBERS = [0, 1, -1, 2, 300, 0.5, -2.0, True]

pytestmark = pytest.mark.usefixtures("_auto")


@pytest.fixture
def _auto():
    with nd.config(mode="auto"):
        yield


@pytest.fixture(params=["python", "native"])
def _methods(request, monkeypatch):
    for name, method in native_operators.methods().items():
        chosen = method if request.param == "native" else method.__wrapped__
        monkeypatch.setattr(nd.NDArray, name, chosen)


def sample(dtype, layout, seed):
    data = np.random.default_rng(seed).normal(size=(3, 5, 9)) * 3
    if dtype[0] in "fc" and seed % 3 == 2:
        data.flat[::7] = np.resize([np.nan, np.inf, -0.0, 0], 20)
    if dtype == "complex128":
        data = np.vectorize(complex)(data, data[::-1])
    return layout(nd.asarray(abs(data) if dtype == "uint8" else data).astype(dtype))


def outcome(function, makers, keywords):
    """Return all that a program can tell of a call: its result, and its arguments afterwards."""
    args = [make() for make in makers]
    try:
        result = function(*args, **keywords)
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        result = type(error)
    arrays = [x for x in args if isinstance(x, nd.NDArray)]
    after = repr([x.tolist() for x in arrays])
    if not isinstance(result, nd.NDArray):
        return repr(result), after
    is_view = any(np.may_share_memory(result.numpy(), x.numpy()) for x in arrays)
    layout = result.dtype, result.shape, result.size and result.strides
    return layout, is_number(result), is_view, repr(result.tolist()), after


def compare(function, count, keywords=(), each=3):
    """Compare calls whose first argument is of every kind, and whose others are drawn."""
    choices = random.Random(0)
    for seed, (dtype, layout) in enumerate(itertools.product(DTYPES, LAYOUTS)):
        for _ in range(each if count > 1 or keywords else 1):
            makers = [lambda given=(dtype, layout, seed): sample(*given)]
            for _ in range(count - 1):
                kind = choices.choice([dtype, dtype, "int64", "bool", choices.choice(DTYPES)])
                given = kind, choices.choice([layout, *LAYOUTS]), seed + 1
                number = choices.choice(NUMBERS)
                makers.append(
                    choices.choice([lambda x=given: sample(*x)] * 2 + [lambda x=number: x])
                )
            options = {name: choices.choice([0, 1, -1, 5, None]) for name in keywords}
            found = outcome(function, makers, options)
            # While anything may be watching, every call takes the general way.
            set_watching(__name__, True)
            try:
                assert found == outcome(function, makers, options), [make() for make in makers]
            finally:
                set_watching(__name__, False)


def on_whole_numbers(function, *args):
    whole = (nd.nan_to_num(x, posinf=0).round() if isinstance(x, nd.NDArray) else x for x in args)
    return function(*whole) + 0


QUICK = {f: name for name, f in public_calls.public() if hasattr(f, "quick_arguments")}


@pytest.mark.parametrize("function", QUICK, ids=QUICK.values())
def test_functions_with_a_numpy_equal(function):
    most, names = function.quick_arguments
    if function is nd.empty_like:
        compare(lambda x: function(x).zeros_like(), 1)
        return
    if function in (nd.convolve, nd.correlate):
        # Their sums of floats are rounded in another order.
        function = partial(on_whole_numbers, function)
    for count in range(1, most + 1):
        compare(function, count)
    if names:
        compare(function, 1, names)


BINARY = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift lt le eq ne gt ge"


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_operators(name, _methods):
    function = getattr(operator, name)
    compare(function, 2, each=6)
    compare(lambda x, y: function(y, x), 2)
    if update := getattr(operator, f"i{name.rstrip('_')}", None):
        compare(update, 2)


@pytest.mark.parametrize(
    "function",
    [
        *(operator.neg, abs, operator.invert, bool, int, float, operator.index, nd.sqrt),
        *(nd.ravel, nd.squeeze, nd.permute_dims, nd.copy, nd.fliplr, nd.flipud),
        *(nd.NDArray.copy, nd.NDArray.transpose, nd.ascontiguousarray),
        lambda x: x.reshape(-1, 2),
        lambda x: x.astype(nd.int16),
        lambda x: nd.array([x, x]),
        lambda x: nd.array([x, 1.5], nd.complex64),
        lambda x: nd.stack(list(x)),
    ],
)
def test_calls_of_one_array(function, _methods):
    compare(function, 1)


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (operator.getitem, 2),
        (lambda x, i, j: x[i, j], 3),
        (operator.setitem, 3),
        (lambda x, y: x.__setitem__(slice(1, None), y), 2),
        (lambda x, y: x.__setitem__((0, 1), y), 2),
        (lambda x: x.__setitem__(slice(2), x[::2]), 1),
        (lambda x, i: x[i:, None, ..., :i], 2),
        (lambda x, i, y: x.__setitem__((..., slice(i, None)), y), 3),
        (lambda x: x.__setitem__(slice(1, None), x[:-1]), 1),
        (lambda x: x.__setitem__(slice(None, None, -1), x), 1),
        (nd.dot, 2),
        (nd.maximum, 2),
        (nd.copyto, 2),
        (nd.fill_diagonal, 2),
        (nd.putmask, 3),
        (nd.place, 3),
    ],
)
def test_indexing_and_writing(function, count, _methods):
    compare(function, count, each=8)


@pytest.mark.parametrize(
    "function", [nd.zeros, nd.ones, nd.eye, nd.arange, nd.cos, nd.full, nd.add]
)
def test_calls_with_no_array(function):
    for args in itertools.product([0, 3, -1, (2, 3), (), 2.5, True], repeat=2):
        for given in (args[:1], args):
            makers = [lambda x=x: x for x in given]
            found = outcome(function, makers, {})
            set_watching(__name__, True)
            try:
                assert found == outcome(function, makers, {}), given
            finally:
                set_watching(__name__, False)
