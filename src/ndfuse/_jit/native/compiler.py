"""The evaluator of native regions: it sends each operation to the module that compiles it."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ndfuse._basics import pure_names, tuning
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU
from ndfuse._basics.dtypes import DType, float64
from ndfuse._ir.scalar import Expr
from ndfuse._jit import ours
from ndfuse._jit.evaluation.guards import Reading
from ndfuse._jit.evaluation.objects import is_container, opened
from ndfuse._jit.evaluation.outcome import Unreturnable
from ndfuse._jit.evaluation.state import Job
from ndfuse._jit.evaluation.values import (
    NUMBERS,
    UNBOUND,
    Key,
    Method,
    Outside,
    Place,
    Refusal,
    Restart,
    Symbolic,
    name_of,
)
from ndfuse._jit.native import (
    builtins_on_arrays,
    draws,
    generators,
    integers,
    library,
    pure,
    scalars,
    storing,
)
from ndfuse._jit.native.branching import Ended, Target
from ndfuse._jit.native.data import (
    Array,
    Axes,
    Mixed,
    Range,
    Scalar,
    Selected,
    Shape,
    boolean,
    integer,
    is_number,
    resolved,
)
from ndfuse._jit.native.emitter import TooLate, arrays_in
from ndfuse._jit.native.inputs import Inputs
from ndfuse._jit.native.looping import NotConstant, span_of
from ndfuse._jit.native.python_numbers import as_size
from ndfuse._jit.native.splitting import Splitting, first_mixed
from ndfuse._jit.syntax.finding import package_of
from ndfuse._jit.syntax.liveness import Live
from ndfuse._jit.syntax.source import AT

_DATA = (Array, Scalar, Selected)

_CONVERSIONS = (int, float, complex, operator.index)

# The value of `np.errstate(...)` where it asks for no errors, as compiled code raises none.
_QUIET = object()

# These names mean something else in ndfuse, or differ in whether they copy.
_NOT_NUMPYS = frozenset(("asarray", "array", "floor_divide", "real", "imag", "diagonal", "ndarray"))

_ASKS_EVERY_ARGUMENT = (
    *(np.where, np.clip, np.dot, np.vdot, np.inner, np.outer, np.cross),
    *(np.linspace, np.meshgrid, np.histogram, np.bincount),
)


def _is_ours(values: Any) -> bool:
    return any(
        _is_ours(x) if type(x) in (list, tuple) else getattr(x, "is_ours", False) for x in values
    )


def _takes_after(function: Any, values: Sequence[Any]) -> bool:
    """Whether a call gives an `NDArray`, because NumPy hands it over to one of its arguments."""
    owner = function.owner if isinstance(function, Method) else function
    is_shared = type(owner) in (np.ufunc, type(np.sum), *_DATA)
    if not (is_shared and _is_ours(values)):
        return False
    if type(owner) in _DATA:
        return bool(owner.is_ours or function.name == "clip")
    return type(owner) is np.ufunc or owner in _ASKS_EVERY_ARGUMENT or _is_ours(values[:1])


def _takes_lists_as_arrays(function: Any) -> bool:
    """Python's own functions do not, nor do those that change their argument."""
    if isinstance(function, Method):
        family = generators.family_of(getattr(function.owner, "value", None))
        return family != generators.PYTHON and function.name not in ("shuffle", "at")
    return function not in (np.fill_diagonal, np.place) and not pure.is_pythons(function)


class Overdue(BaseException):
    """Translating has gone past its job's deadline."""


class Compiler(Splitting):
    """Unless it `takes_ours`, it refuses ndfuse's own arrays and functions, which are then traced.

    Attributes:
        has_met_ours: It has come across one of those.
        generators: The random generators that it draws from.
    """

    def __init__(self, job: Job, takes_ours: bool) -> None:
        super().__init__(job)
        self.takes_ours, self.has_met_ours = takes_ours, False
        self.inputs = Inputs(self)
        self.homes = self.inputs.homes
        self.generators: list[generators.Stream] = []
        self._inlined: set[ast.stmt] = set()
        self._whole_call: Any = None

    # Inputs.

    def _meet_ours(self) -> None:
        self.has_met_ours = True
        if not self.takes_ours or self.lessons.is_exact:
            raise Refusal("uses ndfuse's own arrays or functions")
        for name in ("default_float", "default_device"):
            text = self.guards.attribute(self.guards.constant(settings), name)
            self.guards.require_identity(text, getattr(settings, name))

    def admit_data(self, reading: Reading, is_argument: bool) -> Any:
        value = reading.value
        if value is np.nan or value is math.nan:
            # A container finds a NaN by its identity, which only a constant keeps.
            self.guards.require_identity(reading, value)
            return value
        if type(value) in NUMBERS:
            return self.inputs.number(reading)
        if type(value) is np.ndarray:
            return self.inputs.array(reading, reading)
        if type(value) is ours.array_class():
            self.guards.require_type(reading)
            self._meet_ours()
            return self.inputs.ours(reading)
        if type(value) is range:
            self.guards.require_type(reading)
            return self.call(range, [self.part(reading, x) for x in ("start", "stop", "step")], {})
        return draws.bound_method(self, reading) or self.admit_boxed(reading)

    def allocate(self, dtype: DType, shape: Shape, order: Axes, also: Iterable[Any] = ()) -> Array:
        self.note_shape(shape)
        return super().allocate(dtype, shape, order, also)

    def note_shape(self, shape: Shape) -> None:
        self.inputs.note_size(integers.product(shape))

    def given_word(self, text: str) -> Expr:
        return self.inputs.address(text)

    def is_first_value_data(self, key: Key) -> bool:
        reading = self.reading_of(key)
        kinds = (*NUMBERS, np.ndarray, ours.array_class())
        return reading is not None and type(reading.value) in kinds

    def constant(self, value: Any) -> Any:
        if type(value) is Scalar and (pinned := self.inputs.pinned(value)) is not None:
            return pinned
        if type(value) is Range:
            parts = value.start, value.stop, value.step
            return self.folded(range, *(self.constant(integer(x)) for x in parts))
        if isinstance(value, Symbolic):
            raise NotConstant("needs a number that changes to be a constant, as a list's index is")
        return super().constant(value)

    # Data.

    def _flagged(self, result: Any, is_ours: bool, args: Any) -> Any:
        """Mark a new result as an `NDArray` if it `is_ours`."""
        if is_ours and type(result) is tuple:
            return tuple(self._flagged(x, is_ours, args) for x in result)
        if is_ours and type(result) in _DATA and not any(result is x for x in args):
            result.is_ours = type(result) is not Scalar or issubclass(result.kind, np.generic)
        return result

    def _plain(self, value: Any) -> Any:
        """Open the short lists and tuples in an argument."""
        if isinstance(value, Outside) and is_container(value):
            if len(value.value) > tuning.LONGEST_LIST:
                raise Refusal("computes with a long list")
            value = opened(self, value)
        return (
            type(value)(map(self._plain, value))
            if type(value) in (list, tuple)
            else resolved(value)
        )

    def operate_on_data(self, op: Any, *args: Any) -> Any:
        first, args = args[0], tuple(map(self._plain, args))
        if first_mixed(args):
            return self.operate(op, *args)
        if type(first) is Range and op is operator.getitem and args[1] == slice(None, None, -1):
            last = first.start + (integers.larger(span_of(self, first), 0) - 1) * first.step
            return Range(last, first.start - first.step, -first.step)
        if all(map(is_number, args)):
            result = library.operate_on_numbers(self, op, *args)
        elif any(type(x) in (Array, Selected) for x in args):
            result = library.operate(self, op, *args)
        else:
            raise Refusal(
                f"applies {name_of(op)} to {name_of(next(x for x in args if not is_number(x)))}"
            )
        return self._flagged(result, _is_ours([first] if op is operator.getitem else args), args)

    def update_item(self, op: Any, owner: Any, key: Any, operand: ast.expr) -> None:
        # Once paths have joined, a copy of some elements could not be told from a view of them.
        if type(owner) is Mixed:
            self.split(lambda x: self.update_item(op, x, key, operand), owner)
        else:
            self.split(lambda x: self._update_item(op, owner, x, operand), key)

    def _update_item(self, op: Any, owner: Any, key: Any, operand: ast.expr) -> None:
        self.frame.stack.append(old := self.get_item(owner, key))
        is_copy = type(old) is Array and old.work is not None
        value = self.evaluate(operand)
        if type(old) is Array and type(owner) is Array:
            if is_copy:
                self.set_item(owner, key, library.updated(self, op, old, value))
            else:
                self.operate(op, old, value)
        elif type(old) is Selected:
            self.set_item(owner, key, library.updated(self, op, old, value))
        elif (new := self.operate(op, old, value)) is not old:
            self.set_item(owner, key, new)

    def is_data(self, value: Any) -> bool:
        return type(value) is Array

    def get_attribute(self, owner: Any, name: str, default: Any = UNBOUND) -> Any:
        if isinstance(owner, Outside) and draws.is_method(owner.value, name):
            return draws.attribute(self, owner, name)
        return super().get_attribute(owner, name, default)

    def attribute_of_data(self, owner: Any, name: str) -> Any:
        if type(owner) in _DATA:
            return self._flagged(
                library.attribute(self, owner, name), owner.is_ours and name != "size", [owner]
            )
        if type(owner) is Range and name in ("start", "stop", "step"):
            return integer(getattr(owner, name))
        if pure.is_ufunc(owner) and (
            name in pure_names.UFUNC_METHODS or library.ufunc_method(owner, name)
        ):
            return Method(owner, name)
        if package_of(type(getattr(owner, "value", owner)).__module__) == "ndfuse":
            self.has_met_ours |= isinstance(owner, Outside)
        raise Refusal(f"uses `{name}` of {name_of(owner)}")

    def _range(self, *args: Any) -> Any:
        sizes = [as_size(self, self.call(operator.index, [x], {})) for x in args]
        if not 1 <= len(sizes) <= 3:
            raise Refusal("calls `range` with the wrong arguments")
        start, stop, step = [0, *sizes, 1] if len(sizes) == 1 else [*sizes, 1][:3]
        self.check(integers.negation(integers.equal(step, 0)))
        return Range(start, stop, step)

    def _errstate(self, **actions: Any) -> Any:
        self.folded(np.errstate, **dict.fromkeys(actions))
        if not all(self.constant(x) in ("ignore", "warn") for x in actions.values()):
            raise Refusal("asks NumPy to act on floating-point errors")
        return _QUIET

    def _numpys_twin(self, function: Any, args: list[Any]) -> Any:
        """Return NumPy's function that does what one of ndfuse's does here, if there is one."""
        self._meet_ours()
        name = getattr(function, "__name__", "")
        is_plain = settings.default_float == float64 and settings.default_device is CPU
        is_shared = name not in _NOT_NUMPYS and function.__module__.startswith("ndfuse._ops")
        are_ours = all(x.is_ours for x in arrays_in(args))
        return getattr(np, name, None) if is_shared and is_plain and are_ours else None

    def _handler(self, function: Any, args: list[Any]) -> Callable[..., Any] | None:
        """Return what carries out a function or a method."""
        if isinstance(function, Method):
            owner, name = function.owner, function.name
            if isinstance(owner, Outside):
                return partial(draws.call, owner, name)
            return (
                library.METHODS.get(name)
                if type(owner) in _DATA
                else library.ufunc_method(owner, name)
            )
        if not callable(function):
            return None
        if pure.is_ufunc(function):
            return partial(library.call_ufunc, function)
        if function in scalars.FUNCTIONS and args:
            if type(args[0]) is Array and not args[0].ndim and function in _CONVERSIONS:
                return lambda c, x, /: c.call(function, [storing.load(c, x)], {})
            if all(map(is_number, args)) or function in (pow, divmod):
                return scalars.FUNCTIONS[function]
        if function is len and type(args[0]) is Range:
            return lambda c, x, /: integer(integers.larger(span_of(c, x), 0))
        own: dict[Any, Any] = {range: Compiler._range, np.errstate: Compiler._errstate}
        return own.get(function) or library.FUNCTIONS.get(function)

    def _argument(self, function: Any, value: Any) -> Any:
        if _takes_lists_as_arrays(function):
            return self._plain(self.as_array(value))
        is_long = (
            type(value) is Outside
            and is_container(value)
            and len(value.value) > tuning.LONGEST_LIST
        )
        return value if is_long else self._plain(value)

    def call_on_data(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        owner = function.owner if isinstance(function, Method) else None
        if type(function) is Mixed:
            return self.split(lambda x: self.call(x, args, keywords), function)
        if type(owner) is Mixed:
            return self.split(
                lambda x: self.call(self.get_attribute(x, function.name), args, keywords), owner
            )
        if first_mixed(args):
            return self.split(lambda *given: self.call(function, list(given), keywords), *args)
        if (found := self.call_on_boxed(function, args, keywords)) is not UNBOUND:
            return found
        value = function.value if isinstance(function, Outside) else function
        is_ours = callable(value) and package_of(str(getattr(value, "__module__", ""))) == "ndfuse"
        handler = self._handler(self._numpys_twin(value, args) if is_ours else function, args)
        if handler is None and (is_ours or pure.behind(function) is None):
            raise Refusal(f"calls {name_of(function)}")
        args = [owner, *args] if type(owner) in _DATA else args
        given = self.each(partial(self._argument, function), (*args, *keywords.values()))
        self.frame.stack += given

        def compute(*values: Any) -> Any:
            options = dict(zip(keywords, values[len(args) :], strict=True))
            gives_ours = is_ours or _takes_after(function, values)
            result = library.call(self, function, handler, list(values[: len(args)]), options)
            return self._flagged(result, gives_ours, values)

        was_midway, self.is_midway = self.is_midway, function is not self._whole_call
        self._whole_call = None
        try:
            return self.split(compute, *given)
        finally:
            self.is_midway = was_midway

    def call_from(
        self, function: Any, args: list[Any], keywords: dict[str, Any], is_whole: bool
    ) -> Any:
        if not keywords and builtins_on_arrays.takes(function, args):
            return builtins_on_arrays.FUNCTIONS[function](self, args[0])
        self._whole_call = function if is_whole else None
        return super().call_from(function, args, keywords, is_whole)

    def count_iterations(self, count: int) -> None:
        if count > tuning.SHORT_UNROLL:
            raise Refusal("would have to be unrolled, and is too long for that")

    def items_of_data(self, value: Any) -> list[Any]:
        if type(value) is Range:
            self.count_iterations(len(found := self.constant(value)))
            return list(found)
        if type(value) is not Array or not value.ndim:
            raise Refusal(f"goes through {name_of(value)}")
        if not isinstance(count := value.shape[0], int):
            raise Refusal("takes an array of any length apart into a list")
        self.count_iterations(count)
        return self.each(partial(self.get_item, value), range(count))

    def truth_of_data(self, value: Any) -> Any:
        if type(value) not in (Scalar, Array):
            raise Refusal(f"tests the truth of {name_of(value)}")
        return scalars.truth(library.only_element(self, value))

    def as_bool(self, condition: Any) -> Any:
        return boolean(condition)

    def type_of_data(self, value: Any) -> type:
        if type(value) in _DATA:
            plain = value.kind if type(value) is Scalar else np.ndarray
            return ours.array_class() if value.is_ours else plain
        if isinstance(value, Symbolic) and type(value) is not Range:
            raise Refusal("asks for a type that changes")
        return range if type(value) is Range else type(value)

    # Statements.

    def move_to(self, position: int, live: Live, result: Any = None) -> None:
        super().move_to(position, live, result)
        if self.frame is self.resumable:
            generators.keep(self)

    def reach(self, target: Target, run: Callable[[], Any], live: Live) -> Any:
        """A jump may come straight after a draw, as when the test of a `while` loop fails."""
        before = self.draws
        value = super().reach(target, run, live)
        if self.draws != before:
            generators.may_have_drawn(self)
        return value

    def run_call(self, frame: Any) -> Any:
        if frame.function:
            self._inlined.add(frame.caller.statement)
        return super().run_call(frame)

    def run_statement(self, node: ast.stmt) -> None:
        if integers.now() > self.job.deadline:
            raise Overdue
        source, lessons = self.frame.source, self.lessons
        self.move_to(source.start[node] + AT, source.live.before[node])
        is_in_branch = bool(self.forks) and not self.forks[-1].is_loop
        if is_in_branch and node in lessons.exits:
            self.handovers += 1
            self.leave_unless(False)
            raise Ended
        try:
            super().run_statement(node)
        except Refusal as refusal:
            key = getattr(refusal, "key", None)
            is_callees = isinstance(refusal, TooLate) or (
                key and not isinstance(key, Place) and key[0] is not self.root.own
            )
            if is_callees and node in self._inlined and node not in lessons.whole_calls:
                lessons.whole_calls.add(node)
                raise Restart from None
            is_fatal = isinstance(refusal, Unreturnable) or (
                lessons.is_strict and type(node) is not ast.Raise
            )
            if is_fatal or not is_in_branch:
                raise
            refusal.place = refusal.place or (source.filename, node.lineno)
            lessons.exits[node] = refusal
            raise Restart from None
        self.move_to(source.after(node), source.live.after[node])

    def _run_With(self, node: ast.With) -> None:
        (item,) = node.items
        if self.evaluate(item.context_expr) is not _QUIET or item.optional_vars:
            raise Refusal("enters a context manager")
        # If the region is left inside, Python evaluates the header again.
        options = getattr(item.context_expr, "keywords", [None])
        if not all(x and type(x.value) is ast.Constant for x in options):
            raise Refusal("takes the options of `errstate` from variables")
        self.run_block(node.body)
