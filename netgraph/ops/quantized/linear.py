"""ONNX's ops that quantize and dequantize."""

from collections.abc import Iterable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from netgraph.errors import NetError
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, constant, maximum, minimum, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    CODE_OF_DTYPE,
    FLOAT8_E8M0,
    FLOAT32,
    HALVES,
    INT32,
    SMALL_FLOATS,
    SMALL_INTEGERS,
    UINT8,
    TensorType,
    ceil_div,
    dtype_of_code,
    is_float,
    normalize_axis,
    require,
    require_dtype,
    require_shape,
)
from netgraph.ops.sample_tensors import floats, integers
from netgraph.primitives import Pick, broadcast, elementwise, reduce, reshape
from netgraph.primitives.quantizing import dequantize, nearest_level, quantize

REALS = (FLOAT32, *HALVES)
LEVELS = (
    *map(np.dtype, ("u1", "i1", "u2", "i2")),
    *SMALL_INTEGERS,
    *(each for each in SMALL_FLOATS if each != FLOAT8_E8M0),
)


class Scaled(Operator):
    """An op whose second and third inputs are a scale and a zero point for its first."""

    axis: int = 1
    block_size: int = 0

    def __post_init__(self) -> None:
        if self.block_size < 0:
            raise NetError(f"block_size cannot be negative: {self.block_size}")

    def check_parameters(self, x: TensorType, scale: TensorType, *zero: TensorType) -> None:
        require_dtype("scale", scale, (*REALS, FLOAT8_E8M0))
        for each in zero:
            if each.size != 1 or scale.size != 1:
                require_shape("zero_point", each, scale.shape)
        if scale.size != 1:
            axis, shape = normalize_axis(self.axis, x.ndim), list(x.shape)
            shape[axis] = ceil_div(shape[axis], self.block_size or 1)
            require_shape("scale", scale, shape if self.block_size else [shape[axis]])

    def spread(self, graph: Graph, parameter: Value, x: Value) -> Value:
        """A scale or a zero point, ready to broadcast to `x`."""
        if parameter.size == 1:
            return reshape(graph, parameter, ())
        axis = normalize_axis(self.axis, x.ndim)
        if not self.block_size:
            return reshape(graph, parameter, parameter.shape + (1,) * (x.ndim - 1 - axis))
        before, blocks, after = x.shape[:axis], parameter.shape[axis], x.shape[axis + 1 :]
        size = min(self.block_size, x.shape[axis])
        apart = reshape(graph, parameter, (*before, blocks, 1, *after))
        repeated = broadcast(graph, apart, (*before, blocks, size, *after))
        whole = reshape(graph, repeated, (*before, blocks * size, *after))
        return graph.apply(Pick(ranges=tuple(map(range, x.shape))), whole)

    def parameters(self, graph: Graph, inputs: Sequence[Value], dtype: np.dtype) -> list[Value]:
        x, scale, zero = (*inputs, graph.constant(0, dtype))[:3]
        return [self.spread(graph, each, x) for each in (scale, zero)]

    def spread_array(self, parameter: np.ndarray | None, x: np.ndarray) -> Any:
        if parameter is None or parameter.size == 1:
            return np.float32(0 if parameter is None else parameter.item())
        positions: np.ndarray = np.indices(x.shape, sparse=True)[self.axis]
        if not self.block_size:
            return parameter[positions].astype(FLOAT32)
        return np.take(parameter, positions.ravel() // self.block_size, self.axis).astype(FLOAT32)

    def onnx_attributes(self) -> dict[str, Any]:
        return {"axis": self.axis, "block_size": self.block_size or None}


@register("QuantizeLinear")
class QuantizeLinear(Scaled):
    """Y = round(X / scale) + zero_point, clipped to the range of the zero point's dtype

    The scale is one value, or one per index of `axis`, or one per `block_size` indices of it and
    per index of the other axes. Ties round to even. Without a zero point, Y is `output_dtype` or
    uint8. `precision` is the dtype of the division, and `saturate` clips the floats of one byte.
    """

    signature = "X, scale, zero_point? -> Y"
    output_dtype: int | None = None
    precision: int | None = None
    saturate: bool = True

    def _level_dtype(self, *zero: Any) -> np.dtype:
        stated = [dtype_of_code(self.output_dtype)] if self.output_dtype else []
        dtypes = {*stated, *(each.dtype for each in zero)} or {UINT8}
        require(len(dtypes) == 1, "output_dtype must be the zero point's dtype")
        return dtypes.pop()

    def _precision(self, x: Any, scale: Any) -> np.dtype:
        if self.precision:
            return dtype_of_code(self.precision)
        return x.dtype if x.dtype == scale.dtype else FLOAT32

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        require_dtype("X", inputs[0], (*REALS, INT32))
        self.check_parameters(*inputs)
        require(is_float(self._precision(*inputs[:2])), "precision must be a float type")
        y = inputs[0].like(dtype=self._level_dtype(*inputs[2:]))
        require(y.dtype in LEVELS, f"it cannot quantize to {y.dtype}")
        return [y]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        scale, zero = self.parameters(graph, inputs, self._level_dtype(*inputs[2:]))
        return [
            quantize(graph, inputs[0], scale, zero, self._precision(*inputs[:2]), self.saturate)
        ]

    def reference(self, x: np.ndarray, scale: np.ndarray, zero: np.ndarray | None = None) -> Any:
        dtype = self._level_dtype(*[zero] * (zero is not None))
        precision = self._precision(x, scale)
        steps = np.float32(x.astype(precision) / self.spread_array(scale, x).astype(precision))
        limits = ml_dtypes.finfo(dtype) if is_float(dtype) else ml_dtypes.iinfo(dtype)
        if not is_float(dtype):
            steps = np.rint(np.nan_to_num(steps, nan=-np.inf))
        levels = steps + self.spread_array(zero, x)
        if self.saturate or not is_float(dtype):
            levels = np.clip(levels, float(limits.min), float(limits.max))
        return np.asarray(levels).astype(dtype)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x, scale, *zero = inputs
        if onnx.type_of(x).dtype != onnx.type_of(scale).dtype or self.precision:
            precision = self._precision(onnx.type_of(x), onnx.type_of(scale))
            x, scale = (onnx.node("Cast", each, to=precision) for each in (x, scale))
        dtype = dtype_of_code(self.output_dtype) if self.output_dtype and not zero else None
        more = {"output_dtype": dtype, "saturate": None if self.saturate else 0}
        return [onnx.node("QuantizeLinear", x, scale, *zero, **self.onnx_attributes(), **more)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, scales = floats(rng, 3, 19), floats(rng, 3, within=(0.01, 0.03))
        yield Sample(
            np.array([0.5, 1.5, -2.5, 300, -np.inf], np.float32), np.float32(1), np.uint8(3)
        )
        yield Sample(x, scales, np.array([0, -7, 90], np.int8), axis=0)
        yield Sample(x, floats(rng, 3, 3, within=(0.01, 0.03)), block_size=8)
        yield Sample(x[:0], np.float32(1))
        yield Sample(x, scales, error=r"scale must have shape \[19\]")
        yield Sample(x, np.float32(1), np.int64(0), error="cannot quantize to int64")


@register("DequantizeLinear")
class DequantizeLinear(Scaled):
    """Y = (X - zero_point) * scale, as `output_dtype` or the scale's dtype. See QuantizeLinear."""

    signature = "X, scale, zero_point? -> Y"
    output_dtype: int | None = None

    def _real_dtype(self, scale: Any) -> np.dtype:
        if self.output_dtype:
            return dtype_of_code(self.output_dtype)
        return scale.dtype if scale.dtype in REALS else FLOAT32

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, scale, *zero = inputs
        require(x.dtype in (*LEVELS, INT32), f"it cannot dequantize {x.dtype}")
        self.check_parameters(*inputs)
        for each in zero:
            require_dtype("zero_point", each, [x.dtype])
        y = x.like(dtype=self._real_dtype(scale))
        require_dtype("Y", y, REALS)
        return [y]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        real = dequantize(graph, inputs[0], *self.parameters(graph, inputs, inputs[0].dtype))
        return [elementwise(graph, lambda y: cast(y, self._real_dtype(inputs[1])), real)]

    def reference(self, x: np.ndarray, scale: np.ndarray, zero: np.ndarray | None = None) -> Any:
        real = (x.astype(FLOAT32) - self.spread_array(zero, x)) * self.spread_array(scale, x)
        return np.asarray(real).astype(self._real_dtype(scale))

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x, scale, *zero = inputs
        dtype, given = self._real_dtype(onnx.type_of(scale)), onnx.type_of(scale).dtype
        scale = scale if dtype == given else onnx.node("Cast", scale, to=FLOAT32)
        y = onnx.node("DequantizeLinear", x, scale, *zero, **self.onnx_attributes())
        return [y if dtype in (given, FLOAT32) else onnx.node("Cast", y, to=dtype)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, scales = integers(rng, 3, 19, within=(0, 256), dtype=UINT8), floats(rng, 3)
        yield Sample(x, np.float32(0.25), np.uint8(100))
        yield Sample(x, scales, np.array([0, 9, 255], np.uint8), axis=-2)
        yield Sample(x.view("i1"), floats(rng, 2, 19), axis=0, block_size=2)
        yield Sample(x[:0], np.float16(2), output_dtype=CODE_OF_DTYPE[FLOAT32])
        yield Sample(x, np.float32(1), np.int8(0), error="zero_point must be uint8")
        yield Sample(
            x, scales, np.array([0, 1], np.uint8), axis=0, error="zero_point must have shape"
        )


def _range_parameters(low: Any, high: Any) -> tuple[Any, Any]:
    low, high = minimum(low, 0), maximum(high, 0)
    scale = where(high == low, 1, (high - low) / 255)
    return scale, nearest_level(-low / scale, constant(0, UINT8))


@register("DynamicQuantizeLinear")
class DynamicQuantizeLinear(Operator):
    """Y = X as uint8, with the scale and the zero point that just cover X's values and 0"""

    signature = "X -> Y, scale, zero_point"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        require_dtype("X", inputs[0], [FLOAT32])
        return [inputs[0].like(dtype=UINT8), TensorType((), FLOAT32), TensorType((), UINT8)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (x,) = inputs
        ends = (reshape(graph, reduce(graph, k, range(x.ndim), x), ()) for k in ("min", "max"))
        scale, zero = elementwise(graph, _range_parameters, *ends)
        return [quantize(graph, x, scale, zero), scale, zero]

    def reference(self, x: np.ndarray) -> Any:
        low, high = x.min(initial=0), x.max(initial=0)
        scale = np.float32((high - low) / np.float32(255) if high != low else 1)
        zero = np.rint(-low / scale)
        levels = np.clip(np.nan_to_num(np.rint(x / scale) + zero), 0, 255)
        return np.asarray(levels, UINT8), np.asarray(scale), np.nan_to_num(zero).astype(UINT8)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return onnx.nodes("DynamicQuantizeLinear", *inputs, outputs=3)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 3, 19))
        yield Sample(floats(rng, 21, within=(1, 5)))
        yield Sample(np.zeros((0, 2), FLOAT32))
        yield Sample(integers(rng, 3), error="must be float32")
