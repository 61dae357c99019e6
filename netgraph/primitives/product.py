"""The matrix product that FC, MatMul and their gradients expand into."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter, Epilogue
from netgraph.ir.expr import maximum
from netgraph.ir.formula import trace
from netgraph.ir.graph import Graph, Value
from netgraph.ir.types import (
    FLOAT32,
    HALVES,
    Shape,
    TensorType,
    broadcast_shapes,
    common_dtype,
    require,
)
from netgraph.kernels import gemm
from netgraph.kernels.epilogue import NO_EPILOGUE, apply_epilogue
from netgraph.kernels.tuning import Choice
from netgraph.primitives import Fusing, Map, Permute, View, reshape
from netgraph.primitives.pooling import Pooling


def _blas_product(context: object, a: np.ndarray, b: np.ndarray, output: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        np.matmul(a, b, out=output)


def _as_one_matrix(
    a: Buffer, b: Buffer, y: Buffer, epilogue: Epilogue | None
) -> tuple[Buffer, Buffer, Buffer, Epilogue | None]:
    """A batch that shares one `b` is a single tall product, if the strides allow."""
    if y.ndim == 2 or not y.size or math.prod(b.shape[:-2]) > 1:
        return a, b, y, epilogue
    tall = (y.size // y.shape[-1], y.shape[-1])
    function, operands = epilogue or NO_EPILOGUE
    views: list[Any] = [each.broadcast_to(y.shape).try_reshape(tall) for each in (y, *operands)]
    rows = a.try_reshape((tall[0], a.shape[-1]))
    if rows is None or None in views:
        return a, b, y, epilogue
    return rows, b.reshape(*b.shape[-2:]), views[0], Epilogue(function, views[1:])


class Product(Fusing):
    """`A.transpose(a_axes) @ B.transpose(b_axes)`, on inputs of one rank. Leading axes broadcast.

    On the CPU, B may be 16-bit beside a float32 A. The kernel widens it.
    """

    a_axes: Shape
    b_axes: Shape
    weight_side: int = 1
    rectified: bool = False
    """A comes from a ReLU, so many of its elements are zeros."""

    def _shapes(self, inputs: Sequence[TensorType]) -> list[list[int]]:
        pairs = zip(inputs, (self.a_axes, self.b_axes), strict=False)
        return [[each.shape[axis] for axis in axes] for each, axes in pairs]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        a, b = self._shapes(inputs)
        require(a[-1] == b[-2], f"cannot multiply {a} by {b}: {a[-1]} is not {b[-2]}")
        widens = inputs[0].dtype == FLOAT32 and inputs[1].dtype in HALVES
        dtype = common_dtype(inputs[: 1 if widens else 2])
        return [TensorType((*broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1]), dtype)]

    def _sides(self, inputs: Sequence[Buffer]) -> tuple[Buffer, Buffer]:
        return inputs[0].transpose(*self.a_axes), inputs[1].transpose(*self.b_axes)

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        emit.matmul(*self._sides(inputs), outputs[0], self.bound_epilogue(inputs))

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (a, b), (y,), epilogue = self._sides(inputs), outputs, self.bound_epilogue(inputs)
        if self.engine == "BLAS":
            product = emit.temporary(y.shape, y.dtype)
            emit.host(_blas_product, [a, b], [product])
            return apply_epilogue(emit, epilogue, product, y)
        a, b, y, epilogue = _as_one_matrix(a, b, y, epilogue)
        layer = f"product of {a} and {list(b.shape)}"
        choice = emit.tuning.choose(layer) if y.size > y.shape[-1] else Choice()
        before = self.bound_prologue(inputs)
        prologue = before and (self.prologue_side, before)
        gemm.matmul(emit, a, b, y, epilogue, prologue, choice, self.rectified)

    def takes_prologue(
        self, side: int, inputs: Sequence[TensorType], operands: Sequence[TensorType]
    ) -> bool:
        axes, last = (self.a_axes, self.b_axes)[side], inputs[side].ndim - 1
        shared = inputs[side].shape[:-2] != self.infer(inputs)[0].shape[:-2]
        fits = all(each.size in (1, each.shape[-1] if side == 0 else 1) for each in operands)
        return fits and not shared and axes[-1] == last and self.engine != "BLAS"

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        return [self.weight_side, *super().weight_inputs(inputs)[1:]]

    def may_overwrite(self, input_index: int, output_index: int) -> bool:
        return self.prologue is None and input_index >= self.own_inputs

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return 2 * outputs[0].size * self._shapes(inputs)[0][-1]


def _is_rectified(x: Value) -> bool:
    while x.producer and isinstance(x.producer.op, View | Permute | Pooling):
        x = x.producer.inputs[0]
    op = x.producer.op if x.producer else None
    return isinstance(op, Map) and op.formula == trace(lambda x: maximum(x, 0), [FLOAT32])


def matmul(graph: Graph, a: Value, b: Value, engine: str = "") -> Value:
    """`a @ b` for ranks of two and up. An operand that was just transposed is read in place."""
    rank, sources, axes = max(a.ndim, b.ndim), [], []
    for side in (a, b):
        order: Sequence[int] = range(side.ndim)
        if side.producer and isinstance(side.producer.op, Permute):
            order, side = side.producer.op.axes, side.producer.inputs[0]
        added = rank - side.ndim
        sources.append(reshape(graph, side, (1,) * added + side.shape))
        axes.append((*range(added), *(axis + added for axis in order)))
    common_dtype([a, b])
    product = Product(a_axes=axes[0], b_axes=axes[1], engine=engine, rectified=_is_rectified(a))
    return graph.apply(product, *sources)
