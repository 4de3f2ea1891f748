"""Operations on large NumPy data that do not fit a fused kernel, as routines on its threads."""
