"""Finding a primitive's record while loading few operations, as a region on NumPy's arrays does."""

from importlib import import_module

import numpy as np

from ndfuse._graph.operations import REGISTRY, Elementwise, Reduction

# The modules that programs need most come first. `tests/whole/test_imports.py` checks that none is
# missing.
_WITH_UFUNCS = (
    "elementwise.arithmetic", "elementwise.bitwise", "elementwise.rounding",
    "elementwise.exponentials", "elementwise.trigonometry", "elementwise.powers",
    "elementwise.angles", "elementwise.miscellaneous", "statistics.nan_functions",
)  # fmt: skip


def elementwise_for(ufunc: np.ufunc, name: str | None = None) -> Elementwise | None:
    """Return the operation that has this name, or with no name, the one whose reference this is."""
    for module in _WITH_UFUNCS:
        import_module(f"ndfuse._ops.{module}")
        for op in list(REGISTRY.values()):
            if isinstance(op, Elementwise) and (op.name == name if name else op.reference is ufunc):
                return op
    return None


def reduction_named(name: str) -> Reduction:
    import_module("ndfuse._ops.statistics.reductions")
    op = REGISTRY[name]
    assert isinstance(op, Reduction)
    return op
