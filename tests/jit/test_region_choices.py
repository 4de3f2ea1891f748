"""Choices that a region makes as it runs change no result: layouts, products and threads."""

import numpy as np
import pytest
from test_boxed_objects import _compiling, outcome  # noqa: F401

import ndfuse as nd
from ndfuse._backends.cpu import gemm
from ndfuse._basics import tuning
from ndfuse._jit.native import branching, delegating
from ndfuse._jit.native.sharing import Sharing

GRID = np.arange(33 * 7.0).reshape(33, 7) % 5 - 2


def mask_of_either_order(a, b, n):
    for i in range(n):
        a[b > 0] += i + 1
        b = a * 2 if i == 1 else b


def target_of_either_order(a, b, n):
    for i in range(n):
        x = a if i % 2 else b
        x[np.arange(3)] += 1
        x[x > 1] *= 2
        x[4:6] -= 3


def index_or_indices(a, b, n):
    for i in range(n):
        a[np.arange(i + 1) if i % 2 else i] += b[i]


@pytest.mark.parametrize(
    "function", [mask_of_either_order, target_of_either_order, index_or_indices]
)
def test_an_update_reaches_its_array_whichever_type_its_operands_have(function):
    expected, found = ((GRID.copy(), np.asfortranarray(GRID)) for _ in range(2))
    function(*expected, 4)
    nd.jit(function)(*found, 4)
    np.testing.assert_array_equal(found, expected)


def test_a_step_of_zero_is_reported_at_its_own_line():
    def stepping(step):
        for _ in range(3):
            for _ in range(0, 4, step - 1):
                step = (step, step)[_ % 2]

    for _ in range(2):
        with pytest.raises(ValueError, match="must not be zero") as caught:
            nd.jit(stepping)(1)
        assert "range(0, 4, step - 1)" in str(caught.traceback[-1].statement)


def scaled(a, stop):
    for c in range(stop):
        a[:, c] = a[:, c] * a[0, c : c + 1]


def test_a_slice_of_one_element_is_broadcast_in_the_region():
    expected, found, jitted = GRID.copy(), GRID.copy(), nd.jit(scaled, strict=True)
    scaled(expected, 7)
    for _ in range(tuning.EARLY_EXITS):
        jitted(found := GRID.copy(), 7)
    np.testing.assert_array_equal(found, expected)
    assert "runs in Python" not in str(jitted.explain(found, 7))


def test_such_a_slice_is_empty_past_either_end():
    def totals(x, first, stop):
        total = 0.0
        for i in range(first, stop):
            total += x[i : i + 1].sum() + 100 * len(x[i : i + 1])
        return total

    assert nd.jit(totals)(GRID[0], -10, 10) == totals(GRID[0], -10, 10)


@pytest.mark.skipif(not gemm.is_tuned(), reason="BLAS takes long products on this processor")
def test_only_a_narrow_or_symmetric_long_product_goes_to_blas(monkeypatch):
    def product(a, b):
        return a @ b + 1

    calls, serve = [], delegating._Request.__call__
    monkeypatch.setattr(delegating._Request, "__call__", lambda *x: calls.append(0) or serve(*x))
    monkeypatch.setattr(tuning, "REGION_PRODUCT_WORK", 1000)
    a, jitted = np.arange(300 * 40.0).reshape(300, 40) % 7, nd.jit(product, strict=True)
    for b, count in (a.T.copy(), 0), (a.copy().T, 0), (a.T, 1), (a.T[:, :50].copy(), 2):
        np.testing.assert_array_equal(jitted(a, b), product(a, b))
        assert len(calls) == count


def run_for(sharing, seconds, shared_pace, lone_pace):
    """Return the share of so many seconds that is spent alone, with made-up timings."""
    spent = [0.0, 0.0]
    while sum(spent) < seconds:
        is_alone = sharing.is_alone
        spent[is_alone] += (taken := 1e-3 * (lone_pace if is_alone else shared_pace))
        sharing.note(1000, taken)
    return spent[True] / sum(spent)


def test_trials_find_the_quicker_way_and_follow_it_when_it_changes():
    sharing = Sharing()
    assert run_for(sharing, 20, 1, 8) < 2 * tuning.TRIAL_LOSS
    assert run_for(sharing, 20, 3, 1) > 0.95
    assert run_for(sharing, 20, 1, 2) < 0.05


def test_a_loop_has_the_same_bits_alone_and_shared(monkeypatch):
    def smoothed(x):
        total = 0.0
        for _ in range(30):
            x = np.sin(x) + 0.5 * x
            total += x.sum()
        return x, total

    x, found, noted = np.linspace(0, 9, 40_001), [], []
    monkeypatch.setattr(Sharing, "note", lambda _, work, __: noted.append(work))
    for is_alone in (False, True):
        monkeypatch.setattr(
            Sharing, "__init__", lambda s, way=is_alone: setattr(s, "is_alone", way)
        )
        with nd.config(threads=2):
            found.append(outcome(nd.jit(smoothed, strict=True), [x]))
    assert found[0] == found[1]
    assert min(noted) > 0


def test_lengths_that_shrink_one_after_another_compile_once_more():
    @nd.jit
    def totals(x, y):
        total = 0.0
        for item in x:
            total += item * y.sum()
        return total

    for a, b in [(9, 9), (3, 8), (8, 3), (2, 2)]:
        assert totals(np.ones(a), np.ones(b)) == a * b
    assert totals.traces == 2


def running_best(x):
    best = x[0]
    for item in x:
        if item > best:
            best = item
    return best


def signed_total(x):
    total = x[0] * 0
    for item in x:
        if item > 0:  # noqa: SIM108
            total = total + item
        else:
            total = total - item
    return total


@pytest.mark.parametrize(
    ("function", "expected", "hints"),
    [(running_best, 49, (True, False)), (signed_total, 2500, (False, True))],
)
def test_a_bound_jumps_and_another_short_branch_selects(function, expected, hints, monkeypatch):
    found, hinted = [], branching.hinted
    monkeypatch.setattr(branching, "hinted", lambda *x: found.append(hinted(*x)) or found[-1])
    assert nd.jit(function)(np.arange(-50.0, 50)) == expected
    assert {(x.is_rare, x.is_unpredictable) for x in found} == {hints}
