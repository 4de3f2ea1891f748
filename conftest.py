"""Shared by the tests and by the examples in docstrings and docs."""

import contextlib
import os

import numpy as np
import pytest

import ndfuse as nd
from ndfuse._ir.builder import Builder
from ndfuse._ir.verify import verify

# Plots need no screen.
os.environ["MPLBACKEND"] = "agg"


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cpu", "gpu", "emulated"],
        default="cpu",
        help="the default device of every test; 'emulated' is a GPU that runs on the processor",
    )
    parser.addoption(
        "--results",
        metavar="FILE",
        help="add each test's outcome to FILE at once, with the details of a failure",
    )


class Results:
    """A record that survives a run that is killed, where pytest's own comes only at the end."""

    def __init__(self, path):
        self._path = path

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            details = f"{report.longreprtext}\n" if report.failed else ""
            with open(self._path, "a", encoding="utf-8") as file:
                file.write(f"{report.outcome} {report.nodeid}\n{details}")


def pytest_configure(config):
    if (path := config.getoption("results")) and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Results(config.invocation_params.dir / path))


def pytest_ignore_collect(collection_path):
    """Looking for doctests imports a module, and this one imports only on Windows."""
    return collection_path.name == "windows_access.py" or None


def pytest_collection_modifyitems(config, items):
    if config.getoption("device") == "cpu":
        return
    from cuda_emulator.exemptions import is_cpu_only

    dropped = {item for item in items if is_cpu_only(item)}
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


@pytest.fixture(scope="session", autouse=True)
def _default_device(request):
    choice = request.config.getoption("device")
    with contextlib.ExitStack() as stack:
        if choice == "emulated":
            from cuda_emulator import emulated

            stack.enter_context(emulated())
        if choice != "cpu":
            stack.enter_context(nd.config(default_device=nd.gpu()))
            nd.empty(1)
        yield


@pytest.fixture(autouse=True)
def _example_names(doctest_namespace):
    doctest_namespace.update(nd=nd, np=np)


@pytest.fixture(scope="session", autouse=True)
def _kernel_cache(request):
    """Keep the tests' kernels out of the user's own cache, and between runs."""
    with nd.config(cache_dir=request.config.rootpath / ".pytest_cache" / "ndfuse"):
        yield


@pytest.fixture(scope="session", autouse=True)
def _verified_loops():
    """Run the verifier on every function of the loop IR that a test builds."""
    finish = Builder.finish

    def verified(*args, **keywords):
        verify(function := finish(*args, **keywords))
        return function

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Builder, "finish", verified)
        yield


@pytest.fixture(params=["eager", "auto", "compiled"])
def mode(request):
    """Run the test in each of the three modes."""
    with nd.config(mode=request.param):
        yield request.param


@pytest.fixture(scope="module")
def with_gpu():
    """Make a GPU the default device for a file's tests: a real one, or else an emulated one."""
    from cuda_emulator import emulated

    emulation = contextlib.nullcontext() if nd.num_gpus() else emulated()
    with emulation, nd.config(default_device=nd.gpu()):
        yield
