"""The exports of `ndfuse` that load on first use, to keep its import quick."""

from ndfuse._autograd.collector import GradientCollector
from ndfuse._autograd.functional import grad, hessian, jacobian, value_and_grad, vjp
from ndfuse._autograd.overrides import custom_gradient, stop_gradient
from ndfuse._io.api import decode, encode, load, save
from ndfuse._io.errors import FormatError
from ndfuse._jit import jit
from ndfuse._managers.manager import NDManager
from ndfuse._managers.pool import pool_bytes, trim_pool
from ndfuse._managers.workspace import Workspace
from ndfuse._profiling import profile

__all__ = [
    "FormatError",
    "GradientCollector",
    "NDManager",
    "Workspace",
    "custom_gradient",
    "decode",
    "encode",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "load",
    "pool_bytes",
    "profile",
    "save",
    "stop_gradient",
    "trim_pool",
    "value_and_grad",
    "vjp",
]
