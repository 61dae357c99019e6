"""Cubes and cube roots."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.ir import expr
from netgraph.ir.export import Exporter
from netgraph.ir.registry import register
from netgraph.ir.types import NUMBERS
from netgraph.ops.elementwise.base import Unary, onnx_number, with_gradient_op


@register("Cube")
@with_gradient_op("dY, X", "dX = dY * 3 * X ** 2")
class Cube(Unary):
    """Y = X ** 3"""

    dtypes = NUMBERS

    def formula(self, x: Any) -> Any:
        return x * x * x

    def backward(self, dy: Any, x: Any) -> Any:
        return dy * 3 * x * x

    def reference(self, x: Any) -> Any:
        return x**3

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Mul", onnx.node("Mul", inputs[0], inputs[0]), inputs[0])]


@register("Cbrt")
@with_gradient_op("dY, Y", "dX = dY / (3 * Y ** 2)")
class Cbrt(Unary):
    """Y = the real cube root of X"""

    domain = (0.1, 9)

    def formula(self, x: Any) -> Any:
        root = expr.power(abs(x), 1 / 3)
        return expr.where(x < 0, -root, root)

    def backward(self, dy: Any, y: Any) -> Any:
        return dy / (3 * y * y)

    def reference(self, x: Any) -> Any:
        return np.cbrt(x)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        root = onnx.node("Pow", onnx.node("Abs", *inputs), onnx_number(onnx, 1 / 3, inputs[0]))
        return [onnx.node("Mul", onnx.node("Sign", *inputs), root)]
