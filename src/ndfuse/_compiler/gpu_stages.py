"""Lowering groups for a GPU: the same kernels as the CPU's, tiled for thread blocks."""

from ndfuse._backends.cuda import tuning
from ndfuse._backends.cuda.thread_mapping import ThreadMapping, deal
from ndfuse._basics.tuning import SHORT
from ndfuse._compiler.groups import Group
from ndfuse._compiler.loops import Loops
from ndfuse._compiler.lower import Binding, BoundKernel, Lowered, Partials, finishing
from ndfuse._compiler.nodes import Node
from ndfuse._compiler.schedule import reduces_in_place as reduces_in_one_thread


def reduces_in_place(node: Node, rows: int) -> bool:
    """Whether one thread block can compute each whole result without leaving the GPU idle."""
    is_shared_out = rows >= tuning.PARALLEL_ROWS or node.reduced_size <= tuning.LONG_ROW
    return node.reduced_size <= SHORT or (is_shared_out and reduces_in_one_thread(node, rows))


def _reduce_in_registers(group: Group) -> None:
    """Move reduced loops innermost, so adjacent threads read a row and each keeps one total.

    Each root may then get its own pass, which is unsafe if one overwrites an input. So this is done
    only when every root is a split reduction.
    """
    if all(root.is_split for root in group.roots):
        group.roots = [
            root._replace(
                path=tuple(sorted(root.path, key=root.instance.reduced_axes.__contains__))
            )
            for root in group.roots
        ]


def _finishing(parts: list[Partials]) -> tuple[BoundKernel, ThreadMapping]:
    launch = finishing(parts)
    bindings, (results, _) = launch.bindings, launch.kernel.loops
    mapping, tiles, _ = deal(launch.kernel, [binding.fixed for binding in bindings])
    tasks = -(-parts[0].node.layout.size // tiles[0])
    assert results.tile and results.tiles
    bindings[results.tile.number], bindings[results.tiles.number] = (
        Binding(tiles[0]),
        Binding(tasks),
    )
    return launch._replace(tasks=tasks), mapping


def lowered(
    group: Group, loops: Loops, specialise: bool
) -> list[tuple[BoundKernel, ThreadMapping]]:
    """Lower a group twice: once to find its access pattern, then with tiles chosen to suit it."""
    _reduce_in_registers(group)
    loops.keepable &= {(loop,) for loop in loops.all if loop not in loops.static}
    draft = Lowered(group, loops, specialise).launch
    mapping, tiles, keepable = deal(draft.kernel, [binding.fixed for binding in draft.bindings])
    loops.tiles = {loops.all[number]: tile for number, tile in tiles.items()}
    loops.keepable = {(loops.all[number],) for number in keepable}
    final = Lowered(group, loops, specialise)
    return [(final.launch, mapping), *map(_finishing, final.partials)]
