"""Kernels serve other processors, and NumPy does the work where none can be loaded."""

import errno
import re
import sys
from contextlib import contextmanager

import fuzzing
import numpy as np
import pytest
import scipy.fft
from compiler.test_schedule import PROGRAMS, as_tuple, numbers
from fresh import forget_kernels, run
from kernel_families import FAMILIES, check_family
from lowerings import AARCH64, AVX2, SSE2, runnable_targets

import ndfuse as nd
from ndfuse._backends.cpu import gemm, jit, program, runtime
from ndfuse._backends.cpu.target import Target

# On macOS, LLVM names the processor and lists none of its features.
MACOS = Target("arm64-apple-darwin23.6.0", "apple-m1", frozenset())
WINDOWS = AVX2._replace(triple="x86_64-pc-windows-msvc-elf")
# The start of each target's object code: its format's signature, and then its processor's number.
FOREIGN = {
    AARCH64: rb"\x7fELF.{14}\xb7\x00",
    MACOS: rb"\xcf\xfa\xed\xfe\x0c\x00\x00\x01",
    WINDOWS: rb"\x7fELF.{14}\x3e\x00",
}


def is_for(target, code):
    return bool(re.match(FOREIGN[target], code, re.DOTALL))


@pytest.fixture(autouse=True)
def _cold():
    forget_kernels()
    with nd.config(mode="auto"):
        yield
    forget_kernels()


def aim_at(target, monkeypatch):
    for module in list(sys.modules.values()):
        if (
            module is not program
            and getattr(module, "__dict__", {}).get("target") is program.target
        ):
            monkeypatch.setattr(module, "target", lambda: target)
    monkeypatch.setattr(program, "target", lambda: target)


def check_programs():
    for function, shape, _, _ in PROGRAMS.values():
        data = numbers(*shape, dtype="float64")
        results = zip(
            as_tuple(function(nd, nd.asarray(data))), as_tuple(function(np, data)), strict=True
        )
        for found, expected in results:
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("target", [AVX2, SSE2], ids=["avx2", "sse2"])
def test_older_processors(target, monkeypatch):
    if target not in runnable_targets():
        pytest.skip("this processor cannot run that code")
    aim_at(target, monkeypatch)
    check_programs()
    for seed in range(100, 104):
        fuzzing.check(seed, "core", "guarded")


@pytest.mark.parametrize("target", FOREIGN, ids=lambda target: target.triple)
def test_the_runtime_compiles_for_other_platforms(target):
    code = jit.object_code(runtime.assembly(target), target)
    assert is_for(target, code)
    # The linker looks names up as C spells them, which on macOS is with an underscore.
    assert (b"_share\0" in code) == (target is MACOS)


@contextmanager
def compiling_for(target, monkeypatch):
    """Compile each text for a target, and then for this processor, so that it can be checked."""
    compiled, load = [], jit.Code.__init__

    def both(code, text, asked, *names, **options):
        if asked is target:
            compiled.append(is_for(target, jit.object_code(text, target, **options)))
        load(code, text, runnable_targets()[0], *names, **options)

    aim_at(target, monkeypatch)
    monkeypatch.setattr(jit.Code, "__init__", both)
    yield
    assert set(compiled) == {True}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_compiles_for_macos(family, monkeypatch):
    with compiling_for(MACOS, monkeypatch):
        check_family(family, 301, "float32")


def test_the_product_has_a_form_for_neon(monkeypatch):
    with compiling_for(AARCH64, monkeypatch):
        check_family("products", 301, "float32")
    assert gemm.is_available()


@pytest.mark.parametrize("target", [AARCH64, MACOS], ids=["linux", "macos"])
def test_our_fourier_transform_runs_on_arm(target, monkeypatch):
    monkeypatch.setattr(scipy.fft, "fft", None)
    data = numbers(600, 256, dtype="float64") * 1j
    with compiling_for(target, monkeypatch):
        np.testing.assert_allclose(nd.fft.fft(nd.asarray(data)), np.fft.fft(data), atol=1e-10)


def test_without_a_compiler_numpy_does_the_work(monkeypatch):
    def refuse(*args, **keywords):
        raise RuntimeError("no executable memory")

    monkeypatch.setattr(jit.Code, "__init__", refuse)
    # With `strict=True`, what cannot be compiled is an error.
    monkeypatch.setattr(nd, "jit", lambda function, strict=False, jit=nd.jit: jit(function))
    with pytest.warns(RuntimeWarning, match="on NumPy alone"):
        check_programs()
        for family in FAMILIES:
            check_family(family, 301, "float32")
        for seed in range(10):
            fuzzing.check(seed, "core", "compiled")


@pytest.mark.parametrize("is_lasting", [True, False], ids=["no compiler", "one kernel"])
def test_a_failure_to_compile_is_remembered(is_lasting, monkeypatch):
    attempts, load = [], jit.Code.__init__

    def refuse(code, text, *args, **keywords):
        attempts.append(text)
        if is_lasting or "fmul" in text:
            raise PermissionError(errno.EACCES, "no executable memory")
        load(code, text, *args, **keywords)

    monkeypatch.setattr(jit.Code, "__init__", refuse)
    x = nd.asarray(np.arange(300_000.0))
    with pytest.warns(RuntimeWarning, match="on NumPy.*no executable memory") as caught:
        assert (x * 3 + 1).max().item() == 899_998
    assert (len(caught), nd.config().mode) == (1, "eager" if is_lasting else "auto")
    attempts.clear()
    assert (x * 3 + 1).max().item() == 899_998
    if is_lasting:
        assert (x[x > 7] - 1).min().item() == 7
    assert not attempts


@pytest.mark.skipif(sys.platform != "linux", reason="lays out Linux's address space")
def test_kernels_load_where_free_pages_are_gigabytes_apart():
    code = """
import ctypes, mmap, ndfuse as nd
x = nd.arange(100_000.0) + 0
nd.evaluate(x * 2 + 1)
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
def reserve(nbytes):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    return libc.mmap(None, ctypes.c_size_t(nbytes), 0, flags, -1, ctypes.c_long(0))
start = reserve(96 << 30)
for _ in range(1 << 16):
    if reserve(mmap.PAGESIZE) < start:
        break
for gap in range(1, 32):
    libc.munmap(ctypes.c_void_p(start + gap * (3 << 30)), ctypes.c_size_t(mmap.PAGESIZE))
print(nd.exp(x * 0).sum().item(), nd.cos(x * 0).sum().item())
"""
    assert run(code) == "100000.0 100000.0"
