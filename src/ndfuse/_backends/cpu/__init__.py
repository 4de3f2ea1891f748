"""The CPU back end, and the only importer of llvmlite."""

from ndfuse._backends.cpu.program import CompileError, Program, estimate, source
from ndfuse._backends.cpu.threads import stop_workers

__all__ = ["CompileError", "Program", "estimate", "source", "stop_workers"]
