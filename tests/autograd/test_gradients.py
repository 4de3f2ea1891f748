"""The two front ends, and what they promise about writes, exports, managers, threads and memory."""

import gc
import io
import math
import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ndfuse as nd
from ndfuse._basics import tuning

sizes = pytest.mark.parametrize("size", [3, 40_001])


def attached(values, *format):
    x = nd.asarray(values, float)
    x.attach_gradient(*format)
    return x


def collect(loss, **options):
    with nd.GradientCollector() as collector:
        collector.backward(loss(), **options)


def peak_bytes(function):
    """Return how much NumPy and Python held at most, plus all the pool's memory that was used."""
    function()
    gc.collect()
    nd.trim_pool()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] + nd.pool_bytes()
    finally:
        tracemalloc.stop()


# Functions ----------------------------------------------------------------------------------------


def test_nested_arguments_and_aux():
    def loss(scale, tree):
        return (tree["w"][0] * tree["w"][1]).sum() * scale, "aux"

    tree = {"w": [nd.asarray([1.0, 2.0]), np.float32(3)], "unused": nd.ones(1)}
    (value, aux), (by_tree, by_scale) = nd.value_and_grad(loss, (-1, 0), has_aux=True)(2.0, tree)
    assert (value.item(), aux, by_scale.item()) == (18, "aux", 9)
    assert by_tree["w"][0].tolist() == [6, 6]
    assert (by_tree["w"][1].item(), by_tree["w"][1].dtype) == (6, nd.float32)
    assert by_tree["unused"].tolist() == [0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nd.grad(nd.sin)(nd.ones(2)), TypeError, "one real number"),
        (lambda: nd.grad(lambda x: x * 1j)(1.0), TypeError, "one real number"),
        (lambda: nd.grad(nd.sin)(1), TypeError, "floating-point"),
        (lambda: nd.grad(nd.sin, 1)(1.0), ValueError, "argnums"),
        (lambda: nd.grad(nd.add, (0, -2))(1.0, 2.0), ValueError, "distinct"),
        (lambda: nd.grad(nd.sin, has_aux=True)(1.0), TypeError, "has_aux"),
        (lambda: nd.vjp(nd.sin, nd.ones(2))[1](nd.ones(3)), ValueError, "shape"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()


@sizes
def test_gradients_have_memory_of_their_own(size, mode):
    seed = nd.ones(size)
    _, pull_back = nd.vjp(lambda a, b, c: a + b + c[...], *[nd.ones(size)] * 3)
    for number, g in enumerate(found := pull_back(seed)):
        g += number + 1
    assert [x[0].item() for x in (seed, *found, *pull_back(seed))] == [1, 2, 3, 4, 1, 1, 1]


def test_jacobian_and_hessian(mode):
    x = np.array([0.5, -1.0, 2.0])
    first, second = nd.jacobian(lambda x: (nd.cumsum(x), x.prod()))(x)
    assert (first.tolist(), second.tolist()) == (np.tri(3).tolist(), [-2, 1, -0.5])
    p = np.exp(x) / np.exp(x).sum()
    np.testing.assert_allclose(nd.hessian(nd.logsumexp)(x), np.diag(p) - np.outer(p, p))


def test_nested_tapes_keep_their_variables_apart():
    assert nd.grad(lambda x: x * nd.grad(lambda y: x + y)(1.0))(1.0).item() == 1
    assert nd.grad(lambda x: x * nd.grad(lambda y: x * y)(x))(3.0).item() == 6


def test_custom_gradient_may_use_numpy():
    @nd.custom_gradient
    def scaled(x, y, factor):
        a, b = np.asarray(x), np.asarray(y)
        return a * b * factor, lambda g: (np.array(g) * b * factor, np.array(g) * a * factor, None)

    found = nd.grad(lambda x, y: scaled(x, y, 2).sum(), (0, 1))(nd.asarray([1.0, 2.0]), 5.0)
    assert [g.tolist() for g in found] == [[10, 10], 6]
    with pytest.raises(nd.GradientError, match="gradient of scaled: has no derivative"):
        nd.grad(nd.grad(lambda x: scaled(x, x, 2)))(1.0)


@pytest.mark.parametrize(
    ("pull_back", "error"), [(lambda g: (g, g), TypeError), (lambda g: g[:2], ValueError)]
)
def test_a_custom_gradient_must_fit(pull_back, error):
    function = nd.custom_gradient(lambda x: (x, pull_back))
    with pytest.raises(error, match="needs"):
        nd.grad(lambda x: function(x).sum())(nd.ones(3))


def test_a_custom_gradient_cannot_hide_a_variable():
    with pytest.raises(nd.GradientError, match="positional"):
        nd.grad(lambda x: nd.custom_gradient(lambda y: (x * y, lambda g: g))(x))(1.0)


# Writes -------------------------------------------------------------------------------------------


@sizes
@pytest.mark.parametrize("is_shared", [False, True])
def test_saved_inputs_may_be_overwritten(size, is_shared, mode):
    def loss(x):
        memory = np.full(size, 3.0)
        factor = nd.asarray(memory, copy=not is_shared)
        rows = nd.asarray([1, 1])
        y = nd.exp(x)
        total = (y * factor).sum() + (x * x).sum() + x[rows].sum()
        memory[:], factor[::2], x[1:], rows[:] = 0, 7, 9, 0
        y *= 5
        return total

    x = nd.ones(size)
    expected = np.full(size, 3 * math.e + 2) + 2 * (np.arange(size) == 1)
    np.testing.assert_allclose(nd.grad(loss)(x), expected)
    assert (x == 1).all()


@sizes
def test_views_see_writes(size, mode):
    def loss(x):
        y = nd.zeros((2, size))
        row, columns = y[1], y.T
        columns[:, 1] = x
        row *= x
        y[0, 1:] += row[:-1]
        columns[0] = 0
        return y.sum()

    expected = np.full(size, 8.0)
    expected[[0, -1]] = 4
    np.testing.assert_array_equal(nd.grad(loss)(nd.full(size, 2.0)), expected)


def test_a_long_recurrence_in_place():
    def loss(x):
        for n in range(1, len(x)):
            x[n] += x[n - 1]
        return x[-1]

    assert (nd.grad(loss)(nd.zeros(3000)) == 1).all()


def test_shuffling_in_place():
    def loss(x):
        nd.random.Generator(0).shuffle(x)
        return (x * x).sum()

    assert nd.grad(loss)(nd.arange(4.0)).tolist() == [0, 2, 4, 6]


# Exports ------------------------------------------------------------------------------------------

EXPORTS = [
    np.asarray,
    np.array,
    np.from_dlpack,
    np.sort_complex,
    np.i0,
    pickle.dumps,
    nd.NDArray.numpy,
    nd.NDArray.tobytes,
    nd.NDArray.encode,
    lambda x: x.numpy(writable=True),
    lambda x: x.__array_interface__,
    lambda x: np.logaddexp2.reduce(x),
    lambda x: np.array([x[0], x[1]]),
    lambda x: np.zeros(2).__setitem__(..., x),
    lambda x: np.zeros(2).__iadd__(x),
    lambda x: nd.save(io.BytesIO(), {"x": x}),
    lambda x: nd.save(io.BytesIO(), nd.sparse.csr(x, [0, 1], [0, 2], (1, 2))),
    lambda x: nd.sparse.coo(x, [[0, 1]], (2,)).to_scipy(),
]
NUMBERS = [
    lambda x: float(x[0]),
    lambda x: complex(x[0]),
    lambda x: math.sin(x[0]),
    lambda x: x.item(1),
    lambda x: x.sum().item(),
    nd.NDArray.tolist,
]


@pytest.mark.parametrize("export", EXPORTS + NUMBERS)
def test_no_export_drops_a_derivative(export):
    with pytest.raises(nd.GradientError, match="stop_gradient"):
        nd.grad(lambda x: export(x[::-1]))(nd.ones(2))

    def loss(x):
        export(nd.stop_gradient(x))
        return x.sum()

    assert nd.grad(loss)(nd.ones(2)).tolist() == [1, 1]


def test_a_collector_allows_numbers_only():
    x = attached([1, 2])
    with nd.GradientCollector():
        assert [export(x * 1) for export in NUMBERS] == [1, 1, math.sin(1), 2, 3, [1, 2]]
        for export in EXPORTS:
            with pytest.raises(nd.GradientError):
                export(x * 1)
    assert np.asarray(x).tolist() == [1, 2]


def test_looking_is_allowed():
    def loss(x):
        assert "2." in repr(x) and "2." in x._repr_html_() and f"{x[0]:.1f}" == "2.0"
        assert np.shape(x) == (1,) and round(x[0]) == 2
        return np.sum(np.square(x)) * int(x[0]) if x[0] else x

    assert nd.grad(loss)(nd.asarray([2.0])).tolist() == [8]


# The collector ------------------------------------------------------------------------------------


@sizes
def test_backward_overwrites_unless_asked_to_accumulate(size, mode):
    x, bystander = attached(np.ones(size)), attached([1])
    gradient = x.gradient
    for options, expected in [({}, 2), ({}, 2), ({"accumulate": True}, 4), ({"gradient": 3}, 6)]:
        collect(lambda: x * x, **options)
        assert (gradient == expected).all()
    assert bystander.gradient.tolist() == [0]
    assert x[1:].gradient.shape == (size - 1,)


def test_the_collectors_errors():
    x, collector = attached([1, 2]), nd.GradientCollector()
    with pytest.raises(nd.GradientError, match="none is attached"):
        nd.ones(2).gradient  # noqa: B018
    with pytest.raises(nd.GradientError, match="attach_gradient"):
        collect(lambda: nd.ones(2) * 2)
    with pytest.raises(nd.GradientError, match="inside"):
        collector.backward(x)
    with pytest.raises(nd.GradientError, match="open already"):
        collect(lambda: collect(x.sum))
    with pytest.raises(TypeError, match="real floating-point"):
        collect(lambda: x * 1j)
    with pytest.raises(ValueError, match="shape"):
        collect(lambda: x * 2, gradient=[1, 2, 3])
    with pytest.raises(TypeError, match="floating-point"):
        nd.arange(2).attach_gradient()
    with pytest.raises(ValueError, match="format"):
        x.attach_gradient("csr")
    with pytest.raises(ValueError, match="whole array"):
        x[1:].attach_gradient("row_sparse")
    collect(x.sum)
    assert x.gradient.tolist() == [1, 1]


def test_a_target_from_outside_the_block_is_refused():
    x = attached([1, 2])
    with nd.GradientCollector():
        earlier = x.sum()
    with nd.GradientCollector() as collector:
        x * 2
        with pytest.raises(nd.GradientError, match="in this block"):
            collector.backward(earlier)


@pytest.mark.parametrize(
    "step", [nd.floor, nd.stop_gradient, lambda x: (x > 0) * 1.0, lambda x: nd.copysign(1, x)]
)
def test_a_step_function_clears_the_gradient(step):
    x = attached([1.5])
    collect(x.sum)
    collect(lambda: step(x))
    assert x.gradient.tolist() == [0]


def test_several_steps_in_one_block():
    x = attached([8])
    with nd.GradientCollector() as collector:
        for _ in range(3):
            collector.backward(x * x)
            x -= x.gradient / 4
    assert (x.tolist(), x.gradient.tolist()) == ([1], [4])


@pytest.mark.parametrize("format", ["dense", "row_sparse"])
@pytest.mark.parametrize("are_made_first", [False, True])
def test_a_backward_pass_keeps_the_gradients_of_other_shards(are_made_first, format):
    shards = [attached([1, 2], format) for _ in range(3)]
    with nd.GradientCollector() as collector:
        losses = ((x * n).sum() for n, x in enumerate(shards, 2))
        for loss in list(losses) if are_made_first else losses:
            collector.backward(loss)
    found = [x.gradient if format == "dense" else x.gradient.to_dense() for x in shards]
    assert [x.tolist() for x in found] == [[2, 2], [3, 3], [4, 4]]


@pytest.mark.parametrize("format", ["dense", "row_sparse"])
@pytest.mark.parametrize("look", [lambda x: x.sum().item(), nd.stop_gradient, lambda x: x > 0])
def test_reading_an_array_keeps_the_gradient_that_it_was_given(look, format):
    first, second = attached([1, 2], format), attached([3])
    with nd.GradientCollector() as collector:
        collector.backward(first * first)
        look(first)
        collector.backward(second * 5)
    assert (first.gradient.to_dense().tolist(), second.gradient.tolist()) == ([2, 4], [5])


def test_a_step_function_clears_a_gradient_of_the_same_block():
    x = attached([1.5])
    with nd.GradientCollector() as collector:
        collector.backward(x * 2)
        collector.backward(nd.floor(x))
    assert x.gradient.tolist() == [0]


@pytest.mark.parametrize("by_optimizer", [False, True])
def test_a_gradient_that_has_been_applied_is_not_applied_again(by_optimizer):
    always, once = attached([0]), attached([0])
    optimizer = nd.optim.SGD([always, once], lr=1)
    with nd.GradientCollector() as collector:
        for step in range(3):
            collector.backward(always * 1 if step else always + once)
            if by_optimizer:
                optimizer.step()
            else:
                always -= always.gradient
                once -= once.gradient
    assert (always.item(), once.item()) == (-3, -1)


def test_a_gradient_inside_a_collector_is_differentiated():
    w = attached(3)
    collect(lambda: nd.grad(lambda x: (w * x) ** 2)(1.0))
    assert w.gradient.item() == 12


def test_jit_inside_and_outside():
    x, table, square = attached([8]), attached([1], "row_sparse"), nd.jit(lambda x: x @ x)

    @nd.jit
    def step():
        collect(lambda: square(x))
        x.subi(x.gradient / 4)

    for _ in range(3):
        step()
    assert (x.tolist(), x.gradient.tolist(), step.traces) == ([1], [4], 1)
    assert nd.grad(square)(nd.ones(1)).tolist() == [2]
    with pytest.raises(nd.TracingError, match="row-sparse"):
        nd.jit(lambda: collect(lambda: table[[0]]), strict=True)()
    nd.jit(lambda: collect(lambda: table[[0]] * 3))()
    assert table.gradient.to_dense().tolist() == [3]


@pytest.mark.parametrize("format", ["dense", "row_sparse"])
def test_a_gradient_belongs_to_its_arrays_manager(format):
    with nd.NDManager() as outer:
        x = outer.ones((2, 2))
        x.attach_gradient(format)
        with nd.GradientCollector() as collector:
            with outer.new_sub_manager() as inner:
                loss = (inner.full(2, 3.0) * x[[1]]).sum()
                loss.attach(outer)
            collector.backward(loss)
        gradient = x.gradient
        assert gradient.manager is outer
        assert gradient.to_dense().tolist() == [[0, 0], [3, 3]]
        assert nd.grad(lambda x: (x * x).sum())(x).manager is outer
    with pytest.raises(nd.ClosedArrayError):
        gradient.to_dense()


@pytest.mark.parametrize("format", ["dense", "row_sparse"])
def test_a_gradient_outlives_a_workspace(format):
    x = attached([1, 2], format)
    with nd.Workspace():
        collect(lambda: x[[1]] ** 2)
    assert x.gradient.to_dense().tolist() == [0, 4]


def test_threads_have_tapes_of_their_own():
    shared = nd.asarray([1.0, 2.0])

    def work(number):
        x = attached([number, number])
        for _ in range(100):
            collect(lambda: x * x * shared)
            found = nd.grad(lambda y: (y * shared).sum() * number)(shared)
            assert (x.gradient.tolist(), found.tolist()) == (
                [2 * number, 4 * number],
                [number, 2 * number],
            )
        return np.asarray(shared).tolist()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [[1, 2]] * 4


# Row-sparse gradients -----------------------------------------------------------------------------

TOKENS = np.array([[4, 1, 4], [-1, 1, 0]])


@pytest.mark.parametrize(
    "text",
    [
        "x[TOKENS]",
        "x[TOKENS.T, :] * 2",
        "nd.take(x, TOKENS, 0) * x[3]",
        "x[2:4] * x[[2]]",
        "x[TOKENS, 1]",
        "x * (nd.arange(6) % 2)[:, None]",
    ],
)
def test_row_sparse_gradients_equal_dense_ones(text, mode):
    x, y = nd.arange(1.0, 13).reshape(6, 2), nd.arange(1.0, 13).reshape(6, 2)
    x.attach_gradient("row_sparse")
    y.attach_gradient()
    assert x.gradient.nnz == 0
    for accumulate in (False, False, True):
        collect(lambda: eval(text, globals(), {"x": x}) ** 2, accumulate=accumulate)
        collect(lambda: eval(text, globals(), {"x": y}) ** 2, accumulate=accumulate)
        assert x.gradient.sparse_format == "row_sparse"
        assert x.gradient.to_dense().tolist() == y.gradient.tolist()
        assert x.gradient.indices.tolist() == nd.flatnonzero(y.gradient.any(1)).tolist()


@pytest.mark.parametrize("batch", [(32,), (64, 16)])
def test_an_embedding_step_costs_in_proportion_to_the_batch(batch):
    table = nd.ones(200_000 * 64, nd.float32).reshape(-1, 64)
    table.attach_gradient("row_sparse")
    tokens = np.random.default_rng(0).integers(0, len(table), batch)

    def step():
        with nd.GradientCollector() as collector:
            rows = table[tokens.T]
            loss = (rows * table[7]).sum()
            collector.backward(loss)
        nd.scatter_update(table, table.gradient.indices, table.gradient.data * 1e-4, "sub")
        return loss.item()

    assert peak_bytes(step) < table.nbytes / 10
    assert nd.flatnonzero(table[:, 0] != 1).tolist() == sorted({7, *tokens.flat})


# Memory and fusion --------------------------------------------------------------------------------


def _energy(x):
    return (1 / nd.sqrt(((x[:, None] - x) ** 2).sum(-1) + 0.1)).sum()


@pytest.mark.parametrize("front_end", ["grad", "collector", "jit"])
@pytest.mark.parametrize("coordinates", [3, 16])
def test_a_pairwise_gradient_takes_linear_memory(front_end, coordinates):
    points = np.random.default_rng(0).normal(size=(3001, coordinates))
    x, traced = attached(points), nd.jit(nd.grad(_energy), strict=True)

    def forces():
        if front_end == "collector":
            collect(lambda: _energy(x))
            return x.gradient.numpy()
        return (traced if front_end == "jit" else nd.grad(_energy))(nd.asarray(points)).numpy()

    assert peak_bytes(forces) < 15 * points.nbytes
    gaps = points[0] - points
    expected = -2 * (gaps * ((gaps**2).sum(1, keepdims=True) + 0.1) ** -1.5).sum(0)
    np.testing.assert_allclose(forces()[0], expected)


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("nd.tanh(x) * w", 1),
        ("nd.logsumexp(x, 1)", 3),
        ("nd.softmax(x) * w", 4),
        ("nd.log_softmax(x) * w", 4),
        ("nd.var(x, 1)", 2),
        ("nd.take_along_axis(nd.log_softmax(x), labels)", 4),
    ],
)
def test_gradients_fuse(text, passes):
    names = {"nd": nd, "w": nd.asarray(np.ones((500, 200))), "labels": np.ones((500, 1), int)}
    found = nd.grad(lambda x: eval(text, {**names, "x": x}).sum())(np.ones((500, 200)))
    (kernel,) = nd.explain(found).kernels
    assert kernel.passes <= passes


@pytest.mark.parametrize("front_end", ["grad", "collector", "one block"])
def test_ten_thousand_steps_run_in_flat_memory(front_end, monkeypatch):
    # The native methods would load once, at a count of calls that earlier tests have added to.
    monkeypatch.setattr(tuning, "NATIVE_FROM_CALLS", -1)
    x, counts = attached([1, 2]), []

    def descend(backward):
        for step in range(10_000):
            x.subi(backward() * 1e-3)
            if step in (100, 9_999):
                counts.append(sys.getallocatedblocks())

    def in_block(collector):
        collector.backward(x @ x)
        return x.gradient

    def in_new_block():
        with nd.GradientCollector() as collector:
            return in_block(collector)

    if front_end == "one block":
        with nd.GradientCollector() as collector:
            descend(lambda: in_block(collector))
    else:
        descend(in_new_block if front_end == "collector" else lambda: nd.grad(lambda y: y @ y)(x))
    assert counts[1] - counts[0] < 1000
    np.testing.assert_allclose(x, np.array([1, 2]) * 0.998**10_000)


def test_a_third_derivative_through_zero_factors_is_refused():
    def product(factors):
        return nd.scatter_update(nd.ones(1), [0, 0, 0], factors, op="mul").sum()

    assert not nd.hessian(product)(nd.zeros(3)).any()
    with pytest.raises(nd.GradientError, match="third factor"):
        nd.jacobian(nd.hessian(product))(nd.zeros(3))
