"""Scaling a gradient down to a norm."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir import expr
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Effect, Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    TensorType,
    common_dtype,
    require_scalar,
)
from netgraph.ops.sample_tensors import floats
from netgraph.primitives import elementwise, reshape


class _RunningProduct(Operator):
    """The product of the input over this op's runs."""

    effects = Effect.STATE

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        product, runs = (emit.state(name, (), inputs[0].dtype) for name in ("product", "runs"))
        emit.map(
            lambda x, before, n: (expr.where(n > 0, before * x, x), n + 1),
            [inputs[0], product, runs],
            [product, runs],
        )
        emit.copy(product, outputs[0])


@register("ClipTensorByScaling")
class ClipTensorByScaling(Operator):
    """Y = X * limit / norm if norm > limit, else X. The limit is `threshold * factor`.

    As in Caffe2, each run's limit is the next run's threshold, unless `compound` is 0.
    """

    threshold: float
    compound: bool = True
    signature = "X, norm, factor? -> Y"
    in_place = [(0, 0)]

    def __post_init__(self) -> None:
        if not self.threshold > 0:
            raise NetError(f"threshold must be above 0, not {self.threshold}")

    def _ratio(self, norm: Any, factor: Any = 1) -> Any:
        limit = self.threshold * factor
        return expr.where(norm > limit, limit / expr.maximum(norm, limit), 1)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        for role, scalar in zip(("norm", "factor"), inputs[1:], strict=False):
            require_scalar(role, scalar)
        return [inputs[0].like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        norm, *factors = (reshape(graph, each, ()) for each in inputs[1:])
        if self.compound:
            factors = [graph.apply(_RunningProduct(), each) for each in factors]
        ratio = elementwise(graph, self._ratio, norm, *factors)
        return [elementwise(graph, lambda x, ratio: x * ratio, inputs[0], ratio)]

    def reference(self, x: Any, norm: Any, factor: Any = 1) -> Any:
        limit = self.threshold * np.asarray(factor).item()
        return x * (limit / norm.reshape(())) if norm.item() > limit else x

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, small = floats(rng, 3, 7), np.array([0.25], np.float32)
        yield Sample(x[:0], small, threshold=1.0)
        yield Sample(x, small, threshold=1.0)
        yield Sample(x, 4 * small, small, threshold=1.5)
        yield Sample(x, x, threshold=1.0, error="norm must hold one value")
        yield Sample(x, small, threshold=0.0, error="above 0")
