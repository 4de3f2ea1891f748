"""Managers: optional owners that count, cap and close arrays, and never keep one alive."""

from __future__ import annotations

from itertools import count
from typing import NoReturn, Self

from numpy.typing import DTypeLike

from ndfuse._basics.config import settings
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import DType, as_dtype, float32, kind_of
from ndfuse._core.ownership import Account, settle
from ndfuse._core.scope import placed
from ndfuse._managers.making import CreationMethods
from ndfuse._managers.pool import byte_count

_numbers = count(1)


class NDManager(CreationMethods):
    """An owner of arrays and sub-managers, which it closes when its `with` block ends.

    It owns what its methods create, what is attached to it, and each result whose first managed
    operand it owns. It holds them weakly: an array that the program drops is freed as usual.

    Args:
        name: What error messages call it.
        dtype: The floating dtype of its creation methods. The default is the parent's, or float32.
        device: Where its creation methods put arrays. The default is the parent's, or else
            `nd.config().default_device`.
        max_bytes: A cap on `live_bytes`. An array that would pass it raises `ByteCapError`.
        parent: The manager that counts, caps and closes this one's arrays with its own.

    >>> with nd.NDManager("batch") as manager:
    ...     x = manager.ones((2, 3))
    ...     y = x * 2
    ...     manager.live_arrays, manager.live_bytes
    (2, 48)
    >>> y.is_closed
    True
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        dtype: DTypeLike | None = None,
        device: Device | None = None,
        max_bytes: int | None = None,
        parent: NDManager | None = None,
    ) -> None:
        kind = type(self).__name__
        if not isinstance(name, str | None):
            raise TypeError(f"{kind}: needs a string or None as its name, got {name!r}")
        if not isinstance(parent, NDManager | None):
            raise TypeError(f"{kind}: needs a manager or None as its parent, got {parent!r}")
        device = placed(device or (parent.device if parent else settings.default_device), kind)
        inherited = parent.dtype if parent else float32
        self._dtype = inherited if dtype is None else as_dtype(dtype, kind)
        if kind_of(self._dtype) != "f":
            raise TypeError(f"{kind}: needs a real floating dtype, got {self._dtype}")
        self._device = device
        self._name = f"#{next(_numbers)}" if name is None else name
        self._parent = parent
        cap = None if max_bytes is None else byte_count(max_bytes, kind, "max_bytes")
        self._account = Account(self, parent._current_account() if parent else None, cap)
        self._account.check_open()

    def _current_account(self) -> Account:
        return self._account

    def new_sub_manager(
        self,
        name: str | None = None,
        *,
        dtype: DTypeLike | None = None,
        device: Device | None = None,
        max_bytes: int | None = None,
    ) -> NDManager:
        """Return a manager under this one, which may close sooner.

        >>> with nd.NDManager() as model, model.new_sub_manager() as step:
        ...     x = step.ones(4)
        ...     model.live_bytes
        16
        """
        return NDManager(name, dtype=dtype, device=device, max_bytes=max_bytes, parent=self)

    @property
    def name(self) -> str:
        """What error messages call it."""
        return self._name

    @property
    def parent(self) -> NDManager | None:
        """The manager above this one."""
        return self._parent

    @property
    def dtype(self) -> DType:
        """The floating dtype of its creation methods."""
        return self._dtype

    @property
    def device(self) -> Device:
        """Where its creation methods put arrays."""
        return self._device

    @property
    def max_bytes(self) -> int | None:
        """The cap on `live_bytes`."""
        return self._account.cap

    @property
    def is_open(self) -> bool:
        """Whether neither it nor a manager above it has been closed."""
        return self._account.is_open

    @property
    def live_arrays(self) -> int:
        """How many arrays it and its sub-managers own. An array and its views count once."""
        settle()
        return len(self._account.claims)

    @property
    def live_bytes(self) -> int:
        """The size of those arrays, whether or not they have been computed yet."""
        settle()
        return self._account.nbytes

    def close(self) -> None:
        """Close its arrays and sub-managers, and refuse new ones. Closing twice does nothing.

        Memory is released at once, except what pending work or an export still needs.
        """
        self._account.close()

    def __enter__(self) -> Self:
        self._account.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self._account} cannot be copied or pickled, though its arrays can")

    def __repr__(self) -> str:
        state = f"{self.live_arrays} arrays, {self.live_bytes:,} bytes"
        return f"<{self._account}: {state if self.is_open else 'closed'}>"
