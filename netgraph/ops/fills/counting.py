"""Tensors made by counting."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.sizes import extents, varies
from netgraph.ir.types import (
    FLOAT32,
    FLOATS,
    INDICES,
    INT64,
    NUMBERS,
    Shape,
    TensorType,
    ceil_div,
    common_dtype,
    normalize_axis,
    require,
    require_dtype,
)
from netgraph.ops.exporting import ExportedAsIs
from netgraph.ops.extents import with_extent
from netgraph.ops.fills.base import Fill
from netgraph.ops.range_check import in_range
from netgraph.ops.sample_tensors import integers
from netgraph.ops.shaping.slicing import cut
from netgraph.ops.small_inputs import int64, numbers_in, one_integer, one_number
from netgraph.primitives import elementwise, iota, reshape


@register("Range")
class Range(Operator):
    """Y = start, start + step, ... up to but not including stop

    One input is `stop` alone. By default, `start` is 0 and `step` is 1. For floats, the count
    is (stop - start) / step, rounded up. With `count_in_float64`, as in ONNX, that quotient is not
    first rounded to the inputs' dtype, so 0 to 0.3 by 0.1 in float32 gives four values and not three.
    """

    count_in_float64: bool = False
    signature = "start, stop?, step? -> Y"

    def _progression(self, inputs: Sequence[Any]) -> tuple[Any, Any, int]:
        """The start, the step and the count."""
        dtype = common_dtype(inputs, NUMBERS)
        require(all(each.size == 1 for each in inputs), "each input must be one number")
        given = [numbers_in(each)[0] for each in inputs]
        start, stop, step = (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
        require(step != 0, "the step cannot be 0")
        if varies(start, stop, step) and all(n % 1 == 0 for n in (start, stop, step)):
            start, stop, step, dtype = (*extents((start, stop, step)), INT64)
        if dtype not in FLOATS:
            return start, step, max(ceil_div(stop - start, step), 0)
        with np.errstate(all="ignore"):
            number = np.float64 if self.count_in_float64 else dtype.type
            count = (number(stop) - number(start)) / number(step)
        require(math.isfinite(count) and math.isfinite(step), "the range must be finite")
        return start, step, max(math.ceil(count), 0)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like([self._progression(inputs)[2]])]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (start, step, count), dtype = self._progression(inputs), inputs[0].dtype
        return [elementwise(graph, lambda at: cast(at, dtype) * step + start, iota(graph, count))]

    def reference(self, *inputs: Any) -> Any:
        dtype, bounds = inputs[0].dtype, [each.ravel()[0] for each in inputs]
        if dtype.kind != "f":
            return np.array(range(*bounds), dtype)
        wide = np.float64 if self.count_in_float64 else dtype
        return np.arange(*np.array(bounds, wide)).astype(dtype)

    def gradient(self, back: Backward) -> None:
        pass

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        zero, one = (onnx.constant(value, onnx.type_of(inputs[0]).dtype) for value in (0, 1))
        given = [onnx.node("Squeeze", each) for each in inputs]
        return [
            onnx.node("Range", *((zero, *given, one) if len(given) == 1 else (*given, one)[:3]))
        ]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(*np.array([9, -4, -3], np.int32))
        yield Sample(*np.array([0.5, 3, 0.75], np.float32))
        yield Sample(*np.array([0, 0.3, 0.1], np.float32), count_in_float64=1)
        yield Sample(np.array(0))
        yield Sample(*np.array([1, 5, 0]), error="step cannot be 0")


@register("RangeFill")
class RangeFill(Fill):
    """Y = 0, 1, 2, ... in the shape `shape`, as float32"""

    def output_dtype(self, inputs: Sequence[Any]) -> np.dtype:
        return FLOAT32

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        shape = self.output_shape(inputs)
        counted = elementwise(graph, lambda at: cast(at, FLOAT32), iota(graph, math.prod(shape)))
        return [reshape(graph, counted, shape)]

    def reference(self, *inputs: Any) -> Any:
        shape = self.output_shape(inputs)
        return np.arange(math.prod(shape), dtype=FLOAT32).reshape(shape)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(shape=[3, 19])
        yield Sample(shape=[0])


def _one_hot(graph: Graph, indices: Value, shape: Shape, axis: int, off: Value, on: Value) -> Value:
    """A negative index counts from the end of the new axis."""

    def mark(index: Any, position: Any, depth: Any, off: Any, on: Any) -> Any:
        index = cast(index, INT64)
        return where((index == position) | (index == position - depth), on, off)

    indices = reshape(graph, indices, with_extent(shape, axis, 1))
    positions = iota(graph, shape[axis], len(shape) - 1 - axis)
    return elementwise(graph, mark, indices, positions, graph.constant(shape[axis], INT64), off, on)


@register("OneHot")
class OneHot(Operator):
    """Y[i, j] = 1 where j == indices[i], and 0 elsewhere, as float32 with `size` columns"""

    signature = "indices, size -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        indices, size = inputs
        require(indices.dtype in INDICES and indices.ndim == 1, "indices must be a vector of ints")
        return [TensorType((indices.size, one_integer("size", size)), FLOAT32)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        rows, size = self.infer(inputs)[0].shape
        require(size or not rows, "no index fits a size of 0")
        indices = in_range(graph, "index", inputs[0], 0, size)
        off, on = (graph.constant(value, FLOAT32) for value in (0, 1))
        return [_one_hot(graph, indices, (rows, size), 1, off, on)]

    def reference(self, indices: Any, size: Any) -> Any:
        return (indices[:, None] == np.arange(size.item())).astype(FLOAT32)

    def gradient(self, back: Backward) -> None:
        pass

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        indices, size = (onnx.node("Cast", each, to=INT64) for each in inputs)
        return [onnx.node("OneHot", indices, size, onnx.constant([0, 1], FLOAT32))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(integers(rng, 5, within=(0, 19), dtype=INT64), np.array(19))
        yield Sample(np.zeros(0, INT64), np.array(3))
        yield Sample(np.array([1, 3]), np.array(3), error="index 3 is out of range")


@register("OnnxOneHot")
class OnnxOneHot(ExportedAsIs):
    """Y = values[1] where the position along the new `axis` of `depth` is the index, else values[0]

    A negative index counts from the end. One that is out of range marks nothing.
    """

    signature = "indices, depth, values -> Y"
    axis: int = -1

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        indices, depth, values = inputs
        require_dtype("indices", indices, NUMBERS)
        require(values.shape == (2,), "values must be [off, on]")
        count, axis = one_number("depth", depth), normalize_axis(self.axis, indices.ndim + 1)
        require(0 <= count < np.inf, f"depth cannot be {count}")
        return [values.like((*indices.shape[:axis], int(count), *indices.shape[axis:]))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        shape = self.infer(inputs)[0].shape
        off, on = (cut(graph, inputs[2], [slice(at, at + 1)]) for at in (0, 1))
        return [_one_hot(graph, inputs[0], shape, self.axis % len(shape), off, on)]

    def gradient(self, back: Backward) -> None:
        pass

    def reference(self, indices: np.ndarray, depth: np.ndarray, values: np.ndarray) -> Any:
        count, index = int(depth.item()), indices.astype(np.int64)[..., None]
        marked = np.where(index < 0, index + count, index) == np.arange(count)
        return values[np.moveaxis(marked, -1, self.axis).astype(int)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        values = np.array([-1, 3], np.float32)
        yield Sample(np.array([[0, -1], [7, 2]]), np.array(4), values, axis=1)
        yield Sample(int64(), np.array(4), values)
        yield Sample(int64(1), np.array(-4), values, error="depth")
