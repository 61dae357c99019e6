"""One layout through the whole net: transposes move downstream until they meet and cancel."""

import dataclasses
from collections.abc import Collection, Sequence

from netgraph.compiler.passes.dead_code import remove_dead_code
from netgraph.compiler.passes.rewriting import Rewriter
from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.graph import Graph, Node, Value
from netgraph.ir.sizes import estimate, same_shape
from netgraph.ir.types import Shape, inverse_permutation
from netgraph.primitives import Fusing, Map, Permute, View, reshape, transpose
from netgraph.primitives.convolution import Convolution
from netgraph.primitives.product import Product


def _order(value: Value) -> Shape | None:
    return (
        value.producer.op.axes
        if value.producer and isinstance(value.producer.op, Permute)
        else None
    )


def sink_transposes(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    graph, op = rewriter.graph, node.op
    if isinstance(op, Permute | View):
        return op.expand(graph, node.inputs)
    orders = [_order(value) for value in node.inputs]
    if not any(orders):
        return None
    if isinstance(op, Product):
        return _read_in_place(rewriter, node, op)
    leader = max(
        (value for value in node.inputs if _order(value)), key=lambda value: estimate(value.size)
    )
    order = _order(leader) or ()
    undo = inverse_permutation(order)
    relaid = op.in_layout(undo, node.inputs)
    if (
        relaid is None
        or node.inputs.index(leader) not in relaid.inputs
        or leader in rewriter.static
    ):
        return None
    moved = [node.inputs[at] for at in relaid.inputs]
    largest = max(estimate(value.size) for value in moved)
    # Moving a blob that is as large as the data, such as a weight being updated, would gain nothing.
    if any(value in rewriter.inputs and estimate(value.size) == largest for value in moved):
        return None
    inputs = [
        transpose(graph, x, undo) if at in relaid.inputs else x for at, x in enumerate(node.inputs)
    ]
    outputs = graph.add(relaid.op, *inputs)
    return [
        transpose(graph, y, order) if at in relaid.outputs else y for at, y in enumerate(outputs)
    ]


def _read_in_place(rewriter: Rewriter, node: Node, op: Product) -> Sequence[Value]:
    inputs, axes = list(node.inputs), [op.a_axes, op.b_axes]
    for side in (0, 1):
        if (order := _order(inputs[side])) and (producer := inputs[side].producer):
            inputs[side], axes[side] = producer.inputs[0], tuple(order[axis] for axis in axes[side])
    return rewriter.graph.add(dataclasses.replace(op, a_axes=axes[0], b_axes=axes[1]), *inputs)


def share_transposes(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    if not isinstance(node.op, Permute):
        return None
    first = rewriter.memo.setdefault((node.op.axes, node.inputs[0]), node.outputs[0])
    return None if first is node.outputs[0] else [first]


def broadcast_shape_in(operand: Value, whole: Shape, shape: Shape) -> Shape | None:
    """The operand's shape once what it broadcasts to has been reshaped, if it has one."""
    view = Buffer(Memory(0), operand.shape, operand.dtype).broadcast_to(whole).try_reshape(shape)
    if view is None:
        return None
    return tuple(
        n if estimate(stride) else 1 for n, stride in zip(view.shape, view.strides, strict=True)
    )


def sink_views(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """Do elementwise work in the shape that its input was made in, so that the two can fuse."""
    graph = rewriter.graph
    if isinstance(node.op, View):
        return node.op.expand(graph, node.inputs)
    if not isinstance(node.op, Map) or not node.outputs[0].size:
        return None
    whole = node.outputs[0].shape
    for value in node.inputs:
        if (
            same_shape(value.shape, whole)
            and value.producer
            and isinstance(value.producer.op, View)
        ):
            source = value.producer.inputs[0]
            if source.producer and isinstance(source.producer.op, Map | Fusing):
                shapes = [broadcast_shape_in(each, whole, source.shape) for each in node.inputs]
                if None not in shapes:
                    inputs = [
                        reshape(graph, x, shape or ())
                        for x, shape in zip(node.inputs, shapes, strict=True)
                    ]
                    return [reshape(graph, y, whole) for y in graph.add(node.op, *inputs)]
    return None


def multiply_channels_first(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """A 1x1 convolution that is alone between two transposes needs neither: it is W @ X."""
    graph = rewriter.graph
    found = rewriter.private(node.inputs[0], Convolution) if isinstance(node.op, Permute) else None
    if not found:
        return None
    (convolution, op), y = found, node.outputs[0]
    x, w, *operands = convolution.inputs
    to_last = (0, *range(2, x.ndim), 1)
    to_first, entry = inverse_permutation(to_last), rewriter.private(x, Permute)
    if not (
        entry
        and entry[1].axes == to_last
        and _order(y) == to_first
        and op.is_pointwise(x)
        and y.size
    ):
        return None
    if any(each.size not in (1, each.shape[-1]) for each in operands):
        return None
    rewriter.absorb(convolution)
    images = reshape(
        graph, entry[0].inputs[0], (x.shape[0], x.shape[-1], y.size // y.shape[0] // y.shape[1])
    )
    columns = [reshape(graph, each, (1, each.size, 1)) for each in operands]
    product = Product(a_axes=(0, 1, 2), b_axes=(0, 1, 2), epilogue=op.epilogue, weight_side=0)
    weights = reshape(graph, w, (1, w.shape[0], w.shape[-1]))
    return [reshape(graph, graph.apply(product, weights, images, *columns), y.shape)]


def defer_transposes(graph: Graph, wanted: Collection[str]) -> dict[str, Shape]:
    """Take off the transposes whose only use is to be kept under a name that is not `wanted`."""
    uses, deferred = graph.use_counts(), {}
    for name, value in graph.outputs.items():
        node = value.producer
        if node and isinstance(node.op, Permute) and uses[value] == 1 and name not in wanted:
            graph.outputs[name] = node.inputs[0]
            deferred[name] = node.op.axes
    remove_dead_code(graph)
    return deferred
