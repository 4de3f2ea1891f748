"""One trace of a function: what it needs from outside, and how to give back what it returned."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import is_not
from types import NoneType
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.dtypes import Data
from ndfuse._basics.errors import TracingError
from ndfuse._basics.form import form_of
from ndfuse._basics.trees import flatten, unflatten
from ndfuse._basics.watch import traced_by, tracing
from ndfuse._core import handle
from ndfuse._core.handle import Storage, direct, form_of_array, storage_of, viewing
from ndfuse._core.ledger import outside
from ndfuse._core.trace import Trace
from ndfuse._jit.guards import Guard, Guards
from ndfuse._jit.replay import Replay

_CONSTANTS = (NoneType, bool, int, float, complex, str, bytes, np.generic, np.dtype)


def _note_birth(x: NDArray) -> None:
    if trace := tracing.get():
        trace.adopt(storage_of(x))


@contextmanager
def _tracing() -> Iterator[Trace]:
    trace = Trace()
    handle.births.append(_note_birth)
    try:
        with traced_by(trace), outside():
            yield trace
    finally:
        handle.births.remove(_note_birth)
        trace.finish()


def _is_swappable(x: Any) -> bool:
    return type(x) is NDArray and x._window is None and x._storage.gradient is None


class Entry:
    """`data` has the elements of those of the flattened arguments that a replay takes afresh.

    Attributes:
        sources: For each input of the replay: an argument's place, an array that the function
            refers to, or a function that supplies the data.
    """

    def __init__(
        self, function: Callable[..., Any], args: Any, keywords: Any, data: dict[int, Data]
    ) -> None:
        leaves: list[Any] = []
        structure = flatten((args, keywords), leaves)
        self.guards = Guards(function, [x for n, x in enumerate(leaves) if n not in data])
        try:
            with _tracing() as trace:
                places = {}
                for place, item in data.items():
                    x = trace.stand_in(form_of(item))
                    if hasattr(leaves[place], "_is_number"):
                        x._is_number = True
                    leaves[place], places[x._storage] = x, place
                results = self._call(function, structure, leaves)
                self.replay = Replay(trace, results)
        finally:
            changed = self.guards.undo()
        if changed:
            raise TracingError(
                f"nd.jit: the function changes {changed[0]}, which a replay would not do. Keep "
                "state in arrays and update them in place (`x[...] = new`, `x += step`), return "
                "new values, and draw random numbers from nd.random"
            )
        self.sources: list[Any] = [
            places[x] if x in places else trace.feeds.get(x) or viewing(x, None, None)
            for x in self.replay.sources
        ]

    def _call(
        self, function: Callable[..., Any], structure: Any, leaves: list[Any]
    ) -> list[NDArray]:
        """Call the function, and return those of its outputs that a replay has to compute."""
        args, keywords = unflatten(structure, iter(leaves))
        outputs: list[Any] = []
        self._structure = flatten(function(*args, **keywords), outputs)
        after: list[Any] = []
        if flatten((args, keywords), after) != structure or any(map(is_not, after, leaves)):
            raise TracingError(
                "nd.jit: the function changes a list or dict that it was given, which a replay "
                "would not do. Update the arrays in place (`x[...] = new`), or return new ones"
            )
        arguments = {id(x): place for place, x in enumerate(leaves)}
        results: list[NDArray] = []
        # Each output is picked from the results followed by the arguments, or is a constant.
        self._picks: list[tuple[str, Any]] = []
        for x in outputs:
            if id(x) in arguments and type(x) is NDArray:
                self._picks.append(("argument", arguments[id(x)]))
            elif type(x) is NDArray and x.size:
                self._picks.append(("result", len(results)))
                results.append(x)
            elif type(x) is NDArray:
                self._picks.append(("empty", form_of_array(x)))
            elif isinstance(x, _CONSTANTS):
                self._picks.append(("constant", x))
            else:
                raise TracingError(
                    "nd.jit: needs a function that returns arrays, numbers and strings, or lists, "
                    f"tuples and dicts of them, got {type(x).__name__}"
                )
        self._is_all_results = len(results) == len(outputs)
        return results

    def returned(self, results: list[NDArray], leaves: Any) -> Any:
        """Return what the function would have."""
        if not self._is_all_results:
            makers = {
                "argument": leaves.__getitem__,
                "result": results.__getitem__,
                "empty": lambda form: direct(np.empty(form.shape, form.dtype)),
                "constant": lambda x: x,
            }
            results = [makers[kind](which) for kind, which in self._picks]
        return results[0] if self._structure is None else unflatten(self._structure, iter(results))

    def follow(self, changed: list[Guard] | None) -> bool:
        """Follow names to other arrays of the same form. Return whether nothing else changed."""
        if changed is None:
            return False
        swaps: dict[Storage, NDArray] = {}
        for guard in changed:
            old, new = guard.value, guard.read()
            if not (
                _is_swappable(old)
                and _is_swappable(new)
                and form_of_array(old) is form_of_array(new)
                and swaps.setdefault(storage_of(old), new) is new
            ):
                return False
        others = [guard.value for guard in self.guards.places if guard not in changed]
        if any(type(x) is NDArray and x._storage in swaps for x in others + self.guards.arrays):
            return False
        for n, source in enumerate(self.sources):
            if type(source) is NDArray and source._storage in swaps:
                self.sources[n] = viewing(storage_of(swaps[source._storage]), None, None)
        self.guards.accept(changed)
        return True
