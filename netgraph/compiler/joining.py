"""Concat without copies: which values can be made in their place in a joined tensor."""

import math
from collections.abc import Collection

from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.graph import Graph, Value
from netgraph.primitives import Concatenate


def places_in_joins(graph: Graph, excluded: Collection[Value]) -> dict[Value, Buffer]:
    """The buffers of those values, and of the tensors that they are parts of."""
    needs_dense = {
        value
        for node in graph.nodes
        if not node.op.takes_pitched(node.inputs)
        for value in (*node.inputs, *node.outputs)
        if value.ndim > 1  # a part of a vector is dense anyway
    }
    places: dict[Value, Buffer] = {}
    sliced_along: dict[Value, int] = {}
    for node in reversed(graph.nodes):  # so a whole has its place before its parts ask for theirs
        if not isinstance(node.op, Concatenate) or node.outputs[0] in excluded:
            continue
        whole, axis = node.outputs[0], node.op.axis
        if not whole.size or (axis != whole.ndim - 1 and math.prod(whole.shape[:axis]) > 1):
            continue
        if sliced_along.get(whole, axis) != axis:  # that gives strides that no op has agreed to
            continue
        place = places.get(whole) or Buffer(Memory(whole.nbytes), whole.shape, whole.dtype)
        for value, part in zip(node.inputs, node.op.parts(node.inputs, place), strict=True):
            maker = value.producer
            unfit = value in excluded or value in needs_dense or value in places
            if maker and not (unfit or maker.op.updates):
                places[whole], places[value], sliced_along[value] = place, part, axis
    return places
