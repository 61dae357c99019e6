"""Ops whose output equals their input. The planner copies only where it has to."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward, GradientSlice
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import TensorType
from netgraph.ops.sample_tensors import floats, integers


@register("Copy", "CopyCPUToGPU", "CopyGPUToCPU", "CopyFromCPUInput", "EnsureCPUOutput")
class Copy(Operator):
    """Y = X. Blobs move between devices on demand, so the device copies are plain ones."""

    in_place = [(0, 0)]
    reads_encoded = True

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType(*inputs[0].key)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return inputs[:1]

    def reference(self, x: Any, *unused: Any) -> Any:
        return x

    def gradient(self, back: Backward) -> None:
        if isinstance(back.output_gradients[0], GradientSlice) or back.x[0] == back.y[0]:
            back.set_dx(0, back.output_gradients[0])
        else:
            back.add("Copy", [back.dy()], [back.dx()])

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Identity", inputs[0])]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 3))
        yield Sample(integers(rng, 0))


@register("CopyOnDeviceLike")
class CopyOnDeviceLike(Copy):
    """Y = X"""

    signature = "X, like -> Y"

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 3), floats(rng, 1))
        yield Sample(floats(rng, 0), floats(rng, 1))


@register("Alias")
class Alias(Copy):
    """Y is another name for X: an in-place write to one, later in the net, shows in the other"""

    shares_storage = True


@register("StopGradient")
class StopGradient(Copy):
    """Y = X, and no gradient flows back"""

    def gradient(self, back: Backward) -> None:
        pass


@register("EnsureDense")
class EnsureDense(Copy):
    """Y = X, and the gradient that flows back is dense"""

    reads_encoded = False

    def gradient(self, back: Backward) -> None:
        back.set_dx(0, back.dy())
