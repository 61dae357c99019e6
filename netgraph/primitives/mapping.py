"""Primitives that apply a scalar function: at each element, or folded over axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter, Reduction
from netgraph.ir.folding import fits, fold_formula
from netgraph.ir.formula import Formula, ScalarFunction, trace
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Relayout
from netgraph.ir.primitive import Primitive
from netgraph.ir.sizes import estimate
from netgraph.ir.types import INT64, Shape, TensorType, broadcast_shapes
from netgraph.primitives.moving import reshape


def _joint_shape(inputs: Sequence[TensorType]) -> Shape:
    return broadcast_shapes(*(each.shape for each in inputs))


class Map(Primitive):
    """`formula` at each element of inputs of one rank, which broadcast."""

    formula: Formula
    flush_denormals: bool = False

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        shape = _joint_shape(inputs)
        return [TensorType(shape, dtype) for dtype in self.formula.output_dtypes]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        return inputs if self.formula.is_identity else None

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        emit.map(self.formula, inputs, outputs, self.flush_denormals)

    def work_out(self, inputs: Sequence[np.ndarray], outputs: Sequence[TensorType]) -> Any:
        return fold_formula(self.formula, inputs)

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        largest = max(estimate(each.size) for each in inputs)
        return [at for at, each in enumerate(inputs) if estimate(each.size) < largest]

    def may_overwrite(self, input_index: int, output_index: int) -> bool:
        return True

    def takes_pitched(self, inputs: Sequence[TensorType]) -> bool:
        return True

    def in_layout(self, axes: Shape, inputs: Sequence[TensorType]) -> Relayout:
        return Relayout(self, range(len(inputs)), range(len(self.formula.results)))


class Reduce(Primitive):
    """`formula` of inputs of one rank, folded over `axes`, which are kept with extent 1."""

    kind: Reduction
    formula: Formula
    axes: Shape

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        shape = [1 if axis in self.axes else n for axis, n in enumerate(_joint_shape(inputs))]
        return [TensorType(shape, self.formula.output_dtypes[0])]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        emit.reduce(self.kind, self.formula, inputs, outputs[0])

    def work_out(self, inputs: Sequence[np.ndarray], outputs: Sequence[TensorType]) -> Any:
        terms = fold_formula(self.formula, inputs)
        if terms is None or not terms.size or outputs[0].dtype != INT64:
            return None
        total = getattr(terms, self.kind)(self.axes, keepdims=True)
        return total if all(fits(each, INT64) for each in np.ravel(total)) else None

    def takes_pitched(self, inputs: Sequence[TensorType]) -> bool:
        return True

    def in_layout(self, axes: Shape, inputs: Sequence[TensorType]) -> Relayout:
        moved = tuple(sorted(axes.index(axis) for axis in self.axes))
        return Relayout(
            Reduce(kind=self.kind, formula=self.formula, axes=moved), range(len(inputs))
        )


def _aligned(
    graph: Graph, function: ScalarFunction, inputs: Sequence[Value]
) -> tuple[Formula, list[Value]]:
    rank = max(each.ndim for each in inputs)
    padded = [
        each if each.ndim == rank else reshape(graph, each, (1,) * (rank - each.ndim) + each.shape)
        for each in inputs
    ]
    return trace(function, [each.dtype for each in inputs]), padded


def elementwise(
    graph: Graph, function: ScalarFunction, *inputs: Value, flush_denormals: bool = False
) -> Any:
    """`function(*inputs)` with NumPy's broadcasting: a Value, or a list if it returns several."""
    formula, padded = _aligned(graph, function, inputs)
    outputs = graph.add(Map(formula=formula, flush_denormals=flush_denormals), *padded)
    return outputs[0] if len(outputs) == 1 else outputs


def reduce(
    graph: Graph,
    kind: Reduction,
    axes: Sequence[int],
    *inputs: Value,
    of: ScalarFunction = lambda x: x,
) -> Value:
    """Fold `of(*inputs)` over `axes`, which must not be negative and stay with extent 1."""
    formula, padded = _aligned(graph, of, inputs)
    return graph.apply(Reduce(kind=kind, formula=formula, axes=tuple(sorted(axes))), *padded)
