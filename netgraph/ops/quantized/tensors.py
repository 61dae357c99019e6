"""Caffe2's Int8 blobs, whose type holds their scale and zero point, and the ops that make them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.encoding import Encoded, Quantization
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import FLOAT32, INT32, UINT8, TensorType, require, require_dtype
from netgraph.ops.fills.given import GivenTensorFill
from netgraph.ops.sample_tensors import floats
from netgraph.primitives.quantizing import encoded_as, quantize, real_values
from netgraph.proto import TensorProto


class Int8Operator(Operator):
    """An op whose result is an Int8 blob."""

    Y_scale: float | None = None
    Y_zero_point: int | None = None
    reads_encoded = True

    def __post_init__(self) -> None:
        if self.Y_scale is not None and not 0 < self.Y_scale < math.inf:
            raise NetError(f"Y_scale must be positive and finite, not {self.Y_scale}")
        if not 0 <= (self.Y_zero_point or 0) <= 255:
            raise NetError(f"Y_zero_point must be from 0 to 255, not {self.Y_zero_point}")

    def quantization(self, default: Quantization = Quantization(1.0, 0)) -> Quantization:  # noqa: B008
        zero = default.zero_point if self.Y_zero_point is None else self.Y_zero_point
        return Quantization(self.Y_scale or default.scale, zero)


def require_int8(role: str, x: TensorType, dtypes: Sequence[np.dtype] = (UINT8,)) -> None:
    require(isinstance(x.encoding, Quantization), f"{role} must be an Int8 blob: use Int8Quantize")
    require_dtype(role, x, dtypes)


def to_int8(graph: Graph, x: Value, form: Quantization) -> Value:
    scale, zero = graph.constant(form.scale, FLOAT32), graph.constant(form.zero_point, UINT8)
    return encoded_as(graph, quantize(graph, x, scale, zero), form)


def int8_reference(x: np.ndarray, form: Quantization) -> Encoded:
    steps = np.rint(np.nan_to_num(x / x.dtype.type(form.scale), nan=-np.inf))
    return Encoded(np.asarray(np.clip(steps + form.zero_point, 0, 255), UINT8), form)


def int8_sample(rng: np.random.Generator, *shape: int) -> Encoded:
    form = Quantization(float(np.float32(rng.uniform(0.01, 0.02))), int(rng.integers(100, 150)))
    return Encoded(rng.integers(0, 256, shape, np.uint8), form)


@register("Int8Quantize")
class Int8Quantize(Int8Operator):
    """Y = round(X / Y_scale) + Y_zero_point, clipped to uint8, as an Int8 blob"""

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        require(inputs[0].encoding is None, "X must be a dense tensor of real numbers")
        require_dtype("X", inputs[0], [FLOAT32])
        return [TensorType(inputs[0].shape, UINT8, self.quantization())]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [to_int8(graph, inputs[0], self.quantization())]

    def reference(self, x: np.ndarray) -> Any:
        return int8_reference(x, self.quantization())

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 3, 19), Y_scale=0.01, Y_zero_point=120)
        yield Sample(floats(rng, 0))
        yield Sample(floats(rng, 2), Y_scale=0.0, error="Y_scale must be positive")
        yield Sample(floats(rng, 2), Y_zero_point=256, error="from 0 to 255")


@register("Int8Dequantize")
class Int8Dequantize(Operator):
    """Y = the float32 values that an Int8 blob stands for"""

    reads_encoded = True
    ignored_args = ["Y_scale", "Y_zero_point"]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        require_int8("X", inputs[0], (UINT8, INT32))
        return [inputs[0].like(dtype=FLOAT32)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [real_values(graph, inputs[0])]

    def reference(self, x: Encoded) -> Any:
        return x.encoding.decode(x.data).toarray()

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(int8_sample(rng, 3, 19))
        yield Sample(int8_sample(rng, 0))
        yield Sample(np.array([1], np.uint8), error="must be an Int8 blob")


@register("Int8GivenTensorFill", "Int8GivenIntTensorFill")
class Int8GivenTensorFill(Int8Operator):
    """Y = `values` in the shape `shape`, as an Int8 blob

    They are a string of uint8, or for Int8GivenIntTensorFill, which makes a bias, a list of int32.
    """

    signature = "-> Y"
    shape: tuple[int, ...] = ()
    values: np.ndarray | bytes | tuple[bytes, ...] = b""

    def __post_init__(self) -> None:
        super().__post_init__()
        dtype = TensorProto.INT32 if "IntTensor" in self.op_type else TensorProto.UINT8
        self.fill = GivenTensorFill(shape=self.shape, values=self.values, dtype=dtype)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (y,) = self.fill.infer([])
        return [TensorType(y.shape, y.dtype, self.quantization())]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [encoded_as(graph, graph.apply(self.fill), self.quantization())]

    def reference(self) -> Any:
        return Encoded(self.fill.reference(), self.quantization())

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(shape=[2, 2], values=b"\x00\x07\x80\xff", Y_scale=0.5, Y_zero_point=7)
        yield Sample(shape=[0])
        yield Sample(shape=[3], values=b"ab", error="2 values")
