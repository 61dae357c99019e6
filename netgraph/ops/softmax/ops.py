"""Softmax, LogSoftmax and their gradients."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.expr import exp, log
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import Shape, TensorType, common_dtype, normalize_axis, require_shape
from netgraph.ops.along_axis import AlongAxis
from netgraph.ops.extents import folded_shape
from netgraph.ops.softmax import kernels
from netgraph.primitives import elementwise, reduce, reshape


class SoftmaxPass(AlongAxis):
    """Y, then `peak = max(X)` and `total = sum(exp(X - peak))`, which keep the axis."""

    logarithmic: bool = False

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        folded = x.like(folded_shape(x.shape, [self.axis]))
        return [x.like(), folded, folded]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x,), (y, peak, total) = inputs, outputs
        emit.reduce("max", lambda x: x, [x], peak)
        emit.reduce("sum", lambda x, peak: exp(x - peak), [x, peak], total)
        if self.logarithmic:
            emit.map(lambda x, peak, total: x - peak - log(total), [x, peak, total], [y])
        else:
            emit.map(lambda x, peak, total: exp(x - peak) / total, [x, peak, total], [y])

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        kernels.launch(emit, self.logarithmic, *self.three_axes(*inputs), *outputs)

    def bind_cuda(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        from netgraph.ops.softmax import softmax_cuda

        if not softmax_cuda.launch(emit, self.logarithmic, self.three_axes(*inputs, *outputs)):
            self.bind(emit, inputs, outputs)

    def may_overwrite(self, input_index: int, output_index: int) -> bool:
        return output_index == 0


def reference_log_softmax(x: np.ndarray, axes: Shape) -> np.ndarray:
    shifted = x - x.max(axes, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axes, keepdims=True)) if x.size else x


class _OverAxes(Operator):
    axis: int = 1
    flatten: bool = True
    logarithmic: ClassVar[bool] = False

    def _axes(self, x: Any) -> Shape:
        first = normalize_axis(self.axis, x.ndim)
        return tuple(range(first, x.ndim)) if self.flatten else (first,)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        self._axes(inputs[0])
        require_shape("dY", inputs[-1], inputs[0].shape)
        return [inputs[0].like()]

    @classmethod
    def _cases(cls, rng: np.random.Generator) -> Iterable[tuple[np.ndarray, dict[str, Any]]]:
        yield rng.standard_normal((2, 3, 7), np.float32), {}
        yield rng.standard_normal((2, 3, 7), np.float32), {"flatten": False}
        yield 80 + rng.standard_normal((3, 5), np.float32), {"axis": -1}
        yield np.zeros((0, 4), np.float32), {}


@register("Softmax")
class Softmax(_OverAxes):
    """Y = exp(X) / sum(exp(X)), over all axes from `axis` on, or with `flatten=0` that one alone."""

    in_place = [(0, 0)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (x,), (first, *rest) = inputs, self._axes(inputs[0])
        rows = reshape(graph, x, (*x.shape[:first], math.prod(x.shape[first:]))) if rest else x
        y = graph.apply(SoftmaxPass(axis=first, logarithmic=self.logarithmic), rows)
        return [reshape(graph, y, x.shape)]

    def reference(self, x: Any) -> Any:
        y = reference_log_softmax(x, self._axes(x))
        return y if self.logarithmic else np.exp(y)

    def gradient(self, back: Backward) -> None:
        back.add(f"{self.op_type}Gradient", [back.y[0], back.dy(0)], [back.dx(0)], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        (x,), (first, *rest) = inputs, self._axes(onnx.type_of(inputs[0]))
        if not rest:
            return [onnx.node(self.op_type, x, axis=first)]
        y = onnx.node(self.op_type, onnx.node("Flatten", x, axis=first), axis=1)
        return [onnx.node("Reshape", y, onnx.node("Shape", x), allowzero=1)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for x, args in cls._cases(rng):
            yield Sample(x, **args)
        yield Sample(x, axis=2, error="out of range")


@register("LogSoftmax")
class LogSoftmax(Softmax):
    """Y = X - log(sum(exp(X))), over the same axes as in Softmax."""

    logarithmic = True


@register("SoftmaxGradient")
class SoftmaxGradient(_OverAxes):
    """dX = Y * (dY - sum(Y * dY))"""

    signature = "Y, dY -> dX"
    in_place = [(1, 0)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        total = reduce(graph, "sum", self._axes(inputs[0]), *inputs, of=lambda y, dy: y * dy)
        return [elementwise(graph, lambda y, dy, total: y * (dy - total), *inputs, total)]

    def reference(self, y: Any, dy: Any) -> Any:
        return y * (dy - (y * dy).sum(self._axes(y), keepdims=True))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for x, args in cls._cases(rng):
            yield Sample(np.sin(x), np.cos(x), **args)
        yield Sample(x, x[:, 1:], error="dY must have shape")


@register("LogSoftmaxGradient")
class LogSoftmaxGradient(SoftmaxGradient):
    """dX = dY - exp(Y) * sum(dY)"""

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        total = reduce(graph, "sum", self._axes(inputs[0]), inputs[1])
        return [elementwise(graph, lambda y, dy, total: dy - exp(y) * total, *inputs, total)]

    def reference(self, y: Any, dy: Any) -> Any:
        return dy - np.exp(y) * dy.sum(self._axes(y), keepdims=True)
