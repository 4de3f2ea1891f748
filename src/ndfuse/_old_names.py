"""Keeps the private names in pickles from released versions importable after the code has moved.

Those pickles name a class or function by the private module that defined it. If that module is
gone, a stand-in is imported in its place, which looks the name up among the stable names of
`ndfuse.pickling`, and then in the public module that exports it.

A bare function or class, such as `nd.exp`, is still pickled by its defining module. So when a
module that a release had is moved, make sure that it is listed here.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec

# `import ndfuse` loads this module, so it does without `typing` and `collections`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import ModuleType

# Each public module, and the private modules that have defined its contents in a release.
_RELEASED = {
    "ndfuse": """
        _array.creation _array.dlpack _array.flags _array.flat _array.inspection _array.modelled
        _array.ndarray _array.ndlist _array.pickling _autograd.collector _autograd.functional
        _autograd.overrides _basics.config _basics.device _basics.errors _core.ledger _evaluation
        _extras.binning _extras.calculus _extras.choosing _extras.densities _extras.describing
        _extras.editing _extras.einsum _extras.elementary _extras.grids _extras.interpolation
        _extras.mapping _extras.missing _extras.ordering _extras.padding _extras.parts
        _extras.patterns _extras.polynomials _extras.signals _extras.stacking _extras.summaries
        _io.api _io.numpy_names _jit.function _managers.manager _managers.pool _managers.workspace
        _ops.activations _ops.angles _ops.arithmetic _ops.bitwise _ops.casting _ops.closeness
        _ops.contractions _ops.cumulative _ops.dots _ops.exponentials _ops.joining _ops.layouts
        _ops.locating _ops.logic _ops.moving _ops.ndindex _ops.partitioning _ops.powers
        _ops.products _ops.promotion _ops.quantiles _ops.records _ops.reductions _ops.repeating
        _ops.rounding _ops.scatter _ops.searching _ops.sets _ops.shaping _ops.sorting _ops.special
        _ops.splitting _ops.statistics _ops.taking _ops.trigonometry _profiling
    """,
    "ndfuse.blas": "_extras.blas",
    "ndfuse.distributed": """
        distributed._dask distributed._kvstore distributed._ranks distributed._spark
    """,
    "ndfuse.fft": "_ops.fourier",
    "ndfuse.linalg": """
        _ops.linalg.compositions _ops.linalg.eigen _ops.linalg.factorisations _ops.linalg.norms
        _ops.linalg.singular _ops.linalg.systems
    """,
    "ndfuse.metrics": "_metrics.calibration",
    "ndfuse.optim": "_optim.kinds _optim.optimizer _optim.rules",
    "ndfuse.random": "_random.default _random.generator _random.legacy",
    "ndfuse.sparse": "_sparse.array _sparse.build _sparse.parts",
}
_EXPORTERS = {f"ndfuse.{old}": public for public, text in _RELEASED.items() for old in text.split()}
_PACKAGES = {old.rpartition(".")[0] for old in _EXPORTERS}


def _resolve(old_module: str, name: str) -> object:
    from ndfuse import pickling

    if name in pickling._LOCATIONS:
        return pickling.find(name)
    public = import_module(_EXPORTERS[old_module])
    if name in public.__all__:
        return getattr(public, name)
    raise AttributeError(f"module {old_module!r} has no attribute {name!r}")


def moved_out(module: str, *names: str) -> "Callable[[str], object]":
    """Return a `__getattr__` for names that have left a module which still exists."""

    def find(name: str) -> object:
        if name not in names:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return _resolve(module, name)

    return find


class _StandIns:
    """An import finder and loader. It is consulted last, so it never hides a real module."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> ModuleSpec | None:
        if name not in _EXPORTERS and name not in _PACKAGES:
            return None
        return ModuleSpec(name, self, is_package=name in _PACKAGES)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        if module.__name__ in _EXPORTERS:
            vars(module)["__getattr__"] = lambda name: _resolve(module.__name__, name)


def install() -> None:
    """Make the modules that are gone importable."""
    sys.meta_path.append(_StandIns())
