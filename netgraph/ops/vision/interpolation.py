"""Resampling along any axes. Each axis in turn is a gather and a weighted sum."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, maximum, minimum, round_even, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    FLOAT32,
    FLOATS,
    NUMBERS,
    Shape,
    TensorType,
    common_dtype,
    require,
    require_dtype,
    require_shape,
)
from netgraph.ops.exporting import ExportedAsIs, unless_empty
from netgraph.ops.extents import with_extent
from netgraph.ops.shaping.gathering import add_back, take
from netgraph.ops.small_inputs import along, int64, optional_integers, ordered_axes
from netgraph.ops.vision import resize_reference
from netgraph.ops.vision.resampling import matrix_along
from netgraph.primitives import broadcast, elementwise, reduce, reshape

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_LARGEST_SCALE = 2.0**60  # any extent times this is finite in float32
_SNAP = 1e-6
"""A coordinate this close to a half or a whole is taken to be on it, whatever float32 made of it."""


class _Axis(NamedTuple):
    position: int
    old: int
    new: int
    scale: float
    start: float
    end: float


class _Taps(NamedTuple):
    """`sources` and `weights` are [tap, output]. `outside` marks the outputs to extrapolate."""

    axis: int
    sources: np.ndarray
    weights: np.ndarray
    outside: np.ndarray


class _Resizing(Operator):
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ] = "half_pixel"
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = (
        "round_prefer_floor"
    )
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch"
    axes: tuple[int, ...] = ()
    antialias: bool = False
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    extrapolation_value: float = 0.0

    @property
    def _crops(self) -> bool:
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def _plan(self, shape: Shape, roi: Any, scales: Any, sizes: Any) -> list[_Axis]:
        axes = ordered_axes(self.axes or range(len(shape)), len(shape))
        old, count = [shape[axis] for axis in axes], len(axes)
        require(
            sorted((len(scales), len(sizes))) == [0, count],
            f"either scales or sizes must hold a number for each of {count} axes",
        )
        require(
            all(0 < scale < _LARGEST_SCALE for scale in scales) and min(sizes, default=0) >= 0,
            f"an axis cannot be resized to {scales or sizes}",
        )
        roi = roi if self._crops and roi else [0.0] * count + [1.0] * count
        require(len(roi) == 2 * count and all(map(math.isfinite, roi)), "roi must bound each axis")
        if scales:
            sizes = [int(np.float32(n) * np.float32(s)) for n, s in zip(old, scales, strict=True)]
        else:
            scales = [new / n if n else 1.0 for n, new in zip(old, sizes, strict=True)]
            if self.keep_aspect_ratio_policy != "stretch":
                choose = min if self.keep_aspect_ratio_policy == "not_larger" else max
                scales = [choose(scales)] * count
                sizes = [int(scales[0] * n + 0.5) for n in old]
        require(all(old) or not math.prod(sizes), "an empty axis cannot grow")
        return list(map(_Axis, axes, old, sizes, scales, roi[:count], roi[count:]))

    def _planned(self, inputs: Sequence[TensorType]) -> list[_Axis]:
        x, roi, scales, sizes = inputs
        roi_values = roi.values().ravel().tolist() if self._crops else []
        scale_values = scales.values().ravel().tolist() if scales.size else []
        return self._plan(x.shape, roi_values, scale_values, optional_integers("sizes", sizes))

    def _coordinates(self, axis: _Axis) -> np.ndarray:
        """Where each output lies on the input's axis."""
        mode, at, last = self.coordinate_transformation_mode, np.arange(axis.new), axis.old - 1
        if mode == "asymmetric":
            return at / axis.scale
        if mode == "tf_half_pixel_for_nn":
            return (at + 0.5) / axis.scale
        if mode == "align_corners":
            return at * (last / (axis.new - 1) if axis.new > 1 else 0.0)
        if mode == "tf_crop_and_resize":
            fraction = at / (axis.new - 1) if axis.new > 1 else at + 0.5
            return (axis.start + fraction * (axis.end - axis.start)) * last
        if mode == "pytorch_half_pixel" and axis.new == 1:
            return np.zeros(1)
        shift = (
            axis.old / 2 * (1 - axis.new / (axis.scale * axis.old)) if "symmetric" in mode else 0
        )
        return shift + (at + 0.5) / axis.scale - 0.5

    def _weight(self, distance: np.ndarray) -> np.ndarray:
        if self.mode == "linear":
            return np.maximum(1 - distance, 0)
        a, d = self.cubic_coeff_a, distance
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        return np.select([d < 1, d < 2], [near, far])

    def _taps(self, plan: Sequence[_Axis]) -> Iterator[_Taps]:
        """For the axes that change, those that shrink most first."""
        for axis in sorted(plan, key=lambda axis: axis.scale):
            if (axis.old, 1, 0, 1) == (axis.new, axis.scale, axis.start, axis.end):
                continue
            at = self._coordinates(axis)
            halves = np.round(2 * at) / 2
            at = np.where(abs(at - halves) < _SNAP, halves, at)
            if self.mode == "nearest":
                sources, weights = _ROUNDINGS[self.nearest_mode](at)[None], np.ones((1, axis.new))
            else:
                stretch = min(axis.scale, 1) if self.antialias else 1
                reach = math.ceil((1 if self.mode == "linear" else 2) / stretch)
                sources = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
                weights = self._weight(abs(sources - at) * stretch)
                if self.exclude_outside:
                    weights[(sources < 0) | (sources >= axis.old)] = 0
                totals = weights.sum(0)
                weights /= np.where(totals == 0, 1, totals)
            outside = ((at < 0) | (at > axis.old - 1)) & self._crops
            yield _Taps(axis.position, sources.clip(0, axis.old - 1).astype(int), weights, outside)

    def _shape(self, shape: Shape, plan: Sequence[_Axis]) -> list[int]:
        sizes = {axis.position: axis.new for axis in plan}
        return [sizes.get(axis, n) for axis, n in enumerate(shape)]


@register("Resize")
class Resize(_Resizing, ExportedAsIs):
    """Y = X resampled on `axes`, by default all of them, either by `scales` or to `sizes`

    The arguments are ONNX's. `roi` counts only in the mode tf_crop_and_resize.
    """

    signature = "X, roi, scales, sizes -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        if self.mode != "nearest" or self._crops:
            require_dtype("X", inputs[0], NUMBERS)
        return [inputs[0].like(self._shape(inputs[0].shape, self._planned(inputs)))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, plan = inputs[0], self._planned(inputs)
        dtype, shape = x.dtype, self._shape(x.shape, plan)
        if not math.prod(shape):
            return [graph.constant(np.empty(shape, dtype))]
        if self.mode != "nearest" and dtype not in FLOATS:
            x = elementwise(graph, lambda v: cast(v, FLOAT32), x)
        all_taps = list(self._taps(plan))
        for taps in all_taps:
            x = self._resampled(graph, x, taps)
        for taps in all_taps:
            if taps.outside.any():
                outside = graph.constant(along(taps.outside, taps.axis, x.ndim))
                x = elementwise(
                    graph, lambda o, v: where(o, self.extrapolation_value, v), outside, x
                )
        if x.dtype != dtype:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            x = elementwise(
                graph, lambda v: cast(minimum(maximum(round_even(v), low), high), dtype), x
            )
        return [x]

    def _resampled(self, graph: Graph, x: Value, taps: _Taps) -> Value:
        axis = taps.axis
        if self.mode == "nearest":
            return take(graph, x, graph.constant(taps.sources[0]), axis)
        picked = take(graph, x, graph.constant(taps.sources), axis)
        weights = graph.constant(along(taps.weights, axis, picked.ndim), x.dtype)
        # An infinity that has no weight must not become a NaN.
        total = reduce(
            graph, "sum", [axis], picked, weights, of=lambda v, w: where(w == 0, 0, v * w)
        )
        return reshape(graph, total, with_extent(total.shape, axis))

    def reference(self, x: np.ndarray, *operands: np.ndarray) -> Any:
        y, lines = x, resize_reference.lines(self, x.shape, *operands)
        if x.dtype.kind != "f" and self.mode != "nearest":
            y = x.astype(np.float64)
        for axis, (matrix, _) in lines.items():
            y = matrix_along(matrix.astype(y.dtype), y, axis)
        for axis, (_, outside) in lines.items():
            np.moveaxis(y, axis, 0)[outside] = self.extrapolation_value
        if y.dtype != x.dtype:
            y = np.rint(y).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        return y.astype(x.dtype)

    def gradient(self, back: Backward) -> None:
        back.add("ResizeGradient", [back.dy(), *back.x], [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if self.coordinate_transformation_mode == "tf_half_pixel_for_nn":
            raise NetError(
                "it has no ONNX mapping with tf_half_pixel_for_nn, which opset 13 dropped"
            )
        return super().to_onnx(onnx, inputs)

    def exported_inputs(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [inputs[0], *unless_empty(onnx, inputs[1:])]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, none = rng.random((1, 2, 4, 5), np.float32), np.zeros(0, np.float32)
        scales = np.array([1, 1, 2, 0.6], np.float32)
        yield Sample(x, none, scales, int64())
        yield Sample(x, none, none, int64(7, 3), axes=[2, 3], mode="linear", antialias=True)
        yield Sample(
            x,
            np.array([0.2, 0.3, 1.3, 0.9], np.float32),
            none,
            int64(3, 3),
            axes=[2, 3],
            mode="cubic",
            coordinate_transformation_mode="tf_crop_and_resize",
            extrapolation_value=9.0,
        )
        yield Sample(x[:0], none, scales, int64())
        yield Sample(x, none, scales * 1e38, int64(), error="cannot be resized")
        yield Sample(x, none, none, int64(), error="either scales or sizes")


@register("ResizeGradient")
class ResizeGradient(_Resizing):
    """Shares each output's gradient among the inputs that it was interpolated from."""

    signature = "dY, X, roi, scales, sizes -> dX"
    shape_only = (1,)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dy, x = inputs[:2]
        require_shape("dY", dy, self._shape(x.shape, self._planned(inputs[1:])))
        return [x.like(dtype=common_dtype([dy]))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        dy, x = inputs[:2]
        if not dy.size:
            return [broadcast(graph, graph.constant(0, dy.dtype), x.shape)]
        for axis, sources, weights, outside in self._taps(self._planned(inputs[1:])):
            spaced = reshape(graph, dy, with_extent(dy.shape, axis, 1, dy.shape[axis]))
            shares = graph.constant(along(weights * ~outside, axis, spaced.ndim), dy.dtype)
            terms = elementwise(graph, lambda v, w: where(w == 0, 0, v * w), spaced, shares)
            dy = add_back(graph, terms, graph.constant(sources), axis, x.shape[axis])
        return [dy]

    def reference(self, dy: np.ndarray, x: np.ndarray, *operands: np.ndarray) -> Any:
        for axis, (matrix, outside) in resize_reference.lines(self, x.shape, *operands).items():
            dy = matrix_along(matrix.T * ~outside, dy, axis)
        return dy

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, none = rng.random((2, 4), np.float32), np.zeros(0, np.float32)
        yield Sample(rng.random((2, 7), np.float32), x, none, none, int64(2, 7), mode="linear")
        yield Sample(x[:0], x[:0], none, none, int64(0, 4))
        yield Sample(x, x, none, none, int64(2, 7), error="dY must have shape")
