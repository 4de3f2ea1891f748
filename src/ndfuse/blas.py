"""BLAS routines by their own names, for any floating-point dtype and any layout."""

from ndfuse._ops.linalg.blas import axpy, dot, gemm, gemv, ger, nrm2, syrk, trsm, trsv

__all__ = ["axpy", "dot", "gemm", "gemv", "ger", "nrm2", "syrk", "trsm", "trsv"]
