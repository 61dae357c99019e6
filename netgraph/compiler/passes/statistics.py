"""Takes the statistics of watched values with less work than one pass for each."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from netgraph.compiler.passes.matching import made_by
from netgraph.compiler.passes.rewriting import Rewriter
from netgraph.ir.expr import maximum
from netgraph.ir.graph import Node, Value
from netgraph.ir.primitive import Opaque
from netgraph.ir.types import FLOAT32
from netgraph.ops.statistics.measure import Tally
from netgraph.primitives import Permute, View


def _whole_tally(node: Node) -> Tally | None:
    op = node.op.op if isinstance(node.op, Opaque) else None
    return op if isinstance(op, Tally) and op.channel_axis is None and not op.rectified else None


def share_tallies(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """The same values in another order or shape have the same statistics."""
    op = _whole_tally(node)
    if op is None:
        return None
    x = node.inputs[0]
    while x.producer and isinstance(x.producer.op, View | Permute):
        x = x.producer.inputs[0]
    if (x, op.buckets) not in rewriter.memo:
        rewriter.memo[x, op.buckets] = rewriter.graph.add(op, x)
    return rewriter.memo[x, op.buckets]


def _relu(x: Any) -> Any:
    return maximum(x, 0)


def tally_with_relu(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """Where a value and its ReLU are both watched, one kernel measures both and makes the second."""
    memo = rewriter.memo
    if not memo:
        tallies = {each.inputs[0]: each for each in rewriter.nodes if _whole_tally(each)}
        memo["partners"] = {
            tallies[x]: (y.producer, later)
            for y, later in tallies.items()
            for x in made_by(y, _relu)
            if x in tallies and x.dtype == FLOAT32 and x not in rewriter.static
        }
        memo["done"] = set()
    if node in memo:
        return memo[node]
    if node in memo["partners"] and rewriter.graph.device == "cpu":
        (relu, later), op = memo["partners"][node], _whole_tally(node)
        if op and relu not in memo["done"] and op.buckets == later.op.op.buckets:
            rewriter.graph.origins += relu.origins
            own, rectified, y = rewriter.graph.add(
                dataclasses.replace(op, rectified=True), *node.inputs
            )
            memo[relu], memo[later] = [y], [rectified]
            return [own]
    memo["done"].add(node)
    return None
