"""Ops on the bits of numbers."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.expr import where
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import BOOL, COMPACT, HALVES, INTEGERS, TensorType, dtype_of_code, require
from netgraph.ops.elementwise.base import Unary
from netgraph.ops.elementwise.broadcasting import Binary
from netgraph.ops.elementwise.formula import Elementwise
from netgraph.ops.exporting import ExportedAsIs
from netgraph.ops.sample_tensors import floats, integers
from netgraph.proto import TensorProto


class _Bitwise(Binary):
    dtypes = (*INTEGERS, BOOL)

    def gradient(self, back: Backward) -> None:
        pass

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if onnx.type_of(inputs[0]).dtype == BOOL:
            raise NetError("it has no ONNX mapping on bools")
        return super().to_onnx(onnx, inputs)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(integers(rng, 3, 19), integers(rng, 3, 19))
        yield Sample(integers(rng, 0), integers(rng, 0))
        yield Sample(floats(rng, 2), floats(rng, 2), error="must be int32")


@register("BitwiseAnd")
class BitwiseAnd(_Bitwise):
    """C = A & B"""

    ufunc = np.bitwise_and

    def formula(self, a: Any, b: Any) -> Any:
        return a & b


@register("BitwiseOr")
class BitwiseOr(_Bitwise):
    """C = A | B"""

    ufunc = np.bitwise_or

    def formula(self, a: Any, b: Any) -> Any:
        return a | b


@register("BitwiseXor")
class BitwiseXor(_Bitwise):
    """C = A ^ B"""

    ufunc = np.bitwise_xor

    def formula(self, a: Any, b: Any) -> Any:
        return a ^ b


@register("BitwiseNot")
class BitwiseNot(Unary):
    """Y = ~X"""

    dtypes = INTEGERS

    def formula(self, x: Any) -> Any:
        return ~x

    def reference(self, x: Any) -> Any:
        return ~x

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(integers(rng, 21))
        yield Sample(integers(rng, 0))


@register("BitShift")
class BitShift(ExportedAsIs, Elementwise):
    """C = A << B or A >> B, which keeps A's sign

    A shift that is negative, or as wide as the dtype, moves every bit out.
    """

    direction: Literal["LEFT", "RIGHT"]
    signature = "A, B -> C"
    dtypes = INTEGERS

    def formula(self, a: Any, b: Any) -> Any:
        last = 8 * a.dtype.itemsize - 1
        too_far = (b < 0) | (b > last)
        places = where(too_far, last, b)
        if self.direction == "LEFT":
            return where(too_far, 0, a << places)
        return where(too_far & (a >= 0), 0, a >> places)

    def reference(self, a: Any, b: Any) -> Any:
        return a << b if self.direction == "LEFT" else a >> b

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if onnx.type_of(inputs[0]).dtype.kind != "u":
            raise NetError("it has no ONNX mapping on signed integers")
        return super().to_onnx(onnx, inputs)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(integers(rng, 4), np.array([1, 31, 32, -1], np.int32), direction="RIGHT")
        yield Sample(*np.array([[200, 3], [1, 7]], np.uint8), direction="LEFT")
        yield Sample(integers(rng, 0), integers(rng, 0), direction="LEFT")


@register("BitCast")
class BitCast(Operator):
    """Y = the bits of X, read as the equally wide data type `to`. As a bool, all but 0 are true."""

    to: int

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,), dtype = inputs, dtype_of_code(self.to)
        require(x.dtype.itemsize == dtype.itemsize, f"{x.dtype} and {dtype} differ in width")
        for each in (x.dtype, dtype):
            whole = each not in COMPACT or each in HALVES or each.name.startswith("float8")
            require(whole, f"{each} is narrower than a byte")
        return [x.like(dtype=dtype)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        x, y = (e.reinterpret(e.shape, f"u{e.dtype.itemsize}") for e in (*inputs, *outputs))
        if outputs[0].dtype == BOOL:
            emit.map(lambda bits: bits != 0, [x], outputs)
        else:
            emit.copy(x, y)

    def reference(self, x: Any) -> Any:
        dtype = dtype_of_code(self.to)
        return x.view(np.uint8) != 0 if dtype == BOOL else x.view(dtype)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 3), to=TensorProto.INT32)
        yield Sample(floats(rng, 0), to=TensorProto.INT32)
        yield Sample(floats(rng, 2), to=TensorProto.INT64, error="differ in width")
