"""Images: colour, filters, features and compression."""

import math

import numpy as np

from ndfuse._bench.case import Array, Data, Namespace, Suite

# `torch.compile` cannot follow `np.s_` inside a program.
INTERIOR = np.s_[1:-1, 1:-1]

suite = Suite()


@suite.case(
    lambda data: [data.integers(256, data.side(depth=3), data.side(depth=3), 3, dtype=np.uint8)],
    size=6_220_800,
    ties=0.01,
)
def greyscale_gamma(xp: Namespace, photo: Array) -> Array:
    scaled = xp.astype(photo, xp.float32) / 255
    grey = 0.299 * scaled[..., 0] + 0.587 * scaled[..., 1] + 0.114 * scaled[..., 2]
    return xp.astype(xp.clip(255 * grey ** (1 / 2.2), 0, 255), xp.uint8)


@suite.case(
    lambda data: [data.integers(256, data.side(depth=3), data.side(depth=3), 3, dtype=np.uint8)],
    size=7_372_800,
    ties=0.01,
)
def boost_saturation(xp: Namespace, photo: Array) -> Array:
    rgb = xp.astype(photo, xp.float32)
    red, green, blue = rgb[..., 0], rgb[..., 1], rgb[..., 2]
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    cb, cr = 1.3 * 0.564 * (blue - luma), 1.3 * 0.713 * (red - luma)
    planes = [luma + 1.403 * cr, luma - 0.344 * cb - 0.714 * cr, luma + 1.773 * cb]
    return xp.astype(xp.clip(xp.stack(planes, axis=-1) + 0.5, 0, 255), xp.uint8)


@suite.case(
    lambda data: [data.integers(4096, 2 * data.side(2, 4), 2 * data.side(2, 4), dtype=np.int16)],
    size=12_000_000,
)
def bayer_white_balance(xp: Namespace, raw: Array) -> Array:
    light = xp.astype(xp.maximum(raw - 64, 0), xp.float32) / 4031
    red, blue = light[::2, ::2], light[1::2, 1::2]
    green = (light[::2, 1::2] + light[1::2, ::2]) / 2
    grey = green.mean()
    planes = [red * (grey / red.mean()), green, blue * (grey / blue.mean())]
    return xp.clip(xp.stack(planes, axis=-1), 0, 1)


@suite.case(
    lambda data: [data.integers(256, 2, data.side(2, 4), data.side(2, 4), 4, dtype=np.uint8)],
    size=8_294_400,
    ties=0.01,
)
def alpha_compositing(xp: Namespace, layers: Array) -> Array:
    top, bottom = (xp.astype(layers[n], xp.float32) / 255 for n in range(2))
    behind = bottom[..., 3:] * (1 - top[..., 3:])
    colour = (top[..., :3] * top[..., 3:] + bottom[..., :3] * behind) / (
        top[..., 3:] + behind + 1e-3
    )
    return xp.astype(xp.clip(colour * 255, 0, 255), xp.uint8)


@suite.case(
    lambda data: [
        data.integers(256, data.rows(3 * 31 * 33), 31, 33, 3, dtype=np.uint8),
        *data.uniform(0.2, 0.5, 2, 3, 1, 1),
    ],
    size=12_000_000,
)
def channels_first(xp: Namespace, photos: Array, mean: Array, deviation: Array) -> Array:
    planes = xp.astype(xp.permute_dims(photos, (0, 3, 1, 2)), xp.float32)
    return ((planes / 255 - mean) / deviation).reshape(photos.shape[0], -1)


@suite.case(lambda data: [data.uniform(0, 1, data.side(), data.side() + 3)], size=4_000_000)
def sobel(xp: Namespace, image: Array) -> Array:
    down = image[:-2] + 2 * image[1:-1] + image[2:]
    across = image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:]
    return xp.hypot(down[:, 2:] - down[:, :-2], across[2:] - across[:-2])


@suite.case(
    lambda data: [data.integers(256, data.side(), data.side(), dtype=np.uint8)], size=2_073_600
)
def box_blur(xp: Namespace, image: Array) -> Array:
    table = xp.cumsum(xp.cumsum(xp.astype(image, xp.int64), axis=0), axis=1)
    window = table[5:, 5:] - table[:-5, 5:] - table[5:, :-5] + table[:-5, :-5]
    return xp.astype(window // 25, xp.uint8)


@suite.case(lambda data: [data.uniform(0.1, 1, data.side(), data.side())], size=810_000)
def anisotropic_diffusion(xp: Namespace, image: Array) -> Array:
    image = image + 0
    for _ in range(4):
        down, across = image[1:] - image[:-1], image[:, 1:] - image[:, :-1]
        down, across = down * xp.exp(-((down / 0.3) ** 2)), across * xp.exp(-((across / 0.3) ** 2))
        flow = down[1:, 1:-1] - down[:-1, 1:-1] + across[1:-1, 1:] - across[1:-1, :-1]
        image = xp.assign(image, INTERIOR, image[1:-1, 1:-1] + 0.2 * flow)
    return image


@suite.case(lambda data: [data.uniform(0, 1, data.side(), data.side() + 1)], size=1_440_000)
def harris_corners(xp: Namespace, image: Array) -> Array:
    def smoothed(x: Array) -> Array:
        x = x[:-2] + 2 * x[1:-1] + x[2:]
        return (x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]) / 16

    dx, dy = image[1:-1, 2:] - image[1:-1, :-2], image[2:, 1:-1] - image[:-2, 1:-1]
    xx, yy, xy = smoothed(dx * dx), smoothed(dy * dy), smoothed(dx * dy)
    response = xx * yy - xy**2 - 0.04 * (xx + yy) ** 2
    return response / xp.max(abs(response))


@suite.case(lambda data: [*data.uniform(0, 1, 2, data.side(), data.side())], size=1_002_001)
def structural_similarity(xp: Namespace, x: Array, y: Array) -> Array:
    def smooth(z: Array) -> Array:
        z = (z[:-2] + z[1:-1] + z[2:]) / 3
        return (z[:, :-2] + z[:, 1:-1] + z[:, 2:]) / 3

    y = 0.7 * x + 0.3 * y
    a, b = smooth(x), smooth(y)
    spread = smooth(x * x) - a * a + smooth(y * y) - b * b
    shared = smooth(x * y) - a * b
    return (
        (2 * a * b + 1e-4) * (2 * shared + 9e-4) / (a * a + b * b + 1e-4) / (spread + 9e-4)
    ).mean()


@suite.case(lambda data: [*data.integers(256, 2, data.size, dtype=np.uint8)], size=50_000_000)
def frame_difference(xp: Namespace, frame: Array, background: Array) -> Array:
    change = xp.abs(xp.astype(frame, xp.int16) - xp.astype(background, xp.int16))
    return xp.where(change > 25, frame, 0), xp.max(change)


@suite.case(
    lambda data: [data.integers(4096, 7, data.side(depth=7), data.side(depth=7), dtype=np.int16)],
    size=15_750_000,
)
def clipped_frames(xp: Namespace, frames: Array) -> Array:
    x = xp.astype(frames, xp.float32)
    kept = abs(x - x.mean(axis=0)) <= 1.4142 * xp.std(x, axis=0) + 0.123
    return xp.where(kept, x, 0.0).sum(axis=0) / kept.sum(axis=0)


def _blocks(data: Data) -> list[Array]:
    side, k = 8 * data.side(2, 64), np.arange(8)
    basis = np.cos(np.outer(k, 2 * k + 1) * math.pi / 16) / np.where(k, 2, math.sqrt(8))[:, None]
    image = data.integers(256, side, side, dtype=np.uint8)
    return [image, basis.astype(np.float32), data.uniform(10, 99, 8, 8)]


@suite.case(_blocks, size=2_073_600, ties=1e-4)
def jpeg_blocks(xp: Namespace, image: Array, basis: Array, steps: Array) -> Array:
    height, width = image.shape
    blocks = xp.swapaxes(image.reshape(height // 8, 8, width // 8, 8), 1, 2)
    spectrum = basis @ (xp.astype(blocks, xp.float32) - 128) @ basis.T
    return xp.astype(xp.round(spectrum / steps), xp.int16)
