"""The forward pass."""

import functools
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Epilogue
from netgraph.ir.formula import trace
from netgraph.ir.sizes import estimate, less, select, smaller, table
from netgraph.ir.types import FLOAT32, ceil_div
from netgraph.ir.window import Window
from netgraph.kernels.epilogue import CompiledEpilogue, compile_epilogue
from netgraph.kernels.jit import Kernel, kernel
from netgraph.kernels.launcher import Launcher, Signal
from netgraph.kernels.offsets import Offsets, offset_table
from netgraph.kernels.patches import by_group
from netgraph.kernels.product import NS_PER_MULTIPLY_ADD, pack
from netgraph.kernels.strided import advance
from netgraph.kernels.target import L2_BYTES
from netgraph.kernels.tile import Sum, TileShape, choose_tile, tile_function
from netgraph.kernels.tuning import Choice
from netgraph.kernels.vector import Pointer
from netgraph.kernels.winograd.schemes import SCHEMES, Scheme
from netgraph.kernels.winograd.tiling import (
    LINE,
    Grid,
    Images,
    corner,
    grid_of,
    images_of,
    point_stride,
    whole_lines,
)
from netgraph.kernels.winograd.transforms import gather_function, scatter_function

_MOST_FILTERS_TOGETHER = 128
_PANELS_PER_READING_OF_INPUTS = 0.35


class _Work(NamedTuple):
    """An item is one block of tiles by `item_panels` panels of one group's filters."""

    blocks: int
    panels: int
    item_panels: int
    together: int
    """How many panels are multiplied at one point before the next, while its inputs are in cache."""
    filters: int
    output: tuple[int, ...]
    pitch: int
    input_stride: int
    product_stride: int
    zeros: Any
    row_offsets: Any
    product_pitch: Any
    output_strides: Any


@functools.cache
def _forward_kernel(scheme: Scheme, shape: TileShape, finish: CompiledEpilogue) -> Kernel:
    tile = tile_function(shape, CompiledEpilogue(trace(lambda x: x, [FLOAT32]), ()))
    scatter = scatter_function(scheme.input_line, scheme.span)
    gather = gather_function(scheme, finish)
    operands = len(finish.kinds) + 1
    points = scheme.points
    height = shape.rows
    width = shape.columns
    fetches = shape.fetches

    def winograd(
        start: int,
        stop: int,
        x: Images,
        weights: Pointer,
        pointers: Any,
        grid: Grid,
        work: _Work,
        inputs: Pointer,
        products: Pointer,
    ) -> bool:
        channels, strides, tainted = x.geometry[2], work.output_strides, False
        terms, panel_size = Sum(work.row_offsets, 1, channels, 1, width), channels * width
        for item in range(start, stop):
            rest, first_panel = divmod(item * work.item_panels, work.panels)
            group, block = divmod(rest, work.blocks)
            first = block * grid.tiles // work.blocks
            count = (block + 1) * grid.tiles // work.blocks - first
            if item == start or first_panel == 0:  # or else the last item left the same inputs
                for at in range(count):
                    image, top, left = corner(grid, first + at)
                    source = x.data + (image * x.image_step + group * channels)
                    place, target = (top + x.top, left + x.left), inputs + at * work.pitch
                    scatter(source, work.zeros, place, x.geometry, target, work.input_stride)
            parts = (count + height - 1) // height
            ahead = min(LINE, (width + parts * fetches - 1) // (parts * fetches))
            for panel in range(first_panel, first_panel + work.item_panels, work.together):
                panels = weights + (group * work.panels + panel) * points * panel_size
                for point in range(points):
                    left_side = inputs + point * work.input_stride
                    result = products + point * work.product_stride
                    for each in range(work.together):
                        here_at = each * points + point
                        next_at = here_at + points
                        if each + 1 == work.together:
                            next_at = point + 1 if point + 1 < points else here_at + 1
                        right = panels + here_at * panel_size
                        upcoming = panels + next_at * panel_size
                        row = 0
                        for part in range(parts):
                            rows = np.int64(np.uint32((part + 1) * count) // np.uint32(parts)) - row
                            tile(
                                left_side, work.row_offsets + row, rows, right, terms,
                                upcoming + part * channels * ahead * fetches, 4 * ahead,
                                (result,), work.product_pitch, row, each * width, width, result, 0,
                            )  # fmt: skip
                            row += int(rows)
                filters = min(work.together * width, work.filters - panel * width)
                column = group * work.filters + panel * width
                for at in range(count):
                    image, top, left = corner(grid, first + at)
                    here = advance(advance(pointers, strides, image), strides + operands, top)
                    here = advance(here, strides + 2 * operands, left)
                    rest_of = (min(grid.size, work.output[0] - top), work.output[1] - left, filters)
                    source = products + at * work.product_pitch[0]
                    tainted |= gather(
                        source, work.product_stride, here, strides + operands, rest_of, column
                    )
        return tainted

    return kernel(winograd)


def _block_count(
    threads: int, tiles: int, channels: int, panels: int, scheme: Scheme, shape: TileShape
) -> int:
    """Small blocks stay in cache, but each block reads all of the weights."""
    point_bytes = scheme.points * FLOAT32.itemsize
    weight_bytes = point_bytes * channels * panels * shape.columns
    tile_bytes = point_bytes * (channels + shape.columns)
    if weight_bytes <= L2_BYTES * 0.6:
        fitting = (L2_BYTES * 3 // 4 - weight_bytes) // tile_bytes // shape.rows
        most = min(max(fitting, 2), 4) * shape.rows
    else:
        most = max(L2_BYTES * 5 // 4 // tile_bytes, 4 * shape.rows)
    blocks = ceil_div(tiles, most)
    return select(
        less(0, blocks * panels % threads),
        smaller(ceil_div(blocks, threads) * threads, tiles),
        blocks,
    )


def _panels_together(threads: int, blocks: int, panels: int, shape: TileShape) -> int:
    """More panels read the inputs less often, but are harder to share out evenly."""

    def time(count: int) -> float:
        return ceil_div(blocks * panels // count, threads) * (count + _PANELS_PER_READING_OF_INPUTS)

    most = max(_MOST_FILTERS_TOGETHER // shape.columns, 1)
    return min((count for count in range(1, most + 1) if panels % count == 0), key=time)


def _transformed_weights(
    emit: Launcher, w: Buffer, groups: int, scheme: Scheme, shape: TileShape
) -> Buffer:
    """[panel, point, channel and filter]"""
    with emit.once_for_weights(w):
        packed = pack(emit, by_group(w.transpose(1, 2, 3, 0), groups), shape, 1).buffer
        panels, panel_size = groups * packed.shape[1], w.shape[-1] * shape.columns
        weights = emit.temporary((panels, scheme.points, panel_size), FLOAT32)
        emit.matmul(
            emit.constant(scheme.kernel_transform), packed.reshape(panels, 9, panel_size), weights
        )
    return weights


def convolve(
    emit: Launcher,
    x: Buffer,
    w: Buffer,
    y: Buffer,
    window: Window,
    groups: int,
    epilogue: Epilogue | None,
    choice: Choice,
    redo: Signal,
) -> None:
    scheme, channels, filters = SCHEMES[choice.algorithm], w.shape[-1], w.shape[0] // groups
    finish, outputs = compile_epilogue(emit, epilogue, y, y.shape) or (None, [])
    assert finish, "a channels-last epilogue always suits"
    grid = grid_of(x.shape[0], window, scheme)
    shape = choose_tile(min(estimate(grid.tiles), 48), filters, FLOAT32, choice.vectors)
    # A block of few tiles takes too few steps to fetch a wide panel at one line a step.
    shape = shape._replace(fetches=2 if shape.columns > 2 * LINE else 1)
    weights = _transformed_weights(emit, w, groups, scheme, shape)
    panels = weights.shape[0] // groups
    blocks = _block_count(emit.threads, grid.tiles, channels, panels, scheme, shape)
    if choice.block:
        blocks = ceil_div(grid.tiles, choice.block * shape.rows)
    most, pitch = ceil_div(grid.tiles, blocks), whole_lines(channels)
    together = _panels_together(emit.threads, groups * estimate(blocks), panels, shape)
    work = _Work(
        blocks=blocks,
        panels=panels,
        item_panels=panels if groups * estimate(blocks) >= 4 * emit.threads else together,
        together=together,
        filters=filters,
        output=window.output,
        pitch=pitch,
        input_stride=point_stride(most * pitch),
        product_stride=point_stride(most * together * shape.columns),
        zeros=np.zeros(pitch, FLOAT32),
        row_offsets=offset_table(emit, [most], Offsets((most,), (pitch,))),
        product_pitch=np.array([together * shape.columns], np.int64),
        output_strides=table(each.strides[axis] for axis in range(3) for each in outputs),
    )
    emit.launch(
        _forward_kernel(scheme, shape, finish),
        groups * blocks * panels // work.item_panels,
        *(images_of(x, channels, window.before), weights, tuple(outputs), grid, work),
        emit.scratch(scheme.points * work.input_stride, FLOAT32),
        emit.scratch(scheme.points * work.product_stride, FLOAT32),
        cost=most * weights[0].size * work.item_panels * NS_PER_MULTIPLY_ADD,
        flush_denormals=True,
        on_signal=redo,
    )
