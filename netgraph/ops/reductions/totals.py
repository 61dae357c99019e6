"""Reductions of a whole tensor to one number."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import FLOATS, INT64, NUMBERS, Shape, TensorType, common_dtype, require
from netgraph.ops.elementwise.base import interpret
from netgraph.ops.elementwise.unary import sign
from netgraph.ops.sample_tensors import bools, floats
from netgraph.ops.sparse.zeros import as_dense_type, stored_values
from netgraph.primitives import broadcast, elementwise, reduce, reshape


class _Averaging(Operator):
    average: bool = False

    def divided(self, graph: Graph, total: Value, x: Value) -> Value:
        if not self.average:
            return total
        return elementwise(graph, lambda each: each / max(as_dense_type(x).size, 1), total)


class _Total(_Averaging):
    shape: ClassVar[Shape] = ()
    reads_encoded = True

    def term(self, x: Any) -> Any:
        """What is summed. Plain arithmetic, so it works on an expression and on an array."""
        return x

    def onnx_term(self, onnx: Exporter, x: str) -> str:
        return x

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dtype = common_dtype([as_dense_type(inputs[0])], FLOATS if self.average else NUMBERS)
        return [TensorType(self.shape, dtype)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x = stored_values(graph, inputs[0])
        total = reduce(graph, "sum", range(x.ndim), x, of=self.term)
        return [self.divided(graph, reshape(graph, total, self.shape), inputs[0])]

    def reference(self, x: Any) -> Any:
        total = np.sum(self.term(x), dtype=x.dtype).reshape(self.shape)
        return total / max(x.size, 1) if self.average else total

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        op_type = "ReduceMean" if self.average else "ReduceSum"
        total = onnx.node(op_type, self.onnx_term(onnx, inputs[0]), keepdims=0)
        return [onnx.node("Unsqueeze", total, onnx.constant([0], INT64)) if self.shape else total]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 3, 19))
        yield Sample(floats(rng, 3, 19), average=1)
        yield Sample(floats(rng, 0), average=1)
        yield Sample(bools(rng, 2), error="must be float32")


@register("SumElements", "SumElementsInt")
class SumElements(_Total):
    """Y = sum(X), or mean(X) with `average`, as a scalar"""

    def gradient(self, back: Backward) -> None:
        back.add("SumElementsGradient", [back.x[0], back.dy()], [back.dx()], inherit=True)


@register("SumSqrElements")
class SumSqrElements(_Total):
    """Y = sum(X^2), or mean(X^2) with `average`, as a scalar"""

    def term(self, x: Any) -> Any:
        return x * x

    def onnx_term(self, onnx: Exporter, x: str) -> str:
        return onnx.node("Mul", x, x)

    def gradient(self, back: Backward) -> None:
        back.add("LpNormGradient", [back.x[0], back.dy()], [back.dx()], inherit=True)


@register("LpNorm")
class LpNorm(SumSqrElements):
    """Y = sum(|X|^p), or the mean with `average`, in shape [1]. No root is taken."""

    p: Literal[1, 2] = 2
    shape = (1,)

    def term(self, x: Any) -> Any:
        return abs(x) if self.p == 1 else x * x

    def onnx_term(self, onnx: Exporter, x: str) -> str:
        return onnx.node("Abs", x) if self.p == 1 else super().onnx_term(onnx, x)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield from super().samples(rng)
        yield Sample(floats(rng, 3, 19), p=1)
        yield Sample(floats(rng, 2), p=3, error="must be 1 or 2")


@register("SumElementsGradient")
class SumElementsGradient(_Averaging):
    """dX = dY everywhere, over the size of X with `average`"""

    signature = "X, dY -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        require(inputs[1].size == 1, "dY must hold one number")
        return [inputs[0].like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, dy = inputs
        return [broadcast(graph, self.divided(graph, reshape(graph, dy, ()), x), x.shape)]

    def reference(self, x: Any, dy: Any) -> Any:
        return np.full_like(x, dy.item() / (max(x.size, 1) if self.average else 1))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 3, 19), floats(rng, 1), average=1)
        yield Sample(floats(rng, 0), floats(rng, 1))
        yield Sample(floats(rng, 2), floats(rng, 2), error="one number")


@register("LpNormGradient")
class LpNormGradient(SumElementsGradient):
    """dX = dY * sign(X) if p is 1, or dY * 2 * X; over the size of X with `average`"""

    p: Literal[1, 2] = 2

    def _slope(self, x: Any, dy: Any) -> Any:
        return dy * (sign(x) if self.p == 1 else 2 * x)

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, dy = inputs
        return [elementwise(graph, self._slope, x, self.divided(graph, reshape(graph, dy, ()), x))]

    def reference(self, x: Any, dy: Any) -> Any:
        return interpret(self._slope, x, super().reference(x, dy))
