"""ndfuse: NumPy-style arrays that run as fused, vectorised, multi-threaded kernels.

Importing this loads neither NumPy nor the library. The first use of a public name does, from
`_exports`. `docs/architecture.md` says where things are.
"""

from importlib import import_module as _import_module

from ndfuse import _old_names

__version__ = "0.1.0"
__array_api_version__ = "2025.12"

_MODULES = (
    "blas",
    "distributed",
    "fft",
    "lib",
    "linalg",
    "metrics",
    "nn",
    "optim",
    "random",
    "sparse",
    "testing",
)

# NumPy's own. They take our arrays as they take any other.
_NUMPY_MODULES = ("exceptions", "polynomial")

# Type checkers know this by its name. Importing `typing` would take longer than all the rest.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from numpy import exceptions as exceptions
    from numpy import polynomial as polynomial

    from ndfuse import blas as blas
    from ndfuse import distributed as distributed
    from ndfuse import fft as fft
    from ndfuse import lib as lib
    from ndfuse import linalg as linalg
    from ndfuse import metrics as metrics
    from ndfuse import nn as nn
    from ndfuse import optim as optim
    from ndfuse import pickling as pickling
    from ndfuse import random as random
    from ndfuse import sparse as sparse
    from ndfuse import testing as testing
    from ndfuse._basics import dtypes as _dtypes
    from ndfuse._exports import *
    from ndfuse._exports import __all__ as __all__

    bfloat16: _dtypes.DType
else:

    def _load() -> list[str]:
        """Bind the names that `_exports` defines, unless that has been done. Return `__all__`."""
        namespace = globals()
        if "__all__" not in namespace:
            exports = vars(_import_module("ndfuse._exports"))
            for name in (*exports["__all__"], "__all__"):
                if name in exports:
                    # The program may have patched a name in already.
                    namespace.setdefault(name, exports[name])
        return namespace["__all__"]

    def __getattr__(name: str) -> object:
        # `from ndfuse import _module` and tools that inspect modules come here, and load nothing.
        if name.startswith("_") and name not in ("__all__", "__array_namespace_info__"):
            raise AttributeError(f"module 'ndfuse' has no attribute {name!r}")
        if name == "pickling":
            return _import_module("ndfuse.pickling")
        if name == "jit":
            # On NumPy's arrays it needs few of the operations, and none of the features.
            return globals().setdefault(name, _import_module("ndfuse._jit.function").jit)
        if name == "accelerate":
            return _import_module("ndfuse._run.importing").accelerate
        if name in ("load_ipython_extension", "unload_ipython_extension"):
            return getattr(_import_module("ndfuse._run.notebooks"), name)
        names = _load()
        if name in globals():
            return globals()[name]
        if name == "bfloat16":
            return _import_module("ndfuse._basics.dtypes").load_bfloat16()
        if name in _NUMPY_MODULES:
            return _import_module(f"numpy.{name}")
        if name in _MODULES:
            return _import_module(f"ndfuse.{name}")
        if name not in names:
            is_numpys = name in _import_module("numpy").__all__
            hint = "; import numpy for it, whose functions take NDArrays" if is_numpys else ""
            raise AttributeError(f"module 'ndfuse' has no attribute {name!r}{hint}")
        globals()[name] = getattr(_import_module("ndfuse._features"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*_load(), *globals(), *_MODULES, *_NUMPY_MODULES, "bfloat16"})


del TYPE_CHECKING
_old_names.install()
