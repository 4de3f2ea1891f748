"""Time scikit-learn on NDArray input against the same call on NumPy input, and compare results.

python tools/time_sklearn.py [--only GaussianMixture] [--profile]
"""

import argparse
import cProfile
import os
import pstats
import time
import warnings
from collections.abc import Callable
from typing import Any

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it when it is first imported.

import numpy as np
import sklearn
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import StandardScaler

import ndfuse as nd

REPEATS = 3


def mixture(covariance: str) -> Callable[[Any], Any]:
    options = {"init_params": "random_from_data", "max_iter": 3, "tol": 0, "random_state": 0}
    return lambda x: GaussianMixture(8, covariance_type=covariance, **options).fit(x).means_


CALLS: dict[str, tuple[Callable[[Any], Any], tuple[int, int]]] = {
    "GaussianMixture": (mixture("full"), (100_000, 16)),
    "GaussianMixture-diag": (mixture("diag"), (100_000, 16)),
    "StandardScaler": (lambda x: StandardScaler().fit_transform(x), (200_000, 50)),
    "rbf_kernel": (rbf_kernel, (4000, 50)),
}


def best(call: Callable[[Any], Any], x: Any) -> tuple[float, Any]:
    """Return the best time after a first call, and the result. NumPy input takes its usual path."""
    times = []
    with sklearn.config_context(array_api_dispatch=isinstance(x, nd.NDArray)):
        for _ in range(1 + REPEATS):
            start = time.perf_counter()
            result = call(x)
            if isinstance(result, nd.NDArray):
                nd.evaluate(result)
            times.append(time.perf_counter() - start)
    return min(times[1:]), np.asarray(result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--profile", action="store_true", help="show where ndfuse's time goes")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name in arguments.only:
        call, shape = CALLS[name]
        for dtype, tolerance in ((np.float64, 1e-9), (np.float32, 2e-3)):
            data = np.random.default_rng(0).normal(size=shape).astype(dtype)
            own, found = best(call, x := nd.array(data))
            theirs, expected = best(call, data)
            np.testing.assert_allclose(found, expected, tolerance, tolerance)
            times = f"NumPy {theirs * 1e3:6.1f} ms, ndfuse {own * 1e3:6.1f} ms"
            print(f"{name:21} {shape!s:13} {data.dtype}: {times}, {theirs / own:.2f}x")
        if arguments.profile:
            with cProfile.Profile() as profile:
                best(call, x)
            pstats.Stats(profile).sort_stats("cumulative").print_stats("sklearn|ndfuse", 25)


if __name__ == "__main__":
    main()
