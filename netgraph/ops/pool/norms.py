"""Pooling by a norm."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.export import Exporter
from netgraph.ir.expr import where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import argument_fields, register
from netgraph.ir.types import require
from netgraph.ops.elementwise.arithmetic import power
from netgraph.ops.elementwise.unary import sign
from netgraph.ops.pool.layers import AveragePool, AveragePoolGradient
from netgraph.ops.sample_tensors import floats
from netgraph.primitives import elementwise


class _SumPool(AveragePool):
    averages = False


class _SumPoolGradient(AveragePoolGradient):
    averages = False


class _Norm(Operator):
    p: float = 2.0

    def _summing(self, cls: type[Operator]) -> Any:
        """An op with the same windows."""
        require(0 < self.p < math.inf, f"p must be positive, not {self.p}")
        return cls(**{name: getattr(self, name) for name in argument_fields(cls)})


@register("LpPool")
class LpPool(_Norm, AveragePool):
    """Y = (the sum of |X|^p in each window)^(1 / p). Sizes are given as for MaxPool."""

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        pool = self._summing(_SumPool)
        sums = graph.apply(pool, elementwise(graph, lambda x: power(abs(x), self.p), *inputs))
        return [elementwise(graph, lambda total: power(total, 1 / self.p), sums)]

    def reference(self, x: np.ndarray) -> np.ndarray:
        return self._summing(_SumPool).reference(abs(x) ** self.p) ** (1 / self.p)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if not float(self.p).is_integer():
            raise NetError("it has no ONNX mapping unless p is whole")
        x = onnx.type_of(inputs[0])
        attributes = self.onnx_attributes(self.parts(x)[1], self.window_of(x))
        first = self.onnx_channels_first(onnx, inputs[0], x.ndim)
        y = onnx.node("LpPool", first, p=int(self.p), **attributes)
        return [self.onnx_channels_first(onnx, y, x.ndim, back=True)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 2, 3, 6, 5)
        yield Sample(x, kernel=3, stride=2, pad=1, p=3.0)
        yield Sample(x[:0], kernel=2)
        yield Sample(x, kernel=2, p=0.0, error="p must be positive")


@register("LpPoolGradient")
class LpPoolGradient(_Norm, AveragePoolGradient):
    """dX = sign(X) * |X|^(p - 1) * the sum of dY / Y^(p - 1) over the windows that hold it"""

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (x, y, dy), pool, less = inputs, self._summing(_SumPoolGradient), self.p - 1
        shares = elementwise(graph, lambda y, dy: where(y == 0, 0, dy / power(y, less)), y, dy)
        sums = graph.apply(pool, x, y, shares)
        return [elementwise(graph, lambda x, total: sign(x) * power(abs(x), less) * total, x, sums)]

    def reference(self, x: np.ndarray, y: np.ndarray, dy: np.ndarray) -> np.ndarray:
        shares = np.where(y == 0, 0, dy / y ** (self.p - 1))
        sums = self._summing(_SumPoolGradient).reference(x, y, shares)
        return np.sign(x) * abs(x) ** (self.p - 1) * sums

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, (y, dy) = floats(rng, 2, 3, 4, 4), floats(rng, 2, 2, 3, 2, 2, within=(1, 2))
        yield Sample(x, y, dy, kernel=3, stride=2, pad=1, p=3.0)
        yield Sample(x[:0], y[:0], dy[:0], kernel=3)
