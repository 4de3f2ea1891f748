"""A differential fuzzer: random lines of NumPy-style code, run on NumPy and then on ndfuse.

A program is text. Its kind says what it may do, and its path says which of ndfuse's ways it takes.
`tools/soak.py` runs a long search, and shrinks what fails.
"""

from fuzzing.kinds import KINDS, check
from fuzzing.paths import PATHS, shrunk

__all__ = ["KINDS", "PATHS", "check", "shrunk"]
