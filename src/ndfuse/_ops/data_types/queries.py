"""NumPy's queries about arrays and dtypes. None of them evaluates an array."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndfuse._basics.axes import Axes, listed_axes
from ndfuse._basics.dtypes import is_bfloat16
from ndfuse._basics.layout import Shape
from ndfuse._core import handle
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.handle import is_number

# ndfuse uses NumPy's dtypes, so NumPy's dtype class and abstract scalar types are re-exported.
dtype = np.dtype
generic = np.generic
number = np.number
integer = np.integer
signedinteger = np.signedinteger
unsignedinteger = np.unsignedinteger
inexact = np.inexact
floating = np.floating
complexfloating = np.complexfloating


def shape(x: Operand, /) -> Shape:
    """Return the extent of each axis.

    >>> nd.shape([[1, 2, 3]])
    (1, 3)
    """
    return tuple(x.shape) if hasattr(x, "shape") else as_array(x, "shape").shape


def ndim(x: Operand, /) -> int:
    """Return how many axes `x` has.

    >>> nd.ndim(3.0), nd.ndim([[1]])
    (0, 2)
    """
    return len(shape(x))


def size(x: Operand, /, axis: Axes = None) -> int:
    """Return how many elements there are along `axis`, or in all.

    >>> nd.size([[1, 2, 3], [4, 5, 6]]), nd.size([[1, 2, 3]], 1)
    (6, 3)
    """
    extents = shape(x)
    return math.prod(extents[n] for n in listed_axes(axis, len(extents), "size"))


def isscalar(x: object, /) -> bool:
    """Return whether `x` is a scalar, or a 0-d result for which NumPy would return a scalar.

    >>> nd.isscalar(2.0), nd.isscalar(nd.ones(3).sum()), nd.isscalar(nd.ones(()))
    (True, True, False)
    """
    return is_number(x) if isinstance(x, handle.Array) else np.isscalar(x)


def issubdtype(given: Any, family: Any, /) -> bool:
    """Return whether a dtype is, or belongs to, `family`. bfloat16 is among the `floating`.

    >>> nd.issubdtype(nd.int8, nd.integer), nd.issubdtype(nd.int8, nd.floating)
    (True, False)
    """
    if isinstance(given, np.dtype) and is_bfloat16(given) and family in (floating, inexact, number):
        return True
    return bool(np.issubdtype(given, family))


def iscomplexobj(x: Any, /) -> bool:
    """Return whether the dtype of `x` is complex, whatever its elements are.

    >>> nd.iscomplexobj(nd.asarray([1 + 0j])), nd.iscomplexobj(1.0)
    (True, False)
    """
    return x.dtype.kind == "c" if isinstance(x, handle.Array) else bool(np.iscomplexobj(x))


def isrealobj(x: Any, /) -> bool:
    """Return the opposite of `iscomplexobj`.

    >>> nd.isrealobj([1, 2])
    True
    """
    return not iscomplexobj(x)
