"""Random generators, whose state a region reads and changes where it lies.

Before a statement's first draw, native code saves that state. If the statement is then handed to
Python, the state is put back, so that Python draws the same numbers. A region holds the generator's
lock except while it calls Python. Python's own generator has no lock, so there it keeps the GIL.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends.cpu import support
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, float64, int32, int64
from ndfuse._basics.records import NamedTuple
from ndfuse._ir.scalar import Expr, convert
from ndfuse._ir.vectors import as_address, as_pointer
from ndfuse._jit.evaluation.guards import Reading
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import twister
from ndfuse._jit.native.integers import Size, as_expr, at_most, expr

if TYPE_CHECKING:
    from ndfuse._jit.native.compiler import Compiler
    from ndfuse._jit.native.services import Workspace

PYTHON, LEGACY, MODERN = "Random", "RandomState", "Generator"
_FAMILIES = {PYTHON: "random", LEGACY: "numpy.random", MODERN: "numpy.random"}
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")

# Each generator's words: whether a statement that has drawn is under way, whether the saved key is
# up to date, and for Python's generator its spare normal number.
_IS_OPEN, _IS_SAVED, _SPARE, _WIDTH = 0, 1, 2, 4
_SPARE_BYTES = 16
_KEY_BYTES = 4 * twister.LENGTH
_SAVED_WORDS = (support.WORDS - support.STATES) // support.MOST_GENERATORS

# The places of the functions in NumPy's `bitgen_t`.
_NEXT_DOUBLE = 24


def _is_instance(value: Any, module: str, name: str) -> bool:
    """A class has no instances until the program imports its module, which takes time."""
    return type(value) is getattr(sys.modules.get(module), name, None)


def family_of(value: Any) -> str | None:
    name = type(value).__name__
    return name if name in _FAMILIES and _is_instance(value, _FAMILIES[name], name) else None


@cache
def _spare_offset() -> int:
    """Find where a `RandomState` keeps its spare normal number, by planting one."""
    probe, planted = np.random.RandomState(0), 0.123456789
    probe.set_state(probe.get_state(legacy=False) | {"has_gauss": 1, "gauss": planted})
    found = ctypes.string_at(id(probe), type(probe).__basicsize__).find(struct.pack("d", planted))
    if found < 0 or ctypes.c_int32.from_address(id(probe) + found - 8).value != 1:
        raise Refusal("draws from a `RandomState` whose layout is not known")
    return found - 8


@cache
def _has_usual_layout() -> bool:
    """Whether Python's generator holds its position and then its key, just after its header."""
    probe = sys.modules["random"].Random(0)
    *key, position = probe.getstate()[1]
    held = ctypes.string_at(id(probe) + object.__basicsize__, 4 + _KEY_BYTES)
    return held == struct.pack(f"{1 + twister.LENGTH}I", position, *key)


@cache
def _distributions() -> ctypes.CDLL:
    """NumPy exports the C functions behind `Generator`, for extensions to call."""
    return ctypes.CDLL(sys.modules["numpy.random._generator"].__file__)


class Source(NamedTuple):
    """Where one generator's state lies.

    Attributes:
        generator: The number of its reading. `holder` is that of the object with the state.
        start: The state's distance from that object's address.
        spare: The spare normal number's distance from the generator's address, or 0.
    """

    family: str
    generator: int
    holder: int
    start: int
    nbytes: int
    spare: int


class Stream:
    """Writes the code that draws from one generator."""

    def __init__(self, c: Compiler, generator: Reading, holder: Reading) -> None:
        family, value = family_of(generator.value), holder.value
        assert family is not None
        self.c, self.family, self.holder, self.number = c, family, holder, len(c.generators)
        self.generator = generator
        self.is_twister = family == PYTHON or type(value).__name__ == "MT19937"
        self._first = support.DRAWS + self.number * _WIDTH
        base = c.given_word(f"id({holder})")
        if family == PYTHON:
            start, nbytes = object.__basicsize__, 4 + _KEY_BYTES
            self._key, self._position = 4, 0
        else:
            # The state is the last part of the object, along with whatever it points to.
            start = value.ctypes.state_address - id(value)
            nbytes = type(value).__basicsize__ - start
            self._key, self._position = 0, _KEY_BYTES
            self.bitgen = base + (value.ctypes.bit_generator.value - id(value))
        if not (start > 0 and 0 < nbytes <= 8 * _SAVED_WORDS - _SPARE_BYTES):
            raise Refusal("draws from a generator whose layout is not known")
        spare = _spare_offset() if family == LEGACY else 0
        self._state = base + start
        self.spare = (
            c.given_word(f"id({generator})") + spare
            if spare
            else as_address(support.word(self._first + _SPARE))
        )
        self.source = Source(family, generator.number, holder.number, start, nbytes, spare)

    def open(self) -> None:
        """Called before each draw. A twister's key changes seldom, and is saved only then."""
        c, b, first = self.c, self.c.builder, self._first
        c.has_drawn.add(first)
        c.draws += 1
        c.fixed_work += tuning.DRAW_WORK
        spare = as_address(support.word(support.STATES + self.number * _SAVED_WORDS))
        saved = spare + _SPARE_BYTES
        with b.when(support.read(b, first + _IS_OPEN).eq(0)):
            b.store(support.word(first + _IS_OPEN), 1)
            if self.family != MODERN:
                b.store(spare, b.load(self.spare, int32))
                b.store(spare + 8, b.load(self.spare + 8))
            if not self.is_twister:
                for start in range(0, self.source.nbytes, 4):
                    b.store(saved + start, b.load(self._state + start, int32))
                return
            is_same = b.load(saved + self._key).eq(b.load(self._state + self._key))
            with b.when(~is_same | support.read(b, first + _IS_SAVED).eq(0), rare=True):
                b.copy(saved, self._state, self.source.nbytes)
                b.store(support.word(first + _IS_SAVED), 1)
            b.store(saved + self._position, b.load(self._state + self._position, int32))

    def _routine(self, routine: Any) -> Expr:
        return self.c.given_word(str(twister.address(routine)))

    def _twister(self) -> twister.Arguments:
        places = self._state + self._key, self._state + self._position
        return twister.Arguments(*places, self._routine(twister.refill))

    def word(self) -> Expr:
        """Return a twister's next 32 bits, as an int64."""
        return convert(twister.word(self.c.builder, self._twister()), int64)

    def double(self) -> Expr:
        b = self.c.builder
        if self.is_twister:
            return twister.double(b, self._twister())
        return b.result_of(float64, b.load(self.bitgen + _NEXT_DOUBLE), b.load(self.bitgen))

    def by_twister(self, routine: Any, count: Size, out: Expr) -> None:
        given = self._twister()._replace(doubles=self._routine(twister.doubles), spare=self.spare)
        self.c.give(given)  # type: ignore[arg-type]
        arguments = support.word(support.GIVEN)
        self.c.builder.call(self._routine(routine), arguments, expr(count), as_pointer(out))

    def by_numpy(self, name: str, dtype: DType | None, *args: Expr) -> Any:
        """Call one of NumPy's C functions. It returns a number, unless the dtype is None."""
        if (function := getattr(_distributions(), f"random_{name}", None)) is None:
            raise Refusal("draws with a function that this NumPy does not export")
        address = self.c.given_word(str(ctypes.cast(function, ctypes.c_void_p).value))
        if dtype is None:
            return self.c.builder.call(address, self.bitgen, *args)
        return self.c.builder.result_of(dtype, address, self.bitgen, *args)

    def before_many(self, count: Size) -> None:
        """Let other threads run meanwhile, as NumPy does."""
        work = count * (tuning.DRAW_WORK * tuning.COST_PER_WORK)
        if (is_long := at_most(tuning.REGION_UNLOCKED_WORK, work)) is not False:
            with self.c.builder.when(as_expr(is_long)):
                support.release_gil(self.c.builder)
        self.c.spend(work)
        self.c.operations += 2
        self.c.has_element_loops = True


def _guard_pythons(c: Compiler, generator: Reading) -> None:
    """Its methods call one another, so none may have been replaced."""
    kind, guards = type(generator.value), c.guards
    guards.require(f"len({generator}.__dict__) == 1")
    is_plain = list(vars(generator.value)) == ["gauss_next"] and _has_usual_layout()
    for name in ("random", "getrandbits", "randrange", "_randbelow"):
        guards.require_identity(f"{guards.constant(kind)}.{name}", method := getattr(kind, name))
        is_plain &= getattr(method, "__qualname__", "").startswith("Random.")
    if not is_plain:
        raise Refusal("draws from a `Random` that has been altered")


def stream_of(c: Compiler, generator: Reading) -> Stream:
    for stream in c.generators:
        if stream.generator.value is generator.value:
            return stream
    guards, holder = c.guards, generator
    if family_of(generator.value) == PYTHON:
        _guard_pythons(c, generator)
    else:
        holder = guards.read(f"{generator}._bit_generator", generator.value._bit_generator)
        guards.require_type(holder)
        if not any(_is_instance(holder.value, "numpy.random", x) for x in _BIT_GENERATORS):
            raise Refusal("draws from a bit generator that is not NumPy's own")
    for other in c.generators:
        if other.holder.value is holder.value:
            raise Refusal("draws from two generators that share their state")
        guards.require(f"{holder} is not {other.holder}")
    if len(c.generators) == support.MOST_GENERATORS:
        raise Refusal("draws from too many generators")
    c.generators.append(stream := Stream(c, generator, holder))
    return stream


def may_have_drawn(c: Compiler) -> None:
    c.has_drawn.update(support.DRAWS + n * _WIDTH for n in range(len(c.generators)))


def keep(c: Compiler) -> None:
    """Count the draws so far as final."""
    for first in sorted(c.has_drawn):
        c.builder.store(support.word(first + _IS_OPEN), 0)
    c.has_drawn.clear()


class Drawing:
    """One generator, for one run of a region."""

    __slots__ = ("_first", "_is_held", "_number", "_source", "_workspace", "generator", "holder")

    def __init__(self, source: Source, number: int, values: Any, workspace: Workspace) -> None:
        self._source, self._number, self._workspace = source, number, workspace
        self.generator, self.holder = values[source.generator], values[source.holder]
        self._first, self._is_held = support.DRAWS + number * _WIDTH, False
        workspace.words[self._first + _IS_OPEN] = 0

    def hold(self) -> None:
        words, first = self._workspace.words, self._first
        words[first + _IS_SAVED] = 0
        if self.holder is not self.generator:
            self._is_held = self.holder.lock.acquire()
            return
        spare = self.generator.gauss_next
        words[first + _SPARE], words[support.KEEPS_GIL] = spare is not None, 1
        self._workspace.floats[first + _SPARE + 1], self._is_held = spare or 0.0, True

    def let_go(self) -> None:
        if not self._is_held:
            return
        self._is_held = False
        if self.holder is not self.generator:
            self.holder.lock.release()
            return
        workspace, spare = self._workspace, self._first + _SPARE
        self.generator.gauss_next = workspace.floats[spare + 1] if workspace.words[spare] else None
        workspace.words[support.KEEPS_GIL] = 0

    def finish(self) -> None:
        """Take back the draws of a statement that did not finish."""
        source, workspace = self._source, self._workspace
        try:
            if workspace.words[self._first + _IS_OPEN]:
                if not self._is_held:
                    self.hold()
                saved = workspace.address + 8 * (support.STATES + self._number * _SAVED_WORDS)
                own = workspace.address + 8 * (self._first + _SPARE)
                spare = id(self.generator) + source.spare if source.spare else own
                ctypes.memmove(spare, saved, _SPARE_BYTES)
                ctypes.memmove(id(self.holder) + source.start, saved + _SPARE_BYTES, source.nbytes)
        finally:
            self.let_go()
