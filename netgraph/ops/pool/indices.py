"""Where MaxPool found its maxima."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.expr import where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INT64, Shape, TensorType
from netgraph.ir.window import tap_slices
from netgraph.ops.pool.layers import MaxPool


@register("MaxPoolIndices")
class MaxPoolIndices(MaxPool):
    """Y = the position in the flattened X of the first maximum in each of MaxPool's windows

    With `storage_order` 1, the spatial axes are flattened first axis fastest.
    """

    storage_order: bool = False
    order: Literal["NCHW"] = "NCHW"

    def _positions(self, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        """Where each image starts, and each pixel within one. Their sum has X's shape."""
        size = shape[2:]
        starts = np.arange(math.prod(shape[:2])).reshape(shape[:2] + (1,) * len(size))
        pixels = np.arange(math.prod(size)).reshape(size, order="F" if self.storage_order else "C")
        return starts * pixels.size, pixels[None, None]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [self.output_type(inputs[0]).like(dtype=INT64)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Any:
        return None

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        def better(x: Any, start: Any, pixel: Any, best: Any, index: Any) -> Any:
            wins = (index < 0) | (x > best) | ((x != x) & (best == best))
            return where(wins, x, best), where(wins, start + pixel, index)

        (x,), (y,), last = inputs, outputs, self.channels_last(inputs[0].ndim)
        positions = (emit.constant(each).broadcast_to(x.shape) for each in self._positions(x.shape))
        sources = [each.transpose(*last) for each in (x, *positions)]
        found = [each.transpose(*last) for each in (emit.temporary(y.shape, x.dtype), y)]
        emit.fill(found[0], 0)
        emit.fill(y, -1)
        for _, windows, taken in tap_slices(x.shape[2:], self.window_of(x)):
            so_far = [each[windows] for each in found]
            emit.map(better, [*(each[taken] for each in sources), *so_far], so_far)

    def reference(self, x: np.ndarray) -> np.ndarray:
        arrays = (x, np.add(*self._positions(x.shape)), super().reference(x))
        values, positions, maxima = map(self.array_to_last, arrays)
        y = np.zeros(maxima.shape, INT64)
        for _, windows, taken in list(tap_slices(x.shape[2:], self.window_of(x)))[::-1]:
            is_maximum = (values[taken] == maxima[windows]) | np.isnan(values[taken])
            y[windows] = np.where(is_maximum, positions[taken], y[windows])
        return self.array_from_last(y)

    def gradient(self, back: Backward) -> None:
        """Positions have none."""

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x = onnx.type_of(inputs[0])
        attributes = self.onnx_attributes(x.shape[2:], self.window_of(x))
        order = self.storage_order
        return onnx.nodes("MaxPool", *inputs, outputs=2, storage_order=order, **attributes)[1:]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.integers(0, 9, (2, 2, 5, 4)).astype(np.float32)
        yield Sample(x, kernel=3, stride=2, pad=1)
        yield Sample(x, kernel=2, storage_order=1)
        yield Sample(x[:0], kernel=2)
        yield Sample(x, kernel=6, error="larger than")
