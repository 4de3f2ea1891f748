"""Limits on pending work: on the length of a graph, and on the memory that it keeps alive."""

from contextlib import suppress
from itertools import accumulate

from ndfuse._basics import tuning
from ndfuse._basics.threads import lock
from ndfuse._basics.watch import is_tracing
from ndfuse._graph.step import LibraryCall, Placeholder, Product, View
from ndfuse._graph.value import Value, all_pending, dependency_order, graph, outside_references
from ndfuse._runtime.force import force_all
from ndfuse._runtime.structure import Structure, structure_of


def _narrowest_cut(structure: Structure, order: tuple[int, ...]) -> list[int]:
    """Cut the newer half of the pending slots in `order`, and return those live across the cut.

    The cut is where fewest bytes cross. That avoids storing a broadcast temporary, and in a loop it
    falls at the same place in an iteration every time, so that each piece reuses the same kernels.
    """
    steps, edges = structure.steps, structure.edges
    last_reader = {0: len(order)}
    for place, slot in enumerate(order):
        for operand in edges[slot]:
            base = edges[operand][0] if isinstance(steps[operand], View) else operand
            last_reader[base] = max(place, last_reader.get(base, 0))
    changes = [0] * (len(order) + 1)
    for place, slot in enumerate(order):
        if slot in last_reader:
            changes[place] += steps[slot].layout.nbytes
            changes[last_reader[slot]] -= steps[slot].layout.nbytes
    crossing = list(accumulate(changes))

    def is_bare(place: int) -> bool:
        """Whether cutting here would part a product from the work that could be fused into it."""
        near = (order[place], *edges[order[place]])
        return any(isinstance(steps[slot], Product) for slot in near)

    cut = min(
        range(len(order) // 2, len(order)),
        key=lambda place: (crossing[place], is_bare(place), steps[order[place]].name, -place),
    )
    return [slot for slot in order[: cut + 1] if last_reader.get(slot, 0) > cut]


def _older_part(structure: Structure, values: list[Value]) -> list[Value]:
    serials = [value.serial for value in values]
    order = tuple(sorted(structure.pending, key=serials.__getitem__))
    if structure.cut[0] != order:
        structure.cut = order, _narrowest_cut(structure, order)
    return [values[slot] for slot in structure.cut[1]]


def limit_length(root: Value) -> None:
    """Measure the graph behind a heavy value, and evaluate some of it if it really is too long."""
    if is_tracing():
        root.weight = root.depth = 0
        return
    with lock:
        while root.data is None:
            values, changes = [root], graph.changes
            structure = structure_of(values)
            if graph.changes != changes:
                continue
            root.weight = structure.weight
            root.depth = min(root.depth, root.weight)
            if root.weight <= tuning.CUT_WEIGHT:
                return
            is_small = root.layout.size < tuning.CHAIN_FROM
            values = [root] if is_small else _older_part(structure, values)
            force_all(values, with_siblings=False)


def _pinning(values: list[Value]) -> list[Value]:
    """Return the results that are smaller than the otherwise dead inputs they keep alive.

    `values` has operands before their readers. The list is empty if those inputs total at most
    `PINNED_BYTES`.
    """
    counts = outside_references(values)
    pairs = list(zip(values, counts, strict=True))
    dropped = {x for x, count in pairs if x.data is not None and not count}
    if sum(x.layout.nbytes for x in dropped) <= tuning.PINNED_BYTES:
        return []
    pinned: dict[Value, set[Value]] = {}
    traced: set[Value] = set()
    found = []
    for value, count in pairs:
        if type(value.step) in (Placeholder, LibraryCall) or not traced.isdisjoint(value.operands):
            traced.add(value)
            continue
        inputs = (pinned.get(operand, ()) for operand in value.operands)
        pinned[value] = {value} if value in dropped else set().union(*inputs)
        is_result = count and not isinstance(value.step, View)
        if is_result and value.layout.nbytes < sum(x.layout.nbytes for x in pinned[value]):
            found.append(value)
    return found


def limit_pinned_memory() -> None:
    """Evaluate pending work that keeps much dropped data alive, wherever that frees memory.

    `kept.append(batch @ weights)` in a loop builds no long graph, yet each result pins its batch.
    That can raise the peak only when more memory is taken, so this is called after each
    `REVIEW_BYTES` of it, whatever the operation. Pending work is then never larger than the
    results that NumPy would hold, by more than about `PINNED_BYTES`.
    """
    if is_tracing():
        return
    with lock:
        values = all_pending()
        # The next review waits longer if there is much to look through.
        graph.new_bytes = -len(values) * tuning.REVIEW_BYTES_PER_VALUE
        inputs = {x for value in values for x in value.operands if x.data is not None}
        is_modest = sum(x.layout.nbytes for x in inputs) <= tuning.PINNED_BYTES
        del inputs
        if is_modest:
            return
        values = dependency_order(values)
        values = _pinning(values)
        # The line that is running did not ask for this work, and must not fail because of it.
        with suppress(MemoryError):
            while values:
                force_all([values.pop()], with_siblings=False)
