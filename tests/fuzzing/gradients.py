"""Programs of views, indexing and overlapping writes, differentiated and checked against NumPy.

NumPy runs each on complex numbers: a tiny imaginary part follows a direction exactly (Squire and
Trapp, 1998).
"""

import math

import numpy as np
from sources import defined

import ndfuse as nd
from fuzzing.surface import SurfaceWriter
from fuzzing.words import run, words

TINY = 1e-100


class GradientWriter(SurfaceWriter):
    """Keeps to smooth functions of float64. `start` marks an array that is differentiated by."""

    dtypes = ("float64",)

    def __init__(self, *args, **keywords):
        super().__init__(*args, **keywords)
        self.scope |= {"start": np.copy, "constant": np.copy}

    def source(self, shape):
        return f"constant({super().source(shape)} / 9)"

    def tame(self, text):
        return f"xp.asarray({text})" if np.max(abs(self.value(text))) < 3 else f"xp.tanh({text})"

    def mask(self, shape):
        return f"xp.asarray(numbers({self.amounts.randrange(99)}, {shape}, 'bool'))"

    def layouts(self, a, b):
        layouts = [f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"xp.sin({a})", f"{a}.copy()"]
        layouts += [f"({a} / (2 + {b} ** 2))", f"xp.exp({a} / 3)"]
        if shape := self.value(a).shape:
            axis = self.random.randrange(len(shape))
            layouts += [f"({b} * {a}.mean({axis}, keepdims=True))"]
            layouts += [f"(xp.cumsum({a}, axis={axis}) / {shape[axis]})"]
            layouts += [f"xp.roll({a}, 2, axis={axis})", f"xp.where({self.mask(shape)}, {a}, {b})"]
            layouts += [f"xp.stack([{a} * {b}, {a} - {b}], axis=-1).sum(-1)"]
            square = self.source((shape[-1],) * 2)
            layouts += [f"({a} @ xp.array({square}) / {shape[-1]})"] * (shape[-1] <= 70)
        return [text.__str__ for text in layouts]

    def create(self):
        shape = self.shape if self.random.random() < 0.7 else self.new_shape()
        self.bind(self.source(shape).replace("constant", "start"))

    def compute(self):
        self.bind(f"xp.asarray({self.expression(self.value(self.pick()).shape, 2)})[...]")

    def join(self):
        a = self.pick()
        axis, _ = self.axis_of(a)
        options = [f"xp.concatenate([{a}, xp.flip({a})], {axis})", f"xp.repeat({a}, 2, {axis})"]
        if self.is_sized(text := self.random.choice([*options, f"xp.pad({a}, 1, 'edge')"])):
            self.bind(f"xp.array({text}, order='C')")

    def write(self):
        name = self.pick()
        target = self.random.choice([name, self.view(name), self.view(name)])
        kind = self.random.random()
        if not self.value(target).flags.writeable:
            return
        if kind < 0.2:
            target = f"{target}[{self.key(target, not self.is_traced)}]"
            if self.is_sized(target):
                self.run(f"{target} = fresh({self.expression(self.value(target).shape, 1)})")
            return
        shape = self.value(target).shape
        if kind < 0.28:
            self.run(f"{target}[...] = 0.5")
        elif kind < 0.62:
            self.run(f"{target}[...] = fresh({self.expression(shape, self.random.randrange(3))})")
        else:
            sign = self.random.choice("+-*")
            self.run(f"t = {target}; t {sign}= fresh({self.expression(shape, 1)}); del t")

    def select(self):
        name = self.pick()
        if self.is_sized(text := f"{name}[{self.key(name, not self.is_traced)}]"):
            self.bind(f"xp.array({text}, order='C')")

    def show(self):
        self.run(f"show(xp.sin({self.view(self.pick())}))")

    def steps(self):
        steps = {self.create: 8, self.compute: 22, self.take_view: 12, self.other_view: 5}
        return steps | {self.gather: 3, self.select: 5, self.join: 4, self.write: 36, self.show: 8}


def _loss(xp, text, starts, constant):
    shown, starts = [], iter(starts)
    run(text, xp, start=lambda _: next(starts), constant=constant, show=shown.append)
    return _weighed(shown)


def _weighed(shown):
    return sum((x * np.cos(np.arange(x.size)).reshape(x.shape)).sum() for x in shown)


def _as_function(text):
    """Return the loss as a function that has source, so that `nd.jit` can compile it."""
    lines = [
        "shown, starts = [], list(given)",
        "start, show = lambda _: starts.pop(0), lambda x: shown.append(x)",
        *text.splitlines(),
        "return weighed(shown)",
    ]
    scope = words(nd) | {"constant": np.copy, "weighed": _weighed}
    return defined("\n    ".join(["def loss(given):", *lines]), scope)["loss"]


def _by_collector(loss, arrays):
    manager = nd.NDManager()
    for x in arrays:
        x.attach(manager)
        x.attach_gradient()
    with manager, nd.Workspace(), nd.GradientCollector() as collector:
        collector.backward(loss(arrays))
        return [np.array(x.gradient) for x in arrays]


def _by_replay(loss, arrays):
    gradient = nd.jit(nd.grad(loss), strict=True)
    gradient([x * 0.5 for x in arrays])
    return gradient(arrays)


FRONT_ENDS = {
    "grad": lambda loss, arrays: nd.grad(loss)(arrays),
    "collector": _by_collector,
    "jit": _by_replay,
}


def compare(text, front_end):
    starts, rng = [], np.random.default_rng(0)
    run(text, np, start=lambda x: starts.append(x) or x.copy("K"), constant=np.copy)
    directions = [rng.normal(size=x.shape) for x in starts]
    moved = [x.astype(complex) for x in starts]
    for x, direction in zip(moved, directions, strict=True):
        x.imag = TINY * direction
    # Constants are made complex too, so that they can be written to.
    expected = np.imag(_loss(np, text, moved, lambda x: x + 0j)) / TINY
    arrays = [nd.asarray(x) for x in starts]
    loss = _as_function(text) if front_end == "jit" else lambda x: _loss(nd, text, x, np.copy)
    found = FRONT_ENDS[front_end](loss, arrays)
    slope = sum((np.asarray(g) * v).sum() for g, v in zip(found, directions, strict=True))
    assert math.isclose(slope, expected, rel_tol=1e-9, abs_tol=1e-9), (slope, expected)
