"""Ops that compare two tensors of one shape, and give a number for each row."""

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
from netgraph.ir.types import INT64, TensorType, common_dtype, require_shape
from netgraph.ops.losses.labels import SMALLEST_PROBABILITY
from netgraph.primitives import elementwise, reduce, reshape

_SMALLEST_SQUARE = 1e-12


def _row_sum(graph: Graph, *inputs: Value, of: Any) -> Value:
    return reduce(graph, "sum", [1], *inputs, of=of)


def _norms(rows: np.ndarray) -> np.ndarray:
    return np.linalg.norm(rows, axis=1, keepdims=True).clip(_SMALLEST_SQUARE**0.5)


def _onnx_row_sum(onnx: Exporter, x: str) -> str:
    return onnx.node("ReduceSum", x, onnx.constant([1], INT64), keepdims=0)


def _sample_pairs(rng: np.random.Generator) -> Iterable[list[np.ndarray]]:
    for shape in ((0, 3), (3, 2, 5)):
        a, gap = 0.2 + rng.random((2, *shape), np.float32)
        yield [a, a + np.where(gap > 0.7, gap, -0.1)]


class _Pairwise(Operator):
    """A sum of `term` over each row."""

    signature = "A, B -> Y"
    gradient_count: ClassVar[int] = 2

    @staticmethod
    def matrix(x: Any) -> tuple[int, int]:
        return math.prod(x.shape[:1]), math.prod(x.shape[1:])

    @staticmethod
    def term(a: Any, b: Any) -> Any:
        raise NotImplementedError

    @staticmethod
    def slopes(a: Any, b: Any) -> tuple[Any, ...]:
        raise NotImplementedError

    def onnx_rows(self, onnx: Exporter, a: str, b: str) -> str:
        raise NotImplementedError

    def forward(self, graph: Graph, a: Value, b: Value) -> Value:
        return _row_sum(graph, a, b, of=self.term)

    def backward(self, graph: Graph, a: Value, b: Value, dy: Value) -> Any:
        return elementwise(graph, lambda a, b, dy: [s * dy for s in self.slopes(a, b)], a, b, dy)

    def reference_rows(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Y, from two matrices."""
        raise NotImplementedError

    def reference_slopes(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, ...]:
        raise NotImplementedError

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        require_shape("the second input", inputs[1], inputs[0].shape)
        return [inputs[0].like(self.matrix(inputs[0])[:1])]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        y = self.forward(graph, *(reshape(graph, each, self.matrix(each)) for each in inputs))
        return [reshape(graph, y, [y.size])]

    def reference(self, a: Any, b: Any) -> Any:
        return self.reference_rows(a.reshape(self.matrix(a)), b.reshape(self.matrix(a)))

    def gradient(self, back: Backward) -> None:
        results = [back.dx(at) for at in range(self.gradient_count)]
        back.add(f"{self.op_type}Gradient", [*back.x, back.dy(0)], results)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x = onnx.type_of(inputs[0])
        axis = min(x.ndim, 1) if self.matrix(x)[:1] == x.shape[:1] else 0
        return [self.onnx_rows(onnx, *(onnx.node("Flatten", each, axis=axis) for each in inputs))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for a, b in _sample_pairs(rng):
            yield Sample(a, b)
        yield Sample(a, b[1:], error="second input must have shape")


class _PairwiseGradient(Operator):
    signature = "A, B, dY -> dA, dB"
    of: ClassVar[_Pairwise]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        require_shape("dY", inputs[2], self.of.infer(inputs[:2])[0].shape)
        return [inputs[0].like()] * self.of.gradient_count

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        a, b = (reshape(graph, each, self.of.matrix(each)) for each in inputs[:2])
        results = self.of.backward(graph, a, b, reshape(graph, inputs[2], (inputs[2].size, 1)))
        results = results if isinstance(results, list) else [results]
        return [reshape(graph, each, inputs[0].shape) for each in results]

    def reference(self, a: Any, b: Any, dy: Any) -> Any:
        slopes = self.of.reference_slopes(*(each.reshape(self.of.matrix(a)) for each in (a, b)))
        return tuple((each * dy[:, None]).reshape(a.shape) for each in slopes)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for a, b in _sample_pairs(rng):
            yield Sample(a, b, rng.standard_normal(len(a), np.float32))
        yield Sample(a, b, b, error="dY must have shape")


@register("SquaredL2Distance")
class SquaredL2Distance(_Pairwise):
    """Y[i] = sum((A[i] - B[i]) ** 2) / 2"""

    @staticmethod
    def term(a: Any, b: Any) -> Any:
        return (a - b) * (a - b) * 0.5

    @staticmethod
    def slopes(a: Any, b: Any) -> tuple[Any, ...]:
        return a - b, b - a

    def reference_rows(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.square(a - b).sum(1) / 2

    def reference_slopes(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, ...]:
        return a - b, -(a - b)

    def onnx_rows(self, onnx: Exporter, a: str, b: str) -> str:
        gap = onnx.node("Sub", a, b)
        total = _onnx_row_sum(onnx, onnx.node("Mul", gap, gap))
        return onnx.node("Mul", total, onnx.node("CastLike", onnx.constant(0.5, np.float32), a))


@register("L1Distance")
class L1Distance(_Pairwise):
    """Y[i] = sum(abs(A[i] - B[i]))"""

    @staticmethod
    def term(a: Any, b: Any) -> Any:
        return abs(a - b)

    @staticmethod
    def slopes(a: Any, b: Any) -> tuple[Any, ...]:
        sign = expr.where(a > b, 1, expr.where(a < b, -1, a - b))
        return sign, -sign

    def reference_rows(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.abs(a - b).sum(1)

    def reference_slopes(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, ...]:
        return np.sign(a - b), np.sign(b - a)

    def onnx_rows(self, onnx: Exporter, a: str, b: str) -> str:
        return _onnx_row_sum(onnx, onnx.node("Abs", onnx.node("Sub", a, b)))


@register("DotProduct")
class DotProduct(_Pairwise):
    """Y[i] = sum(A[i] * B[i])"""

    @staticmethod
    def term(a: Any, b: Any) -> Any:
        return a * b

    @staticmethod
    def slopes(a: Any, b: Any) -> tuple[Any, ...]:
        return b, a

    def reference_rows(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", a, b)

    def reference_slopes(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, ...]:
        return b, a

    def onnx_rows(self, onnx: Exporter, a: str, b: str) -> str:
        return _onnx_row_sum(onnx, onnx.node("Mul", a, b))


@register("CrossEntropy")
class CrossEntropy(_Pairwise):
    """Y[i] = -sum(labels[i] * log(max(X[i], 1e-20))). Only X gets a gradient."""

    signature = "X, labels -> Y"
    gradient_count = 1

    @staticmethod
    def matrix(x: Any) -> tuple[int, int]:
        return _Pairwise.matrix(x) if x.ndim > 1 else (1, x.size)

    @staticmethod
    def term(a: Any, b: Any) -> Any:
        return -b * expr.log(expr.maximum(a, SMALLEST_PROBABILITY))

    @staticmethod
    def slopes(a: Any, b: Any) -> tuple[Any, ...]:
        return (-b / expr.maximum(a, SMALLEST_PROBABILITY),)

    def reference_rows(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return -(b * np.log(a.clip(SMALLEST_PROBABILITY))).sum(1)

    def reference_slopes(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, ...]:
        return (-b / a.clip(SMALLEST_PROBABILITY),)

    def onnx_rows(self, onnx: Exporter, a: str, b: str) -> str:
        floor = onnx.node("CastLike", onnx.constant(SMALLEST_PROBABILITY, np.float32), a)
        logs = onnx.node("Log", onnx.node("Max", a, floor))
        return onnx.node("Neg", _onnx_row_sum(onnx, onnx.node("Mul", b, logs)))


@register("CosineSimilarity")
class CosineSimilarity(_Pairwise):
    """Y[i] = sum(A[i] * B[i]) / (norm(A[i]) * norm(B[i])), where a norm is at least 1e-6."""

    @staticmethod
    def _cosine(ab: Any, aa: Any, bb: Any) -> Any:
        return (
            ab
            / expr.sqrt(expr.maximum(aa, _SMALLEST_SQUARE))
            / expr.sqrt(expr.maximum(bb, _SMALLEST_SQUARE))
        )

    def _slopes(self, a: Any, b: Any, ab: Any, aa: Any, bb: Any) -> tuple[Any, ...]:
        return tuple(
            self._cosine(
                other - own * expr.where(square > _SMALLEST_SQUARE, ab / square, 0), aa, bb
            )
            for own, other, square in ((a, b, aa), (b, a, bb))
        )

    def _products(self, graph: Graph, a: Value, b: Value) -> list[Value]:
        return [_row_sum(graph, *pair, of=DotProduct.term) for pair in ((a, b), (a, a), (b, b))]

    def forward(self, graph: Graph, a: Value, b: Value) -> Value:
        return elementwise(graph, self._cosine, *self._products(graph, a, b))

    def backward(self, graph: Graph, a: Value, b: Value, dy: Value) -> Any:
        operands = dy, a, b, *self._products(graph, a, b)
        return elementwise(graph, lambda dy, *v: [s * dy for s in self._slopes(*v)], *operands)

    def reference_rows(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return ((a * b).sum(1, keepdims=True) / _norms(a) / _norms(b)).ravel()

    def reference_slopes(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, ...]:
        def slope(own: np.ndarray, other: np.ndarray) -> np.ndarray:
            is_long = np.square(own).sum(1, keepdims=True) > _SMALLEST_SQUARE
            along = np.where(is_long, (a * b).sum(1, keepdims=True) / _norms(own) ** 2, 0)
            return (other - along * own) / _norms(a) / _norms(b)

        return slope(a, b), slope(b, a)

    def onnx_rows(self, onnx: Exporter, a: str, b: str) -> str:
        floor = onnx.node("CastLike", onnx.constant(_SMALLEST_SQUARE, np.float32), a)
        y = _onnx_row_sum(onnx, onnx.node("Mul", a, b))
        for each in (a, b):
            square = _onnx_row_sum(onnx, onnx.node("Mul", each, each))
            y = onnx.node("Div", y, onnx.node("Sqrt", onnx.node("Max", square, floor)))
        return y


@register("SquaredL2DistanceGradient")
class SquaredL2DistanceGradient(_PairwiseGradient):
    """dA[i] = dY[i] * (A[i] - B[i]), and dB = -dA."""

    of = SquaredL2Distance()


@register("L1DistanceGradient")
class L1DistanceGradient(_PairwiseGradient):
    """dA[i] = dY[i] * sign(A[i] - B[i]), and dB = -dA."""

    of = L1Distance()


@register("DotProductGradient")
class DotProductGradient(_PairwiseGradient):
    """dA[i] = dY[i] * B[i], and dB[i] = dY[i] * A[i]."""

    of = DotProduct()


@register("CrossEntropyGradient")
class CrossEntropyGradient(_PairwiseGradient):
    """dX[i] = -dY[i] * labels[i] / max(X[i], 1e-20)"""

    signature = "X, labels, dY -> dX"
    of = CrossEntropy()


@register("CosineSimilarityGradient")
class CosineSimilarityGradient(_PairwiseGradient):
    """dA[i] = dY[i] * (B[i] / (norm(A[i]) * norm(B[i])) - Y[i] * A[i] / norm(A[i]) ** 2); dB alike."""

    of = CosineSimilarity()
