"""Loops over `itertools.product` and `np.ndindex`, and rolls that a kernel reads in place."""

from itertools import product

import numpy as np
import pytest
from test_boxed_objects import _compiling, outcome  # noqa: F401

import ndfuse as nd


def by_ndindex(x):
    total = 0.0
    for position in np.ndindex(x.shape):
        total = total * 0.5 + x[position]
        x[position] = total
    for i, j in np.ndindex(len(x), 2):
        total += i * j
    return total


def by_product(a, b, n):
    found = []
    for i, j, k in product(range(a), range(b, 0, -2), range(1, 4)):
        if i + j == n:
            continue
        if i * j > 70:
            break
        found.append(i * 100 + j * 10 + k)
    for number, (i, j) in enumerate(product(range(a), repeat=2)):
        found.append(number - i * j)
    return found


def of_short_lists(x):
    for _ in range(20):
        for sign, k in product((1, -1), [0, 2]):
            x[k] += sign * x[k + 1]


def with_a_line_in_python(a, b):
    found = []
    for i, j in product(range(a), range(b)):
        found.append(i - j)
        if (i + j) % 5 == 4:
            found.append(len(f"{i}{j}"))
    return found


def out_of_range(x, rows):
    for i, j in np.ndindex(rows, x.shape[1]):
        x[i, j] += i


def rolled_and_then_changed(x, n):
    for i in range(n):
        left = np.roll(x, i - 3, 1)
        x[1] += 1
        x[:] = np.roll(np.roll(x, 1, 0), -1, 1) + left * 0.5
    return left


GRID = np.arange(7 * 19.0).reshape(7, 19)
COMPILED = [
    (by_ndindex, GRID), (by_ndindex, GRID.reshape(7, 1, 19)), (by_ndindex, GRID[:, :0]),
    (by_product, 9, 12, 5), (by_product, 0, 12, 5), (by_product, 6, -3, 5),
    (of_short_lists, np.arange(6.0)),
    *((rolled_and_then_changed, GRID.astype(x), 25) for x in ("f4", "f8", "c16")),
    (rolled_and_then_changed, GRID[:, :3].copy(), 25), (rolled_and_then_changed, GRID.T, 25),
]  # fmt: skip
HANDED_BACK = [(with_a_line_in_python, 9, 11), (out_of_range, GRID, 9), (out_of_range, GRID, -1)]


@pytest.mark.parametrize("case", COMPILED + HANDED_BACK, ids=lambda case: case[0].__name__)
def test_the_outcome_is_pythons(case):
    function, *args = case
    jitted = nd.jit(function, strict=any(case is x for x in COMPILED))
    assert outcome(jitted, args) == outcome(jitted, args) == outcome(function, args)


def test_a_small_input_with_a_large_result_gets_a_region():
    def distances(x):
        return np.abs(x[:, None] - x).sum(axis=-1)

    assert "compiled to kernels" in str(nd.jit(distances).explain(np.ones((80, 80))))
    assert "too little" in str(nd.jit(distances).explain(np.ones((6, 6))))
