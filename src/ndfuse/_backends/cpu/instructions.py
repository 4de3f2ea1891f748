"""Printing scalar expressions as LLVM instructions, at any number of lanes.

No instruction carries a fast-math flag, so results have the same bits at every width.
"""

from collections.abc import Callable, Sequence

from ndfuse._backends.cpu import shortcuts
from ndfuse._backends.cpu.assembly import Function, Register, splat, suffix_of, type_of
from ndfuse._basics.dtypes import bool_, float32, int64
from ndfuse._ir.scalar import Expr

# By kind: float, signed, and unsigned or boolean.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = frozenset(("fma", "sqrt", "floor", "ceil", "trunc", "rint", "copysign"))


def apply(
    function: Function, lowering: Callable[..., Expr | Sequence[Expr]], args: Sequence[Register]
) -> list[Register]:
    """Emit `lowering(*args)`. Whatever depends on scalars alone stays scalar."""
    inputs = [Expr("input", arg.dtype) for arg in args]
    results = lowering(*inputs)
    outputs = [results] if isinstance(results, Expr) else list(results)
    done = dict(zip(inputs, args, strict=True))
    stack = outputs[::-1]
    while stack:
        expr = stack[-1]
        missing = [arg for arg in expr.args if arg not in done]
        if missing:
            stack += missing[::-1]
        elif stack.pop() not in done:
            operands = [done[arg] for arg in expr.args]
            lanes = max((operand.lanes for operand in operands), default=1)
            done[expr] = _emit(function, expr, [function.widen(x, lanes) for x in operands])
    return [done[output] for output in outputs]


def _emit(function: Function, expr: Expr, args: list[Register]) -> Register:
    op, dtype = expr.op, expr.dtype
    if op == "constant":
        return splat(expr.detail, dtype)
    x = args[0]
    suffix = suffix_of(dtype, x.lanes)
    if op in _INSTRUCTIONS:
        instruction = _INSTRUCTIONS[op][{"f": 0, "i": 1}.get(x.dtype.kind, 2)]
        return function.emit(f"{instruction} {x}, {args[1].name}", dtype, x.lanes)
    if op in _INTRINSICS:
        return function.call(f"llvm.{op}.{suffix}", x, *args)
    match op:
        case "neg":
            return function.emit(f"fneg {x}", dtype, x.lanes)
        case "abs" if dtype.kind == "f":
            return function.call(f"llvm.fabs.{suffix}", x, x)
        case "abs":
            return function.call(f"llvm.abs.{suffix}", x, x, "i1 false")
        case "select":
            return function.emit(f"select {x}, {args[1]}, {args[2]}", dtype, x.lanes)
        case "reinterpret":
            return function.emit(f"bitcast {x} to {type_of(dtype, x.lanes)}", dtype, x.lanes)
        case "convert":
            return _convert(function, x, expr)
        case "lookup":
            return _lookup(function, x, expr)
        case "shortcut":
            name, portable = expr.detail
            return shortcuts.emit(function, name, args) or apply(function, portable, args)[0]
        case "rarely":
            return _rarely(function, x, args[1], lambda: apply(function, expr.detail, args[2:])[0])
        case "library":
            return _rarely(function, x, args[1], lambda: _library(function, expr.detail, args[2:]))
    raise AssertionError(f"no instruction for {op}")


def _convert(function: Function, x: Register, expr: Expr) -> Register:
    source, dtype = x.dtype, expr.dtype
    type = type_of(dtype, x.lanes)
    if source.kind == "f" and dtype.kind == "f":
        instruction = "fpext" if dtype.itemsize > source.itemsize else "fptrunc"
    elif source.kind == "f":
        loose = function.named(f"{'fptosi' if dtype.kind == 'i' else 'fptoui'} {x} to {type}")
        return function.emit(f"freeze {type} {loose}", dtype, x.lanes)
    elif dtype.kind == "f":
        instruction = "sitofp" if source.kind == "i" else "uitofp"
    elif source == bool_ or dtype.itemsize > source.itemsize:
        instruction = "sext" if source.kind == "i" else "zext"
    else:
        instruction = "trunc" if dtype.itemsize < source.itemsize else "bitcast"
    return function.emit(f"{instruction} {x} to {type}", dtype, x.lanes)


def _lookup(function: Function, index: Register, expr: Expr) -> Register:
    table, dtype, lanes = expr.detail, expr.dtype, index.lanes
    if permuted := shortcuts.permute(function, table, index, dtype):
        return permuted
    last = splat(len(table) - 1, index.dtype, lanes)
    index = function.emit(f"and {index}, {last.name}", index.dtype, lanes)
    base = function.table(table, dtype)
    pointers = function.named(f"getelementptr {type_of(dtype)}, ptr {base}, {index}")
    if lanes == 1:
        return function.emit(f"load {type_of(dtype)}, ptr {pointers}", dtype)
    return gather(function, pointers, splat(True, bool_, lanes), splat(0, dtype, lanes))


def gather(function: Function, pointers: str, mask: Register, otherwise: Register) -> Register:
    """Load through a vector of pointers, in the lanes that `mask` selects."""
    lanes = mask.lanes
    name = f"llvm.masked.gather.{suffix_of(otherwise.dtype, lanes)}.v{lanes}p0"
    return function.call(name, otherwise, f"<{lanes} x ptr> {pointers}", "i32 1", mask, otherwise)


def _rarely(
    function: Function, condition: Register, otherwise: Register, compute: Callable[[], Register]
) -> Register:
    dtype, lanes = otherwise.dtype, otherwise.lanes
    needed = condition
    if lanes > 1:
        any_lane = f"llvm.vector.reduce.or.v{lanes}i1"
        needed = function.call(any_lane, splat(False, bool_), condition)
    result = [otherwise]
    with function.only_if(needed, result, rare=True):
        chosen = function.widen(compute(), lanes)
        result[0] = function.emit(f"select {condition}, {chosen}, {otherwise}", dtype, lanes)
    return result[0]


def _library(function: Function, name: str, args: Sequence[Register]) -> Register:
    dtype, lanes = args[0].dtype, args[0].lanes
    name += "f" if dtype == float32 else ""
    if lanes == 1:
        return function.call(name, args[0], *args)
    result = [args[0]]
    with function.loop(splat(0, int64), splat(lanes, int64), 1, result) as lane:
        items = [function.emit(f"extractelement {x}, {lane}", x.dtype) for x in args]
        item = function.call(name, items[0], *items)
        result[0] = function.emit(f"insertelement {result[0]}, {item}, {lane}", dtype, lanes)
    return result[0]
