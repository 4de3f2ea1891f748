"""Instrumenting the user's modules as they are imported, or afterwards."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from types import FunctionType, ModuleType

from ndfuse._basics.unwarned import compile_unwarned
from ndfuse._run.debuggers import BdbLoader, hide_counters
from ndfuse._run.frames import PACKAGE
from ndfuse._run.instrumenting import codes_in, instrumented
from ndfuse._run.options import options
from ndfuse._run.originals import original_of, running_code
from ndfuse._run.units import FILES, UNITS, all_pieces

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from importlib.machinery import ModuleSpec
    from types import CodeType, FrameType
    from typing import Any

_STANDARD = os.path.join(os.path.dirname(os.__file__), "")
_INSTALLED = frozenset(("site-packages", "dist-packages"))

# Regions call these, so they cannot have regions.
_NEEDED = frozenset(("numpy", "llvmlite", "ndfuse", *sys.stdlib_module_names))


def _is_own(file: str) -> bool:
    return _INSTALLED.isdisjoint(file.split(os.sep)) and not file.startswith(_STANDARD)


def is_covered(name: str, file: str) -> bool:
    """Whether a module counts as part of the program."""
    if name.partition(".")[0] in _NEEDED:
        return False
    is_included = any(f"{name}.".startswith(f"{x}.") for x in options.included)
    return is_included or (Finder.takes_own and _is_own(file))


def _is_compiler_importing() -> bool:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and (file := frame.f_code.co_filename) not in FILES:
        if file.startswith(PACKAGE) and frame.f_code.co_name in ("is_hot", "take_over"):
            return True
        frame = frame.f_back
    return False


class Loader(SourceFileLoader):
    """Python's own loader reads and caches the original bytecode. Ours stays in memory."""

    def get_code(self, fullname: str) -> CodeType:
        try:
            code = super().get_code(fullname)
        except BaseException as error:
            # Python trims its own frames from a syntax error only if no other comes between them.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        assert code is not None
        return instrumented(self.get_data(self.path), code)


class Finder:
    """Stands before Python's `PathFinder`. It takes included packages, and may take the user's."""

    takes_own = False

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "multiprocessing.reduction":
            _pass_on_to_workers()
        later = sys.meta_path[sys.meta_path.index(cls) + 1 :] if cls in sys.meta_path else []
        specs = (x.find_spec(name, path, target) for x in later if hasattr(x, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return spec
        file = spec.loader.path
        if is_covered(name, file):
            spec.loader = Loader(name, file)
        elif name == "bdb" and not _is_own(file):
            spec.loader = BdbLoader(name, file)
        elif name in sys.stdlib_module_names and _is_own(file) and _is_compiler_importing():
            # Under Python, that file would not have been run.
            raise ImportError(f"{file} hides Python's own {name}, which the compiler needs")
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
        place = sys.meta_path.index(PathFinder) if PathFinder in sys.meta_path else 0
        sys.meta_path.insert(place, Finder)
        atexit.register(stop)
        if bdb := sys.modules.get("bdb"):
            hide_counters(bdb)
        _pass_on_to_workers()


def stop() -> None:
    """Leave everything to Python from now on, and let go of the program's objects.

    The collector does not look into code objects. So at exit, a counter that held a module's
    variables would keep its files from being flushed and closed.
    """
    atexit.unregister(stop)
    Finder.takes_own = False
    options.included.clear()
    if Finder in sys.meta_path:
        sys.meta_path.remove(Finder)
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process()._config.pop("ndfuse", None)
    for piece in all_pieces():
        piece.retire()
    if project := getattr(sys.modules.get("ndfuse._run.takeover"), "project", None):
        project.programs.clear()
        project.takeovers.clear()


def _is_counted(code: CodeType) -> bool:
    unit = UNITS.get(id(code))
    return unit is not None and unit.code is code and any(x.is_on for x in unit.pieces)


def adopt(files: Iterable[str], modules_of: Callable[[str], Iterable[CodeType]]) -> None:
    """Give the functions that some files have already defined their instrumented code.

    `modules_of` instruments one file. A function whose source has changed since is left alone.
    """
    wanted = set(files)
    by_file: dict[str, list[FunctionType]] = {}
    for function in gc.get_objects():
        if type(function) is FunctionType:
            code = running_code(function)
            if code.co_filename in wanted and not _is_counted(code):
                by_file.setdefault(code.co_filename, []).append(function)
    for file, functions in by_file.items():
        try:
            codes = {original_of(x): x for module in modules_of(file) for x in codes_in(module)}
        except (OSError, SyntaxError, ValueError):
            continue
        for function in functions:
            function.__code__ = codes.get(code := function.__code__, code)


def _from_disk(file: str) -> list[CodeType]:
    source = SourceFileLoader("", file).get_data(file)
    return [instrumented(source, compile_unwarned(source, file, 0))]


def _source_file(module: object) -> str | None:
    # A module that loads lazily must not be woken.
    is_module = issubclass(type(module), ModuleType)
    file = object.__getattribute__(module, "__dict__").get("__file__") if is_module else None
    return file if type(file) is str and file.endswith((".py", ".pyw")) else None


def adopt_modules() -> None:
    """Instrument the program's modules that were imported before we watched."""
    files = ((name, _source_file(x)) for name, x in list(sys.modules.items()))
    adopt((file for name, file in files if file and is_covered(name, file)), _from_disk)


class _Inheritance:
    """Unpickling this, which a spawned worker does as it starts, accelerates that process too."""

    def __reduce__(self) -> Any:
        return _start_worker, (Finder.takes_own, vars(options) | {"is_checked": False})


def _pass_on_to_workers() -> None:
    # Each new process gets a copy of these settings.
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process()._config["ndfuse"] = _Inheritance()


def _start_worker(takes_own: bool, settings: dict[str, Any]) -> _Inheritance:
    vars(options).update(settings)
    watch_imports(takes_own=takes_own)
    adopt_modules()
    return _Inheritance()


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
    if not (hasattr(module, "__path__") or _source_file(module)):
        raise ValueError(f"accelerate: needs a module with a source file, and {name!r} has none")
    inner = [x for key, x in list(sys.modules.items()) if key.startswith(f"{name}.")]
    options.included.add(name)
    watch_imports(takes_own=False)
    adopt(filter(None, map(_source_file, (module, *inner))), _from_disk)
    return module
