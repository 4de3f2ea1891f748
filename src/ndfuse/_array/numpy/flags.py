"""NumPy's `flags`. Asking for them evaluates nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ndfuse import pickling
from ndfuse._core.handle import is_writable
from ndfuse._core.relabelling import set_writable
from ndfuse._ops.data_types.casting import is_contiguous

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_LETTERS = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable", "O": "owndata"}


@pickling.register
class Flags:
    """What `x.flags` gives. Read them as attributes, or as `flags["C_CONTIGUOUS"]`.

    >>> flags = nd.ones((2, 3)).T.flags
    >>> flags.c_contiguous, flags["F"], flags.owndata
    (False, True, False)
    """

    __slots__ = ("_array",)

    def __init__(self, array: NDArray) -> None:
        self._array = array

    @property
    def c_contiguous(self) -> bool:
        """Whether the elements lie in C order, with no gaps."""
        return is_contiguous(self._array, "C")

    contiguous = c_contiguous

    @property
    def f_contiguous(self) -> bool:
        """Whether the elements lie in Fortran order, with no gaps."""
        return is_contiguous(self._array, "F")

    @property
    def writeable(self) -> bool:
        """Whether the array can be written to. `nd.broadcast_to` gives a view that cannot.

        Setting it to False forbids writes through the array, and through the views and exports that
        are taken from then on. Only such an array can have it set to True again.
        """
        return is_writable(self._array)

    @writeable.setter
    def writeable(self, wanted: bool) -> None:
        set_writable(self._array, bool(wanted))

    @property
    def owndata(self) -> bool:
        """Whether the array is not a view."""
        return not self._array.is_view

    def __getitem__(self, name: str) -> bool:
        found = getattr(self, _LETTERS.get(name, name.lower()), None)
        if not isinstance(found, bool):
            raise KeyError(
                f"flags: needs one of {', '.join(_LETTERS.values()).upper()}, got {name!r}"
            )
        return found

    def __setitem__(self, name: str, wanted: bool) -> None:
        if name not in ("W", "WRITEABLE"):
            raise KeyError(f"flags: only WRITEABLE can be set, got {name!r}")
        self.writeable = wanted

    def __repr__(self) -> str:
        return "\n".join(f"  {name.upper()} : {self[name]}" for name in _LETTERS.values())
