"""Every file that a released version stored still opens, and what it holds goes on working."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import ndfuse as nd

FOLDER = Path(__file__).parents[3] / "shared" / "stored"
RELEASES = sorted(path for path in FOLDER.glob("*") if path.is_dir())

pytestmark = pytest.mark.skipif(not RELEASES, reason="the files are not in ../shared/stored")

CHECKS = {}


def opens(*names):
    """Register a check, which is called with the paths of these files."""

    def add(check):
        CHECKS[names] = check
        return check

    return add


def unpickled(path):
    with path.open("rb") as file:
        return pickle.load(file)


def assert_is_the_weight(x):
    assert (type(x), x.dtype, x.name) == (nd.NDArray, nd.bfloat16, "w")
    assert x.tolist() == [[0, 1, 2], [3, 4, 5]]
    x += 1
    assert x.sum(axis=0).tolist() == [5, 7, 9]


@opens("array.pickle")
def check_array(path):
    assert_is_the_weight(unpickled(path))


@opens("list.pickle")
def check_list(path):
    arrays = unpickled(path)
    assert (type(arrays), arrays.names) == (nd.NDList, ["w"])
    assert_is_the_weight(arrays["w"])


@opens("number.pickle")
def check_number(path):
    number = unpickled(path)
    assert (type(number), number.shape, number.item()) == (nd.NDArray, (), 3)
    # As with a NumPy scalar, `+=` rebinds the name and leaves the original alone.
    alias = number
    alias += 1
    assert (number.item(), alias.item()) == (3, 4)


@opens("device.pickle")
def check_device(path):
    device = unpickled(path)
    assert (type(device), device) == (nd.Device, nd.cpu())
    assert nd.ones(2, device=device).device == nd.cpu()


@opens("coo.pickle")
@opens("csr.pickle")
@opens("row_sparse.pickle")
def check_sparse(path):
    x = unpickled(path)
    assert (type(x), x.sparse_format) == (nd.sparse.SparseArray, path.stem)
    assert x.to_dense().tolist() == [[1, 0], [0, 1]]
    assert (2 * x @ nd.asarray([3.0, 4.0])).tolist() == [6, 8]


@opens("generator.pickle", "next_normals.npy")
def check_generator(path, normals):
    generator = unpickled(path)
    assert type(generator) is nd.random.Generator
    assert generator.normal(size=3).tolist() == nd.load(normals).tolist()
    assert nd.load(normals).tolist() == np.load(normals).tolist()
    first, second = generator.spawn(2)
    assert first.random().item() != second.random().item()


@opens("random_state.pickle")
def check_random_state(path):
    state = unpickled(path)
    assert type(state) is nd.random.RandomState
    assert state.rand(3).tolist() == np.random.RandomState(0).rand(3).tolist()


def assert_takes_adams_second_step(optimizer):
    """The first gradient was 1. With a different second one, the step depends on all the state."""
    gradient = np.array([2.0, -1.0, 0.5])
    mean = (0.9 * 0.1 + 0.1 * gradient) / (1 - 0.9**2)
    variance = (0.999 * 0.001 + 0.001 * gradient**2) / (1 - 0.999**2)
    (x,) = optimizer.parameters
    expected = np.array(x.tolist()) - 0.1 * mean / (np.sqrt(variance) + 1e-8)
    optimizer.step(nd.asarray(gradient))
    np.testing.assert_allclose(x.tolist(), expected, rtol=1e-12)
    assert optimizer.steps.item() == 2


@opens("optimizer.pickle")
def check_optimizer(path):
    optimizer = unpickled(path)
    assert (type(optimizer), optimizer.lr) == (nd.optim.Adam, 0.1)
    np.testing.assert_allclose(optimizer.parameters[0].tolist(), [0.9] * 3)
    assert_takes_adams_second_step(pickle.loads(pickle.dumps(optimizer)))
    assert_takes_adams_second_step(optimizer)


@opens("adam.npz")
def check_state_dict(path):
    optimizer = nd.optim.Adam(nd.ones(3))
    optimizer.load_state_dict(nd.load(path))
    assert_takes_adams_second_step(optimizer)


@opens("calibration.pickle")
def check_calibration(path):
    calibration = unpickled(path)
    assert type(calibration) is nd.metrics.Calibration
    assert calibration.label_counts.tolist() == calibration.prediction_counts.tolist() == [1, 1]
    assert calibration.reliability_curve(1).observed.tolist() == [0, 1]
    calibration.update([1], [[0.9, 0.1]])
    assert calibration.label_counts.tolist() == [1, 2]
    assert calibration.prediction_counts.tolist() == [2, 1]


@opens("kvstore.npz")
def check_checkpoint(path):
    store = nd.distributed.KVStore()
    store.init("w", nd.zeros(3))
    store.set_optimizer(nd.optim.SGD, lr=0.5, momentum=0.9)
    assert store.load_checkpoint(path) == 7
    assert store.pull("w").tolist() == [0.5] * 3
    # The stored velocity is 1.
    expected = [0.5 - 0.5 * (0.9 * 1 + 2)] * 3
    np.testing.assert_allclose(store.pushpull("w", nd.full(3, 2.0)).tolist(), expected)


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    # The stored arrays come back on the CPU, whatever the default device is.
    with nd.config(default_device=nd.cpu()):
        yield request.param


@pytest.mark.parametrize("names", CHECKS, ids="+".join)
def test_a_stored_file_opens_and_works(release, names):
    CHECKS[names](*(release / name for name in names))


def test_every_stored_file_has_a_check(release):
    assert {path.name for path in release.iterdir()} == {x for names in CHECKS for x in names}
