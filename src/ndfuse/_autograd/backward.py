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
from ndfuse._basics.layout import Layout, Shape, dense, strided
from ndfuse._core.handle import Window
from ndfuse._core.record import converted
from ndfuse._core.scope import composite
from ndfuse._core.tape import Applied, Assigned, Rows, TapeNode, Viewed, no_derivative
from ndfuse._core.views import through
from ndfuse._core.write import write
from ndfuse._graph.operations import unchanged
from ndfuse._ops.data_types.casting import astype, layout_like
from ndfuse._ops.elementwise import arithmetic
from ndfuse._ops.statistics import reductions


def conjugated(g: NDArray) -> NDArray:
    """Convert a gradient between the user's convention and the rules', which is its conjugate."""
    return arithmetic.conj(g) if g.dtype.kind == "c" else g


@lru_cache(tuning.LAYOUT_CACHE_ENTRIES)
def _spread_axes(shape: Shape, wanted: Shape) -> tuple[Shape, bool, Any]:
    """Return the broadcast axes to sum, `keepdims`, and an index that drops extra leading axes."""
    spare = len(shape) - len(wanted)
    axes = tuple(n for n, x in enumerate(shape) if n < spare or (wanted[n - spare] == 1 != x))
    is_kept = bool(axes) and axes[-1] >= spare
    return axes, is_kept, (0,) * spare + (...,) if is_kept and spare > 0 else None


def _fitted(g: NDArray, layout: Layout) -> NDArray:
    """Sum or broadcast a gradient to the shape of `layout`, and cast it to its dtype."""
    shape, dtype = g.shape, g.dtype
    if dtype.kind == "c" != layout.dtype.kind:
        return _fitted(arithmetic.real(g), layout)
    if shape != layout.shape:
        axes, is_kept, key = _spread_axes(shape, layout.shape)
        if axes:
            g = reductions.sum(g, axes, keepdims=is_kept)
            g = g if key is None else g[key]
        if not axes or g.shape != layout.shape:
            return converted(
                g, layout if layout.is_dense else layout_like(layout, layout.dtype, "K")
            )
    return g if dtype == layout.dtype else astype(g, layout.dtype)


@composite
def _by_rule(g: Any, rule: Callable[..., Any], saved: list[Any]) -> Any:
    return rule(g, *saved)


def _as_stored(g: NDArray, layout: Layout, offset: int, whole: Layout) -> NDArray:
    """Negate the gradient of a view of imaginary parts, because rules work with conjugates."""
    return -g if layout.dtype != whole.dtype and offset % 2 else g


class _Walk:
    """The nodes still to visit, latest first, with their gradients accumulated so far.

    Attributes:
        sums: For each node, the sum of the parts that have its shape.
        pieces: Its other parts, if there are any.
        results: For each waiting operation with several results, their gradients.
    """

    __slots__ = ("pieces", "queue", "results", "sums")

    def __init__(self) -> None:
        self.sums: dict[TapeNode, NDArray | None] = {}
        self.pieces: dict[TapeNode, Total] = {}
        self.results: dict[TapeNode, list[NDArray | None]] = {}
        self.queue: list[tuple[int, TapeNode]] = []

    def add(self, node: TapeNode, g: NDArray | None) -> None:
        if node not in self.sums:
            self.sums[node] = g
            heappush(self.queue, (-node.serial, node))
        elif g is not None:
            earlier = self.sums[node]
            self.sums[node] = g if earlier is None else arithmetic.add(earlier, g)

    def total(self, node: TapeNode) -> Total:
        if node not in self.pieces:
            self.pieces[node] = Total()
            self.add(node, None)
        return self.pieces[node]

    def applied(self, node: TapeNode, g: Any) -> None:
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
            layout = parent.layout
            if type(part) is NDArray:
                if part.shape != layout.shape or part.dtype is not layout.dtype:
                    part = _fitted(part, layout)
                self.add(parent, part)
            elif type(part) is Rows:
                layout = (
                    layout
                    if layout.is_dense
                    else dense(layout.dtype, layout.shape).on(layout.device)
                )
                self.total(parent).rows.append((layout, layout, part))

    def viewed(self, node: TapeNode, total: Total) -> None:
        whole, (layout, offset, _) = node.saved
        (parent,) = node.parents
        assert parent is not None
        is_whole = layout.nbytes == whole.nbytes and layout.dtype == whole.dtype and layout.is_dense
        if is_whole and total.rows:
            self.total(parent).rows += [(whole, layout, rows) for _, _, rows in total.rows]
            total.rows = []
            if total.shared is None and not total.windows:
                return
        g = _as_stored(total.value(), layout, offset, whole)
        if is_whole:
            self.add(parent, through(laid_out(g, layout), whole))
            return
        repeated = tuple(axis for axis in layout.order if not layout.strides[axis])
        if repeated and layout.size:
            g = reductions.sum(g, repeated, keepdims=True)
            layout = strided(layout.dtype, g.shape, layout.strides).on(layout.device)
        if layout.size == whole.size and layout.dtype == whole.dtype and layout.is_dense:
            self.add(parent, through(laid_out(g, layout), whole))
        else:
            self.total(parent).windows.append((whole, Window(layout, offset), g))

    def assigned(self, node: TapeNode, total: Total) -> None:
        (before, source), (layout, offset, _) = node.parents, node.saved
        is_whole = layout.nbytes == node.layout.nbytes
        g = laid_out(total.value(), node.layout) if is_whole else total.value(node.layout)
        window = g if layout is node.layout else through(g, layout, offset)
        if source is not None:
            part = _as_stored(window if is_whole else window.copy("K"), layout, offset, node.layout)
            self.add(source, _fitted(part, source.layout))
        if before is not None and not is_whole:
            write(window, 0, "gradient")
            earlier = self.total(before)
            earlier.owned = g if earlier.owned is None else earlier.owned + g

    def selected(self, node: TapeNode, g: NDArray) -> None:
        (parent,) = node.parents
        assert parent is not None
        if parent not in self.results:
            self.results[parent] = [None] * len(parent.saved[2][0])
            self.add(parent, None)
        self.results[parent][node.saved] = g


def backward(
    seeds: Iterable[tuple[TapeNode, NDArray]], is_last: bool = False
) -> dict[TapeNode, Total]:
    """Return the gradient, in the rules' convention, of each leaf node that the seeds reach.

    The arrays may be views, and may share memory with each other and with the seeds. If `is_last`,
    the walk releases saved values as it goes, so that the engine need not store them.
    """
    walk, found = _Walk(), {}
    sums, pieces, queue = walk.sums, walk.pieces, walk.queue
    for node, seed in seeds:
        walk.add(node, _fitted(conjugated(seed), node.layout))
    while queue:
        _, node = heappop(queue)
        g, kind = sums.pop(node), type(node)
        if kind is not TapeNode and not node.parents:
            raise GradientError("backward: the block that recorded this array has ended")
        if kind is Applied and node not in pieces:
            walk.applied(node, walk.results.pop(node) if g is None else g)
        else:
            total = pieces.pop(node) if node in pieces else Total()
            total.shared = g
            if kind is TapeNode:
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
