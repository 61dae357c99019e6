"""Picking slices by index."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward, GradientSlice
from netgraph.ir.export import Exporter
from netgraph.ir.expr import where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    INDICES,
    Shape,
    TensorType,
    common_dtype,
    normalize_axis,
    require,
    require_dtype,
    require_shape,
)
from netgraph.ops.range_check import in_range
from netgraph.ops.sample_tensors import floats, integers
from netgraph.primitives import elementwise, reshape
from netgraph.primitives.taking import AddBack, Take


class _Gathering(Operator):
    axis: int = 0
    wrap_indices: bool | None = None
    match_outer: bool = False

    def layout(self, x: Any, indices: Any) -> tuple[Shape, Shape, Shape]:
        """The shapes of X and of the indices as `Take` reads them, and that of the result."""
        require_dtype("the indices", indices, INDICES)
        axis = normalize_axis(self.axis, x.ndim)
        before, after, picked = x.shape[:axis], x.shape[axis + 1 :], indices.shape
        if self.match_outer:
            require(picked[:axis] == before, f"the indices' shape must start with {list(before)}")
            picked = picked[axis:]
        outer = math.prod(before)
        return (
            (outer, x.shape[axis], math.prod(after)),
            (outer if self.match_outer else 1, math.prod(picked)),
            before + picked + after,
        )

    def positions(self, graph: Graph, x: Value, indices: Value) -> Value:
        (_, extent, _), shape, _ = self.layout(x, indices)
        wraps = self.axis == 0 if self.wrap_indices is None else self.wrap_indices
        found = in_range(graph, "index", indices, -extent if wraps else 0, extent)
        if wraps:
            found = elementwise(graph, lambda at: where(at < 0, at + extent, at), found)
        return reshape(graph, found, shape)


@register("Gather")
class Gather(_Gathering):
    """Y = take(X, indices, axis)

    With `wrap_indices`, the default on axis 0, a negative index counts from the end. With
    `match_outer`, the indices start with the axes of X before `axis`, and each position has its
    own. On axis 0 the gradient is sparse, unless `dense_gradient`.
    """

    dense_gradient: bool = False
    signature = "X, indices -> Y"
    ignored_args = ["output_first_dim"]  # inherited from SparseToDense, in Caffe2's gradient of it

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like(self.layout(*inputs)[2])]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, indices = inputs
        whole, _, result = self.layout(x, indices)
        y = graph.apply(Take(), reshape(graph, x, whole), self.positions(graph, x, indices))
        return [reshape(graph, y, result)]

    def reference(self, x: Any, indices: Any) -> Any:
        whole, rows, result = self.layout(x, indices)
        outer = np.arange(whole[0])[:, None]
        return x.reshape(whole)[outer, indices.reshape(rows)].reshape(result)

    def gradient(self, back: Backward) -> None:
        if self.axis == 0 and not self.dense_gradient:
            back.set_dx(0, GradientSlice(back.x[1], back.dy()))
        else:
            inputs = [*back.x, back.dy()]
            back.add("BatchGatherGradient", inputs, [back.dx()], inherit=True, axis=self.axis)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if self.match_outer:
            raise NetError("it has no ONNX mapping with match_outer")
        return [onnx.node("Gather", *inputs, axis=self.axis)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, indices = floats(rng, 4, 5, 3), integers(rng, 2, 3, within=(0, 4))
        yield Sample(x, indices)
        yield Sample(x, np.array([-1, 2, 2]), axis=2, wrap_indices=1)
        yield Sample(x[:2], indices, axis=1, match_outer=1)
        yield Sample(x, indices[:0])
        yield Sample(x, np.array([1, 5]), error="index 5 is out of range")
        yield Sample(x, floats(rng, 2), error="indices must be int32")


@register("BatchGather")
class BatchGather(Gather):
    """Y = take(X, indices, axis=1)"""

    axis: int = 1


@register("BatchGatherGradient")
class BatchGatherGradient(_Gathering):
    """dX = zeros in the shape of X, with each slice of dY added at its index"""

    axis: int = 1
    signature = "X, indices, dY -> dX"
    ignored_args = ["dense_gradient"]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, indices, dy = inputs
        require_shape("dY", dy, self.layout(x, indices)[2])
        return [x.like(dtype=common_dtype([dy]))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, indices, dy = inputs
        (outer, extent, inner), (_, count), _ = self.layout(x, indices)
        slices = reshape(graph, dy, (outer, count, inner))
        dx = graph.apply(AddBack(extent=extent), slices, self.positions(graph, x, indices))
        return [reshape(graph, dx, x.shape)]

    def reference(self, x: Any, indices: Any, dy: Any) -> Any:
        whole, rows, _ = self.layout(x, indices)
        dx, outer = np.zeros(whole, dy.dtype), np.arange(whole[0])[:, None]
        np.add.at(dx, (outer, indices.reshape(rows)), dy.reshape(whole[0], rows[1], whole[2]))
        return dx.reshape(x.shape)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 2, 4, 3)
        yield Sample(x, np.array([3, 0, 3]), floats(rng, 2, 3, 3))
        yield Sample(x, np.zeros(0, np.int32), floats(rng, 2, 0, 3))
        yield Sample(x, np.array([-1]), floats(rng, 2, 1, 3), error="index -1 is out of range")


def take(graph: Graph, x: Value, indices: Value, axis: int = 0) -> Value:
    """`np.take`, for int64 indices that are known to be in range and not negative."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    table = reshape(graph, x, (math.prod(before), x.shape[axis], math.prod(after)))
    taken = graph.apply(Take(), table, reshape(graph, indices, (1, indices.size)))
    return reshape(graph, taken, before + indices.shape + after)


def add_back(graph: Graph, dy: Value, indices: Value, axis: int, extent: int) -> Value:
    """The gradient of `take` from an axis of `extent`."""
    before, after = dy.shape[:axis], dy.shape[axis + indices.ndim :]
    slices = reshape(graph, dy, (math.prod(before), indices.size, math.prod(after)))
    dx = graph.apply(AddBack(extent=extent), slices, reshape(graph, indices, (1, indices.size)))
    return reshape(graph, dx, (*before, extent, *after))
