"""Pooling of channels-last tensors, forward and backward. Padding is left out of every window."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import where
from netgraph.ir.primitive import Primitive
from netgraph.ir.types import Shape, TensorType
from netgraph.ir.window import Window, tap_slices
from netgraph.kernels import sliding
from netgraph.kernels.epilogue import apply_epilogue
from netgraph.kernels.sliding import Axis, taps_inside
from netgraph.primitives import Fusing


def _pool_element(
    index: int,
    x: Any,
    y: Any,
    start: Any,
    is_max: int,
    channels: int,
    image_step: int,
    deep: Axis,
    down: Axis,
    across: Axis,
) -> None:
    pixel = index // channels
    _, columns, left = taps_inside(across, pixel % across.output)
    pixel //= across.output
    _, rows, top = taps_inside(down, pixel % down.output)
    pixel //= down.output
    _, planes, front = taps_inside(deep, pixel % deep.output)
    origin, total = pixel // deep.output * image_step + index % channels, start
    for plane in range(planes):
        for row in range(rows):
            line = (
                origin
                + (front + plane * deep.dilation) * deep.step
                + (top + row * down.dilation) * down.step
            )
            for column in range(columns):
                value = x[line + (left + column * across.dilation) * across.step]
                if not is_max:
                    total += value
                elif value > total or value != value:
                    total = value
    y[index] = total


class Pooling(Fusing):
    """The maximum or the sum of each window."""

    fold: Literal["max", "sum"]
    window: Window
    own_inputs = 1

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x = inputs[0]
        return [x.like((x.shape[0], *self.window.output, x.shape[-1]))]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        x, (y,), is_max = inputs[0], outputs, self.fold == "max"
        x = x.reshape(x.shape[0], *[1] * (5 - x.ndim), *x.shape[1:])
        result = y if y.contiguous and not self.epilogue else emit.temporary(y.shape, y.dtype)
        start = x.dtype.type(-math.inf if is_max else 0)
        axes = sliding.axes_of(x, self.window.with_rank(3))
        args = (x, result, start, is_max, x.shape[-1], x.strides[0], *axes)
        emit.for_each(_pool_element, y.size, *args, cost=30 + self.window.taps)
        if result is not y:
            apply_epilogue(emit, self.bound_epilogue(inputs), result, y)

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        if inputs[0].ndim != 4:
            return self.bind(emit, inputs, outputs)
        sliding.slide(
            emit, self.fold, inputs[0], None, outputs[0], self.window, self.bound_epilogue(inputs)
        )


class PoolingGradient(Primitive):
    """dX from dY. Given X and Y too, only the inputs that equal their window's maximum get any."""

    window: Window
    size: Shape

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dy = inputs[0]
        return [dy.like((dy.shape[0], *self.size, dy.shape[-1]))]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (dy, *forward), (dx,) = inputs, outputs

        def add_share(total: Any, dy: Any, x: Any = None, y: Any = None) -> Any:
            return total + (dy if x is None else where(x == y, dy, 0))

        emit.fill(dx, 0)
        for _, windows, taken in tap_slices(self.size, self.window):
            maxima = [forward[0][taken], forward[1][windows]] if forward else []
            emit.map(add_share, [dx[taken], dy[windows], *maxima], [dx[taken]])
