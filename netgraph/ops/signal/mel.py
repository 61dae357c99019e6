"""Filters for a mel spectrogram."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, maximum, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import FLOAT32, TensorType, require
from netgraph.ops.small_inputs import int64, one_integer, one_number
from netgraph.primitives import elementwise, iota


@register("MelWeightMatrix")
class MelWeightMatrix(Operator):
    """Y[dft_length // 2 + 1, bands] = ONNX's triangular filters from `low` to `high` hertz"""

    signature = "bands, dft_length, sample_rate, low, high -> Y"

    def _corners(self, inputs: Sequence[Any]) -> np.ndarray:
        """The bin where each triangle starts. The next two are its peak and its end."""
        bands, length, rate = map(one_integer, ("bands", "dft_length", "sample_rate"), inputs)
        low, high = map(one_number, ("low", "high"), inputs[3:])
        require(
            0 <= low <= high <= rate / 2 and rate, "it needs 0 <= low <= high <= sample_rate / 2"
        )
        # Even steps in mel are even ratios in 700 + hertz.
        ratios = np.geomspace(700 + low, 700 + high, bands + 2, endpoint=False)
        return (length + 1) * (ratios - 700) // rate

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        bands, length = map(one_integer, ("bands", "dft_length"), inputs)
        require(min(bands, length) >= 0, "bands and dft_length cannot be negative")
        return [TensorType((length // 2 + 1, bands), FLOAT32)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def weight(at: Any, start: Any, peak: Any, end: Any) -> Any:
            at = cast(at, FLOAT32)
            slope = where(at < peak, (at - start) / (peak - start), (end - at) / (end - peak))
            return where(at == peak, 1, maximum(slope, 0))

        corners, (bins, bands) = self._corners(inputs), self.infer(inputs)[0].shape
        sides = (graph.constant(corners[at : at + bands], FLOAT32) for at in range(3))
        return [elementwise(graph, weight, iota(graph, bins, 1), *sides)]

    def reference(self, *inputs: Any) -> Any:
        bands, length, rate, low, high = (each.item() for each in inputs)
        first, last = (2595 * math.log10(1 + hertz / 700) for hertz in (low, high))
        mels = first + np.arange(bands + 2) * (last - first) / (bands + 2)
        corners = np.floor(700 * (10 ** (mels / 2595) - 1) * (length + 1) / rate)
        y = np.zeros((length // 2 + 1, bands), FLOAT32)
        for band in range(bands):
            y[:, band] = np.interp(
                range(len(y)), corners[band : band + 3] + [-1e-9, 0, 1e-9], [0, 1, 0]
            )
        return y

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("MelWeightMatrix", *inputs)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        edges = np.array([20, 3900], np.float32)
        yield Sample(*int64(6, 64, 8000), *edges)
        yield Sample(*int64(6, 64, 4000), *edges, error="sample_rate / 2")
