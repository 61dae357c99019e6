"""Ops that repeat a tensor."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    INT64,
    MAX_RANK,
    NUMBERS,
    Shape,
    TensorType,
    broadcast_shapes,
    common_dtype,
    normalize_axis,
    require,
)
from netgraph.ops.exporting import ExportedAsIs
from netgraph.ops.extents import with_extent
from netgraph.ops.gradient_steps import sum_to, sum_to_reference
from netgraph.ops.sample_tensors import floats
from netgraph.ops.shaping.tracing import send_back
from netgraph.ops.small_inputs import int64, integer_list, one_integer, optional_integers
from netgraph.primitives import broadcast, reshape


class _Tiling(Operator):
    tiles: int = 1
    axis: int = 0

    def tiles_and_axis(self, x: Any, *given: Any) -> tuple[int, int]:
        values = [one_integer(*pair) for pair in zip(("tiles", "axis"), given, strict=False)]
        tiles, axis = *values, *(self.tiles, self.axis)[len(values) :]
        require(tiles >= 0, "tiles cannot be negative")
        return tiles, normalize_axis(axis, x.ndim)


def _around(shape: Shape, axis: int, tiles: int) -> Shape:
    """The copies of a tensor as the middle one of three axes."""
    return math.prod(shape[:axis]), tiles, math.prod(shape[axis:])


def _tiled(graph: Graph, x: Value, repeats: Sequence[int]) -> Value:
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = reshape(graph, x, [n for _, extent in pairs for n in (1, extent)])
    repeated = broadcast(graph, spaced, [n for pair in pairs for n in pair])
    return reshape(graph, repeated, [count * extent for count, extent in pairs])


@register("Tile")
class Tile(_Tiling):
    """Y = `tiles` copies of X, joined along `axis`. Inputs override the arguments."""

    signature = "X, tiles?, axis? -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, (tiles, axis) = inputs[0], self.tiles_and_axis(*inputs)
        return [x.like(with_extent(x.shape, axis, x.shape[axis] * tiles))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, (tiles, axis) = inputs[0], self.tiles_and_axis(*inputs)
        rows = reshape(graph, x, _around(x.shape, axis, 1))
        return [reshape(graph, _tiled(graph, rows, (1, tiles, 1)), self.infer(inputs)[0].shape)]

    def reference(self, *inputs: Any) -> Any:
        x, (tiles, axis) = inputs[0], self.tiles_and_axis(*inputs)
        return np.tile(x, with_extent((1,) * x.ndim, axis, tiles))

    def gradient(self, back: Backward) -> None:
        back.add("TileGradient", [back.dy(), *back.x[1:]], [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x, given = onnx.type_of(inputs[0]), [onnx.value_of(each) for each in inputs[1:]]
        if any(each is None for each in given):
            raise NetError("its ONNX mapping needs constant tiles and axis")
        tiles, axis = self.tiles_and_axis(x, *given)
        repeats = onnx.constant(with_extent((1,) * x.ndim, axis, tiles), INT64)
        return [onnx.node("Tile", inputs[0], repeats)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 2, 3, 5)
        yield Sample(x, tiles=3, axis=1)
        yield Sample(x, np.array([2], np.int32), np.array([-1], np.int32))
        yield Sample(x[:0], tiles=2)
        yield Sample(x, tiles=-1, error="negative")


@register("TileGradient")
class TileGradient(_Tiling):
    """dX = the sum of the `tiles` parts of dY along `axis`"""

    signature = "dY, tiles?, axis? -> dX"

    def _layout(self, dy: Any, *given: Any) -> tuple[Shape, Shape]:
        tiles, axis = self.tiles_and_axis(dy, *given)
        require(tiles and dy.shape[axis] % tiles == 0, f"dY does not make {tiles} equal parts")
        shape = with_extent(dy.shape, axis, dy.shape[axis] // tiles)
        return shape, _around(shape, axis, tiles)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType(self._layout(*inputs)[0], common_dtype(inputs[:1], NUMBERS))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        shape, parts = self._layout(*inputs)
        total = sum_to(graph, with_extent(parts, 1, 1), reshape(graph, inputs[0], parts))
        return [reshape(graph, total, shape)]

    def reference(self, *inputs: Any) -> Any:
        shape, parts = self._layout(*inputs)
        return inputs[0].reshape(parts).sum(1, inputs[0].dtype).reshape(shape)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 6, 5), tiles=3, axis=1)
        yield Sample(floats(rng, 0, 2), tiles=2)
        yield Sample(floats(rng, 5), tiles=2, error="equal parts")


@register("OnnxTile")
class OnnxTile(ExportedAsIs):
    """Y = X repeated `repeats[i]` times along each axis i"""

    signature = "X, repeats -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, repeats = inputs[0], optional_integers("repeats", inputs[1])
        require(
            len(repeats) == x.ndim and all(n >= 0 for n in repeats),
            f"repeats must hold a count for each of {x.ndim} axes, not {repeats}",
        )
        return [x.like(n * count for n, count in zip(x.shape, repeats, strict=True))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [_tiled(graph, inputs[0], optional_integers("repeats", inputs[1]))]

    def gradient(self, back: Backward) -> None:
        send_back(back)

    def reference(self, x: np.ndarray, repeats: np.ndarray) -> Any:
        return np.tile(x, repeats)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.random((2, 3), np.float32), int64(2, 3))
        yield Sample(np.zeros((2, 3), np.float32), int64(0, 1))
        yield Sample(np.zeros((2, 3), np.float32), int64(2), error="each of 2 axes")


@register("Expand")
class Expand(Operator):
    """Y = X broadcast against `shape`, in which -1 keeps the extent of X"""

    signature = "X, shape -> Y"

    @staticmethod
    def _shape(x: Any, given: Any) -> Shape:
        shape = integer_list("the shape", given, MAX_RANK)
        require(all(n >= -1 for n in shape), f"the shape {shape} has a negative extent")
        return broadcast_shapes(x.shape, [abs(extent) for extent in shape])

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like(self._shape(*inputs))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [broadcast(graph, inputs[0], self._shape(*inputs))]

    def reference(self, x: Any, shape: Any) -> Any:
        return np.broadcast_to(x, self._shape(x, shape))

    def gradient(self, back: Backward) -> None:
        back.add("ExpandGradient", [back.dy(), back.x[0]], [back.dx()])

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        shape = onnx.node("Abs", onnx.node("Cast", inputs[1], to=INT64))
        return [onnx.node("Expand", inputs[0], shape)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 3, 1)
        yield Sample(x, np.array([2, -1, 19]))
        yield Sample(x, np.array([3, 0]))
        yield Sample(x, np.array([2, 4]), error="cannot be broadcast")


@register("ExpandGradient")
class ExpandGradient(Operator):
    """dX = dY, summed to the shape of X"""

    signature = "dY, X -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dy, x = inputs
        require(broadcast_shapes(dy.shape, x.shape) == dy.shape, "X must broadcast to dY's shape")
        return [x.like(dtype=common_dtype([dy], NUMBERS))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [sum_to(graph, inputs[1].shape, inputs[0])]

    def reference(self, dy: Any, x: Any) -> Any:
        return sum_to_reference(dy, x.shape)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 3, 19), floats(rng, 3, 1))
        yield Sample(floats(rng, 3, 0), floats(rng, 3, 1))
        yield Sample(floats(rng, 3), floats(rng, 2, 3), error="must broadcast")
