"""The channels-last convolution that every other one expands into."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph._settings import settings
from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter
from netgraph.ir.types import TensorType
from netgraph.ir.window import Window
from netgraph.kernels import conv, sliding, winograd
from netgraph.kernels.epilogue import apply_epilogue
from netgraph.kernels.launcher import Signal
from netgraph.kernels.patches import by_group, patches
from netgraph.kernels.tuning import Choice
from netgraph.primitives import Fusing


def redo_directly(op: Any, inputs: Sequence[Buffer], output: Buffer) -> Signal:
    """The answer to a Winograd kernel that met a NaN or an infinity: do the op again without it."""

    def redo(context: Context, result: np.ndarray, *arrays: np.ndarray) -> None:
        result[...] = context.compute(dataclasses.replace(op, allow_winograd=False), arrays)

    return Signal(redo, [output, *inputs])


class Convolution(Fusing):
    """X[batch, *spatial, channels] with W[filters, *kernel, channels of a group]. Already validated."""

    window: Window
    groups: int = 1
    allow_winograd: bool = True

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, w = inputs[:2]
        return [x.like((x.shape[0], *self.window.output, w.shape[0]))]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x, w), (y,), groups = inputs[:2], outputs, self.groups
        filters, terms = w.shape[0], w.size // w.shape[0]
        rows = emit.dense(patches(emit, x, self.window, groups)).reshape(
            groups, y.size // filters, terms
        )
        result = emit.temporary(y.shape, y.dtype)
        weights = emit.dense(w).reshape(groups, filters // groups, terms).T
        emit.matmul(rows, weights, by_group(result.reshape(y.size // filters, filters), groups))
        apply_epilogue(emit, self.bound_epilogue(inputs), result, y)

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x, w), (y,), epilogue = inputs[:2], outputs, self.bound_epilogue(inputs)
        window, groups = self.window, self.groups
        if not w.size:
            return apply_epilogue(emit, epilogue, emit.constant(0, y.dtype), y)
        if x.ndim == 4 and groups == x.shape[-1] == y.shape[-1] > 1:
            taps = w.reshape(groups, window.taps).T
            return sliding.slide(emit, "weighted", x, taps, y, window, epilogue)
        choice = self._choice(emit, x, w)
        if choice.algorithm in winograd.SCHEMES:
            redo = redo_directly(self, inputs, y)
            return winograd.convolve(emit, x, w, y, window, groups, epilogue, choice, redo)
        conv.direct(emit, x, w, y, window, groups, epilogue, self.bound_prologue(inputs), choice)

    def bind_cuda(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        from netgraph.kernels.cuda.conv import convolve

        x, w = inputs[:2]
        convolve(emit, x, w, outputs[0], self.window, self.groups, self.bound_epilogue(inputs))

    def _choice(self, emit: Any, x: Buffer, w: Buffer) -> Choice:
        layer = f"convolution of {x} with {list(w.shape)}, strides {list(self.window.strides)}"
        if not (settings.winograd and self.allow_winograd and winograd.is_possible(x, self.window)):
            return emit.tuning.choose(layer)
        choice = emit.tuning.choose(layer, ("direct", *winograd.SCHEMES))
        by_rule = winograd.best_algorithm(x, self.window, w.shape[0], self.groups)
        return choice._replace(algorithm=choice.algorithm or by_rule)

    def is_pointwise(self, x: TensorType) -> bool:
        """Whether it is a plain matrix product of pixels by weights."""
        window = self.window
        return (
            self.groups == window.taps == 1
            and window.is_dense
            and not any(window.before)
            and window.output == x.shape[1:-1]
        )

    def takes_prologue(
        self, side: int, inputs: Sequence[TensorType], operands: Sequence[TensorType]
    ) -> bool:
        return (
            side == 0
            and self.is_pointwise(inputs[0])
            and all(e.size in (1, e.shape[-1]) for e in operands)
        )

    def may_overwrite(self, input_index: int, output_index: int) -> bool:
        """A residual, where each element is read once and then stored: not so in wider windows."""
        return input_index >= self.own_inputs and self.window.taps == self.groups == 1

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return 2 * outputs[0].size * self.window.taps * inputs[1].shape[-1]
