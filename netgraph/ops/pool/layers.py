"""MaxPool, AveragePool and their gradients, as nets name them."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import Shape, TensorType, common_dtype, require, require_shape
from netgraph.ir.window import Window, tap_slices
from netgraph.ops.windows import Windowed
from netgraph.primitives import elementwise, reduce, reshape
from netgraph.primitives.pooling import Pooling, PoolingGradient


def _names(name: str, suffix: str = "") -> list[str]:
    return [f"{name}{rank}{suffix}" for rank in ("", "1D", "2D", "3D")]


class _Pool(Windowed):
    global_pooling: bool = False
    count_include_pad: bool = False
    ceil_mode: bool = False
    is_max: ClassVar[bool]

    def window_of(self, x: Any) -> Window:
        size = self.parts(x)[1]
        if self.global_pooling:
            require(min(size) > 0, "X has an empty spatial axis")
            ones = (1,) * len(size)
            return Window(size, ones, ones, (0,) * len(size), ones)
        window = self.window(size, self.per_axis("kernel", (0,) * len(size)), self.ceil_mode)
        require(
            all(each.all() for each in _tap_counts(window, size)),
            "a window holds nothing but padding",
        )
        return window

    def output_type(self, x: TensorType) -> TensorType:
        batch, _, channels = self.parts(x)
        return TensorType(
            self.image_shape(batch, self.window_of(x).output, channels), common_dtype([x])
        )

    def divisors(self, size: Shape, window: Window) -> np.ndarray:
        """What each window's sum is divided by, to broadcast against a channels-last Y."""
        if self.count_include_pad and not self.ceil_mode:
            return np.array(window.taps)
        if (
            self.count_include_pad
        ):  # the declared padding counts, and what rounding up adds does not
            pads = self.per_axis("pad", (0,) * 2 * len(size))
            size = tuple(n + pads[axis] + pads[len(size) + axis] for axis, n in enumerate(size))
            window = window._replace(before=(0,) * len(size))
        counts = functools.reduce(np.multiply.outer, _tap_counts(window, size))
        return np.array(counts.flat[0]) if counts.min() == counts.max() else counts[..., None]

    def averaged(self, graph: Graph, sums: Value, size: Shape, window: Window) -> Value:
        return elementwise(
            graph,
            lambda s, share: s * share,
            sums,
            graph.constant(1 / self.divisors(size, window), sums.dtype),
        )


def _tap_counts(window: Window, size: Shape) -> list[np.ndarray]:
    """For each axis, how many of each output's taps are not padding."""
    counts = []
    for extent, (kernel, stride, dilation, before, outputs) in zip(
        size, zip(*window, strict=True), strict=True
    ):
        origins = np.arange(outputs) * stride - before
        first = np.maximum(-(origins // dilation), 0)
        end = np.minimum(-((origins - extent) // dilation), kernel)
        counts.append(np.maximum(end - first, 0))
    return counts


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
        return [self.from_last(graph, y if self.is_max else self.averaged(graph, y, size, window))]

    def reference(self, x: np.ndarray) -> np.ndarray:
        window, x = self.window_of(x), self.array_to_last(x)
        y = np.full((len(x), *window.output, x.shape[-1]), -math.inf if self.is_max else 0, x.dtype)
        for _, outputs, inputs in tap_slices(x.shape[1:-1], window):
            y[outputs] = (np.maximum if self.is_max else np.add)(y[outputs], x[inputs])
        return self.array_from_last(
            y if self.is_max else y / self.divisors(x.shape[1:-1], window).astype(x.dtype)
        )

    def gradient(self, back: Backward) -> None:
        back.add(
            f"{self.op_type}Gradient", [back.x[0], back.y[0], back.dy()], [back.dx()], inherit=True
        )

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x, name = onnx.type_of(inputs[0]), "MaxPool" if self.is_max else "AveragePool"
        attributes = (
            {} if self.global_pooling else self.onnx_attributes(self.parts(x)[1], self.window_of(x))
        )
        if attributes and self.ceil_mode:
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

    is_max = False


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
        if not self.is_max:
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
        dx, dy = np.zeros_like(x), dy if self.is_max else dy / self.divisors(x.shape[1:-1], window)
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

    is_max = False
