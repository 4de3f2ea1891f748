"""Reading einsum's subscripts, and choosing the order in which to contract its operands."""

import operator
import sys
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.axes import as_shape
from ndfuse._basics.layout import Shape

_LETTERS = ascii_uppercase + ascii_lowercase


class Contraction(NamedTuple):
    """A parsed einsum, with one letter for every axis and no ellipsis.

    Each of `pairs` gives positions in the list of operands, which shrinks with every contraction.
    """

    terms: tuple[str, ...]
    output: str
    extents: dict[str, int]
    pairs: tuple[tuple[int, ...], ...]


def _spelled(labels: Sequence[Any]) -> str:
    if not all(label is ... or 0 <= operator.index(label) < len(_LETTERS) for label in labels):
        raise ValueError(f"einsum: needs labels from 0 to {len(_LETTERS) - 1}, got {labels}")
    return "".join("..." if label is ... else _LETTERS[label] for label in labels)


def from_lists(args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Return the subscripts and operands of the form `einsum(a, [0, 1], b, [1], [0])`."""
    if len(args) < 2:
        raise ValueError("einsum: needs subscripts and at least one operand")
    subscripts = ",".join(map(_spelled, args[1::2]))
    return f"{subscripts}->{_spelled(args[-1])}" if len(args) % 2 else subscripts, args[:-1:2]


def _without_ellipses(
    terms: list[str], shapes: Sequence[Shape], spare: str
) -> tuple[list[str], str]:
    """Replace each ellipsis with unused letters. Return the terms and the letters used."""
    spelled, widest = [], 0
    for term, shape in zip(terms, shapes, strict=True):
        hidden = len(shape) - len(term.replace("...", ""))
        if hidden < 0 or (hidden and "..." not in term) or hidden > len(spare):
            raise ValueError(f"einsum: needs a letter for each axis of {shape}, got {term!r}")
        spelled.append(term.replace("...", spare[len(spare) - hidden :]))
        widest = max(widest, hidden)
    return spelled, spare[len(spare) - widest :]


def _extents(terms: list[str], shapes: Sequence[Shape]) -> dict[str, int]:
    extents: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for letter, extent in zip(term, shape, strict=True):
            known = extents.get(letter, 1)
            if extent != shape[term.index(letter)] or (
                extent != known and 1 not in (extent, known)
            ):
                shown = " and ".join(map(str, shapes))
                raise ValueError(f"einsum: needs equal extents for equal subscripts, got {shown}")
            extents[letter] = known if extent == 1 else extent
    return extents


def _pairs(terms: list[str], output: str, extents: dict[str, int]) -> list[tuple[int, ...]]:
    if len(terms) < 3:
        return [tuple(range(len(terms)))]
    dummies = [np.broadcast_to(0, [extents[letter] for letter in term]) for term in terms]
    subscripts = f"{','.join(terms)}->{output}"
    path, _ = np.einsum_path(subscripts, *dummies, optimize=("greedy", sys.maxsize))
    return path[1:]


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def parsed(subscripts: str, *shapes: Shape) -> Contraction:
    given, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    if not all(set(term.replace("...", "", 1)) <= set(_LETTERS) for term in (*terms, output)):
        raise ValueError(
            f"einsum: needs letters and at most one '...' in each term, got {subscripts!r}"
        )
    if len(terms) != len(shapes):
        raise ValueError(
            f"einsum: needs {len(terms)} operands for {subscripts!r}, got {len(shapes)}"
        )
    counts = Counter(filter(str.isalpha, given))
    spare = "".join(letter for letter in _LETTERS if letter not in subscripts)
    terms, hidden = _without_ellipses(terms, shapes, spare)
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    if hidden and "..." not in output:
        raise ValueError(f"einsum: needs '...' in the output too, got {subscripts!r}")
    output, extents = output.replace("...", hidden), _extents(terms, shapes)
    if len(set(output) & set(extents)) != len(output):
        raise ValueError(
            f"einsum: needs distinct letters of the inputs as output, got {subscripts!r}"
        )
    as_shape([extents[letter] for letter in output], "einsum")
    return Contraction(tuple(terms), output, extents, tuple(_pairs(terms, output, extents)))
