"""Rectangular parts of dense arrays."""

from functools import lru_cache

from ndfuse._basics import tuning
from ndfuse._basics.layout import Layout, strided


@lru_cache(tuning.LAYOUT_CACHE_ENTRIES)
def borders(whole: Layout, part: Layout, offset: int) -> tuple[tuple[Layout, int], ...] | None:
    """Return disjoint boxes that cover the rest of `whole`, if `part` is a large box in it."""
    if part.size < whole.size * tuning.MOST_OF_AN_ARRAY or part.strides != whole.strides:
        return None
    return around(whole, part, offset)


def around(whole: Layout, part: Layout, offset: int) -> tuple[tuple[Layout, int], ...] | None:
    """Do as `borders` does, for a part of any size that steps as `whole` does."""
    found = []
    shape, corner = list(whole.shape), 0
    for axis in whole.order:
        stride, extent = whole.strides[axis], whole.shape[axis]
        start = offset // stride % extent
        stop = start + part.shape[axis]
        if stop > extent:
            return None
        for first, end in ((0, start), (stop, extent)):
            if first < end:
                shape[axis] = end - first
                found.append(
                    (
                        strided(whole.dtype, tuple(shape), whole.strides).on(whole.device),
                        corner + first * stride,
                    )
                )
        shape[axis], corner = stop - start, corner + start * stride
    return tuple(found)
