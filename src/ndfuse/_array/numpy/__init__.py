"""What makes an array behave as NumPy's does, and lets NumPy's functions take one."""
