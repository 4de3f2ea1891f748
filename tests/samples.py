"""Real files with their true values, which are kept beside the repository, and small helpers."""

import io
from pathlib import Path

import numpy as np
import pytest

import ndfuse as nd

FOLDER = Path(__file__).parents[2] / "shared" / "formats"
PATHS = sorted(
    path.with_name(path.name.removesuffix(".expected.npz"))
    for path in FOLDER.glob("*/*.expected.npz")
)

needed = pytest.mark.skipif(not PATHS, reason="the sample files are not in ../shared/formats")


def saved(arrays, format=None, **options):
    file = io.BytesIO()
    nd.save(file, arrays, format, **options)
    return file.getvalue()


def loaded(data, format=None, **options):
    return nd.load(io.BytesIO(data), format, **options)


def assert_same(found, expected):
    """Check the dtype, the shape and every bit."""
    found = np.asarray(found.to_dense() if isinstance(found, nd.sparse.SparseArray) else found)
    expected = np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()
