"""Frames: the numbers that change from one run of a program to the next, packed for native code.

A frame is a run of 64-bit entries: zero, then the constants, then integers such as addresses and
sizes. A `Binding` computes one argument of a kernel from it, as `frame[a] + frame[b] + c`. A
complex constant takes two entries.
"""

import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from ndfuse._basics.dtypes import DType, float64, int64, parts_of, uint64

Binding: TypeAlias = tuple[int, int, int]
Bindings: TypeAlias = Sequence[Binding]

_CODES = {int64: "q", uint64: "Q", float64: "d"}


def _packed_by_parts(scalars: struct.Struct, places: Sequence[int], *constants: Any) -> bytes:
    parts = list(constants)
    for place in places:
        parts[place : place + 1] = parts[place].real, parts[place].imag
    return scalars.pack(*parts)


class FrameFormat:
    """The format of one program's frames.

    Attributes:
        pack_constants: Turns the constants into bytes. A caller may keep those between runs.
        pack: Makes a frame of those bytes and the integers.
    """

    def __init__(self, constants: Sequence[DType], integers: int) -> None:
        scalars = struct.Struct("".join(_CODES[dtype] for dtype in parts_of(*constants)))
        self.pack_constants: Callable[..., bytes] = scalars.pack
        if places := [n for n, dtype in enumerate(constants) if dtype.kind == "c"]:
            self.pack_constants = partial(_packed_by_parts, scalars, places[::-1])
        self.pack = struct.Struct(f"8x{scalars.size}s{integers}q").pack


def fixed(number: int) -> Binding:
    """Return the binding of an argument that is the same in every run."""
    return 0, 0, number
