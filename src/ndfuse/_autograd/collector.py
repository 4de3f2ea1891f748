"""DJL's way to gradients: attach one to each parameter, record a block, and call `backward`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Token
from typing import Self
from weakref import ref

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._autograd.backward import backward
from ndfuse._basics.errors import GradientError
from ndfuse._basics.watch import add_watchers
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.handle import Storage
from ndfuse._core.tape import Node, VariableTape, collecting, forget, nodes_of
from ndfuse._core.write import write


@contextmanager
def paused() -> Iterator[None]:
    """Keep this block off the tape of the collector that is open, if one is."""
    tape = collecting.get()
    if tape is None or not tape.is_active:
        yield
        return
    tape.is_active = False
    add_watchers(-1)
    try:
        yield
    finally:
        add_watchers(1)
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
        self._roots: list[ref[Node]] = []
        self._token: Token[VariableTape | None]

    def __enter__(self) -> Self:
        if self._tape or collecting.get():
            raise GradientError("GradientCollector: one is open already; nest nd.grad instead")
        self._tape = VariableTape()
        self._tape.is_active = True
        self._token = collecting.set(self._tape)
        add_watchers(1)
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._tape is not None
        add_watchers(-1)
        collecting.reset(self._token)
        self._tape.is_active = False
        self._tape.restart()
        forget(root() for root in self._roots)
        self._tape, self._roots = None, []

    def backward(
        self, target: NDArray, gradient: Operand | None = None, *, accumulate: bool = False
    ) -> None:
        """Set the `gradient` of every array that has one attached and that the block has used.

        Args:
            target: What to differentiate. If it has several elements, their sum is meant.
            gradient: Weights for those elements.
            accumulate: Add to the gradients, in place of overwriting them.
        """
        tape = self._tape
        if tape is None:
            raise GradientError("backward: call it inside the collector's `with` block")
        target = as_array(target, "backward")
        node = nodes_of(target).get(tape)
        if not tape.used:
            raise GradientError(
                "backward: needs a result computed in this block from an array with a gradient "
                "attached, and the block has used none; call x.attach_gradient() first"
            )
        if target.dtype.kind in "biuc":
            raise TypeError(f"backward: needs a real floating-point target, got {target.dtype}")
        with paused():
            seed = as_array(np.ones((), target.dtype) if gradient is None else gradient, "backward")
            if seed.shape not in ((), target.shape):
                raise ValueError(
                    f"backward: needs a gradient of shape {target.shape}, got {seed.shape}"
                )
            found = backward([(node, seed)] if node else [])
            parts: dict[Storage, list[NDArray]] = {storage: [] for storage in tape.used}
            for source, g in found.items():
                parts[tape.sources[source]].append(g)
            for storage, gradients in parts.items():
                if storage.gradient is not None:
                    _deliver(storage.gradient, gradients, accumulate)
        self._roots = [root for root in self._roots if root()] + ([ref(node)] if node else [])
        tape.has_run = True


def _deliver(gradient: NDArray, parts: list[NDArray], accumulate: bool) -> None:
    if parts or not accumulate:
        terms = [gradient] * accumulate + parts
        write(gradient, sum(terms[1:], terms[0]) if terms else 0, "backward")
