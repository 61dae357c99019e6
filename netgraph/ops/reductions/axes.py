"""Reductions over any set of axes."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np

from netgraph.ir import expr
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import operator_class, register
from netgraph.ir.types import (
    BOOL,
    FLOAT64,
    FLOATS,
    INT64,
    NUMBERS,
    UINT8,
    Shape,
    TensorType,
    common_dtype,
    require,
    require_shape,
)
from netgraph.ops.elementwise.base import as_dtype
from netgraph.ops.extents import count_over, folded_shape
from netgraph.ops.gradient_steps import dy_or_zeros
from netgraph.ops.normalization.moments import moments, reference_moments
from netgraph.ops.sample_tensors import bools, floats, integers
from netgraph.ops.small_inputs import distinct_axes, int64, optional_integers
from netgraph.primitives import elementwise, reduce, reshape


def lowest(dtype: np.dtype) -> Any:
    return -math.inf if dtype in FLOATS else dtype != BOOL and np.iinfo(dtype).min


def highest(dtype: np.dtype) -> Any:
    return math.inf if dtype in FLOATS else dtype == BOOL or np.iinfo(dtype).max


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


class OverGivenAxes(_OverAxes):
    """The axes may also be an input. With `noop_with_empty_axes`, no axes mean none and not all."""

    noop_with_empty_axes: bool = False

    def folded(self, x: Any) -> Shape:
        return () if self.noop_with_empty_axes and not self.axes else super().folded(x)

    def given(self, *axes: Any) -> Self:
        """The same op, with the optional input as its argument."""
        if not axes:
            return self
        require(not self.axes, "it takes axes as an input or as an argument")
        return dataclasses.replace(self, axes=tuple(optional_integers("axes", *axes)))


class AxesReduction(OverGivenAxes):
    signature = "X, axes? -> Y"
    dtypes: ClassVar[Sequence[np.dtype]] = NUMBERS
    needs_floats: ClassVar[bool] = False
    """Integers are folded as float64, and the result is rounded toward zero."""

    def fold(self, graph: Graph, x: Value) -> Value:
        """The result, with the folded axes kept."""
        raise NotImplementedError

    def fold_reference(self, x: Any) -> Any:
        raise NotImplementedError

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, *axes = inputs
        return [TensorType(self.given(*axes).result_shape(x), common_dtype([x], self.dtypes))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, op = inputs[0], self.given(*inputs[1:])
        if x.dtype == BOOL:
            x = as_dtype(graph, x, UINT8)
        elif self.needs_floats and x.dtype not in FLOATS:
            x = as_dtype(graph, x, FLOAT64)
        y = as_dtype(graph, op.fold(graph, x), inputs[0].dtype)
        return [reshape(graph, y, op.result_shape(x))]

    def reference(self, x: Any, *axes: Any) -> Any:
        wide = x.astype(FLOAT64) if self.needs_floats and x.dtype.kind != "f" else x
        return np.asarray(self.given(*axes).fold_reference(wide)).astype(x.dtype)

    def gradient(self, back: Backward) -> None:
        inputs = [back.dy(), back.x[0], back.y[0], *back.x[1:]]
        back.add(f"{self.op_type}Gradient", inputs, [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if self.axes:
            inputs = [inputs[0], onnx.constant(self.axes, INT64)]
        elif inputs[1:] and onnx.type_of(inputs[1]).dtype != INT64:
            inputs = [inputs[0], onnx.node("Cast", inputs[1], to=INT64)]
        options = {"noop_with_empty_axes": 1} if self.noop_with_empty_axes else {}
        return [onnx.node(self.op_type, *inputs, keepdims=int(self.keepdims), **options)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 3, 2, 19)
        yield Sample(x)
        yield Sample(x, int64(0, -2), keepdims=0)
        if not cls.needs_floats:
            yield Sample(integers(rng, 3, 19), axes=[1])
        yield Sample(floats(rng, 0, 3), axes=[1])
        yield Sample(x, axes=[3], error="out of range")
        if BOOL not in cls.dtypes:
            yield Sample(bools(rng, 2), error="must be float32")


@register("ReduceSum")
class ReduceSum(AxesReduction):
    """Y = the sum of X over `axes`, by default all of them"""

    def fold(self, graph: Graph, x: Value) -> Value:
        return reduce(graph, "sum", self.folded(x), x)

    def fold_reference(self, x: Any) -> Any:
        return x.sum(self.folded(x), x.dtype, keepdims=self.keepdims)


@register("ReduceMean")
class ReduceMean(AxesReduction):
    """Y = the mean of X over `axes`, by default all of them. The mean of nothing is 0."""

    needs_floats = True

    def fold(self, graph: Graph, x: Value) -> Value:
        total = reduce(graph, "sum", self.folded(x), x)
        return elementwise(graph, lambda each: each / self.count(x), total)

    def fold_reference(self, x: Any) -> Any:
        return x.sum(self.folded(x), keepdims=self.keepdims) / self.count(x)


@register("ReduceMax")
class ReduceMax(AxesReduction):
    """Y = the largest of X over `axes`, by default all of them"""

    dtypes = (*NUMBERS, BOOL)

    def fold(self, graph: Graph, x: Value) -> Value:
        return reduce(graph, "max", self.folded(x), x)

    def fold_reference(self, x: Any) -> Any:
        return x.max(self.folded(x), keepdims=self.keepdims, initial=lowest(x.dtype))


@register("ReduceMin")
class ReduceMin(AxesReduction):
    """Y = the smallest of X over `axes`, by default all of them"""

    dtypes = (*NUMBERS, BOOL)

    def fold(self, graph: Graph, x: Value) -> Value:
        return reduce(graph, "min", self.folded(x), x)

    def fold_reference(self, x: Any) -> Any:
        return x.min(self.folded(x), keepdims=self.keepdims, initial=highest(x.dtype))


@register("ReduceL1")
class ReduceL1(AxesReduction):
    """Y = the sum of |X| over `axes`, by default all of them"""

    def fold(self, graph: Graph, x: Value) -> Value:
        return reduce(graph, "sum", self.folded(x), x, of=abs)

    def fold_reference(self, x: Any) -> Any:
        return np.abs(x).sum(self.folded(x), x.dtype, keepdims=self.keepdims)


@register("ReduceL2")
class ReduceL2(AxesReduction):
    """Y = the root of the sum of X^2 over `axes`, by default all of them"""

    needs_floats = True

    def fold(self, graph: Graph, x: Value) -> Value:
        squares = reduce(graph, "sum", self.folded(x), x, of=lambda each: each * each)
        return elementwise(graph, expr.sqrt, squares)

    def fold_reference(self, x: Any) -> Any:
        return np.sqrt(np.square(x).sum(self.folded(x), keepdims=self.keepdims))


@register("ReduceProd")
class ReduceProd(AxesReduction):
    """Y = the product of X over `axes`, by default all of them"""

    def fold(self, graph: Graph, x: Value) -> Value:
        return reduce(graph, "prod", self.folded(x), x)

    def fold_reference(self, x: Any) -> Any:
        return x.prod(self.folded(x), x.dtype, keepdims=self.keepdims)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(np.array([[2, 0.5, -3], [4, 0, 1.5], [0, 0, 2]], np.float32), axes=[1])
        yield Sample(floats(rng, 0, 3), axes=[0])


@register("ReduceSumSquare")
class ReduceSumSquare(AxesReduction):
    """Y = the sum of X^2 over `axes`, by default all of them"""

    def fold(self, graph: Graph, x: Value) -> Value:
        return reduce(graph, "sum", self.folded(x), x, of=lambda each: each * each)

    def fold_reference(self, x: Any) -> Any:
        return np.square(x).sum(self.folded(x), x.dtype, keepdims=self.keepdims)


class _Logarithmic(AxesReduction):
    needs_floats = True

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 3, 19, within=(195, 200)), axes=[1])
        yield Sample(floats(rng, 0, 3), axes=[1])


@register("ReduceLogSum")
class ReduceLogSum(_Logarithmic):
    """Y = ln of the sum of X over `axes`, by default all of them"""

    def fold(self, graph: Graph, x: Value) -> Value:
        return elementwise(graph, expr.log, reduce(graph, "sum", self.folded(x), x))

    def fold_reference(self, x: Any) -> Any:
        return np.log(x.sum(self.folded(x), keepdims=self.keepdims))


@register("ReduceLogSumExp")
class ReduceLogSumExp(_Logarithmic):
    """Y = ln of the sum of exp(X) over `axes`, by default all of them, without overflow"""

    def fold(self, graph: Graph, x: Value) -> Value:
        axes = self.folded(x)
        peak = reduce(graph, "max", axes, x)
        shift = elementwise(graph, lambda peak: expr.where(expr.is_finite(peak), peak, 0), peak)
        total = reduce(graph, "sum", axes, x, shift, of=lambda x, shift: expr.exp(x - shift))
        return elementwise(graph, lambda total, shift: expr.log(total) + shift, total, shift)

    def fold_reference(self, x: Any) -> Any:
        return np.logaddexp.reduce(x, self.folded(x), keepdims=self.keepdims)  # type: ignore[call-overload]


class _MeanOrNaN(ReduceMean):
    def count(self, x: Any) -> int:
        return math.prod(x.shape[axis] for axis in self.folded(x))


@register("OnnxReduce")
class OnnxReduce(AxesReduction):
    """Reduce`kind`, as older imports wrote it. Here the mean of nothing is NaN."""

    signature = "X, axes -> Y"
    kind: Literal[
        "Sum", "Prod", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"
    ]

    def _meaning(self) -> Operator:
        name = f"Reduce{self.kind}"
        cls: Any = _MeanOrNaN if self.kind == "Mean" else operator_class(name)
        return cls(
            op_type=name,
            axes=self.axes,
            keepdims=self.keepdims,
            noop_with_empty_axes=self.noop_with_empty_axes,
        )

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return self._meaning().infer(inputs)

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return graph.add(self._meaning(), *inputs)

    def reference(self, x: Any, *axes: Any) -> Any:
        return self._meaning().reference(x, *axes)

    def gradient(self, back: Backward) -> None:
        self._meaning().gradient(back)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return self._meaning().to_onnx(onnx, inputs)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 2, 3, 4)
        yield Sample(x, int64(0, -1), kind="Mean", keepdims=False)
        yield Sample(x, int64(), kind="L2")
        yield Sample(x, int64(), kind="Sum", noop_with_empty_axes=True)
        yield Sample(x[:0], int64(0), kind="Sum")
        yield Sample(x, int64(3), kind="Sum", error="out of range")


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
