"""Single operations: their fixed cost on 16 elements, and their cost at every size."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from ndfuse._bench.case import Case, Data, Inputs, Program, Suite


def _vector(data: Data) -> Sequence[NDArray[Any]]:
    return [data.uniform(0.5, 2, max(data.size, 4))]


def _vectors(data: Data) -> Sequence[NDArray[Any]]:
    return [*_vector(data), *_vector(data)]


def _matrix(data: Data) -> Sequence[NDArray[Any]]:
    side = round(data.size**0.5)
    return [data.uniform(0.5, 2, side, side)]


_OPERATIONS: dict[str, tuple[Inputs, Program]] = {
    "add": (_vectors, lambda xp, x, y: x + y),
    "scale": (_vector, lambda xp, x: x * 2.5),
    "divide": (_vectors, lambda xp, x, y: x / y),
    "compare": (_vectors, lambda xp, x, y: x < y),
    "sqrt": (_vector, lambda xp, x: xp.sqrt(x)),
    "exp": (_vector, lambda xp, x: xp.exp(x)),
    "log": (_vector, lambda xp, x: xp.log(x)),
    "tanh": (_vector, lambda xp, x: xp.tanh(x)),
    "astype": (_vector, lambda xp, x: xp.astype(x, xp.float64)),
    "sum": (_vector, lambda xp, x: x.sum()),
    "max": (_vector, lambda xp, x: x.max()),
    "argmax": (_vector, lambda xp, x: x.argmax()),
    "row_sum": (_matrix, lambda xp, x: x.sum(axis=1)),
    "column_sum": (_matrix, lambda xp, x: x.sum(axis=0)),
    "add_transposed": (_matrix, lambda xp, x: x + x.T),
    "slice": (_vector, lambda xp, x: x[2:10]),
    "element": (_vector, lambda xp, x: x[3]),
    "matmul": (_matrix, lambda xp, x: x @ x),
    "transpose": (_matrix, lambda xp, x: x.T),
}


def _cases(names: Sequence[str], sizes: Sequence[int]) -> dict[str, Case]:
    return {
        name: Case(name, program, inputs, sizes)
        for name, (inputs, program) in _OPERATIONS.items()
        if name in names
    }


_VIEWS = ["slice", "element", "transpose"]

small = Suite(
    peers=["numpy", "torch"],
    ratios=["numpy", "torch"],
    # No array written in Python can match NumPy's fixed cost, since it calls NumPy.
    rivals=["torch"],
    cases=_cases(["add", "scale", "divide", "exp", "sum", "matmul", *_VIEWS], [16]),
)
sweep = Suite(
    peers=["numpy"],
    ratios=["numpy"],
    kind="bounded",
    cases=_cases(
        [name for name in _OPERATIONS if name not in _VIEWS], [4**power for power in range(2, 12)]
    ),
)
