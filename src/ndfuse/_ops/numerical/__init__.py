"""Calculus, interpolation, polynomials and signal processing."""
