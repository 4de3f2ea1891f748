"""Recording what gradients need. The walk backwards is in `_autograd`.

A tape knows a storage's *current contents* by a node, so a write gives the storage a new node and
its views follow. What a derivative reads is frozen when it is recorded, so later writes miss it.

An operation's `Derivative` has a rule for each argument, or None for those that it is constant in.
A rule is called as `rule(g, result, *args)`, and gives that argument's gradient from the result's,
`g`. It need not undo broadcasting or casts. An array is kept for it only if the parameter's name
does not start with an underscore; otherwise the rule gets just the array's form. The rule of an
operation with several results gets lists of them, and of their gradients.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cache
from inspect import CO_VARARGS
from itertools import count
from types import CodeType
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakKeyDictionary

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.errors import GradientError
from ndfuse._basics.form import Form, dense
from ndfuse._basics.watch import is_tracing, tracing
from ndfuse._core import handle
from ndfuse._core.handle import (
    Storage,
    Window,
    data_of,
    form_of_array,
    form_of_storage,
    latest,
    storage_of,
    value_of,
    viewing,
    window_of,
)
from ndfuse._graph.operations import Derivative, copy_step
from ndfuse._graph.value import pending

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_next_serial = count().__next__


class Node:
    """An array at one moment. A plain node is one that gradients are taken with respect to."""

    __slots__ = ("__weakref__", "form", "parents", "saved", "serial")

    def __init__(self, form: Form, parents: Sequence[Node | None] = (), saved: Any = None) -> None:
        self.form = form
        self.parents = parents
        self.saved = saved
        self.serial = _next_serial()


class Applied(Node):
    """An operation's result, or all its results. `saved` has its name, derivative and arguments."""

    __slots__ = ()


class Selected(Node):
    """One of several results. `saved` is which."""

    __slots__ = ()


class Viewed(Node):
    """A window on the parent. `saved` has the parent's form in memory, and the window."""

    __slots__ = ()


class Assigned(Node):
    """The first parent, with the second stored in the window `saved`."""

    __slots__ = ()


class Tape:
    """One differentiation. A tape that is made inside another is itself recorded by that one."""

    # Whether turning a recorded array into a Python number is an error too.
    is_strict = True

    def __init__(self) -> None:
        self.serial = _next_serial()
        self.is_active = False


class VariableTape(Tape):
    """A tape that follows arrays with a gradient attached, from where it first meets them."""

    is_strict = False

    # How many gradients have ever been attached. A trace made before the last one is out of date.
    attachments = 0

    def __init__(self) -> None:
        super().__init__()
        self.restart()
        # After a backward pass, a write to such an array updates it, and is not differentiated.
        self.has_run = False

    def restart(self) -> None:
        self.latest: dict[Storage, Node | None] = {}
        self.sources: WeakKeyDictionary[Node, Storage] = WeakKeyDictionary()
        self.used: dict[Storage, None] = {}

    def node(self, storage: Storage) -> Node | None:
        if storage not in self.latest:
            self.latest[storage] = node = Node(form_of_storage(storage))
            self.sources[node], self.used[storage] = storage, None
        return self.latest[storage]


collecting: ContextVar[VariableTape | None] = ContextVar("ndfuse.collecting", default=None)

Nodes: TypeAlias = dict[Tape, Node]


def _whole_nodes(storage: Storage) -> Nodes:
    found: Nodes = storage.nodes
    for tape in found:
        if not tape.is_active:
            found = {tape: node for tape, node in found.items() if tape.is_active}
            break
    if storage.gradient is not None:
        collector = collecting.get()
        if collector and collector.is_active and (node := collector.node(storage)):
            return {**found, collector: node}
    return found


def nodes_of(x: NDArray) -> Nodes:
    """Return the array's node on each tape that is recording it. Do not change the result."""
    found = _whole_nodes(x._storage)
    if not found or (window := x._window and window_of(x)) is None:
        return found
    saved = (form_of_storage(x._storage), window)
    return {tape: Viewed(window.form, (node,), saved) for tape, node in found.items()}


def is_recorded(*args: Any) -> bool:
    return settings.is_watched and any(
        type(x) is handle.Array and _whole_nodes(x._storage) for x in args
    )


def check_unrecorded(x: NDArray, name: str, *, is_number: bool = False) -> None:
    """Raise if handing out the array's elements would lose their derivative unseen."""
    if settings.is_watched and any(
        tape.is_strict or not is_number for tape in _whole_nodes(x._storage)
    ):
        raise GradientError(
            f"{name}: this array is being differentiated, and its derivative would be lost; "
            "use ndfuse's own functions on it, or nd.stop_gradient(x) if it is meant as a constant"
        )


def frozen(x: NDArray) -> NDArray:
    """Return an array that keeps the contents that `x` has now. It must never be written to."""
    storage = Storage(None)
    if is_tracing():
        storage.value = latest(storage_of(x))
        tracing.get().adopt(storage)
        return viewing(storage, window_of(x), None)
    if x._data is not None or x._storage.is_shared:
        data = data_of(x).copy("K")
        if data.size < tuning.DEFER_FROM:
            return viewing(handle.LOOSE, None, data)
        storage.data = data
    elif (form := form_of_array(x)).size >= tuning.DEFER_FROM:
        storage.value = latest(x._storage)
        return viewing(storage, x._window, None)
    elif form.size:
        value = value_of(x)
        storage.value = pending(copy_step(dense(form.dtype, form.shape, form.order)), (value,))
    else:
        storage.data = data_of(x).copy()
    return viewing(storage, None, None)


def _kept(x: NDArray, tape: Tape, nodes: Nodes) -> NDArray:
    """Freeze an array for a rule of `tape`, still known to the tapes around that one."""
    kept = frozen(x)
    if len(nodes) > (tape in nodes):
        nodes = nodes if kept._window is None else _whole_nodes(x._storage)
        storage_of(kept).nodes = {t: node for t, node in nodes.items() if t.serial < tape.serial}
    return kept


@cache
def _reads(code: CodeType) -> frozenset[int]:
    """Return which of a result and its arguments a rule reads, counting the result as 0."""
    names = code.co_varnames[1 : code.co_argcount]
    found = {place for place, name in enumerate(names) if not name.startswith("_")}
    if (
        code.co_flags & CO_VARARGS
        and code.co_varnames[code.co_argcount + code.co_kwonlyargcount] != "_"
    ):
        found.update(range(len(names), _MAX_ARGUMENTS))
    return frozenset(found)


_MAX_ARGUMENTS = 80
_NO_NODES: Nodes = {}


def record(
    name: str, derivative: Derivative | None, result: NDArray | list[NDArray], args: Sequence[Any]
) -> None:
    """Note an operation on every tape that is recording one of its arguments."""
    if derivative == ():
        return
    known = [nodes_of(x) if type(x) is handle.Array else _NO_NODES for x in args]
    if not any(known):
        return
    is_single = not isinstance(result, list)
    results: list[NDArray] = [result] if is_single else result  # type: ignore[assignment, list-item]
    forms = [form_of_array(x) for x in results]
    if is_single and forms[0].dtype.kind in "biu":
        return
    made: list[Nodes] = [{} for _ in results]
    for tape in sorted({tape for nodes in known for tape in nodes}, key=_by_serial):
        parents = [nodes.get(tape) for nodes in known]
        reads: set[int] = set()
        rules = derivative or ()
        for place, parent in enumerate(parents) if rules else ():
            rule = rules[place] if parent and place < len(rules) else None
            if rule is None:
                parents[place] = None
            else:
                reads |= _reads(rule.__code__)
        if not any(parents):
            continue
        outputs = [_kept(x, tape, made[n]) for n, x in enumerate(results)] if 0 in reads else forms
        saved = [outputs[0] if is_single else outputs]
        for place, x in enumerate(args, 1):
            if type(x) is handle.Array:
                x = _kept(x, tape, known[place - 1]) if place in reads else form_of_array(x)
            saved.append(x)
        node = Applied(forms[0], parents, (name, derivative, saved))
        for number, form in enumerate(forms):
            if form.dtype.kind not in "biu":
                made[number][tape] = node if is_single else Selected(form, (node,), number)
    for x, nodes in zip(results, made, strict=True):
        storage_of(x).nodes = nodes


def _by_serial(tape: Tape) -> int:
    return tape.serial


def after_write(destination: NDArray, source: NDArray) -> Callable[[], None]:
    """Return what to call once `source` has been written to `destination`."""
    storage = storage_of(destination)
    before, written = _whole_nodes(storage), nodes_of(source)
    whole = form_of_storage(storage)
    window = window_of(destination) or Window(whole, 0)

    def note() -> None:
        nodes: Nodes = {
            tape: Assigned(whole, (before.get(tape), written.get(tape)), window)
            for tape in (*before, *written)
            if whole.dtype.kind not in "biu" and (tape in written or window.form.size < whole.size)
        }
        collector = collecting.get()
        if collector and collector.is_active and storage.gradient is not None:
            collector.latest[storage] = nodes.pop(collector, None)
            if collector.has_run:
                del collector.latest[storage]
        if nodes or storage.nodes:
            storage.nodes = nodes

    return note


def forget(roots: Iterable[Node | None]) -> None:
    """Let go of all that was recorded behind these nodes."""
    stack = list(roots)
    while stack:
        if node := stack.pop():
            stack += node.parents
            node.parents, node.saved = (), None
