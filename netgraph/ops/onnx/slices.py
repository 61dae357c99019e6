"""Ops that cut a tensor or add a border to it."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import Shape, TensorType, ceil_div, normalize_axis, require
from netgraph.ops.onnx.base import OnnxOperator, int64, ints, ordered_axes, unless_empty
from netgraph.ops.onnx.indexing import take
from netgraph.ops.shaping.slicing import Surround
from netgraph.primitives import Pick, reshape


def _cut(graph: Graph, x: Value, ranges: Iterable[range]) -> Value:
    """`ranges` must lie inside the axes."""
    return graph.apply(Pick(ranges=tuple(ranges)), x)


def _clamped(extent: int, start: int, end: int, step: int) -> range:
    start, end = (at + extent if at < 0 else at for at in (start, end))
    if step > 0:
        return range(min(max(start, 0), extent), min(max(end, 0), extent), step)
    return range(min(max(start, 0), extent - 1), min(max(end, -1), extent - 1), step)


def _slice_ranges(shape: Shape, *lists: list[int]) -> list[range]:
    starts, ends, axes, steps = lists
    axes = ordered_axes(axes or range(len(starts)), len(shape))
    steps = steps or [1] * len(starts)
    require(
        len(starts) == len(ends) == len(axes) == len(steps),
        "starts, ends, axes and steps must have one length",
    )
    require(0 not in steps, "a step cannot be 0")
    ranges = list(map(range, shape))
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        ranges[axis] = _clamped(shape[axis], *bounds)
    return ranges


@register("OnnxSlice")
class OnnxSlice(OnnxOperator):
    """Y = X[starts[i] : ends[i] : steps[i]] along each of `axes`, as in NumPy

    By default the axes are the first ones, and the steps are 1.
    """

    signature = "X, starts, ends, axes, steps -> Y"

    def _ranges(self, inputs: Sequence[TensorType]) -> list[range]:
        roles = ("starts", "ends", "axes", "steps")
        return _slice_ranges(inputs[0].shape, *map(ints, roles, inputs[1:]))

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like(map(len, self._ranges(inputs)))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [_cut(graph, inputs[0], self._ranges(inputs))]

    def reference(self, x: np.ndarray, *bounds: np.ndarray) -> Any:
        for axis, kept in enumerate(_slice_ranges(x.shape, *(each.tolist() for each in bounds))):
            x = x.take(int64(*kept), axis)
        return x

    def exported_inputs(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [*inputs[:3], *unless_empty(onnx, inputs[3:])]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.random((4, 5), np.float32)
        yield Sample(x, int64(-1, 1), int64(-100, 2**62), int64(1, 0), int64(-2, 1))
        yield Sample(x, int64(3), int64(1), int64(), int64())
        yield Sample(x, int64(0), int64(1), int64(0), int64(0), error="step cannot be 0")


@register("OnnxSplit")
class OnnxSplit(OnnxOperator):
    """X cut along `axis` into parts of the given sizes

    With no sizes, the parts are equal, except that the last ones may be shorter.
    """

    signature = "X, sizes -> Y+"
    axis: int = 0

    def _sizes(self, extent: int, given: list[int]) -> list[int]:
        most = ceil_div(extent, self.output_count)
        sizes = given or [min(most, max(extent - at * most, 0)) for at in range(self.output_count)]
        require(
            len(sizes) == self.output_count and min(sizes) >= 0 and sum(sizes) == extent,
            f"the sizes {sizes} do not cut {extent} into {self.output_count} parts",
        )
        return sizes

    def _parts(self, inputs: Sequence[TensorType]) -> list[list[range]]:
        whole, axis = list(map(range, inputs[0].shape)), normalize_axis(self.axis, inputs[0].ndim)
        edges = itertools.accumulate(self._sizes(len(whole[axis]), ints("sizes", inputs[1])))
        parts = itertools.starmap(range, itertools.pairwise([0, *edges]))
        return [[*whole[:axis], part, *whole[axis + 1 :]] for part in parts]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like(map(len, ranges)) for ranges in self._parts(inputs)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [_cut(graph, inputs[0], ranges) for ranges in self._parts(inputs)]

    def reference(self, x: np.ndarray, sizes: np.ndarray) -> Any:
        edges = np.cumsum(self._sizes(x.shape[self.axis], sizes.tolist()))
        return tuple(np.split(x, edges[:-1], self.axis))

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        count, (sizes,) = self.output_count, unless_empty(onnx, inputs[1:])
        equal = {} if sizes else {"num_outputs": count}
        return onnx.nodes("Split", inputs[0], sizes, outputs=count, axis=self.axis, **equal)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.random((2, 7), np.float32)
        yield Sample(x, int64(), axis=-1, outputs=3)
        yield Sample(x, int64(0, 2), outputs=2)
        yield Sample(x, int64(1, 2), outputs=2, error="do not cut")


def _pad_widths(shape: Shape, pads: list[int], axes: list[int]) -> tuple[list[int], list[int]]:
    axes = ordered_axes(axes or range(len(shape)), len(shape))
    require(len(pads) == 2 * len(axes), f"pads must hold two numbers for each of {len(axes)} axes")
    before, after = [0] * len(shape), [0] * len(shape)
    for axis, low, high in zip(axes, pads, pads[len(axes) :], strict=False):
        require(low + shape[axis] + high >= 0, f"pads {pads} cut off too much")
        before[axis], after[axis] = low, high
    return before, after


@register("Pad")
class Pad(OnnxOperator):
    """Y = X with a border on `axes`, by default all of them

    `pads` lists the widths before each axis, then those after. A negative one cuts. The border
    holds `value`, by default 0, or else follows `mode` as in `numpy.pad`.
    """

    signature = "X, pads, value, axes -> Y"
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant"

    def _widths(self, inputs: Sequence[TensorType]) -> tuple[list[int], list[int]]:
        return _pad_widths(inputs[0].shape, ints("pads", inputs[1]), ints("axes", inputs[3]))

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, value, (before, after) = inputs[0], inputs[2], self._widths(inputs)
        require(
            value.size == 0 or (value.size == 1 and value.dtype == x.dtype),
            f"value must be one {x.dtype}",
        )
        sides = list(zip(before, x.shape, after, strict=True))
        if self.mode != "constant":
            require(
                all(
                    min(low, 0) + n + min(high, 0) > 0 or max(low, high) <= 0
                    for low, n, high in sides
                ),
                f"an empty axis cannot be padded in mode {self.mode}",
            )
        return [x.like(map(sum, sides))]

    def _sources(self, extent: int, low: int, high: int) -> np.ndarray:
        """Where each position of a padded axis comes from, in the modes that copy."""
        kept = np.arange(max(-low, 0), extent - max(-high, 0))
        return np.pad(kept, (max(low, 0), max(high, 0)), self.mode)

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, value, (before, after) = inputs[0], inputs[2], self._widths(inputs)
        if self.mode == "constant":
            filler = reshape(graph, value, ()) if value.size else graph.constant(0, x.dtype)
            lows, highs = (tuple(max(n, 0) for n in side) for side in (before, after))
            x = graph.apply(Surround(before=lows, after=highs), x, filler)
            sides = zip(before, x.shape, after, strict=True)
            return [_cut(graph, x, (range(-min(a, 0), n + min(b, 0)) for a, n, b in sides))]
        for axis, (low, high) in enumerate(zip(before, after, strict=True)):
            if low or high:
                x = take(graph, x, graph.constant(self._sources(x.shape[axis], low, high)), axis)
        return [x]

    def reference(self, x: Any, pads: Any, value: Any, axes: Any) -> Any:
        widths = _pad_widths(x.shape, pads.tolist(), axes.tolist())
        for axis, (low, high) in enumerate(zip(*widths, strict=True)):
            extent = x.shape[axis]
            if self.mode == "constant":
                sources = np.arange(-low, extent + high)
                x = np.insert(x, extent, value.item() if value.size else 0, axis)
                x = x.take(np.where((sources >= 0) & (sources < extent), sources, extent), axis)
            else:
                x = x.take(self._sources(extent, low, high), axis)
        return x

    def exported_inputs(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [*inputs[:2], *unless_empty(onnx, inputs[2:])]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, none = rng.random((3, 4), np.float32), np.zeros(0, np.float32)
        yield Sample(x, int64(1, -1, 0, 2), np.array(7, np.float32), int64())
        for mode in ("reflect", "edge", "wrap"):
            yield Sample(x, int64(2, 1), none, int64(-1), mode=mode)
        yield Sample(x[:0], int64(1, 0, 1, 0), none, int64())
        yield Sample(x[:0], int64(1, 0, 1, 0), none, int64(), mode="edge", error="empty axis")
