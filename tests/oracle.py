"""Running one program on NumPy and on ndfuse, and comparing what comes out."""

import numpy as np

import ndfuse as nd


def sample(shape, dtype=np.float64, seed=0):
    """Return seeded data with some zeros and ties."""
    generator = np.random.default_rng(seed)
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":
        return generator.integers(-9 * (dtype.kind == "i"), 9, shape).astype(dtype)
    data = np.asarray(generator.normal(size=shape).round(2))
    if dtype.kind == "c":
        data = data + 1j * generator.normal(size=shape).round(2)
    return np.asarray(data).astype(dtype)


def _moving_strides(x):
    return [stride for stride, extent in zip(x.strides, x.shape, strict=True) if extent > 1]


def assert_same(found, expected, tolerance=0.0, layout=False):
    if isinstance(expected, tuple | list):
        assert len(found) == len(expected)
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other, tolerance, layout)
        return
    expected = np.asarray(expected)
    assert type(found) is nd.NDArray
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if layout and expected.size:
        assert _moving_strides(found) == _moving_strides(expected)
    values = found.numpy()
    if expected.dtype.name == "bfloat16":
        values, expected = values.astype(np.float32), expected.astype(np.float32)
    if tolerance:
        scale = float(np.abs(expected).max(initial=0, where=np.isfinite(expected)))
        np.testing.assert_allclose(values, expected, rtol=tolerance, atol=tolerance * scale)
    else:
        np.testing.assert_array_equal(values, expected)


def check(program, *inputs, tolerance=0.0, layout=False):
    """Assert that `program(xp, *arrays)` gives the same on both, and changes no input."""
    arrays = [nd.asarray(data) for data in inputs]
    assert_same(program(nd, *arrays), program(np, *inputs), tolerance, layout)
    assert_same(arrays, inputs)
