"""ndfuse: NumPy-style arrays that run as fused, vectorised, multi-threaded kernels.

This module exports, and sets up pickling. `docs/architecture.md` says where things are.
"""

import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

from numpy import euler_gamma

from ndfuse import _old_names, pickling
from ndfuse._array.inspection import __array_namespace_info__
from ndfuse._array.ndarray import NDArray
from ndfuse._array.ndlist import NDList
from ndfuse._basics import dtypes as _dtypes
from ndfuse._basics.config import config
from ndfuse._basics.device import Device, cpu, gpu
from ndfuse._basics.dtypes import bool_ as bool
from ndfuse._basics.dtypes import (
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ndfuse._basics.errors import (
    ClosedArrayError,
    DeviceError,
    GradientError,
    NonFiniteError,
    TracingError,
)
from ndfuse._core.ownership import ByteCapError
from ndfuse._evaluation import Explanation, KernelPlan, evaluate, explain
from ndfuse._ops.creation.basic import (
    arange,
    array,
    asarray,
    empty,
    eye,
    full,
    linspace,
    ones,
    zeros,
)
from ndfuse._ops.creation.grids import (
    c_,
    diag_indices,
    diag_indices_from,
    indices,
    ix_,
    mgrid,
    ogrid,
    r_,
    ravel_multi_index,
    s_,
    tri,
    tril_indices,
    tril_indices_from,
    triu_indices,
    triu_indices_from,
    unravel_index,
)
from ndfuse._ops.creation.like_functions import empty_like, full_like, ones_like, zeros_like
from ndfuse._ops.creation.patterns import diag, diagflat, geomspace, identity, logspace, one_hot
from ndfuse._ops.data_types.casting import astype, copy
from ndfuse._ops.data_types.promotion import can_cast, finfo, iinfo, isdtype, result_type
from ndfuse._ops.data_types.queries import (
    complexfloating,
    dtype,
    floating,
    generic,
    inexact,
    integer,
    iscomplexobj,
    isrealobj,
    isscalar,
    issubdtype,
    ndim,
    number,
    shape,
    signedinteger,
    size,
    unsignedinteger,
)
from ndfuse._ops.elementwise.activations import gelu, logsumexp, relu, silu, softplus
from ndfuse._ops.elementwise.angles import degrees, radians
from ndfuse._ops.elementwise.arithmetic import (
    abs,
    add,
    clip,
    conj,
    copysign,
    divide,
    imag,
    maximum,
    minimum,
    multiply,
    negative,
    nextafter,
    positive,
    real,
    reciprocal,
    sign,
    sqrt,
    square,
    subtract,
)
from ndfuse._ops.elementwise.bitwise import (
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
)
from ndfuse._ops.elementwise.closeness import allclose, array_equal, isclose
from ndfuse._ops.elementwise.exponentials import (
    cbrt,
    exp,
    exp2,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
)
from ndfuse._ops.elementwise.logic import (
    equal,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
    signbit,
    where,
)
from ndfuse._ops.elementwise.miscellaneous import (
    angle,
    fabs,
    fmod,
    gcd,
    heaviside,
    isneginf,
    isposinf,
    lcm,
    sinc,
)
from ndfuse._ops.elementwise.powers import pow
from ndfuse._ops.elementwise.rounding import (
    ceil,
    divmod,
    floor,
    floor_divide,
    remainder,
    rint,
    round,
    trunc,
)
from ndfuse._ops.elementwise.special import erf, erfc, erfinv, sigmoid
from ndfuse._ops.elementwise.trigonometry import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    sin,
    sinh,
    tan,
    tanh,
)
from ndfuse._ops.indexing.flat import put
from ndfuse._ops.indexing.gather import take, take_along_axis
from ndfuse._ops.indexing.ndindex import NDIndex
from ndfuse._ops.indexing.scatter import scatter_update
from ndfuse._ops.interchange.devices import num_gpus
from ndfuse._ops.interchange.dlpack import from_dlpack
from ndfuse._ops.linalg.contractions import tensordot, trace, tril, triu, vecdot
from ndfuse._ops.linalg.dots import cross, dot, inner, kron, outer, vdot
from ndfuse._ops.linalg.einsum import einsum
from ndfuse._ops.linalg.products import matmul
from ndfuse._ops.manipulation.editing import (
    copyto,
    delete,
    fill_diagonal,
    fliplr,
    flipud,
    insert,
    put_along_axis,
    rot90,
    select,
)
from ndfuse._ops.manipulation.joining import concat, roll, stack, unstack
from ndfuse._ops.manipulation.padding import pad, sliding_window_view
from ndfuse._ops.manipulation.repeating import meshgrid, repeat, tile
from ndfuse._ops.manipulation.shaping import (
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    diagonal,
    expand_dims,
    flatten,
    flip,
    matrix_transpose,
    moveaxis,
    permute_dims,
    ravel,
    reshape,
    squeeze,
    swapaxes,
)
from ndfuse._ops.manipulation.splitting import array_split, hsplit, split, vsplit
from ndfuse._ops.manipulation.stacking import (
    append,
    ascontiguousarray,
    asfortranarray,
    atleast_1d,
    atleast_2d,
    atleast_3d,
    column_stack,
    dstack,
    hstack,
    vstack,
)
from ndfuse._ops.manipulation.strides import as_strided, frombuffer, strides_for, tensors_along
from ndfuse._ops.numerical.calculus import gradient, trapezoid
from ndfuse._ops.numerical.interpolation import interp
from ndfuse._ops.numerical.polynomials import polyder, polyfit, polyval, roots, vander
from ndfuse._ops.numerical.signals import (
    bartlett,
    blackman,
    convolve,
    correlate,
    hamming,
    hanning,
    kaiser,
    unwrap,
)
from ndfuse._ops.searching.nonzeros import argwhere, count_nonzero, flatnonzero, nonzero
from ndfuse._ops.searching.sorted_search import searchsorted
from ndfuse._ops.searching.topk import topk
from ndfuse._ops.sorting.lexsort import lexsort
from ndfuse._ops.sorting.partitioning import argpartition, partition
from ndfuse._ops.sorting.sets import (
    intersect1d,
    isin,
    setdiff1d,
    setxor1d,
    union1d,
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)
from ndfuse._ops.sorting.sorting import argsort, sort
from ndfuse._ops.statistics.covariance import average, corrcoef, cov, ptp
from ndfuse._ops.statistics.cumulative import cumprod, cumsum, cumulative_prod, cumulative_sum, diff
from ndfuse._ops.statistics.histograms import bincount, digitize, histogram
from ndfuse._ops.statistics.moments import log_softmax, mean, softmax, std, var
from ndfuse._ops.statistics.nan_functions import (
    fmax,
    fmin,
    nan_to_num,
    nanargmax,
    nanargmin,
    nancumprod,
    nancumsum,
    nanmax,
    nanmean,
    nanmedian,
    nanmin,
    nanpercentile,
    nanprod,
    nanquantile,
    nanstd,
    nansum,
    nanvar,
)
from ndfuse._ops.statistics.quantiles import median, percentile, quantile
from ndfuse._ops.statistics.reductions import all, any, argmax, argmin, max, min, prod, sum
from ndfuse._ops.statistics.running_extremes import cumulative_max, cumulative_min

__version__ = "0.1.0"
__array_api_version__ = "2025.12"

newaxis = None

# Other names for the same functions.
absolute = abs
amax = max
amin = min
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
around = round
asanyarray = asarray
bitwise_not = bitwise_invert
bool_ = bool
cdouble = complex128
concatenate = concat
conjugate = conj
csingle = complex64
deg2rad = radians
double = float64
fix = trunc
half = float16
int_ = int64
intc = int32
intp = int64
invert = bitwise_invert
left_shift = bitwise_left_shift
mod = remainder
ndarray = NDArray
power = pow
rad2deg = degrees
right_shift = bitwise_right_shift
short = int16
single = float32
transpose = permute_dims
true_divide = divide
ubyte = uint8
uint = uint64
ushort = uint16

_MODULES = ("blas", "distributed", "fft", "lib", "linalg", "metrics", "optim", "random", "sparse")

# NumPy's own. They take our arrays as they take any other.
_NUMPY_MODULES = ("exceptions", "polynomial", "testing")

# These take long to import, so they load on first use.
if _typing.TYPE_CHECKING:
    from numpy import exceptions as exceptions
    from numpy import polynomial as polynomial
    from numpy import testing as testing

    from ndfuse import blas as blas
    from ndfuse import distributed as distributed
    from ndfuse import fft as fft
    from ndfuse import lib as lib
    from ndfuse import linalg as linalg
    from ndfuse import metrics as metrics
    from ndfuse import optim as optim
    from ndfuse import random as random
    from ndfuse import sparse as sparse
    from ndfuse._features import *

    bfloat16: _dtypes.DType
else:

    def __getattr__(name: str) -> object:
        if name == "bfloat16":
            return _dtypes.load_bfloat16()
        if name in _MODULES:
            module = _importlib.import_module(f"ndfuse.{name}")
            pickling.register_imported()
            return module
        if name in _NUMPY_MODULES:
            return _importlib.import_module(f"numpy.{name}")
        if name not in __all__:
            is_numpys = name in _importlib.import_module("numpy").__all__
            hint = "; import numpy for it, whose functions take NDArrays" if is_numpys else ""
            raise AttributeError(f"module 'ndfuse' has no attribute {name!r}{hint}")
        globals()[name] = getattr(_importlib.import_module("ndfuse._features"), name)
        pickling.register_imported()
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, *_MODULES, *_NUMPY_MODULES, "bfloat16"})


__all__ = [
    "ByteCapError",
    "ClosedArrayError",
    "Device",
    "DeviceError",
    "Explanation",
    "FormatError",
    "GradientCollector",
    "GradientError",
    "KernelPlan",
    "NDArray",
    "NDIndex",
    "NDList",
    "NDManager",
    "NonFiniteError",
    "TracingError",
    "Workspace",
    "__array_namespace_info__",
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "all",
    "allclose",
    "amax",
    "amin",
    "angle",
    "any",
    "append",
    "apply_along_axis",
    "arange",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "argmax",
    "argmin",
    "argpartition",
    "argsort",
    "argwhere",
    "around",
    "array",
    "array2string",
    "array_equal",
    "array_split",
    "as_strided",
    "asanyarray",
    "asarray",
    "ascontiguousarray",
    "asfortranarray",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "average",
    "bartlett",
    "binary_repr",
    "bincount",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "blackman",
    "block",
    "bool",
    "bool_",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "c_",
    "can_cast",
    "cbrt",
    "cdouble",
    "ceil",
    "choose",
    "clip",
    "column_stack",
    "complex64",
    "complex128",
    "complexfloating",
    "compress",
    "concat",
    "concatenate",
    "config",
    "conj",
    "conjugate",
    "convolve",
    "copy",
    "copysign",
    "copyto",
    "corrcoef",
    "correlate",
    "cos",
    "cosh",
    "count_nonzero",
    "cov",
    "cpu",
    "cross",
    "csingle",
    "cumprod",
    "cumsum",
    "cumulative_max",
    "cumulative_min",
    "cumulative_prod",
    "cumulative_sum",
    "custom_gradient",
    "decode",
    "deg2rad",
    "degrees",
    "delete",
    "diag",
    "diag_indices",
    "diag_indices_from",
    "diagflat",
    "diagonal",
    "diff",
    "digitize",
    "divide",
    "divmod",
    "dot",
    "double",
    "dstack",
    "dtype",
    "e",
    "einsum",
    "empty",
    "empty_like",
    "encode",
    "equal",
    "erf",
    "erfc",
    "erfinv",
    "errstate",
    "euler_gamma",
    "evaluate",
    "exp",
    "exp2",
    "expand_dims",
    "explain",
    "expm1",
    "extract",
    "eye",
    "fabs",
    "fill_diagonal",
    "finfo",
    "fix",
    "flatnonzero",
    "flatten",
    "flip",
    "fliplr",
    "flipud",
    "float16",
    "float32",
    "float64",
    "float_power",
    "floating",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "frexp",
    "from_dlpack",
    "frombuffer",
    "fromfile",
    "fromfunction",
    "fromiter",
    "full",
    "full_like",
    "gcd",
    "gelu",
    "generic",
    "genfromtxt",
    "geomspace",
    "get_printoptions",
    "gpu",
    "grad",
    "gradient",
    "greater",
    "greater_equal",
    "half",
    "hamming",
    "hanning",
    "heaviside",
    "hessian",
    "histogram",
    "histogram2d",
    "histogramdd",
    "hsplit",
    "hstack",
    "hypot",
    "identity",
    "iinfo",
    "imag",
    "indices",
    "inexact",
    "inf",
    "inner",
    "insert",
    "int8",
    "int16",
    "int32",
    "int64",
    "int_",
    "intc",
    "integer",
    "interp",
    "intersect1d",
    "intp",
    "invert",
    "isclose",
    "iscomplex",
    "iscomplexobj",
    "isdtype",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "isreal",
    "isrealobj",
    "isscalar",
    "issubdtype",
    "iterable",
    "ix_",
    "jacobian",
    "jit",
    "kaiser",
    "kron",
    "lcm",
    "ldexp",
    "left_shift",
    "less",
    "less_equal",
    "lexsort",
    "linspace",
    "load",
    "loadtxt",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logspace",
    "logsumexp",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "may_share_memory",
    "mean",
    "median",
    "meshgrid",
    "mgrid",
    "min",
    "minimum",
    "mod",
    "modf",
    "moveaxis",
    "multiply",
    "nan",
    "nan_to_num",
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmedian",
    "nanmin",
    "nanpercentile",
    "nanprod",
    "nanquantile",
    "nanstd",
    "nansum",
    "nanvar",
    "ndarray",
    "ndenumerate",
    "ndim",
    "ndindex",
    "negative",
    "newaxis",
    "nextafter",
    "nonzero",
    "not_equal",
    "num_gpus",
    "number",
    "ogrid",
    "one_hot",
    "ones",
    "ones_like",
    "outer",
    "packbits",
    "pad",
    "partition",
    "percentile",
    "permute_dims",
    "pi",
    "piecewise",
    "place",
    "poly1d",
    "polyder",
    "polyfit",
    "polyval",
    "pool_bytes",
    "positive",
    "pow",
    "power",
    "printoptions",
    "prod",
    "profile",
    "promote_types",
    "ptp",
    "put",
    "put_along_axis",
    "putmask",
    "quantile",
    "r_",
    "rad2deg",
    "radians",
    "ravel",
    "ravel_multi_index",
    "real",
    "reciprocal",
    "relu",
    "remainder",
    "repeat",
    "reshape",
    "resize",
    "result_type",
    "right_shift",
    "rint",
    "roll",
    "roots",
    "rot90",
    "round",
    "s_",
    "save",
    "savetxt",
    "savez",
    "savez_compressed",
    "scatter_update",
    "searchsorted",
    "select",
    "set_printoptions",
    "setdiff1d",
    "seterr",
    "setxor1d",
    "shape",
    "shares_memory",
    "short",
    "sigmoid",
    "sign",
    "signbit",
    "signedinteger",
    "silu",
    "sin",
    "sinc",
    "single",
    "sinh",
    "size",
    "sliding_window_view",
    "softmax",
    "softplus",
    "sort",
    "spacing",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "stop_gradient",
    "strides_for",
    "subtract",
    "sum",
    "swapaxes",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tensors_along",
    "tile",
    "topk",
    "trace",
    "transpose",
    "trapezoid",
    "tri",
    "tril",
    "tril_indices",
    "tril_indices_from",
    "trim_pool",
    "trim_zeros",
    "triu",
    "triu_indices",
    "triu_indices_from",
    "true_divide",
    "trunc",
    "ubyte",
    "uint",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "union1d",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unpackbits",
    "unravel_index",
    "unsignedinteger",
    "unstack",
    "unwrap",
    "ushort",
    "value_and_grad",
    "vander",
    "var",
    "vdot",
    "vecdot",
    "vectorize",
    "vjp",
    "vsplit",
    "vstack",
    "where",
    "zeros",
    "zeros_like",
]

pickling.register_imported()
_old_names.install()
