"""Printing scalar functions as CUDA C++. Each operation is a statement, and rounds as written.

Integers are added, multiplied and shifted as unsigned, because they must wrap and signed overflow
is undefined in C++. Half-precision values are passed as their bit patterns.
"""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from ndfuse._basics.dtypes import DType, bool_, float32, is_half
from ndfuse._ir.functions import ScalarFunction
from ndfuse._ir.scalar import Expr

_WRAPPING = {"add": "+", "sub": "-", "mul": "*", "shl": "<<"}
_OPERATORS = {
    **_WRAPPING,
    "div": "/",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shr": ">>",
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "ne": "!=",
}
_EXACT = frozenset(("fma", "sqrt", "floor", "ceil", "trunc", "rint", "copysign"))
_SHORTCUTS = frozenset(("widen_float16", "narrow_float16"))


def type_of(dtype: DType) -> str:
    if dtype == bool_:
        return "bool"
    return "u16" if is_half(dtype) else f"{dtype.kind}{8 * dtype.itemsize}"


def literal(value: float, dtype: DType) -> str:
    if dtype == bool_:
        return "true" if value else "false"
    if dtype.kind in "iu":
        return f"({type_of(dtype)}){int(value) % (1 << 8 * dtype.itemsize):#x}u"
    with np.errstate(all="ignore"):
        number = np.array(value, dtype)
    if not is_half(dtype) and math.isfinite(number):
        return f"({float(number)!r}{'f' if dtype == float32 else ''})"
    pattern = np.dtype(f"u{dtype.itemsize}")
    return f"as<{type_of(dtype)}>({literal(int(number.view(pattern)), pattern)})"


class Functions:
    """The device functions and tables of one kernel, each defined once, before its first use."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._defined: dict[Hashable, tuple[str, list[DType]]] = {}

    def of(self, function: ScalarFunction, dtypes: Sequence[DType]) -> tuple[str, list[DType]]:
        """Return the name of `void name(results..., arguments...)`, and its results' dtypes.

        Arguments are passed by value, so a result may be the same variable as an argument.
        """
        key = (function, *dtypes)
        if key not in self._defined:
            inputs = [Expr("input", dtype) for dtype in dtypes]
            results = function(*inputs)
            outputs = [results] if isinstance(results, Expr) else list(results)
            names = {expr: f"x{n}" for n, expr in enumerate(inputs)}
            lines = self._statements(outputs, names)
            lines += [f"y{n} = {names[output]};" for n, output in enumerate(outputs)]
            parameters = [f"{type_of(x.dtype)}& y{n}" for n, x in enumerate(outputs)]
            parameters += [f"{type_of(dtype)} x{n}" for n, dtype in enumerate(dtypes)]
            name = f"function{len(self.definitions)}"
            body = "".join(f"  {line}\n" for line in lines)
            self.definitions.append(f"INLINE void {name}({', '.join(parameters)}) {{\n{body}}}")
            self._defined[key] = name, [output.dtype for output in outputs]
        return self._defined[key]

    def _statements(self, outputs: list[Expr], names: dict[Expr, str]) -> list[str]:
        lines: list[str] = []
        stack = outputs[::-1]
        while stack:
            expr = stack[-1]
            if missing := [arg for arg in expr.args if arg not in names]:
                stack += missing[::-1]
            elif stack.pop() in names:
                continue
            elif expr.op == "constant":
                names[expr] = literal(expr.detail, expr.dtype)
            else:
                args = [names[arg] for arg in expr.args]
                names[expr] = name = f"t{len(lines)}"
                lines.append(f"{type_of(expr.dtype)} {name}{self._definition(expr, name, args)};")
        return lines

    def _definition(self, expr: Expr, name: str, args: list[str]) -> str:
        """Return what follows a variable's name to give it the value of `expr`."""
        dtypes = [arg.dtype for arg in expr.args]
        if expr.op == "shortcut" and expr.detail[0] not in _SHORTCUTS:
            return f"; {self.of(expr.detail[1], dtypes)[0]}({', '.join([name, *args])})"
        if expr.op == "rarely":
            call = f"{self.of(expr.detail, dtypes[2:])[0]}({', '.join([name, *args[2:]])})"
            return f" = {args[1]}; if ({args[0]}) {call}"
        return f" = {self._value(expr, args)}"

    def _value(self, expr: Expr, args: list[str]) -> str:
        op, type, x = expr.op, type_of(expr.dtype), args[0]
        suffix = "f" if expr.dtype == float32 else ""
        unsigned = "u64" if expr.dtype.itemsize == 8 else "u32"
        if op in _WRAPPING and expr.kind != "f":
            return f"({type})(({unsigned}){x} {_WRAPPING[op]} ({unsigned}){args[1]})"
        if op in _OPERATORS:
            return f"{x} {_OPERATORS[op]} {args[1]}"
        if op in _EXACT:
            return f"{op}{suffix}({', '.join(args)})"
        match op:
            case "neg":
                return f"-{x}"
            case "abs" if expr.kind == "f":
                return f"fabs{suffix}({x})"
            case "abs":
                return f"{x} < 0 ? ({type})(0 - ({unsigned}){x}) : {x}"
            case "select":
                return f"{x} ? {args[1]} : {args[2]}"
            case "reinterpret":
                return f"as<{type}>({x})"
            case "convert":
                return f"({type}){x}"
            case "lookup":
                return f"{self._table(expr.detail, expr.dtype)}[{x} & {len(expr.detail) - 1}]"
            case "shortcut":
                return f"{expr.detail[0]}({x})"
            case "library":
                call = f"{self._library(expr.detail, len(args) - 2)}({', '.join(args[2:])})"
                return f"{x} ? ({type}){call} : {args[1]}"
        raise AssertionError(f"no instruction for {op}")

    def _table(self, table: tuple[float, ...], dtype: DType) -> str:
        if (table, dtype) not in self._defined:
            name, items = f"table{len(self.definitions)}", (literal(x, dtype) for x in table)
            self.definitions.append(
                f"static __device__ const {type_of(dtype)} {name}[] = {{{', '.join(items)}}};"
            )
            self._defined[table, dtype] = name, []
        return self._defined[table, dtype][0]

    def _library(self, function: str, count: int) -> str:
        """Define a wrapper for a CUDA maths function, and return its name.

        It works in float64, since CUDA's `tanf` is off by up to 4 ULP, and is large, so is not
        inlined.
        """
        if function not in self._defined:
            args = [f"x{n}" for n in range(count)]
            self.definitions.append(
                f"static __device__ __noinline__ f64 rare_{function}(f64 {', f64 '.join(args)}) "
                f"{{ return {function}({', '.join(args)}); }}"
            )
            self._defined[function] = f"rare_{function}", []
        return self._defined[function][0]
