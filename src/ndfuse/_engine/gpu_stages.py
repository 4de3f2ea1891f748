"""Lowering groups for a GPU: the same kernels as the CPU's, cut into a block's worth of work."""

from ndfuse._backends import cuda
from ndfuse._backends.cuda import tuning
from ndfuse._basics.tuning import SHORT
from ndfuse._engine.groups import Group
from ndfuse._engine.loops import Loops
from ndfuse._engine.lower import Launch, Lowered, Partials, Word, finishing
from ndfuse._engine.nodes import Node
from ndfuse._engine.schedule import folds_in_place as folds_in_one_thread


def folds_in_place(node: Node, rows: int) -> bool:
    """Whether one block can take each of a reduction's results and leave few others idle."""
    is_shared_out = rows >= tuning.PARALLEL_ROWS or node.folded <= tuning.LONG_ROW
    return node.folded <= SHORT or (is_shared_out and folds_in_one_thread(node, rows))


def _fold_in_registers(group: Group) -> None:
    """Put folded loops innermost: threads side by side then read a row, each keeping one total.

    Each root may get a pass of its own, so none may be one that overwrites an input.
    """
    if all(root.is_split for root in group.roots):
        group.roots = [
            root._replace(path=tuple(sorted(root.path, key=root.instance.folds.__contains__)))
            for root in group.roots
        ]


def _finishing(parts: list[Partials]) -> tuple[Launch, cuda.Layout]:
    launch = finishing(parts)
    words, (results, _) = launch.words, launch.kernel.loops
    layout, tiles, _ = cuda.deal(launch.kernel, [word.fixed for word in words])
    tasks = -(-parts[0].node.form.size // tiles[0])
    assert results.tile and results.tiles
    words[results.tile.number], words[results.tiles.number] = Word(tiles[0]), Word(tasks)
    return launch._replace(tasks=tasks), layout


def lowered(group: Group, loops: Loops, specialise: bool) -> list[tuple[Launch, cuda.Layout]]:
    """Lower a group once to see how it walks memory, and again with the tiles that suit that."""
    _fold_in_registers(group)
    loops.keepable &= {(loop,) for loop in loops.all if loop not in loops.static}
    draft = Lowered(group, loops, specialise).launch
    layout, tiles, keepable = cuda.deal(draft.kernel, [word.fixed for word in draft.words])
    loops.tiles = {loops.all[number]: tile for number, tile in tiles.items()}
    loops.keepable = {(loops.all[number],) for number in keepable}
    final = Lowered(group, loops, specialise)
    return [(final.launch, layout), *map(_finishing, final.partials)]
