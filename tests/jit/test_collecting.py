"""Operations on all the items of a container: joining, comparing, and choosing by a key."""

import numbers
from collections import deque
from functools import reduce

import numpy as np
import pytest
from test_boxed_objects import _compiling, outcome  # noqa: F401

import ndfuse as nd

X = np.array([3.0, -1.0, 4.0, -1.0, 5.0, -9.0, 2.0, 6.0] * 5)
PAIRS = [(n * 7 % 5, n) for n in range(90)]


def extended(x, n):
    found = []
    for i in range(n):
        found.extend(x[: i % 4])
        found.extend([i * 0.5, 1.0])
        found += [2.0]
    return found


def extended_by_itself(items, n):
    for i in range(n):
        items.append(i)
        items.extend(items)
    return items


def joined(path, n):
    total = 0
    for i in range(n):
        path.append(i)
        total += sum(path[-3:] + [i, i + 1])  # noqa: RUF005
    return path, total


def compared(n):
    state, count = [], 0
    for i in range(n):
        state.append(i % 2)
        count += (state == [0, 1, 0]) + 2 * (state != [0])
    return count


def extremes_by_key(pairs, n):
    found = []
    for i in range(n):
        pairs.append((i % 7, -i))
        found.append((min(pairs, key=lambda x: x[0]), max(pairs, key=lambda x: x[0])))
    return found


def nearest(x, n):
    total = 0
    for i in range(n):
        total += min(range(len(x)), key=lambda k: abs(x[k] - i))
        total += max(i, 3, -7, key=abs)
    return total


def sorted_by_key(pairs, n):
    for i in range(n):
        pairs.append((i % 3, -i))
        up = sorted(pairs, key=lambda x: x[0])
        pairs.sort(key=lambda x: x[0] % 2, reverse=True)
        pairs.append(up[i])
    return pairs


def sorted_with_nan(x, n):
    order = []
    for i in range(n):
        order.append(i)
        order.sort(key=lambda k: x[k])
    return order


def folded(x, n):
    total = 0.0
    for i in range(n):
        total += reduce(lambda a, b: a * 0.5 + b, x[: i + 1])
        total += reduce(lambda a, b: a - b, range(i), 1)
    return total


def folded_from_nothing(x, n):
    total = 0.0
    for i in range(n):
        total += reduce(lambda a, b: a + b, x[: 5 - i])
    return total


def listed(x, n):
    total = 0.0
    for i in range(n):
        rows = (x.reshape(-1, 4) + i).tolist()
        total += rows[i % 3][1] + x[i].tolist() + sum(x[:3].tolist())
    return total, rows


def in_an_array(x, n):
    count = 0
    for i in range(n):
        count += i in x
    return count


def through_a_dict(counts, n):
    best = 0
    for i in range(n):
        counts[i % 11] = counts.get(i % 11, 0) + i
        best += max(counts.values()) + sum(counts) + sum(k * v for k, v in counts.items())
    return best, counts


def through_a_set(n):
    seen, queue, total = set(), deque(), 0
    for i in range(n):
        seen.add(i * i % 17)
        queue.append(i)
        total += sum(x + 1 for x in seen) + max(queue)
    return total


def distinct(x, n):
    total = 0
    for i in range(n):
        queue = deque(range(i + 1))
        total += len(set(x[:i])) + sum(list(set([i, 3, i % 5]))) + len(queue)  # noqa: C405
    return total, list(set(x[3:6]))


def rows_of_lists(n):
    rows = []
    for i in range(n):
        rows.append([i, i * 0.5, 2.0])
    return np.array(rows).sum(axis=0)


def of_an_abstract_class(x, n):
    count = 0
    for i in range(n):
        count += isinstance(x[i], numbers.Real) + isinstance(x, numbers.Number)
    return count


def finding_nan(x, n):
    seen, count = [], 0
    for i in range(n):
        value = x[i]
        seen.append(np.nan)
        count += (np.nan in seen) + seen.count(np.nan) + ((value, 1) == (value, 1))
    return count


WITH_NAN = np.where(X == 4, np.nan, X)
COMPILED = [
    (extended, X, 30), (extended_by_itself, [1], 6), (joined, [0], 30), (compared, 30),
    (extremes_by_key, PAIRS, 30), (nearest, X, 30), (sorted_by_key, PAIRS, 30), (folded, X, 30),
    (listed, X, 30), (in_an_array, X, 30), (through_a_dict, {0: 1}, 30), (through_a_set, 30),
    (rows_of_lists, 30), (distinct, X, 30), (of_an_abstract_class, X, 30),
]  # fmt: skip
HANDED_BACK = [(sorted_with_nan, WITH_NAN, 30), (folded_from_nothing, X, 30)]
HANDED_BACK += [(finding_nan, WITH_NAN, 30), (distinct, WITH_NAN, 30)]


@pytest.mark.parametrize("case", COMPILED + HANDED_BACK, ids=lambda case: case[0].__name__)
def test_the_outcome_is_pythons(case):
    function, *args = case
    jitted = nd.jit(function, strict=any(case is x for x in COMPILED))
    for _ in range(2):
        assert outcome(jitted, args) == outcome(function, args)
