"""RoIPool, the max pooling that RoIAlign replaced."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from netgraph.errors import GradientError, InputError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INT32, INT64, TensorType, common_dtype, require_dtype, require_shape
from netgraph.kernels.jit import inline
from netgraph.ops.detection.regions import (
    RegionPooling,
    check_image_indices,
    check_regions,
    corners,
    image_of,
    split_regions,
)


class _Geometry(NamedTuple):
    channels: int
    height: int
    width: int
    regions: int
    columns: int
    pooled_h: int
    pooled_w: int


@inline
def _rounded(value: Any) -> int:
    """Halves go away from zero."""
    return int(value + 0.5) if value >= 0 else -int(0.5 - value)


@inline
def _clamped(value: int, extent: int) -> int:
    return 0 if value < 0 else extent if value > extent else value


@inline
def _bin_span(low: Any, high: Any, part: int, parts: int, extent: int) -> tuple[int, int]:
    """In float32 whatever the input is, since Caffe2's rounding decides where a bin ends."""
    first, last = _rounded(low), _rounded(high)
    size = np.float32(last - first + 1 if last > first else 1) / np.float32(parts)
    start, stop = math.floor(np.float32(part) * size), math.ceil(np.float32(part + 1) * size)
    return _clamped(first + int(start), extent), _clamped(first + int(stop), extent)


def _pool_plane(plane: int, x: Any, y: Any, argmax: Any, rois: Any, scale: Any, g: Any) -> None:
    roi = plane // g.channels
    x1, y1, x2, y2 = corners(rois, roi, g.columns, scale)
    source = (image_of(rois, roi, g.columns) * g.channels + plane % g.channels) * g.height * g.width
    for i in range(g.pooled_h):
        top, bottom = _bin_span(y1, y2, i, g.pooled_h, g.height)
        for j in range(g.pooled_w):
            left, right = _bin_span(x1, x2, j, g.pooled_w, g.width)
            best, most = -1, type(scale)(0)
            for row in range(top, bottom):
                for at in range(row * g.width + left, row * g.width + right):
                    value = x[source + at]
                    if best < 0 or value > most or value != value:
                        best, most = at, value
            target = (plane * g.pooled_h + i) * g.pooled_w + j
            argmax[target], y[target] = best, most


def _unpool_channel(channel: int, dx: Any, dy: Any, argmax: Any, rois: Any, g: Any) -> None:
    bins = g.pooled_h * g.pooled_w
    for roi in range(g.regions):
        target = (image_of(rois, roi, g.columns) * g.channels + channel) * g.height * g.width
        source = (roi * g.channels + channel) * bins
        for at in range(source, source + bins):
            if argmax[at] >= 0:
                dx[target + argmax[at]] += dy[at]


def _reference_bins(low: Any, high: Any, parts: int) -> list[slice]:
    first, last = (int(np.copysign(np.floor(abs(float(end)) + 0.5), end)) for end in (low, high))
    step = np.float32(max(last - first + 1, 1)) / np.float32(parts)
    edges = np.arange(parts + 1, dtype=np.float32) * step
    starts, stops = ((first + e.astype(int)).clip(0) for e in (np.floor(edges), np.ceil(edges)))
    return list(map(slice, starts, stops[1:]))


class _Pooling(RegionPooling):
    order: Literal["NCHW"] = "NCHW"
    ignored_args = ("is_test", "sampling_ratio")

    def _geometry(self, x: Buffer, rois: Buffer) -> _Geometry:
        return _Geometry._make([*x.shape[1:], *rois.shape, self.pooled_h, self.pooled_w])


@register("RoIPool")
class RoIPool(_Pooling):
    """Cuts each region, rounded to whole pixels, into bins, and takes the maximum of each.

    `argmax` is where that is in its image plane. An empty bin gives 0, and -1 there.
    """

    signature = "X, rois -> Y, argmax?"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        y = self._pooled_type(inputs[0], inputs[1], self.order)
        return [y, y.like(dtype=INT32)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x, rois), y = inputs, outputs[0]
        argmax = outputs[1] if outputs[1:] else emit.temporary(y.shape, INT32)
        check_regions(emit, rois, x.shape[0], self.spatial_scale)
        rest = rois, x.dtype.type(self.spatial_scale), self._geometry(x, rois)
        cost = 20 * self.pooled_h * self.pooled_w
        emit.for_each(_pool_plane, y.shape[0] * y.shape[1], x, y, argmax, *rest, cost=cost)

    def reference(self, *inputs: Any) -> Any:
        x, rois = inputs
        shape = self._pooled_shape(x, rois, self.order)
        y, argmax = np.zeros(shape, x.dtype), np.full(shape, -1, INT32)
        places = np.arange(x.shape[2] * x.shape[3]).reshape(x.shape[2:])
        for roi, (image, box) in enumerate(zip(*split_regions(rois), strict=True)):
            x1, y1, x2, y2 = box * x.dtype.type(self.spatial_scale)
            for i, j in np.ndindex(shape[2:]):
                rows = _reference_bins(y1, y2, self.pooled_h)[i]
                inside = places[rows, _reference_bins(x1, x2, self.pooled_w)[j]].ravel()
                if inside.size:
                    values = x[image].reshape(x.shape[1], places.size)[:, inside]
                    y[roi, :, i, j], argmax[roi, :, i, j] = values.max(1), inside[values.argmax(1)]
        return y, argmax

    def gradient(self, back: Backward) -> None:
        if len(back.y) < 2:
            raise GradientError("its gradient needs the second output, argmax")
        back.add("RoIPoolGradient", [*back.x, back.y[1], back.dy()], [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x, rois = inputs
        if onnx.type_of(rois).shape[1] == 4:
            rois = onnx.node("Pad", rois, onnx.constant([0, 1, 0, 0], INT64))
        bins = [self.pooled_h, self.pooled_w]
        return [
            onnx.node("MaxRoiPool", x, rois, pooled_shape=bins, spatial_scale=self.spatial_scale)
        ]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, rois = cls._sample_inputs(rng)
        yield Sample(x, rois, pooled_h=2, pooled_w=3, outputs=2)
        yield Sample(x, rois[:0], outputs=2)
        yield Sample(x[:1], rois, error="roi 0 is of image 1")


@register("RoIPoolGradient")
class RoIPoolGradient(_Pooling):
    """Adds each bin's gradient to the pixel that was its maximum."""

    signature = "X, rois, argmax, dY -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, rois, argmax, dy = inputs
        common_dtype([x, dy])
        require_dtype("argmax", argmax, [INT32])
        require_shape("dY", dy, self._pooled_type(x, rois, self.order).shape)
        require_shape("argmax", argmax, dy.shape)
        return [x.like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x, rois, argmax, dy), (dx,) = inputs, outputs
        pixels = min(x.shape[2] * x.shape[3], np.iinfo(INT32).max)

        def explain(context: Context, places: np.ndarray) -> None:
            raise InputError(f"argmax holds {places.max()}, but a plane has {pixels} pixels")

        check_image_indices(emit, rois, x.shape[0])
        emit.check(lambda place: place < pixels, [argmax], explain)
        emit.fill(dx, 0)
        arguments = dx, dy, argmax, rois, self._geometry(x, rois)
        emit.for_each(_unpool_channel, x.shape[1], *arguments, cost=1 + 2 * dy.size / x.shape[1])

    def reference(self, *inputs: Any) -> Any:
        x, rois, argmax, dy = inputs
        dx, chosen = np.zeros_like(x), np.nonzero(argmax >= 0)
        rows, columns = np.divmod(argmax[chosen], x.shape[3])
        np.add.at(dx, (split_regions(rois)[0][chosen[0]], chosen[1], rows, columns), dy[chosen])
        return dx

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, rois = cls._sample_inputs(rng)
        argmax = rng.integers(-1, 4, (3, 3, 1, 1), INT32)
        dy = rng.normal(size=argmax.shape).astype(np.float32)
        yield Sample(x, rois, argmax, dy)
        yield Sample(x, rois[:0], argmax[:0], dy[:0])
        yield Sample(x, rois, argmax + 30, dy, error="a plane has 30 pixels")
