"""Scaling to unit norm."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir import expr
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    INT64,
    Shape,
    TensorType,
    common_dtype,
    normalize_axis,
    require_shape,
)
from netgraph.ops.small_inputs import distinct_axes
from netgraph.primitives import elementwise, reduce


class _Norm(Operator):
    """`norm(sum(term(x)))`."""

    def folded(self, x: Any) -> Shape:
        raise NotImplementedError

    def floor(self) -> float:
        """The least that the sum is taken to be."""
        raise NotImplementedError

    def term(self, x: Any) -> Any:
        return x * x

    def norm(self, total: Any) -> Any:
        return expr.sqrt(expr.maximum(total, self.floor()))

    def slope(self, x: Any, norm: Any) -> Any:
        """The norm's derivative by x, where the sum is above its floor."""
        return x / norm

    def reference_norm(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The norm, and its derivative by x."""
        squares = np.square(x).sum(self.folded(x), keepdims=True)
        norm = np.sqrt(squares.clip(self.floor()))
        return norm, np.where(squares <= self.floor(), 0, x / norm)

    def onnx_norm(self, onnx: Exporter, x: str, axes: str) -> str:
        floor = onnx.constant(self.floor(), onnx.type_of(x).dtype)
        return onnx.node("Sqrt", onnx.node("Max", onnx.node("ReduceSumSquare", x, axes), floor))

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        self.folded(inputs[0])
        require_shape("dY", inputs[-1], inputs[0].shape)
        return [inputs[0].like()]

    @classmethod
    def cases(cls, x: np.ndarray) -> Iterable[tuple[np.ndarray, dict[str, Any]]]:
        raise NotImplementedError


class _L2AlongAxis(_Norm):
    axis: int = -1

    def folded(self, x: Any) -> Shape:
        return (normalize_axis(self.axis, x.ndim),)

    def floor(self) -> float:
        return 1e-24

    @classmethod
    def cases(cls, x: np.ndarray) -> Iterable[tuple[np.ndarray, dict[str, Any]]]:
        return [(x, {}), (x, {"axis": 1}), (x[:0], {}), (x, {"axis": 3, "error": "out of range"})]


class _L1AlongAxis(_L2AlongAxis):
    def term(self, x: Any) -> Any:
        return abs(x)

    def floor(self) -> float:
        return 0

    def norm(self, total: Any) -> Any:
        return expr.where(total == 0, 1, total)

    def slope(self, x: Any, norm: Any) -> Any:
        return expr.where(x > 0, 1, expr.where(x < 0, -1, x))

    def reference_norm(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        norm = np.abs(x).sum(self.folded(x), keepdims=True)
        return norm + (norm == 0), np.sign(x)

    def onnx_norm(self, onnx: Exporter, x: str, axes: str) -> str:
        zero, one = (onnx.constant(value, onnx.type_of(x).dtype) for value in (0, 1))
        total = onnx.node("ReduceL1", x, axes)
        return onnx.node("Where", onnx.node("Equal", total, zero), one, total)


class _L2OverAxes(_Norm):
    axes: Shape | None = None
    epsilon: float = 1e-12

    def __post_init__(self) -> None:
        if not self.epsilon >= 0:
            raise NetError(f"epsilon must be at least 0, not {self.epsilon}")

    def folded(self, x: Any) -> Shape:
        return tuple(distinct_axes(self.axes or range(x.ndim), x.ndim))

    def floor(self) -> float:
        return self.epsilon

    @classmethod
    def cases(cls, x: np.ndarray) -> Iterable[tuple[np.ndarray, dict[str, Any]]]:
        yield from [(x, {}), (x, {"axes": [0, -1]}), (x[:0], {"axes": [1]})]
        yield x / 100, {"axes": [1], "epsilon": 0.5}
        yield x, {"axes": [2, -1], "error": "named twice"}


class _Forward(_Norm):
    in_place = [(0, 0)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (x,) = inputs
        norm = elementwise(graph, self.norm, reduce(graph, "sum", self.folded(x), x, of=self.term))
        return [elementwise(graph, lambda x, norm: x / norm, x, norm)]

    def reference(self, x: Any) -> Any:
        return x / self.reference_norm(x)[0]

    def gradient(self, back: Backward) -> None:
        back.add(f"{self.op_type}Gradient", [back.x[0], back.dy(0)], [back.dx(0)], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        (x,) = inputs
        axes = onnx.constant(self.folded(onnx.type_of(x)), INT64)
        return [onnx.node("Div", x, self.onnx_norm(onnx, x, axes))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for x, args in cls.cases(rng.standard_normal((2, 3, 5), np.float32)):
            yield Sample(x, **args)


class _Gradient(_Norm):
    signature = "X, dY -> dX"

    def _dx(self, x: Any, dy: Any, total: Any, dot: Any) -> Any:
        norm = self.norm(total)
        pull = expr.where(total <= self.floor(), 0, dot / norm)
        return (dy - self.slope(x, norm) * pull) / norm

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, dy = inputs
        total = reduce(graph, "sum", self.folded(x), x, of=self.term)
        dot = reduce(graph, "sum", self.folded(x), x, dy, of=lambda x, dy: x * dy)
        return [elementwise(graph, self._dx, x, dy, total, dot)]

    def reference(self, x: Any, dy: Any) -> Any:
        norm, slope = self.reference_norm(x)
        return (dy - slope * ((x * dy).sum(self.folded(x), keepdims=True) / norm)) / norm

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for x, args in cls.cases(rng.standard_normal((2, 3, 5), np.float32)):
            yield Sample(x, np.cos(x), **args)


@register("Normalize")
class Normalize(_L2AlongAxis, _Forward):
    """Y = X / max(sqrt(sum(X ** 2)), 1e-12), along `axis`."""


@register("NormalizeL1")
class NormalizeL1(_L1AlongAxis, _Forward):
    """Y = X / sum(abs(X)), along `axis`. Zeros stay zeros."""


@register("NormalizeL2")
class NormalizeL2(_L2OverAxes, _Forward):
    """Y = X / sqrt(max(sum(X ** 2), epsilon)), over `axes`, by default all of them."""


@register("NormalizeGradient")
class NormalizeGradient(_L2AlongAxis, _Gradient):
    """dX = (dY - Y * sum(Y * dY)) / norm"""


@register("NormalizeL1Gradient")
class NormalizeL1Gradient(_L1AlongAxis, _Gradient):
    """dX = (dY - sign(X) * sum(Y * dY)) / norm"""


@register("NormalizeL2Gradient")
class NormalizeL2Gradient(_L2OverAxes, _Gradient):
    """dX = (dY - Y * sum(Y * dY)) / norm, or dY / norm where epsilon sets the norm."""
