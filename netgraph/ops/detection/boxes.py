"""Moving boxes by predicted deltas."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, floor
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import TensorType, common_dtype, require
from netgraph.kernels.jit import inline
from netgraph.ops.detection.regions import (
    check_image_indices,
    corners,
    image_of,
    require_regions,
    split_regions,
)
from netgraph.ops.detection.to_onnx import LARGEST_GROWTH, box_transform


class BoxOperator(Operator):
    legacy_plus_one: bool = True
    """A box includes its last pixel, so its width is `x2 - x1 + 1`."""
    rotated: Literal[0] = 0
    ignored_args = (
        "angle_bound_on", "angle_bound_lo", "angle_bound_hi", "clip_angle_thresh",
        "correct_transform_coords",
    )  # fmt: skip

    def gradient(self, back: Backward) -> None:
        """As in Faster R-CNN's training, boxes count as constants."""


@inline
def _clipped(value: float, limit: float) -> float:
    value = limit if value > limit else value
    return 0.0 if value < 0 else value


@inline
def moved_side(
    low: float, high: float, shift: float, growth: float, extent: float, one: int
) -> tuple[float, float]:
    """One side of a box, shifted and grown in proportion to its length, inside its image."""
    length = high - low + one
    centre = low + length * (0.5 + shift)
    half = 0.5 * length * math.exp(LARGEST_GROWTH if growth > LARGEST_GROWTH else growth)
    return _clipped(centre - half, extent - one), _clipped(centre + half - one, extent - one)


def moved_boxes(boxes: np.ndarray, deltas: np.ndarray, size: np.ndarray, one: int) -> np.ndarray:
    """The reference, along the last axes. `size` is (width, height)."""
    lengths = boxes[..., 2:] - boxes[..., :2] + one
    centres = boxes[..., :2] + lengths * (0.5 + deltas[..., :2])
    halves = 0.5 * lengths * np.exp(np.minimum(deltas[..., 2:], LARGEST_GROWTH))
    ends = centres - halves, centres + halves - one
    return np.concatenate([np.maximum(np.minimum(end, size - one), 0) for end in ends], -1)


def _transform_box(
    box: int, rois: Any, deltas: Any, info: Any, out: Any, weights: Any, options: Any
) -> None:
    columns, classes, one, apply_scale = options
    image, at = 3 * image_of(rois, box // classes, columns), 4 * box
    scale = info[image + 2]
    edges = corners(rois, box // classes, columns, 1 / scale)
    for side in range(2):
        extent = (info[image + 1 - side] / scale + 0.5) // 1
        shift, growth = deltas[at + side] / weights[side], deltas[at + side + 2] / weights[side + 2]
        low, high = moved_side(edges[side], edges[side + 2], shift, growth, extent, one)
        out[at + side] = low * scale if apply_scale else low
        out[at + side + 2] = high * scale if apply_scale else high


@register("BBoxTransform")
class BBoxTransform(BoxOperator):
    """Moves each roi by each class's deltas, and clips the boxes to the roi's image.

    With `(dx, dy, dw, dh) = deltas / weights`, the centre moves by `dx * width` and the width
    grows `exp(dw)` times. A row of `im_info` is an image's height, width and scale. Boxes are
    divided by that scale, and multiplied by it again if `apply_scale`. `batch_splits` counts each
    image's rois.
    """

    weights: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    apply_scale: bool = True
    signature = "rois, deltas, im_info -> boxes, batch_splits?"

    def __post_init__(self) -> None:
        if len(self.weights) != 4 or not all(self.weights):
            raise NetError("weights must be four numbers other than 0")

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        rois, deltas, info = inputs
        common_dtype(inputs)
        require(info.shape[1:] == (3,), "im_info must have shape [images, 3]")
        require_regions(rois, info.shape[0])
        require(
            deltas.ndim == 2 and deltas.shape[0] == rois.shape[0] and deltas.shape[1] % 4 == 0,
            f"deltas must have shape [{rois.shape[0]}, 4 * classes]",
        )
        return [deltas.like(), info.like(info.shape[:1])]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (rois, deltas, info), (boxes, *splits) = inputs, outputs
        check_image_indices(emit, rois, info.shape[0])
        options = rois.shape[1], deltas.shape[1] // 4, self.legacy_plus_one, self.apply_scale
        arguments = *inputs, boxes, np.array(self.weights), tuple(map(int, options))
        emit.for_each(_transform_box, boxes.size // 4, *arguments, cost=40)
        for counts in splits:
            if rois.shape[1] == 4:
                emit.fill(counts, rois.shape[0])
                continue
            images = emit.constant(np.arange(counts.size)[None], counts.dtype)
            emit.reduce(
                "sum",
                lambda index, image: cast(floor(index) == image, image.dtype),
                [rois[:, :1], images],
                counts.reshape(1, counts.size),
            )

    def reference(self, *inputs: Any) -> Any:
        rois, deltas, info = inputs
        images, boxes = split_regions(rois)
        scale, size = info[images, None, 2:], info[images, None, 1::-1]
        steps = deltas.reshape(len(rois), deltas.shape[1] // 4, 4) / self.weights
        moved = moved_boxes(
            boxes[:, None] / scale, steps, np.floor(size / scale + 0.5), self.legacy_plus_one
        )
        moved = (moved * scale if self.apply_scale else moved).reshape(deltas.shape)
        return moved.astype(rois.dtype), np.bincount(images, minlength=len(info)).astype(rois.dtype)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return box_transform(self, onnx, inputs)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        rois = np.array([[0, 2, 4, 20, 40], [1, 0, 9, 30, 12], [1, 5, 5, 6, 6]], "f4")
        deltas = rng.normal(size=(3, 8)).astype("f4")
        info = np.array([[31, 51, 2], [40, 30, 1]], "f4")
        yield Sample(rois, deltas, info, weights=[2.0, 2.0, 1.0, 1.0], outputs=2)
        yield Sample(rois[:, 1:], deltas, info[:1], apply_scale=0, legacy_plus_one=0, outputs=2)
        yield Sample(rois[:0], deltas[:0], info, outputs=2)
        yield Sample(rois, deltas, info[:1], error="roi 1 is of image 1")
        yield Sample(rois, deltas[:, :3], info, error="deltas must have shape")
