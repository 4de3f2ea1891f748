"""Saving to file systems that behave as fsspec's various clients do, and that fail at any step."""

import itertools

import fsspec
import numpy as np
import pytest
from samples import saved

import ndfuse as nd

PATH = "/folder/x.npy"
OLD, NEW = saved(np.arange(3)), saved(np.arange(3) + 1)


class Copying(fsspec.AbstractFileSystem):
    """Has no `mv` of its own. The change numbered `failing` goes wrong in the way `fault` says."""

    protocol = "fake"
    root_marker = "/"

    def __init__(self, files, failing=None, fault=None):
        super().__init__()
        self.files, self.failing, self.fault = files, failing, fault
        self.changes = 0

    def _change(self, whole, half):
        self.changes += 1
        is_failing = self.changes == self.failing
        if not is_failing or self.fault == "reply lost":
            whole()
        elif self.fault in ("half done", "half done quietly"):
            half()
        if is_failing and self.fault not in ("ignored", "half done quietly"):
            raise ConnectionError("cut off")

    def _write(self, path, data):
        update = self.files.update
        self._change(lambda: update({path: data}), lambda: update({path: data[:9]}))

    def _rename(self, old, new):
        files = self.files
        self._change(lambda: files.update({new: files.pop(old)}), lambda: files.pop(new, None))

    def info(self, path, **options):
        if self.fault == "connection lost" and self.changes >= self.failing:
            raise ConnectionError("cut off")
        if path not in self.files:
            raise FileNotFoundError(path)
        return {"name": path, "size": len(self.files[path]), "type": "file"}

    def put_file(self, local, path):
        with open(local, "rb") as file:
            self._write(path, file.read())

    def cp_file(self, source, target):
        self._write(target, self.files[source])

    def _rm(self, path):
        self._change(lambda: self.files.pop(path, None), lambda: None)


class Replacing(Copying):
    """As SFTP's client is: it replaces a file, and takes no keywords."""

    def mv(self, old, new):
        self._rename(old, new)


class Refusing(Copying):
    """As the clients of SMB and Databricks are."""

    def mv(self, old, new):
        if new in self.files:
            raise FileExistsError(new)
        self._rename(old, new)


class Ignoring(Copying):
    """As the clients of WebHDFS and Jupyter are."""

    def mv(self, old, new, **options):
        if new not in self.files:
            self._rename(old, new)


def _save(system, monkeypatch):
    monkeypatch.setattr(fsspec, "get_filesystem_class", lambda protocol: type(system))
    monkeypatch.setattr(fsspec, "url_to_fs", lambda url: (system, PATH))
    nd.save(f"fake://{PATH}", np.arange(3) + 1)


KINDS = [Copying, Replacing, Refusing, Ignoring]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("files", [{}, {PATH: OLD}], ids=["new", "existing"])
def test_a_save_leaves_only_the_new_file(kind, files, monkeypatch):
    system = kind(dict(files), skip_instance_cache=True)
    _save(system, monkeypatch)
    assert system.files == {PATH: NEW}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "fault",
    ["refused", "ignored", "half done", "half done quietly", "reply lost", "connection lost"],
)
def test_whichever_step_fails_the_path_has_a_whole_file(kind, fault, monkeypatch):
    for before, failing in itertools.product(({}, {PATH: OLD}), range(1, 8)):
        system = kind(dict(before), failing, fault, skip_instance_cache=True)
        try:
            _save(system, monkeypatch)
        except OSError as error:
            notes = "".join(getattr(error, "__notes__", ()))
            named = [data for path, data in system.files.items() if path in notes]
            if not before:
                assert system.files.get(PATH) in (None, NEW)
            elif fault in ("refused", "ignored"):
                assert OLD in (system.files.get(PATH), *named)
                assert PATH in system.files
            else:
                # If the path could not be put right, the error says where a whole file is.
                assert {OLD, NEW} & {system.files.get(PATH), *named}, failing
        else:
            assert system.files[PATH] == NEW


def test_an_object_store_that_drops_an_upload_is_found_out(monkeypatch):
    monkeypatch.setattr(fsspec.filesystem("memory"), "put_file", lambda *paths: None)
    with pytest.raises(OSError, match="is missing"):
        nd.save("memory://dropped.npy", np.arange(3))


def test_a_file_system_inside_another(tmp_path):
    options = {"fo": str(tmp_path), "target_protocol": "file"}
    for x in (np.arange(3), np.arange(4)):
        nd.save("dir://x.npy", x, storage_options=options)
        assert np.load(tmp_path / "x.npy").tolist() == x.tolist()
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        nd.save("dir://folder", x, storage_options=options)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["folder", "x.npy"]
