"""A learned scale and bias, with no statistics."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    INT64,
    Shape,
    TensorType,
    common_dtype,
    normalize_axis,
    require,
    require_shape,
)
from netgraph.ops.normalization.channels import PerChannel, sample_images
from netgraph.ops.normalization.moments import reshaped_like, scale_and_shift
from netgraph.primitives import elementwise, reduce, reshape


class _Affine(Operator):
    def parameter_shape(self, x: Any, *vectors: Any) -> Shape:
        """Validate the scale and bias, and give the shape in which they broadcast against X."""
        raise NotImplementedError


class _Forward(_Affine):
    signature = "X, scale, bias -> Y"
    in_place = [(0, 0)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        self.parameter_shape(*inputs)
        return [inputs[0].like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        vectors = (reshape(graph, each, self.parameter_shape(*inputs)) for each in inputs[1:])
        return [scale_and_shift(graph, inputs[0], *vectors)]

    def reference(self, x: Any, scale: Any, bias: Any) -> Any:
        shape = self.parameter_shape(x, scale, bias)
        return x * scale.reshape(shape) + bias.reshape(shape)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        shape = onnx.constant(self.parameter_shape(*map(onnx.type_of, inputs)), INT64)
        scale, bias = (onnx.node("Reshape", each, shape) for each in inputs[1:])
        return [onnx.node("Add", onnx.node("Mul", inputs[0], scale), bias)]


class _Gradient(_Affine):
    """Without X, there is only dX."""

    signature = "dY, X?, scale -> dX, dscale?, dbias?"
    in_place = [(0, 0)]

    def _shared_axes(self, dy: Any, scale: Any) -> Shape:
        return tuple(at for at, n in enumerate(self.parameter_shape(dy, scale)) if n == 1)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        dy, *x, scale = inputs
        if not x and self.output_count > 1:
            raise NetError("it needs X for the gradients of the scale and bias")
        require_shape("X", inputs[-2], dy.shape)
        self.parameter_shape(dy, scale)
        return [dy.like(), scale.like(), scale.like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        dy, *x, scale = inputs
        axes, sums = self._shared_axes(dy, scale), []
        if x:
            sums = [
                reduce(graph, "sum", axes, dy, *x, of=lambda dy, x: dy * x),
                reduce(graph, "sum", axes, dy),
            ]
        spread = reshape(graph, scale, self.parameter_shape(dy, scale))
        dx = elementwise(graph, lambda dy, scale: dy * scale, dy, spread)
        return [dx, *reshaped_like(graph, sums, [scale] * 2)]

    def reference(self, *inputs: Any) -> Any:
        dy, *x, scale = inputs
        terms = (dy * x[0], dy) if x else ()
        sums = (each.sum(self._shared_axes(dy, scale)).reshape(scale.shape) for each in terms)
        return dy * scale.reshape(self.parameter_shape(dy, scale)), *sums


class _OverChannels(PerChannel):
    is_learnable: bool = False

    def parameter_shape(self, x: Any, *vectors: Any) -> Shape:
        self.check_channels(x, dict(zip(("scale", "bias"), vectors, strict=False)))
        return self.channel_shape(x.shape)


class _OverFeatures(Operator):
    axis: int = 1

    def parameter_shape(self, x: Any, *vectors: Any) -> Shape:
        axis = normalize_axis(self.axis, x.ndim)
        count = math.prod(x.shape[axis:])
        require(all(each.size == count for each in vectors), f"scale and bias need {count} values")
        return (1,) * axis + x.shape[axis:]


@register("AffineChannel")
class AffineChannel(_OverChannels, _Forward):
    """Y = X * scale + bias, per channel. Scale and bias get gradients if `is_learnable`."""

    def gradient(self, back: Backward) -> None:
        inputs = back.x[:2] if self.is_learnable else back.x[1:2]
        results = [back.dx(at) for at in range(3 if self.is_learnable else 1)]
        back.add("AffineChannelGradient", [back.dy(0), *inputs], results, inherit=True)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for order, x, vectors in sample_images(rng, 2):
            yield Sample(x, *vectors, order=order, is_learnable=order == "NCHW")
        yield Sample(x, *vectors, order="NHWC", error="one value per channel")


@register("AffineChannelGradient")
class AffineChannelGradient(_OverChannels, _Gradient):
    """dX = dY * scale, dscale = sum(dY * X) and dbias = sum(dY), per channel."""

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for order, x, (scale,) in sample_images(rng, 1):
            yield Sample(np.cos(x), x, scale, order=order, is_learnable=True, outputs=3)
        yield Sample(x, scale, outputs=3, error="needs X")


@register("ElementwiseLinear")
class ElementwiseLinear(_OverFeatures, _Forward):
    """Y = X * scale + bias, where scale and bias cover the axes from `axis` on."""

    def gradient(self, back: Backward) -> None:
        results = [back.dx(at) for at in range(3)]
        back.add("ElementwiseLinearGradient", [back.dy(0), *back.x[:2]], results, inherit=True)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.standard_normal((3, 2, 4), np.float32)
        yield Sample(x, x[0].ravel(), x[1].ravel())
        yield Sample(x[:0], x[0, 0], x[1, 0], axis=2)
        yield Sample(x, x[0, 0], x[1, 0], error="need 8 values")


@register("ElementwiseLinearGradient")
class ElementwiseLinearGradient(_OverFeatures, _Gradient):
    """dX = dY * scale, dscale = sum(dY * X) and dbias = sum(dY), over the axes before `axis`."""

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.standard_normal((3, 8), np.float32)
        yield Sample(np.cos(x), x, x[0], outputs=3)
        yield Sample(x[:0], x[:0], x[0], outputs=3)
        yield Sample(x, x[1:], x[0], error="X must have shape")
