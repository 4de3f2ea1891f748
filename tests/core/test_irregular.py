"""Slices of sizes that seldom repeat need no plans, and behave as other arrays do."""

import numpy as np
import pytest

import ndfuse as nd
from ndfuse._core.irregular import is_irregular, is_odd_cut
from ndfuse._runtime import force
from ndfuse._runtime.plan import Plan

LENGTHS = (41_111, 52_347, 77_779, 130_003)


@pytest.fixture
def plans(monkeypatch):
    made, make = [], Plan.__init__
    monkeypatch.setattr(Plan, "__init__", lambda *args: made.append(1) or make(*args))
    force.clear_plans()
    with nd.config(mode="auto"):
        yield made


def numbers(*shape):
    return np.random.default_rng(0).integers(-9, 10, shape or 200_000).astype(np.float64)


def add_in_place(xp, x, n):
    x[7 : n + 7] += 0.5 * x[-n:]


def fill(xp, x, n):
    x[:n] = n


def shift(xp, x, n):
    x[5 : n + 5] = x[:n]


def knapsack(xp, x, n):
    x[-n:] = xp.maximum(x[-n:], x[:n] + 3)


def into_out(xp, x, n):
    xp.subtract(x[1 : n + 1], x[:n], out=x[:n])


LOOPS = {
    **{function.__name__: function for function in (add_in_place, fill, shift, knapsack, into_out)},
    "sum": lambda xp, x, n: x[:n].sum(),
    "lagged mean": lambda xp, x, n: (x[:n] * x[-n:]).mean(),
    "dot": lambda xp, x, n: xp.dot(x[:n], x[-n:]) + x[:n] @ x[:n],
    "extremes": lambda xp, x, n: abs(x[:n]).max() + (-x[:n]).argmin(),
    "counts": lambda xp, x, n: xp.count_nonzero(x[:n] > 0) + (x[:n] > 8).argmax(),
    "selection": lambda xp, x, n: (x[:n][x[:n] > -9] * 2).sum(),
    "join": lambda xp, x, n: xp.concatenate([x[:n], x[:3]]),
    "copy": lambda xp, x, n: x[:n].copy(),
    "block": lambda xp, x, n: x.reshape(400, 500)[:, : n % 150 + 317].sum(),
    "block product": lambda xp, x, n: x[:400] @ x.reshape(400, 500)[:, : n % 150 + 317],
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_over_odd_lengths_plans_nothing(name, plans):
    data = numbers()
    x = nd.asarray(data)
    for n in LENGTHS:
        found, expected = LOOPS[name](nd, x, n), LOOPS[name](np, data, n)
        assert expected is None or np.array_equal(np.asarray(found), expected)
    assert np.array_equal(np.asarray(x), data)
    assert not plans


@pytest.mark.parametrize("part", [99_998, 99_951, 50_000, 50_001, 65_536, 70_000])
def test_stencils_moving_windows_halves_and_batches_still_fuse(part, plans):
    assert not is_odd_cut((part,), (100_000,))
    x = nd.asarray(numbers(100_000))
    assert len(nd.explain(x[:part] + x[-part:]).kernels) == 1


def test_a_long_chain_is_deferred_after_all(plans):
    y = nd.asarray(numbers())[:130_003]
    assert is_irregular(y * 2)
    for _ in range(8):
        y = y * 2 + 1
    assert len(nd.explain(y).kernels) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [*LENGTHS, 300_007])
def test_a_slice_gives_the_bits_of_its_copy(n, dtype, plans):
    data = np.random.default_rng(1).normal(size=400_000).astype(dtype)
    part, copy = nd.asarray(data)[:n], nd.asarray(data[:n])
    assert is_irregular(part) and not is_irregular(copy)
    functions = (nd.sum, nd.mean, nd.std, nd.exp, nd.softmax, nd.cumsum, nd.linalg.norm, nd.diff)
    for function in (*functions, nd.trapezoid, nd.nanvar, lambda x: x**1.5, lambda x: x // 0.3):
        assert function(part).tobytes() == function(copy).tobytes()


def test_pending_work_keeps_what_it_read_and_a_slice_sees_later_writes(plans):
    data = numbers()
    x = nd.asarray(data) + 0
    part = x[:77_779]
    before, of_part = x * 2, nd.sign(part)
    part += 1
    x *= 3
    assert np.array_equal(before, data * 2)
    assert np.array_equal(of_part, np.sign(data[:77_779]))
    assert np.array_equal(part, (data[:77_779] + 1) * 3)


def test_a_pending_mask_that_is_searched_again_and_again_is_stored(plans):
    data = np.random.default_rng(2).random(1_000_000)
    flags = nd.asarray(data) > 0.99
    for start in range(1001, 1040):
        assert flags[start:].argmax() == (data[start:] > 0.99).argmax()
    assert len(plans) <= 2


def test_gradients_and_managers_see_operations_on_a_slice(plans):
    data = numbers()
    part = nd.asarray(data)[:41_111]
    assert np.array_equal(nd.grad(lambda x: (x * x).sum())(part), 2 * data[:41_111])
    with nd.NDManager() as manager:
        part.attach(manager)
        doubled = part * 2
    assert doubled.is_closed


def test_a_read_only_slice_refuses_writes(plans):
    x = nd.asarray(numbers())
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        x[:41_111] += 1
    with pytest.raises(ValueError, match="read-only"):
        x[:41_111] = 1


def test_rows_and_elements_of_a_large_strided_view(plans):
    data = numbers(600, 400)
    x = nd.asarray(data)
    before, kept = x + 1, data + 1
    for whole in (x, data):
        part = whole.T[::2]
        part[3] = part[5] + part[7, 9]
        part[1, 2] = 4.5
        part.flat[[5, 700]] = 7
        whole[:, ::2].flat[[3, 900]] = 8
    assert np.array_equal(x, data)
    assert np.array_equal(before, kept)
    with pytest.raises(ValueError, match="read-only"):
        nd.broadcast_to(x, (2, 600, 400))[0, 0, 0] = 1


@pytest.mark.parametrize("shape", [(100_000,), (50_000, 3)])
def test_a_few_rows_of_a_large_array_are_read_and_written(shape, plans):
    data, picks = numbers(*shape), np.array([7, -1, 7, 300])
    x, index = nd.asarray(data), nd.asarray(picks)
    before, kept = x + 1, data + 1
    x[index] = x[index[::-1]] * 2
    data[picks] = data[picks[::-1]] * 2
    assert np.array_equal(x, data)
    assert np.array_equal(before, kept)
    with pytest.raises(IndexError, match="out of bounds"):
        x[index + 100_000]
