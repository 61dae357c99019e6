"""Between real numbers and the small integers, or small floats, that stand for them."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from netgraph.ir.encoding import Quantization
from netgraph.ir.expr import Expr, bitcast, cast, maximum, minimum, where
from netgraph.ir.formula import trace
from netgraph.ir.graph import Graph, Value
from netgraph.ir.primitive import Primitive
from netgraph.ir.types import FLOAT32, INT32, TensorType, is_float
from netgraph.kernels.approximations import ROUNDER
from netgraph.primitives.mapping import Map, elementwise
from netgraph.primitives.moving import reshape


class Dequantize(Map):
    """`(q - zero) * scale` as float32: a Map that the passes can tell from others."""


def _steps_before_narrowing(q: Any, zero: Any) -> Any:
    """`q - zero` as float32, without the trip through integers if `nearest_level` has just made q."""
    match q:
        case Expr(op="cast", operands=(Expr(op="add", operands=(bits, own_zero)),)):
            match bits:
                case Expr(op="bitcast", operands=(Expr(op="add", operands=(_, added)) as rounded,)):
                    if added.op == "const" and added.detail == ROUNDER:
                        return rounded - (cast(cast(zero, INT32) - own_zero, FLOAT32) + ROUNDER)
    return None


def real_value(q: Any, scale: Any, zero: Any) -> Any:
    if (steps := _steps_before_narrowing(q, zero)) is not None:
        return steps * cast(scale, FLOAT32)
    wide = FLOAT32 if is_float(q.dtype) else INT32
    return cast(cast(q, wide) - cast(zero, wide), FLOAT32) * cast(scale, FLOAT32)


def nearest_level(steps: Any, zero: Any, saturate: bool = True) -> Any:
    """float32 `steps` from `zero`, in its dtype. Ties go to an even step, and NaN to the least."""
    if is_float(zero.dtype):
        largest, shift = float(ml_dtypes.finfo(zero.dtype).max), cast(zero, FLOAT32)
        moved = where(shift == 0, steps, steps + shift)  # keeps the sign of -0
        return cast(minimum(maximum(moved, -largest), largest) if saturate else moved, zero.dtype)
    limits, shift = ml_dtypes.iinfo(zero.dtype), cast(zero, FLOAT32)
    low, high = float(limits.min) - shift, float(limits.max) - shift
    steps = where(steps > low, steps, low)
    steps = where(steps < high, steps, high)
    return cast(bitcast(steps + ROUNDER, INT32) + cast(zero, INT32), zero.dtype)


def dequantize(graph: Graph, q: Value, scale: Value, zero: Value) -> Value:
    """`scale` and `zero` broadcast to `q`."""
    rest = [reshape(graph, x, (1,) * (q.ndim - x.ndim) + x.shape) for x in (scale, zero)]
    formula = trace(real_value, [q.dtype, scale.dtype, zero.dtype])
    return graph.apply(Dequantize(formula=formula), q, *rest)


def quantize(
    graph: Graph,
    x: Value,
    scale: Value,
    zero: Value,
    precision: np.dtype = FLOAT32,
    saturate: bool = True,
) -> Value:
    """The result has `zero`'s dtype. `precision` is that of the division."""

    def level(x: Any, scale: Any, zero: Any) -> Any:
        steps = cast(x, precision) / cast(scale, precision)
        return nearest_level(cast(steps, FLOAT32), zero, saturate)

    return elementwise(graph, level, x, scale, zero)


class Relabel(Primitive):
    """The same integers with another `Quantization`, or with none, at no cost."""

    encoding: Quantization | None
    is_view = reads_encoded = True

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType(inputs[0].shape, inputs[0].dtype, self.encoding)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        (x,) = inputs
        if x.producer and isinstance(x.producer.op, Relabel):
            return graph.add(self, *x.producer.inputs)
        return inputs if x.encoding == self.encoding else None


def encoded_as(graph: Graph, x: Value, encoding: Quantization | None) -> Value:
    return graph.apply(Relabel(encoding=encoding), x)


def parts_of(graph: Graph, x: Value) -> tuple[Value, Value, Value]:
    """An Int8 blob's integers, scale and zero point."""
    scale, zero = x.encoding
    return encoded_as(graph, x, None), graph.constant(scale, FLOAT32), graph.constant(zero, x.dtype)


def real_values(graph: Graph, x: Value) -> Value:
    """What an Int8 blob stands for."""
    return dequantize(graph, *parts_of(graph, x))
