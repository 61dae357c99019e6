"""16-bit weights are not widened ahead of the run, where a kernel can do it as it reads them."""

from collections.abc import Sequence

from netgraph.compiler.passes.rewriting import Rewriter
from netgraph.compiler.precision import cast_from, casts
from netgraph.ir.graph import Graph, Node, Value
from netgraph.ir.types import FLOAT32, HALVES
from netgraph.primitives import Map, Permute, View
from netgraph.primitives.product import Product
from netgraph.primitives.taking import Take


def _before_widening(graph: Graph, value: Value) -> Value | None:
    node = value.producer
    if node and isinstance(node.op, View | Permute):
        source = _before_widening(graph, node.inputs[0])
        return source and graph.apply(node.op, source)
    return next(filter(None, (cast_from(value, half, FLOAT32) for half in HALVES)), None)


def take_before_widening(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    graph = rewriter.graph
    table = _before_widening(graph, node.inputs[0]) if isinstance(node.op, Take) else None
    rows = table and graph.apply(node.op, table, *node.inputs[1:])
    return graph.add(Map(formula=casts(rows.dtype, FLOAT32)), rows) if rows else None


def read_narrow_weights(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    op, graph = node.op, rewriter.graph
    if not isinstance(op, Product) or graph.device != "cpu" or op.engine == "BLAS":
        return None
    a, b = node.inputs
    weights = _before_widening(graph, b) if b in rewriter.static else None
    return graph.add(op, a, weights) if weights else None
