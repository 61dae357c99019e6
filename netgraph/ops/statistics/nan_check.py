"""Caffe2's check that sits in the path of the data, and so checks the gradient too."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import TensorType
from netgraph.ops.statistics.finite import EnforceFinite


@register("NanCheck")
class NanCheck(EnforceFinite):
    """Y = X, and the run stops if X or Y's gradient holds a NaN or an infinity"""

    signature = "X, unused* -> Y"
    in_place = [(0, 0)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType(*inputs[0].key)]

    def expand(self, graph: Any, inputs: Sequence[Any]) -> Sequence[Any]:
        super().expand(graph, inputs[:1])
        return inputs[:1]

    def reference(self, *inputs: np.ndarray) -> Any:
        return inputs[0]

    def gradient(self, back: Backward) -> None:
        back.add("NanCheck", [back.dy()], [back.dx()])

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield from super().samples(rng)
        yield Sample(rng.standard_normal(4), np.array([np.nan]))
