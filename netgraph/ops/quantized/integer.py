"""ONNX's products of 8-bit integers."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import FLOAT32, INT32, INT64, TensorType, require, require_dtype
from netgraph.ops.conv.layers import Convolving
from netgraph.ops.matmul.matrices import BatchMatMul
from netgraph.primitives import reshape
from netgraph.primitives.convolution import Convolution
from netgraph.primitives.integer_product import BYTES, integer_convolution, integer_matmul

_FLOAT_PRODUCT = BatchMatMul(broadcast=True, scalar_product=True)


def _float_types(inputs: Sequence[TensorType], roles: str) -> list[TensorType]:
    """Checks the dtypes of two factors and their zero points."""
    for role, x in zip(roles, inputs, strict=False):
        require_dtype(role, x, BYTES)
    for role, x, zero in zip(roles, inputs, inputs[2:], strict=False):
        require_dtype(f"{role}'s zero point", zero, [x.dtype])
    return [x.like(dtype=FLOAT32) for x in inputs[:2]]


def _zero_points(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    given = [reshape(graph, x, ()) if x.size == 1 else x for x in inputs[2:]]
    return given + [graph.constant(0, x.dtype) for x in inputs[len(given) : 2]]


def _bytes(rng: np.random.Generator, dtype: str, *shape: int) -> np.ndarray:
    return rng.integers(0, 256, shape, np.uint8).view(dtype)


@register("MatMulInteger")
class MatMulInteger(Operator):
    """Y = (A - a_zero_point) @ (B - b_zero_point), exactly, from uint8 or int8 to int32

    A zero point is one value, or one for each row of A or column of B.
    """

    signature = "A, B, a_zero_point?, b_zero_point? -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (y,) = _FLOAT_PRODUCT.infer(_float_types(inputs, "AB"))
        for x, zero, summed in zip(inputs, inputs[2:], (-1, -2), strict=False):
            if zero.size != 1:
                require(x.ndim > 1, "a vector has one zero point")
                whole = list(x.shape)
                whole[summed] = 1
                fits = zero.shape in (tuple(whole), (x.shape[-3 - summed],))
                require(fits, f"a zero point of shape {list(zero.shape)} does not fit {x}")
        return [y.like(dtype=INT32)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        a, b = _FLOAT_PRODUCT.matrices(graph, *inputs[:2])
        a_zero, b_zero = _zero_points(graph, inputs)
        if a_zero.ndim == 1:
            a_zero = reshape(graph, a_zero, (a_zero.size, 1))
        y = integer_matmul(graph, a, a_zero, b, b_zero)
        return [reshape(graph, y, self.infer(inputs)[0].shape)]

    def reference(self, a: np.ndarray, b: np.ndarray, a_zero: Any = 0, b_zero: Any = 0) -> Any:
        a_zero, b_zero = (z.item() if z.size == 1 else z for z in map(np.asarray, (a_zero, b_zero)))
        a_zero = a_zero[:, None] if np.ndim(a_zero) == 1 else a_zero
        return np.asarray((a.astype(INT64) - a_zero) @ (b.astype(INT64) - b_zero)).astype(INT32)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("MatMulInteger", *inputs)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        a, b = _bytes(rng, "u1", 2, 5, 19), _bytes(rng, "i1", 19, 7)
        yield Sample(a, b, np.uint8(77), _bytes(rng, "i1", 7))
        yield Sample(a.view("i1"), _bytes(rng, "i1", 2, 19, 3))
        yield Sample(a[:0], b)
        yield Sample(a, b[1:], error="19")
        yield Sample(a, b, np.uint8(0), _bytes(rng, "i1", 19), error="does not fit")
        yield Sample(np.float32(a), b, error="A must be uint8 or int8")


@register("ConvInteger")
class ConvInteger(Convolving):
    """Y = Conv(X - x_zero_point, W - w_zero_point), exactly, from uint8 or int8 to int32

    X has one zero point. W has one, or one for each filter.
    """

    signature = "X, W, x_zero_point?, w_zero_point? -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        y = self.output_type(*_float_types(inputs, "XW"))
        for zero, most in zip(inputs[2:], (1, inputs[1].shape[0]), strict=False):
            fits = zero.size == 1 or zero.shape == (most,)
            require(fits, "X has one zero point, and W has one or one for each filter")
        return [y.like(dtype=INT32)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, w = (self.to_last(graph, each) for each in inputs[:2])
        x_zero, w_zero = _zero_points(graph, inputs)
        w_zero = reshape(graph, w_zero, (w_zero.size,) + (1,) * (w.ndim - 1))
        op = Convolution(window=self.window_of(*inputs[:2]), groups=self.group)
        y = integer_convolution(graph, x, x_zero, w, w_zero, op)
        return [self.from_last(graph, y)]

    def reference(self, x: np.ndarray, w: np.ndarray, x_zero: Any = 0, w_zero: Any = 0) -> Any:
        x, w = x.astype(INT64) - np.ravel(x_zero), (w.astype(INT64).T - np.ravel(w_zero)).T
        return self.forward_reference(x, w, None).astype(INT32)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x, w = map(onnx.type_of, inputs[:2])
        attributes = self.onnx_attributes(self.parts(x)[1], self.window_of(x, w))
        sides = [self.onnx_channels_first(onnx, each, x.ndim) for each in inputs[:2]]
        y = onnx.node("ConvInteger", *sides, *inputs[2:], group=self.group, **attributes)
        return [self.onnx_channels_first(onnx, y, x.ndim, back=True)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, w = _bytes(rng, "u1", 2, 3, 6, 5), _bytes(rng, "u1", 4, 3, 3, 3)
        yield Sample(x, w, np.uint8(200), np.uint8(99), pad=1, stride=2)
        yield Sample(x, w[:3, :1].copy(), group=3)
        yield Sample(x[:0], w)
        yield Sample(x, w, _bytes(rng, "u1", 3), error="X has one zero point")
