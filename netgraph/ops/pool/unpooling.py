"""Ops that put the contents of windows back into an image."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.buffer import dense_strides
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    INT64,
    MAX_RANK,
    NUMBERS,
    Shape,
    TensorType,
    common_dtype,
    require,
    require_dtype,
    require_shape,
)
from netgraph.ir.window import Window, tap_slices
from netgraph.ops.exporting import ExportedAsIs
from netgraph.ops.range_check import in_range
from netgraph.ops.sample_tensors import floats
from netgraph.ops.shaping.gathering import add_back
from netgraph.ops.shaping.scattering import scatter
from netgraph.ops.shaping.slicing import cut
from netgraph.ops.small_inputs import int64, integer_list
from netgraph.primitives import broadcast, elementwise, iota, reshape


class _Unfolding(ExportedAsIs):
    strides: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()

    def _per_axis(self, name: str, count: int, least: int) -> Shape:
        values = getattr(self, name) or (least,) * count
        valid = len(values) == count and min(values, default=least) >= least
        require(valid, f"{name} must be {count} numbers of at least {least}")
        return values


@register("MaxUnpool")
class MaxUnpool(_Unfolding):
    """Y = zeros, with each of X at its position from MaxPoolIndices

    Y has the given `shape`, or else the smallest one that MaxPool's windows fit in.
    """

    kernel_shape: tuple[int, ...]
    signature = "X, indices, shape? -> Y"

    def _shape(self, x: Any, *given: Any) -> Sequence[int]:
        if given:
            return integer_list("the shape", given[0], MAX_RANK)
        rank = len(self.kernel_shape)
        require(x.ndim == rank + 2, f"X must have {rank} spatial axes")
        strides, pads = self._per_axis("strides", rank, 1), self._per_axis("pads", 2 * rank, 0)
        axes = zip(x.shape[2:], strides, self.kernel_shape, pads, pads[rank:], strict=False)
        return [*x.shape[:2], *((n - 1) * step + k - a - b for n, step, k, a, b in axes)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, indices, *given = inputs
        require_dtype("indices", indices, [INT64])
        require_shape("indices", indices, x.shape)
        return [TensorType(self._shape(x, *given), common_dtype([x]))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, indices, *given = inputs
        zeros = broadcast(graph, graph.constant(0, x.dtype), self._shape(x, *given))
        return [
            scatter(graph, zeros, zeros.ndim, in_range(graph, "index", indices, 0, zeros.size), x)
        ]

    def reference(self, x: Any, indices: Any, *given: Any) -> Any:
        y = np.zeros(self._shape(x, *given), x.dtype)
        y.put(indices, x)
        return y

    def gradient(self, back: Backward) -> None:
        flat = back.add("FlattenToVec", [back.dy()], [back.temporary("flat")])
        back.add("Gather", [flat, back.x[1]], [back.dx()])

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, indices = floats(rng, 1, 1, 2, 2), np.array([[[[5, 2], [8, 15]]]])
        yield Sample(x, indices, kernel_shape=[2, 2], strides=[2, 2])
        yield Sample(x[:0], indices[:0], int64(0, 1, 5, 5), kernel_shape=[2, 2])
        yield Sample(x, indices, kernel_shape=[2, 2], error="index 15 is out of range")


@register("Col2Im")
class Col2Im(_Unfolding):
    """Adds X[n, (c, tap), window] to the pixel of Y[n, c] that is this tap of this window

    Y has the spatial size `size`, and the windows have the size `block`.
    """

    dilations: tuple[int, ...] = ()
    signature = "X, size, block -> Y"

    def _window(self, size: Any, block: Any) -> tuple[Shape, Shape, Window]:
        """The image's size without and with its padding, and the windows."""
        size, kernel = (
            tuple(integer_list("a size", each, MAX_RANK // 2)) for each in (size, block)
        )
        rank = len(size)
        valid = len(kernel) == rank > 0 and min(*size, *kernel) > 0
        require(valid, "size and block must hold a positive number for each spatial axis")
        strides, dilations = (self._per_axis(name, rank, 1) for name in ("strides", "dilations"))
        pads = self._per_axis("pads", 2 * rank, 0)
        padded = tuple(map(sum, zip(size, pads, pads[rank:], strict=False)))
        axes = zip(padded, kernel, strides, dilations, strict=True)
        output = tuple((n - (k - 1) * d - 1) // step + 1 for n, k, step, d in axes)
        require(min(output) > 0, "the block is larger than the padded image")
        return size, padded, Window(kernel, strides, dilations, pads[:rank], output)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, (size, _, window) = inputs[0], self._window(*inputs[1:])
        count = math.prod(window.output)
        fits = x.ndim == 3 and x.shape[1] % window.taps == 0 and x.shape[2] == count
        require(fits, f"X must have shape [batch, channels * {window.taps}, {count}]")
        shape = (x.shape[0], x.shape[1] // window.taps, *size)
        return [TensorType(shape, common_dtype([x], NUMBERS))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (size, padded, window), planes = self._window(*inputs[1:]), self.infer(inputs)[0].shape[:2]
        counts, steps = window.kernel + window.output, window.dilations + window.strides
        pixels = graph.constant(0, INT64)
        for at, pitch in enumerate(dense_strides(padded) * 2):
            more = (
                iota(graph, counts[at], len(counts) - 1 - at),
                graph.constant(steps[at] * pitch, INT64),
            )
            pixels = elementwise(graph, lambda so_far, at, step: so_far + at * step, pixels, *more)
        y = add_back(
            graph, reshape(graph, inputs[0], planes + counts), pixels, 2, math.prod(padded)
        )
        inside = [slice(start, start + n) for start, n in zip(window.before, size, strict=True)]
        return [cut(graph, reshape(graph, y, planes + padded), [slice(None), slice(None), *inside])]

    def reference(self, x: Any, *sizes: Any) -> Any:
        size, _, window = self._window(*sizes)
        planes = len(x), x.shape[1] // window.taps
        columns = x.reshape(math.prod(planes), *window.kernel, *window.output)
        y = np.zeros((len(columns), *size), x.dtype)
        for tap, windows, pixels in tap_slices(size, window):
            y[pixels] += columns[:, *tap][windows]
        return y.reshape(*planes, *size)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, sizes = floats(rng, 2, 12, 9), (int64(5, 6), int64(3, 2))
        yield Sample(x, *sizes, strides=[2, 2], dilations=[1, 2], pads=[1, 0, 1, 1])
        yield Sample(floats(rng, 0, 6, 15), *sizes)
        yield Sample(x, *sizes, error=r"channels \* 6, 15")
