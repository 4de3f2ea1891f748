"""The distributions beyond the primitives: their laws, their seeds, and their replays."""

import numpy as np
import pytest
from oracle import assert_same
from scipy import stats

import ndfuse as nd

COUNT = 40_001
COVARIANCE = [[2.0, -0.6], [-0.6, 0.5]]

# The parameters, and the law of a draw or of its first coordinate.
LAWS = {
    "lognormal": ((0.5, 0.7), stats.lognorm(0.7, scale=np.exp(0.5))),
    "laplace": ((1.0, 2.0), stats.laplace(1, 2)),
    "gamma": ((0.6, 3.0), stats.gamma(0.6, scale=3)),
    "beta": ((2.0, 0.5), stats.beta(2, 0.5)),
    "chisquare": ((3.0,), stats.chi2(3)),
    "standard_t": ((4.0,), stats.t(4)),
    "dirichlet": (([1.5, 2.0, 3.0],), stats.beta(1.5, 5)),
    "multivariate_normal": (([1.0, 5.0], COVARIANCE), stats.norm(1, 2**0.5)),
    "poisson": ((3.5,), stats.poisson(3.5)),
    "binomial": ((12, 0.3), stats.binom(12, 0.3)),
    "multinomial": ((9, [0.2, 0.5, 0.3]), stats.binom(9, 0.2)),
    "standard_gamma": ((2.5,), stats.gamma(2.5)),
    "standard_cauchy": ((), stats.cauchy()),
    "gumbel": ((1.0, 2.0), stats.gumbel_r(1, 2)),
    "logistic": ((1.0, 2.0), stats.logistic(1, 2)),
    "vonmises": ((0.0, 2.0), stats.vonmises(2)),
    "rayleigh": ((2.0,), stats.rayleigh(0, 2)),
    "weibull": ((1.5,), stats.weibull_min(1.5)),
    "pareto": ((3.0,), stats.lomax(3)),
    "triangular": ((1.0, 2.0, 5.0), stats.triang(0.25, 1, 4)),
    "geometric": ((0.3,), stats.geom(0.3)),
    "negative_binomial": ((4.0, 0.3), stats.nbinom(4, 0.3)),
    "hypergeometric": ((7, 9, 5), stats.hypergeom(16, 7, 5)),
}
every_law = pytest.mark.parametrize("name", LAWS)


def draw(rng, name, size, given=None):
    return getattr(rng, name)(*(given or LAWS[name][0]), size)


@every_law
def test_draws_follow_their_law(mode, name):
    x = draw(nd.random.Generator(0), name, COUNT).numpy().reshape(COUNT, -1)[:, 0]
    law = LAWS[name][1]
    points = law.ppf(np.linspace(0.01, 0.99, 50))
    # By the Dvoretzky-Kiefer-Wolfowitz bound, a true sampler fails once in 1500 seeds.
    assert np.abs((x[:, None] <= points).mean(0) - law.cdf(points)).max() < 2 / COUNT**0.5


@every_law
@pytest.mark.parametrize("size", [None, 0, (2, 3)])
def test_shapes_and_dtypes_are_numpys(name, size):
    expected = np.asarray(draw(np.random.default_rng(0), name, size))
    found = draw(nd.random.Generator(0), name, size)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    with nd.config(default_float=nd.float32):
        assert draw(nd.random.Generator(0), name, size).dtype in (nd.float32, nd.int64)


@every_law
def test_a_seed_repeats_a_run(mode, name):
    with nd.config(mode="eager"):
        rng = nd.random.Generator(5)
        expected = [draw(rng, name, 50).numpy() for _ in range(2)]
    assert not np.array_equal(*expected)
    nd.random.seed(5)
    assert_same([draw(nd.random, name, 50) for _ in range(2)], expected, 1e-15)


@every_law
@pytest.mark.parametrize("are_arguments", [False, True])
def test_replays_continue_the_stream(name, are_arguments):
    rng, twin = nd.random.Generator(3), nd.random.Generator(3)
    given = [nd.asarray(x) for x in LAWS[name][0]] if are_arguments else []
    traced = nd.jit(lambda *given: [draw(rng, name, 20, given) for _ in range(2)], strict=True)
    for _ in range(4):
        assert_same(traced(*given), [draw(twin, name, 20).numpy() for _ in range(2)], 1e-15)


def test_parameters_broadcast():
    rng = nd.random.Generator(0)
    assert rng.poisson([[0], [1e6]], (2, 3)).clip(0, 1).tolist() == [[0] * 3, [1] * 3]
    assert rng.binomial([[2], [7]], [0, 1]).tolist() == [[0, 2], [0, 7]]
    assert rng.multinomial([2, 7], [[1, 0], [0, 1]]).tolist() == [[2, 0], [0, 7]]
    assert len(set(rng.gamma(2, nd.ones(5)).tolist())) == 5
    assert rng.multinomial(8, nd.asarray([0.1] * 10 + [0], nd.float32)).sum().item() == 8


def test_covariances_may_be_singular():
    rng = nd.random.Generator(0)
    x = rng.multivariate_normal([0, 0], COVARIANCE, COUNT).numpy()
    np.testing.assert_allclose(np.cov(x.T), COVARIANCE, atol=0.05)
    x = rng.multivariate_normal([0, 3], [[1, 1], [1, 1]], 9).numpy()
    np.testing.assert_allclose(x[:, 1] - x[:, 0], 3)


def test_gradients_are_right_or_refused():
    def total(name, *given):
        return draw(nd.random.Generator(0), name, 9, given).sum()

    for name, first in (("gamma", 2.0), ("laplace", 0.0)):
        slope = nd.grad(lambda scale, n=name, x=first: total(n, x, scale))(nd.asarray(3.0))
        assert slope.item() == pytest.approx(total(name, first, 1.0).item())
    for name in ("gamma", "beta"):
        with pytest.raises(nd.GradientError, match=f"{name}: has no derivative"):
            nd.grad(lambda x, n=name: total(n, x, 1.0))(nd.asarray(3.0))


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("lognormal", (0, -1)),
        ("laplace", (0, [1, -1])),
        ("gamma", (-1, 1)),
        ("beta", (1, 0)),
        ("standard_t", (np.nan,)),
        ("dirichlet", ([1, -1],)),
        ("dirichlet", (1,)),
        ("poisson", (np.inf,)),
        ("poisson", ([1, 2, 3],)),
        ("binomial", (-1, 0.5)),
        ("binomial", (1, 1.5)),
        ("multinomial", (3, [0.7, 0.7, 0])),
        ("multivariate_normal", ([0, 0], [[1, 2], [2, 1]])),
        ("multivariate_normal", ([0, 0], [[1, 0.5], [0, 1]])),
        ("multivariate_normal", ([0], COVARIANCE)),
    ],
)
def test_a_refused_call_uses_no_numbers(name, given):
    rng = nd.random.Generator(0)
    with pytest.raises(ValueError, match=f"{name}: needs"):
        draw(rng, name, 2, given)
    assert rng.random().item() == nd.random.Generator(0).random().item()


def test_a_replay_checks_its_parameters():
    rng = nd.random.Generator(0)
    traced = nd.jit(lambda p: rng.multinomial(3, p))
    for _ in range(2):
        assert traced(nd.asarray([1.0, 0, 0])).tolist() == [3, 0, 0]
    assert traced.traces == 1
    with pytest.raises(ValueError, match="multinomial: needs"):
        traced(nd.asarray([0.7, 0.7, 0]))
