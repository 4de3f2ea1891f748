"""Linear algebra: the Array API standard's `linalg` extension, and the rest of NumPy's."""

from numpy.linalg import LinAlgError

from ndfuse._ops.linalg.compositions import diagonal, matrix_power, multi_dot, outer, trace
from ndfuse._ops.linalg.contractions import tensordot, vecdot
from ndfuse._ops.linalg.dots import cross
from ndfuse._ops.linalg.eigen import eig, eigh, eigvals, eigvalsh
from ndfuse._ops.linalg.factorisations import cholesky, qr
from ndfuse._ops.linalg.norms import cond, matrix_norm, norm, vector_norm
from ndfuse._ops.linalg.products import matmul
from ndfuse._ops.linalg.singular import lstsq, matrix_rank, pinv, svd, svdvals
from ndfuse._ops.linalg.systems import det, inv, slogdet, solve, tensorinv, tensorsolve
from ndfuse._ops.manipulation.shaping import matrix_transpose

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
