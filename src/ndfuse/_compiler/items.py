"""A kernel's statements as unplaced items, and their placement into passes over loops.

Each item runs in the outermost block where all the loops that it depends on are open. Reductions
that do not depend on one another share a pass, and stores join the last pass over their loop.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType
from ndfuse._basics.records import NamedTuple
from ndfuse._compiler.indexing import Axis, depth
from ndfuse._ir.kernel import (
    Compute,
    Linear,
    Load,
    Pass,
    Reduce,
    RowBuffer,
    Running,
    Size,
    Statement,
    Store,
)


class Item:
    """A statement, the items that it reads, and the loops that it varies with.

    For a reduction, `reduced_loop` is the loop that it reduces over.
    """

    __slots__ = ("args", "dtypes", "loops", "number", "reduced_loop", "statement")

    def __init__(
        self,
        number: int,
        statement: Statement | Reduce,
        args: tuple[Item, ...],
        loops: frozenset[Axis],
        dtypes: tuple[DType, ...],
        reduced_loop: Axis | None = None,
    ) -> None:
        self.number = number
        self.statement = statement
        self.args = args
        self.loops = loops
        self.dtypes = dtypes
        self.reduced_loop = reduced_loop


class _Work(NamedTuple):
    """The reductions and stores that one pass performs, and the values that it reloads."""

    loop: Axis
    reductions: list[Item]
    stores: list[Item]
    reloads: dict[Item, Load]

    @property
    def roots(self) -> list[Item]:
        return [arg for item in (*self.reductions, *self.stores) for arg in item.args]


def _needed(roots: Iterable[Item], known: Collection[Item], kept: Collection[Item]) -> list[Item]:
    """Return what has to run to give `roots`, with arguments before their users."""
    found, stack = set(), list(roots)
    while stack:
        item = stack.pop()
        if item not in found and item not in known:
            found.add(item)
            stack += () if item in kept else item.args
    return sorted(found, key=lambda item: item.number)


class Placer:
    """Places items into nested passes.

    `keepable` holds the loop nests whose values may be kept in row buffers between passes.

    `pitch` returns a loop's length as a kernel argument.
    """

    def __init__(
        self,
        numbers: dict[Axis, int],
        keepable: Collection[tuple[Axis, ...]],
        pitch: Callable[[Axis], Size],
    ) -> None:
        self.numbers = numbers
        self.keepable = {frozenset(nest): nest for nest in keepable}
        self.pitch = pitch
        self.row_buffers = 0

    def body(self, stores: list[Item]) -> tuple[Statement, ...]:
        return self._block(frozenset(), set(), [x for s in stores for x in s.args], stores, {})

    def _block(
        self,
        opened: frozenset[Axis],
        known: set[Item],
        roots: list[Item],
        stores: list[Item],
        reloads: dict[Item, Load],
    ) -> tuple[Statement, ...]:
        # An item's level counts the passes of this block that must finish before it can run.
        levels: dict[Item, int] = {}
        plain: dict[int, list[Item]] = defaultdict(list)
        passes: dict[tuple[int, Axis], _Work] = {}

        def level_of(item: Item) -> int:
            args = () if item in reloads else item.args
            return max((levels.get(arg, 0) for arg in args), default=0)

        def pass_at(level: int, loop: Axis) -> _Work:
            return passes.setdefault((level, loop), _Work(loop, [], [], dict(reloads)))

        for item in _needed(roots, known, reloads):
            levels[item] = level = level_of(item)
            if item.loops <= opened and item.reduced_loop and item not in reloads:
                pass_at(level, item.reduced_loop).reductions.append(item)
                levels[item] += 1
            elif item.loops <= opened:
                plain[level].append(item)
        inner: dict[Axis, list[Item]] = defaultdict(list)
        for store in stores:
            if store.loops != opened:
                inner[min(store.loops - opened, key=depth)].append(store)
        for loop, items in inner.items():
            reducing = [level for level, over in passes if over is loop]
            pass_at(max(*map(level_of, items), *reducing, 0), loop).stores.extend(items)
        order = sorted(passes, key=lambda key: key[0])
        self._keep_rows(opened, [passes[key] for key in order])

        body: list[Statement] = []
        known = set(known)
        for level in range(max(levels.values(), default=0) + 1):
            body += [reloads.get(item) or _statement(item) for item in plain[level]]
            known.update(plain[level])
            for work in (passes[key] for key in order if key[0] == level):
                body.append(self._pass(opened, known, work))
                known.update(work.reductions)
        return (*body, *(_statement(store) for store in stores if store.loops == opened))

    def _pass(self, opened: frozenset[Axis], known: set[Item], work: _Work) -> Pass:
        body = self._block(opened | {work.loop}, known, work.roots, work.stores, work.reloads)
        reductions = tuple(
            item.statement for item in work.reductions if isinstance(item.statement, Reduce)
        )
        return Pass(self.numbers[work.loop], body, reductions)

    def _keep_rows(self, opened: frozenset[Axis], passes: list[_Work]) -> None:
        """Let a pass read back from a row buffer the costly values that an earlier one computed."""
        if len(passes) < 2:
            return
        computed: dict[Item, _Work] = {}
        costs: dict[Item, int] = {}
        kept: dict[Item, Load] = {}
        for work in passes:
            seen, stack = set(), work.roots
            while stack:
                item = stack.pop()
                if item in seen or work.loop not in item.loops or item in work.reloads:
                    continue
                seen.add(item)
                is_costly = item in computed and costs[item] >= tuning.KEEP_FROM_COST
                if is_costly and item not in kept and self.row_buffers < tuning.ROW_BUFFERS:
                    kept[item] = self._keep(item, computed[item], opened)
                if item in kept:
                    work.reloads[item] = kept[item]
                else:
                    stack += item.args
            for item in sorted(seen - {*kept}, key=lambda item: item.number):
                if item.loops - opened in self.keepable:
                    args = (arg for arg in item.args if arg.loops - opened == item.loops - opened)
                    costs[item] = _own_cost(item) + sum(costs.get(arg, 0) for arg in args)
                    if len(item.dtypes) == 1:
                        computed.setdefault(item, work)

    def _keep(self, item: Item, producer: _Work, opened: frozenset[Axis]) -> Load:
        row = RowBuffer(self.row_buffers * tuning.ROW_BUFFER_BYTES)
        self.row_buffers += 1
        *outer, inner = self.keepable[item.loops - opened]
        rows = ((self.numbers[loop], self.pitch(inner)) for loop in outer)
        at = Linear((*rows, (self.numbers[inner], 1)))
        store = Store(item.number, item.dtypes[0], row, at)
        producer.stores.append(Item(-1, store, (item,), opened | item.loops, ()))
        return Load(item.number, item.dtypes[0], row, at)


def _own_cost(item: Item) -> int:
    if item.reduced_loop:
        return item.reduced_loop.extent
    return item.statement.cost if isinstance(item.statement, Compute | Running) else 0


def _statement(item: Item) -> Statement:
    assert not isinstance(item.statement, Reduce)
    return item.statement
