"""Every operator of nd.nn against a naive version and PyTorch: values, gradients, nd.jit, a GPU."""

import inspect
import re
from functools import cache
from types import SimpleNamespace

import naive
import numpy as np
import pytest
from sources import defined

import ndfuse as nd

# `r(*shape)` is an argument to differentiate by. The others are constants.
CASES = """
conv1d(r(2, 3, 11), r(5, 3, 4), r(5), padding='same', dilation=3)
conv1d(r(3, 20), r(2, 3, 3), padding='valid')
conv2d(r(2, 3, 7, 6), r(19, 3, 3, 2), r(19), stride=(2, 1), padding=(1, 2))
conv2d(r(2, 9, 5, 5), r(9, 1, 3, 3), None, 1, 1, 1, 9)
conv2d(r(1, 4, 8, 7), r(10, 2, 2, 3), stride=3, dilation=(2, 1), groups=2)
conv3d(r(1, 2, 4, 3, 5), r(6, 2, 2, 3, 1), padding=1)
conv_transpose1d(r(2, 4, 5), r(4, 3, 3), r(6), 2, 1, 1, 2, 2)
conv_transpose2d(r(2, 3, 3, 4), r(3, 5, 4, 2), r(5), stride=2, padding=(1, 0))
conv_transpose3d(r(1, 2, 2, 3, 2), r(2, 3, 2, 2, 2), stride=2)
max_pool1d(r(2, 3, 12), 3, 2, dilation=2, ceil_mode=True)
max_pool2d(r(2, 3, 7, 6), 3, 2, 1)
max_pool3d(r(1, 2, 4, 5, 4), 2)
avg_pool1d(r(2, 3, 10), 4, 3, 2, True)
avg_pool2d(r(2, 3, 6, 7), 3, (2, 1), 1, count_include_pad=False)
avg_pool3d(r(1, 2, 4, 5, 4), 2, divisor_override=3)
adaptive_avg_pool1d(r(2, 3, 12), 4)
adaptive_avg_pool2d(r(2, 3, 7, 5), (3, None))
adaptive_avg_pool3d(r(2, 3, 2, 3, 4), 1)
interpolate(r(2, 2, 3, 4), scale_factor=2)
interpolate(r(2, 2, 7), size=4, mode='nearest-exact')
interpolate(r(2, 2, 7), size=5, mode='area')
interpolate(r(2, 2, 7), scale_factor=1.7, mode='linear')
interpolate(r(1, 2, 9, 4), (4, 7), mode='bilinear', antialias=True)
interpolate(r(1, 2, 5, 4), (8, 3), mode='bicubic')
interpolate(r(1, 1, 2, 3, 4), 5, mode='trilinear', align_corners=True)
batch_norm(r(2, 3, 4, 5), np.arange(3.0), np.arange(1.0, 4.0), r(3), r(3))
batch_norm(r(4, 3, 5), None, None, r(3), r(3), True, eps=0.1)
layer_norm(r(2, 3, 5), (3, 5), r(3, 5), r(3, 5))
rms_norm(r(3, 5), (5,), r(5))
group_norm(r(2, 6, 3, 2), 2, r(6), r(6))
linear(r(2, 9, 12), r(10, 12), r(10))
embedding(np.array([[4, 0], [4, 2]]), r(5, 3))
prelu(r(2, 3, 4), r(3))
relu(r(3, 4))
silu(r(3, 4))
gelu(r(3, 4))
gelu(r(3, 4), approximate='tanh')
cross_entropy(r(4, 5), np.array([0, -100, 2, 2]), label_smoothing=0.2)
cross_entropy(r(2, 3, 2), np.array([[0, 7], [2, 1]]), np.exp([0, 1, 2]), ignore_index=7)
cross_entropy(r(4, 3), r(4, 3), np.arange(1.0, 4), reduction='none', label_smoothing=0.1)
scaled_dot_product_attention(r(2, 53, 5), r(2, 60, 5), r(2, 60, 9), is_causal=True)
scaled_dot_product_attention(r(2, 4, 7, 3), r(2, 2, 6, 3), r(2, 2, 6, 3), r(7, 6), enable_gqa=True)
scaled_dot_product_attention(r(2, 7, 3), r(1, 5, 3), r(1, 5, 4), np.arange(5)[None] != 1, scale=2.0)
""".strip().splitlines()


class Differentiated(np.ndarray):
    pass


@cache
def parsed(case):
    """Return the arrays to differentiate by, and a function of a module, a converter and those."""
    rng = np.random.default_rng(0)
    name, given = case.split("(", 1)
    names = {"np": np, "r": lambda *shape: rng.standard_normal(shape).view(Differentiated)}
    args, options = eval(f"(lambda *args, **options: (args, options))({given}", names)

    def call(module, load, *arrays):
        arrays = iter(arrays)
        given = [
            next(arrays) if type(x) is Differentiated else load(x) if type(x) is np.ndarray else x
            for x in args
        ]
        function = getattr(module, re.sub(r"\dd$", "", name) if module is naive else name)
        return function(*given, **options)

    return [np.asarray(x) for x in args if type(x) is Differentiated], call


def slope(function, arrays, directions, step=1e-6):
    ends = (
        function(*(x + sign * step * d for x, d in zip(arrays, directions, strict=True)))
        for sign in (1, -1)
    )
    return (next(ends) - next(ends)) / (2 * step)


@cache
def expectation(case):
    """Return the value, a weight for each element, and the weighted slope by each array."""
    arrays, call = parsed(case)
    rng = np.random.default_rng(1)
    value = call(naive, np.asarray, *arrays)
    weights, directions = (
        rng.standard_normal(value.shape),
        [rng.standard_normal(x.shape) for x in arrays],
    )
    slopes = [
        slope(
            lambda *given: (call(naive, np.asarray, *given) * weights).sum(),
            arrays,
            [d * (d is direction) for d in directions],
        )
        for direction in directions
    ]
    return SimpleNamespace(value=value, weights=weights, directions=directions, slopes=slopes)


def check(case, value, gradients, tolerance=1e-11):
    expected = expectation(case)
    assert value.shape == expected.value.shape
    np.testing.assert_allclose(np.asarray(value), expected.value, rtol=tolerance, atol=tolerance)
    pairs = zip(gradients, expected.directions, strict=True)
    slopes = [np.vdot(np.asarray(gradient), direction) for gradient, direction in pairs]
    np.testing.assert_allclose(slopes, expected.slopes, rtol=1e-6, atol=1e-7)


def with_gradients(case):
    arrays, call = parsed(case)
    weights = nd.asarray(expectation(case).weights)
    value, backward = nd.vjp(
        lambda *given: call(nd.nn, nd.asarray, *given), *map(nd.asarray, arrays)
    )
    gradients = backward(weights)
    nd.evaluate(value, gradients)
    return value, gradients


def test_every_operator_has_a_case():
    tested = {case.split("(")[0] for case in CASES}
    assert set(nd.nn.__all__) - tested == {"dropout", "gru", "lstm"}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case, mode):
    check(case, *with_gradients(case))


@pytest.mark.parametrize("case", CASES)
def test_second_derivatives(case):
    arrays, call = parsed(case)
    directions, numbers = expectation(case).directions, tuple(range(len(arrays)))

    def first(*given):
        gradients = nd.grad(lambda *x: (call(nd.nn, nd.asarray, *x) ** 2).sum(), numbers)(*given)
        return sum((gradient * d).sum() for gradient, d in zip(gradients, directions, strict=True))

    with nd.config(mode="eager"):
        arrays = [*map(nd.asarray, arrays)]
        pairs = zip(nd.grad(first, numbers)(*arrays), directions, strict=True)
        found = sum((gradient * d).sum() for gradient, d in pairs)
        assert found.item() == pytest.approx(slope(first, arrays, directions).item(), rel=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_an_operator_and_its_gradients_are_one_region(case):
    arrays, _ = parsed(case)
    names = [f"x{n}" for n in range(len(arrays))]
    unused = iter(names)
    text = re.sub(r"\br\([\d, ]*\)", lambda _: next(unused), case)
    namespace = {"nd": nd, "np": np}
    source = f"""
def operator({", ".join(names)}):
    return nd.nn.{text}
def both(weights, *arrays):
    value, backward = nd.vjp(operator, *arrays)
    return value, backward(weights)
"""
    function = nd.jit(defined(source, namespace)["both"])
    given = [*map(nd.asarray, (expectation(case).weights, *arrays))]
    with nd.config(mode="compiled"):
        function(*[x * 0.5 for x in given])
        check(case, *function(*given))
        report = function.explain(*given)
    assert (len(report.regions), report.python_lines) == (1, ()), report


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("case", CASES)
def test_the_dtype_is_kept(case, dtype):
    def load(x):
        return nd.asarray(x.astype(dtype) if x.dtype.kind == "f" else x)

    arrays, call = parsed(case)
    found, tolerance = call(nd.nn, load, *map(load, arrays)), 30 * np.finfo(dtype).eps
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expectation(case).value, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_pytorch_agrees(case):
    torch = pytest.importorskip("torch")
    arrays, call = parsed(case)
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    value = call(torch.nn.functional, torch.tensor, *tensors)
    theirs = torch.autograd.grad(value, tensors, torch.tensor(expectation(case).weights))
    check(case, value.detach(), theirs)
    for ours, other in zip(with_gradients(case)[1], theirs, strict=True):
        np.testing.assert_allclose(np.asarray(ours), other.numpy(), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("name", nd.nn.__all__)
def test_the_parameters_are_pytorchs(name):
    theirs = getattr(pytest.importorskip("torch").nn.functional, name, None)
    if not inspect.isfunction(theirs) or name.startswith("max_pool"):
        pytest.skip("PyTorch gives no signature")
    ours, other = (inspect.signature(f).parameters.values() for f in (getattr(nd.nn, name), theirs))
    assert [(x.name, x.default) for x in ours] == [(x.name, x.default) for x in other]


class TestOnAGpu:
    """The emulator compiles each kernel with g++, so only one case of each kind runs here.

    `pytest --device emulated tests/nn` runs them all.
    """

    @pytest.mark.usefixtures("with_gpu")
    @pytest.mark.parametrize(
        "start", ["conv2d(r(1, 4", "max_pool2d", "scaled_dot_product_attention(r(2, 7"]
    )
    def test_values_and_gradients(self, start):
        (case,) = (case for case in CASES if case.startswith(start))
        value, gradients = with_gradients(case)
        assert value.device == nd.gpu()
        check(case, value, gradients)
