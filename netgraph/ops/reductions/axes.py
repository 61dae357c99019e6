"""Reductions over any set of axes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.ir import expr
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import FLOATS, INT64, NUMBERS, Shape, TensorType, common_dtype, require_shape
from netgraph.ops.building import distinct_axes, dy_or_zeros
from netgraph.ops.elementwise.unary import sign
from netgraph.ops.elementwise.variadic import where_chosen
from netgraph.ops.extents import count_over, folded_shape
from netgraph.ops.normalization.moments import moments, reference_moments
from netgraph.ops.sampling import bools, floats, integers
from netgraph.primitives import broadcast, elementwise, reduce, reshape


def lowest(dtype: np.dtype) -> Any:
    return -math.inf if dtype in FLOATS else np.iinfo(dtype).min


def highest(dtype: np.dtype) -> Any:
    return math.inf if dtype in FLOATS else np.iinfo(dtype).max


class _OverAxes(Operator):
    """`x` is a tensor type or, for a reference, an array."""

    axes: tuple[int, ...] = ()
    keepdims: bool = True

    def folded(self, x: Any) -> Shape:
        return tuple(distinct_axes(self.axes, x.ndim) or range(x.ndim))

    def count(self, x: Any) -> int:
        return count_over(x.shape, self.folded(x))

    def kept_shape(self, x: Any) -> Shape:
        return folded_shape(x.shape, self.folded(x))

    def result_shape(self, x: Any) -> Shape:
        return folded_shape(x.shape, self.folded(x), self.keepdims)

    def onnx_reduce(self, onnx: Exporter, op_type: str, x: str, keepdims: bool) -> str:
        axes = [onnx.constant(self.axes, INT64)] if self.axes else []
        return onnx.node(op_type, x, *axes, keepdims=int(keepdims))


class _Reduction(_OverAxes):
    dtypes: ClassVar[Sequence[np.dtype]] = NUMBERS

    def fold(self, graph: Graph, x: Value) -> Value:
        """The result, with the folded axes kept."""
        raise NotImplementedError

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType(self.result_shape(inputs[0]), common_dtype(inputs, self.dtypes))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [reshape(graph, self.fold(graph, *inputs), self.result_shape(*inputs))]

    def gradient(self, back: Backward) -> None:
        inputs = [back.dy(), back.x[0], back.y[0]]
        back.add(f"{self.op_type}Gradient", inputs, [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [self.onnx_reduce(onnx, type(self).__name__, inputs[0], self.keepdims)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 3, 2, 19)
        yield Sample(x)
        yield Sample(x, axes=[0, -2], keepdims=0)
        if cls.dtypes is NUMBERS:
            yield Sample(integers(rng, 3, 19), axes=[1])
        yield Sample(floats(rng, 0, 3), axes=[1])
        yield Sample(x, axes=[3], error="out of range")
        yield Sample(bools(rng, 2), error="must be float32")


@register("ReduceSum")
class ReduceSum(_Reduction):
    """Y = the sum of X over `axes`, by default all of them"""

    def fold(self, graph: Graph, x: Value) -> Value:
        return reduce(graph, "sum", self.folded(x), x)

    def reference(self, x: Any) -> Any:
        return x.sum(self.folded(x), x.dtype, keepdims=self.keepdims)


@register("ReduceMean")
class ReduceMean(_Reduction):
    """Y = the mean of X over `axes`, by default all of them. The mean of nothing is 0."""

    dtypes = FLOATS

    def fold(self, graph: Graph, x: Value) -> Value:
        total = reduce(graph, "sum", self.folded(x), x)
        return elementwise(graph, lambda each: each / self.count(x), total)

    def reference(self, x: Any) -> Any:
        return x.sum(self.folded(x), keepdims=self.keepdims) / self.count(x)


@register("ReduceMax")
class ReduceMax(_Reduction):
    """Y = the largest of X over `axes`, by default all of them"""

    def fold(self, graph: Graph, x: Value) -> Value:
        return reduce(graph, "max", self.folded(x), x)

    def reference(self, x: Any) -> Any:
        return x.max(self.folded(x), keepdims=self.keepdims, initial=lowest(x.dtype))


@register("ReduceMin")
class ReduceMin(_Reduction):
    """Y = the smallest of X over `axes`, by default all of them"""

    def fold(self, graph: Graph, x: Value) -> Value:
        return reduce(graph, "min", self.folded(x), x)

    def reference(self, x: Any) -> Any:
        return x.min(self.folded(x), keepdims=self.keepdims, initial=highest(x.dtype))


@register("ReduceL1")
class ReduceL1(_Reduction):
    """Y = the sum of |X| over `axes`, by default all of them"""

    def fold(self, graph: Graph, x: Value) -> Value:
        return reduce(graph, "sum", self.folded(x), x, of=abs)

    def reference(self, x: Any) -> Any:
        return np.abs(x).sum(self.folded(x), x.dtype, keepdims=self.keepdims)


@register("ReduceL2")
class ReduceL2(_Reduction):
    """Y = the root of the sum of X^2 over `axes`, by default all of them"""

    dtypes = FLOATS

    def fold(self, graph: Graph, x: Value) -> Value:
        squares = reduce(graph, "sum", self.folded(x), x, of=lambda each: each * each)
        return elementwise(graph, expr.sqrt, squares)

    def reference(self, x: Any) -> Any:
        return np.sqrt(np.square(x).sum(self.folded(x), keepdims=self.keepdims))


class _ReductionGradient(_OverAxes):
    signature = "dY, X, Y -> dX"
    forward: ClassVar[type[_Reduction]]

    def spread(self, graph: Graph, dy: Value, x: Value, y: Value) -> Value:
        """dX, or something that broadcasts to it. dY and Y have their folded axes kept."""
        raise NotImplementedError

    def spread_reference(self, dy: Any, x: Any, y: Any) -> Any:
        raise NotImplementedError

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dy, x, y = inputs
        common_dtype(inputs)
        require_shape("dY", dy, self.result_shape(x))
        require_shape("Y", y, self.result_shape(x))
        return [x.like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x = inputs[1]
        dy, y = (reshape(graph, each, self.kept_shape(x)) for each in inputs[::2])
        return [broadcast(graph, self.spread(graph, dy, x, y), x.shape)]

    def reference(self, dy: Any, x: Any, y: Any) -> Any:
        kept = self.kept_shape(x)
        return np.broadcast_to(self.spread_reference(dy.reshape(kept), x, y.reshape(kept)), x.shape)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 3, 2, 19)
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


@register("Moments")
class Moments(_OverAxes):
    """The mean and the biased variance of X over `axes`, by default all of them"""

    signature = "X -> mean, variance"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType(self.result_shape(inputs[0]), common_dtype(inputs))] * 2

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (x,) = inputs
        results = moments(graph, x, self.folded(x))
        return [reshape(graph, each, self.result_shape(x)) for each in results]

    def reference(self, x: Any) -> Any:
        results = reference_moments(x, self.folded(x))
        return tuple(each.reshape(self.result_shape(x)) for each in results)

    def gradient(self, back: Backward) -> None:
        inputs = [dy_or_zeros(back, 0), dy_or_zeros(back, 1), back.x[0], back.y[0]]
        back.add("MomentsGradient", inputs, [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        (x,) = inputs
        centred = onnx.node("Sub", x, self.onnx_reduce(onnx, "ReduceMean", x, True))
        squares = onnx.node("Mul", centred, centred)
        return [self.onnx_reduce(onnx, "ReduceMean", each, self.keepdims) for each in (x, squares)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 3, 2, 19), axes=[0, 2], keepdims=0)
        yield Sample(floats(rng, 0, 3), axes=[1])
        yield Sample(floats(rng, 2, 3), axes=[1, -1], error="named twice")


@register("MomentsGradient")
class MomentsGradient(_OverAxes):
    """dX = (dmean + 2 * (X - mean) * dvariance) / N"""

    signature = "dmean, dvariance, X, mean -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dmean, dvariance, x, mean = inputs
        common_dtype(inputs)
        for role, tensor in (("dmean", dmean), ("dvariance", dvariance), ("mean", mean)):
            require_shape(role, tensor, self.result_shape(x))
        return [x.like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        dmean, dvariance, x, mean = inputs
        count = self.count(x)
        kept = [reshape(graph, each, self.kept_shape(x)) for each in (dmean, dvariance, mean)]
        return [elementwise(graph, lambda x, dm, dv, m: (dm + 2 * (x - m) * dv) / count, x, *kept)]

    def reference(self, dmean: Any, dvariance: Any, x: Any, mean: Any) -> Any:
        dm, dv, m = (each.reshape(self.kept_shape(x)) for each in (dmean, dvariance, mean))
        return (dm + 2 * (x - m) * dv) / self.count(x)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, (dmean, dvariance, mean) = floats(rng, 3, 19), floats(rng, 3, 1, 19)
        yield Sample(dmean, dvariance, x, mean, axes=[0])
        yield Sample(dmean, dvariance, x[:0], mean, axes=[0])
        yield Sample(dmean, dvariance, x, mean, axes=[1], error="dmean must have shape")
