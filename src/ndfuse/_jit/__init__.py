"""`nd.jit`: the compiler of regions, which are runs of statements that become native code."""
