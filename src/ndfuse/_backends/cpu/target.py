"""What the code generator may assume of a processor. No other module reads LLVM's feature names."""

import os
import sys
from functools import cache
from itertools import takewhile

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from ndfuse._backends.cpu import cache as disk
from ndfuse._backends.cpu.signals import uninterrupted
from ndfuse._basics.records import NamedTuple

# The lines of Linux's description of an x86 processor that say what it can do.
_IDENTIFYING = ("vendor_id", "cpu family", "model", "stepping", "flags")


class Target(NamedTuple):
    triple: str
    cpu: str
    features: frozenset[str]

    @property
    def vector_bytes(self) -> int:
        if self.has_masks:
            return 64
        return 32 if self.has_avx2 else 16

    @property
    def has_masks(self) -> bool:
        """Whether a masked load or store of any dtype costs about as much as a plain one."""
        return {"avx512bw", "avx512dq", "avx512vl"} <= self.features

    def masks(self, itemsize: int) -> bool:
        """Whether masked moves exist for this element size. Otherwise each lane needs a branch."""
        return self.has_masks or (itemsize >= 4 and self.has_avx2)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        """Every 64-bit ARM processor has NEON, though on macOS LLVM lists no features."""
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_fma(self) -> bool:
        """Whether a fused multiply-add is one instruction. Otherwise it is a call for each lane."""
        return self.is_arm or "fma" in self.features

    @property
    def has_float16(self) -> bool:
        """Whether there are instructions that convert between float16 and float32."""
        return self.is_arm or "f16c" in self.features

    @property
    def has_avx2(self) -> bool:
        return "avx2" in self.features

    @property
    def vector_registers(self) -> int:
        return 32 if self.has_masks or self.is_arm else 16

    @property
    def rivals_blas(self) -> bool:
        """Whether our matrix product has the instructions that BLAS has.

        Apple's BLAS runs on a matrix unit, which we cannot reach.
        """
        return self.has_fma and (self.has_avx2 or (self.is_arm and "apple" not in self.triple))


def _identity() -> str | None:
    """Return text that differs whenever LLVM's view of the processor could, if there is any."""
    if sys.platform != "linux" or os.uname().machine != "x86_64":
        return None
    try:
        with open("/proc/cpuinfo", "rb") as file:
            first = [line.decode(errors="replace") for line in takewhile(bytes.strip, file)]
    except OSError:
        return None
    lines = [line for line in first if line.startswith(_IDENTIFYING)]
    # NumPy asks the processor itself, so under an emulator it is right where Linux is wrong.
    features = getattr(_multiarray_umath, "__cpu_features__", None)
    return f"{lines}{features}" if features and len(lines) >= len(_IDENTIFYING) else None


@uninterrupted
def _detected() -> Target:
    from ndfuse._backends.cpu import toolchain

    return toolchain.detected()


@cache
def host() -> Target:
    """Return the processor that this process runs on. The cache remembers what LLVM found."""
    if (identity := _identity()) is None:
        return _detected()
    key = disk.key_for(identity)
    if remembered := disk.read(key, "processors"):
        triple, cpu, *features = remembered.decode().split()
        return Target(triple, cpu, frozenset(features))
    found = _detected()
    disk.write(key, " ".join([found.triple, found.cpu, *found.features]).encode(), "processors")
    return found


def describe() -> str:
    """Return the host's name, its vector width and the features that kernels can use."""
    target = host()
    wanted = ("avx", "f16c", "fma", "neon", "sse2", "sve")
    features = " ".join(sorted(x for x in target.features if x.startswith(wanted)))
    return f"{target.cpu} ({target.triple}), {8 * target.vector_bytes}-bit vectors: {features}"
