"""Fills whose values are written in the net."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.context import Context
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import HostOperator, Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.sizes import varies
from netgraph.ir.types import FLOAT32, INT64, MAX_RANK, TensorType, dtype_of_code, require
from netgraph.ops.fills.base import Fill, converted
from netgraph.ops.sample_tensors import floats, integers
from netgraph.primitives import broadcast, elementwise, iota, reshape
from netgraph.proto import TensorProto

_LARGEST_CONSTANT = 256


@register("ConstantFill")
class ConstantFill(Fill):
    """Y = `value` everywhere, or the one number in V

    The shape is `shape`; or that of the input, or its values with `input_as_shape`, followed by
    `extra_shape`. Without `dtype`, Y is float32, or int64 if `value` is an integer, or of the
    input's dtype with `like_input`.
    """

    value: int | float = 0.0
    dtype: int | None = None
    like_input: bool = False
    signature = "like?, V? -> Y"
    shape_only = (0,)

    def output_dtype(self, inputs: Sequence[Any]) -> np.dtype:
        if self.dtype is not None:
            return dtype_of_code(self.dtype)
        if self.like_input and inputs:
            return inputs[0].dtype
        return INT64 if isinstance(self.value, int) else FLOAT32

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        require(all(each.size == 1 for each in inputs[1:]), "V must hold one number")
        return super().infer(inputs)

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (y,) = self.infer(inputs)
        if len(inputs) == 2:
            value = elementwise(graph, lambda v: cast(v, y.dtype), reshape(graph, inputs[1], ()))
        elif not varies(y.size) and y.size <= _LARGEST_CONSTANT:
            return [graph.constant(np.full(y.shape, converted(self.value, y.dtype)))]
        else:
            value = graph.constant(converted(self.value, y.dtype))
        return [broadcast(graph, value, y.shape)]

    def reference(self, *inputs: Any) -> Any:
        value = inputs[1].reshape(()) if len(inputs) == 2 else self.value
        return np.full(self.output_shape(inputs), value, self.output_dtype(inputs))

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        dtype = self.output_dtype([onnx.type_of(each) for each in inputs])
        if not inputs:
            shape = onnx.constant(self.shape, INT64)
        elif self.input_as_shape:
            shape = onnx.node("Cast", inputs[0], to=INT64)
        else:
            shape = onnx.node("Shape", inputs[0])
        if self.extra_shape:
            shape = onnx.node("Concat", shape, onnx.constant(self.extra_shape, INT64), axis=0)
        if len(inputs) == 2:
            value = onnx.node("Cast", onnx.node("Squeeze", inputs[1]), to=dtype)
        else:
            value = onnx.constant(self.value, dtype)
        return [onnx.node("Expand", value, shape)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(shape=[30, 19], value=1.5)
        yield Sample(floats(rng, 2, 3), extra_shape=[2], value=7)
        yield Sample(integers(rng, 2, 3), value=1.0, like_input=1)
        yield Sample(np.array([4, 2]), floats(rng, 1), input_as_shape=1)
        yield Sample(shape=[0, 3], dtype=TensorProto.BOOL)
        yield Sample(shape=[2, -1], error="negative")
        yield Sample(shape=[2], value=300, dtype=TensorProto.UINT8, error="does not fit")


@register("GivenTensorFill")
class GivenTensorFill(Fill):
    """Y = `values` in the shape `shape`, as float32 unless `dtype` says otherwise

    `values` is a list of numbers, or a string of the tensor's little-endian bytes.
    """

    values: np.ndarray | bytes | tuple[bytes, ...] = b""
    dtype: int = TensorProto.FLOAT

    def __post_init__(self) -> None:
        super().__post_init__()
        dtype = dtype_of_code(self.dtype)
        if isinstance(self.values, np.ndarray):
            self.flat = converted(self.values, dtype)
            return
        raw = self.values if isinstance(self.values, bytes) else b"".join(self.values)
        if len(raw) % dtype.itemsize:
            raise NetError(f"its {len(raw)} bytes are not a whole number of {dtype} values")
        self.flat = (
            np.frombuffer(raw, "u1") != 0 if dtype.kind == "b" else np.frombuffer(raw, dtype)
        )

    def output_dtype(self, inputs: Sequence[Any]) -> np.dtype:
        return self.flat.dtype

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (y,) = super().infer(inputs)
        require(
            y.size == self.flat.size, f"it has {self.flat.size} values for shape {list(y.shape)}"
        )
        return [y]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [graph.constant(self.flat.reshape(self.output_shape(inputs)))]

    def reference(self, *inputs: Any) -> Any:
        return self.flat.reshape(self.output_shape(inputs))

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.constant(self.reference(*map(onnx.type_of, inputs)))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        values = integers(rng, 2, 3, within=(0, 2), dtype=dtype_of_code(cls.dtype))
        yield Sample(shape=[2, 3], values=values)
        yield Sample(shape=[3, 2], values=[values.tobytes()])
        yield Sample(shape=[0], values=[])
        yield Sample(shape=[7], values=values, error="6 values for shape")


@register("GivenTensorDoubleFill")
class GivenTensorDoubleFill(GivenTensorFill):
    """Y = `values` in the shape `shape`, as float64"""

    dtype: int = TensorProto.DOUBLE


@register("GivenTensorIntFill")
class GivenTensorIntFill(GivenTensorFill):
    """Y = `values` in the shape `shape`, as int32"""

    dtype: int = TensorProto.INT32


@register("GivenTensorInt16Fill")
class GivenTensorInt16Fill(GivenTensorFill):
    """Y = `values` in the shape `shape`, as int16"""

    dtype: int = TensorProto.INT16


@register("GivenTensorInt64Fill")
class GivenTensorInt64Fill(GivenTensorFill):
    """Y = `values` in the shape `shape`, as int64"""

    dtype: int = TensorProto.INT64


@register("GivenTensorBoolFill")
class GivenTensorBoolFill(GivenTensorFill):
    """Y = `values` in the shape `shape`, as bool"""

    dtype: int = TensorProto.BOOL


@register("GivenTensorByteStringToUInt8Fill")
class GivenTensorByteStringToUInt8Fill(GivenTensorFill):
    """Y = the bytes of the string `values` in the shape `shape`, as uint8"""

    dtype: int = TensorProto.UINT8


@register("GivenTensorStringFill")
class GivenTensorStringFill(HostOperator):
    """Y = the strings `values` in the shape `shape`. No compute op reads strings."""

    values: tuple[bytes, ...] = ()
    shape: tuple[int, ...] = ()
    signature = "-> Y"
    bookkeeping = ("Y",)

    def __post_init__(self) -> None:
        possible = len(self.shape) <= MAX_RANK and all(0 <= n < 1 << 31 for n in self.shape)
        if not possible or math.prod(self.shape) != len(self.values):
            raise NetError(f"it has {len(self.values)} values for shape {list(self.shape)}")

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        return [self.reference()]

    def reference(self) -> Any:
        return np.array(self.values, object).reshape(self.shape)

    def gradient(self, back: Backward) -> None:
        pass

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(shape=[2], values=[b"cat", b"dog"])
        yield Sample(shape=[3], values=[b"cat"], error="1 values for shape")


@register("Constant")
class Constant(Operator):
    """Y = the little-endian bytes `data`, read as a tensor of `dtype` and `shape`"""

    signature = "-> Y"
    data: bytes
    dtype: int
    shape: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        tensor = TensorType(self.shape, dtype_of_code(self.dtype))
        if min(self.shape, default=0) < 0 or len(self.data) != tensor.nbytes:
            raise NetError(f"{len(self.data)} bytes do not make a tensor of {tensor}")

    def _array(self) -> np.ndarray:
        dtype = dtype_of_code(self.dtype)
        return np.frombuffer(self.data, dtype.newbyteorder("<")).astype(dtype).reshape(self.shape)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType(self.shape, dtype_of_code(self.dtype))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [graph.constant(self._array())]

    def reference(self) -> Any:
        return self._array()

    def gradient(self, back: Backward) -> None:
        pass

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.constant(self._array())]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(data=np.array([0.1, 2]).tobytes(), dtype=13, shape=[2, 1])
        yield Sample(data=b"", dtype=1, shape=[0])
        yield Sample(data=b"abc", dtype=1, error="3 bytes")


@register("DiagonalFill")
class DiagonalFill(ConstantFill):
    """Y = `value` where all the indices are equal, and 0 elsewhere. The rest is as in ConstantFill"""

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def on_diagonal(value: Any, first: Any, *others: Any) -> Any:
            for index in others:
                value = where(index == first, value, 0)
            return value

        (whole,) = super().expand(graph, inputs)
        require(whole.ndim >= 2, "it needs at least 2 axes")
        indices = [iota(graph, n, whole.ndim - 1 - axis) for axis, n in enumerate(whole.shape)]
        return [elementwise(graph, on_diagonal, whole, *indices)]

    def reference(self, *inputs: Any) -> Any:
        whole = super().reference(*inputs)
        result, diagonal = np.zeros_like(whole), (np.arange(min(whole.shape)),) * whole.ndim
        result[diagonal] = whole[diagonal]
        return result

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if inputs:
            raise NetError("with an input, it has no ONNX mapping")
        return [onnx.constant(self.reference())]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(shape=[2, 3, 4], value=2.5)
        yield Sample(shape=[0, 3], value=2)
        yield Sample(shape=[3], error="2 axes")
