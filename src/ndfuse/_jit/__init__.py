"""`nd.jit`: the compiler of regions, which are runs of statements that become native code."""

from ndfuse._jit.function import Jitted, jit

__all__ = ["Jitted", "jit"]
