"""Plans: all that is decided about a graph once, so that running it again decides nothing."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from ndfuse._backends import cpu
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data, float64, int64, uint64
from ndfuse._engine.indexing import volume
from ndfuse._engine.loops import Loops, axes_of, joined_extents, unrollings
from ndfuse._engine.lower import Launch, Lowered, Partials, Word, finishing
from ndfuse._engine.nodes import Node, nodes_of
from ndfuse._engine.schedule import Group, schedule
from ndfuse._graph.step import Gather, Leaf, View, leaf_step
from ndfuse._graph.value import Value
from ndfuse._memory import pool

_PACKED = {int64: "q", uint64: "Q", float64: "d"}
_ALIGNMENT = 64


class Stage(NamedTuple):
    """A group, and its kernel followed by those that finish its split reductions."""

    group: Group
    launches: list[Launch]


def stages_of(nodes: list[Node]) -> list[Stage]:
    stages = []
    for group in schedule(nodes):
        extents = joined_extents(group)
        iterations = max(volume(axes_of(instance)) for instance in group.instances)
        specialise = iterations >= tuning.TINY_KERNEL
        options = [
            Lowered(group, Loops(group, extents, unrolled, specialise), specialise)
            for unrolled in (unrollings(group, extents) if specialise else [frozenset()])
        ]
        if len(options) > 1:
            options.sort(key=lambda option: cpu.estimate(option.launch.kernel, option.launch.trips))
        stages.append(Stage(group, [options[0].launch, *map(finishing, options[0].partials)]))
    return stages


def _buffer_of(node: Node) -> Node:
    return node.operands[0] if isinstance(node.step, View) else node


def _donors(nodes: list[Node], stages: list[Stage]) -> dict[Node, Node]:
    """Match outputs with inputs that die in this plan, and whose memory they can overwrite.

    Writing over what was just read saves an allocation and a third of the memory traffic. It is
    safe in a later kernel, or in the same one if each element is read only where it is written.
    """
    needed: set[Node] = set()
    for node in reversed(nodes):
        if (node.is_held or node in needed) and not node.is_output:
            needed.update((node, *node.operands))
        if isinstance(node.step, Gather):
            needed.add(_buffer_of(node.operands[0]))
    last_reads: dict[Node, tuple[int, set[object]]] = {}
    for number, stage in enumerate(stages):
        for instance in (x for x in stage.group.instances if x.args is None):
            leaf = _buffer_of(instance.node)
            if isinstance(leaf.step, Leaf) and leaf not in needed:
                if last_reads.get(leaf, (None,))[0] != number:
                    last_reads[leaf] = (number, set())
                last_reads[leaf][1].add(instance.index if leaf is instance.node else None)
    donors = {}
    for number, stage in reversed(list(enumerate(stages))):
        for root in (root for root in stage.group.roots if root.instance.node.is_output):
            node, place = root.instance.node, {root.instance.index}
            fitting = [
                leaf
                for leaf, (last, reads) in last_reads.items()
                if leaf.form is node.form and (last < number or (last, reads) == (number, place))
            ]
            if fitting and node.form.nbytes >= tuning.POOL_FROM_BYTES:
                donors[node] = max(fitting, key=lambda leaf: last_reads[leaf][0])
                del last_reads[donors[node]]
    return donors


def _lay_out_temporaries(launches: list[Launch]) -> tuple[dict[Node | Partials, int], int]:
    """Place what is stored only for later kernels in one block, reusing the space of the dead."""
    spans: dict[Node | Partials, list[int]] = {}
    for number, launch in enumerate(launches):
        for buffer in (word.buffer for word in launch.words if word.buffer):
            if isinstance(buffer, Partials) or not (buffer.is_output or buffer.is_in_memory):
                spans.setdefault(buffer, [number, number])[1] = number
    offsets, total = {}, 0
    live: list[tuple[int, int, int]] = []
    for buffer, (first, last) in spans.items():
        nbytes = buffer.nbytes if isinstance(buffer, Partials) else buffer.form.nbytes
        nbytes += -nbytes % _ALIGNMENT
        live = sorted(span for span in live if span[2] >= first)
        offset = 0
        for start, end, _ in live:
            if start - offset >= nbytes:
                break
            offset = end
        offsets[buffer] = offset
        live.append((offset, offset + nbytes, last))
        total = max(total, offset + nbytes)
    return offsets, total


class Plan:
    """The kernels of one graph, and where in a traced list of values their arguments are.

    A run packs one frame of words: zero, the inputs' addresses, the constants, the outputs'
    addresses, and the address of the temporaries. With `in_place`, the first value is written to
    an address that the caller gives, and stays pending.
    """

    def __init__(
        self, values: Sequence[Value], wanted: int, held: Sequence[bool], in_place: bool
    ) -> None:
        nodes = nodes_of(values, wanted, held)
        stages = stages_of(nodes)
        launches = [launch for stage in stages for launch in stage.launches]
        inputs = [node for node in nodes if isinstance(node.step, Leaf)]
        constants = [(node, n) for node in nodes for n in range(len(node.step.words))]
        outputs = sorted((node for node in nodes if node.is_output), key=lambda node: node.slot)
        donors = {} if in_place else _donors(nodes, stages)
        offsets, self._temporary_bytes = _lay_out_temporaries(launches)
        places = {key: place for place, key in enumerate([None, *inputs, *constants, *outputs])}

        def resolved(word: Word) -> tuple[int, int, int]:
            if word.buffer in offsets:
                return len(places), 0, word.fixed + offsets[word.buffer]
            assert not isinstance(word.buffer, Partials)
            return places[word.buffer], places[word.constant], word.fixed

        self._program = cpu.Program(
            [(x.kernel, x.trips, x.tasks, [resolved(word) for word in x.words]) for x in launches]
        )
        self._inputs = [node.slot for node in inputs]
        self._constants = [node.slot for node in nodes if node.step.words]
        self._outputs = [
            (node.slot, leaf_step(node.form), donors[node].slot if node in donors else None)
            for node in outputs[in_place:]
        ]
        packed = "".join(_PACKED[node.step.words[n]] for node, n in constants)
        addresses = len(outputs) + bool(offsets)
        self._pack = struct.Struct(f"{1 + len(inputs)}q{packed}{addresses}q").pack

    def run(self, values: Sequence[Value], destination: int | None) -> None:
        frame = [0]
        for slot in self._inputs:
            frame.append(values[slot].address)
        for slot in self._constants:
            frame += values[slot].constants
        if destination is not None:
            frame.append(destination)
        results: list[tuple[Value, Leaf, Data, int]] = []
        for slot, step, donor in self._outputs:
            if donor is not None and values[donor].owns_memory():
                data, address = values[donor].data, values[donor].address
                assert data is not None
            else:
                data, address = pool.allocate(step.form)
            results.append((values[slot], step, data, address))
            frame.append(address)
        temporaries = None
        if self._temporary_bytes:
            temporaries = pool.take(self._temporary_bytes)
            frame.append(temporaries.address)
        launch, packed = self._program.prepare(), self._pack(*frame)
        try:
            launch(packed)
            for value, step, data, address in results:
                value.realise(step, data, address)
        except BaseException:
            # Ctrl-C is raised once the kernels have returned. They may have overwritten their
            # inputs, so the results must be kept.
            for value, step, data, address in results:
                value.realise(step, data, address)
            raise
        if temporaries:
            pool.give_back(temporaries)
