"""Which ops run on a GPU. This needs no GPU and imports nothing of CUDA's."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.arguments import make_argument
from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.emitter import Emitter
from netgraph.ir.encoding import Encoded
from netgraph.ir.graph import Graph, Node, Value
from netgraph.ir.operator import HostOperator, Operator
from netgraph.ir.registry import OPERATORS, arity, parse_operator
from netgraph.ir.types import TensorType
from netgraph.proto import OperatorDef


class _HostSpotter(Emitter):
    """Emits nothing, and notes whether an op returns to Python."""

    uses_host = False

    def _ignore(self, *args: Any, **options: Any) -> None:
        pass

    map = reduce = matmul = for_each = check = include = _ignore

    def host(self, *args: Any, **options: Any) -> None:
        self.uses_host = True


def _uses_host(node: Node) -> bool:
    emit = _HostSpotter()
    inputs, outputs = (
        [Buffer(Memory(v.nbytes), v.shape, v.dtype, encoding=v.encoding) for v in values]
        for values in (node.inputs, node.outputs)
    )
    if not node.op.is_view and (node.op.effects or any(each.size for each in outputs)):
        node.op.bind(emit, inputs, outputs)
    return emit.uses_host


def _given(graph: Graph, x: np.ndarray | Encoded) -> Value:
    if isinstance(x, Encoded):
        return graph.input(
            f"x{len(graph.inputs)}", TensorType(x.data.shape, x.data.dtype, x.encoding)
        )
    return graph.constant(x)


def sample_graphs(cls: type[Operator]) -> Iterator[Graph]:
    """What each of an op's good samples expands to on a GPU."""
    name = next(name for name, each in OPERATORS.items() if each is cls)
    for sample in cls.samples(np.random.default_rng(0)):
        if sample.error is None:
            outputs = arity(cls.signature)[1][0] if sample.outputs is None else sample.outputs
            call = OperatorDef(
                type=name,
                input=[f"x{at}" for at in range(len(sample.inputs))],
                output=[f"y{at}" for at in range(outputs)],
                arg=[make_argument(*each) for each in sample.args.items()],
            )
            graph = Graph("cuda")
            made = graph.add(parse_operator(call), *(_given(graph, x) for x in sample.inputs))
            graph.outputs.update(zip(call.output, made, strict=False))
            yield graph


def cuda_support(cls: type[Operator]) -> Literal["yes", "host", "no"]:
    """Whether an op runs on the GPU, as a step on the host, or falls back to the CPU."""
    if issubclass(cls, HostOperator):
        return "host"
    graphs = list(sample_graphs(cls))
    if not graphs:
        raise NetError(f"{cls.__name__} has no good sample to tell its support for CUDA by.")
    nodes = [node for graph in graphs for node in graph.nodes]
    if not all(node.op.binds_on("cuda") for node in nodes):
        return "no"
    return "host" if any(map(_uses_host, nodes)) else "yes"
