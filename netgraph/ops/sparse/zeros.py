"""For ops that take dense and sparse tensors alike, by counting the zeros that are not stored.

To them an Int8 blob is its real values.
"""

from netgraph.ir.encoding import Quantization
from netgraph.ir.graph import Graph, Value
from netgraph.ir.types import FLOAT32, TensorType, require
from netgraph.ops.containers import ContainerLayout, SequenceValues
from netgraph.ops.sparse.conversion import SparseValues
from netgraph.primitives.quantizing import real_values


def as_dense_type(x: TensorType) -> TensorType:
    """The shape and dtype that a tensor stands for."""
    if isinstance(x.encoding, Quantization):
        return x.like(dtype=FLOAT32)
    return x if x.encoding is None else TensorType(x.encoding.shape, x.encoding.dtype)


def implicit_zeros(x: TensorType) -> int:
    if x.encoding is None or isinstance(x.encoding, Quantization):
        return 0
    zeros = as_dense_type(x).size - x.encoding.count
    require(zeros < 2**63, "it has more elements than an int64 can count")
    return zeros


def stored_values(graph: Graph, x: Value) -> Value:
    """All of a dense tensor, or the list of a sparse one's entries or of a sequence's numbers."""
    if isinstance(x.encoding, Quantization):
        return real_values(graph, x)
    if isinstance(x.encoding, ContainerLayout):
        return graph.apply(SequenceValues(), x)
    return x if x.encoding is None else graph.apply(SparseValues(), x)
