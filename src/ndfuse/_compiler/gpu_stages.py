"""Lowering groups for a GPU: the same kernels as the CPU's, cut into a block's worth of work."""

from ndfuse._backends import cuda
from ndfuse._backends.cuda import tuning
from ndfuse._basics.tuning import SHORT
from ndfuse._compiler.groups import Group
from ndfuse._compiler.loops import Loops
from ndfuse._compiler.lower import Binding, BoundKernel, Lowered, Partials, finishing
from ndfuse._compiler.nodes import Node
from ndfuse._compiler.schedule import reduces_in_place as reduces_in_one_thread


def reduces_in_place(node: Node, rows: int) -> bool:
    """Whether one block can take each of a reduction's results and leave few others idle."""
    is_shared_out = rows >= tuning.PARALLEL_ROWS or node.folded <= tuning.LONG_ROW
    return node.folded <= SHORT or (is_shared_out and reduces_in_one_thread(node, rows))


def _reduce_in_registers(group: Group) -> None:
    """Put folded loops innermost: threads side by side then read a row, each keeping one total.

    Each root may get a pass of its own, so none may be one that overwrites an input.
    """
    if all(root.is_split for root in group.roots):
        group.roots = [
            root._replace(
                path=tuple(sorted(root.path, key=root.instance.reduced_axes.__contains__))
            )
            for root in group.roots
        ]


def _finishing(parts: list[Partials]) -> tuple[BoundKernel, cuda.ThreadMapping]:
    launch = finishing(parts)
    bindings, (results, _) = launch.bindings, launch.kernel.loops
    mapping, tiles, _ = cuda.deal(launch.kernel, [binding.fixed for binding in bindings])
    tasks = -(-parts[0].node.layout.size // tiles[0])
    assert results.tile and results.tiles
    bindings[results.tile.number], bindings[results.tiles.number] = (
        Binding(tiles[0]),
        Binding(tasks),
    )
    return launch._replace(tasks=tasks), mapping


def lowered(
    group: Group, loops: Loops, specialise: bool
) -> list[tuple[BoundKernel, cuda.ThreadMapping]]:
    """Lower a group once to see how it walks memory, and again with the tiles that suit that."""
    _reduce_in_registers(group)
    loops.keepable &= {(loop,) for loop in loops.all if loop not in loops.static}
    draft = Lowered(group, loops, specialise).launch
    mapping, tiles, keepable = cuda.deal(
        draft.kernel, [binding.fixed for binding in draft.bindings]
    )
    loops.tiles = {loops.all[number]: tile for number, tile in tiles.items()}
    loops.keepable = {(loops.all[number],) for number in keepable}
    final = Lowered(group, loops, specialise)
    return [(final.launch, mapping), *map(_finishing, final.partials)]
