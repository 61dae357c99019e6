"""Cross-entropy of probabilities with integer labels, accuracy, and the mean of a loss."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, log, maximum, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import FLOAT32, INT32, TensorType, common_dtype, require, require_shape
from netgraph.ops.losses.labels import (
    SMALLEST_PROBABILITY,
    LabelledScore,
    check_labels,
    columns_and_labels,
    labelled_scores,
    onnx_pick,
    reference_one_hot,
    sample_probabilities,
)
from netgraph.primitives import elementwise, reduce, reshape


def _matrix(x: Any) -> tuple[int, int]:
    """A vector is one row."""
    return (x.shape[0], math.prod(x.shape[1:])) if x.ndim > 1 else (1, x.size)


@register("LabelCrossEntropy")
class LabelCrossEntropy(Operator):
    """Y[i] = -log(max(X[i, labels[i]], 1e-20))"""

    signature = "X, labels -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, labels = inputs
        common_dtype([x])
        check_labels(labels, _matrix(x)[0])
        return [x.like([labels.size])]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, labels = inputs
        picked = labelled_scores(graph, reshape(graph, x, _matrix(x)), labels)
        y = elementwise(graph, lambda p: -log(maximum(p, SMALLEST_PROBABILITY)), picked)
        return [reshape(graph, y, [labels.size])]

    def reference(self, x: Any, labels: Any) -> Any:
        x = x.reshape(_matrix(x))
        return -np.log(np.maximum(x[reference_one_hot(labels, x)], SMALLEST_PROBABILITY))

    def gradient(self, back: Backward) -> None:
        back.add("LabelCrossEntropyGradient", [*back.x, back.dy(0)], [back.dx(0)])

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x = onnx.type_of(inputs[0])
        picked = onnx_pick(onnx, onnx.node("Flatten", inputs[0], axis=int(x.ndim > 1)), inputs[1])
        raised = onnx.node("Max", picked, onnx.constant(SMALLEST_PROBABILITY, x.dtype))
        return [onnx.node("Neg", onnx.node("Log", raised))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, labels = sample_probabilities(rng, 4)
        yield Sample(x, labels)
        yield Sample(x[:0], labels[:0])
        yield Sample(x, labels - 5, error="out of range for 5 classes")
        yield Sample(x, x[:, 0], error="labels must be int32 or int64")


@register("LabelCrossEntropyGradient")
class LabelCrossEntropyGradient(Operator):
    """dX[i, labels[i]] = -dY[i] / max(X[i, labels[i]], 1e-20), and 0 elsewhere."""

    signature = "X, labels, dY -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, labels, dy = inputs
        common_dtype([x, dy])
        check_labels(labels, _matrix(x)[0])
        require_shape("dY", dy, [labels.size])
        return [x.like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def formula(p: Any, dy: Any, column: Any, label: Any) -> Any:
            return where(column == label, -dy / maximum(p, SMALLEST_PROBABILITY), 0)

        x, labels, dy = inputs
        p, dy = reshape(graph, x, _matrix(x)), reshape(graph, dy, (dy.size, 1))
        dx = elementwise(graph, formula, p, dy, *columns_and_labels(graph, p, labels))
        return [reshape(graph, dx, x.shape)]

    def reference(self, x: Any, labels: Any, dy: Any) -> Any:
        p = np.maximum(x.reshape(_matrix(x)), SMALLEST_PROBABILITY)
        return np.where(reference_one_hot(labels, p), -dy[:, None] / p, 0).reshape(x.shape)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for rows in (0, 4):
            x, labels = sample_probabilities(rng, rows)
            yield Sample(x, labels, x[:, 0].copy())
        yield Sample(x, labels, x, error="dY must have shape")


@register("Accuracy")
class Accuracy(Operator):
    """The fraction of rows whose label is among the `top_k` highest scores.

    Ties go to the lower index. A NaN counts against the label, and no rows give 0.
    """

    top_k: int = 1
    signature = "X, labels -> Y"

    def __post_init__(self) -> None:
        if self.top_k < 1:
            raise NetError(f"top_k must be at least 1, not {self.top_k}")

    @staticmethod
    def _outranks(score: Any, picked: Any, column: Any, label: Any) -> Any:
        return ~(score <= picked) | ((score == picked) & (column < label))

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, labels = inputs
        common_dtype([x])
        require(x.ndim == 2, "X must be a matrix of rows by classes")
        check_labels(labels, x.shape[0])
        return [TensorType((), FLOAT32)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, labels = inputs
        columns, labels = columns_and_labels(graph, x, labels)
        operands = x, graph.apply(LabelledScore(), x, labels), columns, labels
        rank = reduce(graph, "sum", [1], *operands, of=lambda *v: cast(self._outranks(*v), INT32))
        top_k = min(self.top_k, x.shape[1])
        right = reduce(graph, "sum", [0], rank, of=lambda rank: cast(rank < top_k, INT32))
        fraction = elementwise(graph, lambda n: cast(n, FLOAT32) / max(labels.size, 1), right)
        return [reshape(graph, fraction, ())]

    def reference(self, x: Any, labels: Any) -> Any:
        right = 0
        for row, label in zip(x, labels.ravel(), strict=True):
            beaten = np.sum(row[:label] < row[label]) + np.sum(row[label:] <= row[label])
            right += len(row) - beaten < min(self.top_k, len(row))
        return np.array(right / max(len(x), 1), FLOAT32)

    def gradient(self, back: Backward) -> None:
        """A count has no slope."""

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, labels = sample_probabilities(rng, 20)
        yield Sample(x, labels, differentiable=())
        yield Sample(x.round(1), labels, top_k=2, differentiable=())
        yield Sample(x[:0], labels[:0], differentiable=())
        yield Sample(x, labels + 5, error="out of range for 5 classes")
        yield Sample(x, labels, top_k=0, error="at least 1")


@register("AveragedLoss")
class AveragedLoss(Operator):
    """Y = the mean of all of X, or 0 if X is empty."""

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType((), common_dtype(inputs))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (x,) = inputs
        total = reduce(graph, "sum", range(x.ndim), x)
        return [reshape(graph, elementwise(graph, lambda t: t / max(x.size, 1), total), ())]

    def reference(self, x: Any) -> Any:
        return np.asarray(x.sum() / max(x.size, 1), x.dtype)

    def gradient(self, back: Backward) -> None:
        back.add("AveragedLossGradient", [back.x[0], back.dy(0)], [back.dx(0)])

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("ReduceMean", *inputs, keepdims=0)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.standard_normal((3, 7), np.float32))
        yield Sample(np.array([], np.float32))
        yield Sample(np.array([1], np.int32), error="must be float32")


@register("AveragedLossGradient")
class AveragedLossGradient(Operator):
    """dX = dY / (the size of X), everywhere."""

    signature = "X, dY -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        require(inputs[1].size == 1, "dY must hold one value")
        return [inputs[0].like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, dy = inputs
        return [elementwise(graph, lambda _, dy: dy / max(x.size, 1), x, reshape(graph, dy, ()))]

    def reference(self, x: Any, dy: Any) -> Any:
        return np.full_like(x, dy.item() / max(x.size, 1))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.standard_normal((3, 7), np.float32)
        yield Sample(x, x[0, :1])
        yield Sample(x[:0], x[0, :1])
        yield Sample(x, x, error="one value")
