"""Evaluating pending work: finding its plan, and running that. Nothing here names an operation."""
