"""The optimisers against their textbook formulas in NumPy."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import ndfuse as nd
from ndfuse._backends.cpu.program import Program
from ndfuse._memory import pool
from ndfuse.optim import SGD, Adam, AdamW

RECIPES = {
    "plain": (SGD, {}),
    "momentum": (SGD, {"momentum": 0.9, "weight_decay": 0.1}),
    "nesterov": (SGD, {"momentum": 0.8, "nesterov": True}),
    "adam": (Adam, {"weight_decay": 0.1, "betas": (0.8, 0.99), "eps": 1e-3}),
    "adamw": (AdamW, {"weight_decay": 0.1}),
}


@pytest.fixture(params=RECIPES)
def recipe(request):
    return RECIPES[request.param]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def textbook(kind, options, x, gradients, lr=0.1):
    decay, momentum = options.get("weight_decay", 0), options.get("momentum", 0)
    (first, second), eps = options.get("betas", (0.9, 0.999)), options.get("eps", 1e-8)
    m = v = 0
    for t, g in enumerate(gradients, 1):
        x, g = (x * (1 - lr * decay), g) if kind is AdamW else (x, g + decay * x)
        if kind is SGD:
            m = momentum * m + g
            x = x - lr * (g + momentum * m if options.get("nesterov") else m)
        else:
            m, v = first * m + (1 - first) * g, second * v + (1 - second) * g**2
            x = x - lr * (m / (1 - first**t)) / (np.sqrt(v / (1 - second**t)) + eps)
    return x


def close(found, expected, tolerance=1e-12):
    np.testing.assert_allclose(np.asarray(found), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("shape", [(), (3, 5), (0, 2), (181, 187)])
def test_steps_follow_the_formula(recipe, shape, mode):
    kind, options = recipe
    start, gradients = normal(*shape), normal(4, *shape, seed=1)
    x = nd.asarray(start)
    before = x * 1
    optimizer = kind(x, lr=0.1, **options)
    for gradient in gradients:
        optimizer.step(nd.asarray(gradient))
    close(x, textbook(kind, options, start, gradients))
    close(before, start)
    assert optimizer.steps.item() == 4


def test_nested_and_strided_parameters(mode):
    whole = nd.asarray(normal(6, 4))
    parameters = {"a": [whole[::-2], whole[::2].T], "b": nd.ones(3, nd.float32)}
    optimizer = SGD(parameters, lr=0.5, momentum=0.5)
    optimizer.step({"b": [2, 2, 2], "a": (nd.ones((3, 4)), np.full((4, 3), 2.0))})
    close(whole, normal(6, 4) - np.tile([[1], [0.5]], (3, 1)))
    assert parameters["b"].tolist() == [0, 0, 0]
    assert optimizer.parameter_count == optimizer.state_size == 27


@pytest.mark.parametrize("dtype", [nd.float16, nd.bfloat16])
def test_half_precision_keeps_its_state_in_float32(dtype):
    x = nd.ones(3, dtype)
    optimizer = Adam(x, lr=0.25)
    optimizer.step(nd.full(3, 1e-4, dtype=dtype))
    assert x.dtype == dtype and x.tolist() == [0.75] * 3
    assert optimizer.state_dict()["variance.0"].dtype == nd.float32


@pytest.mark.parametrize("order", [None, "C", "F"])
def test_a_step_is_one_kernel(recipe, order, monkeypatch):
    kind, options = recipe
    x, gradient = (nd.asarray(normal(301, 203).copy(order)) for _ in range(2))
    optimizer = kind(x, **options)
    if order:
        optimizer.set_state_view(nd.empty(optimizer.state_size), order)
    optimizer.step(gradient)
    launches, prepare = [], Program.prepare
    monkeypatch.setattr(Program, "prepare", lambda x: launches.extend(x.launches) or prepare(x))
    with nd.config(mode="auto"):
        optimizer.step(gradient)
        nd.evaluate(x)
    assert len(launches) == 1
    traced = nd.jit(optimizer.step).explain(gradient).kernels
    assert sum(kernel.passes for kernel in traced) == 1


def test_a_traced_function_may_use_the_flat_state_too():
    optimizer, flat = SGD([nd.zeros(2), x := nd.zeros(1)], lr=1, momentum=0.5), nd.empty(3)
    optimizer.set_state_view(flat)
    gradients = [nd.ones(2), nd.ones(1)]

    def train(state):
        optimizer.step(gradients)
        state *= 2
        return state.sum()

    captures, takes = nd.jit(lambda: train(flat), strict=True), nd.jit(train, strict=True)
    waiting = nd.broadcast_to(flat, (20_000, 3)) + 1
    nd.jit(optimizer.step, strict=True)(gradients)
    assert [captures().item(), captures().item(), takes(flat).item()] == [9, 15, 21]
    assert (x.item(), waiting.max().item()) == (-8.5, 1)


@pytest.mark.parametrize("order", "CFcf")
@pytest.mark.parametrize("is_traced", [False, True])
def test_state_as_views_of_one_array(order, is_traced, mode):
    starts, gradients = [normal(3, 4), normal(2)], [normal(3, 4, seed=1), normal(2, seed=1)]
    parameters = list(map(nd.asarray, starts))
    optimizer = Adam(parameters, lr=0.1)
    step = nd.jit(optimizer.step, strict=True) if is_traced else optimizer.step
    step(gradients)
    flat = nd.full((1, 28), np.nan)
    optimizer.set_state_view(flat, order)
    step(gradients)
    joined = np.concatenate([g.ravel(order.upper()) for g in gradients])
    close(flat[0], np.concatenate([0.19 * joined, (1 - 0.999**2) * joined**2]))
    close(parameters[0], textbook(Adam, {}, starts[0], [gradients[0]] * 2))
    flat[...] = 3
    optimizer.set_state_view(flat, order, initialize=False)
    assert optimizer.state_dict()["mean.1"].tolist() == [3, 3]


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_saved_state_resumes_exactly(recipe, suffix, tmp_path):
    kind, options = recipe
    gradients, x = normal(4, 3, 2), nd.ones((3, 2))
    first = kind(x, lr=0.1, **options)
    for gradient in gradients[:2]:
        first.step(gradient)
    state, y = first.state_dict(), x.copy()
    for gradient in gradients[2:]:
        first.step(gradient)
    nd.save(tmp_path / f"state.{suffix}", state)
    second = kind(y, **options)
    second.load_state_dict(nd.load(tmp_path / f"state.{suffix}"))
    for gradient in gradients[2:]:
        second.step(gradient)
    assert y.tolist() == x.tolist()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_its_own_way(clone):
    x = nd.zeros(2)
    optimizer = SGD(x, lr=1, momentum=0.5)
    optimizer.step(nd.ones(2))
    y, other = clone((x, optimizer))
    other.step(nd.ones(2))
    assert (x.tolist(), y.tolist()) == ([-1, -1], [-2.5, -2.5])


@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize("wrap", [lambda f: f, nd.jit(strict=True)])
def test_attached_gradients(is_inside, wrap, mode):
    x = nd.asarray([1.0, 2.0])
    x.attach_gradient()
    optimizer = SGD(x, lr=0.25)

    @wrap
    def train():
        with nd.GradientCollector() as collector:
            collector.backward((x * x).sum())
            if is_inside:
                optimizer.step()
                collector.backward((x * x).sum())
        optimizer.step()

    train(), train()
    assert x.tolist() == ([1 / 16, 1 / 8] if is_inside else [0.25, 0.5])


def test_under_jit_a_new_rate_needs_no_trace(recipe):
    kind, options = recipe
    x, y = nd.ones(5), nd.ones(5)
    traced, plain = kind(x, **options), kind(y, **options)
    train = nd.jit(lambda gradient: traced.step(gradient))
    for step, gradient in enumerate(normal(5, 5)):
        traced.lr = plain.lr = 0.5**step
        train(gradient), plain.step(gradient)
    close(x, np.asarray(y))
    assert (train.traces, traced.steps.item(), traced.lr) == (1, 5, 1 / 16)


def test_each_parameters_update_is_one_region(recipe):
    kind, options = recipe
    optimizer = kind([nd.ones(3), nd.ones((2, 2), nd.float32)], **options)
    with nd.config(mode="auto"):
        for _ in range(3):
            optimizer.step([nd.ones(3), nd.ones((2, 2), nd.float32)])
    assert [update.traces for update in optimizer._updates] == [1, 1]


def test_a_schedule_inside_jit():
    optimizer = SGD(x := nd.zeros(1), lr=1)

    @nd.jit
    def train():
        optimizer.step(nd.ones(1))
        optimizer.lr *= 0.5

    train(), train(), train()
    assert (x.item(), optimizer.lr, train.traces) == (-1.75, 0.125, 1)


def test_state_outlives_a_workspace_and_a_manager():
    x = nd.zeros(2)
    with nd.Workspace():
        optimizer = Adam(x, lr=1)
        optimizer.step(nd.ones(2))
    with nd.NDManager() as manager:
        optimizer.step(manager.ones(2))
    optimizer.step(nd.ones(2))
    close(x, [-3, -3], 1e-6)


def test_a_sparse_gradient_touches_only_its_rows(recipe, mode):
    kind, options = recipe
    start, rows, values = normal(9, 4), [7, 2], normal(3, 2, 4, seed=1)
    optimizer = kind(x := nd.asarray(start), lr=0.1, **options)
    for value in values:
        optimizer.step(nd.sparse.row_sparse(value, rows, (9, 4)))
    start[rows] = textbook(kind, options, start[rows], values)
    close(x, start)


def test_an_attached_sparse_gradient():
    table = nd.ones((4, 2))
    table.attach_gradient("row_sparse")
    optimizer = SGD(table, lr=0.5, weight_decay=1)
    with nd.GradientCollector() as collector:
        collector.backward(table[[2, 2]].sum())
        optimizer.step()
    assert table[:, 0].tolist() == [1, 1, -0.5, 1]
    with pytest.raises(nd.TracingError, match="row-sparse"):
        nd.jit(optimizer.step, strict=True)()
    nd.jit(optimizer.step)()
    assert table[:, 0].tolist() == [1, 1, -1.25, 1]


@pytest.mark.parametrize("count", [3, 3000])
def test_a_sparse_step_copies_no_table(count, monkeypatch):
    table = nd.zeros((100_000, 16))
    optimizer = Adam(table)
    gradient = nd.sparse.row_sparse(np.ones((count, 16)), np.arange(count) * 7, table.shape)
    optimizer.step(gradient)
    sizes, take = [0], pool.take
    monkeypatch.setattr(pool, "take", lambda size: sizes.append(size) or take(size))
    tracemalloc.start()
    try:
        optimizer.step(gradient)
        nd.evaluate(table)
        sizes.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()
    assert max(sizes) < table.nbytes / 4
    assert nd.count_nonzero(table).item() == count * 16


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda x: SGD([]), ValueError, "at least one"),
        (lambda x: SGD([x, x]), ValueError, "twice"),
        (lambda x: SGD(np.ones(2)), TypeError, "ndarray"),
        (lambda x: SGD(nd.arange(2)), TypeError, "int64"),
        (lambda x: SGD(nd.broadcast_to(x, (2, 2))), ValueError, "read-only"),
        (lambda x: SGD(x, lr=-1), ValueError, "lr"),
        (lambda x: SGD(x, lr=np.nan), ValueError, "lr"),
        (lambda x: SGD(x, lr="1"), TypeError, "lr"),
        (lambda x: SGD(x, nesterov=True), ValueError, "momentum"),
        (lambda x: Adam(x, betas=(0.9, 1)), ValueError, "betas"),
        (lambda x: Adam(x, betas=0.9), TypeError, "betas"),
        (lambda x: setattr(SGD(x), "momentum", 0.9), AttributeError, "momentum"),
        (lambda x: SGD(x).step(), nd.GradientError, "attach"),
        (lambda x: SGD([x]).step(x), ValueError, "nested"),
        (lambda x: SGD({"a": x}).step({"b": x}), ValueError, "nested"),
        (lambda x: SGD([x, x + 1]).step([x, nd.ones(3)]), ValueError, "shape"),
        (lambda x: SGD(x).step(x * 1j), TypeError, "real"),
        (lambda x: Adam(x).set_state_view(nd.ones(3)), ValueError, "4 elements"),
        (lambda x: Adam(x).set_state_view(nd.ones(4, nd.float32)), TypeError, "float64"),
        (lambda x: Adam(x).set_state_view(nd.ones(4), "K"), ValueError, "order"),
        (lambda x: Adam(x).load_state_dict(SGD(x).state_dict()), ValueError, "lacks mean.0"),
        (lambda x: Adam(x).load_state_dict(Adam(x[:1]).state_dict()), ValueError, "mean.0"),
        (lambda x: SGD(x).load_state_dict({"steps": -1, "lr": 1.0}), ValueError, "steps"),
    ],
)
def test_bad_input_changes_nothing(make, error, words):
    x = nd.ones(2)
    with pytest.raises(error, match=words):
        make(x)
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize("rate", [-1.0, float("nan")])
def test_a_bad_rate_is_refused_under_jit(rate):
    optimizer = nd.optim.SGD(x := nd.zeros(2), lr=0.1)

    @nd.jit
    def train(rate):
        optimizer.lr = rate
        optimizer.step(nd.ones(2))

    train(nd.asarray(0.5))
    with pytest.raises(ValueError, match="needs 0 <= lr"):
        train(nd.asarray(rate))
    assert (x.tolist(), optimizer.lr) == ([-0.5, -0.5], 0.5)


def test_states_that_overlap_under_jit():
    first, second = (nd.optim.SGD(nd.zeros(4), lr=1, momentum=0.5) for _ in range(2))
    flat = nd.zeros(5)
    first.set_state_view(flat[:4])
    second.set_state_view(flat[1:])
    nd.jit(lambda g: (first.step(g), second.step(g)))(nd.ones(4))
    assert flat.tolist() == [1, 1.5, 1.5, 1.5, 1]
