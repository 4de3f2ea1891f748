"""From assembly text to callable machine code, through the disk cache.

A kernel's text is already vectorised and scheduled, so only LLVM's code generator runs on it. The
scalar loops of a region go through LLVM's optimisation passes first. LLVM is imported only when the
cache lacks something, or `loader` declines it.
"""

from ndfuse._backends.cpu import cache as disk
from ndfuse._backends.cpu import loader
from ndfuse._backends.cpu.signals import uninterrupted
from ndfuse._backends.cpu.target import Target


@uninterrupted
def object_code(text: str, target: Target, optimisation: int = 2, passes: int = 0) -> bytes:
    """Compile a module for any target, whether or not this machine can run it.

    `optimisation` is the code generator's level, and `passes` that of the passes before it.
    """
    from ndfuse._backends.cpu import toolchain

    return toolchain.compiled(text, target, optimisation, passes)


@uninterrupted
def _link(code: bytes, names: tuple[str, ...], owner: object) -> dict[str, int]:
    from ndfuse._backends.cpu import toolchain

    return toolchain.link(code, names, owner)


class Code:
    """A loaded module. `addresses` maps the names that were asked for to their functions."""

    def __init__(
        self, text: str, target: Target, *names: str, optimisation: int = 2, passes: int = 0
    ) -> None:
        identity = (target.triple, target.cpu, sorted(target.features))
        key = disk.key_for(f"{identity}{optimisation}{passes}{text}")
        code = disk.read(key)
        if code is None:
            code = object_code(text, target, optimisation, passes)
            disk.write(key, code)
        self.addresses = loader.link(code, names, self) or _link(code, names, self)
