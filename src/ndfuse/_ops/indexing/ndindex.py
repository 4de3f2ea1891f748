"""DJL's index strings. They follow DJL's grammar and NumPy's indexing semantics.

Strings are parsed with one regular expression, and never evaluated.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator
from functools import lru_cache
from types import EllipsisType
from typing import Any, Self, SupportsIndex

from ndfuse import pickling
from ndfuse._basics.axes import MAX_RANK
from ndfuse._basics.dtypes import bool_, int64, kind_of
from ndfuse._core.convert import Operand, as_array
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise import logic
from ndfuse._ops.statistics import reductions

# Room for 64 axes, each with a slice of three 19-digit numbers.
MAX_LENGTH = 4096
_CACHED_STRINGS = 1024

_NUMBER = r"(-?[0-9]+|\{\})"
_PIECE = re.compile(rf"{_NUMBER}|{_NUMBER}?:{_NUMBER}?(?::{_NUMBER})?")
_WORDS = {"*": slice(None), "...": ..., "null": None}


def _integer(given: Any) -> int:
    try:
        if not isinstance(given, bool):
            return operator.index(given)
    except TypeError:
        pass
    raise TypeError(f"NDIndex: needs an integer, got {given!r:.80}")


def _slice(*bounds: Any) -> slice:
    found = slice(*(None if bound is None else _integer(bound) for bound in bounds))
    if found.step == 0:
        raise ValueError("NDIndex: needs a step other than 0")
    return found


def _element(given: Any) -> Any:
    """Convert one argument to an item of a NumPy index. DJL's index arrays may hold floats."""
    if given is None or isinstance(given, EllipsisType):
        return given
    if isinstance(given, slice):
        return _slice(given.start, given.stop, given.step)
    if not isinstance(given, list | tuple | range) and getattr(given, "ndim", 0) == 0:
        return _integer(given)
    array = as_array(given, "NDIndex")
    if kind_of(array.dtype) != "f":
        return array
    positions = astype(array, int64)
    if not reductions.all(logic.equal(positions, array)):
        raise ValueError("NDIndex: needs whole numbers as positions, got fractions or NaN")
    return positions


def _piece(text: str, arguments: Iterator[Any]) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    match = _PIECE.fullmatch(text)
    if match is None:
        raise ValueError(
            "NDIndex: needs a position, a slice such as 1:5:2, '*', '...', 'null' or '{}' "
            f"between commas, got {text!r:.80}"
        )
    position, *bounds = match.groups()
    if position is not None:
        return _element(next(arguments)) if position == "{}" else int(position)
    return _slice(*(_integer(next(arguments)) if n == "{}" else n and int(n) for n in bounds))


def _parsed(text: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"NDIndex: needs at most {MAX_LENGTH} characters, got {len(text)}")
    if text.count("{}") != len(arguments):
        raise ValueError(
            f"NDIndex: needs one argument for each of the {text.count('{}')} '{{}}' "
            f"in {text!r:.80}, got {len(arguments)}"
        )
    remaining = iter(arguments)
    return tuple(_piece(piece.strip(), remaining) for piece in text.rstrip(",").split(","))


_parsed_constant = lru_cache(_CACHED_STRINGS)(_parsed)


def key_of(index: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return NumPy's key for an `NDIndex`, a string with its arguments, or one item per axis."""
    if index and isinstance(index[0], str):
        return (_parsed if index[1:] else _parsed_constant)(index[0], index[1:])
    if len(index) == 1 and isinstance(index[0], NDIndex):
        return index[0].key
    is_key = len(index) == 1 and isinstance(index[0], tuple)
    return tuple(map(_element, index[0] if is_key else index))


def _shown(element: Any) -> str:
    if isinstance(element, slice):
        bounds = (element.start, element.stop, element.step)
        return ":".join("" if n is None else str(n) for n in bounds[: 3 if element.step else 2])
    if element is None or element is ...:
        return "null" if element is None else "..."
    return str(element) if isinstance(element, int) else "{}"


@pickling.register
class NDIndex:
    """An index for `x.get` and `x.set`: a string and its arguments, or one item for each axis.

    A string has at most 4096 characters. Commas separate its pieces:

    | Piece | Selects |
    | --- | --- |
    | `2`, `-1` | one position, and drops the axis |
    | `:` or `*` | the whole axis |
    | `1:`, `:-1`, `1:7:2`, `::-1` | a slice; a second colon needs its step |
    | `...` | all the axes that no other piece covers |
    | `null` | a new axis |
    | `{}` | the next argument: an integer or, outside a slice, a mask, positions or None |

    The `add_` methods extend the index and return it.

    >>> x = nd.arange(12).reshape(3, 4)
    >>> x.get(nd.NDIndex("1:, {}", -1)).tolist()
    [7, 11]
    >>> nd.NDIndex(0).add_slice_dim(1, 4, 2)
    NDIndex('0, 1:4:2')
    """

    __slots__ = ("_key",)

    def __init__(self, *index: Any) -> None:
        self._key: tuple[Any, ...] = ()
        self.add_indices(*index)

    @property
    def key(self) -> tuple[Any, ...]:
        """The same index as a tuple, for `x[...]`."""
        return self._key

    @property
    def rank(self) -> int:
        """The number of axes indexed: none by `...` and `null`, and `ndim` by a mask."""
        named = (x for x in self._key if x is not None and x is not ...)
        return sum(x.ndim if getattr(x, "dtype", None) == bool_ else 1 for x in named)

    def add_indices(self, *index: Any) -> Self:
        """Append anything that the constructor takes."""
        key = self._key + key_of(index)
        if sum(element is ... for element in key) > 1:
            raise ValueError("NDIndex: needs '...' at most once, got it twice")
        self._key = key
        return self

    def add_slice_dim(
        self,
        start: SupportsIndex | None,
        stop: SupportsIndex | None,
        step: SupportsIndex | None = None,
    ) -> Self:
        """Append a slice."""
        return self.add_indices(slice(start, stop, step))

    def add_all_dim(self, count: int = 1) -> Self:
        """Append `count` whole axes."""
        if not 0 <= _integer(count) <= MAX_RANK:
            raise ValueError(f"NDIndex: needs a count from 0 to {MAX_RANK}, got {count}")
        return self.add_indices(*(slice(None),) * count)

    def add_boolean_index(self, mask: Operand) -> Self:
        """Append a mask, which selects where it is not zero."""
        return self.add_indices(astype(mask, bool_, copy=False))

    def __repr__(self) -> str:
        return f"NDIndex({', '.join(map(_shown, self._key))!r})" if self._key else "NDIndex()"
