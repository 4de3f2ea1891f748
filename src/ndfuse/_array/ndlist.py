"""DJL's list of arrays: a Python list whose entries can also be found by name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, SupportsIndex

from ndfuse import pickling
from ndfuse._basics.device import Device
from ndfuse._basics.layout import Shape


@pickling.register
class NDList(list[Any]):
    """A list of dense or sparse arrays. Names are optional and may repeat; the first match wins.

    An entry is None where an MXNet file has a "none" array. `in`, `index` and `remove` take a name
    or the array itself, and never compare elements.

    >>> weight, bias = nd.ones((2, 3)), nd.zeros(2)
    >>> bias.name = "bias"
    >>> arrays = nd.NDList(weight, bias)
    >>> arrays["bias"] is bias
    True
    >>> arrays
    NDList size: 2
    0 : (2, 3) float64
    1 bias: (2,) float64
    """

    __slots__ = ()

    def __init__(self, *arrays: Any) -> None:
        """Take the arrays one by one, or as one iterable."""
        if len(arrays) == 1 and isinstance(arrays[0], Mapping):
            raise TypeError("NDList: needs arrays, got a mapping; pass its values()")
        if len(arrays) == 1 and isinstance(arrays[0], Iterable) and not _is_array(arrays[0]):
            arrays = tuple(arrays[0])
        for array in arrays:
            if array is not None and not (_is_array(array) and hasattr(array, "name")):
                raise TypeError(f"NDList: needs ndfuse arrays, got {type(array).__name__}")
        super().__init__(arrays)

    @property
    def names(self) -> list[str | None]:
        """The name of each entry."""
        return [None if array is None else array.name for array in self]

    @property
    def shapes(self) -> list[Shape | None]:
        """The shape of each entry."""
        return [None if array is None else array.shape for array in self]

    def __getitem__(self, key: SupportsIndex | slice | str) -> Any:
        if isinstance(key, str):
            if key not in self:
                raise KeyError(f"NDList: has no array named {key!r}")
            key = self.index(key)
        found = super().__getitem__(key)
        return NDList(found) if isinstance(key, slice) else found

    def get(self, name: str, default: Any = None) -> Any:
        """Return the first array with this name, or `default`."""
        return next((self[position] for position in self._positions(name)), default)

    def _positions(self, wanted: object) -> Iterator[int]:
        if isinstance(wanted, str):
            return (position for position, name in enumerate(self.names) if name == wanted)
        return (position for position, array in enumerate(self) if array is wanted)

    def __contains__(self, wanted: object) -> bool:
        return self.count(wanted) > 0

    def count(self, wanted: object, /) -> int:
        """Return how many entries have this name, or are this array."""
        return sum(1 for _ in self._positions(wanted))

    def index(
        self, wanted: object, start: SupportsIndex = 0, stop: SupportsIndex | None = None, /
    ) -> int:
        """Return the position of the first entry that has this name, or is this array."""
        for position in self._positions(wanted):
            if position in range(len(self))[start:stop]:
                return position
        missing = f"array named {wanted!r}" if isinstance(wanted, str) else "such array"
        raise ValueError(f"NDList: has no {missing}")

    def remove(self, wanted: object, /) -> Any:
        """Take out and return the first entry that has this name, or is this array."""
        return self.pop(self.index(wanted))

    def head(self) -> Any:
        """Return the first array."""
        if not self:
            raise IndexError("head: needs at least one array, got an empty list")
        return self[0]

    def singleton_or_throw(self) -> Any:
        """Return the only array."""
        if len(self) != 1:
            raise IndexError(f"singleton_or_throw: needs exactly one array, got {len(self)}")
        return self[0]

    def copy(self) -> NDList:
        """Return a new list of the same arrays."""
        return NDList(self)

    def __add__(self, other: list[Any]) -> NDList:
        return NDList(super().__add__(other))

    def to_device(self, device: Device, /) -> NDList:
        """Return a list of the arrays on `device`, under the same names."""
        moved = NDList(None if x is None else x.to_device(device) for x in self)
        for array, name in zip(moved, self.names, strict=True):
            if array is not None:
                array.name = name
        return moved

    def _arrays(self) -> Iterator[Any]:
        return (array for array in self if array is not None)

    def attach(self, manager: Any) -> None:
        """Hand every array to `manager`."""
        for array in self._arrays():
            array.attach(manager)

    def detach(self) -> None:
        """Take every array out of its manager."""
        for array in self._arrays():
            array.detach()

    def close(self) -> None:
        """Close every array and empty the list."""
        for array in self._arrays():
            array.close()
        self.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def encode(self) -> bytes:
        """Return the bytes that DJL's `NDList.encode` gives.

        >>> nd.NDList.decode(nd.NDList(nd.arange(2)).encode()).head().tolist()
        [0, 1]
        """
        from ndfuse._io.api import encode

        return encode(self)

    @staticmethod
    def decode(data: bytes | bytearray | memoryview) -> NDList:
        """Return the arrays in `data`, which may be in any format that `nd.load` reads."""
        from ndfuse._io.api import decode

        found = decode(data)
        return found if isinstance(found, NDList) else NDList(found)

    def __repr__(self) -> str:
        lines = (
            f"{position} : None" if x is None else f"{position} {x.name or ''}: {x.shape} {x.dtype}"
            for position, x in enumerate(self)
        )
        return "\n".join((f"NDList size: {len(self)}", *lines))


def _is_array(x: object) -> bool:
    # The sparse class is in a higher layer, so arrays are known by what they have.
    return hasattr(x, "shape") and hasattr(x, "dtype")
