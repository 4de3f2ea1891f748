"""Gradients: the backward walk over what `_core/tape.py` recorded, and the two front ends."""
