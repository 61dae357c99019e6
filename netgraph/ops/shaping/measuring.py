"""Ops that report a tensor's shape, and do not read its values."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import BOOL, INT64, TensorType, normalize_axis
from netgraph.ops.sample_tensors import floats


class _Measuring(Operator):
    dtype: ClassVar[np.dtype] = INT64

    def measure(self, x: TensorType) -> Any:
        raise NotImplementedError

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        result = self.measure(inputs[0])
        return [TensorType([len(result)] if isinstance(result, list) else [], self.dtype)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [graph.constant(self.measure(inputs[0]), self.dtype)]

    def gradient(self, back: Backward) -> None:
        pass


@register("Shape")
class Shape(_Measuring):
    """Y = the extents of X as int64: all of them, or those of `axes`"""

    axes: tuple[int, ...] = ()

    def measure(self, x: TensorType) -> Any:
        return [x.shape[normalize_axis(axis, x.ndim)] for axis in self.axes] or list(x.shape)

    def reference(self, x: Any) -> Any:
        return np.array(x.shape, INT64)[list(self.axes) or slice(None)]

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

    def measure(self, x: TensorType) -> Any:
        return x.size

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

    dtype = BOOL

    def measure(self, x: TensorType) -> Any:
        return x.size == 0

    def reference(self, x: Any) -> Any:
        return np.array(x.size == 0)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Equal", onnx.node("Size", inputs[0]), onnx.constant(0, INT64))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(np.ones((2, 3), np.float32))
        yield Sample(np.ones((0, 3), np.int32))
