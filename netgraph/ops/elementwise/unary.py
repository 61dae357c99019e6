"""Mathematical functions of one tensor."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir import expr
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, where
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import BOOL, NUMBERS
from netgraph.ops.elementwise.base import Unary, onnx_number, with_gradient_op
from netgraph.ops.sample_tensors import bools, floats

_POSITIVE = (0.2, 3)


def sign(x: Any) -> Any:
    return where(x != x, x, cast(x > 0, x.dtype) - cast(x < 0, x.dtype))


@register("Abs")
@with_gradient_op("X, dY", "dX = dY * sign(X)")
class Abs(Unary):
    """Y = |X|"""

    dtypes = NUMBERS

    def formula(self, x: Any) -> Any:
        return abs(x)

    def backward(self, x: Any, dy: Any) -> Any:
        return dy * sign(x)

    def reference(self, x: Any) -> Any:
        return np.abs(x)


@register("Sign")
class Sign(Unary):
    """Y = 1 where X > 0, -1 where X < 0, and X elsewhere"""

    dtypes = NUMBERS

    def formula(self, x: Any) -> Any:
        return sign(x)

    def reference(self, x: Any) -> Any:
        return np.sign(x)


@register("Negative")
class Negative(Unary):
    """Y = -X"""

    dtypes = NUMBERS
    onnx_type = "Neg"

    def formula(self, x: Any) -> Any:
        return -x

    def reference(self, x: Any) -> Any:
        return -x

    def gradient(self, back: Backward) -> None:
        back.add("Negative", [back.dy()], [back.dx()])


@register("Scale")
class Scale(Unary):
    """Y = scale * X"""

    scale: float = 1.0
    sample_args = {"scale": -1.5}

    def formula(self, x: Any) -> Any:
        return x * self.scale

    def reference(self, x: Any) -> Any:
        return x * self.scale

    def gradient(self, back: Backward) -> None:
        back.add("Scale", [back.dy()], [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Mul", inputs[0], onnx_number(onnx, self.scale, inputs[0]))]


@register("Clip")
@with_gradient_op("Y, dY", "dX = dY where min < Y < max, and 0 elsewhere")
class Clip(Unary):
    """Y = minimum(maximum(X, min), max)"""

    min: float = -math.inf
    max: float = math.inf
    dtypes = NUMBERS
    sample_args = {"min": -1.0, "max": 1.25}

    def _bounds(self, dtype: np.dtype) -> list[Any]:
        if dtype.kind == "f":
            return [self.min, self.max]
        limits = np.iinfo(dtype)
        return [int(min(limits.max, max(limits.min, each))) for each in (self.min, self.max)]

    def formula(self, x: Any) -> Any:
        low, high = self._bounds(x.dtype)
        return expr.minimum(expr.maximum(x, low), high)

    def backward(self, y: Any, dy: Any) -> Any:
        return where((y > self.min) & (y < self.max), dy, 0)

    def reference(self, x: Any) -> Any:
        low, high = self._bounds(x.dtype)
        return np.minimum(np.maximum(x, low), high)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        (x,) = inputs
        bounds = [onnx_number(onnx, each, x) for each in self._bounds(onnx.type_of(x).dtype)]
        return [onnx.node("Clip", x, *bounds)]


@register("Exp")
class Exp(Unary):
    """Y = exp(X)"""

    def formula(self, x: Any) -> Any:
        return expr.exp(x)

    def reference(self, x: Any) -> Any:
        return np.exp(x)

    def gradient(self, back: Backward) -> None:
        back.add("Mul", [back.y[0], back.dy()], [back.dx()])


@register("Log")
class Log(Unary):
    """Y = ln(X)"""

    domain = _POSITIVE

    def formula(self, x: Any) -> Any:
        return expr.log(x)

    def reference(self, x: Any) -> Any:
        return np.log(x)

    def gradient(self, back: Backward) -> None:
        back.add("Div", [back.dy(), back.x[0]], [back.dx()])


@register("Sqr")
class Sqr(Unary):
    """Y = X * X"""

    dtypes = NUMBERS

    def formula(self, x: Any) -> Any:
        return x * x

    def reference(self, x: Any) -> Any:
        return np.square(x)

    def gradient(self, back: Backward) -> None:
        back.add("Scale", [back.dy()], [back.dx()], scale=2.0)
        back.add("Mul", [back.dx(), back.x[0]], [back.dx()])

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Mul", inputs[0], inputs[0])]


@register("Sqrt")
class Sqrt(Unary):
    """Y = sqrt(X)"""

    domain = _POSITIVE

    def formula(self, x: Any) -> Any:
        return expr.sqrt(x)

    def reference(self, x: Any) -> Any:
        return np.sqrt(x)

    def gradient(self, back: Backward) -> None:
        back.add("Scale", [back.dy()], [back.dx()], scale=0.5)
        back.add("Div", [back.dx(), back.y[0]], [back.dx()])


@register("Rsqrt")
@with_gradient_op("dY, Y", "dX = -dY * Y^3 / 2")
class Rsqrt(Unary):
    """Y = 1 / sqrt(X)"""

    domain = _POSITIVE

    def formula(self, x: Any) -> Any:
        return 1 / expr.sqrt(x)

    def backward(self, dy: Any, y: Any) -> Any:
        return -dy * y * y * y * 0.5

    def reference(self, x: Any) -> Any:
        return 1 / np.sqrt(x)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Reciprocal", onnx.node("Sqrt", *inputs))]


@register("Reciprocal")
@with_gradient_op("Y, dY", "dX = -dY * Y^2")
class Reciprocal(Unary):
    """Y = 1 / X"""

    domain = _POSITIVE

    def formula(self, x: Any) -> Any:
        return 1 / x

    def backward(self, y: Any, dy: Any) -> Any:
        return -dy * y * y

    def reference(self, x: Any) -> Any:
        return 1 / x


@register("Sin")
@with_gradient_op("X, dY", "dX = dY * cos(X)")
class Sin(Unary):
    """Y = sin(X)"""

    def formula(self, x: Any) -> Any:
        return expr.sin(x)

    def backward(self, x: Any, dy: Any) -> Any:
        return dy * expr.cos(x)

    def reference(self, x: Any) -> Any:
        return np.sin(x)


@register("Cos")
@with_gradient_op("X, dY", "dX = -dY * sin(X)")
class Cos(Unary):
    """Y = cos(X)"""

    def formula(self, x: Any) -> Any:
        return expr.cos(x)

    def backward(self, x: Any, dy: Any) -> Any:
        return -dy * expr.sin(x)

    def reference(self, x: Any) -> Any:
        return np.cos(x)


@register("Erf")
@with_gradient_op("X, dY", "dX = dY * 2 / sqrt(pi) * exp(-X^2)")
class Erf(Unary):
    """Y = erf(X)"""

    def formula(self, x: Any) -> Any:
        return expr.erf(x)

    def backward(self, x: Any, dy: Any) -> Any:
        return dy * (2 / math.sqrt(math.pi)) * expr.exp(-x * x)

    def reference(self, x: Any) -> Any:
        return np.vectorize(math.erf, otypes=[x.dtype])(x)


@register("Floor")
class Floor(Unary):
    """Y = X rounded down"""

    def formula(self, x: Any) -> Any:
        return expr.floor(x)

    def reference(self, x: Any) -> Any:
        return np.floor(x)


@register("Ceil")
class Ceil(Unary):
    """Y = X rounded up"""

    def formula(self, x: Any) -> Any:
        return expr.ceil(x)

    def reference(self, x: Any) -> Any:
        return np.ceil(x)


@register("Not")
class Not(Unary):
    """Y = not X"""

    dtypes = (BOOL,)

    def formula(self, x: Any) -> Any:
        return ~x

    def reference(self, x: Any) -> Any:
        return ~x

    def gradient(self, back: Backward) -> None:
        pass

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(bools(rng, 3, 37))
        yield Sample(bools(rng, 0))
        yield Sample(floats(rng, 2), error="must be bool")


@register("Round")
class Round(Unary):
    """Y = the whole number nearest to X, or the even one of two"""

    def formula(self, x: Any) -> Any:
        return expr.round_even(x)

    def reference(self, x: Any) -> Any:
        return np.rint(x)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(np.array([-0.5, 0, 0.5, 1.5, 2.5, 4, np.inf, np.nan], np.float32))
        yield from super().samples(rng)


@register("Log1p")
@with_gradient_op("X, dY", "dX = dY / (1 + X)")
class Log1p(Unary):
    """Y = log(1 + X), accurate for small X"""

    domain = (-0.8, 2)

    def formula(self, x: Any) -> Any:
        return expr.log1p(x)

    def backward(self, x: Any, dy: Any) -> Any:
        return dy / (1 + x)

    def reference(self, x: Any) -> Any:
        return np.log1p(x)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Log", onnx.node("Add", *inputs, onnx_number(onnx, 1, inputs[0])))]


@register("Expm1")
@with_gradient_op("Y, dY", "dX = dY * (Y + 1)")
class Expm1(Unary):
    """Y = exp(X) - 1, accurate for small X"""

    def formula(self, x: Any) -> Any:
        return expr.expm1(x)

    def backward(self, y: Any, dy: Any) -> Any:
        return dy * (y + 1)

    def reference(self, x: Any) -> Any:
        return np.expm1(x)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Sub", onnx.node("Exp", *inputs), onnx_number(onnx, 1, inputs[0]))]
