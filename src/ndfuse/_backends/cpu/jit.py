"""From assembly text to callable machine code, through the disk cache.

A kernel's text is already vectorised and scheduled, so only LLVM's code generator runs on it. The
scalar loops of a region go through LLVM's optimisation passes first.
"""

import hashlib
from functools import cache, lru_cache
from itertools import count
from typing import Any
from weakref import ReferenceType, ref

import llvmlite.binding as llvm

from ndfuse._backends.cpu import cache as disk
from ndfuse._backends.cpu.signals import uninterrupted
from ndfuse._backends.cpu.target import Target, host
from ndfuse._basics import tuning

_library_numbers = count()

# A module is unloaded by the first load after its `Code` has gone. A finaliser could be interrupted
# while it held llvmlite's lock, and no other thread would ever compile again.
_libraries: dict[ReferenceType["Code"], tuple[Any, Any]] = {}


@cache
def _machine(target: Target, optimisation: int) -> Any:
    if target.triple == host().triple:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=",".join(f"+{feature}" for feature in sorted(target.features))
        + _absent_features(target),
        opt=optimisation,
        reloc="pic",
        codemodel="small",
    )


def _absent_features(target: Target) -> str:
    """Switch off what the processor's model has and this one lacks, as in a virtual machine."""
    if target.cpu != host().cpu:
        return ""
    return "".join(
        f",-{feature}" for feature in llvm.get_host_cpu_features() if feature not in target.features
    )


@lru_cache(1)
def _linker(_generation: int) -> Any:
    """Return one generation's linker. It leaks 9 KB per unloaded module until it is freed.

    That happens when its last module is unloaded.
    """
    # JITLink keeps a module in one block. The older linker maps code and constants separately, and
    # aborts the process if they land more than 2 GiB apart.
    return llvm.create_lljit_compiler(_machine(host(), 2), use_jit_link=True)


def object_code(text: str, target: Target, optimisation: int = 2, passes: int = 0) -> bytes:
    """Compile a module for any target, whether or not this machine can run it.

    `optimisation` is the code generator's level, and `passes` that of the passes before it.
    """
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = target.triple
        module.verify()
        machine = _machine(target, optimisation)
        if passes:
            module.data_layout = str(machine.target_data)
            options = llvm.create_pipeline_tuning_options(passes)
            options.loop_unrolling = options.loop_vectorization = passes > 1
            options.loop_interleaving, options.slp_vectorization = passes > 1, False
            builder = llvm.create_pass_builder(machine, options)
            builder.getModulePassManager().run(module, builder)
        code: bytes = machine.emit_object(module)
    return code


class Code:
    """A loaded module. `addresses` maps the names that were asked for to their functions."""

    @uninterrupted
    def __init__(
        self, text: str, target: Target, *names: str, optimisation: int = 2, passes: int = 0
    ) -> None:
        identity = (llvm.llvm_version_info, target.triple, target.cpu, sorted(target.features))
        key = hashlib.sha256(f"{identity}{optimisation}{passes}{text}".encode()).hexdigest()[:40]
        code = disk.read(key)
        if code is None:
            code = object_code(text, target, optimisation, passes)
            disk.write(key, code)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in names:
            builder.export_symbol(name)
        for gone in [owner for owner in list(_libraries) if owner() is None]:
            _libraries.pop(gone, None)
        number = next(_library_numbers)
        linker = _linker(number // tuning.MODULES_PER_LINKER)
        library = builder.link(linker, f"library{number}")
        _libraries[ref(self)] = linker, library
        self.addresses: dict[str, int] = {name: library[name] for name in names}
