"""The converters of the nodes that hold subgraphs."""

from collections.abc import Callable, Sequence

import onnx

from netgraph.onnx._node import Node
from netgraph.proto import NetDef

Subgraph = Callable[[onnx.GraphProto, Sequence[str]], NetDef]
"""Translates a subgraph into a net that writes the given blobs."""


def conditional(node: Node, subgraph: Subgraph) -> None:
    outputs = [name or node.temporary("unused") for name in node.outputs]
    nets = {f"{side}_net": subgraph(node[f"{side}_branch"], outputs) for side in ("then", "else")}
    ops = [op for net in nets.values() for op in net.op]
    made = {name for op in ops for name in op.output}
    read = dict.fromkeys(name for op in ops for name in op.input if name not in made)
    node.emit("If", [*node.inputs, *read], outputs, **nets)


NESTING_CONVERTERS = {"If": conditional}
