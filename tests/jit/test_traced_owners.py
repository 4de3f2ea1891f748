"""A traced region's results have the managers, and are the views, that Python's would be."""

import itertools

import pytest

import ndfuse as nd

SIZES = pytest.mark.parametrize("size", [3, 100_000])


def results(x, w, captured):
    loss = (x * w).sum()
    loss.detach()
    value, gradient = nd.value_and_grad(lambda w: nd.tanh(w * x).sum())(w)
    others = x + w, captured * 2 + x, (x * 2)[1:], nd.ones(3) * 2, nd.asarray([value, x.sum()])
    return w - 0.1 * gradient, value, *others, loss, loss + w


@SIZES
def test_each_result_joins_the_manager_of_its_own_first_managed_operand(size):
    managers = [None, nd.NDManager("model"), nd.NDManager("batch")]
    x, w, captured = arrays = [nd.ones(size) for _ in range(3)]

    def step(x, w):
        return results(x, w, captured)

    jitted = nd.jit(step, strict=True)
    for owners in itertools.product(managers, repeat=3):
        for array, owner in zip(arrays, owners, strict=True):
            array.attach(owner) if owner else array.detach()
        assert [y.manager for y in jitted(x, w)] == [y.manager for y in step(x, w)]
    assert jitted.traces == 8


def test_captured_arrays_of_one_manager_may_part():
    first, second = nd.NDManager(), nd.NDManager()
    a, b = first.ones(3), first.ones(3)
    both = nd.jit(lambda: (a + 1, b + 1))
    assert [x.manager for x in both()] == [first, first]
    b.attach(second)
    assert [x.manager for x in both()] == [first, second]


def test_a_workspace_leaves_what_the_function_detaches():
    jitted = nd.jit(results, strict=True)
    for _ in range(2):
        with nd.Workspace():
            *others, loss, last = jitted(nd.ones(3), nd.ones(3), nd.ones(3))
        assert loss.item() == 3
        assert all(x.is_closed for x in (*others, last))


@SIZES
def test_a_view_of_a_whole_array_is_still_a_view(size):
    captured = nd.ones(size)

    @nd.jit
    def views(x):
        y = nd.sqrt(x) + nd.random.normal(size=size)
        return y, y.reshape(-1), captured[:], x[:0]

    for _ in range(2):
        y, *found = views(nd.ones(size))
        assert [x.is_view for x in (y, *found)] == [False, True, True, True]
        for view in found:
            view.close()
        assert not (y.is_closed or captured.is_closed)


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[1:]])
def test_a_closed_array_raises_though_only_its_shape_is_used(part):
    captured = part(nd.ones(4))
    shaped = nd.jit(lambda x: nd.exp(x) + nd.zeros_like(captured))
    shaped(nd.zeros(1))
    captured.close()
    with pytest.raises(nd.ClosedArrayError):
        shaped(nd.zeros(1))


def test_a_cap_that_refuses_a_result_does_not_repeat_the_writes():
    @nd.jit
    def step(w):
        w += 1
        return nd.exp(w)

    w = nd.zeros(1000)
    with pytest.raises(nd.ByteCapError), nd.Workspace(max_bytes=4000):
        step(w)
    assert set(w.tolist()) == {1}


def test_a_number_that_passes_through_a_loop_outlives_the_workspace():
    @nd.jit(strict=True)
    def spread(x, amount):
        for n in range(50):
            x[n % 3] += amount
        return amount

    x, amount = nd.zeros(3), nd.ones(3).sum()
    with nd.Workspace():
        found = spread(x, amount)
    assert found.item() == 3
