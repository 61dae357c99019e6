"""Matrix products of any numbers."""

import operator

from netgraph.ir.graph import Graph, Value
from netgraph.ir.types import FLOATS
from netgraph.ops.extents import with_extent
from netgraph.primitives import reduce, reshape
from netgraph.primitives.product import matmul


def number_product(graph: Graph, a: Value, b: Value, engine: str = "") -> Value:
    """`matmul`, which for integers is an exact sum that wraps around as they do."""
    if a.dtype in FLOATS:
        return matmul(graph, a, b, engine)
    a, b = reshape(graph, a, (*a.shape, 1)), reshape(graph, b, (*b.shape[:-2], 1, *b.shape[-2:]))
    terms = max(a.ndim, b.ndim) - 2
    y = reduce(graph, "sum", [terms], a, b, of=operator.mul)
    return reshape(graph, y, with_extent(y.shape, terms))
