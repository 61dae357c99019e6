"""RoIAlign. Its kernels keep the channels last, so that each sample is a few vector operations."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INT64, TensorType, ceil_div, common_dtype, require_shape
from netgraph.kernels.jit import inline
from netgraph.ops.detection.regions import (
    RegionPooling,
    check_regions,
    corners,
    image_of,
    split_regions,
)
from netgraph.ops.images import TO_NCHW, TO_NHWC, Order
from netgraph.ops.vision.resampling import matrix_along
from netgraph.primitives import transpose

_MOST_SAMPLES = 256
_CHANNEL_BLOCK = 32


class _Geometry(NamedTuple):
    height: int
    width: int
    channels: int
    regions: int
    columns: int
    pooled_h: int
    pooled_w: int
    ratio: int
    aligned: int


@inline
def _samples(low: Any, high: Any, part: int, parts: int, extent: int, g: _Geometry) -> Any:
    """Along one side of one bin: (first position, spacing, count, first and last worth a look)."""
    length = float(high - low)
    if not g.aligned and length < 1:
        length = 1.0
    count = g.ratio if g.ratio > 0 else int(math.ceil(length / parts))  # noqa: RUF046
    if count <= 0:
        return 0.0, 0.0, 0, 0, 0
    spacing = length / parts / count
    first = low - 0.5 * g.aligned + part * length / parts + spacing / 2
    start, stop = 0, count
    if count > _MOST_SAMPLES:  # a region far larger than the image
        start, stop = int((-2 - first) / spacing), int((extent + 2 - first) / spacing) + 1
    return first, spacing, count, (start if start > 0 else 0), (stop if stop < count else count)


@inline
def _neighbours(position: float, extent: int) -> tuple[int, int, float]:
    """The two pixels around a position, and the second one's weight."""
    low = int(position) if position > 0 else 0
    if low >= extent - 1:
        return extent - 1, extent - 1, 0.0
    return low, low + 1, position - low if position > 0 else 0.0


@inline
def _visit_bin(
    cell: int, start: int, stop: int, image: Any, pooled: Any, rois: Any, scale: Any, g: _Geometry,
    backward: bool,
) -> None:  # fmt: skip
    """Add the samples of one bin to it, or its gradient to their pixels, for some channels."""
    roi, row = cell // (g.pooled_h * g.pooled_w), cell // g.pooled_w % g.pooled_h
    x1, y1, x2, y2 = corners(rois, roi, g.columns, scale)
    top, dy, rows, first_row, last_row = _samples(y1, y2, row, g.pooled_h, g.height, g)
    left, dx, columns, first, last = _samples(x1, x2, cell % g.pooled_w, g.pooled_w, g.width, g)
    base, bin_at = image_of(rois, roi, g.columns) * g.height, cell * g.channels
    for i in range(first_row, last_row):
        for j in range(first, last):
            y, x = top + i * dy, left + j * dx
            if y < -1 or y > g.height or x < -1 or x > g.width:
                continue
            above, below, down = _neighbours(y, g.height)
            before, after, right = _neighbours(x, g.width)
            for corner in range(4):
                share = (down if corner & 2 else 1 - down) * (right if corner & 1 else 1 - right)
                if share == 0:
                    continue
                weight = type(scale)(share / rows / columns)
                line = (base + (below if corner & 2 else above)) * g.width
                pixel = (line + (after if corner & 1 else before)) * g.channels
                if backward:
                    for channel in range(start, stop):
                        image[pixel + channel] += weight * pooled[bin_at + channel]
                else:
                    for channel in range(start, stop):
                        pooled[bin_at + channel] += weight * image[pixel + channel]


def _align_bin(cell: int, x: Any, y: Any, rois: Any, scale: Any, g: _Geometry) -> None:
    _visit_bin(cell, 0, g.channels, x, y, rois, scale, g, False)


def _largest_in_bin(cell: int, x: Any, y: Any, rois: Any, scale: Any, g: _Geometry) -> None:
    roi, row = cell // (g.pooled_h * g.pooled_w), cell // g.pooled_w % g.pooled_h
    x1, y1, x2, y2 = corners(rois, roi, g.columns, scale)
    top, dy, rows, first_row, last_row = _samples(y1, y2, row, g.pooled_h, g.height, g)
    left, dx, columns, first, last = _samples(x1, x2, cell % g.pooled_w, g.pooled_w, g.width, g)
    base, bin_at = image_of(rois, roi, g.columns) * g.height, cell * g.channels
    bottom, right = top + (rows - 1) * dy, left + (columns - 1) * dx
    inside = top >= -1 and left >= -1 and bottom <= g.height and right <= g.width
    for channel in range(g.channels):  # a sample outside the image counts as 0
        y[bin_at + channel] = -math.inf if inside and rows and columns else 0
    for i in range(first_row, last_row):
        for j in range(first, last):
            if not (-1 <= top + i * dy <= g.height and -1 <= left + j * dx <= g.width):
                continue
            above, below, down = _neighbours(top + i * dy, g.height)
            before, after, across = _neighbours(left + j * dx, g.width)
            for corner in range(4):
                share = (down if corner & 2 else 1 - down) * (across if corner & 1 else 1 - across)
                line = (base + (below if corner & 2 else above)) * g.width
                pixel = (line + (after if corner & 1 else before)) * g.channels
                for channel in range(g.channels):
                    term = share * x[pixel + channel] if share else 0.0
                    if term > y[bin_at + channel] or term != term:
                        y[bin_at + channel] = term


def _align_gradient(block: int, dx: Any, dy: Any, rois: Any, scale: Any, g: _Geometry) -> None:
    """Regions overlap, so the work is shared out by channel."""
    start = block * _CHANNEL_BLOCK
    stop = start + _CHANNEL_BLOCK if start + _CHANNEL_BLOCK < g.channels else g.channels
    for cell in range(g.regions * g.pooled_h * g.pooled_w):
        _visit_bin(cell, start, stop, dx, dy, rois, scale, g, True)


class _Aligning(RegionPooling):
    sampling_ratio: int = -1
    aligned: bool = False
    order: Order = "NCHW"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sampling_ratio > _MOST_SAMPLES:
            raise NetError(f"sampling_ratio can be at most {_MOST_SAMPLES}")

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if self.order == "NHWC":
            return None
        moved = [transpose(graph, x, TO_NHWC) if x.ndim == 4 else x for x in inputs]
        twin = dataclasses.replace(self, order="NHWC")
        return [transpose(graph, graph.apply(twin, *moved), TO_NCHW)]

    def _prepare(self, emit: Emitter, x: Buffer, rois: Buffer, result: Buffer) -> tuple[Any, ...]:
        """Check the regions and clear the result. Returns the kernels' last arguments."""
        check_regions(emit, rois, x.shape[0], self.spatial_scale)
        emit.fill(result, 0)
        sizes = *x.shape[1:], *rois.shape, self.pooled_h, self.pooled_w
        geometry = _Geometry._make([*sizes, self.sampling_ratio, int(self.aligned)])
        return rois, x.dtype.type(self.spatial_scale), geometry

    def _sample_weights(self, low: float, high: float, parts: int, extent: int) -> np.ndarray:
        """For the reference: how much each sample of each bin takes of each pixel, on one side."""
        length = high - low if self.aligned else max(high - low, 1)
        count = self.sampling_ratio if self.sampling_ratio > 0 else math.ceil(length / parts)
        if count <= 0:
            return np.zeros((parts, 1, extent))
        at = low - 0.5 * self.aligned + (np.arange(parts * count) + 0.5) * length / (parts * count)
        hats = np.maximum(0, 1 - abs(np.clip(at, 0, extent - 1)[:, None] - np.arange(extent)))
        return (hats * ((at >= -1) & (at <= extent))[:, None]).reshape(parts, count, -1)

    def _bin_weights(self, low: float, high: float, parts: int, extent: int) -> np.ndarray:
        return self._sample_weights(low, high, parts, extent).mean(1)

    def _matrices(self, x: np.ndarray, rois: np.ndarray) -> Iterator[tuple[Any, ...]]:
        """For the reference: each region's image, row weights and column weights."""
        height, width = (x.shape[self.order.index(side)] for side in "HW")
        for image, box in zip(*split_regions(rois), strict=True):
            x1, y1, x2, y2 = (box * rois.dtype.type(self.spatial_scale)).tolist()
            rows = self._bin_weights(y1, y2, self.pooled_h, height)
            yield image, rows, self._bin_weights(x1, x2, self.pooled_w, width)

    def _blend(self, image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        axis = self.order.index("H") - 1
        return matrix_along(columns, matrix_along(rows, image, axis), axis + 1)


@register("RoIAlign")
class RoIAlign(_Aligning):
    """Cuts each region into `pooled_h` by `pooled_w` bins, and averages bilinear samples in each.

    Regions are first multiplied by `spatial_scale` and, if `aligned`, moved back half a pixel. A
    bin has `sampling_ratio` samples along each side, or by default about one a pixel.
    """

    signature = "X, rois -> Y"
    onnx_mode: ClassVar[str] = "avg"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [self._pooled_type(inputs[0], inputs[1], self.order)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x, rois), (y,) = inputs, outputs
        rest = self._prepare(emit, x, rois, y)
        emit.for_each(_align_bin, math.prod(y.shape[:3]), x, y, *rest, cost=80 + 2 * y.shape[3])

    def reference(self, *inputs: Any) -> Any:
        x, rois = inputs
        y = np.zeros(self._pooled_shape(x, rois, self.order), x.dtype)
        for roi, (image, rows, columns) in enumerate(self._matrices(x, rois)):
            y[roi] = self._blend(x[image], rows, columns)
        return y

    def gradient(self, back: Backward) -> None:
        back.add("RoIAlignGradient", [*back.x, back.dy()], [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        (x, rois), last = inputs, self.order == "NHWC"
        columns = onnx.type_of(rois).shape[1]
        boxes = onnx.node("Gather", rois, onnx.constant(range(columns - 4, columns), INT64), axis=1)
        first = onnx.node(
            "Cast", onnx.node("Gather", rois, onnx.constant(0, INT64), axis=1), to=INT64
        )
        y = onnx.node(
            "RoiAlign",
            onnx.node("Transpose", x, perm=list(TO_NCHW)) if last else x,
            boxes,
            first if columns == 5 else onnx.node("Sub", first, first),
            coordinate_transformation_mode="half_pixel" if self.aligned else "output_half_pixel",
            output_height=self.pooled_h,
            output_width=self.pooled_w,
            sampling_ratio=max(self.sampling_ratio, 0),
            spatial_scale=self.spatial_scale,
            mode=self.onnx_mode,
        )
        return [onnx.node("Transpose", y, perm=list(TO_NHWC)) if last else y]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, rois = cls._sample_inputs(rng)
        yield Sample(x, rois, pooled_h=2, pooled_w=3, spatial_scale=0.5)
        yield Sample(x[:1], rois[:, 1:], sampling_ratio=2, aligned=1, order="NHWC")
        yield Sample(x, rois[:0])
        yield Sample(x[:1], rois, error="roi 0 is of image 1")
        yield Sample(x, rois * np.array([1, 1, np.inf, 1, 1], "f4"), error="impossible corners")


@register("RoIAlignMax")
class RoIAlignMax(RoIAlign):
    """RoIAlign in ONNX's mode max: the largest of the four weighted terms of any sample in a bin."""

    onnx_mode = "max"
    gradient = Operator.gradient

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x, rois), (y,) = inputs, outputs
        rest, bins = self._prepare(emit, x, rois, y), math.prod(y.shape[:3])
        emit.for_each(_largest_in_bin, bins, x, y, *rest, cost=80 + 10 * y.shape[3])

    def _bin_weights(self, low: float, high: float, parts: int, extent: int) -> np.ndarray:
        return self._sample_weights(low, high, parts, extent)

    def _blend(self, image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        planes = image if self.order == "NCHW" else image.transpose(2, 0, 1)
        y = np.empty((len(planes), len(rows), len(columns)), image.dtype)
        for i, j in np.ndindex(y.shape[1:]):
            terms = []
            for weights in itertools.starmap(np.outer, itertools.product(rows[i], columns[j])):
                weighted = planes[:, weights > 0] * weights[weights > 0]
                terms.append(np.pad(weighted, [(0, 0), (0, 4 - weighted.shape[1])]))
            y[:, i, j] = np.max(terms, (0, 2))
        return y if self.order == "NCHW" else y.transpose(1, 2, 0)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, rois = cls._sample_inputs(rng)
        yield Sample(x, rois, pooled_h=2, pooled_w=3, spatial_scale=0.5)
        yield Sample(x, rois[:0])


@register("RoIAlignGradient")
class RoIAlignGradient(_Aligning):
    """Shares each bin's gradient among the pixels that it was sampled from."""

    signature = "X, rois, dY -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, rois, dy = inputs
        common_dtype(inputs)
        require_shape("dY", dy, self._pooled_type(x, rois, self.order).shape)
        return [x.like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (_, rois, dy), (dx,) = inputs, outputs
        rest, blocks = self._prepare(emit, dx, rois, dx), ceil_div(dx.shape[3], _CHANNEL_BLOCK)
        emit.for_each(_align_gradient, blocks, dx, dy, *rest, cost=1 + 5 * dy.size / blocks)

    def reference(self, *inputs: Any) -> Any:
        x, rois, dy = inputs
        dx = np.zeros_like(x)
        for roi, (image, rows, columns) in enumerate(self._matrices(x, rois)):
            dx[image] += self._blend(dy[roi], rows.T, columns.T)
        return dx

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, rois = cls._sample_inputs(rng)
        dy = rng.normal(size=(len(rois), x.shape[1], 2, 1)).astype(np.float32)
        yield Sample(x, rois, dy, pooled_h=2)
        yield Sample(x, rois[:0], dy[:0], pooled_h=2)
        yield Sample(x, rois, dy, error="dY must have shape")
