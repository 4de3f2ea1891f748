"""The kinds of program: how each is written, and how it is judged."""

import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import ndfuse as nd
from fuzzing import concurrency, faults, gradients
from fuzzing.paths import PATHS
from fuzzing.surface import ComplexWriter, SurfaceWriter
from fuzzing.words import assert_same, compare, numbers, run
from fuzzing.writer import LARGE, LONG, SMALL, Writer
from ndfuse._runtime.force import clear_plans

NEXT_ROUND = "\n# again\n"


def _core(seed, scale):
    return Writer(seed, scale).program(20)


def _either(seed):
    return random.Random(seed).choice([Writer, SurfaceWriter])


def _rounds(writer, seed, scale, length, variants):
    scale = LONG if scale is SMALL else scale
    return NEXT_ROUND.join(writer(seed, scale, variant).program(length) for variant in variants)


def _resized(seed, scale):
    """The same few lines at many sizes and offsets, and then at some of those again."""
    variants = [*range(10), 0, 5] if seed % 3 == 0 else [0, 1, 2, 3, 0]
    return _rounds(_either(seed), seed, scale, 7, variants)


def _compare_histories(text):
    """With rounded numbers, no bit may depend on what ran before, or on the number of threads."""

    def rounded(*args):
        data = numbers(*args)
        return data * data.dtype.type(0.37) if data.dtype.kind == "f" else data

    rounds = text.split(NEXT_ROUND)
    run(text, np, numbers=rounded)
    with nd.config(threads=1):
        forwards = [run(lines, nd, numbers=rounded) for lines in rounds]
    clear_plans()
    with nd.config(threads=3):
        backwards = [run(lines, nd, numbers=rounded) for lines in reversed(rounds)]
    for found, expected in zip(reversed(backwards), forwards, strict=True):
        assert_same(found, expected)


def _traced(seed, scale, writes=None):
    """A stretch under `nd.jit`, which gets the arrays so far as arguments or as globals.

    It is traced, replayed on what it left, and then given other arrays, perhaps one of them twice.
    """
    writer, choices = (writes or _either(seed))(seed, scale), random.Random(seed)
    writer.extend(choices.randint(1, 10))
    while not writer.arrays:
        writer.step()
    before, start = list(writer.arrays), len(writer.lines)
    writer.is_traced = True
    writer.extend(start + 10)
    names = [name for name in before if choices.random() < 0.6]
    results = [name for name in writer.arrays[len(before) :] if choices.random() < 0.6]

    def another(name):
        data = writer.scope[name]
        alike = [
            other
            for other in before
            if (x := writer.scope[other]).flags.writeable
            and (x.shape, x.dtype) == (data.shape, data.dtype)
        ]
        moved = f"xp.stack([{name}] * 3)[{choices.randrange(3)}, ...]"
        flipped = f"xp.flip({name}[None])[0, ...]"
        return choices.choice([f"{name}.copy()", moved, flipped, *alike])

    def call(arguments):
        shown = f"stretch({', '.join(arguments)}) + [{', '.join(before + writer.exports)}]"
        return f"for x in {shown}: show(x)"

    lines = [*writer.lines[:start], f"@jit\ndef stretch({', '.join(names)}):"]
    lines += [f"    {line}" for line in (*writer.lines[start:], f"return [{', '.join(results)}]")]
    traces = "getattr(stretch, 'traces', 0)"
    lines += [call(names), f"traces = {traces}", call(names), f"assert {traces} == traces"]
    return "\n".join([*lines, call(map(another, names))])


def _differentiated(seed, scale, is_traced=False):
    writer = gradients.GradientWriter(seed, scale)
    writer.is_traced = is_traced
    return writer.program(10)


class Kind(NamedTuple):
    write: Callable
    judge: Callable


KINDS = {
    "core": Kind(_core, compare),
    "starved": Kind(_core, faults.compare_starved),
    "interrupted": Kind(_core, faults.compare_interrupted),
    "handled": Kind(_core, concurrency.compare_with_handlers),
    "threads": Kind(
        lambda seed, scale: concurrency.NEXT_THREAD.join(
            Writer(3 * seed + n, scale).program(12) for n in range(3)
        ),
        concurrency.compare_on_threads,
    ),
    "counters": Kind(concurrency.counting_program, concurrency.compare_counts),
    "surface": Kind(lambda seed, scale: SurfaceWriter(seed, scale).program(20), compare),
    "resized": Kind(_resized, compare),
    "history": Kind(
        lambda seed, scale: _rounds(Writer, seed, scale, 7, range(5)), _compare_histories
    ),
    "jit": Kind(_traced, compare),
    "complex": Kind(lambda seed, scale: ComplexWriter(seed, scale).program(20), compare),
    "jit-complex": Kind(partial(_traced, writes=ComplexWriter), compare),
    "grad": Kind(_differentiated, partial(gradients.compare, front_end="grad")),
    "collector": Kind(_differentiated, partial(gradients.compare, front_end="collector")),
    "jit-grad": Kind(
        partial(_differentiated, is_traced=True), partial(gradients.compare, front_end="jit")
    ),
    "resized-grad": Kind(
        lambda seed, scale: _rounds(gradients.GradientWriter, seed, scale, 5, range(4)),
        partial(gradients.compare, front_end="grad"),
    ),
}


def program(seed, kind, path):
    return KINDS[kind].write(seed, LARGE if path == "large" else SMALL)


def judge(text, kind, path):
    with PATHS[path]():
        KINDS[kind].judge(text)


def check(seed, kind="core", path="compiled"):
    text = program(seed, kind, path)
    try:
        judge(text, kind, path)
    except Exception as error:
        error.add_note(f"python tools/soak.py fuzz {seed} 1 --only {kind}/{path}\n{text}")
        raise
