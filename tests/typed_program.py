"""A user's script, for type checkers. Each ignored error is a mistake that they have to catch."""

from typing import assert_type

import numpy as np

import ndfuse as nd
from ndfuse import NDArray


def arrays(x: NDArray, data: np.ndarray) -> None:
    assert_type(nd.asarray(data, nd.float32) @ x.T + 1.5 * x[0, 1:] ** 2, NDArray)
    assert_type(-x.reshape(2, -1).astype(float).clip(0, 1).sum(axis=(0, 1), keepdims=True), NDArray)
    assert_type((x > 0) & ~(x == 1) | (x != data), NDArray)
    assert_type(nd.where(x > 0, x, 0.0), NDArray)
    assert_type(nd.concatenate([x, x], axis=1), NDArray)
    assert_type(nd.linspace(0, x.max(), 5), NDArray)
    assert_type(nd.linspace(0, 1, 5, retstep=True), tuple[NDArray, NDArray])
    assert_type(nd.zeros((len(x), 3), dtype=nd.bfloat16).shape, tuple[int, ...])
    assert_type(x.flags.c_contiguous, bool)
    assert_type(x.flat[0] + x.view(nd.uint8), NDArray)
    assert_type([row.max() for row in x], list[NDArray])
    x[x < 0] = 0
    x.flat = 1
    x += data
    np.testing.assert_allclose(x, np.asarray(x))
    nd.testing.assert_allclose(x, data)
    x.summ()  # type: ignore[attr-defined]
    x.sum(axes=0)  # type: ignore[call-arg]
    nd.zeroes(3)  # type: ignore[attr-defined]


def numbers(x: NDArray) -> None:
    count = (x > 0).sum()
    assert_type(float(x.mean()), float)
    assert_type(nd.zeros(count), NDArray)
    assert_type(nd.zeros((count, 3)), NDArray)
    assert_type(nd.random.default_rng().normal(size=count), NDArray)
    assert_type(["a", "b"][x.argmax()], str)
    assert_type(nd.arange(count), NDArray)


def results(x: NDArray) -> None:
    assert_type(nd.unique(x), NDArray)
    values, counts = nd.unique(x, return_counts=True)
    assert_type(nd.repeat(values, counts), NDArray)
    assert_type(nd.average(x, weights=x), NDArray)
    assert_type(nd.indices((2, 3)), NDArray)
    assert_type(nd.polyfit(x, x, 2), NDArray)
    assert_type(nd.mgrid[:2, :3], NDArray)
    assert_type(nd.ogrid[:2, :3], tuple[NDArray, ...])
    assert_type(nd.linalg.eigh(x).eigenvalues, NDArray)
    assert_type(nd.linalg.svd(x).S, NDArray)
    assert_type(nd.linalg.qr(x).Q, NDArray)
    assert_type(nd.linalg.norm(x) + nd.fft.rfft(x).real, NDArray)
    assert_type(nd.block([[x, x]]), NDArray)
    assert_type(nd.random.randn(2, 3), NDArray)


def ufuncs(x: NDArray) -> None:
    assert_type(nd.divide(1, x, out=x, where=x != 0), NDArray)
    assert_type(nd.log(x, dtype=nd.float32), NDArray)
    assert_type(nd.maximum.accumulate(x, axis=1), NDArray)
    assert_type(nd.power.outer(x, [1, 2]), NDArray)
    assert_type(x.add(1).muli(x).exp().gte(2), NDArray)
    nd.add.at(x, [0, 0], 1)
    nd.add(x)  # type: ignore[call-arg]
    nd.exp(x, were=x > 0)  # type: ignore[call-arg]
    x.add()  # type: ignore[call-arg]


@nd.jit
def step(x: NDArray, rate: float = 0.1) -> NDArray:
    return x - rate * nd.grad(nd.sum)(x)  # type: ignore[no-any-return]


class Model:
    @nd.jit
    def forward(self, x: NDArray) -> NDArray:
        return nd.relu(x)


def features(x: NDArray) -> None:
    assert_type(step(x, rate=0.5), NDArray)
    assert_type(step.traces, int)
    assert_type(Model().forward(x), NDArray)
    step(x, "fast")  # type: ignore[arg-type]
    with nd.NDManager() as manager, nd.GradientCollector() as collector, nd.config(mode="eager"):
        assert_type(manager.ones((2, 2)), NDArray)
        collector.backward(x)
    assert_type(x.to_sparse("csr").to_dense(), NDArray)
    nd.optim.Adam([x], lr=0.1).step([x])
    nd.save("x.npy", x)
