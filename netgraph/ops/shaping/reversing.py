"""Reversing the start of each example's sequence."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INDICES, INT64, TensorType, require, require_dtype, require_shape
from netgraph.ops.exporting import ExportedAsIs
from netgraph.ops.extents import with_extent
from netgraph.ops.range_check import in_range
from netgraph.ops.sample_tensors import floats
from netgraph.ops.shaping.gathering import take
from netgraph.ops.small_inputs import int64
from netgraph.primitives import elementwise, iota, reshape


@register("ReverseSequence")
class ReverseSequence(ExportedAsIs):
    """Y = X with the first `lengths[n]` steps of each example n in reverse order

    `batch_axis` and `time_axis` are the first two axes, in either order.
    """

    batch_axis: Literal[0, 1] = 1
    time_axis: Literal[0, 1] = 0
    signature = "X, lengths -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, lengths = inputs
        require(
            x.ndim >= 2 and self.batch_axis != self.time_axis, "X needs a batch and a time axis"
        )
        require_dtype("lengths", lengths, INDICES)
        require_shape("lengths", lengths, [x.shape[self.batch_axis]])
        return [x.like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def source(row: Any, column: Any, length: Any, columns: Any) -> Any:
            at = [row, column]
            step = at[self.time_axis]
            at[self.time_axis] = where(step < length, length - 1 - step, step)
            return at[0] * columns + at[1]

        x, (rows, columns, *rest) = inputs[0], inputs[0].shape
        lengths = in_range(graph, "the length", inputs[1], 0, x.shape[self.time_axis] + 1)
        lengths = reshape(graph, lengths, with_extent((rows, columns), self.time_axis, 1))
        grid = iota(graph, rows, 1), iota(graph, columns)
        sources = elementwise(graph, source, *grid, lengths, graph.constant(columns, INT64))
        return [take(graph, reshape(graph, x, (rows * columns, *rest)), sources)]

    def reference(self, x: Any, lengths: Any) -> Any:
        y = x.copy()
        for example, length in zip(y.swapaxes(0, self.batch_axis), lengths, strict=True):
            example[:length] = example[:length][::-1]
        return y

    def gradient(self, back: Backward) -> None:
        back.add("ReverseSequence", [back.dy(), back.x[1]], [back.dx()], inherit=True)

    def exported_inputs(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [inputs[0], onnx.node("Cast", inputs[1], to=INT64)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 4, 3, 2)
        yield Sample(x, int64(4, 1, 3))
        yield Sample(x, int64(2, 1, 3, 3), batch_axis=0, time_axis=1)
        yield Sample(x[:0], int64(0, 0, 0))
        yield Sample(x, int64(5, 1, 3), error="length 5 is out of range")
