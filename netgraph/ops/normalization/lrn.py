"""Local response normalization."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.expr import power
from netgraph.ir.formula import ScalarFunction
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    FLOAT32,
    INT64,
    TensorType,
    common_dtype,
    normalize_axis,
    require_shape,
)
from netgraph.ops.along_axis import AlongAxis
from netgraph.ops.gradient_steps import refuse_gradients_from
from netgraph.ops.images import Order
from netgraph.ops.normalization import lrn_kernels
from netgraph.ops.normalization.channels import with_channels_first
from netgraph.ops.normalization.lrn_kernels import Neighbourhood


def _window_sum(
    emit: Emitter, function: ScalarFunction, inputs: Sequence[Buffer], before: int, after: int
) -> Buffer:
    outer, channels, inner = inputs[0].shape
    padded = emit.temporary([outer, before + channels + after, inner], inputs[0].dtype)
    emit.fill(padded, 0)
    emit.map(function, inputs, [padded[:, before : before + channels]])
    windows = padded.strided(
        [outer, before + 1 + after, channels, inner], [padded.strides[0], inner, inner, 1]
    )
    total = emit.temporary([outer, 1, channels, inner], padded.dtype)
    emit.reduce("sum", lambda x: x, [windows], total)
    return total[:, 0]


class LrnScale(AlongAxis):
    """LRN's second output. As a node of its own, it costs nothing when it is not kept."""

    window: Neighbourhood

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        w, (x, scale) = self.window, self.three_axes(inputs[0], outputs[0])
        squares = _window_sum(emit, lambda x: x * x, [x], w.before, w.after)
        emit.map(lambda total: total * w.weight + w.bias, [squares], [scale])

    def bind_cuda(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        from netgraph.ops.normalization import lrn_cuda

        views = self.three_axes(inputs[0], inputs[0], outputs[0])
        if not lrn_cuda.launch(emit, "scale", self.window, views):
            self.bind(emit, inputs, outputs)


class LrnPass(AlongAxis):
    """Y from X, or dX from X and dY."""

    window: Neighbourhood

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        w, scale = self.window, emit.temporary(inputs[0].shape, inputs[0].dtype)
        LrnScale(axis=self.axis, window=w).bind(emit, inputs, [scale])
        scale, out, *given = self.three_axes(scale, outputs[0], *inputs)
        if len(given) == 1:
            return emit.map(lambda s, x: x * power(s, -w.beta), [scale, *given], [out])
        shares = _window_sum(
            emit,
            lambda s, x, dy: dy * x * power(s, -w.beta) / s,
            [scale, *given],
            w.after,
            w.before,
        )
        emit.map(
            lambda total, s, x, dy: dy * power(s, -w.beta) - 2 * w.weight * w.beta * x * total,
            [shares, scale, *given],
            [out],
        )

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        lrn_kernels.launch(emit, self.window, self.three_axes(*inputs), *self.three_axes(*outputs))

    def bind_cuda(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        from netgraph.ops.normalization import lrn_cuda

        views = self.three_axes(inputs[0], inputs[-1], outputs[0])
        if not lrn_cuda.launch(emit, "gradient" if inputs[1:] else "output", self.window, views):
            self.bind(emit, inputs, outputs)

    def may_overwrite(self, input_index: int, output_index: int) -> bool:
        return True


class _Lrn(Operator):
    size: int
    alpha: float = 0.0
    beta: float = 0.0
    bias: float = 1.0
    order: Order = "NCHW"
    axis: int | None = None
    before: int | None = None

    def __post_init__(self) -> None:
        if self.size < 1:
            raise NetError(f"size must be at least 1, not {self.size}")
        if self.before is not None and not 0 <= self.before < self.size:
            raise NetError(f"before must be from 0 to size - 1, not {self.before}")

    def _axis(self, x: Any) -> int:
        default = 1 if self.order == "NCHW" else -1
        return normalize_axis(default if self.axis is None else self.axis, x.ndim)

    def _window(self, x: Any) -> Neighbourhood:
        """Cut down to what the channels can fill."""
        before = (self.size - 1) // 2 if self.before is None else self.before
        most = max(x.shape[self._axis(x)] - 1, 0)
        reach = min(before, most), min(self.size - 1 - before, most)
        return Neighbourhood(*reach, self.alpha / self.size, self.beta, self.bias)

    def _reference_sum(self, values: np.ndarray, before: int, after: int) -> np.ndarray:
        channels = np.moveaxis(values, self._axis(values), 0)
        total = np.empty_like(channels)
        for at in range(len(channels)):
            total[at] = channels[max(at - before, 0) : at + after + 1].sum(0)
        return np.moveaxis(total, 0, self._axis(values))

    def _reference_scale(self, x: np.ndarray) -> np.ndarray:
        w = self._window(x)
        return w.bias + w.weight * self._reference_sum(x * x, w.before, w.after)

    @classmethod
    def _cases(cls, rng: np.random.Generator) -> Iterable[tuple[np.ndarray, dict[str, Any]]]:
        usual = {"size": 5, "alpha": 0.7, "beta": 0.75, "bias": 2.0}
        yield rng.standard_normal((2, 6, 3, 3), np.float32), usual
        yield rng.standard_normal((1, 2, 2, 19), np.float32), {**usual, "order": "NHWC"}
        yield rng.standard_normal((7, 3), np.float32), {**usual, "size": 4, "beta": 0.6, "axis": 0}
        yield np.zeros((0, 6, 3, 3), np.float32), usual


@register("LRN")
class LRN(_Lrn):
    """Y = X * scale ** -beta, where scale = bias + alpha / size * (sum of X ** 2 over a window).

    The window is `size` channels long and starts `before` channels below its centre, by default
    `(size - 1) // 2`. The channels lie along `axis`, by default the one that `order` names.
    """

    signature = "X -> Y, scale?"
    bookkeeping = ("scale",)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        self._axis(inputs[0])
        return [inputs[0].like()] * 2

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (x,) = inputs
        nodes = (LrnPass, LrnScale)[: self.output_count]
        return [graph.apply(node(axis=self._axis(x), window=self._window(x)), x) for node in nodes]

    def reference(self, x: Any) -> Any:
        scale = self._reference_scale(x)
        return x * scale**-self.beta, scale

    def gradient(self, back: Backward) -> None:
        refuse_gradients_from(back, 1)
        back.add("LRNGradient", [back.x[0], back.y[0], back.dy(0)], [back.dx(0)], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        (x,), kind = inputs, onnx.type_of(inputs[0])
        # ONNX Runtime's LRN takes no more than this.
        plain = (
            self.axis is self.before is None and self.size % 2 and min(self.alpha, self.beta) > 0
        )
        if plain and (kind.ndim, kind.dtype) == (4, FLOAT32):
            args = {name: getattr(self, name) for name in ("size", "alpha", "beta", "bias")}
            return with_channels_first(onnx, x, self.order, lambda x: onnx.node("LRN", x, **args))

        def integers(*values: int) -> str:
            return onnx.constant(values, INT64)

        w, axis = self._window(kind), integers(self._axis(kind))
        padded = onnx.node("Pad", onnx.node("Mul", x, x), integers(w.before, w.after), "", axis)
        ends = [*range(-w.before - w.after, 0), np.iinfo(INT64).max]
        parts = [
            onnx.node("Slice", padded, integers(start), integers(end), axis)
            for start, end in enumerate(ends)
        ]
        scale = onnx.node("Mul", onnx.node("Sum", *parts), onnx.constant(w.weight, kind.dtype))
        scale = onnx.node("Add", scale, onnx.constant(w.bias, kind.dtype))
        factor = onnx.node("Pow", scale, onnx.constant(-w.beta, kind.dtype))
        return [onnx.node("Mul", x, factor), scale]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for x, args in cls._cases(rng):
            yield Sample(x, outputs=1 + ("axis" in args), **args)
        yield Sample(x, size=0, error="at least 1")
        yield Sample(x, size=3, before=3, error="before must be")
        yield Sample(x, size=3, axis=4, error="out of range")


@register("LRNGradient")
class LRNGradient(_Lrn):
    """dX = dY * scale ** -beta - 2 * alpha * beta / size * X * (sum of dY * Y / scale).

    The sum is over the channels whose windows hold this one. Y and scale are recomputed from X.
    """

    signature = "X, Y, dY -> dX"
    in_place = [(2, 0)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        x, y, dy = inputs
        self._axis(x)
        require_shape("Y", y, x.shape)
        require_shape("dY", dy, x.shape)
        return [x.like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, _, dy = inputs
        return graph.add(LrnPass(axis=self._axis(x), window=self._window(x)), x, dy)

    def reference(self, x: Any, y: Any, dy: Any) -> Any:
        w, scale = self._window(x), self._reference_scale(x)
        shares = self._reference_sum(dy * x * scale ** (-w.beta - 1), w.after, w.before)
        return dy * scale**-w.beta - 2 * w.weight * w.beta * x * shares

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for x, args in cls._cases(rng):
            yield Sample(x, x, np.cos(x), **args)
        yield Sample(x, x, x[:, 1:], size=3, error="dY must have shape")
