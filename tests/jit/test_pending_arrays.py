"""What regions fuse: slices of pending arrays, and several results in one kernel."""

from functools import partial

import numpy as np
import pytest
import scipy.special
from test_boxed_objects import _compiling, outcome  # noqa: F401

import ndfuse as nd
from ndfuse._backends.cpu.program import Compiled
from ndfuse._basics import tuning
from ndfuse._jit.native.emitter import Emitter

GRID = np.arange(37 * 41.0).reshape(37, 41) % 23


def second_differences(x):
    d = x[1:] - x[:-1]
    return (d[1:] - d[:-1])[:, ::-2] + (x[0] * 2)[None, ::2]


def three_results(x):
    mean = 0.5 * x + 0.25 * x[::-1]
    square = mean * mean + 2 * x
    return x - mean / (square + 1), mean, square


def the_base_changes(x):
    y = x * 2
    part = y[1:, ::-1]
    before = part + 1
    y += 1
    return part, before, y


def the_slice_changes(x):
    y = x * 2
    part, other = y[2:], y[:, 3]
    part[::2] = -1
    return y, other * 1


def the_input_changes(x):
    part = (x + 1)[3:9, None, -1]
    x[:] = 0
    return part


def overlapping(x):
    y = x + 0.5
    y[1:] = y[:-1] * 2
    y[:, :-1] += y[:, 1:]
    return y


def handed_over_while_pending(x, n):
    y = x * 3
    part, empty = y[n - 1 :: -2, 1], y[5:2]
    total = x[0, 0] + n**40
    part[0] = total
    return y, part, empty


def many_slices(x):
    y = np.sqrt(x * x + x + 1)
    return sum(y[k : k + 20] for k in range(12))


def in_one_branch(x, n):
    part = (x - 1)[1:]
    return part[n] if n > 2 else part[0] * 2


def reshaped(x):
    a, b, c = x.shape
    joined = x.transpose(2, 0, 1).reshape(c, -1)
    copied = x.transpose(0, 2, 1).reshape(a, b * c)
    gapped = x[:, :, 1:].reshape(a, 1, -1)
    split = x.T.reshape(c, b, 2, -1)
    for y in (joined, copied, gapped, split):
        y += c
    return joined, copied, gapped, split


def wrapped(x, width):
    x[x > width / 2] = x[x > width / 2] - width
    x[x < -width / 2] = x[x < -width / 2] + width


CUBE = np.arange(6 * 7 * 9.0).reshape(6, 7, 9)
CASES = [
    (wrapped, GRID - 11, 7),
    (reshaped, CUBE), (reshaped, np.asfortranarray(CUBE)), (reshaped, CUBE[::-1, 1:]),
    (second_differences, GRID), (second_differences, GRID.T), (three_results, GRID),
    (three_results, GRID.astype(int)), (the_base_changes, GRID), (the_slice_changes, GRID),
    (the_input_changes, GRID), (overlapping, GRID), (handed_over_while_pending, GRID, 9),
    (many_slices, GRID), (in_one_branch, GRID, 1), (in_one_branch, GRID, 3),
]  # fmt: skip


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_the_outcome_is_pythons(case):
    function, *args = case
    assert outcome(nd.jit(function, strict=True), args) == outcome(function, args)


def test_a_returned_slice_is_a_view_of_its_base():
    part, _, whole = nd.jit(the_base_changes, strict=True)(GRID)
    assert part.base is whole
    assert part.strides == (41 * 8, -8)


@pytest.mark.parametrize("function", [second_differences, three_results])
def test_it_is_one_kernel(function, monkeypatch):
    launches, launch = [], Emitter.launch
    monkeypatch.setattr(Emitter, "launch", lambda c, x: (launches.append(x), launch(c, x)))
    nd.jit(function, strict=True)(GRID)
    assert len(launches) == 1


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@pytest.mark.parametrize("name", ["erf", "erfc", "expit"])
def test_scipys_functions(name, dtype):
    special = getattr(scipy.special, name)

    def twice(x):
        return special(x) * 2, special(x[3])

    x = np.linspace(-5, 5, 999).astype(dtype)
    for found, expected in zip(nd.jit(twice, strict=True)(x), twice(x), strict=True):
        assert (type(found), found.dtype) == (type(expected), expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=16 * np.finfo(found.dtype).eps)


def test_a_hot_kernel_is_compiled_again_and_keeps_its_bits(monkeypatch):
    def waves(x):
        return np.sin(x) * np.exp(-x), np.cos(x * 3).sum()

    x, heated, heat = np.linspace(0, 9, 50_001), [], Compiled.heat
    monkeypatch.setattr(Compiled, "heat", lambda code: (heated.append(code), heat(code)))
    monkeypatch.setattr(tuning, "HOT_WORK", 20_000_000)
    jitted = nd.jit(waves, strict=True)
    cold = outcome(jitted, [x])
    assert not heated
    for _ in range(40):
        jitted(x)
    assert len(heated) == 2
    assert outcome(jitted, [x]) == cold


def launches_of(monkeypatch, function, *args):
    """Return how many launches a function compiles to, after comparing its result with Python's."""
    launches, launch = [], Emitter.launch
    monkeypatch.setattr(Emitter, "launch", lambda c, x: (launches.append(x), launch(c, x)))
    assert outcome(nd.jit(function, strict=True), args) == outcome(function, args)
    return len(launches)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "argmax", "argmin", "any", "all"])
@pytest.mark.parametrize("axis", [1, 2])
def test_a_short_reduction_fuses_with_the_work_around_it(monkeypatch, name, axis):
    reduce = getattr(np, name)

    def weighted(x):
        return x * (reduce(x * 2 - 4, axis=axis, keepdims=True) + 1)

    x = np.arange(600.0).reshape(50, 3, 4) % 7
    assert launches_of(monkeypatch, weighted, x) == 1


def test_results_from_different_inputs_share_a_kernel(monkeypatch):
    def momentum(x, speed, force):
        speed = 0.5 * speed + 0.25 * force
        return x - speed, speed

    assert launches_of(monkeypatch, momentum, GRID, GRID + 1, GRID * 2) == 1


def test_a_costly_array_is_computed_once_for_a_statements_two_reductions(monkeypatch):
    def moments(x):
        y = np.sqrt(x * x) / 2
        return y.max(), y.min()

    assert launches_of(monkeypatch, moments, GRID) == 3


class Smoother:
    def __call__(self, x):
        print(end="")
        for _ in range(3):
            x = 0.5 * x + 0.25 * x[::-1]
        return x


def filled(x, value):
    x[1:] = value
    return x


def swapping(x, y):
    for _ in range(3):
        x, y = filled(y, x[:-1] * 2), x
    return x, y


@pytest.mark.parametrize("function", [Smoother(), partial(Smoother.__call__, None)])
def test_a_callable_with_a_line_of_python_still_gets_regions(function):
    jitted = nd.jit(function)
    np.testing.assert_array_equal(jitted(GRID), function(GRID))
    assert [region.kind for region in jitted.explain(GRID).regions] == ["loops"]


class Negation:
    def __call__(self, x):
        return -x


def scaled(x, by=1):
    for _ in range(3):
        x = x * by
    return x


def keywords_change_in_the_call(x):
    function = partial(scaled)
    return function(function.keywords.update(by=2) or x)


def class_changes_in_the_call(x):
    function = Smoother()
    return function(setattr(function, "__class__", Negation) or x)


def instance_has_its_own_call(x):
    for _ in range(3):
        function = Negation()
        function.__call__ = scaled
        x = function(x)
    return x


@pytest.mark.parametrize(
    "function", [keywords_change_in_the_call, class_changes_in_the_call, instance_has_its_own_call]
)
def test_what_is_called_is_decided_as_in_python(function):
    np.testing.assert_array_equal(nd.jit(function)(GRID), function(GRID))


def test_a_call_inside_a_tuple_may_write_to_its_argument():
    args = GRID, GRID + 1
    assert outcome(nd.jit(swapping, strict=True), args) == outcome(swapping, args)


@pytest.mark.parametrize("shape", [(37, 41), (3, 9, 70), (9, 3, 5), (600, 130), (6, 0), (0, 6)])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_running_totals_along_rows_have_numpys_bits(shape, dtype, order):
    def totals(x, axis):
        return np.cumsum(-x, axis), np.cumprod(x / 3 + 1, axis), np.cumsum(x[..., ::-1] * 0, axis)

    x = np.random.default_rng(0).uniform(-2, 2, shape).astype(dtype, order)
    x[:1] = 0
    axis = -1 if order == "C" else 0
    for found, expected in zip(nd.jit(totals)(x, axis), totals(x, axis), strict=True):
        assert (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes())


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((5, 37, 29), (5, 29, 41)),
        ((2, 3, 37, 29), (3, 29, 70)),
        ((6, 1, 37, 29), (1, 5, 29, 41)),
        ((37, 29), (6, 29, 41)),
        ((6, 37, 29), (29, 41)),
        ((0, 37, 29), (0, 29, 41)),
        ((6, 37, 0), (6, 0, 41)),
        ((700, 5, 6), (700, 6, 7)),
        ((7, 7), (3, 2, 7, 7)),
        ((5, 6, 37, 29), (29, 41)),
        ((5, 6, 37, 29), (5, 6, 29, 1)),
    ],
)
@pytest.mark.parametrize("order", ["C", "F", "transposed"])
def test_products_of_stacks(first, second, order):
    def product(a, b):
        return a @ b + 1

    a, b = (np.random.default_rng(0).integers(-9, 9, x).astype("f4") for x in (first, second))
    a, b = (x.mT.copy().mT if order == "transposed" else x.copy(order) for x in (a, b))
    found, expected = nd.jit(product)(a, b), product(a, b)
    np.testing.assert_array_equal(found, expected, strict=True)
    assert found.squeeze().strides == expected.squeeze().strides or not found.size
