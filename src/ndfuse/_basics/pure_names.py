"""The libraries' functions that change nothing, which a region may therefore have Python call.

They are listed by name, since looking one up would import its module.
"""

# The shapes of these functions' results depend on their arguments' elements.
_COUNTED = """
argwhere bincount compress delete extract flatnonzero histogram histogram2d insert
intersect1d nonzero repeat roots setdiff1d setxor1d union1d unique where
"""

_SHARED = """
all any argmax argmin argpartition argsort choose clip cumprod cumsum dot max mean min prod round
searchsorted std sum take trace var
"""

_FUNCTIONS = {
    "numpy": f"""{_COUNTED} {_SHARED}
        allclose amax amin angle append around array array_equal array_equiv average bartlett
        blackman block column_stack concatenate convolve copy corrcoef correlate count_nonzero cov
        cross diag diag_indices diagflat diff digitize dstack ediff1d einsum eye full full_like
        geomspace gradient hamming hanning hstack i0 identity indices inner interp isclose iscomplex
        isin isneginf isposinf isreal kaiser kron lexsort linspace logspace median meshgrid
        nan_to_num nanargmax nanargmin nancumsum nanmax nanmean nanmedian nanmin nanpercentile
        nanprod nanquantile nanstd nansum nanvar ones ones_like outer packbits pad partition
        percentile polyadd polymul polysub polyval ptp quantile ravel_multi_index resize roll select
        sinc sort stack take_along_axis tensordot tile trapezoid tri tril tril_indices triu
        triu_indices unpackbits unravel_index unwrap vander vdot vstack zeros zeros_like
    """,
    "numpy.linalg": """
        cholesky cond det eig eigh eigvalsh inv lstsq matrix_power matrix_rank multi_dot norm pinv
        qr slogdet solve svd svdvals
    """,
    "numpy.fft": """
        fft fft2 fftfreq fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn
        rfft rfft2 rfftfreq rfftn
    """,
    "math": """
        comb dist factorial fsum gamma gcd hypot isclose isqrt lcm ldexp lgamma log perm prod
        remainder
    """,
    "cmath": "cos cosh exp log phase polar rect sin sinh sqrt tan tanh",
    "builtins": "divmod pow round",
}

FUNCTIONS = {module: frozenset(names.split()) for module, names in _FUNCTIONS.items()}
METHODS = frozenset(f"{_SHARED} compress conj conjugate copy flatten nonzero repeat".split())
UFUNC_METHODS = frozenset(("accumulate", "outer", "reduce", "reduceat"))
COUNTED = frozenset(_COUNTED.split())
ALL = METHODS.union(UFUNC_METHODS, *FUNCTIONS.values())

# The methods of NumPy's generators that change nothing but their state.
_DRAWS = """
beta binomial chisquare choice dirichlet exponential f gamma geometric gumbel hypergeometric
integers laplace logistic lognormal multinomial multivariate_normal negative_binomial
noncentral_chisquare normal pareto permutation poisson power randint random rayleigh standard_cauchy
rand randn random_sample
standard_exponential standard_gamma standard_normal standard_t triangular uniform vonmises wald
weibull zipf
"""
DRAWS = frozenset(_DRAWS.split())
