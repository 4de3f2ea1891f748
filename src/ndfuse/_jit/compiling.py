"""Choosing a region's kind and extent: the most statements that either kind can take."""

from __future__ import annotations

import ast
import gc
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from types import CellType
from typing import Any

from ndfuse._backends import cpu
from ndfuse._backends.cpu.signals import uninterrupted
from ndfuse._basics.quiet import quiet
from ndfuse._basics.records import NamedTuple
from ndfuse._basics.threads import lock
from ndfuse._jit.evaluation.guards import Guards
from ndfuse._jit.evaluation.outcome import DECLINED, Outcome, Region
from ndfuse._jit.evaluation.state import Job, Lessons
from ndfuse._jit.evaluation.statements import Shorter
from ndfuse._jit.evaluation.values import Refusal, Restart
from ndfuse._jit.native import region as native
from ndfuse._jit.native.compiler import Compiler, Overdue

_MOST_ATTEMPTS = 200


class InPython(Region):
    """Statements that Python runs, for as long as the guards hold. Only a `refusal` is reported."""

    def __init__(self, guards: Guards, statements: list[ast.stmt], refusal: Refusal | None) -> None:
        self._check, self.statements, self.refusal = guards.checker(), statements, refusal
        guards.release()

    def run(self, cells: Sequence[CellType]) -> Outcome | None:
        return None if self._check(cells) is None else DECLINED


class _TooCostly(Refusal):
    """A region that started at any later statement of the block would cost about as much."""


class _Attempt(NamedTuple):
    """What one kind of region makes of the statements. With none, `refusal` says why."""

    statements: list[ast.stmt]
    result: Any
    refusal: Refusal | None = None


def _detach(refusal: Refusal) -> Refusal:
    refusal.__traceback__ = refusal.__context__ = refusal.__cause__ = None
    vars(refusal).pop("key", None)
    return refusal


def _longest(job: Job, attempt: Callable[[Job, list[ast.stmt]], Any]) -> _Attempt:
    shared = job.lessons
    own = Lessons(shared.home, shared.is_strict, shared.in_python, is_exact=shared.is_exact)
    job = replace(job, lessons=own)
    statements, refusal = job.source.rest[job.statement], Refusal("is too intricate")
    for _ in range(_MOST_ATTEMPTS):
        try:
            return _Attempt(statements, attempt(job, statements))
        except Overdue:
            return _Attempt([], None, _TooCostly("takes too long to compile for what it saves"))
        except Restart:
            continue
        except Shorter as shorter:
            statements, refusal = statements[: shorter.count], _detach(shorter.refusal)
        except Refusal as late:
            statements, refusal = statements[:-1], _detach(late)
        except RecursionError:
            break
        if not statements:
            break
    return _Attempt([], None, refusal)


def _native(job: Job, takes_ours: bool, compilers: list[Compiler]) -> _Attempt:
    def attempt(job: Job, statements: list[ast.stmt]) -> Compiler:
        compilers.append(compiler := Compiler(job, takes_ours))
        native.translate(compiler, statements)
        return compiler

    return _longest(job, attempt)


def _traced(job: Job) -> _Attempt:
    # Only a program with `NDArray`s gets here, and the tracer needs most of the library.
    # A signal handler that ran during the import would find it half loaded.
    if "ndfuse._jit.traced.region" not in sys.modules:
        uninterrupted(import_module)("ndfuse._jit.traced.region")
    from ndfuse._jit.traced.region import TracedRegion, recording
    from ndfuse._jit.traced.tracer import Tracer

    by_identity: set[str] = set()
    may_split = True

    def attempt(job: Job, statements: list[ast.stmt]) -> TracedRegion:
        nonlocal may_split
        with recording(may_split) as trace:
            tracer = Tracer(job, trace, by_identity)
            try:
                region = TracedRegion(tracer, statements, by_identity)
            finally:
                vars(tracer).clear()
        if region.is_split_wrongly:
            may_split = False
            raise Restart
        region.capture()
        return region

    # Signal handlers run on the main thread, where the trace would take their work for its own.
    is_locked = lock._is_owned()  # type: ignore[attr-defined]
    return (_longest if is_locked else uninterrupted(_longest))(job, attempt)


def _best(job: Job, evaluators: list[Any]) -> _Attempt:
    """Long loops come first, then a traced graph, whose kernels the whole scheduler plans."""
    best, statements = _native(job, False, evaluators), job.source.rest[job.statement]
    if not any(x.has_met_ours for x in evaluators):
        return best
    best = _native(job, True, evaluators)
    if best.statements == statements and best.result.has_long_loops:
        return best
    traced = _traced(job)
    is_longer = len(traced.statements) > len(best.statements)
    if is_longer or (traced.statements == best.statements != [] and traced.result.has_work):
        return traced
    return best if best.statements else best._replace(refusal=traced.refusal or best.refusal)


def _region(job: Job, compilers: list[Compiler]) -> Region:
    statements, result, refusal = _best(job, compilers)
    if not statements:
        left = job.source.rest[job.statement] if type(refusal) is _TooCostly else [job.statement]
        return InPython(compilers[-1].guards, left, refusal)
    if isinstance(result, Compiler) and not native.is_worthwhile(result):
        return InPython(result.guards, statements, None)
    if not isinstance(result, Compiler) and not result.has_work:
        return InPython(Guards(), statements, None)
    region: Region = native.NativeRegion(result) if isinstance(result, Compiler) else result
    region.statements = statements
    return region


def region_for(job: Job) -> Region:
    compilers: list[Compiler] = []
    # Compiling makes many objects that all stay in use, so collecting meanwhile only costs time.
    is_collecting = gc.isenabled()
    try:
        gc.disable()
        region = quiet().run(_region, job, compilers)
    except cpu.CompileError as error:
        refusal = Refusal(f"needs machine code, which cannot be loaded here: {error}")
        region = InPython(Guards(), job.source.rest[job.statement], refusal)
    finally:
        # Cycles and tracebacks would keep this call's arguments alive.
        for compiler in compilers:
            for refusal in compiler.lessons.exits.values():
                _detach(refusal)
            compiler.guards.release()
            vars(compiler).clear()
        if is_collecting:
            gc.enable()
            gc.collect(0)
    return region
