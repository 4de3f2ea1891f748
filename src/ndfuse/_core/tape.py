"""Recording what gradients need. The walk backwards is in `_autograd`.

A tape represents a storage's *current contents* by a node, so a write gives the storage a new node
and its views follow. What a derivative reads is frozen when it is recorded, so later writes do not
affect it.

An operation's `Derivative` has a rule for each argument, or None for those that it is constant in.
A rule is called as `rule(g, result, *args)`, and gives that argument's gradient from the result's,
`g`. It need not undo broadcasting or casts, and must not write to what it is given.

- An array is kept for a rule only if the rule asks for it with `keeps`. Otherwise the rule may get
  just the array's layout.
- In place of an array it may return None for zero, `Rows`, or a tuple with an entry for every
  argument: it is then called once for all the arguments that it is the rule of.
- With several results it gets a list of them, and of their gradients, with None for unused ones.
- A complex `g` stands for the change `real(g * dy)`, so a holomorphic function needs no conjugates.
  Users see the conjugate of that, which points uphill.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias
from weakref import ref

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.errors import GradientError
from ndfuse._basics.layout import Layout
from ndfuse._basics.watch import collecting, tracing
from ndfuse._core import handle
from ndfuse._core.aliases import check_unaliased
from ndfuse._core.contents import buffer_of, data_of, seen_through
from ndfuse._core.handle import (
    LOOSE,
    Window,
    frozen_view,
    layout_of_array,
    storage_of,
    viewing,
    window_of,
)
from ndfuse._core.storage import Storage, graph_value, holding_value, layout_of_storage, over
from ndfuse._graph.operations import CONSTANT, Derivative, copy_step
from ndfuse._graph.value import pending

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_next_serial = count().__next__


class TapeNode:
    """An array at one moment. A plain node is one that gradients are taken with respect to.

    The node of an array with a gradient attached has a weak reference to its storage in `saved`.
    """

    __slots__ = ("__weakref__", "layout", "parents", "saved", "serial")

    def __init__(
        self, layout: Layout, parents: Sequence[TapeNode | None] = (), saved: Any = None
    ) -> None:
        self.layout = layout
        self.parents = parents
        self.saved = saved
        self.serial = _next_serial()


class Applied(TapeNode):
    """An operation's result, or all its results. `saved` has its name, derivative and arguments."""

    __slots__ = ()


class Selected(TapeNode):
    """One of several results. `saved` is which."""

    __slots__ = ()


class Viewed(TapeNode):
    """A window on the parent. `saved` has the parent's layout in memory, and the window."""

    __slots__ = ()


class Assigned(TapeNode):
    """The first parent, with the second stored in the window `saved`."""

    __slots__ = ()


class Rows(NamedTuple):
    """A gradient that is zero but for `values`, which are added at `indices` on the first axis."""

    indices: NDArray
    values: NDArray


class Tape:
    """One differentiation. A tape that is made inside another is itself recorded by that one."""

    # Whether turning a recorded array into a Python number is an error too.
    is_strict = True

    def __init__(self) -> None:
        self.serial = _next_serial()
        self.is_active = False


class VariableTape(Tape):
    """A tape that records arrays with a gradient attached, starting at their first use."""

    is_strict = False

    # How many gradients have ever been attached. A trace made before the last one is out of date.
    attachments = 0

    def __init__(self) -> None:
        super().__init__()
        self.restart()
        # After a backward pass, a write to such an array updates it, and is not differentiated.
        self.has_run = False

    def restart(self) -> None:
        self.latest: dict[Storage, TapeNode | None] = {}
        # What has been read or written since the last backward pass.
        self.used: dict[Storage, None] = {}
        # What has had a gradient from this tape, and has not been updated since.
        self.unapplied: set[Storage] = set()

    def node(self, storage: Storage) -> TapeNode | None:
        if storage not in self.latest:
            self.latest[storage] = TapeNode(layout_of_storage(storage), (), ref(storage))
        self.used[storage] = None
        return self.latest[storage]


Nodes: TypeAlias = dict[Tape, TapeNode]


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
    saved = (layout_of_storage(x._storage), window)
    views: Nodes = {}
    for tape in found:
        views[tape] = Viewed(window.layout, (found[tape],), saved)
    return views


def is_recorded(*args: Any) -> bool:
    if settings.is_watched:
        for x in args:
            if type(x) is handle.Array and _whole_nodes(x._storage):
                return True
    return False


def check_unrecorded(x: NDArray, name: str, *, is_number: bool = False) -> None:
    """Raise if handing out the array's elements would silently lose their derivative."""
    if settings.is_watched and any(
        tape.is_strict or not is_number for tape in _whole_nodes(x._storage)
    ):
        raise GradientError(
            f"{name}: this array is being differentiated, and its derivative would be lost; "
            "use ndfuse's own functions on it, or nd.stop_gradient(x) if it is meant as a constant"
        )


def no_derivative(name: str, how: str = "") -> GradientError:
    return GradientError(
        f"{name}: has no derivative{how}; use nd.stop_gradient on what is meant as a constant, or "
        "give it one with nd.custom_gradient"
    )


def refusing(name: str, argument: str) -> Callable[..., NoReturn]:
    """Return a rule that raises, for an argument whose derivative is not implemented."""

    def rule(*_: Any) -> NoReturn:
        raise no_derivative(name, f" by {argument}")

    return rule


def frozen(x: NDArray) -> NDArray:
    """Return a constant that keeps the contents that `x` has now. It must never be written to."""
    if trace := tracing.get():
        kept = frozen_view(trace.latest(storage_of(x)), window_of(x))
        trace.adopt(kept._storage)
        return kept
    layout = layout_of_array(x)
    value = graph_value(x._storage) if x._data is None and layout.size else None
    if value and layout.size >= tuning.DEFER_FROM:
        return frozen_view(value, x._window)
    if value:
        copy = pending(copy_step(layout.packed), (seen_through(value, x._window),))
        return viewing(holding_value(copy), None)
    if layout.is_on_gpu:
        return viewing(over(buffer_of(x).copy(), layout.packed), None)
    data = data_of(x).copy("K")
    return (
        viewing(LOOSE, None, data) if data.size < tuning.DEFER_FROM else viewing(over(data), None)
    )


def unrecorded(x: NDArray) -> NDArray:
    """Make every tape forget a new array, which then counts as a constant."""
    if x._storage.nodes:
        x._storage.nodes = {}
    return x


def has_gradient(x: NDArray) -> bool:
    return x._storage.gradient is not None


def constant(x: NDArray) -> NDArray:
    """Return `x` detached from every tape, for reading only."""
    return frozen(x) if settings.watchers and _whole_nodes(x._storage) else x


def _kept(x: NDArray, tape: Tape) -> NDArray:
    """Freeze an array for a rule of `tape`. Enclosing tapes still track the frozen array."""
    data = x._data
    if settings.watchers == 1 and data is not None and data.size < tuning.DEFER_FROM:
        return viewing(LOOSE, None, data.copy("K"))
    kept = frozen(x)
    if settings.watchers > 1:
        nodes = nodes_of(x) if kept._window is None else _whole_nodes(x._storage)
        if outer := {t: node for t, node in nodes.items() if t.serial < tape.serial}:
            storage_of(kept).nodes = outer
    return kept


def record(
    name: str, derivative: Derivative | None, result: NDArray | list[NDArray], args: Sequence[Any]
) -> None:
    """Note an operation on every tape that is recording one of its arguments.

    Each result must be new and cover its whole storage, though it may be a view.
    """
    is_integer = derivative is None and type(result) is handle.Array and result.dtype.kind in "biu"
    if is_integer or derivative == CONSTANT:
        return _note_use(args)
    if settings.watchers > 1 or derivative is None or type(result) is list:
        return _record_on_each(name, derivative, result, args)
    # The usual case, with one tape and one result, takes half as long when it is written out.
    tape, parents, reads = None, [], 0
    for x, rule in zip(args, derivative):  # noqa: B905  Even `strict=False` costs 0.2 us.
        node = None
        if rule and type(x) is handle.Array:
            storage = x._storage
            nodes = storage.nodes if x._window is storage.gradient is None else nodes_of(x)
            for known in nodes:
                if known.is_active:
                    tape, node = known, nodes[known]
                    reads |= getattr(rule, "keeps", 0)
        elif type(x) is handle.Array:
            _note_use((x,))
        parents.append(node)
    if tape is not None:
        output: Any = result
        layout = layout_of_array(output)
        if layout.dtype.kind not in "biu":
            saved = _saved(_kept(output, tape) if reads & 1 else layout, args, parents, reads, tape)
            _know(output, tape, Applied(layout, parents, (name, derivative, saved)))
    return None


def _note_use(args: Sequence[Any]) -> None:
    """Mark arguments as used even if their derivative is zero, so that gradients get cleared."""
    for x in args:
        if type(x) is handle.Array and x._storage.gradient is not None:
            _whole_nodes(x._storage)


def _saved(
    result: Any, args: Sequence[Any], parents: list[TapeNode | None], reads: int, tape: Tape
) -> list[Any]:
    """Return what the rules are to be given."""
    saved, place = [result], 0
    for x in args:
        reads >>= 1
        if type(x) is not handle.Array:
            saved.append(x)
        elif reads & 1:
            saved.append(_kept(x, tape))
        else:
            parent = parents[place] if place < len(parents) else None
            saved.append(parent.layout if parent else layout_of_array(x))
        place += 1  # noqa: SIM113  It is quicker than `enumerate`.
    return saved


def _record_on_each(
    name: str, derivative: Derivative | None, result: Any, args: Sequence[Any]
) -> None:
    _note_use(args)
    found: dict[Tape, list[TapeNode | None]] = {}
    for place, x in enumerate(args if derivative is None else args[: len(derivative)]):
        if type(x) is handle.Array and (derivative is None or derivative[place]):
            for tape, parent in nodes_of(x).items():
                if tape not in found:
                    found[tape] = [None] * len(args)
                found[tape][place] = parent
    is_single = type(result) is not list
    outputs = [result] if is_single else result
    if not found or all(x.dtype.kind in "biu" for x in outputs):
        return
    layouts = list(map(layout_of_array, outputs))
    # Record on outer tapes first, so that they track the results that an inner tape saves.
    for tape in sorted(found, key=_by_serial):
        parents, reads = found[tape], 0
        for parent_or_none, rule in zip(parents, derivative or (), strict=False):
            if parent_or_none and rule:
                reads |= getattr(rule, "keeps", 0)
        kept = [_kept(x, tape) for x in outputs] if reads & 1 else layouts
        saved = _saved(kept[0] if is_single else kept, args, parents, reads, tape)
        node = Applied(layouts[0], parents, (name, derivative, saved))
        for number, (x, layout) in enumerate(zip(outputs, layouts, strict=True)):
            if layout.dtype.kind not in "biu":
                _know(x, tape, node if is_single else Selected(layout, (node,), number))


def _know(result: NDArray, tape: Tape, node: TapeNode) -> None:
    storage = storage_of(result)
    if result._window is not None:
        whole = layout_of_storage(storage)
        node = Viewed(whole, (node,), (node.layout, Window(whole, 0)))
    storage.nodes = {**storage.nodes, tape: node} if storage.nodes else {tape: node}


def _by_serial(tape: Tape) -> int:
    return tape.serial


def _is_update(tape: Tape, storage: Storage) -> bool:
    """Whether a write to the storage is a step of training, which the tape does not follow."""
    return isinstance(tape, VariableTape) and tape.has_run and storage.gradient is not None


def after_write(destination: NDArray, source: NDArray) -> Callable[[], None]:
    """Return what to call once `source` has been written to `destination`."""
    storage = storage_of(destination)
    before, written = _whole_nodes(storage), nodes_of(source)
    whole = layout_of_storage(storage)
    window = window_of(destination) or Window(whole, 0)
    if (before or written) and window.is_writable and window.layout.repeats:
        raise no_derivative("assign", " through a view that overlaps itself")
    is_followed = any(not _is_update(tape, storage) for tape in written)
    if is_followed and whole.dtype.kind not in "biu" and window.layout.size:
        if not whole.is_dense:
            raise no_derivative("assign", " into shared memory that has gaps or is reversed")
        check_unaliased(storage, window.layout, window.offset)

    def note() -> None:
        nodes: Nodes = {
            tape: Assigned(whole, (before.get(tape), written.get(tape)), window)
            for tape in (*before, *written)
            if whole.dtype.kind not in "biu"
            and (tape in written or window.layout.nbytes < whole.nbytes)
        }
        collector = collecting.get()
        if collector and collector.is_active and storage.gradient is not None:
            collector.latest[storage] = nodes.pop(collector, None)
            if collector.has_run:
                del collector.latest[storage]
                collector.unapplied.discard(storage)
        if nodes or storage.nodes:
            storage.nodes = nodes

    return note


def forget(roots: Iterable[TapeNode | None]) -> None:
    """Let go of all that was recorded behind these nodes."""
    stack = list(roots)
    while stack:
        if node := stack.pop():
            stack += node.parents
            node.parents, node.saved = (), None
