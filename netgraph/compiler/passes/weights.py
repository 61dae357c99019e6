"""Which values are weights, or follow from weights alone."""

import types
from collections.abc import Collection
from typing import Any

import numpy as np

from netgraph.ir.computation import Computation
from netgraph.ir.formula import Formula
from netgraph.ir.graph import Graph, Node, Value
from netgraph.ir.sizes import varies
from netgraph.primitives.taking import Take


def _holds_sizes(thing: Any) -> bool:
    if isinstance(thing, int | str | np.dtype | None):
        return False
    if isinstance(thing, tuple | list):
        return any(map(_holds_sizes, thing))
    if isinstance(thing, Computation | Formula):
        return any(map(_holds_sizes, vars(thing).values()))
    if isinstance(thing, types.FunctionType):
        return varies(*(cell.cell_contents for cell in thing.__closure__ or ()))
    return varies(thing)


def repeats_itself(node: Node) -> bool:
    """Whether the same inputs give the same outputs, whatever the sizes of the run."""
    return not (node.op.effects or _holds_sizes([node.op, *(each.shape for each in node.outputs)]))


def _looks_up(node: Node, inputs: Collection[Value]) -> bool:
    """Whether its first input is an embedding table. Take is also used on activations."""
    is_take = isinstance(node.op, Take)
    return is_take and node.inputs[0].root in inputs and node.inputs[1].contents is None


def static_values(graph: Graph, changing: Collection[str]) -> set[Value]:
    """The values worth computing only when a weight changes. `changing` names blobs that do often.

    An input counts as a weight if it only ever reaches an op's weight slots. A wrong guess costs
    time and nothing else, because a plan checks the versions of its weights on every run.
    """
    data, inputs = set(graph.outputs.values()), set(graph.inputs.values())
    for node in reversed(graph.nodes):
        if node.op.effects or not data.isdisjoint(node.outputs):
            weights = (0,) if _looks_up(node, inputs) else node.op.weight_inputs(node.inputs)
            data.update(value for at, value in enumerate(node.inputs) if at not in weights)
    static = {
        v
        for name, v in graph.inputs.items()
        if v not in data and name not in changing and not varies(*v.shape)
    }
    published = set(graph.outputs.values())
    for node in graph.nodes:
        static.update(
            v
            for v in node.inputs
            if v.producer is None and v not in inputs and v.known().dtype != object
        )
        if (
            static.issuperset(node.inputs)
            and repeats_itself(node)
            and published.isdisjoint(node.outputs)
        ):
            static.update(node.outputs)
    return static
