"""Plans: every decision about a graph, made once and reused on each run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ndfuse._backends import cpu, cuda
from ndfuse._backends.frame import FrameFormat
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU
from ndfuse._basics.dtypes import parts_of
from ndfuse._basics.layout import address_of
from ndfuse._basics.threads import can_unlock, unlocked
from ndfuse._compiler import buffers
from ndfuse._compiler.lower import Binding, Partials, Sizing
from ndfuse._compiler.nodes import nodes_of
from ndfuse._compiler.stages import Stage, stages_of
from ndfuse._graph.step import Leaf, LibraryCall, Map, Product, leaf_step
from ndfuse._graph.value import Result, Value, graph
from ndfuse._memory import pool
from ndfuse._runtime.commit import Store, commit
from ndfuse._runtime.families import ALONE, Family


class Plan:
    """The kernels of one graph, and where in a traced list of values their arguments are.

    Each run packs one frame: the `constants`, the addresses of the `inputs`, of the `outputs` and
    of the temporaries, and then the sizes that depend on the number of rows.

    Args:
        in_place: The first value is written to an address that the caller gives, and stays pending.
        donors: If given, an output may overwrite only the input that this maps its slot to.
        family: If given, the plan is for its pattern, and has to be `fitted` before it runs.

    Attributes:
        outputs: The slot and step of each, and the slot of an input that it may overwrite.
        pool: Where the memory of its device comes from.
        overwritten: The inputs that the kernels write to, whatever the outputs' addresses are.
    """

    def __init__(
        self,
        values: Sequence[Value],
        wanted: int,
        held: Sequence[bool],
        in_place: bool = False,
        donors: Mapping[int, int] | None = None,
        family: Family = ALONE,
    ) -> None:
        nodes = nodes_of(values, wanted, held, family.pattern(values))
        self.device = device = values[0].layout.device
        is_on_gpu = device is not CPU
        # A GPU's launches can fail halfway. With its inputs intact, the work is just still pending.
        for node in nodes if in_place or (is_on_gpu and donors is None) else ():
            node.is_held |= isinstance(node.step, Leaf)
        self.stages = stages = stages_of(nodes, is_on_gpu, family.stretched)
        inputs = [node for node in nodes if isinstance(node.step, Leaf)]
        constants = [(x, n) for x in nodes for n in range(len(parts_of(*x.step.constant_dtypes)))]
        outputs = sorted((node for node in nodes if node.is_output), key=lambda node: node.slot)
        owners = [node.memory()[0] for node in outputs]
        reused = buffers.donors(nodes, stages, donors)
        offsets, self.temporary_bytes = buffers.temporaries(stages, {*inputs, *owners})
        keys = [None, *constants, *inputs, *owners]
        places = {key: place for place, key in enumerate(keys)}

        self._sizings: list[Sizing] = []
        self._sizes: list[int] = []

        def sized(sizing: Sizing | None, fixed: int) -> tuple[int, int, int]:
            if sizing is None:
                return 0, 0, fixed
            self._sizings.append(sizing)
            return len(keys) + bool(offsets) + len(self._sizings) - 1, 0, 0

        def resolved(binding: Binding) -> tuple[int, int, int]:
            if binding.sizing:
                return sized(binding.sizing, binding.fixed)
            if binding.buffer in offsets:
                return len(keys), 0, binding.fixed + offsets[binding.buffer]
            assert not isinstance(binding.buffer, Partials)
            return places[binding.buffer], places[binding.constant], binding.fixed

        def launches(stage: Stage) -> list[Any]:
            if product := stage.group.product:
                assert isinstance(product.node.step, Product)
                a, b = (operand.layout for operand in product.node.operands)
                bindings = list(map(resolved, stage.bindings))
                return [cpu.multiplying(product.node.step, a, b, bindings, stage.epilogue)]
            if call := stage.group.call:
                assert isinstance(call.step, LibraryCall)
                layouts = [operand.layout for operand in call.operands]
                calling = cuda.calling if is_on_gpu else cpu.calling
                return [calling(call.step, layouts, list(map(resolved, stage.bindings)))]
            if is_on_gpu:
                return [
                    cuda.running(
                        x.kernel, mapping, x.tasks, list(map(resolved, x.bindings)), device
                    )
                    for x, mapping in zip(stage.launches, stage.mappings, strict=True)
                ]
            return [
                cpu.running(
                    x.kernel,
                    x.trips,
                    sized(x.sizing, x.tasks),
                    [*map(resolved, x.bindings)],
                    x.long,
                    x.work,
                )
                for x in stage.launches
            ]

        self._launches = [launches(stage) for stage in stages]
        made = [launch for each in self._launches for launch in each]
        is_replayed = donors is not None
        self.program = cuda.Program(made, device, is_replayed) if is_on_gpu else cpu.Program(made)
        work = sum(x.work for stage in stages for x in stage.launches)
        has_calls = any(stage.group.call or stage.group.product for stage in stages)
        self._is_long = work >= tuning.UNLOCKED_WORK and not (is_on_gpu or has_calls)
        self.pool: Any = cuda.Pool(device) if is_on_gpu else pool
        self.inputs = [node.slot for node in inputs]
        self.constants = [node.slot for node in nodes if node.step.constant_dtypes]
        self.outputs = [
            (node.slot, leaf_step(node.layout), reused[node].slot if node in reused else None)
            for node in outputs[in_place:]
        ]
        homes = {node.memory()[0] for node in nodes if node.home}
        self.overwritten = [node.slot for node in inputs if node in homes]
        self._skipped = [
            node.slot
            for node in nodes
            if node.is_held and not node.is_output and isinstance(node.step, Map)
        ]
        dtypes = [dtype for node in nodes for dtype in node.step.constant_dtypes]
        self.frame = FrameFormat(
            dtypes, len(inputs) + len(outputs) + bool(offsets) + len(self._sizings)
        )

    def fitted(self, values: Sequence[Value], spare: int) -> Plan:
        """Adapt a family's plan to a member that has `spare` fewer rows than the pattern."""
        plan = object.__new__(Plan)
        vars(plan).update(vars(self))
        plan._sizes = [sizing(spare) for sizing in self._sizings]
        plan.outputs = []
        for slot, _, donor in self.outputs:
            layout = values[slot].layout
            fits = donor is not None and values[donor].layout is layout
            plan.outputs.append((slot, leaf_step(layout), donor if fits else None))
        return plan

    def launch(self, frame: bytes) -> int:
        """Run the kernels on a frame. The result is non-zero if a library call gave up."""
        if settings.profiler is None:
            return self.program.prepare()(frame)
        timing = self._timing(frame, ())
        timing.launch()
        return timing.report()  # type: ignore[no-any-return]

    def _timing(self, frame: bytes, values: Sequence[Value]) -> Any:
        program: Any = (
            cpu.Program if self.device is CPU else partial(cuda.Awaited, device=self.device)
        )
        launches = [partial(program(x).prepare(), frame) for x in self._launches]
        return settings.profiler.timing([x.group for x in self.stages], launches, values)

    def run(self, values: Sequence[Value], store: Store | None, changes: int) -> bool:
        """Evaluate a graph of the plan's structure, unless it has changed since `changes`."""
        for slot in self.overwritten:
            if not values[slot].owns_memory():
                _move_to_copy(values[slot])
        frame = []
        for slot in self.inputs:
            frame.append(values[slot].address)
        constants: list[Any] = []
        for slot in self.constants:
            constants += values[slot].constants
        if store:
            target = store.destination
            frame.append(target.address if isinstance(target, cuda.Buffer) else address_of(target))
        results: list[Result] = []
        only_reads = not (store or self.overwritten)
        for slot, step, donor in self.outputs:
            if donor is not None and values[donor].owns_memory():
                data, address = values[donor].data, values[donor].address
                assert data is not None
                only_reads = False
            else:
                data, address = self.pool.allocate(step.layout)
            results.append((values[slot], step, data, address))
            frame.append(address)
        if graph.changes != changes:
            return False
        temporaries = None
        if self.temporary_bytes:
            temporaries = self.pool.take(self.temporary_bytes)
            frame.append(temporaries.address)
        packed = self.frame.pack(self.frame.pack_constants(*constants), *frame, *self._sizes)
        timing = settings.profiler and self._timing(packed, values)
        if self._is_long and only_reads and not timing and can_unlock():
            is_done = self._run_unlocked(values, packed, results, changes)
        elif self.device is CPU:
            launch = timing.launch if timing else partial(self.program.prepare(), packed)
            is_done = commit(changes, results, launch, store)
        else:
            # These launches run Python code, and may fail, but they overwrite no input.
            timing.launch() if timing else self.program.prepare()(packed)
            made = store and store._replace(is_wanted=lambda: True)
            is_done = commit(graph.changes if store else changes, results, None, made)
        if temporaries:
            self.pool.give_back(temporaries)
        if is_done:
            for slot in self._skipped:
                values[slot].stay_pending()
            if timing:
                timing.report()
        return is_done

    def _run_unlocked(
        self, values: Sequence[Value], frame: bytes, results: list[Result], changes: int
    ) -> bool:
        """Let other threads evaluate and write meanwhile. The kernels write only to fresh memory.

        Whoever writes to an input first moves its value to a copy, or evaluates its readers. So the
        results stand if every value is as it was.
        """
        assert isinstance(self.program, cpu.Program)
        launch = partial(self.program.prepare_unlocked(), frame)
        # This also keeps the inputs' memory alive.
        before = [(value.data, value.operands) for value in values]
        if graph.unpublished or graph.changes != changes:
            return False
        unlocked(launch)
        changes = graph.changes
        is_current = all(
            value.data is data and value.operands is operands
            for value, (data, operands) in zip(values, before, strict=True)
        )
        return is_current and commit(changes, results)


def _move_to_copy(value: Value) -> None:
    """Move a value to a copy of its data, so that others who refer to the memory keep it."""
    changes = graph.changes
    data, address = value.copied_data()
    if graph.changes == changes:
        graph.changes += 1
        value.address, value.data = address, data
