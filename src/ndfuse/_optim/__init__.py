"""Optimisers, built from ordinary operations and `nd.jit`."""
