"""Convolution with whole kernels switched off, as CondenseNet trains with."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import maximum, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    BOOL,
    UINT8,
    Shape,
    TensorType,
    common_dtype,
    require_dtype,
    require_shape,
)
from netgraph.ops.conv.layers import Convolving
from netgraph.ops.sample_tensors import draws
from netgraph.primitives import elementwise, reshape


class _Masking(Convolving):
    relu: bool = False

    def mask_shape(self, w: Any) -> Shape:
        """The shape that lines the mask up with W."""
        filters, kernel, channels = self.parts(w)
        return self.image_shape(filters, (1,) * len(kernel), channels)

    def masked_type(
        self, x: TensorType, w: TensorType, mask: TensorType, *bias: TensorType
    ) -> TensorType:
        y = self.output_type(x, w, *bias)
        require_dtype("the mask", mask, (UINT8, BOOL))
        require_shape("the mask", mask, self.parts(w)[::2])  # type: ignore[arg-type]
        return y

    def masked(self, graph: Graph, w: Value, mask: Value) -> Value:
        return elementwise(
            graph, lambda w, on: where(on != 0, w, 0), w, reshape(graph, mask, self.mask_shape(w))
        )

    def rectified(self, graph: Graph, x: Value) -> Value:
        return elementwise(graph, lambda x: maximum(x, 0), x) if self.relu else x

    def masked_array(self, w: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return np.where(mask.reshape(self.mask_shape(w)), w, 0)


@register("MaskedConv")
class MaskedConv(_Masking):
    """Y = Conv(max(X, 0) if `relu` else X, W where the mask is on and 0 elsewhere, b).

    The mask is uint8 of shape (filters, channels of a group). Masked weights get zero gradient.
    """

    signature = "X, W, mask, b? -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [self.masked_type(*inputs)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, w, mask, *bias = inputs
        return [self.forward(graph, self.rectified(graph, x), self.masked(graph, w, mask), *bias)]

    def reference(
        self, x: np.ndarray, w: np.ndarray, mask: np.ndarray, b: np.ndarray | None = None
    ) -> np.ndarray:
        return self.forward_reference(
            np.maximum(x, 0) if self.relu else x, self.masked_array(w, mask), b
        )

    def gradient(self, back: Backward) -> None:
        outputs = [back.dx(1), back.dx(0), *([back.dx(3)] if len(back.x) == 4 else [])]
        back.add("MaskedConvGradient", [*back.x[:3], back.dy()], outputs, inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        (x, w, mask, *bias), types = inputs, [onnx.type_of(each) for each in inputs]
        on = onnx.node(
            "Reshape",
            onnx.node("Cast", mask, to=BOOL),
            onnx.constant(self.mask_shape(types[1]), np.int64),
        )
        w = onnx.node("Where", on, w, onnx.constant(0, types[1].dtype))
        return [self.onnx_conv(onnx, types, onnx.node("Relu", x) if self.relu else x, w, *bias)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        mask = rng.integers(0, 2, (4, 3), np.uint8)
        x, w, b, pointwise = draws(rng, (2, 3, 4, 4), (4, 3, 3, 3), (4,), (4, 3, 1, 1))
        yield Sample(x, w, mask, b, kernel=3, pad=1)
        yield Sample(x, pointwise, mask, kernel=1, relu=1)
        yield Sample(x[:0], w, mask, b)
        yield Sample(x, w, mask.T, error="mask must have shape")


@register("MaskedConvGradient")
class MaskedConvGradient(_Masking):
    """MaskedConv's gradients: Conv's, with dW masked and dX passed back through the ReLU."""

    signature = "X, W, mask, dY -> dW, dX, db?"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, w, mask, dy = inputs
        require_shape("dY", dy, self.masked_type(x, w, mask).shape)
        return [w, x, TensorType(w.shape[:1], common_dtype([x, dy]))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, w, mask, dy = inputs
        dw, db, dx = self.backward(graph, self.rectified(graph, x), self.masked(graph, w, mask), dy)
        if self.relu:
            dx = elementwise(graph, lambda dx, x: where(x > 0, dx, 0), dx, x)
        return [self.masked(graph, dw, mask), dx, db]

    def reference(self, x: np.ndarray, w: np.ndarray, mask: np.ndarray, dy: np.ndarray) -> Any:
        dw, db, dx = self.backward_reference(
            np.maximum(x, 0) if self.relu else x, self.masked_array(w, mask), dy
        )
        return self.masked_array(dw, mask), np.where(x > 0, dx, 0) if self.relu else dx, db

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, w, dy = draws(rng, (2, 3, 4, 4), (4, 3, 3, 3), (2, 4, 2, 2))
        mask = rng.integers(0, 2, (4, 3), np.uint8)
        yield Sample(x, w, mask, dy, relu=1, outputs=3)
        yield Sample(x[:0], w, mask, dy[:0])
        yield Sample(x, w, mask, x, error="dY must")
