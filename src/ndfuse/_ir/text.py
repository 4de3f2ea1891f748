"""A function of the loop IR as text that reads like Python. It is never parsed."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from ndfuse._ir import loops
from ndfuse._ir.scalar import Expr
from ndfuse._ir.vectors import POINTER

_INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shl": "<<",
    "shr": ">>",
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "ne": "!=",
    "advance": "+",
}

# A longer expression gets a name and a line of its own.
_LONGEST = 40


def text(function: loops.Function) -> str:
    """Loop counters are called `i0`, variables `var0`, arguments `arg0` and other values `v0`.

    A pointer plus a number counts elements of the dtype that is loaded or stored, except that a
    fixed offset into `scratch` counts bytes.
    """
    writer = _Writer(function)
    writer.block(function.body, 0)
    return "\n".join(writer.lines)


def _type(value: Expr) -> str:
    name = "pointer" if value.dtype == POINTER else value.dtype.name
    return name if value.lanes == 1 else f"{name}x{value.lanes}"


def _numbers(items: tuple[float, ...]) -> str:
    is_run = len(items) > 2 and all(b == a + 1 for a, b in pairwise(items))
    return f"[{items[0]}..{items[-1]}]" if is_run else str(list(items))


def _count_uses(function: loops.Function) -> Counter[Expr]:
    uses: Counter[Expr] = Counter()
    stack = [x for statement in loops.walk(function.body) for x in loops.operands(statement)]
    while stack:
        uses[value := stack.pop()] += 1
        if uses[value] == 1:
            stack += value.args
    return uses


class _Writer:
    def __init__(self, function: loops.Function) -> None:
        self.lines: list[str] = []
        self._uses = _count_uses(function)
        self._names: dict[Expr, str] = {x: x.detail for x in loops.PARAMETERS}
        self._counts: Counter[str] = Counter()
        self._labels: dict[loops.Label, int] = {}
        self._depth = 0

    def _line(self, line: str) -> None:
        self.lines.append("    " * self._depth + line)

    def _name(self, value: Expr, prefix: str = "v") -> str:
        self._names[value] = name = f"{prefix}{self._counts[prefix]}"
        self._counts[prefix] += 1
        return name

    def _shown(self, value: Expr | int, is_named: bool = False, is_nested: bool = False) -> str:
        if not isinstance(value, Expr):
            return str(value)
        if value in self._names:
            return self._names[value]
        if value.op in ("constant", "argument"):
            return f"arg{value.detail}" if value.op == "argument" else str(value.detail)
        if value.op in _INFIX:
            shown = f" {_INFIX[value.op]} ".join(self._shown(x, is_nested=True) for x in value.args)
        elif value.op == "vector":
            shown = _numbers(value.detail)
        else:
            shown = self._as_call(value)
        if is_named or self._uses[value] > 1 or len(shown) > _LONGEST:
            self._line(f"{self._name(value)} = {shown}")
            return self._names[value]
        return f"({shown})" if is_nested and value.op in _INFIX else shown

    def _as_call(self, value: Expr) -> str:
        name, args = value.op, [self._shown(x) for x in value.args]
        if name in ("convert", "reinterpret", "widen"):
            args.append(_type(value))
        elif name == "shuffle":
            args.append(_numbers(value.detail))
        elif name in ("insert", "library"):
            args.append(str(value.detail))
        elif name == "shortcut":
            name = value.detail[0]
        return f"{name}({', '.join(args)})"

    def _listed(self, values: Iterable[Expr | int]) -> str:
        return ", ".join([self._shown(x) for x in values])

    def _options(self, statement: loops.Statement) -> str:
        found = ""
        if isinstance(statement, loops.Load | loops.Store) and statement.stride != 1:
            found = f", stride={statement.stride}, fields={list(statement.fields)}"
        for name in ("active", "streams"):
            if (option := getattr(statement, name, None)) is not None:
                found += f", {name}={self._shown(option)}"
        return found

    def block(self, block: loops.Block, indent: int = 1, exit_unless: Expr | None = None) -> None:
        known = len(self._names)
        self._depth += indent
        for statement in block:
            self._statement(statement)
        if exit_unless is not None:
            self._line(f"if not {self._shown(exit_unless, is_nested=True)}: break")
        self._depth -= indent
        while len(self._names) > known:
            self._names.popitem()

    def _statement(self, statement: loops.Statement) -> None:
        match statement:
            case loops.Let(values):
                for value in values:
                    self._shown(value, is_named=True)
            case loops.Declare(variable, value):
                first = self._shown(value)
                self._line(f"{self._name(variable, 'var')}: {_type(variable)} = {first}")
            case loops.Assign(variable, value):
                self._line(f"{self._names[variable]} = {self._shown(value)}")
            case loops.Read(result, variable):
                self._line(f"{self._name(result)} = {self._names[variable]}")
            case loops.If(condition, body, otherwise):
                self._line(f"if {self._shown(condition)}:")
                self.block(body)
                if otherwise:
                    self._line("else:")
                    self.block(otherwise)
            case loops.For(counter, start, stop, step, body):
                bounds = self._listed((start, stop, step))
                self._line(f"for {self._name(counter, 'i')} in range({bounds}):")
                self.block(body)
            case loops.While(test, condition, body, may_be_empty):
                self._line("while True:")
                for part in (test, body) if may_be_empty else (body, test):
                    self.block(part, exit_unless=condition if part is test else None)
            case loops.Scope(label, body) | loops.Handler(label, body):
                number = self._labels.setdefault(label, len(self._labels))
                self._line(f"{type(statement).__name__.lower()} {number}:")
                self.block(body)
            case loops.Leave(label):
                self._line(f"leave {self._labels[label]}")
            case loops.Check(condition, label):
                self._line(f"check {self._shown(condition)}, else handler {self._labels[label]}")
            case _:
                self._access(statement)

    def _access(self, statement: loops.Statement) -> None:
        """Show a statement that touches memory as a call, with the pointer first."""
        options = [getattr(statement, name, None) for name in ("active", "streams")]
        given = [x for x in loops.operands(statement) if not any(x is y for y in options)]
        if isinstance(statement, loops.Store):
            given = [statement.pointer, *statement.values]
        name = "split_load" if isinstance(statement, loops.SplitLoad) else type(statement).__name__
        args, results = self._listed(given), loops.definitions(statement)
        if results:
            args += f", {_type(results[0])}"
        call = f"{name.lower()}({args}{self._options(statement)})"
        self._line(f"{', '.join(map(self._name, results))} = {call}" if results else call)
