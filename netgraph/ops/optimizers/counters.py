"""Iteration counters."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INDICES, UINT8, TensorType, require_scalar
from netgraph.primitives import elementwise


@register("Iter")
class Iter(Operator):
    """iter = iter + 1"""

    signature = "iter -> iter"
    in_place = [(0, 0)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        require_scalar("iter", inputs[-1], INDICES)
        return [inputs[-1].like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [elementwise(graph, lambda count: count + 1, inputs[-1])]

    def reference(self, *inputs: Any) -> Any:
        return inputs[-1] + 1

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(np.array([2**40], np.int64))
        yield Sample(np.array([], np.int64), error="one value")


@register("AtomicIter")
class AtomicIter(Iter):
    """iter = iter + 1. The mutex is accepted for Caffe2's nets, and no lock is taken."""

    signature = "mutex, iter -> iter"
    bookkeeping = ("mutex",)
    in_place = [(1, 0)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(np.array([], np.uint8), np.array([7], np.int64))
        yield Sample(
            np.array([], np.uint8), np.array([7], np.float32), error="iter must be int32 or int64"
        )


@register("CreateMutex")
class CreateMutex(Operator):
    """An empty tensor, to stand for AtomicIter's mutex."""

    signature = " -> mutex"
    bookkeeping = ("mutex",)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType([0], UINT8)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [graph.constant([], UINT8)]

    def reference(self) -> Any:
        return np.zeros(0, UINT8)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample()
