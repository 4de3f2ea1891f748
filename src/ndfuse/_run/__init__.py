"""`ndfuse run`: counting where a program works, and handing its hot parts to the compiler.

Only `takeover.py`, and what the reports use, may import NumPy or the compiler. The rest loads with
every program, and has to cost next to nothing.
"""
