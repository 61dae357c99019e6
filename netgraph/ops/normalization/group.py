"""Group normalization, and instance normalization, which has a group for each channel."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INT64, Shape, TensorType, common_dtype, require, require_shape
from netgraph.ops.extents import folded_shape, with_extent
from netgraph.ops.gradient_steps import refuse_gradients_from
from netgraph.ops.normalization import moments
from netgraph.ops.normalization.channels import PerChannel, sample_images, with_channels_first
from netgraph.primitives import reshape


class _Grouping(NamedTuple):
    """Shapes in which the tensors broadcast, and the axes that the moments cover."""

    x: Shape
    vector: Shape
    axes: Shape

    @property
    def statistic(self) -> Shape:
        return folded_shape(self.x, self.axes)


class _Grouped(PerChannel):
    epsilon: float = 1e-5
    ignored_args = ("is_test",)

    def group_count(self, channels: int) -> int:
        return channels

    def grouping(self, x: Any) -> _Grouping:
        at = self.channel_axis(x.ndim)
        channels, groups = x.shape[at], self.group_count(x.shape[at])
        # X keeps its shape where it can, and with it whatever layout the planner gave it.
        split = (channels,) if groups == channels else (groups, channels // groups)
        shape = with_extent(x.shape, at, *split)
        vector = (1,) * at + split + (1,) * (x.ndim - at - 1)
        return _Grouping(shape, vector, tuple(a for a in range(1, len(shape)) if a != at))

    def statistic_type(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        channels = self.check_channels(x, {"scale": scale, "bias": bias}).size
        return x.like([x.shape[0], self.group_count(channels)])


class _InGroups(_Grouped):
    group: int = 32

    def group_count(self, channels: int) -> int:
        fits = self.group > 0 and channels % self.group == 0
        require(fits, f"{channels} channels do not divide into {self.group} groups")
        return self.group


class _Forward(_Grouped):
    signature = "X, scale, bias -> Y, mean?, inv_std?"
    in_place = [(0, 0)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        return [inputs[0].like(), *[self.statistic_type(*inputs)] * 2]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        shapes = self.grouping(inputs[0])
        x = reshape(graph, inputs[0], shapes.x)
        scale, bias = (reshape(graph, each, shapes.vector) for each in inputs[1:])
        mean, variance = moments.moments(graph, x, shapes.axes)
        inverse = moments.inverse_std(graph, variance, self.epsilon)
        y = moments.normalize(graph, x, mean, inverse, scale, bias)
        return moments.reshaped_like(graph, [y, mean, inverse], self.infer(inputs))

    def reference(self, x: Any, scale: Any, bias: Any) -> Any:
        shapes, flat = self.grouping(x), (len(x), self.group_count(scale.size))
        mean, variance = moments.reference_moments(x.reshape(shapes.x), shapes.axes)
        inverse = 1 / np.sqrt(variance + self.epsilon)
        unit = ((x.reshape(shapes.x) - mean) * inverse).reshape(x.shape)
        scale, bias = self.spread_arrays(x, scale, bias)
        return unit * scale + bias, mean.reshape(flat), inverse.reshape(flat)

    def saved_statistics(self, back: Backward) -> Sequence[str]:
        refuse_gradients_from(back, 1)
        return back.y[1:] if len(back.y) == 3 else ()


class _Gradient(_Grouped):
    """The mean and the inverse deviation are worked out again if they are not given."""

    def arranged(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """X, scale, bias, dY, then any statistics."""
        return inputs

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        x, scale, bias, dy, *statistics = self.arranged(inputs)
        require_shape("dY", dy, x.shape)
        expected = self.statistic_type(x, scale, bias)
        for each in statistics:
            require_shape("a saved statistic", each, expected.shape)
        return [x.like(), scale.like(), bias.like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, scale, _, dy, *statistics = self.arranged(inputs)
        shapes = self.grouping(x)
        x, dy = reshape(graph, x, shapes.x), reshape(graph, dy, shapes.x)
        if len(statistics) == 2:
            mean, inverse = (reshape(graph, each, shapes.statistic) for each in statistics)
        else:
            mean, variance = moments.moments(graph, x, shapes.axes)
            inverse = moments.inverse_std(graph, variance, self.epsilon)
        scale = reshape(graph, scale, shapes.vector)
        results = moments.gradients(graph, shapes.axes, x, dy, mean, inverse, scale)
        return moments.reshaped_like(graph, results, self.infer(inputs))

    def reference(self, *inputs: Any) -> Any:
        x, scale, _, dy, *statistics = self.arranged(inputs)
        shapes = self.grouping(x)
        mean, variance = moments.reference_moments(x.reshape(shapes.x), shapes.axes)
        inverse = 1 / np.sqrt(variance + self.epsilon)
        if len(statistics) == 2:
            mean, inverse = (each.reshape(shapes.statistic) for each in statistics)
        split = x.reshape(shapes.x), dy.reshape(shapes.x)
        dx, *rest = moments.reference_gradients(
            shapes.axes, *split, mean, inverse, scale.reshape(shapes.vector)
        )
        return dx.reshape(x.shape), *rest


@register("InstanceNorm")
class InstanceNorm(_Forward):
    """Y = (X - mean) / sqrt(var + epsilon) * scale + bias, with the moments of each image's channel."""

    def gradient(self, back: Backward) -> None:
        inputs = [*back.x, back.dy(0), *self.saved_statistics(back)]
        back.add("InstanceNormGradient", inputs, [back.dx(at) for at in range(3)], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return with_channels_first(
            onnx,
            inputs[0],
            self.order,
            lambda x: onnx.node("InstanceNormalization", x, *inputs[1:], epsilon=self.epsilon),
        )

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for order, x, vectors in sample_images(rng, 2):
            yield Sample(x, *vectors, order=order, outputs=3 if order == "NHWC" else 1)
        yield Sample(x[:, 1:], *vectors, error="one value per channel")


@register("InstanceNormGradient")
class InstanceNormGradient(_Gradient):
    """The gradient of InstanceNorm."""

    signature = "X, scale, bias, dY, mean?, inv_std? -> dX, dscale, dbias"

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for order, x, vectors in sample_images(rng, 2):
            yield Sample(x, *vectors, np.cos(x), order=order)
        yield Sample(x, *vectors, x, *vectors, error="saved statistic must have shape")


@register("GroupNorm")
class GroupNorm(_InGroups, _Forward):
    """Y = (X - mean) / sqrt(var + epsilon) * scale + bias, with the moments of each image's group.

    The channels are cut into `group` runs of equal length. Scale and bias are per channel.
    """

    def gradient(self, back: Backward) -> None:
        inputs = [back.dy(0), *back.x, *self.saved_statistics(back)]
        back.add("GroupNormGradient", inputs, [back.dx(at) for at in range(3)], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        kind = onnx.type_of(inputs[0])

        # Not GroupNormalization, whose scale changed its meaning between opsets.
        def build(x: str) -> str:
            size = kind.like(kind.shape[1:]).size // self.group
            groups = onnx.node(
                "Reshape", x, onnx.constant([0, self.group, -1 if kind.size else size], INT64)
            )
            plain = (onnx.constant([value] * self.group, kind.dtype) for value in (1, 0))
            unit = onnx.node("InstanceNormalization", groups, *plain, epsilon=self.epsilon)
            unit = onnx.node("Reshape", unit, onnx.node("Shape", x))
            column = onnx.constant([-1] + [1] * (kind.ndim - 2), INT64)
            scale, bias = (onnx.node("Reshape", each, column) for each in inputs[1:])
            return onnx.node("Add", onnx.node("Mul", unit, scale), bias)

        return with_channels_first(onnx, inputs[0], self.order, build)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for order, x, vectors in sample_images(rng, 2):
            yield Sample(x, *vectors, order=order, group=2, outputs=3)
        yield Sample(x, *vectors, group=3, error="do not divide into 3 groups")


@register("GroupNormGradient")
class GroupNormGradient(_InGroups, _Gradient):
    """The gradient of GroupNorm."""

    signature = "dY, X, scale, bias, mean?, inv_std? -> dX, dscale, dbias"

    def arranged(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return [*inputs[1:4], inputs[0], *inputs[4:]]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for order, x, vectors in sample_images(rng, 2):
            statistics = rng.random((2, len(x), 2), np.float32)
            yield Sample(np.cos(x), x, *vectors, *statistics, order=order, group=2)
        yield Sample(x[:, 1:], x, *vectors, group=2, error="dY must have shape")
