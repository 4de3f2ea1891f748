"""Count and measure the nuclei in a simulated 16-bit micrograph.

This is a NumPy program. Only its import was changed.
"""

from collections import Counter

import ndfuse as np
from ndfuse.lib.stride_tricks import sliding_window_view


def acquire(size, cells, seed=7):
    """Return a camera's frame as big-endian bytes: blobs on an uneven background, with noise."""
    state = np.random.RandomState(seed)
    rows, columns = np.ogrid[:size, :size]
    light = 300 + 200 * (columns / size) + 100 * (rows / size) ** 2
    for (row, column), radius in zip(
        state.random_sample((cells, 2)) * size, state.gamma(30, 0.12, cells), strict=True
    ):
        light += 2500 * np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / (2 * radius**2))
    frame = state.poisson(light).astype(np.uint16)
    frame.flat[state.randint(frame.size, size=size // 4)] = np.iinfo(np.uint16).max
    return frame.byteswap().tobytes()


def decode(data, size):
    pairs = np.frombuffer(data, dtype=np.uint8).reshape(size, size, 2)
    return np.ascontiguousarray(pairs[..., ::-1]).view(np.uint16).squeeze(-1)


def despeckle(image):
    windows = sliding_window_view(np.pad(image, 1, mode="reflect"), (3, 3))
    return np.median(windows, axis=(-2, -1)).astype(np.float32)


def blur(image, sigma):
    taps = np.exp(-0.5 * (np.arange(-3 * sigma, 3 * sigma + 1) / sigma) ** 2, dtype=np.float32)
    taps /= taps.sum()
    for axis in (0, 1):
        image = np.apply_along_axis(np.convolve, axis, image, taps, mode="same")
    return image


def flatten_field(image):
    """Subtract a quadratic fitted to the darker half of the pixels."""
    y, x = np.indices(image.shape) / len(image)
    terms = np.dstack([x**i * y**j for i, j in np.ndindex(3, 3) if i + j <= 2])
    dark = image < np.median(image)
    fit, *_ = np.linalg.lstsq(terms[dark], image[dark], rcond=None)
    return (image - terms @ fit).clip(min=0)


def otsu(image):
    counts, edges = np.histogram(image.ravel(), bins=256)
    centres = (edges[:-1] + edges[1:]) / 2
    below, above = np.cumsum(counts), np.cumsum(counts[::-1])[::-1]
    mean_below = np.cumsum(counts * centres) / below
    mean_above = (np.cumsum((counts * centres)[::-1]) / above[::-1])[::-1]
    return centres[np.argmax(below[:-1] * above[1:] * (mean_below[:-1] - mean_above[1:]) ** 2)]


def neighbours(image):
    padded = np.pad(image, 1)
    return [padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:], image]


def label(mask):
    labels = np.where(mask, np.arange(1, mask.size + 1, dtype=np.int32).reshape(mask.shape), 0)
    while True:
        spread = np.maximum.reduce(neighbours(labels)) * mask
        if np.array_equal(spread, labels):
            break
        labels = spread
    names, labels = np.unique(labels, return_inverse=True)
    return labels.reshape(mask.shape), len(names) - 1


def measure(labels, count, image):
    flat = labels.ravel()
    area = np.bincount(flat)[1:]
    centres = [np.bincount(flat, weights=c.ravel())[1:] / area for c in np.indices(labels.shape)]
    peak = np.zeros(count + 1, image.dtype)
    np.maximum.at(peak, flat, image.ravel())
    return area, np.transpose(centres), peak[1:]


def main(size=1024, cells=200):
    raw = decode(acquire(size, cells), size)
    assert raw.flags["C_CONTIGUOUS"] and np.issubdtype(raw.dtype, np.integer)
    image = flatten_field(blur(despeckle(raw), 1.0))
    mask = image > otsu(image)
    mask = np.logical_or.reduce(neighbours(np.logical_and.reduce(neighbours(mask))))
    labels, count = label(mask)
    area, centres, peak = measure(labels, count, image)

    distances = np.linalg.norm(centres[:, None] - centres[None], axis=-1)
    distances[np.diag_indices_from(distances)] = np.inf
    nearest = np.partition(distances, 2, axis=1)[:, :3].mean(axis=1)
    density, _, _ = np.histogram2d(*centres.T, bins=4, range=[[0, size], [0, size]])
    kinds = np.select([area < 0.6 * np.median(area), area > 1.6 * np.median(area)], [0, 2], 1)
    on_edge = set(np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])) - {0}

    palette = np.array([[80, 80, 255], [80, 255, 80], [255, 80, 80]], dtype=np.uint8)
    overlay = np.zeros((size, size, 3), dtype="uint8")
    np.copyto(overlay, palette[np.insert(kinds, 0, 0)[labels]], where=mask[..., None])
    print(f"{count} nuclei, {len(on_edge)} on the edge; kinds:", sorted(Counter(kinds).values()))
    return {
        "area": area,
        "peak": peak,
        "nearest": nearest,
        "density": density,
        "on_edge": sorted(on_edge),
        "overlay": overlay,
        "packed": np.packbits(mask, axis=-1),
    }


if __name__ == "__main__":
    main()
