"""Which values are weights, or follow from weights alone."""

from collections.abc import Collection

from netgraph.ir.graph import Graph, Value


def static_values(graph: Graph, changing: Collection[str]) -> set[Value]:
    """The values worth computing only when a weight changes. `changing` names blobs that do often.

    An input counts as a weight if it only ever reaches an op's weight slots. A wrong guess costs
    time and nothing else, because a plan checks the versions of its weights on every run.
    """
    data = set(graph.outputs.values())
    for node in reversed(graph.nodes):
        if node.op.effects or not data.isdisjoint(node.outputs):
            weights = node.op.weight_inputs(node.inputs)
            data.update(value for at, value in enumerate(node.inputs) if at not in weights)
    inputs = set(graph.inputs.values())
    static = {v for name, v in graph.inputs.items() if v not in data and name not in changing}
    published = set(graph.outputs.values())
    for node in graph.nodes:
        static.update(v for v in node.inputs if v.producer is None and v not in inputs)
        if (
            not node.op.effects
            and static.issuperset(node.inputs)
            and published.isdisjoint(node.outputs)
        ):
            static.update(node.outputs)
    return static
