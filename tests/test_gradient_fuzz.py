"""Random programs of views and overlapping writes, differentiated and checked against NumPy.

NumPy runs each on complex numbers: a tiny imaginary part follows a direction exactly (Squire and
Trapp, 1998). Run this file for a long search: `python tests/test_gradient_fuzz.py FIRST COUNT`.
"""

import sys

import fuzzing
import numpy as np
import pytest

import ndfuse as nd

TINY = 1e-100


class Writer(fuzzing.Writer):
    """Keeps to smooth functions of float64. `start` makes the arrays that are differentiated by."""

    def __init__(self, seed):
        super().__init__(seed)
        self.starts = []
        self.scope |= {"fresh": np.copy, "start": lambda n: self.starts[n].copy("K")}

    def source(self, shape):
        order = self.random.choice("CCF")
        return f"numbers({self.random.randrange(99)}, {shape}, 'float64', '{order}') / 9"

    def expression(self, shape, depth):
        if not depth:
            return self.fitting(shape)
        a, b = self.expression(shape, depth - 1), self.fitting(shape)
        forms = [f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"xp.sin({a})", f"{a}.copy()"]
        if rank := len(self.value(a).shape):
            forms += [f"({b} * {a}.mean({self.random.randrange(rank)}, keepdims=True))"]
        text = self.random.choice(forms)
        return f"xp.asarray({text})" if np.max(abs(self.value(text))) < 3 else f"xp.tanh({text})"

    def write(self):
        name = self.pick()
        target = self.random.choice([name, self.view(name), self.view(name)])
        shape, kind = self.value(target).shape, self.random.random()
        if kind < 0.15 and shape:
            rows = self.random.choices(range(shape[0]), k=3)
            self.run(f"{target}[{rows}] = fresh({self.expression((3, *shape[1:]), 1)})")
        elif kind < 0.25:
            self.run(f"{target}[...] = 0.5")
        elif kind < 0.6:
            self.run(f"{target}[...] = fresh({self.expression(shape, self.random.randrange(3))})")
        else:
            sign = self.random.choice("+-*")
            self.run(f"t = {target}; t {sign}= fresh({self.expression(shape, 1)}); del t")

    def step(self):
        kind = self.random.random()
        if kind < 0.08 or not self.arrays:
            shape = self.shape if self.random.random() < 0.7 else self.new_shape()
            self.starts.append(self.value(self.source(shape)))
            self.bind(f"start({len(self.starts) - 1})")
        elif kind < 0.3:
            self.bind(f"xp.asarray({self.expression(self.value(self.pick()).shape, 2)})[...]")
        elif kind < 0.45:
            self.bind(self.view(self.pick()))
        elif kind < 0.52 and (shape := self.value(name := self.pick()).shape):
            axis = self.random.randrange(len(shape))
            self.bind(f"xp.take({name}, {self.random.choices(range(shape[axis]), k=4)}, {axis})")
        elif kind < 0.9:
            self.write()
        else:
            self.run(f"seen.append(xp.sin({self.view(self.pick())}))")


def program(seed, length=16):
    writer = Writer(seed)
    while len(writer.lines) < length:
        writer.step()
    return "\n".join([*writer.lines, f"seen += [{', '.join(writer.arrays)}]"]), writer.starts


def loss(xp, text, starts):
    scope = {"xp": xp, "numbers": fuzzing.numbers, "start": starts.__getitem__, "seen": []}
    if xp is np:
        # Constants are made complex too, so that they can be written to.
        scope |= {"fresh": np.copy, "numbers": lambda *args: fuzzing.numbers(*args) + 0j}
    exec(text, {"fresh": lambda x: x, **scope})
    weights = (np.cos(np.arange(x.size)).reshape(x.shape) for x in scope["seen"])
    return sum((x * w).sum() for x, w in zip(scope["seen"], weights, strict=True))


def check(seed, front_end):
    text, starts = program(seed)
    rng = np.random.default_rng(seed)
    directions = [rng.normal(size=x.shape) for x in starts]
    moved = [x.astype(complex) for x in starts]
    for x, direction in zip(moved, directions, strict=True):
        x.imag = TINY * direction
    expected = loss(np, text, moved).imag / TINY
    arrays = [nd.asarray(x) for x in starts]
    if front_end == "collector":
        for x in arrays:
            x.attach_gradient()
        with nd.GradientCollector() as collector:
            collector.backward(loss(nd, text, arrays))
        found = [x.gradient for x in arrays]
    else:
        gradient = nd.grad(lambda arrays: loss(nd, text, arrays))
        found = (nd.jit(gradient) if front_end == "jit" else gradient)(arrays)
    slope = sum((np.asarray(g) * v).sum() for g, v in zip(found, directions, strict=True))
    assert slope == pytest.approx(expected, rel=1e-9, abs=1e-9), f"Seed {seed}:\n{text}"


@pytest.mark.parametrize("front_end", ["grad", "collector"])
def test_at_usual_sizes(front_end):
    for seed in range(60):
        check(seed, front_end)


@pytest.mark.parametrize(
    ("setting", "front_end", "seeds"),
    [
        ("eager", "grad", range(100, 140)),
        ("auto", "collector", range(200, 206)),
        ("compiled", "grad", range(300, 304)),
        ("auto", "jit", range(400, 404)),
    ],
)
def test_on_the_paths_of_large_arrays(setting, front_end, seeds):
    with fuzzing.shrunk(setting):
        for seed in seeds:
            check(seed, front_end)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        with fuzzing.shrunk(("eager", "auto", "compiled", "auto")[seed % 4]):
            check(seed, ("grad", "collector", "jit")[seed % 3])
    print(f"{count} gradients agree with NumPy's")
