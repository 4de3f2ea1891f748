"""The functions that pickles of ndfuse's objects refer to. Programs have no need to call them.

A pickle names this module and a key of `_LOCATIONS`, never a private module, so the code behind a
key may move. `create`, `call`, `find` and the keys are a file format: add to them, but never rename
or remove one. Modules are imported only when a pickle needs them.
"""

import copyreg
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

__all__ = ["call", "create", "find"]

_Class = TypeVar("_Class", bound=type)

# Each stable name, and where it is defined now. To rename a class, change only the value.
_LOCATIONS = {
    "Adam": "_optim.kinds:Adam",
    "AdamW": "_optim.kinds:AdamW",
    "ByteCapError": "_core.ownership:ByteCapError",
    "Calibration": "_metrics.calibration:Calibration",
    "ClosedArrayError": "_basics.errors:ClosedArrayError",
    "Descent": "_optim.rules:Descent",
    "Device": "_basics.device:Device",
    "DeviceError": "_basics.errors:DeviceError",
    "EigResult": "_ops.linalg.eigen:EigResult",
    "Event": "_profiling:Event",
    "Flags": "_array.numpy.flags:Flags",
    "Flat": "_ops.indexing.flat:Flat",
    "FloatInfo": "_ops.data_types.promotion:FloatInfo",
    "Generator": "_random.generator:Generator",
    "GradientError": "_basics.errors:GradientError",
    "Histogram": "_metrics.calibration:Histogram",
    "Info": "_array.inspection:Info",
    "IntegerInfo": "_ops.data_types.promotion:IntegerInfo",
    "Jitted": "_jit.function:Jitted",
    "Line": "_profiling:Line",
    "Moments": "_optim.rules:Moments",
    "NDIndex": "_ops.indexing.ndindex:NDIndex",
    "NDList": "_array.ndlist:NDList",
    "NonFiniteError": "_basics.errors:NonFiniteError",
    "Parts": "_sparse.parts:Parts",
    "QRResult": "_ops.linalg.factorisations:QRResult",
    "RandomState": "_random.legacy:RandomState",
    "RankError": "distributed._ranks:RankError",
    "ReliabilityCurve": "_metrics.calibration:ReliabilityCurve",
    "SGD": "_optim.kinds:SGD",
    "SVDResult": "_ops.linalg.singular:SVDResult",
    "SlogdetResult": "_ops.linalg.systems:SlogdetResult",
    "Span": "distributed._spark:Span",
    "SparseArray": "_sparse.array:SparseArray",
    "Store": "_sparse.parts:Store",
    "Tensors": "_ops.manipulation.strides:Tensors",
    "TopK": "_ops.searching.topk:TopK",
    "TracingError": "_basics.errors:TracingError",
    "UniqueAllResult": "_ops.sorting.sets:UniqueAllResult",
    "UniqueCountsResult": "_ops.sorting.sets:UniqueCountsResult",
    "UniqueInverseResult": "_ops.sorting.sets:UniqueInverseResult",
    "_Grid": "_ops.creation.grids:_Grid",
    "_Joiner": "_ops.creation.grids:_Joiner",
    "_update": "_optim.optimizer:_update",
    "restore": "_array.pickling:restore",
    "vectorize": "_ops.vectorize:vectorize",
}
_NAMES = {f"ndfuse.{location}": name for name, location in _LOCATIONS.items()}


@cache
def find(name: str) -> Any:
    """Return the class or function that has this stable name."""
    if name not in _LOCATIONS:
        from pickle import UnpicklingError

        raise UnpicklingError(f"pickle: ndfuse has no {name!r}; a newer version may have saved it")
    module, _, attribute = _LOCATIONS[name].partition(":")
    return getattr(import_module(f"ndfuse.{module}"), attribute)


def call(name: str, *args: Any) -> Any:
    """Call the class or function that has this stable name."""
    return find(name)(*args)


def create(name: str, *args: Any) -> Any:
    """Return a new instance of a class without running `__init__`, for pickle to fill in."""
    cls = find(name)
    return cls.__new__(cls, *args)


def register(cls: _Class) -> _Class:
    """Make a class's instances pickle as they otherwise would, but under its stable name.

    `copyreg` matches exact types, so a user's subclass keeps its own name. Setting `__module__`
    instead would hide the class's examples from doctest, and its source from `inspect`.
    """
    name = _NAMES[f"{cls.__module__}:{cls.__qualname__}"]

    def reduce(x: Any) -> Any:
        reduced = x.__reduce_ex__(2)
        if isinstance(reduced, str):
            return reduced
        constructor, args, *state = reduced
        if constructor is cls:
            return call, (name, *args), *state
        if constructor is copyreg.__newobj__:  # type: ignore[attr-defined]
            return create, (name, *args[1:]), *state
        return reduced

    copyreg.pickle(cls, reduce)
    return cls
