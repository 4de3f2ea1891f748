"""Instrumenting the user's modules as they are imported, or afterwards."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, FunctionType, ModuleType

from ndfuse._run.instrumenting import codes_in, instrumented
from ndfuse._run.options import options
from ndfuse._run.originals import original_of, running_code

_STANDARD = os.path.join(os.path.dirname(os.__file__), "")
_INSTALLED = frozenset(("site-packages", "dist-packages"))

# Regions call these, so they cannot have regions.
_NEEDED = frozenset(("numpy", "llvmlite", "ndfuse", *sys.stdlib_module_names))


def _is_included(name: str) -> bool:
    return any(f"{name}.".startswith(f"{x}.") for x in options.included)


class Loader(SourceFileLoader):
    """Python's own loader reads and caches the original bytecode. Ours stays in memory."""

    def get_code(self, fullname: str) -> CodeType:
        code = super().get_code(fullname)
        assert code is not None
        return instrumented(self.get_data(self.path), code)


class Finder:
    """Stands before Python's `PathFinder`. It takes included packages, and may take the user's."""

    takes_own = False

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return spec
        file = spec.loader.path
        is_own = _INSTALLED.isdisjoint(file.split(os.sep)) and not file.startswith(_STANDARD)
        is_needed = name.partition(".")[0] in _NEEDED
        if ((is_own and cls.takes_own) or _is_included(name)) and not is_needed:
            spec.loader = Loader(name, file)
        return spec


def check_includable(operation: str, name: str) -> None:
    if name.partition(".")[0] in _NEEDED:
        raise ValueError(
            f"{operation}: needs one of your own modules or an installed package, "
            f"and got {name!r}, which the compiler itself runs on"
        )


def watch_imports(*, takes_own: bool) -> None:
    Finder.takes_own |= takes_own
    if Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), Finder)


def accelerate(module: ModuleType, /) -> ModuleType:
    """Have the hot parts of a module's functions compiled from now on, and return the module.

    It does for one module what `ndfuse run` does for a program. For a package, that covers its
    modules, including those that are imported later. Calls that are under way stay in Python.

    >>> import colorsys
    >>> nd.accelerate(colorsys)
    Traceback (most recent call last):
    ValueError: accelerate: needs one of your own modules or an installed package, and got ...
    """
    if not isinstance(module, ModuleType):
        hint = "; nd.jit takes a function" if callable(module) else ""
        raise TypeError(f"accelerate: needs a module, got {type(module).__name__}{hint}")
    check_includable("accelerate", name := module.__name__)
    inner = [x for key, x in list(sys.modules.items()) if key.startswith(f"{name}.")]
    replacements: dict[tuple[int, CodeType], CodeType] = {}
    loaders = [(x, getattr(x, "__loader__", None)) for x in (module, *inner)]
    if not (hasattr(module, "__path__") or isinstance(loaders[0][1], SourceFileLoader)):
        raise ValueError(f"accelerate: needs a module with a source file, and {name!r} has none")
    for owner, loader in loaders:
        if isinstance(loader, SourceFileLoader):
            source = loader.get_data(loader.path)
            code = instrumented(source, loader.source_to_code(source, loader.path))
            replacements |= {(id(vars(owner)), original_of(x)): x for x in codes_in(code)}
    for function in gc.get_objects():
        if type(function) is FunctionType:
            key = id(function.__globals__), running_code(function)
            if key in replacements:
                function.__code__ = replacements[key]
    options.included.add(name)
    watch_imports(takes_own=False)
    return module
