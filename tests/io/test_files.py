"""Choosing formats, file objects, memory maps, atomic saves and damaged files."""

import errno
import gzip
import io
import os
import pickle
import signal
import struct
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import samples
from samples import assert_same, loaded, saved
from systems import IS_WINDOWS

import ndfuse as nd
from ndfuse._io import files, storage

X = np.arange(12.0).reshape(3, 4)
linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and /proc")


def _format_of(path):
    with storage.reading(path, None, "skip") as source:
        return files.read(source)[0].name


def _python(code, *arguments):
    command = [sys.executable, "-c", f"import sys, numpy as np, ndfuse as nd\n{code}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("name", "arrays", "format"),
    [
        ("x", X, "npy"),
        ("x", X.tolist(), "npy"),
        ("x.v2", [X], "mxnet"),
        ("x", {"a": X}, "mxnet"),
        ("x", nd.sparse.to_sparse(X), "mxnet"),
        ("x.params", X, "mxnet"),
        ("x.NPZ", X, "npz"),
        ("x.ndarray", X, "djl"),
        ("x.ndlist", X, "djl_list"),
        ("x.bin", X, "nd4j"),
        ("x.txt", X, "nd4j_text"),
        ("x.tsv", X, "tsv"),
        ("x.csv", X, "csv"),
        ("x.safetensors", [X], "safetensors"),
    ],
)
def test_the_suffix_picks_the_format_and_the_bytes_reveal_it(name, arrays, format, tmp_path):
    nd.save(tmp_path / name, arrays)
    assert os.listdir(tmp_path) == [name]
    assert _format_of((tmp_path / name).rename(tmp_path / "misleading.npz")) == format


def test_a_plain_list_has_positions_and_an_ndlist_has_names():
    x = nd.asarray(X)
    x.name = "w"
    assert loaded(saved([x, x])).names == [None, None]
    assert list(loaded(saved(nd.NDList(x)))) == ["w"]
    assert list(loaded(saved([x, x], "npz"))) == ["arr_0", "arr_1"]
    assert loaded(saved({}, "npz")) == loaded(saved({}, "safetensors")) == {}


def test_misuse_is_explained(tmp_path):
    for call, error, message in [
        (lambda: nd.save(X, tmp_path / "x"), TypeError, "save: needs"),
        (lambda: nd.save(tmp_path / "x.pkl", X), ValueError, "cannot write .pkl"),
        (lambda: nd.save(tmp_path / "x", X, compress=True), ValueError, "compress is for npz"),
        (lambda: nd.save(tmp_path / "no" / "x", X), FileNotFoundError, r"no[/\\]+x'"),
        (lambda: nd.save(f"{tmp_path}/x/", X), OSError, "x/'"),
        (
            lambda: nd.save(tmp_path, X),
            PermissionError if IS_WINDOWS else IsADirectoryError,
            tmp_path.name,
        ),
        (lambda: nd.save(io.StringIO(), X), TypeError, "binary mode"),
        (lambda: nd.load(saved(X)), TypeError, "nd.decode takes bytes"),
        (lambda: nd.load("x", storage_options={"a": 1}), ValueError, "needs a URL"),
        (lambda: loaded(saved(X), columns=[0]), ValueError, "columns is for csv"),
        (lambda: loaded(saved(X), "mxnet"), nd.FormatError, "signature"),
        (lambda: loaded(b""), nd.FormatError, "empty"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not os.listdir(tmp_path)


def test_file_objects_of_every_kind(tmp_path):
    data = saved({"w": X}, "npz")
    shifted = io.BytesIO(b"prefix" + data)
    shifted.seek(6)
    assert_same(nd.load(shifted)["w"], X)
    assert not shifted.closed
    with gzip.open(tmp_path / "x.npy.gz", "wb") as file:
        nd.save(file, X)
    with gzip.open(tmp_path / "x.npy.gz") as file:
        assert_same(nd.load(file), X)

    class Trickle(io.BytesIO):
        def read(self, size=-1):
            return super().read(min(size, 3))

        def write(self, data):
            return super().write(data[:3])

    trickle = Trickle()
    nd.save(trickle, [X])
    trickle.seek(0)
    assert_same(nd.load(trickle)[0], X)


@linux
def test_a_named_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=nd.save, args=(tmp_path / "pipe", {"w": X}, "safetensors"))
    writer.start()
    assert_same(nd.load(tmp_path / "pipe")["w"], X)
    writer.join()
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("format", ["npy", "npz", "safetensors", "mxnet", "djl_list"])
def test_a_map_is_read_only_and_follows_the_file(format, mode, tmp_path):
    data = np.arange(40001.0)
    path = tmp_path / "x"
    nd.save(path, data if format == "npy" else {"odd": np.ones(3, np.int8), "w": data}, format)
    found = nd.load(path, mmap=True)
    x = found if format == "npy" else found["w"]
    assert (x.sum().item(), (x @ x).item()) == (data.sum(), data @ data)
    doubled = x * 2
    with open(path, "r+b") as file:
        file.seek(path.read_bytes().index(data[:3].tobytes()))
        file.write(np.float64(7).tobytes())
    assert x[0].item() == 7
    assert_same(doubled, data * 2)
    with pytest.raises(ValueError, match="read-only"):
        x[0] = 1
    rest = x[1:].copy()
    if IS_WINDOWS:
        with pytest.raises(PermissionError, match="cannot replace a file that is open or mapped"):
            nd.save(path, rest, "npy")
        assert list(tmp_path.iterdir()) == [path]
        nd.evaluate(rest)
        del found, x
    nd.save(path, rest if IS_WINDOWS else x[1:], "npy")
    assert_same(rest if IS_WINDOWS else x[1:], nd.load(path))


def test_what_cannot_be_mapped_says_why(tmp_path):
    for name, options, reason in [
        ("x.npz", {"compress": True}, "compressed"),
        ("x.bin", {}, "byte order"),
        ("x.csv", {}, "text"),
    ]:
        nd.save(tmp_path / name, X, **options)
        with pytest.raises(ValueError, match=reason):
            nd.load(tmp_path / name, mmap=True)


@pytest.mark.parametrize("format", ["npy", "nd4j"])
def test_a_file_of_several_blocks_gives_a_writable_array(format, tmp_path):
    data = np.arange(2_200_003)
    nd.save(tmp_path / "x", data, format)
    with nd.config(threads=3):
        x = nd.load(tmp_path / "x")
    x += 1
    assert_same(x, data + 1)


_PEAKS = """
import pathlib, re
def resident(key):
    return int(re.search(key + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
import safetensors
from ndfuse._memory import pool
nd.decode(nd.encode(nd.ones(1)))
before = resident("VmRSS")
for path in sys.argv[1:]:
    nd.load(path)
    pool.trim()
print((resident("VmHWM") - before) * 1024)
"""


@linux
def test_loading_needs_little_more_memory_than_the_data(tmp_path):
    data = np.zeros(12_000_000)
    paths = [tmp_path / f"x.{suffix}" for suffix in ("npy", "npz", "safetensors", "params", "bin")]
    for path in paths:
        nd.save(path, data)
    assert int(_python(_PEAKS, *paths).stdout) < 1.1 * data.nbytes
    for path in paths:
        path.unlink()


_FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
for path in sys.argv[1:]:
    try:
        nd.save(path, np.ones(100_000))
    except OSError as error:
        print(error.errno, error.filename)
"""


@linux
def test_running_out_of_room_leaves_the_old_file(tmp_path):
    paths = [tmp_path / f"x.{suffix}" for suffix in ("csv", "npy", "npz", "params", "safetensors")]
    for path in paths:
        path.write_bytes(b"old")
    result = _python(_FULL_DISK, *paths)
    assert result.stdout.splitlines() == [f"{errno.EFBIG} {path}" for path in paths]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == dict.fromkeys(paths, b"old")


_KILLED = """
import os, signal
from ndfuse._io import files, formats
entries = [files.Entry(None, np.ones(1_000_000))]
die = lambda _: os.kill(os.getpid(), signal.SIGKILL)
files.write(sys.argv[1], entries, formats.FORMATS["mxnet"], progress=die)
"""


@linux
def test_a_kill_in_mid_write_leaves_the_old_file(tmp_path):
    nd.save(tmp_path / "x.params", X)
    assert _python(_KILLED, tmp_path / "x.params").returncode == -signal.SIGKILL
    assert_same(nd.load(tmp_path / "x.params")[0], X)


@linux
@pytest.mark.parametrize("name", ["x.npy", "x.safetensors"])
def test_links_and_permissions_outlast_a_save(name, tmp_path):
    target, link, ordinary = tmp_path / name, tmp_path / f"link-{name}", tmp_path / "ordinary"
    ordinary.touch()
    nd.save(target, X)
    assert target.stat().st_mode == ordinary.stat().st_mode
    target.chmod(0o640)
    link.symlink_to(target)
    nd.save(link, X + 1)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o640
    assert target.read_bytes() == saved(X + 1, target.suffix[1:])


class _Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was run",)


def test_no_pickle_is_run():
    as_npy, as_npz = io.BytesIO(), io.BytesIO()
    np.save(as_npy, np.array([_Trap()]))
    np.savez(as_npz, x=np.array([_Trap()]))
    for data in (as_npy.getvalue(), as_npz.getvalue(), pickle.dumps(_Trap())):
        with pytest.raises(nd.FormatError, match="pickle"):
            loaded(data)


def test_an_error_names_the_file_the_offset_and_the_cause(tmp_path):
    data = saved([X])
    (tmp_path / "huge").write_bytes(data.replace(struct.pack("<q", 4), struct.pack("<q", 2**50)))
    with pytest.raises(nd.FormatError, match="but only 104 remain") as caught:
        nd.load(tmp_path / "huge")
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, ValueError)
    assert (error.file, error.offset) == (str(tmp_path / "huge"), 64)


def test_a_zip_member_cannot_claim_more_than_it_could_hold():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", saved(X))
        archive.infolist()[0].file_size = 2**40
    with pytest.raises(nd.FormatError, match="claims 1,099,511,627,776 bytes"):
        loaded(file.getvalue())


def test_a_changed_byte_in_an_npz_fails_its_checksum():
    with pytest.raises(nd.FormatError, match="CRC"):
        loaded(saved(X, "npz").replace(X[2].tobytes(), X[1].tobytes()))


@pytest.mark.parametrize(
    "format", ["mxnet", "djl", "djl_list", "nd4j", "nd4j_text", "npy", "npz", "safetensors"]
)
def test_every_cut_and_any_surplus_is_seen(format):
    data = saved({"s": nd.sparse.to_sparse(X), "x": X} if format == "mxnet" else X, format).rstrip()
    for length in range(2, len(data)):
        with pytest.raises(nd.FormatError):
            loaded(data[:length])
    if format != "npz":
        with pytest.raises(nd.FormatError):
            loaded(data + b"more")


@samples.needed
@pytest.mark.parametrize(
    "path", sorted(samples.FOLDER.glob("djl/*.params")), ids=lambda path: path.name
)
def test_a_djl_model_can_be_cut_unseen_only_between_records(path):
    data, whole = path.read_bytes(), nd.load(path)
    ends = {data.index(x.numpy().tobytes()) + x.nbytes for x in whole}
    for length in range(len(data)):
        try:
            loaded(data[:length])
        except nd.FormatError:
            assert length not in ends
        else:
            # A whole block can also end after its shapes, or after the version byte 1.
            assert length in ends or data[:length].endswith((b"\0?", b"\1"))
    second = data.index(b"\0P\1\0\4bias")
    with pytest.raises(nd.FormatError, match="outside any parameter"):
        loaded(data[:second] + b"\0Q" + data[second + 2 :])


@linux
def test_fuzzed_files_load_or_raise_format_errors_under_a_memory_cap():
    script = Path(__file__).parents[1] / "fuzz_files.py"
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr[-3000:]


@linux
def test_a_pipe_that_does_not_wait_is_an_error_and_not_a_cut_file():
    ends = os.pipe2(os.O_NONBLOCK)
    with open(ends[0], "rb"), open(ends[1], "wb", 0) as pipe, pytest.raises(BlockingIOError):
        nd.save(pipe, np.zeros(1_000_000))
