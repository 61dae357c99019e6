"""Conv and its gradient, as nets name them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import TensorType, common_dtype, require, require_shape
from netgraph.ir.window import Window, tap_slices
from netgraph.ops.conv.backward import ConvInputGradient, weight_gradient
from netgraph.ops.sample_tensors import draws
from netgraph.ops.windows import Windowed
from netgraph.primitives import elementwise, reduce, reshape
from netgraph.primitives.convolution import Convolution


class Convolving(Windowed):
    """The forward and backward passes, for the ops that put them together in different ways."""

    group: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.group < 1:
            raise NetError(f"group must be at least 1, not {self.group}")

    def window_of(self, x: Any, w: Any) -> Window:
        _, size, channels = self.parts(x)
        require(w.ndim == x.ndim, f"X has {x.ndim} axes and W has {w.ndim}")
        filters, kernel, group_channels = self.parts(w)
        require(
            channels == group_channels * self.group,
            f"X has {channels} channels, but W expects {group_channels * self.group}",
        )
        require(
            filters % self.group == 0, f"{filters} filters do not divide into {self.group} groups"
        )
        stated = self.per_axis("kernel", kernel)
        require(
            stated == kernel, f"the kernel is given as {list(stated)}, but W's is {list(kernel)}"
        )
        return self.window(size, kernel)

    def output_type(self, x: TensorType, w: TensorType, *bias: TensorType) -> TensorType:
        shape = self.image_shape(
            x.shape[0] if x.ndim else 0, self.window_of(x, w).output, w.shape[0]
        )
        for each in bias:
            require_shape("b", each, w.shape[:1])
        return TensorType(shape, common_dtype([x, w, *bias]))

    def forward(self, graph: Graph, x: Value, w: Value, *bias: Value) -> Value:
        convolution = Convolution(window=self.window_of(x, w), groups=self.group)
        y = graph.apply(convolution, self.to_last(graph, x), self.to_last(graph, w))
        for each in bias:
            y = elementwise(graph, lambda y, b: y + b, y, each)
        return self.from_last(graph, y)

    def backward(self, graph: Graph, x: Value, w: Value, dy: Value) -> tuple[Value, Value, Value]:
        """dW, db and dX."""
        window = self.window_of(x, w)
        x, w, dy = (self.to_last(graph, each) for each in (x, w, dy))
        dw = weight_gradient(graph, x, dy, window, self.group)
        db = reshape(graph, reduce(graph, "sum", range(dy.ndim - 1), dy), w.shape[:1])
        dx = graph.apply(
            ConvInputGradient(window=window, size=x.shape[1:-1], groups=self.group), dy, w
        )
        return self.from_last(graph, dw), db, self.from_last(graph, dx)

    def _grouped(self, array: np.ndarray) -> np.ndarray:
        last = self.array_to_last(array)
        return last.reshape(*last.shape[:-1], self.group, last.shape[-1] // self.group)

    def _ungrouped(self, array: np.ndarray) -> np.ndarray:
        return self.array_from_last(array.reshape(*array.shape[:-2], self.group * array.shape[-1]))

    def _filters(self, w: np.ndarray) -> np.ndarray:
        """[*kernel, group, filter, channel]"""
        last = np.moveaxis(self.array_to_last(w), 0, -2)
        return last.reshape(*last.shape[:-2], self.group, len(w) // self.group, last.shape[-1])

    def forward_reference(self, x: np.ndarray, w: np.ndarray, b: np.ndarray | None) -> np.ndarray:
        window, images, filters = self.window_of(x, w), self._grouped(x), self._filters(w)
        y = np.zeros((len(x), *window.output, *filters.shape[-3:-1]), x.dtype)
        for tap, outputs, inputs in tap_slices(images.shape[1:-2], window):
            y[outputs] += np.einsum("...gc,gfc->...gf", images[inputs], filters[tap])
        return self._ungrouped(y if b is None else y + b.reshape(y.shape[-2:]))

    def backward_reference(
        self, x: np.ndarray, w: np.ndarray, dy: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        images, filters, dy = self._grouped(x), self._filters(w), self._grouped(dy)
        dx, dw, pixel = np.zeros_like(images), np.zeros_like(filters), "nxyz"[: x.ndim - 1]
        for tap, outputs, inputs in tap_slices(images.shape[1:-2], self.window_of(x, w)):
            dx[inputs] += np.einsum("...gf,gfc->...gc", dy[outputs], filters[tap])
            dw[tap] = np.einsum(f"{pixel}gf,{pixel}gc->gfc", dy[outputs], images[inputs])
        dw = np.moveaxis(dw.reshape(*dw.shape[:-3], len(w), dw.shape[-1]), -2, 0)
        return (
            self.array_from_last(dw),
            dy.sum(tuple(range(x.ndim - 1))).ravel(),
            self._ungrouped(dx),
        )

    def onnx_conv(
        self, onnx: Exporter, types: Sequence[TensorType], x: str, w: str, *bias: str
    ) -> str:
        rank = types[0].ndim
        attributes = self.onnx_attributes(self.parts(types[0])[1], self.window_of(*types[:2]))
        x, w = (self.onnx_channels_first(onnx, each, rank) for each in (x, w))
        return self.onnx_channels_first(
            onnx, onnx.node("Conv", x, w, *bias, group=self.group, **attributes), rank, back=True
        )


@register("Conv", "Conv1D", "Conv2D", "Conv3D")
class Conv(Convolving):
    """Y[n, f, o] = b[f] + sum over c, k of W[f, c, k] * X[n, c, o * stride - pad + k * dilation].

    `o` and `k` run over one to three spatial axes, and `c` over the channels of f's group. In
    NHWC, W's channels come last too. `pads` lists every leading pad, then every trailing one.
    `legacy_pad` 1 pads nothing; 2 pads to ceil(size / stride) outputs, with an odd pad at the end,
    and 4 with it at the start.
    """

    signature = "X, W, b? -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [self.output_type(*inputs)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [self.forward(graph, *inputs)]

    def reference(self, x: np.ndarray, w: np.ndarray, b: np.ndarray | None = None) -> np.ndarray:
        return self.forward_reference(x, w, b)

    def gradient(self, back: Backward) -> None:
        biased = len(back.x) == 3
        outputs = [back.dx(at) for at in ((1, 2, 0) if biased else (1, 0))]
        back.add(
            f"{self.op_type}Gradient",
            [*back.x[:2], back.dy()],
            outputs,
            inherit=True,
            no_bias=None if biased else 1,
        )

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [self.onnx_conv(onnx, [onnx.type_of(each) for each in inputs], *inputs)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(*draws(rng, (2, 3, 5, 4), (4, 3, 3, 3), (4,)), kernel=3, pad=1, stride=2)
        yield Sample(*draws(rng, (1, 5, 6, 4), (6, 2, 2, 2)), group=2, dilation=2, order="NHWC")
        yield Sample(*draws(rng, (1, 3, 4, 8), (3, 1, 3, 3), (3,)), group=3, pad=1)
        yield Sample(*draws(rng, (2, 2, 7), (3, 2, 3)), kernels=[3], legacy_pad=2)
        yield Sample(*draws(rng, (0, 3, 4, 4), (4, 3, 3, 3), (4,)), kernel=3)
        yield Sample(*draws(rng, (1, 2, 4, 4), (4, 3, 3, 3)), kernel=3, error="2 channels")
        yield Sample(*draws(rng, (1, 3, 2, 2), (4, 3, 3, 3)), kernel=3, error="larger than")
        yield Sample(*draws(rng, (1, 3, 4, 4), (4, 3, 3, 3)), stride=0, error="stride")


@register("ConvGradient", "Conv1DGradient", "Conv2DGradient", "Conv3DGradient")
class ConvGradient(Convolving):
    """Conv's gradients dW, db and dX. With `no_bias` there is no db."""

    signature = "X, W, dY -> dW, db?, dX?"
    no_bias: bool = False

    def _chosen(self, dw: Any, db: Any, dx: Any) -> Any:
        return (dw, dx) if self.no_bias else (dw, db, dx)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, w, dy = inputs
        require_shape("dY", dy, self.output_type(x, w).shape)
        return self._chosen(w, TensorType(w.shape[:1], common_dtype(inputs)), x)

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return self._chosen(*self.backward(graph, *inputs))

    def reference(self, x: np.ndarray, w: np.ndarray, dy: np.ndarray) -> Any:
        return self._chosen(*self.backward_reference(x, w, dy))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for batch in (2, 0):
            yield Sample(
                *draws(rng, (batch, 3, 5, 4), (4, 3, 3, 3), (batch, 4, 3, 2)),
                pad=1,
                stride=2,
                outputs=3,
            )
        yield Sample(
            *draws(rng, (1, 3, 4, 4), (3, 1, 3, 3), (1, 3, 2, 2)), group=3, no_bias=1, outputs=2
        )
        yield Sample(*draws(rng, (1, 3, 4, 4), (4, 3, 3, 3), (1, 4, 3, 3)), error="dY must")
