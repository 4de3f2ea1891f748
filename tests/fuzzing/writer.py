"""Programs of views, overlapping writes, reductions and exports.

Elements are small whole numbers, so every result is exact and must match exactly.

Choices come from two streams. `random` decides what a line does. `amounts` decides its offsets,
lengths and constants. So writers with one seed and different `variant`s write nearly the same lines
at different sizes, which is what tries the reuse of plans and kernels.
"""

import math
import random
from typing import NamedTuple

import numpy as np

from fuzzing.words import words


class Scale(NamedTuple):
    extents: list[int]
    smallest: int
    largest: int


SMALL = Scale([1, 2, 3, 3, 4, 5, 7, 8, 12, 17, 33, 37, 70], 1, 12_000)
# Mostly axes that are too long to be compiled in.
LONG = Scale([1, 2, 3, 12, 35, 37, 40, 48, 64, 70, 130, 1000], 35, 12_000)
LARGE = Scale(
    [1, 2, 3, 12, 40, 64, 200, 257, 300, 513, 3000, 20_000, 40_000, 70_001], 9000, 160_000
)
COMPILED_IN = 32


class Writer:
    """Writes a program, running each line on NumPy to learn what the next may use."""

    dtypes = ("float64", "float64", "float32", "float32", "int32", "int64", "int16")

    def __init__(self, seed, scale=SMALL, variant=0):
        self.seed, self.scale, self.steps_taken = seed, scale, 0
        self.random, self.amounts = random.Random(seed), random.Random(f"{seed} {variant}")
        self.extents = {n: self.varied(n) if variant else n for n in scale.extents}
        self.lines, self.scope = [], words(np)
        self.arrays, self.exports, self.outside = [], [], []
        self.is_traced = False
        self.shape = self.new_shape()

    def varied(self, extent):
        if extent <= COMPILED_IN:
            return extent
        near = [extent + self.amounts.randint(-2, 2), extent - extent % 16 + 16]
        far = self.amounts.randint(max(COMPILED_IN + 1, extent // 2), extent * 5 // 4)
        return self.amounts.choice([extent, *near, far, far])

    def new_shape(self):
        while True:
            shape = self.random.choices(
                self.scale.extents, k=self.random.choice([1, 2, 2, 2, 3, 3])
            )
            if self.scale.smallest <= math.prod(shape) <= self.scale.largest:
                return tuple(self.extents[n] for n in shape)

    def value(self, text):
        return self.scope[text] if text.isidentifier() else eval(text, self.scope)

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
        dtype, order = self.random.choice(self.dtypes), self.random.choice("CCF")
        return f"numbers({self.amounts.randrange(99)}, {shape}, '{dtype}', '{order}')"

    def indices(self, shape, extent):
        """Return positions along an axis, some of them negative."""
        dtype = self.random.choice(["int32", "int64"])
        found = f"xp.asarray(numbers({self.amounts.randrange(99)}, {shape}, '{dtype}'))"
        return f"({found} * {self.amounts.choice([1, 7, 101])} % {extent} - 1)"

    def window(self, extent, length):
        """Return a slice of `length` elements out of `extent`."""
        step = self.random.choice([1, 1, 1, 1, -1, 2, 3, -2])
        if (length - 1) * abs(step) >= extent:
            step //= abs(step)
        spare = extent - 1 - (length - 1) * abs(step)
        low = self.amounts.choice([0, spare, *self.amounts.choices(range(spare + 1), k=2)])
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
                some = extent - self.amounts.randint(0, extent // 4)
                length = max(1, choose([extent, extent, extent - 1, extent - 2, extent // 2, some]))
                options = [self.window(extent, length)] * 5 + [str(self.amounts.randrange(extent))]
                parts.append(choose(options))
            if self.random.random() < 0.2 and len(shape) < 4:
                parts.insert(self.random.randrange(len(parts) + 1), "None")
            return f"{name}[{', '.join(parts)}, ...]"
        if kind < 0.75:
            return f"{name}.transpose({self.random.sample(range(len(shape)), len(shape))})"
        size = math.prod(shape)
        factor = self.amounts.choice([n for n in range(1, 71) if size % n == 0])
        new = choose([(size,), (factor, -1), (-1, factor), shape[::-1], (shape[0], -1)])
        return f"{name}.reshape({new}, order='{choose('CCF')}')"

    def fitting(self, shape):
        """Return an operand that broadcasts to `shape`: for choice, a view of an existing array."""
        for _ in range(6):
            name = self.pick()
            text = self.random.choice([name, name, f"{name}.T", None]) or self.view(name)
            have = self.value(text).shape
            if len(have) <= len(shape):
                pairs = list(zip(have, shape[len(shape) - len(have) :], strict=True))
                if all(n in (1, m) for n, m in pairs):
                    return text
                lengths = [m if n >= m else 1 for n, m in pairs]
                if math.prod(lengths) > 1:
                    return f"{text}[{', '.join(map(self.window, have, lengths))}]"
        return f"xp.array({self.source(shape)})"

    def summable(self, text):
        """Widen a float whose total could round, since the order of adding is not NumPy's."""
        data = self.value(text)
        if data.dtype.kind not in "fc":
            return text
        bound = data.size * (1000 if self.is_traced else float(abs(data).max()))
        wider = "float64" if data.dtype.kind == "f" else "complex128"
        return text if bound < 2 ** np.finfo(data.dtype).nmant else f"{text}.astype('{wider}')"

    def layouts(self, a, b):
        """Return functions that each write a way to combine two operands."""
        choose, constant = self.random.choice, self.amounts.choice([2, -1, 3])
        simple = [f"({a} + {b})", f"({a} - {b})", f"({a} * {constant})", f"({constant + 3} - {a})"]
        simple += [f"xp.maximum({a}, {b})", f"xp.where({a} > 0, {b}, 4)", f"abs({a})"]
        simple += [f"(({a} % 7) * ({b} % 5))"]
        layouts = [text.__str__ for text in simple] + [lambda: self.cast(a, choose(self.dtypes))]
        if not (shape := self.value(a).shape):
            return layouts
        axis, square = self.random.randrange(len(shape)), (shape[-1],) * 2
        layouts += [
            lambda: f"({b} - {a}.max({axis}, keepdims=True))",
            lambda: f"({b} + {self.summable(a)}.sum({axis}, keepdims=True) % 9)",
            lambda: f"({b} + xp.cumsum({self.summable(a)}, axis={axis}) % 9)",
            lambda: f"xp.roll({a}, {self.amounts.choice([1, -2, 5])}, axis={axis})",
            lambda: f"xp.sort({a}, axis={axis})",
            lambda: f"xp.stack([{a} + {b}, {a} * {b}, {b} - {a}], axis=-1).max(-1)",
            lambda: (
                f"({a} % 5 @ ({self.fitting(square)} % 3 + xp.zeros({square})))"
                if shape[-1] <= 300
                else a
            ),
        ]
        return layouts

    def cast(self, text, dtype):
        return f"{text}.astype('{dtype}')"

    def expression(self, shape, depth):
        if not depth:
            return self.fitting(shape)
        a = self.expression(shape, depth - 1)
        b = self.expression(shape, self.random.choice([0, depth - 1]))
        return self.random.choice(self.layouts(a, b))()

    def tame(self, text):
        return f"({text} % 19)" if self.is_traced or np.max(abs(self.value(text))) > 100 else text

    def keep(self, text):
        """Name a result. NumPy gives a number where there are no axes, so that is made an array."""
        text = self.tame(text)
        return self.bind(text if self.value(text).shape else f"xp.asarray({text})[...]")

    def storable(self, text, dtype):
        return text

    def create(self):
        shape = self.shape if self.random.random() < 0.7 else self.new_shape()
        if self.random.random() < 0.15 and not self.is_traced:
            self.bind(f"share({self.bind(self.source(shape), self.outside)})")
        else:
            counted = f"xp.arange({math.prod(shape)}).reshape({shape}) % 11"
            fresh = [f"xp.array({self.source(shape)})"] * 4 + [f"xp.ones({shape})", counted]
            self.bind(self.random.choice(fresh))

    def compute(self):
        self.keep(self.expression(self.value(self.pick()).shape, self.random.randint(1, 3)))

    def take_view(self):
        self.bind(self.view(self.pick()))

    def reduce(self):
        name = self.pick()
        shape, choose = self.value(name).shape, self.random.choice
        text = choose([name, self.view(name), None]) or self.tame(self.expression(shape, 2))
        is_pairs = self.random.random() < 0.3
        if is_pairs and shape and math.prod(shape) * shape[0] < 8 * self.scale.largest:
            text = self.tame(f"({name}[:, None] - {self.fitting(shape)})")
        rank = len(self.value(text).shape)
        axes = tuple(self.random.sample(range(rank), self.random.randint(min(1, rank), rank)))
        function = choose(["sum", "sum", "sum", "max", "min", "argmax", "argmin", "any"])
        axis = (axes[0] if len(axes) == 1 else None) if function.startswith("arg") else axes
        text = self.summable(text) if function == "sum" else text
        self.keep(
            f"(xp.{function}({text}, axis={axis}, keepdims={self.random.random() < 0.4}) * 1)"
        )

    def write(self):
        name = self.pick()
        target = self.random.choice([name, self.view(name), self.view(name)])
        data = self.value(target)
        if not data.flags.writeable:
            return
        source = self.tame(self.expression(data.shape, self.random.choice([0, 1, 1, 2])))
        source, kind = self.storable(source, data.dtype), self.random.random()
        if kind < 0.15:
            source = self.bind(f"xp.asarray({source})[...]")
        if kind < 0.5:
            self.run(f"{target}[...] = fresh({source})")
        elif kind < 0.6:
            self.run(f"{target}[...] = {self.amounts.randrange(9)}")
        elif kind < 0.65:
            self.run(f"{name}[{name} > 2] = 1")
        elif kind < 0.7:
            self.run(f"{name}[{tuple(map(self.amounts.randrange, self.value(name).shape))}] = 8")
        elif np.can_cast(self.value(source).dtype, data.dtype, "same_kind"):
            self.update(target, data.dtype, source)

    def update(self, target, dtype, source):
        self.run(f"t = {target}; t {self.random.choice('+-')}= {source}; t %= 23; del t")

    def gather(self):
        name = self.pick()
        if (data := self.value(name)).shape:
            axis = self.random.randrange(data.ndim)
            count = self.extents[self.random.choice(self.scale.extents)]
            if data.size // data.shape[axis] * count < 4 * self.scale.largest:
                self.bind(f"xp.take({name}, {self.indices((count,), data.shape[axis])}, {axis})")

    def export(self):
        self.bind(f"export({self.pick()})", self.exports)

    def write_through_export(self):
        if self.exports and self.value(name := self.random.choice(self.exports)).flags.writeable:
            self.run(f"{name}[...] = np.roll({name}, 1)")

    def forget_export(self):
        if self.exports:
            self.run(f"del {self.exports.pop(self.random.randrange(len(self.exports)))}")

    def write_outside(self):
        if self.outside:
            name = self.random.choice(self.outside)
            self.run(f"{name}[...] = np.roll({name}, 1)")

    def show(self):
        self.run(f"show({self.pick()})")

    def forget(self):
        if len(self.arrays) > 1:
            name = self.pick()
            self.arrays.remove(name)
            self.run(f"del {name}")

    def steps(self):
        """Return how often each step is taken."""
        steps = {self.create: 6, self.compute: 24, self.take_view: 12, self.reduce: 12}
        steps |= {self.write: 26, self.gather: 3}
        if not self.is_traced:
            steps |= {self.export: 3, self.write_outside: 2, self.show: 4, self.forget: 8}
            steps |= {self.write_through_export: 4, self.forget_export: 2}
        return steps

    def step(self):
        # Variants whose choices have parted meet again at the next step.
        self.steps_taken += 1
        self.random.seed(self.seed * 1000 + self.steps_taken)
        steps = self.steps() if self.arrays else {self.create: 1}
        self.random.choices(list(steps), list(steps.values()))[0]()

    def extend(self, length):
        while len(self.lines) < length:
            self.step()

    def program(self, length):
        """Return a program that ends by showing every array, and dropping it."""
        self.extend(length)
        names = self.arrays + self.exports + self.outside
        random.Random(self.seed).shuffle(names)
        return "\n".join([*self.lines, *(f"show({name}); del {name}" for name in names)])
