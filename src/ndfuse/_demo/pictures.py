"""Any picture that Pillow opens, as upright 8-bit RGB with its transparency kept aside."""

from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

_WITH_ALPHA = {"AVIF", "GIF", "PNG", "TGA", "TIFF", "WEBP"}


class Picture(NamedTuple):
    colours: NDArray[np.uint8]
    alpha: Image.Image | None


def sample() -> Path:
    """Return the photograph that scikit-learn ships."""
    return Path(str(resources.files("sklearn.datasets.images") / "china.jpg"))


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey to 8 bits, where Pillow's own conversion would clip it."""
    if not image.mode.startswith(("I", "F")):
        return image
    levels = np.nan_to_num(np.asarray(image, np.float64), posinf=0).clip(min=0)
    white = 65535 if image.mode.startswith("I;16") else levels.max() or 1
    return Image.fromarray(np.rint(levels * (255 / white)).astype(np.uint8))


def read(path: Path) -> Picture:
    try:
        with Image.open(path) as file:
            image = _eight_bit(ImageOps.exif_transpose(file) or file)
            transparent = image.has_transparency_data
            image = image.convert("RGBA" if transparent else "RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise OSError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    return Picture(np.asarray(image)[..., :3], image.getchannel("A") if transparent else None)


def _format(path: Path) -> str | None:
    return Image.registered_extensions().get(path.suffix.lower())


def can_write(path: Path) -> bool:
    return _format(path) in Image.SAVE


def write(path: Path, picture: Picture) -> None:
    image = Image.fromarray(picture.colours)
    if picture.alpha is not None and _format(path) in _WITH_ALPHA:
        image.putalpha(picture.alpha)
    try:
        image.save(path)
    except ValueError as error:
        raise OSError(f"cannot write {path}: {error}") from error
