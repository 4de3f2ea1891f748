"""Slow, obvious versions of the operators, from their definitions, in NumPy and SciPy."""

import math

import numpy as np
from scipy import special


def each(given, rank):
    return np.broadcast_to(given, rank)


def channels(vector, x, default):
    return default if vector is None else vector.reshape(-1, *(1,) * (x.ndim - 2))


def taps_inside(position, kernel, stride, before, dilation, pixels):
    for tap in np.ndindex(*kernel):
        pixel = np.array(position) * stride + np.array(tap) * dilation - before
        if ((pixel >= 0) & (pixel < pixels)).all():
            yield tap, tuple(pixel)


def conv(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    rank, kernel = weight.ndim - 2, weight.shape[2:]
    if x.ndim < weight.ndim:
        return conv(x[None], weight, bias, stride, padding, dilation, groups)[0]
    reach = each(dilation, rank) * (np.array(kernel) - 1)
    total = reach if padding == "same" else 2 * each(0 if padding == "valid" else padding, rank)
    sizes = (x.shape[2:] + total - reach - 1) // stride + 1
    y = np.zeros((len(x), len(weight), *sizes))
    for position in np.ndindex(*sizes):
        for tap, pixel in taps_inside(position, kernel, stride, total // 2, dilation, x.shape[2:]):
            inputs = x[..., *pixel].reshape(len(x), groups, 1, -1)
            weights = weight[..., *tap].reshape(groups, -1, weight.shape[1])
            y[..., *position] += (inputs * weights).sum(-1).reshape(len(x), -1)
    return y + channels(bias, y, 0)


def conv_transpose(
    x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1
):
    rank, kernel = weight.ndim - 2, weight.shape[2:]
    sizes = (np.array(x.shape[2:]) - 1) * stride + (np.array(kernel) - 1) * dilation + 1
    sizes += each(output_padding, rank) - 2 * each(padding, rank)
    y = np.zeros((len(x), weight.shape[1] * groups, *sizes))
    for position in np.ndindex(*x.shape[2:]):
        for tap, pixel in taps_inside(position, kernel, stride, padding, dilation, sizes):
            terms = x[..., *position, None] * weight[..., *tap]
            y[..., *pixel] += (
                terms.reshape(len(x), groups, -1, weight.shape[1]).sum(2).reshape(len(x), -1)
            )
    return y + channels(bias, y, 0)


def _pool(combine, x, kernel_size, stride, padding, dilation, ceil_mode):
    rank = x.ndim - 2
    kernel, padding = each(kernel_size, rank), each(padding, rank)
    stride = kernel if stride is None else each(stride, rank)
    room = (x.shape[2:] + 2 * padding - (kernel - 1) * dilation - 1) / stride
    sizes = (np.ceil(room) if ceil_mode else np.floor(room)).astype(int) + 1
    sizes -= (sizes - 1) * stride >= x.shape[2:] + padding
    y = np.zeros((*x.shape[:2], *sizes))
    for position in np.ndindex(*sizes):
        inside = taps_inside(position, kernel, stride, padding, dilation, x.shape[2:])
        padded = [*taps_inside(position, kernel, stride, 0, dilation, x.shape[2:] + 2 * padding)]
        y[..., *position] = combine(np.stack([x[..., *pixel] for _, pixel in inside]), len(padded))
    return y


def max_pool(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    return _pool(lambda v, _: v.max(0), x, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool(
    x,
    kernel_size,
    stride=None,
    padding=0,
    ceil_mode=False,
    count_include_pad=True,
    divisor_override=None,
):
    def mean(values, with_padding):
        return values.sum(0) / (
            divisor_override or (with_padding if count_include_pad else len(values))
        )

    return _pool(mean, x, kernel_size, stride, padding, 1, ceil_mode)


def adaptive_avg_pool(x, output_size):
    pixels = x.shape[2:]
    sizes = [new or old for new, old in zip(each(output_size, len(pixels)), pixels, strict=True)]
    y = np.zeros((*x.shape[:2], *sizes))
    for position in np.ndindex(*sizes):
        box = [
            slice(math.floor(n * old / new), math.ceil((n + 1) * old / new))
            for n, old, new in zip(position, pixels, sizes, strict=True)
        ]
        y[..., *position] = x[..., *box].mean(tuple(range(2, x.ndim)))
    return y


def _cubic(line, place, a=-0.75):
    total = 0
    for n in range(math.floor(place) - 1, math.floor(place) + 3):
        d = abs(n - place)
        weight = np.polyval([a + 2, -a - 3, 0, 1] if d <= 1 else [a, -5 * a, 8 * a, -4 * a], d)
        total += weight * line[min(max(n, 0), len(line) - 1)]
    return total


def interpolate(
    x, size=None, scale_factor=None, mode="nearest", align_corners=None, antialias=False
):
    if mode == "area":
        return adaptive_avg_pool(x, size)
    for axis, old in enumerate(x.shape[2:], 2):
        new = each(size, x.ndim - 2)[axis - 2] if size else int(old * scale_factor)
        step, pixels = 1 / scale_factor if scale_factor else old / new, np.arange(new)
        places = np.linspace(0, old - 1, new) if align_corners else (pixels + 0.5) * step - 0.5

        def resized(line, places=places, step=step, pixels=pixels):
            if "nearest" in mode:
                return line[((pixels + 0.5 * ("exact" in mode)) * step).astype(int)]
            if antialias:
                distances = abs(np.arange(len(line)) - places[:, None]) / max(step, 1)
                return [np.average(line, weights=np.maximum(1 - row, 0)) for row in distances]
            if mode == "bicubic":
                return [_cubic(line, place) for place in places]
            return np.interp(places, np.arange(len(line)), line)

        x = np.apply_along_axis(resized, axis, x)
    return x


def _standard(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def batch_norm(x, mean, var, weight=None, bias=None, training=False, eps=1e-5):
    if training:
        y = _standard(x, (0, *range(2, x.ndim)), eps)
    else:
        y = (x - channels(mean, x, 0)) / np.sqrt(channels(var, x, 1) + eps)
    return y * channels(weight, x, 1) + channels(bias, x, 0)


def layer_norm(x, shape, weight=1, bias=0, eps=1e-5):
    return _standard(x, tuple(range(-len(shape), 0)), eps) * weight + bias


def rms_norm(x, shape, weight=1, eps=2.0**-52):
    return x / np.sqrt(np.mean(x**2, tuple(range(-len(shape), 0)), keepdims=True) + eps) * weight


def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    y = _standard(x.reshape(len(x), groups, -1), 2, eps).reshape(x.shape)
    return y * channels(weight, x, 1) + channels(bias, x, 0)


def linear(x, weight, bias=0):
    return (x[..., None, :] * weight).sum(-1) + bias


def embedding(indices, weight):
    return weight[indices]


def prelu(x, weight):
    return np.maximum(x, 0) + channels(weight, x, 0) * np.minimum(x, 0)


def relu(x):
    return np.maximum(x, 0)


def silu(x):
    return x * special.expit(x)


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x * special.ndtr(x)


def cross_entropy(x, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    logs, classes = np.moveaxis(special.log_softmax(x, 1), 1, -1), x.shape[1]
    weight = np.ones(classes) if weight is None else weight
    losses, count = np.zeros(logs.shape[:-1]), 0
    for sample in np.ndindex(*losses.shape):
        if target.dtype.kind == "f":
            shares, count = np.moveaxis(target, 1, -1)[sample], count + 1
        elif target[sample] == ignore_index:
            continue
        else:
            shares, count = np.eye(classes)[target[sample]], count + weight[target[sample]]
        shares = shares * (1 - label_smoothing) + label_smoothing / classes
        losses[sample] = -(weight * shares * logs[sample]).sum()
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / count}[reduction]


def scaled_dot_product_attention(q, k, v, mask=None, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = np.einsum("...qe,...ke->...qk", q, k) * (scale or q.shape[-1] ** -0.5)
    mask = np.tri(*scores.shape[-2:], dtype=bool) if is_causal else mask
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    return np.einsum("...qk,...kv->...qv", special.softmax(scores, -1), v)


def recurrent(name, x, states, weights):
    """Return the output and the final states, for an input of (steps, batch, features)."""
    gate, finals = special.expit, []
    for layer in range(sum("weight_ih" in key and "reverse" not in key for key in weights)):
        outputs = []
        for end in ("", "_reverse")[: 1 + ("weight_ih_l0_reverse" in weights)]:
            h, c = states[0][len(finals)], states[-1][len(finals)]
            w = {
                key.split("_l")[0]: v
                for key, v in weights.items()
                if key.endswith(f"l{layer}{end}")
            }
            output = np.zeros((len(x), *h.shape))
            for t in range(len(x))[:: -1 if end else 1]:
                a = linear(x[t], w["weight_ih"], w.get("bias_ih", 0))
                b = linear(h, w["weight_hh"], w.get("bias_hh", 0))
                if name == "lstm":
                    i, f, g, o = np.split(a + b, 4, -1)
                    c = gate(f) * c + gate(i) * np.tanh(g)
                    h = gate(o) * np.tanh(c)
                else:
                    r, z, _ = np.split(gate(a + b), 3, -1)
                    new = np.tanh(np.split(a, 3, -1)[2] + r * np.split(b, 3, -1)[2])
                    h = (1 - z) * new + z * h
                output[t] = h
            outputs.append(output)
            finals.append((h, c)[: len(states)])
        x = np.concatenate(outputs, -1)
    return x, *map(np.stack, zip(*finals, strict=True))
