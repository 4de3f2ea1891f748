"""Derive the constants of the vector maths and write them to `_ir/maths/coefficients.py`.

Run `python tools/fit_polynomials.py`. It prints each fit's worst relative error in the function
that it serves, in units of 2**-24 or 2**-53: one unit is between half a ULP and one ULP.

A fit is weighted least squares on Chebyshev nodes, reweighted towards the minimax solution by
Lawson's method. Coefficients are rounded one at a time, lowest first, and the higher ones make up
for each rounding.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import mpmath as mp  # type: ignore[import-untyped]

Real: TypeAlias = Any
Sample: TypeAlias = tuple[Real, Real, Real]

OUTPUT = Path(__file__).parents[1] / "src/ndfuse/_ir/maths/coefficients.py"
NODES = 240
REWEIGHTINGS = 12


class Format(NamedTuple):
    name: str
    precision: int
    exponent_bits: int


class Fit(NamedTuple):
    """`sample` maps a point of the interval to the variable, the wanted value and its weight."""

    sample: Callable[[Real], Sample]
    low: float
    high: float
    terms: int


def exp(r: Real) -> Sample:
    """exp(r) = 1 + r + r**2 P(r)"""
    return r, (mp.expm1(r) - r) / r**2, r**2 / mp.exp(r)


def expm1(r: Real) -> Sample:
    """expm1(r) = r + r**2 P(r)"""
    return r, exp(r)[1], r**2 / mp.expm1(r)


def exp2(r: Real) -> Sample:
    """2**r = 1 + r P(r)"""
    return r, (2**r - 1) / r, r / 2**r


def log(z: Real) -> Sample:
    """log((1 + s) / (1 - s)) = 2 s + s z P(z), with z = s**2"""
    s = mp.sqrt(z)
    return z, 2 * (mp.atanh(s) - s) / s**3, z / 2


def log_step(z: Real) -> Sample:
    """log((2 + t) / (2 - t)) = t + t z P(z), with z = t**2. `pow` magnifies its error 700-fold."""
    return z, log(z / 4)[1] / 8, 700 * z


def odd(function: Callable[[Real], Real]) -> Callable[[Real], Sample]:
    """function(r) = r + r z P(z), with z = r**2"""

    def sample(z: Real) -> Sample:
        r = mp.sqrt(z)
        return z, (function(r) - r) / r**3, r**3 / function(r)

    return sample


def cbrt(y: Real) -> Sample:
    """cbrt(y) = P(y), roughly"""
    return y, mp.cbrt(y), 1 / mp.cbrt(y)


def erf(x: Real) -> Sample:
    """erf(x) = w / sqrt(1 + w**2), with w = x + x P(x**2)"""
    rest = 1 - mp.erf(x) ** 2
    w = mp.erf(x) / mp.sqrt(rest)
    return x**2, w / x - 1, rest * x / w


def erfc(t: Real) -> Sample:
    """erfc(x) = exp(-x**2) (1 + t P(t - 1/2)) / (1 + 2 x), with t = x / (x + 3)"""
    x = 3 * t / (1 - t)
    return t - 0.5, (mp.erfc(x) * (1 + 2 * x) * mp.exp(x**2) - 1) / t, t


def erfinv_centre(w: Real) -> Sample:
    """erfinv(x) = x (sqrt(pi) / 2 + w P(w - 2)), with w = -log(1 - x**2)"""
    x = mp.sqrt(-mp.expm1(-w))
    ratio = mp.erfinv(x) / x
    return w - 2, (ratio - mp.sqrt(mp.pi) / 2) / w, w / ratio


def erfinv_tail(s: Real) -> Sample:
    """erfinv(x) = s + P(1 / s - 3/8), with s = sqrt(-log(1 - x**2))"""
    value = mp.erfinv(mp.sqrt(-mp.expm1(-(s**2))))
    return 1 / s - 0.375, value - s, 1 / value


def fits(single: bool) -> dict[str, Fit]:
    # The reductions choose their multiple in working precision, so they overshoot a little.
    overshoot = 0.045 if single else 0.001
    return {
        "EXP": Fit(exp, -0.3467, 0.3467, 5 if single else 10),
        "EXPM1": Fit(expm1, -0.3467, 0.3467, 5 if single else 10),
        "EXP2": Fit(exp2, -0.5, 0.5, 6 if single else 11),
        "LOG": Fit(log, 0, 0.2**2, 3 if single else 7),
        "LOG_STEP": Fit(log_step, 0, 0.041**2, 2 if single else 4),
        "SIN": Fit(odd(mp.sin), 0, (mp.pi / 2 + overshoot) ** 2, 4 if single else 8),
        "TAN": Fit(odd(mp.tan), 0, (mp.pi / 4 + overshoot) ** 2, 7 if single else 14),
        "ASIN": Fit(odd(mp.asin), 0, 0.25, 5 if single else 12),
        "ATAN": Fit(odd(mp.atan), 0, 1, 8 if single else 20),
        "CBRT": Fit(cbrt, 0.375, 3, 5),
        "ERF": Fit(erf, 0, 4 if single else 6, 10 if single else 28),
        "ERFC": Fit(erfc, 0, 0.78 if single else 0.902, 10 if single else 22),
        "ERFINV_CENTRE": Fit(erfinv_centre, 0, 4, 8 if single else 18),
        "ERFINV_TAIL": Fit(erfinv_tail, 2, 4 if single else 6.01, 8 if single else 28),
    }


def rounded(value: Real, precision: int, rounding: str = "n") -> Real:
    return mp.fadd(value, 0, prec=precision, rounding=rounding)


def least_squares(
    samples: list[Sample], emphasis: list[Real], terms: int, precision: int
) -> list[Real]:
    """Solve the normal equations, rounding each coefficient as it is substituted back."""
    xs, values, weights = zip(*samples, strict=True)
    column = [share * weight**2 for share, weight in zip(emphasis, weights, strict=True)]
    moments, targets = [], []
    for _ in range(2 * terms - 1):
        moments.append(mp.fsum(column))
        targets.append(mp.fdot(column, values))
        column = [item * x for item, x in zip(column, xs, strict=True)]
    rows = [[*moments[row : row + terms], targets[row]] for row in range(terms)]
    for pivot in reversed(range(terms)):
        for row in range(pivot):
            factor = rows[row][pivot] / rows[pivot][pivot]
            rows[row] = [a - factor * b for a, b in zip(rows[row], rows[pivot], strict=True)]
    found: list[Real] = []
    for power, equation in enumerate(rows):
        rest = equation[-1] - mp.fdot(equation[:power], found)
        found.append(rounded(rest / equation[power], precision))
    return found


def solve(fit: Fit, precision: int) -> tuple[Real, list[Real]]:
    """Return the least worst error that was reached, and its coefficients, lowest first."""
    shares = [mp.sin(mp.pi * (node + 0.5) / (2 * NODES)) ** 2 for node in range(NODES)]
    samples = [fit.sample(fit.low + (fit.high - fit.low) * share) for share in shares]
    emphasis = [mp.mpf(1)] * NODES
    attempts = []
    for _ in range(REWEIGHTINGS):
        found = least_squares(samples, emphasis, fit.terms, precision)
        errors = [
            abs((mp.polyval(found, x, asc=True) - value) * weight) for x, value, weight in samples
        ]
        attempts.append((max(errors), found))
        emphasis = [share * error for share, error in zip(emphasis, errors, strict=True)]
    return min(attempts)


def parts(value: Real, *precisions: int, rounding: str = "n") -> list[Real]:
    """Split `value` into a sum of numbers with the given counts of significant bits."""
    found: list[Real] = []
    for precision in precisions:
        found.append(rounded(value - mp.fsum(found), precision, rounding))
    return found


def tables(format: Format) -> Iterator[tuple[str, list[Real]]]:
    precision = format.precision
    for name, fit in fits(format.name == "float32").items():
        error, found = solve(fit, precision)
        print(f"{name:14} {format.name} {fit.terms:2} terms {float(error * 2**precision):10.4f}")
        yield name, found
    # So few bits that a product with any exponent is exact.
    short = precision - format.exponent_bits
    yield "LN2", parts(mp.ln2, short, precision)
    # Rounded down: both parts are positive, so an infinite exponent times each has one sign.
    yield "LOG10_2", parts(mp.log10(2), precision, precision, rounding="d")
    yield "PI", parts(mp.pi, precision, precision, precision)
    # log(k / 16) for k from 12 to 27, at index k % 16. The heads are on the grid of LN2's.
    logs = [mp.log(mp.mpf(12 + (index - 12) % 16) / 16) for index in range(16)]
    heads = [mp.nint(value * 2**short) / 2**short for value in logs]
    yield "LOG_HEADS", heads
    yield "LOG_TAILS", [rounded(a - b, precision) for a, b in zip(logs, heads, strict=True)]


def main() -> None:
    mp.mp.dps = 120
    entries: dict[str, str] = {}
    for format in (Format("float32", 24, 8), Format("float64", 53, 11)):
        for name, values in tables(format):
            entry = f"{format.name}: {tuple(map(float, values))},"
            entries[name] = entries.get(name, "") + entry
    lines = [
        '"""Written by tools/fit_polynomials.py, which says what each table is. Do not edit."""\n',
        "from typing import TypeAlias\n",
        "from ndfuse._basics.dtypes import DType, float32, float64\n",
        "Table: TypeAlias = dict[DType, tuple[float, ...]]\n",
        *(f"{name}: Table = {{{entry}}}" for name, entry in entries.items()),
    ]
    OUTPUT.write_text("\n".join(lines))
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", OUTPUT], check=True)


if __name__ == "__main__":
    main()
