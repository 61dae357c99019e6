"""The loss of a net that labels each pixel."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.expr import cast, log, maximum, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INDICES, INT64, TensorType, common_dtype, require, require_shape
from netgraph.ops.losses.labels import SMALLEST_PROBABILITY
from netgraph.ops.losses.softmax_loss import softmax_loss_gradient
from netgraph.ops.range_check import in_range
from netgraph.ops.softmax.ops import SoftmaxPass, reference_log_softmax
from netgraph.primitives import elementwise, iota, reduce, reshape


class _PerPixel(Operator):
    scale: float = 1.0

    def _check(self, x: TensorType, labels: TensorType, *weights: TensorType) -> None:
        common_dtype([x, *weights])
        require(x.ndim == 4 and x.shape[1], "X must have shape [batch, classes, height, width]")
        pixels = x.shape[0] * x.shape[2] * x.shape[3]
        require(
            labels.dtype in INDICES and labels.size == pixels, f"it needs {pixels} integer labels"
        )
        require(all(each.size == pixels for each in weights), f"there must be {pixels} weights")

    def _shares(self, graph: Graph, x: Value, labels: Value, *weights: Value) -> list[Value]:
        """The classes, the labels, and each pixel's share of the loss, to broadcast against X."""
        shape = (x.shape[0], 1, *x.shape[2:])
        labels = reshape(graph, in_range(graph, "label", labels, -1, x.shape[1]), shape)
        given = reshape(graph, weights[0], shape) if weights else graph.constant(1, x.dtype)
        counted = elementwise(graph, lambda label, w: where(label < 0, 0, w), labels, given)
        total = reduce(graph, "sum", range(4), counted)
        shares = elementwise(
            graph, lambda w, t: where(t == 0, 0, w * self.scale / t), counted, total
        )
        return [iota(graph, x.shape[1], 2), labels, shares]

    def _reference_targets(self, x: Any, labels: Any, weights: Any = None) -> np.ndarray:
        hot = labels.reshape(len(x), 1, *x.shape[2:]) == np.arange(x.shape[1])[:, None, None]
        targets = hot * (1 if weights is None else weights.reshape(len(x), 1, *x.shape[2:]))
        return (targets * self.scale / (targets.sum() or 1)).astype(x.dtype)

    @classmethod
    def _cases(cls, rng: np.random.Generator) -> list[list[np.ndarray]]:
        x = rng.standard_normal((2, 3, 2, 4), np.float32)
        labels = rng.integers(-1, 3, (2, 2, 4), np.int32)
        return [[x, labels, rng.random(labels.shape, np.float32)], [x[:0], labels[:0]], [x, labels]]


def _is_label(label: Any, position: Any) -> Any:
    return cast(label, INT64) == cast(position, INT64)


@register("SpatialSoftmaxWithLoss")
class SpatialSoftmaxWithLoss(_PerPixel):
    """SoftmaxWithLoss over the channels of each NCHW pixel. A label of -1 leaves its pixel out."""

    signature = "X, labels, weights? -> P, loss"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        self._check(*inputs)
        return [inputs[0].like(), inputs[0].like(())]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def term(p: Any, position: Any, label: Any, share: Any) -> Any:
            surprise = -log(maximum(p, SMALLEST_PROBABILITY))
            return where(_is_label(label, position), share * surprise, 0)

        p = graph.add(SoftmaxPass(axis=1), inputs[0])[0]
        loss = reduce(graph, "sum", range(4), p, *self._shares(graph, *inputs), of=term)
        return [p, reshape(graph, loss, ())]

    def reference(self, *inputs: Any) -> Any:
        logs = reference_log_softmax(inputs[0], (1,))
        surprise = np.minimum(-logs, -np.log(SMALLEST_PROBABILITY))
        return np.exp(logs), (self._reference_targets(*inputs) * surprise).sum()

    def gradient(self, back: Backward) -> None:
        softmax_loss_gradient(back, axis=1, flatten=False)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield from (Sample(*each, scale=2.0) for each in cls._cases(rng))
        x, labels = cls._cases(rng)[-1]
        yield Sample(x, labels + 4, error="out of range")


@register("SpatialSoftmaxWithLossGradient")
class SpatialSoftmaxWithLossGradient(_PerPixel):
    """dX = dloss * (P - 1 at the label) * the pixel's share of the weights"""

    signature = "X, labels, weights?, P, dloss -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        *given, p, dloss = inputs
        self._check(*given)
        require_shape("P", p, given[0].shape)
        require(dloss.size == 1, "dloss must be one number")
        return [p.like(dtype=common_dtype([given[0], p, dloss]))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def slope(p: Any, dloss: Any, position: Any, label: Any, share: Any) -> Any:
            return where(_is_label(label, position), p - 1, p) * (share * dloss)

        *given, p, dloss = inputs
        return [
            elementwise(graph, slope, p, reshape(graph, dloss, ()), *self._shares(graph, *given))
        ]

    def reference(self, *inputs: Any) -> Any:
        *given, p, dloss = inputs
        targets = self._reference_targets(*given)
        return (p * targets.sum(1, keepdims=True) - targets) * dloss.item()

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield from (
            Sample(*each, abs(each[0]), np.array([0.5], np.float32)) for each in cls._cases(rng)
        )
