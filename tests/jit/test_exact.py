"""What `--exact` compiles: regions whose results have the very bits of plain NumPy and Python."""

import numpy as np
import pytest
from fuzzing_functions import comparing
from fuzzing_functions.comparing import exact_jit
from fuzzing_functions.programs import generate
from test_native_functions import ROUNDED, arguments, cases, check, defined

import ndfuse as nd

MORE = """
A.sum(); A.sum(0); A.T.mean(1); (A * B).prod(0); x @ y; A @ S; A.T @ A; A.dot(x); np.vdot(Z, Z)
A[A > 0].sum(); np.trace(S); k.mean(); np.maximum(-0.0 * A, 0); np.clip(-0.0 * A, 0, 1); Z * Z[::-1]
np.outer(Z[0], Z[1]); A**3; np.power(abs(A), 0.5); Z**2; np.histogram(x, weights=y); np.cumsum(A)
x[0] ** 3; float(x[0]) ** 2; abs(k[0]) ** 0.3; np.exp(np.float32(x[0])); np.tanh(x[0]); sum(x)
Z[0, 0] / Z[1, 1]; Z[0, 0] * Z[1, 1]; np.multiply(Z[0, 0], Z[1, 1]); abs(Z[0, 0]); np.abs(Z[0, 0])
np.exp(x, out=y); np.sin(A.astype(np.float32)); np.arange(0.1, n, 0.3)
"""

UPDATES = """
Z *= Z[0]; Z[A > 0] *= Z[0, 0]; A **= 3; x[k] **= 3; return Z * (Z + 1j)
return (A.T * 2 + B.T.copy()).sum()
"""

FUNCTIONS = 60


def same_bits(found, expected, strict):
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


def rough(*size):
    return [
        x / 7 if getattr(x, "dtype", np.dtype(int)).kind in "fc" else x for x in arguments(*size)
    ]


def agree(body, strict=True):
    plain = defined(body)
    jitted = exact_jit(plain, strict)
    for size in ((4, 3, "C"), (37, 9, "F"), (403, 331, "C")):
        check(*((f(*(given := rough(*size))), *given) for f in (jitted, plain)), same_bits)
    return jitted


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize(("jit", "length"), [(nd.jit, 128), (exact_jit, 30_000)])
def test_sums_that_have_numpys_bits(jit, length, dtype):
    def sums(x, out):
        for i in range(len(out)):
            n = i * len(x) // len(out)
            out[i] = x[:n].sum(), (x[:n] * 3).sum(), np.sum(x[:n:2][::-1]), x[: n + 1].mean()
        return out

    x = (np.random.default_rng(0).standard_cauchy(length) * 1.1).astype(dtype)
    x[0] = -0.0
    with nd.config(mode="auto"):
        found = jit(sums, strict=True)(x, np.zeros((128, 4), dtype))
    same_bits(found, sums(x, np.zeros((128, 4), dtype)), True)


@pytest.mark.parametrize("expression", cases(ROUNDED) + cases(MORE))
def test_rounded_functions_stay_in_the_region(expression):
    agree(f"return {expression}", strict="math.hypot" not in expression)


@pytest.mark.parametrize("statement", cases(UPDATES))
def test_updates_and_temporaries(statement):
    agree(statement)


def test_a_refusal_names_the_option():
    jitted = agree("return math.hypot(x[0], n)", strict=False)
    assert "`--exact`" in str(jitted.explain(*rough(4, 3, "C")))


def test_generated_functions_have_the_same_bits():
    compiled = 0
    for seed in range(1000, 1000 + FUNCTIONS):
        verdict = comparing.check(generate(seed, is_exact=True), exact_jit)
        assert not verdict.kind, f"python tools/fuzz_jit.py --exact --shrink {seed}"
        compiled += verdict.compiled
    assert compiled >= FUNCTIONS // 2


def test_those_functions_notice_the_usual_rounding():
    programs = (generate(seed, is_exact=True) for seed in range(1000, 1000 + FUNCTIONS))
    assert any(comparing.check(program, nd.jit).kind == "value" for program in programs)
