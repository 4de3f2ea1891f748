"""Passing data to and from Python, NumPy, other libraries and other devices."""
