"""Folds chains of scaling and shifting by weights (BN, Mul, Add) together, and into Conv and FC."""

from collections.abc import Sequence
from typing import Any

from netgraph.compiler.passes.rewriting import Rewriter
from netgraph.ir.expr import Expr, fma
from netgraph.ir.formula import trace
from netgraph.ir.graph import Node, Value
from netgraph.primitives import Fusing, Map, elementwise, reshape
from netgraph.primitives.convolution import Convolution
from netgraph.primitives.product import Product

Line = tuple[Any, Any]
"""A scale and a shift, as expressions or values. None is a scale of 1, or a shift of 0."""


def _times(term: Any, factor: Any) -> Any:
    return factor if term is None else term * factor


def _line(expr: Expr, x: Expr) -> Line | Expr | None:
    """`expr` as a line in `x`; itself if it does not depend on `x`; or None if it is neither."""
    if expr is x:
        return None, None
    if expr.op == "fma":
        return _line(expr.operands[0] * expr.operands[1] + expr.operands[2], x)
    parts = [_line(operand, x) for operand in expr.operands]
    lines = [at for at, part in enumerate(parts) if not isinstance(part, Expr)]
    if not lines:
        return expr
    if len(parts) != 2 or len(lines) != 1 or not isinstance(line := parts[lines[0]], tuple):
        return None
    (scale, shift), other = line, expr.operands[1 - lines[0]]
    if expr.op == "add" or (expr.op == "sub" and lines == [0]):
        added = other if expr.op == "add" else -other
        return scale, added if shift is None else shift + added
    if expr.op == "mul":
        return _times(scale, other), None if shift is None else shift * other
    return None


def _as_line(rewriter: Rewriter, node: Node) -> tuple[Value, Line] | None:
    """A node's one changing input, and the weights that it is scaled and shifted by."""
    changing = [value for value in node.inputs if value not in rewriter.static]
    if not isinstance(node.op, Map) or len(changing) != 1 or len(node.outputs) != 1:
        return None
    (x,), formula = changing, node.op.formula
    weights = [value for value in node.inputs if value is not x]
    if (
        not weights
        or x.dtype.kind != "f"
        or x.key != node.outputs[0].key
        or len(formula.steps) > 16
    ):
        return None

    def line_of(*exprs: Expr) -> Any:
        given, marker = dict(zip(weights, exprs, strict=True)), Expr("input", x.dtype)
        return _line(formula(*(given.get(value, marker) for value in node.inputs))[0], marker)

    line = line_of(*(Expr("input", each.dtype) for each in weights))
    if not isinstance(line, tuple):
        return None

    def part(index: int) -> Value | None:
        if line[index] is None:
            return None
        traced = trace(lambda *exprs: line_of(*exprs)[index], [each.dtype for each in weights])
        if len(traced.steps) == 1 and traced.steps[0].op == "input":
            return weights[traced.steps[0].detail]
        return elementwise(rewriter.graph, traced, *weights)

    return x, (part(0), part(1))


def _apply(rewriter: Rewriter, x: Value, scale: Value | None, shift: Value | None) -> Value:
    if scale and shift:
        return elementwise(rewriter.graph, fma, x, scale, shift)
    if scale:
        return elementwise(rewriter.graph, lambda a, b: a * b, x, scale)
    return elementwise(rewriter.graph, lambda a, b: a + b, x, shift) if shift else x


def _is_a_layers_sum(x: Value) -> bool:
    return bool(x.producer and isinstance(x.producer.op, Convolution | Product))


def merge_lines(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """(x * a + b) * c + d is x * (a * c) + (b * c + d)."""
    outer = _as_line(rewriter, node)
    found = outer and rewriter.private(outer[0], Map)
    inner = found and _as_line(rewriter, found[0])
    if not (outer and found and inner):
        return None
    (x, (a, b)), (c, d) = inner, outer[1]
    # x * a + b can cancel exactly, as in centring, which x * (a * c) + b * c does not. A layer's
    # sum is not exact anyway.
    if c and b and not _is_a_layers_sum(x):
        return None
    rewriter.absorb(found[0])
    return [
        _apply(
            rewriter,
            x,
            _apply(rewriter, a, c, None) if a else c,
            _apply(rewriter, b, c, d) if b else d,
        )
    ]


def scale_weights(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """A scale for each output channel of a Conv or FC goes into its weights."""
    line = _as_line(rewriter, node)
    found = line and rewriter.private(line[0], Fusing)
    if not (line and found and line[1][0]):
        return None
    (layer, op), (scale, shift) = found, line[1]
    if not isinstance(op, Convolution | Product) or op.epilogue or scale.size != scale.shape[-1]:
        return None
    x, w = layer.inputs
    if w not in rewriter.static:
        return None
    channel_axis, graph = 0 if isinstance(op, Convolution) else op.b_axes[-1], rewriter.graph
    scale = reshape(
        graph, scale, [scale.size if axis == channel_axis else 1 for axis in range(w.ndim)]
    )
    rewriter.absorb(layer)
    product = graph.apply(op, x, _apply(rewriter, w, scale, None))
    graph.origins = node.origins  # the shift may yet join another layer's kernel
    return [_apply(rewriter, product, None, shift)]
