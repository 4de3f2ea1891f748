"""The evaluator of traced regions. ndfuse's own functions run for real, on arrays with no elements."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.device import Device
from ndfuse._basics.errors import TracingError
from ndfuse._basics.trees import flatten
from ndfuse._core.handle import storage_of
from ndfuse._core.tape import collecting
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
from ndfuse._jit.traced.inputs import Inputs

# The parts of ndfuse whose every effect a trace either records or refuses.
_TRACEABLE = tuple(
    f"ndfuse.{name}"
    for name in ("_ops", "_array", "_core", "_autograd", "_optim", "_random", "_managers.manager",
                 "_managers.making", "_managers.workspace", "_sparse", "_evaluation", "_basics.device")
)  # fmt: skip

# What a stand-in cannot tell about the array that it stands for, or do to it.
_LABELS = frozenset((
    "name", "manager", "uid", "is_view", "is_closed", "flags", "base", "close", "attach", "detach",
    "attach_gradient", "temp_attach", "return_resource", "ctypes", "data",
))  # fmt: skip

# These mean the same for NumPy's arrays and for ours.
_NUMPYS_TOO = frozenset((
    "shape", "ndim", "size", "dtype", "T", "astype", "reshape", "sum", "mean", "std", "var", "max",
    "min", "argmax", "argmin", "transpose", "dot", "clip",
))  # fmt: skip

_CREATORS = (np.array, np.asarray, np.arange, np.linspace, np.zeros, np.ones, np.full, np.eye)


class Callback:
    """One of the user's functions, as ndfuse is given it. Calling it goes back into the evaluator."""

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
        name, now = (
            self.guards.constant(settings),
            (settings.default_float, settings.default_device),
        )
        self.guards.require(f"{name}.default_float is {self.guards.constant(now[0])}")
        self.guards.require(f"{name}.default_device is {self.guards.constant(now[1])}")

    def admit_data(self, reading: Reading, is_argument: bool) -> Any:
        value, guards = reading.value, self.guards
        if type(value) in NUMBERS:
            seen = self.job.history.setdefault(guards.texts[reading.number], set())
            if len(seen) < tuning.MOST_TRACED_VALUES:
                seen.add(repr(value))
            if repr(value) not in seen:
                raise Refusal("reads a number that keeps changing, which a 0-d array could hold")
            guards.require_value(reading)
            return value
        if type(value) in (NDArray, np.ndarray):
            return self.inputs.admit(reading, is_argument)
        state = getattr(type(value), "_traced_state", () if type(value) is Device else None)
        if state is None or not type(value).__module__.startswith(_TRACEABLE):
            return UNBOUND
        guards.require_identity(reading, value)
        for name in state:
            guards.require_identity(guards.attribute(reading, name), getattr(value, name))
        self.inputs.objects[id(value)] = reading
        return value

    def assign(self, key: Key, value: Any) -> None:
        if isinstance(key, Place) and type(value) in NUMBERS and key in self.readings:
            if type(key.holder.value) is not CellType or not key.holder.is_argument:
                raise Refusal("changes a number that it has read")
        super().assign(key, value)

    def count_iterations(self, count: int) -> None:
        must_unroll = self.callbacks or collecting.get() or self.inputs.is_on_gpu
        if count > (tuning.LONG_UNROLL if must_unroll else tuning.SHORT_UNROLL):
            raise Refusal("would have to be unrolled, and is too long for that")

    # Calls of ndfuse.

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
        if isinstance(value, Outside) and type(value.value) is FunctionType:
            if value.value.__globals__.get("__name__", "").startswith(_TRACEABLE):
                return self._rebound(value)
        if isinstance(value, Closure | Partial | Method) or (
            isinstance(value, Outside) and callable(value.value)
        ):
            return Callback(self, value)
        return value

    def _rebound(self, function: Outside) -> Any:
        """Copy a closure of ndfuse's, such as `nd.grad(f)`, with the evaluator's view of `f`."""
        reading, original, cells = function.reading, function.value, []
        self.guards.require_identity(f"{reading}.__code__", original.__code__)
        for number, cell in enumerate(original.__closure__ or ()):
            text = f"{reading}.__closure__[{number}].cell_contents"
            cells.append(
                CellType(self.for_library(self.admit(self.guards.read(text, cell.cell_contents))))
            )
        copy = FunctionType(
            original.__code__, original.__globals__, None, original.__defaults__, tuple(cells)
        )
        copy.__kwdefaults__ = original.__kwdefaults__
        return copy

    def _applied(self, function: Any, args: Any, keywords: dict[str, Any], is_numpys: bool) -> Any:
        """Call for real. If it `is_numpys` and so are all its arrays, then so are its results."""
        args, keywords = self.for_library((tuple(args), keywords))
        leaves: list[Any] = []
        flatten((args, keywords, getattr(function, "__self__", None)), leaves)
        if is_numpys and any(isinstance(x, Outside | Callback) for x in leaves):
            raise Refusal(f"gives {name_of(function)} an object that is not an array or a number")
        try:
            result = function(*args, **keywords)
        except (Refusal, Restart):
            raise
        except TracingError as error:
            raise Refusal(str(error).removeprefix("nd.jit: ")) from None
        except Exception as error:
            raise Refusal(f"raises {type(error).__name__} in {name_of(function)}") from None
        arrays, numpys = [x for x in leaves if type(x) is NDArray], self.inputs.numpys
        if is_numpys and arrays and all(id(x) in numpys for x in arrays):
            flatten(result, leaves := [])
            numpys |= {id(x): x for x in leaves if type(x) is NDArray}
        return result

    def _may_call(self, function: Any, args: list[Any]) -> bool:
        if type(function) is MethodType and not isinstance(function.__self__, type):
            function = function.__func__
        if type(function) is FunctionType and function.__globals__.get("__name__", "").startswith(
            _TRACEABLE
        ):
            return True
        if type(function) is np.ufunc or any(function is x for x in (*_CREATORS, np.errstate)):
            return True
        if type(function).__name__ == "_ArrayFunctionDispatcher":
            return not function.__name__.startswith("save")
        if any(
            function is x for x in (len, int, float, complex, round, divmod, pow, operator.index)
        ):
            return True
        is_class = isinstance(function, type) and (
            function in NUMBERS or function.__module__.startswith(_TRACEABLE)
        )
        return is_class or type(getattr(function, "__self__", None)) in (
            np.ndarray,
            np.ufunc,
            NDArray,
        )

    def call_on_data(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        function = self.for_library(function) if isinstance(function, Outside) else function
        if type(function) is Callback and not isinstance(function.function, Outside):
            return self.call(function.function, args, keywords)
        if not self._may_call(function, args):
            raise Refusal(f"calls {name_of(getattr(function, 'function', function))}")
        if function is np.errstate and not set(keywords.values()) <= {"ignore", "warn"}:
            raise Refusal("asks NumPy to act on floating-point errors")
        module = getattr(function, "__module__", None) or ""
        is_ours = (
            package_of(module) == "ndfuse"
            and id(getattr(function, "__self__", None)) not in self.inputs.numpys
        )
        return self._applied(function, args, keywords, not is_ours)

    def operate_on_data(self, op: Any, *args: Any) -> Any:
        if op in (operator.getitem, operator.setitem) and id(args[0]) in self.inputs.numpys:
            result = self._applied(op, args, {}, True)
            self.inputs.numpys[id(result)] = result
            return result
        return self._applied(op, args, {}, True)

    def is_data(self, value: Any) -> bool:
        return type(value) in (NDArray, np.ndarray)

    def _is_foreign(self, x: Any) -> bool:
        trace = self.inputs.trace
        return type(x) is NDArray and (
            trace.is_outside(storage_of(x)) or storage_of(x) in trace.inputs
        )

    def attribute_of_data(self, owner: Any, name: str) -> Any:
        is_numpys = id(owner) in self.inputs.numpys
        if is_numpys and not hasattr(np.ndarray, name):
            return UNBOUND
        is_known = type(owner) in (np.ndarray, np.ufunc) or (
            owner if isinstance(owner, type) else type(owner)
        ).__module__.startswith(("ndfuse", "numpy"))
        is_label = (
            name in _LABELS
            and type(owner) is NDArray
            and (self._is_foreign(owner) or name in ("uid", "manager"))
        )
        is_function = type(owner) is FunctionType and self._may_call(owner, [])
        if (
            isinstance(owner, Outside)
            or is_label
            or not (is_known or is_function)
            or (is_numpys and name not in _NUMPYS_TOO)
        ):
            raise Refusal(f"uses `{name}` of {name_of(owner)}")
        if name == "has_gradient" and id(owner) in self.inputs.objects:
            self.guards.require(
                f"{self.inputs.objects[id(owner)]}.has_gradient is {owner.has_gradient}"
            )
        found = self._applied(getattr, (owner, name, UNBOUND), {}, is_numpys)
        return found

    def set_attribute_of_data(self, owner: Any, name: str, value: Any) -> None:
        is_own_name = name == "name" and type(owner) is NDArray and not self._is_foreign(owner)
        if not (is_own_name or (name == "lr" and id(owner) in self.inputs.objects)):
            super().set_attribute_of_data(owner, name, value)
        self._applied(setattr, (owner, name, value), {}, False)

    def items_of_data(self, value: Any) -> list[Any]:
        if not self.is_data(value):
            raise Refusal(f"goes through {name_of(value)}")
        self.count_iterations(count := self._applied(len, [value], {}, True))
        return [self.operate(operator.getitem, value, n) for n in range(count)]

    def truth_of_data(self, value: Any) -> Any:
        return self._applied(bool, [value], {}, True)

    def type_of_data(self, value: Any) -> type:
        if id(value) in self.inputs.numpys:
            return np.ndarray if value.ndim else value.dtype.type  # type: ignore[no-any-return]
        return type(value)

    def is_same(self, a: Any, b: Any) -> Any:
        if type(a) is type(b) is NDArray and a is not b:
            self.compares(NDArray)
            if (
                self._is_foreign(a)
                and self._is_foreign(b)
                and not {id(a), id(b)} <= self.inputs.objects.keys()
            ):
                raise Refusal("compares the identities of arrays")
            return False
        return super().is_same(a, b)

    @contextmanager
    def _managed(self, manager: Any) -> Iterator[Any]:
        """Enter and leave one of the user's context managers. An exception ends the trace."""
        enter, leave = (
            objects.class_attribute(self, manager, x) for x in ("__enter__", "__exit__")
        )
        if not (isinstance(enter, Outside) and isinstance(leave, Outside)):
            raise Refusal(f"enters {name_of(manager)}")
        yield self.call(enter, [manager], {})
        self.call(leave, [manager, None, None, None], {})

    def _run_With(self, node: ast.With) -> None:
        (item,) = node.items
        manager, jump = self.evaluate(item.context_expr), None
        if not isinstance(manager, Outside) and (
            self._is_foreign(manager) or not hasattr(manager, "__enter__")
        ):
            raise Refusal(f"enters {name_of(manager)}")
        with self._managed(manager) if isinstance(manager, Outside) else manager as entered:
            if item.optional_vars:
                self.bind(item.optional_vars, entered)
            try:
                self.run_block(node.body)
            except Jump as caught:
                jump = caught
        if jump:
            raise jump
