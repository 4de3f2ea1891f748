"""Compiling CUDA source with g++, and running it on an emulated grid."""

import ctypes
import hashlib
import os
import subprocess
import threading
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
BUILT = HERE.parents[1] / ".pytest_cache" / "cuda_emulator"

_KERNEL_OPTIONS = [
    *("-O0", "-nostdlib", "-ffp-contract=off", "-fsanitize=alignment,bounds", "-w"),
    *("-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fno-threadsafe-statics"),
]
_ENTRY = """
template <class W> static void call(void (*kernel)(W), const void* words) { kernel(*(W*)words); }
template <class W> static int size(void (*)(W)) { return sizeof(W); }
extern "C" void entry(const void* words) { call(kernel, words); }
extern "C" int parameter_bytes() { return size(kernel); }
"""
_lock = threading.Lock()


def _library(source, options):
    path = BUILT / f"{hashlib.sha256(repr((source, options)).encode()).hexdigest()[:32]}.so"
    if not path.exists():
        BUILT.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", *options, "-xc++", "-"]
        done = subprocess.run(
            [*command, "-Wl,-Bsymbolic", "-o", partial],
            input=source,
            text=True,
            capture_output=True,
        )
        assert not done.returncode, done.stderr
        partial.replace(path)
    return path


@cache
def _grid():
    path = _library((HERE / "grid.cpp").read_text(), ["-O1", "-fcf-protection=none"])
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    grid = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    grid.launch.restype = ctypes.c_char_p
    return grid


def compiled(source, architecture):
    """Stand in for NVRTC. The "cubin" is the path of a shared library."""
    return bytes(_library((HERE / "device.h").read_text() + source + _ENTRY, _KERNEL_OPTIONS))


class Kernel:
    def __init__(self, cubin):
        _grid()
        self._library = ctypes.CDLL(cubin.decode())

    def run(self, blocks, threads, parameter):
        assert len(parameter) == self._library.parameter_bytes()
        with _lock:
            fault = _grid().launch(self._library.entry, parameter, blocks, threads)
        assert fault is None, fault.decode()
