"""Code for macOS, linked by the linker that macOS would use, and run here.

The two systems pass our arguments in the same registers, so on Linux aarch64 this runs the very
instructions that Apple's processors would get.
"""

import re
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from fresh import forget_kernels
from kernel_families import check_family
from whole.test_essentials import orbit

import ndfuse as nd
from ndfuse._backends.cpu import jit, system, threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="runs Mach-O code on Linux")

MACH_O = b"\xcf\xfa\xed\xfe"
# Code stays loaded, since a routine that was made here may be used by a later test.
loaded = []


@pytest.fixture(autouse=True)
def _as_on_macos(monkeypatch):
    def load(code, text, target, *names, **options):
        processor = "arm64" if target.is_arm else "x86_64"
        target = target._replace(triple=f"{processor}-apple-darwin23.6.0")
        image = jit.object_code(text, target, **options)
        # With no unwind tables, the linker needs nothing of the system's unwinder.
        assert image.startswith(MACH_O) and not re.search(b"__compact_unwind|__eh_frame", image)
        builder = llvm.JITLibraryBuilder().add_object_img(image)
        for name in set(re.findall(rb"(?<=\0)_(\w+)(?=\0)", image)):
            if address := system.function_named(name.decode()):
                builder.import_symbol(f"_{name.decode()}", address)
        for name in names:
            builder.export_symbol(f"_{name}")
        loaded.append(library := builder.link(linker, f"library{len(loaded)}"))
        code.addresses = {name: library[f"_{name}"] for name in names}

    llvm.initialize_native_target()
    linker, before = llvm.create_lljit_compiler(use_jit_link=True), len(loaded)
    forget_kernels()
    monkeypatch.setattr(jit.Code, "__init__", load)
    with nd.config(mode="auto", threads=3):
        yield
    forget_kernels()
    assert len(loaded) > before


@pytest.mark.parametrize("family", ["maths", "scatters", "products"])
def test_kernels(family):
    check_family(family, 301, "float32")


def test_the_scheduler_of_threads():
    pool = threads.ThreadPool()
    pool.resize(3)
    assert pool.stop() == 2


def test_a_loop():
    def loop(x, generator, log):
        return orbit(x, generator, log)

    found, expected = ((np.arange(999.0), np.random.default_rng(0), []) for _ in range(2))
    assert nd.jit(loop, strict=True)(*found) == pytest.approx(orbit(*expected), rel=1e-12)
