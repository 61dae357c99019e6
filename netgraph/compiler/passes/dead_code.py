"""Drop the work that no output and no effect needs."""

from netgraph.ir.graph import Graph
from netgraph.ir.operator import Effect

_VISIBLE = Effect.STATE | Effect.IO | Effect.COLLECTIVE


def remove_dead_code(graph: Graph) -> None:
    """A value that was worked out while planning becomes a constant."""
    needed, kept = set(graph.outputs.values()), []
    for node in reversed(graph.nodes):
        if node.op.effects & _VISIBLE or any(
            v in needed and v.contents is None for v in node.outputs
        ):
            kept.append(node)
            needed.update(node.inputs)
        else:
            for value in node.outputs:
                value.producer = None
    graph.nodes = kept[::-1]
