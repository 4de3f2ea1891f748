"""The backward walk. It is made of ordinary operations, so it fuses and can be differentiated.

Broadcasting, casts, views and writes are undone here, once, for every rule.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from heapq import heappop, heappush
from typing import Any

from ndfuse._array.ndarray import NDArray
from ndfuse._autograd.totals import Total, laid_out
from ndfuse._basics import tuning
from ndfuse._basics.errors import GradientError
from ndfuse._basics.form import Form, Shape, dense, strided
from ndfuse._core.handle import Window
from ndfuse._core.record import converted
from ndfuse._core.scope import composite
from ndfuse._core.tape import Applied, Assigned, Node, Rows, Viewed, no_derivative
from ndfuse._core.views import through
from ndfuse._core.write import write
from ndfuse._graph.operations import unchanged
from ndfuse._ops import arithmetic, reductions
from ndfuse._ops.casting import astype, form_like


def conjugated(g: NDArray) -> NDArray:
    """Turn a gradient as users see it into one as rules do, or the other way."""
    return arithmetic.conj(g) if g.dtype.kind == "c" else g


@lru_cache(tuning.FORM_CACHE_ENTRIES)
def _spread_axes(shape: Shape, wanted: Shape) -> tuple[Shape, bool, Any]:
    """Return the axes that broadcasting spread, whether to keep them, and what drops the rest."""
    spare = len(shape) - len(wanted)
    axes = tuple(n for n, x in enumerate(shape) if n < spare or (wanted[n - spare] == 1 != x))
    is_kept = bool(axes) and axes[-1] >= spare
    return axes, is_kept, (0,) * spare + (...,) if is_kept and spare > 0 else None


def _fitted(g: NDArray, form: Form) -> NDArray:
    """Sum or broadcast a gradient to the shape of what it is the gradient of, and cast it."""
    shape, dtype = g.shape, g.dtype
    if dtype.kind == "c" != form.dtype.kind:
        return _fitted(arithmetic.real(g), form)
    if shape != form.shape:
        axes, is_kept, key = _spread_axes(shape, form.shape)
        if axes:
            g = reductions.sum(g, axes, keepdims=is_kept)
            g = g if key is None else g[key]
        if not axes or g.shape != form.shape:
            return converted(g, form if form.is_dense else form_like(form, form.dtype, "K"))
    return g if dtype == form.dtype else astype(g, form.dtype)


@composite
def _by_rule(g: Any, rule: Callable[..., Any], saved: list[Any]) -> Any:
    return rule(g, *saved)


def _as_stored(g: NDArray, form: Form, offset: int, whole: Form) -> NDArray:
    """Rules see conjugates, so a gradient changes sign between imaginary parts and their array."""
    return -g if form.dtype != whole.dtype and offset % 2 else g


class _Walk:
    """The nodes that are waiting, latest first, with what has come in of their gradients.

    Attributes:
        sums: For each node, the sum of the parts that have its shape.
        pieces: Its other parts, if there are any.
        results: For each waiting operation with several results, their gradients.
    """

    __slots__ = ("pieces", "queue", "results", "sums")

    def __init__(self) -> None:
        self.sums: dict[Node, NDArray | None] = {}
        self.pieces: dict[Node, Total] = {}
        self.results: dict[Node, list[NDArray | None]] = {}
        self.queue: list[tuple[int, Node]] = []

    def add(self, node: Node, g: NDArray | None) -> None:
        if node not in self.sums:
            self.sums[node] = g
            heappush(self.queue, (-node.serial, node))
        elif g is not None:
            earlier = self.sums[node]
            self.sums[node] = g if earlier is None else arithmetic.add(earlier, g)

    def total(self, node: Node) -> Total:
        if node not in self.pieces:
            self.pieces[node] = Total()
            self.add(node, None)
        return self.pieces[node]

    def applied(self, node: Node, g: Any) -> None:
        name, derivative, saved = node.saved
        if derivative is None:
            raise no_derivative(name)
        joint = None
        for place, parent in enumerate(node.parents):
            if parent is None:
                continue
            rule = derivative[place]
            if rule is not joint:
                part = g if rule is unchanged else _by_rule(g, rule, saved)
                if type(part) is tuple:
                    joint, parts = rule, part
            if rule is joint:
                part = parts[place]
            form = parent.form
            if type(part) is NDArray:
                if part.shape != form.shape or part.dtype is not form.dtype:
                    part = _fitted(part, form)
                self.add(parent, part)
            elif type(part) is Rows:
                form = form if form.is_dense else dense(form.dtype, form.shape).on(form.device)
                self.total(parent).rows.append((form, form, part))

    def viewed(self, node: Node, total: Total) -> None:
        whole, (form, offset, _) = node.saved
        (parent,) = node.parents
        assert parent is not None
        is_whole = form.nbytes == whole.nbytes and form.dtype == whole.dtype and form.is_dense
        if is_whole and total.rows:
            self.total(parent).rows += [(whole, form, rows) for _, _, rows in total.rows]
            total.rows = []
            if total.shared is None and not total.windows:
                return
        g = _as_stored(total.value(), form, offset, whole)
        if is_whole:
            self.add(parent, through(laid_out(g, form), whole))
            return
        if repeated := tuple(axis for axis in form.order if not form.strides[axis]):
            g = reductions.sum(g, repeated, keepdims=True)
            form = strided(form.dtype, g.shape, form.strides).on(form.device)
        if form.size == whole.size and form.dtype == whole.dtype and form.is_dense:
            self.add(parent, through(laid_out(g, form), whole))
        else:
            self.total(parent).windows.append((whole, Window(form, offset), g))

    def assigned(self, node: Node, total: Total) -> None:
        (before, source), (form, offset, _) = node.parents, node.saved
        is_whole = form.nbytes == node.form.nbytes
        g = laid_out(total.value(), node.form) if is_whole else total.value(node.form)
        window = g if form is node.form else through(g, form, offset)
        if source is not None:
            part = _as_stored(window if is_whole else window.copy("K"), form, offset, node.form)
            self.add(source, _fitted(part, source.form))
        if before is not None and not is_whole:
            write(window, 0, "gradient")
            earlier = self.total(before)
            earlier.owned = g if earlier.owned is None else earlier.owned + g

    def selected(self, node: Node, g: NDArray) -> None:
        (parent,) = node.parents
        assert parent is not None
        if parent not in self.results:
            self.results[parent] = [None] * len(parent.saved[2][0])
            self.add(parent, None)
        self.results[parent][node.saved] = g


def backward(seeds: Iterable[tuple[Node, NDArray]], is_last: bool = False) -> dict[Node, Total]:
    """Return the gradient, as rules see it, of each node without parents that the seeds reach.

    The arrays may be views, and may share memory with each other and with the seeds. The walk that
    `is_last` lets go of what was saved as it passes, so that the engine need not store it.
    """
    walk, found = _Walk(), {}
    sums, pieces, queue = walk.sums, walk.pieces, walk.queue
    for node, seed in seeds:
        walk.add(node, _fitted(conjugated(seed), node.form))
    while queue:
        _, node = heappop(queue)
        g, kind = sums.pop(node), type(node)
        if kind is not Node and not node.parents:
            raise GradientError("backward: the block that recorded this array has ended")
        if kind is Applied and node not in pieces:
            walk.applied(node, walk.results.pop(node) if g is None else g)
        else:
            total = pieces.pop(node) if node in pieces else Total()
            total.shared = g
            if kind is Node:
                found[node] = total
            elif kind is Viewed:
                walk.viewed(node, total)
            elif kind is Assigned:
                walk.assigned(node, total)
            elif kind is Applied:
                walk.applied(node, total.value())
            else:
                walk.selected(node, total.value())
        if is_last:
            node.parents, node.saved = (), None
    return found
