"""Products of dequantized tensors become products of integers, with what follows as the epilogue."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from netgraph.compiler.passes.layout import broadcast_shape_in
from netgraph.compiler.passes.rewriting import Rewriter, compose
from netgraph.ir.expr import Expr, cast
from netgraph.ir.graph import Graph, Node, Value
from netgraph.ir.types import FLOAT32, INT32
from netgraph.primitives import Map, Permute, View, elementwise, reshape, transpose
from netgraph.primitives.convolution import Convolution
from netgraph.primitives.integer_product import (
    BYTES,
    IntegerProduct,
    has_kernel,
    integer_convolution,
    integer_matmul,
)
from netgraph.primitives.product import Product
from netgraph.primitives.quantizing import Dequantize, real_value

_MOST_STEPS, _MOST_OPERANDS = 128, 24


class _Quantized(NamedTuple):
    levels: Value
    scale: Value
    zero: Value

    def transposed(self, graph: Graph, axes: Sequence[int]) -> "_Quantized":
        return _Quantized(*(transpose(graph, each, axes) for each in self))

    def varies_only_along(self, axis: int) -> bool:
        return all(each.size == each.shape[axis] for each in self[1:])


def _quantized(graph: Graph, value: Value) -> _Quantized | None:
    """The 8-bit tensor that `value` is the real form of, in the same shape."""
    node = value.producer
    if node and isinstance(node.op, Dequantize) and node.inputs[0].dtype in BYTES:
        return _Quantized(*node.inputs)
    source = node and isinstance(node.op, Permute | View) and _quantized(graph, node.inputs[0])
    if not (node and source):
        return None
    if isinstance(node.op, Permute):
        return source.transposed(graph, node.op.axes)
    shapes = [broadcast_shape_in(each, source.levels.shape, value.shape) for each in source[1:]]
    if None in shapes:
        return None
    pairs = zip(source, (value.shape, *shapes), strict=True)
    return _Quantized(*(reshape(graph, each, shape or ()) for each, shape in pairs))


def multiply_integers(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """The data must have one scale, and the weights one for each output channel at most."""
    op, graph = node.op, rewriter.graph
    if not isinstance(op, Convolution | Product) or node.inputs[1] not in rewriter.static:
        return None
    x = _quantized(graph, node.inputs[0]) if node.inputs[1].size else None
    w = x and _quantized(graph, node.inputs[1])
    if not (x and w and x.scale.size == x.zero.size == 1):
        return None
    if isinstance(op, Product):
        x, w = x.transposed(graph, op.a_axes), w.transposed(graph, op.b_axes)
        if not (w.varies_only_along(-1) and has_kernel(graph, w.levels)):
            return None
        sums = integer_matmul(graph, x.levels, x.zero, w.levels, w.zero)
    elif w.varies_only_along(0) and has_kernel(graph, w.levels, op):
        sums = integer_convolution(graph, x.levels, x.zero, w.levels, w.zero, op)
    else:
        return None
    scales = x.scale, reshape(graph, w.scale, [w.scale.size])
    unit = elementwise(graph, lambda a, b: cast(a, FLOAT32) * cast(b, FLOAT32), *scales)
    return [elementwise(graph, lambda total, unit: cast(total, FLOAT32) * unit, sums, unit)]


def absorb_maps(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """Bias, activation, requantization and a residual join the epilogue, which may change dtype.

    Dequantizing is left to the Map that reads the result, so that bytes cross between kernels.
    """
    if isinstance(node.op, Dequantize):
        return None
    return absorb_remaining_maps(rewriter, node)


def absorb_remaining_maps(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    op, y = node.op, node.outputs[0] if node.outputs else None
    if not isinstance(op, Map) or len(node.outputs) != 1 or y is None:
        return None
    inlined = {
        value: dequantizer
        for value in node.inputs
        if value not in rewriter.static
        and (dequantizer := rewriter.private(value, Dequantize, node.inputs.count(value)))
    }
    inputs = [value for value in node.inputs if value not in inlined]
    inputs += [x for producer, _ in inlined.values() for x in producer.inputs]
    for value in inputs:
        found = rewriter.private(value, IntegerProduct, inputs.count(value))
        if found and value.shape == y.shape and value not in rewriter.static:
            break
    else:
        return None
    (layer, layer_op), others = found, [each for each in inputs if each is not value]
    own, earlier, _ = layer_op.split(layer.inputs)
    operands = list(dict.fromkeys([*earlier, *others]))
    sums = Value(y.like(dtype=INT32), y.evaluate)

    def body(of: dict[Value, Expr]) -> Any:
        before = layer_op.epilogue or (lambda total: (total,))
        of[value] = before(of[sums], *(of[each] for each in earlier))[0]
        for real, (producer, _) in inlined.items():
            of[real] = real_value(*(of[each] for each in producer.inputs))
        function = real_value if isinstance(op, Dequantize) else op.formula
        return function(*(of[each] for each in node.inputs))

    epilogue = compose([sums, *operands], body)
    if len(epilogue.steps) > _MOST_STEPS or len(operands) > _MOST_OPERANDS:
        return None
    rewriter.merged([*earlier, *others])
    for producer, _ in (*inlined.values(), found):
        rewriter.absorb(producer)
    return rewriter.graph.add(dataclasses.replace(layer_op, epilogue=epilogue), *own, *operands)
