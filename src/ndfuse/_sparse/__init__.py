"""Sparse arrays: `array` wraps `parts`, the operations work on those, and `kernels` on NumPy."""
