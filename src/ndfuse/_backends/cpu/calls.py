"""Library calls as launches, so that a program with some is still one native call."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndfuse._backends.cpu import gemm, products
from ndfuse._backends.cpu.program import Launch, Words
from ndfuse._backends.cpu.threads import thread_pool
from ndfuse._basics.form import Form
from ndfuse._basics.quiet import quiet
from ndfuse._graph.step import Call, Product

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64, ctypes.c_void_p)

# An error cannot pass through native code, so it waits here. The engine's lock is held meanwhile.
_failures: list[BaseException] = []


def failure() -> BaseException:
    """Return the error that made a program give up."""
    return _failures.pop()


def calling(step: Call, operands: Sequence[Form], words: Words) -> Launch:
    """Return the launch of a call whose `words` point at its operands and then at its results."""
    if isinstance(step, Product):
        a, b = operands
        return (gemm.multiplying if gemm.suits(a, b) else products.multiplying)(a, b, words)

    def kernel(addresses: Any, task: int, scratch: int) -> None:
        try:
            data = [form.at(addresses[n]) for n, form in enumerate(operands)]
            results = zip(quiet().run(step.function, *data), step.results, strict=True)
            for n, (result, form) in enumerate(results, len(operands)):
                if np.shape(result) != form.shape or result.dtype != form.dtype:
                    raise ValueError(f"{step.name}: gave {form} when traced, and now does not")
                if addresses[n]:
                    np.copyto(form.at(addresses[n]), result)
        except BaseException as error:
            _failures.append(error)
            thread_pool().give_up()

    function = _KERNEL(kernel)
    return Launch(ctypes.cast(function, ctypes.c_void_p).value or 0, function, 1, words)
