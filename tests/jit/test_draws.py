"""Random numbers in regions: the very same stream as in Python, and the same state afterwards."""

import linecache
import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import count
from unittest import mock

import numpy as np
import pytest
from test_native_functions import cases, check

import ndfuse as nd
from ndfuse._basics.threads import shared_cache
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import roundings

_numbers = count()

# `g` is the generator, `x` a vector, `p` its probabilities, and `i` the loop's counter.
OF_NUMPY = """
g.random(); g.random(i); g.random((2, n)); g.uniform(-1, i); g.uniform(0, 1, n); g.uniform(size=3)
g.normal(); g.normal(x[0], 2.5, i); g.standard_normal(n + i); g.standard_normal(); g.poisson(i * 3)
g.exponential(i + 1); g.exponential(2, (i, 2)); g.standard_exponential(n); g.poisson(1.5, n)
g.choice(i + 1); g.choice(x); g.choice([-1, 1], i); g.choice(7, p=p); g.choice(x, n, p=p)
g.choice(2, p=[0.25, 0.75]); g.permutation(i); g.permutation(x); g.permutation(np.outer(x, p))
g.shuffle(x); g.shuffle(x[:6].reshape(3, 2)); g.gamma(i + 0.5, 2, 3); g.beta(1, i + 1, n)
g.multinomial(i, p); g.choice(x, 3, replace=False); g.normal(x, p); g.binomial(9, p)
g.binomial(1, i / n); g.binomial(60, i / n, 3); g.binomial(0, 0.5); g.binomial(900, 0.4, 2)
g.multinomial(1, p); g.multinomial(50, p[::-1]); g.multinomial(7, [0.5, 0.5, 0, 0])
g.multinomial(500, p); g.multinomial(3, [1.0]); g.multinomial(9, x / 9)
"""

OF_LEGACY = """
g.rand(); g.rand(n, 2); g.randn(); g.randn(i) + g.randn(); g.randint(i + 1); g.randint(-3, n, n)
g.randint(1 << 40); g.randint(0, 1 << 32, 3); g.randint(5, size=i, dtype=np.uint8); g.uniform(1, -i)
g.randint(low=-9, high=9, dtype=np.int32); g.random_sample(3)
"""

OF_MODERN = """
g.integers(i + 1); g.integers(-3, n, n); g.integers(1, 6, endpoint=True); g.integers(1 << 40)
g.integers(-9, 9, i, np.int16); g.integers(9, dtype=np.uint32); g.random(i, dtype=np.float32)
"""

OF_PYTHON = """
g.random(); g.uniform(-1, i); g.uniform(x[0], 2); g.randint(-i, 5); g.randrange(i + 1)
g.randrange(3, n + 9, 4); g.randrange(1 << 31); g.gauss(0, 1); g.gauss(mu=i, sigma=0.5)
g.normalvariate(1, 2); g.expovariate(i + 1); g.choice([-1, 1]); g.choice(x); g.choice(range(2, 9))
g.choice(((0, 1), (1, 0), (0, -1)))
"""

BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


def defined(*lines):
    text = "def f(g, x, p, n):\n" + "".join(f"    {line}\n" for line in lines)
    name = f"<draws {next(_numbers)}>"
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), scope := {"np": np, "random": random})
    return scope["f"]


def state_of(g):
    if isinstance(g, np.random.Generator):
        return repr(g.bit_generator.state), g.random()
    return g.getstate() if hasattr(g, "getstate") else (repr(g.get_state(legacy=False)), g.randn())


def outcome(function, g, n):
    x, p = np.arange(7.0) / 3, np.array([1, 0, 2, 3, 1, 2, 1]) / 10
    try:
        result = function(g, x, p, n)
    except (IndexError, ValueError) as error:
        result = type(error)
    return result, x, state_of(g)


def agree(plain, make, sizes=(5, 700), strict=True):
    jitted = nd.jit(plain, strict=strict)
    for n in sizes:
        found, expected = (outcome(f, make(n), n) for f in (jitted, plain))
        check(found, expected, np.testing.assert_array_equal)
    return jitted


def repeated(expression):
    return defined(
        "y = last = None", "for i in range(n):", f"    last, y = y, {expression}", "return last, y"
    )


def modern(name):
    return lambda seed: np.random.Generator(getattr(np.random, name)(seed))


@pytest.mark.parametrize("expression", cases(OF_NUMPY) + cases(OF_LEGACY))
def test_random_states(expression):
    if "1 <<" in expression and np.dtype(np.long).itemsize < 8:
        expression = expression.removesuffix(")") + ", dtype=np.int64)"
    agree(repeated(expression), np.random.RandomState)


@pytest.mark.parametrize("expression", cases(OF_NUMPY) + cases(OF_MODERN))
def test_generators(expression):
    agree(repeated(expression), np.random.default_rng)


@pytest.mark.parametrize("expression", cases(OF_PYTHON))
def test_pythons_generator(expression):
    agree(repeated(expression), random.Random)


def test_the_modules_own_generators():
    def seeded(seed):
        random.seed(seed)
        np.random.seed(seed)
        return random

    plain = repeated("random.gauss(0, 1) + random.random() * np.random.randn() + np.random.rand()")
    agree(plain, seeded)


def test_a_deprecated_method_compiles_unless_its_warning_matters():
    plain = repeated("g.random_integers(0, i)")
    with warnings.catch_warnings():
        warnings.resetwarnings()
        warnings.simplefilter("ignore")
        agree(plain, np.random.RandomState)
        warnings.simplefilter("error")
        with pytest.raises(DeprecationWarning):
            nd.jit(plain)(np.random.RandomState(0), None, None, 9)


@pytest.mark.parametrize(
    ("make", "draws"),
    [
        *(
            (modern(x), "g.integers(9) + g.normal(size=i).size + g.random()")
            for x in BIT_GENERATORS
        ),
        (np.random.RandomState, "g.randn() + g.rand(i).size + g.multinomial(3, p)[0]"),
        (lambda n: np.random.RandomState(np.random.PCG64(n)), "g.randn(3)[0] + g.randint(9)"),
        (random.Random, "g.gauss(0, 1) + g.randrange(9)"),
    ],
)
def test_a_statement_that_python_takes_over_has_its_draws_taken_back(make, draws):
    lines = (
        "total = 0.0",
        "for i in range(n):",
        f"    total += {draws} + (i % 97 == 96) * 2**62 * 4",
    )
    agree(defined(*lines, "return total"), make, (900,), strict=False)
    agree(defined(*lines[:2], f"    x[i] = {draws}"), make, (8, 9))


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng, random.Random])
def test_the_draw_that_ends_a_loop_is_kept(make):
    agree(defined("while g.random() < 0.9:", "    n += 1", "return n"), make)


@pytest.mark.parametrize(
    "expression",
    cases("g.normal(0, 3 - i); g.choice(3 - i); g.choice(7, p=p * (1 + i // 3)); g.poisson(3 - i)"),
)
def test_bad_parameters_raise(expression):
    agree(repeated(expression), np.random.RandomState)


def test_a_replaced_method_is_called():
    jitted, g = nd.jit(repeated("g.uniform(0, 4)")), random.Random(0)
    jitted(g, None, None, 999)
    with mock.patch.object(g, "random", lambda: 0.5):
        assert jitted(g, None, None, 999) == (2, 2)
    with mock.patch.object(random.Random, "random", lambda _: 0.25):
        assert jitted(g, None, None, 999) == (1, 1)


@pytest.mark.parametrize("make", [np.random.RandomState, random.Random])
def test_threads_share_a_stream_without_repeating_it(make):
    def fill(g, out):
        for i in range(len(out)):
            out[i] = g.random()

    jitted, g, rows = nd.jit(fill, strict=True), make(0), np.empty((3, 2_000_000))
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda row: jitted(g, row), rows))
    jitted(make(0), expected := np.empty(rows.size))
    assert np.array_equal(np.sort(rows, None), np.sort(expected))


@pytest.mark.parametrize("make", [np.random.RandomState, random.Random])
@pytest.mark.parametrize("statement", ["y = g.choice(items)", "y = g.shuffle(items)"])
def test_a_list_that_grows_stays_a_list(make, statement):
    lines = "items = [0.5]", "for i in range(n):", "    items.append(i / 2)", f"    {statement}"
    agree(defined(*lines, "return y, items"), make, strict="choice" in statement)


def test_threads_that_race_to_compile_a_routine_share_one():
    arrived = threading.Barrier(2)
    made = shared_cache(lambda: (arrived.wait(), object()))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: made(), range(2))
    assert first is second is made()


def test_a_trial_finds_out_whether_numpy_fuses():
    def built(normal):
        """Return the form that is found if `normal` is how NumPy scales a draw."""
        draws = np.random.RandomState(0).standard_normal(roundings._DRAWS)
        fake = mock.Mock(standard_normal=lambda n: draws)
        fake.normal = lambda loc, scale, n: np.array([normal(loc, scale, x) for x in draws])
        with (
            mock.patch.object(np.random, "default_rng", lambda seed: fake),
            mock.patch.dict(roundings.scaling.results, clear=True),
        ):
            return roundings.scaling(False, "normal")

    assert built(lambda a, b, x: a + b * x) is roundings.separate
    fused = built(lambda a, b, x: float(Fraction(a) + Fraction(b) * Fraction(x)))
    assert fused(lambda *operands: operands, "start", "width", "x") == ("width", "x", "start")
    with pytest.raises(Refusal, match="rounds in an unknown way"):
        built(lambda a, b, x: b * (a / b + x))
