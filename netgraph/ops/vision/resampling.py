"""Steps that fill each pixel from a table of source rows and a table of source columns."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir import expr
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Relayout
from netgraph.ir.types import Shape, TensorType
from netgraph.ops.extents import with_extent
from netgraph.ops.images import with_size

_EXACT_IN_FLOAT32 = 1 << 24


def scaled(extent: int, scale: Any) -> int:
    """Rounded down from a product in float32, as Caffe2 and ONNX Runtime do: 10 * 0.7 is 7."""
    times, over = np.float32(scale).as_integer_ratio()
    if extent * times <= _EXACT_IN_FLOAT32:
        return extent * times // over  # nothing is rounded, so a `Size` need not be pinned
    return int(np.float32(int(extent)) * np.float32(scale))


class Taps(NamedTuple):
    """A sparse matrix: position `targets[i]` of an axis takes `weights[i]` of `sources[i]`."""

    targets: np.ndarray
    sources: np.ndarray
    weights: np.ndarray

    @classmethod
    def picking(cls, sources: np.ndarray) -> "Taps":
        """What `pick_pixels` does with this table."""
        (targets,) = np.nonzero(sources >= 0)
        return cls(targets, sources[targets], np.ones(len(targets)))

    def transposed(self) -> "Taps":
        return Taps(self.sources, self.targets, self.weights)

    def by_target(self, extent: int, dtype: np.dtype) -> tuple[np.ndarray, ...]:
        """(where each target's taps start, sources, weights). A zero weight reads nothing."""
        order = np.argsort(self.targets, kind="stable")
        order = order[self.weights[order] != 0]
        starts = np.searchsorted(self.targets[order], np.arange(extent + 1))
        return starts, self.sources[order].astype(np.int64), self.weights[order].astype(dtype)


class _Frame(NamedTuple):
    """Images as (count, height, width, depth), before and after."""

    height: int
    width: int
    new_height: int
    new_width: int
    depth: int


class _Resampling(Operator):
    axis: int
    """The height's. The width's is the next."""
    size: Shape

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like(with_size(inputs[0].shape, self.axis, self.size))]

    def in_layout(self, axes: Shape, inputs: Sequence[TensorType]) -> Relayout | None:
        moved = axes.index(self.axis)
        if axes.index(self.axis + 1) != moved + 1:
            return None
        return Relayout(dataclasses.replace(self, axis=moved))


def _pick_row(row: int, x: Any, y: Any, rows: Any, columns: Any, fill: Any, f: _Frame) -> None:
    source_row = rows[row % f.new_height]
    source = (row // f.new_height * f.height + source_row) * f.width
    target = row * f.new_width
    if f.depth == 1:
        for at in range(f.new_width):
            inside = source_row >= 0 and columns[at] >= 0
            y[target + at] = x[source + columns[at]] if inside else fill[0]
        return
    for at in range(f.new_width):
        read, write = (source + columns[at]) * f.depth, (target + at) * f.depth
        if source_row >= 0 and columns[at] >= 0:
            for channel in range(f.depth):
                y[write + channel] = x[read + channel]
        else:
            for channel in range(f.depth):
                y[write + channel] = fill[0]


class _PickPixels(_Resampling):
    fill: float

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x, *tables), (y,) = inputs, outputs
        outer, (height, width, *inner) = x.shape[: self.axis], x.shape[self.axis :]
        frame = _Frame._make([height, width, *self.size, math.prod(inner)])
        count = math.prod(outer) * frame.new_height
        fill = np.array([expr.constant(self.fill, x.dtype).detail])
        emit.for_each(_pick_row, count, x, y, *tables, fill, frame, cost=0.5 * y.size / count)


def pick_pixels(
    graph: Graph, x: Value, axis: int, rows: Value, columns: Value, fill: float = 0.0
) -> Value:
    """`Y[i, j] = X[rows[i], columns[j]]`, or `fill` where either of those int64s is negative."""
    pick = _PickPixels(axis=axis, size=(rows.size, columns.size), fill=fill)
    return graph.apply(pick, x, rows, columns)


def _blend_line(line: int, x: Any, y: Any, taps: Any, extent: int, new_extent: int) -> None:
    starts, sources, weights = taps
    for at in range(new_extent):
        total = np.float32(0)
        for tap in range(starts[at], starts[at + 1]):
            total += weights[tap] * x[line * extent + sources[tap]]
        y[line * new_extent + at] = total


def _blend_slab(
    slab: int, x: Any, y: Any, taps: Any, extent: int, new_extent: int, depth: int
) -> None:
    (starts, sources, weights), at = taps, slab % new_extent
    for inner in range(depth):
        y[slab * depth + inner] = 0
    for tap in range(starts[at], starts[at + 1]):
        read, weight = (slab // new_extent * extent + sources[tap]) * depth, weights[tap]
        for inner in range(depth):
            y[slab * depth + inner] += weight * x[read + inner]


def _blend_axis(emit: Emitter, x: Buffer, y: Buffer, axis: int, taps: Taps) -> None:
    count, depth = math.prod(y.shape[:axis]), math.prod(y.shape[axis + 1 :])
    arguments = x, y, taps.by_target(y.shape[axis], x.dtype), x.shape[axis], y.shape[axis]
    if depth == 1:
        emit.for_each(_blend_line, count, *arguments, cost=1 + len(taps.weights))
    else:
        emit.for_each(_blend_slab, count * y.shape[axis], *arguments, depth, cost=5 + depth / 2)


class Blend(_Resampling):
    """`Y = rows @ X @ columns.T`, for each image and channel."""

    rows: Taps
    columns: Taps

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x,), (y,), axis = inputs, outputs, self.axis
        passes = [(axis, self.rows), (axis + 1, self.columns)]
        if y.shape[axis] > x.shape[axis]:
            passes.reverse()  # blending columns costs more, so do it where there are fewer rows
        first = passes[0][0]
        half = emit.temporary(with_extent(x.shape, first, y.shape[first]), x.dtype)
        _blend_axis(emit, x, half, *passes[0])
        _blend_axis(emit, half, y, *passes[1])


def matrix_along(matrix: np.ndarray, x: np.ndarray, axis: int) -> np.ndarray:
    """For references: `matrix @ x` along an axis, where a zero weight does not spread a NaN."""
    lines = np.moveaxis(x, axis, 0)
    y = np.zeros((len(matrix), *lines.shape[1:]), x.dtype)
    for target, source in zip(*np.nonzero(matrix), strict=True):
        y[target] += matrix[target, source] * lines[source]
    return np.moveaxis(y, 0, axis)


def adjoint(forward: Any, dy: np.ndarray, axis: int, size: Sequence[int]) -> np.ndarray:
    """For references: the gradient of `forward(matrix, which_axis)`, a linear map of rows."""
    for which, extent in enumerate(size):
        dy = matrix_along(forward(np.eye(extent), which).T, dy, axis + which)
    return dy
