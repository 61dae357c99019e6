"""Conversion between dtypes."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import ml_dtypes
import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.encoding import Quantization
from netgraph.ir.export import Exporter
from netgraph.ir.expr import bitcast, cast, is_finite, maximum, minimum, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    ANY_DTYPE,
    CODE_OF_DTYPE,
    FLOAT8_E8M0,
    FLOAT32,
    INT32,
    SMALL_FLOATS,
    UINT8,
    TensorType,
    computed_as,
    dtype_of_code,
    is_float,
    require,
)
from netgraph.ops.elementwise.formula import Elementwise
from netgraph.ops.sample_tensors import floats, integers
from netgraph.ops.sparse.conversion import SparseWithValues
from netgraph.ops.sparse.zeros import stored_values
from netgraph.primitives import elementwise
from netgraph.proto import TensorProto


def _dtype_named(name: int | str) -> np.dtype:
    if isinstance(name, int):
        return dtype_of_code(name)
    codes = {dtype.name.upper(): code for dtype, code in CODE_OF_DTYPE.items()}
    codes |= dict(TensorProto.DataType.items())
    if name.upper() not in codes:
        raise NetError(f"{name!r} is not the name of a data type")
    return dtype_of_code(codes[name.upper()])


@register("Cast")
class Cast(Elementwise):
    """Y = X as the data type `to`, given by code or by name. Floats round toward zero.

    `to` may also name a dtype that Caffe2 lacks, such as "bfloat16", "float8_e4m3fn" or "int4".
    With `saturate`, what is beyond the range of a float of one byte becomes its largest value.
    `round_mode` picks the power of two for "float8_e8m0fnu", which drops the sign.
    """

    to: int | str = TensorProto.FLOAT
    from_type: int | str | None = None
    saturate: bool = False
    round_mode: Literal["up", "down", "nearest"] = "up"
    in_place = [(0, 0)]
    reads_encoded = True
    dtypes = ANY_DTYPE

    def __post_init__(self) -> None:
        self.target = _dtype_named(self.to)

    def formula(self, x: Any) -> Any:
        if self.target == FLOAT8_E8M0:
            return self._power_of_two(abs(cast(x, FLOAT32)))
        if self.saturate and self.target in SMALL_FLOATS:
            largest = float(ml_dtypes.finfo(self.target).max)
            x = minimum(maximum(cast(x, FLOAT32), -largest), largest)
        return cast(x, self.target)

    def _power_of_two(self, size: Any) -> Any:
        bits = bitcast(size, INT32)
        carry = {"up": (1 << 23) - 1, "nearest": 1 << 22, "down": 0}[self.round_mode]
        # The least power, 2^-127, is a denormal float32.
        least = bits <= {"up": 1 << 22, "nearest": (3 << 21) - 1, "down": 0}[self.round_mode]
        exponent = minimum(where(least, 0, (bits + carry) >> 23), 254 if self.saturate else 255)
        return bitcast(cast(where(is_finite(size), exponent, 255), UINT8), self.target)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        if (layout := inputs[0].encoding) is None:
            return super().infer(inputs)
        require(not isinstance(layout, Quantization), "an Int8 blob needs Int8Dequantize")
        return SparseWithValues().infer([inputs[0], TensorType([layout.count], self.target)])

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        values = super().expand(graph, [stored_values(graph, inputs[0])])
        return graph.add(SparseWithValues(), inputs[0], *values) if inputs[0].encoding else values

    def reference(self, x: Any) -> Any:
        if self.target == FLOAT8_E8M0:
            size = np.maximum(np.abs(x.astype(np.float64)), 2.0**-127)
            rounded = {"up": np.ceil, "down": np.floor}.get(self.round_mode)
            power = rounded(np.log2(size)) if rounded else np.floor(np.log2(size / 0.75))
            power = np.minimum(power, 127) if self.saturate else power
            return np.where(np.isfinite(size), 2.0**power, np.nan).astype(self.target)
        if self.saturate and self.target in SMALL_FLOATS:
            largest = float(ml_dtypes.finfo(self.target).max)
            x = np.clip(x.astype(np.float32), -largest, largest)
        return x.astype(computed_as(x.dtype)).astype(self.target)

    def gradient(self, back: Backward) -> None:
        if not is_float(self.target):
            return
        if self.from_type is None:
            back.add("CastGradient", [back.dy(), back.x[0]], [back.dx()])
        else:
            source = CODE_OF_DTYPE[_dtype_named(self.from_type)]
            back.add("Cast", [back.dy()], [back.dx()], to=source)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        small = {"saturate": int(self.saturate)} if self.target in SMALL_FLOATS else {}
        power = {"round_mode": self.round_mode} if self.target == FLOAT8_E8M0 else {}
        return [onnx.node("Cast", *inputs, to=self.target, **small, **power)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 3, 19), to=TensorProto.DOUBLE)
        yield Sample(floats(rng, 3, 19, within=(-99, 99)), to="int32")
        yield Sample(integers(rng, 21, within=(0, 256), dtype=np.uint8))
        yield Sample(floats(rng, 0), to=TensorProto.BOOL)
        yield Sample(floats(rng, 2), to=TensorProto.STRING, error="not a numeric type")


@register("HalfToFloat")
class HalfToFloat(Cast):
    """Y = X as float32"""

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 3, 19, dtype=np.float16), differentiable=())
        yield Sample(floats(rng, 0, dtype=np.float16), differentiable=())


@register("FloatToHalf")
class FloatToHalf(Cast):
    """Y = X as float16"""

    to: int | str = TensorProto.FLOAT16

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 3, 19), differentiable=())
        yield Sample(floats(rng, 0), differentiable=())


@register("CastGradient")
class CastGradient(Operator):
    """dX = dY, converted to the dtype of X if that is a float"""

    signature = "dY, X -> dX"
    in_place = [(0, 0)]

    @staticmethod
    def _target(dy: Any, x: Any) -> np.dtype:
        return x.dtype if is_float(x.dtype) else dy.dtype

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like(dtype=self._target(*inputs))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [elementwise(graph, lambda dy: cast(dy, self._target(*inputs)), inputs[0])]

    def reference(self, dy: Any, x: Any) -> Any:
        return dy.astype(self._target(dy, x))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 3, 19), floats(rng, 3, 19, dtype=np.float64))
        yield Sample(floats(rng, 0), integers(rng, 0))
