"""Shared by the tests and by the examples in docstrings and docs."""

import numpy as np
import pytest

import ndfuse as nd


@pytest.fixture(autouse=True)
def _example_names(doctest_namespace):
    doctest_namespace.update(nd=nd, np=np)


@pytest.fixture(scope="session", autouse=True)
def _kernel_cache(request):
    """Keep the tests' kernels out of the user's own cache, and between runs."""
    with nd.config(cache_dir=request.config.rootpath / ".pytest_cache" / "ndfuse"):
        yield


@pytest.fixture(params=["eager", "auto", "compiled"])
def mode(request):
    """Run the test in each of the three modes."""
    with nd.config(mode=request.param):
        yield request.param
