"""The exports of `ndfuse` that load on first use, to keep its import quick."""

# These are NumPy's own, which serve as they are.
from numpy import (
    array2string,
    binary_repr,
    errstate,
    get_printoptions,
    iterable,
    may_share_memory,
    ndindex,
    poly1d,
    printoptions,
    promote_types,
    set_printoptions,
    seterr,
    shares_memory,
)

from ndfuse._autograd.collector import GradientCollector
from ndfuse._autograd.functional import grad, hessian, jacobian, value_and_grad, vjp
from ndfuse._autograd.overrides import custom_gradient, stop_gradient
from ndfuse._io.api import decode, encode, load, save
from ndfuse._io.errors import FormatError
from ndfuse._io.numpy_names import (
    fromfile,
    fromiter,
    genfromtxt,
    loadtxt,
    savetxt,
    savez,
    savez_compressed,
)
from ndfuse._jit.function import jit
from ndfuse._managers.manager import NDManager
from ndfuse._managers.pool import pool_bytes, trim_pool
from ndfuse._managers.workspace import Workspace
from ndfuse._ops.elementwise.number_parts import (
    float_power,
    frexp,
    iscomplex,
    isreal,
    ldexp,
    modf,
    packbits,
    spacing,
    unpackbits,
)
from ndfuse._ops.indexing.choose import (
    block,
    choose,
    compress,
    extract,
    place,
    putmask,
    resize,
    trim_zeros,
)
from ndfuse._ops.statistics.histograms_nd import histogram2d, histogramdd
from ndfuse._ops.vectorize import apply_along_axis, fromfunction, ndenumerate, piecewise, vectorize
from ndfuse._profiling import profile
from ndfuse._run.importing import accelerate

__all__ = [
    "FormatError",
    "GradientCollector",
    "NDManager",
    "Workspace",
    "accelerate",
    "apply_along_axis",
    "array2string",
    "binary_repr",
    "block",
    "choose",
    "compress",
    "custom_gradient",
    "decode",
    "encode",
    "errstate",
    "extract",
    "float_power",
    "frexp",
    "fromfile",
    "fromfunction",
    "fromiter",
    "genfromtxt",
    "get_printoptions",
    "grad",
    "hessian",
    "histogram2d",
    "histogramdd",
    "iscomplex",
    "isreal",
    "iterable",
    "jacobian",
    "jit",
    "ldexp",
    "load",
    "loadtxt",
    "may_share_memory",
    "modf",
    "ndenumerate",
    "ndindex",
    "packbits",
    "piecewise",
    "place",
    "poly1d",
    "pool_bytes",
    "printoptions",
    "profile",
    "promote_types",
    "putmask",
    "resize",
    "save",
    "savetxt",
    "savez",
    "savez_compressed",
    "set_printoptions",
    "seterr",
    "shares_memory",
    "spacing",
    "stop_gradient",
    "trim_pool",
    "trim_zeros",
    "unpackbits",
    "value_and_grad",
    "vectorize",
    "vjp",
]
