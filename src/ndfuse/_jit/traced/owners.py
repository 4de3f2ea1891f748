"""Which manager each result of a replay joins.

A trace follows the usual rule, so it sees which input a result takes its manager from. That holds
in every replay in which the same inputs have managers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ndfuse._array.ndarray import NDArray
from ndfuse._core.handle import is_plain, storage_of
from ndfuse._core.ownership import Account, claim_of, disowned
from ndfuse._core.storage import Storage
from ndfuse._jit.evaluation.guards import Guards, Reading


def _joining(x: NDArray, leader: Storage) -> NDArray:
    """An open workspace comes first, and has taken the array already."""
    if is_plain(x) and leader.manager is not None:
        leader.manager.take(x)
    return x


def _account_of(storage: Storage) -> Account | None:
    return getattr(storage.manager, "account", None)


class Owners:
    """Maps each account of a trace to the expression of a storage that is in it in a replay."""

    def __init__(self, guards: Guards, detached: set[Storage]) -> None:
        self._guards, self._detached = guards, detached
        self._leaders: dict[Account, str] = {}

    def add_stand_in(self, array: NDArray, reading: Reading) -> None:
        """A managed array's stand-in gets an account of its own, which counts against no cap."""
        claim, constant = claim_of(reading.value), self._guards.constant
        self._guards.require(f"{constant(is_plain)}({reading}) is {claim is None}")
        if claim:
            (account := Account(claim.account.manager, None)).take(array, is_result=False)
            self._leaders[account] = f"{constant(storage_of)}(v[{reading.number}])"

    def add_captured(self, storages: Iterable[Storage]) -> None:
        for storage in storages:
            text = self._guards.constant(storage)
            if (account := _account_of(storage)) is None:
                self._guards.require(f"{text}.is_plain")
                continue
            leader = self._leaders.setdefault(account, text)
            self._guards.require(f"not {text}.closed and {text}.manager is not None")
            self._guards.require(f"{text}.manager.account is {leader}.manager.account")

    def placed(self, x: NDArray, text: str, call: Callable[..., str]) -> str | None:
        """Extend a new array's expression to give it its manager. None if no input has that."""
        if (account := _account_of(storage := storage_of(x))) is None:
            return call(disowned, text) if storage in self._detached else text
        return call(_joining, text, self._leaders[account]) if account in self._leaders else None
