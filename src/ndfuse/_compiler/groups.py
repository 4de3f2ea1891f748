"""The scheduler's output: groups of nodes, with the indices at which each kernel needs them."""

from __future__ import annotations

from typing import NamedTuple

from ndfuse._basics import tuning
from ndfuse._compiler.indexing import Axis, Index, volume
from ndfuse._compiler.nodes import Node


class Instance:
    """A node at one index of one group. With no `args` it is read from memory.

    A reduction or a scan runs along `reduced_axes`, and `position` is the flat index of the current
    element within a reduction. A roll or a stack also needs its `coordinates` along some axes.
    """

    __slots__ = ("args", "coordinates", "group", "index", "node", "position", "reduced_axes")

    def __init__(self, node: Node, group: Group, index: Index) -> None:
        self.node = node
        self.group = group
        self.index = index
        self.args: list[Instance] | None = None
        self.reduced_axes: tuple[Axis, ...] = ()
        self.position = Index()
        self.coordinates: dict[int, Index] = {}


class Root(NamedTuple):
    """An instance that its group stores.

    A split reduction stores one partial state for each task's share of `instance.reduced_axes`.
    """

    instance: Instance
    path: tuple[Axis, ...]
    is_split: bool
    reason: str


class Group:
    """The work of one kernel, or one library call.

    `spine` holds the loops that surround all of its roots, which are the ones split among threads.

    A higher `rank` runs earlier. A group with a `call` is not a kernel: its instances are that
    call's operands, and its `parts` are the results that are used.

    A group with a `product` is the *epilogue* of that product: it runs on each tile of the result
    as soon as that is ready. It reads `factors` too, and `parts` has the product if it is stored.
    """

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.top = Axis()
        self.roots: list[Root] = []
        self.instances: list[Instance] = []
        self.spine: tuple[Axis, ...] = ()
        self.sources = 0
        self.cost = 0
        self.call: Node | None = None
        self.parts: list[Node] = []
        self.product: Instance | None = None
        self.factors: list[Instance] = []

    @property
    def is_full(self) -> bool:
        longest = tuning.EPILOGUE_LENGTH if self.product else tuning.KERNEL_LENGTH
        return self.call is not None or self.cost > longest

    def accepts(self, path: tuple[Axis, ...], is_split: bool = False) -> bool:
        """Whether adding a root inside the loops `path` leaves enough parallelism.

        Threads share a split reduction along its reduced loops, so it needs far more without those.
        """
        common = _common(self.spine, path)
        paths = [x.path for x in self.roots if x.is_split] + [path] * is_split
        is_cut = any(x != common for x in paths)
        enough = tuning.SHARED_WALK_ROWS if is_cut else tuning.PARALLEL_ROWS
        return not self.is_full and (
            common == self.spine == path or (volume(common) >= enough and not self.product)
        )

    def add(self, root: Root) -> None:
        self.spine = _common(self.spine, root.path) if self.roots else root.path
        self.sources |= root.instance.node.sources
        self.cost += tuning.MEMORY_COST
        self.roots.append(root)


def _common(first: tuple[Axis, ...], second: tuple[Axis, ...]) -> tuple[Axis, ...]:
    return tuple(a for a, b in zip(first, second, strict=False) if a is b)
