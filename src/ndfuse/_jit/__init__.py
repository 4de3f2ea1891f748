"""`nd.jit`: trace a function once, and replay its plan in one native call."""

from ndfuse._jit.function import Jitted, jit

__all__ = ["Jitted", "jit"]
