"""The kernel cache is private and bounded, and whatever is wrong with it is only a miss."""

import errno
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from fresh import forget_kernels, run
from lowerings import SSE2, runnable_targets
from systems import IS_WINDOWS, let_others_write, needs_limits

import ndfuse as nd
from ndfuse._backends.cpu import cache, jit, program
from ndfuse._basics import tuning

TOTAL = 300_000 * 299_999
WORK = "import ndfuse as nd; print(int((nd.arange(300_000.0) * 2).sum()))"


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Return a function that does some work with nothing loaded, and counts what is compiled."""
    compiled, original = [], jit.object_code
    monkeypatch.setattr(jit, "object_code", lambda *x: compiled.append(x) or original(*x))

    def count():
        forget_kernels()
        compiled.clear()
        assert (nd.arange(300_000.0) * 2).sum().item() == TOTAL
        return len(compiled)

    with nd.config(mode="auto", cache_dir=""):
        # The thread pool's own code is loaded only once.
        count()
        with nd.config(cache_dir=tmp_path):
            yield count
    forget_kernels()


def entries(directory):
    return sorted((directory / "kernels").iterdir())


DAMAGE = {
    "truncated": lambda file, _: file.write_bytes(file.read_bytes()[:-9]),
    "emptied": lambda file, _: file.write_bytes(b""),
    "zeroed": lambda file, _: file.write_bytes(bytes(file.stat().st_size)),
    "zeroed in part": lambda file, _: file.write_bytes(file.read_bytes()[:80].ljust(900, b"\0")),
    "swapped": lambda file, other: file.write_bytes(other),
    "writable by the group": lambda file, _: let_others_write(file, "group"),
    "writable by all": lambda file, _: let_others_write(file, "all"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_entry_is_compiled_again_and_mended(damage, compilations, tmp_path):
    assert (compilations(), compilations()) == (2, 0)
    files = entries(tmp_path)
    for file, other in zip(files, [x.read_bytes() for x in reversed(files)], strict=True):
        DAMAGE[damage](file, other)
    assert (compilations(), compilations()) == (2, 0)


def test_code_for_another_processor_is_not_loaded(compilations, monkeypatch):
    if SSE2 not in runnable_targets():
        pytest.skip("needs two targets that this processor can run")
    # These two have the same text, so only the key can tell them apart.
    for target in (
        SSE2,
        SSE2._replace(cpu="x86-64-v2"),
        SSE2._replace(features=frozenset({"sse3"})),
    ):
        monkeypatch.setattr(program, "target", lambda target=target: target)
        assert (compilations(), compilations()) == (2, 0)


@pytest.mark.parametrize("exposure", ["group", "all", "another owner"])
def test_a_directory_that_others_can_write_to_is_left_alone(
    exposure, compilations, tmp_path, monkeypatch
):
    compilations()
    before = [(file, file.stat().st_ino) for file in entries(tmp_path)]
    if exposure != "another owner":
        let_others_write(tmp_path / "kernels", exposure)
    elif IS_WINDOWS:
        monkeypatch.setattr("ndfuse._backends.cpu.windows_access._user", lambda: "another")
        # An administrator's files belong to the administrators as a group.
        monkeypatch.setattr("ndfuse._backends.cpu.windows_access._TRUSTED", frozenset())
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert compilations() == 2
    assert [(file, file.stat().st_ino) for file in entries(tmp_path)] == before
    assert "others can write" in cache.describe()


def test_a_directory_that_cannot_be_made_is_done_without(compilations, tmp_path):
    (tmp_path / "file").touch()
    with nd.config(cache_dir=tmp_path / "file" / "below"):
        assert (compilations(), compilations()) == (2, 2)


def test_an_unwritable_cache_is_still_read(compilations, tmp_path, monkeypatch):
    def refuse(*args, **keywords):
        raise OSError(errno.EROFS, "Read-only file system")

    compilations()
    entries(tmp_path)[0].unlink()
    # Permissions would not stop the superuser.
    monkeypatch.setattr(tempfile, "mkstemp", refuse)
    assert (compilations(), compilations()) == (1, 1)


@needs_limits
def test_a_full_disk_costs_only_time(tmp_path):
    full = "import resource, ndfuse; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "
    settings = {"NDFUSE_CACHE_DIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    assert run(full + WORK, **settings) == str(TOTAL)
    assert run(WORK, **settings) == str(TOTAL)


def test_an_entry_that_cannot_be_replaced_leaves_no_litter(tmp_path):
    (tmp_path / "kernels").mkdir(0o700)
    (tmp_path / "kernels" / "a.kernel").mkdir()
    with nd.config(cache_dir=tmp_path):
        cache.write("a", bytes(1000))
    assert [file.name for file in entries(tmp_path)] == ["a.kernel"]


def test_the_cache_is_private_and_has_a_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "DISK_CACHE_BYTES", 3500)
    with nd.config(cache_dir=tmp_path):
        for key in ("a", "b", "c", "d", "e", "00"):
            cache.write(key, bytes(1000))
    files = list((tmp_path / "kernels").iterdir())
    assert len(files) == 3
    assert IS_WINDOWS or not any(x.stat().st_mode & 0o077 for x in (tmp_path / "kernels", *files))


def test_eight_processes_share_a_cache(compilations, tmp_path):
    with ThreadPoolExecutor(8) as executor:
        results = executor.map(lambda _: run(WORK, NDFUSE_CACHE_DIR=str(tmp_path)), range(8))
    assert set(results) == {str(TOTAL)}
    assert (len(entries(tmp_path)), compilations()) == (3, 0)
