"""What a benchmark is: programs written once against a namespace, their inputs and their sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

# Five libraries' arrays and namespaces have no type in common.
Array = Any
Namespace = Any
# Takes a namespace and arrays, which it may overwrite. Returns an array or a tuple of them.
Program = Callable[..., Any]

QUICK_SIZE = 2**20


class Data:
    """Makes the same random inputs in every process, for a case of about `size` elements.

    The size counts the largest array that NumPy forms, which may be a broadcast temporary.
    Inputs are contiguous: a program takes its own transposed, strided and broadcast views.
    """

    def __init__(self, size: int, dtype: DTypeLike) -> None:
        self.size = size
        self._dtype = dtype
        self._generator = np.random.default_rng(0)

    def rows(self, width: int) -> int:
        """Return how many rows of `width` elements make up the size."""
        return max(self.size // width, 4)

    def side(self, dimensions: int = 2, depth: int = 1) -> int:
        """Return the side of a square or a cube with `depth` elements in each cell."""
        return max(int((self.size / depth) ** (1 / dimensions) + 0.5), 8)

    def normal(self, *shape: int, scale: float = 1.0) -> NDArray[Any]:
        return self._generator.normal(0, scale, shape).astype(self._dtype, copy=False)

    def uniform(self, low: float, high: float, *shape: int) -> NDArray[Any]:
        return self._generator.uniform(low, high, shape).astype(self._dtype, copy=False)

    def integers(self, stop: int, *shape: int, dtype: DTypeLike = np.int64) -> NDArray[Any]:
        return self._generator.integers(0, stop, shape).astype(dtype, copy=False)


Inputs = Callable[[Data], Sequence[NDArray[Any]]]


@dataclass(frozen=True)
class Case:
    """A program. `ties` is the share of results that rounding may flip, as in an argmin.

    ndfuse runs one that `is_traced` under `nd.jit`.
    """

    name: str
    program: Program
    make_inputs: Inputs
    sizes: Sequence[int]
    dtype: DTypeLike = np.float32
    ties: float = 0.0
    is_traced: bool = False

    def inputs(self, size: int) -> Sequence[NDArray[Any]]:
        return self.make_inputs(Data(size, self.dtype))


class Job(NamedTuple):
    case: str
    size: int


@dataclass(frozen=True)
class Suite:
    """Cases, and how they are judged: by ratios, also against a bound, or by their first call.

    If there are `rivals`, it is a loss only to be slower than one of those.
    """

    sizes: Sequence[int] = ()
    peers: Sequence[str] = ("numpy", "torch", "torch.compile", "jax", "numexpr")
    ratios: Sequence[str] = ("eager", "compilers", "best")
    kind: Literal["race", "bounded", "cold"] = "race"
    cases: dict[str, Case] = field(default_factory=dict)
    rivals: Sequence[str] = ()
    contender: Literal["ndfuse", "ndfuse-gpu"] = "ndfuse"

    def case(
        self,
        inputs: Inputs,
        *,
        size: int = 0,
        dtype: DTypeLike = np.float32,
        ties: float = 0.0,
    ) -> Callable[[Program], Program]:
        """Add the decorated program under its own name, at `size` or else the suite's sizes."""

        def add(program: Program) -> Program:
            name = program.__name__
            sizes = [size] if size else self.sizes
            self.cases[name] = Case(name, program, inputs, sizes, dtype, ties)
            return program

        return add

    def jobs(
        self, patterns: Sequence[str] | None, sizes: Sequence[int] | None, quick: bool
    ) -> list[Job]:
        def own_sizes(case: Case) -> Sequence[int]:
            if not quick:
                return case.sizes
            return [size for size in case.sizes if size <= QUICK_SIZE] or [QUICK_SIZE]

        return [
            Job(name, size)
            for name, case in self.cases.items()
            if any(fnmatchcase(name, f"*{pattern}*") for pattern in patterns or [""])
            for size in sizes or own_sizes(case)
        ]
