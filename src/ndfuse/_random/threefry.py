"""Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, SC 2011), in the kernel language.

It needs only 32-bit additions, rotations and exclusive ors, which every vector unit has, and its 64
bits of output are what one element needs. Philox-4x32 would throw half of its work away.
"""

from ndfuse._basics.dtypes import uint32, uint64
from ndfuse._ir.scalar import Expr, convert

_ROUNDS = 20
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA


def _halves(word: Expr) -> tuple[Expr, Expr]:
    return convert(word, uint32), convert(word >> 32, uint32)


def threefry(key: Expr, counter: Expr) -> tuple[Expr, Expr]:
    """Return two random uint32 for a uint64 key and counter, whose low halves come first."""
    first, second = _halves(key)
    schedule = (first, second, first ^ second ^ _KEY_PARITY)
    x, y = _halves(counter)
    x, y = x + first, y + second
    for done in range(1, _ROUNDS + 1):
        rotation = _ROTATIONS[(done - 1) % len(_ROTATIONS)]
        x += y
        y = ((y << rotation) | (y >> (32 - rotation))) ^ x
        if done % 4 == 0:
            injection = done // 4
            x += schedule[injection % 3]
            y += schedule[(injection + 1) % 3] + injection
    return x, y


def joined(high: Expr, low: Expr) -> Expr:
    return (convert(high, uint64) << 32) | convert(low, uint64)
