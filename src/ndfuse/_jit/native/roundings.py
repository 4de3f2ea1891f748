"""Where NumPy's random distributions round, which its C compiler chose.

On ARM, `a * b + c` usually becomes one fused instruction. A trial draw shows what this build does.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ndfuse._basics.threads import shared_cache
from ndfuse._ir import scalar
from ndfuse._jit.evaluation.values import Refusal

# A way to compute a formula. It takes `fma` and the operands, all for floats or all for the IR.
Form: TypeAlias = Callable[..., Any]

_DRAWS = 64
_START, _WIDTH = 0.1, 0.7


def separate(_fma: Form, start: Any, width: Any, x: Any) -> Any:
    return start + width * x


_SCALINGS: tuple[Form, ...] = (separate, lambda fma, start, width, x: fma(width, x, start))
_SQUARES: tuple[Form, ...] = (
    lambda _fma, x, y: x * x + y * y,
    lambda fma, x, y: fma(x, x, y * y),
    lambda fma, x, y: fma(y, y, x * x),
)


def _fma(a: float, b: float, c: float) -> float:
    (p, q), (r, s), (t, u) = (x.as_integer_ratio() for x in (a, b, c))
    return (p * r * u + t * q * s) / (q * s * u)


def _matching(forms: tuple[Form, ...], draws: Callable[[Form], list[float]], numpys: Any) -> Form:
    for form in forms:
        if draws(form) == numpys.tolist():
            return form
    raise Refusal("draws with a formula that this build of NumPy rounds in an unknown way")


@shared_cache
def scaling(is_legacy: bool, name: str) -> Form:
    """Return how `uniform` or `normal` computes `start + width * x`."""
    seeded: Any = np.random.RandomState if is_legacy else np.random.default_rng
    if name == "uniform":
        standard, width = seeded(0).random(_DRAWS), _WIDTH - _START
    else:
        standard, width = seeded(0).standard_normal(_DRAWS), _WIDTH
    return _matching(
        _SCALINGS,
        lambda form: [form(_fma, _START, width, x) for x in standard.tolist()],
        getattr(seeded(0), name)(_START, _WIDTH, _DRAWS),
    )


@shared_cache
def _polar() -> Form:
    points = (2 * np.random.RandomState(0).random((_DRAWS, 2)) - 1).tolist()

    def normals(form: Form) -> list[float]:
        found = []
        for x, y in points:
            if (square := form(_fma, x, y)) < 1:
                factor = math.sqrt(-2 * math.log(square) / square)
                found += [factor * y, factor * x]
        return found[:_DRAWS]

    return _matching(_SQUARES, normals, np.random.RandomState(0).standard_normal(_DRAWS))


def square_of_radius(x: scalar.Expr, y: scalar.Expr) -> scalar.Expr:
    """Return `x * x + y * y`, as the polar method of `RandomState` computes it."""
    found: scalar.Expr = _polar()(scalar.fma, x, y)
    return found
