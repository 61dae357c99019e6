"""The remainder of a division."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import FLOATS, NUMBERS, TensorType, broadcast_shapes, common_dtype
from netgraph.ops.elementwise.arithmetic import checked_divisor
from netgraph.ops.exporting import ExportedAsIs
from netgraph.primitives import elementwise


@register("Mod")
class Mod(ExportedAsIs):
    """Y = the remainder of A / B, which has the sign of B, or with `fmod` that of A"""

    signature = "A, B -> Y"
    fmod: bool = False

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dtype = common_dtype(inputs, NUMBERS)
        return [TensorType(broadcast_shapes(*(each.shape for each in inputs)), dtype)]

    def _remainder(self, a: Any, b: Any) -> Any:
        rest = a % b
        if self.fmod or a.dtype.kind == "u":
            return rest
        rest = where((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)
        return where(rest == 0, where(b < 0, -abs(rest), abs(rest)), rest)

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [elementwise(graph, self._remainder, inputs[0], checked_divisor(graph, inputs[1]))]

    def reference(self, a: np.ndarray, b: np.ndarray) -> Any:
        return np.fmod(a, b) if self.fmod else np.mod(a, b)

    def gradient(self, back: Backward) -> None:
        # Y = A - n * B, where the whole number n = (A - Y) / B is locally constant.
        minus_n = back.add("Sub", [back.y[0], back.x[0]], [back.temporary("minus_n")])
        back.add("Div", [minus_n, back.x[1]], [minus_n])
        back.add("Mul", [minus_n, back.dy()], [minus_n])
        for at, term in enumerate((back.dy(), minus_n)):
            back.add("ExpandGradient", [term, back.x[at]], [back.dx(at)])

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if self.fmod or onnx.type_of(inputs[0]).dtype not in FLOATS:
            return super().to_onnx(onnx, inputs)
        rest, b = onnx.node("Mod", *inputs, fmod=1), inputs[1]
        signs = onnx.node("Mul", onnx.node("Sign", rest), onnx.node("Sign", b))
        opposed = onnx.node("Less", signs, onnx.constant(0, onnx.type_of(b).dtype))
        return [onnx.node("Where", opposed, onnx.node("Add", rest, b), rest)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        a, b = np.array([[-7], [7], [6]]), np.array([3, -3])
        yield Sample(a, b)
        yield Sample(a.astype(np.float32) + 0.5, b.astype(np.float32), fmod=True)
        yield Sample(a.astype(np.float32), np.array([3, -np.inf], np.float32), differentiable=())
        yield Sample(a[:0], b)
        yield Sample(a, b * 0, error="division by zero")
