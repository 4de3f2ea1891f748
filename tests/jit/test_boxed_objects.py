"""Arrays and instances in containers that change, and sets, deques and heaps."""

import bisect
import gc
import heapq
import weakref
from collections import deque
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import pytest

import ndfuse as nd


@pytest.fixture(autouse=True)
def _compiling():
    with nd.config(mode="auto", default_device=nd.cpu()):
        yield


def outcome(function, args):
    args = deepcopy(args)
    with np.printoptions(floatmode="unique", threshold=10**6):
        try:
            return repr((function(*args), args))
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            return repr((error, args))


def trajectory(x, n):
    path = [x]
    for _ in range(n):
        x = x + 0.5 * x[::-1]
        path.append(x)
    return path, x


def snapshots(x, log, n):
    for step in range(n):
        x += 1
        log.append((step, x.copy(), x))


def filled_after_appending(n):
    rows = []
    for i in range(n):
        row = np.zeros(6)
        rows.append(row)
        row[i % 6] = i
        rows[i // 2] += 1
    return np.array(rows)


def recurrence(states, n):
    for _ in range(n):
        states.append(states[-1] - 0.25 * states[-2])


def table_of_rows(table, n):
    for i in range(n):
        if i % 7 not in table:
            table[i % 7] = np.zeros(3)
        table[i % 7][i % 3] += table[0].max() + 1


def ragged(rows):
    total = 0.0
    for row in rows:
        doubled = row * 2
        row[:] = 1
        total += doubled.sum()
    return total


def through_an_alias(rows, first, n):
    total = 0.0
    for i in range(n):
        before = first + 1
        rows[i % len(rows)][1:] = first[:-1] + i
        total += before.sum()
    return total


def stack_of_arrays(x, n):
    waiting, total = [x], 0.0
    while waiting and n:
        n, top = n - 1, waiting.pop()
        total += top.sum()
        if top[0] < 5:
            waiting.append(top + 1)
            waiting.append(top + 2)
    return total, waiting


@dataclass(eq=False)
class Particle:
    place: np.ndarray
    speed: np.ndarray
    mass: float = 1.0
    hits: int = 0
    leader: object = None

    @property
    def energy(self):
        return self.mass * (self.speed * self.speed).sum()

    def move(self, others):
        for other in others:
            if other is not self and abs(other.place - self.place).max() < 2:
                self.hits += 1
                self.speed = self.speed - 0.125 * other.speed
        self.place += self.speed

    def __repr__(self):
        return repr((self.place, self.speed, self.mass, self.hits))


class Heavy(Particle):
    def move(self, others):
        self.mass *= 2.0


def particles(kinds=(Particle,), n=20):
    found = [kinds[i % len(kinds)](np.array([i, 0.0]), np.array([0.5, i % 3])) for i in range(n)]
    for behind, ahead in zip(found[1:], found, strict=False):
        behind.leader = ahead
    return found


def swarm(group, steps):
    for _ in range(steps):
        for one in group:
            one.move(group)
    return sum(x.energy for x in group)


def queue_lengths(group):
    lengths = []
    for one in group:
        count = 0
        while one.leader is not None:
            one, count = one.leader, count + 1
        lengths.append(count)
    return lengths


def first_and_all(first, group):
    for one in group:
        one.mass += first.mass
        first.hits += 1


def breadth_first(walls):
    seen, waiting, order = {(0, 0)}, deque([(0, 0)]), []
    while waiting:
        i, j = waiting.popleft()
        order.append(i * 10 + j)
        for step in ((i + 1, j), (i, j + 1)):
            if max(step) < len(walls) and not walls[step] and step not in seen:
                seen.add(step)
                waiting.append(step)
    return order, sorted(seen), len(seen)


def cheapest_first(costs):
    heap, order = [], []
    for i in range(len(costs)):
        heapq.heappush(heap, (costs[i], i))
    while heap:
        order.append(heapq.heappop(heap)[1])
    return order


def kept_in_order(values, x):
    for item in x:
        values.insert(bisect.bisect_left(values, item), item)
        if values.count(item) > 2:
            values.remove(item)
    values.reverse()
    return values.index(x[0])


def unvisited(x, visited):
    for _ in range(5):
        rest = x.copy()
        rest[list(visited)] = 0
        visited.add(int(rest.argmax()))


def best_so_far(x):
    best, cost = None, np.inf
    for i in range(len(x)):
        for j in range(i):
            if x[i] - x[j] < cost:
                best, cost = {"pair": [i, j], "between": x[j:i]}, x[i] - x[j]
    return best


def as_array(items, x):
    for item in x:
        items.append(item)
    return np.array(items) * 3


ROWS = [np.arange(5.0) + n for n in range(20)]
GROUP = particles()
CASES = [
    (trajectory, np.arange(3.0), 20),
    (trajectory, np.arange(10.0, dtype=np.float32).reshape(5, 2), 70),
    (snapshots, np.arange(3), [], 70),
    (filled_after_appending, 30),
    (recurrence, [np.ones(2, complex), np.arange(2.0) * 1j], 30),
    (table_of_rows, {0: np.ones(3)}, 40),
    (ragged, [np.arange(float(n % 9)) for n in range(30)]),
    (through_an_alias, ROWS, ROWS[3], 50),
    (stack_of_arrays, np.zeros(2), 17),
    (swarm, GROUP, 3),
    (queue_lengths, GROUP),
    (first_and_all, GROUP[4], GROUP),
    (breadth_first, np.arange(36).reshape(6, 6) % 5 == 3),
    (cheapest_first, np.arange(30.0) * 7 % 11),
    (kept_in_order, [np.float64(3)], np.arange(40.0) % 7),
    (best_so_far, np.arange(12.0) * 5 % 7),
    (as_array, [0, 1], np.arange(20)),
    (as_array, [0, 1.5], np.arange(20)),
    (unvisited, np.arange(12.0) * 5 % 12, {3}),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_it_is_one_region_and_does_what_python_does(case):
    function, *args = case
    jitted = nd.jit(function, strict=True)
    assert outcome(jitted, args) == outcome(jitted, args) == outcome(function, args)
    assert jitted.traces == 1


def views(x, n):
    rows = []
    for i in range(n):
        rows.append(x[i % 3])
    x += 1
    return rows


def removes(items, n):
    for i in range(n):
        items.remove(i)


def changed(change):
    group = particles(n=100)
    change(group[97])
    return group


SURPRISES = [
    (views, np.zeros((3, 5)), 30),
    (trajectory, np.ones((5, 6)).T, 20),
    (ragged, [*ROWS * 5, np.arange(5)]),
    (ragged, [*ROWS * 5, np.ones((2, 2))]),
    (ragged, [*ROWS * 5, np.ma.ones(5)]),
    (ragged, [*ROWS * 5, None]),
    (as_array, [0, 1], np.arange(0.0)),
    (as_array, [], np.arange(0)),
    (removes, set(range(30)), 31),
    (removes, [*range(30)], 31),
    (swarm, changed(lambda x: setattr(x, "move", len)), 2),
    (swarm, changed(lambda x: setattr(x, "mass", 3)), 2),
    (queue_lengths, changed(lambda x: setattr(x, "leader", 5))),
    (swarm, particles((Particle, Heavy)), 3),
]


@pytest.mark.parametrize("case", SURPRISES, ids=lambda case: case[0].__name__)
def test_python_takes_over_where_an_item_is_not_as_expected(case):
    function, *args = case
    assert outcome(nd.jit(function), args) == outcome(function, args)


def test_an_appended_array_is_the_variables_own_object():
    x = np.arange(3.0)
    path, last = nd.jit(trajectory, strict=True)(x, 20)
    assert path[0] is x
    assert path[-1] is last
    assert all(y.flags.owndata for y in path)
    assert len({y.ctypes.data for y in path}) == 21


def test_a_region_lets_go_of_the_arrays_that_it_held():
    rows = deepcopy(ROWS)
    path, _ = nd.jit(trajectory, strict=True)(np.arange(3.0), 20)
    nd.jit(ragged, strict=True)(rows)
    references = [*map(weakref.ref, (*rows, *path))]
    del rows, path, _
    gc.collect()
    assert not any(x() is not None for x in references)
