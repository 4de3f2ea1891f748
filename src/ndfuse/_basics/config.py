"""Process-wide settings, read from the environment at first use and changed by `config`."""

import math
import os
import sys
from contextlib import suppress
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics import tuning
from ndfuse._basics.device import CPU, Device, as_device
from ndfuse._basics.dtypes import DType, as_dtype, float32, float64

Mode = Literal["auto", "eager", "compiled"]

MAX_THREADS = 256


def _text_of(path: str) -> str:
    with open(path) as file:
        return file.read()


def _cpu_quota(cgroups: str | os.PathLike[str] = "/sys/fs/cgroup") -> float:
    """Return how many cores' worth of time the cgroup (version 2, else 1) allows."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = " ".join(_text_of(os.path.join(cgroups, x)) for x in names).split()
            if int(quota) > 0:
                return int(quota) / int(period)
    return math.inf


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return math.ceil(min(cores, _cpu_quota(), MAX_THREADS))


def _default_cache_dir() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.join(os.path.expanduser("~"), ".cache")
    return os.path.join(home, "ndfuse")


class Settings:
    """The values in force, and some that follow from them.

    Attributes:
        record_from: Work on this many elements is deferred. Only `_core/policy.py` reads it.
        chain_from: The same, for elementwise work that is costly or comes in a long chain.
        direct_below: The policy would run any smaller work on plain arrays at once.
        native_limits: That, and the size below which an array is small, for native code to read.
        is_watched: Every result has to be observed, and not only those of special arrays.
        needs_scopes: A GPU or a manager's byte cap is in use. Once set, it stays set.
        uses_gpu: Some array may be on a GPU, or be meant for one. Once set, it stays set.
    """

    mode: Mode
    threads: int
    cache_dir: str
    default_float: DType
    default_device: Device
    uses_gpu: bool
    check_finite: bool
    profiler: Any
    watchers: int
    record_from: int
    chain_from: int
    direct_below: int
    native_limits = np.zeros(2, np.int64)
    is_watched: bool
    needs_scopes: bool

    def update(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            setattr(self, name, value)
        self.record_from, self.chain_from = {
            "auto": (tuning.DEFER_FROM, tuning.CHAIN_FROM),
            "eager": (sys.maxsize, sys.maxsize),
            "compiled": (0, 0),
        }[self.mode]
        self.uses_gpu |= self.default_device is not CPU
        self.needs_scopes |= self.uses_gpu
        self.derive()

    def derive(self) -> None:
        self.is_watched = self.check_finite or self.watchers > 0
        self.direct_below = 0 if self.is_watched else self.chain_from
        self.native_limits[:] = min(self.direct_below, tuning.DEFER_FROM), tuning.DEFER_FROM


def _checked(name: str, value: Any, source: str) -> Any:
    match name:
        case "mode" if value not in get_args(Mode):
            raise ValueError(f"{source}: mode must be one of {get_args(Mode)}, got {value!r}")
        case "threads":
            if not str(value).isdecimal() or not 1 <= int(value) <= MAX_THREADS:
                raise ValueError(
                    f"{source}: threads must be a whole number from 1 to {MAX_THREADS}, "
                    f"got {value!r}"
                )
            return int(value)
        case "cache_dir":
            return os.path.abspath(os.path.expanduser(value)) if value else ""
        case "default_device":
            return as_device(value, source)
        case "default_float":
            dtype = as_dtype(value, source)
            if dtype not in (float32, float64):
                raise ValueError(f"{source}: default_float must be float32 or float64, got {dtype}")
            return dtype
    return value


def _from_environment() -> Settings:
    values = {"mode": "auto", "threads": _usable_cores(), "cache_dir": _default_cache_dir()}
    for name in values:
        variable = f"NDFUSE_{name.upper()}"
        if os.environ.get(variable):
            values[name] = _checked(name, os.environ[variable], variable)
    found = Settings()
    found.default_device, found.uses_gpu, found.needs_scopes = CPU, False, False
    found.update(
        {**values, "default_float": float64, "check_finite": False, "watchers": 0, "profiler": None}
    )
    return found


settings = _from_environment()


class config:
    """Change settings for the whole process: for good, or for the length of a `with` block.

    Args:
        mode: `"auto"` defers and compiles large work; `"eager"` never defers; `"compiled"`
            compiles at any size.
        threads: How many threads run a kernel. Results do not depend on it.
        cache_dir: Where compiled kernels are kept between runs; `""` keeps none.
        default_float: The dtype of Python floats and of the creation functions.
        default_device: Where arrays are made when nothing else says.
        check_finite: Raise `NonFiniteError` at the first operation that turns finite numbers into
            a NaN or an infinity. Every operation is then evaluated at once.

    The returned object has every setting as an attribute.

    >>> with nd.config(default_float=nd.float32):
    ...     nd.zeros(2).dtype
    dtype('float32')
    >>> nd.config().default_float
    dtype('float64')
    """

    mode: Mode
    threads: int
    cache_dir: str
    default_float: DType
    default_device: Device
    check_finite: bool

    def __init__(
        self,
        *,
        mode: Mode | None = None,
        threads: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        default_float: DTypeLike | None = None,
        default_device: Device | str | None = None,
        check_finite: bool | None = None,
    ) -> None:
        given = {
            "mode": mode,
            "threads": threads,
            "cache_dir": cache_dir,
            "default_float": default_float,
            "default_device": default_device,
            "check_finite": check_finite,
        }
        changes = {
            name: _checked(name, value, "config")
            for name, value in given.items()
            if value is not None
        }
        self._before = {name: getattr(settings, name) for name in changes}
        settings.update(changes)
        vars(self).update({name: getattr(settings, name) for name in given})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        settings.update(self._before)

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if name != "_before")
        return f"config({', '.join(shown)})"
