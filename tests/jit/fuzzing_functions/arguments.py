"""Plans the calls of a program, and builds their arguments against guard pages.

The calls of one program differ in sizes and values, and now and then in dtypes and layouts. A plan
is plain data, so that both sides build equal arguments from it.
"""

import math
from dataclasses import dataclass
from random import Random

import numpy as np
from guard_pages import guarded_block

import ndfuse as nd

# Each array's family and axes. Only arrays of one family overlap.
ARRAYS = {
    "a": ("float", "n"),
    "b": ("float", "n"),
    "A": ("float", "nm"),
    "B": ("float", "nm"),
    "r": ("float", "m"),
    "buffer": ("float", "n"),
    "u": ("int", "n"),
    "v": ("int", "n"),
    "z": ("complex", "n"),
    "p": ("whole", "n"),
    "q": ("whole", "n"),
    "P": ("whole", "nm"),
    "w": ("whole", "m"),
    "W": ("whole", "mm"),
    "flags": ("bool", "n"),
    "idx": ("index", "n"),
    "rough": ("rough", "n"),
}
PARAMETERS = ("self", *(name for name in ARRAYS if name != "buffer"))
PARAMETERS += ("n", "m", "k", "alpha", "gamma", "rng", "log")
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = {
    "float": ["float64"] * 6 + ["float32"] * 3 + ["float16"],
    "int": ["int64", "int64", "int32", *INTEGERS],
    "complex": ["complex128", "complex128", "complex64"],
    "whole": ["float64"] * 4 + ["float32"] * 2 + ["int64", "int32", "int16"],
    "bool": ["bool"],
    "index": ["int64", "int64", "int32"],
    "rough": ["float64"],
}
REAL_TYPES = [float] * 12 + [np.float64] * 4 + [int, int, np.float32, np.float32, np.float16]
REAL_TYPES += [np.dtype(name).type for name in INTEGERS]
COMPLEX_TYPES = [complex, complex, np.complex128, np.complex64]
LAYOUTS = ["plain"] * 9 + ["owned", "owned", "strided", "reversed", "transposed"]
CALLS = 5
LONG = 70_000


class Counted(np.ndarray):
    """A subclass that notices when its `__setitem__` is passed by."""

    writes = 0

    def __setitem__(self, key, value):
        Counted.writes += 1
        super().__setitem__(key, value)


@dataclass(frozen=True)
class Array:
    """The plan of an array. One that `overlaps` another starts `shift` elements into its memory."""

    dtype: str
    shape: tuple[int, ...]
    layout: str
    kind: str
    at_end: bool
    overlaps: str | None = None
    shift: int = 0

    def __str__(self):
        shared = f", {self.shift} elements into {self.overlaps}" if self.overlaps else ""
        return f"{self.dtype}{list(self.shape)} {self.layout} {self.kind}{shared}"

    @property
    def span(self):
        """The number of elements from its first in memory to its last."""
        size = math.prod(self.shape)
        return max(2 * size - 1, 0) if self.layout == "strided" else size


@dataclass(frozen=True)
class Call:
    """The plan of a call. `changes` are made before it, to what outlives a call."""

    seed: int
    arrays: dict[str, Array]
    scalars: dict[str, object]
    changes: dict[str, object]


def real_scalar(random, kind):
    is_float = issubclass(kind, float | np.floating)
    return kind(round(random.uniform(-2, 2), 3) if is_float else random.randrange(5))


def plan_sizes(program, random, position):
    if program.is_long and position in (1, 3):
        return {"n": LONG + random.randrange(70), "m": random.randint(1, 3)}
    roomy = program.deepest_loop < 3 and not program.takes_ndarrays
    lengths = [0, 1, 1, 2, *range(3, 10), *range(3, 10), *[12, 17, 24, 33] * roomy]
    widths = [0, 1, 1, 1, *[2, 3, 3, 4, 5, 6] * 5]
    return {"n": random.choice(lengths), "m": random.choice(widths)}


def plan_arrays(program, random, sizes):
    """Plan the arrays of a call. Equal states of `random` give equal dtypes and layouts."""
    dtypes = {family: random.choice(choices) for family, choices in DTYPES.items()}
    arrays = {}
    for name, (family, axes) in ARRAYS.items():
        if ("self" if name == "buffer" else name) not in program.parameters:
            continue
        dtype, overlaps, shift = dtypes[family], None, 0
        layout = random.choice(LAYOUTS)
        kind = random.choices(["ndarray", "read-only", "subclass"], [96, 2, 2])[0]
        if program.takes_ndarrays and random.random() < 0.8:
            kind = random.choice(["NDArray", "NDArray", "shared NDArray"])
        hosts = [
            other
            for other, plan in arrays.items()
            if ARRAYS[other][0] == family and not plan.overlaps and plan.layout != "owned"
        ]
        if hosts and layout != "owned" and random.random() < 0.15:
            overlaps, shift = random.choice(hosts), random.choice([0, 0, 1, 2, 3])
            dtype = arrays[overlaps].dtype
        elif family == "float" and random.random() < 0.1:
            dtype = random.choice(DTYPES[family])
        shape = tuple(sizes[axis] for axis in axes)
        arrays[name] = Array(dtype, shape, layout, kind, random.random() < 0.6, overlaps, shift)
    return arrays


def plan_calls(program):
    random = Random(f"calls {program.seed}")
    calls, usual = [], random.random()
    for position in range(CALLS):
        types = Random(usual if random.random() < 0.8 else random.random())
        sizes = plan_sizes(program, random, position)
        scalars = sizes | {
            "k": random.choice([-1, 0, 1, 2, 2, 3, 3, 4, 4, 5]),
            "alpha": real_scalar(random, types.choice(REAL_TYPES)),
            "gamma": types.choice(COMPLEX_TYPES)(complex(random.random(), -random.random())),
        }
        changes = {
            "SCALE": real_scalar(random, types.choice(REAL_TYPES)),
            "COUNT": random.randrange(5),
            "TABLE": [real_scalar(random, float) for _ in range(4)],
            "self.x": real_scalar(random, types.choice(REAL_TYPES)),
            "self.n": random.randrange(5),
            "offset": real_scalar(random, types.choice(REAL_TYPES)),
            "blend": "other_blend",
        }
        if position:
            changes = {name: value for name, value in changes.items() if random.random() < 0.35}
        arrays = plan_arrays(program, types, sizes)
        calls.append(Call(random.getrandbits(32), arrays, scalars, changes))
    return calls


def values(generator, family, dtype, count, n):
    """Return `count` elements that suit a family."""
    match family:
        case "whole":
            return generator.integers(-6, 7, count)
        case "bool":
            return generator.random(count) < 0.5
        case "index":
            return generator.integers(-n, max(n, 1) + (generator.random() < 0.04), count)
        case "complex":
            return generator.normal(size=count) + 1j * generator.normal(size=count)
        case "int":
            limits = np.iinfo(dtype)
            if generator.random() < 0.25:
                return generator.integers(limits.min, limits.max, count, dtype, endpoint=True)
            return generator.integers(max(limits.min, -9), 20, count)
    numbers = generator.normal(size=count).round(generator.choice([1, 3, 17]))
    if count and generator.random() < 0.08:
        specials = [np.nan, np.inf, -np.inf, -0.0, 0.0, 1e30, 1e-40]
        numbers[generator.integers(count, size=2)] = generator.choice(specials, 2)
    return numbers


def allocate(plan, count):
    """Return the memory of an array and of those that overlap it."""
    if plan.layout == "owned":
        return np.empty(plan.shape, plan.dtype)
    block = guarded_block(count * np.dtype(plan.dtype).itemsize, plan.at_end)
    return np.frombuffer(block.pages, plan.dtype, count, block.start)


def view(plan, memory):
    array = memory if plan.layout == "owned" else memory[plan.shift : plan.shift + plan.span]
    match plan.layout:
        case "plain":
            array = array.reshape(plan.shape)
        case "strided":
            array = array[::2].reshape(plan.shape)
        case "reversed":
            array = array[::-1].reshape(plan.shape)
        case "transposed":
            array = array.reshape(plan.shape[::-1]).T
    if plan.kind == "read-only":
        array.flags.writeable = False
    if plan.kind == "subclass":
        return array.view(Counted)
    if plan.kind == "shared NDArray":
        return nd.asarray(array, copy=False)
    return nd.asarray(array) if plan.kind == "NDArray" else array


def build_arrays(call):
    """Return a call's arrays by name, and all the memory that they lie in."""
    generator = np.random.default_rng(call.seed)
    arrays, memories = {}, {}
    for name, plan in call.arrays.items():
        if not plan.overlaps:
            guests = [other for other in call.arrays.values() if other.overlaps == name]
            count = max(each.shift + each.span for each in (plan, *guests))
            memory = memories[name] = allocate(plan, count)
            memory.flat = values(generator, ARRAYS[name][0], plan.dtype, count, call.scalars["n"])
        arrays[name] = view(plan, memories[plan.overlaps or name])
    for name, plan in call.arrays.items():
        if plan.overlaps and plan.shift == 0:
            host = call.arrays[plan.overlaps]
            if (host.shape, host.layout, host.kind) == (plan.shape, plan.layout, plan.kind):
                arrays[name] = arrays[plan.overlaps]
    return arrays, memories
