"""Exact sums of products of 8-bit integers, each less its zero point."""

import numpy as np

from netgraph.ir.expr import cast
from netgraph.ir.graph import Graph, Value
from netgraph.ir.types import FLOAT32, FLOAT64, INT32, INT64, UINT8
from netgraph.ir.window import Window
from netgraph.primitives.convolution import Convolution
from netgraph.primitives.mapping import elementwise
from netgraph.primitives.product import matmul

BYTES = (UINT8, np.dtype("i1"))
_MOST_FLOAT32_TERMS = 2**24 // 255**2


def _as_exact_floats(graph: Graph, x: Value, zero: Value, terms: int) -> Value:
    """Floats in which that many products add up without rounding."""
    dtype = FLOAT32 if terms <= _MOST_FLOAT32_TERMS else FLOAT64
    return elementwise(graph, lambda x, zero: cast(x, dtype) - cast(zero, dtype), x, zero)


def _as_int32(graph: Graph, y: Value) -> Value:
    """A sum that does not fit wraps."""
    return elementwise(graph, lambda y: cast(y if y.dtype == FLOAT32 else cast(y, INT64), INT32), y)


def integer_matmul(graph: Graph, a: Value, a_zero: Value, b: Value, b_zero: Value) -> Value:
    """For ranks of two and up. The zero points broadcast."""
    sides = [_as_exact_floats(graph, *each, a.shape[-1]) for each in ((a, a_zero), (b, b_zero))]
    return _as_int32(graph, matmul(graph, *sides))


def integer_convolution(
    graph: Graph, x: Value, x_zero: Value, w: Value, w_zero: Value, window: Window, groups: int
) -> Value:
    """Like `Convolution`. The zero points broadcast, and X has one."""
    terms = window.taps * w.shape[-1]
    sides = [_as_exact_floats(graph, *each, terms) for each in ((x, x_zero), (w, w_zero))]
    op = Convolution(window=window, groups=groups, allow_winograd=False)
    return _as_int32(graph, graph.apply(op, *sides))
