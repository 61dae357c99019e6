"""Running a graph that has no inputs, once."""

from collections.abc import Callable

import numpy as np

from netgraph._settings import settings
from netgraph.compiler.segments import compile_graph
from netgraph.ir.graph import Graph
from netgraph.runtime.context import NetState, OpContext
from netgraph.runtime.cpu import CPU
from netgraph.runtime.device import Device, as_bytes
from netgraph.runtime.executable import Executable
from netgraph.runtime.store import Store


def run_graph(
    graph: Graph, device: Device = CPU, execute: Callable[[Executable], None] | None = None
) -> list[np.ndarray]:
    """Its outputs, in order. No pass is applied."""
    net = NetState(Store())
    origins = {origin.position: origin for node in graph.nodes for origin in node.origins[:1]}
    executable = Executable(
        compile_graph(graph, device.emitter()),
        device,
        net.store.shared,
        lambda position: OpContext(net, origins.get(position)),
        settings.guard,
    )
    executable.resize(())
    values = list(graph.outputs.values())
    storage = [executable.allocate(value.nbytes) for value in values]
    executable.locate(
        {port.region: each for port, each in zip(executable.program.outputs, storage, strict=True)}
    )
    executable.prepare(lambda name: 0)
    executable.run(execute)
    if executable.guards:
        executable.guards.check()
    results = [np.empty(value.shape, value.dtype) for value in values]
    for each, result in zip(storage, results, strict=True):
        device.read(each, as_bytes(result))
    return results
