"""Library calls on GPU data: by a CuPy implementation (a *twin*), or else via main memory.

A function with no twin runs as it is, on copies, so every operation works on every device.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ndfuse._backends import cuda
from ndfuse._backends.cuda import Buffer
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import is_bfloat16
from ndfuse._basics.quiet import as_asked

# Takes the CuPy module and then the function's own arguments. It may return `NotImplemented`.
Twin: TypeAlias = Callable[..., Any]
T = TypeVar("T", bound=Twin)

_twins: dict[Hashable, Twin] = {}


def twin_of(*functions: Hashable) -> Callable[[T], T]:
    """Register the decorated function as the GPU implementation of `functions`."""

    def register(twin: T) -> T:
        _twins.update(dict.fromkeys(functions, twin))
        return twin

    return register


def by_twin(function: Callable[..., Any], args: Sequence[Any], device: Device) -> Any:
    """Return what a function's twin gives, or `NotImplemented` if it has none for these."""
    twin = _twins.get(function)
    layouts = [arg.layout for arg in args if type(arg) is Buffer]
    is_foreign = any(is_bfloat16(layout.dtype) or not layout.size for layout in layouts)
    if twin is None or is_foreign or not layouts or np.ndarray in map(type, args):
        return NotImplemented
    with cuda.using(device):
        return twin(cuda.cupy(), *(x.as_cupy() if type(x) is Buffer else x for x in args))


def on_gpu(
    name: str, function: Callable[..., Any], args: Sequence[Any], device: Device
) -> list[tuple[Buffer, bool]]:
    """Return each of a call's results, and whether NumPy gives it as a scalar."""
    found = by_twin(function, args, device)
    if found is not NotImplemented:
        buffers = [cuda.from_cupy(x, device, name) for x in _listed(found)]
        return [(x if x.layout.is_dense else x.copy(), not x.layout.shape) for x in buffers]
    found = as_asked().run(function, *(x.download() if type(x) is Buffer else x for x in args))
    return [(cuda.upload(np.asarray(x), device), isinstance(x, np.generic)) for x in _listed(found)]


def _listed(results: Any) -> Sequence[Any]:
    return results if isinstance(results, list | tuple) else [results]
