"""Slices of pending arrays, which compute just their own elements from slices of the inputs."""

from __future__ import annotations

from collections.abc import Sequence

from ndfuse._basics import tuning
from ndfuse._jit.native import storing
from ndfuse._jit.native.data import Array, Map, Operand, Pick, graph_of
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.rules import same

_ONLY = Pick(0, 1, 1)
# The slices that have been made so far, so that work which was shared stays shared.
Parts = dict[tuple[Array, tuple[Pick, ...]], Array]


def sliced_operand(c: Emitter, x: Operand, picks: Sequence[Pick], made: Parts) -> Operand:
    """Return what is left of an operand once its reader has been sliced."""
    if type(x.value) is not Array:
        return x
    own = tuple(_ONLY if axis is None else picks[axis] for axis in x.axes)
    axes = (None if pick.length == 1 else n for n, pick in zip(x.axes, own, strict=True))
    return Operand(_part(c, x.value, own, made), x.dtype, tuple(axes))


def _part(c: Emitter, array: Array, picks: tuple[Pick, ...], made: Parts) -> Array:
    """Return the elements that a slice of each axis takes."""
    if picks == tuple(Pick(0, 1, n) for n in array.shape):
        return array
    if (array, picks) in made:
        return made[array, picks]
    if type(array.work) is not Map:
        return made.setdefault((array, picks), storing.picked(c, array, picks))
    operands = tuple(sliced_operand(c, x, picks, made) for x in array.work.operands)
    work = array.work._replace(operands=operands)
    shape = storing.picked_layout(array, picks)[0]
    part = Array(array.dtype, shape, array.order, None, work, weight=array.weight)
    return made.setdefault((array, picks), part)


def view(c: Emitter, array: Array, picks: tuple[Pick | None, ...]) -> Array:
    """Leave a pending array so, until its slices cost more than storing it would."""
    shape, order, sources = storing.picked_layout(array, picks)
    is_elementwise = all(x.stored or type(x.work) is Map for x in graph_of([array]))
    array.sliced_cost += storing.cost_of(array)
    if not (
        shape and array.work and is_elementwise and 0 < array.sliced_cost <= tuning.SLICED_COST
    ):
        return storing.picked(c, array, picks)
    slices = tuple(x._replace(length=1) if x.length is None else x for x in picks if x is not None)
    part = _part(c, array, slices, {})
    axes = tuple(None if n == 1 else sources.index(axis) for axis, n in enumerate(part.shape))
    work = Map(same, (Operand(part, part.dtype, axes),), 0)
    return Array(part.dtype, shape, order, None, work, weight=part.weight, base=(array, picks))
