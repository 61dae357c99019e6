"""Binary cross-entropy of logits."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir import expr
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import arity, register
from netgraph.ir.types import INT64, TensorType, common_dtype, require, require_shape
from netgraph.primitives import elementwise, reduce, reshape


class _SigmoidLoss(Operator):
    log_D_trick: bool = False
    unjoined_lr_loss: bool = False

    def __post_init__(self) -> None:
        if self.log_D_trick and self.unjoined_lr_loss:
            raise NetError("log_D_trick and unjoined_lr_loss cannot both be set")

    def _coefficients(self, target: Any) -> tuple[Any, Any]:
        """Every variant is `a * softplus(x) - b * x`."""
        if self.log_D_trick:
            return 2 * target - 1, 2 * target - 1
        return 1 - target if self.unjoined_lr_loss else 1, target

    def _term(self, x: Any, target: Any, weight: Any = 1) -> Any:
        a, b = self._coefficients(target)
        return weight * (a * expr.maximum(x, 0) - b * x + a * expr.log1p(expr.exp(-abs(x))))

    def _slope(self, x: Any, target: Any, weight: Any = 1) -> Any:
        a, b = self._coefficients(target)
        return weight * (a / (1 + expr.exp(-x)) - b)

    def _check(self, x: TensorType, *others: TensorType) -> TensorType:
        """The type of the loss."""
        common_dtype([x, *others])
        require(x.ndim > 0, "X needs at least one axis")
        for role, tensor in zip(("the targets", "the weights"), others, strict=False):
            require_shape(role, tensor, x.shape)
        return x.like(x.shape[:-1])

    @classmethod
    def _cases(cls, rng: np.random.Generator, tensors: int) -> Iterable[tuple[list[Any], Any]]:
        x, rest = 3 * rng.standard_normal((3, 7), np.float32), rng.random((2, 3, 7), np.float32)
        inputs = [x, *rest][:tensors]
        yield [each[:0] for each in inputs], {}
        if tensors == 2:
            yield inputs, {"log_D_trick": True}
        yield inputs, {}


@register("SigmoidCrossEntropyWithLogits")
class SigmoidCrossEntropyWithLogits(_SigmoidLoss):
    """Y = the mean over the last axis of softplus(X) - targets * X. Only X gets a gradient.

    With `log_D_trick` the term is (2 * targets - 1) * softplus(-X), and with `unjoined_lr_loss`
    it is (1 - targets) * softplus(X) - targets * X.
    """

    signature = "X, targets -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [self._check(*inputs)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        *rows, count = inputs[0].shape
        mean = reduce(
            graph, "sum", [len(rows)], *inputs, of=lambda *v: self._term(*v) / max(count, 1)
        )
        return [reshape(graph, mean, rows)]

    def reference(self, x: Any, target: Any, weight: Any = 1) -> Any:
        if self.log_D_trick:
            terms = (2 * target - 1) * np.logaddexp(0, -x)
        else:
            terms = (1 - target if self.unjoined_lr_loss else 1) * np.logaddexp(0, x) - target * x
        return np.asarray((weight * terms).sum(-1) / max(x.shape[-1], 1))

    def gradient(self, back: Backward) -> None:
        back.add(f"{self.op_type}Gradient", [back.dy(0), *back.x], [back.dx(0)], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x, target, *weights = inputs
        softplus = onnx.node("Softplus", x)
        if self.log_D_trick:
            one = onnx.constant(1, onnx.type_of(x).dtype)
            target = onnx.node("Sub", onnx.node("Add", target, target), one)
            softplus = onnx.node("Mul", target, softplus)
        elif self.unjoined_lr_loss:
            softplus = onnx.node("Sub", softplus, onnx.node("Mul", target, softplus))
        terms = onnx.node("Sub", softplus, onnx.node("Mul", target, x))
        terms = onnx.node("Mul", terms, *weights) if weights else terms
        last = onnx.constant([onnx.type_of(x).ndim - 1], INT64)
        return [onnx.node("ReduceMean", terms, last, keepdims=0)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for inputs, args in cls._cases(rng, arity(cls.signature)[0][0]):
            yield Sample(*inputs, **args)
        yield Sample(inputs[0][1:], *inputs[1:], error="targets must have shape")


@register("WeightedSigmoidCrossEntropyWithLogits")
class WeightedSigmoidCrossEntropyWithLogits(SigmoidCrossEntropyWithLogits):
    """Y = the mean over the last axis of weights * (softplus(X) - targets * X)."""

    signature = "X, targets, weights -> Y"


@register("SigmoidCrossEntropyWithLogitsGradient")
class SigmoidCrossEntropyWithLogitsGradient(_SigmoidLoss):
    """dX = dY * (sigmoid(X) - targets) / (the length of the last axis)"""

    signature = "dY, X, targets -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        require_shape("dY", inputs[0], self._check(*inputs[1:]).shape)
        return [inputs[1].like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        dy, count = reshape(graph, inputs[0], (*inputs[0].shape, 1)), max(inputs[1].shape[-1], 1)
        return [elementwise(graph, lambda dy, *v: dy / count * self._slope(*v), dy, *inputs[1:])]

    def reference(self, dy: Any, x: Any, target: Any, weight: Any = 1) -> Any:
        p = 1 / (1 + np.exp(-x))
        if self.log_D_trick:
            slope = (2 * target - 1) * (p - 1)
        else:
            slope = (1 - target if self.unjoined_lr_loss else 1) * p - target
        return dy[..., None] / max(x.shape[-1], 1) * weight * slope

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for inputs, args in cls._cases(rng, arity(cls.signature)[0][0] - 1):
            yield Sample(inputs[1].sum(1), *inputs, **args)
        yield Sample(inputs[0], *inputs, error="dY must have shape")


@register("WeightedSigmoidCrossEntropyWithLogitsGradient")
class WeightedSigmoidCrossEntropyWithLogitsGradient(SigmoidCrossEntropyWithLogitsGradient):
    """dX = dY * weights * (sigmoid(X) - targets) / (the length of the last axis)"""

    signature = "dY, X, targets, weights -> dX"
