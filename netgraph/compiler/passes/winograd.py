"""Keeps Winograd's rounding away from the ops that cannot take a value just below zero.

It can turn an exact zero into -1e-4, of which a root or a logarithm would be NaN.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from netgraph.compiler.passes.rewriting import Rewriter
from netgraph.ir.formula import Formula
from netgraph.ir.graph import Node, Value
from netgraph.ir.primitive import Opaque
from netgraph.primitives import Fusing, Map, Reduce
from netgraph.primitives.convolution import Convolution

_ENDS_AT_ZERO = ("sqrt", "log", "pow")


def _is_clamp(formula: Formula, step: Any) -> bool:
    """Whether it is `maximum(x, c)` for a c that is not negative, as a ReLU is."""
    if step.op != "where":
        return False
    test, floor, x = step.operands
    condition, limit = formula.steps[test], formula.steps[floor]
    below = (condition.op, condition.operands) in (("gt", (floor, x)), ("lt", (x, floor)))
    return below and limit.op == "const" and limit.constant >= 0


def _is_square(formula: Formula, step: Any) -> bool:
    """x * x, or c * x * x."""
    if step.op != "mul":
        return False
    left, right = step.operands
    return left == right or (
        formula.steps[left].op == "mul" and right in formula.steps[left].operands
    )


def _delicate_inputs(formula: Formula, results_matter: bool) -> set[int]:
    """The inputs whose sign may decide whether a result is NaN, here or further on."""
    delicate = set(formula.results if results_matter else ())
    for at, step in reversed(list(enumerate(formula.steps))):
        if step.op in _ENDS_AT_ZERO:
            delicate.add(step.operands[0])
        elif at in delicate and not (
            _is_square(formula, step) or step.op in ("abs", "exp") or _is_clamp(formula, step)
        ):
            delicate.update(step.operands)
    return {formula.steps[at].detail for at in delicate if formula.steps[at].op == "input"}


def _convolutions_at_risk(nodes: Sequence[Node]) -> set[Node]:
    delicate, found = set[Value](), set[Node]()
    for node in reversed(nodes):
        op, matters = node.op, not delicate.isdisjoint(node.outputs)
        if isinstance(op, Map | Reduce):
            delicate.update(node.inputs[at] for at in _delicate_inputs(op.formula, matters))
            continue
        sources = node.inputs
        if isinstance(op, Fusing) and op.epilogue:
            own, operands, _ = op.split(node.inputs)
            positions = _delicate_inputs(op.epilogue, matters)
            delicate.update(operands[at - 1] for at in positions if at)
            sources, matters = list(own), 0 in positions
        if isinstance(op, Fusing) and op.prologue and 0 in _delicate_inputs(op.prologue, False):
            delicate.add(node.inputs[op.prologue_side])
        if matters and not (isinstance(op, Opaque) and op.effects):
            delicate.update(sources)
            found.add(node)
    return found


def spare_exact_zeros(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    op = node.op
    if not (isinstance(op, Convolution) and op.allow_winograd and op.window.kernel == (3, 3)):
        return None
    if "at risk" not in rewriter.memo:
        rewriter.memo["at risk"] = _convolutions_at_risk(rewriter.nodes)
    if node not in rewriter.memo["at risk"]:
        return None
    return rewriter.graph.add(dataclasses.replace(op, allow_winograd=False), *node.inputs)
