"""The weight gradient: at each point, the inputs' transpose times the output gradients."""

import functools
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.expr import is_finite
from netgraph.ir.formula import trace
from netgraph.ir.sizes import estimate, smaller
from netgraph.ir.types import FLOAT32, ceil_div
from netgraph.ir.window import Window
from netgraph.kernels.emitter import CpuEmitter
from netgraph.kernels.epilogue import CompiledEpilogue
from netgraph.kernels.jit import Kernel, kernel
from netgraph.kernels.launcher import Signal
from netgraph.kernels.offsets import share_starts
from netgraph.kernels.product import NS_PER_MULTIPLY_ADD
from netgraph.kernels.strided import VECTORS
from netgraph.kernels.target import L2_BYTES
from netgraph.kernels.tile import Sum, TileShape, choose_tile, tile_function
from netgraph.kernels.vector import Pointer
from netgraph.kernels.winograd.schemes import LARGE, large_gradient
from netgraph.kernels.winograd.tiling import (
    Grid,
    Images,
    best_algorithm,
    corner,
    grid_of,
    images_of,
    point_stride,
    whole_lines,
)
from netgraph.kernels.winograd.transforms import scatter_function

_POINTS = LARGE.points
_PARTS, _FEWEST_TILES = 8, 32


class _Work(NamedTuple):
    """An item sums one of `parts` parts of the tiles, `block` of them at a time."""

    parts: int
    block: int
    pitches: tuple[int, ...]
    strides: tuple[int, ...]
    zeros: Any
    row_offsets: Any
    row_starts: Any
    row_tiles: int
    total_pitch: Any


@functools.cache
def _gradient_kernel(shape: TileShape) -> Kernel:
    accumulate = CompiledEpilogue(
        trace(lambda product, total: product + total, [FLOAT32] * 2), (VECTORS,)
    )
    tile, width = tile_function(shape, accumulate), shape.columns
    scatter_input = scatter_function(LARGE.input_line, LARGE.span)
    scatter_gradient = scatter_function(large_gradient, LARGE.tile)

    def winograd_gradient(
        start: int,
        stop: int,
        x: Images,
        dy: Images,
        partial: Pointer,
        grid: Grid,
        work: _Work,
        inputs: Pointer,
        gradients: Pointer,
    ) -> None:
        channels, filters = x.geometry[2], dy.geometry[2]
        input_pitch, gradient_pitch = work.pitches
        input_stride, gradient_stride = work.strides
        for part in range(start, stop):
            totals = partial + part * _POINTS * channels * filters
            for at in range(_POINTS * channels * filters):
                totals[at] = 0
            end = (part + 1) * grid.tiles // work.parts
            for first in range(part * grid.tiles // work.parts, end, work.block):
                count = min(work.block, end - first)
                for at in range(count):
                    image, top, left = corner(grid, first + at)
                    source, target = x.data + image * x.image_step, inputs + at * input_pitch
                    place = (top + x.top, left + x.left)
                    scatter_input(source, work.zeros, place, x.geometry, target, input_stride)
                    source = dy.data + image * dy.image_step
                    target = gradients + at * gradient_pitch
                    scatter_gradient(
                        source, work.zeros, (top, left), dy.geometry, target, gradient_stride
                    )
                terms = Sum(work.row_offsets, 1, count, input_pitch, gradient_pitch)
                for point in range(_POINTS):
                    total = totals + point * channels * filters
                    for column in range(0, filters, width):
                        right = gradients + (point * gradient_stride + column)
                        for at in range(work.row_tiles):
                            row = work.row_starts[at]
                            tile(
                                inputs + point * input_stride, work.row_offsets + row,
                                work.row_starts[at + 1] - row, right, terms, right, 0, (total, total),
                                work.total_pitch, row, column, filters - column, total, 0,
                            )  # fmt: skip

    return kernel(winograd_gradient)


def gradient_pays(x: Buffer, window: Window, filters: int) -> bool:
    enough_tiles = estimate(grid_of(x.shape[0], window, LARGE).tiles) >= _PARTS * _FEWEST_TILES
    return enough_tiles and best_algorithm(x, window, filters, 1) == "winograd4"


def weight_gradient(
    emit: CpuEmitter, x: Buffer, dy: Buffer, dw: Buffer, window: Window, redo: Signal
) -> None:
    """`dw` is [1, taps and channels, filters]."""
    grid, channels, filters = grid_of(x.shape[0], window, LARGE), x.shape[-1], dy.shape[-1]
    shape = choose_tile(channels, filters, FLOAT32)._replace(
        streams=False, contiguous=False, packed=False
    )
    pitches = whole_lines(channels), whole_lines(ceil_div(filters, shape.columns) * shape.columns)
    parts = smaller(max(_PARTS, emit.threads), grid.tiles)
    part_tiles = ceil_div(grid.tiles, parts)
    fitting = max(L2_BYTES // 2 // (_POINTS * FLOAT32.itemsize * sum(pitches)), _FEWEST_TILES)
    block = ceil_div(part_tiles, ceil_div(part_tiles, fitting))
    row_tiles = ceil_div(channels, shape.rows)
    row_starts = share_starts(emit, channels, row_tiles)
    work = _Work(
        parts=parts,
        block=block,
        pitches=pitches,
        strides=tuple(point_stride(block * pitch) for pitch in pitches),
        zeros=np.zeros(max(pitches), FLOAT32),
        row_offsets=np.arange(channels, dtype=np.int64),
        row_starts=row_starts,
        row_tiles=row_tiles,
        total_pitch=np.array([filters] * 2, np.int64),
    )
    partial = emit.temporary((parts, _POINTS, channels * filters), FLOAT32)
    emit.launch(
        _gradient_kernel(shape),
        parts,
        *(images_of(x, channels, window.before), images_of(dy, filters), partial, grid, work),
        *(emit.scratch(_POINTS * stride, FLOAT32) for stride in work.strides),
        cost=part_tiles * partial[0].size * NS_PER_MULTIPLY_ADD,
        flush_denormals=True,
    )
    total = emit.temporary((1, *partial.shape[1:]), FLOAT32)
    emit.reduce("sum", lambda part: part, [partial], total)
    emit.matmul(
        emit.constant(LARGE.kernel_transform.T), total[0], dw.reshape(9, channels * filters)
    )
    emit.signal_unless(is_finite, [dw], redo)
