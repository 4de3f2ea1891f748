"""Checking that a function of the loop IR is well formed. The tests check all that they build."""

from collections.abc import Iterable

from ndfuse._basics.dtypes import DType, bool_, int32, int64
from ndfuse._ir import loops
from ndfuse._ir.scalar import Expr
from ndfuse._ir.vectors import POINTER


class InvalidIR(AssertionError):
    """A function breaks a rule of the loop IR. That is always a fault in ndfuse."""


def verify(function: loops.Function) -> None:
    """Raise `InvalidIR` unless each value is in scope where it is used, and has the right type."""
    _Verifier().block(function.body, set(loops.PARAMETERS))


def _require(condition: object, statement: loops.Statement, rule: str) -> None:
    if not condition:
        raise InvalidIR(f"{type(statement).__name__}: {rule}")


def _are_scalars(dtype: DType, *values: Expr) -> bool:
    return all(x.dtype == dtype and x.lanes == 1 for x in values)


def _are_alike(first: Expr, *others: Expr) -> bool:
    return all((x.dtype, x.lanes) == (first.dtype, first.lanes) for x in others)


class _Verifier:
    def __init__(self) -> None:
        self._defined: set[Expr] = set()
        self._labels: list[loops.Scope | loops.Handler] = []

    def block(self, block: loops.Block, visible: set[Expr]) -> set[Expr]:
        """Check a block, and return what is visible at its end."""
        visible, labels = set(visible), len(self._labels)
        for statement in block:
            _check_uses(statement, loops.operands(statement), visible)
            _check_types(statement)
            match statement:
                case loops.Declare():
                    self._define(statement, [statement.variable], visible)
                case loops.Assign() | loops.Read():
                    _require(statement.variable in visible, statement, "its variable has ended")
                case loops.For():
                    inside = set(visible)
                    self._define(statement, [statement.counter], inside)
                    self.block(statement.body, inside)
                case loops.While():
                    _check_uses(
                        statement, [statement.condition], self.block(statement.test, visible)
                    )
                    self.block(statement.body, visible)
                case loops.If():
                    self.block(statement.body, visible)
                    self.block(statement.otherwise, visible)
                case loops.Scope():
                    self._labels.append(statement)
                    self.block(statement.body, visible)
                    self._labels.pop()
                case loops.Handler():
                    self.block(statement.body, {x for x in visible if x.op != "variable"})
                    self._labels.append(statement)
                case loops.Leave(label) | loops.Check(_, label):
                    kind = loops.Scope if isinstance(statement, loops.Leave) else loops.Handler
                    is_open = any(type(x) is kind and x.label is label for x in self._labels)
                    _require(is_open, statement, f"is outside its {kind.__name__}")
            self._define(statement, loops.definitions(statement), visible)
        del self._labels[labels:]
        return visible

    def _define(
        self, statement: loops.Statement, values: Iterable[Expr], visible: set[Expr]
    ) -> None:
        for value in values:
            _require(value not in self._defined, statement, "defines a value for a second time")
            self._defined.add(value)
            visible.add(value)


def _check_uses(statement: loops.Statement, values: list[Expr], visible: set[Expr]) -> None:
    """Check expressions down to their leaves, and add them to what is `visible`."""
    while values:
        value = values.pop()
        _require(value.op != "variable", statement, "uses a variable without reading it")
        if value not in visible:
            _require(value.op != "input", statement, "uses a value outside the block that made it")
            widths = {arg.lanes for arg in value.args} - {1}
            _require(len(widths) < 2, statement, f"`{value.op}` mixes vectors of different widths")
            visible.add(value)
            values += value.args


def _check_types(statement: loops.Statement) -> None:
    active = getattr(statement, "active", None)
    is_count = not isinstance(active, Expr) or _are_scalars(int32, active)
    _require(is_count, statement, "needs one int32 as the count of active lanes")
    match statement:
        case loops.Declare(variable, value) | loops.Assign(variable, value):
            _require(_are_alike(variable, value), statement, "needs the variable's own type")
        case loops.Read(result, variable):
            _require(_are_alike(variable, result), statement, "needs the variable's own type")
        case loops.Load(values, pointer, stride, fields) | loops.Store(
            values, pointer, stride, fields
        ):
            _require(_are_alike(*values), statement, "needs fields of one type")
            is_masked_scalar = values[0].lanes == 1 and isinstance(active, Expr)
            _require(not is_masked_scalar, statement, "cannot mask a scalar")
            _require(len(values) == len(fields), statement, "needs one value for each field")
            _require(
                all(0 <= n < abs(stride) for n in fields), statement, "has a field out of range"
            )
            is_fit = pointer.dtype == POINTER and pointer.lanes in (1, values[0].lanes)
            _require(is_fit, statement, "needs one pointer, or one for each lane")
        case loops.SplitLoad(_, split, first, second):
            is_fit = _are_scalars(int32, split) and _are_scalars(POINTER, first, second)
            _require(is_fit, statement, "needs an int32 and two pointers")
        case loops.Transpose(to, _, rows):
            _require(_are_scalars(POINTER, to, *rows), statement, "needs pointers")
        case loops.Copy(to, source, nbytes):
            is_fit = _are_scalars(POINTER, to, source) and _are_scalars(int64, nbytes)
            _require(is_fit, statement, "needs two pointers and an int64")
        case loops.Prefetch(pointer) | loops.Call(pointer):
            _require(_are_scalars(POINTER, pointer), statement, "needs a pointer")
        case loops.For(counter, start, stop, step):
            _require(_are_scalars(int64, counter, start, stop, step), statement, "counts in int64")
        case loops.If(condition) | loops.While(_, condition) | loops.Check(condition):
            _require(
                _are_scalars(bool_, condition), statement, "needs one boolean as its condition"
            )
