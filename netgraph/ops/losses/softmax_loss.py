"""Softmax and cross-entropy in one op, which is both faster and more exact than the two apart."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import log, minimum, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    INT64,
    TensorType,
    common_dtype,
    require,
    require_shape,
)
from netgraph.ops.extents import matrix_shape
from netgraph.ops.gradient_steps import reaches_side_result
from netgraph.ops.losses.labels import (
    SMALLEST_PROBABILITY,
    check_labels,
    columns_and_labels,
    labelled_scores,
    onnx_pick,
    reference_one_hot,
    sample_probabilities,
)
from netgraph.ops.softmax.ops import Softmax, SoftmaxPass, reference_log_softmax
from netgraph.primitives import elementwise, reduce, reshape

_LARGEST_SURPRISE = -math.log(SMALLEST_PROBABILITY)


def softmax_loss_gradient(back: Backward, **softmax: Any) -> None:
    """For an op that gives P and a loss. `softmax` has the arguments of the Softmax that P is."""
    p, parts = back.y[0], []
    from_p = reaches_side_result(back, 0)
    both = from_p and back.has_dy(1)
    if back.has_dy(1):
        dx = back.temporary("from_loss") if both else back.dx(0)
        inputs = [*back.x, p, back.dy(1)]
        parts.append(back.add(f"{back.op.type}Gradient", inputs, [dx], inherit=True))
    if from_p:
        dx = back.temporary("from_p") if both else back.dx(0)
        parts.append(back.add("SoftmaxGradient", [p, back.dy(0)], [dx], **softmax))
    if both:
        back.add("Sum", parts, [back.dx(0)])


class _SoftmaxLoss(Operator):
    scale: float = 1.0
    label_prob: bool = False
    average_by_batch_size: bool = False
    axis: int = 1

    def _matrix(self, x: Any) -> tuple[int, int]:
        return matrix_shape(x.shape, self.axis)

    def _check(self, x: TensorType, labels: TensorType, *weights: TensorType) -> None:
        rows = self._matrix(x)[0]
        common_dtype([x, *weights, *([labels] if self.label_prob else [])])
        if self.label_prob:
            require(labels.size == x.size, "with label_prob, the labels must have X's size")
        else:
            check_labels(labels, rows)
        require(all(each.size == rows for each in weights), f"there must be {rows} weights")

    def _row_factors(self, graph: Graph, x: Value, weights: Sequence[Value]) -> Value:
        """What each row's cross-entropy is multiplied by."""
        rows = self._matrix(x)[0]
        if not weights:
            return graph.constant(self.scale / max(rows, 1), x.dtype)
        column = reshape(graph, weights[0], (rows, 1))
        if self.average_by_batch_size:
            return elementwise(graph, lambda w: w * (self.scale / max(rows, 1)), column)
        total = reduce(graph, "sum", [0], column)
        return elementwise(graph, lambda w, t: where(t == 0, 0, w * self.scale / t), column, total)

    def _reference_targets(self, x: Any, labels: Any, weights: Any = None) -> np.ndarray:
        """The label probabilities, times their row's factor."""
        x = x.reshape(self._matrix(x))
        targets = labels.reshape(x.shape) if self.label_prob else reference_one_hot(labels, x)
        weights = np.ones(len(x), x.dtype) if weights is None else weights.ravel()
        total = len(x) if self.average_by_batch_size else weights.sum()
        return targets * weights[:, None] * (self.scale / total if total else 0)

    @classmethod
    def _cases(cls, rng: np.random.Generator) -> Iterable[tuple[list[Any], dict[str, Any]]]:
        x, labels = sample_probabilities(rng, 6)
        weights = rng.random(6, np.float32)
        yield [x[:0], labels[:0]], {}
        yield [x.reshape(2, 3, 5), labels.reshape(2, 3), weights], {"axis": 2, "scale": 1.5}
        yield [x, x[::-1].copy(), weights], {"label_prob": True, "average_by_batch_size": True}
        yield [x, labels], {}


@register("SoftmaxWithLoss")
class SoftmaxWithLoss(_SoftmaxLoss):
    """P = Softmax(X), and loss = scale * sum(weights * -log(P[label])) / sum(weights).

    X is flattened to rows at `axis`. With `label_prob`, the labels are probabilities of X's shape.
    `average_by_batch_size` divides by the number of rows. Only X gets a gradient.
    """

    signature = "X, labels, weights? -> P, loss"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        self._check(*inputs)
        return [inputs[0].like(), inputs[0].like(())]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, labels, *weights = inputs
        scores = reshape(graph, x, self._matrix(x))
        # Picking comes first, so that the probabilities can overwrite the scores.
        chosen = scores if self.label_prob else labelled_scores(graph, scores, labels)
        p, peak, total = graph.add(SoftmaxPass(axis=1), scores)
        operands = [chosen, peak, total, self._row_factors(graph, x, weights)]
        if self.label_prob:
            operands.append(reshape(graph, labels, scores.shape))

        def term(score: Any, peak: Any, total: Any, factor: Any, share: Any = None) -> Any:
            surprise = log(total) - (score - peak)
            return factor * (
                surprise if share is None else share * minimum(surprise, _LARGEST_SURPRISE)
            )

        loss = reduce(graph, "sum", [0, 1], *operands, of=term)
        return [reshape(graph, p, x.shape), reshape(graph, loss, ())]

    def reference(self, x: Any, *given: Any) -> Any:
        logs = reference_log_softmax(x.reshape(self._matrix(x)), (1,))
        targets = self._reference_targets(x, *given)
        surprise = np.minimum(-logs, _LARGEST_SURPRISE) if self.label_prob else -logs
        loss = (targets * np.where((targets == 0) & np.isinf(surprise), 0, surprise)).sum()
        return np.exp(logs).reshape(x.shape), np.asarray(loss, x.dtype)

    def gradient(self, back: Backward) -> None:
        softmax_loss_gradient(back, axis=self.axis)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        (x, labels, *given), dtype = inputs, onnx.type_of(inputs[0]).dtype
        logs = onnx.node("LogSoftmax", onnx.node("Flatten", x, axis=self.axis), axis=1)
        if self.label_prob:
            raised = onnx.node("Max", logs, onnx.constant(-_LARGEST_SURPRISE, dtype))
            terms = onnx.node("Mul", raised, onnx.node("Reshape", labels, onnx.node("Shape", logs)))
            rows = onnx.node("ReduceSum", terms, onnx.constant([1], INT64), keepdims=0)
        else:
            rows = onnx_pick(onnx, logs, labels)
        total = onnx.node("CastLike", onnx.node("Size", rows), x)
        for each in given:
            weights = onnx.node("Reshape", each, onnx.constant([-1], INT64))
            rows = onnx.node("Mul", rows, weights)
            if not self.average_by_batch_size:
                total = onnx.node("ReduceSum", weights, keepdims=0)
        zero = onnx.constant(0, dtype)
        mean = onnx.node("Div", onnx.node("ReduceSum", rows, keepdims=0), total)
        mean = onnx.node("Where", onnx.node("Equal", total, zero), zero, mean)
        (p,) = Softmax(op_type="Softmax", axis=self.axis).to_onnx(onnx, [x])
        return [p, onnx.node("Mul", mean, onnx.constant(-self.scale, dtype))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for inputs, args in cls._cases(rng):
            yield Sample(*inputs, **args)
        x, labels = inputs
        yield Sample(x, labels + 5, error="out of range for 5 classes")
        yield Sample(x, labels[1:], error="must be 6 labels")
        yield Sample(x, labels, x, error="must be 6 weights")


@register("SoftmaxWithLossGradient")
class SoftmaxWithLossGradient(_SoftmaxLoss):
    """dX = (P - one_hot(labels)) * weights * scale / sum(weights) * dloss"""

    signature = "X, labels, weights?, P, dloss -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        *forward, p, dloss = inputs
        self._check(*forward)
        common_dtype([inputs[0], p, dloss])
        require_shape("P", p, inputs[0].shape)
        require(dloss.size == 1, "the gradient of the loss must hold one value")
        return [p.like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, labels, *weights, p, dloss = inputs
        p = reshape(graph, p, self._matrix(x))
        factors = self._row_factors(graph, x, weights), reshape(graph, dloss, ())
        if self.label_prob:
            shares = reshape(graph, labels, p.shape)
            operands = shares, reduce(graph, "sum", [1], shares)
        else:
            operands = columns_and_labels(graph, p, labels)

        def formula(p: Any, a: Any, b: Any, factor: Any, dloss: Any) -> Any:
            error = p * b - a if self.label_prob else where(a == b, p - 1, p)
            return error * (factor * dloss)

        return [reshape(graph, elementwise(graph, formula, p, *operands, *factors), x.shape)]

    def reference(self, *inputs: Any) -> Any:
        *forward, p, dloss = inputs
        targets = self._reference_targets(*forward)
        dx = p.reshape(targets.shape) * targets.sum(1, keepdims=True) - targets
        return dx.reshape(p.shape) * dloss.item()

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for inputs, args in cls._cases(rng):
            yield Sample(*inputs, inputs[0], np.array(0.7, np.float32), **args)
        yield Sample(*inputs, inputs[0], inputs[0], error="one value")
