"""The suites by name. To add one, write a file of cases and list it here."""

from dataclasses import replace

from ndfuse._bench.case import Suite
from ndfuse._bench.suites import core, extras, gradients, operations, single, standard, wide

_FIRST_CALLS = {
    name: replace(case, sizes=case.sizes[:1]) for name, case in core.suite.cases.items()
}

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
        cases={name: (core.suite.cases | wide.suite.cases)[name] for name in _COMPUTE_BOUND},
    ),
    "standard": standard.suite,
    "extras": extras.suite,
    "gpu": Suite(
        peers=("numpy", *_GPU_PEERS), ratios=_GPU_PEERS, cases=_LARGE, contender="ndfuse-gpu"
    ),
    "wide": wide.suite,
    **wide.SUBJECTS,
}
