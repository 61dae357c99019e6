"""Fully connected layers."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import Shape, TensorType, common_dtype, normalize_axis, require
from netgraph.ops.extents import matrix_shape
from netgraph.primitives import elementwise, reduce, reshape, transpose
from netgraph.primitives.product import matmul


def as_matrix(graph: Graph, x: Value, axis: int, transposed: bool = False) -> Value:
    matrix = reshape(graph, x, matrix_shape(x.shape, axis))
    return transpose(graph, matrix, (1, 0)) if transposed else matrix


class _Dense(Operator):
    axis: int = 1
    axis_w: int = 1

    @property
    def outputs_first(self) -> bool:
        return "Transposed" not in self.op_type

    def output_shape(self, x: TensorType, w: TensorType) -> Shape:
        features = matrix_shape(x.shape, self.axis)[1]
        outputs, inputs = matrix_shape(w.shape, self.axis_w)[:: 1 if self.outputs_first else -1]
        require(features == inputs, f"X has {features} features, but W expects {inputs}")
        return (*x.shape[: self.axis], outputs)

    def weights(self, w: np.ndarray) -> np.ndarray:
        """As (inputs, outputs), for the references."""
        matrix = w.reshape(matrix_shape(w.shape, self.axis_w))
        return matrix.T if self.outputs_first else matrix


@register("FC", "FCTransposed")
class FC(_Dense):
    """Y = X @ W.T + b, with X flattened to a matrix at `axis` and W at `axis_w`.

    W is (outputs, inputs); for FCTransposed it is (inputs, outputs). `engine="BLAS"` hands the
    product to the BLAS that NumPy is linked with.
    """

    signature = "X, W, b? -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        shape = self.output_shape(*inputs[:2])
        for bias in inputs[2:]:
            require(bias.size == shape[-1], f"b has {bias.size} values for {shape[-1]} outputs")
        return [TensorType(shape, common_dtype(inputs))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x = as_matrix(graph, inputs[0], self.axis)
        w = as_matrix(graph, inputs[1], self.axis_w, self.outputs_first)
        y = matmul(graph, x, w, self.engine)
        for bias in inputs[2:]:
            y = elementwise(graph, lambda y, b: y + b, y, reshape(graph, bias, [bias.size]))
        return [reshape(graph, y, self.output_shape(*inputs[:2]))]

    def reference(self, x: np.ndarray, w: np.ndarray, b: np.ndarray | None = None) -> np.ndarray:
        y = x.reshape(matrix_shape(x.shape, self.axis)) @ self.weights(w)
        return (y if b is None else y + b.ravel()).reshape(*x.shape[: self.axis], y.shape[1])

    def gradient(self, back: Backward) -> None:
        outputs = [
            back.dx(1),
            back.dx(2) if len(back.x) > 2 else back.temporary("no_bias"),
            back.dx(0),
        ]
        back.add(f"{self.op_type}Gradient", [*back.x[:2], back.dy()], outputs, inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x, w = (onnx.type_of(each) for each in inputs[:2])
        kept, features = normalize_axis(self.axis, x.ndim), matrix_shape(x.shape, self.axis)[1]
        rows, weights, *bias = inputs
        if x.ndim != kept + 1:
            rows = onnx.node("Reshape", rows, onnx.constant([0] * kept + [features], np.int64))
        if (w.ndim, self.axis_w) != (2, 1):
            weights = onnx.node("Flatten", weights, axis=self.axis_w)
        bias = [
            b
            if onnx.type_of(b).ndim == 1
            else onnx.node("Reshape", b, onnx.constant([-1], np.int64))
            for b in bias
        ]
        if kept == 1:
            return [onnx.node("Gemm", rows, weights, *bias, transB=int(self.outputs_first))]
        y = onnx.node(
            "MatMul", rows, onnx.node("Transpose", weights) if self.outputs_first else weights
        )
        return [onnx.node("Add", y, *bias) if bias else y]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        def draw(*shape: int) -> np.ndarray:
            return rng.standard_normal(shape, np.float32)

        yield Sample(draw(7, 2, 3), draw(5, 6), draw(5))
        yield Sample(draw(1, 9), draw(4, 9), draw(4))
        yield Sample(draw(2, 3, 4), draw(5, 4), axis=2)
        yield Sample(draw(0, 6), draw(5, 6), draw(5))
        yield Sample(draw(3, 7), draw(5, 6), draw(5), error="7 features")
        yield Sample(draw(3, 6), draw(5, 6), draw(4), error="b has 4")


@register("FCGradient", "FCTransposedGradient")
class FCGradient(_Dense):
    """dW = dY.T @ X, db = the sum of dY's rows, and dX = dY @ W."""

    signature = "X, W, dY -> dW, db, dX?"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, w, dy = inputs
        shape = self.output_shape(x, w)
        require(dy.size == math.prod(shape), f"dY must have shape {list(shape)}")
        return [w, TensorType(shape[-1:], common_dtype(inputs)), x]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, w, dy = inputs
        rows, outputs = as_matrix(graph, x, self.axis), self.output_shape(x, w)[-1]
        dy = reshape(graph, dy, (rows.shape[0], outputs))
        left, right = (dy, rows) if self.outputs_first else (rows, dy)
        dw = matmul(graph, transpose(graph, left, (1, 0)), right, self.engine)
        dx = matmul(
            graph, dy, as_matrix(graph, w, self.axis_w, not self.outputs_first), self.engine
        )
        db = reshape(graph, reduce(graph, "sum", [0], dy), [outputs])
        return [reshape(graph, dw, w.shape), db, reshape(graph, dx, x.shape)]

    def reference(self, x: np.ndarray, w: np.ndarray, dy: np.ndarray) -> Any:
        rows, weights = x.reshape(matrix_shape(x.shape, self.axis)), self.weights(w)
        dy = dy.reshape(len(rows), weights.shape[1])
        dw = dy.T @ rows if self.outputs_first else rows.T @ dy
        return dw.reshape(w.shape), dy.sum(0), (dy @ weights.T).reshape(x.shape)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for rows in (7, 0):
            x, w, dy = (rng.standard_normal(s, np.float32) for s in ((rows, 6), (5, 6), (rows, 5)))
            yield Sample(x, w, dy, outputs=3)
        yield Sample(x, w, w, error="dY must")
