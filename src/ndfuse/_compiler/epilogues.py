"""Which kernels can run inside a product, on each tile of its result while that is in the cache."""

from itertools import pairwise

from ndfuse._backends import cpu
from ndfuse._basics import tuning
from ndfuse._compiler.groups import Instance
from ndfuse._graph.contraction import stride_of
from ndfuse._graph.step import Count, Map, MatrixProduct, Product


def can_follow(product: Instance) -> bool:
    """Whether the group that demands a product is elementwise over it, and walks along its rows."""
    node, group, index = product.node, product.group, product.index
    step = node.step
    assert isinstance(step, Product)
    if group.call or group.product or group.cost > tuning.EPILOGUE_LENGTH or not index.terms:
        return False
    if isinstance(step, MatrixProduct) and not cpu.has_own_product(
        *(x.layout for x in node.operands)
    ):
        return False
    if not index.covers(node.layout) or any(root.path != index.axes for root in group.roots):
        return False
    across = next(axis for axis, stride in index.terms if stride == 1)
    for x in group.instances:
        is_elementwise = x.args is None or isinstance(x.node.step, Map | Count)
        is_crossed = x.node.crossing is not None or dict(x.index.terms).get(across, 0) not in (0, 1)
        if is_crossed or not is_elementwise:
            return False
    # The product's loops and the group's have to be parts of one nest, which leaves its rows whole.
    own = {stride_of(loop.result, node.layout) for loop in step.loops if loop.extent > 1} - {0}
    strides = sorted({*own, *(stride for _, stride in index.terms), node.layout.size})
    is_nested = all(outer % inner == 0 for inner, outer in pairwise(strides))
    return is_nested and strides[1] in (*own, node.layout.size)
