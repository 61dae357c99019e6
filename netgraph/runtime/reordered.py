"""Blobs left in the plan's own layout, and put in their declared one only if somebody reads them."""

import dataclasses
from collections.abc import Collection

import numpy as np

from netgraph.compiler.passes.dead_code import remove_dead_code
from netgraph.ir.graph import Graph
from netgraph.ir.types import Shape, TensorType
from netgraph.primitives import Permute
from netgraph.runtime.cpu import CPU


@dataclasses.dataclass(frozen=True)
class Reordered:
    """To a store, one more place that a blob's latest value can be in."""

    shape: Shape
    dtype: np.dtype
    axes: Shape

    @property
    def declared(self) -> TensorType:
        return TensorType((self.shape[axis] for axis in self.axes), self.dtype)

    def allocate(self, nbytes: int) -> np.ndarray:
        return CPU.allocate(nbytes)

    def read(self, storage: np.ndarray, data: np.ndarray) -> None:
        source = storage.view(self.dtype).reshape(self.shape).transpose(self.axes)
        np.copyto(data.view(self.dtype).reshape(source.shape), source)


def defer_transposes(graph: Graph, wanted: Collection[str]) -> dict[str, Reordered]:
    """Take off the transposes whose only use is to be kept under a name that is not `wanted`."""
    uses, deferred = graph.use_counts(), {}
    for name, value in graph.outputs.items():
        node = value.producer
        if node and isinstance(node.op, Permute) and uses[value] == 1 and name not in wanted:
            graph.outputs[name] = source = node.inputs[0]
            deferred[name] = Reordered(source.shape, source.dtype, node.op.axes)
    remove_dead_code(graph)
    return deferred
