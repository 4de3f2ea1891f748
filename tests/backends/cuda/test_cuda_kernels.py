"""Generated kernels against NumPy and the CPU's kernels: on a GPU, or else on an emulated one."""

from unittest import mock

import fuzzing
import numpy as np
import pytest
from cuda_emulator import forget_gpus, programs, toolchain
from fuzzing import kinds, writer
from oracle import check, sample

import ndfuse as nd
from ndfuse._backends.cuda import compiler, tuning
from ndfuse._bench import check as judge
from ndfuse._bench import libraries
from ndfuse._bench.suites import SUITES

pytestmark = pytest.mark.usefixtures("with_gpu")


def on_the_cpu(function, *args):
    with nd.config(default_device=nd.cpu(), mode="compiled"):
        found = function(*args)
        nd.evaluate(found)
    return found


def assert_alike(found, expected, name, tolerance=0.0):
    assert (found.device, found.dtype) == (nd.gpu(), expected.dtype), name
    found, expected = found.numpy(), expected.numpy()
    if found.dtype.kind in "biu":
        return np.testing.assert_array_equal(found, expected, name)
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_allclose(found, expected, tolerance, err_msg=name)
    if not tolerance:
        np.testing.assert_array_equal(
            np.signbit(found[found == 0]), np.signbit(expected[found == 0])
        )


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64"])
def test_elementwise_primitives_give_the_cpus_bits(dtype):
    found = programs.elementwise(np.dtype(dtype))
    nd.evaluate(found)
    for name, expected in on_the_cpu(programs.elementwise, np.dtype(dtype)).items():
        # For huge angles each device calls its own maths library.
        tolerance = 4 * nd.finfo(expected.dtype).eps if name in ("sin", "cos", "tan") else 0
        assert_alike(found[name], expected, name, float(tolerance))


@pytest.mark.parametrize("dtype", [nd.bool, nd.int16, nd.bfloat16, nd.float64], ids=str)
@pytest.mark.parametrize("shape, axis", [((37, 9), 1), ((301, 13), 0)])
def test_reductions_match_the_cpus(dtype, shape, axis):
    found = programs.reductions(dtype, shape, axis)
    nd.evaluate(found)
    for name, expected in on_the_cpu(programs.reductions, dtype, shape, axis).items():
        assert_alike(found[name], expected, name, 1e-12 if dtype == nd.float64 else 1e-2)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_numbers_fuse(dtype):
    def program(xp, z, x):
        w = z * xp.exp(1j * x) + 0.5j
        w[1:] = w[:-1] / (z[1:] + 9)
        return [xp.where(abs(z) < 1, z, w), (z * w).imag, w.sum(), w.mean(1), xp.roll(w, 2, 0)]

    z, x = sample((301, 37), dtype), sample((301, 37), "float32")
    check(program, z, x, tolerance=1e-5)
    assert len(nd.explain(abs(nd.asarray(z) ** 2 + 1j)).kernels) == 1


def test_random_draws_have_the_cpus_bits():
    found = programs.draws()
    nd.evaluate(found)
    for number, expected in enumerate(on_the_cpu(programs.draws)):
        assert_alike(found[number], expected, str(number))


def _softmax(xp, x, axis=-1):
    raised = xp.exp(x - x.max(axis, keepdims=True))
    return raised / raised.sum(axis, keepdims=True)


PATTERNS = {
    "misaligned views": ((1031,), lambda xp, x: x[1:-2] * x[3:] + x[:-3]),
    "reversed and strided": ((2063,), lambda xp, x: x[::-2] - x[::2]),
    "transposed": ((67, 67), lambda xp, x: x + x.T),
    "three axes": ((9, 7, 37), lambda xp, x: x[:, 1:, ::3] * x[:, :1, :13]),
    "whole sum": ((40_009,), lambda xp, x: (abs(x).sum(), x.argmax())),
    "rows in a warp": ((41, 101), lambda xp, x: (abs(x).sum(1), x.argmin(1))),
    "rows in a block": ((17, 2053), lambda xp, x: (abs(x).sum(1), x.argmin(1))),
    "few long rows": ((17, 16_411), lambda xp, x: x.argmax(1)),
    "columns": ((523, 131), lambda xp, x: (abs(x).sum(0), x.argmax(0))),
    "columns beside a store": ((523, 131), lambda xp, x: (y := abs(x) + 1, y.sum(0))),
    "middle axis": ((5, 211, 70), lambda xp, x: abs(x).sum(1)),
    "softmax in registers": ((19, 1001), _softmax),
    "softmax of long rows": ((16, 8209), _softmax),
    "softmax down columns": ((53, 45), lambda xp, x: _softmax(xp, x, 0)),
    "pairs": ((101, 3), lambda xp, x: ((x[:, None] - x) ** 2).sum(2).max(1)),
    "gather": ((53, 67), lambda xp, x: x[xp.arange(40) * 7 % 53] + x[:40, xp.arange(67)[::-1]]),
    "running totals": ((45, 67), lambda xp, x: (x.cumsum(0), x.cumsum(1))),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_ways_of_walking_memory(name):
    shape, program = PATTERNS[name]
    check(program, sample(shape, np.float32), tolerance=1e-5)


@pytest.mark.parametrize("name", SUITES["core"].cases)
def test_benchmark_programs(name):
    case, library = SUITES["core"].cases[name], libraries.ndfuse()
    results = library.prepare(case.program)(*map(library.load, case.inputs(20_011)))
    expected = judge.expected_results(case, 20_011)
    assert judge.fault(case, libraries.as_tuple(results), expected) == ""


def test_subnormal_numbers_survive_and_nothing_is_contracted():
    tiny = np.float32([1e-40, -3e-45, 1e-38])
    check(lambda xp, x: x * 0.5 + x, tiny)
    near = np.float32([1 + 2**-12])
    check(lambda xp, x: x * x - 1, near)


def test_a_sum_has_the_same_bits_wherever_its_data_starts():
    data = sample(5001, np.float32) * np.float32(1e3) ** sample(5001, np.int8, 1).clip(-3, 3)
    shifted = nd.asarray(np.concatenate([[0], data], dtype=np.float32))[1:]
    assert shifted.sum().tobytes() == nd.asarray(data).sum().tobytes()


def test_a_row_update_in_place_waits_for_all_its_readers():
    @nd.jit(strict=True)
    def step(scale, x):
        y = x * scale[:, None]
        scale += 1
        return y

    scale, x = sample(19), sample((19, 300))
    given = nd.asarray(scale)
    np.testing.assert_array_equal(step(given, nd.asarray(x)), x * scale[:, None])
    np.testing.assert_array_equal(given, scale + 1)


@pytest.mark.parametrize(
    "right, wrong, complaint",
    [
        ("__syncthreads();", "", "Not equal"),
        ("__syncthreads();", "if (thread) __syncthreads();", "same barrier"),
        ("% alignof(Wide<T, N>) == 0", "!= 0", "misaligned"),
    ],
)
def test_the_emulator_sees_faults(right, wrong, complaint, monkeypatch):
    if compiler.compiled is not toolchain.compiled:
        pytest.skip("a real GPU is not to be given broken kernels")
    monkeypatch.setattr(
        compiler, "compiled", lambda text, to: toolchain.compiled(text.replace(right, wrong), to)
    )
    forget_gpus()
    try:
        with pytest.raises(AssertionError, match=complaint):
            check(lambda xp, x: abs(x).sum(1), sample((17, 2053), np.float32), tolerance=1e-5)
    finally:
        forget_gpus()


class _Writer(writer.Writer):
    """NumPy cannot share a GPU's memory, so views stand in for what it would share."""

    def bind(self, text, names=None):
        if text.startswith(("share(", "export(")):
            text = f"{text[text.index('(') :]}[...]"
        return super().bind(f"xp.array({text})" if names is self.outside else text, names)


# With these, small arrays fill the chip and take the paths of large ones.
_SMALL_CHIPS = [
    {"FULL": tuning.FULL},
    {"FULL": 512, "BLOCK": 64, "LARGEST_BLOCK": 128, "LONG_ROW": 40, "PARALLEL_ROWS": 20},
    {"FULL": 64, "ROW_SHARE": 4},
]


@pytest.mark.parametrize("seed", range(9))
def test_random_programs(seed):
    chip = mock.patch.multiple(tuning, **_SMALL_CHIPS[seed % len(_SMALL_CHIPS)])
    with chip, mock.patch.object(kinds, "Writer", _Writer):
        fuzzing.check(seed, path="auto")
