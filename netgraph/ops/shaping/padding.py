"""Adding a border to any axes."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import maximum, minimum
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INT64, Shape, TensorType, require
from netgraph.ops.exporting import ExportedAsIs, unless_empty
from netgraph.ops.shaping.gathering import take
from netgraph.ops.shaping.slicing import Surround, cut
from netgraph.ops.shaping.tracing import send_back
from netgraph.ops.small_inputs import int64, optional_integers, ordered_axes
from netgraph.primitives import elementwise, iota, reshape


def _pad_widths(shape: Shape, pads: list[int], axes: list[int]) -> tuple[list[int], list[int]]:
    axes = ordered_axes(axes or range(len(shape)), len(shape))
    require(len(pads) == 2 * len(axes), f"pads must hold two numbers for each of {len(axes)} axes")
    before, after = [0] * len(shape), [0] * len(shape)
    for axis, low, high in zip(axes, pads, pads[len(axes) :], strict=False):
        require(low + shape[axis] + high >= 0, f"pads {pads} cut off too much")
        before[axis], after[axis] = low, high
    return before, after


@register("Pad")
class Pad(ExportedAsIs):
    """Y = X with a border on `axes`, by default all of them

    `pads` lists the widths before each axis, then those after. A negative one cuts. The border
    holds `value`, by default 0, or else follows `mode` as in `numpy.pad`.
    """

    signature = "X, pads, value, axes -> Y"
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant"

    def _widths(self, inputs: Sequence[TensorType]) -> tuple[list[int], list[int]]:
        return _pad_widths(
            inputs[0].shape,
            optional_integers("pads", inputs[1]),
            optional_integers("axes", inputs[3]),
        )

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, value, (before, after) = inputs[0], inputs[2], self._widths(inputs)
        require(
            value.size == 0 or (value.size == 1 and value.dtype == x.dtype),
            f"value must be one {x.dtype}",
        )
        sides = list(zip(before, x.shape, after, strict=True))
        if self.mode != "constant":
            require(
                all(
                    min(low, 0) + n + min(high, 0) > 0 or max(low, high) <= 0
                    for low, n, high in sides
                ),
                f"an empty axis cannot be padded in mode {self.mode}",
            )
        return [x.like(map(sum, sides))]

    def _sources(self, graph: Graph, extent: int, low: int, high: int) -> Value:
        """Where each position of a padded axis comes from, in the modes that copy."""

        def source(position: Any, added: Any, first: Any, kept: Any) -> Any:
            at = position - added
            if self.mode == "edge":
                return first + minimum(maximum(at, 0), kept - 1)
            if self.mode == "wrap":
                return first + (at % kept + kept) % kept
            period = maximum(2 * kept - 2, 1)
            return first + minimum(abs(at) % period, period - abs(at) % period)

        sizes = max(low, 0), max(-low, 0), extent + min(low, 0) + min(high, 0)
        positions = iota(graph, low + extent + high)
        return elementwise(graph, source, positions, *(graph.constant(n, INT64) for n in sizes))

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, value, (before, after) = inputs[0], inputs[2], self._widths(inputs)
        if self.mode == "constant":
            filler = reshape(graph, value, ()) if value.size else graph.constant(0, x.dtype)
            lows, highs = (tuple(max(n, 0) for n in side) for side in (before, after))
            x = graph.apply(Surround(before=lows, after=highs), x, filler)
            sides = zip(before, x.shape, after, strict=True)
            return [cut(graph, x, [slice(-min(a, 0), n + min(b, 0)) for a, n, b in sides])]
        for axis, (low, high) in enumerate(zip(before, after, strict=True)):
            if low or high:
                x = take(graph, x, self._sources(graph, x.shape[axis], low, high), axis)
        return [x]

    def reference(self, x: Any, pads: Any, value: Any, axes: Any) -> Any:
        named = axes.ravel().tolist() or range(x.ndim)
        widths = np.zeros((x.ndim, 2), int)
        widths[list(named)] = pads.reshape(2, -1).T
        added, removed = np.maximum(widths, 0), np.maximum(-widths, 0)

        def trimmed(x: np.ndarray) -> np.ndarray:
            return x[tuple(slice(a, n - b) for (a, b), n in zip(removed, x.shape, strict=True))]

        if not x.ndim:
            return x
        if self.mode == "constant":
            return trimmed(np.pad(x, added, constant_values=value.item() if value.size else 0))
        return np.pad(trimmed(x), added, self.mode)

    def gradient(self, back: Backward) -> None:
        zero = back.add("ConstantFill", [], [back.temporary("zero")], value=0)
        send_back(back, [back.x[1], zero, back.x[3]])

    def exported_inputs(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [*inputs[:2], *unless_empty(onnx, inputs[2:])]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, none = rng.random((3, 4), np.float32), np.zeros(0, np.float32)
        yield Sample(x, int64(1, -1, 0, 2), np.array(7, np.float32), int64())
        for mode in ("reflect", "edge", "wrap"):
            yield Sample(x, int64(2, 1), none, int64(-1), mode=mode)
        yield Sample(x[:0], int64(1, 0, 1, 0), none, int64())
        yield Sample(x[:0], int64(1, 0, 1, 0), none, int64(), mode="edge", error="empty axis")
