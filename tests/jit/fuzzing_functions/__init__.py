"""A differential fuzzer: generated functions under a decorator, against plain Python.

A seed decides a function and the calls that are made of it. `tools/fuzz_jit.py` runs many.
"""
