"""A typical call of every public function, for the checks and timings that cover them all.

A new function's arguments come from `CALLS`, or else from the names of its parameters.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np

import ndfuse as nd
from ndfuse._basics.trees import flatten

FACTORED_SIDE = 200  # LAPACK's work grows with the cube of the side.

# These do no work on elements, or have benchmarks of their own.
LEFT_OUT = """__array_namespace_info__ as_strided broadcast_shapes can_cast cpu custom_gradient
decode encode evaluate explain finfo from_dlpack frombuffer gpu grad hessian iinfo isdtype
jacobian jit load pool_bytes result_type save stop_gradient strides_for tensors_along trim_pool
value_and_grad vjp num_gpus random.default_rng accelerate
random.seed random.spawn array2string may_share_memory shares_memory promote_types
errstate ndim shape size random.get_state random.set_state binary_repr
fromfile genfromtxt loadtxt savetxt savez savez_compressed get_printoptions set_printoptions
printoptions seterr issubdtype iscomplexobj isrealobj isscalar iterable ndenumerate"""

# Arguments, in terms of the arrays of `arrays` and their `side`, for the functions named.
CALLS = {
    "(labels, labels)": "bitwise_and bitwise_or bitwise_xor gcd lcm",
    "(labels, 3)": "bitwise_left_shift bitwise_right_shift left_shift right_shift",
    "(labels,)": """bitwise_invert bitwise_not invert unique unique_all unique_counts unique_inverse
        unique_values""",
    "(mask,)": "all any argwhere count_nonzero flatnonzero logical_not nonzero packbits",
    "(mask, mask)": "logical_and logical_or logical_xor",
    "(mask, x, y)": "where",
    "(x, 0.2, 0.8)": "clip",
    "([x, y],)": "column_stack concat concatenate dstack hstack stack vstack",
    "([square] * 3,)": "linalg.multi_dot",
    "(x, y)": "append broadcast_arrays",
    "(x, [side // 2])": "array_split hsplit split vsplit",
    "(x, 2)": "argpartition delete full_like partition pad repeat roll tile topk",
    "(x, 0.3)": "nanpercentile nanquantile percentile quantile",
    "(x, 0, 1)": "moveaxis swapaxes",
    "(x, (1, 0))": "permute_dims",
    "(x, 0)": "expand_dims",
    "(x, (-1,))": "reshape",
    "(x, (2, 2))": "sliding_window_view",
    "(x, xp.float64)": "astype",
    "(row, (side, side))": "broadcast_to",
    "(x, order, 0)": "take",
    "(x, labels, 1)": "take_along_axis",
    "(spare, order, y)": "scatter_update",
    "(x, ramp)": "digitize",
    "(ramp, x)": "searchsorted",
    "(x, ramp, row)": "interp",
    "(labels, order[:4])": "isin",
    "(order, side)": "one_hot",
    "(flat_labels,)": "bincount",
    "(flat,)": "cumulative_max cumulative_min cumulative_prod cumulative_sum random.shuffle",
    "(x, 1)": "cumprod cumsum",
    "(flat, row[:4])": "convolve correlate",
    "(flat, flat)": "vdot",
    "(row[:4], x)": "polyval",
    "(row,)": "diag diagflat trim_zeros",
    "(row, row)": "linalg.outer meshgrid outer",
    "(points, points)": "cross linalg.cross",
    "(row, row[:, None])": "kron",
    "('ij,ij->i', x, y)": "einsum",
    "((side, side),)": "empty ones zeros",
    "((side, side), 2.0)": "full",
    "(side,)": "diag_indices eye identity tri tril_indices triu_indices",
    "((side,) * 2,)": "indices",
    "(x, 1, 0.5, 0)": "insert",
    "(order, order)": "ix_",
    "(ramp, row, 2)": "polyfit",
    "(spare, labels, y, 1)": "put_along_axis",
    "([labels, labels], (side, side))": "ravel_multi_index",
    "(labels, (side, side))": "unravel_index",
    "([mask], [x])": "select",
    "(flat, 4)": "vander",
    "(xp.sum, 1, x)": "apply_along_axis",
    "([[x, y], [y, x]],)": "block",
    "(bits, [x, y])": "choose",
    "(mask[0], x, 0)": "compress",
    "(mask, x)": "extract",
    "(lambda i, j: i + j, (side, side))": "fromfunction",
    "(range(side), float)": "fromiter",
    "(flat, y.reshape(-1))": "histogram2d",
    "(points,)": "histogramdd",
    "(side**2, 5.0)": "kaiser",
    "(x, bits)": "ldexp",
    "([flat, flat_labels],)": "lexsort",
    "(x, [mask], [xp.sqrt, 0])": "piecewise",
    "(spare, mask, row)": "place",
    "(spare, flat_labels, flat)": "put",
    "(spare, mask, x)": "putmask",
    "(spare, x)": "copyto",
    "(spare, 0.5)": "fill_diagonal",
    "(row[:4],)": "polyder roots",
    "(x, (side + 1, side))": "resize",
    "(octets,)": "unpackbits",
    "(x, -1)": "log_softmax logsumexp softmax",
    "(2.5, side**2)": """random.chisquare random.pareto random.poisson random.rayleigh
        random.standard_gamma random.standard_t random.weibull""",
    "(2.5, 1.5, side**2)": """random.beta random.gamma random.gumbel random.laplace random.logistic
        random.lognormal random.truncated_normal random.vonmises""",
    "(20, 0.3, side**2)": "random.binomial random.negative_binomial",
    "(9, 7, 5, side**2)": "random.hypergeometric",
    "(0, 1, 3, side**2)": "random.triangular",
    "([0.2, 0.3, 0.5], side**2 // 3)": "random.dirichlet",
    "(20, [0.2, 0.3, 0.5], side**2 // 3)": "random.multinomial",
    "([0, 1], [[2, 1], [1, 2]], side**2 // 2)": "random.multivariate_normal",
    "(side**2,)": """bartlett blackman hamming hanning
        random.random_sample random.ranf random.sample random.standard_cauchy
        arange fft.fftfreq fft.rfftfreq random.permutation random.rand random.randn
        random.random random.standard_exponential random.standard_normal""",
    "(1, 2, side**2)": "geomspace linspace logspace random.normal random.uniform",
    "(0, 99, side**2)": "random.integers random.randint",
    "(0.5, side**2)": "random.bernoulli random.exponential random.geometric",
    "(row, side**2)": "random.choice",
    "(square,)": """linalg.cholesky linalg.cond linalg.det linalg.eig linalg.eigh linalg.eigvals
        linalg.eigvalsh linalg.inv linalg.matrix_rank linalg.pinv linalg.qr linalg.slogdet
        linalg.svd linalg.svdvals""",
    "(square, 1)": "linalg.tensorinv",
    "(square, 3)": "linalg.matrix_power",
    "(square, square[0])": "linalg.lstsq linalg.solve linalg.tensorsolve",
}
ARGUMENTS = {name: text for text, names in CALLS.items() for name in names.split()}


def arrays(side: int, is_strided: bool, load: Callable[[Any], Any]) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0.1, 0.9, (2, side, side)).astype(np.float32)
    labels, corner = rng.integers(0, side, x.shape), x[:FACTORED_SIDE, :FACTORED_SIDE]
    plain = {
        "x": x,
        "y": y,
        "spare": y,
        "mask": x > y,
        "labels": labels,
        "bits": labels % 2,
        "octets": labels.astype(np.uint8),
        "flat": x.ravel(),
        "flat_labels": labels.ravel(),
        "row": y[0],
        "ramp": np.sort(y[0]),
        "order": rng.permutation(side),
        "points": x.ravel()[: x.size // 3 * 3].reshape(-1, 3),
        "square": corner @ corner.T + np.eye(len(corner), dtype=np.float32),
    }
    if is_strided:
        return {name: load(x.repeat(2, -1))[..., ::2] for name, x in plain.items()}
    return {name: load(x.copy()) for name, x in plain.items()}


def public() -> Iterator[tuple[str, Callable[..., Any]]]:
    for prefix, module in {
        "": nd,
        "linalg.": nd.linalg,
        "fft.": nd.fft,
        "random.": nd.random,
    }.items():
        for name in module.__all__:
            if (
                inspect.isroutine(f := getattr(module, name))
                and prefix + name not in LEFT_OUT.split()
            ):
                yield prefix + name, f


def arguments(name: str, function: Callable[..., Any]) -> str:
    """Return the text of a tuple, in terms of `arrays`, `side` and the namespace `xp`."""
    if name in ARGUMENTS:
        return ARGUMENTS[name]
    needed = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    return "(x, y)" if sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in needed) == 2 else "(x,)"


def find(name: str, *modules: Any) -> Any:
    found = (reduce(lambda x, part: getattr(x, part, None), name.split("."), m) for m in modules)
    return next(filter(None, found), None)


FUNCTIONS = dict(public())
CERTAIN = [name for name in FUNCTIONS if not name.startswith(("random.", "empty"))]
IN_NUMPY = [name for name in CERTAIN if find(name, np)]
CHANGING = "copyto fill_diagonal place put put_along_axis putmask scatter_update random.shuffle"


def values(name, load, side=4, xp=nd):
    """Return a function's arguments, with `load` applied to each array."""
    scope = arrays(side, False, load) | {"xp": xp, "side": side}
    return eval(arguments(name, FUNCTIONS[name]), scope)


def arrays_in(tree, kinds=(nd.NDArray, np.ndarray)):
    leaves = []
    flatten(list(tree) if isinstance(tree, tuple) else tree, leaves)
    return [x for x in leaves if isinstance(x, kinds)]


def each(names, check):
    """Report all the functions that fail, and not only the first."""
    failures = {}
    for name in names:
        try:
            check(name)
        except Exception as error:
            failures[name] = f"{type(error).__name__}: {error}"[:90]
    assert not failures, "\n".join(map(str, failures.items()))
