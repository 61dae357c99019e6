"""Ops that treat each channel in its own way."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.expr import where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Relayout, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    FLOATS,
    INT64,
    NUMBERS,
    Shape,
    TensorType,
    broadcast_shapes,
    common_dtype,
    require,
    require_shape,
)
from netgraph.ops.extents import with_extent
from netgraph.ops.gradient_steps import sum_to, sum_to_reference
from netgraph.ops.images import Order, channel_axis
from netgraph.primitives import elementwise, reshape


def _swapped(rank: int, axis: int) -> Shape:
    return (*range(axis), axis + 1, axis, *range(axis + 2, rank))


class _Shuffle(Operator):
    """Reads an axis as a matrix of `rows` rows, and transposes it."""

    axis: int
    rows: int

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x,), (y,), axis = inputs, outputs, self.axis
        columns = x.shape[axis] // self.rows
        matrices = x.reshape(*with_extent(x.shape, axis, self.rows, columns))
        emit.copy(
            matrices.transpose(*_swapped(x.ndim + 1, axis)),
            y.reshape(*with_extent(x.shape, axis, columns, self.rows)),
        )

    def takes_pitched(self, inputs: Sequence[TensorType]) -> bool:
        return True

    def in_layout(self, axes: Shape, inputs: Sequence[TensorType]) -> Relayout:
        return Relayout(_Shuffle(axis=axes.index(self.axis), rows=self.rows))


@register("ChannelShuffle")
class ChannelShuffle(Operator):
    """Interleaves `group` groups of channels: channel `g * K + k` moves to `k * group + g`."""

    group: int = 1
    order: Order = "NCHW"
    ignored_args = ("kernel",)

    def __post_init__(self) -> None:
        if self.group < 1:
            raise NetError(f"group must be positive, not {self.group}")

    def _matrix(self, channels: int) -> tuple[int, int]:
        return self.group, channels // self.group

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        channels = inputs[0].shape[channel_axis(inputs[0], self.order)]
        require(channels % self.group == 0, f"group {self.group} must divide {channels} channels")
        return [inputs[0].like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        axis = channel_axis(inputs[0], self.order)
        rows, columns = self._matrix(inputs[0].shape[axis])
        return (
            graph.add(_Shuffle(axis=axis, rows=rows), *inputs) if min(rows, columns) > 1 else inputs
        )

    def reference(self, *inputs: Any) -> Any:
        (x,), axis = inputs, channel_axis(inputs[0], self.order)
        return x.take(np.arange(x.shape[axis]).reshape(self._matrix(x.shape[axis])).T.ravel(), axis)

    def gradient(self, back: Backward) -> None:
        back.add("ChannelShuffleGradient", [back.dy()], [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x = onnx.type_of(inputs[0])
        axis, shape = channel_axis(x, self.order), (0, *x.shape[1:])
        parts = onnx.constant(with_extent(shape, axis, *self._matrix(shape[axis])), INT64)
        matrices = onnx.node("Reshape", inputs[0], parts)
        moved = onnx.node("Transpose", matrices, perm=list(_swapped(x.ndim + 1, axis)))
        return [onnx.node("Reshape", moved, onnx.constant(shape, INT64))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.normal(size=(2, 6, 2, 8)).astype(np.float32)
        yield Sample(x, group=3)
        yield Sample(x, group=2, order="NHWC")
        yield Sample(x[:0], group=2)
        yield Sample(x, group=4, error="must divide")


@register("ChannelShuffleGradient")
class ChannelShuffleGradient(ChannelShuffle):
    """The inverse of ChannelShuffle."""

    signature = "dY -> dX"

    def _matrix(self, channels: int) -> tuple[int, int]:
        return channels // self.group, self.group

    def gradient(self, back: Backward) -> None:
        back.add("ChannelShuffle", [back.dy()], [back.dx()], inherit=True)


class _Sloped(Operator):
    order: Order = "NCHW"
    dtypes: ClassVar[Sequence[np.dtype]] = FLOATS

    def _result_shape(self, x: Any, slope: Any) -> Shape:
        return broadcast_shapes(x.shape, self._slope_shape(x, slope))

    def _slope_shape(self, x: Any, slope: Any) -> Shape:
        """The shape under which the slopes broadcast against X."""
        if slope.size == 1:
            return (1,) * x.ndim
        axis = channel_axis(x, self.order)
        require(
            slope.size == x.shape[axis],
            f"it needs one slope, or one for each of the {x.shape[axis]} channels",
        )
        return tuple(slope.size if at == axis else 1 for at in range(x.ndim))


@register("PRelu")
class PRelu(_Sloped):
    """`Y = X if X > 0 else slope * X`, with one slope or one for each channel."""

    signature = "X, slope -> Y"
    in_place = [(0, 0)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType(self._result_shape(*inputs), common_dtype(inputs, self.dtypes))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        slope = reshape(graph, inputs[1], self._slope_shape(*inputs))
        return [elementwise(graph, lambda x, a: where(x > 0, x, x * a), inputs[0], slope)]

    def reference(self, *inputs: Any) -> Any:
        x, slope = inputs
        return np.where(x > 0, x, x * slope.reshape(self._slope_shape(x, slope)))

    def gradient(self, back: Backward) -> None:
        inputs = [back.y[0], back.dy(), *back.x]
        back.add(f"{self.op_type}Gradient", inputs, [back.dx(0), back.dx(1)], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        shape = self._slope_shape(*map(onnx.type_of, inputs))
        slope = onnx.node("Reshape", inputs[1], onnx.constant(shape[1:] or shape, INT64))
        return [onnx.node("PRelu", inputs[0], slope)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, slope = rng.normal(size=(2, 3, 4, 3)).astype(np.float32), np.array([0.1, -0.5, 2], "f4")
        yield Sample(x, slope)
        yield Sample(x, slope, order="NHWC")
        yield Sample(x[:0], slope[:1])
        yield Sample(x, slope[:2], error="one for each of the 3 channels")


@register("PReluGradient")
class PReluGradient(_Sloped):
    """`dX = dY if X > 0 else slope * dY`, and `dslope` sums `X * dY` where X is not positive."""

    signature = "Y, dY, X, slope -> dX, dslope"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        _, dy, x, slope = inputs
        common_dtype(inputs)
        require_shape("dY", dy, self._result_shape(x, slope))
        return [x.like(), slope.like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        _, dy, x, slope = inputs
        shape = self._slope_shape(x, slope)
        spread = reshape(graph, slope, shape)
        dx = sum_to(graph, x.shape, dy, x, spread, of=lambda dy, x, a: where(x > 0, dy, dy * a))
        dslope = sum_to(graph, shape, dy, x, of=lambda dy, x: where(x > 0, 0, dy * x))
        return [dx, reshape(graph, dslope, slope.shape)]

    def reference(self, *inputs: Any) -> Any:
        _, dy, x, slope = inputs
        shape = self._slope_shape(x, slope)
        dx = sum_to_reference(np.where(x > 0, dy, dy * slope.reshape(shape)), x.shape)
        return dx, sum_to_reference(np.where(x > 0, 0, dy * x), shape).reshape(slope.shape)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, dy = rng.normal(size=(2, 2, 3, 4, 3)).astype(np.float32)
        yield Sample(x, dy, x, np.array([0.1, -0.5, 2], "f4"))
        yield Sample(x[:0], dy[:0], x[:0], np.array([0.1], "f4"))
        yield Sample(x, dy[:1], x, np.array([0.1], "f4"), error="dY must have shape")


class _BroadcastSlope(_Sloped):
    dtypes = NUMBERS

    def _slope_shape(self, x: Any, slope: Any) -> Shape:
        return slope.shape


@register("OnnxPRelu")
class OnnxPRelu(_BroadcastSlope, PRelu):
    """PRelu, with a slope that broadcasts as in NumPy."""

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("PRelu", *inputs)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, slope = rng.standard_normal((2, 3, 4), np.float32), rng.random((3, 1), np.float32)
        yield Sample(x, slope)
        yield Sample(x[:0], slope)
        yield Sample(x, slope.ravel(), error="broadcast")


@register("OnnxPReluGradient")
class OnnxPReluGradient(_BroadcastSlope, PReluGradient):
    """PReluGradient, with a slope that broadcasts as in NumPy."""

    dtypes = FLOATS

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, dy = rng.standard_normal((2, 2, 3, 4), np.float32)
        yield Sample(x, dy, x, x[0, :, :1])
        yield Sample(x[:0], dy[:0], x[:0], x[0, 0])
