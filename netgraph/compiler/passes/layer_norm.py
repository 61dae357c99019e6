"""Finds LayerNorm in the nine steps that it is written as, where there is no op for it."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from netgraph.compiler.passes.matching import either_way, made_by, one_weight
from netgraph.compiler.passes.rewriting import Rewriter
from netgraph.ir.expr import sqrt
from netgraph.ir.formula import ScalarFunction
from netgraph.ir.graph import Node, Value
from netgraph.ir.sizes import varies
from netgraph.ir.types import FLOAT32
from netgraph.ops.normalization.layer import LayerNormRows
from netgraph.primitives import Map, Reduce, reshape


@functools.cache
def _over(count: int) -> ScalarFunction:
    return lambda total: total / count


def _square(x: Any) -> Any:
    return x * x


def _averaged(mean: Value, length: int) -> Value | None:
    """The value of whose last axis this is the mean."""
    for total in made_by(mean, _over(length)):
        node = total.producer
        if (
            node
            and isinstance(op := node.op, Reduce)
            and op.kind == "sum"
            and op.formula.is_identity
        ):
            return (
                node.inputs[0]
                if op.axes == (total.ndim - 1,) and node.inputs[0].shape[-1] == length
                else None
            )
    return None


def _normalized(
    rewriter: Rewriter, value: Value, length: int
) -> tuple[Value, float, list[Value]] | None:
    """`x` and epsilon, if the value is (x - mean) / sqrt(variance + epsilon); and the steps between."""
    centred, deviation = made_by(value, operator.truediv) or (value, value)
    x, mean = made_by(centred, operator.sub) or (None, value)
    if x is None or _averaged(mean, length) is not x:
        return None
    for widened in made_by(deviation, sqrt):
        for variance, small in either_way(made_by(widened, operator.add)):
            squares = _averaged(variance, length)
            factors = squares and {*made_by(squares, _square), *made_by(squares, operator.mul)}
            if (
                squares
                and factors == {centred}
                and (epsilon := one_weight(rewriter, small)) is not None
            ):
                return x, epsilon, [mean, centred, squares, variance, widened, deviation, value]
    return None


def fuse_layer_norms(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """A step in between that is kept or watched is still made, beside the fused result."""
    y, graph = node.outputs[0] if isinstance(node.op, Map) else None, rewriter.graph
    if y is None or y.dtype != FLOAT32 or not y.ndim or varies(length := y.shape[-1]):
        return None
    for scaled, bias in either_way(made_by(y, operator.add)):
        for unit, gain in either_way(made_by(scaled, operator.mul)):
            found = _normalized(rewriter, unit, length)
            are_rows = found and all(each.size == each.shape[-1] == length for each in (gain, bias))
            if (
                found
                and are_rows
                and rewriter.uses[scaled] == rewriter.uses[unit] == 1
                and length > 1
            ):
                x, epsilon, steps = found
                for each in (scaled, *steps[::-1]):
                    rewriter.absorb(each.producer)  # type: ignore[arg-type]
                rows = (
                    reshape(graph, each, (each.size // length, length)) for each in (x, gain, bias)
                )
                return [reshape(graph, graph.apply(LayerNormRows(epsilon=epsilon), *rows), y.shape)]
    return None
