"""The suites by name. To add one, write a file of cases and list it here."""

from dataclasses import replace

from ndfuse._bench.case import Suite
from ndfuse._bench.suites import (
    core,
    extras,
    gradients,
    operations,
    single,
    standard,
    wide1,
    wide2,
    wide3,
    wide4,
    wide5,
    wide6,
    wide7,
)

_FIRST_CALLS = {
    name: replace(case, sizes=case.sizes[:1]) for name, case in core.suite.cases.items()
}
_WIDE = (
    wide1.suite.cases
    | wide2.suite.cases
    | wide3.suite.cases
    | wide4.suite.cases
    | wide5.suite.cases
    | wide6.suite.cases
    | wide7.suite.cases
)

# These spend tens of operations, or a transcendental function, on each element that they load.
_COMPUTE_BOUND = (
    "haversine", "black_scholes", "nbody", "kmeans_distances", "kernel_density", "lennard_jones",
    "monte_carlo_option", "lorenz_ensemble", "mandelbrot", "lomb_scargle",
)  # fmt: skip

_GPU_PEERS = ("cupy", "torch-gpu", "torch.compile-gpu")
_LARGE = {name: replace(case, sizes=case.sizes[1:]) for name, case in core.suite.cases.items()}

SUITES = {
    "core": core.suite,
    "small": operations.small,
    "sweep": operations.sweep,
    "cold": Suite(peers=["numpy"], kind="cold", cases=_FIRST_CALLS),
    "gradients": gradients.traced,
    "gradients-eager": gradients.untraced,
    "single": single.suite,
    "scaling": Suite(
        peers=["numpy", "one-thread"],
        ratios=["one-thread"],
        rivals=["one-thread"],
        cases={name: (core.suite.cases | _WIDE)[name] for name in _COMPUTE_BOUND},
    ),
    "standard": standard.suite,
    "extras": extras.suite,
    "gpu": Suite(
        peers=("numpy", *_GPU_PEERS), ratios=_GPU_PEERS, cases=_LARGE, contender="ndfuse-gpu"
    ),
    "wide": Suite(cases=_WIDE),
    "wide1": wide1.suite,
    "wide2": wide2.suite,
    "wide3": wide3.suite,
    "wide4": wide4.suite,
    "wide5": wide5.suite,
    "wide6": wide6.suite,
    "wide7": wide7.suite,
}
