"""What fuses, and what is stored, asserted by counting kernels."""

import numpy as np
import pytest

import ndfuse as nd
from ndfuse._backends.cpu import jit
from ndfuse._runtime.force import clear_plans


@pytest.fixture(autouse=True)
def _auto():
    with nd.config(mode="auto"):
        yield


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(len(shape)).uniform(1, 2, shape).astype(dtype)


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / ((centred**2).mean(-1, keepdims=True) + 1e-5) ** 0.5


def softmax(xp, x, axis):
    weights = xp.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def forces(xp, x):
    apart = x[:, None] - x
    return (apart * ((apart**2).sum(-1, keepdims=True) + 0.1) ** -1.5).sum(1)


def adam(xp, x):
    weights, mean, square = x * 1, x * 2, x * 3
    mean *= 0.9
    mean += 0.1 * x
    square[...] = 0.99 * square + 0.01 * x * x
    weights -= 0.1 * mean / (xp.sqrt(square) + 1e-8)
    return weights, mean, square


# Each has its input's shape, the number of kernels, and the innermost loops of the last of them.
PROGRAMS = {
    "chain": (lambda xp, x: xp.tanh(x * x + 1) / (x + 2), (300, 301), 1, 1),
    "stencil": (lambda xp, x: x[2:, 1:] + x[:-2, :-1] - 2 * x[1:-1, 1:], (300, 301), 1, 1),
    "stencil_of_pending": (lambda xp, x: (x * 2)[1:] - (x * 2)[:-1], (300, 301), 1, 1),
    "siblings": (lambda xp, x: (xp.exp(x) + 1, xp.exp(x) - 1), (300, 301), 1, 1),
    "in_place_updates": (adam, (100_001,), 1, 1),
    "softmax": (lambda xp, x: softmax(xp, x, 1), (300, 301), 1, 3),
    "softmax_of_short_rows": (lambda xp, x: softmax(xp, x, 1), (30_001, 3), 1, 1),
    "softmax_down_columns": (lambda xp, x: softmax(xp, x, 0), (300, 301), 3, 1),
    "layer_norm": (lambda xp, x: layer_norm(x), (300, 301), 1, 3),
    "two_sums": (lambda xp, x: (x.sum(0), (x * x).sum(0)), (300, 301), 1, 1),
    "nearest": (lambda xp, x: ((x[:, None] - x[:50]) ** 2).sum(-1).argmin(1), (9001, 3), 1, 1),
    "forces": (forces, (401, 3), 1, 1),
    "transposed": (lambda xp, x: x + x.T * 2, (301, 301), 1, 1),
    "pooling": (lambda xp, x: xp.exp(x).reshape(150, 2, 150, 2).max((1, 3)), (300, 300), 1, 1),
    "running_rows": (lambda xp, x: xp.cumsum(x * 2, axis=1).max(1), (300, 301), 1, 1),
    "matrix_times_vector": (lambda xp, x: xp.tanh(x - 1) @ x[0], (900, 901), 1, 1),
}


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("name", PROGRAMS)
def test_fusion(name):
    program, shape, kernels, passes = PROGRAMS[name]
    data = numbers(*shape)
    x = nd.asarray(data)
    results = as_tuple(program(nd, x))
    plan = nd.explain(*results)
    assert (len(plan.kernels), plan.kernels[-1].passes) == (kernels, passes), plan
    if kernels == 1:
        assert len(plan.kernels[0].stores) == len(results)
    for found, expected in zip(results, as_tuple(program(np, data.astype(float))), strict=True):
        np.testing.assert_allclose(
            found, expected, rtol=1e-4, atol=1e-3 * (name == "forces") + 1e-5
        )


@pytest.mark.parametrize("name", PROGRAMS)
def test_bits_do_not_depend_on_threads_or_repetition(name):
    program, shape, _, _ = PROGRAMS[name]
    x, seen = nd.asarray(numbers(*shape, dtype="float64")), set()
    for threads in (1, 2, 7, 1):
        with nd.config(threads=threads):
            seen.add(tuple(result.tobytes() for result in as_tuple(program(nd, x))))
    assert len(seen) == 1


def test_explain_runs_nothing_and_says_why():
    x = nd.asarray(numbers(300, 301))
    y = x - x.mean(0)
    text = str(nd.explain(y))
    assert "only when all threads have finished" in text
    assert "it was asked for" in text
    assert str(nd.explain(y)) == text
    assert "define void @kernel" in nd.explain(y).kernels[0].source
    nd.evaluate({"nested": [y]})
    assert nd.explain(y).kernels == ()


def test_asking_for_one_result_computes_its_siblings():
    shared = nd.exp(nd.asarray(numbers(100_000)))
    first, second = shared + 1, shared - 1
    del shared
    first.tolist()
    assert nd.explain(second).kernels == ()


def test_a_named_pairwise_temporary_is_never_stored():
    x = nd.asarray(numbers(3001, 3))
    apart = x[:, None] - x
    total = (apart * apart).sum()
    assert [layout for kernel in nd.explain(total).kernels for layout, _ in kernel.stores] == [
        "float32[]"
    ]
    nd.evaluate(total)
    x += 1
    assert len(nd.explain(apart).kernels) == 1
    np.testing.assert_array_equal(apart[5, 7], numbers(3001, 3)[5] - numbers(3001, 3)[7])


def test_a_cheap_named_value_is_kept_from_its_second_use():
    x = nd.asarray(numbers(100_000))
    scaled = x * 2
    scaled.sum().item()
    assert nd.explain(scaled).kernels
    scaled.max().item()
    assert not nd.explain(scaled).kernels


@pytest.mark.parametrize(
    ("program", "shape"),
    [
        (lambda x: x.sum(1), (30, 20_000)),
        (lambda x: x.max(1).sum(), (40, 20_000)),
        (lambda x: x[..., ::-1] + x[::-1], (16, 32, 32, 32)),
        (lambda x: x[:, ::-1].sum(2), (16, 32, 32, 32)),
    ],
)
def test_threads_share_large_work_whose_outer_axes_are_short(program, shape):
    x = numbers(*shape)
    found = program(nd.asarray(x))
    assert nd.explain(found).kernels[0].launch.tasks >= 4
    np.testing.assert_allclose(found, program(x), 1e-5)


@pytest.mark.parametrize("depth", [32_000, 32_013])
def test_threads_share_the_depth_of_a_narrow_product(depth):
    a, b = numbers(depth, 20, dtype="float64"), numbers(depth, 13, dtype="float64")
    np.testing.assert_allclose(nd.asarray(a).T @ nd.asarray(b), a.T @ b, 1e-13)
    slope = nd.grad(lambda x: (x.T @ nd.asarray(b)).sum())(nd.asarray(a))
    np.testing.assert_allclose(slope, np.broadcast_to(b.sum(1, keepdims=True), a.shape), 1e-13)


def test_an_update_reuses_its_memory():
    clear_plans()  # Operations that have met many sizes start on NumPy.
    x = nd.asarray(numbers(100_000))
    before = np.asarray(x).ctypes.data
    x = x * 2 + 1
    assert np.asarray(x).ctypes.data == before


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "pooling"])
def test_new_sizes_compile_nothing(name, monkeypatch):
    program, shape, _, _ = PROGRAMS[name]
    nd.evaluate(program(nd, nd.asarray(numbers(*shape))))
    monkeypatch.setattr(jit.Code, "__init__", None)
    nd.evaluate(program(nd, nd.asarray(numbers(*(n + 57 if n > 32 else n for n in shape)))))


def test_new_scalars_and_offsets_compile_nothing(monkeypatch):
    x = nd.asarray(numbers(3, 100_000))
    nd.evaluate(x[0] * 0.5 + 3)
    monkeypatch.setattr(jit.Code, "__init__", None)
    np.testing.assert_array_equal(x[2] * 0.25 + 7, numbers(3, 100_000)[2] * 0.25 + 7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((97, 131), (131, 67)),
        ((200, 700), (700, 9)),
        ((9, 300), (300, 250)),
        ((3, 1, 50, 70), (4, 70, 49)),
        ((5000, 3, 3), (5000, 3, 3)),
        ((900,), (900, 700)),
        ((4, 200_000), (200_000, 5)),
    ],
)
def test_matrix_products(mode, left, right, dtype):
    a, b = (numbers(*shape, dtype=dtype) for shape in (left, right))
    for first, second in ("CC", "FC", "CF"):
        found = nd.asarray(a, order=first) @ nd.asarray(b, order=second)
        assert found.order == "C"
        np.testing.assert_allclose(found, a.astype(float) @ b, rtol=200 * np.finfo(dtype).eps)


def test_rolls_of_an_array_in_memory_are_read_in_place():
    data = numbers(300, 301)

    def around(xp, x):
        return sum(xp.roll(xp.roll(x, i, 0), j, 1) for i in (-1, 0, 1) for j in (-1, 0, 1))

    found = around(nd, nd.asarray(data))
    assert len(nd.explain(found).kernels) == 1
    assert np.array_equal(found, around(np, data))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_short_stack_is_never_stored(axis):
    data = numbers(300, 301)

    def brightest(xp, x):
        return (xp.stack([x * 2, x + 1, x.astype("int8")], axis=axis) ** 2).max(axis=axis)

    found = brightest(nd, nd.asarray(data))
    assert [len(kernel.stores) for kernel in nd.explain(found).kernels] == [1]
    assert np.array_equal(found, brightest(np, data))


def test_a_costly_value_of_all_pairs_is_stored_once_many_kernels_need_it():
    x = nd.asarray(numbers(700))
    v, weights = x, nd.exp(-((x[:, None] - x) ** 2))
    for _ in range(6):
        v = 1 / (weights * v).sum(axis=1)
    del weights
    assert sum("exp" in kernel.operations for kernel in nd.explain(v).kernels) == 1


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("first", [1e6, -3e9])
def test_a_float32_variance_is_accurate_in_one_pass(axis, first):
    data = numbers(1001, 1003) + np.float32(1e6)
    data[0, :] = data[:, 0] = first
    found = nd.var(nd.asarray(data), axis)
    assert sum("float32[1001, 1003]" in x.reads for x in nd.explain(found).kernels) == 1
    np.testing.assert_allclose(found, data.astype(np.float64).var(axis), rtol=1.2e-7)


def test_a_small_result_beside_column_sums_leaves_them_shared_among_threads():
    def fitted(x, y):
        centred = x - x.mean(axis=0)
        slope = (centred * y).sum(axis=0) / (centred**2).sum(axis=0)
        return slope, ((y - slope * centred) ** 2).sum(axis=0)

    x = numbers(20_000, 40, dtype="float64")
    y = x.sum(axis=1, keepdims=True)
    found = fitted(nd.asarray(x), nd.asarray(y))
    summing = [kernel for kernel in nd.explain(*found).kernels if "sum" in kernel.operations]
    assert min(kernel.launch.tasks for kernel in summing) >= 4
    np.testing.assert_allclose(found, fitted(x, y), 1e-9)
