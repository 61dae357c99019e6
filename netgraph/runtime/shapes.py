"""The types of a net's blobs, worked out without running it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from netgraph.compiler.instruction import Instruction
from netgraph.compiler.lowering import Lowering
from netgraph.ir.origin import Origin
from netgraph.ir.registry import OPERATORS, parse_quietly
from netgraph.ir.types import TensorType, ValuesUnknown
from netgraph.proto import NetDef
from netgraph.runtime.evaluation import run_graph


class InferredOp(NamedTuple):
    origin: Origin
    outputs: list[TensorType | None]
    """None where the op is unsupported, or a shape depends on data or on an unknown type."""
    flops: int


def infer_ops(
    net: NetDef, types: Mapping[str, TensorType], contents: Mapping[str, np.ndarray]
) -> Iterator[InferredOp]:
    """`types` and `contents` say what is known of the blobs that the net reads."""
    unknown: set[str] = set()

    def contents_of(name: str) -> np.ndarray:
        if name not in contents:
            raise ValuesUnknown
        return contents[name]

    lowering = Lowering("cpu", types.get, contents_of, run_graph)
    for index, op in enumerate(net.op):
        origin, graph, before = Origin.of(op, index), lowering.graph, len(lowering.graph.nodes)
        known = all(
            name not in unknown and (name in lowering.written or name in types) for name in op.input
        )
        if known and op.type in OPERATORS:
            parsed = parse_quietly(op, index)
            known = lowering.add(Instruction(parsed, origin, op.device_option, (), ()))
        else:
            known = False
        (unknown.difference_update if known else unknown.update)(op.output)
        outputs: list[TensorType | None] = [
            lowering.written.get(name) if known else None for name in op.output
        ]
        yield InferredOp(
            origin, outputs, sum(n.op.flops(n.inputs, n.outputs) for n in graph.nodes[before:])
        )
