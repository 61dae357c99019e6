"""Arithmetic on two tensors."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.ir import expr
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
    NUMBERS,
    Shape,
    TensorType,
    broadcast_shapes,
    common_dtype,
    require,
    require_dtype,
    require_shape,
)
from netgraph.ops.elementwise.base import as_dtype, interpret, onnx_number
from netgraph.ops.elementwise.broadcasting import Binary, Broadcasting
from netgraph.ops.gradient_steps import sum_to, sum_to_reference
from netgraph.ops.range_check import Checked
from netgraph.ops.sample_tensors import floats, integers
from netgraph.primitives import reshape


class _Arithmetic(Binary):
    def gradient(self, back: Backward) -> None:
        inputs, outputs = [back.dy(), *back.x], [back.dx(0), back.dx(1)]
        back.add(f"{self.op_type}Gradient", inputs, outputs, inherit=True)


@register("Add")
class Add(_Arithmetic):
    """C = A + B"""

    ufunc = np.add
    keeps_shape_in_place = True

    def formula(self, a: Any, b: Any) -> Any:
        return a + b


@register("Sub")
class Sub(_Arithmetic):
    """C = A - B"""

    ufunc = np.subtract
    keeps_shape_in_place = True

    def formula(self, a: Any, b: Any) -> Any:
        return a - b


@register("Mul")
class Mul(_Arithmetic):
    """C = A * B"""

    ufunc = np.multiply

    def formula(self, a: Any, b: Any) -> Any:
        return a * b


def checked_divisor(graph: Graph, b: Value) -> Value:
    """An integer 0 stops the run."""
    if b.dtype in FLOATS:
        return b
    check = Checked(condition=lambda x: x != 0, complaint=lambda x: "integer division by zero")
    return graph.apply(check, b)


@register("Div")
class Div(Binary):
    """C = A / B. Integers round toward zero, and dividing one by zero is an error."""

    keeps_shape_in_place = True

    def formula(self, a: Any, b: Any) -> Any:
        return a / b

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return super().expand(graph, [inputs[0], checked_divisor(graph, inputs[1])])

    def reference(self, a: Any, b: Any) -> Any:
        b = self.align(a, b)
        return a / b if a.dtype in FLOATS else (a - np.fmod(a, b)) // b

    def gradient(self, back: Backward) -> None:
        inputs = [back.dy(), *back.x, back.y[0]]
        back.add("DivGradient", inputs, [back.dx(0), back.dx(1)], inherit=True)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield from super().samples(rng)
        yield Sample(integers(rng, 3), np.array([1, 0, 2], np.int32), error="division by zero")


def power(x: Any, exponent: float) -> Any:
    """`x ** exponent`, by multiplications and square roots where the exponent allows."""
    if exponent in (-2, -1, -0.5):
        return power(1 / x, 2) if exponent == -2 else 1 / power(x, -exponent)
    if exponent == 0.5:
        return expr.where(x == -math.inf, math.inf, expr.sqrt(x))
    if exponent in (1, 2, 3, 4):
        return functools.reduce(operator.mul, [x] * int(exponent))
    return expr.power(x, exponent)


def _integer_power(x: Any, exponent: Any) -> Any:
    """By squaring. Past an exponent of 63, only the powers of -1, 0 and 1 fit in any dtype."""
    exponent = expr.cast(exponent, INT64)
    bits = expr.where((exponent < 0) | (exponent > 63), 62 + (exponent & 1), exponent)
    result, square = expr.where((bits & 1) != 0, x, 1), x
    for bit in range(1, 6):
        square = square * square
        result = expr.where((bits & (1 << bit)) != 0, result * square, result)
    return expr.where((exponent < 0) & (abs(x) != 1), 0, result)


@register("Pow", "OnnxPow")
class Pow(Binary):
    """C = A ** B, or A ** exponent

    B may have another dtype, and C has A's. An integer to an integer power is exact.
    """

    exponent: float | None = None
    signature = "A, B? -> C"

    def aligned_shapes(self, inputs: Sequence[TensorType]) -> Sequence[Shape]:
        one_exponent = (self.exponent is None) == (len(inputs) == 2)
        require(one_exponent, "it takes either a second input or the argument 'exponent'")
        return super().aligned_shapes(inputs) if self.exponent is None else [inputs[0].shape]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        for role, each in zip("AB", inputs, strict=False):
            require_dtype(role, each, NUMBERS if self.exponent is None else FLOATS)
        return [inputs[0].like(broadcast_shapes(*self.aligned_shapes(inputs)))]

    def formula(self, a: Any, b: Any = None) -> Any:
        if self.exponent is not None:
            return power(a, self.exponent)
        if a.dtype.kind != "f" and b.dtype.kind != "f":
            return _integer_power(a, b)
        dtype = a.dtype if a.dtype in FLOATS else FLOAT64
        return expr.cast(expr.power(expr.cast(a, dtype), expr.cast(b, dtype)), a.dtype)

    def reference(self, a: Any, b: Any = None) -> Any:
        b = np.array(self.exponent, a.dtype) if b is None else self.align(a, b)
        if a.dtype.kind == "f" or b.dtype.kind == "f":
            return np.asarray(a ** b.astype(np.result_type(a, FLOAT32))).astype(a.dtype)
        whole = np.asarray(a ** abs(b).astype(a.dtype))
        return np.where((b < 0) & (abs(a) != 1), 0, whole)

    def gradient(self, back: Backward) -> None:
        if self.exponent is None:
            inputs = [back.dy(), *back.x, back.y[0]]
            back.add("PowGradient", inputs, [back.dx(0), back.dx(1)], inherit=True)
        elif self.exponent == 0:
            back.add("ConstantFill", [back.x[0]], [back.dx()], like_input=True)
        else:
            back.add("Pow", [back.x[0]], [back.dx()], exponent=self.exponent - 1)
            back.add("Mul", [back.dx(), back.dy()], [back.dx()])
            back.add("Scale", [back.dx()], [back.dx()], scale=self.exponent)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if self.exponent is None:
            return super().to_onnx(onnx, inputs)
        return [onnx.node("Pow", inputs[0], onnx_number(onnx, self.exponent, inputs[0]))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        base = floats(rng, 3, 19, within=(0.5, 2))
        yield from (Sample(base, exponent=each) for each in (3.0, -0.5, 1.25))
        yield Sample(base, floats(rng, 3), broadcast=1, axis=0)
        yield Sample(base[0, :3], np.array([1, 2, 3]))
        yield Sample(np.array([3, -1, 2, 0]), np.array([3, -5, -1, 0]))
        yield Sample(floats(rng, 0), exponent=2.0)
        yield Sample(base, error="either a second input or")


class _BinaryGradient(Broadcasting):
    """Each gradient is a term, summed over the axes that its input was repeated along."""

    signature = "dC, A, B -> dA, dB"
    in_place = [(0, 0), (0, 1)]
    terms: ClassVar[Sequence[Any]]
    """For dA, then dB: a scalar function whose parameters name the tensors that it reads."""

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dc, a, b, *c = inputs
        common_dtype(inputs)
        shape = broadcast_shapes(a.shape, self.shape_of_b(a.shape, b.shape))
        for role, tensor in zip(("dC", "C"), [dc, *c], strict=False):
            require_shape(role, tensor, shape)
        return [a.like(), b.like()]

    def _parts(self, dc: Any, a: Any, b: Any, c: Any = None) -> Iterable[tuple[Any, Shape, list]]:
        named = {"dc": dc, "a": a, "b": b, "c": c}
        for term, target in zip(self.terms, (a, b), strict=True):
            reads = term.__code__.co_varnames[: term.__code__.co_argcount]
            yield term, target.shape, [named[name] for name in reads]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        dc, a, b, *c = inputs
        parts = self._parts(dc, a, reshape(graph, b, self.shape_of_b(a.shape, b.shape)), *c)
        da, db = (sum_to(graph, shape, *reads, of=term) for term, shape, reads in parts)
        return [da, reshape(graph, db, b.shape)]

    def reference(self, dc: Any, a: Any, b: Any, *c: Any) -> Any:
        parts = self._parts(dc, a, self.align(a, b), *c)
        da, db = (sum_to_reference(interpret(term, *reads), shape) for term, shape, reads in parts)
        return da, db.reshape(b.shape)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        def inputs(*shapes: Shape) -> list[np.ndarray]:
            c = shapes[:1] if ", C" in cls.signature else ()
            return [floats(rng, *shape, within=(0.5, 2)) for shape in (*shapes, *c)]

        yield Sample(*inputs((3, 2, 19), (3, 1, 19), (2, 19)))
        yield Sample(*inputs((2, 3, 5), (2, 3, 5), (3,)), broadcast=1, axis=1)
        yield Sample(*inputs((0, 3), (0, 3), (3,)))
        yield Sample(*inputs((3,), (2, 3), (3,)), error="dC must have shape")


@register("AddGradient")
class AddGradient(_BinaryGradient):
    """dA = dC and dB = dC, each summed to its input's shape"""

    terms = (lambda dc: dc, lambda dc: dc)
    shape_only = (1, 2)


@register("SubGradient")
class SubGradient(_BinaryGradient):
    """dA = dC and dB = -dC, each summed to its input's shape"""

    terms = (lambda dc: dc, lambda dc: -dc)
    shape_only = (1, 2)


@register("MulGradient")
class MulGradient(_BinaryGradient):
    """dA = dC * B and dB = dC * A, each summed to its input's shape"""

    terms = (lambda dc, b: dc * b, lambda dc, a: dc * a)


@register("DivGradient")
class DivGradient(_BinaryGradient):
    """dA = dC / B and dB = -dC * C / B, each summed to its input's shape"""

    signature = "dC, A, B, C -> dA, dB"
    terms = (lambda dc, b: dc / b, lambda dc, b, c: -dc * c / b)
    shape_only = (1,)


@register("PowGradient")
class PowGradient(_BinaryGradient):
    """dA = dC * B * A ** (B - 1) and dB = dC * C * ln(A), each summed to its input's shape"""

    signature = "dC, A, B, C -> dA, dB"
    terms = (
        lambda dc, a, b: expr.where(b == 0, 0, dc * b * expr.power(a, b - 1)),
        lambda dc, a, c: expr.where(c == 0, 0, dc * c * expr.log(a)),
    )

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dc, a, b, c = inputs
        require_dtype("B", b, NUMBERS)
        da, db = super().infer([dc, a, b.like(dtype=a.dtype), c])
        return [da, b.like() if b.dtype in FLOATS else db]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        dc, a, b, c = inputs
        da, db = super().expand(graph, [dc, a, as_dtype(graph, b, a.dtype), c])
        return [da, as_dtype(graph, db, self.infer(inputs)[1].dtype)]

    def reference(self, dc: Any, a: Any, b: Any, *c: Any) -> Any:
        return super().reference(dc, a, b.astype(a.dtype), *c)


@register("SumReduceLike")
class SumReduceLike(Broadcasting):
    """C = A, summed to the shape of B. B matches A's trailing axes, or those from `axis` on."""

    broadcast: bool = True
    signature = "A, B -> C"
    in_place = [(0, 0), (1, 0)]
    shape_only = (1,)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        a, b = inputs
        common_dtype([a], NUMBERS)
        whole = broadcast_shapes(a.shape, self.shape_of_b(a.shape, b.shape))
        require(whole == a.shape, "B must broadcast to the shape of A")
        return [a.like(b.shape)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        a, b = inputs
        return [reshape(graph, sum_to(graph, self.shape_of_b(a.shape, b.shape), a), b.shape)]

    def reference(self, a: Any, b: Any) -> Any:
        return sum_to_reference(a, self.align(a, b).shape).reshape(b.shape)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 3, 5), floats(rng, 3), axis=1)
        yield Sample(floats(rng, 0, 3), floats(rng, 3))
        yield Sample(floats(rng, 2, 3), floats(rng, 2), error="trailing axes")
