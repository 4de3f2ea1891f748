"""Evaluating pending values: trace the graph, look its plan up, and run it.

One lock covers every change to a value. Kernels use all the cores, so callers lose little by
taking turns, and the GIL is released while one runs.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Hashable, Sequence
from itertools import compress
from operator import gt

from ndfuse._backends import cpu, cuda
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import Data
from ndfuse._basics.form import address_of
from ndfuse._basics.quiet import quiet
from ndfuse._basics.watch import is_tracing
from ndfuse._engine.cold import cold_runs, forget_sizes
from ndfuse._engine.families import ALONE, family_of
from ndfuse._engine.interpret import interpret, run_alone
from ndfuse._engine.plan import Plan
from ndfuse._engine.structure import Structure, forget_structures, make_room, trace
from ndfuse._graph.step import View
from ndfuse._graph.value import Value, descendants, references
from ndfuse._graph.value import lock as lock


def _before_fork() -> None:
    lock.acquire()
    cpu.stop_workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lock.release,
        after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


_PLANS_PER_STRUCTURE = 16

# Each family's plan, or how many more times its members should run on NumPy before it gets one.
_patterns: dict[Hashable, Plan | int] = {}


def _siblings(values: list[Value], shared: list[Value], wanted: int) -> list[Value]:
    """Return other pending results that need `shared` values, and are no larger than this work."""
    others = descendants(values[:wanted] + shared, tuning.SIBLING_SEARCH, set(values))
    if not others or len(others) > tuning.SIBLING_SEARCH:
        return []
    largest = max(x.form.size for n, x in enumerate(values) if n < wanted or x.data is not None)
    read = {operand for other in others for operand in other.operands}
    results = (x for x in others if x not in read and not isinstance(x.step, View))
    return sorted((x for x in results if x.form.size <= largest), key=lambda x: x.serial)


def survey(
    values: list[Value], with_siblings: bool, in_place: bool = False
) -> tuple[Structure, int, tuple[bool, ...]]:
    """Extend distinct pending values to their graph.

    Return its structure, how many of its first values are wanted, and which of them are held.
    """
    wanted = len(values)
    structure = trace(values, in_place)
    held = tuple(map(gt, references(values), structure.inside))
    if with_siblings and True in compress(held, structure.interior) and not is_tracing():
        shared = list(
            compress(compress(values, structure.interior), compress(held, structure.interior))
        )
        if siblings := _siblings(values, shared, wanted):
            values[wanted:] = siblings
            del shared, siblings
            return survey(values, False)
    return structure, wanted, held


def _planned(values: list[Value], structure: Structure, held: tuple[bool, ...]) -> Plan | None:
    """Return a plan for a graph that has none, unless it should run on NumPy this time."""
    wanted, in_place, family = structure.wanted, structure.in_place, family_of(values)
    shape = structure if family is ALONE else (family.key, family.stretched, *structure.edges)
    key = (shape, held, wanted, in_place)
    if (found := _patterns.get(key)) is None:
        make_room(_patterns, key)
        is_kept = any(compress(held, structure.interior))
        found = 0 if is_kept or wanted > 1 else cold_runs(values)
    if isinstance(found, int):
        if found and settings.mode == "auto" and not settings.profiler:
            _patterns[key] = found - 1
            return None
        found = _patterns[key] = Plan(values, wanted, held, in_place, None, family)
    return found if family is ALONE else found.fitted(values, family.spare)


def _run(values: list[Value], with_siblings: bool, into: Data | None, spent: bool) -> None:
    if values[0].step.is_quick_alone and len(values) == 1 and run_alone(values[0]):
        return
    structure, wanted, held = survey(values, with_siblings, into is not None)
    if spent:
        held = (True, False, *held[2:])
    plan = structure.plans.get(held)
    if plan is None:
        try:
            plan = _planned(values, structure, held)
        except cpu.CompileError as error:
            warnings.warn(f"ndfuse is running on NumPy alone: {error}", RuntimeWarning, 2)
        if plan is None:
            del values[wanted:]
            return quiet().run(interpret, values, into)
        if len(structure.plans) >= _PLANS_PER_STRUCTURE:
            del structure.plans[next(iter(structure.plans))]
        structure.plans[held] = plan
    if into is None:
        plan.run(values, None)
    else:
        plan.run(values, into.address if isinstance(into, cuda.Buffer) else address_of(into))


def force(value: Value) -> Data:
    """Return a value's data, evaluating it first if need be."""
    if value.data is None:
        with lock:
            if value.data is None:
                _run([value], True, None, False)
    assert value.data is not None
    return value.data


def by_device(values: list[Value]) -> list[list[Value]]:
    """Move the values into one list for each device. A second reference would look like a use."""
    groups: dict[Device, list[Value]] = {}
    while values:
        groups.setdefault(values[0].form.device, []).append(values.pop(0))
    return list(groups.values())


def force_all(values: Sequence[Value], with_siblings: bool = True) -> None:
    """Evaluate several values together, so that they can share kernels."""
    with lock:
        pending = [value for value in dict.fromkeys(values) if value.data is None]
        if settings.uses_gpu:
            for group in by_device(pending):
                _run(group, with_siblings, None, False)
        elif pending:
            _run(pending, with_siblings, None, False)


def force_into(destination: Data, copy: Value, spent: bool) -> None:
    """Write `copy`, which has the destination's form. A `spent` operand is not kept."""
    with lock:
        _run([copy], False, destination, spent)


def clear_plans() -> None:
    with lock:
        forget_structures()
        forget_sizes()
        _patterns.clear()
