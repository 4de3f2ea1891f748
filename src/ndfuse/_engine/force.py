"""Evaluating pending values: trace the graph, look its plan up, and run it.

One lock covers every change to a value. Kernels use all the cores, so callers lose little by
taking turns, and the GIL is released while one runs.
"""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Hashable, Sequence
from itertools import compress
from operator import gt

from ndfuse._backends import cpu, cuda
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import Data
from ndfuse._basics.errors import unreadable
from ndfuse._basics.form import address_of
from ndfuse._basics.quiet import quiet
from ndfuse._basics.watch import is_tracing
from ndfuse._engine.cold import cold_runs, run_cold
from ndfuse._engine.interpret import interpret, run_alone
from ndfuse._engine.plan import Plan
from ndfuse._graph.step import Placeholder, View
from ndfuse._graph.value import LISTED, Value, descendants, references

lock = threading.RLock()


def _before_fork() -> None:
    lock.acquire()
    cpu.stop_workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lock.release,
        after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


class _Structure:
    """The plans of one graph: there is one for each set of its values that is held from outside."""

    __slots__ = ("cold_runs", "inside", "interior", "plans")

    def __init__(self, values: list[Value], wanted: int) -> None:
        slots = {value: slot for slot, value in enumerate(values)}
        self.inside = [LISTED] * len(values)
        for value in values:
            if isinstance(value.step, Placeholder):
                raise unreadable()
            for operand in value.operands:
                self.inside[slots[operand]] += 1
        self.interior = [slot >= wanted and bool(v.operands) for slot, v in enumerate(values)]
        self.cold_runs = cold_runs(values) if wanted == 1 else 0
        self.plans: dict[tuple[bool, ...], Plan] = {}


_structures: dict[tuple[Hashable, ...], _Structure] = {}
_PLANS_PER_STRUCTURE = 16


def _trace(values: list[Value], in_place: bool) -> _Structure:
    """Extend `values` with all that they depend on, and return the structure of that graph."""
    wanted = len(values)
    key: list[Hashable] = [wanted, in_place]
    slots = {values[0]: 0} if wanted == 1 else {value: n for n, value in enumerate(values)}
    for value in values:
        key.append(value.step)
        for operand in value.operands:
            if operand in slots:
                key.append(slots[operand])
            else:
                slots[operand] = len(values)
                values.append(operand)
                key.append(None)
    frozen = tuple(key)
    structure = _structures.get(frozen)
    if structure is None:
        if len(_structures) >= tuning.PLAN_CACHE_ENTRIES:
            # If the oldest went, a loop over more graphs than this would never find one.
            del _structures[list(_structures)[hash(frozen) % len(_structures)]]
        structure = _structures[frozen] = _Structure(values, wanted)
    return structure


def _siblings(values: list[Value], shared: list[Value], wanted: int) -> list[Value]:
    """Return other pending results that need `shared` values, and are no larger than this work."""
    inside = set(values)
    others = [
        x for x in descendants(shared, tuning.SIBLING_SEARCH + len(values)) if x not in inside
    ]
    if not others or len(others) > tuning.SIBLING_SEARCH:
        return []
    largest = max(x.form.size for n, x in enumerate(values) if n < wanted or x.data is not None)
    results = (x for x in others if not x.readers() and not isinstance(x.step, View))
    return sorted((x for x in results if x.form.size <= largest), key=lambda x: x.serial)


def survey(
    values: list[Value], with_siblings: bool, in_place: bool = False
) -> tuple[_Structure, int, tuple[bool, ...]]:
    """Extend distinct pending values to their graph.

    Return its structure, how many of its first values are wanted, and which of them are held.
    """
    wanted = len(values)
    structure = _trace(values, in_place)
    held = tuple(map(gt, references(values), structure.inside))
    if with_siblings and any(compress(held, structure.interior)) and not is_tracing():
        shared = list(
            compress(compress(values, structure.interior), compress(held, structure.interior))
        )
        if siblings := _siblings(values, shared, wanted):
            values[wanted:] = siblings
            del shared, siblings
            return survey(values, False)
    return structure, wanted, held


def _run(values: list[Value], with_siblings: bool, into: Data | None, spent: bool) -> None:
    if len(values) == 1 and values[0].step.is_quick_alone and run_alone(values[0]):
        return
    structure, wanted, held = survey(values, with_siblings, into is not None)
    if spent:
        held = (True, False, *held[2:])
    plan = structure.plans.get(held)
    if plan is None:
        is_kept = any(compress(held, structure.interior))
        if structure.cold_runs and settings.mode == "auto" and not (is_kept or settings.profiler):
            structure.cold_runs -= 1
            return quiet().run(run_cold, values[0], into)
        try:
            plan = Plan(values, wanted, held, into is not None)
        except cpu.CompileError as error:
            warnings.warn(f"ndfuse is running on NumPy alone: {error}", RuntimeWarning, 2)
            del values[wanted:]
            interpret(values, into)
            return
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
        _structures.clear()
