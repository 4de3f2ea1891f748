"""Printing expressions as LLVM instructions, at any number of lanes.

No instruction carries a fast-math flag, so results have the same bits at every width.
"""

from collections.abc import Callable, Sequence

from ndfuse._backends.cpu import shortcuts
from ndfuse._backends.cpu.assembly import Assembler, Register, splat, suffix_of, type_of, vector
from ndfuse._basics.dtypes import bool_, float32, int64
from ndfuse._ir.scalar import Expr

# By kind: float, signed, and unsigned or boolean.
_KINDS = {"f": 0, "i": 1}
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
_NOT_LANEWISE = frozenset(
    ("input", "argument", "vector", "widen", "shuffle", "insert", "advance", "compress", "as_bits")
)


def apply(
    out: Assembler, lowering: Callable[..., Expr | Sequence[Expr]], args: Sequence[Register]
) -> list[Register]:
    """Emit `lowering(*args)`. Whatever depends on scalars alone stays scalar."""
    inputs = [Expr("input", arg.dtype) for arg in args]
    results = lowering(*inputs)
    outputs = [results] if isinstance(results, Expr) else list(results)
    return evaluate(out, outputs, dict(zip(inputs, args, strict=True)))


def evaluate(out: Assembler, outputs: Sequence[Expr], done: dict[Expr, Register]) -> list[Register]:
    """Emit the parts of some expressions that are not `done` yet, and add them to that."""
    # A first call spends more time in this loop than in any other, so it makes few calls.
    stack = list(outputs[::-1])
    while stack:
        expr, waiting = stack[-1], len(stack)
        for arg in expr.args[::-1]:
            if arg in done:
                continue
            if arg.op == "constant":
                done[arg] = splat(arg.detail, arg.dtype)
            else:
                stack.append(arg)
        if len(stack) > waiting or stack.pop() in done:
            continue
        operands, lanes = [], 1
        for arg in expr.args:
            operands.append(operand := done[arg])
            if operand.lanes > lanes:
                lanes = operand.lanes
        if expr.op in _NOT_LANEWISE:
            done[expr] = _emit_whole(out, expr, operands)
        elif lanes == 1:
            done[expr] = _emit(out, expr, operands)
        else:
            done[expr] = _emit(out, expr, [out.widen(x, lanes) for x in operands])
    return [done[output] for output in outputs]


def as_bits(out: Assembler, mask: Register) -> Register:
    """Return an integer with one bit for each lane of a mask. The first lane is the lowest bit."""
    bits = out.named(f"bitcast {mask} to i{mask.lanes}")
    widen = "zext" if mask.lanes < 64 else "bitcast"
    return out.emit(f"{widen} i{mask.lanes} {bits} to i64", int64)


def _emit_whole(out: Assembler, expr: Expr, args: list[Register]) -> Register:
    """Emit an operation that does not simply work lane by lane."""
    dtype, lanes = expr.dtype, expr.lanes
    match expr.op:
        case "argument":
            return out.argument(expr.detail, dtype)
        case "vector":
            return vector(expr.detail, dtype)
        case "widen":
            return out.widen(args[0], lanes)
        case "shuffle":
            return out.shuffle(expr.detail, args[0])
        case "insert":
            return out.emit(f"insertelement {args[0]}, {args[1]}, i32 {expr.detail}", dtype, lanes)
        case "advance":
            return out.emit(
                f"getelementptr {type_of(expr.detail)}, {args[0]}, {args[1]}", dtype, lanes
            )
        case "compress":
            name = f"llvm.experimental.vector.compress.{suffix_of(dtype, lanes)}"
            return out.call(name, args[0], *args, f"{args[0].type} undef")
        case "as_bits":
            return as_bits(out, args[0])
    raise AssertionError(f"{expr.op} is used outside the block that made it")


def _emit(out: Assembler, expr: Expr, args: list[Register]) -> Register:
    op, dtype = expr.op, expr.dtype
    if op == "constant":
        return splat(expr.detail, dtype)
    x = args[0]
    if op in _INSTRUCTIONS:
        instruction = _INSTRUCTIONS[op][_KINDS.get(x.dtype.kind, 2)]
        return out.emit(f"{instruction} {x}, {args[1].name}", dtype, x.lanes)
    suffix = suffix_of(dtype, x.lanes)
    if op in _INTRINSICS:
        return out.call(f"llvm.{op}.{suffix}", x, *args)
    match op:
        case "neg":
            return out.emit(f"fneg {x}", dtype, x.lanes)
        case "abs" if dtype.kind == "f":
            return out.call(f"llvm.fabs.{suffix}", x, x)
        case "abs":
            return out.call(f"llvm.abs.{suffix}", x, x, "i1 false")
        case "select":
            # Left to itself, LLVM turns a scalar choice that depends on a load into a branch.
            hint = ", !unpredictable !{}" if out.avoids_branches and x.lanes == 1 else ""
            return out.emit(f"select {x}, {args[1]}, {args[2]}{hint}", dtype, x.lanes)
        case "overflows":
            pair = out.named(
                out.declared("{i64, i1}", f"llvm.s{expr.detail}.with.overflow.i64", *args)
            )
            return out.emit(f"extractvalue {{i64, i1}} {pair}, 1", bool_)
        case "as_pointer":
            return out.emit(f"inttoptr {x} to ptr", dtype)
        case "as_address":
            return out.emit(f"ptrtoint {x} to i64", dtype)
        case "count_bits":
            return out.call(f"llvm.ctpop.{suffix}", x, x)
        case "trailing_zeros":
            return out.call(f"llvm.cttz.{suffix}", x, x, "i1 true")
        case "reinterpret":
            return out.emit(f"bitcast {x} to {type_of(dtype, x.lanes)}", dtype, x.lanes)
        case "convert":
            return _convert(out, x, expr)
        case "lookup":
            return _lookup(out, x, expr)
        case "shortcut":
            name, portable = expr.detail
            return shortcuts.emit(out, name, args) or apply(out, portable, args)[0]
        case "rarely":
            return _rarely(out, x, args[1], lambda: apply(out, expr.detail, args[2:])[0])
        case "library":
            return _rarely(out, x, args[1], lambda: _library(out, expr.detail, args[2:]))
    raise AssertionError(f"no instruction for {op}")


def _convert(out: Assembler, x: Register, expr: Expr) -> Register:
    source, dtype = x.dtype, expr.dtype
    type = type_of(dtype, x.lanes)
    if source.kind == "f" and dtype.kind == "f":
        instruction = "fpext" if dtype.itemsize > source.itemsize else "fptrunc"
    elif source.kind == "f":
        loose = out.named(f"{'fptosi' if dtype.kind == 'i' else 'fptoui'} {x} to {type}")
        return out.emit(f"freeze {type} {loose}", dtype, x.lanes)
    elif dtype.kind == "f":
        instruction = "sitofp" if source.kind == "i" else "uitofp"
    elif source == bool_ or dtype.itemsize > source.itemsize:
        instruction = "sext" if source.kind == "i" else "zext"
    else:
        instruction = "trunc" if dtype.itemsize < source.itemsize else "bitcast"
    return out.emit(f"{instruction} {x} to {type}", dtype, x.lanes)


def _lookup(out: Assembler, index: Register, expr: Expr) -> Register:
    table, dtype, lanes = expr.detail, expr.dtype, index.lanes
    if permuted := shortcuts.permute(out, table, index, dtype):
        return permuted
    last = splat(len(table) - 1, index.dtype, lanes)
    index = out.emit(f"and {index}, {last.name}", index.dtype, lanes)
    base = out.table(table, dtype)
    pointers = out.named(f"getelementptr {type_of(dtype)}, ptr {base}, {index}")
    if lanes == 1:
        return out.emit(f"load {type_of(dtype)}, ptr {pointers}", dtype)
    return gather(out, pointers, splat(True, bool_, lanes), splat(0, dtype, lanes))


def gather(out: Assembler, pointers: str, mask: Register, otherwise: Register) -> Register:
    """Load through a vector of pointers, in the lanes that `mask` selects."""
    lanes = mask.lanes
    name = f"llvm.masked.gather.{suffix_of(otherwise.dtype, lanes)}.v{lanes}p0"
    return out.call(name, otherwise, f"<{lanes} x ptr> {pointers}", "i32 1", mask, otherwise)


def _rarely(
    out: Assembler, condition: Register, otherwise: Register, compute: Callable[[], Register]
) -> Register:
    dtype, lanes = otherwise.dtype, otherwise.lanes
    needed = condition
    if lanes > 1:
        any_lane = f"llvm.vector.reduce.or.v{lanes}i1"
        needed = out.call(any_lane, splat(False, bool_), condition)
    result = [otherwise]
    with out.only_if(needed, result, rare=True):
        chosen = out.widen(compute(), lanes)
        result[0] = out.emit(f"select {condition}, {chosen}, {otherwise}", dtype, lanes)
    return result[0]


def _library(out: Assembler, name: str, args: Sequence[Register]) -> Register:
    dtype, lanes = args[0].dtype, args[0].lanes
    name += "f" if dtype == float32 else ""
    if lanes == 1:
        return out.call(name, args[0], *args)
    result = [args[0]]
    with out.loop(splat(0, int64), splat(lanes, int64), splat(1, int64), result) as lane:
        items = [out.emit(f"extractelement {x}, {lane}", x.dtype) for x in args]
        item = out.call(name, items[0], *items)
        result[0] = out.emit(f"insertelement {result[0]}, {item}, {lane}", dtype, lanes)
    return result[0]
