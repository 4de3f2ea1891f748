"""A GPU for machines that have none: a stand-in for CuPy, over kernels that g++ compiles.

It shows that the generated code and the library's own logic are right. It cannot show that they are
fast, nor that the real CuPy behaves as its stand-in does.
"""

import contextlib
import shutil
import sys
from types import ModuleType
from unittest import mock

import pytest

from cuda_emulator import standin, toolchain
from ndfuse._backends.cuda import compiler, driver, program
from ndfuse._basics.config import settings
from ndfuse._runtime.force import clear_plans


def forget_gpus():
    for cached in (driver.cupy, driver._handle, program._loaded):
        cached.cache_clear()
    clear_plans()


@contextlib.contextmanager
def replaced(modules):
    """Let these names import as these modules, or fail to where they are None."""
    before = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    forget_gpus()
    try:
        with mock.patch.object(settings, "uses_gpu", settings.uses_gpu):
            yield
    finally:
        forget_gpus()
        for name in modules:
            del sys.modules[name]
        sys.modules.update(before)


def stand_ins():
    modules = {name: ModuleType(name) for name in standin.MODULES}
    for name, module in modules.items():
        vars(module).update(standin.MODULES[name])
    return modules


@contextlib.contextmanager
def emulated():
    """Give this machine two GPUs."""
    if not shutil.which("g++") or sys.platform != "linux":
        pytest.skip("emulating a GPU needs g++ on Linux")
    pytest.importorskip("cuda.bindings.nvrtc")
    with replaced(stand_ins()), mock.patch.object(compiler, "compiled", toolchain.compiled):
        yield
