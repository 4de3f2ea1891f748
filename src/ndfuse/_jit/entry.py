"""One trace of a function: the outside state that it needs, and how to rebuild its result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import is_not
from types import NoneType
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._array.ndlist import NDList
from ndfuse._backends import cuda
from ndfuse._basics.dtypes import Data
from ndfuse._basics.errors import TracingError
from ndfuse._basics.layout import layout_of
from ndfuse._basics.trees import flatten, unflatten
from ndfuse._basics.watch import traced_by, tracing
from ndfuse._core import handle
from ndfuse._core.handle import (
    allocated,
    as_number,
    closed_reason,
    is_number,
    is_whole,
    layout_of_array,
    storage_of,
    viewing,
)
from ndfuse._core.ownership import outside
from ndfuse._core.storage import Storage, is_shared, layout_of_storage
from ndfuse._core.tape import VariableTape, has_gradient
from ndfuse._core.trace import Trace
from ndfuse._jit.arguments import wrapped
from ndfuse._jit.guards import Guards
from ndfuse._jit.probe import Probe
from ndfuse._jit.readings import Guard
from ndfuse._jit.replay import Replay

_CONSTANTS = (NoneType, bool, int, float, complex, str, bytes, np.generic, np.dtype)


def _note_birth(x: NDArray) -> None:
    if trace := tracing.get():
        trace.adopt(storage_of(x))


@contextmanager
def _tracing(may_split: bool) -> Iterator[Trace]:
    trace = Trace(may_split=may_split)
    handle.births.append(_note_birth)
    try:
        with traced_by(trace), outside():
            yield trace
    finally:
        handle.births.remove(_note_birth)
        trace.finish()


def _is_swappable(x: Any) -> bool:
    return type(x) is NDArray and is_whole(x) and not has_gradient(x)


def _has_names(structure: Any) -> bool:
    """Whether the arguments contain an NDList, whose arrays can be looked up by name."""
    return structure is not None and (
        issubclass(structure[0], NDList) or any(map(_has_names, structure[2:]))
    )


def _named(x: NDArray, name: str) -> NDArray:
    x.name = name
    return x


def refusal(what: str, cure: str) -> TracingError:
    return TracingError(f"nd.jit: the function {what}, which a replay would not do. {cure}")


class Entry:
    """One trace. `data` holds the elements of the flattened arguments that vary per replay.

    Attributes:
        captured: The other arrays that a replay reads or writes. No two overlap, unless shared.
        is_split_wrongly: It must not be replayed, but traced again without `may_split`.
        probe: What the function did that the guards do not cover.
        feeds: Functions that supply the replay's remaining inputs.
        attachments: The value of `VariableTape.attachments` when gradients were last checked.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        guards: Guards,
        arguments: tuple[Any, Any],
        data: dict[int, Data],
        may_split: bool,
    ) -> None:
        leaves: list[Any] = []
        structure = flatten(arguments, leaves)
        self.guards, self.probe = guards, Probe(guards)
        reached = [storage_of(x) for x in guards.every_array() if not has_gradient(x)]
        try:
            with _tracing(may_split) as trace:
                stand_ins = {}
                for place, item in data.items():
                    layout = item.layout if isinstance(item, cuda.Buffer) else layout_of(item)
                    is_scalar = type(leaves[place]) is NDArray and is_number(leaves[place])
                    stand_ins[id(leaves[place])] = as_number(trace.stand_in(layout), is_scalar)
                given = [storage_of(x) for x in stand_ins.values()]
                results = self._call(function, structure, [stand_ins.get(id(x), x) for x in leaves])
                self._check_arrays(given, reached)
                self.replay = Replay(trace, given, results)
        finally:
            changed = guards.undo()
        if changed:
            raise refusal(
                f"changes {changed[0]}",
                "Keep state in arrays and update them in place (`x[...] = new`, `x += step`), "
                "return new values, and draw random numbers from nd.random",
            )
        self.feeds = list(trace.feeds.values())
        self._layouts = {
            x: first.layout for x, first in trace.inputs.items() if trace.is_outside(x)
        }
        self._pieces, self.is_split_wrongly = trace.pieces, trace.is_split_wrongly
        self._layouts |= {whole: layout_of_storage(whole) for whole, _ in trace.pieces.values()}
        self._gradients = {storage: storage.gradient for storage in self._layouts}
        self.attachments = VariableTape.attachments
        self._capture(self.replay.captured)

    def _capture(self, storages: list[Storage]) -> None:
        places = (self._pieces.get(x, (x, None)) for x in storages)
        self.captured = [viewing(storage, window) for storage, window in places]

    @staticmethod
    def _check_arrays(given: list[Storage], reached: list[Storage]) -> None:
        attached = [storage for storage in given + reached if storage.gradient is not None]
        for storage in attached:
            storage.gradient = None
        if attached:
            raise refusal("attaches a gradient to an array from outside", "Do that before")
        if any(storage.closed or storage.manager for storage in given):
            raise refusal("closes an argument or gives it to a manager", "Do that outside it")

    def _call(
        self, function: Callable[..., Any], structure: Any, leaves: list[Any]
    ) -> list[NDArray]:
        """Call the function, and return those of its outputs that a replay has to compute."""
        args, keywords = unflatten(structure, iter(leaves))
        outputs: list[Any] = []
        with self.probe.watching(_has_names(structure)):
            returned = function(*args, **keywords)
        self._structure = flatten(returned, outputs)
        after: list[Any] = []
        if flatten((args, keywords), after) != structure or any(map(is_not, after, leaves)):
            raise refusal(
                "changes a list or dict that it was given",
                "Update the arrays in place (`x[...] = new`), or return new ones",
            )
        arguments = {id(x): place for place, x in enumerate(leaves)}
        results: list[NDArray] = []
        # Each output is picked from the results followed by the arguments, or is a constant.
        self._picks: list[tuple[str, Any]] = []
        for x in outputs:
            if id(x) in arguments and type(x) is NDArray:
                self._picks.append(("argument", arguments[id(x)]))
            elif type(x) is NDArray and x.size:
                named = "named", (len(results), x.name)
                self._picks.append(("result", len(results)) if x.name is None else named)
                results.append(x)
            elif type(x) is NDArray:
                self._picks.append(("empty", layout_of_array(x)))
            elif isinstance(x, _CONSTANTS):
                self._picks.append(("constant", x))
            else:
                raise TracingError(
                    "nd.jit: needs a function that returns arrays, numbers and strings, or lists, "
                    f"tuples and dicts of them, got {type(x).__name__}"
                )
        self._is_all_results = all(kind == "result" for kind, _ in self._picks)
        return results

    def is_like(self, other: Entry) -> bool:
        """Whether another trace of the same call has the same work and outputs."""
        mine, theirs = (
            (repr(x._picks), [storage_of(y) for y in x.captured]) for x in (self, other)
        )
        return mine == theirs and self.replay.is_like(other.replay)

    def returned(self, results: list[NDArray], leaves: Any) -> Any:
        """Rebuild the function's return value from a replay's results."""
        if not self._is_all_results:
            makers = {
                "argument": lambda place: wrapped(leaves[place]),
                "result": results.__getitem__,
                "named": lambda which: _named(results[which[0]], which[1]),
                "empty": lambda layout: allocated(layout.packed),
                "constant": lambda x: x,
            }
            results = [makers[kind](which) for kind, which in self._picks]
        return results[0] if self._structure is None else unflatten(self._structure, iter(results))

    def is_current(self) -> bool:
        """Whether a replay would do what the function would."""
        if self.attachments != VariableTape.attachments:
            if any(x.gradient is not y and not x.closed for x, y in self._gradients.items()):
                return False
            self.attachments = VariableTape.attachments
        changed = self.guards.changed()
        return changed == [] or (changed is not None and self._follow(changed))

    def _follow(self, changed: list[Guard]) -> bool:
        """Retarget the trace at same-layout arrays that names were rebound to.

        Return False if anything else changed.
        """
        swaps: dict[Storage, Storage] = {}
        for guard in changed:
            old, new = guard.value, guard.read()
            if not (
                _is_swappable(old)
                and _is_swappable(new)
                and not (closed_reason(new) or is_shared(storage_of(new)))
                and self._layouts.get(storage_of(old)) is layout_of_array(new)
                and self._gradients[storage_of(old)] is None
                and is_number(old) == is_number(new)
                and swaps.setdefault(storage_of(old), storage_of(new)) is storage_of(new)
            ):
                return False
        moved = set(changed)
        others = [x.value for x in self.guards.places if x not in moved] + self.guards.arrays
        layouts = {swaps.get(storage, storage): layout for storage, layout in self._layouts.items()}
        # If the function compares identities, the new array must not be one that it already
        # reaches.
        taken = {*swaps, *swaps.values()} if self.guards.compares else swaps
        if len(layouts) < len(self._layouts) or any(
            type(x) is NDArray and storage_of(x) in taken for x in others
        ):
            return False
        self._layouts = layouts
        self._gradients = {swaps.get(x, x): gradient for x, gradient in self._gradients.items()}
        self.replay.captured = [swaps.get(x, x) for x in self.replay.captured]
        self._capture(self.replay.captured)
        self.guards.accept(changed)
        return True
