"""What a piece of Python code names, and whose code it is."""

from __future__ import annotations

import dis
import sys
import sysconfig
from functools import cache, lru_cache
from types import CodeType
from typing import NamedTuple

from ndfuse._basics import tuning

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

# The benchmark's programs stand for a user's, and so pay for the same guards.
_PROGRAMS = "ndfuse._bench"


class Names(NamedTuple):
    """`read` has global names and `attributes` any strings that could be given to `getattr`."""

    read: frozenset[str]
    assigned: frozenset[str]
    attributes: frozenset[str]
    assigned_attributes: frozenset[str]
    imported: frozenset[str]


_FIELDS = {
    "LOAD_GLOBAL": "read",
    "LOAD_NAME": "read",
    "STORE_GLOBAL": "assigned",
    "DELETE_GLOBAL": "assigned",
    "STORE_ATTR": "assigned_attributes",
    "DELETE_ATTR": "assigned_attributes",
    "IMPORT_NAME": "imported",
}


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def names_in(code: CodeType) -> Names:
    """Return the names in some code and in the functions that it defines.

    Globals are told from attributes, or `optimizer.step` would depend on a loop's `step`.
    """
    found: dict[str, set[str]] = {field: set() for field in Names._fields}
    for instruction in dis.get_instructions(code):
        if instruction.opcode in dis.hasname:
            found[_FIELDS.get(instruction.opname, "attributes")].add(instruction.argval)
    constants = list(code.co_consts)
    for constant in constants:
        if isinstance(constant, CodeType):
            for field, names in names_in(constant)._asdict().items():
                found[field] |= names
        elif isinstance(constant, tuple):
            constants += constant
        elif isinstance(constant, str) and constant.isidentifier():
            found["attributes"].add(constant)
    return Names(*map(frozenset, found.values()))


@cache
def is_library(module: str | None, home: str = "") -> bool:
    """Whether a module belongs to Python, or to an installed package other than `home`."""
    name = module or ""
    package = name.partition(".")[0]
    if package == "ndfuse":
        return not name.startswith(_PROGRAMS)
    path = getattr(sys.modules.get(name), "__file__", None)
    is_installed = name in sys.builtin_module_names or bool(path and path.startswith(_INSTALLED))
    return is_installed and (package != home or package in sys.stdlib_module_names)
