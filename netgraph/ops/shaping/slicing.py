"""Cutting a box out of a tensor."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Relayout, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INT64, MAX_RANK, Shape, Span, TensorType, require, require_shape
from netgraph.ops.exporting import ExportedAsIs, unless_empty
from netgraph.ops.sample_tensors import floats
from netgraph.ops.shaping.gathering import add_back
from netgraph.ops.small_inputs import int64, integer_list, optional_integers, ordered_axes
from netgraph.primitives import Pick

Box = tuple[slice, ...]
"""A slice of each axis."""


def _extents(box: Box, shape: Shape) -> Shape:
    return tuple(Span.of(part, extent).length for part, extent in zip(box, shape, strict=True))


class Surround(Operator):
    """X in the middle of a tensor that is filled with a scalar."""

    before: Shape
    after: Shape

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [
            inputs[0].like(map(sum, zip(self.before, inputs[0].shape, self.after, strict=True)))
        ]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        return None if any(self.before + self.after) else inputs[:1]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x, value), (inside,) = inputs, outputs
        for axis, (before, extent) in enumerate(zip(self.before, x.shape, strict=True)):
            emit.copy(value, inside.along(axis, 0, before))
            emit.copy(value, inside.along(axis, before + extent, None))
            inside = inside.along(axis, before, before + extent)
        emit.copy(x, inside)

    def in_layout(self, axes: Shape, inputs: Sequence[TensorType]) -> Relayout:
        before, after = (tuple(side[axis] for axis in axes) for side in (self.before, self.after))
        return Relayout(Surround(before=before, after=after))


def cut(graph: Graph, x: Value, box: Sequence[slice]) -> Value:
    """`x[box]`. Axes past the end of `box` are kept whole."""
    whole = [slice(None)] * (x.ndim - len(box))
    return graph.apply(Pick(ranges=tuple(map(Span.of, [*box, *whole], x.shape))), x)


class _Slicing(Operator):
    starts: tuple[int, ...] | None = None
    ends: tuple[int, ...] | None = None

    def box(self, x: Any, *bounds: Any) -> Box:
        require(
            len(bounds) == 2 or (not bounds and None not in (self.starts, self.ends)),
            "it takes starts and ends, as two inputs or as two arguments",
        )
        given = [integer_list("a bound", each, MAX_RANK) for each in bounds]
        starts, ends = given or (self.starts or (), self.ends or ())
        require(
            len(starts) == len(ends) <= x.ndim, "starts and ends need at most one value an axis"
        )
        box = [slice(None)] * x.ndim
        for axis, (extent, *pair) in enumerate(zip(x.shape, starts, ends, strict=False)):
            start, end = (min(at, extent) if at >= 0 else extent + 1 + at for at in pair)
            require(
                0 <= start <= end or extent == 0,
                f"{pair[0]} to {pair[1]} is no slice of axis {axis}, of extent {extent}",
            )
            box[axis] = slice(start, end)
        return tuple(box)


@register("Slice")
class Slice(_Slicing):
    """Y = X[starts[0]:ends[0], starts[1]:ends[1], ...]

    A negative position i stands for extent + 1 + i, so -1 is the end.
    """

    signature = "X, starts?, ends? -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like(_extents(self.box(*inputs), inputs[0].shape))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [cut(graph, inputs[0], self.box(*inputs))]

    def reference(self, *inputs: Any) -> Any:
        return inputs[0][self.box(*inputs)]

    def gradient(self, back: Backward) -> None:
        back.add(f"{self.op_type}Gradient", [*back.x, back.dy()], [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        given: list[Any] = [onnx.value_of(each) for each in inputs[1:]] or [self.starts, self.ends]
        if any(each is None for each in given):
            raise NetError("its ONNX mapping needs constant starts and ends")
        end = np.iinfo(INT64).max
        bounds = [[end if at == -1 else at + (at < 0) for at in map(int, each)] for each in given]
        return [onnx.node("Slice", inputs[0], *(onnx.constant(each, INT64) for each in bounds))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 3, 5, 7)
        yield Sample(x, starts=[0, 1, 0], ends=[-1, -2, -1])
        yield Sample(x, np.array([1, 0, 2]), np.array([2, -1, 99]))
        yield Sample(x, starts=[2], ends=[2])
        yield Sample(x, starts=[2], ends=[1], error="no slice")
        yield Sample(x, starts=[0], error="starts and ends")


@register("SliceGradient")
class SliceGradient(_Slicing):
    """dX = zeros in the shape of X, with dY where the slice was"""

    signature = "X, starts?, ends?, dY -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, dy = inputs[0], inputs[-1]
        require_shape("dY", dy, _extents(self.box(*inputs[:-1]), x.shape))
        return [dy.like(x.shape)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, dy = inputs[0], inputs[-1]
        ranges = [range(n)[part] for part, n in zip(self.box(*inputs[:-1]), x.shape, strict=True)]
        for axis, kept in enumerate(ranges):
            if kept.step != 1:
                dy = add_back(graph, dy, graph.constant(kept, INT64), axis, x.shape[axis])
        before = tuple(kept.start if kept.step == 1 else 0 for kept in ranges)
        after = tuple(n - b - kept for n, b, kept in zip(x.shape, before, dy.shape, strict=True))
        return graph.add(Surround(before=before, after=after), dy, graph.constant(0, dy.dtype))

    def reference(self, *inputs: Any) -> Any:
        dx = np.zeros(inputs[0].shape, inputs[-1].dtype)
        dx[self.box(*inputs[:-1])] = inputs[-1]
        return dx

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 3, 5)
        yield Sample(x, floats(rng, 3, 2), starts=[0, 1], ends=[-1, 3])
        yield Sample(x, floats(rng, 0, 5), starts=[1], ends=[1])
        yield Sample(x, x, starts=[1], ends=[2], error="dY must have shape")


class _SteppedSlicing(_Slicing):
    def box(self, x: Any, *bounds: Any) -> Box:
        roles = ("starts", "ends", "axes", "steps")
        starts, ends, axes, steps = map(optional_integers, roles, bounds)
        axes = ordered_axes(axes or range(len(starts)), x.ndim)
        steps = steps or [1] * len(starts)
        require(
            len(starts) == len(ends) == len(axes) == len(steps),
            "starts, ends, axes and steps must have one length",
        )
        require(0 not in steps, "a step cannot be 0")
        box = [slice(None)] * x.ndim
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            # Going backwards from before the axis, ONNX takes the first element. NumPy takes none.
            box[axis] = slice(max(start, -x.shape[axis]) if step < 0 else start, end, step)
        return tuple(box)


@register("OnnxSlice")
class OnnxSlice(_SteppedSlicing, ExportedAsIs, Slice):
    """Y = X[starts[i] : ends[i] : steps[i]] along each of `axes`, as in NumPy

    By default the axes are the first ones, and the steps are 1.
    """

    signature = "X, starts, ends, axes, steps -> Y"

    def reference(self, *inputs: Any) -> Any:
        x, (starts, ends, axes, steps) = inputs[0], (e.ravel().tolist() for e in inputs[1:])
        for at, bounds in enumerate(zip(starts, ends, strict=True)):
            axis, step = axes[at] if axes else at, steps[at] if steps else 1
            n = x.shape[axis]
            start, end = (bound + n if bound < 0 else bound for bound in bounds)
            start = min(max(start, 0), n if step > 0 else n - 1)
            end = min(max(end, 0), n) if step > 0 else min(max(end, -1), n - 1)
            x = x.take(int64(*range(start, end, step)), axis)
        return x

    def exported_inputs(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [*inputs[:3], *unless_empty(onnx, inputs[3:])]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.random((4, 5), np.float32)
        yield Sample(x, int64(-1, 1), int64(-100, 2**62), int64(1, 0), int64(-2, 1))
        yield Sample(x, int64(3), int64(1), int64(), int64())
        yield Sample(x, int64(0), int64(1), int64(0), int64(0), error="step cannot be 0")


@register("OnnxSliceGradient")
class OnnxSliceGradient(_SteppedSlicing, SliceGradient):
    """SliceGradient, with OnnxSlice's bounds"""

    signature = "X, starts, ends, axes, steps, dY -> dX"

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 3, 5)
        yield Sample(x, int64(-1), int64(0), int64(1), int64(-2), floats(rng, 3, 2))
        yield Sample(x, int64(2), int64(1), int64(), int64(), floats(rng, 0, 5))
