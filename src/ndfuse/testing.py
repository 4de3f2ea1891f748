"""`numpy.testing`, for ndfuse's arrays too.

Most of its functions take any array, and are here as they are. The two below take anything that is
not NumPy's own array for a single value, so they are given NumPy's.
"""

from typing import Any

import numpy as np
import numpy.testing
from numpy.testing import *  # noqa: F403

from ndfuse._array.ndarray import NDArray
from ndfuse._sparse.array import SparseArray


def _for_numpy(x: Any) -> Any:
    if isinstance(x, NDArray):
        return np.array(x)
    if isinstance(x, SparseArray):
        return x.numpy()
    if isinstance(x, dict):
        return {key: _for_numpy(item) for key, item in x.items()}
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)(map(_for_numpy, x))
    return x


def assert_equal(actual: Any, desired: Any, *args: Any, **options: Any) -> None:  # type: ignore[no-redef]
    """Raise `AssertionError` unless two arrays, or lists, tuples or dicts of them, are equal.

    >>> nd.testing.assert_equal({"w": nd.asarray([1.0, nd.nan])}, {"w": [1.0, nd.nan]})
    """
    __tracebackhide__ = True
    numpy.testing.assert_equal(_for_numpy(actual), _for_numpy(desired), *args, **options)


def assert_almost_equal(actual: Any, desired: Any, *args: Any, **options: Any) -> None:  # type: ignore[no-redef]
    """Raise `AssertionError` unless two arrays agree to `decimal` places, by default 7.

    >>> nd.testing.assert_almost_equal(nd.ones(2) / 3, nd.full(2, 0.333), decimal=3)
    """
    __tracebackhide__ = True
    numpy.testing.assert_almost_equal(_for_numpy(actual), _for_numpy(desired), *args, **options)
