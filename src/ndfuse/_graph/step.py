"""Steps: operations specialised to their operands' layouts. The compiler sees nothing else.

A step holds no data and no scalar's value, so it is shared by every call with those layouts, and a
graph's steps identify its plan.
"""

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data, DType, int64, parts_of
from ndfuse._basics.layout import Layout, Shape, dense
from ndfuse._graph.contraction import Contraction, Slide, contracted, matrix_loops
from ndfuse._ir.functions import Reducer, ScalarFunction, describe
from ndfuse._ir.scalar import Lowering


class Step:
    """An operation specialised to the layouts of its operands.

    `constant_dtypes` gives the dtype in which each of a value's constants is passed to a kernel.

    `is_quick_alone` means that, with nothing to fuse it with, NumPy is faster than a kernel launch.
    """

    __slots__ = (
        "_repeated",
        "constant_dtypes",
        "cost",
        "is_quick_alone",
        "layout",
        "name",
        "weight",
    )

    _defining: tuple[str, ...] = ()
    _repeated: "Step | None"

    def __init__(
        self, name: str, layout: Layout, cost: int = 0, constant_dtypes: tuple[DType, ...] = ()
    ) -> None:
        self.name = name
        self.layout = layout
        self.cost = cost
        self.constant_dtypes = constant_dtypes
        self.is_quick_alone = False
        self._repeated = None
        is_small = layout.size < tuning.CHAIN_FROM
        self.weight = cost // tuning.COST_PER_WEIGHT + (tuning.SMALL_NODE_WEIGHT if is_small else 1)

    def repeated(self) -> "Step":
        """Return a copy of this step that marks a value as computed once already but not stored."""
        if self._repeated is None:
            twin = copy(self)
            self._repeated = twin._repeated = twin
        return self._repeated

    def signature(self) -> Hashable:
        """Return all that a kernel depends on, other than layouts."""
        return type(self), self.name, self.is_repeated, *map(self.__getattribute__, self._defining)

    def resized(self, layout: Layout) -> "Step":
        """Return a copy of this step with another result layout, for use in planning only."""
        twin = copy(self)
        twin.layout = layout
        twin._repeated = twin if self.is_repeated else None
        return twin

    @property
    def is_repeated(self) -> bool:
        return self._repeated is self


class Leaf(Step):
    """Data that is in memory."""

    __slots__ = ()

    def __init__(self, layout: Layout) -> None:
        super().__init__("array", layout)
        self.weight = 1


class Placeholder(Leaf):
    """An input of a function that is being traced. It has no data, and cannot be evaluated."""

    __slots__ = ()


class Map(Step):
    """Apply `function` to each element of the broadcast arguments, once cast to `dtypes`.

    `constants` has an item for each argument: None for an array operand, or else the dtype in which
    the constant is passed. An integer constant must lie within `limits`. `is_exact` means that the
    NumPy reference gives the same bits as a kernel. `function` takes and gives a complex number as
    its two parts.
    """

    __slots__ = ("constants", "dtypes", "function", "is_exact", "limits", "reference")
    _defining = ("function", "dtypes", "constants")

    def __init__(
        self,
        name: str,
        layout: Layout,
        function: ScalarFunction,
        reference: Callable[..., Any],
        dtypes: tuple[DType, ...],
        constants: tuple[DType | None, ...],
    ) -> None:
        constant_dtypes = tuple(
            constant_dtype for constant_dtype in constants if constant_dtype is not None
        )
        super().__init__(name, layout, describe(function, parts_of(*dtypes))[1], constant_dtypes)
        self.function = function
        self.reference = reference
        self.dtypes = dtypes
        self.constants = constants
        self.limits = range(0)
        self.is_exact = False

    def laid_out(self, layout: Layout) -> "Map":
        """Return the same operation for another result layout, in a third of `__init__`'s time."""
        step = object.__new__(Map)
        Step.__init__(step, self.name, layout, self.cost, self.constant_dtypes)
        step.function, step.reference, step.dtypes = self.function, self.reference, self.dtypes
        step.constants, step.limits, step.is_exact = self.constants, self.limits, self.is_exact
        return step


class Reduce(Step):
    """Reduce the operand, cast to `dtype`, over `axes`. Positions count those axes in C order."""

    __slots__ = ("axes", "dtype", "reducer", "reference")
    _defining = ("axes", "dtype", "reducer")

    def __init__(
        self,
        name: str,
        layout: Layout,
        axes: tuple[int, ...],
        dtype: DType,
        reducer: Reducer,
        reference: Callable[[Data], Any],
    ) -> None:
        super().__init__(name, layout, 2 * len(reducer.dtypes))
        self.axes = axes
        self.dtype = dtype
        self.reducer = reducer
        self.reference = reference


class Scan(Step):
    """Give `function(previous, element)` at each element along `axis`, strictly in order."""

    __slots__ = ("axis", "function", "identity", "reference")
    _defining = ("axis", "function", "identity")

    def __init__(
        self,
        name: str,
        layout: Layout,
        axis: int,
        function: Lowering,
        identity: float,
        reference: Callable[[Data], Any],
    ) -> None:
        super().__init__(name, layout, tuning.SCAN_COST)
        self.axis = axis
        self.function = function
        self.identity = identity
        self.reference = reference


class View(Step):
    """Read the operand's memory through `layout`, from element `offset`.

    A view of data that is in memory has `offset` None. Its offset in bytes is a run-time constant
    instead, so that a loop over rows needs only one plan.
    """

    __slots__ = _defining = ("offset",)

    def __init__(self, layout: Layout, offset: int | None) -> None:
        super().__init__("view", layout, constant_dtypes=(int64,) if offset is None else ())
        self.offset = offset


class Count(Step):
    """The int64 numbers 0, 1, 2, ... in the order of the layout's memory."""

    __slots__ = ()


class Gather(Step):
    """Read the first operand's memory through `window`, at offsets given by the second operand.

    The offsets are int64 and are broadcast. Whoever creates the step must have bounds-checked them.
    """

    __slots__ = _defining = ("strides",)

    def __init__(self, layout: Layout, window: Layout) -> None:
        super().__init__("gather", layout, tuning.MEMORY_COST)
        self.strides = window.strides


class Roll(Step):
    """Move the operand's elements along each axis by its shift, wrapping round."""

    __slots__ = _defining = ("shifts",)

    def __init__(self, layout: Layout, shifts: Shape) -> None:
        super().__init__("roll", layout, tuning.MEMORY_COST)
        self.shifts = shifts


class Stack(Step):
    """Take each slice along `axis` from another operand, which may lack that axis."""

    __slots__ = _defining = ("axis",)

    def __init__(self, layout: Layout, axis: int) -> None:
        super().__init__("stack", layout)
        self.axis = axis


class Patch(Step):
    """Store operands, cast and broadcast, in `places`: each is a layout and offset in the result.

    With `has_base`, one more operand comes first, and gives every element that is not stored.
    Without it, the places fill the result and do not overlap.
    """

    __slots__ = ("has_base", "places")

    def __init__(
        self, layout: Layout, places: tuple[tuple[Layout, int], ...], has_base: bool
    ) -> None:
        super().__init__("assign", layout)
        self.places = places
        self.has_base = has_base
        self.weight += len(places)


class LibraryCall(Step):
    """Call `function(*operands)` on NumPy data. It returns arrays with the layouts `results`.

    Only traced functions defer such calls. The call's own value holds no data: each result is a
    `Part`.
    """

    __slots__ = ("function", "results")

    def __init__(
        self, name: str, function: Callable[..., Sequence[Any]], results: tuple[Layout, ...]
    ) -> None:
        super().__init__(name, dense(int64, ()).on(results[0].device))
        self.function = function
        self.results = results


class NativeCall(LibraryCall):
    """A call that a back end may make without Python.

    Unlike other calls, it holds its one result itself, with no `Part`, and is deferred outside
    traces too.
    """

    __slots__ = ()

    def __init__(self, name: str, layout: Layout, reference: Callable[..., Data]) -> None:
        Step.__init__(self, name, layout)
        self.function = lambda *operands: [reference(*operands)]
        self.results = (layout,)


class Product(NativeCall):
    """Sums of products of two float arrays' elements, over a nest of `loops`."""

    __slots__ = ("loops",)

    def __init__(self, name: str, layout: Layout, loops: Contraction) -> None:
        super().__init__(name, layout, partial(contracted, loops, layout))
        self.loops = loops


class MatrixProduct(Product):
    """A product of (stacks of) matrices, which BLAS can do too."""

    __slots__ = ()

    def __init__(self, layout: Layout, depth: int) -> None:
        super().__init__("matmul", layout, matrix_loops(layout.shape, depth))
        self.function = lambda a, b: [a @ b]


class Depthwise(Product):
    """A convolution of each channel alone, which reads zeros outside the image.

    The loops are over the padded image. `slides` has the way down it and the way along a row.
    """

    __slots__ = ("slides",)

    def __init__(self, layout: Layout, loops: Contraction, slides: Sequence[Slide]) -> None:
        super().__init__("convolution", layout, loops)
        margins = [(0, 0), (0, 0), *(s.margins for s in slides)]
        self.function = lambda a, b: [contracted(loops, layout, np.pad(a, margins), b)]
        self.slides = (Slide(1, 1, 1, 1, 1, 0), *slides)[-2:]


class Attention(NativeCall):
    """`softmax(scale * query @ key.mT + mask) @ value`. The mask, a fourth operand, is optional.

    If `is_causal`, query `n` sees only the keys up to `n`.
    """

    __slots__ = ("is_causal", "scale")

    def __init__(
        self, layout: Layout, scale: float, is_causal: bool, reference: Callable[..., Data]
    ) -> None:
        super().__init__("attention", layout, reference)
        self.scale = scale
        self.is_causal = is_causal


class Part(Step):
    """One result of a call."""

    __slots__ = ("number",)

    def __init__(self, call: LibraryCall, number: int) -> None:
        super().__init__(call.name, call.results[number])
        self.number = number


product_step = lru_cache(tuning.LAYOUT_CACHE_ENTRIES)(Product)
matrix_product_step = lru_cache(tuning.LAYOUT_CACHE_ENTRIES)(MatrixProduct)
patch_step = lru_cache(tuning.LAYOUT_CACHE_ENTRIES)(Patch)
leaf_step = lru_cache(tuning.LAYOUT_CACHE_ENTRIES)(Leaf)
view_step = lru_cache(tuning.LAYOUT_CACHE_ENTRIES)(View)
count_step = lru_cache(tuning.LAYOUT_CACHE_ENTRIES)(Count)
roll_step = lru_cache(tuning.LAYOUT_CACHE_ENTRIES)(Roll)
stack_step = lru_cache(tuning.LAYOUT_CACHE_ENTRIES)(Stack)
gather_step = lru_cache(tuning.LAYOUT_CACHE_ENTRIES)(Gather)
