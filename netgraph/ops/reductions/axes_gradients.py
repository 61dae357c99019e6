"""The gradients of the reductions over any set of axes."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.ir import expr
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import TensorType, common_dtype, require_shape
from netgraph.ops.elementwise.unary import sign
from netgraph.ops.elementwise.variadic import where_chosen
from netgraph.ops.reductions.axes import (
    AxesReduction,
    OverGivenAxes,
    ReduceL1,
    ReduceL2,
    ReduceLogSum,
    ReduceLogSumExp,
    ReduceMax,
    ReduceMean,
    ReduceProd,
    ReduceSum,
    ReduceSumSquare,
)
from netgraph.ops.sample_tensors import floats
from netgraph.primitives import broadcast, elementwise, reduce, reshape


class _ReductionGradient(OverGivenAxes):
    signature = "dY, X, Y, axes? -> dX"
    ignored_args = ["kind"]  # inherited from OnnxReduce
    forward: ClassVar[type[AxesReduction]]

    def spread(self, graph: Graph, dy: Value, x: Value, y: Value) -> Value:
        """dX, or something that broadcasts to it. dY and Y have their folded axes kept."""
        raise NotImplementedError

    def spread_reference(self, dy: Any, x: Any, y: Any) -> Any:
        raise NotImplementedError

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dy, x, y, *axes = inputs
        common_dtype([dy, x, y])
        for role, tensor in (("dY", dy), ("Y", y)):
            require_shape(role, tensor, self.given(*axes).result_shape(x))
        return [x.like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, op = inputs[1], self.given(*inputs[3:])
        dy, y = (reshape(graph, each, op.kept_shape(x)) for each in inputs[:3:2])
        return [broadcast(graph, op.spread(graph, dy, x, y), x.shape)]

    def reference(self, dy: Any, x: Any, y: Any, *axes: Any) -> Any:
        op = self.given(*axes)
        kept = op.kept_shape(x)
        return np.broadcast_to(op.spread_reference(dy.reshape(kept), x, y.reshape(kept)), x.shape)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 3, 2, 19, within=(-0.4, 2))
        y = cls.forward(axes=(0, 1), keepdims=False).reference(x)
        yield Sample(floats(rng, 19), x, y, axes=[0, 1], keepdims=0)
        yield Sample(floats(rng, 0, 1), floats(rng, 0, 3), floats(rng, 0, 1), axes=[1])
        yield Sample(y, x, y, axes=[2], error="dY must have shape")


@register("ReduceSumGradient")
class ReduceSumGradient(_ReductionGradient):
    """dX = dY, repeated along `axes`"""

    forward = ReduceSum

    def spread(self, graph: Graph, dy: Value, x: Value, y: Value) -> Value:
        return dy

    def spread_reference(self, dy: Any, x: Any, y: Any) -> Any:
        return dy


@register("ReduceMeanGradient")
class ReduceMeanGradient(_ReductionGradient):
    """dX = dY / N, repeated along `axes`"""

    forward = ReduceMean

    def spread(self, graph: Graph, dy: Value, x: Value, y: Value) -> Value:
        return elementwise(graph, lambda each: each / self.count(x), dy)

    def spread_reference(self, dy: Any, x: Any, y: Any) -> Any:
        return dy / self.count(x)


@register("ReduceMaxGradient", "ReduceMinGradient")
class ReduceMaxGradient(_ReductionGradient):
    """dX = dY where X == Y, and 0 elsewhere"""

    forward = ReduceMax

    def spread(self, graph: Graph, dy: Value, x: Value, y: Value) -> Value:
        return elementwise(graph, where_chosen, dy, x, y)

    def spread_reference(self, dy: Any, x: Any, y: Any) -> Any:
        return np.where(x == y, dy, 0)


@register("ReduceL1Gradient")
class ReduceL1Gradient(_ReductionGradient):
    """dX = dY * sign(X)"""

    forward = ReduceL1

    def spread(self, graph: Graph, dy: Value, x: Value, y: Value) -> Value:
        return elementwise(graph, lambda dy, x: dy * sign(x), dy, x)

    def spread_reference(self, dy: Any, x: Any, y: Any) -> Any:
        return dy * np.sign(x)


@register("ReduceL2Gradient")
class ReduceL2Gradient(_ReductionGradient):
    """dX = dY * X / Y, and 0 where Y is 0"""

    forward = ReduceL2

    def spread(self, graph: Graph, dy: Value, x: Value, y: Value) -> Value:
        return elementwise(graph, lambda dy, x, y: expr.where(y == 0, 0, dy * x / y), dy, x, y)

    def spread_reference(self, dy: Any, x: Any, y: Any) -> Any:
        return np.where(y == 0, 0, dy * x / y)


@register("ReduceProdGradient")
class ReduceProdGradient(_ReductionGradient):
    """dX = dY * the product of the other elements, even where some are 0"""

    forward = ReduceProd

    def spread(self, graph: Graph, dy: Value, x: Value, y: Value) -> Value:
        def others(dy: Any, x: Any, zeros: Any, rest: Any) -> Any:
            alone = expr.where(zeros == 1, dy * rest, 0)
            return expr.where(x == 0, alone, expr.where(zeros == 0, dy * rest / x, 0))

        axes = self.folded(x)
        zeros = reduce(graph, "sum", axes, x, of=lambda x: expr.cast(x == 0, x.dtype))
        rest = reduce(graph, "prod", axes, x, of=lambda x: expr.where(x == 0, 1, x))
        return elementwise(graph, others, dy, x, zeros, rest)

    def spread_reference(self, dy: Any, x: Any, y: Any) -> Any:
        dx = np.empty_like(x)
        for at in np.ndindex(x.shape):
            others = x.copy()
            others[at] = 1
            dx[at] = np.broadcast_to(dy * others.prod(self.folded(x), keepdims=True), x.shape)[at]
        return dx


@register("ReduceSumSquareGradient")
class ReduceSumSquareGradient(_ReductionGradient):
    """dX = 2 * dY * X"""

    forward = ReduceSumSquare

    def spread(self, graph: Graph, dy: Value, x: Value, y: Value) -> Value:
        return elementwise(graph, lambda dy, x: 2 * dy * x, dy, x)

    def spread_reference(self, dy: Any, x: Any, y: Any) -> Any:
        return 2 * dy * x


@register("ReduceLogSumGradient")
class ReduceLogSumGradient(_ReductionGradient):
    """dX = dY / exp(Y), repeated along `axes`"""

    forward = ReduceLogSum

    def spread(self, graph: Graph, dy: Value, x: Value, y: Value) -> Value:
        return elementwise(graph, lambda dy, y: dy * expr.exp(-y), dy, y)

    def spread_reference(self, dy: Any, x: Any, y: Any) -> Any:
        return dy / np.exp(y)


@register("ReduceLogSumExpGradient")
class ReduceLogSumExpGradient(_ReductionGradient):
    """dX = dY * exp(X - Y)"""

    forward = ReduceLogSumExp

    def spread(self, graph: Graph, dy: Value, x: Value, y: Value) -> Value:
        return elementwise(graph, lambda dy, x, y: dy * expr.exp(x - y), dy, x, y)

    def spread_reference(self, dy: Any, x: Any, y: Any) -> Any:
        return dy * np.exp(x - y)
