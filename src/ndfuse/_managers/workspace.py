"""Workspaces: managers that own every array created in their block.

Each entry into a block is a cycle with its own account, so one workspace can be open in several
threads, or nested in itself. The hook that collects new arrays is installed only while some cycle
is open.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Self

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.threads import lock
from ndfuse._core import handle, ownership
from ndfuse._core.ownership import Account, is_outside
from ndfuse._managers.manager import NDManager


class _Cycle(Account):
    is_cycle = True
    was_outside = False


# This context's cycles, innermost first. A task that outlives a block still lists the ended cycle.
_entered: ContextVar[tuple[_Cycle, ...]] = ContextVar("ndfuse.cycles", default=())
_running: list[_Cycle] = []


def _take_newborn(x: NDArray) -> None:
    if not is_outside.get():
        for cycle in _entered.get():
            if cycle.is_open:
                return cycle.take(x)


class Workspace(NDManager):
    """A manager that owns every array made in its `with` block, and closes them when that ends.

    The block can be entered repeatedly, and large arrays then reuse the previous cycle's buffers.
    It applies to the thread or task that entered it. If workspaces are nested, the innermost one
    owns the array.

    >>> workspace, total = nd.Workspace(max_bytes=1 << 20), nd.zeros(3)
    >>> for step in range(4):
    ...     with workspace:
    ...         total += nd.arange(3.0) * step
    >>> total.tolist(), workspace.live_bytes
    ([0.0, 6.0, 12.0], 0)
    """

    @staticmethod
    def outside() -> AbstractContextManager[None]:
        """Return a context in which new arrays join no workspace.

        >>> with nd.Workspace() as workspace:
        ...     x = nd.ones(2)
        ...     with workspace.outside():
        ...         kept = x * 2
        >>> kept.tolist()
        [2.0, 2.0]
        """
        return ownership.outside()

    def _innermost(self, cycles: tuple[_Cycle, ...]) -> _Cycle | None:
        return next((c for c in cycles if c.manager is self and not c.was_closed), None)

    def _current_account(self) -> Account:
        return self._innermost(_entered.get()) or self._account

    def __enter__(self) -> Self:
        with lock:
            super().__enter__()
            cycle = _Cycle(self, self._account)
            if not _running:
                handle.births.append(_take_newborn)
            _running.append(cycle)
        cycle.was_outside = is_outside.get()
        is_outside.set(False)
        _entered.set((cycle, *_entered.get()))
        return self

    def __exit__(self, *exception: object) -> None:
        with lock:
            # A generator can finish in a different context from the one it started in.
            cycle = self._innermost((*_entered.get(), *reversed(_running)))
            if cycle is None:
                return
            _running.remove(cycle)
            if not _running:
                handle.births.remove(_take_newborn)
            cycle.close()
        if cycle in _entered.get():
            is_outside.set(cycle.was_outside)
        _entered.set(tuple(other for other in _entered.get() if not other.was_closed))
