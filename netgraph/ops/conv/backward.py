"""The gradients of a channels-last convolution."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from netgraph._settings import settings
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator
from netgraph.ir.types import Shape, Span, TensorType, ceil_div
from netgraph.ir.window import Window
from netgraph.kernels import conv, winograd
from netgraph.kernels.patches import by_group, patches
from netgraph.primitives import Pick, reshape, transpose
from netgraph.primitives.convolution import Convolution, redo_directly


class _Phase(NamedTuple):
    """On one axis, the inputs `residue + i * stride` get a dense convolution of dY with some taps."""

    residue: int
    inputs: int
    taps: range
    dilation: int
    shift: int
    """The position in dY that the first of `taps` reads for the first input."""


def _phases(extent: int, kernel: int, stride: int, dilation: int, before: int) -> list[_Phase]:
    step, found = stride // math.gcd(stride, dilation), []
    for residue in range(min(stride, extent)):
        reaching = [k for k in range(kernel) if (residue + before - k * dilation) % stride == 0]
        if reaching:
            shift = (residue + before - reaching[-1] * dilation) // stride
            taps = range(reaching[-1], -1, -step)
            found.append(
                _Phase(
                    residue,
                    ceil_div(extent - residue, stride),
                    taps,
                    step * dilation // stride,
                    shift,
                )
            )
    return found


class _Interleave(Operator):
    """Each input written to every `strides`-th position from its residue. The rest is zero."""

    shape: Shape
    strides: Shape
    residues: tuple[Shape, ...]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like(self.shape)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        if sum(each.size for each in inputs[: len(self.residues)]) < outputs[0].size:
            emit.fill(outputs[0], 0)
        for part, residue in zip(inputs, self.residues, strict=False):
            places = (slice(r, None, s) for r, s in zip(residue, self.strides, strict=True))
            emit.copy(part, outputs[0][(slice(None), *places)])


class ConvInputGradient(Operator):
    """dX[batch, *size, channels] from dY and the forward W; that is, a transposed convolution."""

    window: Window
    """The forward convolution's, whose `output` is dY's size."""
    size: Shape
    groups: int = 1

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dy, w = inputs
        return [dy.like((dy.shape[0], *self.size, w.shape[-1] * self.groups))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (dy, w) = inputs
        window = self.window
        groups = self.groups
        shape = self.infer(inputs)[0].shape
        grouped = reshape(graph, w, (groups, w.shape[0] // groups, window.taps, w.shape[-1]))
        swapped = reshape(
            graph,
            transpose(graph, grouped, (0, 3, 2, 1)),
            (shape[-1], *window.kernel, grouped.shape[1]),
        )
        parts, residues = [], []
        axes = zip(
            self.size, window.kernel, window.strides, window.dilations, window.before, strict=True
        )
        for phases in itertools.product(*(_phases(*axis) for axis in axes)):
            residue, counts, taps, dilations, shifts = zip(*phases, strict=True)
            used = [
                Span.between(max(shift, 0), n)
                for shift, n in zip(shifts, window.output, strict=True)
            ]
            if all(each.length for each in used):
                source = graph.apply(
                    Pick(ranges=(Span(0, shape[0]), *used, range(dy.shape[-1]))), dy
                )
                weights = graph.apply(
                    Pick(ranges=(range(shape[-1]), *taps, range(swapped.shape[-1]))), swapped
                )
                dense = Window(
                    weights.shape[1:-1],
                    (1,) * len(taps),
                    dilations,
                    tuple(max(-s, 0) for s in shifts),
                    counts,
                )
                parts.append(graph.apply(Convolution(window=dense, groups=groups), source, weights))
                residues.append(residue)
        if parts and parts[0].shape == shape:
            return parts
        return graph.add(
            _Interleave(shape=shape, strides=window.strides, residues=tuple(residues)),
            *(parts or [dy]),
        )


class ConvWeightGradient(Operator):
    """dW[group, taps and channels of the group, filters of the group] from X and dY."""

    window: Window
    groups: int = 1
    allow_winograd: bool = True

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, dy = inputs
        return [
            x.like(
                (
                    self.groups,
                    self.window.taps * x.shape[-1] // self.groups,
                    dy.shape[-1] // self.groups,
                )
            )
        ]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x, dy), (dw,), groups = inputs, outputs, self.groups
        if not dy.size:
            return emit.fill(dw, 0)
        seen, pixels = patches(emit, x, self.window, groups), dy.size // dy.shape[-1]
        if groups == x.shape[-1] == dy.shape[-1]:  # depthwise: nothing to share, so a plain sum
            seen = seen.transpose(*range(1, seen.ndim), 0)
            totals = emit.temporary((self.window.taps, groups), dw.dtype)
            for at, tap in enumerate(itertools.product(*map(range, self.window.kernel))):
                view, total = seen[(*[slice(None)] * (dy.ndim - 1), *tap, 0)], totals[at]
                emit.reduce(
                    "sum",
                    lambda a, b: a * b,
                    [view, dy],
                    total.reshape(*[1] * (dy.ndim - 1), groups),
                )
            return emit.copy(totals.T, dw.reshape(groups, self.window.taps))
        rows = emit.dense(seen).reshape(groups, pixels, dw.shape[1])
        emit.matmul(rows.T, by_group(dy.reshape(pixels, dy.shape[-1]), groups), dw)

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        x, dy = inputs
        if not dy.size or self.groups == x.shape[-1] == dy.shape[-1]:
            return self.bind(emit, inputs, outputs)
        (dw,), window = outputs, self.window
        allowed = settings.winograd and self.allow_winograd and self.groups == 1
        if (
            allowed
            and winograd.is_possible(x, window)
            and winograd.gradient_pays(x, window, dy.shape[-1])
        ):
            winograd.weight_gradient(emit, x, dy, dw, window, redo_directly(self, inputs, dw))
        else:
            conv.weight_gradient(emit, x, dy, dw, window, self.groups)

    def bind_cuda(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        from netgraph.kernels.cuda.conv import weight_gradient

        x, dy = inputs
        weight_gradient(emit, x, dy, outputs[0], self.window, self.groups)

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return 2 * inputs[1].size * outputs[0].shape[1]


def weight_gradient(graph: Graph, x: Value, dy: Value, window: Window, groups: int = 1) -> Value:
    """dW[filters, *kernel, channels of a group]."""
    gradient = graph.apply(ConvWeightGradient(window=window, groups=groups), x, dy)
    return reshape(
        graph,
        transpose(graph, gradient, (0, 2, 1)),
        (dy.shape[-1], *window.kernel, x.shape[-1] // groups),
    )
