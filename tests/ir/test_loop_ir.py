"""The loop IR: what its statements do once compiled, what the verifier refuses, and its text."""

import numpy as np
import pytest

import ndfuse as nd
from ndfuse._backends.cpu import printer, program
from ndfuse._backends.cpu.native.launch import launch
from ndfuse._basics.dtypes import float32, float64, int64
from ndfuse._ir import loops
from ndfuse._ir.builder import Builder
from ndfuse._ir.scalar import select
from ndfuse._ir.text import text
from ndfuse._ir.tiles import joined_loops, split_task
from ndfuse._ir.vectors import POINTER, argument, vector
from ndfuse._ir.verify import InvalidIR, verify


def triangle(code):
    start, stop, step, out = code.arguments(4)
    total = code.variable(0)
    for i in code.range(start, stop, step):
        for j in code.range(start, i):
            for is_odd in code.either((j & 1).eq(1)):
                total.value += i * j if is_odd else 1
    code.store(out, total.value)


@pytest.mark.parametrize("bounds", [(0, 9, 1), (-4, 11, 3), (5, 5, 1), (7, 2, 2)])
def test_bounds_are_expressions_and_may_be_empty(bounds):
    out = np.full(1, -1)
    launch((triangle,), 1, *bounds, out)
    pairs = [(i, j) for i in range(*bounds) for j in range(bounds[0], i)]
    assert out[0] == sum(i * j if j % 2 else 1 for i, j in pairs)


def collatz(code):
    cell = code.arguments(1)[0]
    steps = code.variable(0)
    with code.repeating(lambda: code.load(cell) > 1):
        n = code.load(cell)
        code.store(cell, select((n & 1).eq(1), 3 * n + 1, n >> 1))
        steps.value += 1
    code.store(cell, steps.value)


@pytest.mark.parametrize(("start", "steps"), [(1, 0), (2, 1), (27, 111)])
def test_a_while_loop_runs_its_test_before_each_iteration(start, steps):
    cell = np.full(1, start)
    launch((collatz,), 1, cell)
    assert cell[0] == steps


def test_a_kernel_can_call_another():
    callee = Builder(program.vector_bytes())
    callee.store(argument(0) + callee.task * 8, callee.task * callee.task)
    loaded = program.loaded(printer.assembly(callee.finish(), program.target()), program.target())

    def caller(code):
        _, function = code.arguments(2, POINTER)
        for task in code.range(0, 5):
            code.call(function, loops.ARGUMENTS, task, loops.SCRATCH)

    out = np.zeros(5, int64)
    launch((caller,), 1, out, loaded.addresses["kernel"])
    assert out.tolist() == [0, 1, 4, 9, 16]


def test_tasks_cover_tiles_in_c_order():
    def numbering(code):
        out, *counts = code.arguments(4)
        for axis, number in enumerate(split_task(code, counts)):
            code.store(out + (code.task * 3 + axis) * 8, number)

    out = np.zeros((24, 3), int64)
    launch((numbering,), 24, out, 2, 3, 4)
    assert list(map(tuple, out.tolist())) == list(np.ndindex(2, 3, 4))


def test_loops_join_only_where_every_array_is_contiguous():
    assert joined_loops([(2, 12, 4), (1, 0, 0), (3, 4, 0), (4, 1, 1)]) == [
        (2, 12, 4),
        (3, 4, 0),
        (4, 1, 1),
    ]
    assert joined_loops([(2, 12, 0), (3, 4, 0), (4, 1, 1)]) == [(6, 4, 0), (4, 1, 1)]


def escaped_counter(code):
    (counter,) = code.range(0, 3)
    code.store(argument(0), counter)


def escaped_load(code):
    with code.when(code.task > 0):
        value = code.load(argument(0))
    code.store(argument(0), value + 1)


def ended_variable(code):
    with code.when(code.task > 0):
        total = code.variable(0)
    total.value = 1


def other_dtype(code):
    code.variable(0).value = code.number(1, float64)


def vector_condition(code):
    with code.when(vector(range(4), int64) > 1):
        pass


def mixed_widths(code):
    code.now(vector(range(4), int64) + vector(range(8), int64))


def other_width(code):
    code.variable(0, lanes=4).value = vector(range(2), int64)


def masked_scalar(code):
    code.store(argument(0), 1, active=code.task)


def float_bound(code):
    list(code.range(0, code.number(1, float32)))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (escaped_counter, "outside the block"),
        (escaped_load, "outside the block"),
        (ended_variable, "variable has ended"),
        (other_dtype, "variable's own type"),
        (vector_condition, "one boolean"),
        (mixed_widths, "different widths"),
        (other_width, "variable's own type"),
        (masked_scalar, "cannot mask"),
        (float_bound, "counts in int64"),
    ],
)
def test_the_verifier_refuses(build, message):
    build(code := Builder(32))
    with pytest.raises(InvalidIR, match=message):
        verify(code.finish())


def test_leaving_a_loop_early_is_refused():
    code = Builder(32)
    for _ in code.range(0, 3):
        break
    with pytest.raises(AssertionError, match="break or return"):
        code.finish()


@pytest.mark.parametrize("bounds", [(5, 3), (4, 4), (1, 3), (1, 10), (9, 0)])
def test_an_unrolled_loop_stays_within_its_bounds(bounds):
    def marking(code):
        start, stop, out = code.arguments(3)
        for n in code.unrolled(start, stop):
            code.store(out + n * 8, 1)

    out = np.zeros(12, int64)
    launch((marking,), 1, *bounds, out)
    assert np.flatnonzero(out).tolist() == list(range(*bounds))


def test_the_text_reads_like_python():
    collatz(code := Builder(32))
    assert text(code.finish()).splitlines() == [
        "var0: int64 = 0",
        "while True:",
        "    v0 = load(as_pointer(arg0), int64)",
        "    if not (1 < v0): break",
        "    v1 = load(as_pointer(arg0), int64)",
        "    v2 = select((v1 & 1) == 1, (3 * v1) + 1, v1 >> 1)",
        "    store(as_pointer(arg0), v2)",
        "    v3 = var0",
        "    var0 = v3 + 1",
        "v4 = var0",
        "store(as_pointer(arg0), v4)",
    ]


@pytest.mark.parametrize(
    "function",
    [nd.softmax, nd.sin, lambda x: x.T + x, lambda x: nd.roll(x, 3, 1) * 2, lambda x: x.argmax(0)],
)
def test_explain_shows_a_kernels_loops(function):
    with nd.config(mode="auto"):
        result = function(nd.asarray(np.ones((500, 500))))
        shown = nd.explain(result, target="cpu").kernels[0].loops
    assert "for i0 in range(" in shown and "store(" in shown
    assert nd.explain(result, target="cuda").kernels[0].loops == ""
