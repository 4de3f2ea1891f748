"""An array as HTML. The output has a bounded size, and names are escaped."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ndfuse._basics.dtypes import Data, float32, is_bfloat16
from ndfuse._core.contents import data_of
from ndfuse._core.handle import closed_reason

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# A longer axis shows only this many positions at each end: a table then fits a notebook's cell.
EDGE = 5
STACK_EDGE = 2

_GAP = "…"


def _shown(extent: int, edge: int) -> list[int | None]:
    """Return the positions to show, with None for those left out."""
    if extent <= 2 * edge + 1:
        return list(range(extent))
    return [*range(edge), None, *range(extent - edge, extent)]


def _row(label: object, cells: list[str], tag: str) -> str:
    head = "" if label is None else f"<th>{label}</th>"
    return f"<tr>{head}{''.join(f'<{tag}>{cell}</{tag}>' for cell in cells)}</tr>"


def _table(matrix: Data, caption: str, has_rows: bool) -> str:
    rows, columns = (_shown(extent, EDGE) for extent in matrix.shape)
    corner = matrix[np.ix_(*([n for n in axis if n is not None] for axis in (rows, columns)))]
    if is_bfloat16(corner.dtype):
        corner = corner.astype(float32)
    # NumPy chooses one format for all the numbers, by the user's print options.
    listed = np.array2string(corner.ravel(), 1 << 30, separator="|", threshold=corner.size)
    numbers = (number.strip() for number in listed[1:-1].split("|"))
    lines = [_row("" if has_rows else None, [_GAP if n is None else str(n) for n in columns], "th")]
    for row in rows:
        cells = [_GAP if row is None or n is None else next(numbers) for n in columns]
        lines.append(_row((_GAP if row is None else row) if has_rows else None, cells, "td"))
    title = f"<caption>{caption}</caption>" if caption else ""
    return f'<table style="font-family: monospace">{title}{"".join(lines)}</table>'


def _tables(data: Data) -> str:
    if data.ndim <= 2:
        return _table(np.atleast_2d(data), "", data.ndim == 2)
    stack = data.shape[:-2]
    parts = []
    for n in _shown(data.size // (data.shape[-2] * data.shape[-1]), STACK_EDGE):
        if n is None:
            parts.append(f"<div>{_GAP}</div>")
        else:
            index = np.unravel_index(n, stack)
            parts.append(_table(data[index], f"[{', '.join(map(str, index))}, :, :]", True))
    return "".join(parts)


def as_html(x: NDArray, /) -> str | None:
    """Return HTML tables of the array's corners, or None for a closed, empty or 0-d array."""
    if closed_reason(x) or not (x.ndim and x.size):
        return None
    import html

    title = html.escape(f"{x.name or 'ND'}: {x.shape} {x.device} {x.dtype}")
    return f"<div><code>{title}</code>{_tables(data_of(x))}</div>"
