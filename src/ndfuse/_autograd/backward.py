"""The backward walk. It is made of ordinary operations, so it fuses and can be differentiated.

Broadcasting, casts, views and writes are undone here, once, for every rule.
"""

from __future__ import annotations

from collections.abc import Iterable
from heapq import heappop, heappush
from typing import Any

from ndfuse._array.creation import zeros
from ndfuse._array.ndarray import NDArray
from ndfuse._basics.errors import GradientError
from ndfuse._basics.form import Form, strided
from ndfuse._core.apply import converted
from ndfuse._core.handle import Window, form_of_array, storage_of, viewing
from ndfuse._core.tape import Applied, Assigned, Node, Selected, Viewed
from ndfuse._core.write import write
from ndfuse._ops import arithmetic, reductions, shaping
from ndfuse._ops.casting import astype


def _fitted(g: NDArray, form: Form) -> NDArray:
    """Sum or broadcast a gradient to the shape of what it is the gradient of, and cast it."""
    shape, wanted = g.shape, form.shape
    if shape != wanted:
        spare = len(shape) - len(wanted)
        axes = tuple(n for n, x in enumerate(shape) if n < spare or (wanted[n - spare] == 1 != x))
        if axes:
            is_kept = max(axes) >= spare
            g = reductions.sum(g, axes, keepdims=is_kept)
            g = g[(0,) * spare + (...,)] if is_kept and spare > 0 else g
        if g.shape != wanted:
            g = shaping.broadcast_to(g, wanted)
    if g.dtype == form.dtype:
        return g
    return astype(arithmetic.real(g) if form.dtype.kind != "c" == g.dtype.kind else g, form.dtype)


def _laid_out(g: NDArray, form: Form) -> NDArray:
    """Return a gradient that is the whole of a storage of this dense form."""
    is_ready = g._window is None and form_of_array(g) is form
    return g if is_ready else converted(g, form)


def _through(g: NDArray, form: Form, offset: int = 0) -> NDArray:
    return viewing(storage_of(g), Window(form, offset), None)


class _Total:
    """The gradient of one node, as its parts come in. `owned` may be written to."""

    __slots__ = ("owned", "parts", "shared", "windows")

    def __init__(self) -> None:
        self.shared: NDArray | None = None
        self.owned: NDArray | None = None
        self.windows: list[tuple[Form, Window, NDArray]] = []
        self.parts: dict[int, NDArray] = {}

    def add(self, g: NDArray) -> None:
        self.shared = g if self.shared is None else self.shared + g

    def value(self, whole: Form | None = None) -> NDArray:
        """Return the sum. Given a form, it is laid out so and may be written to."""
        g, owned = self.shared, self.owned
        if owned is not None:
            g = owned = owned if g is None else owned + g
        for form, window, part in self.windows:
            g = owned = _writable(g, owned, form)
            _accumulate(g, window.form, window.offset, part)
        if whole is not None:
            return _writable(g, owned, whole)
        assert g is not None
        return g


def _writable(g: NDArray | None, owned: NDArray | None, form: Form) -> NDArray:
    if g is None:
        return converted(zeros((), form.dtype), form)
    return _laid_out(g, form) if g is owned else converted(g, form)


def _accumulate(total: NDArray, form: Form, offset: int, g: NDArray) -> None:
    """Add `g` to a window. One that overlaps itself is taken a slice at a time."""
    if not form.repeats:
        window = _through(total, form, offset)
        write(window, window + g, "gradient", is_fresh=True)
        return
    axis = min(form.order, key=lambda axis: form.shape[axis])
    shape = (*form.shape[:axis], 1, *form.shape[axis + 1 :])
    for n in range(form.shape[axis]):
        part = g[(slice(None),) * axis + (slice(n, n + 1),)]
        thin = strided(form.dtype, shape, form.strides)
        _accumulate(total, thin, offset + n * form.strides[axis], part)


class _Walk:
    def __init__(self) -> None:
        self.totals: dict[Node, _Total] = {}
        self.queue: list[tuple[int, Node]] = []

    def total(self, node: Node) -> _Total:
        if node not in self.totals:
            self.totals[node] = _Total()
            heappush(self.queue, (-node.serial, node))
        return self.totals[node]

    def applied(self, node: Applied, total: _Total) -> None:
        name, derivative, saved = node.saved
        if derivative is None:
            raise GradientError(
                f"{name}: has no derivative; pass its arguments through nd.stop_gradient if it is "
                "meant as a constant, or give it one with nd.custom_gradient"
            )
        g: Any
        if total.parts:
            results = enumerate(saved[0])
            g = [
                total.parts[n] if n in total.parts else zeros(x.shape, x.dtype) for n, x in results
            ]
        else:
            g = total.value()
        for parent, rule in zip(node.parents, derivative, strict=False):
            if parent is not None:
                self.total(parent).add(_fitted(rule(g, *saved), parent.form))

    def viewed(self, node: Viewed, g: NDArray) -> None:
        whole, (form, offset, _) = node.saved
        (parent,) = node.parents
        assert parent is not None
        if spread := tuple(axis for axis in form.order if not form.strides[axis]):
            g = reductions.sum(g, spread, keepdims=True)
            form = strided(form.dtype, g.shape, form.strides)
        if form.size == whole.size and form.is_dense:
            self.total(parent).add(_through(_laid_out(g, form), whole))
        else:
            self.total(parent).windows.append((whole, Window(form, offset), g))

    def assigned(self, node: Assigned, total: _Total) -> None:
        (before, source), (form, offset, _) = node.parents, node.saved
        is_whole = form.size == node.form.size
        g = _laid_out(total.value(), node.form) if is_whole else total.value(node.form)
        window = g if form is node.form else _through(g, form, offset)
        if source is not None:
            self.total(source).add(_fitted(window if is_whole else window.copy("K"), source.form))
        if before is not None and not is_whole:
            write(window, 0, "gradient")
            earlier = self.total(before)
            earlier.owned = g if earlier.owned is None else earlier.owned + g


def backward(seeds: Iterable[tuple[Node, NDArray]]) -> dict[Node, NDArray]:
    """Return the gradient of each node without parents that the seeded nodes depend on.

    The arrays may be views, and may share memory with each other and with the seeds.
    """
    walk, found = _Walk(), {}
    for node, g in seeds:
        walk.total(node).add(_fitted(g, node.form))
    while walk.queue:
        _, node = heappop(walk.queue)
        total = walk.totals.pop(node)
        if type(node) is Node:
            found[node] = total.value()
        elif not node.parents:
            raise GradientError("backward: the block that recorded this array has ended")
        elif isinstance(node, Applied):
            walk.applied(node, total)
        elif isinstance(node, Viewed):
            walk.viewed(node, total.value())
        elif isinstance(node, Assigned):
            walk.assigned(node, total)
        else:
            assert isinstance(node, Selected) and node.parents[0] is not None
            walk.total(node.parents[0]).parts[node.saved] = total.value()
    return found
