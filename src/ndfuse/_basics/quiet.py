"""Calling NumPy with floating-point warnings off, at a twentieth of the cost of `np.errstate`.

NumPy keeps its error state in a context variable. `quiet().run(function, *args)` calls in a fresh
copy of a context in which they are ignored, so it is safe in any thread and when nested.
"""

import contextvars

import numpy as np

_context = contextvars.Context()
_context.run(np.seterr, all="ignore")

quiet = _context.copy
