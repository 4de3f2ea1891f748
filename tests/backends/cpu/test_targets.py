"""Kernels serve other processors, and NumPy does the work where none can be loaded."""

import sys

import fuzzing
import numpy as np
import pytest
from compiler.test_schedule import PROGRAMS, as_tuple, numbers
from fresh import forget_kernels, run
from kernel_families import FAMILIES, check_family
from lowerings import AARCH64, AVX2, SSE2, runnable_targets

import ndfuse as nd
from ndfuse._backends.cpu import jit, program, runtime

ELF_MACHINE, ARM_64 = slice(18, 20), b"\xb7\x00"


@pytest.fixture(autouse=True)
def _cold():
    forget_kernels()
    with nd.config(mode="auto"):
        yield
    forget_kernels()


def aim_at(target, monkeypatch):
    for module in list(sys.modules.values()):
        if module is not program and vars(module).get("target") is program.target:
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


def test_the_runtime_compiles_for_aarch64():
    assert jit.object_code(runtime.assembly(AARCH64), AARCH64)[ELF_MACHINE] == ARM_64


def compiled_for_aarch64(family, dtype, monkeypatch):
    """Compile each text for aarch64, and then for this processor, so that it can be checked."""
    compiled, load = [], jit.Code.__init__

    def both(code, text, target, *names, **options):
        if target is AARCH64:
            compiled.append(jit.object_code(text, target)[ELF_MACHINE])
        load(code, text, runnable_targets()[0], *names, **options)

    aim_at(AARCH64, monkeypatch)
    monkeypatch.setattr(jit.Code, "__init__", both)
    check_family(family, 301, dtype)
    return set(compiled) == {ARM_64}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_compiles_for_aarch64(family, monkeypatch):
    assert compiled_for_aarch64(family, "float32", monkeypatch)


def test_without_a_compiler_numpy_does_the_work(monkeypatch):
    def refuse(*args, **keywords):
        raise RuntimeError("no executable memory")

    monkeypatch.setattr(jit.Code, "__init__", refuse)
    with pytest.warns(RuntimeWarning, match="on NumPy alone"):
        check_programs()
        for family in FAMILIES:
            check_family(family, 301, "float32")
        for seed in range(10):
            fuzzing.check(seed, "core", "compiled")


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
