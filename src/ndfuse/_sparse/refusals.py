"""The members of `NDArray` that a sparse array cannot have. Each says why, and what to do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

_WRITES = "a sparse array's elements cannot be assigned to; build a new one, or use addi or muli"
_FILLS = "its result has a value in place of nearly every zero; call to_dense() first"
_ORDERS = "it needs a place for every zero; use sort(), or call to_dense() first"
_RUNS = "a running total is carried along every place, stored or not; call to_dense() first"
_MEMORY = "a sparse array has no strided memory; use its data, or call to_dense() first"
_GRADIENTS = (
    "a sparse array cannot hold a gradient; attach one to the dense values that it is built from"
)


def _method(name: str, reason: str) -> Callable[..., NoReturn]:
    def method(*args: Any, **options: Any) -> NoReturn:
        raise TypeError(f"{name}: {reason}")

    method.__name__, method.__doc__ = name, f"Raise `TypeError`: {reason}."
    return method


def _attribute(name: str, reason: str) -> property:
    def read(_: object) -> NoReturn:
        raise AttributeError(f"{name}: {reason}")

    return property(read, doc=f"Raises `AttributeError`: {reason}.")


class Refusals:
    __slots__ = ()

    __setitem__ = _method("setitem", _WRITES)
    set = _method("set", _WRITES)
    set_scalar = _method("set_scalar", _WRITES)
    fill = _method("fill", _WRITES)
    put = _method("put", _WRITES)
    partition = _method("partition", _WRITES)

    softmax = _method("softmax", _FILLS)
    log_softmax = _method("log_softmax", _FILLS)

    argsort = _method("argsort", _ORDERS)
    argpartition = _method("argpartition", _ORDERS)
    searchsorted = _method("searchsorted", _ORDERS)

    cumsum = _method("cumsum", _RUNS)
    cumprod = _method("cumprod", _RUNS)

    view = _method("view", _MEMORY)
    setflags = _method("setflags", _MEMORY)
    strides = _attribute("strides", _MEMORY)
    order = _attribute("order", _MEMORY)
    flags = _attribute("flags", _MEMORY)
    flat = _attribute("flat", _MEMORY)

    attach_gradient = _method("attach_gradient", _GRADIENTS)
    gradient = _attribute("gradient", _GRADIENTS)
