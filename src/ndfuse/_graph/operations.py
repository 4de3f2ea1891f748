"""The kinds of primitive operation. One record holds all there is to know about an operation.

NumPy is the authority on a result's dtype and layout: a step is made by running the reference on
tiny stand-ins for the operands, so the deferred and the direct path cannot disagree.
"""

import operator
from collections.abc import Callable
from functools import lru_cache
from types import EllipsisType
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.axes import Axes, broadcast, listed_axes
from ndfuse._basics.device import one_device
from ndfuse._basics.dtypes import (
    Data,
    DType,
    complex64,
    complex128,
    float64,
    int64,
    is_half,
    kind_of,
    parts_of,
    uint64,
)
from ndfuse._basics.layout import Layout, dense, layout_of
from ndfuse._basics.quiet import quiet
from ndfuse._graph.step import Map, Reduce
from ndfuse._ir.functions import Reducer, converter, on_parts, rounded
from ndfuse._ir.maths.complexes import BY_UFUNC, Formula
from ndfuse._ir.reducers import for_each_part
from ndfuse._ir.scalar import Lowering
from ndfuse._ir.ufuncs import LOWERINGS, Kind, Signature, signature_of

# What is known of an argument: an array's layout, or a scalar's type.
Key: TypeAlias = Layout | type

# One derivative rule per argument: `_core/tape.py` says how they are written. An empty tuple means
# that the derivative is zero. An operation whose derivative is None raises an error if
# differentiated.
Derivative: TypeAlias = tuple[Callable[..., Any] | None, ...]
CONSTANT: Derivative = ()

# Stands for an operation's result, among the positions of its arguments.
RESULT = -1

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

_COMPLEX = frozenset((complex64, complex128))
_WEAK = (int, float, complex)

# These are exactly rounded, so NumPy and the kernels give identical results.
_EXACT = frozenset((
    np.add, np.subtract, np.multiply, np.divide, np.sqrt, np.square, np.negative, np.absolute,
    np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal,
    np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.where,
))  # fmt: skip

# Of those, these are so for complex numbers too, whether or not NumPy uses fused multiply-adds.
_EXACT_IF_COMPLEX = frozenset((np.add, np.subtract, np.negative, np.equal, np.not_equal, np.where))

# These take an instruction or two, and give equal results on NumPy and in kernels.
_LIGHT = _EXACT - {np.where} | {np.maximum, np.minimum}

# On NumPy's scalars, an operator takes a tenth of the time of its ufunc.
_OPERATORS: dict[Any, Callable[..., Any]] = {
    np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul,
    np.divide: operator.truediv, np.floor_divide: operator.floordiv, np.remainder: operator.mod,
    np.less: operator.lt, np.less_equal: operator.le, np.greater: operator.gt,
    np.greater_equal: operator.ge, np.equal: operator.eq, np.not_equal: operator.ne,
    np.bitwise_and: operator.and_, np.bitwise_or: operator.or_, np.bitwise_xor: operator.xor,
    np.left_shift: operator.lshift, np.right_shift: operator.rshift,
    np.negative: operator.neg, np.absolute: operator.abs, np.invert: operator.invert,
}  # fmt: skip

REGISTRY: "dict[str, Elementwise | Reduction]" = {}


def keeps(*positions: int | EllipsisType) -> Callable[[_Rule], _Rule]:
    """Say which arrays a derivative rule reads: `RESULT`, or arguments counted from 0.

    A `...` stands for all the arguments after the position before it.
    """
    bits = 0
    for position in positions:
        bits |= -1 << bits.bit_length() if position is ... else 1 << position + 1

    def mark(rule: _Rule) -> _Rule:
        rule.keeps = bits  # type: ignore[attr-defined]
        return rule

    return mark


def _constant_dtype(kind: Kind, dtype: DType) -> DType:
    """Return the dtype that carries a scalar to a kernel that needs it as `dtype`."""
    if np.dtype(kind).kind == "c":
        return complex128
    if dtype.kind == "c" or "f" in (kind_of(dtype), kind_of(np.dtype(kind))):
        return float64
    return uint64 if uint64 in (dtype, kind) else int64


def _limits(dtypes: list[DType]) -> range:
    ranges = [np.iinfo(dtype if dtype.kind in "iu" else int64) for dtype in dtypes]
    return range(
        max((x.min for x in ranges), default=0), min((x.max for x in ranges), default=0) + 1
    )


def _shrunk(keys: tuple[Key, ...]) -> list[Key]:
    return [key.shrunk if type(key) is Layout else key for key in keys]


def _kinds(keys: tuple[Key, ...]) -> tuple[Any, ...]:
    return tuple(
        key.dtype if isinstance(key, Layout) else key if key in _WEAK else np.dtype(key)
        for key in keys
    )


class Elementwise:
    """An operation on each element of its broadcast arguments.

    Args:
        reference: Computes it with NumPy.
        lowering: Computes one element in the kernel language, or is None if it always runs at once.
            The default is the entry of the reference, a ufunc, in `LOWERINGS`.
        signature: Gives the dtypes to cast the arguments to, or None where it must run at once.
            The default is the loop that the reference, a ufunc, would choose.
        like: A cheaper function whose results have the reference's dtype and layout.
        formula: The lowering for complex numbers. The default is the reference's entry in
            `BY_UFUNC`. With none, complex arguments run at once.

    Attributes:
        is_light: It is so cheap, and exact, that a few in a row are quicker on NumPy than fused.
        operator: Equivalent to the reference, but faster if its first argument is a NumPy object.
    """

    def __init__(
        self,
        name: str,
        reference: Callable[..., Any],
        lowering: Lowering | EllipsisType | None = ...,
        signature: Signature | None = None,
        *,
        like: Callable[..., Any] | None = None,
        formula: Formula | None = None,
        derivative: Derivative | None = None,
    ) -> None:
        ufunc = cast(np.ufunc, reference)
        self.name = name
        self.reference = reference
        self.like = like or reference
        self.formula = formula or BY_UFUNC.get(ufunc)
        self.is_light = reference in _LIGHT
        self.operator: Callable[..., Any] = _OPERATORS.get(reference, reference)
        self.derivative = derivative
        assert signature or isinstance(reference, np.ufunc), "only a ufunc has a default signature"
        self.lowering = LOWERINGS[ufunc] if isinstance(lowering, EllipsisType) else lowering
        self.signature = signature or signature_of(ufunc)
        self.step: Callable[..., Map | None] = lru_cache(tuning.STEP_CACHE_ENTRIES)(self._step)
        self._sample = lru_cache(tuning.STEP_CACHE_ENTRIES)(self._shrunk_result)
        self._shrunk_step = lru_cache(tuning.STEP_CACHE_ENTRIES)(self._any_size_step)
        REGISTRY.setdefault(name, self)

    def _shrunk_result(self, *keys: Key) -> Layout:
        samples = [key.miniature if isinstance(key, Layout) else key(1) for key in keys]
        try:
            return layout_of(np.asarray(quiet().run(self.like, *samples)))
        except TypeError:
            shown = ", ".join(getattr(kind, "__name__", str(kind)) for kind in _kinds(keys))
            raise TypeError(f"{self.name}: is not defined for arguments of dtype {shown}") from None

    def layout(self, *keys: Key) -> Layout:
        """Return the layout of the result."""
        return self._laid_out([key for key in keys if type(key) is Layout], _shrunk(keys))

    def _laid_out(self, layouts: list[Layout], shrunk: list[Key]) -> Layout:
        first = layouts[0]
        shape = first.shape
        for layout in layouts:
            if layout.shape != shape or layout.device is not first.device:
                one_device([layout.device for layout in layouts], self.name)
                shape = broadcast([layout.shape for layout in layouts], self.name)
                break
        small = self._sample(*shrunk)
        if small is first.shrunk and shape == first.shape:
            return first.packed
        return dense(small.dtype, shape, small.order).on(first.device)

    def _step(self, *keys: Key) -> Map | None:
        """Return the step for these arguments, or None if it has to run at once."""
        layouts, shrunk = [key for key in keys if type(key) is Layout], _shrunk(keys)
        layout, small = self._laid_out(layouts, shrunk), self._shrunk_step(*shrunk)
        if small is None:
            return None
        step = small.laid_out(layout)
        step.is_quick_alone = small.is_quick_alone and not layout.is_on_gpu
        for x in layouts:
            if x.nbytes >= tuning.QUICK_BYTES or (x.shape and x.shape != layout.shape):
                step.is_quick_alone = False
        return step

    def _any_size_step(self, *keys: Key) -> Map | None:
        """Work out the size-independent parts of a step from shrunk layouts."""
        layouts = [key for key in keys if isinstance(key, Layout)]
        kinds, layout = _kinds(keys), self._sample(*keys)
        is_real = _COMPLEX.isdisjoint((layout.dtype, *map(np.dtype, kinds)))
        if not (self.lowering and layout.size and (is_real or self.formula)):
            return None
        dtypes = self.signature(kinds, layout.dtype)
        if dtypes is None:
            return None
        arguments = list(zip(keys, kinds, dtypes, strict=True))
        constant_dtypes = tuple(
            None if type(key) is Layout else _constant_dtype(kind, to)
            for key, kind, to in arguments
        )
        if self.formula and not _COMPLEX.isdisjoint(dtypes):
            function = on_parts(self.formula, dtypes, layout.dtype)
        else:
            function = rounded(self.lowering, layout.dtype)
        step = Map(self.name, layout, function, self.reference, dtypes, constant_dtypes)
        step.limits = _limits([dtype for key, _, dtype in arguments if key is int])
        exact = _EXACT if is_real else _EXACT_IF_COMPLEX
        step.is_exact = self.reference in exact and not is_half(dtypes[-1])
        step.is_quick_alone = (
            step.cost <= tuning.QUICK_COST
            and isinstance(self.reference, np.ufunc)
            and all(x.dtype == dtypes[0] for x in layouts)
            and not is_half(dtypes[0])
            and (is_real or step.is_exact)
        )
        return step


class Reduction:
    """An operation that reduces one array over some axes.

    Args:
        reference: Computes it with NumPy, from the data, `axes`, `dtype` and `keepdims`.
        reducer: From the dtypes of the operand and the result, and the number of elements that each
            result combines, gives the dtype to cast the elements to, and the `Reducer`.
        has_identity: Whether reducing no elements has a result.
        is_by_parts: Whether a complex result is the reduction of each part. If not, complex
            numbers are reduced at once.
        stops_early: Whether NumPy stops at the first boolean that settles the result.
        derivative: Its rule gets the reference's arguments.
    """

    def __init__(
        self,
        name: str,
        reference: Callable[[Data, Any, DType | None, bool], Any],
        reducer: Callable[[DType, DType, int], tuple[DType, Reducer]],
        *,
        has_identity: bool = True,
        is_by_parts: bool = False,
        stops_early: bool = False,
        derivative: Derivative | None = None,
    ) -> None:
        self.name = name
        self.reference = reference
        self.reducer = reducer
        self.has_identity = has_identity
        self.is_by_parts = is_by_parts
        self.stops_early = stops_early
        self.derivative = derivative
        self.step = lru_cache(tuning.STEP_CACHE_ENTRIES)(self._step)
        self._sample = lru_cache(tuning.STEP_CACHE_ENTRIES)(self._shrunk_result)
        REGISTRY.setdefault(name, self)

    def _shrunk_result(
        self, operand: Layout, axes: tuple[int, ...], dtype: DType | None, keepdims: bool
    ) -> Layout:
        result = quiet().run(self.reference, operand.miniature, axes, dtype, keepdims)
        return layout_of(np.asarray(result))

    def _step(
        self, operand: Layout, axis: Axes, dtype: DType | None, keepdims: bool
    ) -> tuple[tuple[int, ...], Reduce | None]:
        """Return the axes in order, and the step, or None if it has to run at once."""
        axes = tuple(sorted(listed_axes(axis, len(operand.shape), self.name)))
        if axes != axis:
            return self.step(operand, axes, dtype, keepdims)
        if not self.has_identity and any(operand.shape[axis] == 0 for axis in axes):
            raise ValueError(
                f"{self.name}: needs at least one element along axes {axes}, "
                f"got shape {operand.shape}"
            )
        is_complex = (dtype or operand.dtype).kind == "c"
        if not (operand.size and (self.is_by_parts if is_complex else operand.dtype.kind != "c")):
            return axes, None

        def reference(data: Data) -> Any:
            return self.reference(data, axes, dtype, keepdims)

        extents = enumerate(operand.shape)
        shape = tuple(1 if n in axes else x for n, x in extents if keepdims or n not in axes)
        small = self._sample(operand.shrunk, axes, dtype, keepdims)
        layout = dense(small.dtype, shape, small.order).on(operand.device)
        given, result = parts_of(operand.dtype)[0], parts_of(layout.dtype)[0]
        working, reducer = self.reducer(given, result, operand.size // layout.size)
        if is_complex:
            working, reducer = np.result_type(working, complex64), for_each_part(reducer)
        return axes, Reduce(self.name, layout, axes, working, reducer, reference)


def _same(x: Any) -> Any:
    return x


def unchanged(g: Any, *_: Any) -> Any:
    """The derivative rule for an argument that is only copied, cast, broadcast or added."""
    return g


@lru_cache(tuning.LAYOUT_CACHE_ENTRIES)
def copy_step(layout: Layout, scalar: Any = None) -> Map:
    """Return the step that casts and broadcasts its operand, or a scalar of a type, to `layout`."""
    constant_dtype = None if scalar is None else _constant_dtype(scalar, layout.dtype)
    function = converter(layout.dtype) if layout.dtype.kind == "c" else _same
    step = Map("copy", layout, function, _same, (layout.dtype,), (constant_dtype,))
    step.is_exact = scalar is None
    return step
