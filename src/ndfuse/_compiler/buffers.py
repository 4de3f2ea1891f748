"""Assigning buffers to a plan's stored values, to minimise memory use and traffic."""

from collections.abc import Mapping

from ndfuse._basics import tuning
from ndfuse._compiler.indexing import Index
from ndfuse._compiler.lower import Partials
from ndfuse._compiler.nodes import Node
from ndfuse._compiler.stages import Stage
from ndfuse._graph.step import Gather, Leaf, Roll

_ALIGNMENT = 64

# The stage of an access, and the indices at which it happens: None where they are not known.
_Access = tuple[int, set[Index | None]]


def dying(nodes: list[Node]) -> list[Node]:
    """Return the inputs that nothing will need once the plan has run."""
    needed: set[Node] = set()
    for node in reversed(nodes):
        if (node.is_held or node in needed) and not node.is_output:
            needed.update((node, *node.operands))
    return [node for node in nodes if isinstance(node.step, Leaf) and node not in needed]


def _accesses(stages: list[Stage]) -> tuple[dict[Node, _Access], dict[Node, _Access]]:
    """Return the last access and the first write to each node that owns memory."""
    last: dict[Node, _Access] = {}
    first: dict[Node, _Access] = {}
    for number, (group, *_) in enumerate(stages):
        gathers = (x for x in group.instances if x.args and isinstance(x.node.step, Gather | Roll))
        gathered = {x.args[0] for x in gathers if x.args}
        reads = [
            (x.node, None if group.call or x in gathered else x.index)
            for x in group.instances
            if x.args is None
        ]
        reads += [(x.node, None) for x in group.factors]
        writes: list[tuple[Node, Index | None]] = [(part, None) for part in group.parts]
        writes += [(x.instance.node, None if x.is_split else x.instance.index) for x in group.roots]
        for node, index in reads + [write for write in writes if write[0].home]:
            owner = node.memory()[0]
            if last.get(owner, (-1,))[0] != number:
                last[owner] = (number, set())
            last[owner][1].add(index if owner is node else None)
        for node, index in writes:
            owner = node.memory()[0]
            first.setdefault(owner, (number, {index if owner is node else None}))
    return last, first


def donors(
    nodes: list[Node], stages: list[Stage], only: Mapping[int, int] | None
) -> dict[Node, Node]:
    """Match outputs with dying inputs to overwrite. `only`, if given, lists the allowed slots.

    Writing over what was just read saves an allocation and a third of the memory traffic. It is
    safe in a later kernel, or in the same one if each element is read only where it is written.
    """
    last, first = _accesses(stages)
    outputs = {node: node.memory()[0] for node in nodes if node.is_output}
    found = {node: owner for node, owner in outputs.items() if isinstance(owner.step, Leaf)}
    free = [leaf for leaf in dying(nodes) if leaf in last and leaf not in found.values()]
    for node in sorted(
        outputs.keys() - found.keys(), key=lambda x: (-first[outputs[x]][0], x.slot)
    ):
        write = first[outputs[node]]
        fitting = [
            leaf
            for leaf in free
            if leaf.layout is node.layout
            and (last[leaf][0] < write[0] or (last[leaf] == write and None not in write[1]))
            and (
                node.layout.nbytes >= tuning.POOL_FROM_BYTES
                if only is None
                else only.get(node.slot) == leaf.slot
            )
        ]
        if fitting:
            found[node] = max(fitting, key=lambda leaf: last[leaf][0])
            free.remove(found[node])
    return found


def temporaries(stages: list[Stage], placed: set[Node]) -> tuple[dict[Node | Partials, int], int]:
    """Lay out all buffers except `placed` in one block, reusing the space of dead buffers."""
    spans: dict[Node | Partials, list[int]] = {}
    for number, stage in enumerate(stages):
        for buffer in (binding.buffer for binding in stage.bindings if binding.buffer):
            if buffer not in placed:
                spans.setdefault(buffer, [number, number])[1] = number
    offsets, total = {}, 0
    live: list[tuple[int, int, int]] = []
    for buffer, (first, last) in spans.items():
        nbytes = buffer.nbytes if isinstance(buffer, Partials) else buffer.layout.nbytes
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
