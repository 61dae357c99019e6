"""Takes the statistics of watched values with less work than one pass for each."""

import collections
from collections.abc import Collection, Sequence
from typing import Any

from netgraph.compiler.passes.matching import made_by
from netgraph.compiler.passes.rewriting import Rewriter
from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.expr import maximum
from netgraph.ir.graph import Node, Value
from netgraph.ir.primitive import Opaque
from netgraph.ir.sizes import estimate, same_shape, varies
from netgraph.ir.types import FLOAT32, Shape
from netgraph.kernels.tally import BLOCK
from netgraph.ops.statistics.measure import Tally
from netgraph.ops.statistics.measured_maps import MeasuredMaps, Step, as_rows, is_flat
from netgraph.primitives import Map, Permute, View

_MOST_STEPS = 24
_FEWEST_VALUES = 4 * BLOCK
_ROW_LENGTHS = range(8, 4 * BLOCK)


def _whole_tally(node: Node) -> Tally | None:
    op = node.op.op if isinstance(node.op, Opaque) else None
    return op if isinstance(op, Tally) and op.channel_axis is None else None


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


def _shape_in_chain(node: Node, static: Collection[Value]) -> Shape | None:
    """The shape of the chains that the node can be a step of."""
    if _whole_tally(node) and node.inputs[0].dtype == FLOAT32:
        x = node.inputs[0]
    elif isinstance(node.op, Map) and len(node.outputs) == 1:
        x = node.outputs[0]
    else:
        return None
    if x in static or not (varies(x.size) or x.size >= _FEWEST_VALUES):
        return None
    for each in node.inputs:
        if not is_flat(each, x.shape) and not (
            estimate(x.shape[-1]) in _ROW_LENGTHS
            and as_rows(Buffer(Memory(0), each.shape, each.dtype), x.shape)
        ):
            return None
    return x.shape


def _is_slight(node: Node, static: Collection[Value]) -> bool:
    """Whether it can run a little sooner or later, and leaves the cache as it is."""
    if node.op.effects or node.op.checks_contents:
        return False
    values = (*node.inputs, *node.outputs)
    return node.op.is_view or all(each in static or estimate(each.size) < BLOCK for each in values)


def _as_one_node(chain: Sequence[Node], shape: Shape, uses: collections.Counter[Value]) -> Node:
    made = [node.outputs[0] for node in chain]
    reads = collections.Counter(value for node in chain for value in node.inputs)
    inputs = [value for value in reads if value not in made]
    number = {value: at for at, value in enumerate([*inputs, *made])}
    steps, counted = [], dict[tuple[Value, int], int]()
    for node, result in zip(chain, made, strict=True):
        op: Any = _whole_tally(node) or node.op
        rectifies = None
        if isinstance(op, Tally):
            sources = made_by(node.inputs[0], _relu)
            rectifies = counted.get((sources[0], op.buckets)) if sources else None
            counted[node.inputs[0], op.buckets] = number[result]
        steps.append(Step(op, tuple(number[each] for each in node.inputs), rectifies))
    results = [value for value in made if uses[value] > reads[value]]
    op = MeasuredMaps(
        shape=shape, steps=tuple(steps), results=tuple(map(number.__getitem__, results))
    )
    origins = dict.fromkeys(origin for node in chain for origin in node.origins)
    joined = Node(Opaque(op=op), inputs, tuple(origins))
    joined.outputs = results
    for value in results:
        value.producer = joined
    return joined


def measure_on_the_way(rewriter: Rewriter) -> None:
    """Elementwise steps that could not be fused, since what lies between them is watched."""
    graph = rewriter.graph
    if graph.device != "cpu" or not any(map(_whole_tally, graph.nodes)):
        return
    rewriter.survey()
    done, chain, waiting, shape = list[Node](), list[Node](), list[Node](), Shape()
    pending: dict[Value, bool] = {}
    """What the chain and the nodes that wait for it make, and whether the chain itself does."""

    def end_chain() -> None:
        tallies = sum(1 for node in chain if _whole_tally(node))
        pays = 0 < tallies < len(chain)
        done.extend([_as_one_node(chain, shape, rewriter.uses)] if pays else chain)
        done.extend(waiting)
        for each in (chain, waiting, pending):
            each.clear()

    for node in graph.nodes:
        own = _shape_in_chain(node, rewriter.static)
        needs = [pending[value] for value in node.inputs if value in pending]
        if own is not None:
            if not (same_shape(own, shape) and all(needs) and len(chain) < _MOST_STEPS):
                end_chain()
            chain.append(node)
            pending[node.outputs[0]], shape = True, own
        elif not _is_slight(node, rewriter.static):
            end_chain()
            done.append(node)
        elif needs:
            waiting.append(node)
            pending.update(dict.fromkeys(node.outputs, False))
        else:
            done.append(node)
    end_chain()
    graph.nodes = done
