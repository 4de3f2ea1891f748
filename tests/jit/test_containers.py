"""Lists, dicts, strings and objects whose structure is known only when a region runs."""

import enum
import sys
import threading
import tracemalloc
from copy import deepcopy

import numpy as np
import pytest

import ndfuse as nd

pytestmark = pytest.mark.usefixtures("compiling")


@pytest.fixture
def compiling():
    with nd.config(mode="auto", default_device=nd.cpu()):
        yield


def outcome(function, args):
    args = deepcopy(args)
    try:
        return repr((function(*args), args))
    except (LookupError, ValueError, TypeError) as error:
        return repr((error, args))


def best_returns(values):
    best = np.zeros(len(values))
    for state in range(1, len(values) - 1):
        returns = []
        for step in range(min(state, len(values) - 1 - state) + 1):
            returns.append(0.25 * values[state + step] + 0.75 * values[state - step])
        best[state] = np.max(returns) + np.argmax(returns[:]) + max(returns) + len(returns)
    return best


def history(log, n):
    x = 0.5
    for step in range(n):
        x = 3.5 * x * (1 - x)
        log.append((step, x, x > 0.5, np.float32(x), complex(x, 1), None, "a"))
    return log


def bubble_sort(items):
    for end in range(len(items) - 1, 0, -1):
        for i in range(end):
            if items[i] > items[i + 1]:
                items[i], items[i + 1] = items[i + 1], items[i]


def edit_distance(a, b):
    table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i in range(len(a) + 1):
        for j in range(len(b) + 1):
            if i == 0 or j == 0:
                table[i][j] = i + j
            else:
                change = table[i - 1][j - 1] + (a[i - 1] != b[j - 1])
                table[i][j] = min(table[i - 1][j] + 1, table[i][j - 1] + 1, change)
    return table[-1][-1], table[1]


def mixed_types(n):
    totals = [0] * n
    for i in range(1, n):
        totals[i] = totals[i - 1] + (0.5 if i > 3 else 1)
    return totals


def flood(grid):
    seen, stack = {}, [(0, 0)]
    while stack:
        i, j = stack.pop()
        if (
            0 <= i < len(grid)
            and 0 <= j < len(grid[i])
            and grid[i][j] == "."
            and (i, j) not in seen
        ):
            seen[i, j] = len(seen)
            for di, dj in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                stack.append((i + di, j + dj))
    return seen


def letters(text):
    counts, vowels, total = {}, 0, 0
    for letter in text:
        counts[letter] = counts.get(letter, 0) + 1
        vowels += letter in "aeiou"
        total += ord(letter) + (letter < "m") + (letter == "no") + (letter == 3)
    return counts, vowels, total, letter


def lookups(table, n):
    total = 0.0
    for i in range(n):
        total += table[i % 3] if i % 3 in table.keys() else 0  # noqa: SIM118
        total += [1, 0, -1][i % 3] * ("abc"[i % 3] == "b")
    return total


def comprehensions(x, n):
    squares = [v * v for v in x if v > 2]
    pairs = [(i, j) for i in range(n) for j in range(i) if (i + j) % 2]
    primes = sum(1 for k in range(2, n) if all(k % d for d in range(2, k)))
    extremes = min(x[i] - i for i in range(n)), max(squares), any(v > 5 for v in x), 9.0 in squares
    return np.array(squares) + 1, pairs, primes, extremes, sum(squares)


def stacked_rows(x, limit):
    return np.array([row for row in x if row[0] >= limit]), np.array([x.T @ x * k for k in x[:, 0]])


def ragged_rows(x):
    return np.array([x[: n // 20 + 1] for n in range(len(x))])


def rolling_rows(n):
    last = [1]
    for _ in range(n):
        row = [1]
        for k in range(1, len(last)):
            row.append(last[k - 1] + last[k])
        row.append(1)
        last = row
    return last


class Shape(enum.Enum):
    ROUND = 1
    SQUARE = 2


class Vector:
    unit = 1.0

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __mul__(self, factor):
        return Vector(self.x * factor, self.y * factor)

    __rmul__ = __mul__

    def __abs__(self):
        return self.x * self.x + self.y * self.y

    @property
    def turned(self):
        return Vector(-self.y * self.unit, self.x)

    def __repr__(self):
        return f"{type(self).__name__}({vars(self)})"


class Named(Vector):
    def __init__(self, x, y):
        super().__init__(x, y)
        self.name = "named"


def orbit(position, shape, n):
    for _ in range(n):
        position += 0.125 * position.turned
        if shape == Shape.SQUARE and shape != Shape.ROUND:
            position = position * 0.5
    return position, abs(position), Named(position.x, 2)


CASES = [
    (best_returns, np.arange(30.0) % 7),
    (history, [], 50),
    (history, ["earlier"], 50),
    (bubble_sort, [5, 3, 9, 1, 1, 8, 2] * 3),
    (bubble_sort, [5, 3.5, 9, np.float64(1), True] * 3),
    (edit_distance, "intention" * 2, "éxecution€"),
    (mixed_types, 30),
    (flood, ["..#.", ".##.", "...."]),
    (letters, "the quick brown fox jumps over the lazy dog" * 2),
    (lookups, {0: 1.5, 2: 2.5}, 40),
    (comprehensions, np.arange(30.0), 25),
    (rolling_rows, 30),
    (stacked_rows, np.arange(60.0).reshape(20, 3), 10),
    (orbit, Vector(1.0, 0.0), Shape.ROUND, 40),
    (orbit, Vector(np.ones(9), np.zeros(9)), Shape.SQUARE, 40),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_it_is_one_region_and_does_what_python_does(case):
    function, *args = case
    jitted = nd.jit(function, strict=True)
    assert outcome(jitted, args) == outcome(jitted, args) == outcome(function, args)
    assert jitted.traces == 1


def grows_while_read(queue):
    for item in queue:
        if item > 1:
            queue.append(item // 2)
    return len(queue)


def shrinks_while_read(items):
    total = 0
    for item in items:
        total += item + items.pop()
    return total


def writes_through_two_names(rows, first, n):
    for i in range(n):
        rows[i % 2][0] += 1
        rows[1][1] += first[0]


def total_of(items, n):
    total = 0
    for i in range(n):
        total += items[i]
    return total


def largest(x, n):
    return max(x[i] for i in range(n))


ROW = [1, 2]
SURPRISES = [
    (grows_while_read, list(range(100))),
    (shrinks_while_read, list(range(100))),
    (writes_through_two_names, [ROW, [3, 4]], ROW, 30),
    (total_of, list(range(30)), 31),
    (total_of, [*range(30), 1 << 70, 5], 32),
    (total_of, [*range(30), "text"], 31),
    (total_of, dict.fromkeys(range(30), 2), 31),
    (rolling_rows, 80),
    (stacked_rows, np.arange(60.0).reshape(20, 3), 100),
    (ragged_rows, np.arange(30)),
    (comprehensions, np.zeros(30), 25),
    (largest, np.ones(30), 0),
]


@pytest.mark.parametrize("case", SURPRISES, ids=lambda case: case[0].__name__)
def test_python_takes_over_where_a_container_is_not_as_expected(case):
    function, *args = case
    assert outcome(nd.jit(function), args) == outcome(function, args)


def test_a_list_of_another_type_gets_code_of_its_own():
    jitted = nd.jit(total_of, strict=True)
    found = [jitted([one] * 500, 500) for one in (1, 1.0, np.int8(0), 1)]
    assert (repr(found), jitted.traces) == (repr([500, 500.0, np.int8(0), 500]), 3)


def makes_lists(n):
    total = 0.0
    for i in range(n):
        row = []
        for j in range(i % 7 + 1):
            row.append((j * 0.5, j + 1000))
        total += row[i % len(row)][0]
    return total


def test_objects_that_a_long_loop_makes_are_freed_on_the_way():
    jitted = nd.jit(makes_lists, strict=True)
    assert jitted(100) == makes_lists(100)
    before = sys.getallocatedblocks()
    tracemalloc.start()
    try:
        jitted(400_000)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()
    assert sys.getallocatedblocks() < before + 5000


def test_another_thread_may_replace_the_rows_that_a_region_holds():
    rows, done = [[1.0] * 100 for _ in range(50)], threading.Event()

    @nd.jit(strict=True)
    def read(rows, n):
        total = 0.0
        for i in range(n):
            row = rows[i % 50]
            for j in range(100):
                total += row[j]
        return total

    def replace():
        while not done.wait(1e-4):
            rows[:] = [[1.0] * 100 for _ in range(50)]

    (thread := threading.Thread(target=replace)).start()
    try:
        assert read(rows, 300_000) == 30e6
    finally:
        done.set()
        thread.join()


def test_a_pause_passes_over_a_list_that_a_variable_does_not_hold_yet():
    def last_pair(n):
        best, total = None, 0.0
        for i in range(n):
            total = total * 0.5 + i
            if i == n - 2:
                best = [total]
                for k in range(i % 7):
                    best.append(k + 0.5)
        return best

    assert nd.jit(last_pair, strict=True)(5_000_000) == last_pair(5_000_000)
