"""Showing what a replay runs."""

from __future__ import annotations

from typing import NamedTuple

from ndfuse._engine.plan import Plan
from ndfuse._engine.stages import Stage
from ndfuse._evaluation import KernelPlan, _described


class TracePlan(NamedTuple):
    """A replay's kernels and library calls, in order. Printing it shows why each cut was made."""

    stages: tuple[KernelPlan | str, ...]

    @property
    def kernels(self) -> tuple[KernelPlan, ...]:
        """The generated kernels, as `nd.explain` gives them."""
        return tuple(x for x in self.stages if isinstance(x, KernelPlan))

    @property
    def calls(self) -> tuple[str, ...]:
        """The name and the operands of each call of a library such as BLAS."""
        return tuple(x for x in self.stages if isinstance(x, str))

    def __repr__(self) -> str:
        kinds = ("call" if isinstance(x, str) else "kernel" for x in self.stages)
        lines = enumerate(zip(kinds, self.stages, strict=True), 1)
        return "\n".join(f"{kind} {n}: {x}" for n, (kind, x) in lines) or "nothing is computed"


def _stage(stage: Stage) -> KernelPlan | str:
    if call := stage.group.call:
        return f"{call.step.name}({', '.join(str(x.form) for x in call.operands)})"
    return _described(stage)


def described(plan: Plan | None) -> TracePlan:
    return TracePlan(tuple(map(_stage, plan.stages if plan else ())))
