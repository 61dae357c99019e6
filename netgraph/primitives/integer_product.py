"""Exact sums of products of 8-bit integers, each less its zero point.

Without a kernel for them, they are done in floats that are wide enough not to round.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.expr import cast
from netgraph.ir.graph import Graph, Value
from netgraph.ir.types import FLOAT32, FLOAT64, INT32, INT64, UINT8, TensorType
from netgraph.ir.window import Window
from netgraph.kernels import integer
from netgraph.primitives.convolution import Convolution
from netgraph.primitives.fusing import Fusing
from netgraph.primitives.mapping import elementwise
from netgraph.primitives.moving import reshape
from netgraph.primitives.product import matmul

BYTES = (UINT8, np.dtype("i1"))
_MOST_FLOAT32_TERMS = 2**24 // 255**2
_FEWEST_GROUP_FILTERS = 8


class IntegerProduct(Fusing):
    """uint8 X[..., K] @ W[K, N] or, with a window, what `Convolution` does. Already validated.

    The inputs are X, W, X's one zero point, and W's one or one for each output channel. The sums
    are int32, and the epilogue may turn them into any dtype.
    """

    window: Window | None = None
    groups: int = 1
    own_inputs = 4

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, w = inputs[:2]
        dtype = self.epilogue.output_dtypes[0] if self.epilogue else INT32
        if self.window is None:
            return [TensorType((*x.shape[:-1], w.shape[1]), dtype)]
        return [TensorType((x.shape[0], *self.window.output, w.shape[0]), dtype)]

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        x, w, x_zero, w_zero = inputs[: self.own_inputs]
        filters = w.T if self.window is None else w.reshape(w.shape[0], w.size // w.shape[0])
        factors, epilogue = (x, x_zero, filters, w_zero), self.bound_epilogue(inputs)
        integer.multiply(emit, *factors, outputs[0], self.window, self.groups, epilogue)

    def takes_pitched(self, inputs: Sequence[TensorType]) -> bool:
        return False

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return 2 * math.prod(outputs[0].shape[:-1]) * inputs[1].size


def _as_exact_floats(graph: Graph, x: Value, zero: Value, terms: int) -> Value:
    """Floats in which that many products add up without rounding."""
    dtype = FLOAT32 if terms <= _MOST_FLOAT32_TERMS else FLOAT64
    return elementwise(graph, lambda x, zero: cast(x, dtype) - cast(zero, dtype), x, zero)


def _as_int32(graph: Graph, y: Value) -> Value:
    """A sum that does not fit wraps."""
    return elementwise(graph, lambda y: cast(y if y.dtype == FLOAT32 else cast(y, INT64), INT32), y)


def has_kernel(graph: Graph, w: TensorType, convolution: Convolution | None = None) -> bool:
    """Whether an `IntegerProduct` can, and should, multiply by these weights."""
    if graph.device != "cpu" or not integer.IS_AVAILABLE or not w.size:
        return False
    if convolution is None:
        return w.size == w.shape[-2] * w.shape[-1]
    return convolution.groups == 1 or w.shape[0] >= _FEWEST_GROUP_FILTERS * convolution.groups


def _unsigned(graph: Graph, x: Value) -> Value:
    """Moving data and its zero point by 128 leaves their difference as it is."""
    return x if x.dtype == UINT8 else elementwise(graph, lambda x: cast(x, UINT8) ^ 128, x)


def integer_matmul(graph: Graph, a: Value, a_zero: Value, b: Value, b_zero: Value) -> Value:
    """For ranks of two and up. The zero points broadcast, and do not vary along the sum."""
    if not (has_kernel(graph, b) and a_zero.size == 1):
        a, b = [_as_exact_floats(graph, *x, a.shape[-1]) for x in ((a, a_zero), (b, b_zero))]
        return _as_int32(graph, matmul(graph, a, b))
    a = reshape(graph, _unsigned(graph, a), (1,) * (b.ndim - a.ndim) + a.shape)
    b = reshape(graph, b, b.shape[-2:])
    return graph.apply(IntegerProduct(), a, b, _unsigned(graph, a_zero), b_zero)


def integer_convolution(
    graph: Graph, x: Value, x_zero: Value, w: Value, w_zero: Value, op: Convolution
) -> Value:
    """What `op` does to floats. X has one zero point, and W's broadcast: one a filter at most."""
    if not has_kernel(graph, w, op):
        terms = op.window.taps * w.shape[-1]
        sides = [_as_exact_floats(graph, *each, terms) for each in ((x, x_zero), (w, w_zero))]
        return _as_int32(graph, graph.apply(dataclasses.replace(op, allow_winograd=False), *sides))
    product = IntegerProduct(window=op.window, groups=op.groups)
    return graph.apply(product, _unsigned(graph, x), w, _unsigned(graph, x_zero), w_zero)
