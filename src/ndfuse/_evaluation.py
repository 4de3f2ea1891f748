"""Running pending work on demand, and showing how it would run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from ndfuse._array.ndarray import NDArray
from ndfuse._backends import cpu, cuda
from ndfuse._backends.cuda.thread_mapping import ThreadMapping
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU
from ndfuse._basics.threads import lock
from ndfuse._basics.trees import flatten
from ndfuse._basics.watch import is_tracing
from ndfuse._compiler.lower import BoundKernel
from ndfuse._compiler.nodes import nodes_of
from ndfuse._compiler.stages import Stage, stages_of
from ndfuse._core.contents import due_value, pending_value
from ndfuse._graph.value import Value
from ndfuse._ir.kernel import Pass, statements
from ndfuse._runtime.families import ALONE, family_of
from ndfuse._runtime.force import by_device, force, force_all, survey


def _pending(arrays: Iterable[Any], name: str) -> list[Value]:
    found = []
    for x in arrays:
        if type(x) is NDArray:
            if value := (due_value if name == "evaluate" else pending_value)(x):
                found.append(value)
        elif isinstance(x, list | tuple | dict):
            found += _pending(x.values() if isinstance(x, dict) else x, name)
        else:
            raise TypeError(
                f"{name}: needs arrays, or lists or dicts of them, got {type(x).__name__}"
            )
    return found


def evaluate(*arrays: NDArray | Iterable[Any]) -> None:
    """Finish the work behind these arrays, or lists or dicts of them. Only timing needs this.

    >>> nd.evaluate(nd.ones(100_000) * 2)
    """
    if len(arrays) == 1 and type(arrays[0]) is NDArray and not settings.uses_gpu:
        if (value := due_value(arrays[0])) and not is_tracing():
            force(value)
        return
    pending = _pending(arrays, "evaluate")
    if pending and not is_tracing():
        force_all(pending)
    if settings.uses_gpu:
        leaves: list[NDArray] = []
        flatten(arrays, leaves)
        for device in {x.device for x in leaves} - {CPU}:
            cuda.synchronize(device)


class KernelPlan(NamedTuple):
    """One kernel of a plan.

    Attributes:
        operations: The names of the operations that it fuses, inputs first.
        reads: The dtype and shape of each array that it reads from memory.
        stores: For each array that it writes, its dtype and shape and why it has to be stored.
    """

    operations: tuple[str, ...]
    reads: tuple[str, ...]
    stores: tuple[tuple[str, str], ...]
    launch: BoundKernel | None
    mapping: ThreadMapping | None = None

    @property
    def passes(self) -> int:
        """How many innermost loops it has."""
        body = self.launch.kernel.body if self.launch else ()
        nests = (x for x in statements(body) if isinstance(x, Pass))
        return sum(not any(isinstance(inner, Pass) for inner in nest.body) for nest in nests)

    @property
    def loops(self) -> str:
        """Its vectorised loops on the CPU, written much as Python is."""
        if self.launch is None or self.mapping:
            return ""
        return cpu.loop_text(self.launch.kernel, self.launch.trips)

    @property
    def source(self) -> str:
        """The generated code. A matrix product, with what is fused into it, has none of its own."""
        if self.launch and self.mapping:
            return cuda.source(self.launch.kernel, self.mapping, len(self.launch.bindings))
        return cpu.source(self.launch.kernel, self.launch.trips) if self.launch else ""

    def __str__(self) -> str:
        counts = Counter(self.operations)
        fused = ", ".join(name if n == 1 else f"{name} x{n}" for name, n in counts.items())
        lines = [
            f"{fused} (passes: {self.passes}, tasks: {self.launch.tasks})" if self.launch else fused
        ]
        lines += [f"  reads  {', '.join(self.reads)}"] if self.reads else []
        return "\n".join(lines + [f"  stores {layout}: {reason}" for layout, reason in self.stores])


def described(stage: Stage, values: Sequence[Value] = (), spare: int = 0) -> KernelPlan:
    instances = sorted(stage.group.instances, key=lambda instance: instance.node.number)
    computed = dict.fromkeys(x.node for x in instances if x.args is not None)
    read = dict.fromkeys(x.node for x in instances if x.args is None)
    if call := stage.group.call:
        stores = tuple((str(part.layout), "it is not fused") for part in stage.group.parts)
        return KernelPlan(
            (call.step.name,), tuple(str(x.layout) for x in call.operands), stores, None
        )
    if product := stage.group.product:
        kept = tuple((str(part.layout), "other work needs it") for part in stage.group.parts)
        return KernelPlan(
            tuple(node.step.name for node in (product.node, *computed)),
            tuple(str(x.layout) for x in read if x is not product.node),
            kept + tuple((str(x.instance.node.layout), x.reason) for x in stage.group.roots),
            None,
        )
    launch = stage.launches[0]
    return KernelPlan(
        tuple(node.step.name for node in computed),
        tuple(str(node.layout_in(values)) for node in read),
        tuple((str(x.instance.node.layout_in(values)), x.reason) for x in stage.group.roots),
        launch._replace(tasks=launch.sizing(spare)) if launch.sizing else launch,
        *stage.mappings[:1],
    )


class Explanation(NamedTuple):
    """The kernels that would run, in order. Printing it shows why each cut was made."""

    kernels: tuple[KernelPlan, ...]

    def __repr__(self) -> str:
        lines = (f"kernel {n}: {kernel}" for n, kernel in enumerate(self.kernels, 1))
        return "\n".join(lines) or "nothing is pending"


def explain(
    *arrays: NDArray | Iterable[Any], target: Literal["cpu", "cuda"] | None = None
) -> Explanation:
    """Return the plan for evaluating these arrays, without running or compiling it.

    `target` asks for the kernels of another device than the arrays' own. That needs no GPU.

    >>> x = nd.asarray(np.ones((1000, 1000)))
    >>> with nd.config(mode="auto"):
    ...     y = nd.softmax(2 * x)
    >>> len(nd.explain(y).kernels)
    1
    >>> "__global__" in nd.explain(y, target="cuda").kernels[0].source
    True
    """
    if target not in (None, "cpu", "cuda"):
        raise ValueError(f"explain: target must be 'cpu' or 'cuda', got {target!r}")
    kernels = []
    with lock:
        for values in by_device(list(dict.fromkeys(_pending(arrays, "explain")))):
            for_gpu = target == "cuda" if target else values[0].layout.is_on_gpu
            structure, held = survey(values, with_siblings=True)
            family = ALONE if for_gpu else family_of(values)
            nodes = nodes_of(values, structure.wanted, held, family.pattern(values))
            stages = stages_of(nodes, for_gpu, family.stretched)
            kernels += [described(stage, values, family.spare) for stage in stages]
    return Explanation(tuple(kernels))
