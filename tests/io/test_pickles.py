"""New pickles of objects name only public modules, and the private names in old ones resolve."""

import copy
import importlib
import pickle
import pickletools
from pathlib import Path

import pytest
from fresh import run

import ndfuse as nd
from ndfuse import pickling

RELEASED = [
    line.split()
    for line in Path(__file__).with_name("released_names.txt").read_text().splitlines()
    if not line.startswith("#")
]


def double(x):
    return 2 * x


@nd.jit
def decorated(x):
    return 2 * x


class Layers(nd.NDList):
    pass


class Scheduled(nd.optim.Adam):
    pass


def stepped(kind, parameters, **options):
    optimizer = kind(parameters, **options)
    optimizer.step([nd.ones(2)])
    return optimizer


def calibration():
    found = nd.metrics.Calibration()
    found.update([0, 1], [0.25, 0.75])
    return found


def multiplied(x):
    """Products leave other formats of a sparse matrix cached in it."""
    nd.evaluate(x @ nd.ones(2), x.T @ nd.ones(2))
    return x


OBJECTS = {
    "array": lambda: nd.ones((2, 3), nd.bfloat16),
    "number": lambda: nd.ones(3).sum(),
    "list": lambda: nd.NDList(nd.ones(2), None),
    "cpu": nd.cpu,
    "gpu": lambda: nd.gpu(1),
    "index": lambda: nd.NDIndex("1:, {}", nd.arange(2)),
    "coo": lambda: multiplied(nd.eye(2).to_sparse("coo")),
    "csr": lambda: nd.eye(2).to_sparse("csr").T,
    "row_sparse": lambda: nd.eye(2).to_sparse("row_sparse"),
    "generator": lambda: nd.random.Generator(0),
    "default_state": nd.random.get_state,
    "draw": lambda: nd.random.normal,
    "random_state": lambda: nd.random.RandomState(0),
    "sgd": lambda: stepped(nd.optim.SGD, [nd.ones(2)], momentum=0.9),
    "adam": lambda: stepped(nd.optim.Adam, nd.NDList(nd.ones(2))),
    "adamw": lambda: stepped(nd.optim.AdamW, [nd.ones(2)]),
    "calibration": calibration,
    "curve": lambda: calibration().reliability_curve(1),
    "jitted": lambda: nd.jit(double),
    "decorated": lambda: decorated,
    "vectorize": nd.vectorize,
    "topk": lambda: nd.topk(nd.arange(3), 2),
    "unique": lambda: nd.unique_all(nd.arange(3)),
    "svd": lambda: nd.linalg.svd(nd.eye(2)),
    "finfo": lambda: nd.finfo(nd.float32),
    "iinfo": lambda: nd.iinfo(nd.int32),
    "info": nd.__array_namespace_info__,
    "error": lambda: nd.GradientError("why"),
    "format_error": lambda: nd.FormatError("npy", 0, "why"),
    "list_subclass": lambda: Layers(nd.ones(2)),
    "optimizer_subclass": lambda: stepped(Scheduled, [nd.ones(2)]),
}


def modules_in(stream):
    """Return ndfuse's modules in a pickle: `GLOBAL` has "module name", `STACK_GLOBAL` a string."""
    texts = (x for _, x, _ in pickletools.genops(stream) if isinstance(x, str))
    return {text.split()[0] for text in texts if text.startswith("ndfuse")}


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
@pytest.mark.parametrize("name", OBJECTS)
def test_a_new_pickle_names_only_public_modules(name, protocol):
    x = OBJECTS[name]()
    stream = pickle.dumps(x, protocol)
    if isinstance(x, Exception):
        # Importing Dask's `distributed`, as other tests do, takes over how every error is pickled.
        code = f"import pickle; from ndfuse import *; print(pickle.dumps({x!r}, {protocol}).hex())"
        stream = bytes.fromhex(run(code))
    assert modules_in(stream) <= {"ndfuse", "ndfuse.pickling"}
    assert type(pickle.loads(stream)) is type(copy.deepcopy(x)) is type(x)


def test_a_private_module_would_be_noticed():
    for protocol in (2, pickle.HIGHEST_PROTOCOL):
        assert modules_in(pickle.dumps(nd.NDList, protocol)) == {nd.NDList.__module__}


def test_a_subclass_of_an_optimizer_keeps_its_attributes_and_state():
    optimizer = stepped(Scheduled, [nd.ones(2)])
    optimizer.warmup = 5
    twin = pickle.loads(pickle.dumps(optimizer))
    for x in (optimizer, twin):
        x.step([nd.asarray([3.0, -1.0])])
    assert twin.warmup == 5
    assert twin.parameters[0].tolist() == optimizer.parameters[0].tolist()


@pytest.mark.parametrize("name", pickling._LOCATIONS)
def test_every_stable_name_is_found(name):
    found = pickling.find(name)
    assert f"{found.__module__}:{found.__qualname__}" == f"ndfuse.{pickling._LOCATIONS[name]}"


def test_an_unknown_stable_name_is_refused():
    with pytest.raises(pickle.UnpicklingError, match="newer version"):
        pickling.find("Unheard")


def reference(module, name):
    return f"c{module}\n{name}\n.".encode()


@pytest.mark.parametrize("row", RELEASED, ids=lambda row: row[1])
def test_a_released_name_loads_as_the_public_object(row):
    public, private, *names = row
    for name in names:
        expected = getattr(importlib.import_module(public), name)
        assert pickle.loads(reference(private, name)) is expected


def test_a_result_type_loads_from_its_old_module():
    assert pickle.loads(reference("ndfuse._ops.locating", "TopK")) is type(OBJECTS["topk"]())


def test_names_that_never_existed_still_fail():
    with pytest.raises(ModuleNotFoundError):
        pickle.loads(reference("ndfuse._extras.unheard", "exp"))
    with pytest.raises(AttributeError, match="unheard"):
        pickle.loads(reference("ndfuse._ops.exponentials", "unheard"))


def test_pickles_load_before_ndfuse_is_imported():
    old, new = reference("ndfuse._extras.blas", "dot"), pickle.dumps(nd.random.RandomState(0))
    code = f"import pickle; x = pickle.loads({old!r}); import ndfuse; print(x is ndfuse.blas.dot)"
    assert run(code) == "True"
    assert run(f"import pickle; print(type(pickle.loads({new!r})).__name__)") == "RandomState"
