"""A loop whose sizes keep changing is not planned at each size, and gives the same bits."""

import numpy as np
import pytest

import ndfuse as nd
from ndfuse._basics import tuning
from ndfuse._runtime import force
from ndfuse._runtime.plan import Plan


@pytest.fixture
def plans(monkeypatch):
    made, make = [], Plan.__init__
    monkeypatch.setattr(Plan, "__init__", lambda *args: made.append(1) or make(*args))
    force.clear_plans()
    with nd.config(mode="auto"):
        yield made


def eliminate(xp, a):
    for k in range(100):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= xp.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


def test_elimination_is_planned_at_a_few_sizes(plans):
    a = np.random.default_rng(0).random((300, 300)) + 300 * np.eye(300)
    found = np.asarray(eliminate(nd, nd.asarray(a)))
    assert np.array_equal(found, eliminate(np, a))
    # The update is one of three graphs, by how much of the matrix it covers.
    assert len(plans) <= 3 * tuning.SIZES_PLANNED


def test_a_size_that_comes_back_is_planned_and_keeps_its_bits(plans):
    data = np.random.default_rng(1).normal(size=(200, 300)).astype(np.float32)
    x = nd.asarray(data)

    def lagged(xp, x, k):
        return np.asarray(xp.where(x[:, k:] > 0, x[:, :-k] * x[:, k:] + 1, x[:, k:] / 3))

    for k in range(1, 30):
        assert np.array_equal(lagged(nd, x, k), lagged(np, data, k))
    before = len(plans)
    for _ in range(40):
        assert np.array_equal(lagged(nd, x, 29), lagged(np, data, 29))
    assert before <= tuning.SIZES_PLANNED
    assert len(plans) == before + 1


def test_inexact_work_without_a_family_is_always_planned(plans):
    x = nd.asarray(np.random.default_rng(2).normal(size=(200, 300)))
    for k in range(1, 31):
        nd.evaluate(nd.exp(x[:, k:]) + 1)
    assert len(plans) == 30


def test_every_lag_of_an_autocorrelation_shares_one_plan(plans):
    data = np.random.default_rng(3).normal(size=70_000)
    x = nd.asarray(data)
    found = [float((x[:-k] * x[k:]).mean()) for k in range(1, 300)]
    np.testing.assert_allclose(found, [(data[:-k] * data[k:]).mean() for k in range(1, 300)], 1e-9)
    assert len(plans) == 1


def test_bits_do_not_depend_on_which_size_came_first(plans):
    x = nd.asarray(np.random.default_rng(4).normal(size=(70_000, 9)).astype(np.float32))

    def products(sizes):
        force.clear_plans()
        return {n: (x[:n].T @ x[:n, 0]).tobytes() + nd.exp(x[:n]).sum().tobytes() for n in sizes}

    sizes = [66_000, 69_999, 67_123]
    assert products(sizes) == products(sizes[::-1])


PROGRAMS = {
    "elementwise": lambda xp, x: x * 2 + x[:, :1],
    "whole sum": lambda xp, x: (x * x).sum(),
    "row sums": lambda xp, x: x - (x + 1).sum(axis=1, keepdims=True),
    "column sums": lambda xp, x: x - (x + 1).sum(axis=0),
    "extremes": lambda xp, x: (x + 1).argmax(axis=0) + (x * x).argmin() + abs(x).max(),
    "transposed extreme": lambda xp, x: (x.T + 1).argmax(),
    "differences": lambda xp, x: (x * x)[1:] - (x * x)[:-1],
    "stored differences": lambda xp, x: xp.diff(xp.cumsum(x, axis=0), n=2, axis=0),
    "reversed": lambda xp, x: (x + 1)[::-1] * x,
    "ends": lambda xp, x: (x + 1)[-3:].sum(axis=0) * x,
    "flat": lambda xp, x: (x + 1).reshape(-1) * 2,
    "scan along rows": lambda xp, x: xp.cumsum(x + 1, axis=1),
    "positions": lambda xp, x: (xp.arange(len(x))[:, None] * x).sum(axis=0),
    "gather": lambda xp, x: xp.take(x + 1, abs(x[:, 0]).astype(xp.int64), axis=0) + x,
    "product": lambda xp, x: x.T @ x[:, 0],
    "in place": lambda xp, x: xp.add(x[:, ::2], 1, out=x.copy()[:, ::2]),
}


@pytest.mark.parametrize("width", [1, 3, 70])
@pytest.mark.parametrize("name", PROGRAMS)
def test_members_of_a_family_read_and_write_just_their_own_rows(name, width):
    data = np.random.default_rng(5).integers(-9, 10, (5121, width)).astype(np.float64)
    with nd.config(mode="compiled"):
        for rows in (4097, 5120, 4611, 5121, 130, 159):
            found = PROGRAMS[name](nd, nd.asarray(data[:rows]))
            np.testing.assert_array_equal(found, PROGRAMS[name](np, data[:rows]))


def test_a_plan_is_explained_at_the_size_that_will_run():
    with nd.config(mode="auto"):
        (kernel,) = nd.explain(nd.asarray(np.ones(70_001)) * 2 + 1).kernels
    assert kernel.reads == ("float64[70001]",)


def test_a_familiar_graph_is_told_from_its_near_relatives(plans):
    a, b = (np.random.default_rng(n).normal(size=40_000) for n in (6, 7))
    x, y = nd.asarray(a), nd.asarray(b)
    relatives = [
        lambda x, y: x * x + x,
        lambda x, y: x * y + y,
        lambda x, y: x * y - x,
        lambda x, y: x * y + x * 2,
    ]
    for relative in relatives:
        for _ in range(3):
            assert np.array_equal(x * y + x, a * b + a)
        assert np.array_equal(relative(x, y), relative(a, b))
