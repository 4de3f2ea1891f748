"""Einstein summation, two operands at a time: by `matmul`, or by a product that is never stored."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics.dtypes import as_dtype, float32, is_half
from ndfuse._core.convert import as_array, as_viewable
from ndfuse._core.direct import shortcut
from ndfuse._core.handle import as_number
from ndfuse._core.scope import composite
from ndfuse._core.write import into
from ndfuse._ops.data_types.casting import astype, copy
from ndfuse._ops.data_types.promotion import can_cast, result_type
from ndfuse._ops.linalg.einsum_parsing import from_lists, parsed
from ndfuse._ops.linalg.products import matmul
from ndfuse._ops.manipulation.shaping import diagonal, permute_dims, reshape, squeeze
from ndfuse._ops.statistics import reductions

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# Up to this many terms, `np.einsum` is faster than rearranging the operands, and accurate enough.
_NAIVE_TERMS = 512


class _Term(NamedTuple):
    array: NDArray
    letters: str

    def arranged(self, letters: str) -> NDArray:
        """Return a view with these axes. Those that the term lacks have extent 1."""
        x = self.array
        if letters == self.letters:
            return x
        x = permute_dims(x, [self.letters.index(n) for n in letters if n in self.letters])
        if x.ndim == len(letters):
            return x
        return x[(*(slice(None) if n in self.letters else None for n in letters), ...)]

    def summed(self, kept: str) -> _Term:
        axes = tuple(axis for axis, letter in enumerate(self.letters) if letter not in kept)
        if not axes:
            return self
        letters = "".join(letter for letter in self.letters if letter in kept)
        return _Term(reductions.sum(self.array, axes, self.array.dtype), letters)


def _term(x: NDArray, letters: str, extents: dict[str, int]) -> _Term:
    """Take the diagonal for each repeated letter, and drop the axes that only broadcast."""
    while len(set(letters)) < len(letters):
        letter = max(letters, key=letters.count)
        x = diagonal(x, 0, letters.index(letter), letters.rindex(letter))
        before, _, after = letters.replace(letter, "", 1).rpartition(letter)
        letters = before + after + letter
    thin = [axis for axis, extent in enumerate(x.shape) if extent != extents[letters[axis]]]
    if not thin:
        return _Term(x, letters)
    return _Term(squeeze(x, thin), "".join(n for axis, n in enumerate(letters) if axis not in thin))


def _product(a: _Term, b: _Term, kept: str, extents: dict[str, int]) -> _Term:
    a, b = a.summed(kept + b.letters), b.summed(kept + a.letters)
    batch = "".join(n for n in a.letters if n in b.letters and n in kept)
    inner = "".join(n for n in a.letters if n not in kept)
    rows = "".join(n for n in a.letters if n not in b.letters)
    columns = "".join(n for n in b.letters if n not in a.letters)
    height, depth, width = (math.prod(map(extents.__getitem__, x)) for x in (rows, inner, columns))
    # Use BLAS only if elements are reused, or for a plain matrix-vector product.
    is_matrix_vector = not batch and (len(a.letters), len(b.letters)) in ((1, 2), (2, 1))
    if not inner or (1 in (height, width) and not is_matrix_vector):
        letters = a.letters + columns
        return _Term(a.arranged(letters) * b.arranged(letters), letters).summed(kept)
    stack = [extents[letter] for letter in batch]
    left = reshape(a.arranged(batch + rows + inner), (*stack, height, depth))
    right = reshape(b.arranged(batch + inner + columns), (*stack, depth, width))
    letters = batch + rows + columns
    return _Term(reshape(matmul(left, right), [extents[letter] for letter in letters]), letters)


@composite
def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: NDArray | None = None,
    dtype: DTypeLike | None = None,
    optimize: Any = True,
) -> NDArray:
    """Multiply operands along equal subscripts, and sum over those that the output lacks.

    It takes NumPy's subscripts, as text or as lists. The order of contraction is always optimised,
    whatever `optimize` says. Rearranging one operand gives a view, read-only if it is a diagonal.

    >>> nd.einsum("ij,j->i", [[1, 2], [3, 4]], [1, 1]).tolist()
    [3, 7]
    """
    given: Any = operands
    if not isinstance(subscripts, str):
        subscripts, given = from_lists((subscripts, *operands))
    # With one operand the result may be a view.
    convert = as_viewable if len(given) == 1 else as_array
    arrays = [convert(x, "einsum") for x in given]
    inputs, output, extents, pairs = parsed(subscripts, *(x.shape for x in arrays))
    is_view = len(arrays) == 1 and set(inputs[0]) == set(output)
    is_few = math.prod(extents.values()) <= _NAIVE_TERMS and all(x.itemsize > 2 for x in arrays)
    is_plain = is_few and dtype is None and not is_view
    if is_plain and (found := shortcut(np.einsum, subscripts, *arrays)) is not None:
        return into(out, found, "einsum")
    result = result_type(*arrays) if dtype is None else as_dtype(dtype, "einsum")
    if dtype is not None and not all(can_cast(x, result, "same_kind") for x in arrays):
        raise TypeError(f"einsum: cannot cast {result_type(*arrays)} operands to {result}")
    working = float32 if is_half(result) and not is_view else result
    terms = [
        _term(x if x.dtype == working else astype(x, working), letters, extents)
        for x, letters in zip(arrays, inputs, strict=True)
    ]
    for places in pairs:
        term, *others = (terms.pop(place) for place in sorted(places, reverse=True))
        while others:
            other = others.pop()
            kept = output + "".join(x.letters for x in (*terms, *others))
            term = _product(other, term, kept, extents)
        terms.append(term)
    found = astype(terms[0].summed(output).arranged(output), result, copy=False)
    if is_view and (out is not None or not output):
        found = copy(found)
    return into(out, as_number(found), "einsum")
