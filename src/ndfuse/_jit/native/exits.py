"""Leaving a region: native code spills the variables to the workspace, and Python rebuilds them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ndfuse._backends.cpu import support
from ndfuse._ir.scalar import Expr
from ndfuse._jit.evaluation.outcome import Unreturnable, Writer
from ndfuse._jit.evaluation.values import UNBOUND, Frame, Key, Marker, Outside, Place, is_constant
from ndfuse._jit.native import integers, nests, services
from ndfuse._jit.native.data import (
    FIRST_INPUT,
    Array,
    Boxed,
    Letter,
    Memory,
    Mixed,
    Pick,
    Range,
    Scalar,
    Selected,
    Stored,
    dense_strides,
)
from ndfuse._jit.native.emitter import Emitter, held_in
from ndfuse._jit.native.integers import Int, Size
from ndfuse._jit.native.results import Results
from ndfuse._jit.syntax.source import IN_CALL, RETURN


class Exit:
    """One way out, or one pause. Its function is compiled when it is first needed.

    Attributes:
        is_early: The region was not meant to end here.
        statements: The innermost loop and then the statement, of the call that Python resumes.
    """

    def __init__(
        self, lines: list[str], is_early: bool = False, statements: Iterable[Any] = ()
    ) -> None:
        self.lines, self.is_early, self.statements = lines, is_early, list(statements)
        self.function: Callable[[Any, Results], Any] | None = None


def _slice(start: int, step: int, length: int) -> slice:
    stop = start + step * length
    return slice(start, None if stop < 0 else stop, step) if length else slice(0, 0, step)


class _Spiller:
    def __init__(self, c: Emitter) -> None:
        self._c = c
        self._words = c.homes.copy()
        self._next = support.SPILLED
        self.writer = Writer(c.guards, self._leaf)
        self.arrays: list[Array] = []

    def _word(self, value: Size | Expr) -> int:
        """Return the word that holds a value."""
        if value not in self._words:
            self._words[value] = self._next
            self._spill(value)
        return self._words[value]

    def _spill(self, value: Size | Expr) -> None:
        if self._next >= support.LAYOUTS:
            raise Unreturnable("has too many variables")
        given = value if isinstance(value, Expr) else integers.expr(value)
        self._c.builder.store(support.word(self._next), given)
        self._next += 1

    def integers(self, sizes: Iterable[Size | Expr]) -> str:
        return "".join(
            [f"{x}, " if isinstance(x, int) else f"r.words[{self._word(x)}], " for x in sizes]
        )

    def _scalar(self, x: Scalar) -> str:
        constant = self._c.guards.constant
        if x.kind is int:
            return self.integers(x.parts)[:-2]
        parts = [services.number_text(constant, self._word(y), y.dtype) for y in x.parts]
        number = parts[0] if len(parts) == 1 else f"complex({', '.join(parts)})"
        text = f"{constant(x.kind)}({number})"
        return f"r.ours({text})" if x.is_ours else text

    def _array(self, x: Array) -> str:
        constant = self._c.guards.constant
        layout = f"{constant(x.dtype)}, ({self.integers(x.shape)}), {x.is_ours}"
        if x.stored:
            self.arrays.append(x)
            is_whole = x.stored.identity == 1 and integers.high(x.stored.owner) < FIRST_INPUT
            if is_whole and not x.is_ours and list(x.order) == sorted(x.order):
                shape, slot = self.integers(x.shape), self.integers([x.stored.owner])
                return f"r.fresh({constant(x.dtype)}, ({shape}), {slot})"
            strides = self.integers(x.stored.strides)
            place = self.integers((x.stored.owner, x.stored.offset, x.stored.identity))
            return f"r.array({layout}, {x.access != 'read-only'}, ({strides}), {place})"
        if x.base:
            return f"{self.writer.text(x.base[0])}[{''.join(map(self._pick, x.base[1]))}]"
        return f"r.computed({layout}, {x.order}, {self._kernel(x)})"

    def _pick(self, pick: Pick | None) -> str:
        if pick is None or pick.length is None:
            return self.integers([pick.start]) if pick else "None, "
        sizes = self.integers((pick.start, pick.step, pick.length))
        return f"{self._c.guards.constant(_slice)}({sizes}), "

    def _kernel(self, pending: Array) -> str:
        """Return what Python needs to compute an array: a kernel, its words, and which to move.

        Those count from the result's address, which is not known until Python has allocated it.
        """
        shape, order = pending.shape, pending.order
        start = integers.unknown(integers.expr(0))
        place = Stored(Memory(), 0, start, 0, 1, dense_strides(shape, order))
        call = nests.assignment(Array(pending.dtype, shape, order, place), pending.operand())
        words = [call.extent, *call.arguments]
        relative = [
            n for n, x in enumerate(words) if isinstance(x, Int) and (start.newest,) in x.terms
        ]
        return f"{self._c.guards.constant(call.kernel)}, [{self.integers(words)}], {relative}"

    def _leaf(self, value: Any) -> str | None:
        if type(value) is Scalar:
            return self._scalar(value)
        if type(value) is Array:
            return self._array(value)
        if type(value) is Boxed:
            return f"r.object({self.integers([value.address])})"
        if type(value) is Letter:
            return f"chr({self.integers([value.code])})"
        if type(value) is Range:
            return f"range({self.integers((value.start, value.stop, value.step))})"
        if type(value) is Selected and value.packed:
            return self.writer.text(value.packed)
        if type(value) is Selected:
            text = f"r.selected({self.writer.listed((value.values, value.mask))})"
            return f"r.ours({text})" if value.is_ours else text
        if type(value) is Mixed:
            tag = self.integers([value.tag])[:-2]
            *sides, last = (self.writer.lazily(x) for x in value.options)
            return "".join(f"{x} if {tag} == {n} else " for n, x in enumerate(sides)) + last
        return None


def _variables(c: Emitter, frame: Frame) -> dict[Key, Any]:
    """One that will not be read again is emptied, so that it lets go of what it held before."""
    return {
        key: value if key[1] in frame.live else UNBOUND
        for key, value in c.variables.items()
        if not isinstance(key, Place) and key[0] is frame.own
        if key[1] in frame.live or frame.position != RETURN
    }


def _store(c: Emitter, writer: Writer, place: Place, value: Any) -> str:
    """Any value but an array may be what was read, which `store` then leaves alone."""
    if type(value) is Array and place.is_item:
        key = c.guards.constant(place.key)
        return f"{writer.text(place.holder)}[{key}] = {writer.of_key(place, value)}"
    return f"r.store({writer.store_arguments(place, value)}, {place.holder.reading.number})"


def spill(c: Emitter, exits: list[Exit], *, is_early: bool) -> None:
    """Write the code that saves the state for Python, at the present position."""
    spiller, innermost = _Spiller(c), c.resumable
    writer = spiller.writer
    is_leaving = innermost is c.root and innermost.position == RETURN
    stores = [
        _store(c, writer, key, value)
        for key, value in c.variables.items()
        if isinstance(key, Place) and not (is_leaving and c.ends_with_call(key))
    ]
    frame: Frame | None = innermost
    callee = "None"
    while frame:
        position = (
            frame.position if frame is innermost else frame.source.start[frame.statement] + IN_CALL
        )
        rests = {} if position == RETURN else {frame.source.start[x]: y for x, y in frame.loops}
        fields = (
            writer.text(frame.result),
            writer.variables(_variables(c, frame)),
            writer.mapping(rests),
        )
        outcome = writer.outcome(position, *fields, callee)
        callee = f"({writer.text(frame.function)}, {outcome})"
        frame = frame.caller
    statements = [
        x for frame in c.frames() if frame.function or frame is c.root for x, _ in frame.loops[::-1]
    ]
    exits.append(
        Exit(
            [*writer.lines, *stores, f"return {outcome}"],
            is_early,
            [*statements, innermost.statement],
        )
    )
    c.builder.store(support.word(support.EXIT), len(exits))
    c.builder.store(support.word(support.WORK), c.spent)
    for array in () if is_early else spiller.arrays:
        c.escaping.append(array.place.memory)


def _is_plain(value: Any) -> bool:
    if type(value) is Mixed:
        return all(map(_is_plain, value.options))
    return (
        type(value) in (Scalar, Boxed, Letter)
        or is_constant(value)
        or isinstance(value, Marker | Outside)
    )


def publish(c: Emitter, exits: list[Exit]) -> int:
    """Write the code that saves the numbers which other threads can see. Return the request.

    Its function returns the addresses of the objects that are still in use.
    """
    writer = (spiller := _Spiller(c)).writer
    stores = [
        _store(c, writer, key, value)
        for key, value in c.variables.items()
        if isinstance(key, Place) and _is_plain(value)
    ]
    alive = spiller.integers(x.address for x in held_in(c.live_values(), Boxed))
    exits.append(Exit([*writer.lines, *stores, f"return ({alive})"]))
    return -len(exits)
