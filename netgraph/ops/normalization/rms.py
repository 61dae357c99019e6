"""Normalization by the root mean square."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import sqrt
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    INT64,
    Shape,
    TensorType,
    broadcast_shapes,
    common_dtype,
    computed_as,
    normalize_axis,
    require,
    require_shape,
)
from netgraph.ops.extents import count_over, folded_shape
from netgraph.ops.gradient_steps import refuse_gradients_from, sum_to, sum_to_reference
from netgraph.ops.sample_tensors import floats
from netgraph.primitives import elementwise, reduce


class _RootMeanSquare(Operator):
    axis: int = -1
    epsilon: float = 1e-5

    def _axes(self, x: Any) -> Shape:
        return tuple(range(normalize_axis(self.axis, x.ndim), x.ndim))

    def _check(self, x: TensorType, scale: TensorType) -> None:
        self._axes(x)
        require(broadcast_shapes(x.shape, scale.shape) == x.shape, "scale must broadcast to X")

    def _inverse(self, graph: Graph, x: Value) -> Value:
        squares = reduce(graph, "sum", self._axes(x), x, of=lambda each: each * each)
        count = count_over(x.shape, self._axes(x))
        return elementwise(graph, lambda total: 1 / sqrt(total / count + self.epsilon), squares)

    def _reference_inverse(self, x: np.ndarray) -> np.ndarray:
        total = np.square(x).sum(self._axes(x), keepdims=True)
        return (total / count_over(x.shape, self._axes(x)) + self.epsilon) ** -0.5


@register("RMSNormalization")
class RMSNormalization(_RootMeanSquare):
    """Y = X * inverse * scale, where inverse = 1 / sqrt(mean(X^2) + epsilon) from `axis` on"""

    signature = "X, scale -> Y, inverse?"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        self._check(*inputs)
        x = inputs[0]
        return [x.like(), x.like(folded_shape(x.shape, self._axes(x)))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        inverse = self._inverse(graph, inputs[0])
        return [elementwise(graph, lambda x, scale, r: x * r * scale, *inputs, inverse), inverse]

    def reference(self, x: Any, scale: Any) -> Any:
        inverse = self._reference_inverse(x)
        return x * inverse * scale, inverse

    def gradient(self, back: Backward) -> None:
        refuse_gradients_from(back, 1)
        back.add(
            f"{self.op_type}Gradient", [back.dy(), *back.x], [back.dx(0), back.dx(1)], inherit=True
        )

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        (x, scale), tensor = inputs, onnx.type_of(inputs[0])
        wide = onnx.node("Cast", x, to=computed_as(tensor.dtype))
        axes = onnx.constant(self._axes(tensor), INT64)
        epsilon = onnx.constant(self.epsilon, computed_as(tensor.dtype))
        mean = onnx.node("ReduceMean", onnx.node("Mul", wide, wide), axes)
        inverse = onnx.node("Reciprocal", onnx.node("Sqrt", onnx.node("Add", mean, epsilon)))
        normal, inverse = (
            onnx.node("CastLike", e, x) for e in (onnx.node("Mul", wide, inverse), inverse)
        )
        return [onnx.node("Mul", normal, scale), inverse]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, scale = floats(rng, 3, 2, 19), floats(rng, 19)
        yield Sample(x, scale, axis=1, epsilon=0.25)
        yield Sample(x[:0], scale)
        yield Sample(x[0, 0], x[0], error="must broadcast")


@register("RMSNormalizationGradient")
class RMSNormalizationGradient(_RootMeanSquare):
    """dX = inverse * (G - N * mean(G * N)), where N = X * inverse and G = dY * scale"""

    signature = "dY, X, scale -> dX, dscale"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dy, x, scale = inputs
        common_dtype(inputs)
        self._check(x, scale)
        require_shape("dY", dy, x.shape)
        return [x.like(), scale.like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def spread(dy: Any, x: Any, scale: Any, r: Any, total: Any) -> Any:
            return r * (dy * scale - x * r * r * total / count_over(inputs[1].shape, axes))

        dy, x, scale = inputs
        axes, inverse = self._axes(x), self._inverse(graph, x)
        total = reduce(graph, "sum", axes, *inputs, of=lambda dy, x, scale: dy * x * scale)
        dscale = sum_to(graph, scale.shape, dy, x, inverse, of=lambda dy, x, r: dy * x * r)
        return [elementwise(graph, spread, *inputs, inverse, total), dscale]

    def reference(self, dy: Any, x: Any, scale: Any) -> Any:
        inverse = self._reference_inverse(x)
        normal, g = x * inverse, dy * scale
        axes = self._axes(x)
        mean = (g * normal).sum(axes, keepdims=True) / count_over(x.shape, axes)
        return inverse * (g - normal * mean), sum_to_reference(dy * normal, scale.shape)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        (dy, x), scale = floats(rng, 2, 3, 19), floats(rng, 19)
        yield Sample(dy, x, scale)
        yield Sample(dy[:0], x[:0], scale)
