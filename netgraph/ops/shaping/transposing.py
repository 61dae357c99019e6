"""Ops that reorder axes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import Shape, TensorType, inverse_permutation, require
from netgraph.ops.sample_tensors import floats, integers
from netgraph.primitives import Permute, transpose


class _Transposing(Operator):
    def order_for(self, rank: int) -> Shape:
        raise NotImplementedError

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return Permute(axes=self.order_for(inputs[0].ndim)).infer(inputs)

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [transpose(graph, inputs[0], self.order_for(inputs[0].ndim))]

    def reference(self, x: Any) -> Any:
        return x.transpose(self.order_for(x.ndim))

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Transpose", *inputs, perm=self.order_for(onnx.type_of(inputs[0]).ndim))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 6, 3, 7))
        yield Sample(integers(rng, 0, 3, 2))


@register("Transpose")
class Transpose(_Transposing):
    """Axis i of Y is axis `axes[i]` of X. By default the axes are reversed."""

    axes: tuple[int, ...] = ()

    def order_for(self, rank: int) -> Shape:
        return self.axes or tuple(reversed(range(rank)))

    def gradient(self, back: Backward) -> None:
        back.add("Transpose", [back.dy()], [back.dx()], axes=inverse_permutation(self.axes) or None)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield from super().samples(rng)
        yield Sample(floats(rng, 2, 3, 9), axes=[1, 2, 0])
        yield Sample(floats(rng, 2, 3), axes=[0, 0], error="not an order")


@register("NCHW2NHWC")
class NCHW2NHWC(_Transposing):
    """Y = X with its second axis moved last"""

    def order_for(self, rank: int) -> Shape:
        require(rank >= 3, "X must have at least three axes")
        return 0, *range(2, rank), 1

    def gradient(self, back: Backward) -> None:
        back.add("NHWC2NCHW", [back.dy()], [back.dx()])


@register("NHWC2NCHW")
class NHWC2NCHW(_Transposing):
    """Y = X with its last axis moved second"""

    def order_for(self, rank: int) -> Shape:
        return inverse_permutation(NCHW2NHWC().order_for(rank))

    def gradient(self, back: Backward) -> None:
        back.add("NCHW2NHWC", [back.dy()], [back.dx()])
