"""A loop whose sizes keep changing is not planned at each size, and gives the same bits."""

import numpy as np
import pytest

import ndfuse as nd
from ndfuse._basics import tuning
from ndfuse._engine import force


@pytest.fixture
def plans(monkeypatch):
    made, plan = [], force.Plan
    monkeypatch.setattr(force, "Plan", lambda *args: made.append(1) or plan(*args))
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
    data = np.random.default_rng(1).normal(size=60_000).astype(np.float32)
    x = nd.asarray(data)

    def lagged(xp, x, k):
        return np.asarray(xp.where(x[k:] > 0, x[:-k] * x[k:] + 1, x[k:] / 3))

    for k in range(1, 40):
        assert np.array_equal(lagged(nd, x, k), lagged(np, data, k))
    before = len(plans)
    for _ in range(20):
        assert np.array_equal(lagged(nd, x, 39), lagged(np, data, 39))
    assert before <= tuning.SIZES_PLANNED
    assert len(plans) == before + 1


def test_inexact_work_is_always_planned(plans):
    x = nd.asarray(np.random.default_rng(2).normal(size=60_000))
    for k in range(1, 31):
        nd.evaluate(nd.exp(x[k:]) + 1)
    assert len(plans) == 30
