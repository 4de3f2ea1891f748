"""The one decision that every operation needs: run now, record for later, or trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from ndfuse._basics.config import settings
from ndfuse._basics.layout import Layout
from ndfuse._basics.quiet import error_state, quiet_states, wants_errors
from ndfuse._basics.watch import tracing
from ndfuse._core import handle
from ndfuse._core.contents import is_pending
from ndfuse._core.handle import is_on_gpu

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

Action: TypeAlias = Literal["run", "record", "trace"]


def choose(work: int, operands: Sequence[Any] = (), is_costly: bool = False) -> Action:
    """Decide what to do with an operation. Operands other than arrays are ignored.

    Args:
        work: Its size, as the number of elements that NumPy could add in the same time.
        is_costly: It is elementwise, and either costly itself or the latest of a long chain.

    Returns:
        "trace" if it depends on the inputs of a function that `nd.jit` is tracing, so that even a
        library call has to become a step. "record" if it is large, is on a GPU, or can join pending
        work. "run" otherwise, and whenever `numpy.errstate` asks for errors: kernels raise none.

    `settings.direct_below` is a precomputed threshold that gives the same answer, for plain arrays
    in memory.
    """
    is_traced = settings.is_watched and tracing.get() is not None
    if is_traced or settings.uses_gpu:
        for x in operands:
            if type(x) is handle.Array and x.size:
                if is_traced and (is_on_gpu(x) or is_pending(x)):
                    return "trace"
                if is_on_gpu(x):
                    return "run" if wants_errors() else "record"
    if work < (settings.chain_from if is_costly else settings.record_from):
        for x in operands:
            if type(x) is handle.Array and x._data is None and is_pending(x):
                break
        else:
            return "run"
        if settings.mode == "eager":
            return "run"
    return "record" if error_state() in quiet_states or not wants_errors() else "run"


def defers(layout: Layout, *sources: NDArray) -> bool:
    """Whether to defer making an array of this layout out of `sources`."""
    if not layout.is_on_gpu and choose(layout.size, sources) == "run":
        return False
    return layout.size > 0


def must_defer(*operands: Any) -> bool:
    """Whether NumPy cannot be given these operands: they are on a GPU, or are being traced."""
    if settings.uses_gpu and any(type(x) is handle.Array and is_on_gpu(x) for x in operands):
        return True
    return settings.is_watched and choose(0, operands) == "trace"
