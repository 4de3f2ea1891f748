"""What the code generator may assume of a processor."""

from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from ndfuse._backends.cpu.signals import uninterrupted


class Target(NamedTuple):
    triple: str
    cpu: str
    features: frozenset[str]

    @property
    def vector_bytes(self) -> int:
        if self.has_masks:
            return 64
        return 32 if "avx2" in self.features else 16

    @property
    def has_masks(self) -> bool:
        """Whether a masked load or store of any dtype costs about as much as a plain one."""
        return {"avx512bw", "avx512dq", "avx512vl"} <= self.features

    def masks(self, itemsize: int) -> bool:
        """Whether masked moves exist for this element size. Otherwise each lane needs a branch."""
        return self.has_masks or (itemsize >= 4 and "avx2" in self.features)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


@cache
@uninterrupted
def host() -> Target:
    """Return the processor that this process runs on."""
    features = frozenset(name for name, on in llvm.get_host_cpu_features().items() if on)
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def describe() -> str:
    """Return the host's name, its vector width and the features that kernels can use."""
    target = host()
    wanted = ("avx", "f16c", "fma", "neon", "sse2", "sve")
    features = " ".join(sorted(x for x in target.features if x.startswith(wanted)))
    return f"{target.cpu} ({target.triple}), {8 * target.vector_bytes}-bit vectors: {features}"
