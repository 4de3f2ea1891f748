"""Lists, dicts and strings whose lengths, indices or keys are known only when native code runs.

A container is at first taken to have a fixed structure, which costs nothing. When an operation
shows that it has not, the region is compiled again with it *boxed*: left as Python's object.
"""

from __future__ import annotations

import ast
import operator
from collections import deque
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, float64, int32, int64
from ndfuse._ir.scalar import Expr, convert
from ndfuse._jit.evaluation.guards import Reading
from ndfuse._jit.evaluation.objects import is_users_plain
from ndfuse._jit.evaluation.state import Job
from ndfuse._jit.evaluation.values import (
    NUMBERS,
    UNBOUND,
    Closure,
    Iteration,
    Method,
    Outside,
    Place,
    Refusal,
    Restart,
    is_constant,
    name_of,
)
from ndfuse._jit.native import indexing, integers, storing
from ndfuse._jit.native.boxes import HAS_GIL, Api
from ndfuse._jit.native.contents import CONTAINERS, Contents, first_type, values_of
from ndfuse._jit.native.data import (
    Array,
    Boxed,
    Letter,
    Mixed,
    Scalar,
    boolean,
    expressions,
    integer,
    is_number,
    kind_of,
)
from ndfuse._jit.native.emitter import arrays_in
from ndfuse._jit.native.inputs import Inputs
from ndfuse._jit.native.integers import Size, expr
from ndfuse._jit.native.looping import Looping, NotConstant
from ndfuse._jit.native.python_numbers import as_size, compared
from ndfuse._jit.native.repeating import Items
from ndfuse._jit.syntax.comprehensions import CONSUMERS, as_function, consuming

METHODS = frozenset(("append", "pop", "get", "keys", "values", "items", "copy", "extend"))

_ORDERINGS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_MAKERS = (ast.List, ast.ListComp, ast.Dict, ast.BinOp, ast.Call)
_MIXABLE = {int, float, np.int64, np.float64}


def _is_better_unrolled(container: Any, contents: Contents) -> bool:
    """Whether it is a few objects or unlike arrays, such as the layers of a network."""
    if contents.is_literal() or len(container) > tuning.SHORT_UNROLL:
        return False
    shapes = {x.shape for x in values_of(container) if type(x) is np.ndarray}
    return len(shapes) > 1 or bool(contents.classes())


def _widened(number: Scalar, dtype: DType) -> Scalar:
    parts = expressions(number)
    return Scalar(dtype.type, parts if number.dtype == dtype else (convert(parts[0], dtype),))


def _is_sequence(value: Any) -> bool:
    return type(value) is Boxed and value.kind in (list, tuple, str)


def _is_text(value: Any) -> bool:
    return type(value) in (str, Letter) or (type(value) is Boxed and value.kind is str)


class Containers(Looping):
    """`lessons.boxed` holds outside containers by identity, and made ones by their syntax."""

    inputs: Inputs

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._makers: dict[int, tuple[Any, ast.expr]] = {}
        self._readings: dict[Contents, Reading] = {}

    @cached_property
    def api(self) -> Api:
        return Api(self, self.inputs)

    # Boxing.

    def _learn(self, *containers: Any, is_needed: bool = True) -> None:
        """Start afresh with a container boxed, if it can be and is not."""
        for container in containers if HAS_GIL else ():
            contents, value = Contents(), getattr(container, "value", container)
            if type(container) is Outside and type(value) in CONTAINERS:
                key: Any = id(value)
                contents.sample_from(value, self.lessons)
            elif type(container) is Outside and is_users_plain(type(value), self.lessons.home):
                contents.sample([value], self.lessons)
                key, contents = type(value), contents.kinds[type(value)]
            elif type(container) is str:
                key = id(container)
            elif id(container) in self._makers and all(map(self._can_box, values_of(container))):
                key = self._makers[id(container)][1]
            else:
                continue
            is_unwanted = not is_needed and (
                type(contents) is not Contents
                or not contents.is_plain()
                or _is_better_unrolled(value, contents)
            )
            if key not in self.lessons.boxed and not is_unwanted:
                self.lessons.boxed[key] = contents
                raise Restart

    def _can_box(self, value: Any) -> bool:
        if type(value) is tuple or id(value) in self._makers:
            return all(map(self._can_box, values_of(value)))
        kinds = (str, Boxed, Letter, Mixed, Array)
        return value is None or is_number(value) or type(value) in kinds

    def admit_boxed(self, reading: Reading) -> Any:
        kind, lessons = type(value := reading.value), self.lessons
        if kind in (set, deque) and HAS_GIL and id(value) not in lessons.boxed:
            lessons.boxed[id(value)] = Contents()
            lessons.boxed[id(value)].sample(value, lessons)
        if (contents := lessons.boxed.get(id(value) if kind in CONTAINERS else kind)) is None:
            return UNBOUND
        self.guards.require_type(reading)
        if kind in CONTAINERS:
            self.compares(kind)
            self._readings[contents] = reading
        else:
            contents.sample([value])
        address = integers.unknown(self.inputs.address(f"id({reading})"), born=0)
        return Boxed(kind, address, contents, 0)

    def objects_for(self, *pairs: tuple[Any, Contents]) -> list[Expr]:
        """Take the GIL, and return a new reference for each value, noting it in its contents.

        A container has to be boxed before it goes into another.
        """
        values = [value for value, _ in pairs]
        self.frame.stack += values
        try:
            arrays = [storing.stored(self, x) for x in arrays_in(values)]
            objects = {x: self.api.object_of(x) for x in arrays}
            self.api.hold()
            return [self.api.boxed(value, contents, objects) for value, contents in pairs]
        except Refusal:
            self._learn(*(x for y in values for x in (y if type(y) is tuple else [y])))
            raise

    def _read(self, address: Expr, contents: Contents) -> Any:
        if reading := self._readings.get(contents):
            # A container of other things needs other code.
            first, kinds = map(self.guards.constant, (first_type, contents.first_types()))
            self.guards.require(f"{first}({reading}) in {kinds}")
        return self.api.unboxed(address, contents)

    def split(self, compute: Callable[..., Any], *args: Any) -> Any:
        raise NotImplementedError

    def evaluate(self, node: Any) -> Any:
        started, value = integers.now(), super().evaluate(node)
        birth = self.births.get(id(value)) if type(value) in (list, dict) else None
        if birth is None or birth.born < started or not isinstance(node, _MAKERS):
            return value
        _, maker = self._makers.setdefault(id(value), (value, node))
        if maker is node and node in self.lessons.boxed:
            value = self.frame.stack[-1] = self._made_box(value, self.lessons.boxed[node])
        return value

    def _made_box(self, value: Any, contents: Contents) -> Boxed:
        api = self.api
        api.hold()
        new = api.new("PyDict_New") if type(value) is dict else api.new("PyList_New", 0)
        box = api.adopt(type(value), new, contents)
        for key, item in value.items() if type(value) is dict else enumerate(value):
            if type(value) is dict:
                self.set_item(box, key, item)
            else:
                self.call(Method(box, "append"), [item], {})
        return box

    def finish_guards(self) -> None:
        """A container that is met while running must not be one that was taken to be fixed."""
        super().finish_guards()
        if self.keeper is not None:
            holders = {x.holder for x in (*self.readings, *self.stored) if isinstance(x, Place)}
            found = (
                x
                for x in self.outside()
                if type(x.value) is list or (x in holders and type(x.value) is dict)
            )
            if len(fixed := [str(x.reading) for x in found]) > tuning.LONGEST_LIST:
                raise Refusal("uses too many lists and dicts")
            self.guards.require(f"{self.keeper}.forbid({', '.join(fixed)})")

    # Items.

    def _position(self, owner: Boxed, key: Any) -> Size:
        if not is_number(key):
            raise Refusal(f"indexes a `{owner.kind.__name__}` with {name_of(key)}")
        size = as_size(self, self.call(operator.index, [key], {}))
        length = self.api.length(owner)
        found = integers.if_negative(size, lambda: size + length, lambda: size)
        self.check(integers.is_below(found, length))
        return found

    def rule_out_nan(self, values: Any) -> None:
        """Containers find a NaN by its identity, which a region does not keep."""
        for x in values:
            if type(x) is tuple:
                self.rule_out_nan(x)
            elif is_number(x) and np.dtype(kind_of(x)).kind in "fc":
                self.require(self.truth(self.operate(operator.eq, x, x)), "looks for NaN")

    def _literals(self, *values: Any) -> list[Expr]:
        """Return objects that can be compared without running the user's code."""
        self.rule_out_nan(values)
        made = self.objects_for(*(pairs := [(x, Contents()) for x in values]))
        if not all(contents.is_literal() for _, contents in pairs):
            raise Refusal("compares arrays or objects that are in a container")
        return made

    def _key(self, key: Any, contents: Contents) -> Expr:
        """Return an object that can be hashed too, and note its type."""
        self.rule_out_nan([key])
        (made,) = self.objects_for((key, own := Contents()))
        if not own.is_literal((tuple, str)):
            raise Refusal("uses a list, an array or an object as a key")
        contents.include(own)
        return made

    def _found(self, owner: Boxed, key: Any) -> Expr:
        """Return the address of a dict's value, or 0."""
        made = self._key(key, Contents())
        found = self.api.call("PyDict_GetItem", expr(owner.address), made)
        self.api.release(made)
        return found

    def _get(self, owner: Boxed, key: Any) -> Any:
        api, address = self.api, expr(owner.address)
        if owner.kind is dict:
            self.check((found := self._found(owner, key)).ne(0))
            return self._read(found, owner.contents)
        if owner.kind is set:
            raise Refusal("indexes a `set`")
        if type(key) is slice and key.step is None and owner.kind in (list, str):
            start, _, count = indexing.sliced(self, key, api.length(owner))
            self.spend(count * tuning.COST_PER_WORK)
            part = api.new("PySequence_GetSlice", address, expr(start), expr(start + count))
            return api.adopt(owner.kind, part, owner.contents)
        index = self._position(owner, key)
        if owner.kind is str:
            code = api.call("PyUnicode_ReadChar", address, expr(index), result=int32)
            return Letter(integers.unknown(convert(code, int64), 0, 0x10FFFF))
        return self._read(api.item(owner, index), owner.contents)

    def changed(self, owner: Boxed) -> None:
        if owner.born < self.statement_started:
            self.note_effect(None)

    def _set(self, owner: Boxed, key: Any, value: Any) -> None:
        api, address = self.api, expr(owner.address)
        for array in arrays_in([value]):
            storing.stored(self, array)
        if owner.kind is list:
            index = expr(self._position(owner, key))
            api.call("PyList_SetItem", address, index, *self.objects_for((value, owner.contents)))
        elif owner.kind is dict:
            made = self._key(key, owner.contents.keys)
            pair = made, *self.objects_for((value, owner.contents))
            api.succeed("PyDict_SetItem", address, *pair)
            api.release(*pair)
        else:
            raise Refusal(f"sets an item of a `{owner.kind.__name__}`")
        self.changed(owner)

    def or_boxed(self, compute: Callable[[], Any], *containers: Any, error: Any = Refusal) -> Any:
        try:
            return compute()
        except error:
            self._learn(*containers, is_needed=error is Refusal)
            raise

    def _as_box(self, value: Any) -> Any:
        """A string that the source spells out has no reading to be boxed at."""
        if type(value) is not str:
            return value
        return Boxed(str, integers.unknown(self.api.constant(value), born=0), Contents(), 0)

    def get_item(self, owner: Any, key: Any) -> Any:
        plain = owner.value if type(owner) is Outside else owner
        is_long = type(plain) in (list, str) and len(plain) > tuning.MOST_PINNED_VALUES
        if type(key) is Scalar and is_long:
            # Compiling the index in would take a region for each of its values.
            self._learn(owner, is_needed=False)
        if type(owner) is str and id(owner) in self.lessons.boxed and not is_constant(key):
            owner = self._as_box(owner)
        return self.or_boxed(partial(super().get_item, owner, key), owner, error=NotConstant)

    def set_item(self, owner: Any, key: Any, value: Any) -> None:
        self.or_boxed(partial(super().set_item, owner, key, value), owner)

    def _contains(self, item: Any, container: Any) -> Any:
        if type(container) is Method and container.name == "keys":
            container = container.owner
        if type(container) is Boxed and container.kind is dict:
            return boolean(self._found(container, item).ne(0))
        if _is_text(container) and _is_text(item) and not is_constant((item, container)):
            return boolean(self._with_objects("PyUnicode_Contains", container, item).eq(1))
        if type(container) is Boxed and container.kind is set:
            found = self._with_objects("PySet_Contains", container, item)
            self.api.leave_if_failed(convert(found, int64) + 1)
            return boolean(found.eq(1))
        if type(container) is Boxed:
            return self._consumed("in", container, item)
        return self.or_boxed(partial(super()._contains, item, container), container)

    def _with_objects(self, function: str, *values: Any) -> Expr:
        result = self.api.call(function, *(made := self._literals(*values)), result=int32)
        self.api.release(*made)
        return result

    def _compared_text(self, op: Any, *texts: Any) -> Any:
        if not all(map(_is_text, texts)):
            if op in (operator.eq, operator.ne) and any(x is None or is_number(x) for x in texts):
                return op is operator.ne
            raise Refusal("compares a string with something else")
        codes: list[Any] = [
            x.code if type(x) is Letter else ord(x) if type(x) is str and len(x) == 1 else None
            for x in texts
        ]
        if any(code is None for code in codes):
            order = self._with_objects("PyUnicode_Compare", *texts)
            return boolean(compared(op, order, self.builder.number(0, int32)))
        return self.operate(op, *map(integer, codes))

    def _repeated(self, items: Any, count: Any) -> Boxed:
        if type(items) is not Boxed:
            self._learn(items)
            raise Refusal("repeats a list that holds more than numbers and text")
        times = as_size(self, count)
        self.check(integers.at_most(times, tuning.LONGEST_REPEAT))
        self.spend(integers.larger(times, 0) * tuning.COST_PER_WORK)
        self.api.hold()
        new = self.api.new("PySequence_Repeat", expr(items.address), expr(times))
        return self.api.adopt(list, new, items.contents)

    def operate(self, op: Any, *args: Any) -> Any:
        kinds = [*map(type, args)]
        is_list = list in (kinds[0], getattr(args[0], "kind", None))
        is_repeat = op is operator.mul and is_list and is_number(args[1])
        if is_repeat and (kinds != [list, int] or args[1] > tuning.LONGEST_LIST):
            return self._repeated(*args)
        has_instance = any(type(x) is Boxed and x.instance_of for x in args)
        is_store = op is operator.setitem and kinds[0] is Boxed and not args[0].instance_of
        if (Boxed not in kinds and Letter not in kinds) or (has_instance and not is_store):
            return super().operate(op, *args)
        if kinds[0] is Boxed and op in (operator.getitem, operator.setitem):
            return self._get(*args) if op is operator.getitem else self._set(*args)
        if op in _ORDERINGS and any(map(_is_text, args)):
            return self._compared_text(op, *args)
        if Array in kinds and not (kinds[0] is Boxed and op.__name__.startswith("i")):
            return super().operate(op, *self.each(self.as_array, args))
        raise Refusal(f"applies {name_of(op)} to a list, a dict or a string that changes")

    def as_array(self, value: Any) -> Any:
        """Return the array that NumPy would make of a boxed list of numbers, or else the value."""
        if (
            type(value) is Outside
            and type(value.value) is list
            and len(value.value) > tuning.LONGEST_LIST
        ):
            self._learn(value, is_needed=False)
        if type(value) is not Boxed or value.kind is not list:
            return value
        if [*value.contents.kinds] == [np.ndarray]:
            return self._consumed("array", value, type, len, np.ndarray)
        if [*value.contents.kinds] in ([list], [tuple]):
            return self._consumed("rows", value, type, len, np.ndarray, np.array)
        kinds = {*value.contents.kinds}
        if not (kinds and kinds <= NUMBERS and (len(kinds) == 1 or kinds <= _MIXABLE)):
            raise Refusal("makes an array of a list that holds several types, or more than numbers")
        dtype, count, b = np.result_type(*kinds), self.api.length(value), self.builder
        result = self.allocate(dtype, (count,), (0,))
        self.check(integers.equal(self.api.length(value), count))
        # One item has to have the widest type. An empty list gives float64.
        is_decided = b.variable(integers.as_expr(dtype == float64 and integers.equal(count, 0)))
        for n in b.range(0, expr(count)):
            with self.inside(b.block):
                index = integers.unknown(n, 0, integers.LONGEST)
                item = self._read(self.api.item(value, index), value.contents)
                for number, option in enumerate(getattr(item, "options", [item])):
                    is_chosen = option is item or integers.equal(item.tag, number)
                    with b.when(integers.as_expr(is_chosen)):
                        storing.write(self, result, index, _widened(option, dtype))
                        is_decided.value |= option.dtype == dtype
        self.check(is_decided.value)
        self.spend(count * tuning.COST_PER_WORK)
        return result

    # Whole containers.

    def truth(self, value: Any) -> Any:
        if type(value) is Boxed and not value.instance_of:
            return integers.less(0, self.api.length(value))
        return type(value) is Letter or super().truth(value)

    def type_of(self, value: Any) -> type:
        if type(value) in (Boxed, Letter):
            return value.kind if type(value) is Boxed else str
        return super().type_of(value)

    def is_same(self, a: Any, b: Any) -> Any:
        if type(a) is Boxed and type(b) is Boxed:
            return boolean(integers.equal(a.address, b.address))
        return super().is_same(a, b)

    def has_method(self, kind: type, name: str) -> bool:
        return name in METHODS and hasattr(kind, name)

    def get_attribute(self, owner: Any, name: str, default: Any = UNBOUND) -> Any:
        if type(owner) in (Boxed, Letter):
            if not self.has_method(self.type_of(owner), name):
                raise Refusal(f"uses `{name}` of a `{self.type_of(owner).__name__}` that changes")
            return Method(owner, name)
        return super().get_attribute(owner, name, default)

    def unpacked(self, value: Any, count: int) -> list[Any]:
        if not _is_sequence(value) or count < 0:
            return super().unpacked(value, count)
        self.check(integers.equal(self.api.length(value), count))
        return self.each(partial(self._get, value), range(count))

    def items(self, value: Any) -> Items | None:
        """Python goes on with the loop if the list's length changes."""
        first: Size = 0
        if type(value) is Iteration and value.kind == "list":
            value, first = value.parts[0], as_size(self, value.parts[1])
            self._learn(value, is_needed=False)
            if not _is_sequence(value := self._as_box(value)):
                raise Refusal("goes through a list of unlike or unknown things")
        plain = getattr(value, "value", value)
        if type(plain) is dict and len(plain) > tuning.SHORT_UNROLL:
            self._learn(value, is_needed=False)
        if type(plain) in (list, tuple, str) and plain:
            is_literal = type(plain[0]) in (*NUMBERS, *CONTAINERS)
            if len(plain) > (tuning.LONGEST_LIST if is_literal else tuning.SHORT_UNROLL):
                self._learn(value, is_needed=False)
                value = self._as_box(value)
        if not _is_sequence(value):
            return super().items(value)
        span = self.api.length(value)

        def check() -> None:
            self.check(integers.equal(self.api.length(value), span))

        def at(count: Size) -> Any:
            return self._get(value, integer(first + count))

        return Items(("list", value, integer(first)), span - first, at, check)

    def _popped(self, owner: Boxed, index: Any = -1) -> Any:
        place = self._position(owner, index)
        self.frame.stack.append(value := self._read(self.api.item(owner, place), owner.contents))
        self.spend((self.api.length(owner) - place) * (tuning.COST_PER_WORK // 8))
        self.api.succeed("PySequence_DelItem", expr(owner.address), expr(place))
        self.changed(owner)
        return value

    def _appended(self, owner: Boxed, value: Any, /) -> None:
        (made,) = self.objects_for((value, owner.contents))
        self.api.succeed("PyList_Append", expr(owner.address), made)
        self.api.release(made)
        self.changed(owner)

    def _got(self, owner: Boxed, key: Any, default: Any = None, /) -> Any:
        is_there = self._found(owner, key).ne(0)
        return self.choose(is_there, partial(self._get, owner, key), lambda: default)

    def call_on_boxed(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        """Return `UNBOUND` unless it is a call that concerns a boxed container or a letter."""
        if type(function) is Method and type(owner := function.owner) is Boxed:
            handlers: dict[tuple[type, str], Any] = {
                (list, "append"): Containers._appended,
                (list, "pop"): Containers._popped,
                (list, "copy"): lambda c, x, /: c._get(x, slice(None)),
                (dict, "get"): Containers._got,
                **{(dict, x): lambda c, x, /: function for x in ("keys", "values", "items")},
            }
            if (handler := handlers.get((owner.kind, function.name))) is None:
                raise Refusal(f"calls `{function.name}` on a `{owner.kind.__name__}` that changes")
            return self.handled(handler, function, [owner, *args], keywords)
        match function, args:
            case _, [Boxed() as x] if function is len and not x.instance_of:
                return integer(self.api.length(x))
            case _, [Letter(code)] if function is ord:
                return integer(code)
        return UNBOUND

    def _consumed(self, name: str, *args: Any) -> Any:
        self.frame.stack += args
        source = consuming(name, self.frame.statement)
        return self.call(Closure(source, {}, self.frame.scope, (), {}), list(args), {})

    def call_from(
        self, function: Any, args: list[Any], keywords: dict[str, Any], is_whole: bool
    ) -> Any:
        name = getattr(function, "__name__", "") if type(function) is type(len) else ""
        if name in CONSUMERS and len(args) == 1 and not keywords:
            if type(args[0].owner if type(args[0]) is Method else args[0]) is Boxed:
                return self._consumed(name, *args)
            containers = args
        else:
            containers = (
                [function.owner] if type(function) is Method and function.name in METHODS else []
            )
        return self.or_boxed(
            partial(super().call_from, function, args, keywords, is_whole), *containers
        )

    # Comprehensions.

    def _as_loops(self, node: Any, consumer: str, *more: Any) -> Any:
        """Run a comprehension as a function with real loops."""
        frame = self.frame
        source = as_function(node, consumer, frame.source.filename)
        first = self.evaluate(node.generators[0].iter)
        return self.call(Closure(source, frame.globals, frame.scope, (), {}), [first, *more], {})

    def while_unrolling(self, node: Any, compute: Callable[[], Any]) -> Any:
        try:
            return compute()
        except Refusal:
            if node in self.lessons.looped or type(node) is ast.DictComp:
                raise
            self.lessons.looped.add(node)
            raise Restart from None

    def _on_ListComp(self, node: ast.ListComp) -> Any:
        is_looped = node in self.lessons.looped
        return self._as_loops(node, "list") if is_looped else super()._on_ListComp(node)

    def _on_Call(self, node: ast.Call) -> Any:
        match node:
            case ast.Call(ast.Name(name), [items], []) if items in self.lessons.looped:
                is_consumer = name in CONSUMERS and self.lookup(name) is CONSUMERS[name]
                if is_consumer and type(items) is ast.GeneratorExp:
                    return self._as_loops(items, name)
            case ast.Call(
                ast.Attribute(_, "array" | "asarray"), [ast.ListComp(_, [_]) as rows], []
            ):
                is_open = rows in self.lessons.looped and node not in self.lessons.looped
                if is_open and self.evaluate(node.func) in (np.array, np.asarray):
                    stack = partial(self._as_loops, rows, "array", type, len, np.ndarray)
                    return self.while_unrolling(node, stack)
        return super()._on_Call(node)
