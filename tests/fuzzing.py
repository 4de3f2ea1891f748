"""A differential fuzzer: random lines of NumPy-style code, run on NumPy and then on ndfuse.

Elements are small whole numbers, so every result is exact and must match exactly. Run this file for
a long search: `python tests/fuzzing.py FIRST_SEED COUNT`.
"""

import contextlib
import math
import random
import sys
from unittest import mock

import numpy as np

import ndfuse as nd
from ndfuse._basics import tuning
from ndfuse._engine.force import clear_plans

DTYPES = ["float64", "float64", "float32", "float32", "int32", "int64", "int16"]
EXTENTS = [1, 2, 3, 3, 4, 5, 7, 8, 12, 17, 33, 37, 70]
LARGEST = 12_000

# With these limits, small arrays take every path that large ones do.
SHRUNK = {
    "DEFER_FROM": 24,
    "CHAIN_FROM": 12,
    "STREAM_FROM_BYTES": 2000,
    "STRIP_COLUMNS": 8,
    "DEFER_PRODUCT_WORK": 48,
    "PRODUCT_SLAB_BYTES": 2048,
    "DEFER_PATCH_BYTES": 2000,
    "POOL_FROM_BYTES": 64,
    "TASK_COST": 3000,
    "TINY_KERNEL": 16,
    "KERNEL_COST": 50,
    "ROWS_PER_PARTIAL": 4,
    "COLUMN_TILE": 64,
    "REGISTER_COLUMNS": 8,
    "REVIEW_WEIGHT": 40,
    "CUT_WEIGHT": 20,
    "CACHED_BYTES": 512,
    "MOST_OF_AN_ARRAY": 0.3,
}


@contextlib.contextmanager
def shrunk(mode):
    with mock.patch.multiple(tuning, **SHRUNK), nd.config(mode=mode):
        clear_plans()
        try:
            yield
        finally:
            clear_plans()


def numbers(seed, shape, dtype, order):
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype, order)


class Writer:
    """Writes a program, running each line on NumPy to learn what the next may use."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.scope = {"xp": np, "np": np, "numbers": numbers, "share": lambda x: x, "seen": []}
        self.scope["export"] = lambda x: x
        self.arrays, self.exports, self.outside = [], [], []
        self.shape = self.new_shape()

    def new_shape(self):
        while True:
            shape = tuple(self.random.choices(EXTENTS, k=self.random.choice([1, 2, 2, 2, 3, 3])))
            if math.prod(shape) <= LARGEST:
                return shape

    def value(self, text):
        return eval(text, self.scope)

    def run(self, line):
        exec(line, self.scope)
        self.lines.append(line)

    def bind(self, text, names=None):
        name = f"a{len(self.lines)}"
        self.run(f"{name} = {text}")
        (self.arrays if names is None else names).append(name)
        return name

    def pick(self):
        return self.random.choice(self.arrays[-4:] if self.random.random() < 0.6 else self.arrays)

    def source(self, shape):
        dtype, order = self.random.choice(DTYPES), self.random.choice("CCF")
        return f"numbers({self.random.randrange(99)}, {shape}, '{dtype}', '{order}')"

    def window(self, extent, length):
        """Return a slice of `length` elements out of `extent`."""
        steps = [s for s in (1, 1, 1, 1, -1, 2, 3, -2) if (length - 1) * abs(s) < extent]
        step = self.random.choice(steps)
        low = self.random.randrange(extent - (length - 1) * abs(step))
        high = low + (length - 1) * abs(step)
        return f"{low}:{high + 1}:{step}" if step > 0 else f"{high}:{low - 1 if low else ''}:{step}"

    def view(self, name):
        shape, choose = self.value(name).shape, self.random.choice
        kind = self.random.random()
        if not shape:
            return f"{name}[...]"
        if kind < 0.55:
            parts = []
            for extent in shape:
                length = max(1, choose([extent, extent, extent - 1, extent - 2, extent // 2]))
                options = [self.window(extent, length)] * 5 + [str(self.random.randrange(extent))]
                parts.append(choose(options))
            if self.random.random() < 0.2 and len(shape) < 4:
                parts.insert(self.random.randrange(len(parts) + 1), "None")
            return f"{name}[{', '.join(parts)}, ...]"
        if kind < 0.75:
            return f"{name}.transpose({self.random.sample(range(len(shape)), len(shape))})"
        size = math.prod(shape)
        factor = choose([n for n in range(1, 71) if size % n == 0])
        new = choose([(size,), (factor, -1), (-1, factor), shape[::-1], (shape[0], -1)])
        return f"{name}.reshape({new}, order='{choose('CCF')}')"

    def fitting(self, shape):
        """Return an operand that broadcasts to `shape`: for choice, a view of an existing array."""
        for _ in range(6):
            name = self.pick()
            text = self.random.choice([name, name, f"{name}.T", self.view(name)])
            have = self.value(text).shape
            if len(have) <= len(shape):
                pairs = list(zip(have, shape[len(shape) - len(have) :], strict=True))
                if all(n in (1, m) for n, m in pairs):
                    return text
                lengths = [m if n >= m else 1 for n, m in pairs]
                if math.prod(lengths) > 1:
                    return f"{text}[{', '.join(map(self.window, have, lengths))}]"
        return f"xp.array({self.source(shape)})"

    def expression(self, shape, depth):
        choose = self.random.choice
        if not depth:
            return self.fitting(shape)
        a, b = self.expression(shape, depth - 1), self.expression(shape, choose([0, depth - 1]))
        forms = [f"({a} + {b})", f"({a} - {b})", f"({a} * {choose([2, -1, 3])})", f"(5 - {a})"]
        forms += [f"xp.maximum({a}, {b})", f"xp.where({a} > 0, {b}, 4)", f"abs({a})"]
        forms += [f"{a}.astype('{choose(DTYPES)}')", f"(({a} % 7) * ({b} % 5))"]
        if rank := len(self.value(a).shape):
            axis = self.random.randrange(rank)
            forms += [f"({b} - {a}.max({axis}, keepdims=True))"]
            forms += [f"({b} + {a}.sum({axis}, keepdims=True) % 9)"]
            forms += [f"({b} + xp.cumsum({a}, axis={axis}) % 9)"]
            forms += [f"xp.roll({a}, {choose([1, -2])}, axis={axis})", f"xp.sort({a}, axis={axis})"]
            forms += [f"xp.stack([{a} + {b}, {a} * {b}, {b} - {a}], axis=-1).max(-1)"]
            depth = self.value(a).shape[-1]
            forms += [
                f"({a} % 5 @ ({self.fitting((depth, depth))} % 3 + xp.zeros({(depth,) * 2})))"
            ] * (depth <= 70)
        return choose(forms)

    def tame(self, text):
        return f"({text} % 19)" if np.max(abs(self.value(text))) > 100 else text

    def reduction(self):
        name = self.pick()
        shape, choose = self.value(name).shape, self.random.choice
        text = choose([name, self.view(name), self.tame(self.expression(shape, 2))])
        if self.random.random() < 0.3 and shape and math.prod(shape) * shape[0] < 8 * LARGEST:
            text = f"({name}[:, None] - {self.fitting(shape)})"
        rank = len(self.value(text).shape)
        axes = tuple(self.random.sample(range(rank), self.random.randint(min(1, rank), rank)))
        function = choose(["sum", "sum", "sum", "max", "min", "argmax", "argmin", "any"])
        axis = (axes[0] if len(axes) == 1 else None) if function.startswith("arg") else axes
        text = f"xp.{function}({text}, axis={axis}, keepdims={self.random.random() < 0.4})"
        return f"xp.asarray({self.tame(text + ' * 1')})[...]"

    def write(self):
        name = self.pick()
        target = self.random.choice([name, self.view(name), self.view(name)])
        data = self.value(target)
        if not data.flags.writeable:
            return
        source = self.tame(self.expression(data.shape, self.random.choice([0, 1, 1, 2])))
        kind = self.random.random()
        if kind < 0.15:
            source = self.bind(f"xp.asarray({source})[...]")
        if kind < 0.5:
            # NumPy itself misses some overlaps in assignment, so it is given a copy.
            self.run(f"{target}[...] = fresh({source})")
        elif kind < 0.6:
            self.run(f"{target}[...] = {self.random.randrange(9)}")
        elif kind < 0.65:
            self.run(f"{name}[{name} > 2] = -3")
        elif kind < 0.7:
            self.run(f"{name}[{tuple(map(self.random.randrange, self.value(name).shape))}] = 8")
        elif np.can_cast(self.value(source).dtype, data.dtype, "same_kind"):
            self.run(f"t = {target}; t {self.random.choice('+-')}= {source}; t %= 23; del t")

    def step(self):
        kind = self.random.random()
        if kind < 0.06 or not self.arrays:
            shape = self.shape if self.random.random() < 0.7 else self.new_shape()
            if self.random.random() < 0.15:
                self.bind(f"share({self.bind(self.source(shape), self.outside)})")
            else:
                counted = f"xp.arange({math.prod(shape)}).reshape({shape}) % 11"
                fresh = [f"xp.array({self.source(shape)})"] * 4 + [f"xp.ones({shape})", counted]
                self.bind(self.random.choice(fresh))
        elif kind < 0.3:
            shape = self.value(self.pick()).shape
            text = self.tame(self.expression(shape, self.random.randint(1, 3)))
            self.bind(text if self.value(text).shape else f"xp.asarray({text})[...]")
        elif kind < 0.42:
            self.bind(self.view(self.pick()))
        elif kind < 0.54:
            self.bind(self.reduction())
        elif kind < 0.8:
            self.write()
        elif kind < 0.83:
            name = self.pick()
            if shape := self.value(name).shape:
                axis = self.random.randrange(len(shape))
                indices = f"xp.asarray({self.source((self.random.choice(EXTENTS),))})"
                indices = f"{indices}.astype('int32') % {shape[axis]} - 1"
                if self.value(name).size < LARGEST // 4:
                    self.bind(f"xp.take({name}, {indices}, axis={axis})")
        elif kind < 0.86:
            self.bind(f"export({self.pick()})", self.exports)
        elif kind < 0.88 and self.outside:
            self.run(f"{self.random.choice(self.outside)}[...] //= 2")
        elif kind < 0.92:
            self.run(f"seen.append(np.array({self.pick()}))")
        elif len(self.arrays) > 1:
            name = self.pick()
            self.arrays.remove(name)
            self.run(f"del {name}")


def program(seed, length=24):
    """Return a program's lines, and the arrays that it shows on NumPy."""
    writer = Writer(seed)
    writer.scope["fresh"] = np.copy
    while len(writer.lines) < length:
        writer.step()
    names = writer.arrays + writer.exports + writer.outside
    writer.random.shuffle(names)
    for name in names:
        writer.run(f"seen.append(np.array({name})); del {name}")
    return writer.lines, writer.scope["seen"]


def check(seed):
    lines, expected = program(seed)
    scope = {"xp": nd, "np": np, "numbers": numbers, "export": np.asarray, "seen": []}
    scope |= {"share": lambda x: nd.asarray(x, copy=False), "fresh": lambda x: x}
    for number, line in enumerate(lines):
        try:
            exec(line, scope)
            if line.startswith("seen"):
                wanted = expected[len(scope["seen"]) - 1]
                np.testing.assert_array_equal(scope["seen"][-1], wanted, strict=True)
        except Exception as error:
            error.add_note("\n".join([f"Seed {seed}:", *lines[: number + 1]]))
            raise


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for mode in ("eager", "auto", "compiled"):
        with shrunk(mode):
            for seed in range(first, first + count):
                check(seed)
    print(f"{count} programs agree with NumPy in every mode")
