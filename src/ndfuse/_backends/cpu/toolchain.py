"""All that is asked of LLVM. Importing it takes 30 ms, which a filled kernel cache saves.

Callers keep signal handlers out of these functions, with `uninterrupted`.
"""

import sys
from functools import cache, lru_cache
from itertools import count
from typing import Any
from weakref import ReferenceType, ref

import llvmlite.binding as llvm

from ndfuse._backends.cpu.target import Target
from ndfuse._basics import tuning

_library_numbers = count()

# A module is unloaded by the first link after its owner has gone. A finaliser could be interrupted
# while it held llvmlite's lock, and no other thread would ever compile again.
_libraries: dict[ReferenceType[object], tuple[Any, Any]] = {}


@cache
def detected() -> Target:
    features = frozenset(name for name, on in llvm.get_host_cpu_features().items() if on)
    # llvmlite has no JITLink on Windows. `loader` links code there, and it reads only ELF.
    triple = llvm.get_process_triple() + ("-elf" if sys.platform == "win32" else "")
    return Target(triple, llvm.get_host_cpu_name(), features)


@cache
def _machine(target: Target, optimisation: int) -> Any:
    if target.triple == detected().triple:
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
    if target.cpu != detected().cpu:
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
    return llvm.create_lljit_compiler(_machine(detected(), 2), use_jit_link=True)


def compiled(text: str, target: Target, optimisation: int, passes: int) -> bytes:
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = target.triple
        module.verify()
        machine = _machine(target, optimisation)
        if passes:
            module.data_layout = str(machine.target_data)
            options = llvm.create_pipeline_tuning_options(passes)
            options.loop_unrolling = options.loop_vectorization = True
            options.loop_interleaving, options.slp_vectorization = True, False
            builder = llvm.create_pass_builder(machine, options)
            builder.getModulePassManager().run(module, builder)
        code: bytes = machine.emit_object(module)
    return code


def link(code: bytes, names: tuple[str, ...], owner: object) -> dict[str, int]:
    """Load object code for as long as `owner` lives, and return the addresses of some functions."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in names:
        builder.export_symbol(name)
    for gone in [x for x in list(_libraries) if x() is None]:
        _libraries.pop(gone, None)
    number = next(_library_numbers)
    linker = _linker(number // tuning.MODULES_PER_LINKER)
    library = builder.link(linker, f"library{number}")
    _libraries[ref(owner)] = linker, library
    return {name: library[name] for name in names}
