"""The CPU back end, and the only importer of llvmlite."""

from ndfuse._backends.cpu.calls import calling, failure
from ndfuse._backends.cpu.gemm import suits as has_own_product
from ndfuse._backends.cpu.products import blas_layout
from ndfuse._backends.cpu.program import CompileError, Launch, Program, estimate, running, source
from ndfuse._backends.cpu.threads import stop_workers

__all__ = [
    "CompileError",
    "Launch",
    "Program",
    "blas_layout",
    "calling",
    "estimate",
    "failure",
    "has_own_product",
    "running",
    "source",
    "stop_workers",
]
