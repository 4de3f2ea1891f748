"""From a graph to its launches: each group is lowered in the way that looks quickest."""

from typing import NamedTuple

from ndfuse._backends import cpu
from ndfuse._backends.cuda.thread_mapping import ThreadMapping
from ndfuse._basics import tuning
from ndfuse._compiler import gpu_stages
from ndfuse._compiler.groups import Group
from ndfuse._compiler.indexing import volume
from ndfuse._compiler.loops import Loops, axes_of, joined_extents, unrollings
from ndfuse._compiler.lower import Binding, BoundKernel, Lowered, finishing, pointer_to
from ndfuse._compiler.nodes import Node
from ndfuse._compiler.schedule import schedule
from ndfuse._graph.step import LibraryCall, Part


class Stage(NamedTuple):
    """A group, and its kernel followed by those that finish its split reductions.

    For a call there is no kernel, and `bindings` point at its operands and then at its results.
    A product's `epilogue` has its own bindings, which come after those. On a GPU each launch has
    one of `mappings`.
    """

    group: Group
    launches: list[BoundKernel]
    bindings: list[Binding]
    mappings: tuple[ThreadMapping, ...] = ()
    epilogue: cpu.Epilogue | None = None


def _kernel_stage(group: Group, for_gpu: bool, stretched: range) -> Stage:
    extents = joined_extents(group, stretched)
    iterations = max(volume(axes_of(instance)) for instance in group.instances)
    specialise = iterations >= tuning.TINY_KERNEL
    choices = unrollings(group, extents) if specialise else [frozenset()]
    if for_gpu:
        dealt = gpu_stages.lowered(group, Loops(group, extents, choices[0], specialise), specialise)
        bindings = [binding for launch, _ in dealt for binding in launch.bindings]
        return Stage(group, [x for x, _ in dealt], bindings, tuple(mapping for _, mapping in dealt))
    options = [Lowered(group, Loops(group, extents, x, specialise), specialise) for x in choices]
    # Unrolling the loop that tasks would share can leave them too little.
    options = [
        x for x in options if x.launch.tasks >= min(options[0].launch.tasks // 2, tuning.FEW_TASKS)
    ]
    if len(options) > 1:
        options.sort(key=lambda option: cpu.estimate(option.launch.kernel, option.launch.trips))
    launches = [options[0].launch, *map(finishing, options[0].partials)]
    return Stage(group, launches, [binding for launch in launches for binding in launch.bindings])


def _call_stage(group: Group) -> Stage:
    """Return the stage of a library call. An unused result gets a null pointer."""
    assert group.call is not None and isinstance(group.call.step, LibraryCall)
    results = [Binding(0)] * len(group.call.step.results)
    for part in group.parts:
        results[part.step.number if isinstance(part.step, Part) else 0] = pointer_to(part)
    operands = [pointer_to(instance.node, instance.index.constant) for instance in group.instances]
    return Stage(group, [], operands + results)


def _product_stage(group: Group) -> Stage:
    assert group.product is not None
    loops = Loops(group, {axis: axis.extent for axis in group.spine}, frozenset(), specialise=False)
    launch, result = Lowered(group, loops, specialise=False).launch, pointer_to(group.product.node)
    sizes = tuple(binding.fixed for binding in launch.bindings)
    epilogue = cpu.Epilogue(launch.kernel, sizes, launch.bindings.index(result), bool(group.parts))
    bindings = [pointer_to(x.node, x.index.constant) for x in group.factors]
    bindings += [
        x if group.parts or x != result else Binding(0) for x in (result, *launch.bindings)
    ]
    return Stage(group, [], bindings, epilogue=epilogue)


def _stage(group: Group, for_gpu: bool, stretched: range) -> Stage:
    if group.product:
        return _product_stage(group)
    return _call_stage(group) if group.call else _kernel_stage(group, for_gpu, stretched)


def stages_of(nodes: list[Node], for_gpu: bool = False, stretched: range = range(0)) -> list[Stage]:
    groups = schedule(nodes, gpu_stages.reduces_in_place, False) if for_gpu else schedule(nodes)
    return [_stage(group, for_gpu, stretched) for group in groups]
