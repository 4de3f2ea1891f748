"""DJL-style gradients: attach one to each parameter, record a block, and call `backward`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import Token
from typing import Self
from weakref import ref

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._autograd.backward import backward, conjugated
from ndfuse._autograd.totals import Total, laid_out
from ndfuse._basics.dtypes import int64
from ndfuse._basics.errors import GradientError, TracingError
from ndfuse._basics.sizes import is_large
from ndfuse._basics.watch import collecting, is_tracing, set_watching
from ndfuse._core.calls import from_data
from ndfuse._core.contents import pending_value
from ndfuse._core.convert import Operand, as_array, as_array_beside, small_on
from ndfuse._core.handle import storage_of
from ndfuse._core.ownership import outside
from ndfuse._core.storage import Storage, layout_of_storage
from ndfuse._core.tape import (
    Rows,
    TapeNode,
    VariableTape,
    forget,
    has_gradient,
    nodes_of,
)
from ndfuse._core.views import through
from ndfuse._core.write import write
from ndfuse._ops.attaching import RowGradient
from ndfuse._ops.indexing.gradients import merged_rows
from ndfuse._ops.manipulation.joining import concat
from ndfuse._ops.searching.nonzeros import flatnonzero
from ndfuse._runtime.force import force_all


@contextmanager
def paused(updated: Iterable[NDArray] = ()) -> Iterator[None]:
    """Pause recording by the open collector, if there is one, for this block.

    The `updated` arrays count as used, so that the next `backward` leaves no stale gradient.
    """
    tape = collecting.get()
    if tape is None or not tape.is_active:
        yield
        return
    storages = {storage_of(x): None for x in updated if has_gradient(x)}
    tape.used |= storages
    tape.unapplied.difference_update(storages)
    tape.is_active = False
    try:
        set_watching(tape, False)
        yield
    finally:
        set_watching(tape, True)
        tape.is_active = True


class GradientCollector:
    """Records the operations in its `with` block on arrays that have a gradient attached.

    >>> x = nd.asarray([1.0, 3.0])
    >>> x.attach_gradient()
    >>> with nd.GradientCollector() as collector:
    ...     collector.backward((x * x).sum())
    >>> x.gradient.tolist()
    [2.0, 6.0]
    """

    def __init__(self) -> None:
        self._tape: VariableTape | None = None
        self._roots: list[ref[TapeNode]] = []
        self._token: Token[VariableTape | None]

    def __enter__(self) -> Self:
        if self._tape or collecting.get():
            raise GradientError("GradientCollector: one is open already; nest nd.grad instead")
        self._tape = VariableTape()
        self._tape.is_active = True
        self._token = collecting.set(self._tape)
        set_watching(self._tape, True)
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._tape is not None
        set_watching(self._tape, False)
        collecting.reset(self._token)
        self._tape.is_active = False
        self._tape.restart()
        forget(root() for root in self._roots)
        self._tape, self._roots = None, []

    def backward(
        self, target: NDArray, gradient: Operand | None = None, *, accumulate: bool = False
    ) -> None:
        """Set the `gradient` of every array that has one attached and that `target` depends on.

        Other such arrays that the block has used get zero, except that a gradient from an earlier
        `backward` in the block is kept until its array has been updated.

        Args:
            target: What to differentiate. If it has several elements, their sum is used.
            gradient: Weights for those elements.
            accumulate: Add to the gradients, in place of overwriting them.
        """
        tape = self._tape
        if tape is None:
            raise GradientError("backward: call it inside the collector's `with` block")
        target = as_array(target, "backward")
        node = nodes_of(target).get(tape)
        if not (tape.used or tape.has_run):
            raise GradientError(
                "backward: needs a result computed in this block from an array with a gradient "
                "attached, and the block has used none; call x.attach_gradient() first"
            )
        if node is None and any(type(other) is VariableTape for other in storage_of(target).nodes):
            raise GradientError(
                "backward: needs a result computed in this block, got one from another block"
            )
        if target.dtype.kind in "biuc":
            raise TypeError(f"backward: needs a real floating-point target, got {target.dtype}")
        seed = small_on(target.device, np.array(1, target.dtype))
        if gradient is not None:
            seed = as_array_beside(target, gradient, "backward")
        if seed.shape not in ((), target.shape):
            raise ValueError(
                f"backward: needs a gradient of shape {target.shape}, got {seed.shape}"
            )
        with paused():
            # A target that is not on the tape is piecewise constant in the arrays just used, so
            # their gradients are zero.
            kept = tape.unapplied if node or accumulate else set()
            parts: dict[Storage, list[Total]] = {x: [] for x in tape.used if x not in kept}
            for source, total in backward([(node, seed)] if node else []).items():
                if (storage := source.saved()) is not None:
                    parts.setdefault(storage, []).append(total)
            _deliver(parts, accumulate)
        self._roots = [root for root in self._roots if root()] + ([ref(node)] if node else [])
        tape.unapplied.update(storage for storage, totals in parts.items() if totals)
        tape.used, tape.has_run = {}, True


def _deliver(parts: dict[Storage, list[Total]], accumulate: bool) -> None:
    sums: list[tuple[NDArray, NDArray | int]] = []
    for storage, totals in parts.items():
        gradient = storage.gradient
        if type(gradient) is RowGradient:
            _deliver_rows(storage, totals, accumulate)
        elif gradient is not None and (totals or not accumulate):
            terms = [gradient] * accumulate + [conjugated(total.value()) for total in totals]
            sums.append((gradient, sum(terms[1:], terms[0]) if terms else 0))
    # Writing a small gradient evaluates it. Evaluate them together, so that they share common work.
    small = (g for _, g in sums if isinstance(g, NDArray) and not is_large(g.size))
    if not is_tracing():
        force_all(list(filter(None, map(pending_value, small))))
    for gradient, g in sums:
        write(gradient, g, "backward")


def _deliver_rows(storage: Storage, totals: list[Total], accumulate: bool) -> None:
    if is_tracing():
        raise TracingError("computes a row-sparse gradient, whose size differs from call to call")
    gradient: RowGradient = storage.gradient
    layout = gradient.layout
    parts = [Rows(gradient.rows, conjugated(gradient.values))] * accumulate
    for total in totals:
        found = total.as_rows(layout)
        if found is None:
            g = through(laid_out(total.value(), layout_of_storage(storage)), layout)
            rows = flatnonzero(g.any(tuple(range(1, g.ndim))))
            found = [Rows(rows, g[rows])]
        parts += found
    with outside():
        if not parts:
            storage.gradient = RowGradient(layout)
            return
        indices = _joined([part.indices.astype(int64).reshape(-1) for part in parts])
        values = _joined([x.reshape(rows.size, *layout.shape[1:]) for rows, x in parts])
        gradient.rows, values = from_data("backward", merged_rows, indices, values, layout.shape)
        gradient.values = conjugated(values)


def _joined(pieces: list[NDArray]) -> NDArray:
    return pieces[0] if len(pieces) == 1 else concat(pieces)
