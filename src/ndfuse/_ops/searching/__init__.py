"""Finding elements and their positions.

Once `ndfuse` is imported, this package's attributes `nonzero` and `searchsorted` are the functions,
which old pickles look for here, and not the submodules. Import from a submodule by its full path.
"""
