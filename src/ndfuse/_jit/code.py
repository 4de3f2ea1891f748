"""Finding the names that Python code uses, and whether it is the user's or a library's."""

from __future__ import annotations

import dis
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ndfuse._basics import tuning

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

# The benchmark's programs are treated as user code, so that they pay for the same guards.
_PROGRAMS = "ndfuse._bench"

# Special methods run without being named, so they are always searched. These are exempt, because
# they mention every attribute.
BOOKKEEPING = {"__repr__", "__str__", "__del__", "__getstate__", "__setstate__", "__reduce__"}

# An array's properties other than its elements and layout.
LABELS = {"name", "manager", "uid", "is_view", "has_gradient", "is_closed", "writeable"}

# Behaviours that need extra guards: catching the error of a missing attribute, comparing arrays by
# identity, and looking up attributes or globals by computed names.
CATCHES, COMPARES, COMPUTES_ATTRIBUTES, COMPUTES_GLOBALS = "catches", "is", "getattr", "globals"
_LOOKUPS = {
    "getattr": COMPUTES_ATTRIBUTES,
    "hasattr": COMPUTES_ATTRIBUTES,
    "globals": COMPUTES_GLOBALS,
}


class Names(NamedTuple):
    """The names that some code uses.

    `read` holds global names. `attributes` includes any string that could be passed to `getattr`.
    """

    read: frozenset[str]
    assigned: frozenset[str]
    attributes: frozenset[str]
    assigned_attributes: frozenset[str]
    imported: frozenset[str]
    habits: frozenset[str]


_FIELDS = {
    "LOAD_GLOBAL": "read",
    "LOAD_NAME": "read",
    "STORE_GLOBAL": "assigned",
    "DELETE_GLOBAL": "assigned",
    "STORE_ATTR": "assigned_attributes",
    "DELETE_ATTR": "assigned_attributes",
    "IMPORT_NAME": "imported",
}


def _has_literal_name(following: list[dis.Instruction]) -> bool:
    """Whether the instructions after `getattr` or `globals` look up a string literal."""
    steps = [x for x in following if x.opname not in ("PUSH_NULL", "PRECALL", "LOAD_ATTR")]
    if len(steps) < 4 or steps[1].opname != "LOAD_CONST" or not isinstance(steps[1].argval, str):
        return False
    is_lookup = steps[2].opname == "BINARY_SUBSCR" or steps[2].argrepr == "[]"
    has_default = steps[2].opname.startswith("LOAD_") and steps[3].opname == "CALL"
    return is_lookup or has_default or steps[2].opname == "CALL"


def _habits(code: CodeType, instructions: list[dis.Instruction]) -> Iterator[str]:
    if code.co_exceptiontable:
        yield CATCHES
    for n, instruction in enumerate(instructions):
        name = instruction.argval if instruction.opcode in dis.hasname else None
        if name == "id" or (
            instruction.opname == "IS_OP" and instructions[n - 1].opname != "LOAD_CONST"
        ):
            yield COMPARES
        elif name in ("vars", "__dict__", "attrgetter"):
            yield COMPUTES_ATTRIBUTES
        elif name in _LOOKUPS and not _has_literal_name(instructions[n + 1 : n + 12]):
            yield _LOOKUPS[name]


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def names_in(code: CodeType) -> Names:
    """Return the names in some code and in the functions that it defines.

    Globals are kept apart from attributes. Otherwise `optimizer.step` would add a guard on a global
    loop variable named `step`.
    """
    found: dict[str, set[str]] = {field: set() for field in Names._fields}
    instructions = list(dis.get_instructions(code))
    found["habits"].update(_habits(code, instructions))
    for instruction in instructions:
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


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """Yield some code, and that of the functions that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _is_ours(value: Any) -> bool:
    if type(value) is ModuleType:
        name = value.__name__
    elif type(value) in (type, FunctionType):
        name = getattr(value, "__module__", "")
    else:
        return False
    return str(name).partition(".")[0] == "ndfuse"


@cache
def is_library(module: str | None, home: str = "") -> bool:
    """Whether a module belongs to Python, or to an installed package other than `home`.

    One that imports ndfuse, such as a package of layers, counts as part of the program.
    """
    name = module or ""
    package = name.partition(".")[0]
    if package == "ndfuse":
        return not name.startswith(_PROGRAMS)
    path = getattr(sys.modules.get(name), "__file__", None)
    is_installed = name in sys.builtin_module_names or bool(path and path.startswith(_INSTALLED))
    if not is_installed or package in sys.stdlib_module_names:
        return is_installed
    return package != home and not any(map(_is_ours, [*vars(sys.modules[name]).values()]))
