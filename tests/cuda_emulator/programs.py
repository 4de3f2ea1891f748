"""Pending work that uses every primitive, for the tests that compile it and those that run it."""

import inspect

import numpy as np

import ndfuse as nd
from ndfuse._basics.dtypes import INTEGERS
from ndfuse._core.dispatch import apply
from ndfuse._core.handle import layout_of_array
from ndfuse._core.record import reduce
from ndfuse._graph.operations import REGISTRY, Elementwise, Reduction

DTYPES = [nd.bool, *INTEGERS, nd.float16, nd.bfloat16, nd.float32, nd.float64]
_SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, np.inf, -np.inf, np.nan, 1e-40, 5e-324, 3e4, -1e30, 1e300]


def awkward(dtype, shape, seed):
    """Return ordinary numbers, among which are the extremes and the special values of a dtype."""
    generator = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            special = np.array([0, 1, limits.min, limits.max, limits.bits], dtype)
            usual = generator.integers(-9, 10, shape).astype(dtype)
        else:
            special = np.array(_SPECIAL).astype(dtype)
            usual = generator.normal(0, 2, shape).astype(dtype)
    return np.where(generator.random(shape) < 0.3, generator.choice(special, shape), usual)


def primitives(kind):
    """Return the registered operations that kernels can do. `draws` covers the random ones."""
    for name in nd.__all__:
        getattr(nd, name)
    return {
        name: op
        for name, op in REGISTRY.items()
        if type(op) is kind and getattr(op, "lowering", True) and not name.startswith("random_")
    }


def _arity(op):
    if isinstance(op.reference, np.ufunc):
        return op.reference.nin
    return len(inspect.signature(op.lowering).parameters)


def elementwise(dtype, size=131):
    """Return every elementwise primitive that has a kernel for `dtype`, by name."""
    arrays = [nd.asarray(awkward(dtype, size, seed)) for seed in range(6)]
    results = {}
    for name, op in primitives(Elementwise).items():
        given = arrays[: _arity(op)]
        try:
            if op.step(*(layout_of_array(x) for x in given)):
                results[name] = apply(op, *given)
        except TypeError:
            continue
    return results | {f"astype {other}": arrays[0].astype(other) for other in DTYPES}


def reductions(dtype, shape=(37, 67), axis=1):
    x = nd.asarray(awkward(dtype, shape, 0))
    has_nan = dtype.kind not in "biu"
    ops = {name: op for name, op in primitives(Reduction).items() if has_nan or "nan" not in name}
    return {name: reduce(op, x, axis, False) for name, op in ops.items()}


def draws(size=131):
    generator = nd.random.default_rng(0)
    floats = (generator.random, generator.standard_normal, generator.standard_exponential)
    return [
        *(draw(size, dtype) for draw in floats for dtype in (nd.float32, nd.float64)),
        *(generator.integers(0, high, size) for high in (16, 1000, 2**62 + 1)),
        generator.truncated_normal(size=size),
    ]
