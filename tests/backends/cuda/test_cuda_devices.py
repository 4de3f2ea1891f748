"""Arrays on a GPU: where they go, what they refuse, and the features that meet them there."""

import copy
import gc
import io
import pickle
import weakref

import numpy as np
import pytest
import scipy.sparse
from cuda_emulator import standin
from oracle import assert_same, sample
from public_calls import CHANGING, FUNCTIONS, arrays_in, each, values

import ndfuse as nd
from ndfuse._backends import cuda
from ndfuse._bench import check as judge
from ndfuse._bench import libraries
from ndfuse._bench.suites import SUITES
from ndfuse._core import scan

CPU, GPU = nd.cpu(), nd.gpu()


@pytest.fixture(autouse=True)
def _cpu_by_default(with_gpu):
    """Nothing may then reach the GPU merely because that is the default."""
    with nd.config(default_device=CPU):
        yield


@pytest.fixture
def events():
    if cuda.cupy().ndarray is not standin.ndarray:
        pytest.skip("only the emulator counts what happens")
    standin.events.clear()
    return standin.events


def on_gpu(data, **options):
    return nd.asarray(data, device=GPU, **options)


def agrees(program, *inputs, tolerance=1e-12):
    """Assert that a program's results stay on the GPU, and are what the CPU gives."""
    found = libraries.as_tuple(program(*map(on_gpu, inputs)))
    expected = libraries.as_tuple(program(*map(nd.asarray, inputs)))
    assert {x.device for x in found} == {GPU} and {x.device for x in expected} == {CPU}
    assert_same(found, [x.numpy() for x in expected], tolerance)


CREATIONS = {
    "array": lambda **where: nd.array([[1, 2]], **where),
    "empty": lambda **where: nd.empty((0, 3), **where),
    "zeros": lambda **where: nd.zeros((2, 3), order="F", **where),
    "full": lambda **where: nd.full(3, 2j, **where),
    "full of rows": lambda **where: nd.full((2, 2), [1, 2], **where),
    "arange": lambda **where: nd.arange(2, 9, 3, **where),
    "arange of halves": lambda **where: nd.arange(3, dtype=nd.float16, **where),
    "linspace": lambda **where: nd.linspace(0, 1, 5, **where),
    "eye": lambda **where: nd.eye(3, k=1, **where),
    "fftfreq": lambda **where: nd.fft.fftfreq(4, **where),
}


@pytest.mark.parametrize("name", CREATIONS)
def test_creation_follows_the_device_or_the_default(name):
    make = CREATIONS[name]
    with nd.config(default_device=GPU):
        by_default, on_cpu = make(), make(device=CPU)
    assert [x.device for x in (make(device=GPU), by_default, on_cpu)] == [GPU, GPU, CPU]
    assert_same([make(device=GPU), by_default, on_cpu], [make().numpy()] * 3)


def test_arrays_are_modelled_on_their_source():
    x = on_gpu(np.ones((2, 3), order="F"))
    for like in (nd.zeros_like, nd.ones_like, nd.empty_like, copy.deepcopy):
        assert (like(x).device, like(x).strides) == (GPU, x.strides)
    assert nd.full_like(x, 3, device=CPU).device == nd.astype(x, int, device=CPU).device == CPU
    assert nd.asarray([x[0], x[1]]).device == GPU
    assert repr(x[0]) == "ND: (3,) gpu(0) float64\n[1., 1., 1.]"
    assert GPU in nd.__array_namespace_info__().devices()


@pytest.mark.parametrize("dtype", [nd.bool, nd.bfloat16, nd.complex64], ids=str)
def test_to_device_copies_views_both_ways(dtype):
    data = sample((5, 6, 7), dtype)
    there = nd.asarray(data)[::-1, 1::2].T.to_device("cuda:0")
    assert there.to_device(GPU) is there and there.device == GPU
    assert_same(there[1:, ::-1].to_device(CPU), data[::-1, 1::2].T[1:, ::-1])


MIXTURES = {
    "add": lambda x, y: x + y,
    "multiply": lambda x, y: y * x.astype(complex),
    "where": lambda x, y: nd.where(x > 0, x, y),
    "matmul": lambda x, y: y @ x,
    "concat": lambda x, y: nd.concat([y, x]),
    "assign": lambda x, y: x.__setitem__(slice(1), y[0]),
    "index": lambda x, y: x[y.astype(int)[0]],
    "solve": lambda x, y: nd.linalg.solve(x, y),
    "scatter_update": lambda x, y: nd.scatter_update(x, [0], y[0]),
}


@pytest.mark.parametrize("name", MIXTURES)
@pytest.mark.parametrize("devices", [(CPU, GPU), (GPU, CPU)], ids=str)
def test_mixing_devices_names_both(name, devices):
    x, y = (nd.asarray(np.eye(2), device=device) for device in devices)
    with pytest.raises(ValueError, match=f"{name}: needs arrays on one device") as raised:
        MIXTURES[name](x, y)
    assert "cpu()" in str(raised.value) and "gpu(0)" in str(raised.value)
    assert_same([x, y], [np.eye(2)] * 2)


def test_two_gpus_are_two_devices():
    if nd.num_gpus() < 2:
        pytest.skip("needs two GPUs")
    first = on_gpu([1.0, 2.0])
    second = first.to_device(nd.gpu(1))
    results = [nd.sort(second * 2), first * 3, nd.ones(100_000) * 2]
    nd.evaluate(results)
    assert [x.device for x in results] == [nd.gpu(1), GPU, CPU]
    assert [x[1].item() for x in results] == [4.0, 6.0, 2.0]
    with pytest.raises(ValueError, match=r"got gpu\(0\) and gpu\(1\)"):
        first + second


def test_lists_and_helper_arrays_join_their_operands():
    def program(x):
        x = x.copy()
        x[0] = [1, 2, 3, 4]
        return x + np.arange(4), x[[2, 0]], nd.tril(x), nd.one_hot(x.argmax(1), 4), nd.pad(x, 1)

    agrees(program, sample((3, 4)))


def test_numpy_gets_copies_and_says_when_it_cannot_share():
    x = on_gpu([1.0, 2.0])
    before = np.asarray(x)
    x += 1
    assert (before.tolist(), before.flags.writeable, x.tolist()) == ([1, 2], False, [2, 3])
    for share in (lambda: x.numpy(writable=True), lambda: np.asarray(x, copy=False)):
        with pytest.raises(ValueError, match=r"needs an array on cpu\(\) to share with NumPy"):
            share()
    with pytest.raises(ValueError, match="needs a copy"):
        nd.asarray(np.ones(2), device=GPU, copy=False)


def test_a_view_that_numpy_makes_is_written_through_or_refuses():
    x = on_gpu(np.zeros((2, 4)))
    np.rollaxis(x, 1)[3].fill(3)
    assert x[:, 3].tolist() == [3, 3]
    with pytest.raises(ValueError, match="needs a writable array"):
        np.rollaxis(x[:, ::2], 1)[0].fill(3)


def _updated(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def _square(x):
    return x[:4, :4] @ x[:4, :4].T + 4 * nd.eye(4, device=x.device)


IN_LIBRARIES = {
    "matmul": lambda x: (x @ x.T, x.astype(complex) @ x.T),
    "argsort": lambda x: (nd.argsort(x.ravel()), nd.sort(x.ravel(), descending=True)),
    "cumsum": lambda x: nd.tile(x.ravel(), 7).cumsum(),
    "nonzero": lambda x: (*nd.nonzero(x > 0), x[x > 0], _updated(x, x[:, 0] > 0, x[0])),
    "searchsorted": lambda x: nd.searchsorted(nd.sort(x.ravel()), x[0]),
    "fft": lambda x: nd.fft.irfft(nd.fft.rfft(x) * 1j) + abs(nd.fft.fft(x)),
    "cholesky": lambda x: nd.linalg.cholesky(_square(x), upper=True),
    "inv": lambda x: (nd.linalg.inv(_square(x)), nd.linalg.solve(_square(x), x[0, :4])),
    "svd": lambda x: (nd.linalg.svdvals(x), nd.linalg.eigvalsh(_square(x))),
    "maximum": lambda x: nd.scatter_update(x.copy(), [1, -1, 1], x[:, :3], "max", axis=1),
    "arange": lambda x: _updated(x, ([0, 1, 0], [2, 2, 2]), x[0, :3]),
}


@pytest.mark.parametrize("name", IN_LIBRARIES)
def test_library_calls(name):
    agrees(IN_LIBRARIES[name], sample((11, 16)), tolerance=1e-10)


@pytest.mark.parametrize("name", IN_LIBRARIES)
def test_library_calls_stay_on_the_gpu(name, events):
    nd.evaluate(IN_LIBRARIES[name](on_gpu(sample((11, 16)))))
    assert events[name] and not events["download"]


@pytest.mark.parametrize("n", [None, 2, 7, 8, 30, 40])
def test_inverse_real_transforms_ignore_imaginary_ends(n):
    def program(x):
        found = nd.fft.irfft(x, n), nd.fft.irfft(x, n, 0), nd.fft.hfft(x, n), nd.fft.irfftn(x)
        return *found, x

    agrees(program, sample((5, 16), np.complex128), tolerance=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_real_transforms_of_views_at_odd_places(dtype):
    agrees(lambda x: (nd.fft.rfft(x[1:]), nd.fft.ihfft(x[3:])), sample(33, dtype), tolerance=1e-5)


def test_complex_nans_are_searched_in_numpys_order():
    nans = [complex(1, np.nan), complex(2, np.nan), complex(np.nan, 1), complex(np.nan, np.nan)]
    x = on_gpu(np.array([0, *nans]))
    assert nd.searchsorted(x, x).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("descending", [False, True])
def test_nans_of_either_sign_sort_last_and_in_turn(dtype, descending):
    x = on_gpu(np.array([np.nan, 2, -np.nan, 0, -0.0, -np.inf, np.nan], dtype))
    order = [1, 3, 4, 5] if descending else [5, 3, 4, 1]
    assert nd.argsort(x, descending=descending).tolist() == [*order, 0, 2, 6]
    np.testing.assert_array_equal(nd.sort(x, descending=descending), x.numpy()[[*order, 0, 2, 6]])


def test_cupy_gets_no_running_total_that_it_cannot_count():
    many = cuda.cupy().broadcast_to(cuda.cupy().zeros(1, np.int8), (1 << 31,))
    assert scan._accumulated_on_gpu(cuda.cupy(), many, 0, np.int8, np.add) is NotImplemented


def test_joining_many_views_whose_strides_need_64_bits(events):
    # Only the pages that are written take memory.
    columns = np.empty((2, 1 << 28))[:, :300]
    columns[...] = sample((2, 300))
    x = nd.asarray(standin._sharing(columns, 0), copy=False)
    assert_same(nd.stack([x[:, n] for n in range(300)]), columns.T.copy())
    assert events["concatenate"]


def test_what_cupy_lacks_or_gets_wrong_goes_through_numpy():
    agrees(lambda x: (nd.unique_values(x), nd.linalg.eigvals(x), nd.exp(x * 1j)), sample((3, 3)))
    x = on_gpu(np.zeros((2, 2)))
    with pytest.raises(np.linalg.LinAlgError, match="inv: Singular"):
        nd.linalg.inv(x)
    for mistake in (lambda: x[[2]], lambda: x.__setitem__([0, 2], 1.0)):
        with pytest.raises(IndexError, match="out of bounds"):
            mistake()
    assert not x.any()


def test_running_out_of_memory_leaves_everything_working():
    with pytest.raises(MemoryError, match=r"cannot allocate [\d,]+ bytes for an array on gpu\(0\)"):
        nd.zeros(1 << 45, device=GPU)
    x = on_gpu(np.arange(1 << 20)) + 1
    with pytest.raises(MemoryError, match=r"gpu\(0\)"):
        nd.evaluate(x[:, None] + x, x)
    assert x[7].item() == 8


def test_work_that_fails_halfway_stays_pending(events, monkeypatch):
    data = sample((100, 100))
    x = on_gpu(data)
    x *= 2
    y = x @ x
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cuda.cupy(), "matmul", lambda *_, out: _interrupt())
        nd.evaluate(y, x)
    assert_same([x, y], [2 * data, 4 * data @ data], 1e-12)


def _interrupt():
    raise KeyboardInterrupt


def test_gradients():
    def loss(weights, x):
        rows = weights[[0, 2, 0, 0, -1]]
        return nd.log_softmax(nd.tanh(x @ weights.T))[:, 0].sum() + (rows[:, ::2] ** 2).mean()

    agrees(nd.grad(loss), sample((9, 10)), sample((12, 10), seed=1))


def test_gradients_cross_devices():
    slope = nd.grad(lambda x: (x.to_device(GPU) ** 2).sum())(nd.asarray([1.0, 2.0]))
    assert (slope.device, slope.tolist()) == (CPU, [2.0, 4.0])


@pytest.mark.parametrize("format", ["dense", "row_sparse"])
def test_a_collector_and_an_optimiser(format):
    def program(table):
        table.attach_gradient(format)
        optimizer = nd.optim.Adam([table])
        with nd.GradientCollector() as collector:
            collector.backward((table[[1, 3, 1]] ** 2).sum())
        optimizer.step()
        return table

    agrees(program, sample((5, 3)))


def test_a_manager_makes_owns_and_frees_arrays_on_its_device():
    with nd.NDManager(device=GPU) as manager:
        child = manager.new_sub_manager()
        made = [child.ones(3), child.create([1, 2]), child.random_normal(shape=(3,))]
        made += [child.random_permutation(5), manager.decode(nd.encode(nd.ones(2)))]
        result = made[0] * 2
        assert {x.device for x in made} == {GPU} and result.manager is child
        nd.evaluate(result)
        memory = weakref.ref(result._storage.value)
    assert memory() is None
    with pytest.raises(nd.ClosedArrayError):
        result + 1


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_sparse_arrays(format):
    matrix = scipy.sparse.random_array((9, 7), density=0.3, rng=0).toarray()

    def program(dense, other):
        x = dense.to_sparse(format)
        return x @ other, x.T @ dense, (x * 2 + x).to_dense(), x.sum(0), x[2:5].to_dense()

    agrees(program, matrix, sample((7, 4)))
    assert nd.asarray(matrix).to_sparse(format).to_device(GPU).device == GPU


def test_files_and_pickles():
    x, file = on_gpu(sample((3, 4))).T * 2, io.BytesIO()
    nd.save(file, {"x": x}, "safetensors")
    loaded = [nd.load(io.BytesIO(file.getvalue()), device=device)["x"] for device in (None, GPU)]
    loaded.append(pickle.loads(pickle.dumps(x)))
    assert [each.device for each in loaded] == [CPU, GPU, GPU]
    assert_same(loaded, [x.numpy()] * 3)


@pytest.mark.parametrize("protocol", ["from_dlpack", "asarray"])
def test_exports_share_memory_and_spare_pending_readers(protocol):
    x = on_gpu(np.arange(6.0))
    before = x + 1
    theirs = getattr(cuda.cupy(), protocol)(x[::2])
    after = x + 1
    cuda.cupy().copyto(theirs, -1.0)
    assert before.tolist() == after.tolist() == [1, 2, 3, 4, 5, 6]
    x[0] = 9
    assert (x.tolist(), theirs.get().tolist()) == ([9, 1, -1, 3, -1, 5], [9, -1, -1])
    x.close()
    del x, before, after
    gc.collect()
    assert theirs.get().tolist() == [9, -1, -1]


def test_imports_share_memory_unless_they_are_copies():
    theirs = cuda.cupy().asarray(np.arange(3.0))
    shared = [nd.from_dlpack(theirs), nd.asarray(theirs, copy=False)]
    copies = [nd.from_dlpack(theirs, copy=True), nd.asarray(theirs), shared[0] * 1]
    copies.append(nd.from_dlpack(theirs, device=CPU))
    shared[0] += 1
    assert [x.device for x in shared + copies] == [GPU] * 5 + [CPU]
    assert_same(shared + copies, [np.arange(1.0, 4)] * 2 + [np.arange(3.0)] * 4)
    assert theirs.get().tolist() == [1, 2, 3]


def test_dlpack_devices_and_bfloat16():
    x = on_gpu([1, 2], dtype=nd.bfloat16)

    class Foreign:
        __dlpack__, __dlpack_device__ = staticmethod(x.__dlpack__), staticmethod(lambda: (2, 0))

    assert x.__dlpack_device__() == (2, 0) and not hasattr(nd.ones(1), "__cuda_array_interface__")
    assert_same(nd.from_dlpack(Foreign()), x.numpy())
    assert np.from_dlpack(x.astype(int), device="cpu").tolist() == [1, 2]
    assert nd.from_dlpack(np.ones(2), device=GPU).device == GPU
    with pytest.raises(BufferError, match="needs a copy"):
        x[::-1].__dlpack__(copy=False)


def _step(generator, weights, x):
    hidden = nd.tanh(x @ weights + generator.standard_normal(weights.shape[1]))
    weights[1:] -= 0.1 * (hidden - hidden.mean(0)).max(0)
    return nd.sort(hidden.ravel()), hidden.std()


def test_jit_replays_give_what_calls_do():
    results = []
    for device, wrap in ((CPU, lambda f: f), (GPU, nd.jit(strict=True))):
        with nd.config(default_device=device):
            generator, weights = nd.random.default_rng(0), nd.asarray(sample((12, 9)))
            step = wrap(_step)
            steps = [
                step(generator, weights, nd.asarray(sample((70, 12), seed=n))) for n in range(4)
            ]
        results.append([weights, *(x for pair in steps for x in pair)])
    assert_same(results[1], [x.numpy() for x in results[0]], 1e-10)


def test_jit_replays_as_a_graph_that_follows_its_inputs(events):
    standardise = nd.jit(lambda x: (x - x.mean()) / x.std())
    data = sample(5000)
    x, other = on_gpu(data), on_gpu(data[::-1] ** 2)
    for turn in range(6):
        x[0] = data[0] = turn
        events.clear()
        nd.evaluate(x)
        before = events["kernel"]
        assert_same(standardise(x), (data - data.mean()) / data.std(), 1e-12)
    assert (events["graph"], events["kernel"]) == (1, before)
    assert_same(standardise(other), ((other - other.mean()) / other.std()).numpy(), 1e-12)
    assert standardise(nd.asarray(data)).device == CPU and standardise.traces == 2


def test_jit_gives_numpy_arguments_to_the_gpu_to_read():
    x = on_gpu([1.0, 2.0])
    assert nd.jit(lambda a, b: a + b, strict=True)(np.ones(2), x).tolist() == [2, 3]

    def assign(a, b):
        a[...] = b

    nd.jit(assign)(found := np.ones(2), x)
    assert found.tolist() == [1, 2]
    with pytest.raises(nd.TracingError, match="writes to a NumPy array"):
        nd.jit(assign, strict=True)(found, x)


@pytest.mark.parametrize("devices", [(CPU, GPU), (GPU, CPU)], ids=str)
def test_one_region_has_one_device(devices):
    x, y = (nd.asarray([1.0], device=device) for device in devices)
    apart = nd.jit(lambda a, b: (a + 1, b + 2))
    assert [(z.device, z.item()) for z in apart(x, y)] == [(x.device, 2), (y.device, 3)]
    with pytest.raises(nd.TracingError, match="needs arrays on one device") as raised:
        nd.jit(apart.__wrapped__, strict=True)(x, y)
    assert "cpu()" in str(raised.value) and "gpu(0)" in str(raised.value)


def test_a_profile_waits_for_each_kernel(events):
    x = on_gpu(sample(100))
    with nd.profile() as found:
        nd.sort(x * 2)
    assert events["synchronize"] == events["kernel"] == 1
    assert "multiply" in str(found) and "sort" in str(found)


def test_the_benchmark_runs_its_programs_there():
    case = SUITES["gpu"].cases["softmax"]
    with nd.config(default_device=CPU):
        library = libraries.start(SUITES["gpu"].contender)
        result = library.prepare(case.program)(*map(library.load, case.inputs(5000)))
    assert result.device == GPU
    assert judge.fault(case, [library.export(result)], judge.expected_results(case, 5000)) == ""


def test_results_are_on_the_device_of_any_one_operand():
    def check(name):
        count = len(arrays_in(values(name, np.asarray)))
        for place in range(min(count, 1 if name in CHANGING.split() else 2)):
            seen = iter(range(count))

            def moved(x):
                if isinstance(x, list | tuple):
                    return type(x)(map(moved, x))
                is_chosen = isinstance(x, np.ndarray) and next(seen) == place  # noqa: B023
                return nd.asarray(x, device=GPU) if is_chosen else x

            results = arrays_in(FUNCTIONS[name](*moved(values(name, np.asarray))), nd.NDArray)
            assert {x.device for x in results} <= {GPU}

    each(FUNCTIONS, check)
