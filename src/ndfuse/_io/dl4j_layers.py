"""Where each layer's parameters lie in a DL4J model's one flat array, from its configuration.

The configuration is only ever data: a class's name picks a rule here, and loads nothing. A layer
with no rule is never guessed at.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any, Literal, NamedTuple

from ndfuse._basics.axes import MAX_RANK
from ndfuse._basics.layout import Shape

MAX_PARAMETERS = 100_000
_MAX_NAME_LENGTH = 1000
_BUILT_IN = "org.deeplearning4j.nn."


class Parameter(NamedTuple):
    name: str
    shape: Shape
    order: Literal["C", "F"] = "C"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class _UnknownLayerError(Exception):
    """The layer may have parameters, and only its own code knows their shapes."""


def _extents(*values: Any) -> Shape:
    if len(values) > MAX_RANK or not all(type(n) is int and 0 < n < 2**63 for n in values):
        raise ValueError(f"needs sizes of 1 or more, got {list(values)!r:.60}")
    return values


def _typed(node: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return an object's class, in lower case and less any `layer` at its end, and its fields.

    A user's own class is "". Before 1.0.0-beta, the fields are wrapped in a short name for it.
    """
    if "@class" in node:
        name, fields = node["@class"], node
        name = name.rpartition(".")[2] if name.startswith(_BUILT_IN) else ""
    else:
        ((name, fields),) = node.items()
    return name.lower().removesuffix("layer"), fields


def _affine(prefix: str, inputs: int, outputs: int) -> Iterator[Parameter]:
    yield Parameter(f"{prefix}W", (inputs, outputs), "F")
    yield Parameter(f"{prefix}b", (outputs,))


def _lstm(sizes: Shape, peepholes: int, suffix: str = "") -> Iterator[Parameter]:
    inputs, outputs = sizes
    yield Parameter(f"W{suffix}", (inputs, 4 * outputs), "F")
    yield Parameter(f"RW{suffix}", (outputs, 4 * outputs + peepholes), "F")
    yield Parameter(f"b{suffix}", (4 * outputs,))


def _convolution(kind: str, layer: dict[str, Any]) -> Iterator[Parameter]:
    inputs, outputs, depth = _extents(layer["nin"], layer["nout"], layer.get("depthMultiplier", 1))
    kernel = _extents(*layer["kernelSize"])
    if _has(layer, "hasBias"):
        yield Parameter("b", (outputs,))
    match kind:
        case "deconvolution2d":
            yield Parameter("W", (inputs, outputs, *kernel))
        case "deconvolution3d":
            yield Parameter("W", (*kernel, outputs, inputs))
        case "depthwiseconvolution2d":
            yield Parameter("W", (*kernel, inputs, depth))
        case "separableconvolution2d":
            yield Parameter("W", (depth, inputs, *kernel))
            yield Parameter("pW", (outputs, inputs * depth, 1, 1))
        case _:
            yield Parameter("W", (outputs, inputs, *kernel))


def _distribution_width(node: dict[str, Any], size: int) -> int:
    """Return how many numbers describe a reconstruction of `size` values."""
    kind, fields = _typed(node)
    match kind.removesuffix("reconstructiondistribution"):
        case "gaussian":
            return 2 * size
        case "bernoulli" | "exponential" | "losswrapper" | "lossfunctionwrapper":
            return size
        case "composite":
            sizes = _extents(*fields["distributionSizes"])
            return sum(map(_distribution_width, fields["reconstructionDistributions"], sizes))
    raise _UnknownLayerError


def _variational(layer: dict[str, Any]) -> Iterator[Parameter]:
    encoder = _extents(layer["nin"], *layer["encoderLayerSizes"])
    decoder = _extents(layer["nout"], *layer["decoderLayerSizes"])
    for number, sizes in enumerate(pairwise(encoder)):
        yield from _affine(f"e{number}", *sizes)
    yield from _affine("pZXMean", encoder[-1], decoder[0])
    yield from _affine("pZXLogStd2", encoder[-1], decoder[0])
    for number, sizes in enumerate(pairwise(decoder)):
        yield from _affine(f"d{number}", *sizes)
    width = _distribution_width(layer["outputDistribution"], encoder[0])
    yield from _affine("pXZ", decoder[-1], width)


def _by_sizes(kind: str, layer: dict[str, Any]) -> Iterator[Parameter]:
    """Yield the parameters of a layer whose numbers of inputs and outputs decide them."""
    inputs, outputs = layer.get("nin"), layer.get("nout")
    match kind:
        case "dense" | "output" | "rnnoutput" | "embedding" | "embeddingsequence":
            yield from islice(_affine("", *_extents(inputs, outputs)), 1 + _has(layer, "hasBias"))
            if layer.get("hasLayerNorm"):
                yield Parameter("g", _extents(outputs))
        case "autoencoder" | "rbm":
            yield from _affine("", *_extents(inputs, outputs))
            yield Parameter("vb", _extents(inputs))
        case "centerlossoutput":
            yield from _affine("", *_extents(inputs, outputs))
            yield Parameter("cL", _extents(outputs, inputs))
        case "elementwisemultiplication" | "elementwisemult":
            yield from (Parameter(name, _extents(inputs)) for name in ("W", "b"))
        case "batchnormalization":
            names = ("gamma", "beta", "mean", "log10stdev" if layer.get("useLogStd") else "var")
            for name in names[2 if layer.get("lockGammaBeta") else 0 :]:
                yield Parameter(name, _extents(outputs))
        case "lstm" | "graveslstm":
            yield from _lstm(_extents(inputs, outputs), 0 if kind == "lstm" else 3)
        case "gravesbidirectionallstm":
            for direction in "FB":
                yield from _lstm(_extents(inputs, outputs), 3, direction)
        case "simplernn":
            yield Parameter("W", _extents(inputs, outputs), "F")
            yield Parameter("RW", _extents(outputs, outputs), "F")
            if _has(layer, "useBias"):
                yield Parameter("b", _extents(outputs))
            if layer.get("hasLayerNorm"):
                yield Parameter("g", (2 * _extents(outputs)[0],))
        case _:
            raise _UnknownLayerError


def _has(layer: dict[str, Any], option: str) -> bool:
    """Versions from before there was an option always have what it stands for."""
    return bool(layer.get(option, True))


def _declared(shapes: dict[str, Any]) -> Iterator[Parameter]:
    """Yield the parameters of a SameDiff layer or vertex, whose configuration lists them."""
    for name, shape in (*shapes["weightParams"].items(), *shapes["biasParams"].items()):
        yield Parameter(name, _extents(*shape))


def _of_layer(node: dict[str, Any]) -> Iterator[Parameter]:
    kind, layer = _typed(node)
    match kind:
        case "frozen" | "frozenlayerwithbackprop" | "lasttimestep" | "maskzero" | "timedistributed":
            yield from _of_layer(layer.get("layer") or layer["underlying"])
        case "bidirectional":
            for prefix, field in (("f", "fwd"), ("b", "bwd")):
                yield from (x._replace(name=prefix + x.name) for x in _of_layer(layer[field]))
        case "variationalautoencoder":
            yield from _variational(layer)
        case "prelu":
            shape, shared = _extents(*layer["inputShape"]), _extents(*layer["sharedAxes"] or ())
            kept = (1 if axis in shared else extent for axis, extent in enumerate(shape, 1))
            yield Parameter("W", tuple(kept), "F")
        case _ if "convolution" in kind:
            yield from _convolution(kind, layer)
        case _ if kind and layer.get("layerParams"):
            yield from _declared(layer["layerParams"])
        case _:
            yield from _by_sizes(kind, layer)


def _of_configured(configured: dict[str, Any]) -> Iterator[Parameter]:
    try:
        yield from _of_layer(configured["layer"])
    except _UnknownLayerError:
        # This list has the parameters' names, though not their shapes or their order in memory.
        if configured.get("variables") != []:
            raise


def _of_vertex(node: dict[str, Any]) -> Iterator[Parameter]:
    kind, vertex = _typed(node)
    if kind == "layervertex":
        yield from _of_configured(vertex["layerConf"])
    elif kind == "frozenvertex":
        yield from _of_vertex(vertex["underlying"])
    elif not kind:
        raise _UnknownLayerError
    elif vertex.get("vertexParams"):
        yield from _declared(vertex["vertexParams"])


def _in_hash_order(numbers: list[int]) -> list[int]:
    """Return rising numbers in the order in which Java's `HashSet` gives them back."""
    buckets = 16
    while 4 * len(numbers) > 3 * buckets:
        buckets *= 2
    return sorted(numbers, key=lambda number: number % buckets)


def _topological_order(graph: dict[str, Any]) -> list[str]:
    """Return the order in which a graph's vertices take their parameters.

    Files from before 1.0.0-beta do not record it, so this breaks ties as DL4J's own sort does.
    """
    if recorded := graph.get("topologicalOrderStr"):
        return list(dict.fromkeys(recorded))
    names = [*graph["networkInputs"], *graph["vertices"]]
    numbers = {name: number for number, name in enumerate(names)}
    readers: list[list[int]] = [[] for _ in names]
    waiting = [0] * len(names)
    for name in graph["vertices"]:
        for source in set(graph["vertexInputs"].get(name) or ()):
            readers[numbers[source]].append(numbers[name])
            waiting[numbers[name]] += 1
    ready, order = deque(n for n, count in enumerate(waiting) if not count), []
    while ready:
        order.append(names[number := ready.popleft()])
        for reader in _in_hash_order(readers[number]):
            waiting[reader] -= 1
            if not waiting[reader]:
                ready.append(reader)
    return order


def _layers(model: dict[str, Any]) -> Iterator[tuple[str, Iterator[Parameter]]]:
    if "confs" in model:
        return ((str(n), _of_configured(x)) for n, x in enumerate(model["confs"]))
    vertices = model["vertices"]
    return ((x, _of_vertex(vertices[x])) for x in _topological_order(model) if x in vertices)


def parameters(model: Any, size: int) -> list[Parameter]:
    """Return the parameters that fill a flat array of `size`, under the names that DL4J gives them.

    A layer of an unknown class is one vector, `NAME_flat`. The sizes of several cannot be told
    apart, so all that lies from the first to the last is one vector, `FIRST..LAST_flat`.
    """
    found: list[Parameter] = []
    unknown: list[tuple[str, int]] = []
    for name, rule in _layers(model):
        try:
            own = list(islice(rule, MAX_PARAMETERS + 1))
        except _UnknownLayerError:
            unknown.append((name, len(found)))
            continue
        if len(found) + len(own) > MAX_PARAMETERS or len(name) > _MAX_NAME_LENGTH:
            raise ValueError(
                f"needs at most {MAX_PARAMETERS:,} arrays, with names of at most "
                f"{_MAX_NAME_LENGTH:,} characters"
            )
        found += (x._replace(name=f"{name}_{x.name}") for x in own)
    spare = size - sum(x.size for x in found)
    if spare < 0 or (spare and not unknown):
        raise ValueError(f"its layers have {size - spare:,} values, and there are {size:,}")
    if spare:
        (first, start), (last, stop) = unknown[0], unknown[-1]
        name = first if len(unknown) == 1 else f"{first}..{last}"
        spare += sum(x.size for x in found[start:stop])
        found[start:stop] = [Parameter(f"{name}_flat", (spare,))]
    return found
