"""Activation functions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.errors import GradientError
from netgraph.ir import expr
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import where
from netgraph.ir.registry import register
from netgraph.ir.types import NUMBERS
from netgraph.ops.elementwise.base import Unary, onnx_number, with_gradient_op
from netgraph.ops.elementwise.unary import Erf

_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


@register("Relu")
@with_gradient_op("Y, dY", "dX = dY where Y > 0, and 0 elsewhere")
class Relu(Unary):
    """Y = max(X, 0)"""

    dtypes = NUMBERS

    def formula(self, x: Any) -> Any:
        return expr.maximum(x, 0)

    def backward(self, y: Any, dy: Any) -> Any:
        return where(y > 0, dy, 0)

    def reference(self, x: Any) -> Any:
        return np.maximum(x, 0)


@register("LeakyRelu")
@with_gradient_op("Y, dY", "dX = dY where Y > 0, and alpha * dY elsewhere")
class LeakyRelu(Unary):
    """Y = X where X >= 0, and alpha * X elsewhere"""

    alpha: float = 0.01
    sample_args = {"alpha": 0.25}

    def formula(self, x: Any) -> Any:
        return where(x < 0, x * self.alpha, x)

    def backward(self, y: Any, dy: Any) -> Any:
        return where(y > 0, dy, dy * self.alpha)

    def reference(self, x: Any) -> Any:
        return np.where(x < 0, x * self.alpha, x)

    def gradient(self, back: Backward) -> None:
        signed = back.x[0] if self.alpha < 0 else back.y[0]  # a negative alpha loses X's sign
        back.add("LeakyReluGradient", [signed, back.dy()], [back.dx()], inherit=True)


@register("Sigmoid")
@with_gradient_op("Y, dY", "dX = dY * Y * (1 - Y)")
class Sigmoid(Unary):
    """Y = 1 / (1 + exp(-X))"""

    def formula(self, x: Any) -> Any:
        return expr.sigmoid(x)

    def backward(self, y: Any, dy: Any) -> Any:
        return dy * y * (1 - y)

    def reference(self, x: Any) -> Any:
        return 1 / (1 + np.exp(-x))


@register("Tanh")
@with_gradient_op("Y, dY", "dX = dY * (1 - Y^2)")
class Tanh(Unary):
    """Y = tanh(X)"""

    def formula(self, x: Any) -> Any:
        return expr.tanh(x)

    def backward(self, y: Any, dy: Any) -> Any:
        return dy * (1 - y * y)

    def reference(self, x: Any) -> Any:
        return np.tanh(x)


class _Exponential(Unary):
    """Its gradient tells the two sides apart by the sign of Y."""

    alpha: float = 1.0

    def gradient(self, back: Backward) -> None:
        if min(self.alpha, getattr(self, "scale", 1)) < 0:
            raise GradientError("with a negative alpha or scale, it has no gradient")
        super().gradient(back)


@register("Elu")
@with_gradient_op("Y, dY", "dX = dY where Y > 0, and dY * (Y + alpha) elsewhere")
class Elu(_Exponential):
    """Y = X where X >= 0, and alpha * (exp(X) - 1) elsewhere"""

    sample_args = {"alpha": 0.75}

    def formula(self, x: Any) -> Any:
        return where(x < 0, expr.expm1(x) * self.alpha, x)

    def backward(self, y: Any, dy: Any) -> Any:
        return where(y > 0, dy, dy * (y + self.alpha))

    def reference(self, x: Any) -> Any:
        return np.where(x < 0, self.alpha * np.expm1(x), x)


@register("Selu")
@with_gradient_op("Y, dY", "dX = scale * dY where Y > 0, and dY * (Y + scale * alpha) elsewhere")
class Selu(_Exponential):
    """Y = scale * X where X >= 0, and scale * alpha * (exp(X) - 1) elsewhere"""

    alpha: float = 1.6732632423543772
    scale: float = 1.0507009873554805

    def formula(self, x: Any) -> Any:
        return where(x < 0, expr.expm1(x) * self.alpha, x) * self.scale

    def backward(self, y: Any, dy: Any) -> Any:
        return dy * where(y > 0, self.scale, y + self.scale * self.alpha)

    def reference(self, x: Any) -> Any:
        return self.scale * np.where(x < 0, self.alpha * np.expm1(x), x)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Selu", *inputs, alpha=self.alpha, gamma=self.scale)]


@register("HardSigmoid")
@with_gradient_op("Y, dY", "dX = alpha * dY where 0 < Y < 1, and 0 elsewhere")
class HardSigmoid(Unary):
    """Y = min(max(alpha * X + beta, 0), 1)"""

    alpha: float = 0.2
    beta: float = 0.5
    sample_args = {"alpha": 0.375}

    def formula(self, x: Any) -> Any:
        return expr.minimum(expr.maximum(x * self.alpha + self.beta, 0), 1)

    def backward(self, y: Any, dy: Any) -> Any:
        return where((y > 0) & (y < 1), dy * self.alpha, 0)

    def reference(self, x: Any) -> Any:
        return np.clip(self.alpha * x + self.beta, 0, 1)


@register("Softplus")
@with_gradient_op("Y, dY", "dX = dY * (1 - exp(-Y))")
class Softplus(Unary):
    """Y = ln(1 + exp(X)), without overflow"""

    def formula(self, x: Any) -> Any:
        return expr.maximum(x, 0) + expr.log1p(expr.exp(-abs(x)))

    def backward(self, y: Any, dy: Any) -> Any:
        return -dy * expr.expm1(-y)

    def reference(self, x: Any) -> Any:
        return np.logaddexp(x, 0)


@register("Softsign")
@with_gradient_op("X, dY", "dX = dY / (1 + |X|)^2")
class Softsign(Unary):
    """Y = X / (1 + |X|)"""

    def formula(self, x: Any) -> Any:
        return x / (1 + abs(x))

    def backward(self, x: Any, dy: Any) -> Any:
        return dy / ((1 + abs(x)) * (1 + abs(x)))

    def reference(self, x: Any) -> Any:
        return x / (1 + np.abs(x))


@register("Swish")
@with_gradient_op("X, Y, dY", "dX = dY * (Y + sigmoid(X) * (1 - Y))")
class Swish(Unary):
    """Y = X * sigmoid(X)"""

    def formula(self, x: Any) -> Any:
        return x / (1 + expr.exp(-x))

    def backward(self, x: Any, y: Any, dy: Any) -> Any:
        return dy * (y + expr.sigmoid(x) * (1 - y))

    def reference(self, x: Any) -> Any:
        return x / (1 + np.exp(-x))

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Mul", inputs[0], onnx.node("Sigmoid", *inputs))]


@register("Mish")
@with_gradient_op("X, Y, dY", "dX = dY * (T + X * sigmoid(X) * (1 - T ** 2)), with T = Y / X")
class Mish(Unary):
    """Y = X * tanh(log(1 + exp(X)))"""

    def formula(self, x: Any) -> Any:
        return x * expr.tanh(expr.log1p(expr.exp(x)))

    def backward(self, x: Any, y: Any, dy: Any) -> Any:
        gate = expr.tanh(expr.log1p(expr.exp(x)))
        return dy * (gate + x * expr.sigmoid(x) * (1 - gate * gate))

    def reference(self, x: Any) -> Any:
        return x * np.tanh(np.logaddexp(0, x))


@register("ReluN")
@with_gradient_op("Y, dY", "dX = dY where 0 < Y < n")
class ReluN(Unary):
    """Y = min(max(X, 0), n)"""

    n: float = 6.0
    sample_args = {"n": 1.5}

    def formula(self, x: Any) -> Any:
        return expr.minimum(expr.maximum(x, 0), self.n)

    def backward(self, y: Any, dy: Any) -> Any:
        return expr.where((y > 0) & (y < self.n), dy, 0)

    def reference(self, x: Any) -> Any:
        return np.clip(x, 0, self.n)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        bounds = (onnx_number(onnx, each, inputs[0]) for each in (0, self.n))
        return [onnx.node("Clip", inputs[0], *bounds)]


def _gelu_tanh(x: Any) -> Any:
    return expr.tanh(_GELU_SCALE * x * (1 + _GELU_CUBIC * x * x))


@register("Gelu")
@with_gradient_op("dY, X", "dX = dY * (P(X) + X * P'(X)), with Gelu's P")
class Gelu(Unary):
    """Y = X * P(X), where P(X) = (1 + erf(X / sqrt(2))) / 2

    With `fast_gelu`, P(X) = (1 + tanh(sqrt(2 / pi) * (X + 0.044715 * X^3))) / 2.
    """

    fast_gelu: bool = False

    def formula(self, x: Any) -> Any:
        return x * 0.5 * (1 + (_gelu_tanh(x) if self.fast_gelu else expr.erf(x * math.sqrt(0.5))))

    def backward(self, dy: Any, x: Any) -> Any:
        if self.fast_gelu:
            odd = _gelu_tanh(x)
            slope = (1 - odd * odd) * _GELU_SCALE * (1 + 3 * _GELU_CUBIC * x * x)
        else:
            odd = expr.erf(x * math.sqrt(0.5))
            slope = _GELU_SCALE * expr.exp(-x * x * 0.5)
        return dy * 0.5 * (1 + odd + x * slope)

    def reference(self, x: Any) -> Any:
        if self.fast_gelu:
            return x / 2 * (1 + np.tanh(_GELU_SCALE * (x + _GELU_CUBIC * x**3)))
        return x / 2 * (1 + Erf().reference(x / math.sqrt(2)))

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Gelu", *inputs, approximate="tanh" if self.fast_gelu else "none")]


@register("HardSwish")
@with_gradient_op("X, dY", "dX = dY * (X / 3 + 1 / 2) where |X| < 3, dY above that, and 0 below")
class HardSwish(Unary):
    """Y = X * clip(X / 6 + 1 / 2, 0, 1)"""

    domain = (-5, 5)

    def formula(self, x: Any) -> Any:
        return x * expr.minimum(expr.maximum(x * (1 / 6) + 0.5, 0), 1)

    def backward(self, x: Any, dy: Any) -> Any:
        return where(x <= -3, 0, where(x >= 3, dy, dy * (x / 3 + 0.5)))

    def reference(self, x: Any) -> Any:
        return x * np.clip(x / 6 + 0.5, 0, 1)
