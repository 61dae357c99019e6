"""Ops that pick or mark elements by position."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.buffer import dense_strides
from netgraph.ir.export import Exporter
from netgraph.ir.expr import where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    INDICES,
    INT64,
    TensorType,
    normalize_axis,
    require,
    require_dtype,
)
from netgraph.ops.exporting import ExportedAsIs
from netgraph.ops.range_check import in_range
from netgraph.ops.shaping.gathering import take
from netgraph.ops.shaping.tracing import send_back
from netgraph.ops.small_inputs import int64
from netgraph.primitives import elementwise, iota, reshape


def _offsets(graph: Graph, indices: Value, extent: int, stride: int) -> Value:
    """`stride` times each index, once it is checked and counted from the start."""
    checked = in_range(graph, "index", indices, -extent, extent)
    sizes = graph.constant(extent, INT64), graph.constant(stride, INT64)
    return elementwise(graph, lambda i, n, step: where(i < 0, i + n, i) * step, checked, *sizes)


def _steps(graph: Graph, count: int, stride: int, trailing_axes: int = 0) -> Value:
    positions = iota(graph, count, trailing_axes)
    return elementwise(graph, lambda at, step: at * step, positions, graph.constant(stride, INT64))


def _total(graph: Graph, terms: Sequence[Value]) -> Value:
    return elementwise(graph, lambda first, *rest: sum(rest, first), *terms)


@register("GatherElements")
class GatherElements(ExportedAsIs):
    """Y[i, j, k] = X[i, indices[i, j, k], k] for `axis` 1, and likewise for the others"""

    signature = "X, indices -> Y"
    axis: int = 0

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, indices = inputs
        require_dtype("indices", indices, INDICES)
        axis = normalize_axis(self.axis, x.ndim)
        require(
            indices.ndim == x.ndim
            and all(n <= x.shape[at] for at, n in enumerate(indices.shape) if at != axis),
            f"indices must have X's rank, and be no larger than X off axis {axis}",
        )
        return [x.like(indices.shape)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, indices = inputs
        axis, strides = self.axis % x.ndim, dense_strides(x.shape)
        offsets = [
            _offsets(graph, indices, x.shape[axis], strides[axis])
            if at == axis
            else _steps(graph, n, strides[at], x.ndim - 1 - at)
            for at, n in enumerate(indices.shape)
        ]
        return [take(graph, reshape(graph, x, [x.size]), _total(graph, offsets))]

    def reference(self, x: np.ndarray, indices: np.ndarray) -> Any:
        key: list[Any] = list(np.indices(indices.shape))
        key[self.axis] = indices
        return x[tuple(key)]

    def gradient(self, back: Backward) -> None:
        send_back(back)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.random((3, 4, 2), np.float32)
        yield Sample(x, rng.integers(-4, 4, (2, 5, 2)), axis=1)
        yield Sample(x, np.zeros((0, 4, 2), np.int64))
        yield Sample(x, np.full((1, 1, 1), 2), axis=-1, error="index 2 is out of range")


@register("GatherND")
class GatherND(ExportedAsIs):
    """Y[p] = X[p[:batch_dims] + tuple(indices[p])] for each position p of indices' leading axes"""

    signature = "X, indices -> Y"
    batch_dims: int = 0

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x, indices), batch = inputs, self.batch_dims
        require(
            0 <= batch < min(x.ndim, indices.ndim) and x.shape[:batch] == indices.shape[:batch],
            f"X and indices must share {batch} leading axes, and have more",
        )
        require_dtype("indices", indices, INDICES)
        depth = indices.shape[-1]
        require(0 < depth <= x.ndim - batch, f"X has no {depth} axes to index")
        return [x.like(indices.shape[:-1] + x.shape[batch + depth :])]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (x, indices), batch = inputs, self.batch_dims
        depth = batch + indices.shape[-1]
        batches, extents, row = x.shape[:batch], x.shape[batch:depth], x.shape[depth:]
        starts = _steps(graph, math.prod(batches), math.prod(extents))
        offsets = [reshape(graph, starts, batches + (1,) * (indices.ndim - 1 - batch))]
        for at, (extent, stride) in enumerate(zip(extents, dense_strides(extents), strict=True)):
            component = take(graph, indices, graph.constant(at, INT64), indices.ndim - 1)
            offsets.append(_offsets(graph, component, extent, stride))
        table = reshape(graph, x, (math.prod(x.shape[:depth]), *row))
        return [take(graph, table, _total(graph, offsets))]

    def reference(self, x: np.ndarray, indices: np.ndarray) -> Any:
        batches = np.indices(indices.shape[:-1])[: self.batch_dims]
        return np.asarray(x[(*batches, *np.moveaxis(indices, -1, 0))])

    def exported_inputs(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [inputs[0], onnx.node("Cast", inputs[1], to=INT64)]

    def gradient(self, back: Backward) -> None:
        send_back(back)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.random((2, 3, 4), np.float32)
        yield Sample(x, rng.integers(-2, 2, (5, 2)))
        yield Sample(x, rng.integers(-3, 3, (2, 5, 1), np.int32), batch_dims=1)
        yield Sample(x, np.zeros((0, 1), np.int64))
        yield Sample(x, int64(0, 3), error="index 3 is out of range")


@register("Trilu")
class Trilu(ExportedAsIs):
    """Y = X on and above (if `upper`, or else below) diagonal `k` of the last two axes, else 0"""

    signature = "X, k? -> Y"
    upper: bool = True

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        require(inputs[0].ndim >= 2, "X must have at least two axes")
        require(all(k.size == 1 and k.dtype == INT64 for k in inputs[1:]), "k must be one int64")
        return [inputs[0].like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def keep(x: Any, row: Any, column: Any, k: Any) -> Any:
            return where(column - row >= k if self.upper else column - row <= k, x, 0)

        x = inputs[0]
        rows, columns = iota(graph, x.shape[-2], 1), iota(graph, x.shape[-1])
        k = reshape(graph, inputs[1], ()) if inputs[1:] else graph.constant(0, INT64)
        return [elementwise(graph, keep, x, rows, columns, k)]

    def reference(self, x: np.ndarray, k: Any = 0) -> Any:
        return (np.triu if self.upper else np.tril)(x, np.asarray(k).item())

    def gradient(self, back: Backward) -> None:
        back.add("Trilu", [back.dy(), *back.x[1:]], [back.dx()], inherit=True)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.random((2, 3, 4), np.float32), np.array(-1), upper=False)
        yield Sample(rng.random((3, 3), np.float32))
        yield Sample(np.zeros((0, 3), np.float32))
        yield Sample(np.zeros(3, np.float32), error="two axes")
