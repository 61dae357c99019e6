"""Ops that read an image at positions which are themselves data."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, floor, maximum, minimum, round_even, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INT64, TensorType, common_dtype, require, require_shape
from netgraph.ops.exporting import ExportedAsIs, unless_empty
from netgraph.ops.sample_tensors import draws, floats
from netgraph.ops.shaping.gathering import take
from netgraph.ops.vision.resampling import matrix_along
from netgraph.ops.windows import Windowed
from netgraph.primitives import elementwise, iota, reduce, reshape, transpose
from netgraph.primitives.product import matmul
from netgraph.primitives.taking import Take

_Mode = Literal["linear", "nearest", "cubic"]
_Padding = Literal["zeros", "border", "reflection"]
_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_FARTHEST = 2.0**30  # so that a position can be made an integer


class _Sampler(NamedTuple):
    mode: _Mode = "linear"
    padding: _Padding = "zeros"
    align_corners: bool = False

    def _tap(self, pixels: Any, weights: Any, position: Any, tap: Any, extent: Any) -> Any:
        """Carries the flat positions and the weights of the earlier axes through one more."""
        near = where(position == position, minimum(maximum(position, -_FARTHEST), _FARTHEST), 0)
        base = round_even(near) if self.mode == "nearest" else floor(near)
        tap = tap - int(self.mode == "cubic")
        at, d = cast(base, INT64) + tap, abs(near - base - cast(tap, near.dtype))
        weight = 1 - d if self.mode == "linear" else 1
        if self.mode == "cubic":
            weight = where(
                d < 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) * (d - 2)
            )
        if self.padding == "zeros":
            weight = cast((at >= 0) & (at < extent), near.dtype) * weight
        elif self.padding == "reflection":
            period = maximum(2 * (extent - int(self.align_corners)), 1)
            at = (at % period + period) % period
            at = minimum(at, period - at - int(not self.align_corners))
        pixels = pixels * extent + minimum(maximum(at, 0), extent - 1)
        return pixels, where(position == position, weights * weight, position)

    def read(self, graph: Graph, x: Value, positions: Sequence[Value]) -> Value:
        """X[n, c, ...] at a position [n, p] on each spatial axis, in pixels, as [n, p, c]."""
        (batch, channels, *size), points = x.shape, positions[0].shape[1]
        pixels, weights = graph.constant(0, INT64), graph.constant(1, x.dtype)
        for axis, (position, extent) in enumerate(zip(positions, size, strict=True)):
            spread = reshape(graph, position, (batch, *[1] * len(size), points))
            taps = iota(graph, _TAPS[self.mode], len(size) - axis), graph.constant(extent, INT64)
            pixels, weights = elementwise(graph, self._tap, pixels, weights, spread, *taps)
        count = _TAPS[self.mode] ** len(size)
        image = transpose(graph, reshape(graph, x, (batch, channels, math.prod(size))), (0, 2, 1))
        values = graph.apply(Take(), image, reshape(graph, pixels, (batch, count * points)))
        terms = (
            reshape(graph, values, (batch, count, points, channels)),
            reshape(graph, weights, (batch, count, points, 1)),
        )
        total = reduce(graph, "sum", [1], *terms, of=lambda v, w: where(w == 0, 0, v * w))
        return reshape(graph, total, (batch, points, channels))

    def reference(self, image: np.ndarray, position: Sequence[float]) -> Any:
        """All channels of one image at one position, by padding the image out to there."""
        if not position:
            return image
        (x, *rest), extent = position, image.shape[1]
        if math.isnan(x):
            return np.full(len(image), x)
        if self.padding == "reflection":
            x = np.clip(x, -_FARTHEST, _FARTHEST) % max(2 * (extent - self.align_corners), 1)
        else:
            x = np.clip(x, -4, extent + 4)
        margin = int(abs(x)) + 4
        mirror = "reflect" if self.align_corners else "symmetric"
        mode: Any = {"zeros": "constant", "border": "edge", "reflection": mirror}[self.padding]
        padded = np.pad(image, [(0, 0), (margin, margin), *[(0, 0)] * len(rest)], mode)
        d = abs(np.arange(padded.shape[1]) - margin - (round(x) if self.mode == "nearest" else x))
        weights = np.maximum(1 - d, 0)
        if self.mode == "cubic":
            pieces = [np.polyval(each, d) for each in ([1.25, -2.25, 0, 1], [-0.75, 3.75, -6, 3])]
            weights = np.select([d <= 1, d < 2], pieces)
        return self.reference(matrix_along(weights[None], padded, 1)[:, 0], rest)


@register("GridSample")
class GridSample(ExportedAsIs):
    """Y[n, c, p] = X[n, c] interpolated at grid[n, p], as in PyTorch's `grid_sample`

    A position lists the last axis first, from -1 at one side of the image to 1 at the other.
    """

    mode: _Mode = "linear"
    padding_mode: _Padding = "zeros"
    align_corners: bool = False
    signature = "X, grid -> Y"

    @property
    def _sampler(self) -> _Sampler:
        return _Sampler(self.mode, self.padding_mode, self.align_corners)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, grid = inputs
        require(x.ndim == grid.ndim >= 3, "X and the grid must have one rank, of at least 3")
        require_shape("the grid", grid, (x.shape[0], *grid.shape[1:-1], x.ndim - 2))
        require(all(x.shape[2:]), "X has an empty spatial axis")
        return [TensorType(x.shape[:2] + grid.shape[1:-1], common_dtype(inputs))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def in_pixels(at: Any, extent: Any) -> Any:
            n = cast(extent, at.dtype)
            return (at + 1) * 0.5 * (n - 1) if self.align_corners else ((at + 1) * n - 1) * 0.5

        (x, grid), shape = inputs, self.infer(inputs)[0].shape
        points = reshape(graph, grid, (shape[0], math.prod(shape[2:]), x.ndim - 2))
        positions = [
            elementwise(
                graph,
                in_pixels,
                take(graph, points, graph.constant(x.ndim - 1 - axis, INT64), 2),
                graph.constant(x.shape[axis], INT64),
            )
            for axis in range(2, x.ndim)
        ]
        y = self._sampler.read(graph, x, positions)
        return [reshape(graph, transpose(graph, y, (0, 2, 1)), shape)]

    def reference(self, x: Any, grid: Any) -> Any:
        y, size = np.empty((*grid.shape[:-1], x.shape[1]), x.dtype), np.array(x.shape[2:], x.dtype)
        unit = (grid[..., ::-1] + 1) / 2
        positions = unit * (size - 1) if self.align_corners else unit * size - 0.5
        for at in np.ndindex(grid.shape[:-1]):
            y[at] = self._sampler.reference(x[at[0]], positions[at].tolist())
        return np.moveaxis(y, -1, 1)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, grid = floats(rng, 2, 3, 4, 5), floats(rng, 2, 3, 2, 2, within=(-1.6, 1.6))
        yield Sample(x, grid)
        yield Sample(x, grid, mode="cubic", padding_mode="reflection", align_corners=1)
        yield Sample(x[:0], grid[:0])
        yield Sample(x, grid[:1], error="grid must have shape")


@register("DeformConv")
class DeformConv(Windowed):
    """Conv, where each tap reads X at an `offset` from its place, and is multiplied by `mask`

    The channels of `offset` are [offset_group, taps, spatial axes], and those of `mask` are
    [offset_group, taps]. X is interpolated linearly, and is 0 outside.
    """

    group: int = 1
    offset_group: int = 1
    order: Literal["NCHW"] = "NCHW"
    signature = "X, W, offset, mask -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x, w, offset, mask), (batch, size, channels) = inputs, self.parts(inputs[0])
        require(w.ndim == x.ndim, "W must have X's rank")
        groups = (
            self.group > 0 and channels == w.shape[1] * self.group and not w.shape[0] % self.group
        )
        require(groups, f"W does not fit {channels} channels in {self.group} groups")
        divides = self.offset_group > 0 and not channels % self.offset_group
        require(divides, "offset_group must divide the channels")
        require(self.per_axis("kernel", w.shape[2:]) == w.shape[2:], "the kernel must be W's")
        window = self.window(size, w.shape[2:])
        taps = self.offset_group * window.taps
        require_shape("offset", offset, (batch, taps * len(size), *window.output))
        if mask.size:
            require_shape("mask", mask, (batch, taps, *window.output))
        dtype = common_dtype(inputs[: 4 if mask.size else 3])
        return [TensorType((batch, w.shape[0], *window.output), dtype)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (x, w, offset, mask), (batch, size, channels) = inputs, self.parts(inputs[0])
        window, rank, images = self.window(size, w.shape[2:]), len(size), batch * self.offset_group
        points = window.taps * math.prod(window.output)
        shifts = reshape(graph, offset, (images, *window.kernel, rank, *window.output))
        positions = []
        for axis, (kernel, stride, dilation, before, count) in enumerate(zip(*window, strict=True)):
            position = elementwise(
                graph,
                lambda shift, k, d, o, s, before: shift + cast(k * d + o * s - before, shift.dtype),
                take(graph, shifts, graph.constant(axis, INT64), 1 + rank),
                iota(graph, kernel, 2 * rank - 1 - axis),
                graph.constant(dilation, INT64),
                iota(graph, count, rank - 1 - axis),
                *(graph.constant(n, INT64) for n in (stride, before)),
            )
            positions.append(reshape(graph, position, (images, points)))
        planes = reshape(graph, x, (images, channels // self.offset_group, *size))
        read = _Sampler().read(graph, planes, positions)
        if mask.size:
            read = elementwise(graph, operator.mul, read, reshape(graph, mask, (images, points, 1)))
        terms = math.prod(w.shape[1:])
        shape = (batch, self.group, terms, math.prod(window.output))
        columns = reshape(graph, transpose(graph, read, (0, 2, 1)), shape)
        y = matmul(graph, reshape(graph, w, (self.group, w.shape[0] // self.group, terms)), columns)
        return [reshape(graph, y, self.infer(inputs)[0].shape)]

    def reference(self, x: Any, w: Any, offset: Any, mask: Any) -> Any:
        window, rank = self.window(x.shape[2:], w.shape[2:]), x.ndim - 2
        y = np.zeros((len(x), len(w), *window.output), x.dtype)
        for n, *output in np.ndindex(len(x), *window.output):
            shifts = offset[n, :, *output].reshape(self.offset_group, window.taps, rank)
            gains = (
                mask[n, :, *output].reshape(shifts.shape[:2])
                if mask.size
                else np.ones(shifts.shape[:2])
            )
            for at, tap in enumerate(np.ndindex(window.kernel)):
                place = np.multiply(output, window.strides) + np.multiply(tap, window.dilations)
                parts = zip(
                    np.split(x[n], self.offset_group), shifts[:, at], gains[:, at], strict=True
                )
                read = [
                    g * _Sampler().reference(p, list(place - window.before + s))
                    for p, s, g in parts
                ]
                pairs = zip(
                    np.split(w[..., *tap], self.group),
                    np.split(np.concatenate(read), self.group),
                    strict=True,
                )
                y[n, :, *output] += np.concatenate([a @ b for a, b in pairs])
        return y

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        size, kernel = (onnx.type_of(each).shape[2:] for each in inputs[:2])
        attributes = self.onnx_attributes(size, self.window(size, kernel))
        attributes |= {"group": self.group, "offset_group": self.offset_group}
        return [
            onnx.node("DeformConv", *inputs[:3], "", *unless_empty(onnx, inputs[3:]), **attributes)
        ]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, w, offset, mask = draws(rng, (2, 4, 4, 3), (6, 2, 2, 2), (2, 16, 3, 2), (2, 8, 3, 2))
        yield Sample(x, w, offset, mask, group=2, offset_group=2, stride=2, pad=1)
        yield Sample(x[:0], w, offset[:0, :8], mask[:0], group=2)
        yield Sample(x, w, offset, mask, group=2, error="offset must have shape")
