"""The CPU back end, and the only importer of llvmlite."""

from ndfuse._backends.cpu.cache import describe as describe_cache
from ndfuse._backends.cpu.calls import calling, failure
from ndfuse._backends.cpu.epilogue import Epilogue
from ndfuse._backends.cpu.gemm import multiplying
from ndfuse._backends.cpu.gemm import suits as has_own_product
from ndfuse._backends.cpu.products import blas_layout
from ndfuse._backends.cpu.program import (
    CompileError,
    Launch,
    Program,
    estimate,
    loop_text,
    running,
    source,
    vector_bytes,
)
from ndfuse._backends.cpu.target import describe as describe_processor

__all__ = [
    "CompileError",
    "Epilogue",
    "Launch",
    "Program",
    "blas_layout",
    "calling",
    "describe_cache",
    "describe_processor",
    "estimate",
    "failure",
    "has_own_product",
    "loop_text",
    "multiplying",
    "running",
    "source",
    "vector_bytes",
]
