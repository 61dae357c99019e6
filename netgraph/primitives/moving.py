"""Primitives that move data, or only rename its axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.errors import InputError
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Relayout
from netgraph.ir.primitive import Primitive
from netgraph.ir.sizes import extents, known_equal, same, same_shape
from netgraph.ir.types import INT64, Shape, Span, TensorType, broadcast_shapes, require


class View(Primitive):
    """The same elements under another shape, at no cost."""

    shape: Shape
    is_view = True

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        if math.prod(self.shape) != inputs[0].size:
            raise InputError(f"{inputs[0]} does not fit {list(self.shape)}")
        return [inputs[0].like(self.shape)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        (x,) = inputs
        if same_shape(x.shape, self.shape):
            return [x]
        if x.producer and isinstance(x.producer.op, View):
            return graph.add(self, *x.producer.inputs)
        return None

    def work_out(self, inputs: Sequence[np.ndarray], outputs: Sequence[TensorType]) -> Any:
        return inputs[0]


class Permute(Primitive):
    """A copy with the axes reordered."""

    axes: Shape

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        require(
            sorted(self.axes) == list(range(x.ndim)),
            f"{list(self.axes)} is not an order of {x.ndim} axes",
        )
        return [x.like(x.shape[axis] for axis in self.axes)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        (x,) = inputs
        if x.producer and isinstance(x.producer.op, Permute):
            first = x.producer.op.axes
            return [transpose(graph, x.producer.inputs[0], [first[axis] for axis in self.axes])]
        moved = [axis for axis in self.axes if x.shape[axis] > 1]
        if moved == sorted(moved):
            return [reshape(graph, x, [x.shape[axis] for axis in self.axes])]
        return None

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        emit.copy(self.shown(inputs[0]), outputs[0])

    def shown(self, x: Buffer) -> Buffer:
        """The result, as a view of the input."""
        return x.transpose(*self.axes)

    def work_out(self, inputs: Sequence[np.ndarray], outputs: Sequence[TensorType]) -> Any:
        return inputs[0].transpose(self.axes)

    def takes_pitched(self, inputs: Sequence[TensorType]) -> bool:
        return True


class Pick(Primitive):
    """A copy of one range of positions on each axis. Ranges may step, and run backwards."""

    ranges: tuple[Any, ...]
    """A `range` or a `Span` for each axis."""

    def __post_init__(self) -> None:
        self.ranges = tuple(
            Span(r.start, len(r), r.step) if type(r) is range else r for r in self.ranges
        )

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like(each.length for each in self.ranges)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        pairs = zip(self.ranges, inputs[0].shape, strict=True)
        return inputs if all(all(map(known_equal, span, (0, n, 1))) for span, n in pairs) else None

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        emit.copy(self.shown(inputs[0]), outputs[0])

    def shown(self, x: Buffer) -> Buffer:
        pairs = list(zip(self.ranges, x.strides, strict=True))
        strides = [
            stride * (1 if known_equal(span.length, 1) else span.step) for span, stride in pairs
        ]
        first = sum(span.start * stride for span, stride in pairs)
        return x.strided([span.length for span in self.ranges], strides, first)

    def work_out(self, inputs: Sequence[np.ndarray], outputs: Sequence[TensorType]) -> Any:
        return inputs[0][
            np.ix_(*(int(start) + int(step) * np.arange(int(n)) for start, n, step in self.ranges))
        ]

    def in_layout(self, axes: Shape, inputs: Sequence[TensorType]) -> Relayout:
        return Relayout(Pick(ranges=tuple(self.ranges[axis] for axis in axes)))


class Concatenate(Primitive):
    """Tensors joined along an axis. Inputs that were made in place in the output cost nothing."""

    axis: int

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        def others(tensor: TensorType) -> tuple[object, ...]:
            return (
                tensor.dtype,
                tensor.ndim,
                tensor.shape[: self.axis],
                tensor.shape[self.axis + 1 :],
            )

        first = inputs[0]
        require(
            all(others(each) == others(first) for each in inputs),
            f"the inputs must share a dtype, and agree on every axis but {self.axis}",
        )
        joined = sum(each.shape[self.axis] for each in inputs)
        return [first.like((*first.shape[: self.axis], joined, *first.shape[self.axis + 1 :]))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        return inputs if len(inputs) == 1 else None

    def parts(self, inputs: Sequence[TensorType], whole: Buffer) -> list[Buffer]:
        """The place of each input in the output."""
        parts, start = [], 0
        for each in inputs:
            parts.append(whole.along(self.axis, start, start + each.shape[self.axis]))
            start += each.shape[self.axis]
        return parts

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        for source, part in zip(inputs, self.parts(inputs, outputs[0]), strict=True):
            if source.memory is not part.memory or source.offset != part.offset:
                emit.copy(source, part)

    def work_out(self, inputs: Sequence[np.ndarray], outputs: Sequence[TensorType]) -> Any:
        return np.concatenate(inputs, self.axis)

    def takes_pitched(self, inputs: Sequence[TensorType]) -> bool:
        return True

    def in_layout(self, axes: Shape, inputs: Sequence[TensorType]) -> Relayout:
        return Relayout(Concatenate(axis=axes.index(self.axis)), range(len(inputs)))


class Broadcast(Primitive):
    """A copy that repeats the input to fill `shape`."""

    shape: Shape

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        fits = broadcast_shapes(x.shape, self.shape) == self.shape
        require(fits, f"{x} cannot be broadcast to {list(self.shape)}")
        return [x.like(self.shape)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        (x,) = inputs
        return [reshape(graph, x, self.shape)] if same(x.size, math.prod(self.shape)) else None

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        emit.copy(inputs[0], outputs[0])

    def shown(self, x: Buffer) -> Buffer:
        return x.broadcast_to(self.shape)

    def work_out(self, inputs: Sequence[np.ndarray], outputs: Sequence[TensorType]) -> Any:
        return np.broadcast_to(inputs[0], self.shape)

    def in_layout(self, axes: Shape, inputs: Sequence[TensorType]) -> Relayout | None:
        if len(axes) != len(self.shape):
            return None
        return Relayout(Broadcast(shape=tuple(self.shape[axis] for axis in axes)))


def _write_position(index: int, positions: Any) -> None:
    positions[index] = index


class Iota(Primitive):
    """0, 1, 2 and so on, as int64."""

    count: int

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType([self.count], INT64)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        emit.for_each(_write_position, self.count, outputs[0], cost=0.3)

    def work_out(self, inputs: Sequence[np.ndarray], outputs: Sequence[TensorType]) -> Any:
        return np.arange(self.count)


def reshape(graph: Graph, x: Value, shape: Sequence[int]) -> Value:
    shape = extents(shape)
    return (
        x
        if same_shape(x.shape, shape) and x.encoding is None
        else graph.apply(View(shape=shape), x)
    )


def transpose(graph: Graph, x: Value, axes: Sequence[int]) -> Value:
    return graph.apply(Permute(axes=tuple(axes)), x)


def concatenate(graph: Graph, parts: Sequence[Value], axis: int) -> Value:
    """`axis` must be in range and not negative."""
    return graph.apply(Concatenate(axis=axis), *parts)


def broadcast(graph: Graph, x: Value, shape: Sequence[int]) -> Value:
    return graph.apply(Broadcast(shape=tuple(shape)), x)


def iota(graph: Graph, count: int, trailing_axes: int = 0) -> Value:
    """The positions along an axis that has `trailing_axes` after it, ready to broadcast."""
    return reshape(graph, graph.apply(Iota(count=count)), (count,) + (1,) * trailing_axes)
