"""Our own products: of matrices, and of a convolution's windows and weights.

BLAS has a second pool of threads, which spin for milliseconds after a call and slow the kernels
around it, and nothing can be fused into it. This product runs as tasks on our threads. Here its
loops are sorted into a batch, rows, columns and a depth, and cut into tasks. `gemm_kernel` has
the code.
"""

import math
from functools import lru_cache
from typing import Any

from ndfuse._backends.cpu.access import LINE_BYTES
from ndfuse._backends.cpu.depthwise import convolving
from ndfuse._backends.cpu.epilogue import Epilogue, merged, storing, work_of
from ndfuse._backends.cpu.gemm_kernel import Form, Sizes, product_function
from ndfuse._backends.cpu.jit import Code
from ndfuse._backends.cpu.printer import assembly
from ndfuse._backends.cpu.program import Launch, loaded, target
from ndfuse._backends.cpu.register_tiles import SCATTERED, TILE_ROWS, spacing, tile_width
from ndfuse._backends.cpu.target import Target
from ndfuse._backends.frame import Bindings, fixed
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import DType
from ndfuse._basics.layout import Layout, dense
from ndfuse._graph.contraction import stride_of
from ndfuse._graph.step import Depthwise, Product
from ndfuse._ir.tiles import StridedLoop, joined_loops

# A nest of several loops is padded to this many, so that most convolutions share their code.
_USUAL_NEST = 3


def is_available() -> bool:
    """Elsewhere, BLAS multiplies matrices."""
    return target().rivals_blas


def is_tuned() -> bool:
    """Whether ours is known to match BLAS on products of any size that have many results."""
    return is_available() and target().has_avx2


def suits(a: Layout, b: Layout) -> bool:
    """Whether to multiply these matrices here."""
    results = a.shape[-2] * b.shape[-1]
    is_short = results * a.shape[-1] <= tuning.OWN_PRODUCT_WORK
    is_wide = is_tuned() and results >= tuning.MANY_RESULTS
    is_contiguous = 1 in b.strides[-2:] or b.shape[-1] == 1 == b.shape[-2]
    return is_available() and (is_short or is_wide) and is_contiguous


def _volume(nest: list[StridedLoop]) -> int:
    return math.prod(loop[0] for loop in nest)


def _nest(loops: list[StridedLoop], single: StridedLoop) -> list[StridedLoop]:
    joined = joined_loops(loops) or [single]
    return [single] * (_USUAL_NEST - len(joined)) + joined if len(joined) > 1 else joined


def _sizes(dtype: DType, width: int, batch: int, rows: int, columns: int, depth: int) -> Sizes[int]:
    size = target().vector_bytes
    lanes, height = size // dtype.itemsize, TILE_ROWS[target().vector_registers][width - 1]
    panels = -(-columns // (width * lanes))
    slab = -(-depth // -(-depth * width // tuning.PRODUCT_SLAB_VECTORS))
    slab += -slab % lanes if slab < depth else 0
    # Several short panels share the cache, so that each row of the result is written in one go.
    together = max(tuning.PRODUCT_SLAB_VECTORS // (depth * width), 1)
    work = batch * rows * depth * panels * width
    wanted = min(
        work // tuning.PRODUCT_TASK_WORK, tuning.PRODUCT_TASKS_PER_THREAD * settings.threads
    )
    wanted = -(-wanted // batch)
    chunks = -(-rows // (tuning.PRODUCT_CHUNK_ROWS - height))
    strips = max(
        -(-panels // together), min(-(-wanted // max(chunks, rows // (4 * height))), panels)
    )
    strip = -(-panels // strips) * width * lanes
    strips = -(-columns // strip)
    chunks = max(chunks, min(-(-wanted // strips), rows // (4 * height)))

    def duration(count: int) -> float:
        turns = -(-batch * strips * count // settings.threads)
        return turns * (rows / count + tuning.PRODUCT_PACKING_ROWS)

    # A few more chunks may share out evenly, where an odd task would leave threads waiting.
    if wanted > 1:
        chunks = min(range(chunks, chunks + settings.threads), key=duration)
    chunk = -(-rows // chunks)
    return Sizes(rows, columns, depth, slab, strip, strips, chunk, -(-rows // chunk))


def multiplying(
    step: Product, a: Layout, b: Layout, bindings: Bindings, epilogue: Epilogue | None = None
) -> Launch:
    """Return the launch of a product. `bindings` has the three addresses, then the epilogue's."""
    layout, dtype = step.layout, step.layout.dtype
    work = work_of(epilogue, dtype, layout.size, bindings[2:])
    # A depthwise kernel finds its own way through the image.
    walked = dense(dtype, ()) if isinstance(step, Depthwise) else a
    loops = [
        (x.extent, stride_of(x.result, layout), stride_of(x.first, walked), stride_of(x.second, b))
        for x in step.loops
        if x.extent > 1
    ]
    still = (0,) * len(work.starts)
    single = (1, 0, 0, *still)
    kept = merged([loop for loop in loops if loop[1]], work.loops)
    # The innermost loop runs across the lanes, if the first factor stays still or keeps pace.
    across = kept.pop() if kept and kept[-1][1] in (0, 1) else (1, 0, 0, *(1 for _ in still))
    batch = joined_loops(loop for loop in kept if loop[2])
    rows = _nest([loop for loop in kept if not loop[2]], single)
    depth = _nest([(n, *strides, *still) for n, place, *strides in loops if not place], single)
    columns, *strides = across
    width = tile_width(columns, dtype, target())
    sizes = _sizes(dtype, width, _volume(batch), _volume(rows), columns, _volume(depth))
    is_in_order = [x[1] for x in joined_loops((loop[0], loop[2]) for loop in depth)] == [1]
    form = Form(
        dtype,
        width,
        spacing(strides[1]) == SCATTERED and is_in_order,
        bool(strides[0] and columns * dtype.itemsize % (width * target().vector_bytes)),
        not strides[0] and abs(rows[-1][1]) < LINE_BYTES // dtype.itemsize <= abs(depth[-1][1]),
        bool(batch and kept[-1][2]),
        tuple(map(spacing, strides)),
        (len(batch), len(rows), len(depth)),
        work.statements,
    )
    extents, *walks = zip(across, *batch, *rows, *depth, strict=True)
    arguments = [*map(fixed, extents[1:])]
    for start, walk in zip((*bindings[:2], *work.starts), walks, strict=True):
        arguments += [start, *map(fixed, walk)]
    arguments += work.scalars
    if isinstance(step, Depthwise):
        return convolving(step, a, form, sizes, arguments)
    code = loaded(_assembly(form, target()), target())
    tasks = _volume(batch) * sizes.chunks * sizes.strips
    return Launch(code.addresses["kernel"], code, tasks, [*map(fixed, sizes), *arguments])


@lru_cache(tuning.KERNEL_CACHE_ENTRIES)
def _assembly(form: Form, processor: Target) -> str:
    return assembly(product_function(form, processor), processor)


def code_for(dtype: DType, width: int, is_transposed: bool, batch_loops: int) -> Code:
    """Return the code for stacks of matrices whose sizes are not known yet."""
    spacings, loops = (0, SCATTERED if is_transposed else 1, 1), (batch_loops, 1, 1)
    form = Form(
        dtype, width, is_transposed, False, False, False, spacings, loops, (storing(dtype),)
    )
    return loaded(_assembly(form, target()), target())


def arguments_for(sizes: Sizes[Any], batch: Any, a: Any, b: Any, result: Any) -> tuple[Any, ...]:
    """Return the arguments of `code_for`.

    Each array is its address, its strides along the batch, and its strides down and across.
    """
    walks = (
        (a[0], 0, *a[1], a[2], a[3]),
        (b[0], b[3], *b[1], 0, b[2]),
        (result[0], result[3], *result[1], result[2], 0),
    )
    return (*sizes, *batch, sizes.rows, sizes.depth, *(number for walk in walks for number in walk))
