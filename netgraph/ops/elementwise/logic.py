"""Comparisons, Boolean operators and selection."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    ANY_DTYPE,
    BOOL,
    NUMBERS,
    Shape,
    TensorType,
    broadcast_shapes,
    common_dtype,
    require,
    require_dtype,
)
from netgraph.ops.elementwise.base import Unary
from netgraph.ops.elementwise.broadcasting import Binary
from netgraph.ops.sample_tensors import bools, floats, integers
from netgraph.primitives import elementwise, reshape


class _Predicate(Binary):
    dtypes = (*NUMBERS, BOOL)

    def gradient(self, back: Backward) -> None:
        pass


@register("EQ")
class EQ(_Predicate):
    """C = A == B"""

    ufunc, onnx_type = np.equal, "Equal"

    def formula(self, a: Any, b: Any) -> Any:
        return a == b


@register("NE")
class NE(_Predicate):
    """C = A != B"""

    ufunc, onnx_type = np.not_equal, "Equal"

    def formula(self, a: Any, b: Any) -> Any:
        return a != b

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Not", *super().to_onnx(onnx, inputs))]


@register("LT")
class LT(_Predicate):
    """C = A < B"""

    ufunc, onnx_type = np.less, "Less"

    def formula(self, a: Any, b: Any) -> Any:
        return a < b


@register("LE")
class LE(_Predicate):
    """C = A <= B"""

    ufunc, onnx_type = np.less_equal, "LessOrEqual"

    def formula(self, a: Any, b: Any) -> Any:
        return a <= b


@register("GT")
class GT(_Predicate):
    """C = A > B"""

    ufunc, onnx_type = np.greater, "Greater"

    def formula(self, a: Any, b: Any) -> Any:
        return a > b


@register("GE")
class GE(_Predicate):
    """C = A >= B"""

    ufunc, onnx_type = np.greater_equal, "GreaterOrEqual"

    def formula(self, a: Any, b: Any) -> Any:
        return a >= b


class _Connective(_Predicate):
    dtypes = (BOOL,)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(bools(rng, 3, 19), bools(rng, 19))
        yield Sample(bools(rng, 0), bools(rng, 0))
        yield Sample(integers(rng, 2), integers(rng, 2), error="must be bool")


@register("And")
class And(_Connective):
    """C = A and B"""

    ufunc = np.logical_and

    def formula(self, a: Any, b: Any) -> Any:
        return a & b


@register("Or")
class Or(_Connective):
    """C = A or B"""

    ufunc = np.logical_or

    def formula(self, a: Any, b: Any) -> Any:
        return a | b


@register("Xor")
class Xor(_Connective):
    """C = A or B, but not both"""

    ufunc = np.logical_xor

    def formula(self, a: Any, b: Any) -> Any:
        return a ^ b


@register("Where")
class Where(Operator):
    """Y = A where C is true, and B elsewhere

    The inputs broadcast. With `broadcast_on_rows`, C has one value for each row of A.
    """

    broadcast_on_rows: bool = False
    signature = "C, A, B -> Y"
    in_place = [(1, 0), (2, 0)]
    keeps_shape_in_place = True

    def _condition_shape(self, c: Any, a: Any) -> Shape:
        if not self.broadcast_on_rows:
            return c.shape
        require(c.ndim == 1 and c.shape == a.shape[:1], "C must have one value for each row of A")
        return c.shape + (1,) * (a.ndim - 1)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        c, a, b = inputs
        require_dtype("C", c, [BOOL])
        common_dtype([a, b], ANY_DTYPE)
        return [a.like(broadcast_shapes(self._condition_shape(c, a), a.shape, b.shape))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        c, a, b = inputs
        return [elementwise(graph, where, reshape(graph, c, self._condition_shape(c, a)), a, b)]

    def reference(self, c: Any, a: Any, b: Any) -> Any:
        return np.where(c.reshape(self._condition_shape(c, a)), a, b)

    def gradient(self, back: Backward) -> None:
        zeros = back.add("ConstantFill", [back.dy()], [back.temporary("zeros")], like_input=True)
        for at, choices in ((1, [back.dy(), zeros]), (2, [zeros, back.dy()])):
            chosen = back.temporary(f"chosen_{at}")
            back.add("Where", [back.x[0], *choices], [chosen], inherit=True)
            back.add("SumReduceLike", [chosen, back.x[at]], [back.dx(at)])

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        c, a, b = inputs
        rank = onnx.type_of(a).ndim
        if self.broadcast_on_rows and rank > 1:
            c = onnx.node("Unsqueeze", c, onnx.constant(range(1, rank), np.int64))
        return [onnx.node("Where", c, a, b)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        a, b = floats(rng, 3, 19), floats(rng, 3, 19)
        yield Sample(bools(rng, 3, 19), a, b[0])
        yield Sample(bools(rng, 3), a, b, broadcast_on_rows=1)
        yield Sample(bools(rng, 0), floats(rng, 0), floats(rng, 0))
        yield Sample(a, a, b, error="C must be bool")
        yield Sample(bools(rng, 4), a, b, broadcast_on_rows=1, error="each row")


class _FloatTest(Unary):
    def gradient(self, back: Backward) -> None:
        pass

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(np.array([0, 1.5, np.inf, -np.inf, np.nan], np.float32))
        yield Sample(floats(rng, 0, 2))
        yield Sample(integers(rng, 2), error="must be float32")


@register("IsNaN")
class IsNaN(_FloatTest):
    """Y = whether X is NaN"""

    def formula(self, x: Any) -> Any:
        return x != x

    def reference(self, x: np.ndarray) -> Any:
        return np.isnan(x)


@register("IsInf")
class IsInf(_FloatTest):
    """Y = whether X is an infinity, of a sign that is to be detected"""

    detect_positive: bool = True
    detect_negative: bool = True

    def formula(self, x: Any) -> Any:
        above = np.inf if self.detect_positive else np.nan
        below = -np.inf if self.detect_negative else np.nan
        return (x == above) | (x == below)

    def reference(self, x: np.ndarray) -> Any:
        return np.isposinf(x) & self.detect_positive | np.isneginf(x) & self.detect_negative
