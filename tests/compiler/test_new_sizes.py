"""New sizes of long axes compile nothing."""

import numpy as np
import pytest
from fresh import forget_kernels

import ndfuse as nd
from ndfuse._backends.cpu import jit
from ndfuse._basics import tuning
from ndfuse._runtime.force import clear_plans

EXTENTS = {1: (40_000, 500_000), 2: (200, 700), 3: (36, 80)}


@pytest.fixture
def compiled(monkeypatch):
    """List what is compiled. Every size is planned, and no kernel is compiled again for speed."""
    texts, original = [], jit.object_code
    monkeypatch.setattr(jit, "object_code", lambda *args: texts.append(args) or original(*args))
    monkeypatch.setattr(tuning, "SIZES_PLANNED", 1 << 60)
    monkeypatch.setattr(tuning, "HOT_WORK", 1 << 60)
    monkeypatch.setattr(tuning, "NATIVE_FROM_CALLS", -1)
    forget_kernels()
    with nd.config(mode="auto", cache_dir=""):
        yield texts
    clear_plans()


def softmax(x):
    raised = nd.exp(x - x.max(-1, keepdims=True))
    return raised / raised.sum(-1, keepdims=True)


def stencil(x):
    inner = (slice(1, -1),) * x.ndim
    sides = (slice(2, None), slice(None, -2))
    return sum(x[(*inner[:n], side, *inner[n + 1 :])] for n in range(x.ndim) for side in sides)


def backwards(extent):
    return nd.asarray(np.arange(extent)[::-1].copy())


PROGRAMS = {
    "elementwise": lambda x: nd.tanh(x) * 2 + x,
    "complex": lambda x: abs(nd.exp(1j * x) + x),
    "broadcast": lambda x: x * x[0] + x[..., :1],
    "stencil": stencil,
    "rows": lambda x: (x * x).sum(-1),
    "columns": lambda x: (x * x).sum(0),
    "argmax": lambda x: (x * 2).argmax(-1),
    "softmax": softmax,
    "transpose": lambda x: (x.T * 2).copy() + 1,
    "roll": lambda x: nd.roll(x, 1, -1) - x,
    "gather": lambda x: nd.take(x, backwards(x.shape[-1]), axis=-1) + 1,
}


def compiling_shapes(function, rank, compiled, dtype=np.float32):
    """Run at many shapes, and return the numbers of those that compiled something."""
    low, high = EXTENTS[rank]
    shapes = np.random.default_rng(rank).integers(low, high, (20, rank)).tolist()
    found = []
    for number, shape in enumerate([*shapes, [low] * rank, [1 << high.bit_length() - 1] * rank]):
        compiled.clear()
        nd.evaluate(function(nd.asarray(np.ones(shape, dtype))))
        found += [number] * bool(compiled)
    return found


@pytest.mark.parametrize("rank", EXTENTS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_only_the_first_size_compiles(name, rank, compiled):
    assert compiling_shapes(PROGRAMS[name], rank, compiled) == [0]


@pytest.mark.parametrize("rank", [2, 3])
def test_a_gather_of_rows_compiles_once_as_a_kernel_and_once_as_a_routine(rank, compiled):
    assert len(compiling_shapes(lambda x: x[backwards(len(x))] + 1, rank, compiled)) <= 2


def test_a_float64_sum_compiles_once_plain_and_once_compensated(compiled):
    assert len(compiling_shapes(PROGRAMS["rows"], 3, compiled, np.float64)) == 2
