"""Convolutions. As in every framework they are cross-correlations: the weight is not flipped."""

from __future__ import annotations

from functools import lru_cache

from ndfuse._array.ndarray import NDArray
from ndfuse._basics import tuning
from ndfuse._basics.axes import integers
from ndfuse._basics.layout import Shape
from ndfuse._core.convert import Operand
from ndfuse._core.scope import composite
from ndfuse._graph.contraction import Slide
from ndfuse._nn.arguments import Sizes, batched, check_shape, floats, per_axis, per_channel, rounded
from ndfuse._nn.contractions import Geometry, convolved, transposed
from ndfuse._nn.windows import slide
from ndfuse._ops.manipulation.shaping import broadcast_to


def _check_weight(name: str, rank: int, weight: Shape, groups: int, axes: str) -> None:
    if len(weight) != rank + 2 or 0 in weight:
        raise ValueError(
            f"{name}: needs a weight of shape ({axes}, {rank} kernel axes) with no extent of 0, "
            f"got {weight}"
        )
    if groups < 1 or weight[0] % groups:
        raise ValueError(
            f"{name}: needs groups that divide the first axis of the weight, got {groups} for "
            f"shape {weight}"
        )


def _check_channels(name: str, shape: Shape, channels: int, weight: Shape, groups: int) -> None:
    if shape[1] != channels:
        raise ValueError(
            f"{name}: needs {channels} input channels for a weight of shape {weight} and "
            f"groups={groups}, got {shape[1]}"
        )


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _geometry(
    name: str,
    shape: Shape,
    weight: Shape,
    stride: Shape,
    padding: Shape | str,
    dilation: Shape,
    groups: int,
) -> Geometry:
    rank = len(shape) - 2
    _check_weight(name, rank, weight, groups, "outputs, inputs / groups")
    _check_channels(name, shape, weight[1] * groups, weight, groups)
    if padding == "same":
        if max(stride) > 1:
            raise ValueError(f"{name}: needs a stride of 1 for padding 'same', got {stride}")
        totals = [gap * (taps - 1) for gap, taps in zip(dilation, weight[2:], strict=True)]
        pairs = [(total // 2, total - total // 2) for total in totals]
    elif padding == "valid":
        pairs = [(0, 0)] * rank
    elif isinstance(padding, str):
        raise ValueError(f"{name}: needs padding as integers, 'same' or 'valid', got {padding!r}")
    else:
        pairs = [(n, n) for n in padding]
    axes = zip(shape[2:], weight[2:], stride, dilation, pairs, strict=True)
    slides = tuple(slide(name, *axis) for axis in axes)
    return Geometry(shape[0], groups, weight[1], weight[0] // groups, slides)


def _of_no_images(x: NDArray, weight: NDArray, shape: Shape) -> NDArray:
    """Return an empty result that depends on both operands, so that their gradients are zero."""
    return broadcast_to(x.sum() * weight.sum(), shape).copy()


def _finished(name: str, y: NDArray, bias: NDArray | None, ndim: int) -> NDArray:
    check_shape(bias, y.shape[1:2], name, "a bias")
    y = y if bias is None else y + per_channel(bias, y.ndim)
    return y if y.ndim == ndim else y[0]


@composite
def _convolution(
    rank: int,
    operands: tuple[Operand, Operand, Operand | None],
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> NDArray:
    name = f"conv{rank}d"
    (given, weight, bias), dtype = floats(name, *operands)
    x = batched(given, rank, name)
    geometry = _geometry(
        name,
        x.shape,
        weight.shape,
        per_axis(stride, rank, 1, name, "stride"),
        padding if isinstance(padding, str) else per_axis(padding, rank, 0, name, "padding"),
        per_axis(dilation, rank, 1, name, "dilation"),
        *integers((groups,), name, "groups"),
    )
    if geometry.batch:
        y = convolved(x, weight, geometry)
    else:
        y = _of_no_images(x, weight, (0, len(weight), *(s.windows for s in geometry.slides)))
    return rounded(_finished(name, y, bias, given.ndim), dtype)


@composite
def _transposed_convolution(
    rank: int,
    operands: tuple[Operand, Operand, Operand | None],
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> NDArray:
    name = f"conv_transpose{rank}d"
    (given, weight, bias), dtype = floats(name, *operands)
    x, (groups,) = batched(given, rank, name), integers((groups,), name, "groups")
    _check_weight(name, rank, weight.shape, groups, "inputs, outputs / groups")
    _check_channels(name, x.shape, len(weight), weight.shape, groups)
    slides = []
    for windows, taps, step, gap, before, extra in zip(
        x.shape[2:],
        weight.shape[2:],
        per_axis(stride, rank, 1, name, "stride"),
        per_axis(dilation, rank, 1, name, "dilation"),
        per_axis(padding, rank, 0, name, "padding"),
        per_axis(output_padding, rank, 0, name, "output_padding"),
        strict=True,
    ):
        if extra >= max(step, gap):
            raise ValueError(
                f"{name}: needs output_padding below the stride or the dilation, got "
                f"{output_padding} for stride {stride} and dilation {dilation}"
            )
        pixels = step * (windows - 1) + gap * (taps - 1) + 1 - 2 * before + extra
        if pixels < 1 or not windows:
            raise ValueError(
                f"{name}: needs sizes that leave some output, got an input of shape {x.shape}, a "
                f"weight of shape {weight.shape} and padding {padding}"
            )
        slides.append(Slide(pixels, windows, taps, step, gap, before))
    if len(x):
        geometry = Geometry(len(x), groups, weight.shape[1], len(weight) // groups, (*slides,))
        y = transposed(x, weight, geometry)
    else:
        y = _of_no_images(x, weight, (0, weight.shape[1] * groups, *(s.pixels for s in slides)))
    return rounded(_finished(name, y, bias, given.ndim), dtype)


def conv1d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> NDArray:
    """Convolve sequences of shape (batch, channels, length). The arguments are as in `conv2d`.

    >>> nd.nn.conv1d([[1.0, 2.0, 4.0]], [[[-1.0, 1.0]]]).tolist()
    [[1.0, 2.0]]
    """
    return _convolution(1, (input, weight, bias), stride, padding, dilation, groups)


def conv2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> NDArray:
    """Convolve images of shape (batch, channels, height, width). The batch axis is optional.

    Args:
        weight: Its shape is (output channels, channels / groups, height, width).
        bias: One number for each output channel.
        padding: How many zeros to put on both sides, or "valid" for none, or "same" to keep the
            size at a stride of 1. If "same" needs an odd number, the extra one goes at the end.
        dilation: The distance between the pixels that a window reads.
        groups: The channels are split into this many runs, each convolved with its own outputs.

    >>> nd.nn.conv2d(nd.ones((1, 2, 3, 3)), nd.ones((1, 2, 3, 3)), stride=2, padding=1).tolist()
    [[[[8.0, 8.0], [8.0, 8.0]]]]
    """
    return _convolution(2, (input, weight, bias), stride, padding, dilation, groups)


def conv3d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> NDArray:
    """Convolve volumes of shape (batch, channels, depth, height, width), as `conv2d` does images.

    >>> nd.nn.conv3d(nd.ones((1, 2, 4, 4, 4)), nd.ones((5, 2, 3, 3, 3))).shape
    (1, 5, 2, 2, 2)
    """
    return _convolution(3, (input, weight, bias), stride, padding, dilation, groups)


def conv_transpose1d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> NDArray:
    """Do as `conv_transpose2d` does, for sequences.

    >>> nd.nn.conv_transpose1d([[1.0, 2.0]], [[[1.0, 10.0]]], stride=2).tolist()
    [[1.0, 10.0, 2.0, 20.0]]
    """
    operands = (input, weight, bias)
    return _transposed_convolution(1, operands, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> NDArray:
    """Add a copy of the weight, times each pixel, to a larger image: the gradient of `conv2d`.

    Args:
        weight: Its shape is (channels, output channels / groups, height, width).
        padding: How much to cut off both sides of the result.
        output_padding: How much to put back at the end of each axis.

    >>> nd.nn.conv_transpose2d(nd.ones((1, 8, 5, 5)), nd.ones((8, 3, 4, 4)), None, 2, 1).shape
    (1, 3, 10, 10)
    """
    operands = (input, weight, bias)
    return _transposed_convolution(2, operands, stride, padding, output_padding, groups, dilation)


def conv_transpose3d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> NDArray:
    """Do as `conv_transpose2d` does, for volumes.

    >>> nd.nn.conv_transpose3d(nd.ones((1, 2, 3, 3, 3)), nd.ones((2, 1, 2, 2, 2)), stride=2).shape
    (1, 1, 6, 6, 6)
    """
    operands = (input, weight, bias)
    return _transposed_convolution(3, operands, stride, padding, output_padding, groups, dilation)
