"""Resampling along any axes. Each axis in turn is a gather and a weighted sum."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, ceil, floor, maximum, minimum, round_even, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.sizes import estimate, known_equal
from netgraph.ir.types import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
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
from netgraph.ops.small_inputs import int64, optional_integers, ordered_axes
from netgraph.ops.vision import resize_reference
from netgraph.ops.vision.resampling import matrix_along, pick_pixels, scaled
from netgraph.primitives import broadcast, elementwise, iota, reduce, reshape

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda x: ceil(x - 0.5),
    "round_prefer_ceil": lambda x: floor(x + 0.5),
    "floor": floor,
    "ceil": ceil,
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

    @property
    def stays(self) -> bool:
        return known_equal(self.scale, 1) and (self.new, self.start, self.end) == (self.old, 0, 1)


class _Taps(NamedTuple):
    """What an axis's outputs are made from. All but `sources` broadcast from that axis on."""

    axis: int
    sources: Value
    """[tap, output], or [output] in the mode nearest, which has no weights."""
    weights: Value | None
    outside: Value | None
    """Marks the outputs to extrapolate, in the mode that crops."""


def _weighted(value: Any, weight: Any) -> Any:
    """An infinity that has no weight must not become a NaN."""
    return where(weight == 0, 0, value * weight)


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
            all(0 < scale < _LARGEST_SCALE for scale in scales) and all(n >= 0 for n in sizes),
            f"an axis cannot be resized to {scales or sizes}",
        )
        roi = roi if self._crops and roi else [0.0] * count + [1.0] * count
        require(len(roi) == 2 * count and all(map(math.isfinite, roi)), "roi must bound each axis")
        if scales:
            sizes = list(map(scaled, old, scales))
        else:
            scales = [1.0 if n in (0, new) else new / n for n, new in zip(old, sizes, strict=True)]
            if self.keep_aspect_ratio_policy != "stretch":
                choose = min if self.keep_aspect_ratio_policy == "not_larger" else max
                scales = [float(choose(scales))] * count
                sizes = [int(scales[0] * n + 0.5) for n in old]
        require(all(old) or not math.prod(sizes), "an empty axis cannot grow")
        return list(map(_Axis, axes, old, sizes, scales, roi[:count], roi[count:]))

    def _planned(self, inputs: Sequence[TensorType]) -> list[_Axis]:
        x, roi, scales, sizes = inputs
        roi_values = roi.values().ravel().tolist() if self._crops else []
        scale_values = scales.values().ravel().tolist() if scales.size else []
        return self._plan(x.shape, roi_values, scale_values, optional_integers("sizes", sizes))

    def _line(self, axis: _Axis) -> tuple[float, float]:
        """Where the first output lies on the input's axis, and how far apart the outputs are."""
        mode, step, last = self.coordinate_transformation_mode, 1 / axis.scale, axis.old - 1
        if mode == "asymmetric":
            return 0.0, step
        if mode == "tf_half_pixel_for_nn":
            return step / 2, step
        if mode in ("align_corners", "tf_crop_and_resize"):
            if axis.new == 1:
                return (axis.start + axis.end) / 2 * last if self._crops else 0.0, 0.0
            return axis.start * last, (axis.end - axis.start) * last / (axis.new - 1)
        if mode == "pytorch_half_pixel" and axis.new == 1:
            return 0.0, 0.0
        shift = (axis.old - axis.new * step) / 2 if mode == "half_pixel_symmetric" else 0.0
        return shift + step / 2 - 0.5, step

    def _coordinates(self, graph: Graph, axis: _Axis, trailing_axes: int) -> Value:
        def coordinate(output: Any, first: Any, step: Any) -> Any:
            at = first + cast(output, FLOAT64) * step
            half = round_even(2 * at) / 2
            return where(abs(at - half) < _SNAP, half, at)

        line = (graph.constant(each, FLOAT64) for each in self._line(axis))
        return elementwise(graph, coordinate, iota(graph, axis.new, trailing_axes), *line)

    def _weight(self, d: Any) -> Any:
        if self.mode == "linear":
            return maximum(1 - d, 0)
        a = self.cubic_coeff_a
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        return where(d < 1, near, where(d < 2, far, 0))

    def _taps_of(self, graph: Graph, axis: _Axis, rank: int, dtype: np.dtype) -> _Taps:
        """Formulas of the extents, and no tables, so that one program serves many shapes."""

        def inside(source: Any) -> Any:
            return cast(where(source > 0, minimum(source, last), 0), INT64)

        def is_outside(at: Any) -> Any:
            return (at < 0) | (at > last)

        def tap(at: Any, number: Any) -> Any:
            source = floor(at) + cast(number, FLOAT64) + (1 - reach)
            weight = self._weight(abs(source - at) * stretch)
            if self.exclude_outside:
                weight = where(is_outside(source), 0, weight)
            return inside(source), weight

        last, trailing_axes = axis.old - 1, rank - 1 - axis.position
        at = self._coordinates(graph, axis, trailing_axes)
        outside = elementwise(graph, is_outside, at) if self._crops else None
        if self.mode == "nearest":
            sources = elementwise(graph, lambda x: inside(_ROUNDINGS[self.nearest_mode](x)), at)
            return _Taps(axis.position, reshape(graph, sources, [axis.new]), None, outside)
        stretch = min(float(axis.scale), 1) if self.antialias else 1
        reach = math.ceil((1 if self.mode == "linear" else 2) / stretch)
        sources, raw = elementwise(graph, tap, at, iota(graph, 2 * reach, 1 + trailing_axes))
        totals = reduce(graph, "sum", [0], raw)
        weights = elementwise(graph, lambda w, t: cast(w / where(t == 0, 1, t), dtype), raw, totals)
        return _Taps(axis.position, reshape(graph, sources, sources.shape[:2]), weights, outside)

    def _taps(self, graph: Graph, plan: Sequence[_Axis], like: Value) -> list[_Taps]:
        """For the axes that change, those that shrink most first."""
        changing = [axis for axis in plan if not axis.stays]
        changing.sort(key=lambda axis: estimate(axis.scale))
        return [self._taps_of(graph, axis, like.ndim, like.dtype) for axis in changing]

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
            return [broadcast(graph, graph.constant(0, dtype), shape)]
        if self.mode != "nearest" and dtype not in FLOATS:
            x = elementwise(graph, lambda v: cast(v, FLOAT32), x)
        all_taps = self._taps(graph, plan, x)
        x = self._resampled(graph, x, all_taps)
        for outside in (taps.outside for taps in all_taps if taps.outside):
            x = elementwise(graph, lambda o, v: where(o, self.extrapolation_value, v), outside, x)
        if x.dtype != dtype:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            x = elementwise(
                graph, lambda v: cast(minimum(maximum(round_even(v), low), high), dtype), x
            )
        return [x]

    def _resampled(self, graph: Graph, x: Value, all_taps: Sequence[_Taps]) -> Value:
        if self.mode == "nearest" and len(all_taps) == 2 and x.dtype in NUMBERS:
            rows, columns = sorted(all_taps, key=lambda taps: taps.axis)
            if columns.axis == rows.axis + 1:  # one pass, in the layout of the layers around it
                return pick_pixels(graph, x, rows.axis, rows.sources, columns.sources)
        for axis, sources, weights, _ in all_taps:
            x = take(graph, x, sources, axis)
            if weights:
                total = reduce(graph, "sum", [axis], x, weights, of=_weighted)
                x = reshape(graph, total, with_extent(total.shape, axis))
        return x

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
        for axis, sources, weights, outside in self._taps(graph, self._planned(inputs[1:]), dy):
            if outside:
                dy = elementwise(graph, lambda o, v: where(o, 0, v), outside, dy)
            if weights:
                spaced = reshape(graph, dy, with_extent(dy.shape, axis, 1, dy.shape[axis]))
                dy = elementwise(graph, _weighted, spaced, weights)
            dy = add_back(graph, dy, sources, axis, x.shape[axis])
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
