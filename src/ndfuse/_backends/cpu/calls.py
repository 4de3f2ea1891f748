"""Library calls as launches, so that a program with some is still one native call."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndfuse._backends.cpu import attention, gemm, products
from ndfuse._backends.cpu.program import Launch
from ndfuse._backends.cpu.threads import thread_pool
from ndfuse._backends.frame import Bindings
from ndfuse._basics.layout import Layout
from ndfuse._basics.quiet import quiet
from ndfuse._graph.step import Attention, LibraryCall, MatrixProduct, Product

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64, ctypes.c_void_p)

# An error cannot pass through native code, so it waits here. The engine's lock is held meanwhile.
_failures: list[BaseException] = []


def failure() -> BaseException:
    """Return the error that made a program give up."""
    return _failures.pop()


def calling(step: LibraryCall, operands: Sequence[Layout], bindings: Bindings) -> Launch:
    """Return the launch of a call whose `bindings` point at its operands, then its results."""
    if isinstance(step, Attention):
        return attention.attending(step, operands, bindings)
    if isinstance(step, Product):
        a, b = operands
        if isinstance(step, MatrixProduct) and not gemm.suits(a, b):
            return products.multiplying(a, b, bindings)
        return gemm.multiplying(step, a, b, bindings)

    def kernel(addresses: Any, task: int, scratch: int) -> None:
        try:
            data = [layout.at(addresses[n]) for n, layout in enumerate(operands)]
            results = zip(quiet().run(step.function, *data), step.results, strict=True)
            for n, (result, layout) in enumerate(results, len(operands)):
                if np.shape(result) != layout.shape or result.dtype != layout.dtype:
                    raise ValueError(f"{step.name}: gave {layout} when traced, and now does not")
                if addresses[n]:
                    np.copyto(layout.at(addresses[n]), result)
        except BaseException as error:
            _failures.append(error)
            thread_pool().give_up()

    function = _KERNEL(kernel)
    return Launch(ctypes.cast(function, ctypes.c_void_p).value or 0, function, 1, bindings)
