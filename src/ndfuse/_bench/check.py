"""Judge a library's results against those of NumPy in float64, element by element."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndfuse._bench import libraries
from ndfuse._bench.case import Array, Case

# Relative to an element plus the mean size of all, so that cancellation is not called an error.
# The first leaves room for the peers' plain float32 sums down long columns.
TOLERANCE = {"float32": 2e-4, "float64": 1e-9}
_BLOCK = 2**16


def expected_results(case: Case, size: int) -> list[NDArray[Any]]:
    judge = libraries.reference()
    results = judge.prepare(case.program)(*map(judge.load, case.inputs(size)))
    expected = [np.asarray(result, order="C") for result in libraries.as_tuple(results)]
    if not all(np.isfinite(result).all() for result in expected):
        raise ValueError(f"{case.name} has results that are not finite, so none can be judged")
    return expected


def _count_wrong(found: NDArray[Any], expected: NDArray[Any], tolerance: float) -> int:
    if expected.dtype.kind != "f":
        return int(np.count_nonzero(found != expected))
    wrong, scale = 0, np.mean(np.abs(expected))
    found, expected = found.ravel(), expected.ravel()
    for start in range(0, expected.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        allowed = tolerance * (np.abs(expected[block]) + scale)
        wrong += int(np.count_nonzero(~(np.abs(found[block] - expected[block]) <= allowed)))
    return wrong


def fault(case: Case, results: Sequence[Array], expected: Sequence[NDArray[Any]]) -> str:
    """Say what is wrong with the results, or return "" if nothing is."""
    if len(results) != len(expected):
        return f"{len(results)} results, not {len(expected)}"
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        found = np.asarray(result)
        if found.shape != wanted.shape:
            return f"result {index} has shape {found.shape}, not {wanted.shape}"
        wrong = _count_wrong(found, wanted, TOLERANCE[np.dtype(case.dtype).name])
        if wrong > case.ties * wanted.size:
            return f"result {index} differs in {wrong} of {wanted.size} elements"
    return ""
