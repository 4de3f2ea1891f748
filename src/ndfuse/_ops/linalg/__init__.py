"""What only `nd.linalg` exports, so that it loads with that.

Decompositions and solvers are LAPACK's, through NumPy. Axes before the last two are a stack.
"""
