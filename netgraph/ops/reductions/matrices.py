"""The largest value of each row, or of each column, of a batch of matrices."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import TensorType, common_dtype, require
from netgraph.ops.sample_tensors import floats
from netgraph.primitives import reduce, reshape


@register("RowwiseMax")
class RowwiseMax(Operator):
    """Y[b, i] = max(X[b, i, :])"""

    folded: ClassVar[int] = 2

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        require(x.ndim == 3 and x.shape[self.folded], "X must be a batch of matrices with values")
        return [TensorType([x.shape[0], x.shape[3 - self.folded]], common_dtype(inputs))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        largest = reduce(graph, "max", [self.folded], *inputs)
        return [reshape(graph, largest, self.infer(inputs)[0].shape)]

    def reference(self, x: Any) -> Any:
        return x.max(self.folded)

    def gradient(self, back: Backward) -> None:
        inputs = [back.dy(), back.x[0], back.y[0]]
        back.add("ReduceMaxGradient", inputs, [back.dx()], axes=[self.folded], keepdims=0)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 3, 5))
        yield Sample(floats(rng, 0, 3, 5))
        yield Sample(floats(rng, 3, 5), error="batch of matrices")


@register("ColwiseMax")
class ColwiseMax(RowwiseMax):
    """Y[b, j] = max(X[b, :, j])"""

    folded = 1
