"""Discrete Fourier transforms. All are made of `fft`, `ifft`, `rfft` and `irfft` along one axis.

Single and half precision give complex64, and other dtypes complex128. `norm` says which direction
is divided by the length: "backward", "forward", or "ortho" for its square root in both.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._backends.cpu.native.fft import transformed
from ndfuse._basics.axes import Axes, as_shape, integers, listed_axes, one_axis
from ndfuse._basics.config import settings
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import Data, DType, as_dtype, float32, int64, is_half, kind_of
from ndfuse._basics.layout import dense
from ndfuse._basics.sizes import is_large, is_small
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.library import twin_of
from ndfuse._core.policy import defers
from ndfuse._core.record import recorded
from ndfuse._core.scope import composite, placed
from ndfuse._graph.operations import keeps
from ndfuse._graph.step import count_step
from ndfuse._ops.data_types.casting import astype, copy
from ndfuse._ops.elementwise.arithmetic import conj
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.manipulation.joining import concat, roll
from ndfuse._ops.sorting.parallel import allocate_like, by_lanes

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def _transformed(data: Data, n: int, axis: int, norm: str | None, name: str) -> Any:
    if is_small(data.size):
        return getattr(np.fft, name)(data, n, axis, norm)
    dtype = _result_dtype(data.dtype, name)
    out = allocate_like(data, dtype, axis, n // 2 + 1 if name == "rfft" else n)
    is_divided = (norm == "forward") != name.startswith("i")
    scale = n**-0.5 if norm == "ortho" else 1 / n if is_divided else 1
    if is_large(data.size) and (found := transformed(data, out, n, axis, name, scale)) is not None:
        return found
    # SciPy's FFT is slow to import, but it caches plans and does not widen single precision.
    import scipy.fft

    def transform(part: Data, out: Data) -> None:
        out[...] = getattr(scipy.fft, name)(part, n, axis, norm)

    return by_lanes(transform, data, out, axis)


@cache
def _result_dtype(dtype: DType, name: str) -> DType:
    found: DType = getattr(np.fft, name)(np.zeros(2, dtype)).dtype
    return found


@twin_of(_transformed)
def _by_cufft(cupy: Any, data: Any, n: int, axis: int, norm: str | None, name: str) -> Any:
    if n < 2:
        return NotImplemented
    dtype = _result_dtype(data.dtype, name)
    if name == "irfft" and data.dtype.kind == "c":
        # NumPy ignores the imaginary parts of the first and Nyquist terms. cuFFT may read them.
        data = data.copy()
        data[(*(slice(None),) * axis, slice(0, n // 2 + 1, (n + 1) // 2))].imag = 0
    elif name == "rfft" and data.data.ptr % dtype.itemsize:
        # cuFFT needs real input aligned like complex. CuPy copies only views that it made itself.
        data = data.copy()
    return getattr(cupy.fft, name)(data, n, axis, norm).astype(dtype, copy=False)


def _opposite(norm: str | None, name: str) -> str:
    if not isinstance(norm, str | None) or norm not in _OPPOSITE:
        raise ValueError(f"{name}: norm must be 'backward', 'ortho' or 'forward', got {norm!r}")
    return _OPPOSITE[norm]


def _along(name: str, x: Operand, n: int | None, axis: int, norm: str | None) -> NDArray:
    x = as_array(x, name)
    shape, dtype = x.shape, x.dtype
    axis = one_axis(axis, len(shape), name)
    _opposite(norm, name)
    if n is None:
        n = 2 * (shape[axis] - 1) if name == "irfft" else shape[axis]
    else:
        (n,) = integers(n, name, "the length")
    if n < 1:
        raise ValueError(f"{name}: needs a length of 1 or more, got {n}")
    if name == "rfft" and dtype.kind == "c":
        raise TypeError(f"rfft: needs real numbers, got {dtype}")
    x = astype(x, float32) if is_half(dtype) else x
    return at_once(name, _transformed, x, n, axis, norm, name, derivative=(_by_signal,))


@keeps(3)
def _by_signal(g: NDArray, _y: Any, _x: Any, n: int, axis: int, norm: Any, name: str) -> NDArray:
    """Return the gradient of a transform: the same transform, since its matrix is symmetric."""
    if name == "irfft":
        # Each term also stands for its conjugate, so it counts twice. The exceptions are the first
        # term and, for an even length, the last.
        terms = np.arange(n // 2 + 1).reshape(-1, *(1,) * (g.ndim - axis - 1))
        counts: Data = (1 + (2 * terms % n != 0)).astype(g.dtype)
        found = conj(_along("rfft", g, n, axis, _OPPOSITE[norm])) * counts
    else:
        found = _along("fft" if name == "rfft" else name, g, n, axis, norm)
    missing = _x.shape[axis] - found.shape[axis]
    if missing <= 0:
        return found[(*(slice(None),) * axis, slice(_x.shape[axis]))]
    shape = (*found.shape[:axis], missing, *found.shape[axis + 1 :])
    return concat([found, np.zeros(shape, found.dtype)], axis)


def _over(
    name: str, x: Operand, s: Sequence[int] | None, axes: Sequence[int] | None, norm: str | None
) -> NDArray:
    """Run the N-dimensional transform `name`, such as "rfftn".

    A real transform applies only to the last of `axes`. The other axes get complex ones.
    """
    x = as_array(x, name)
    lengths = None if s is None else integers(s, name, "lengths")
    if axes is None:
        axes = range(-(x.ndim if lengths is None else len(lengths)), 0)
    axes = [one_axis(axis, x.ndim, name) for axis in integers(axes, name, "axes")]
    if lengths is not None and len(lengths) != len(axes):
        raise ValueError(f"{name}: needs a length for each of the axes {axes}, got {lengths}")
    if not axes:
        if "r" in name:
            raise ValueError(f"{name}: needs at least one axis, got none")
        return copy(x)
    steps = []
    for place, axis in enumerate(axes):
        n = None if lengths is None else x.shape[axis] if lengths[place] == -1 else lengths[place]
        steps.append((name[:-1] if place == len(axes) - 1 else name[:-1].replace("r", ""), n, axis))
    for kind, n, axis in steps if name == "irfftn" else reversed(steps):
        x = _along(kind, x, n, axis, norm)
    return x


@composite
def fft(
    x: Operand, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> NDArray:
    """Return the transform along `axis`, of `x` cut or padded with zeros to length `n`.

    >>> nd.fft.fft([1, 0, 0, 0]).real.tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    return _along("fft", x, n, axis, norm)


@composite
def ifft(
    x: Operand, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> NDArray:
    """Return the inverse of `fft`.

    >>> nd.fft.ifft([4, 0, 0, 0]).real.tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    return _along("ifft", x, n, axis, norm)


@composite
def rfft(
    x: Operand, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> NDArray:
    """Return the `n // 2 + 1` terms of non-negative frequency in the `fft` of real numbers.

    >>> nd.fft.rfft([1, 1, 1, 1]).real.tolist()
    [4.0, 0.0, 0.0]
    """
    return _along("rfft", x, n, axis, norm)


@composite
def irfft(
    x: Operand, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> NDArray:
    """Return the `n` real numbers whose `rfft` is `x`. The default length is even.

    >>> nd.fft.irfft([4, 0, 0]).tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    return _along("irfft", x, n, axis, norm)


@composite
def hfft(
    x: Operand, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> NDArray:
    """Return the real `fft`, of length `n`, of the Hermitian signal whose first half is `x`.

    >>> nd.fft.hfft([1, 0, 0]).tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    return _along("irfft", conj(x), n, axis, _opposite(norm, "hfft"))


@composite
def ihfft(
    x: Operand, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> NDArray:
    """Return the inverse of `hfft`.

    >>> nd.fft.ihfft([1, 1, 1, 1]).real.tolist()
    [1.0, 0.0, 0.0]
    """
    return conj(_along("rfft", x, n, axis, _opposite(norm, "ihfft")))


@composite
def fftn(
    x: Operand,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = "backward",
) -> NDArray:
    """Return the `fft` along each of `axes`, or all, with the lengths `s`.

    >>> nd.fft.fftn(nd.ones((2, 4))).shape
    (2, 4)
    """
    return _over("fftn", x, s, axes, norm)


@composite
def ifftn(
    x: Operand,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = "backward",
) -> NDArray:
    """Return the inverse of `fftn`.

    >>> nd.fft.ifftn(nd.ones((2, 4))).shape
    (2, 4)
    """
    return _over("ifftn", x, s, axes, norm)


@composite
def rfftn(
    x: Operand,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = "backward",
) -> NDArray:
    """Return the `rfft` along the last of `axes`, and the `fft` along the others.

    >>> nd.fft.rfftn(nd.ones((2, 4))).shape
    (2, 3)
    """
    return _over("rfftn", x, s, axes, norm)


@composite
def irfftn(
    x: Operand,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = "backward",
) -> NDArray:
    """Return the inverse of `rfftn`. `s` gives the lengths of the result.

    >>> nd.fft.irfftn(nd.ones((2, 4))).shape
    (2, 6)
    """
    return _over("irfftn", x, s, axes, norm)


@composite
def fft2(
    x: Operand,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: str | None = "backward",
) -> NDArray:
    """Return `fftn` along the last two axes.

    >>> nd.fft.fft2(nd.ones((2, 4))).shape
    (2, 4)
    """
    return _over("fftn", x, s, axes, norm)


@composite
def ifft2(
    x: Operand,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: str | None = "backward",
) -> NDArray:
    """Return `ifftn` along the last two axes.

    >>> nd.fft.ifft2(nd.ones((2, 4))).shape
    (2, 4)
    """
    return _over("ifftn", x, s, axes, norm)


@composite
def rfft2(
    x: Operand,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: str | None = "backward",
) -> NDArray:
    """Return `rfftn` along the last two axes.

    >>> nd.fft.rfft2(nd.ones((2, 4))).shape
    (2, 3)
    """
    return _over("rfftn", x, s, axes, norm)


@composite
def irfft2(
    x: Operand,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: str | None = "backward",
) -> NDArray:
    """Return `irfftn` along the last two axes.

    >>> nd.fft.irfft2(nd.ones((2, 4))).shape
    (2, 6)
    """
    return _over("irfftn", x, s, axes, norm)


def _frequencies(
    name: str, n: int, d: float, dtype: DTypeLike | None, device: Device | None
) -> NDArray:
    device = placed(device, name)
    dtype = settings.default_float if dtype is None else as_dtype(dtype, name)
    if kind_of(dtype) != "f":
        raise TypeError(f"{name}: needs a real floating-point dtype, got {dtype}")
    if as_shape(n, name, 8) == (0,) or d == 0:
        raise ValueError(f"{name}: needs a length and a spacing other than 0, got {n} and {d}")
    layout = dense(int64, (n // 2 + 1 if name == "rfftfreq" else int(n),)).on(device)
    if defers(layout) and isinstance(d, int | float):
        steps = recorded(count_step(name, layout))
        steps = steps if name == "rfftfreq" else where(steps < (n + 1) // 2, steps, steps - n)
        return astype(steps * (1.0 / (n * d)), dtype, copy=False)
    return astype(at_once(name, getattr(np.fft, name), int(n), d), dtype, copy=False, device=device)


@composite
def fftfreq(
    n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: Device | None = None
) -> NDArray:
    """Return the frequency of each term in the `fft` of `n` samples that are `d` apart.

    >>> nd.fft.fftfreq(4).tolist()
    [0.0, 0.25, -0.5, -0.25]
    """
    return _frequencies("fftfreq", n, d, dtype, device)


@composite
def rfftfreq(
    n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: Device | None = None
) -> NDArray:
    """Return the frequency of each term in the `rfft` of `n` samples that are `d` apart.

    >>> nd.fft.rfftfreq(4).tolist()
    [0.0, 0.25, 0.5]
    """
    return _frequencies("rfftfreq", n, d, dtype, device)


def _shifted(name: str, x: Operand, axes: Axes, direction: int) -> NDArray:
    x = as_array(x, name)
    axes = listed_axes(axes, x.ndim, name)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


@composite
def fftshift(x: Operand, /, axes: Axes = None) -> NDArray:
    """Move the term of zero frequency to the middle of each of `axes`, or of all.

    >>> nd.fft.fftshift([0, 1, 2, -2, -1]).tolist()
    [-2, -1, 0, 1, 2]
    """
    return _shifted("fftshift", x, axes, 1)


@composite
def ifftshift(x: Operand, /, axes: Axes = None) -> NDArray:
    """Undo `fftshift`.

    >>> nd.fft.ifftshift([-2, -1, 0, 1, 2]).tolist()
    [0, 1, 2, -2, -1]
    """
    return _shifted("ifftshift", x, axes, -1)
