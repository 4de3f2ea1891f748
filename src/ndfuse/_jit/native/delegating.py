"""Calling a library's own function from inside a region, so that the loop around it stays compiled.

Python makes the call, on read-only views of the region's arrays, in their own layouts. If that
raises, or gives something other than was predicted, the region hands the statement to Python.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndfuse._backends.cpu import support
from ndfuse._backends.cpu.support import GIVEN, STATUS
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data, DType, bool_, float64, int64
from ndfuse._basics.errors import reraise_if_users
from ndfuse._basics.layout import address_of
from ndfuse._basics.quiet import quiet
from ndfuse._ir.scalar import Expr
from ndfuse._jit.evaluation.guards import Guards
from ndfuse._jit.evaluation.outcome import Writer
from ndfuse._jit.evaluation.values import Refusal, is_constant, name_of
from ndfuse._jit.native import integers, sequential, services, storing
from ndfuse._jit.native.data import Array, Range, Scalar, Selected, expressions, parts_of, resolved
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.integers import LONGEST, Size, expr
from ndfuse._jit.native.rehearsing import Predicted, mapped, predicted
from ndfuse._jit.native.services import Workspace

# The first word holds the slots that are in use. Results overwrite the arguments, which come next.
_FIRST = GIVEN + 1
_KEPT_VIEWS = 256


class _Views(dict[bytes, Data]):
    """One argument's latest views, by the words of their address, shape and strides."""

    def __init__(self, dtype: DType, is_writable: bool) -> None:
        self._dtype, self._memory = dtype, services.all_memory(is_writable)

    def __missing__(self, key: bytes) -> Data:
        if len(self) >= _KEPT_VIEWS:
            self.clear()
        address, *sizes = memoryview(key).cast("q")
        shape, start = sizes[: len(sizes) // 2], max(address - services.FIRST_ADDRESS, 0)
        strides = [n * self._dtype.itemsize for n in sizes[len(shape) :]]
        self[key] = view = np.ndarray(shape, self._dtype, self._memory, start, strides)
        return view


class _Request:
    """The words that one call is given, and the service that reads them and makes the call."""

    def __init__(self, c: Emitter, target: Array | None = None) -> None:
        self._c, self._target = c, target
        self._names = Guards()
        self._writer = Writer(self._names, self._leaf)
        self._words: list[Size | Expr] = []
        self._work: Size = tuning.DELEGATED_WORK
        self._tests: list[str] = []
        self._answers: list[str] = []
        self._next = _FIRST
        self._function: Callable[[Workspace], Any] | None = None

    def _word(self, value: Size | Expr) -> int:
        self._words.append(value)
        return _FIRST + len(self._words) - 1

    def _integers(self, *sizes: Size) -> str:
        return "".join(f"{x}, " if isinstance(x, int) else f"w[{self._word(x)}], " for x in sizes)

    def _leaf(self, x: Any) -> str:
        name = self._names.constant
        if type(x) is Range:
            return f"range({self._integers(x.start, x.stop, x.step)})"
        if type(x) is Array:
            self._work += x.size
            start = 8 * self._word(storing.address_of_first(x))
            for size in (*x.shape, *x.place.strides):
                self._word(size)
            views = _Views(x.dtype, x is self._target)
            return f"{name(views)}[r.pages[{start}:{start + 8 * (1 + 2 * x.ndim)}]]"
        parts = [services.number_text(name, self._word(y), y.dtype) for y in expressions(x)]
        return (
            f"{name(x.kind)}({parts[0] if len(parts) == 1 else f'complex({parts[0]}, {parts[1]})'})"
        )

    def _take_array(self, text: str, kind: Predicted, is_only: bool) -> None:
        name, rank = self._names.constant, len(kind.shape)
        turned = text if kind.order == tuple(range(rank)) else f"{text}.transpose({kind.order})"
        self._tests += f"type({text}) is {name(np.ndarray)}", f"{text}.dtype == {name(kind.dtype)}"
        if None in kind.shape:
            self._tests.append(f"{text}.ndim == {rank}")
            known = ((axis, n) for axis, n in enumerate(kind.shape) if n is not None)
            self._tests += [
                f"{text}.shape[{axis}] == {self._integers(n)[:-2]}" for axis, n in known
            ]
        else:
            self._tests.append(f"{text}.shape == ({self._integers(*kind.shape)})")  # type: ignore[arg-type]
        self._tests.append(f"{turned}.flags.carray")
        self._answer(f"{name(address_of)}({text})")
        for axis in (axis for axis, n in enumerate(kind.shape) if n is None):
            self._answer(f"{text}.shape[{axis}]")
        if is_only:
            is_large = f"{text}.nbytes >= {tuning.ADOPTED_BYTES}"
            self._answers.append(f"if {is_large}: r.adopt({text}, w[{GIVEN}])")
        else:
            self._answers.append("r.has_large = True")

    def _answer(self, text: str, words: str = "w") -> None:
        self._answers.append(f"{words}[{self._next}] = {text}")
        self._next += 1

    def _take_number(self, text: str, kind: type) -> None:
        self._tests.append(f"type({text}) is {self._names.constant(kind)}")
        if kind is int:
            self._tests.append(f"{integers.LOWEST} <= {text} <= {integers.HIGHEST}")
        dtypes = parts_of(np.dtype(kind))
        for part in (f"{text}.real", f"{text}.imag") if len(dtypes) == 2 else (text,):
            if dtypes[0] in (float64, int64, bool_):
                self._answer(
                    part if kind is not np.bool_ else f"bool({part})", "wf"[dtypes[0] == float64]
                )
            else:
                self._answer(f"int.from_bytes({part}.tobytes(), 'little', signed=True)")

    def expect(self, kind: Any, text: str = "y") -> None:
        """Have the service test a result against its prediction, and put it in the words."""
        if type(kind) is Predicted:
            self._take_array(text, kind, text == "y")
        elif isinstance(kind, tuple | list):
            self._tests += (
                f"type({text}) is {self._names.constant(type(kind))}",
                f"len({text}) == {len(kind)}",
            )
            for number, item in enumerate(kind):
                self.expect(item, f"{text}[{number}]")
        elif kind is None:
            self._tests.append(f"{text} is None")
        else:
            self._take_number(text, kind)

    def send(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> None:
        """A `function` that is a string is its own text, in which `r` is the workspace."""
        c, name, writer = self._c, self._names.constant, self._writer
        given = writer.listed(args) + "".join(
            f"{x}={writer.text(y)}, " for x, y in keywords.items()
        )
        callee = function if type(function) is str else name(function)
        self._lines = [
            "w, f, r.held = r.words, r.floats, None",
            "try:",
            *(
                f" {line}"
                for line in (*writer.lines, f"y = {name(quiet)}().run({callee}, {given})")
            ),
            "except Exception:",
            f" {name(reraise_if_users)}()",
            f" w[{STATUS}] = 1",
            " return False",
            f"if not ({' and '.join(self._tests) or True}):",
            f" w[{STATUS}] = 1",
            " return True",
            "r.held = y" if self._answers else "pass",
            *self._answers,
        ]
        c.ask(self, [c.slots_in_use(), *self._words], self._work * tuning.COST_PER_WORK)
        del self._c, self._target, self._writer, self._words, self._work

    def __call__(self, workspace: Workspace) -> Any:
        """Return whether the prediction was wrong."""
        self._function = self._function or self._names.function("r", *self._lines)
        return self._function(workspace)


def _checked(function: Any, x: Any) -> Any:
    if getattr(x := resolved(x), "is_ours", False):
        raise Refusal(f"calls {name_of(function)} on an `NDArray`")
    if not (type(x) in (Array, Selected, Scalar, Range) or is_constant(x) or isinstance(x, type)):
        raise Refusal(f"gives {name_of(x)} to {name_of(function)}")
    return x


def _prepared(c: Emitter, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    """Return the arguments, with each array in memory."""
    if not all(x.isidentifier() and x not in ("out", "like") for x in keywords):
        raise Refusal(f"calls {name_of(function)} with arguments that are not compiled")
    c.frame.stack.append(given := mapped(lambda x: _checked(function, x), (args, keywords)))
    given = mapped(lambda x: sequential.packed(c, x) if type(x) is Selected else x, given)
    return mapped(lambda x: storing.stored(c, x) if type(x) is Array else x, given)


def _received(c: Emitter, prediction: Any) -> Any:
    """Read the results' words, which an allocation would overwrite, and then copy the arrays."""
    numbers = iter(range(_FIRST, support.PARTIALS))

    def read(kind: Any) -> Any:
        if type(kind) is Predicted:
            address = support.read(c.builder, next(numbers))
            shape = tuple(
                integers.unknown(support.read(c.builder, next(numbers)), 0, LONGEST)
                if n is None
                else integers.within(n, 0, LONGEST)
                for n in kind.shape
            )
            return lambda: _copied_in(c, kind, shape, address)
        if kind is None:
            return None
        parts = tuple(support.read(c.builder, next(numbers), x) for x in parts_of(np.dtype(kind)))
        return Scalar(kind, (integers.unknown(parts[0]),) if kind is int else parts)

    return mapped(lambda x: x() if callable(x) else x, mapped(read, prediction))


def _copied_in(c: Emitter, kind: Predicted, shape: tuple[Size, ...], address: Expr) -> Array:
    result = c.allocate(kind.dtype, shape, kind.order)
    with c.builder.when((start := expr(result.place.base)).ne(address)):
        c.builder.copy(start, address, expr(result.size * kind.dtype.itemsize))
    return result


def call(
    c: Emitter,
    function: Any,
    args: list[Any],
    keywords: dict[str, Any],
    *,
    is_counted: bool = False,
    text: str = "",
) -> Any:
    """Call a pure function. If there is a `text` to call, the function serves only to rehearse."""
    if "axis" in keywords:
        keywords = keywords | {"axis": mapped(c.constant, keywords["axis"])}
    args, keywords = _prepared(c, function, args, keywords)
    prediction = predicted(function, args, keywords, is_counted=is_counted)
    request = _Request(c)
    request.expect(prediction)
    request.send(text or function, args, keywords)
    result = _received(c, prediction)
    return c.made(result) if type(result) is list else result


def update(c: Emitter, function: Any, target: Array, args: list[Any], keywords: Any) -> None:
    """Call a function that writes to `target`, one of its arguments, unless it raises."""
    args, keywords = _prepared(c, function, args, keywords)
    storing.before_writing(c, target)
    _Request(c, target).send(function, args, keywords)
    c.note_store(target.place.memory)


def fill(c: Emitter, function: Any, args: list[Array], result: Array, work: Size) -> None:
    """Call a function on stored arrays, and last on a new one for its result."""
    _Request(c, result).send(function, [*args, result], {})
    c.spend(work)


def either(c: Emitter, compiled: Callable[[], Any], delegated: Callable[[], Any]) -> Any:
    """Compile something, or if its arguments are refused, leave it to the library."""
    block, draws = c.builder.block, c.draws
    try:
        return compiled()
    except Refusal as refusal:
        is_whole = c.builder.block is block and c.draws == draws
        if type(refusal) is not Refusal or not is_whole:
            raise
        try:
            return delegated()
        except Refusal as second:
            raise (refusal if type(second) is Refusal else second) from None
