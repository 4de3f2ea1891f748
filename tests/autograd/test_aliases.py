"""A derivative is never lost between two arrays that share memory and are not views."""

import numpy as np
import pytest

import ndfuse as nd

pytestmark = pytest.mark.usefixtures("mode")


def wrappers(size):
    memory = np.zeros(size)
    return nd.asarray(memory, copy=False), nd.asarray(memory, copy=False)


def reinterpreted(size):
    w = nd.zeros(size)
    return w, w.view(nd.complex128)


def wrapped_export(size):
    w = nd.zeros(size)
    return w, nd.asarray(np.asarray(w), copy=False)


@pytest.mark.parametrize("size", [4, 40_000])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("aliases", [wrappers, reinterpreted, wrapped_export])
def test_a_write_that_an_alias_would_see_is_refused(aliases, order, size):
    written, read = aliases(size)[::order]

    def assign(x):
        written[:2] = x * 2
        return read.real.sum()

    def update(x):
        written.__iadd__(x.sum())
        return read.real.sum()

    for function in (assign, update):
        with pytest.raises(nd.GradientError, match="another array shares this memory"):
            nd.grad(function)(nd.ones(2))
    assert not read.any()


def test_an_alias_that_is_made_after_the_write_is_refused():
    memory = np.zeros(2)
    first = nd.asarray(memory, copy=False)

    def loss(x):
        first[...] = x * 2
        return nd.asarray(memory, copy=False).sum()

    with pytest.raises(nd.GradientError, match="a second array over it"):
        nd.grad(loss)(nd.ones(2))
    assert nd.asarray(memory, copy=False).tolist() == [2, 2]


@pytest.mark.parametrize("step", [2, -1])
def test_a_write_to_shared_memory_with_gaps_is_refused(step):
    gapped = nd.asarray(np.zeros(4)[::step], copy=False)
    with pytest.raises(nd.GradientError, match="has gaps or is reversed"):
        nd.grad(lambda x: gapped.__iadd__(x).sum())(nd.ones(1))


def test_a_parameter_with_an_alias_can_be_updated():
    w, alias = wrappers(2)
    w.attach_gradient()
    with nd.GradientCollector() as collector:
        collector.backward((w * 3).sum())
        w -= w.gradient
    assert alias.tolist() == [-3, -3]


def test_shared_memory_that_no_other_array_sees_is_differentiated():
    memory = np.zeros((2, 2))
    left, right = (nd.asarray(memory[n], copy=False) for n in range(2))
    constant, alias = wrappers(2)

    def loss(x):
        constant[...] = 3
        left[...], right[...] = x * 2, x * alias
        return (left + right).sum()

    assert nd.grad(loss)(nd.ones(2)).tolist() == [5, 5]
