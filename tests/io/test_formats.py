"""The formats, against files that MXNet, DJL and ND4J wrote, and against their own libraries."""

import io
import json
import struct
import subprocess
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import samples
import scipy.sparse
import servers
from samples import assert_same, loaded, saved

import ndfuse as nd

NUMERIC = [path for path in samples.PATHS if "string" not in path.name]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
REAL = ["bool", *INTEGERS, "float16", "float32", "float64", "bfloat16"]
EVERY = [*REAL, "complex64", "complex128"]
HELD = {
    "mxnet": REAL,
    "djl": [*REAL, "complex64"],
    "nd4j": REAL,
    "npy": [name for name in EVERY if name != "bfloat16"],
    "npz": [name for name in EVERY if name != "bfloat16"],
    "safetensors": [*REAL, "complex64"],
}


def _sample(name):
    return next(path for path in samples.PATHS if path.name == name)


def _only(found):
    found = list(found.values()) if isinstance(found, dict) else found
    return nd.NDList(found).singleton_or_throw()


@samples.needed
@pytest.mark.parametrize("path", NUMERIC, ids=lambda path: path.name)
def test_a_real_file_loads_exactly(path):
    with np.load(f"{path}.expected.npz") as file:
        expected = dict(file)
    for found in (nd.load(path), loaded(path.read_bytes())):
        if isinstance(found, nd.NDArray):
            found = {found.name or "0": found}
        elif isinstance(found, nd.NDList):
            found = {str(n): x for n, x in enumerate(found) if x is not None}
        if "coefficients" in found:
            # A DL4J model's views by layer follow its flat arrays.
            found = {name: x for name, x in found.items() if not x.is_view}
        assert list(found) == list(expected)
        for name, array in found.items():
            is_widened = array.dtype == nd.bfloat16
            assert_same(array.astype(nd.float32) if is_widened else array, expected[name])


@samples.needed
def test_what_each_kind_of_file_returns():
    model = nd.load(_sample("djl0_3_0_mlp-0003.params"))
    assert isinstance(model, nd.NDList)
    assert model.names == ["weight", "bias", "weight", "bias"]
    assert nd.load(_sample("mx0_9_5_none.params"))[1] is None
    assert isinstance(nd.load(_sample("mx1_9_1_single.params")), nd.NDList)
    assert nd.load(_sample("djl0_36_0_empty.ndlist")) == nd.NDList()
    mixed = nd.load(_sample("mx1_3_1_mixed.params")).values()
    assert sum(isinstance(x, nd.sparse.SparseArray) for x in mixed) == 2
    with pytest.raises(nd.FormatError, match="array of strings"):
        nd.load(_sample("djl0_36_0_string.ndarray"))


@samples.needed
@pytest.mark.parametrize(
    ("pattern", "format"),
    [
        ("djl0_36_0_[oc][no]*.ndarray", "djl"),
        ("djl0_36_0_*.ndlist", "djl_list"),
        ("ndbeta4_*.bin", "nd4j"),
        ("ndbeta4_*.txt", "nd4j_text"),
        ("mx1_9_1_[abdg]*.params", "mxnet"),
        ("mx1_9_1_csr.params", "mxnet"),
        ("mx1_9_1_row_sparse.params", "mxnet"),
        ("mx1_9_1_v*.params", "mxnet"),
    ],
)
def test_writing_gives_the_bytes_that_the_system_itself_wrote(pattern, format):
    paths = [path for path in samples.PATHS if path.match(pattern)]
    assert paths
    for path in paths:
        assert saved(nd.load(path), format) == path.read_bytes(), path.name


@pytest.mark.parametrize("format", HELD)
@pytest.mark.parametrize("dtype", EVERY)
def test_a_dtype_survives_or_is_refused(format, dtype):
    x = nd.asarray(np.random.default_rng(0).uniform(0, 100, (3, 4, 5))).astype(dtype)
    if x.dtype.kind == "c":
        x = x * (1 + 2j)
    if dtype not in HELD[format]:
        with pytest.raises(TypeError, match=f"{format} cannot hold {dtype}"):
            saved(x, format)
        return
    for view in (x, x.T, x[::-1, 1:, ::2], x[1, 1, 1], nd.broadcast_to(x[0, 0], (2, 5))):
        assert_same(_only(loaded(saved(view, format))), view)


@pytest.mark.parametrize("format", [*HELD, "nd4j_text", "csv"])
def test_large_pending_strided_work_is_saved(format, mode, tmp_path):
    data = np.random.default_rng(1).normal(size=(301, 257))
    nd.save(tmp_path / "x", (nd.asarray(data) * 2).T[::2], format)
    assert_same(_only(nd.load(tmp_path / "x")), (data * 2).T[::2])


@pytest.mark.parametrize("format", ["mxnet", "djl_list", "npz", "safetensors"])
def test_names_survive_or_are_refused(format):
    names = ["arg:w", "é𝄞", "a/b", "../up", "file", "x.npy", "", " "]
    arrays = {name: nd.full((n, 2), n) for n, name in enumerate(names)}
    found = loaded(saved(arrays, format))
    assert sorted(found) == sorted(names) if format == "safetensors" else list(found) == names
    for name in names:
        assert_same(found[name], arrays[name])
        assert found[name].name == name
    twins = nd.NDList(nd.ones(1), nd.zeros(1))
    twins[0].name = twins[1].name = "w"
    for awkward in (twins, {"a\0b": nd.ones(1)}, {"\ud800": nd.ones(1)}):
        if format == "djl_list":
            found = nd.decode(saved(awkward, format))
            assert found.names == (awkward.names if awkward is twins else list(awkward))
        else:
            with pytest.raises(ValueError, match=f"save: {format} .* name"):
                saved(awkward, format)


@pytest.mark.parametrize(
    ("arrays", "format", "error", "message"),
    [
        ({"x" * 70000: np.ones(1)}, "djl_list", ValueError, "at most 65,535 bytes"),
        ({"x" * 70000: np.ones(1)}, "npz", ValueError, "under 64 KiB"),
        ({"__metadata__": np.ones(1)}, "safetensors", ValueError, "cannot hold the name"),
        ({"w": np.ones(1)}, "npy", ValueError, "needs a lone array"),
        ({1: np.ones(1)}, "npz", TypeError, "strings as names"),
        ([None], "mxnet", TypeError, "got None"),
        ([None], "npz", TypeError, "needs dense arrays, got None"),
        (scipy.sparse.eye_array(2), "npy", TypeError, "got a sparse array"),
        ([scipy.sparse.eye_array(2), np.ones(())], "mxnet", ValueError, "0-d"),
        (np.ones(0), "nd4j", ValueError, "at least one element"),
        (np.arange(3), "nd4j_text", TypeError, "needs floats"),
        (np.broadcast_to(np.int8(0), 2**31), "djl", ValueError, "under 2 GiB"),
        (np.array(["a"]), "npy", TypeError, "needs numbers"),
        (np.ones(1), "dl4j", ValueError, "can only be read"),
        (np.ones(1), "pickle", ValueError, "format must be one of"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_before_any_byte(arrays, format, error, message):
    file = io.BytesIO()
    with pytest.raises(error, match=message):
        nd.save(file, arrays, format)
    assert not file.getvalue()


def test_mxnet_records_are_v3_only_for_a_scalar():
    assert saved([nd.ones(1), nd.ones((0, 2))]).count(struct.pack("<I", 0xF993FAC9)) == 2
    data = saved([nd.ones(1), nd.ones(())])
    assert data.count(struct.pack("<I", 0xF993FACA)) == 2
    assert loaded(data).shapes == [(1,), ()]


_MXNET_READS = """
import sys, mxnet as mx, numpy as np
folder = sys.argv[1]
found = mx.nd.load(folder + "/dict")
found["bfloat16"] = found["bfloat16"].astype("float32")
kinds = {k: v.stype for k, v in found.items() if v.stype != "default"}
assert kinds == {"csr": "csr", "coo": "csr", "row_sparse": "row_sparse", "none stored": "csr"}
for name in kinds:
    found[name].check_format()
first, = mx.nd.load(folder + "/list")
with mx.np_shape():
    (scalar,) = mx.nd.load(folder + "/scalar")
    scalar = scalar.asnumpy()
seen = {name: array.asnumpy() for name, array in found.items()}
np.savez(folder + "/seen", first=first.asnumpy(), scalar=scalar, **seen)
"""


def test_the_real_mxnet_loads_what_we_write(tmp_path):
    python = servers.installed("mxnet") / "bin" / "python"
    x = nd.asarray([[0, 1.5, 0], [0, 0, 0], [3, 0, 4]], nd.float32)
    names = ("bool", "uint8", "int8", "int32", "int64", "float16", "float64", "bfloat16")
    arrays = {name: x.astype(name).T for name in names}
    arrays |= {kind: nd.sparse.to_sparse(x, kind) for kind in ("csr", "coo", "row_sparse")}
    arrays |= {"none stored": nd.sparse.zeros((2, 3), nd.float32), "arg:é": x}
    nd.save(tmp_path / "dict", arrays)
    nd.save(tmp_path / "list", [x])
    nd.save(tmp_path / "scalar", [x[0, 1]])
    subprocess.run([python, "-c", _MXNET_READS, tmp_path], check=True, timeout=120)
    expected = arrays | {"first": x, "scalar": x[0, 1], "bfloat16": x.T}
    seen = nd.load(tmp_path / "seen.npz")
    assert seen.keys() == expected.keys()
    for name, array in expected.items():
        assert_same(seen[name], nd.sparse.to_dense(array))


@pytest.mark.parametrize("dtype", [">f4", ">c16", ">i2", "<f8"])
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_numpys_byte_orders_layouts_and_versions(dtype, version):
    data = (np.arange(6).reshape(2, 3) * (1 + 2j if "c" in dtype else 1)).astype(dtype)
    for array in (data, np.asfortranarray(data), data[1, 1, ...], data[:0]):
        file = io.BytesIO()
        np.lib.format.write_array(file, array, version)
        assert_same(nd.decode(file.getvalue()), array.astype(array.dtype.newbyteorder("=")))


def test_a_boolean_is_true_whatever_its_nonzero_byte():
    x = loaded(saved(np.array([0, 2, 255], np.uint8).view(bool)))
    assert_same(x, [False, True, True])


def test_numpy_and_safetensors_agree_with_us(tmp_path):
    arrays = {"b": np.arange(6.0).reshape(2, 3).T, "a": np.arange(3, dtype=np.int8)}
    for compress in (False, True):
        nd.save(tmp_path / "x.npz", arrays, compress=compress)
        for file in (tmp_path / "x.npz", io.BytesIO(saved(arrays, "npz", compress=compress))):
            with np.load(file) as found:
                assert list(found) == ["b", "a"]
                assert_same(found["b"], arrays["b"])
    np.savez_compressed(tmp_path / "x.npz", **arrays)
    assert_same(nd.load(tmp_path / "x.npz")["b"], arrays["b"])
    nd.save(tmp_path / "x.safetensors", arrays)
    assert_same(safetensors.numpy.load_file(tmp_path / "x.safetensors")["b"], arrays["b"])
    theirs = safetensors.numpy.save({"a": arrays["a"]}, {"format": "pt"})
    assert_same(loaded(theirs)["a"], arrays["a"])


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_scipys_npz_is_a_sparse_array(format, tmp_path):
    matrix = scipy.sparse.random_array((5, 7), density=0.3, format=format, rng=0)
    scipy.sparse.save_npz(tmp_path / "x.npz", matrix)
    assert_same(nd.load(tmp_path / "x.npz"), matrix.toarray())


def test_mxnet_2s_sparse_members(tmp_path):
    parts = {"data": [[1.0, 2.0]], "indices": [1], "shape": [3, 2], "format": b"row_sparse"}
    np.savez(tmp_path / "x", **{f"w/{k}": v for k, v in parts.items()}, format=[7])
    found = nd.load(tmp_path / "x.npz")
    assert list(found) == ["w", "format"]
    assert_same(found["w"], [[0.0, 0], [1, 2], [0, 0]])


def test_the_oldest_nd4j_stream():
    fields = struct.pack(">5i", 2, 2, 3, 1, 2) + b"\0\5float\0\4real\0\4HEAP\0\0\0\6\0\5FLOAT"
    found = nd.decode(fields + np.arange(6, dtype=">f4").tobytes())
    assert found.tolist() == [[0, 2, 4], [1, 3, 5]]


def test_nd4j_text_keeps_every_float():
    x = np.array([0.0, -0.0, np.nan, np.inf, -np.inf, 5e-324, 0.1, 1.7976931348623157e308])
    assert_same(loaded(saved(x, "nd4j_text")), x)


def test_a_zip_of_something_else_is_named_as_such():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("data.pkl", b"\x80\x02.")
    with pytest.raises(nd.FormatError, match="neither npz nor a DL4J model"):
        loaded(file.getvalue())


ODD_MEMBERS = {
    "text": np.array([["a", "héllo", "c"], ["", "d", "e"]]).T,
    "format": np.array("csr"),
    "bytes": np.array([b"ab"]),
    "none": np.array([], "U3"),
    "days": np.array(["2020-01-01", "NaT"], ">M8[D]"),
    "records": np.array([(1, 2.5)], [("n", "i4"), ("x", "f8")]),
}


@pytest.mark.parametrize("mmap", [False, True])
def test_an_npz_gives_numpys_arrays_for_dtypes_that_ndfuse_lacks(mmap, tmp_path):
    np.savez(tmp_path / "x.npz", w=np.arange(3), **ODD_MEMBERS)
    found = nd.load(tmp_path / "x.npz", mmap=mmap)
    assert found.files == ["w", *ODD_MEMBERS]
    assert isinstance(found["w"], nd.NDArray)
    nd.save(tmp_path / "again.npz", found)
    with np.load(tmp_path / "again.npz") as again:
        for name, expected in ODD_MEMBERS.items():
            assert type(found[name]) is np.ndarray
            assert_same(found[name], expected)
            assert_same(again[name], expected)
    for format in ("safetensors", "mxnet", "djl_list"):
        with pytest.raises(TypeError, match="cannot hold <U5"):
            saved(found, format)
    for unsafe in (np.array([None]), np.ones(1, ml_dtypes.float8_e5m2)):
        with pytest.raises(TypeError, match="npz cannot hold"):
            saved({"x": unsafe}, "npz")


def test_the_field_names_of_records_may_be_in_any_script():
    records, file = np.array([(1,)], [("重さ", "i4")]), io.BytesIO()
    with pytest.warns(UserWarning, match="format 3.0"):
        np.savez(file, records=records)
    assert_same(loaded(file.getvalue())["records"], records)


@pytest.mark.parametrize("kind", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_float8_comes_as_ml_dtypes_has_it(kind):
    every = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, f"float8_{kind}"))
    data = safetensors.numpy.save({"q": every.reshape(16, 16), "w": np.ones(2)})
    found = loaded(data)
    assert_same(found["q"], every.reshape(16, 16))
    assert_same(found["w"], np.ones(2))
    assert saved(found, "safetensors") == data
    assert_same(nd.asarray(found["q"], nd.float32), every.reshape(16, 16).astype(np.float32))
    with pytest.raises(TypeError, match="widen it with"):
        nd.asarray(found["q"])


def test_a_member_that_cannot_be_given_is_named_in_a_warning():
    file = io.BytesIO()
    np.savez(file, meta={"step": 1}, w=np.arange(3))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("notes.json", "{}")
    with pytest.warns(UserWarning, match="left out") as caught:
        assert list(loaded(file.getvalue())) == ["w"]
    assert "'meta', as it is pickled objects" in str(caught[0].message)
    assert "'notes.json', as it is not an npy file" in str(caught[1].message)

    header = {
        "packed": {"dtype": "F4", "shape": [4], "data_offsets": [0, 2]},
        "w": {"dtype": "U8", "shape": [1], "data_offsets": [2, 3]},
    }
    text = json.dumps(header).encode()
    with pytest.warns(UserWarning, match="'packed', as it is of the dtype F4"):
        assert loaded(struct.pack("<Q", len(text)) + text + b"\0\0\7")["w"].tolist() == [7]


def test_a_list_keeps_the_place_of_a_member_that_it_cannot_hold():
    data = saved({"text": np.array(["a"]), "w": np.arange(3)}, "npz")
    with pytest.warns(UserWarning, match="decode: left out 'text'") as caught:
        assert nd.decode(data).shapes == [None, (3,)]
    assert caught[0].filename == __file__
    strings = b"\0\4NDAR\0\0\0\3\0\0\5DENSE\0\6STRING" + struct.pack(">3i", 0, 0, 1) + b"\0\1a"
    with pytest.warns(UserWarning, match="left out array 0, as it is an array of strings"):
        assert loaded(b"\0\0\0\2" + strings + nd.encode(nd.ones(2))).shapes == [None, (2,)]


def test_members_beside_a_sparse_array_or_a_model_are_not_lost():
    file = io.BytesIO()
    scipy.sparse.save_npz(file, scipy.sparse.eye_array(2, format="csr"))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.npy", saved(np.arange(2)))
    assert loaded(file.getvalue()).names == [None, "labels"]
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("coefficients.bin", saved(np.ones((1, 2)), "nd4j"))
        archive.writestr("normalizer.bin", b"means")
    with pytest.warns(UserWarning, match="left out 'normalizer.bin'"):
        assert list(loaded(file.getvalue())) == ["coefficients"]


def test_a_manager_loads_an_archive_that_has_strings():
    with nd.NDManager() as manager:
        found = manager.load(io.BytesIO(saved({"text": np.array(["a"]), "w": np.ones(1)}, "npz")))
        assert (found["text"].tolist(), found["w"].tolist()) == (["a"], [1])
