"""Windows that keep channels apart: depthwise convolution and pooling, vectorised over channels."""

import functools
from typing import Any, Literal, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Epilogue
from netgraph.ir.expr import bitcast, cast, where
from netgraph.ir.sizes import table
from netgraph.ir.window import Window
from netgraph.kernels.epilogue import CompiledEpilogue, compile_epilogue
from netgraph.kernels.jit import Kernel, inline, kernel
from netgraph.kernels.lanes import I64, Lanes
from netgraph.kernels.launcher import Launcher
from netgraph.kernels.lazy import cgutils, intrinsic, types
from netgraph.kernels.loops import loop, opaque
from netgraph.kernels.strided import advance
from netgraph.kernels.target import lanes_of
from netgraph.kernels.vector import Pointer

Fold = Literal["weighted", "sum", "max"]
_RUN_PIXELS = 7


class Axis(NamedTuple):
    size: int
    output: int
    kernel: int
    stride: int
    dilation: int
    before: int
    step: int
    """Between neighbouring inputs, in elements."""


def axes_of(x: Buffer, window: Window) -> tuple[Axis, ...]:
    columns = (
        x.shape[1:-1],
        window.output,
        window.kernel,
        window.strides,
        window.dilations,
        window.before,
    )
    return tuple(Axis(*each) for each in zip(*columns, x.strides[1:-1], strict=True))


@inline
def taps_inside(axis: Axis, position: int) -> tuple[int, int, int]:
    """An output's first tap that is not padding, how many are not, and that tap's input position."""
    origin = position * axis.stride - axis.before
    first, end = max(-origin, 0), min(axis.size - origin, (axis.kernel - 1) * axis.dilation + 1)
    if axis.dilation > 1:
        first = (first + axis.dilation - 1) // axis.dilation
        end = (end + axis.dilation - 1) // axis.dilation
    return first, max(end - first, 0), origin + first * axis.dilation


class _Run(NamedTuple):
    """Neighbouring outputs that share their loads, for a window of a common width and stride."""

    pixels: int
    kernel: int
    stride: int

    @property
    def columns(self) -> int:
        return (self.pixels - 1) * self.stride + self.kernel

    @property
    def edge(self) -> int:
        """How many columns at each end may be padding."""
        return self.kernel // 2


_ONE_TAP_AT_A_TIME = _Run(1, 1, 1)


def _larger(total: Any, value: Any) -> Any:
    """`maximum` without a blend, which is slow on AVX2. A NaN sets every bit, and that is a NaN."""
    integer = np.dtype(f"i{value.dtype.itemsize}")
    larger = bitcast(where(value > total, value, total), integer)
    return bitcast(larger | -cast(value != value, integer), value.dtype)


def _emit_run(b: Any, fold: Fold, finish: CompiledEpilogue, run: _Run, values: Any) -> None:
    x, w, extent, steps, pointers, strides = values
    rows, repeats, left, width = cgutils.unpack_tuple(b, extent)
    channels, x_row, x_column, w_row = cgutils.unpack_tuple(b, steps)
    dtype, pointers = finish.formula.input_dtypes[0], cgutils.unpack_tuple(b, pointers)
    vector = Lanes(b, lanes_of(dtype))
    strides = [b.load(b.gep(strides, [I64(at)])) for at in range(len(pointers))]
    neutral = vector.constant(-np.inf if fold == "max" else 0, dtype)

    def load(line: Any, column: int, mask: Any) -> Any:
        offset = b.mul(I64(column), x_column)
        if run.edge <= column < run.columns - run.edge:
            return vector.load(b.gep(line, [offset]), dtype, mask)
        inside = b.icmp_unsigned("<", b.add(left, I64(column)), width)
        offset = b.select(inside, offset, b.mul(I64(run.edge), x_column))
        return b.select(inside, vector.load(b.gep(line, [offset]), dtype, mask), neutral)

    def add(total: Any, value: Any, weight: Any) -> Any:
        if fold == "max":
            return vector.evaluate(_larger, [total, value], [dtype] * 2)[0]
        return b.fadd(total, value) if fold == "sum" else vector.fma(value, weight, total, dtype)

    def body(channel: Any, mask: Any) -> None:
        totals = [cgutils.alloca_once_value(b, neutral) for _ in range(run.pixels)]
        with loop(b, rows) as row, loop(b, repeats) as repeat:
            line = b.gep(x, [b.add(b.add(channel, b.mul(row, x_row)), b.mul(repeat, x_column))])
            first = b.gep(w, [b.add(channel, b.mul(row, w_row))])
            line, first = opaque(b, line), opaque(b, first)
            taps = [
                b.gep(first, [b.mul(b.add(repeat, I64(k)), channels)]) for k in range(run.kernel)
            ]
            weights = [
                vector.load(tap, dtype, mask) if fold == "weighted" else None for tap in taps
            ]
            for column in range(run.columns):
                value = load(line, column, mask)
                for pixel, total in enumerate(totals):
                    if 0 <= (tap := column - pixel * run.stride) < run.kernel:
                        b.store(add(b.load(total), value, weights[tap]), total)
        here, shared = pointers, finish.shared(vector, pointers, channel, mask)
        for total in totals:
            finish.emit(vector, b.load(total), here, channel, mask, shared)
            here = [b.gep(pointer, [stride]) for pointer, stride in zip(here, strides, strict=True)]

    vector.each_vector(channels, body)


@functools.cache
def _sliding_kernel(fold: Fold, finish: CompiledEpilogue, run: _Run) -> Kernel:
    operands, pixels = len(finish.kinds) + 1, run.pixels

    @intrinsic
    def fold_run(
        typing: Any, x: Any, w: Any, extent: Any, steps: Any, pointers: Any, strides: Any
    ) -> Any:
        signature = types.none(x, w, types.UniTuple(types.int64, 4), steps, pointers, strides)
        return signature, lambda _, b, __, values: _emit_run(b, fold, finish, run, values)

    def sliding(
        start: int,
        stop: int,
        x: Pointer,
        w: Pointer,
        pointers: Any,
        strides: Pointer,
        sizes: Any,
        down: Axis,
        across: Axis,
    ) -> None:
        image_step, channels = sizes
        w_row, pixel_strides = across.kernel * channels, strides + 2 * operands
        steps = (channels, down.step * down.dilation, across.step * across.dilation, w_row)
        for item in range(start, stop):
            image, row = divmod(item, down.output)
            first_row, rows, top = taps_inside(down, row)
            line = x + (image * image_step + top * down.step)
            outputs = advance(advance(pointers, strides, image), strides + operands, row)
            for wanted in range(0, across.output, pixels):
                pixel = min(wanted, across.output - pixels)  # the last run overlaps the one before
                if pixels == 1:
                    first, repeats, left = taps_inside(across, pixel)
                else:
                    first, repeats, left = 0, 1, pixel * across.stride - across.before
                weights = w + (first_row * w_row + first * channels)
                extent = (rows, repeats, left, across.size)
                here = advance(outputs, pixel_strides, pixel)
                fold_run(line + left * across.step, weights, extent, steps, here, pixel_strides)

    return kernel(sliding)


def _choose_run(across: Axis) -> _Run:
    run = _Run(_RUN_PIXELS, across.kernel, across.stride)
    after = (across.output - 1) * across.stride + across.kernel - across.before - across.size
    common = across.kernel <= 7 and across.stride <= 2 and across.dilation == 1
    fits = across.output >= run.pixels and max(across.before, after) <= run.edge
    return run if common and fits else _ONE_TAP_AT_A_TIME


def slide(
    emit: Launcher,
    fold: Fold,
    x: Buffer,
    w: Buffer | None,
    y: Buffer,
    window: Window,
    epilogue: Epilogue | None,
) -> None:
    """For images [batch, height, width, channels]. `w` is [taps, channels]. Padding is left out."""
    finish, outputs = compile_epilogue(emit, epilogue, y, y.shape) or (None, [])
    assert finish, "a channels-last epilogue always suits"
    (down, across), channels = axes_of(x, window), y.shape[-1]
    strides = table(each.strides[axis] for axis in range(3) for each in outputs)
    emit.launch(
        _sliding_kernel(fold, finish, _choose_run(across)),
        y.shape[0] * down.output,
        *(
            x,
            emit.dense(w) if w else x,
            tuple(outputs),
            strides,
            (x.strides[0], channels),
            down,
            across,
        ),
        cost=across.output * (channels + 16) * (window.taps + 4) * 0.03,
        flush_denormals=fold == "weighted",
    )
