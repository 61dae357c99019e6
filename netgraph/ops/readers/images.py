"""Batches of pictures from a database. Decoding and resizing need Pillow."""

import io
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from google.protobuf.message import DecodeError

from netgraph.errors import FileError, NetError, import_extra
from netgraph.io.batches import DamagedRecord
from netgraph.io.content import Kind, Source
from netgraph.io.images import ImageOptions, read_picture
from netgraph.io.minidb import Record
from netgraph.ir.context import Context
from netgraph.ir.operator import Effect
from netgraph.ir.registry import register
from netgraph.ops.readers.tensors import BatchInput, stacked, tensors_of
from netgraph.proto import CaffeDatum

_GREY_OF_BGR = np.array([0.114, 0.587, 0.299], np.float32)
_CROP_ATTEMPTS = 10


def _decoded(key: bytes, data: bytes) -> np.ndarray:
    try:
        picture = read_picture(Source("", io.BytesIO(data), len(data), Kind.IMAGE), ImageOptions())
    except FileError as error:
        raise DamagedRecord(key, str(error).strip(" .")) from None
    return np.asarray(picture)[..., 2::-1]


def _from_datum(record: Record) -> tuple[np.ndarray, np.ndarray]:
    key, value = record
    try:
        datum = CaffeDatum.FromString(value)
        if datum.encoded:
            return _decoded(key, datum.data), np.array([datum.label], np.int32)
        planes = np.frombuffer(datum.data, np.uint8)
        planes = planes.reshape(datum.channels, datum.height, datum.width)
    except (DecodeError, ValueError):
        raise DamagedRecord(key, "is damaged, or is not a Caffe datum of bytes") from None
    return planes.transpose(1, 2, 0), np.array([datum.label], np.int32)


def _from_tensors(record: Record) -> tuple[np.ndarray, np.ndarray]:
    image, label = tensors_of(record, 2, exactly=False)
    if image.dtype == object and image.size == 1:
        return _decoded(record[0], image.item()), label.ravel()
    if image.dtype != np.uint8 or image.ndim not in (2, 3):
        raise DamagedRecord(record[0], "holds neither an image file nor rows of bytes")
    return np.atleast_3d(image), label.ravel()


def _resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    if pixels.shape[:2] == (height, width):
        return pixels
    pillow = import_extra("PIL.Image", "images", "Resizing an image")
    picture = pillow.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    is_smaller = height * width < pixels.shape[0] * pixels.shape[1]
    method = pillow.Resampling.BOX if is_smaller else pillow.Resampling.BILINEAR
    return np.atleast_3d(picture.resize((width, height), method))


def _window(pixels: np.ndarray, height: int, width: int, rng: Any) -> np.ndarray:
    """At a random place, or without `rng` in the middle."""
    spare = pixels.shape[0] - height, pixels.shape[1] - width
    top, left = (rng.integers(n + 1) if rng else n // 2 for n in spare)
    return pixels[top : top + height, left : left + width]


def _random_part(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """8% to 100% of the area, with sides between 3:4 and 4:3."""
    rows, columns = pixels.shape[:2]
    for _ in range(_CROP_ATTEMPTS):
        area, aspect = rows * columns * rng.uniform(0.08, 1), rng.uniform(3 / 4, 4 / 3)
        height, width = int(np.sqrt(area * aspect)), int(np.sqrt(area / aspect))
        if 0 < height <= rows and 0 < width <= columns:
            return _window(pixels, height, width, rng)
    return None


@register("ImageInput")
class ImageInput(BatchInput):
    """The next `batch_size` images, as (pixels - mean) / std in NHWC and BGR, and their labels.

    A record is a TensorProtos of an image file or HWC bytes and a label, or with `use_caffe_datum`
    Caffe's datum. The shorter side becomes `scale`, or at least `minsize`; with `warp`, both do.
    A square of side `crop` is cut from the middle if `is_test`. Otherwise its place is random, and
    `mirror`, `scale_jitter_type=1` (a random area) and `color_jitter` apply. `label_type` 0 is one
    label, 1 is a list of labels that becomes `num_labels` flags, and 2 is `num_labels` values.
    """

    crop: int
    is_test: bool = False
    color: bool = True
    scale: int = -1
    minsize: int = -1
    warp: bool = False
    mirror: bool = False
    mean: float = 0.0
    std: float = 1.0
    mean_per_channel: tuple[float, ...] = ()
    std_per_channel: tuple[float, ...] = ()
    use_caffe_datum: bool = False
    scale_jitter_type: Literal[0, 1] = 0
    color_jitter: bool = False
    img_saturation: float = 0.4
    img_brightness: float = 0.4
    img_contrast: float = 0.4
    label_type: Literal[0, 1, 2] = 0
    num_labels: int = 0
    output_type: Literal["float", "float16"] = "float"

    signature = "reader -> images, labels"
    effects = BatchInput.effects | Effect.RANDOM
    ignored_args = ("decode_threads", "use_gpu_transform")

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise NetError("argument 'batch_size' must be positive")
        if (self.scale > 0) == (self.minsize > 0):
            raise NetError("it takes one of 'scale' and 'minsize'")
        if not 0 < self.crop <= max(self.scale, self.minsize):
            raise NetError("'crop' must be positive, and no larger than 'scale' or 'minsize'")
        if {len(self.mean_per_channel), len(self.std_per_channel)} - {0, 1, 3 if self.color else 1}:
            raise NetError("mean_per_channel and std_per_channel need a value for each channel")
        if self.label_type and self.num_labels < 1:
            raise NetError(f"label_type {self.label_type} needs 'num_labels'")
        self._rng: Any = None

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        if self._rng is None and not self.is_test:
            self._rng = np.random.default_rng(list(context.random_key()))  # type: ignore[attr-defined]
        return super().run(context, inputs)

    def _in_colour(self, key: bytes, pixels: np.ndarray) -> np.ndarray:
        if pixels.shape[2] not in (1, 3) or not pixels.size:
            raise DamagedRecord(key, f"holds an image of shape {list(pixels.shape)}")
        if self.color:
            return np.broadcast_to(pixels, (*pixels.shape[:2], 3))
        return (
            pixels if pixels.shape[2] == 1 else np.rint(pixels @ _GREY_OF_BGR[:, None]).astype("u1")
        )

    def _square(self, pixels: np.ndarray) -> np.ndarray:
        rng = self._rng
        if rng and self.scale_jitter_type and (part := _random_part(pixels, rng)) is not None:
            return _resized(part, self.crop, self.crop)
        sides, side = pixels.shape[:2], max(self.scale, self.minsize)
        if self.scale > 0 or min(sides) < side:
            pixels = _resized(
                pixels, *(side if self.warp else n * side // min(sides) for n in sides)
            )
        return _window(pixels, self.crop, self.crop, rng)

    def _jittered(self, pixels: np.ndarray) -> np.ndarray:
        changes = [
            (self.img_saturation, lambda: pixels @ _GREY_OF_BGR[:, None]),
            (self.img_brightness, lambda: 0),
            (self.img_contrast, lambda: (pixels @ _GREY_OF_BGR).mean()),
        ]
        for which in self._rng.permutation(len(changes)):
            reach, neutral = changes[which]
            share = 1 + self._rng.uniform(-reach, reach)
            pixels = share * pixels + (1 - share) * neutral()
        return pixels

    def _image(self, key: bytes, pixels: np.ndarray) -> np.ndarray:
        pixels = self._square(self._in_colour(key, pixels)).astype(np.float32)
        if self._rng and self.mirror and self._rng.random() < 0.5:
            pixels = pixels[:, ::-1]
        if self._rng and self.color_jitter and self.color:
            pixels = self._jittered(pixels)
        mean, std = self.mean_per_channel or self.mean, self.std_per_channel or self.std
        scaled = (pixels - np.array(mean, np.float32)) / np.array(std, np.float32)
        return scaled.astype(np.float32 if self.output_type == "float" else np.float16)

    def _label(self, key: bytes, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind not in "iuf":
            raise DamagedRecord(key, "has a label that is not a number")
        if self.label_type == 1:
            if not ((values >= 0) & (values < self.num_labels)).all():
                raise DamagedRecord(key, f"has a label outside the {self.num_labels} classes")
            return np.isin(np.arange(self.num_labels), values).astype(values.dtype)
        shape = (self.num_labels,) if self.label_type else ()
        if values.size != np.prod(shape):
            raise DamagedRecord(key, f"has {values.size} labels, not {np.prod(shape):.0f}")
        return values.reshape(shape)

    def decode(self, records: Sequence[Record]) -> Sequence[np.ndarray]:
        rows = []
        for record in records:
            pixels, label = (_from_datum if self.use_caffe_datum else _from_tensors)(record)
            rows.append([self._image(record[0], pixels), self._label(record[0], label)])
        return stacked(records, rows)
