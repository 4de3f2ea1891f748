"""The CPU's kernels for products and attention: what is fused, what is stored, and every width."""

import naive
import numpy as np
import pytest
from backends.cpu.test_targets import aim_at
from fresh import forget_kernels
from guard_pages import guarded_pool
from lowerings import AVX2, SSE2, runnable_targets

import ndfuse as nd
from ndfuse._backends.cpu import gemm
from ndfuse._basics import tuning
from ndfuse._runtime.force import clear_plans, survey
from ndfuse._runtime.plan import Plan

attention = nd.nn.scaled_dot_product_attention
needs_own_product = pytest.mark.skipif(not gemm.is_available(), reason="BLAS multiplies here")


@pytest.fixture(autouse=True)
def _deferred_on_the_cpu():
    with nd.config(mode="compiled", default_device=nd.cpu()):
        yield


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "f")


def array(*shape):
    return nd.asarray(normal(*shape))


def operations(*arrays):
    return [kernel.operations for kernel in nd.explain(*arrays).kernels]


def temporary_bytes(*arrays):
    values = [x._storage.value for x in arrays]
    structure, held = survey(values, with_siblings=False)
    return Plan(values, structure.wanted, held).temporary_bytes


def test_a_convolution_stores_nothing_but_the_end_of_its_epilogue():
    x, weight, scale = array(2, 8, 20, 20), array(24, 8, 3, 3), array(24, 1, 1)
    y = nd.relu(nd.nn.conv2d(x, weight, array(24)) * scale)
    assert operations(y) == [("convolution", "add", "multiply", "relu")]
    assert temporary_bytes(y) == 0


def test_an_epilogue_writes_into_the_padding_of_the_next_layer_and_keeps_a_shortcut():
    weight = array(16, 16, 3, 3)

    def block(x):
        return nd.relu(nd.nn.conv2d(x, weight, padding=1) + x)

    y = block(nd.relu(nd.nn.conv2d(array(1, 16, 22, 22), weight)))
    assert [x for x in operations(y) if "padding" not in x] == [
        ("convolution", "relu", "copy"),
        ("convolution", "add", "relu"),
    ]


def in_place(xp, a, b):
    total = a[:, :1] * b[0]
    total += a @ b
    return total


# Each has the number of kernels that it should take.
EPILOGUES = {
    "rows and columns": (lambda xp, a, b: xp.tanh((a @ b) * a[:, :1] + b[0]), 1),
    "other dtypes": (lambda xp, a, b: (a @ b > 0) + (a @ b).astype("f8") * 1j, 1),
    "positions": (lambda xp, a, b: a @ b + xp.arange(60 * 70).reshape(60, 70), 1),
    "a reshape": (lambda xp, a, b: (a @ b).reshape(6, 10, 70) + b[:10], 1),
    "a join": (lambda xp, a, b: xp.concat([(a @ b) * 2, (a @ b[:, :50]) + 1], axis=1), 2),
    "a held product": (lambda xp, a, b: (y := a @ b, y * y), 1),
    "two products": (lambda xp, a, b: a @ b + a[::-1] @ b, 2),
    "an operand": (lambda xp, a, b: (y := a * 2) @ b[:, :40] + y, 2),
    "in place": (in_place, 1),
    "a reduction before": (lambda xp, a, b: a @ b + a.sum(1, keepdims=True), 2),
    "a reduction after": (lambda xp, a, b: (a @ b * 2).max(1), 2),
    "a transposition": (lambda xp, a, b: xp.ascontiguousarray((a @ b).T) + 1, 2),
    "a reshape that splits rows": (lambda xp, a, b: (a @ b).reshape(70, 60) + a[:, 0], 2),
}


@needs_own_product
@pytest.mark.parametrize("name", EPILOGUES)
def test_epilogues_of_matrix_products(name):
    function, kernels = EPILOGUES[name]
    with guarded_pool(True, False):
        found = function(nd, array(60, 40), array(40, 70))
        assert len(operations(found)) == kernels
        nd.evaluate(found)
    expected = function(np, normal(60, 40), normal(40, 70))
    np.testing.assert_allclose(np.array(found), expected, rtol=1e-5, atol=1e-4)


@needs_own_product
def test_an_epilogue_never_overwrites_a_factor():
    x = array(400, 400)
    x = x @ array(400, 400) + x
    np.testing.assert_allclose(x, normal(400, 400) @ normal(400, 400) + normal(400, 400), atol=1e-3)


def test_attention_stores_no_scores():
    q = array(2, 4096, 8)
    assert operations(attention(q, q, q)) == [("attention",)]


def test_the_gradient_of_attention_stores_only_a_block_of_scores(monkeypatch):
    monkeypatch.setattr(tuning, "SCORES_PER_BLOCK", 0)
    monkeypatch.setattr(tuning, "CUT_WEIGHT", 1 << 30)
    given = [array(1024, 16) for _ in "qkv"]
    gradients = nd.vjp(attention, *given)[1](given[0])
    assert temporary_bytes(*gradients) < 1024 * 1024 * 4 // 2


LAYERS = [
    ("conv2d", [(2, 70, 5, 6), (83, 70, 3, 3), (83,)], {"padding": 1}),
    ("conv2d", [(2, 37, 6, 5), (37, 1, 3, 3)], {"groups": 37, "stride": 2}),
    ("conv2d", [(1, 130, 7, 6), (129, 130, 1, 1)], {"stride": 2}),
    ("conv2d", [(1, 512, 3, 2), (128, 512, 2, 1)], {}),
    ("conv1d", [(2, 3, 45), (2, 3, 3)], {}),
    ("conv_transpose1d", [(2, 5, 9), (5, 21, 4)], {"stride": 2}),
    ("scaled_dot_product_attention", [(2, 37, 19), (2, 50, 19), (2, 50, 21), (37, 50)], {}),
]


@pytest.mark.parametrize("target", [None, AVX2, SSE2], ids=["host", "avx2", "sse2"])
def test_every_vector_width_between_guard_pages(target, monkeypatch, request):
    if target and target not in runnable_targets():
        pytest.skip("this processor cannot run that code")
    if target:
        request.addfinalizer(forget_kernels)
        forget_kernels()
        aim_at(target, monkeypatch)
    for name, shapes, options in LAYERS:
        oracle = getattr(naive, name.removesuffix("1d").removesuffix("2d"))
        expected = oracle(*(normal(*shape) for shape in shapes), **options)
        for at_end in (False, True):
            with guarded_pool(at_end):
                found = getattr(nd.nn, name)(*(array(*shape) for shape in shapes), **options)
                np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_depthwise_convolution_stores_no_padded_copy():
    y = nd.relu(nd.nn.conv2d(array(2, 24, 30, 30), array(24, 1, 3, 3), padding=1, groups=24))
    assert operations(y) == [("convolution", "relu")]
    assert temporary_bytes(y) == 0


LAYOUTS = {
    "planar": nd.asarray,
    "channels last": lambda x: nd.moveaxis(nd.asarray(np.moveaxis(x, 1, -1).copy()), -1, 1),
    "backwards": lambda x: nd.asarray(x[..., ::-1].copy())[..., ::-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("block_bytes", [1, 8000, tuning.DEPTHWISE_BYTES])
@pytest.mark.parametrize(
    "shape, taps, options",
    [
        ((2, 37, 19, 27), (3, 3), {"padding": 1}),
        ((1, 5, 13, 40), (4, 5), {"stride": (3, 2), "dilation": (2, 3), "padding": (9, 34)}),
        ((3, 70, 1, 1), (3, 3), {"padding": 1}),
        ((2, 9, 300), (31,), {"padding": 15}),
    ],
)
def test_depthwise_blocks_and_their_borders(shape, taps, options, block_bytes, layout, monkeypatch):
    monkeypatch.setattr(tuning, "DEPTHWISE_BYTES", block_bytes)
    monkeypatch.setattr(tuning, "PRODUCT_TASK_WORK", 100)
    clear_plans()
    x, weight = normal(*shape), normal(shape[1], 1, *taps)
    expected = naive.conv(x, weight, groups=shape[1], **options)
    convolve = nd.nn.conv2d if len(taps) == 2 else nd.nn.conv1d
    for at_end in (False, True):
        with guarded_pool(at_end):
            y = convolve(LAYOUTS[layout](x), nd.asarray(weight), groups=shape[1], **options)
            np.testing.assert_allclose(y * 2, expected * 2, atol=1e-4)


def test_the_bits_depend_neither_on_threads_nor_on_fusion():
    def results(threads):
        clear_plans()
        with nd.config(threads=threads):
            x, weight = array(4, 40, 24, 24), array(70, 40, 3, 3)
            y, backward = nd.vjp(lambda x, w: nd.nn.conv2d(x, w, padding=1), x, weight)
            if threads == 1:
                nd.evaluate(y)
            y = y * 3 + 1
            return [np.array(z).tobytes() for z in (y, *backward(y), attention(x, x, x))]

    assert results(1) == results(2) == results(7)
