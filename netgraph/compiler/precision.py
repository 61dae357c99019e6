"""float16 and bfloat16 for every op: it works in float32, and its results are rounded.

An op that takes a 16-bit tensor as it is, as those that move or measure data do, is given it.
The casts are ordinary Maps, so fusion keeps them. A rounded result also exists as float32, which
the next op reads; the 16-bit copy is dead code unless something needs it.
"""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np

from netgraph._settings import settings
from netgraph.errors import InputError
from netgraph.ir.expr import cast
from netgraph.ir.formula import Formula, trace
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator
from netgraph.ir.origin import Origin
from netgraph.ir.types import FLOAT32, HALVES, ValuesUnknown, is_float
from netgraph.ops.elementwise.formula import Elementwise
from netgraph.primitives import Map, Permute, View


@functools.cache
def casts(*dtypes: np.dtype) -> Formula:
    """The formula that takes a value of the first dtype through each of the others."""
    return trace(lambda x: functools.reduce(cast, dtypes[1:], x), dtypes[:1])


def cast_from(value: Value, *dtypes: np.dtype) -> Value | None:
    """The value of which this one is `casts(*dtypes)`, if there is one."""
    node = value.producer
    if node and isinstance(node.op, Map) and node.op.formula == casts(*dtypes):
        return node.inputs[0]
    return None


def _float32_form(x: Value) -> Value | None:
    """What a 16-bit value was narrowed from, if an op may read that in its place."""
    source = cast_from(x, FLOAT32, x.dtype) if x.dtype in HALVES else None
    if source and settings.round_16_bit and not cast_from(source, FLOAT32, x.dtype, FLOAT32):
        return None
    return source


def _widened(graph: Graph, x: Value) -> Value:
    if x.dtype not in HALVES or x.encoding is not None:
        return x
    if x.producer and isinstance(x.producer.op, View | Permute):  # so that the passes see it
        return graph.apply(x.producer.op, _widened(graph, x.producer.inputs[0]))
    return _float32_form(x) or graph.apply(Map(formula=casts(x.dtype, FLOAT32)), x)


def _narrowed(graph: Graph, y: Value, dtype: np.dtype) -> Value:
    if y.dtype != FLOAT32 or dtype not in HALVES or y.encoding is not None:
        return y
    if settings.round_16_bit:
        y = graph.apply(Map(formula=casts(FLOAT32, dtype, FLOAT32)), y)
    return graph.apply(Map(formula=casts(FLOAT32, dtype)), y)


def _may_mix(op: Operator, inputs: Sequence[Value], half: np.dtype) -> bool:
    """A layer's parameters may have another type than its data. Add's or Concat's inputs may not."""
    if isinstance(op, Elementwise):
        return False
    with contextlib.suppress(InputError, ValuesUnknown):
        op.infer([x.like(dtype=half) if is_float(x.dtype) else x for x in inputs])
        return False
    return True


def add(graph: Graph, op: Operator, inputs: Sequence[Value], origin: Origin) -> list[Value]:
    """`graph.add`. Results take the type of the first float input, or of the blob they update."""
    half = next((x.dtype for x in inputs if x.dtype in HALVES), None)
    if half is None:
        return graph.add(op, *inputs)
    before = len(graph.nodes)
    try:
        outputs = graph.add(op, *inputs)
    except InputError:
        del graph.nodes[before:]
        floats = [x.dtype for x in inputs if is_float(x.dtype)]
        if len(set(floats)) > 1 and not _may_mix(op, inputs, half):
            raise
        updated = {name: x.dtype for name, x in zip(origin.inputs, inputs, strict=True)}
        dtypes = [updated.get(name, floats[0]) for name in origin.outputs]
    else:
        if settings.round_16_bit or not any(map(_float32_form, inputs)):
            return outputs
        del graph.nodes[before:]
        dtypes = [y.dtype for y in outputs]
    results = graph.add(op, *(_widened(graph, x) for x in inputs))
    return [_narrowed(graph, y, dtype) for y, dtype in zip(results, dtypes, strict=False)]
