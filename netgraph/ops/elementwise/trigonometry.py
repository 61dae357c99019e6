"""The tangent, and the inverse and hyperbolic functions, as formulas of the basic ones."""

import math
from typing import Any

import numpy as np

from netgraph.ir.expr import cos, exp, expm1, log, log1p, sin, sqrt, where
from netgraph.ir.registry import register
from netgraph.ir.types import FLOAT64
from netgraph.ops.elementwise.base import Unary, with_gradient_op

_HUGE = 1e8
"""From here on, x * x + 1 is x * x even in float64."""


def _signed(magnitude: Any, x: Any) -> Any:
    return where(x < 0, -magnitude, where(x == 0, x, magnitude))


def _atan(x: Any) -> Any:
    """Halving the angle twice leaves a tangent under 0.2, whose series is short."""
    steep = abs(x) > 1
    t = where(steep, 1 / abs(x), abs(x))
    for _ in range(2):
        t = t / (1 + sqrt(1 + t * t))
    series: Any = 0
    for term in reversed(range(11 if x.dtype == FLOAT64 else 5)):
        series = 1 / (2 * term + 1) - t * t * series
    angle = 4 * t * series
    return _signed(where(steep, math.pi / 2 - angle, angle), x)


def _half_exp(x: Any) -> Any:
    """exp(x) / 2, which overflows later than exp(x) does."""
    root = exp(x * 0.5)
    return root * 0.5 * root


def _sinh(x: Any) -> Any:
    u = expm1(abs(x))
    return _signed(where(abs(x) > 20, _half_exp(abs(x)), (u + u / (u + 1)) * 0.5), x)


def _cosh(x: Any) -> Any:
    larger = _half_exp(abs(x))
    return larger + 0.25 / larger


@register("Tan")
@with_gradient_op("dY, X", "dX = dY / cos(X)^2")
class Tan(Unary):
    """Y = tan(X)"""

    domain = (-1.3, 1.3)

    def formula(self, x: Any) -> Any:
        return sin(x) / cos(x)

    def backward(self, dy: Any, x: Any) -> Any:
        return dy / (cos(x) * cos(x))

    def reference(self, x: Any) -> Any:
        return np.tan(x)


@register("Atan")
@with_gradient_op("dY, X", "dX = dY / (1 + X^2)")
class Atan(Unary):
    """Y = arctan(X)"""

    def formula(self, x: Any) -> Any:
        return _atan(x)

    def backward(self, dy: Any, x: Any) -> Any:
        return dy / (1 + x * x)

    def reference(self, x: Any) -> Any:
        return np.arctan(x)


@register("Asin")
@with_gradient_op("dY, X", "dX = dY / sqrt(1 - X^2)")
class Asin(Unary):
    """Y = arcsin(X)"""

    domain = (-0.95, 0.95)

    def formula(self, x: Any) -> Any:
        return _atan(x / sqrt((1 - x) * (1 + x)))

    def backward(self, dy: Any, x: Any) -> Any:
        return dy / sqrt((1 - x) * (1 + x))

    def reference(self, x: Any) -> Any:
        return np.arcsin(x)


@register("Acos")
@with_gradient_op("dY, X", "dX = -dY / sqrt(1 - X^2)")
class Acos(Unary):
    """Y = arccos(X)"""

    domain = (-0.95, 0.95)

    def formula(self, x: Any) -> Any:
        return 2 * _atan(sqrt((1 - x) / (1 + x)))

    def backward(self, dy: Any, x: Any) -> Any:
        return -dy / sqrt((1 - x) * (1 + x))

    def reference(self, x: Any) -> Any:
        return np.arccos(x)


@register("Sinh")
@with_gradient_op("dY, X", "dX = dY * cosh(X)")
class Sinh(Unary):
    """Y = sinh(X)"""

    def formula(self, x: Any) -> Any:
        return _sinh(x)

    def backward(self, dy: Any, x: Any) -> Any:
        return dy * _cosh(x)

    def reference(self, x: Any) -> Any:
        return np.sinh(x)


@register("Cosh")
@with_gradient_op("dY, X", "dX = dY * sinh(X)")
class Cosh(Unary):
    """Y = cosh(X)"""

    def formula(self, x: Any) -> Any:
        return _cosh(x)

    def backward(self, dy: Any, x: Any) -> Any:
        return dy * _sinh(x)

    def reference(self, x: Any) -> Any:
        return np.cosh(x)


@register("Asinh")
@with_gradient_op("dY, X", "dX = dY / sqrt(X^2 + 1)")
class Asinh(Unary):
    """Y = arcsinh(X)"""

    def formula(self, x: Any) -> Any:
        near = log1p(abs(x) + x * x / (1 + sqrt(1 + x * x)))
        return _signed(where(abs(x) > _HUGE, log(abs(x)) + math.log(2), near), x)

    def backward(self, dy: Any, x: Any) -> Any:
        return dy / sqrt(x * x + 1)

    def reference(self, x: Any) -> Any:
        return np.arcsinh(x)


@register("Acosh")
@with_gradient_op("dY, X", "dX = dY / sqrt(X^2 - 1)")
class Acosh(Unary):
    """Y = arccosh(X)"""

    domain = (1.1, 4)

    def formula(self, x: Any) -> Any:
        return where(x > _HUGE, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))

    def backward(self, dy: Any, x: Any) -> Any:
        return dy / (sqrt(x - 1) * sqrt(x + 1))

    def reference(self, x: Any) -> Any:
        return np.arccosh(x)


@register("Atanh")
@with_gradient_op("dY, X", "dX = dY / (1 - X^2)")
class Atanh(Unary):
    """Y = arctanh(X)"""

    domain = (-0.95, 0.95)

    def formula(self, x: Any) -> Any:
        return (log1p(x) - log1p(-x)) * 0.5

    def backward(self, dy: Any, x: Any) -> Any:
        return dy / ((1 - x) * (1 + x))

    def reference(self, x: Any) -> Any:
        return np.arctanh(x)
