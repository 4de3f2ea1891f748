"""Turning kernels into machine code and running them."""
