"""Methods and properties for users who come from DJL, MXNet and ND4J."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Self, cast

from ndfuse._array.djl import adapters
from ndfuse._array.djl.adapters import assigning
from ndfuse._core import ownership
from ndfuse._core.handle import Handle, closed_reason, is_view
from ndfuse._core.tape import has_gradient
from ndfuse._ops import attaching
from ndfuse._ops.elementwise import (
    angles,
    arithmetic,
    closeness,
    exponentials,
    logic,
    powers,
    rounding,
    trigonometry,
)
from ndfuse._ops.indexing import djl
from ndfuse._ops.linalg import dots
from ndfuse._ops.manipulation import repeating, shaping, strides
from ndfuse._ops.searching import nonzeros
from ndfuse._ops.statistics import quantiles

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray
    from ndfuse._managers.manager import NDManager
    from ndfuse._sparse.array import SparseArray


class PortedMethods(Handle):
    """The half of `NDArray` that NumPy's arrays do not have."""

    __slots__ = ("_uid",)

    _uid: str

    attach_gradient = attaching.attach_gradient

    @property
    def gradient(self) -> Any:
        """The gradient that `attach_gradient` asked for.

        A dense gradient is an `NDArray` that each backward pass writes to. A row-sparse gradient is
        a `SparseArray` that each backward pass replaces.
        """
        found = attaching.gradient(cast("NDArray", self))
        if not isinstance(found, attaching.RowGradient):
            return found
        from ndfuse._sparse.array import wrap
        from ndfuse._sparse.parts import Parts

        return wrap(Parts("row_sparse", found.layout.shape, found.values, found.rows))

    @property
    def has_gradient(self) -> bool:
        """Whether a gradient is attached."""
        return has_gradient(cast("NDArray", self))

    @property
    def manager(self) -> NDManager | None:
        """The manager or workspace that will close the array, if there is one."""
        claim = ownership.claim_of(cast("NDArray", self))
        return claim.account.manager if claim else None

    @property
    def uid(self) -> str:
        """A string that no other array has, in this process or any other."""
        return adapters.uid_of(self)

    @property
    def is_closed(self) -> bool:
        """Whether the array, or its manager, has been closed."""
        return closed_reason(self) is not None

    @property
    def is_scalar(self) -> bool:
        """Whether the array has no axes."""
        return not cast("NDArray", self).ndim

    @property
    def is_empty(self) -> bool:
        """Whether the array has no elements."""
        return not cast("NDArray", self).size

    @property
    def is_view(self) -> bool:
        """Whether the array is a view of another array's memory."""
        return is_view(cast("NDArray", self))

    @property
    def order(self) -> Literal["C", "F"] | None:
        """C if the strides shrink from first axis to last, F if they grow, and otherwise None."""
        return strides.order_of(cast("NDArray", self))

    @property
    def is_sparse(self) -> bool:
        """False: the arrays that `to_sparse` gives are of another class."""
        return False

    @property
    def sparse_format(self) -> str:
        """`"dense"`."""
        return "dense"

    def to_dense(self) -> NDArray:
        """Return a copy, as a sparse array's `to_dense` does."""
        return cast("NDArray", self).copy()

    def to_sparse(self, format: str = "csr") -> SparseArray:
        """Return the elements that are not 0, as `"csr"`, `"coo"` or `"row_sparse"`."""
        from ndfuse._sparse.build import to_sparse

        return to_sparse(cast("NDArray", self), format)

    def encode(self) -> bytes:
        """Return the array and its name in DJL's binary format, which `nd.decode` reads."""
        from ndfuse._io.api import encode

        return encode(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        ownership.close(cast("NDArray", self))

    attach = ownership.attach
    detach = ownership.detach
    close = ownership.close

    add = arithmetic.add
    sub = arithmetic.subtract
    mul = arithmetic.multiply
    div = arithmetic.divide
    mod = rounding.remainder
    pow = powers.pow
    neg = arithmetic.negative
    addi = assigning(arithmetic.add, "addi")
    subi = assigning(arithmetic.subtract, "subi")
    muli = assigning(arithmetic.multiply, "muli")
    divi = assigning(arithmetic.divide, "divi")
    modi = assigning(rounding.remainder, "modi")
    powi = assigning(powers.pow, "powi")
    negi = adapters.negi
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum

    eq = logic.equal
    neq = logic.not_equal
    gt = logic.greater
    gte = logic.greater_equal
    lt = logic.less
    lte = logic.less_equal
    logical_and = logic.logical_and
    logical_or = logic.logical_or
    logical_xor = logic.logical_xor
    logical_not = logic.logical_not
    isnan = logic.isnan
    isinf = logic.isinf
    allclose = closeness.allclose
    content_equals = adapters.content_equals
    shape_equals = adapters.shape_equals

    abs = arithmetic.abs
    square = arithmetic.square
    sqrt = arithmetic.sqrt
    cbrt = exponentials.cbrt
    floor = rounding.floor
    ceil = rounding.ceil
    trunc = rounding.trunc
    exp = exponentials.exp
    log = exponentials.log
    log2 = exponentials.log2
    log10 = exponentials.log10
    sin = trigonometry.sin
    cos = trigonometry.cos
    tan = trigonometry.tan
    asin = trigonometry.asin
    acos = trigonometry.acos
    atan = trigonometry.atan
    sinh = trigonometry.sinh
    cosh = trigonometry.cosh
    tanh = trigonometry.tanh
    asinh = trigonometry.asinh
    acosh = trigonometry.acosh
    atanh = trigonometry.atanh
    degrees = angles.degrees
    radians = angles.radians

    none = adapters.none
    count_nonzero = nonzeros.count_nonzero
    argwhere = nonzeros.argwhere
    median = quantiles.median
    percentile = quantiles.percentile
    dot = dots.dot

    reshape_like = adapters.reshape_like
    expand_dims = shaping.expand_dims
    broadcast = adapters.broadcast
    split = adapters.split
    stack = adapters.stack
    concat = adapters.concat
    tile = repeating.tile
    tile_to = adapters.tile_to
    repeat_to = adapters.repeat_to
    tensors_along = strides.tensors_along

    like = adapters.like
    zeros_like = adapters.zeros_like
    ones_like = adapters.ones_like
    copy_to = adapters.copy_to
    to_debug_string = adapters.to_debug_string

    get = djl.get
    set = djl.set
    set_scalar = djl.set_scalar
    slice = djl.rows
    boolean_mask = djl.boolean_mask
    sequence_mask = djl.sequence_mask
    create_mask = djl.create_mask
