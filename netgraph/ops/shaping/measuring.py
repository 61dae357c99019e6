"""Ops that report a tensor's shape, and do not read its values."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INT64, TensorType, normalize_axis
from netgraph.ops.sample_tensors import floats


class _Measuring(Operator):
    """`reference` reads only the shape, so it takes a tensor type as well as an array."""

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        result = self.reference(*inputs)
        return [TensorType(result.shape, result.dtype)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [graph.constant(self.reference(*inputs))]

    def gradient(self, back: Backward) -> None:
        pass


@register("Shape")
class Shape(_Measuring):
    """Y = the extents of X as int64: all of them, or those of `axes`"""

    axes: tuple[int, ...] = ()

    def reference(self, x: Any) -> Any:
        axes = [normalize_axis(axis, x.ndim) for axis in self.axes] or range(x.ndim)
        return np.array([x.shape[axis] for axis in axes], INT64)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        shape = onnx.node("Shape", *inputs)
        return [onnx.node("Gather", shape, onnx.constant(self.axes, INT64)) if self.axes else shape]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 3, 4), axes=[2, 0])
        yield Sample(floats(rng, 0, 3))
        yield Sample(floats(rng, 2), axes=[1], error="out of range")


@register("Size")
class Size(_Measuring):
    """Y = the number of elements of X, as an int64 scalar"""

    def reference(self, x: Any) -> Any:
        return np.int64(x.size)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Size", *inputs)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 3))
        yield Sample(floats(rng, 0))


@register("IsEmpty")
class IsEmpty(_Measuring):
    """Whether X has no elements, as one bool."""

    def reference(self, x: Any) -> Any:
        return np.array(x.size == 0)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Equal", onnx.node("Size", inputs[0]), onnx.constant(0, INT64))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(np.ones((2, 3), np.float32))
        yield Sample(np.ones((0, 3), np.int32))
