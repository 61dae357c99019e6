"""Weights, less their zero points, cut into pieces whose products cannot overflow.

Within a group of terms that share a 16-bit sum, the positive weights of a piece add up to at most
128, and so do the negative ones: 128 * 255 fits. Each is also an int8.
"""

from typing import Any, NamedTuple

from netgraph.ir.buffer import Buffer
from netgraph.ir.expr import maximum, minimum
from netgraph.ir.types import INT32, INT64, ceil_div
from netgraph.kernels.integer.tile import (
    BLOCK,
    ENDS,
    FIRST,
    GROUP,
    HAS_VNNI,
    LANES,
    RECORD,
    STEP,
    Packed,
    Runs,
)
from netgraph.kernels.jit import inline, kernel
from netgraph.kernels.launcher import Launcher
from netgraph.kernels.vector import Pointer, lane_max, load, splat, store

_SMALL_GROUP = 1 if HAS_VNNI else 2
_MOST_PIECES = ceil_div(_SMALL_GROUP * 255, 127)
_INSTRUCTIONS_BY_FOURS, _INSTRUCTIONS_BY_TWOS = 5, 6


class _Source(NamedTuple):
    w: Any
    filter_stride: int
    term_stride: int
    zero: Any
    zero_stride: int
    group_filters: int
    group_panels: int
    vectors: int
    runs: int
    depth: int
    steps: int


@inline
def _term_of(row: int) -> int:
    """A block is read in the order 0 1 4 5 2 3 6 7, in which the terms of a group are neighbours."""
    return row & 1 | (row & 2) << 1 | (row & 4) >> 1


@inline
def _read_block(s: _Source, panel: int, j: int, run: int, step: int, block: Pointer) -> int:
    """Fill `block[STEP, LANES]`, with zeros where there is no weight. Returns its first term."""
    group, part = divmod(panel, s.group_panels)
    column = (part * s.vectors + j) * LANES
    first = max(min(step * STEP, s.depth - STEP), 0)
    used, column = min(s.group_filters - column, LANES), column + group * s.group_filters
    for row in range(STEP):
        store(block, row * LANES, splat(block, 0))
        term = first + _term_of(row)
        if step * STEP <= term < s.depth:
            w = s.w + (run * s.depth + term) * s.term_stride
            for at in range(column, column + used):
                block[row * LANES + at - column] = (
                    w[at * s.filter_stride] - s.zero[at * s.zero_stride]
                )
    return first


@inline
def _count_pieces(block: Pointer, group: int) -> tuple[int, int]:
    """How many, and the most that the positive weights of a group may add up to in each."""
    top = above = below = splat(block, 0)
    for leader in range(0, STEP, group):
        positive = negative = splat(block, 0)
        for row in range(leader, leader + group):
            w = load(block, row * LANES)
            top = maximum(top, w)
            positive, negative = positive + maximum(w, 0), negative - minimum(w, 0)
        above, below = maximum(above, positive), maximum(below, negative)
    room = 128 if lane_max(top) < 128 else 127
    return max((lane_max(above) + room - 1) // room, (lane_max(below) + 127) // 128, 1), room


@inline
def _take_piece(block: Pointer, group: int, room: int, piece: Pointer) -> None:
    """Move as much as fits from `block` into `piece`, as bytes."""
    for half in range(2):
        store(piece, half * LANES, splat(block, 0))
    for leader in range(0, STEP, group):
        high, low = splat(block, room), splat(block, -128)
        for row in range(leader, leader + group):
            w = load(block, row * LANES)
            taken = maximum(minimum(w, high), low)
            high, low = high - maximum(taken, 0), low - minimum(taken, 0)
            store(block, row * LANES, w - taken)
            half, byte = divmod(_term_of(row), 4)
            store(piece, half * LANES, load(piece, half * LANES) | (taken & 255) << 8 * byte)


@kernel
def _measure_panels(start: int, stop: int, s: _Source, records: Pointer, block: Pointer) -> None:
    """Choose each panel's group. Its count of blocks is left in place of its first block."""
    for panel in range(start, stop):
        by_fours = by_fewer = 0
        for j in range(s.vectors):
            for run in range(s.runs):
                for step in range(s.steps):
                    _read_block(s, panel, j, run, step, block)
                    by_fours += _count_pieces(block, 4)[0]
                    by_fewer += _count_pieces(block, _SMALL_GROUP)[0]
        is_faster = _INSTRUCTIONS_BY_FOURS * by_fours < _INSTRUCTIONS_BY_TWOS * by_fewer
        fits = by_fours <= _MOST_PIECES * s.vectors * s.runs * s.steps
        fours = is_faster and fits and not HAS_VNNI
        records[panel * RECORD + FIRST] = by_fours if fours else by_fewer
        records[panel * RECORD + GROUP] = 4 if fours else _SMALL_GROUP


@kernel
def _place_panels(start: int, stop: int, records: Pointer, panels: int) -> None:
    first = 0
    for at in range(FIRST, panels * RECORD, RECORD):
        records[at], first = first, first + records[at]


@kernel
def _fill_panels(start: int, stop: int, s: _Source, packed: Packed, block: Pointer) -> None:
    for panel in range(start, stop):
        record = packed.records + panel * RECORD
        extra = record[FIRST] + s.runs * s.steps * s.vectors
        for j in range(s.vectors):
            total = splat(block, 0)
            for run in range(s.runs):
                for step in range(s.steps):
                    term = _read_block(s, panel, j, run, step, block)
                    for row in range(STEP):
                        total = total + load(block, row * LANES)
                    pieces, room = _count_pieces(block, record[GROUP])
                    at = record[FIRST] + (run * s.steps + step) * s.vectors + j
                    for piece in range(pieces):
                        if piece:
                            at, extra = extra, extra + 1
                            packed.places[2 * at], packed.places[2 * at + 1] = run, term
                        _take_piece(block, record[GROUP], room, packed.blocks + at * BLOCK)
            record[ENDS + j] = extra
            store(packed.column_sums, (panel * s.vectors + j) * LANES, total)


def pack(emit: Launcher, w: Buffer, zero: Buffer, groups: int, runs: Runs, vectors: int) -> Packed:
    """`w` is [filters, terms], and `zero` has one value or one for each filter.

    There is room for the worst case, but the blocks lie together, and the rest is never touched.
    """
    filters = w.shape[0] // groups
    group_panels = ceil_div(filters, vectors * LANES)
    panels, panel_blocks = groups * group_panels, runs.number * runs.steps * vectors
    zero_stride = zero.flat().broadcast_to(w.shape[:1]).strides[0]
    sizes = (filters, group_panels, vectors, runs.number, runs.depth, runs.steps)
    source = _Source(w, w.strides[0], w.strides[1], zero, zero_stride, *sizes)
    with emit.once_for_weights(w, zero):
        most = _MOST_PIECES * panels * panel_blocks
        packed = Packed(
            emit.temporary((most, BLOCK), INT32),
            emit.temporary((most, 2), INT32),
            emit.temporary((panels, RECORD), INT64),
            emit.temporary((panels, vectors * LANES), INT32),
        )
        block, cost = emit.scratch(STEP * LANES, INT32), panel_blocks * STEP * LANES
        emit.launch(_measure_panels, panels, source, packed.records, block, cost=cost)
        emit.launch(_place_panels, 1, packed.records, panels, cost=panels)
        emit.launch(_fill_panels, panels, source, packed, block, cost=cost)
    return packed
