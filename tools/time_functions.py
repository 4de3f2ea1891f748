"""Time every public function alone against NumPy and, if it is installed, PyTorch: worst first.

    python tools/time_functions.py --sizes large --part 1/4 --json large1.json

Each is timed as a function, as a method, through `np.*` and under `nd.jit`, on contiguous and on
strided input. A time is the best of a few milliseconds of calls, so this finds gaps, and
`ndfuse bench` measures them. Results are not checked here. A new public function is timed too: its
arguments come from `CALLS`, or else from the names of its parameters.
"""

import argparse
import inspect
import json
import random
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial, reduce
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special

import ndfuse as nd
from ndfuse._bench import libraries

SIDES = {"small": 4, "large": 1001}
FACTORED_SIDE = 200  # LAPACK's work grows with the cube of the side.
SECONDS = 0.002
INSTANT, INSTANT_SECONDS = "large, where a peer takes under 10 us", 10e-6
WAYS = ("function", "method", "np.*", "jit")

# These do no work on elements, or have benchmarks of their own.
UNTIMED = """__array_namespace_info__ as_strided broadcast_shapes can_cast cpu custom_gradient
decode encode evaluate explain finfo from_dlpack frombuffer gpu grad hessian iinfo isdtype
jacobian jit load pool_bytes result_type save stop_gradient strides_for tensors_along trim_pool
value_and_grad vjp num_gpus random.default_rng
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

# PyTorch's function of this name gives a view, or does other work with these arguments.
UNLIKE_IN_TORCH = "array_split conj equal flatten meshgrid pad positive put repeat split take tile"

NEWER_NUMPY = SimpleNamespace(
    random=np.random.default_rng(0), sliding_window_view=np.lib.stride_tricks.sliding_window_view
)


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
                and prefix + name not in UNTIMED.split()
            ):
                yield prefix + name, f


def usual_arguments(function: Callable[..., Any]) -> str:
    needed = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    return "(x, y)" if sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in needed) == 2 else "(x,)"


def find(name: str, *modules: Any) -> Any:
    found = (reduce(lambda x, part: getattr(x, part, None), name.split("."), m) for m in modules)
    return next(filter(None, found), None)


def seconds(function: Any, args: Any, finish: Callable[..., object]) -> float | None:
    """Return the best time of a call, or None if the library cannot make it."""

    def timed(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            finish(function(*args))
        return (time.perf_counter() - start) / count

    try:
        timed(1)
    except Exception:
        return None
    once = min(timed(1), timed(1))  # The second call may be the one that compiles.
    if once > SECONDS:
        return once
    count = int(SECONDS / 4 / once) + 1
    return min(timed(count) for _ in range(4))


def evaluate(result: Any) -> None:
    if type(result) is nd.NDArray:
        nd.evaluate(result)
    elif isinstance(result, tuple | list):
        nd.evaluate(*result)


def own_ways(name: str, function: Any, args: Any) -> dict[str, tuple[Any, Any]]:
    places = [n for n, x in enumerate(args) if isinstance(x, nd.NDArray | list)]

    def traced(*given: Any) -> Any:
        return function(*(dict(enumerate(args)) | dict(zip(places, given, strict=True))).values())

    ways = {"function": (function, args)}
    if places:
        ways["np.*"] = (find(name, np), args)
        ways["method"] = (find(name, nd.NDArray), args)
        ways["jit"] = (nd.jit(traced), [args[n] for n in places])
    return ways


def race(
    size: str, layout: str, functions: list[Any], ways: list[str], rounds: int
) -> Iterator[dict[str, Any]]:
    def scope(xp: Any, load: Any) -> dict[str, Any]:
        return arrays(SIDES[size], layout == "strided", load) | {"xp": xp, "side": SIDES[size]}

    own, peers = (
        scope(nd, nd.asarray),
        {"numpy": ((NEWER_NUMPY, np, special), scope(np, np.asarray))},
    )
    if find_spec("torch"):
        torch = libraries.torch_eager().xp
        # Its default driver finds no singular values, and NumPy's `lstsq` returns them.
        alike = SimpleNamespace(
            linalg=SimpleNamespace(lstsq=partial(torch.linalg.lstsq, driver="gelsd"))
        )
        peers["torch"] = ((alike, torch), scope(torch, torch.from_numpy))
    rows: dict[str, dict[str, Any]] = {name: {"name": name} for name, _ in functions}
    texts = {name: ARGUMENTS.get(name) or usual_arguments(f) for name, f in functions}

    def note(name: str, column: str, found: float | None) -> None:
        rows[name][column] = min(filter(None, (found, rows[name].get(column))), default=None)

    # One library at a time, since each one's idle threads spin for a while. So do those of BLAS,
    # and each round takes the functions in another order, so that none always follows it.
    for turn in range(rounds):
        order = random.Random(turn).sample(functions, len(functions))
        for name, function in order:
            for way, call in own_ways(name, function, eval(texts[name], own)).items():
                if way in ways:
                    note(name, way, seconds(*call, evaluate))
        for peer, (modules, names) in peers.items():
            for name, _ in order:
                if peer == "numpy" or name not in UNLIKE_IN_TORCH.split():
                    note(name, peer, seconds(find(name, *modules), eval(texts[name], names), id))
    for row in rows.values():
        best = min(filter(None, map(row.get, peers)), default=None)
        ratios = {way: best / row[way] for way in ways if best and row.get(way)}
        yield row | {"size": size, "layout": layout, "best": best, "ratios": ratios}


def show(rows: list[dict[str, Any]], ways: list[str], count: int) -> None:
    def cell(seconds: float | None) -> str:
        return f"{seconds * 1e6:10.1f}" if seconds else f"{'-':>10}"

    def lost(row: dict[str, Any]) -> float:
        """Views cost microseconds at any size: at large sizes they would hide the real gaps."""
        return float(min(row["ratios"].values(), default=np.inf) + 1e6 * (kind(row) == INSTANT))

    def kind(row: dict[str, Any]) -> str:
        is_instant = row["size"] == "large" and (row["best"] or 1) < INSTANT_SECONDS
        return INSTANT if is_instant else str(row["size"])

    columns = ("numpy", "torch", *ways)
    print(f"{'microseconds':38}", *(f"{name:>10}" for name in columns), "  worst")
    for row in sorted(rows, key=lost)[:count]:
        worst = f"{min(row['ratios'].values()):6.2f}x" if row["ratios"] else ""
        title = f"{row['name']} {row['size']} {row['layout']}"
        print(f"{title:38}", *(cell(row.get(name)) for name in columns), worst)
    for size in (*SIDES, INSTANT):
        for way in ways:
            if found := [r["ratios"][way] for r in rows if kind(r) == size and way in r["ratios"]]:
                mean, under = statistics.geometric_mean(found), sum(x < 0.85 for x in found)
                print(f"{size}, {way}: {mean:.2f}x the best; {under} of {len(found)} under 0.85x")
    for way in {"function", "jit"} & {*ways}:
        if failed := {row["name"] for row in rows if row.get(way, 1) is None}:
            print(f"Raised an error ({way}):", *sorted(failed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choose = partial(parser.add_argument, nargs="+")
    choose("--only", default=["*"], metavar="PATTERN")
    for option, choices in {
        "sizes": SIDES,
        "layouts": ("contiguous", "strided"),
        "ways": WAYS,
    }.items():
        choose(f"--{option}", choices=choices, default=list(choices))
    parser.add_argument("--part", default="1/1", help="a slice of the functions, as in 2/4")
    parser.add_argument("--rounds", type=int, default=2, help="how often to time each function")
    parser.add_argument("--worst", type=int, default=40, help="how many rows to print")
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    arguments = parser.parse_args()
    part, parts = map(int, arguments.part.split("/"))
    functions = [x for x in public() if any(fnmatchcase(x[0], p) for p in arguments.only)]
    warnings.simplefilter("ignore")
    rows = [
        row
        for size in arguments.sizes
        for layout in arguments.layouts
        for row in race(
            size, layout, functions[part - 1 :: parts], arguments.ways, arguments.rounds
        )
    ]
    show(rows, arguments.ways, arguments.worst)
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
