"""Native methods replace Python's in a busy program. `test_shortcuts.py` compares their results."""

import inspect
import sys

import fuzzing
import numpy as np
import pytest

import ndfuse as nd
from ndfuse._basics import tuning
from ndfuse._core import direct_indexing, direct_operators, handle, native_operators


@pytest.fixture(autouse=True)
def _native(monkeypatch):
    for name, method in native_operators.methods().items():
        monkeypatch.setattr(nd.NDArray, name, method)
    with nd.config(mode="auto"):
        yield


def everyday(m, v, picks):
    m[1, 2] += 2 * m[0, 1] ** 2 - abs(v[picks[0]])
    m[0, 1:] = m[1, :-1] / 7
    v[1:3] *= 0.5
    v[picks[0] : picks[1]] = 1
    return float(m[0] @ v + v[picks] @ v[:2]) if m[0, 0] < 5 else None


def operands(xp):
    m, v, picks = xp.arange(12.0).reshape(3, 4), xp.ones(4)[:], xp.asarray([1, 3])
    return m, v, picks


def test_everyday_lines_run_no_python_of_ours():
    ours, frames = operands(nd), []
    everyday(*ours)
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    try:
        found = everyday(*ours)
    finally:
        sys.setprofile(None)
    assert frames == ["everyday"]
    theirs = operands(np)
    assert found == [everyday(*theirs), everyday(*theirs)][1]


def test_no_reference_is_leaked_or_lost():
    ours = operands(nd)
    long = nd.asarray(np.ones(20_000))

    def run():
        for _ in range(200):
            everyday(*ours)
            long[1:] = long[:-1]
            for wrong in (
                lambda: ours[0][7],
                lambda: ours[0] + ours[2],
                lambda: ours[1][2:] @ long,
            ):
                with pytest.raises((IndexError, ValueError)):
                    wrong()

    run()
    watched = [*ours, *(x._data for x in (*ours, long)), ours[0]._storage, handle.UNMEASURED]
    before = list(map(sys.getrefcount, watched))
    run()
    assert list(map(sys.getrefcount, watched)) == before


def test_the_error_state_is_obeyed():
    x = nd.asarray([1.0, 0.0])
    assert (x[0] / x[1]).item() == np.inf
    with np.errstate(divide="raise"):
        for _ in range(2):
            with pytest.raises(FloatingPointError):
                x[0] / x[1]


def test_a_write_leaves_pending_work_its_old_contents():
    x = nd.asarray(np.ones(100_000))
    doubled = x * 2
    x[3] = 5.0
    x[4:6] += 1
    assert (doubled[3].item(), doubled[4].item(), x[3].item(), x[4].item()) == (2, 2, 5, 2)


def test_closed_managed_and_differentiated_arrays_take_the_general_way():
    with nd.NDManager() as manager:
        doubled = manager.ones(3)[1:] * 2
    with pytest.raises(nd.ClosedArrayError):
        doubled[0]
    assert nd.grad(lambda x: x[0] * x[1])(nd.asarray([2.0, 3.0])).tolist() == [3, 2]


def test_a_native_method_looks_like_the_one_that_it_stands_in_for():
    x = nd.asarray([1, 2])
    assert "NumPy's rules" in nd.NDArray.__getitem__.__doc__
    assert list(inspect.signature(x.__getitem__).parameters) == ["key"]
    with pytest.raises(TypeError):
        x.__getitem__()
    with pytest.raises(AttributeError):
        nd.NDArray.__add__(1, 2)


@pytest.mark.parametrize("module", [direct_indexing, direct_operators])
def test_many_calls_bring_the_native_methods_in(module, monkeypatch):
    for name, method in native_operators.methods().items():
        monkeypatch.setattr(nd.NDArray, name, method.__wrapped__)
    monkeypatch.setattr(module, "next_call", lambda: tuning.NATIVE_FROM_CALLS)
    assert nd.asarray([1, 2])[1] + 1 == 3
    assert vars(nd.NDArray)["__add__"] is native_operators.methods()["__add__"]


@pytest.mark.parametrize("kind", ["core", "surface", "threads", "counters"])
@pytest.mark.parametrize("path", ["small", "interpreted"])
def test_random_programs_agree_with_numpy(kind, path):
    for seed in range(15):
        fuzzing.check(seed, kind, path)
