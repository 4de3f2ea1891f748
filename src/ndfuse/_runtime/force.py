"""Evaluating pending values: recognise the graph, look its plan up, and run it.

Evaluation holds the lock. Kernels use all the cores, so callers lose little by taking turns, and
the GIL is released while one runs. A long plan that overwrites nothing releases the lock too. An
attempt changes nothing until `commit`, and starts again if the graph has changed meanwhile.
"""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from itertools import compress
from operator import gt

from ndfuse._backends import cpu
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import Data
from ndfuse._basics.threads import lock
from ndfuse._basics.watch import is_tracing
from ndfuse._graph.step import View
from ndfuse._graph.value import Value, descendants, graph, publish, references, replicas
from ndfuse._runtime.cold import cold_runs, forget_sizes
from ndfuse._runtime.commit import Store, commit
from ndfuse._runtime.families import ALONE, family_of
from ndfuse._runtime.interpret import interpret, without_kernel
from ndfuse._runtime.plan import Plan
from ndfuse._runtime.structure import Structure, forget_structures, make_room, structure_of

_PLANS_PER_STRUCTURE = 16

# Each family's plan, or how many more times its members should run on NumPy before it gets one.
_patterns: dict[Hashable, Plan | int] = {}
_UNCOMPILABLE = -1


def _siblings(values: list[Value], shared: list[Value], wanted: int) -> list[Value]:
    """Return other pending results that need `shared` values, and are no larger than this work."""
    others = descendants(values[:wanted] + shared, tuning.SIBLING_SEARCH, set(values))
    if not others or len(others) > tuning.SIBLING_SEARCH:
        return []
    largest = max(x.layout.size for n, x in enumerate(values) if n < wanted or x.data is not None)
    read = {operand for other in others for operand in other.operands}
    # A store that failed may live on in a traceback, with the layout of its destination.
    ends = (x for x in others if x not in read and x.layout.is_dense)
    results = (x for x in ends if not isinstance(x.step, View))
    return sorted((x for x in results if x.layout.size <= largest), key=lambda x: x.serial)


def survey(
    values: list[Value], with_siblings: bool, in_place: bool = False
) -> tuple[Structure, tuple[bool, ...]]:
    """Extend `values` to their whole graph. Return its structure and which values are held.

    The given values are distinct and pending. A value is held if anything outside the graph refers
    to it.
    """
    structure = structure_of(values, in_place)
    held = tuple(map(gt, references(values), structure.inside))
    if with_siblings and True in compress(held, structure.interior) and not is_tracing():
        shared = list(
            compress(compress(values, structure.interior), compress(held, structure.interior))
        )
        if siblings := _siblings(values, shared, structure.wanted):
            values[structure.wanted :] = siblings
            del shared, siblings
            return survey(values, False)
    return structure, held


def _planned(structure: Structure, held: tuple[bool, ...]) -> Plan | None:
    """Return a plan for a graph that has none, unless it should run on NumPy this time."""
    values = replicas(structure.steps, structure.edges)
    wanted, in_place, family = structure.wanted, structure.in_place, family_of(values)
    shape = structure if family is ALONE else (family.key, family.stretched, *structure.edges)
    key = (shape, held, wanted, in_place)
    if (found := _patterns.get(key)) is None:
        make_room(_patterns, key, tuning.PLAN_CACHE_ENTRIES)
        is_kept = any(compress(held, structure.interior))
        found = 0 if is_kept or wanted > 1 else cold_runs(values)
    if isinstance(found, int):
        if found == _UNCOMPILABLE:
            return None
        if found and settings.mode == "auto" and not settings.profiler:
            _patterns[key] = found - 1
            return None
        try:
            found = _patterns[key] = Plan(values, wanted, held, in_place, None, family)
        except cpu.CompileError as error:
            _patterns[key] = _UNCOMPILABLE
            if settings.mode != "eager":
                warnings.warn(f"ndfuse is running some work on NumPy: {error}", RuntimeWarning, 2)
            return None
    plan = found if family is ALONE else found.fitted(values, family.spare)
    make_room(structure.plans, held, _PLANS_PER_STRUCTURE)
    structure.plans[held] = plan
    return plan


def _attempt(values: list[Value], with_siblings: bool, store: Store | None, changes: int) -> bool:
    """Evaluate distinct pending values. Return False, with nothing done, if the graph changes."""
    is_lone = len(values) == 1 and (values[0].step.is_quick_alone or not values[0].operands)
    if is_lone and (result := without_kernel(values[0])):
        return commit(changes, [result])
    structure, held = survey(values, with_siblings, store is not None)
    if graph.changes != changes:
        return False
    if store and store.redirection:
        held = (True, False, *held[2:])
    plan = structure.plans.get(held) or _planned(structure, held)
    if plan is None:
        return interpret(values, structure, store, changes)
    return plan.run(values, store, changes)


def _run(wanted: Sequence[Value], with_siblings: bool, store: Store | None = None) -> bool:
    """Evaluate distinct values of one device. Return False if the store is no longer wanted."""
    while True:
        if graph.unpublished:
            publish()
        changes = graph.changes
        values = []
        for value in wanted:
            if value.data is None:
                values.append(value)
        # A signal handler may have evaluated the copy into memory of its own, as a source's reader.
        if store and not (values and store.is_wanted()):
            return False
        if not values or _attempt(values, with_siblings, store, changes):
            return True


def force(value: Value) -> Data:
    """Return a value's data, evaluating it first if need be."""
    if value.data is None:
        with lock:
            changes = graph.changes
            is_due = value.data is None
            if graph.unpublished or (is_due and not _attempt([value], True, None, changes)):
                _run((value,), True)
    assert value.data is not None
    return value.data


def by_device(values: list[Value]) -> list[list[Value]]:
    """Move the values into one list per device.

    `values` is emptied, since an extra reference would make a value look held.
    """
    groups: dict[Device, list[Value]] = {}
    while values:
        groups.setdefault(values[0].layout.device, []).append(values.pop(0))
    return list(groups.values())


def force_all(values: Sequence[Value], with_siblings: bool = True) -> None:
    """Evaluate several values together, so that they can share kernels."""
    distinct = list(dict.fromkeys(values))
    with lock:
        for group in by_device(distinct) if settings.uses_gpu else (distinct,):
            _run(group, with_siblings)


def force_into(copy: Value, store: Store) -> bool:
    """Write `copy`, which has the destination's layout. Return whether that was still wanted."""
    with lock:
        return _run((copy,), False, store)


def clear_plans() -> None:
    with lock:
        forget_structures()
        forget_sizes()
        _patterns.clear()
