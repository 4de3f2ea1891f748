"""Sparse arrays in COO, CSR and row-sparse format. `docs/sparse.md` is the manual."""

from ndfuse._sparse.array import SparseArray
from ndfuse._sparse.build import coo, csr, from_scipy, row_sparse, to_dense, to_sparse, zeros

__all__ = [
    "SparseArray",
    "coo",
    "csr",
    "from_scipy",
    "row_sparse",
    "to_dense",
    "to_sparse",
    "zeros",
]
