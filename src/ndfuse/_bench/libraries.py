"""How each library runs a program. A library is imported only by the process that times it.

A program's namespace has NumPy's names, `erf`, and `assign(array, index, value)`, which is
`array[index] = value` and returns the array, since JAX can only return a new one. It also has
`stop_gradient`, and `value_and_grad(loss)` for a `loss(xp, parameters, *data)`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import ndfuse as nd
from ndfuse._backends import cuda
from ndfuse._bench import expressions
from ndfuse._bench.case import Array, Namespace, Program

# A nudge this small seldom crosses the corner of a maximum, and still leaves six digits.
_NUDGE, _DIFFERENCE_TOLERANCE = 1e-7, 1e-4


@dataclass(frozen=True)
class Library:
    """`load` copies an input in, `wrap` compiles a program and `finish` waits for its results.

    `trace` compiles a program where the library does so only on request. `export` copies a
    result out.
    """

    xp: Namespace
    load: Callable[[NDArray[Any]], Array] = np.array
    wrap: Callable[[Program], Program] = lambda function: function
    finish: Callable[..., object] = lambda *results: None
    trace: Callable[[Program], Program] = lambda function: function
    export: Callable[[Array], NDArray[Any]] = np.asarray

    def prepare(self, program: Program, is_traced: bool = False) -> Program:
        return (self.trace if is_traced else _same)(self.wrap(partial(program, self.xp)))


def _same(x: Any) -> Any:
    return x


def _assign(array: Array, index: Any, value: Array) -> Array:
    array[index] = value
    return array


def _namespace(module: ModuleType, differentiate: Program, **changes: Any) -> Namespace:
    namespace = ModuleType("xp")
    lazy = {name: getattr(nd, name) for name in nd.__all__} if module is nd else {}
    vars(namespace).update({**vars(module), **lazy, "__name__": "xp", "assign": _assign, **changes})
    vars(namespace)["value_and_grad"] = lambda loss: differentiate(partial(loss, namespace))
    return namespace


def ndfuse() -> Library:
    return Library(_namespace(nd, nd.value_and_grad), nd.asarray, finish=nd.evaluate, trace=nd.jit)


def ndfuse_jit() -> Library:
    return replace(ndfuse(), wrap=nd.jit, trace=_same)


def numpy_jit() -> Library:
    return replace(numpy(), wrap=nd.jit)


def _no_gradients(loss: Program) -> Program:
    raise expressions.Unsupported("NumPy has no gradients")


def _verified(loss: partial[Array]) -> Program:
    """Take ndfuse's uncompiled gradient, once it agrees with differences of NumPy's values."""

    def differentiated(parameters: Sequence[Array], *data: Array) -> Array:
        with nd.config(mode="eager"):
            own = nd.grad(partial(loss.func, ndfuse().xp))(parameters, *map(nd.asarray, data))
        gradients = [np.asarray(g) for g in own]
        for n, (x, gradient) in enumerate(zip(parameters, gradients, strict=True)):
            nudge = np.random.default_rng(0).normal(0, _NUDGE, x.shape)
            above, below = (
                loss([*parameters[:n], y, *parameters[n + 1 :]], *data)
                for y in (x + nudge, x - nudge)
            )
            error = abs((above - below) / 2 - np.vdot(gradient, nudge))
            if not error <= _DIFFERENCE_TOLERANCE * _NUDGE * np.linalg.norm(gradient):
                raise ValueError(f"the gradient of parameter {n} disagrees with finite differences")
        return loss(parameters, *data), gradients

    return differentiated


def numpy() -> Library:
    from scipy.special import erf

    return Library(_namespace(np, _no_gradients, erf=erf, stop_gradient=_same))


def reference() -> Library:
    """NumPy with every float32 made a float64: the judge of what is right."""

    def load(array: NDArray[Any]) -> Array:
        return array.astype(np.float64 if array.dtype.kind == "f" else array.dtype)

    return Library(_namespace(numpy().xp, _verified, float32=np.float64), load)


def torch_eager() -> Library:
    import torch

    def bound(of_arrays: Program, of_scalar: Program) -> Program:
        return lambda x, y: of_arrays(x, y) if torch.is_tensor(y) else of_scalar(x, y)

    def differentiate(loss: Program) -> Program:
        def differentiated(parameters: Sequence[Array], *data: Array) -> Array:
            leaves = [x.detach().requires_grad_() for x in parameters]
            value = loss(leaves, *data)
            return value.detach(), torch.autograd.grad(value, leaves)

        return differentiated

    def median(x: Array, axis: int) -> Array:
        # Of an even count, `torch.median` takes the lower of the middle two.
        return torch.median(x, axis).values if x.shape[axis] % 2 else torch.quantile(x, 0.5, axis)

    torch.set_default_dtype(torch.float64)
    namespace = _namespace(
        torch,
        differentiate,
        stop_gradient=torch.detach,
        ascontiguousarray=torch.Tensor.contiguous,
        astype=lambda x, dtype: x.to(dtype),
        max=torch.amax,
        min=torch.amin,
        median=median,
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

    def differentiate(loss: Program) -> Program:
        # This puts both passes and the update in one graph, as the other compilers have them.
        return lambda *args: torch.func.grad_and_value(loss)(*args)[::-1]

    eager = torch_eager()
    return Library(_namespace(eager.xp, differentiate), eager.load, wrap)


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
        jax.value_and_grad,
        stop_gradient=jax.lax.stop_gradient,
        erf=jax.scipy.special.erf,
        assign=lambda array, index, value: array.at[index].set(value),
    )
    return Library(namespace, jax.numpy.array, jax.jit, finish)


def numexpr() -> Library:
    return Library(expressions.Functions(), wrap=expressions.compiled)


def _without_gradients(loss: Program) -> Program:
    raise expressions.Unsupported("it has no gradients")


def ndfuse_on_gpu() -> Library:
    nd.config(default_device=nd.gpu())
    return ndfuse()


def cupy() -> Library:
    xp = cuda.cupy()
    namespace = _namespace(
        xp,
        _without_gradients,
        erf=cuda.cupyx("scipy.special").erf,
        astype=lambda x, dtype: x.astype(dtype),
        permute_dims=xp.transpose,
    )
    wait = xp.cuda.Device().synchronize
    return Library(namespace, xp.array, finish=lambda *results: wait(), export=xp.asnumpy)


def _torch_on_gpu(start: Callable[[], Library]) -> Library:
    import torch

    torch.set_default_device("cuda")
    return replace(
        start(),
        finish=lambda *results: torch.cuda.synchronize(),
        export=lambda x: x.detach().cpu().numpy(),
    )


class Peer(NamedTuple):
    """`variables` go in the environment of its process."""

    package: str
    start: Callable[[], Library]
    variables: Mapping[str, str] = {}


# Linux may start OpenMP's spinning threads on one core, and then every call takes a time slice.
_APART = {"OMP_PROC_BIND": "true"}
_THREAD_COUNTS = ("NDFUSE_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


PEERS = {
    "numpy": Peer("numpy", numpy),
    "torch": Peer("torch", torch_eager, _APART),
    "torch.compile": Peer("torch", torch_compiled, _APART),
    "jax": Peer("jax", jax_jit),
    "numexpr": Peer("numexpr", numexpr),
    "cupy": Peer("cupy", cupy),
    "torch-gpu": Peer("torch", partial(_torch_on_gpu, torch_eager)),
    "torch.compile-gpu": Peer("torch", partial(_torch_on_gpu, torch_compiled)),
    "nd.jit": Peer("ndfuse", ndfuse_jit),
    "nd.jit-numpy": Peer("ndfuse", numpy_jit),
    "one-thread": Peer("ndfuse", ndfuse, dict.fromkeys(_THREAD_COUNTS, "1")),
}


def is_installed(peer: str) -> bool:
    return find_spec(PEERS[peer].package) is not None


def start(name: str) -> Library:
    own = {"ndfuse": ndfuse, "ndfuse-gpu": ndfuse_on_gpu}
    return own[name]() if name in own else PEERS[name].start()


def as_tuple(results: Any) -> Sequence[Array]:
    return results if type(results) is tuple else (results,)
