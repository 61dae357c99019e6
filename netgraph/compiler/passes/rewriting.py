"""The one driver that every rewrite runs on."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from netgraph.compiler.passes.dead_code import remove_dead_code
from netgraph.compiler.passes.weights import repeats_itself, static_values
from netgraph.ir.expr import Expr
from netgraph.ir.formula import Formula, trace
from netgraph.ir.graph import Graph, Node, Value
from netgraph.ir.primitive import Primitive

Kind = TypeVar("Kind", bound=Primitive)
Rule = Callable[["Rewriter", Node], Sequence[Value] | None]
"""Adds nodes to the graph and returns the values to use for a node's outputs; or None to keep it."""


class Rewriter:
    """Offers each node to a rule, in order. Nodes that a rule made needless are removed at the end."""

    def __init__(self, graph: Graph, changing: Collection[str], threads: int = 1) -> None:
        self.graph, self.threads, self._changing = graph, threads, changing
        self.inputs = set(graph.inputs.values())
        self.survey()

    def survey(self) -> None:
        graph = self.graph
        self.uses = graph.use_counts()
        self.sole_reader = {v: n for n in graph.nodes for v in n.inputs if self.uses[v] == 1}
        self.static = static_values(graph, self._changing)
        self._stale = False

    def run(self, rule: Rule) -> None:
        if self._stale:
            self.survey()
        self.memo: dict[Any, Any] = {}
        """For the rule's own use."""
        graph, replaced = self.graph, dict[Value, Value]()
        self.nodes = graph.nodes
        """As they were before this rule."""
        nodes, graph.nodes = graph.nodes, []
        for node in nodes:
            if replaced:
                node.inputs = [replaced.get(value, value) for value in node.inputs]
            graph.origins, before = node.origins, len(graph.nodes)
            outputs = rule(self, node)
            if outputs is None:
                graph.nodes.append(node)
                continue
            for added in graph.nodes[before:]:
                if self.static.issuperset(added.inputs) and repeats_itself(added):
                    self.static.update(added.outputs)
                self.uses.update(value for value in added.inputs if not self.uses[value])
            for old, new in zip(node.outputs, outputs, strict=False):
                replaced[old] = new
                self.uses[new] += self.uses[old]
        self._stale = graph.nodes != nodes
        if self._stale:
            graph.outputs = {
                name: replaced.get(value, value) for name, value in graph.outputs.items()
            }
            remove_dead_code(graph)

    def private(self, value: Value, kind: type[Kind], reads: int = 1) -> tuple[Node, Kind] | None:
        """The node of this kind that makes `value` and nothing else, if only the caller reads it."""
        node = value.producer
        if (
            node
            and isinstance(node.op, kind)
            and len(node.outputs) == 1
            and self.uses[value] == reads
        ):
            return node, node.op
        return None

    def absorb(self, absorbed: Node) -> None:
        """Note that the nodes added next do this one's work too."""
        self.graph.origins = tuple(dict.fromkeys(absorbed.origins + self.graph.origins))

    def merged(self, values: Sequence[Value]) -> list[Value]:
        """`values` without repeats, for a node that will read each once."""
        distinct = list(dict.fromkeys(values))
        for value in distinct:
            self.uses[value] -= values.count(value) - 1
        return distinct


def compose(inputs: Sequence[Value], body: Callable[[dict[Value, Expr]], Any]) -> Formula:
    """A formula of `inputs`, from a function that looks their expressions up by value."""
    return trace(
        lambda *exprs: body(dict(zip(inputs, exprs, strict=True))), [each.dtype for each in inputs]
    )
