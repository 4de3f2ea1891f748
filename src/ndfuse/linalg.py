"""Linear algebra: the Array API standard's `linalg` extension, and the rest of NumPy's."""

from numpy.linalg import LinAlgError

from ndfuse._ops.contractions import tensordot, vecdot
from ndfuse._ops.lapack import (
    cholesky,
    cond,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    lstsq,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
    tensorinv,
    tensorsolve,
)
from ndfuse._ops.matrices import cross, diagonal, matrix_power, multi_dot, outer, trace
from ndfuse._ops.norms import matrix_norm, norm, vector_norm
from ndfuse._ops.products import matmul
from ndfuse._ops.shaping import matrix_transpose

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]
