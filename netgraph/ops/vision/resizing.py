"""Resizing images by a scale for each side."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, minimum
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    FLOAT32,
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
from netgraph.ops.images import Order, height_axis, with_size
from netgraph.ops.small_inputs import contents
from netgraph.ops.vision.resampling import Blend, Taps, adjoint, matrix_along, pick_pixels, scaled
from netgraph.primitives import elementwise, iota


class _Resize(Operator):
    height_scale: float = 1.0
    width_scale: float = 1.0
    order: Order = "NCHW"

    signature = "X, scales? -> Y"

    def _taps(self, extent: int, scale: np.float32) -> Taps:
        raise NotImplementedError

    def _resize_rows(self, x: np.ndarray, scale: np.float32) -> np.ndarray:
        """The reference, along the first axis."""
        raise NotImplementedError

    def _scales(self, given: Sequence[Any]) -> np.ndarray:
        """From the optional input, as a type or an array, or else from the arguments."""
        values: Any = self.height_scale, self.width_scale
        for tensor in given:
            require_dtype("scales", tensor, FLOATS)
            require_shape("scales", tensor, [2])
            values = contents(tensor)
        require(all(0 < each < 1e9 for each in values), "the scales must be positive and finite")
        return np.array(values, FLOAT32)

    def _sides(self, x: Any, given: Sequence[Any]) -> tuple[int, list[tuple[int, np.float32]]]:
        """The height's axis, and (extent, scale) for each side."""
        axis = height_axis(x, self.order)
        return axis, list(zip(x.shape[axis : axis + 2], self._scales(given), strict=True))

    def _resized(self, x: TensorType, given: Sequence[Any]) -> Shape:
        axis, sides = self._sides(x, given)
        return with_size(x.shape, axis, [scaled(*side) for side in sides])

    def reference(self, *inputs: Any) -> Any:
        x, (axis, sides) = inputs[0], self._sides(inputs[0], inputs[1:])
        for at, (_, scale) in enumerate(sides, axis):
            x = np.moveaxis(self._resize_rows(np.moveaxis(x, at, 0), scale), 0, at)
        return x

    def gradient(self, back: Backward) -> None:
        back.add(f"{self.op_type}Gradient", [back.dy(), *back.x], [back.dx()], inherit=True)

    def _onnx_scales(self, onnx: Exporter, inputs: Sequence[str]) -> list[Any]:
        given = [onnx.value_of(name) for name in inputs[1:]]
        if any(each is None for each in given):
            raise NetError("only constant scales can be exported")
        return given

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.normal(size=(2, 3, 4, 3)).astype(np.float32)
        yield Sample(x, height_scale=1.5, width_scale=2.0)
        yield Sample(x, height_scale=2.0, width_scale=0.7, order="NHWC")
        yield Sample(x[:0], height_scale=2.0)
        yield Sample(x, np.array([2, math.nan], "f4"), error="positive and finite")
        yield Sample(x[0], error="4 axes")


class _ResizeGradient(_Resize):
    signature = "dY, X, scales? -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dy, x, *given = inputs
        common_dtype([dy, x])
        require_shape("dY", dy, self._resized(x, given))
        return [x.like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        dy, x, *given = inputs
        axis, sides = self._sides(x, given)
        rows, columns = (self._taps(*side).transposed() for side in sides)
        size = x.shape[axis : axis + 2]
        return graph.add(Blend(axis=axis, size=size, rows=rows, columns=columns), dy)

    def reference(self, *inputs: Any) -> Any:
        dy, x, *given = inputs
        axis, sides = self._sides(x, given)
        size = x.shape[axis : axis + 2]
        return adjoint(lambda rows, at: self._resize_rows(rows, sides[at][1]), dy, axis, size)

    gradient = Operator.gradient

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        dy = rng.normal(size=(2, 3, 6, 5)).astype(np.float32)
        yield Sample(dy, dy[..., :3, :2], np.array([2, 2.5], "f4"))
        yield Sample(dy[:0], dy[:0])
        yield Sample(dy, dy, height_scale=2.0, error="dY must have shape")


class _Nearest(_Resize):
    def _taps(self, extent: int, scale: np.float32) -> Taps:
        positions = np.arange(scaled(extent, scale), dtype=FLOAT32) / scale
        return Taps.picking(np.minimum(positions.astype(INT64), extent - 1))

    def _resize_rows(self, x: np.ndarray, scale: np.float32) -> np.ndarray:
        positions = range(scaled(len(x), scale))
        return x[[min(int(np.float32(at) / scale), len(x) - 1) for at in positions]]


@register("ResizeNearest")
class ResizeNearest(_Nearest):
    """`Y[i, j] = X[floor(i / height_scale), floor(j / width_scale)]`.

    The input `scales` holds those two, and replaces the arguments.
    """

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs[:1], NUMBERS)
        return [inputs[0].like(self._resized(inputs[0], inputs[1:]))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        axis, sides = self._sides(inputs[0], inputs[1:])
        rows, columns = (self._sources(graph, *side) for side in sides)
        return [pick_pixels(graph, inputs[0], axis, rows, columns)]

    def _sources(self, graph: Graph, extent: int, scale: np.float32) -> Value:
        def source(at: Any) -> Any:
            return minimum(cast(cast(at, FLOAT32) / scale, INT64), extent - 1)

        return elementwise(graph, source, iota(graph, scaled(extent, scale)))

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        scales: Any = self._scales(self._onnx_scales(onnx, inputs))
        every = onnx.constant(with_size((1, 1, 1, 1), self.order.index("H"), scales), FLOAT32)
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return [onnx.node("Resize", inputs[0], "", every, mode="nearest", **modes)]


@register("ResizeNearestGradient")
class ResizeNearestGradient(_ResizeGradient, _Nearest):
    """Sums the gradients of each pixel's copies."""


class _Bilinear(_Resize):
    def _taps(self, extent: int, scale: np.float32) -> Taps:
        positions = np.linspace(0, extent - 1, scaled(extent, scale))
        low = positions.astype(INT64)
        return Taps(
            np.tile(np.arange(len(positions)), 2),
            np.concatenate([low, np.minimum(low + 1, extent - 1)]),
            np.concatenate([1 - (positions - low), positions - low]),
        )

    def _resize_rows(self, x: np.ndarray, scale: np.float32) -> np.ndarray:
        positions = np.linspace(0, len(x) - 1, scaled(len(x), scale))
        hats = np.maximum(0, 1 - abs(positions[:, None] - np.arange(len(x))))
        return matrix_along(hats, x, 0)


@register("UpsampleBilinear")
class UpsampleBilinear(_Bilinear):
    """Bilinear interpolation to `floor(size * scale)`, with the corner pixels aligned.

    The input `scales` holds the height's and the width's, and replaces the arguments.
    """

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs[:1])
        return [inputs[0].like(self._resized(inputs[0], inputs[1:]))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        axis, sides = self._sides(inputs[0], inputs[1:])
        rows, columns = (self._taps(*side) for side in sides)
        size = tuple(scaled(*side) for side in sides)
        return graph.add(Blend(axis=axis, size=size, rows=rows, columns=columns), inputs[0])

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        axis, sides = self._sides(onnx.type_of(inputs[0]), self._onnx_scales(onnx, inputs))
        size = onnx.constant([scaled(*side) for side in sides], INT64)
        modes = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
        return [onnx.node("Resize", inputs[0], "", "", size, axes=[axis, axis + 1], **modes)]


@register("UpsampleBilinearGradient")
class UpsampleBilinearGradient(_ResizeGradient, _Bilinear):
    """Shares each output's gradient among the four pixels that it was interpolated from."""
