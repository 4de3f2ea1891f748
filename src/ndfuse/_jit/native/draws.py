"""Uniform draws from NumPy's generators, by calling the bit generator's own native function.

A region holds the generator's lock, except while it pauses. If it has to leave in the middle of a
statement that has drawn, the generator is put back, so that Python draws the same numbers.
"""

from __future__ import annotations

import ctypes
import operator
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends.cpu import support
from ndfuse._basics.dtypes import float64
from ndfuse._ir.scalar import Expr
from ndfuse._jit.evaluation.guards import Reading
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import creation, integers, storing
from ndfuse._jit.native.data import Scalar, is_number
from ndfuse._jit.native.python_numbers import as_float, is_finite
from ndfuse._jit.native.shaping import c_order

if TYPE_CHECKING:
    from ndfuse._jit.native.compiler import Compiler

METHODS = frozenset(("random", "random_sample", "rand", "uniform"))
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")

# Each generator's words: its function, its state, how many numbers have been drawn, and how many of
# those were drawn by statements that are complete.
FUNCTION, STATE, DRAWN, KEPT, WIDTH = range(5)
_MOST = (support.INPUTS - support.DRAWS) // WIDTH
_REDRAWN_AT_ONCE = 1 << 16


def _is_one_of(value: Any, names: tuple[str, ...]) -> bool:
    """`np.random` takes 7 ms to import, and has no instances until the program has done so."""
    module = sys.modules.get("numpy.random")
    return any(type(value) is getattr(module, name, None) for name in names)


def is_generator(value: Any) -> bool:
    return _is_one_of(value, ("Generator", "RandomState"))


def _words(c: Compiler, generator: Reading) -> int:
    guards = c.guards
    bits = guards.read(f"{generator}._bit_generator", generator.value._bit_generator)
    guards.require_type(bits)
    if not _is_one_of(bits.value, _BIT_GENERATORS):
        raise Refusal("draws from a bit generator that is not NumPy's own")
    for number, other in enumerate(c.generators):
        guards.require(f"{bits} is {'' if other.value is bits.value else 'not '}{other}")
        if other.value is bits.value:
            return support.DRAWS + number * WIDTH
    if len(c.generators) == _MOST:
        raise Refusal("draws from too many generators")
    c.generators.append(bits)
    return support.DRAWS + (len(c.generators) - 1) * WIDTH


def _draw(c: Compiler, generator: Reading, size: Any) -> Any:
    b, first = c.builder, _words(c, generator)
    shape = None if size is None else creation.as_shape(c, size)

    def one() -> Expr:
        return b.result_of(
            float64, support.read(b, first + FUNCTION), support.read(b, first + STATE)
        )

    if shape is None:
        result: Any = Scalar(float, (one(),))
    else:
        result = c.allocate(float64, shape, c_order(len(shape)))
        for position in b.range(0, integers.expr(result.size)):
            storing.write(c, result, integers.unknown(position), Scalar(float, (one(),)))
        c.spend(result.size * 100)
    count = 1 if shape is None else integers.expr(result.size)
    b.store(support.word(first + DRAWN), support.read(b, first + DRAWN) + count)
    c.has_drawn.add(first)
    return result


def keep(c: Compiler) -> None:
    """Count the draws so far as final."""
    for first in sorted(c.has_drawn):
        c.builder.store(support.word(first + KEPT), support.read(c.builder, first + DRAWN))
    c.has_drawn.clear()


def _uniform(
    c: Compiler, generator: Reading, low: Any = 0.0, high: Any = 1.0, size: Any = None
) -> Any:
    if not (is_number(low) and is_number(high)):
        raise Refusal("draws between bounds that are arrays")
    low, high = (Scalar(float, (as_float(x),)) for x in (low, high))
    width = c.operate(operator.sub, high, low)
    c.check(integers.every(is_finite(*width.parts), width.parts[0] >= 0))
    return c.operate(operator.add, low, c.operate(operator.mul, width, _draw(c, generator, size)))


def call(
    c: Compiler, generator: Reading, name: str, args: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    handlers = {
        "uniform": lambda c, low=0.0, high=1.0, size=None: _uniform(c, generator, low, high, size),
        "rand": lambda c, *shape: _draw(c, generator, shape or None),
    }
    handler = handlers.get(name, lambda c, size=None: _draw(c, generator, size))
    return c.handled(handler, getattr(generator.value, name), list(args), keywords)


class Drawing:
    """One generator, for one run of a region."""

    def __init__(self, bits: Any, words: Any, number: int) -> None:
        self.bits, self._words, self._first = bits, words, support.DRAWS + number * WIDTH
        interface = bits.ctypes
        words[self._first + FUNCTION] = ctypes.cast(interface.next_double, ctypes.c_void_p).value
        words[self._first + STATE] = interface.state_address
        words[self._first + DRAWN] = words[self._first + KEPT] = 0
        self._state: Any = None
        self._is_locked = False

    def lock(self) -> None:
        self._is_locked = self.bits.lock.acquire()

    def unlock(self) -> None:
        if self._is_locked:
            self._is_locked = False
            self.bits.lock.release()

    def mark(self) -> None:
        """Remember the state, unless a statement that has drawn is still under way."""
        words, first = self._words, self._first
        if words[first + DRAWN] == words[first + KEPT]:
            words[first + DRAWN] = words[first + KEPT] = 0
            self._state = self.bits.state

    def rewind(self) -> None:
        """Take back the draws of a statement that did not finish. The lock has to be free."""
        left = self._words[self._first + KEPT]
        if self._words[self._first + DRAWN] != left:
            self.bits.state = self._state
            while left > 0:
                np.random.Generator(self.bits).random(min(left, _REDRAWN_AT_ONCE))
                left -= _REDRAWN_AT_ONCE
