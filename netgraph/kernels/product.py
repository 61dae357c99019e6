"""Shares the tiles of a product out as work items. Matrix products and convolutions both end here."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Epilogue
from netgraph.ir.formula import Formula, trace
from netgraph.ir.sizes import (
    estimate,
    identity,
    known_equal,
    larger,
    less,
    select,
    smaller,
    table,
    varies,
)
from netgraph.ir.types import ceil_div
from netgraph.kernels.epilogue import CompiledEpilogue
from netgraph.kernels.jit import Kernel, inline, kernel
from netgraph.kernels.launcher import Launcher
from netgraph.kernels.offsets import Offsets, offset_table, share_starts
from netgraph.kernels.strided import VECTORS, AccessKinds, access_kinds, advance, block_function
from netgraph.kernels.target import CACHE_LINE, L2_BYTES, MULTIPLIES_IN_HALVES, VECTOR_BYTES
from netgraph.kernels.tile import COLD, PAUSES, RESUMES, Sum, TileShape, tile_function
from netgraph.kernels.transpose import transpose_square
from netgraph.kernels.vector import Pointer, lanes, load, prefetch, store

NS_PER_MULTIPLY_ADD = (1.5 if MULTIPLIES_IN_HALVES else 0.75) / VECTOR_BYTES
_ITEMS_PER_THREAD = 6
TYPICAL_SIZE = 96
_CHUNK_WORDS = 5
_TILES_THAT_HIDE_A_FETCH = 16
_RESIDENT_BYTES = 40 << 10
_FAR_APART_BYTES = 2048  # for the processor's own prefetcher
# A chunk of a panel stays in L1, unless arithmetic is slow enough for L2 to keep up.
_CHUNK_BYTES = (128 if MULTIPLIES_IN_HALVES else 32) << 10
_LOOKAHEAD_BYTES = L2_BYTES // 4


class Panels(NamedTuple):
    """The right-hand side, cut into columns a tile wide that may be read whole."""

    buffer: Buffer
    batch_offsets: Offsets
    stride: int
    """From one panel to the next."""
    step: int
    """From one term of the sum to the next."""


class Rows(NamedTuple):
    """The left-hand side: see `tile.Sum`."""

    buffer: Buffer
    batch_offsets: Offsets
    offsets: Offsets
    taps: Offsets
    depth: int
    step: int
    tap_offsets: Offsets = Offsets()
    """Where each batch's `tap_count` taps start, if batches are parts of one long sum."""
    tap_count: int = 0


class Staging(NamedTuple):
    """A function applied to a block of rows, or to a panel, just before it is multiplied."""

    side: int
    """0 for the left and 1 for the right, which must be plain matrices with contiguous rows."""
    prologue: Epilogue
    row_stride: int


class _Work(NamedTuple):
    tile_starts: Any
    tiles: int
    blocks: int
    chunks: Any
    chunk_count: int
    columns: int
    panels: int
    group_panels: int
    groups: int
    panel_stride: int
    upcoming_step: int
    lookahead: tuple[int, int, int]
    """After its first block a thread has these weights, and fetches the next layer's, which follow:
    a thread's blocks, the most layers to look ahead, and the size of one."""
    rows_ahead: int
    """If not 0, the left side is prefetched this many rows ahead, in place of the right."""
    rows_fetched: int
    """How many rows of the next block to be staged on the right are prefetched with each tile."""
    inner_batches: int
    """All of them if they lie side by side in the output's rows, as groups do; or else 1."""
    batch_table: Any
    row_strides: Any


def batch_offsets(buffer: Buffer, batch_axes: int) -> Offsets:
    return Offsets(buffer.shape[:batch_axes], buffer.strides[:batch_axes])


@kernel
def _pack_panels(
    start: int, stop: int, b: Pointer, batches: Pointer, packed: Pointer, sizes: tuple[int, ...]
) -> None:
    """For a number of columns that varies. One of the two strides is 1."""
    terms, columns, term_step, column_step, panels, width = sizes
    for item in range(start, stop):
        batch, panel = divmod(item, panels)
        source = b + (batches[batch] + panel * width * column_step)
        target = packed + item * terms * width
        used = min(width, columns - panel * width)
        for column in range(0, used, lanes(b)):
            if column_step == 1:
                for term in range(terms):
                    store(
                        target,
                        term * width + column,
                        load(source, term * term_step + column, used - column),
                    )
            else:
                for term in range(0, terms, lanes(b)):
                    corner = source + (column * column_step + term)
                    transpose_square(
                        corner,
                        column_step,
                        target + (term * width + column),
                        width,
                        used - column,
                        terms - term,
                    )


def _copy_into_panels(emit: Launcher, b: Buffer, packed: Buffer, batch_axes: int) -> None:
    batch, terms, columns = b.shape[:batch_axes], b.shape[batch_axes:-1], b.shape[-1]
    panels, width = packed.shape[batch_axes], packed.shape[-1]
    if varies(columns) and len(terms) == 1 and 1 in b.strides[-2:]:
        offsets = offset_table(emit, batch, batch_offsets(b, batch_axes))
        sizes = (*terms, columns, *b.strides[-2:], panels, width)
        return emit.launch(
            _pack_panels,
            math.prod(batch) * panels,
            b,
            offsets,
            packed,
            sizes,
            cost=0.2 * terms[0] * width,
        )
    whole, rest = divmod(columns, width)
    strides = (*b.strides[:batch_axes], width * b.strides[-1], *b.strides[batch_axes:])
    for first, count, used in ((0, whole, width), (whole, int(rest > 0), rest)):
        source = b.strided((*batch, count, *terms, used), strides, first * width * b.strides[-1])
        emit.copy(source, packed.along(batch_axes, first, first + count).along(-1, 0, used))


def pack(emit: Launcher, b: Buffer, tile: TileShape, batch_axes: int) -> Panels:
    """Copy `b[*batch, *terms, columns]` into panels, ahead of the run if it is a weight."""
    key = (b.memory, identity((b.offset, b.shape, b.strides)), tile.columns)
    known = emit.packed_weights if b.memory.static else emit.packed
    if key not in known:
        batch, terms, width = b.shape[:batch_axes], b.shape[batch_axes:-1], tile.columns
        with emit.once_for_weights(b):
            packed = emit.temporary((*batch, ceil_div(b.shape[-1], width), *terms, width), b.dtype)
            _copy_into_panels(emit, b, packed, batch_axes)
        panels = Panels(
            packed, batch_offsets(packed, batch_axes), packed.strides[batch_axes], width
        )
        if b.memory not in emit.unchanging:
            return panels
        known[key] = panels
    return known[key]


@inline
def _prefetch_rows(block: Pointer, stride: int, first: int, end: int, columns: int) -> None:
    for row in range(first, end):
        for column in range(0, columns, lanes(block) * CACHE_LINE // VECTOR_BYTES):
            prefetch(block, row * stride + column)


@functools.cache
def _product_kernel(
    shape: TileShape,
    finish: CompiledEpilogue,
    side: int,
    prologue: Formula | None,
    kinds: AccessKinds,
) -> Kernel:
    tile, width = tile_function(shape, finish), shape.columns
    tile_size = shape.rows * width
    stage: Any = block_function("map", prologue, kinds) if prologue else None
    operands, itemsize = len(finish.kinds) + 1, shape.weight_dtype.itemsize
    alike = shape.weights is None

    def product(
        start: int,
        stop: int,
        a: Pointer,
        row_offsets: Pointer,
        b: Pointer,
        terms: Sum,
        pointers: Any,
        work: _Work,
        carried: Pointer,
        staged: Any,
    ) -> None:
        for item in range(start, stop):
            rest, group = divmod(item, work.groups)
            rest, inner_batch = divmod(rest, work.inner_batches)
            outer_batch, block = divmod(rest, work.blocks)
            batch = work.batch_table + (outer_batch + inner_batch) * (3 + operands)
            first_tile = block * work.tiles // work.blocks
            last_tile = (block + 1) * work.tiles // work.blocks
            first_panel = group * work.group_panels
            last_panel = min(first_panel + work.group_panels, work.panels)
            left, right, outputs = a + batch[0], b + batch[1], advance(pointers, batch + 3, 1)
            if side == 0:
                scratch, extras, steps = staged
                row, end = work.tile_starts[first_tile], work.tile_starts[last_tile]
                sources = (left + row * steps[len(extras) + 2],) + extras + (scratch,)
                stage(sources, steps, end - row, terms.depth)
                left = scratch + -row_offsets[row]
            fetched, (turns, most, layer) = 0, work.lookahead
            beyond = min(block % turns, most) * layer if most else 0
            for panel in range(first_panel, last_panel):
                weights, column = right + panel * work.panel_stride, panel * width
                if side == 1:
                    weights, extras, steps = staged
                    columns = min(width, work.columns - column)
                    stage((right + column,) + extras + (weights,), steps, terms.depth, columns)
                for index in range(work.chunk_count):
                    chunk = work.chunks + _CHUNK_WORDS * index
                    part = Sum(
                        terms.taps + (batch[2] + chunk[0]),
                        chunk[1],
                        chunk[3],
                        terms.a_step,
                        terms.b_step,
                    )
                    rows_start, length = left + chunk[2] * terms.a_step, chunk[1] * chunk[3]
                    upcoming = weights + (length * terms.b_step + beyond)
                    for at in range(first_tile, last_tile):
                        row = work.tile_starts[at]
                        if alike:  # noqa: SIM102 (Numba drops the branch, which would not type)
                            if work.rows_ahead:
                                ahead = part.taps[0] + row_offsets[row] + work.rows_ahead
                                upcoming = rows_start + ahead
                        if side == 1:
                            end = min(fetched + work.rows_fetched, terms.depth)
                            following = right + last_panel * width
                            _prefetch_rows(
                                following,
                                steps[len(extras) + 2],
                                fetched,
                                end,
                                work.group_panels * width,
                            )
                            fetched = end
                        tile(
                            rows_start, row_offsets + row, work.tile_starts[at + 1] - row, weights,
                            part, upcoming, work.upcoming_step * itemsize,
                            outputs, work.row_strides, row, column, work.columns - column,
                            carried + (at - first_tile) * tile_size, chunk[4],
                        )  # fmt: skip
                        upcoming = upcoming + length * work.upcoming_step
                    weights = weights + length * terms.b_step

    return kernel(product)


def _chunks(taps: int, depth: int, most: int, cold: bool) -> np.ndarray:
    """A sum in parts of about `most` terms: first tap, taps, first k, depth, and the tile's flags."""

    def cut(count: int, size: int) -> list[tuple[int, int]]:
        parts = ceil_div(estimate(count), size)  # any number of parts is right
        return [
            (at * count // parts, (at + 1) * count // parts - at * count // parts)
            for at in range(parts)
        ]

    pairs = list(itertools.product(cut(taps, max(most // estimate(depth), 1)), cut(depth, most)))
    flags = [RESUMES * (at > 0) | PAUSES for at in range(len(pairs))]
    flags[-1] += COLD * cold - PAUSES
    return table(n for (tap, k), flag in zip(pairs, flags, strict=True) for n in (*tap, *k, flag))


def _block_count(
    threads: int, batches: int, tiles: int, panels: int, tile_bytes: int, panel_bytes: int
) -> int:
    """A block of rows stays in cache while the panels go by, and each block reads every panel."""
    block_tiles = select(
        less(L2_BYTES // 3, panels * panel_bytes),
        smaller(larger(L2_BYTES // 2 // tile_bytes, _TILES_THAT_HIDE_A_FETCH), 96),
        larger(smaller(8, L2_BYTES // 8 // tile_bytes), 2),
    )
    blocks = ceil_div(tiles, block_tiles)
    # So that no two threads' shares meet inside a row.
    blocks = select(less(1, blocks), smaller(ceil_div(blocks, threads) * threads, tiles), 1)
    for _ in range(threads - 1):
        items = batches * blocks * panels
        is_uneven = less(0, items % threads) * less(items, threads * _ITEMS_PER_THREAD)
        blocks = smaller(blocks + is_uneven, tiles)
    return blocks


def _stage(
    emit: Launcher, staging: Staging, dtype: np.dtype, rows: int, pitch: int
) -> tuple[Formula, AccessKinds, Any]:
    """The prologue's formula, access kinds and kernel argument, for a block of this size."""
    function, operands = staging.prologue
    formula = trace(function, [dtype, *(each.dtype for each in operands)])
    formula, constants = formula.with_constants_as_inputs()
    operands = (*operands, *map(emit.constant, constants))
    column_strides = [1, *(int(each.size > 1) for each in operands), 1]
    strides = table([*column_strides, staging.row_stride, *[0] * len(operands), pitch])
    return (
        formula,
        access_kinds(column_strides),
        (emit.scratch(rows * pitch, dtype), operands, strides),
    )


def _lookahead(threads: int, blocks: int, weights: Buffer) -> tuple[int, int, int]:
    most = _LOOKAHEAD_BYTES // weights.nbytes if weights.memory.static else 0
    return ceil_div(blocks, threads), most, weights.size


def _batch_table(emit: Launcher, left: Rows, right: Panels, outputs: Sequence[Buffer]) -> Any:
    columns = [left.batch_offsets, right.batch_offsets, left.tap_offsets]
    columns += [batch_offsets(each, each.ndim - 2) for each in outputs]
    return offset_table(emit, outputs[-1].shape[:-2], *columns)


def typical(size: int) -> int:
    """For choices that affect only speed. A size that varies may be large next time."""
    return max(estimate(size), TYPICAL_SIZE) if varies(size) else size


def multiply(
    emit: Launcher,
    shape: TileShape,
    left: Rows,
    right: Panels,
    finish: CompiledEpilogue,
    outputs: Sequence[Buffer],
    staging: Staging | None = None,
    block_tiles: int = 0,
) -> None:
    """`outputs` are the epilogue's operands and the result, each as [*batch, rows, columns]."""
    *batch_shape, rows, columns = outputs[-1].shape
    batches, itemsize, width = math.prod(batch_shape), shape.dtype.itemsize, shape.columns
    tiles = ceil_div(rows, shape.rows)
    panels = ceil_div(columns, width)
    line = CACHE_LINE // itemsize
    if right.buffer.dtype != shape.dtype:
        shape = shape._replace(weights=right.buffer.dtype)
    tap_count = left.tap_count or left.taps.size
    terms = tap_count * left.depth
    # Windows overlap, so a convolution's rows take less cache than their terms suggest.
    steps = [s for n, s in zip(left.offsets.shape, left.offsets.strides, strict=True) if n > 1]
    spacing = 2 * abs(steps[-1]) if steps else 0
    row_terms = terms if left.step > 1 else smaller(terms, larger(spacing, left.depth))
    tile_bytes, panel_bytes = shape.rows * row_terms * itemsize, terms * width * itemsize
    blocks = _block_count(emit.threads, batches, tiles, panels, tile_bytes, panel_bytes)
    blocks = ceil_div(tiles, block_tiles) if block_tiles else blocks
    weight_bytes = estimate(panels * panel_bytes)
    weights_stay = weight_bytes <= L2_BYTES // 2
    group_panels = select(
        less(_RESIDENT_BYTES, panels * panel_bytes),
        1,
        select(less(blocks, emit.threads), 1, panels),
    )

    prologue, kinds, staged = None, AccessKinds(), ()
    if staging and staging.side == 0:
        blocks = larger(blocks, ceil_div(tiles * tile_bytes, L2_BYTES // 6) if weights_stay else 1)
        group_panels, blocks = panels, smaller(ceil_div(blocks, emit.threads) * emit.threads, tiles)
        pitch, staged_rows = ceil_div(terms, line) * line, ceil_div(tiles, blocks) * shape.rows
        left = left._replace(offsets=Offsets((rows,), (pitch,)))
        prologue, kinds, staged = _stage(emit, staging, shape.dtype, staged_rows, pitch)
    elif staging:
        blocks, group_panels = 1, larger(smaller(panels, L2_BYTES // 12 // panel_bytes), 1)
        right = right._replace(step=width)
        prologue, kinds, staged = _stage(emit, staging, shape.dtype, terms, right.step)

    # With several threads, even a small output may last have been in another core's cache.
    cold = (
        emit.threads > 1 or estimate(outputs[-1].nbytes) > L2_BYTES // 2 or VECTORS in finish.kinds
    )
    chunks = _chunks(tap_count, left.depth, _CHUNK_BYTES // (width * itemsize), cold)
    chunk_count = len(chunks) // _CHUNK_WORDS
    side_by_side = len(batch_shape) == 1 and estimate(outputs[-1].strides[0]) < estimate(
        outputs[-1].strides[1]
    )
    work = _Work(
        tile_starts=share_starts(emit, rows, tiles),
        tiles=tiles,
        blocks=blocks,
        chunks=chunks,
        chunk_count=chunk_count,
        columns=columns,
        panels=panels,
        group_panels=group_panels,
        groups=ceil_div(panels, group_panels),
        panel_stride=right.stride,
        # While one chunk of weights is in use, its tiles share out the fetching of the next.
        upcoming_step=smaller(ceil_div(width, tiles // blocks), line)
        if known_equal(right.step, width)
        else 0,
        lookahead=_lookahead(emit.threads, blocks, right.buffer),
        rows_ahead=0,
        rows_fetched=ceil_div(terms, group_panels * tiles * chunk_count),
        inner_batches=batches if side_by_side else 1,
        batch_table=_batch_table(emit, left, right, outputs),
        row_strides=table(each.strides[-2] for each in outputs),
    )
    if (
        weights_stay
        and shape.weights is None
        and estimate(blocks) > 2 * emit.threads
        and estimate(left.step) * itemsize >= _FAR_APART_BYTES
    ):
        work = work._replace(upcoming_step=left.step, rows_ahead=2 * line)
    streams = work.rows_ahead > 0 or estimate(batches) * weight_bytes > _RESIDENT_BYTES
    streams = streams and not (staging and staging.side)
    shape = shape._replace(
        streams=streams, contiguous=left.step == 1, packed=known_equal(right.step, width)
    )
    block_size = ceil_div(tiles, blocks) * shape.rows * width
    terms_of = Sum(
        offset_table(emit, left.taps.shape, left.taps), tap_count, left.depth, left.step, right.step
    )
    emit.launch(
        _product_kernel(shape, finish, staging.side if staging else -1, prologue, kinds),
        batches * blocks * work.groups,
        *(
            left.buffer,
            offset_table(emit, left.offsets.shape, left.offsets),
            right.buffer,
            terms_of,
            tuple(outputs),
            work,
        ),
        emit.scratch(block_size, shape.dtype),
        staged,
        cost=block_size * group_panels * (terms + 16) * NS_PER_MULTIPLY_ADD,
        flush_denormals=True,
    )
