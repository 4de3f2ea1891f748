"""The array class, and the functions that make arrays."""
