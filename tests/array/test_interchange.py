"""Pickle, `copy`, DLPack, the array interface and the notebook form."""

import copy
import gc
import pickle
from xml.etree import ElementTree

import numpy as np
import pytest
from oracle import assert_same, sample

import ndfuse as nd

DTYPES = ["bool", "int32", "float16", "bfloat16", "float64", "complex64"]
SIZES = [6, 40_002]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 4), (211, 403)])
@pytest.mark.parametrize("protocol", [2, 5])
def test_pickle(mode, dtype, shape, protocol):
    data = sample(shape, nd.result_type(dtype))
    for arrange in (lambda x: x, lambda x: x.T, np.flip):
        x = arrange(nd.asarray(data))
        x.name = "weights"
        loaded = pickle.loads(pickle.dumps(x, protocol))
        assert_same(loaded, arrange(data))
        loaded[...] = 0
        assert_same(x, arrange(data))
        assert loaded.name == "weights"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("order", "CF")
def test_out_of_band_buffers_are_the_arrays_memory(dtype, order):
    x, buffers = nd.ones((300, 400), dtype, order=order), []
    stream = pickle.dumps(x, 5, buffer_callback=buffers.append)
    assert len(stream) < 500
    assert np.shares_memory(np.asarray(buffers[0].raw()), x.numpy())
    loaded = pickle.loads(stream, buffers=buffers)
    assert_same(loaded, x.numpy(), layout=True)
    assert len(nd.explain(x + loaded).kernels) == 1


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copies_are_independent(mode, size, duplicate):
    x = nd.zeros(size)
    twin = duplicate(x)
    x[0], twin[1] = 1, 2
    assert (x[:2].tolist(), twin[:2].tolist()) == ([1, 0], [0, 2])


writes_through_dlpack = pytest.mark.skipif(
    not np.from_dlpack(np.ones(1)).flags.writeable, reason="this NumPy imports DLPack read-only"
)


@writes_through_dlpack
@pytest.mark.parametrize("size", SIZES)
def test_dlpack_export_shares_and_spares_pending_readers(mode, size):
    x = nd.ones(size)
    before = x * 2
    shared = np.from_dlpack(x[::2])
    after = x * 3
    shared[:] = 5
    x += 1
    assert (before[0].item(), after[0].item(), shared[0]) == (2, 3, 6)
    del x
    gc.collect()
    nd.evaluate(nd.zeros(size))
    assert (shared == 6).all()


@pytest.mark.parametrize("size", SIZES)
def test_dlpack_import_shares_unless_it_copies(mode, size):
    data = np.ones(size)
    shared, private = nd.from_dlpack(data), nd.from_dlpack(data, copy=True)
    before = shared + 1
    data[0] = 7
    assert (shared[0].item(), private[0].item(), before[0].item()) == (7, 1, 2)


@writes_through_dlpack
def test_dlpack_copies_and_refusals_leave_work_deferred():
    x = nd.ones(40_000)
    np.from_dlpack(x, copy=True)[0] = 9
    with pytest.raises(BufferError):
        x.__dlpack__(dl_device=(2, 0))
    assert not np.from_dlpack(nd.broadcast_to(x, (2, 40_000))).flags.writeable
    assert len(nd.explain(x + 1).kernels) == 1
    assert x[0].item() == 1


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("version", [None, (1, 0)])
def test_dlpack_round_trip(dtype, version):
    class Producer:
        def __dlpack__(self, **options):
            return x.__dlpack__(max_version=version)

    data = sample((3, 4), nd.result_type(dtype)).T
    x = nd.asarray(data)
    assert_same(nd.from_dlpack(Producer()), data, layout=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", SIZES)
def test_dlpack_with_pytorch(dtype, size):
    torch = pytest.importorskip("torch")
    x = nd.zeros((size // 2, 2), dtype)
    tensor = torch.from_dlpack(x.T)
    assert tensor.dtype == getattr(torch, dtype)
    tensor[1, 0] = 1
    assert x[0].tolist() == [0, 1]
    back = nd.from_dlpack(tensor)
    back[0, 0] = 1
    assert (back.dtype, x[0].tolist()) == (x.dtype, [1, 1])
    assert torch.from_dlpack(x[::-1])[-1].tolist() == [1, 1]
    assert torch.from_dlpack(x[:1][::-1]).tolist() == [[1, 1]]


def test_reversed_axes_are_exported_as_a_read_only_copy():
    x = nd.arange(3)[::-1]
    exported = np.from_dlpack(x)
    assert (exported.tolist(), exported.strides, exported.flags.writeable) == (
        [2, 1, 0],
        (8,),
        False,
    )
    with pytest.raises(BufferError, match="dlpack: needs a copy"):
        np.from_dlpack(x, copy=False)


def test_the_array_interface_keeps_its_address():
    x = nd.ones(40_000)
    address, is_read_only = x.__array_interface__["data"]
    x += nd.flip(x)
    assert not is_read_only
    assert np.asarray(x).ctypes.data == address


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_asarray_is_a_writable_view(size, dtype):
    x = nd.ones(size, dtype)
    view = np.asarray(x)
    x[0] = 0
    view[1] = 0
    assert (view.dtype, view[0], x[1].item()) == (x.dtype, 0, 0)


def _cells(x):
    tables = ElementTree.fromstring(x._repr_html_()).iter("table")
    return [
        [[cell.text for cell in row.iter("td")] for row in table.iter("tr")][1:] for table in tables
    ]


def test_the_notebook_form_shows_the_corners():
    assert _cells(nd.asarray([0.5, 2], nd.bfloat16)) == [[["0.5", "2."]]]
    first, *_, last = tables = _cells(nd.arange(10**6).reshape(10, 10, 100, 100))
    assert (len(tables), len(first)) == (4, 11)
    assert first[0] == ["0", "1", "2", "3", "4", "…", "95", "96", "97", "98", "99"]
    assert last[-1][-1] == "999999"


def test_the_notebook_form_escapes_names():
    x = nd.ones(2)
    x.name = "<b>&"
    assert ElementTree.fromstring(x._repr_html_()).findtext("code") == "<b>&: (2,) cpu() float64"
