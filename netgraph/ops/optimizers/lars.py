"""Layer-wise adaptive rate scaling."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir import expr
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import TensorType, common_dtype, require_scalar, require_shape
from netgraph.primitives import elementwise, reduce, reshape


@register("Lars")
class Lars(Operator):
    """The factor for a parameter's rate: trust / (norm(dX) / norm(X) + weight_decay + offset).

    It is 1 where X is all zeros, and is kept from `lr_min` to `lr_max`.
    """

    offset: float = 0.5
    lr_min: float = 0.02
    signature = "X, dX, weight_decay, trust, lr_max -> factor"

    def _factor(self, x2: Any, dx2: Any, decay: Any, trust: Any, most: Any) -> Any:
        """From the sums of squares."""
        ratio = expr.sqrt(dx2 / expr.where(x2 == 0, 1, x2))
        factor = expr.where(x2 == 0, 1, trust / (ratio + decay + self.offset))
        return expr.maximum(expr.minimum(factor, most), self.lr_min)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, dx, *scalars = inputs
        require_shape("dX", dx, x.shape)
        for role, scalar in zip(("weight_decay", "trust", "lr_max"), scalars, strict=True):
            require_scalar(role, scalar)
        return [TensorType([1], common_dtype([x, dx]))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def formula(*values: Any) -> Any:
            return self._factor(*(expr.cast(each, inputs[0].dtype) for each in values))

        flat = [reshape(graph, each, [each.size]) for each in inputs]
        squares = [reduce(graph, "sum", [0], each, of=lambda x: x * x) for each in flat[:2]]
        return [elementwise(graph, formula, *squares, *flat[2:])]

    def reference(self, *inputs: Any) -> Any:
        (x, dx), (decay, trust, most) = inputs[:2], (each.item() for each in inputs[2:])
        norm = np.linalg.norm(x)
        factor = trust / (np.linalg.norm(dx) / norm + decay + self.offset) if norm else 1
        return np.maximum(np.minimum([factor], most), self.lr_min).astype(x.dtype)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, dx = rng.standard_normal((2, 3, 4), np.float32)
        scalars = np.array([[0.1], [2], [9]], "f4")
        yield Sample(x, dx, *scalars, offset=0.3)
        yield Sample(x[:0], dx[:0], *scalars)
        yield Sample(x, dx[1:], *scalars, error="dX must have shape")
