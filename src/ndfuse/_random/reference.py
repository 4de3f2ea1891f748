"""Running a lowering on NumPy. A random primitive's two definitions therefore cannot differ."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ndfuse._basics.dtypes import Data, DType
from ndfuse._ir.scalar import Expr, Lowering

# Temporaries of this many elements stay in cache, and are long enough to hide NumPy's overhead.
_CHUNK = 8192

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "sqrt": np.sqrt,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "select": np.where,
}


def _rarely(rare: "Reference", condition: Data, otherwise: Data, *args: Data) -> Data:
    return np.where(condition, rare.run(*args), otherwise) if condition.any() else otherwise


def _function(expr: Expr) -> Callable[..., Any]:
    match expr.op:
        case "constant":
            return partial(np.asarray, np.array(expr.detail, expr.dtype))
        case "convert":
            return lambda x: x.astype(expr.dtype)
        case "reinterpret":
            return lambda x: x.view(expr.dtype)
        case "rarely":
            return partial(_rarely, Reference(expr.detail, *(x.dtype for x in expr.args[2:])))
    return _FUNCTIONS[expr.op]


class _Instruction(NamedTuple):
    function: Callable[..., Any]
    operands: list[int]
    spent: list[int]


class Reference:
    """Calls `lowering` on arrays and scalars that broadcast, once they are cast to `dtypes`."""

    def __init__(self, lowering: Lowering, *dtypes: DType) -> None:
        self._inputs = [Expr("input", dtype) for dtype in dtypes]
        self._lowering = lowering

    @cached_property
    def _result(self) -> Expr:
        return self._lowering(*self._inputs)

    @cached_property
    def _program(self) -> list[_Instruction]:
        slots = {expr: slot for slot, expr in enumerate(self._inputs)}
        program, stack = [], [self._result]
        while stack:
            missing = [arg for arg in stack[-1].args if arg not in slots]
            if missing:
                stack += missing
            elif (expr := stack.pop()) not in slots:
                slots[expr] = len(slots)
                program.append(_Instruction(_function(expr), [slots[x] for x in expr.args], []))
        last_readers = {slot: step for step in program for slot in step.operands}
        for slot, step in last_readers.items():
            step.spent.append(slot)
        return program

    def run(self, *args: Data) -> Data:
        values: list[Any] = list(args)
        for function, operands, spent in self._program:
            values.append(function(*[values[slot] for slot in operands]))
            for slot in spent:
                values[slot] = None
        result: Data = values[-1]
        return result

    def like(self, *args: Any) -> Data:
        return np.empty(np.broadcast(*args).shape, self._result.dtype)

    def __call__(self, *args: Any) -> Any:
        data = [np.asarray(arg, x.dtype) for arg, x in zip(args, self._inputs, strict=True)]
        result = self.like(*data)
        flat = result.reshape(-1)
        columns = [np.broadcast_to(x, result.shape).reshape(-1) if x.ndim else x for x in data]
        for start in range(0, flat.size, _CHUNK):
            chunk = slice(start, start + _CHUNK)
            flat[chunk] = self.run(*(x[chunk] if x.ndim else x for x in columns))
        return result[()]
