"""Print what ndfuse finds on this machine: processor, threads, BLAS, kernel cache and GPUs."""

import argparse
import platform
from importlib import metadata

import numpy as np

import ndfuse as nd
from ndfuse._backends import cpu
from ndfuse._backends.cuda.driver import _census
from ndfuse.cli._errors import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    """There are no options."""


_WRONG = "give a wrong result"


def _state_of_kernels() -> str:
    with nd.config(mode="compiled"):
        if (nd.arange(1_000_000) * 2).sum() != 999_999_000_000:
            return _WRONG
        return "cannot be loaded, so NumPy does the work" if nd.config().mode == "eager" else "work"


def run(arguments: argparse.Namespace) -> None:
    settings = nd.config()
    blas = np.show_config("dicts")["Build Dependencies"]["blas"]
    packages = ", ".join(f"{x} {metadata.version(x)}" for x in ("numpy", "scipy", "llvmlite"))
    kernels = _state_of_kernels()
    report = {
        "ndfuse": f"{nd.__version__} in {settings.mode} mode",
        "Python": f"{platform.python_version()} with {packages}",
        "processor": cpu.describe_processor(),
        "threads": settings.threads,
        "BLAS": f"{blas['name']} {blas.get('version', '')}",
        "cache": cpu.describe_cache(),
        "GPU": _census()[1],
        "kernels": kernels,
    }
    for name, value in report.items():
        print(f"{name:10} {value}")
    if kernels == _WRONG:
        raise CommandError("a kernel gave a wrong result; please report this, with the lines above")
