"""The transposed convolution: a convolution's input gradient, used as a layer."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import Shape, TensorType, common_dtype, require, require_shape
from netgraph.ir.window import Window
from netgraph.ops.conv.backward import ConvInputGradient, weight_gradient
from netgraph.ops.conv.layers import Convolving
from netgraph.ops.sample_tensors import draws
from netgraph.ops.windows import SAME
from netgraph.primitives import elementwise, reduce, reshape


class _Transposing(Convolving):
    """What it inherits is the ordinary convolution from Y to X."""

    adj: int | None = None
    adj_h: int | None = None
    adj_w: int | None = None
    adjs: tuple[int, ...] = ()
    no_gradient_to_input: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.legacy_pad > SAME or (self.legacy_pad and any(self._given("pad"))):
            raise NetError("legacy_pad can only be 1 or 2 here, and then there are no pads")

    def _growth(self, kernel: Shape) -> tuple[Window, Shape]:
        """The window, as yet with no output; and Y's size if X were one pixel."""
        rank = len(kernel)
        strides, dilations = (self.per_axis(name, (1,) * rank) for name in ("stride", "dilation"))
        pads, extras = self.per_axis("pad", (0,) * 2 * rank), self.per_axis("adj", (0,) * rank)
        require(min(kernel) > 0, f"the kernel must be at least 1 on each axis, not {list(kernel)}")
        require(
            all(0 <= n <= max(limit) for n, *limit in zip(extras, strides, dilations, strict=True)),
            "adj must be from 0 to the stride",
        )
        first = tuple(
            (kernel[at] - 1) * dilations[at] + 1 + extras[at] - pads[at] - pads[rank + at]
            for at in range(rank)
        )
        return Window(kernel, strides, dilations, pads[:rank], ()), first

    def window(self, size: Shape, kernel: Shape, round_up: bool = False) -> Window:
        window, first = self._growth(kernel)
        sides = zip(size, first, window.strides, strict=True)
        return window._replace(output=tuple((n - one) // stride + 1 for n, one, stride in sides))

    def result_type(self, x: Any, w: Any) -> TensorType:
        batch, size, channels = self.parts(x)
        require(w.ndim == x.ndim, f"X has {x.ndim} axes and W has {w.ndim}")
        expected, kernel, filters = self.parts(w)
        require(channels == expected, f"X has {channels} channels, but W expects {expected}")
        window, first = self._growth(kernel)
        sides = zip(size, first, window.strides, strict=True)
        grown = tuple((n - 1) * stride + one for n, one, stride in sides)
        require(
            all(n > 0 for n in (*size, *grown)), "X, or Y after its pads are cut off, has no pixels"
        )
        y = TensorType(self.image_shape(batch, grown, filters * self.group), common_dtype([x, w]))
        self.window_of(y, w)
        return y


@register("ConvTranspose")
class ConvTranspose(_Transposing):
    """Y[n, f, i * stride - pad + k * dilation] += W[c, f, k] * X[n, c, i], on top of b[f].

    W has the input's channels first; in NHWC, the filters come last. `adj` adds that many rows and
    columns at the end of Y.
    """

    signature = "X, W, b? -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        y = self.result_type(*inputs[:2])
        common_dtype(inputs)
        for bias in inputs[2:]:
            require_shape("b", bias, self.parts(y)[2:])
        return [y]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, w, *biases = inputs
        result = self.result_type(x, w)
        spread = ConvInputGradient(
            window=self.window_of(result, w), size=self.parts(result)[1], groups=self.group
        )
        y = graph.apply(spread, self.to_last(graph, x), self.to_last(graph, w))
        for bias in biases:
            y = elementwise(graph, lambda y, b: y + b, y, bias)
        return [self.from_last(graph, y)]

    def reference(self, x: np.ndarray, w: np.ndarray, b: np.ndarray | None = None) -> np.ndarray:
        y = self.backward_reference(np.zeros(self.result_type(x, w).shape, x.dtype), w, x)[2]
        return y if b is None else self.array_from_last(self.array_to_last(y) + b)

    def gradient(self, back: Backward) -> None:
        biased = len(back.x) == 3
        wanted = [1, *[2] * biased, *[0] * (not self.no_gradient_to_input)]
        outputs = [back.dx(at) for at in wanted]
        inputs = [*back.x[:2], back.dy()]
        back.add("ConvTransposeGradient", inputs, outputs, inherit=True, no_bias=not biased)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        types = [onnx.type_of(each) for each in inputs[:2]]
        window, rank = self.window_of(self.result_type(*types), types[1]), types[0].ndim
        y = onnx.node(
            "ConvTranspose",
            *(self.onnx_channels_first(onnx, each, rank) for each in inputs[:2]),
            *inputs[2:],
            group=self.group,
            kernel_shape=list(window.kernel),
            strides=list(window.strides),
            dilations=list(window.dilations),
            pads=list(self.per_axis("pad", (0,) * 2 * (rank - 2))),
            output_padding=list(self.per_axis("adj", (0,) * (rank - 2))),
        )
        return [self.onnx_channels_first(onnx, y, rank, back=True)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, w, b = draws(rng, (2, 4, 3, 4), (4, 3, 2, 3), (3,))
        yield Sample(x, w, b, stride=2, adj_h=1, pads=[1, 0, 0, 2])
        yield Sample(x, w, order="NHWC", group=2, stride_w=3, dilation_h=2)
        yield Sample(x[:0], w)
        yield Sample(x, w[:3], error="4 channels, but W expects 3")
        yield Sample(x, w, pad=3, error="no pixels")


@register("ConvTransposeGradient")
class ConvTransposeGradient(_Transposing):
    """The gradients of ConvTranspose. With `no_bias`, there is no db."""

    no_bias: bool = False
    signature = "X, W, dY -> dW, db?, dX?"

    def _wanted(self, dw: Any, db: Any, dx: Any) -> tuple[Any, ...]:
        return (dw, dx) if self.no_bias else (dw, db, dx)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, w, dy = inputs
        common_dtype(inputs)
        require_shape("dY", dy, self.result_type(x, w).shape)
        require(self.output_count + self.no_bias <= 3, "with no_bias, it has at most 2 outputs")
        return self._wanted(w.like(), dy.like(self.parts(dy)[2:]), x.like())

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, w, dy = inputs
        window, last = self.window_of(dy, w), self.to_last(graph, dy)
        dw = weight_gradient(graph, last, self.to_last(graph, x), window, self.group)
        db = reshape(graph, reduce(graph, "sum", range(dy.ndim - 1), last), last.shape[-1:])
        return self._wanted(self.from_last(graph, dw), db, self.forward(graph, dy, w))

    def reference(self, x: np.ndarray, w: np.ndarray, dy: np.ndarray) -> tuple[Any, ...]:
        db = self.array_to_last(dy).sum(tuple(range(dy.ndim - 1)))
        dw = self.backward_reference(dy, w, x)[0]
        return self._wanted(dw, db, self.forward_reference(dy, w, None))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, w, dy = draws(rng, (2, 4, 3, 2), (4, 3, 2, 3), (2, 3, 6, 5))
        yield Sample(x, w, dy, stride=2, outputs=3)
        yield Sample(x[:0], w, dy[:0], stride=2, no_bias=1, outputs=2)
        yield Sample(x, w, dy, error="dY must have shape")
