"""Steps: an operation fixed to the forms of its operands. They are all that the engine sees.

A step holds no data and no scalar's value, so it is shared by every call with those forms, and a
graph's steps identify its plan.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data, DType, int64
from ndfuse._basics.form import Form
from ndfuse._ir.functions import Reducer, describe
from ndfuse._ir.scalar import Lowering


class Step:
    """`words` gives the dtype in which each of a value's constants reaches a kernel."""

    __slots__ = ("cost", "form", "name", "weight", "words")

    def __init__(self, name: str, form: Form, cost: int = 0, words: tuple[DType, ...] = ()) -> None:
        self.name = name
        self.form = form
        self.cost = cost
        self.words = words
        is_small = form.size < tuning.DEFER_FROM
        self.weight = cost // tuning.COST_PER_WEIGHT + (tuning.SMALL_NODE_WEIGHT if is_small else 1)


class Leaf(Step):
    """Data that is in memory."""

    __slots__ = ()

    def __init__(self, form: Form) -> None:
        super().__init__("array", form)
        self.weight = 1 + form.nbytes // tuning.BYTES_PER_WEIGHT


class Map(Step):
    """Apply `function` to each element of the broadcast arguments, once cast to `dtypes`.

    `constants` has an item for each argument: None for an operand, else the constant's word. An
    integer constant must lie within `limits`.
    """

    __slots__ = ("constants", "dtypes", "function", "limits", "reference")

    def __init__(
        self,
        name: str,
        form: Form,
        function: Lowering,
        reference: Callable[..., Any],
        dtypes: tuple[DType, ...],
        constants: tuple[DType | None, ...],
        limits: range = range(0),
    ) -> None:
        words = tuple(word for word in constants if word is not None)
        super().__init__(name, form, describe(function, dtypes)[1], words)
        self.function = function
        self.reference = reference
        self.dtypes = dtypes
        self.constants = constants
        self.limits = limits


class Reduce(Step):
    """Fold `axes` of the operand, once cast to `dtype`. Positions count those axes in C order."""

    __slots__ = ("axes", "dtype", "reducer", "reference")

    def __init__(
        self,
        name: str,
        form: Form,
        axes: tuple[int, ...],
        dtype: DType,
        reducer: Reducer,
        reference: Callable[[Data], Any],
    ) -> None:
        super().__init__(name, form, 2 * len(reducer.dtypes))
        self.axes = axes
        self.dtype = dtype
        self.reducer = reducer
        self.reference = reference


class View(Step):
    """Read the operand's memory through `form`, from element `offset`.

    A view of data that is in memory has no offset here. It has one constant, the offset in bytes,
    so that a loop over rows needs only one plan.
    """

    __slots__ = ("offset",)

    def __init__(self, form: Form, offset: int | None) -> None:
        super().__init__("view", form, words=(int64,) if offset is None else ())
        self.offset = offset


class Count(Step):
    """The int64 numbers 0, 1, 2, ... in the order of the form's memory."""

    __slots__ = ()


class Gather(Step):
    """Read the first operand's memory through `window`, each element moved by the second operand.

    The second holds int64 offsets that whoever made the step has checked, and is broadcast.
    """

    __slots__ = ("window",)

    def __init__(self, form: Form, window: Form) -> None:
        super().__init__("gather", form, tuning.MEMORY_COST)
        self.window = window


leaf_step = lru_cache(tuning.FORM_CACHE_ENTRIES)(Leaf)
view_step = lru_cache(tuning.FORM_CACHE_ENTRIES)(View)
count_step = lru_cache(tuning.FORM_CACHE_ENTRIES)(Count)
gather_step = lru_cache(tuning.FORM_CACHE_ENTRIES)(Gather)
