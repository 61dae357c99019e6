"""What the passes that look for a pattern ask of a value."""

import functools
from collections.abc import Sequence

import numpy as np

from netgraph.compiler.passes.rewriting import Rewriter
from netgraph.ir.formula import Formula, ScalarFunction, trace
from netgraph.ir.graph import Value
from netgraph.ir.types import ValuesUnknown
from netgraph.primitives import Map, View


@functools.cache
def _formula(function: ScalarFunction, *dtypes: np.dtype) -> Formula | None:
    try:
        return trace(function, dtypes)
    except (TypeError, ValueError):  # it does not take that many inputs, or not of those dtypes
        return None


def made_by(value: Value, function: ScalarFunction) -> Sequence[Value]:
    """The values of which this one is `function`, elementwise; or none."""
    node = value.producer
    if node and isinstance(node.op, Map):
        formula = node.op.formula
        if formula == _formula(function, *formula.input_dtypes):
            return node.inputs
    return ()


def either_way(pair: Sequence[Value]) -> list[tuple[Value, Value]]:
    return [(pair[0], pair[1]), (pair[1], pair[0])] if pair else []


def without_views(value: Value) -> Value:
    while value.producer and isinstance(value.producer.op, View):
        value = value.producer.inputs[0]
    return value


def one_weight(rewriter: Rewriter, value: Value) -> float | None:
    """The value of a weight of one element. The program then holds only for that value."""
    source = without_views(value)
    if value not in rewriter.static or value.size != 1 or source.producer:
        return None
    try:
        return source.values().item()
    except ValuesUnknown:
        return None
