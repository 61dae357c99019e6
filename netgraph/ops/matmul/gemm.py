"""The scaled product and sum of the BLAS."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import TensorType, broadcast_shapes, common_dtype, require
from netgraph.ops.exporting import ExportedAsIs
from netgraph.primitives import elementwise, reshape, transpose
from netgraph.primitives.product import matmul


@register("Gemm")
class Gemm(ExportedAsIs):
    """Y = alpha * A @ B + beta * C, where B is a matrix and C broadcasts to Y

    `transA` and `transB` swap the last two axes first. With a beta of 0, C is not read.
    """

    signature = "A, B, C? -> Y"
    alpha: float = 1.0
    beta: float = 1.0
    transA: bool = False
    transB: bool = False

    def _order_of_a(self, rank: int) -> list[int]:
        axes = list(range(rank))
        return [*axes[:-2], *axes[:-3:-1]] if self.transA else axes

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        a, b, *c = inputs
        require(a.ndim >= 1 and b.ndim == 2, "A must have an axis, and B two")
        *rows, depth = (a.shape[axis] for axis in self._order_of_a(a.ndim))
        inner, columns = b.shape[::-1] if self.transB else b.shape
        require(depth == inner, f"the axes to be summed over differ: {depth} and {inner}")
        shape = (*rows, columns)
        require(broadcast_shapes(shape, *(e.shape for e in c)) == shape, "C must broadcast to Y")
        return [a.like(shape)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        a, b, *c = inputs
        a = transpose(graph, a, self._order_of_a(a.ndim))
        rows = reshape(graph, a, (1, a.size)) if a.ndim == 1 else a
        y = matmul(graph, rows, transpose(graph, b, (1, 0)) if self.transB else b)
        if c and self.beta:
            y = elementwise(graph, lambda y, c: y * self.alpha + c * self.beta, y, *c)
        elif self.alpha != 1:
            y = elementwise(graph, lambda y: y * self.alpha, y)
        return [reshape(graph, y, self.infer(inputs)[0].shape)]

    def reference(self, a: np.ndarray, b: np.ndarray, c: Any = 0) -> Any:
        product = a.transpose(self._order_of_a(a.ndim)) @ (b.T if self.transB else b)
        return self.alpha * product + (self.beta * c if self.beta else 0)

    def gradient(self, back: Backward) -> None:
        scaled = back.add("Scale", [back.dy()], [back.temporary("scaled")], scale=self.alpha)
        flips = {"trans_a": self.transA, "trans_b": self.transB}
        back.add("BatchMatMulGradient", [*back.x[:2], scaled], [back.dx(0), back.dx(1)], **flips)  # type: ignore[arg-type]
        if back.x[2:]:
            back.add("ExpandGradient", [back.dy(), back.x[2]], [back.dx(2)])
            back.add("Scale", [back.dx(2)], [back.dx(2)], scale=self.beta)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        a, b, *c = inputs
        tensor = onnx.type_of(a)
        if tensor.ndim == 2:
            return super().to_onnx(onnx, inputs)
        a = onnx.node("Transpose", a, perm=self._order_of_a(tensor.ndim))
        y = onnx.node("MatMul", a, onnx.node("Transpose", b) if self.transB else b)
        terms = [(y, self.alpha), *((each, self.beta) for each in c if self.beta)]
        scaled = (onnx.node("Mul", x, onnx.constant(k, tensor.dtype)) for x, k in terms)
        return [onnx.node("Sum", *scaled)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        a, b, c = (rng.random(shape, np.float32) for shape in ((4, 3), (5, 4), (3, 1)))
        yield Sample(a, b, c, transA=True, transB=True, alpha=0.25, beta=3.0)
        yield Sample(rng.random((2, 3, 5), np.float32), b)
        yield Sample(b[:0], a)
        yield Sample(a, b, error="summed over differ")
