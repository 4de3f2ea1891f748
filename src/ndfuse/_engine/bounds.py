"""Keeping deferral short-range: pending work is bounded in size and in the memory that it pins.

What is evaluated, and when, depends only on the values that are alive.
"""

from itertools import accumulate
from weakref import ref

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.watch import is_tracing
from ndfuse._engine.force import force_all, lock
from ndfuse._engine.structure import Structure, trace
from ndfuse._graph.step import View
from ndfuse._graph.value import Value, ancestors, descendants, held

_SPARE_SUMMARIES = 32
_INPUTS_PER_VALUE = 2


def _pinned_bytes(*roots: Value) -> int:
    """Return the size of the inputs of `roots` that only pending work keeps alive."""
    leaves = [value for value in ancestors(*roots) if value.data is not None]
    return sum(x.form.nbytes for x in leaves) - sum(x.form.nbytes for x in held(leaves))


def _narrowest_cut(structure: Structure, order: tuple[int, ...]) -> list[int]:
    """Return the slots that cross a cut through the newer half of the pending ones, in `order`.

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
            changes[place] += steps[slot].form.nbytes
            changes[last_reader[slot]] -= steps[slot].form.nbytes
    crossing = list(accumulate(changes))
    cut = min(
        range(len(order) // 2, len(order)),
        key=lambda place: (crossing[place], steps[order[place]].name, -place),
    )
    return [slot for slot in order[: cut + 1] if last_reader.get(slot, 0) > cut]


def _older_part(structure: Structure, values: list[Value]) -> list[Value]:
    serials = [value.serial for value in values]
    order = tuple(sorted(structure.pending, key=serials.__getitem__))
    if structure.cut[0] != order:
        structure.cut = order, _narrowest_cut(structure, order)
    return [values[slot] for slot in structure.cut[1]]


def review(root: Value) -> None:
    """Measure the graph behind a heavy value, and evaluate some of it if it really is too large."""
    if is_tracing():
        root.weight = root.depth = 0
        return
    with lock:
        while root.data is None:
            values = [root]
            structure = trace(values)
            steps, root.weight, input_bytes = structure.weights
            root.depth = min(root.depth, root.weight)
            is_small = root.form.size < tuning.CHAIN_FROM
            allowance = max(tuning.PINNED_BYTES, tuning.EXPANSION * root.form.nbytes)
            if steps <= tuning.CUT_WEIGHT and input_bytes <= allowance:
                return
            values = [root] if is_small else _older_part(structure, values)
            if steps <= tuning.CUT_WEIGHT and _pinned_bytes(root) <= allowance:
                return
            force_all(values, with_siblings=False)


class _Summaries:
    """Pending values that are much smaller than what they read: reductions, slices and gathers.

    `totals.append(batch.sum())` in a loop builds no long graph, yet each one pins its batch. So
    they are looked over whenever they may have come to pin another allowance of memory.
    """

    def __init__(self) -> None:
        self._values: list[ref[Value]] = []
        self._room = _SPARE_SUMMARIES
        self._suspect_bytes = 0
        self._last_source = -1

    def track(self, value: Value) -> None:
        source = value.operands[0]
        if source.serial != self._last_source:
            self._last_source = source.serial
            # A value's depth has a unit for each BYTES_PER_WEIGHT of its largest input.
            inputs = source.depth * tuning.BYTES_PER_WEIGHT
            self._suspect_bytes += min(source.form.nbytes * _INPUTS_PER_VALUE, inputs)
        is_due = self._suspect_bytes > tuning.PINNED_BYTES
        if (is_due or len(self._values) > self._room) and not is_tracing():
            with lock:
                self._look_over(is_due)
        if not (settings.is_watched and is_tracing()):
            self._values.append(ref(value))

    def _look_over(self, is_due: bool) -> None:
        alive = [x for item in self._values if (x := item()) is not None and x.data is None]
        self._values[:], self._room = map(ref, alive), 2 * len(alive) + _SPARE_SUMMARIES
        if is_due:
            self._suspect_bytes = 0
            if _pinned_bytes(*alive) > tuning.PINNED_BYTES:
                del alive
                for item in self._values.copy():
                    _finish(item)


def _finish(item: ref[Value]) -> None:
    """Evaluate a summary, or all that needs it if it is a view, if that frees memory."""
    value = item()
    if value is None or value.data is not None:
        return
    results = held(descendants([value])) if isinstance(value.step, View) else [value]
    results = [result for result in results if not isinstance(result.step, View)]
    if sum(result.form.nbytes for result in results) < _pinned_bytes(value):
        force_all(results, with_siblings=False)


track_summary = _Summaries().track
