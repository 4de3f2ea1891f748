"""Keeping deferral short-range: pending work is bounded in size and in the memory that it pins.

What is evaluated, and when, depends only on the values that are alive.
"""

from itertools import accumulate
from weakref import ref

from ndfuse._basics import tuning
from ndfuse._basics.watch import is_tracing
from ndfuse._engine.force import force, force_all, lock
from ndfuse._graph.step import View
from ndfuse._graph.value import Value, ancestors, held


def _pinned_bytes(*roots: Value) -> int:
    """Return the size of the inputs of `roots` that only pending work keeps alive."""
    leaves = [value for value in ancestors(*roots) if value.data is not None]
    return sum(x.form.nbytes for x in leaves) - sum(x.form.nbytes for x in held(leaves))


def _narrowest_cut(root: Value) -> list[Value]:
    """Return the values that cross a cut through the newer half of the graph.

    The cut is where fewest bytes cross. That avoids storing a broadcast temporary, and in a loop it
    falls at the same place in an iteration every time, so that each piece reuses the same kernels.
    """
    pending = sorted((x for x in ancestors(root) if x.data is None), key=lambda x: x.serial)
    last_reader = {root: len(pending)}
    for place, value in enumerate(pending):
        for operand in value.operands:
            base = operand.operands[0] if isinstance(operand.step, View) else operand
            last_reader[base] = max(place, last_reader.get(base, 0))
    changes = [0] * (len(pending) + 1)
    for place, value in enumerate(pending):
        if value in last_reader:
            changes[place] += value.form.nbytes
            changes[last_reader[value]] -= value.form.nbytes
    crossing = list(accumulate(changes))
    cut = min(
        range(len(pending) // 2, len(pending)),
        key=lambda place: (crossing[place], pending[place].step.name, -place),
    )
    return [value for value in pending[: cut + 1] if last_reader.get(value, 0) > cut]


def _weigh(root: Value) -> tuple[int, int]:
    """Return the weight of a graph's steps, and that of all its values."""
    graph = ancestors(root)
    steps = sum(value.step.weight if value.data is None else 1 for value in graph)
    return steps, sum(value.step.weight for value in graph)


def review(root: Value) -> None:
    """Measure the graph behind a heavy value, and evaluate some of it if it really is too large."""
    if is_tracing():
        root.weight = root.depth = 0
        return
    with lock:
        while root.data is None:
            steps, root.weight = _weigh(root)
            root.depth = min(root.depth, root.weight)
            allowance = max(tuning.PINNED_BYTES, tuning.EXPANSION * root.form.nbytes)
            may_pin = root.weight * tuning.BYTES_PER_WEIGHT > allowance
            if steps <= tuning.CUT_WEIGHT and not (may_pin and _pinned_bytes(root) > allowance):
                return
            is_small = root.form.size < tuning.CHAIN_FROM
            force_all([root] if is_small else _narrowest_cut(root), with_siblings=False)


_reductions: list[ref[Value]] = []


def track_reduction(value: Value) -> None:
    """Finish older reductions whose small results would otherwise keep large inputs alive.

    `totals.append(batch.sum())` in a loop builds no long graph, yet each one pins its batch.
    """
    if is_tracing():
        return
    if value.depth > tuning.LIGHT_REDUCTION or len(_reductions) >= tuning.PENDING_REDUCTIONS:
        with lock:
            alive = [x for item in _reductions if (x := item()) is not None and x.data is None]
            _reductions[:] = map(ref, alive)
            if len(alive) >= tuning.PENDING_REDUCTIONS:
                force(alive[0])
            # Looking only when their number has doubled keeps the cost in proportion.
            is_due = len(alive).bit_count() == 1
            may_pin = sum(x.depth for x in alive) * tuning.BYTES_PER_WEIGHT > tuning.PINNED_BYTES
            if is_due and may_pin and _pinned_bytes(*alive) > tuning.PINNED_BYTES:
                _finish_pinning(alive)
    _reductions.append(ref(value))


def _finish_pinning(reductions: list[Value]) -> None:
    room = tuning.PINNED_BYTES
    for value in reversed(reductions):
        pinned = _pinned_bytes(value) if value.data is None else 0
        room -= pinned
        if room < 0 and pinned > value.form.nbytes:
            force(value)
