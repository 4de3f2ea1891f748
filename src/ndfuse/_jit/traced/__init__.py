"""Regions on `NDArray`s, which are traced into a graph: gradients, optimisers and GPUs."""
