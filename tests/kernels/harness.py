"""Runs what an op's `bind` would emit, on arrays, with guard bytes."""

from netgraph._settings import settings
from netgraph.ir.graph import Graph
from netgraph.ir.operator import Operator
from netgraph.ir.types import TensorType
from netgraph.runtime.cpu import CPU
from netgraph.runtime.evaluation import run_graph


def emitted(bind, inputs, shape, dtype, device=CPU):
    """Call `bind(emit, *inputs, output)` and return the output."""

    class Probe(Operator):
        def infer(self, _):
            return [TensorType(shape, dtype)]

        def bind(self, emit, inputs, outputs):
            bind(emit, *inputs, *outputs)

    graph = Graph(device.kind)
    graph.outputs["y"] = graph.apply(Probe(), *map(graph.constant, inputs))
    with settings.override(guard=True):
        return run_graph(graph, device)[0]
