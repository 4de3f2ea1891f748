"""Who owns which memory: the accounting behind managers and workspaces.

A `Claim` ties one storage, weakly, to an `Account`. It is entered in that account and in all those
above it, so an account counts, caps and closes its whole tree without knowing its children.

A storage can die on any thread at any moment, so its death only queues its claim. Everything else
happens under the lock, which also keeps memory from being closed under a running kernel.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, cast
from weakref import ref

from ndfuse import pickling
from ndfuse._basics.config import settings
from ndfuse._basics.errors import ClosedArrayError
from ndfuse._basics.layout import Layout
from ndfuse._basics.threads import lock
from ndfuse._basics.watch import tracing
from ndfuse._core.handle import check_open, is_view, layout_of_array, storage_of
from ndfuse._core.scope import current_scope
from ndfuse._core.storage import Storage, layout_of_storage, over

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray
    from ndfuse._managers.manager import NDManager

# A claim prunes its dead views when its list exceeds twice the live count by this many.
_SPARE_HANDLES = 16

_expired: deque[Claim] = deque()
is_outside = ContextVar("ndfuse.is_outside", default=False)


@pickling.register
class ByteCapError(MemoryError):
    """A new array would take a manager past its `max_bytes`. No existing array has changed.

    Drop, close or detach arrays that are no longer needed, or raise the cap.
    """


@contextmanager
def outside() -> Iterator[None]:
    """Keep the arrays that are made in this block out of every workspace."""
    token = is_outside.set(True)
    try:
        yield
    finally:
        is_outside.reset(token)


class Claim(ref[Storage]):
    """The `manager` of an owned storage. `handles` are the arrays over it, oldest first."""

    __slots__ = ("account", "handles", "nbytes", "room")
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    handles: list[ref[NDArray]]
    account: Account
    nbytes: int
    room: int

    def take(self, x: NDArray, /) -> None:
        if x._storage.manager is self:
            self.note(x)
        elif not (self.account.is_cycle and is_outside.get()):
            self.account.take(x)

    def note(self, x: NDArray) -> None:
        with lock:
            self.handles.append(ref(x))
            if len(self.handles) > self.room:
                self.handles = [handle for handle in self.handles if handle() is not None]
                self.room = 2 * len(self.handles) + _SPARE_HANDLES

    def check_room(self) -> None:
        """Raise if the storage outlived the operation that made it and exceeds a byte cap."""
        if self() is not None and self in self.account.claims:
            self.account.admit(self.nbytes, held=self)

    def arrays(self) -> list[NDArray]:
        return [x for handle in self.handles if (x := handle()) is not None]

    def enter(self, account: Account) -> None:
        self.account = account
        for book in (account, *account.above):
            book.claims.add(self)
            book.nbytes += self.nbytes

    def strike(self) -> None:
        if self in self.account.claims:
            for book in (self.account, *self.account.above):
                book.claims.remove(self)
                book.nbytes -= self.nbytes


def settle() -> None:
    """Remove the claims whose storages have been freed."""
    with lock:
        while _expired:
            _expired.popleft().strike()


class Account:
    """The storages owned by a manager, or by one run of a workspace's block (`is_cycle`)."""

    is_cycle = False

    def __init__(self, manager: NDManager, parent: Account | None, cap: int | None = None) -> None:
        self.manager = manager
        self.above: tuple[Account, ...] = () if parent is None else (parent, *parent.above)
        self.cap = cap
        settings.needs_scopes |= cap is not None
        self.claims: set[Claim] = set()
        self.nbytes = 0
        self.was_closed = False

    def __str__(self) -> str:
        return f"{type(self.manager).__name__} {self.manager.name!r}"

    @property
    def is_open(self) -> bool:
        return not any(book.was_closed for book in (self, *self.above))

    def check_open(self) -> None:
        for book in (self, *self.above):
            if book.was_closed:
                raise ClosedArrayError(f"{self}: needs an open manager, but {book} was closed")

    def admit(self, nbytes: int, held: Claim | None = None) -> None:
        """Raise unless there is room for `nbytes`, which `held` may account for already."""
        self.check_open()
        settle()
        for book in (self, *self.above):
            used = book.nbytes - (held.nbytes if held and held in book.claims else 0)
            if book.cap is not None and used + nbytes > book.cap:
                raise ByteCapError(
                    f"{book}: needs {nbytes:,} bytes for an array, but holds {used:,} "
                    f"and has max_bytes={book.cap:,}"
                )

    def take(self, x: NDArray, *, is_result: bool = True) -> None:
        """Own an array that has no owner."""
        storage = storage_of(x)
        nbytes = 0 if storage.lender else layout_of_storage(storage).nbytes
        scope = current_scope.get() if is_result else None
        with lock:
            self.admit(nbytes) if scope is None else self.check_open()
            claim = Claim(storage, _expired.append)
            claim.handles, claim.nbytes, claim.room = [ref(x)], nbytes, _SPARE_HANDLES
            claim.enter(self)
            storage.set_manager(claim)
        if scope is not None:
            settle()
            scope.checks.append(claim.check_room)

    def attach(self, x: NDArray) -> None:
        """Take an array from its current owner, if any. On failure the owner is unchanged."""
        with lock:
            claim = claim_of(x)
            if claim is None:
                return self.take(x, is_result=False)
            self.admit(claim.nbytes, held=claim)
            claim.strike()
            claim.enter(self)
            claim.note(x)

    def close(self) -> None:
        with lock:
            self.was_closed = True
            for claim in self.claims.copy():
                owner = claim.account
                event = f"the block of {self} ended" if self.is_cycle else f"{self} was closed"
                if owner.manager is not self.manager:
                    event = f"{event}, and with it {owner}"
                cure = "; to keep an array, detach() it or attach() it to another manager first"
                claim.strike()
                if (storage := claim()) is not None:
                    _close(storage, claim.arrays(), f"was released when {event}{cure}")
            settle()


def claim_of(x: NDArray) -> Claim | None:
    return cast("Claim | None", x._storage.manager)


def _described(arrays: list[NDArray], layout: Layout) -> str:
    names = dict.fromkeys(repr(x.name) for x in arrays if x.name)
    return f"array {' or '.join(names)} ({layout})" if names else f"an unnamed array ({layout})"


def _close(storage: Storage, arrays: list[NDArray], fate: str) -> None:
    layout = layout_of_array(arrays[0]) if arrays else layout_of_storage(storage)
    storage.close(f"{_described(arrays, layout)} {fate}")
    for x in arrays:
        x._data = x._window = None


def attach(x: NDArray, manager: NDManager, /) -> None:
    """Hand the array, with all that shares its memory, to `manager`, which will close it.

    >>> outer = nd.NDManager()
    >>> with outer.new_sub_manager() as inner:
    ...     x = inner.ones(2) * 3
    ...     x.attach(outer)
    >>> x.tolist()
    [3.0, 3.0]
    """
    if not hasattr(manager, "_current_account"):
        raise TypeError(f"attach: needs an NDManager, got {type(manager).__name__}")
    manager._current_account().attach(x)


def detach(x: NDArray, /) -> None:
    """Take the array, with its views, from its manager. It then lives as long as it is referred to.

    >>> with nd.NDManager() as manager:
    ...     x = manager.ones(2)
    ...     x.detach()
    >>> x.tolist(), x.manager
    ([1.0, 1.0], None)
    """
    with lock:
        check_open(x)
        disown(x._storage)
    if trace := tracing.get():
        trace.detached.add(storage_of(x))


def disown(storage: Storage) -> None:
    """Take a storage out of its manager's account, if it is in one."""
    with lock:
        if (claim := cast("Claim | None", storage.manager)) is not None:
            claim.strike()
            storage.set_manager(None)


def disowned(x: NDArray) -> NDArray:
    """Return a new array, out of any account that took it as it was made."""
    if not x._storage.is_plain:
        disown(x._storage)
    return x


def close(x: NDArray, /) -> None:
    """Release the array's memory. Using it, or a view of it, then raises `ClosedArrayError`.

    Closing a view leaves the array that it came from open. Closing twice does nothing.

    >>> x = nd.ones(2)
    >>> x.close()
    >>> x.is_closed
    True
    """
    with lock:
        storage, claim = storage_of(x), claim_of(x)
        if storage.closed:
            x._data = x._window = None
            return
        arrays = claim.arrays() if claim else []
        fate = "was closed by close()" + (f" while {claim.account} owned it" if claim else "")
        # In `manager.arange(6).reshape(2, 3)` the base is gone, and the view stands in for it.
        is_heir = bool(arrays) and arrays[0] is x and x.nbytes == layout_of_storage(storage).nbytes
        if is_view(x) and not is_heir:
            if claim:
                claim.handles = [ref(other) for other in arrays if other is not x]
            tomb = over(None)
            tomb.close(f"{_described([x], layout_of_array(x))} {fate}")
            x._storage, x._data, x._window = tomb, None, None
        else:
            if claim:
                claim.strike()
            _close(storage, [x, *arrays], fate)


def with_owner_of(x: NDArray, result: NDArray) -> NDArray:
    """Return a new result, owned as if `x` had been its first operand."""
    claim, taken = claim_of(x), claim_of(result)
    if claim and not taken:
        claim.take(result)
    elif claim and taken and not (taken.account.is_cycle or is_outside.get()):
        claim.account.attach(result)
    return result
