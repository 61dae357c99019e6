"""Between pictures and the tensors that nets take. Needs Pillow."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from netgraph.errors import FileError, InputError, LimitError, NetgraphWarning, import_extra
from netgraph.io.atomic import PathLike, atomic_write
from netgraph.io.content import Source
from netgraph.ir.emitter import check_size
from netgraph.ir.types import FLOAT32, TensorType

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
CHANNELS = {
    "rgb": [0, 1, 2],
    "bgr": [2, 1, 0],
    "grey": [0],
    "rgba": [0, 1, 2, 3],
    "bgra": [2, 1, 0, 3],
}
"""Where each channel is in Pillow's order. Applied twice, each list undoes itself."""

_FORMATS_READ = ("PNG", "JPEG", "GIF", "TIFF", "WEBP", "BMP", "PPM", "AVIF")


@dataclasses.dataclass(frozen=True)
class ImageOptions:
    """A pixel becomes `(value * pixel_max / 255 - mean) / std`."""

    resize: tuple[int, ...] | None = None
    """(height, width), or the length of the shorter side alone."""
    crop: tuple[int, ...] | None = None
    """(height, width) of the centre, or the side of a square."""
    channels: str | None = None
    layout: str | None = None
    pixel_max: float = 255.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def fits(self, channels: str) -> bool:
        return {len(self.mean), len(self.std)} <= {1, len(CHANNELS[channels])}


def _pillow(module: str = "Image") -> Any:
    return import_extra(f"PIL.{module}", "images", "Reading or writing an image")


def read_picture(source: Source, options: ImageOptions) -> Any:
    """An RGBA picture: upright, resized, then cropped."""
    pillow = _pillow()
    pillow.init()
    try:
        with warnings.catch_warnings(action="ignore", category=pillow.DecompressionBombWarning):
            picture = pillow.open(
                source.stream, formats=[f for f in _FORMATS_READ if f in pillow.OPEN]
            )
        check_size(TensorType((*picture.size, 4), FLOAT32))
        is_tiff, picture = picture.format == "TIFF", _pillow("ImageOps").exif_transpose(picture)
        if picture.mode.startswith(("I", "F")):
            picture = _narrowed(source, picture, is_tiff)
        picture = picture.convert("RGBA")
    except pillow.DecompressionBombError as error:
        raise LimitError(f"{source.path} is too large. {error}") from None
    except pillow.UnidentifiedImageError:
        raise source.error("is a damaged image, or one of a kind that Pillow cannot read") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise source.error(f"is a truncated or damaged image: {error}") from None
    if options.resize:
        size = options.resize[::-1]
        if len(size) == 1:
            size = tuple(side * size[0] // min(picture.size) for side in picture.size)
        check_size(TensorType((*size, 4), FLOAT32))
        picture = picture.resize(size, pillow.Resampling.BILINEAR)
    if options.crop:
        height, width = options.crop[0], options.crop[-1]
        if height > picture.height or width > picture.width:
            raise source.error(
                f"is {picture.height}x{picture.width}, too small to crop to {height}x{width}"
            )
        left, top = (picture.width - width) // 2, (picture.height - height) // 2
        picture = picture.crop((left, top, left + width, top + height))
    return picture


def _white_of(source: Source, values: np.ndarray) -> int:
    """Floats and 32-bit integers have no fixed range, so the nearest usual one is taken."""
    low, high = values.min(), values.max()
    for white in (1, 255, 65535)[values.dtype.kind != "f" :]:
        if 0 <= low <= high <= white:
            notice = f"{source.path} holds {values.dtype}, and {white} is taken to be white."
            warnings.warn(notice, NetgraphWarning, stacklevel=1)
            return white
    raise source.error(
        f"holds {values.dtype} from {low:g} to {high:g}, which are not shades of grey. "
        "Save the values as .npy"
    )


def _narrowed(source: Source, picture: Any, is_tiff: bool) -> Any:
    """Grey of more than 8 bits, which `convert` would clip, as 8 bits with alpha."""
    values = np.asarray(picture)
    has_no_range = picture.mode == "F" or (picture.mode == "I" and is_tiff)
    white = _white_of(source, values) if has_no_range else 65535
    alpha = np.where(values == picture.info.get("transparency", np.nan), 0, 255)
    return _pillow().fromarray(_as_bytes(np.dstack([values * (255 / white), alpha])))


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(pixels), 0, 255).astype(np.uint8)


def picture_to_tensor(picture: Any, options: ImageOptions, dtype: np.dtype) -> np.ndarray:
    """A batch of one. Where there is no alpha channel, what is transparent shows as white."""
    order = CHANNELS[options.channels or "rgb"]
    if len(order) < 4:
        picture = _pillow().alpha_composite(_pillow().new("RGBA", picture.size, "white"), picture)
    pixels = np.atleast_3d(picture.convert("L") if len(order) == 1 else picture)[None, ..., order]
    if dtype.kind == "f":
        pixels = (pixels * (options.pixel_max / 255) - options.mean) / options.std
    return (pixels if options.layout == "nhwc" else pixels.transpose(0, 3, 1, 2)).astype(dtype)


def write_image(path: PathLike, tensor: np.ndarray, options: ImageOptions) -> None:
    """The reverse of `picture_to_tensor`. `options` decide only what the shape leaves open."""
    pixels = np.atleast_3d(tensor[0] if tensor.ndim == 4 and len(tensor) == 1 else tensor)
    first, last = pixels.shape[0] in (1, 3, 4), pixels.shape[-1] in (1, 3, 4)
    if tensor.ndim < 2 or pixels.ndim != 3 or not (first or last) or not pixels.size:
        raise InputError(
            f"Cannot write {path}: shape {list(tensor.shape)} is not one image of 1, 3 or 4 channels."
        )
    if first and tensor.ndim > 2 and not (last and options.layout == "nhwc"):
        pixels = pixels.transpose(1, 2, 0)
    if np.isnan(pixels).any():
        raise InputError(f"Cannot write {path}: the image holds NaN.")
    channels = {1: "grey", 3: "rgb", 4: "rgba"}[pixels.shape[-1]]
    if (options.channels or "").startswith("bgr"):
        channels = channels.replace("rgb", "bgr")
    if pixels.dtype.kind == "f":
        pixels = pixels * options.std + options.mean if options.fits(channels) else pixels
        pixels = pixels * (255 / options.pixel_max)
    pixels = _as_bytes(pixels * 255 if pixels.dtype == bool else pixels)[..., CHANNELS[channels]]
    picture = _pillow().fromarray(pixels[..., 0] if channels == "grey" else pixels)
    kind = _pillow().registered_extensions().get(Path(path).suffix.lower())
    if kind is None:
        raise FileError(f"Cannot write {path}: this Pillow does not know the format.")
    if kind == "JPEG" and picture.mode == "RGBA":
        picture = picture.convert("RGB")
    with atomic_write(path) as file:
        picture.save(file, kind, **({"lossless": True, "exact": True} if kind == "WEBP" else {}))
