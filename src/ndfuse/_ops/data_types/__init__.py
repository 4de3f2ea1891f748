"""Casting between dtypes, and questions about them."""
