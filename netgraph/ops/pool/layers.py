"""MaxPool, AveragePool and their gradients, as nets name them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, maximum, minimum, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INT64, Shape, TensorType, common_dtype, require, require_shape
from netgraph.ir.window import Window, tap_slices
from netgraph.ops.windows import SAME, SAME_LOWER, Windowed
from netgraph.primitives import elementwise, iota, reduce, reshape
from netgraph.primitives.pooling import Pooling, PoolingGradient


def _names(name: str, suffix: str = "") -> list[str]:
    return [f"{name}{rank}{suffix}" for rank in ("", "1D", "2D", "3D")]


class _Pool(Windowed):
    global_pooling: bool = False
    count_include_pad: bool = False
    ceil_mode: bool = False
    is_max: ClassVar[bool] = False
    averages: ClassVar[bool] = False
    """With neither, a window gives its sum."""

    @property
    def _rounds_up(self) -> bool:
        """Automatic padding settles the output's size by itself."""
        return self.ceil_mode and self.legacy_pad not in (SAME, SAME_LOWER)

    def window_of(self, x: Any) -> Window:
        size = self.parts(x)[1]
        if self.global_pooling:
            require(all(size), "X has an empty spatial axis")
            ones = (1,) * len(size)
            return Window(size, ones, ones, (0,) * len(size), ones)
        window = self.window(size, self.per_axis("kernel", (0,) * len(size)), self.ceil_mode)
        require(all(map(_always_meets_x, size, *window)), "a window holds nothing but padding")
        return window

    def output_type(self, x: TensorType) -> TensorType:
        batch, _, channels = self.parts(x)
        return TensorType(
            self.image_shape(batch, self.window_of(x).output, channels), common_dtype([x])
        )

    def _counted_pads(self, size: Shape, window: Window) -> Shape | None:
        """The padding that counts in a mean, before and then after. None if every tap counts."""
        none = (0,) * 2 * len(size)
        if window.stays_inside(size):
            return None
        if not self.count_include_pad:
            return none
        # What rounding up adds to the declared padding never counts.
        return self.per_axis("pad", none) if self._rounds_up else None

    def averaged(self, graph: Graph, sums: Value, size: Shape, window: Window) -> Value:
        """Each window's sum, channels last, over the number of its taps that count."""
        if not self.averages:
            return sums
        if (pads := self._counted_pads(size, window)) is None:
            shares = graph.constant(1 / window.taps, sums.dtype)
        else:
            counts, rank = graph.constant(1, INT64), len(size)
            for axis, (kernel, stride, dilation, before, outputs) in enumerate(
                zip(*window, strict=True)
            ):
                low, extent = pads[axis], pads[axis] + size[axis] + pads[rank + axis]
                numbers = extent, kernel, stride, dilation, before - low
                places = iota(graph, outputs, rank - axis)
                constants = (graph.constant(n, INT64) for n in numbers)
                counts = elementwise(graph, _times_taps_inside, counts, places, *constants)
            shares = elementwise(graph, lambda count: 1 / cast(count, sums.dtype), counts)
        return elementwise(graph, lambda s, share: s * share, sums, shares)

    def reference_means(self, sums: np.ndarray, size: Shape, window: Window) -> np.ndarray:
        if not self.averages:
            return sums
        if self.global_pooling or (self.count_include_pad and not self._rounds_up):
            return sums / window.taps
        counted = np.zeros((1, *window.output, 1), sums.dtype)
        if self.count_include_pad:
            size = tuple(
                size + np.reshape(self.per_axis("pad", (0,) * 2 * len(size)), (2, -1)).sum(0)
            )
            window = window._replace(before=(0,) * len(size))
        for _, outputs, _ in tap_slices(size, window):
            counted[outputs] += 1
        return sums / counted


def _always_meets_x(
    extent: int, kernel: int, stride: int, dilation: int, before: int, outputs: int
) -> bool:
    """Whether each window on an axis has a tap that is not padding."""
    if before > (kernel - 1) * dilation or (outputs - 1) * stride - before >= extent:
        return False
    # Only an axis that is shorter than the dilation can lie between two taps.
    return extent >= dilation or all(
        (at * stride - before) % dilation < extent for at in range(min(outputs, dilation))
    )


def _times_taps_inside(
    count: Any, output: Any, extent: Any, kernel: Any, stride: Any, dilation: Any, before: Any
) -> Any:
    origin = output * stride - before
    first = (maximum(-origin, 0) + dilation - 1) / dilation
    return count * (minimum((extent - origin + dilation - 1) / dilation, kernel) - first)


class _Forward(_Pool):
    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [self.output_type(inputs[0])]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        window, x = self.window_of(inputs[0]), self.to_last(graph, inputs[0])
        size, fold = x.shape[1:-1], "max" if self.is_max else "sum"
        if window.kernel == size and window.stays_inside(size):
            y = reduce(graph, fold, range(1, x.ndim - 1), x)  # type: ignore[arg-type]
        else:
            y = graph.apply(Pooling(fold=fold, window=window), x)  # type: ignore[arg-type]
        return [self.from_last(graph, self.averaged(graph, y, size, window))]

    def reference(self, x: np.ndarray) -> np.ndarray:
        window, x = self.window_of(x), self.array_to_last(x)
        y = np.full((len(x), *window.output, x.shape[-1]), -math.inf if self.is_max else 0, x.dtype)
        for _, outputs, inputs in tap_slices(x.shape[1:-1], window):
            y[outputs] = (np.maximum if self.is_max else np.add)(y[outputs], x[inputs])
        return self.array_from_last(self.reference_means(y, x.shape[1:-1], window))

    def gradient(self, back: Backward) -> None:
        back.add(
            f"{self.op_type}Gradient", [back.x[0], back.y[0], back.dy()], [back.dx()], inherit=True
        )

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x, name = onnx.type_of(inputs[0]), "MaxPool" if self.is_max else "AveragePool"
        attributes = (
            {} if self.global_pooling else self.onnx_attributes(self.parts(x)[1], self.window_of(x))
        )
        if attributes and self._rounds_up:
            attributes |= {
                "ceil_mode": 1,
                "pads": list(self.per_axis("pad", (0,) * 2 * (x.ndim - 2))),
            }
        if attributes and not self.is_max:
            attributes["count_include_pad"] = int(self.count_include_pad)
        y = onnx.node(
            name if attributes else f"Global{name}",
            self.onnx_channels_first(onnx, inputs[0], x.ndim),
            **attributes,
        )
        return [self.onnx_channels_first(onnx, y, x.ndim, back=True)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.permutation(2 * 3 * 6 * 8).reshape(2, 3, 6, 8).astype(np.float32) / 16
        yield Sample(x, kernel=2, stride=2)
        yield Sample(x[:1], kernel=3, pad=1, order="NHWC")
        yield Sample(x[:1], kernel=3, stride=2, legacy_pad=3)
        yield Sample(x[0], kernels=[3], pads=[1, 1], count_include_pad=1)
        yield Sample(x[0], kernel=3, stride=3, legacy_pad=4, ceil_mode=1, count_include_pad=1)
        yield Sample(x[:1], global_pooling=1)
        yield Sample(x[:0], kernel=2)
        yield Sample(x, kernel=7, error="larger than")
        yield Sample(x, kernel=2, pad=2, error="nothing but padding")


@register(*_names("MaxPool"))
class MaxPool(_Forward):
    """Y = the largest value of X in each window, or NaN if there is one.

    Sizes are given as for Conv. `legacy_pad` 3 and `ceil_mode` round the output size up, and drop
    a last window that would start in the padding.
    """

    is_max = True


@register(*_names("AveragePool"))
class AveragePool(_Forward):
    """Y = the mean of X in each window. Padding counts only with `count_include_pad`.

    Sizes are given as for MaxPool.
    """

    averages = True


class _Backward(_Pool):
    signature = "X, Y, dY -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        for role, each in zip(("Y", "dY"), inputs[1:], strict=True):
            require_shape(role, each, self.output_type(inputs[0]).shape)
        return inputs[:1]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        window = self.window_of(inputs[0])
        x, y, dy = (self.to_last(graph, each) for each in inputs)
        size = x.shape[1:-1]
        dy = self.averaged(graph, dy, size, window)
        tiling = tuple(k * o for k, o in zip(window.kernel, window.output, strict=True))
        if (
            tiling == size == window.reach
            and window.stays_inside(size)
            and max(window.dilations) == 1
        ):
            dx = self._tiled(graph, x, y, dy, window)
        else:
            dx = graph.apply(
                PoolingGradient(window=window, size=size), dy, *((x, y) if self.is_max else ())
            )
        return [self.from_last(graph, dx)]

    def _tiled(self, graph: Graph, x: Value, y: Value, dy: Value, window: Window) -> Value:
        """Each input is in exactly one window, so the gradient is a broadcast."""

        def split(value: Value, taps: Shape) -> Value:
            axes = (extent for pair in zip(window.output, taps, strict=True) for extent in pair)
            return reshape(graph, value, (x.shape[0], *axes, x.shape[-1]))

        operands = [
            split(x, window.kernel),
            *(split(each, (1,) * len(window.kernel)) for each in (y, dy)),
        ]
        dx = elementwise(
            graph, lambda x, y, dy: where(x == y, dy, 0) if self.is_max else dy, *operands
        )
        return reshape(graph, dx, x.shape)

    def reference(self, x: np.ndarray, y: np.ndarray, dy: np.ndarray) -> np.ndarray:
        window = self.window_of(x)
        x, y, dy = map(self.array_to_last, (x, y, dy))
        dx, dy = np.zeros_like(x), self.reference_means(dy, x.shape[1:-1], window)
        for _, outputs, inputs in tap_slices(x.shape[1:-1], window):
            dx[inputs] += (
                np.where(x[inputs] == y[outputs], dy[outputs], 0) if self.is_max else dy[outputs]
            )
        return self.array_from_last(dx)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, y, dy = (rng.integers(0, 3, (2, 3, n, n)).astype(np.float32) for n in (4, 2, 2))
        yield Sample(x, y, dy, kernel=2, stride=2)
        yield Sample(x, y, dy, kernel=3, stride=2, pad=1)
        yield Sample(x[:0], y[:0], dy[:0], kernel=3)
        yield Sample(x, y, dy, kernel=2, error="Y must")


@register(*_names("MaxPool", "Gradient"))
class MaxPoolGradient(_Backward):
    """dX = the sum of dY over the windows whose maximum X equals. Ties all get the whole of it."""

    is_max = True


@register(*_names("AveragePool", "Gradient"))
class AveragePoolGradient(_Backward):
    """dX = the sum, over the windows that hold it, of dY over the window's divisor."""

    averages = True
