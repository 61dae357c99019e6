"""Elementwise work joins its neighbours: other such work, or the kernel before or after it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from netgraph.compiler.passes.rewriting import Rewriter, compose
from netgraph.ir.expr import Expr
from netgraph.ir.formula import Formula
from netgraph.ir.graph import Node, Value
from netgraph.primitives import Fusing, Map, View, reshape

_MOST_STEPS, _MOST_INPUTS = 64, 12
_MOST_EPILOGUE_STEPS, _MOST_EPILOGUE_INPUTS = 32, 6


def _inline_one(
    rewriter: Rewriter, op: Map, inputs: list[Value], result: Value
) -> tuple[Map, list[Value]] | None:
    for value in inputs:
        found = rewriter.private(value, Map, inputs.count(value))
        # Work on a smaller tensor, or on weights alone, would be repeated.
        if (
            not found
            or value.size != result.size
            or (value in rewriter.static) != (result in rewriter.static)
        ):
            continue
        (inner, inner_op), others = found, [each for each in inputs if each is not value]
        steps = len(op.formula.steps) + len(inner_op.formula.steps)
        if steps > _MOST_STEPS or len({*inner.inputs, *others}) > _MOST_INPUTS:
            continue

        def body(of: dict[Value, Expr], inner: Node = inner, inner_op: Map = inner_op) -> Any:
            of[inner.outputs[0]] = inner_op.formula(*(of[each] for each in inner.inputs))[0]
            return op.formula(*(of[each] for each in inputs))

        merged = rewriter.merged([*inner.inputs, *others])
        rewriter.absorb(inner)
        flush = op.flush_denormals or inner_op.flush_denormals
        return Map(formula=compose(merged, body), flush_denormals=flush), merged
    return None


def fuse_maps(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    if not isinstance(node.op, Map):
        return None
    op, inputs = node.op, node.inputs
    while fused := _inline_one(rewriter, op, inputs, node.outputs[0]):
        op, inputs = fused
    return None if op is node.op else rewriter.graph.add(op, *inputs)


def _reordered(op: Map, inputs: Sequence[Value], wanted: Sequence[Value]) -> Formula:
    """The op's formula, taking its inputs once each in the order wanted."""
    return compose(wanted, lambda of: op.formula(*(of[each] for each in inputs)))


def fuse_epilogues(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """Bias, residual, activation or a weight update, done as a kernel stores its result."""
    op = node.op
    if not isinstance(op, Map) or len(node.outputs) != 1:
        return None
    if len(op.formula.steps) > _MOST_EPILOGUE_STEPS or len(node.inputs) > _MOST_EPILOGUE_INPUTS:
        return None
    for value in node.inputs:
        found = rewriter.private(value, Fusing, node.inputs.count(value))
        if (
            found
            and not found[1].epilogue
            and value.key == node.outputs[0].key
            and value not in rewriter.static
        ):
            operands = rewriter.merged([each for each in node.inputs if each is not value])
            epilogue = _reordered(op, node.inputs, [value, *operands])
            rewriter.absorb(found[0])
            return rewriter.graph.add(
                dataclasses.replace(found[1], epilogue=epilogue), *found[0].inputs, *operands
            )
    return None


def fuse_prologues(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """BN and ReLU before a product, done on each block of its input while that is in cache."""
    op, graph = node.op, rewriter.graph
    if not isinstance(op, Fusing) or graph.device != "cpu":
        return None
    for side, value in enumerate(node.inputs[: op.own_inputs]):
        views = rewriter.private(value, View)
        made = views[0].inputs[0] if views else value
        found = rewriter.private(made, Map)
        if not found or value in rewriter.static:
            continue
        before, before_op = found
        sources = [each for each in before.inputs if each.key == made.key]
        operands = [each for each in before.inputs if each.key != made.key]
        simple = len(sources) == 1 and not (views and operands)
        if simple and op.takes_prologue(side, node.inputs, operands):
            prologue = _reordered(before_op, before.inputs, [*sources, *operands])
            fused = dataclasses.replace(op, prologue=prologue, prologue_side=side)
            inputs = [*node.inputs, *operands]
            inputs[side] = reshape(graph, sources[0], value.shape)
            graph.origins += before.origins
            return graph.add(fused, *inputs)
    return None
