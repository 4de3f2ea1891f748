"""What regions need of `NDArray`s. It loads on first use: a program on NumPy's has no need."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ndfuse._jit.ours.arrays import adopt, is_recorded, lent, number, view_of
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"{__name__}.arrays"), name))


__all__ = ["adopt", "array_class", "is_recorded", "lent", "number", "view_of"]


def array_class() -> Any:
    """Return `NDArray`, or None until it has been loaded, when there can be no instance."""
    return getattr(sys.modules.get("ndfuse._array.ndarray"), "NDArray", None)
