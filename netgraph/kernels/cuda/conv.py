"""Channels-last convolution as an implicit GEMM: windows are gathered while tiles are loaded."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Epilogue
from netgraph.ir.window import Window
from netgraph.kernels.cuda.gemm import Factor, Product, arranged, multiply, strided_factor
from netgraph.kernels.cuda.indexing import Divisor, divide, divisor
from netgraph.kernels.cuda.launcher import Launcher
from netgraph.kernels.jit import inline


class _Axis(NamedTuple):
    outputs: Divisor
    taps: Divisor
    stride: int
    dilation: int
    before: int
    size: int
    step: int


class _Images(NamedTuple):
    data: Any
    groups: Divisor
    channels: Divisor
    """The number of channels in one group."""
    channel_step: int
    image_step: int
    axes: tuple[_Axis, ...]
    """Innermost first."""


@functools.cache
def _window_reader(dtype: np.dtype, rows_are_pixels: bool) -> Callable[..., Any]:
    """A pixel is a position in the output. A term is a tap of its window and a channel."""
    padding = dtype.type(0)

    def read_window(x: _Images, row: int, k: int) -> Any:
        index, group = divide(row, x.groups)
        pixel, term = (index, k) if rows_are_pixels else (k, index)
        tap, channel = divide(term, x.channels)
        # What follows from the pixel is kept apart from what follows from the term, since one of
        # them is the same all along the shared axis.
        corner, within, inside = group * x.channels.value * x.channel_step, 0, True
        for number in range(len(x.axes)):
            axis = x.axes[number]
            pixel, output = divide(pixel, axis.outputs)
            tap, taken = divide(tap, axis.taps)
            start, reach = output * axis.stride - axis.before, taken * axis.dilation
            inside &= (start + reach >= 0) & (start + reach < axis.size)
            corner, within = corner + start * axis.step, within + reach * axis.step
        at = (corner + pixel * x.image_step) + (within + channel * x.channel_step)
        return x.data[at] if inside else padding

    return inline(read_window)


def _windows(x: Buffer, window: Window, groups: int, rows_are_pixels: bool) -> Factor:
    channels = x.shape[-1] // groups
    per_axis = zip(*window, x.shape[1:-1], x.strides[1:-1], strict=True)
    axes = [
        _Axis(divisor(outputs), divisor(taps), stride, dilation, before, size, step)
        for taps, stride, dilation, before, outputs, size, step in per_axis
    ]
    images = _Images(
        x, divisor(groups), divisor(channels), x.strides[-1], x.strides[0], (*axes[::-1],)
    )
    read = _window_reader(x.dtype, rows_are_pixels)
    return Factor(read, images, k_adjacent=rows_are_pixels and (channels > 1 or groups == 1))


def _grouped(buffer: Buffer, groups: int) -> Buffer:
    """The last axis split into groups and the channels of one."""
    *outer, channels = buffer.shape
    step, share = buffer.strides[-1], channels // groups
    return buffer.strided([*outer, groups, share], [*buffer.strides[:-1], step * share, step])


def convolve(
    emit: Launcher,
    x: Buffer,
    w: Buffer,
    y: Buffer,
    window: Window,
    groups: int,
    epilogue: Epilogue | None,
) -> None:
    """`y[batch, *output, filters]` from `x[batch, *size, channels]` and `w[filters, *kernel, ...]`."""
    filters, rank = w.shape[0] // groups, w.ndim
    by_filter = _grouped(w.transpose(*range(1, rank), 0), groups)
    weights = by_filter.transpose(rank, rank - 1, *range(rank - 1))
    if (
        window.taps == 1
        and window.is_dense
        and not any(window.before)
        and window.output == x.shape[1:-1]
    ):
        pixels = strided_factor(_grouped(x, groups), rank, groups)
    else:
        pixels = _windows(x, window, groups, rows_are_pixels=True)
    multiply(
        emit,
        Product(math.prod(y.shape[:-1]), groups, filters, math.prod(w.shape[1:]), x.dtype),
        pixels,
        strided_factor(weights, 2, groups),
        _grouped(y, groups),
        arranged(epilogue, lambda each: _grouped(each.broadcast_to(y.shape), groups)),
    )


def weight_gradient(
    emit: Launcher, x: Buffer, dy: Buffer, dw: Buffer, window: Window, groups: int
) -> None:
    """`dw[group, term, filter of the group]`. The sum over pixels is split between blocks."""
    (_, terms, filters), rank = dw.shape, dy.ndim
    by_filter = _grouped(dy, groups).transpose(rank, rank - 1, *range(rank - 1))
    multiply(
        emit,
        Product(terms, groups, filters, math.prod(dy.shape[:-1]), x.dtype),
        _windows(x, window, groups, rows_are_pixels=False),
        strided_factor(by_filter, 2, groups),
        dw.transpose(1, 0, 2),
        None,
    )
