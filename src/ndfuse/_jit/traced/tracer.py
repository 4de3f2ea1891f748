"""The evaluator of traced regions. It really calls ndfuse, on arrays that have no elements."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import CellType, FunctionType
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.errors import TracingError
from ndfuse._basics.trees import flatten
from ndfuse._basics.watch import collecting
from ndfuse._core.trace import Trace
from ndfuse._jit.evaluation import objects
from ndfuse._jit.evaluation.guards import Reading
from ndfuse._jit.evaluation.objects import DICTS, is_container, opened
from ndfuse._jit.evaluation.state import Job
from ndfuse._jit.evaluation.statements import Interpreter, Jump
from ndfuse._jit.evaluation.values import (
    NUMBERS,
    UNBOUND,
    Closure,
    Iteration,
    Key,
    Method,
    Outside,
    Partial,
    Place,
    Refusal,
    Restart,
    name_of,
    rebuilt,
)
from ndfuse._jit.syntax.finding import package_of
from ndfuse._jit.traced import library
from ndfuse._jit.traced.inputs import Inputs
from ndfuse._ops.creation.basic import array, asarray
from ndfuse._ops.manipulation.strides import Tensors

# What a trace cannot tell about an array from outside, or do to it.
_LABELS = frozenset((
    "name", "is_view", "is_closed", "flags", "base", "close", "attach", "detach",
    "attach_gradient", "temp_attach", "return_resource", "ctypes", "data",
))  # fmt: skip

# These differ from replay to replay, even for an array that the region makes.
_IDENTITIES = frozenset(("uid", "manager"))

# These mean the same for NumPy's arrays and for ours.
_NUMPYS_TOO = frozenset((
    "shape", "ndim", "size", "dtype", "T", "astype", "reshape", "sum", "mean", "std", "var", "max",
    "min", "argmax", "argmin", "transpose", "dot", "clip",
))  # fmt: skip


def _leaves(tree: Any) -> list[Any]:
    flatten(tree, leaves := list[Any]())
    return leaves


class Callback:
    """One of the user's functions, as ndfuse is given it. A call goes back into the evaluator."""

    def __init__(self, tracer: Tracer, function: Any) -> None:
        self._tracer, self.function = tracer, function

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        tracer = self._tracer
        given = [x.function if type(x) is Callback else x for x in args]
        tracer.callbacks += 1
        try:
            return tracer.for_library(tracer.call(self.function, given, keywords))
        finally:
            tracer.callbacks -= 1


class Tracer(Interpreter):
    """`callbacks` counts the open calls of the user's functions by ndfuse's, such as `nd.grad`."""

    def __init__(self, job: Job, trace: Trace, by_identity: set[str]) -> None:
        super().__init__(job)
        self.inputs = Inputs(self, trace, by_identity)
        self.callbacks = 0
        for name in ("default_float", "default_device"):
            text = self.guards.attribute(self.guards.constant(settings), name)
            self.guards.require_identity(text, getattr(settings, name))

    # Values from outside.

    def admit_data(self, reading: Reading, is_argument: bool) -> Any:
        value, guards = reading.value, self.guards
        if type(value) in NUMBERS:
            return self._admit_number(reading)
        if self.is_data(value):
            return self.inputs.admit(reading, is_argument)
        if (state := library.traced_state(value)) is None:
            return UNBOUND
        guards.require_identity(reading, value)
        for name in state:
            guards.require_identity(guards.attribute(reading, name), getattr(value, name))
        self.inputs.objects[id(value)] = reading
        return value

    def _admit_number(self, reading: Reading) -> Any:
        """A trace has its numbers compiled in, so each value needs another trace."""
        seen = self.job.history.setdefault(self.guards.texts[reading.number], set())
        if len(seen) < tuning.MOST_TRACED_VALUES:
            seen.add(repr(reading.value))
        if repr(reading.value) not in seen:
            raise Refusal("reads a number that keeps changing, which a 0-d array could hold")
        self.guards.require_value(reading)
        return reading.value

    def assign(self, key: Key, value: Any) -> None:
        if isinstance(key, Place) and type(value) in NUMBERS and key in self.readings:
            is_local = type(key.holder.value) is CellType and key.holder.is_argument
            if not is_local:
                raise Refusal("changes a number that it has read")
        super().assign(key, value)

    def count_iterations(self, count: int) -> None:
        must_unroll = self.callbacks or collecting.get() or self.inputs.is_on_gpu
        if count > (tuning.LONG_UNROLL if must_unroll else tuning.SHORT_UNROLL):
            raise Refusal("would have to be unrolled, and is too long for that")

    # Calls of the libraries.

    def for_library(self, value: Any) -> Any:
        """Return a value in the form that code outside the evaluator can use."""
        value = opened(self, value)
        if isinstance(value, Iteration):
            return self.for_library(objects.items_of(self, value))
        if type(value) in DICTS:
            return type(value)((key, self.for_library(x)) for key, x in value.items())
        if is_container(value):
            return rebuilt(type(value), map(self.for_library, value))
        if type(value) is slice:
            return slice(*self.for_library((value.start, value.stop, value.step)))
        if isinstance(value, Outside):
            if library.is_traceable(value.value):
                return self._rebound(value)
            if isinstance(value.value, type) and issubclass(value.value, np.generic):
                return value.value
            return Callback(self, value) if callable(value.value) else value
        return Callback(self, value) if isinstance(value, Closure | Partial | Method) else value

    def _rebound(self, function: Outside) -> FunctionType:
        """Copy a closure of ndfuse's, such as `nd.grad(f)`, with the evaluator's view of `f`."""
        reading, original, cells = function.reading, function.value, []
        self.guards.require_identity(f"{reading}.__code__", original.__code__)
        for number, cell in enumerate(original.__closure__ or ()):
            text = f"{reading}.__closure__[{number}].cell_contents"
            found = self.admit(self.guards.read(text, cell.cell_contents))
            cells.append(CellType(self.for_library(found)))
        code, namespace = original.__code__, original.__globals__
        copy = FunctionType(code, namespace, None, original.__defaults__, tuple(cells))
        copy.__kwdefaults__ = original.__kwdefaults__
        return copy

    def _applied(
        self,
        function: Any,
        args: Sequence[Any],
        keywords: dict[str, Any] | None = None,
        *,
        is_ours: bool = False,
    ) -> Any:
        """Call for real. Unless it `is_ours`, it gives NumPy's arrays if it is given only those."""
        given, options = self.for_library((tuple(args), keywords or {}))
        leaves = _leaves((given, options, getattr(function, "__self__", None)))
        if not is_ours and any(isinstance(x, Outside | Callback) for x in leaves):
            raise Refusal(f"gives {name_of(function)} an object that is not an array or a number")
        try:
            result = function(*given, **options)
        except (Refusal, Restart):
            raise
        except TracingError as error:
            self.inputs.compile_in_masks(leaves)
            raise Refusal(str(error)) from None
        except Exception as error:
            raise Refusal(f"raises {type(error).__name__} in {name_of(function)}") from None
        arrays = [x for x in leaves if type(x) is NDArray]
        if not is_ours and arrays and all(map(self.inputs.is_numpys, arrays)):
            self.inputs.note_numpys(_leaves(result))
        return result

    def call_on_data(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        function = self.for_library(function) if isinstance(function, Outside) else function
        if type(function) is Callback:
            if isinstance(function.function, Outside):
                raise Refusal(f"calls {name_of(function.function)}")
            return self.call(function.function, args, keywords)
        is_label = getattr(function, "__name__", None) in _LABELS
        if not library.may_call(function) or (is_label and any(map(self.inputs.is_foreign, args))):
            raise Refusal(f"calls {name_of(function)}")
        if function is np.errstate and not set(keywords.values()) <= {"ignore", "warn"}:
            raise Refusal("asks NumPy to act on floating-point errors")
        is_ours = package_of(getattr(function, "__module__", None)) == "ndfuse"
        stands_for_numpys = self.inputs.is_numpys(getattr(function, "__self__", None))
        if not is_ours or stands_for_numpys:
            return self._applied(function, args, keywords)
        result = self._applied(function, args, keywords, is_ours=True)
        if not self.inputs.is_numpys(result):
            return result
        # It took the stand-in for one of ours, which needs no conversion.
        if function is asarray and keywords.get("copy") is None:
            return self._applied(array, [result], is_ours=True)
        raise Refusal(f"gives {name_of(function)} a NumPy array that it may not copy")

    # Arrays.

    def is_data(self, value: Any) -> bool:
        return type(value) in (NDArray, np.ndarray)

    def operate_on_data(self, op: Any, *args: Any) -> Any:
        is_ours = not self.is_data(args[0]) and package_of(type(args[0]).__module__) == "ndfuse"
        result = self._applied(op, args, is_ours=is_ours)
        if op is operator.getitem and self.inputs.is_numpys(args[0]):
            self.inputs.note_numpys([result])
        return result

    def _may_read(self, owner: Any, name: str) -> bool:
        is_mask = type(owner) is np.ndarray and id(owner) in self.inputs.objects
        if is_mask or self.inputs.is_numpys(owner):
            return name in _NUMPYS_TOO
        if type(owner) is NDArray:
            is_label = name in _LABELS and self.inputs.is_foreign(owner)
            return not is_label and name not in _IDENTITIES
        return not isinstance(owner, Outside) and library.has_plain_attributes(owner)

    def attribute_of_data(self, owner: Any, name: str) -> Any:
        is_numpys = self.inputs.is_numpys(owner)
        if is_numpys and not hasattr(np.ndarray, name):
            return UNBOUND
        if not self._may_read(owner, name):
            raise Refusal(f"uses `{name}` of {name_of(owner)}")
        if name == "has_gradient" and (reading := self.inputs.objects.get(id(owner))):
            self.guards.require_identity(f"{reading}.has_gradient", owner.has_gradient)
        return self._applied(getattr, (owner, name, UNBOUND), is_ours=not is_numpys)

    def set_attribute_of_data(self, owner: Any, name: str, value: Any) -> None:
        is_own_array = type(owner) is NDArray and not self.inputs.is_foreign(owner)
        is_rate = name == "lr" and id(owner) in self.inputs.objects and hasattr(type(owner), name)
        if not (is_rate or (name == "name" and is_own_array)):
            super().set_attribute_of_data(owner, name, value)
        self._applied(setattr, (owner, name, value), is_ours=True)

    def items_of_data(self, value: Any) -> list[Any]:
        if not (self.is_data(value) or type(value) is Tensors):
            raise Refusal(f"goes through {name_of(value)}")
        self.count_iterations(count := self._applied(len, [value]))
        return [self.operate(operator.getitem, value, n) for n in range(count)]

    def truth_of_data(self, value: Any) -> Any:
        return self._applied(bool, [value])

    def type_of_data(self, value: Any) -> type:
        if not self.inputs.is_numpys(value):
            return type(value)
        kind: type = np.ndarray if value.ndim else value.dtype.type
        return kind

    def is_same(self, a: Any, b: Any) -> Any:
        if type(a) is not NDArray or type(b) is not NDArray or a is b:
            return super().is_same(a, b)
        self.compares(NDArray)
        self.compares(np.ndarray)
        are_guarded = id(a) in self.inputs.objects and id(b) in self.inputs.objects
        if self.inputs.is_foreign(a) and self.inputs.is_foreign(b) and not are_guarded:
            raise Refusal("compares the identities of arrays")
        return False

    # `with` statements.

    @contextmanager
    def _users_context(self, manager: Outside) -> Iterator[Any]:
        """Enter and leave one of the user's context managers. An exception ends the trace."""
        enter = objects.class_attribute(self, manager, "__enter__")
        leave = objects.class_attribute(self, manager, "__exit__")
        if not (isinstance(enter, Outside) and isinstance(leave, Outside)):
            raise Refusal(f"enters {name_of(manager)}")
        yield self.call(enter, [manager], {})
        self.call(leave, [manager, None, None, None], {})

    def _context(self, manager: Any) -> Any:
        if isinstance(manager, Outside):
            return self._users_context(manager)
        closes_foreign = any(map(self.inputs.is_foreign, _leaves(manager)))
        if closes_foreign or not hasattr(manager, "__enter__"):
            raise Refusal(f"enters {name_of(manager)}")
        return manager

    def _run_With(self, node: ast.With) -> None:
        (item,), jump = node.items, None
        with self._context(self.evaluate(item.context_expr)) as entered:
            if item.optional_vars:
                self.bind(item.optional_vars, entered)
            try:
                self.run_block(node.body)
            except Jump as caught:
                # The context manager must not take this for an exception.
                jump = caught
        if jump:
            raise jump
