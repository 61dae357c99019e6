"""Ops that are one formula."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.ir.formula import trace
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator
from netgraph.ir.types import FLOATS, Shape, TensorType, broadcast_shapes, common_dtype
from netgraph.primitives import elementwise, reshape


class Elementwise(Operator):
    """The base of ops that are one scalar expression of inputs that share a dtype and broadcast."""

    dtypes: ClassVar[Sequence[np.dtype]] = FLOATS

    def formula(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def aligned_shapes(self, inputs: Sequence[TensorType]) -> Sequence[Shape]:
        """The shapes that the inputs broadcast as. Validate them here."""
        return [each.shape for each in inputs]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dtype = common_dtype(inputs, self.dtypes)
        shape = broadcast_shapes(*self.aligned_shapes(inputs))
        return [
            TensorType(shape, each)
            for each in trace(self.formula, [dtype] * len(inputs)).output_dtypes
        ]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        shapes = self.aligned_shapes(inputs)
        aligned = [
            x if x.shape == shape else reshape(graph, x, shape)
            for x, shape in zip(inputs, shapes, strict=True)
        ]
        outputs = elementwise(graph, self.formula, *aligned)
        return outputs if isinstance(outputs, list) else [outputs]
