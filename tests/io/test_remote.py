"""Saving and loading by URL, against real servers."""

import functools
import gc
import http.server
import json
import sys
import threading

import fsspec
import numpy as np
import pytest
import servers
from samples import assert_same, saved

import ndfuse as nd
from ndfuse.cli import main

# One worker starts each server once.
pytestmark = pytest.mark.xdist_group("servers")


@pytest.fixture(scope="module", params=["s3", "hdfs", "webhdfs", "sftp", "ftp"])
def server(request, tmp_path_factory):
    with getattr(servers, request.param)(tmp_path_factory.mktemp(request.param)) as found:
        yield found
    # A client of HDFS that is collected in the child of a later test's fork would block it.
    gc.collect()


@pytest.fixture
def remote(server, request):
    """A new folder's URL, its storage options and its file system."""
    root, options = server
    system, _ = fsspec.url_to_fs(root, skip_instance_cache=True, **options)
    if root.startswith("ftp") and not system.exists(f"/{request.function.__name__}"):
        # This client alone makes no folders as it writes.
        system.mkdir(f"/{request.function.__name__}")
    return f"{root}/{request.function.__name__}", options, system


def _names(system, folder):
    system.invalidate_cache()
    return sorted(
        path.rpartition("/")[2] for path in system.ls(system._strip_protocol(folder), detail=False)
    )


def test_every_format_comes_back(remote):
    folder, options, _ = remote
    x = np.random.default_rng(0).normal(size=(50, 7))
    for suffix in ("params", "ndlist", "npz", "safetensors"):
        url = f"{folder}/model [1].{suffix}"
        nd.save(url, {"w": x, "b": x[0]}, storage_options=options)
        found = nd.load(url, storage_options=options)
        assert_same(found["w"], x)
        assert_same(found["b"], x[0])
    for suffix in ("npy", "ndarray", "bin", "txt", "csv"):
        nd.save(f"{folder}/x.{suffix}", x, storage_options=options)
        assert_same(nd.load(f"{folder}/x.{suffix}", storage_options=options), x)


@pytest.mark.parametrize("server", ["hdfs"], indirect=True)
@pytest.mark.parametrize("chain", ["", "simplecache::"])
def test_no_hdfs_client_is_left_for_a_fork_to_drop(remote, chain):
    folder, options, system = remote
    folder = chain + folder
    nd.save(f"{folder}/x.npy", np.arange(3), storage_options=options)
    assert nd.load(f"{folder}/x.npy", storage_options=options).tolist() == [0, 1, 2]
    assert not type(system)._cache


def test_a_large_file_replaces_a_small_one(remote):
    folder, options, system = remote
    for x in (np.arange(3), np.arange(2_500_001)):
        nd.save(f"{folder}/x.npy", x, storage_options=options)
        assert_same(nd.load(f"{folder}/x.npy", storage_options=options), x)
    assert _names(system, folder) == ["x.npy"]


def test_a_file_of_the_same_size_is_replaced_through_a_cache_too(remote, tmp_path):
    folder, options, system = remote
    protocol = folder.partition(":")[0]
    for cache in ("", "simplecache", "filecache"):
        url = f"{cache}::{folder}/x.npy".removeprefix("::")
        given = {protocol: options, cache: {"cache_storage": str(tmp_path / cache)}}
        for x in (np.arange(3), np.arange(3) + 1):
            nd.save(url, x, storage_options=given if cache else options)
            assert_same(nd.load(url, storage_options=given if cache else options), x)
    assert _names(system, folder) == ["x.npy"]


@pytest.mark.parametrize("name", ["x#2.npy", "x?.npy", "x;2.npy"])
def test_a_name_that_a_client_would_cut_never_reaches_another_file(remote, name):
    folder, options, _ = remote
    nd.save(f"{folder}/x", np.arange(3), storage_options=options)
    try:
        nd.save(f"{folder}/{name}", np.arange(4), storage_options=options)
    except ValueError as error:
        assert "path without" in str(error)
    else:
        assert_same(nd.load(f"{folder}/{name}", storage_options=options), np.arange(4))
    assert_same(nd.load(f"{folder}/x", storage_options=options), np.arange(3))


def test_a_failed_upload_leaves_the_old_object_and_no_other(remote, monkeypatch):
    folder, options, system = remote
    nd.save(f"{folder}/x.npy", np.arange(3), storage_options=options)
    put_file = system.put_file

    def fail(*args):
        raise ConnectionError("cut off")

    def cut_off(local, path):
        # The real client runs, and fails once it has sent its first part.
        callback = fsspec.callbacks.Callback()
        callback.relative_update = fail
        put_file(local, path, callback=callback, chunksize=5 << 20)
        # SFTP's client calls no callback.
        fail()

    monkeypatch.setattr(system, "put_file", cut_off)
    resolve = fsspec.url_to_fs
    monkeypatch.setattr(
        fsspec, "url_to_fs", lambda url, **given: (system, resolve(url, **given)[1])
    )
    for name in ("x.npy", "new.npy"):
        with pytest.raises(ConnectionError, match="cut off"):
            nd.save(f"{folder}/{name}", np.zeros(2_000_000), storage_options=options)
    assert _names(system, folder) == ["x.npy"]
    assert_same(nd.load(f"{folder}/x.npy", storage_options=options), np.arange(3))


def test_errors_name_the_url(remote):
    folder, options, system = remote
    nd.save(f"{folder}/cut.params", nd.ones(1), storage_options=options)
    system.pipe_file(f"{folder}/cut.params", saved([nd.ones(100)])[:200])
    shown = folder.replace("test:test@", "")
    with pytest.raises(nd.FormatError, match=f"{shown}/cut.params, offset 56"):
        nd.load(f"{folder}/cut.params", storage_options=options)
    with pytest.raises(FileNotFoundError):
        nd.load(f"{folder}/absent", storage_options=options)
    with pytest.raises(ValueError, match="needs the path of a local file"):
        nd.load(f"{folder}/cut.params", mmap=True, storage_options=options)


def test_the_commands_take_urls(remote, tmp_path, capsys):
    folder, options, _ = remote
    flags = [f"--storage-option={key}={json.dumps(value)}" for key, value in options.items()]
    nd.save(tmp_path / "x.params", {"w": nd.ones((2, 3))})
    command = ["convert", str(tmp_path / "x.params"), f"{folder}/x.safetensors", *flags]
    assert [main(command), main(command)] == [0, 2]
    capsys.readouterr()
    assert main(["info", f"{folder}/x.safetensors", "--json", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["arrays"][0]["shape"] == [2, 3]


@pytest.mark.parametrize(("extra", "module"), [("s3", "s3fs"), ("hdfs", "hdfs_native")])
def test_a_missing_extra_says_what_to_install(extra, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    for action in (nd.load, lambda url: nd.save(url, nd.ones(1))):
        with pytest.raises(ImportError, match=rf"pip install 'ndfuse\[{extra}\]'"):
            action(f"{extra}://127.0.0.1/x")


def test_a_web_server_that_has_no_ranges(tmp_path):
    pytest.importorskip("aiohttp")
    nd.save(tmp_path / "x.npz", {"w": np.arange(5)})
    (tmp_path / "bad").write_bytes(b"\1\2\3")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer((servers.HOST, 0), handler) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,)).start()
        try:
            root = f"http://{servers.HOST}:{web.server_port}"
            assert_same(nd.load(f"{root}/x.npz")["w"], np.arange(5))
            with pytest.raises(nd.FormatError) as caught:
                nd.load(f"{root}/bad?signature=private")
            assert caught.value.file == f"{root}/bad"
            with pytest.raises(ValueError, match="can be written to"):
                nd.save(f"{root}/x.npy", np.arange(3))
        finally:
            web.shutdown()


def test_file_and_memory_urls(tmp_path):
    for url in ((tmp_path / "x.npy").as_uri(), "memory://folder/x.npy"):
        nd.save(url, np.arange(3))
        assert_same(nd.load(url), np.arange(3))
    assert_same(np.load(tmp_path / "x.npy"), np.arange(3))
