"""Every derivative agrees with finite differences, to second order, and none goes untested."""

import inspect
import re

import numpy as np
import pytest
from gradient_cases import ELEMENTWISE, OTHERS, check, function_of, leaves, loss_of, points

import ndfuse as nd
from ndfuse._core import observe, tape
from ndfuse._graph.operations import CONSTANT, REGISTRY

CASES = ELEMENTWISE + OTHERS
STRICTLY = nd.jit(strict=True)

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.text}{case.shapes}")


@every_case
@pytest.mark.parametrize("setting", ["eager", "auto"])
def test_real(case, setting):
    with nd.config(mode=setting):
        check(loss_of(case.text), points(case.shapes, False, 0))


@pytest.mark.parametrize("case", [x for x in CASES if x.is_complex], ids=lambda case: case.text)
def test_complex(case):
    check(loss_of(case.text), points(case.shapes, True, 1))


@every_case
def test_compiled(case):
    with nd.config(mode="compiled"):
        check(loss_of(case.text), points(case.shapes, False, 2), order=1)


@pytest.mark.parametrize("case", [x for x in CASES if x.is_traceable], ids=lambda case: case.text)
def test_traced(case):
    check(loss_of(case.text), points(case.shapes, False, 3), order=1, wrap=STRICTLY)


def test_every_primitive_is_tested_or_has_no_derivative_to_test(monkeypatch):
    tested = set()

    def noting(name, derivative, result, args):
        tape.record(name, derivative, result, args)
        if tape.is_recorded(*leaves(result)):
            tested.add(derivative)

    monkeypatch.setattr(observe, "record", noting)
    for case in CASES:
        for is_complex in {False, case.is_complex}:
            at = points(case.shapes, is_complex, 0)
            nd.grad(loss_of(case.text), tuple(range(len(at))))(*at)
    untested = {name for name, op in REGISTRY.items() if op.derivative not in {*tested, CONSTANT}}
    assert untested == set(GIVE_INTEGERS.split())


# Their results are booleans or integers, which no tape records.
GIVE_INTEGERS = """equal not_equal less less_equal greater greater_equal logical_and logical_or
    logical_xor logical_not isnan isinf isfinite signbit all any argmax argmin bitwise_and
    bitwise_or bitwise_xor bitwise_invert bitwise_left_shift bitwise_right_shift"""
ALSO_GIVE_INTEGERS = """allclose isclose array_equal argsort argwhere nonzero flatnonzero digitize
    count_nonzero isin isneginf isposinf nanargmax nanargmin searchsorted matrix_rank
    argpartition lexsort gcd lcm ix_ unravel_index ravel_multi_index iscomplex isreal packbits
    unpackbits"""
READ_NO_FLOATS = """arange broadcast_shapes can_cast decode empty empty_like evaluate explain eye
    finfo frombuffer identity iinfo isdtype load one_hot ones ones_like pool_bytes result_type
    strides_for trim_pool zeros zeros_like fftfreq rfftfreq __array_namespace_info__ cpu gpu
    num_gpus devices shape ndim size isscalar issubdtype errstate indices diag_indices tri
    tril_indices triu_indices hanning hamming blackman bartlett kaiser binary_repr iterable
    diag_indices_from tril_indices_from triu_indices_from iscomplexobj isrealobj seterr fromfile
    genfromtxt loadtxt get_printoptions set_printoptions printoptions accelerate"""
TAKE_FUNCTIONS = "grad value_and_grad vjp jacobian hessian custom_gradient stop_gradient jit"
# They raise: see the tests of exports, and of operations without a rule.
REFUSE = """save encode histogram linspace logspace geomspace polyfit intersect1d union1d
    setdiff1d setxor1d roots histogram2d histogramdd fromiter savetxt savez savez_compressed"""


def test_every_public_function_is_tested_or_has_a_reason():
    modules = {"nd": nd, "la": nd.linalg, "fft": nd.fft, "blas": nd.blas}
    called = re.findall(r"\b(nd|la|fft|blas)\.(\w+)\(", " ".join(case.text for case in CASES))
    tested = {getattr(modules[module], name) for module, name in called}
    reasons = (GIVE_INTEGERS, ALSO_GIVE_INTEGERS, READ_NO_FLOATS, TAKE_FUNCTIONS, REFUSE)
    excused = " ".join(reasons).split()
    functions = {getattr(module, name) for module in modules.values() for name in module.__all__}
    missing = {f.__name__ for f in functions - tested if inspect.isfunction(f)}
    assert missing.difference(excused) == set()


SIDE = 191
LARGE = [
    "nd.tanh(a * b) / nd.sqrt(a + 1), nd.gelu(a - b)",
    "nd.softmax(a), nd.log_softmax(a, 0), nd.logsumexp(a * b, 1)",
    "nd.var(a, 0), nd.std(a), nd.mean(a, 1), (a + np.eye(len(a))).max(1), nd.prod(a + 0.47, 1)",
    "a @ b, a @ a[:, :3] / 99, a @ a.T / 99, a[:, :2] @ a[:2]",
    "a[1:] - a[:-1], a[::2, ::-3], a.T.reshape(-1)[5:]",
    "assigned(a, s_[1:-1, 1:], a[2:, :-1] * b[1:]), assigned(a, s_[:, 3], b)",
    "nd.concat([a * 2, a]), nd.stack([a, a * b], -1), nd.roll(a * a, 5, 1), nd.pad(a, 2, 'wrap')",
    "a[PLACES], a[:, PLACES], a[PLACES[:, None], PLACES], a[np.arange(len(a)), PLACES]",
    "nd.take_along_axis(a, PLACES[:, None])",
    "nd.take_along_axis(a, np.tile(PLACES, (len(a), 1)))",
    "nd.scatter_update(a * 1, PLACES, a, 'add'), assigned(a, PLACES, a * a)",
    "nd.cumsum(a, 0) / 99, nd.cumprod(a + 0.47, 1), nd.cumulative_max(a + np.arange(len(a)), 1)",
    "fft.rfft(a, norm='ortho'), nd.convolve(a.reshape(-1), b[:9]), nd.sliding_window_view(a, 3, 0)",
]


@pytest.mark.parametrize("wrap", [lambda f: f, STRICTLY], ids=["plain", "traced"])
@pytest.mark.parametrize("text", LARGE)
def test_large_strided_arrays(text, wrap):
    places = np.random.default_rng(0).integers(-SIDE, SIDE, SIDE)
    loss = loss_of(text, PLACES=places)
    at = points([(SIDE, 2 * SIDE), (SIDE,)], False, 4)
    check(lambda a, b: loss(a[::-1, ::2].T, b), at, order=2 - (wrap is STRICTLY), wrap=wrap)


@pytest.mark.parametrize("case", ELEMENTWISE + OTHERS[:60], ids=lambda case: case.text)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float16", 5e-2)])
def test_narrow_floats_keep_their_dtype(case, dtype, tolerance):
    at = [x.astype(dtype) for x in points(case.shapes, False, 5)]
    function = function_of(case.text)
    gradient = nd.grad(
        lambda *x: sum(y.real.mean() for y in leaves(function(*x))), tuple(range(len(at)))
    )
    for found, wide in zip(gradient(*at), gradient(*(x.astype(float) for x in at)), strict=True):
        assert found.dtype == dtype
        if abs(wide).max() < 1e3:
            np.testing.assert_allclose(found, wide, atol=tolerance * max(abs(wide).max().item(), 1))


def test_third_order():
    loss = loss_of("nd.prod(a * ~MASK, 1), nd.softmax(a[ROWS]), nd.var(a)")
    check(loss, points([(3, 4)], False, 6), order=3)


inf, nan = np.inf, np.nan


@pytest.mark.parametrize(
    ("text", "at", "expected"),
    [
        ("a[[2, 2, 0, 2]]", [5, 6, 7], [1, 0, 3]),
        ("a.prod()", [2, 0, 5], [0, 10, 0]),
        ("a.prod()", [0, 0, 5], [0, 0, 0]),
        ("a.cumprod()", [2, 0, 5], [1, 12, 0]),
        ("nd.scatter_update(nd.ones(1), [0, 0, 0], a, 'mul')", [2, 0, 5], [0, 10, 0]),
        ("a.max()", [3, 1, 3], [0.5, 0, 0.5]),
        ("a.min()", [1, nan, 3], [0, 1, 0]),
        ("nd.nanmax(a)", [1, nan, 1], [0.5, 0, 0.5]),
        ("nd.maximum(a, 1)", [0, 1, 2], [0, 0.5, 1]),
        ("nd.fmin(a, 1)", [nan, 1, 0], [0, 0.5, 1]),
        ("nd.relu(a)", [-1, 0, 2], [0, 0, 1]),
        ("nd.sqrt(nd.relu(a))", [-1, 0, 4], [0, 0, 0.25]),
        ("abs(a)", [-1, 0, 2], [-1, 0, 1]),
        ("la.norm(a) + la.vector_norm(a, ord=3) + a.std() + nd.hypot(a, 0)", [0, 0], [0, 0]),
        ("a**0 + a**1 + a**2 + a ** np.zeros(1)", [0], [1]),
        ("0.0**a", [2], [0]),
        ("nd.softplus(a) + nd.silu(a) + nd.gelu(a)", [-inf, -800, 800, inf], [0, 0, 3, 3]),
        ("nd.logaddexp(a, -nd.inf)", [-inf, 0], [0.5, 1]),
        ("nd.logsumexp(a)", [-inf, 1e30, 1e30], [0, 0.5, 0.5]),
        ("nd.log_softmax(a)[1]", [-inf, 0, 0], [0, 0.5, -0.5]),
        ("nd.sinc(a)", [0, 1e-9], [0, -(np.pi**2) / 3e9]),
        ("la.det(a)", [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
        ("la.eigvalsh(a) + la.svdvals(a)", np.eye(2), 2 * np.eye(2)),
        ("la.eigh(a)[1][0, 2] ** 2", np.diag([0, 0, 1]), np.zeros((3, 3))),
        ("a.astype(int) + nd.sign(a) + (a > 0) + a // 2", [1.5], [0]),
        ("a.prod() + a.cumprod().sum() + a[[]].sum() + nd.softmax(a).sum()", [], []),
    ],
)
def test_edges(text, at, expected, mode):
    found = nd.grad(lambda a: function_of(text)(a).sum())(np.array(at, float))
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14)


def test_a_complex_gradient_points_uphill():
    assert nd.grad(lambda z: abs(z) ** 2)(3 + 4j).item() == pytest.approx(6 + 8j)


def test_repeats_are_added_in_double_precision():
    found = nd.grad(lambda x: x[np.zeros(4000, int)].sum())(nd.ones(2, nd.float16))
    assert found.tolist() == [4000, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nd.histogram(b, 2, weights=b)[0]", "histogram: has no derivative"),
        ("nd.linspace(b[0], 1, 3)", "linspace: has no derivative"),
        ("nd.logspace(b[0], 1, 3)", "has no derivative"),
        ("nd.geomspace(b[0], 1, 3)", "geomspace: has no derivative"),
        ("a.to_sparse().sum()", "to_sparse: has no derivative"),
        ("la.svd(a).Vh[3]", "complete a square matrix"),
        ("la.eigh(a[:, 1:] + 1j * b[1:])[1].imag", "arbitrary phase"),
        ("nd.as_strided(b, 3, 0).fill(1)", "overlaps"),
    ],
)
def test_what_has_no_derivative_raises(text, message):
    with pytest.raises(nd.GradientError, match=message):
        nd.grad(loss_of(text), (0, 1))(*points([(3, 4), (4,)], False, 0))


def test_a_traced_gather_checks_its_indices_in_every_replay():
    step = nd.jit(nd.grad(lambda x, rows: x[rows].sum()))
    assert step(nd.ones(3), nd.asarray([2, -1])).tolist() == [0, 0, 2]
    for wrong in (3, -4, 10**12):
        with pytest.raises(IndexError, match=f"index {wrong} is out of bounds"):
            step(nd.ones(3), nd.asarray([0, wrong]))
    assert step(nd.ones(3), nd.asarray([0, 1])).tolist() == [1, 1, 0]
    assert step.traces == 1


def test_traced_draws_check_their_parameters_in_every_replay():
    rng = nd.random.Generator(0)

    @nd.jit
    def draw(p, high):
        return rng.choice(2, 3, p=p), rng.integers(0, high), rng.bernoulli(p[None])

    found = draw(nd.asarray([0.0, 1.0]), nd.asarray([1]))
    assert [x.tolist() for x in found] == [[1, 1, 1], [0], [[False, True]]]
    with pytest.raises(ValueError, match="add up to 1"):
        draw(nd.asarray([0.5, 1.0]), nd.asarray([1]))
    with pytest.raises(ValueError, match="low < high"):
        draw(nd.asarray([0.0, 1.0]), nd.asarray([0]))
