"""Rules that hold for every public function, each checked on a typical call of them all."""

import contextlib
import gc
import inspect
import warnings

import numpy as np
import public_calls
import pytest
from public_calls import CERTAIN, CHANGING, FUNCTIONS, IN_NUMPY, arrays_in, each, values

import ndfuse as nd


def test_a_cap_needs_room_only_for_the_operands_and_the_results(mode):
    def check(name):
        sizes = []
        for is_capped in (False, True):
            nd.random.seed(0)
            with nd.Workspace(max_bytes=sizes[0] if is_capped else None) as workspace:
                with workspace.outside():
                    given = values(name, nd.asarray)
                result = FUNCTIONS[name](*given)
                sizes.append(workspace.live_bytes)
                del result

    gc.collect()
    each(FUNCTIONS if mode != "compiled" else ["softmax", "std", "tril"], check)


def test_a_view_of_a_numpy_array_shares_its_memory_and_nothing_else_does(mode):
    def check(name):
        given = values(name, np.asarray, xp=np)
        inputs = arrays_in(given)
        with np.errstate(all="ignore"):
            theirs = arrays_in(public_calls.find(name, np)(*given), np.ndarray)
        ours = arrays_in(FUNCTIONS[name](*given))
        for one, other in zip(ours, theirs, strict=False):
            is_shared = any(np.may_share_memory(np.asarray(one), x) for x in inputs)
            assert is_shared == any(np.may_share_memory(other, x) for x in inputs)

    # These convert, and `asarray` copies.
    converting = "asarray asanyarray ascontiguousarray apply_along_axis"
    names = [x for x in IN_NUMPY if x not in (converting + " " + CHANGING).split()]
    each(names if mode != "compiled" else ["ravel", "flip", "real"], check)


def test_out_may_be_a_numpy_array(mode):
    def check(name):
        expected = np.array(FUNCTIONS[name](*values(name, nd.asarray)))
        out = np.zeros_like(expected)
        assert FUNCTIONS[name](*values(name, np.asarray), out=out) is out
        np.testing.assert_array_equal(out, expected)

    names = [name for name in CERTAIN if "out" in inspect.signature(FUNCTIONS[name]).parameters]
    each(names if mode != "compiled" else ["add", "clip", "sum"], check)


@pytest.mark.parametrize("fill", [None, 0, np.inf, np.nan])
def test_errstate_raises_only_where_numpy_does(fill):
    def load(data):
        if fill is not None and data.dtype.kind == "f":
            data.flat[::5] = fill
        return data

    def raises(function, given):
        with warnings.catch_warnings(), np.errstate(all="raise"):
            warnings.simplefilter("ignore")
            try:
                function(*given)
            except FloatingPointError:
                return True
            except (ValueError, np.linalg.LinAlgError):
                return None
        return False

    def check(name):
        theirs = raises(public_calls.find(name, np), values(name, load, xp=np))
        ours = raises(FUNCTIONS[name], values(name, lambda x: nd.asarray(load(x))))
        assert not ours or theirs is not False
        if isinstance(public_calls.find(name, np), np.ufunc):
            assert ours == theirs

    each(IN_NUMPY, check)


def test_random_draws_raise_nothing_under_errstate(mode):
    with np.errstate(all="raise"):
        each(set(FUNCTIONS) - set(CERTAIN), lambda name: FUNCTIONS[name](*values(name, nd.asarray)))


def test_a_result_is_a_number_where_numpy_gives_a_scalar(mode):
    def check(name):
        for find in (lambda xp: public_calls.find(name, xp), lambda xp: None):
            with contextlib.suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                theirs = ours = None
                theirs = (find(np) or getattr(np.float64, name))(np.float64(2))
                ours = (find(nd) or getattr(nd.NDArray, name))(nd.asarray([2.0])[0])
            if isinstance(theirs, np.generic) and isinstance(ours, nd.NDArray):
                best = ours
                ours += True
                assert best.item() == pytest.approx(theirs, nan_ok=True)

    each([*IN_NUMPY, "conjugate"] if mode != "compiled" else ["copy", "squeeze", "real"], check)


@pytest.mark.parametrize("side", [100, 190])
def test_equal_arrays_in_memory_give_equal_results(side):
    def used(data):
        """Return an array that has a history: work, a view and an export."""
        x = nd.asarray(np.stack([data, data]))[1]
        if data.dtype.kind == "f":
            for _ in range(5):
                x = x * 1.0
        nd.evaluate(x + 0 if data.dtype.kind == "b" else x[...])
        return x

    def check(name):
        given = values(name, nd.asarray, side), values(name, used, side)
        for one, other in zip(*(arrays_in(FUNCTIONS[name](*x)) for x in given), strict=True):
            np.testing.assert_array_equal(one, other)

    inexact = "exp log sin tanh pow hypot erf sum mean var cumsum softmax logsumexp prod gelu"
    with nd.config(mode="auto"):
        each([*inexact.split(), "linalg.norm", "trace", "einsum", "nansum", "average"], check)
