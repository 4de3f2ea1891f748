"""How each library runs a program. A library is imported only by the process that times it.

A program's namespace has NumPy's names, `erf`, and `assign(array, index, value)`, which is
`array[index] = value` and returns the array, since JAX can only return a new one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import ndfuse as nd
from ndfuse._bench import expressions
from ndfuse._bench.case import Array, Namespace, Program


@dataclass(frozen=True)
class Library:
    """`load` copies an input in, `wrap` compiles a program and `finish` waits for its results."""

    xp: Namespace
    load: Callable[[NDArray[Any]], Array] = np.array
    wrap: Callable[[Program], Program] = lambda function: function
    finish: Callable[..., object] = lambda *results: None

    def prepare(self, program: Program) -> Program:
        return self.wrap(partial(program, self.xp))


def _assign(array: Array, index: Any, value: Array) -> Array:
    array[index] = value
    return array


def _namespace(module: ModuleType, **changes: Any) -> Namespace:
    namespace = ModuleType("xp")
    vars(namespace).update({**vars(module), "__name__": "xp", "assign": _assign, **changes})
    return namespace


def ndfuse() -> Library:
    return Library(_namespace(nd), load=nd.asarray, finish=nd.evaluate)


def numpy() -> Library:
    from scipy.special import erf

    return Library(_namespace(np, erf=erf))


def reference() -> Library:
    """NumPy with every float32 made a float64: the judge of what is right."""

    def load(array: NDArray[Any]) -> Array:
        return array.astype(np.float64 if array.dtype.kind == "f" else array.dtype)

    return Library(_namespace(numpy().xp, float32=np.float64), load)


def torch_eager() -> Library:
    import torch

    def bound(of_arrays: Program, of_scalar: Program) -> Program:
        return lambda x, y: of_arrays(x, y) if torch.is_tensor(y) else of_scalar(x, y)

    torch.set_default_dtype(torch.float64)
    namespace = _namespace(
        torch,
        astype=lambda x, dtype: x.to(dtype),
        max=torch.amax,
        min=torch.amin,
        maximum=bound(torch.maximum, torch.clamp_min),
        minimum=bound(torch.minimum, torch.clamp_max),
        permute_dims=torch.permute,
        roll=lambda x, shift, axis: torch.roll(x, shift, axis),
        sort=lambda x, axis=-1: torch.sort(x, axis).values,
        std=lambda x, **options: torch.std(x, correction=0, **options),
        take=lambda x, indices, axis: x[(slice(None),) * axis + (indices,)],
        take_along_axis=lambda x, indices, axis: torch.take_along_dim(x, indices, axis),
        var=lambda x, **options: torch.var(x, correction=0, **options),
    )
    return Library(namespace, load=torch.tensor)


def torch_compiled() -> Library:
    import torch

    def wrap(function: Program) -> Any:
        # Without the reset, it would fall back to eager after a few programs and sizes.
        torch.compiler.reset()
        return torch.compile(function, dynamic=False, fullgraph=True)

    eager = torch_eager()
    return Library(eager.xp, eager.load, wrap)


def jax_jit() -> Library:
    import jax
    import jax.scipy.special

    def finish(*results: Array) -> None:
        for result in results:
            result.block_until_ready()

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    namespace = _namespace(
        jax.numpy,
        erf=jax.scipy.special.erf,
        assign=lambda array, index, value: array.at[index].set(value),
    )
    return Library(namespace, jax.numpy.array, jax.jit, finish)


def numexpr() -> Library:
    return Library(expressions.Functions(), wrap=expressions.compiled)


class Peer(NamedTuple):
    package: str
    start: Callable[[], Library]


PEERS = {
    "numpy": Peer("numpy", numpy),
    "torch": Peer("torch", torch_eager),
    "torch.compile": Peer("torch", torch_compiled),
    "jax": Peer("jax", jax_jit),
    "numexpr": Peer("numexpr", numexpr),
}


def is_installed(peer: str) -> bool:
    return find_spec(PEERS[peer].package) is not None


def start(name: str) -> Library:
    return ndfuse() if name == "ndfuse" else PEERS[name].start()


def as_tuple(results: Any) -> Sequence[Array]:
    return results if type(results) is tuple else (results,)
