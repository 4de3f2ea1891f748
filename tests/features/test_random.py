"""Random numbers: the published answers, one stream on every path, and the right distributions."""

import copy
import itertools
import os
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats
from systems import needs_fork

import ndfuse as nd
from ndfuse._random import primitives, transforms
from ndfuse._random.reference import Reference
from ndfuse.random import Generator

LARGE = 100_003
# Every test is seeded, so this only says how odd a result has to be to count as a fault.
UNLIKELY = 1e-4

DRAWS = {
    "random": lambda rng, n: rng.random(n),
    "random32": lambda rng, n: rng.random(n, nd.float32),
    "random16": lambda rng, n: rng.random(n, nd.float16),
    "uniform": lambda rng, n: rng.uniform(-1.1, 2.3, n, dtype=nd.float32),
    "normal": lambda rng, n: rng.normal(1.1, 2.3, n),
    "normal32": lambda rng, n: rng.standard_normal(n, nd.float32),
    "normal_bfloat16": lambda rng, n: rng.standard_normal(n, nd.bfloat16),
    "exponential": lambda rng, n: rng.exponential(0.3, n),
    "exponential32": lambda rng, n: rng.standard_exponential(n, nd.float32),
    "truncated": lambda rng, n: rng.truncated_normal(1, 2, n, lower=-1, upper=np.inf),
    "bernoulli": lambda rng, n: rng.bernoulli(0.3, n),
    "integers": lambda rng, n: rng.integers(-5, 1000, n, nd.int16),
    "bytes": lambda rng, n: rng.integers(-128, 128, n, nd.int8),
    "wide_integers": lambda rng, n: rng.integers(3 * 2**61, size=n),
}


@pytest.mark.parametrize(
    ("counter", "key", "answer"),
    [  # Random123's known answers for threefry2x32 with 20 rounds.
        ((0, 0), (0, 0), 0x6B200159_99BA4EFE),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), 0x1CB996FC_BB002BE7),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), 0xC4923A9C_483DF7A0),
    ],
)
@pytest.mark.parametrize("size", [8, LARGE])
def test_known_answers(mode, counter, key, answer, size):
    first = (counter[0] + (counter[1] << 32) - 5) % 2**64
    assert primitives.draw(primitives.BITS, (size,), key[0] + (key[1] << 32), first)[5] == answer


@pytest.mark.parametrize("name", DRAWS)
def test_stream_is_the_same_on_every_path(name):
    draw = DRAWS[name]
    with nd.config(mode="eager"):
        expected = draw(Generator(5), LARGE).numpy()
    for settings in ({"threads": 1}, {"threads": 3}, {"mode": "compiled"}):
        with nd.config(**settings):
            assert draw(Generator(5), LARGE).numpy().tobytes() == expected.tobytes()
    rng = Generator(5)
    # There are enough pieces for NumPy to hand over to a kernel part of the way.
    sizes = [None, 1, 3, 0, 17, 512, 513, (4, 5), *[600] * 70, 300, 300, 300, 300, 40_000]
    pieces = np.concatenate([draw(rng, size).numpy().ravel() for size in sizes])
    assert pieces.tobytes() == expected[: pieces.size].tobytes()


def test_state_may_be_given_as_arrays(mode):
    class Fed(Generator):
        def _reserve(self, count):
            return tuple(nd.asarray(word, nd.uint64) for word in super()._reserve(count))

    for name, size in itertools.product(["normal32", "integers"], [None, (2, 3), LARGE]):
        assert nd.array_equal(DRAWS[name](Fed(1), size), DRAWS[name](Generator(1), size))


def test_draws_fuse():
    rng, x = Generator(0), nd.asarray(np.ones(LARGE, np.float32))
    dropped = nd.where(rng.bernoulli(0.9, LARGE), x + rng.normal(0, 2, LARGE, dtype=x.dtype), 0)
    assert len(nd.explain(dropped).kernels) == 1


def test_a_small_draw_owns_its_memory():
    x = Generator(0).random(4)
    x[:] = 7
    assert Generator(0).random(4).max() < 1


@pytest.mark.parametrize("dtype", [nd.float32, nd.float64])
def test_continuous_distributions(dtype):
    rng, n = Generator(1), 300_000
    for x, law in [
        (rng.random(n, dtype), stats.uniform()),
        (rng.uniform(-3, 5, n, dtype=dtype), stats.uniform(-3, 8)),
        (rng.normal(2, 3, n, dtype=dtype), stats.norm(2, 3)),
        (rng.exponential(4, n, dtype=dtype), stats.expon(0, 4)),
        (rng.truncated_normal(2, 3, n, dtype=dtype), stats.truncnorm(-2, 2, 2, 3)),
    ]:
        assert x.dtype == dtype
        levels = law.cdf(x.numpy().astype(float))
        assert stats.kstest(levels, "uniform", method="asymp").pvalue > UNLIKELY
        pairs = np.histogram2d(levels[::2], levels[1::2], 16, [(0, 1), (0, 1)])[0]
        assert stats.chisquare(pairs.ravel()).pvalue > UNLIKELY


def test_tails():
    n, rng = 4_000_000, Generator(2)
    z, wait = rng.standard_normal(n, nd.float32), rng.standard_exponential(n, nd.float32)
    for hits, p in [
        (z > 4, special.ndtr(-4)),
        (z < -4, special.ndtr(-4)),
        (wait > 10, np.exp(-10)),
    ]:
        assert stats.binomtest(int(hits.sum()), n, p).pvalue > UNLIKELY


@pytest.mark.parametrize(("dtype", "least"), [(nd.float32, 2.0**-64), (nd.float64, 1e-290)])
def test_normal_quantile_is_accurate(dtype, least):
    tails = np.concatenate([np.geomspace(least, 0.4, 5000), np.linspace(0.01, 0.49, 5000)])
    tails = tails.astype(dtype)
    with np.errstate(all="ignore"):
        found = Reference(transforms._deviation, dtype)(tails)
    np.testing.assert_allclose(found, -special.ndtri(tails.astype(float)), 8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [nd.float32, nd.float64])
def test_extreme_bits_give_finite_numbers(dtype):
    high, low = np.array(list(itertools.product([0, 1, 2**32 - 2, 2**32 - 1], repeat=2))).T

    def run(transform):
        return Reference(lambda *x: transform(*x, dtype), nd.uint32, nd.uint32)(high, low)

    assert (run(transforms.uniform).min(), run(transforms.uniform).max() < 1) == (0, True)
    assert 0 <= run(transforms.exponential).min() < run(transforms.exponential).max() < 44
    assert 9 < abs(run(transforms.normal)).max() < 9.2


@pytest.mark.parametrize(
    ("lower", "upper"), [(-np.inf, np.inf), (0, np.inf), (30, 31), (-np.inf, -12), (0.5, 0.5001)]
)
@pytest.mark.parametrize("convert", [float, nd.asarray])
def test_truncation(lower, upper, convert):
    bounds = {"lower": convert(float(lower)), "upper": convert(float(upper))}
    x = Generator(3).truncated_normal(size=5000, **bounds).numpy()
    assert lower <= x.min() < x.max() <= upper
    assert stats.kstest(x, stats.truncnorm(lower, upper).cdf).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_uniform_never_rounds_up_to_high(dtype):
    rng = Generator(4)
    x = rng.uniform(100, 101, LARGE, dtype=dtype)
    assert x.dtype == dtype
    assert 100 <= float(x.min()) < float(x.max()) < 101
    assert float(rng.random(LARGE, dtype).max()) < 1
    assert float(rng.uniform(2.0**22, 2.0**22 + 1, 100, dtype=nd.float32).max()) < 2**22 + 1


def test_array_parameters(mode):
    means, n = np.array([[0.0, 9], [50, 9], [-7, 9]])[:, :1], 20_001
    rng = Generator(6)
    for x, centre in [
        (rng.normal(means, [0.1] * n), means),
        (rng.truncated_normal(means, 0.1, (3, n)), means),
        (rng.uniform(means - 1, nd.asarray(means) + 1, (3, n)), means),
        (rng.exponential(abs(means) / 100, (3, n)), abs(means) / 100),
        (rng.bernoulli(abs(means) / 50, (3, n)), abs(means) / 50),
        (rng.integers(means.astype(int), means.astype(int) + 2, (3, n)), means + 0.5),
    ]:
        assert x.shape == (3, n)
        np.testing.assert_allclose(x.mean(1, keepdims=True), centre, atol=0.02)


def test_integers_are_even():
    rng = Generator(7)
    for span in (2, 7, 256, 1000):
        counts = np.bincount(rng.integers(span, size=LARGE).numpy())
        assert len(counts) == span
        assert stats.chisquare(counts).pvalue > UNLIKELY
    # Scaling only 64 bits would make a third of these twice as likely, and so would a remainder.
    x = rng.integers(3 * 2**62, size=LARGE, dtype=nd.uint64).numpy()
    for classes in (x % 3, x >> 62):
        assert stats.chisquare(np.bincount(classes.astype(int))).pvalue > UNLIKELY
    assert stats.binomtest(int(rng.bernoulli(0.01, LARGE).sum()), LARGE, 0.01).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", [bool, nd.int8, nd.uint16, nd.int32, nd.int64, nd.uint64])
def test_integers_reach_the_ends_of_their_dtype(mode, dtype):
    least, most = (0, 1) if dtype is bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    rng = Generator(8)
    for low in (least, most - 1):
        for bound in (low, np.full(64, low, dtype)):
            x = rng.integers(bound, low + 2, 64, dtype)
            assert (x.dtype, set(x.tolist())) == (dtype, {low, low + 1})
    whole = rng.integers(least, most, 1000, dtype, endpoint=True).numpy().astype(float)
    assert abs((whole.mean() - least) / (most - least) - 0.5) < 0.06


def test_orders_are_even():
    rng, p = Generator(9), np.array([0.5, 0.3, 0, 0.2])
    for draw, outcomes in [
        (lambda: rng.permutation(4), 24),
        (lambda: rng.choice(4, 2, replace=False), 12),
        (lambda: rng.choice(8, 2, replace=False), 56),
    ]:
        counts = Counter(tuple(draw().tolist()) for _ in range(3000))
        assert len(counts) == outcomes
        assert stats.chisquare(list(counts.values())).pvalue > UNLIKELY
    counts = np.bincount(rng.choice(4, LARGE, p=p).numpy())
    assert counts[2] == 0
    assert stats.chisquare(counts[p > 0], LARGE * p[p > 0]).pvalue > UNLIKELY
    counts = Counter(tuple(rng.choice(4, 2, False, p).tolist()) for _ in range(3000))
    expected = [3000 * p[a] * p[b] / (1 - p[a]) for a, b in counts]
    assert stats.chisquare(list(counts.values()), expected).pvalue > UNLIKELY


def test_a_permutation_depends_on_whole_words():
    # With this many, some words agree in all the bits that are not given up to their positions.
    count = 6_000_001
    words = primitives.draw(primitives.BITS, (count,), *Generator(17)._reserve(count)).numpy()
    ordered = words[Generator(17).permutation(count).numpy()]
    assert (np.diff(ordered >> 23) == 0).sum() > 4
    assert (ordered[1:] > ordered[:-1]).all()


def test_large_samples(mode):
    rng = Generator(10)
    order = rng.permutation(LARGE).numpy()
    assert np.array_equal(np.sort(order), np.arange(LARGE))
    assert stats.pearsonr(order, np.arange(LARGE)).pvalue > UNLIKELY
    for population in (4 * 40_000, 2**60):
        assert len(set(rng.choice(population, 40_000, replace=False).tolist())) == 40_000


def test_choice_and_permutation_take_slices(mode):
    rng, x = Generator(11), np.arange(12).reshape(3, 4)
    assert rng.choice(x, (2, 5), axis=1).shape == (3, 2, 5)
    assert rng.choice(x).tolist() in x.tolist()
    assert rng.choice([5, 6], p=nd.asarray([0, 1], nd.float16)).tolist() == 6
    assert rng.choice(0, 0).shape == rng.permutation(0).shape == (0,)
    assert sorted(rng.permutation(x, 1).T.tolist()) == x.T.tolist()


@pytest.mark.parametrize("rows", [10, 40_001])
def test_one_shuffle_for_several_arrays(mode, rows):
    table = nd.arange(rows)[:, None] + nd.zeros((rows, 5), nd.int64)
    features, labels = table[:, ::2], table[:, 2:4]
    before, plain, names = features + 0, np.arange(rows), [str(n) for n in range(rows)]
    Generator(12).shuffle(features, labels, plain, names)
    assert sorted(plain.tolist()) == before[:, 0].tolist() != plain.tolist()
    assert np.array_equal(table[:, [0, 2, 3, 4]], np.tile(plain[:, None], 4))
    assert names == list(map(str, plain))


def test_a_refused_shuffle_changes_nothing():
    x = nd.arange(9)
    for other in (nd.arange(8), nd.broadcast_to(1, 9)):
        with pytest.raises(ValueError, match="shuffle: needs"):
            Generator(0).shuffle(x, other)
    assert x.tolist() == list(range(9))


def test_seeding_and_the_default_generator():
    nd.random.seed(119)
    rng = nd.random.default_rng(119)
    assert nd.random.default_rng(rng) is rng
    assert nd.array_equal(nd.random.rand(2, 3), rng.random((2, 3)))
    assert nd.array_equal(nd.random.randn(4), rng.standard_normal(4))
    assert nd.array_equal(nd.random.randint(9, size=4), rng.integers(0, 9, 4))
    out = nd.zeros((3, 2), nd.float32).T
    assert nd.random.random(out=out) is out
    assert nd.array_equal(out, rng.random((2, 3), nd.float32))
    assert (
        len({Generator(seed).random().item() for seed in (0, 1, [1, 2], 2**100, None, None)}) == 6
    )
    with nd.config(default_float=nd.float32):
        assert rng.normal().dtype == nd.float32


def test_children_are_independent_and_repeatable():
    rng = Generator(13)
    children = [*rng.spawn(2), *rng.spawn(1)]
    family = [rng, Generator(14), *children, *children[0].spawn(1)]
    draws = np.stack([member.random(LARGE) for member in family])
    assert abs(np.corrcoef(draws) - np.eye(6)).max() < 4.5 / LARGE**0.5
    assert np.array_equal(Generator(13).spawn(3)[2].random(LARGE), draws[4])


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_continue_the_stream(clone):
    rng = Generator(15)
    rng.random(3), rng.spawn(2)
    other = clone(rng)
    assert other.random(5).tolist() == rng.random(5).tolist()
    assert other.spawn(1)[0].random().item() == rng.spawn(1)[0].random().item()


def test_threads_share_out_the_stream():
    rng = Generator(16)
    with ThreadPoolExecutor(4) as pool:
        pieces = pool.map(lambda _: [rng.random(7).numpy() for _ in range(500)], range(4))
    assert np.array_equal(np.sort(list(pieces), None), np.sort(Generator(16).random(14_000)))


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_only_seeded_generators_repeat_across_a_fork():
    generators = [Generator(1), Generator(), Generator().spawn(1)[0]]
    reading, writing = os.pipe()
    child = os.fork()
    try:
        drawn = np.array([rng.random().item() for rng in generators])
        if not child:
            os.write(writing, drawn.tobytes())
    finally:
        if not child:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        theirs = np.frombuffer(pipe.read())
    os.waitpid(child, 0)
    assert (theirs == drawn).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("name", "error", "call"),
    [
        ("seed", ValueError, lambda rng: rng.seed(-1)),
        ("seed", TypeError, lambda rng: rng.seed(1.5)),
        ("random", ValueError, lambda rng: rng.random(-1)),
        ("random", ValueError, lambda rng: rng.random((2**40, 2**40))),
        ("random", TypeError, lambda rng: rng.random(2, nd.int32)),
        ("random", ValueError, lambda rng: rng.random(2, out=nd.zeros(3))),
        ("normal", ValueError, lambda rng: rng.normal(0, [1, -1])),
        ("normal", ValueError, lambda rng: rng.normal([0, 1], 1, (3, 1))),
        ("normal", TypeError, lambda rng: rng.normal(1j)),
        ("uniform", ValueError, lambda rng: rng.uniform(2, 1)),
        ("uniform", ValueError, lambda rng: rng.uniform(-1e308, 1e308)),
        ("exponential", ValueError, lambda rng: rng.exponential(np.nan)),
        ("bernoulli", ValueError, lambda rng: rng.bernoulli([0.5, 1.5])),
        ("truncated_normal", ValueError, lambda rng: rng.truncated_normal(lower=3)),
        ("truncated_normal", ValueError, lambda rng: rng.truncated_normal(lower=50, upper=60)),
        ("integers", ValueError, lambda rng: rng.integers(3, 3)),
        ("integers", ValueError, lambda rng: rng.integers([1, 300], dtype=nd.uint8)),
        ("integers", ValueError, lambda rng: rng.integers(2**70)),
        ("integers", TypeError, lambda rng: rng.integers(2.5)),
        ("choice", ValueError, lambda rng: rng.choice(3, 4, replace=False)),
        ("choice", ValueError, lambda rng: rng.choice([])),
        ("choice", ValueError, lambda rng: rng.choice(2, p=[0.5, 0.6])),
        ("choice", ValueError, lambda rng: rng.choice(2, p=[1.5, -0.5])),
        ("choice", ValueError, lambda rng: rng.choice(2, 2, False, [1, 0])),
        ("shuffle", TypeError, lambda rng: rng.shuffle((1, 2))),
    ],
)
def test_bad_input_uses_no_numbers(name, error, call):
    rng = Generator(0)
    with pytest.raises(error, match=f"^{name}: "):
        call(rng)
    assert rng.random().item() == Generator(0).random().item()
