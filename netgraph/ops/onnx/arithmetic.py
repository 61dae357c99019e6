"""Elementwise ops, and Gemm."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir import expr
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, maximum, minimum, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    FLOAT64,
    FLOATS,
    NUMBERS,
    TensorType,
    broadcast_shapes,
    common_dtype,
    require,
    require_dtype,
)
from netgraph.ops.elementwise.arithmetic import checked_divisor
from netgraph.ops.elementwise.formula import Elementwise
from netgraph.ops.onnx.base import OnnxOperator
from netgraph.primitives import elementwise, reshape, transpose
from netgraph.primitives.product import matmul


class _Unary(OnnxOperator, Elementwise):
    in_place = [(0, 0)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(np.array([-0.5, 0, 0.5, 1.5, 2.5, 4, np.inf, np.nan], np.float32))
        yield Sample(np.zeros((0, 2), np.float32))
        yield Sample(np.zeros(2, np.int32), error="must be float32")


@register("Round")
class Round(_Unary):
    """Y = the whole number nearest to X, or the even one of two"""

    def formula(self, x: Any) -> Any:
        return expr.round_even(x)

    def reference(self, x: np.ndarray) -> Any:
        return np.rint(x)


@register("IsNaN")
class IsNaN(_Unary):
    """Y = whether X is NaN"""

    def formula(self, x: Any) -> Any:
        return x != x

    def reference(self, x: np.ndarray) -> Any:
        return np.isnan(x)


@register("IsInf")
class IsInf(_Unary):
    """Y = whether X is an infinity, of a sign that is to be detected"""

    detect_positive: bool = True
    detect_negative: bool = True

    def formula(self, x: Any) -> Any:
        above = np.inf if self.detect_positive else np.nan
        below = -np.inf if self.detect_negative else np.nan
        return (x == above) | (x == below)

    def reference(self, x: np.ndarray) -> Any:
        return np.isposinf(x) & self.detect_positive | np.isneginf(x) & self.detect_negative


@register("HardSwish")
class HardSwish(_Unary):
    """Y = X * clip(X / 6 + 1 / 2, 0, 1)"""

    def formula(self, x: Any) -> Any:
        return x * minimum(maximum(x * (1 / 6) + 0.5, 0), 1)

    def reference(self, x: np.ndarray) -> Any:
        return x * np.clip(x / 6 + 0.5, 0, 1)


@register("Log1p")
class Log1p(_Unary):
    """Y = log(1 + X), accurate for small X"""

    def formula(self, x: Any) -> Any:
        return expr.log1p(x)

    def reference(self, x: np.ndarray) -> Any:
        return np.log1p(x)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        one = onnx.node("CastLike", onnx.constant(1), *inputs)
        return [onnx.node("Log", onnx.node("Add", *inputs, one))]


@register("Expm1")
class Expm1(_Unary):
    """Y = exp(X) - 1, accurate for small X"""

    def formula(self, x: Any) -> Any:
        return expr.expm1(x)

    def reference(self, x: np.ndarray) -> Any:
        return np.expm1(x)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        one = onnx.node("CastLike", onnx.constant(1), *inputs)
        return [onnx.node("Sub", onnx.node("Exp", *inputs), one)]


@register("OnnxPRelu")
class OnnxPRelu(OnnxOperator, Elementwise):
    """Y = X if X >= 0 else slope * X, where slope broadcasts as in NumPy"""

    signature = "X, slope -> Y"
    dtypes = NUMBERS

    def formula(self, x: Any, slope: Any) -> Any:
        return where(x < 0, x * slope, x)

    def reference(self, x: np.ndarray, slope: np.ndarray) -> Any:
        return np.where(x < 0, x * slope, x)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, slope = rng.standard_normal((2, 3, 4), np.float32), rng.random((3, 1), np.float32)
        yield Sample(x, slope)
        yield Sample(x[:0], slope)
        yield Sample(x, slope.ravel(), error="broadcast")


@register("Mod")
class Mod(OnnxOperator):
    """Y = the remainder of A / B, which has the sign of B, or with `fmod` that of A"""

    signature = "A, B -> Y"
    fmod: bool = False

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dtype = common_dtype(inputs, NUMBERS)
        return [TensorType(broadcast_shapes(*(each.shape for each in inputs)), dtype)]

    def _remainder(self, a: Any, b: Any) -> Any:
        rest = a % b
        if self.fmod or a.dtype.kind == "u":
            return rest
        rest = where((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)
        return where(rest == 0, where(b < 0, -abs(rest), abs(rest)), rest)

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [elementwise(graph, self._remainder, inputs[0], checked_divisor(graph, inputs[1]))]

    def reference(self, a: np.ndarray, b: np.ndarray) -> Any:
        return np.fmod(a, b) if self.fmod else np.mod(a, b)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if self.fmod or onnx.type_of(inputs[0]).dtype not in FLOATS:
            return super().to_onnx(onnx, inputs)
        rest, b = onnx.node("Mod", *inputs, fmod=1), inputs[1]
        signs = onnx.node("Mul", onnx.node("Sign", rest), onnx.node("Sign", b))
        opposed = onnx.node("Less", signs, onnx.constant(0, onnx.type_of(b).dtype))
        return [onnx.node("Where", opposed, onnx.node("Add", rest, b), rest)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        a, b = np.array([[-7], [7], [6]]), np.array([3, -3])
        yield Sample(a, b)
        yield Sample(a.astype(np.float32), b.astype(np.float32), fmod=True)
        yield Sample(a.astype(np.float32), np.array([3, -np.inf], np.float32))
        yield Sample(a[:0], b)
        yield Sample(a, b * 0, error="division by zero")


@register("OnnxPow")
class OnnxPow(OnnxOperator):
    """Y = X ** exponent in X's dtype. The two broadcast, and may differ in dtype."""

    signature = "X, exponent -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        for role, each in zip(("X", "exponent"), inputs, strict=True):
            require_dtype(role, each, NUMBERS)
        return [inputs[0].like(broadcast_shapes(*(each.shape for each in inputs)))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def raised(x: Any, exponent: Any) -> Any:
            exact = x.dtype if x.dtype in FLOATS else FLOAT64
            return cast(expr.power(cast(x, exact), cast(exponent, exact)), x.dtype)

        return [elementwise(graph, raised, *inputs)]

    def reference(self, x: np.ndarray, exponent: np.ndarray) -> Any:
        return np.asarray(x ** exponent.astype(FLOAT64)).astype(x.dtype)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.standard_normal((2, 3), np.float32)
        yield Sample(x, np.array([1, 2, 3]))
        yield Sample(x[:0], np.array([1, 2, 3]))
        yield Sample(x, np.array([1, 2]), error="broadcast")


@register("Gemm")
class Gemm(OnnxOperator):
    """Y = alpha * A @ B + beta * C, where B is a matrix and C broadcasts to Y

    `transA` and `transB` swap the last two axes first. With a beta of 0, C is not read.
    """

    signature = "A, B, C? -> Y"
    alpha: float = 1.0
    beta: float = 1.0
    transA: bool = False
    transB: bool = False

    def _order_of_a(self, rank: int) -> list[int]:
        axes = list(range(rank))
        return [*axes[:-2], *axes[:-3:-1]] if self.transA else axes

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        a, b, *c = inputs
        require(a.ndim >= 1 and b.ndim == 2, "A must have an axis, and B two")
        *rows, depth = (a.shape[axis] for axis in self._order_of_a(a.ndim))
        inner, columns = b.shape[::-1] if self.transB else b.shape
        require(depth == inner, f"the axes to be summed over differ: {depth} and {inner}")
        shape = (*rows, columns)
        require(broadcast_shapes(shape, *(e.shape for e in c)) == shape, "C must broadcast to Y")
        return [a.like(shape)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        a, b, *c = inputs
        a = transpose(graph, a, self._order_of_a(a.ndim))
        rows = reshape(graph, a, (1, a.size)) if a.ndim == 1 else a
        y = matmul(graph, rows, transpose(graph, b, (1, 0)) if self.transB else b)
        if c and self.beta:
            y = elementwise(graph, lambda y, c: y * self.alpha + c * self.beta, y, *c)
        elif self.alpha != 1:
            y = elementwise(graph, lambda y: y * self.alpha, y)
        return [reshape(graph, y, self.infer(inputs)[0].shape)]

    def reference(self, a: np.ndarray, b: np.ndarray, c: Any = 0) -> Any:
        product = a.transpose(self._order_of_a(a.ndim)) @ (b.T if self.transB else b)
        return self.alpha * product + (self.beta * c if self.beta else 0)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        a, b, *c = inputs
        tensor = onnx.type_of(a)
        if tensor.ndim == 2:
            return super().to_onnx(onnx, inputs)
        a = onnx.node("Transpose", a, perm=self._order_of_a(tensor.ndim))
        y = onnx.node("MatMul", a, onnx.node("Transpose", b) if self.transB else b)
        terms = [(y, self.alpha), *((each, self.beta) for each in c if self.beta)]
        scaled = (onnx.node("Mul", x, onnx.constant(k, tensor.dtype)) for x, k in terms)
        return [onnx.node("Sum", *scaled)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        a, b, c = (rng.random(shape, np.float32) for shape in ((4, 3), (5, 4), (3, 1)))
        yield Sample(a, b, c, transA=True, transB=True, alpha=0.25, beta=3.0)
        yield Sample(rng.random((2, 3, 5), np.float32), b)
        yield Sample(b[:0], a)
        yield Sample(a, b, error="summed over differ")
