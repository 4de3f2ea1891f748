"""A function under `nd.jit` does what it does without, on arrays of every kind."""

import copy
import gc
import pickle
import signal
import sys
import threading
import weakref
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ndfuse as nd
from ndfuse._basics import tuning
from ndfuse._core.trace import Trace
from ndfuse._memory import pool

SIZES = pytest.mark.parametrize("n", [6, 191])
VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "gaps": lambda x: x[1::2, :-1],
    "reversed": lambda x: x[::-1, ::-1],
    "backward gaps": lambda x: x[::-2, 1::3].T,
    "column": lambda x: x[:, 2:3],
}


def square(n, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, (n, n)).astype(float)


def same(found, expected):
    np.testing.assert_array_equal(np.asarray(found), np.asarray(expected), strict=True)


def close(found, expected):
    np.testing.assert_allclose(np.asarray(found), np.asarray(expected), rtol=1e-11, atol=1e-11)


def assert_left_to_python(function, *args, because):
    with pytest.raises(nd.TracingError, match=f"because it .*{because}"):
        nd.jit(function, strict=True)(*args)


def scramble(x):
    before = x * 1
    x += 1
    x[0] = x[-1] * 2
    x[1:] = x[:-1] - 1
    x[...] = x[::-1] + x
    return before, x.sum(0)


@nd.jit
def doubled(x):
    return 2 * x


class Model:
    def __init__(self, scale):
        self.scale, self.total = scale, nd.zeros(2)

    @nd.jit
    def add(self, x):
        self.total += self.scale * x


@pytest.mark.parametrize("n", [6, 120, 191])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("how", ["argument", "numpy", "shared", "captured"])
def test_updates_in_place(n, view, how, mode):
    expected, memory = square(n), square(n)
    whole = memory if how == "numpy" else nd.asarray(memory, copy=how != "shared")
    x = view(whole)
    function = nd.jit((lambda _: scramble(x)) if how == "captured" else scramble)
    for _ in range(3):
        waiting, wanted = whole + 0, expected.copy()
        found = function(None if how == "captured" else x)
        for a, b in zip(found, scramble(view(expected)), strict=True):
            same(a, b)
        same(waiting, wanted)
        same(memory if how == "shared" else whole, expected)
    # NumPy is done with a few small operations before a region could be entered.
    is_slight = mode == "auto" and how == "numpy" and x.size < 200
    assert function.traces == (mode != "eager" and not is_slight)


@SIZES
@pytest.mark.parametrize("convert", [nd.asarray, np.array])
@pytest.mark.parametrize(
    "pair",
    [
        lambda x: (x, x),
        lambda x: (x, x.T),
        lambda x: (x[1:], x[:-1]),
        lambda x: (x[:-1:2], x[1::2]),
        lambda x: (x[:, 0], x[:, 1]),
    ],
)
def test_arguments_that_share_memory(n, convert, pair):
    def both(a, b):
        for _ in range(2):
            a[...] = a[::-1] + 1
            b[...] = b[::-1] * 2 + a
        return a * (a is b) - b

    function, x, expected = nd.jit(both), convert(square(n)), square(n)
    function(pair(x.copy())[0], pair(x.copy())[1])
    same(function(*pair(x)), both(*pair(expected)))
    same(x, expected)


@pytest.mark.parametrize("alias", [lambda x: x, lambda x: x[::-1], np.asarray])
def test_an_argument_that_is_also_captured(alias):
    total = nd.ones(3)

    @nd.jit
    def add(x):
        total[...] += 1
        return x + 0

    assert add(alias(total.copy())).tolist() == [1] * 3
    assert add(alias(total)).tolist() == [3] * 3


def test_a_numpy_argument_that_is_also_captured():
    memory = np.ones(2)

    @nd.jit
    def add(x):
        x += 1
        return x + memory

    assert add(memory).tolist() == [4, 4]


@SIZES
def test_results_share_memory_as_the_functions_do(n):
    def several(x, weights):
        x[0] = 1
        kept = nd.stop_gradient(x)
        x *= 2
        y = x + 1
        return y, y, y[::2].T, kept, x[1], weights, weights[1:], nd.ones(2), x

    captured = nd.asarray(square(n))
    traced = nd.jit(lambda x: several(x, captured), strict=True)
    weights = captured.copy()
    for _ in range(2):
        x, plain = nd.asarray(square(n))[::-1], nd.asarray(square(n))[::-1]
        found, expected = traced(x), several(plain, weights)
        assert found[0] is found[1] and found[5] is captured and found[-1] is x
        for count in range(len(found)):
            for one, other in zip(found, expected, strict=True):
                same(one, other)
            found[count][...] = expected[count][...] = count
    assert traced.traces == 1


def test_numpys_arrays_stay_numpys_beside_ours():
    def mixed(data, x):
        converted = nd.asarray(data)
        converted += x
        return data, data * 2, data.sum(), data + x, converted

    traced = nd.jit(mixed, strict=True)
    for value in (1.0, 2.0):
        data, x = np.full(2, value), nd.ones(2)
        found, expected = traced(data, x), mixed(data.copy(), x)
        assert found[0] is data and list(map(type, found)) == list(map(type, expected))
        for one, other in zip(found, expected, strict=True):
            same(one, other)
    assert traced.traces == 1


def test_structures_keywords_and_constants():
    Point = namedtuple("Point", "x y")

    @nd.jit
    def function(tree, *, scale):
        point = Point(tree["a"][0] * scale, None)
        return OrderedDict(point=point, text="ok", size=tree["b"].size, empty=tree["b"] + 1)

    for value in (1.0, 2.0):
        found = function({"a": [nd.asarray(value)], "b": nd.ones((0, 2))}, scale=3)
        assert type(found) is OrderedDict and found["point"].x.item() == 3 * value
        assert (found["text"], found["size"], found["empty"].shape) == ("ok", 0, (0, 2))
    assert function.traces == 1


def test_numbers_stay_numbers():
    def bump(total):
        total += 1
        return total

    for make in (lambda: nd.ones(2).sum(), lambda: nd.asarray(2.0)):
        x, y = make(), make()
        assert nd.jit(bump)(x).item() == bump(y).item()
        assert x.item() == y.item()


def test_each_change_of_argument_gets_its_own_trace():
    function = nd.jit(lambda x, scale: 1 / (x.reshape(-1) * scale))
    x = nd.arange(1, 5).reshape(2, 2)
    calls = [(x, 1), (x, 1.0), (x, True), (x, 0.0), (x, -0.0), (x, np.float32(1))]
    calls += [(x.T, 1), (x[:1], 1), (x.astype(nd.float32), 1)]
    for args in calls * 2:
        same(function(*args), function.__wrapped__(*args))
    assert function.traces == len(calls)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", nd.bfloat16, "complex64"])
def test_dtypes(dtype):
    def function(x):
        x[::2] = x[1::2]
        return x * x + x, x.sum()

    x, y = (nd.arange(8).astype(dtype) for _ in range(2))
    for found, expected in zip((*nd.jit(function)(x), x), (*function(y), y), strict=True):
        same(found, expected)


def test_numpy_arguments_are_not_copied(monkeypatch, tmp_path):
    mapped = np.memmap(tmp_path / "data", float, "w+", shape=(100_000,))
    total = nd.jit(lambda x: x.sum())
    total(mapped)
    monkeypatch.setattr(pool, "take", None)
    mapped[:] = 2
    assert (total(mapped).item(), total(np.ones(100_000)).item()) == (200_000, 100_000)
    assert total.traces == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.broadcast_to(np.ones(2), (2,)),
        lambda: nd.broadcast_to(nd.ones(2), (2,)),
        lambda: nd.broadcast_to(nd.ones(1), (2,)),
    ],
)
def test_what_cannot_be_written_is_refused(make, mode):
    @nd.jit
    def clear(y, zero):
        y[...] = zero

    x, zero = make(), nd.zeros(2)
    assert doubled(x).tolist() == [2, 2]
    clear(x.copy(), zero)
    with pytest.raises(ValueError, match=r"writable|read-only"):
        clear(x, zero)
    assert x.tolist() == [1, 1]


def test_an_array_that_kernels_cannot_read_is_left_to_python(mode):
    @nd.jit
    def fill(y, value):
        y[...] = value * 2

    fill(swapped := np.ones(2, ">f8"), nd.ones(2))
    assert (swapped.tolist(), doubled(swapped).tolist()) == ([2, 2], [4, 4])


DRAWS = {
    "normal": lambda rng, x: rng.normal(x, 2.0),
    "large": lambda rng, x: rng.random((40_001,)),
    "twice": lambda rng, x: rng.uniform(size=3) - rng.standard_normal(3),
    "unused": lambda rng, x: (rng.random(5), x + 1)[1],
    "integers": lambda rng, x: rng.integers(0, 10, 7),
    "permutation": lambda rng, x: rng.permutation(x),
    "choice": lambda rng, x: rng.choice(x, 2),
    "shuffle": lambda rng, x: (rng.shuffle(x), x + 0)[1],
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_random_streams_are_those_of_the_function(draw):
    first, second, traced = nd.random.Generator(3), nd.random.Generator(3), nd.jit(draw)
    for count in range(4):
        if count == 2:
            first.seed(4), second.seed(4)
        close(traced(first, nd.arange(5.0)), draw(second, nd.arange(5.0)))
    assert first.random().item() == second.random().item()
    assert traced.traces == 1


def test_generators_of_other_kinds():
    default = nd.jit(lambda: nd.random.rand(2))
    nd.random.seed(1)
    found = [default().tolist(), default().tolist()]
    nd.random.seed(1)
    assert found == [nd.random.rand(2).tolist(), nd.random.rand(2).tolist()]
    seeded = nd.jit(lambda seed: nd.random.Generator(seed).random(2))
    assert seeded(1).tolist() == seeded(1).tolist() == found[0]
    assert seeded(None).tolist() != seeded(None).tolist()


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda rng: rng.seed(1) or rng, "seeds a generator"),
        (lambda rng: rng.spawn(1)[0], "spawns generators"),
        (copy.deepcopy, "calls `deepcopy`"),
    ],
)
def test_restarting_a_generator_is_left_to_python(use, reason):
    def draw(rng):
        return use(rng).random(2) + rng.random(2)

    traced, first, second = nd.jit(draw), nd.random.Generator(0), nd.random.Generator(0)
    for _ in range(3):
        same(traced(first), draw(second))
    assert_left_to_python(draw, first, because=reason)


def test_a_replay_that_fails_gives_its_random_numbers_back():
    def draw(rng, a):
        before = rng.random(3)
        return before, nd.linalg.cholesky(a), rng.random(3)

    traced, first, second = nd.jit(draw), nd.random.Generator(0), nd.random.Generator(0)
    for _ in range(2):
        same(traced(first, nd.eye(2))[2], draw(second, nd.eye(2))[2])
        for function, rng in ((traced, first), (draw, second)):
            with pytest.raises(np.linalg.LinAlgError):
                function(rng, -nd.eye(2))
    assert first.random().item() == second.random().item()


def loss(w, x):
    y = nd.tanh(x @ w)
    y[0] *= 2
    return (y * y).sum()


@SIZES
def test_gradients_inside_and_outside(n, mode):
    w, x = nd.asarray(square(n) / 90), nd.asarray(square(n, 1) / 9)
    expected = nd.grad(loss)(w, x)
    inside, traced = nd.jit(nd.grad(loss)), nd.jit(loss)
    traced(w, x)
    for _ in range(2):
        close(inside(w, x), expected)
        close(nd.grad(traced)(w, x), expected)
    assert inside.traces == (mode != "eager")


def test_a_captured_array_that_is_being_differentiated():
    def outer(w):
        scratch = nd.zeros(2)

        @nd.jit
        def inner(x):
            scratch[0] = (w * x).sum()

        inner(nd.asarray([1.0, 2.0]))
        return (scratch * scratch).sum()

    assert nd.grad(outer)(nd.ones(2)).tolist() == [6, 12]


def test_collectors_inside_and_outside():
    def collect(function, w, x):
        with nd.GradientCollector() as collector:
            collector.backward(function(w, x))

    w, x, traced = nd.asarray(square(4) / 9), nd.asarray(square(4, 1)), nd.jit(collect)
    w.attach_gradient()
    for scale in (0.1, 0.2):
        traced(loss, w, x * scale)
        close(w.gradient, nd.grad(loss)(w, x * scale))
        collect(nd.jit(loss), w, x * -scale)
        close(w.gradient, nd.grad(loss)(w, x * -scale))
        nd.ones(1).attach_gradient()
    assert traced.traces == 1


def test_a_gradient_that_is_attached_later():
    a, b = nd.ones(1), nd.full(1, 3.0)

    @nd.jit
    def collect():
        with nd.GradientCollector() as collector:
            collector.backward(a * b)

    a.attach_gradient()
    collect()
    b.attach_gradient()
    collect()
    assert (a.gradient.item(), b.gradient.item()) == (3, 1)


def test_attaching_inside():
    def collect(x):
        x.attach_gradient()
        with nd.GradientCollector() as collector:
            collector.backward(x * x)
        return x.gradient

    local, captured = nd.jit(lambda x: collect(x.copy())), nd.ones(1)
    assert [local(nd.full(1, value)).item() for value in (1.0, 2.0)] == [2, 4]
    assert local.traces == 1
    assert_left_to_python(collect, captured, because="attach_gradient")
    assert_left_to_python(lambda: collect(captured), because="attach_gradient")
    assert_left_to_python(lambda: nd.NDArray.attach_gradient(captured), because="attach_gradient")
    assert not captured.has_gradient
    traced = nd.jit(collect)
    for x in (captured, nd.full(1, 2.0)):
        assert traced(x).item() == x.gradient.item() == 2 * x.item()


def test_matrix_products_of_every_layout():
    product = nd.jit(lambda a, b: a @ b)
    a, b = nd.asarray(square(40)), nd.asarray(square(40, 1))
    for x, y in ((a, b), (a.T, b), (a[::2, :20], b.T[:20, 3:]), (a[::-1], b[:, ::2]), (a, b[0])):
        same(product(x, y), np.array(x) @ np.array(y))
    assert [kernel.operations for kernel in product.explain(a, b).kernels] == [("matmul",)]


@pytest.mark.parametrize("is_used", [False, True])
def test_a_replay_that_raises_leaves_the_writes_before_that_line(is_used):
    @nd.jit
    def function(a, before, part, after):
        before += 1
        part[0] += 1
        root = nd.linalg.cholesky(a * before[0] * part[0])
        after += root[0] if is_used else 2

    arrays = [nd.ones(2) for _ in range(3)]
    function(nd.eye(2), *arrays)
    expected = [x.tolist() for x in arrays]
    assert function.traces == 1
    assert expected == [[2, 2], [2, 1], [3, 1] if is_used else [3, 3]]
    with pytest.raises(np.linalg.LinAlgError):
        function(-nd.eye(2), *arrays)
    assert [x.tolist() for x in arrays] == [[3, 3], [3, 1], expected[2]]
    traces = function.traces
    function(nd.eye(2), *arrays)
    assert (arrays[0].tolist(), function.traces) == ([4, 4], traces)


def test_a_numpy_mask_from_outside_is_compiled_in():
    mask = np.array([True, False, True])
    gradient = nd.jit(nd.grad(lambda x: (x[mask] ** 2).sum()), strict=True)
    assert [gradient(nd.ones(3)).tolist() for _ in range(2)] == [[2, 0, 2]] * 2
    mask[:2] = False, True
    assert (gradient(nd.ones(3)).tolist(), gradient.traces) == ([0, 2, 2], 2)

    @nd.jit
    def select(x, written):
        written[0] = x[0] > 0
        return x[mask]

    assert [select(nd.ones(3), y).size for y in (mask.copy(), mask)] == [2, 3]


@pytest.mark.parametrize("xp", [nd, np])
def test_a_generator_expression_sees_its_loops_writes(xp):
    def running(x):
        for n, before in enumerate(x[m] * 2 for m in range(3)):
            x[n + 1] = before
        return x

    same(nd.jit(running)(xp.ones(4)), running(np.ones(4)))


def test_indices_are_checked_in_every_replay():
    pick = nd.jit(lambda x, at: x[at])
    assert pick(nd.arange(3), nd.asarray([2, -3])).tolist() == [2, 0]
    with pytest.raises(IndexError):
        pick(nd.arange(3), nd.asarray([0, 3]))


# Native code can read these without Python, where no trace can.
NATIVE_READS = [
    lambda x: bool(x[0]),
    lambda x: float(x.sum()),
    lambda x: np.asarray(x).sum(),
    lambda x: x[x > 0],
    lambda x: nd.nonzero(x),
    lambda x: range(x.astype(int)[0]).stop,
]
PYTHON_READS = [
    lambda x: x.item(0),
    lambda x: x.tolist(),
    lambda x: x.numpy().sum(),
    lambda x: x.tobytes(),
]


def by_dlpack(x):
    return np.from_dlpack(x).sum()


@pytest.mark.parametrize("read", [*NATIVE_READS, *PYTHON_READS, by_dlpack])
@pytest.mark.parametrize("size", [2, 40_000])
def test_elements_are_read_in_every_call(read, size):
    x = nd.zeros(size)
    for function in (read, lambda _: read(x), lambda _: read(x + 1)):
        traced = nd.jit(function)
        for x[...] in (1, 0, 2):
            found, expected = traced(x), function(x)
            assert type(found) is type(expected)
            same(found, expected)
        if read in PYTHON_READS:
            assert_left_to_python(function, x, because=r"nd\.where")


def test_pickling_an_array_is_left_to_python():
    saved = nd.jit(lambda x: pickle.dumps(x + 1))
    assert [pickle.loads(saved(nd.full(1, n))).item() for n in range(2)] == [1, 2]


def test_a_trace_that_fails_writes_once():
    total = nd.zeros(2)

    def function(x):
        total[...] += 1
        x += 1
        return x + nd.ones(3)

    with pytest.raises(ValueError, match="add"):
        nd.jit(function)(x := nd.zeros(2))
    assert (total.tolist(), x.tolist()) == ([1, 1], [1, 1])


def test_managers_and_workspaces():
    with nd.NDManager() as manager:
        x = manager.ones(2)
        captures = nd.jit(lambda: x + 1)
        found = [doubled(x), doubled(x), captures(), captures()]
        assert all(y.manager is manager for y in found)
    for attempt in (captures, lambda: doubled(x), found[0].tolist):
        with pytest.raises(nd.ClosedArrayError):
            attempt()
    total, workspace = nd.zeros(2), nd.Workspace()
    shifted = nd.jit(lambda: batch + nd.arange(2))
    for step in range(3):
        with workspace:
            batch = nd.full(2, float(step))
            total += (y := shifted())
        assert y.is_closed
    assert (total.tolist(), shifted.traces) == ([3, 6], 2)


def test_a_manager_inside():
    @nd.jit
    def function(x):
        with nd.Workspace():
            x += nd.ones(2) * x
        with nd.NDManager() as manager:
            y = manager.ones(2) + x
            y.detach()
        return y

    x = nd.ones(2)
    assert [function(x).tolist() for _ in range(2)] == [[3, 3], [5, 5]]
    assert function.traces == 1
    assert_left_to_python(lambda x: x.close(), x, because="close")
    assert_left_to_python(lambda: nd.NDArray.close(x), because="close")
    assert not x.is_closed
    nd.jit(lambda x: x.close())(x)
    assert x.is_closed


@pytest.mark.parametrize("convert", [nd.asarray, np.array])
def test_threads_share_one_function(convert):
    function = nd.jit(lambda x: nd.sort(x @ x.T, axis=0).sum(1) + x.max())

    def work(seed):
        x = square(12 + seed % 2, seed)
        for _ in range(30):
            same(function(convert(x)), np.sort(x @ x.T, 0).sum(1) + x.max())

    with ThreadPoolExecutor(4) as threads:
        assert len(list(threads.map(work, range(8)))) == 8


def after_each_traced_write(monkeypatch, action):
    write = Trace.write
    monkeypatch.setattr(Trace, "write", lambda *args: (write(*args), action()))


def test_other_threads_do_not_see_a_trace(monkeypatch):
    total, seen = nd.zeros(2), []

    def look():
        thread = threading.Thread(target=lambda: seen.append((total + 5).tolist()))
        thread.start()
        thread.join()

    @nd.jit
    def function():
        total[...] += 1

    after_each_traced_write(monkeypatch, look)
    function()
    assert seen and all(x == [5, 5] for x in seen)
    assert (total.tolist(), function.traces) == ([1, 1], 1)


def test_a_signal_handlers_write_is_not_traced(monkeypatch):
    count, handled = nd.zeros(2), []

    def handler(*_):
        count[...] += 1
        handled.append(count[0].item())

    @nd.jit
    def function(x):
        x += 1
        return x + count

    after_each_traced_write(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))
    previous = signal.signal(signal.SIGINT, handler)
    try:
        function(x := nd.zeros(2))
    finally:
        signal.signal(signal.SIGINT, previous)
    times = len(handled)
    assert times and handled == list(range(1, times + 1))
    assert [function(x)[0].item() for _ in range(2)] == [2 + times, 3 + times]
    assert (count.tolist(), function.traces) == ([times] * 2, 1)


def test_methods_and_nesting():
    first, second = Model(2), Model(3)
    for model in (first, second, first):
        model.add(nd.ones(2))
    outer = nd.jit(lambda x: first.add(doubled(x)))
    outer(nd.ones(2))
    first.scale = 10
    outer(nd.ones(2))
    assert (first.total.tolist(), second.total.tolist()) == ([28, 28], [3, 3])


def test_pickling():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(Model.add)) is Model.add
    assert pickle.loads(pickle.dumps(nd.jit(nd.square)))(nd.full(1, 3)).item() == 9
    method = pickle.loads(pickle.dumps(Model(2).add))
    method(nd.ones(2))
    assert method.__self__.total.tolist() == [2, 2]


def test_the_cache_is_bounded_and_keeps_no_argument(monkeypatch):
    monkeypatch.setattr(tuning, "REGION_VARIANTS", 3)
    function, models = nd.jit(lambda model, x: x * model.scale), weakref.WeakSet()
    for scale in range(8):
        models.add(model := Model(scale))
        x = nd.ones(1)
        assert function(model, x).item() == scale
    argument = weakref.ref(x)
    del model, x
    gc.collect()
    assert not models and argument() is None
    assert function(Model(5), nd.ones(1)).item() == 5 and function.traces == 8
    assert function(Model(4), nd.ones(1)).item() == 4 and function.traces == 9


@pytest.mark.parametrize("xp", [nd, np])
def test_a_long_loop(xp):
    def iterate(x):
        for step in range(400):
            x = (x * 3 + step) % 101
        return x

    same(nd.jit(iterate, strict=True)(xp.arange(9)), iterate(np.arange(9)))


def test_ten_thousand_steps_in_flat_memory():
    w, x = nd.asarray(square(12) / 90), square(12, 1)
    optimizer = nd.optim.Adam(w)
    train = nd.jit(lambda x: optimizer.step(nd.grad(loss)(w, x + nd.random.rand(12))))
    blocks = []
    for _ in range(5):
        for _ in range(2000):
            train(x)
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert blocks[-1] - blocks[0] < 200
    assert (train.traces, optimizer.steps.item()) == (1, 10_000)


def test_a_row_sparse_gradient_is_not_read_stale():
    table = nd.ones((5, 2))
    table.attach_gradient("row_sparse")
    total = nd.jit(lambda: table.gradient.data.sum())
    for rows in ([0], [1, 2]):
        with nd.GradientCollector() as collector:
            collector.backward(table[rows].sum())
        assert total().item() == 2 * len(rows)
    with nd.config(mode="auto"):
        assert_left_to_python(total.__wrapped__, because="row-sparse")


@pytest.mark.parametrize("make", [np.zeros, nd.zeros])
@pytest.mark.parametrize("size", [1, 3, 50_000])
@pytest.mark.parametrize("is_patched", [False, True])
def test_a_constant_that_is_written_and_then_read_reaches_the_argument(make, size, is_patched):
    def reset(a, b):
        a[:] = 0.5
        scale = 2 if a[0] > 0 else 3
        if is_patched:
            a[-1:] = b[:1]
        return nd.softmax(b) * scale

    jitted = nd.jit(reset)
    for _ in range(2):
        assert jitted(a := make(size), nd.ones(2)).tolist() == [1, 1]
        assert a.tolist() == [0.5] * (size - 1) + [1 if is_patched else 0.5]


@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize("is_captured", [False, True])
def test_one_array_given_twice_after_two_different_ones(size, is_captured):
    x = nd.asarray(np.ones(size))

    @nd.jit
    def step(a, b):
        a += 1
        return a + (x if is_captured else b)

    step(nd.asarray(np.ones(size)), nd.asarray(np.ones(size)))
    assert set(step(x, x).tolist()) == {4}


def test_one_number_given_twice_after_two_different_ones():
    @nd.jit
    def step(a, b):
        a[...] = 7
        return a + b

    step(nd.ones(3).sum(), nd.ones(3).sum())
    total = nd.ones(3).sum()
    assert step(total, total).item() == 14
