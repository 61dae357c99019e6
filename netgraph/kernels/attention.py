"""softmax(scores(Q @ K.T)) @ V on the CPU, a block of queries by a block of keys at a time.

The softmax is online: each block of keys may raise a row's peak, and what has been summed so far
then fades by exp(old peak - new peak). So the scores never leave the cache.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.expr import bitcast, fma, where
from netgraph.ir.formula import Formula, trace
from netgraph.ir.sizes import known_equal, smaller, table, varies
from netgraph.ir.types import FLOAT32, INT32, ceil_div
from netgraph.kernels.approximations import LN2_HIGH, ROUNDER
from netgraph.kernels.epilogue import CompiledEpilogue
from netgraph.kernels.jit import Kernel, inline, kernel
from netgraph.kernels.launcher import Launcher
from netgraph.kernels.offsets import Offsets, offset_table
from netgraph.kernels.product import NS_PER_MULTIPLY_ADD, typical
from netgraph.kernels.strided import (
    ONE_FOR_A_ROW,
    VECTORS,
    AccessKinds,
    access_kinds,
    advance,
    block_function,
)
from netgraph.kernels.target import lanes_of
from netgraph.kernels.tile import Sum, TileShape, choose_tile, tile_function
from netgraph.kernels.transpose import transpose_square
from netgraph.kernels.vector import (
    Pointer,
    first_lanes,
    lane_max,
    lane_sum,
    load,
    splat,
    store,
    traced,
)

_LANES = lanes_of(FLOAT32)
_MOST_QUERIES, _MOST_KEYS = 288, 160


class _Sizes(NamedTuple):
    queries: int
    keys: int
    depth: int
    width: int
    """Of a value."""
    query_blocks: int
    key_block: int
    q_row: int
    k_row: int
    v_row: int
    y_row: int
    zero_bad_rows: int


class _Block(NamedTuple):
    """A thread's scratch. Each of the first three has a table of its rows' offsets."""

    queries: Any
    scores: Any
    sums: Any
    panel: Any
    peaks: Any
    fades: Any
    totals: Any
    """A vector for each row."""
    query_rows: Any
    score_rows: Any
    pitches: Any
    """The rows of `scores`; and then of `sums`, `fades` and `sums`, as the second product takes them."""


@traced
def _exp_of_negative(x: Any) -> Any:
    """For x <= 0 or NaN. It gives 0 where the result would be denormal."""
    shifted = fma(x, 1 / math.log(2), ROUNDER + 127)
    whole = shifted - (ROUNDER + 127)
    rest = fma(whole, LN2_HIGH - math.log(2), fma(whole, -LN2_HIGH, x))
    series = fma(rest, 1 / 720, 1 / 120)
    for term in (1 / 24, 1 / 6, 1 / 2, 1, 1):
        series = fma(series, rest, term)
    return where(x < -87, 0, series * bitcast(bitcast(shifted, INT32) << 23, FLOAT32))


@traced
def _larger(peak: Any, value: Any) -> Any:
    """It passes over a NaN, which then reaches the whole row through the total."""
    return where(value > peak, value, peak)


@traced
def _shift(peak: Any) -> Any:
    return where(peak == -np.inf, 0, peak)


@inline
def _exponentiate(block: _Block, rows: int, keys: int) -> None:
    pitch, lowest = block.pitches[0], splat(block.scores, -np.inf)
    for row in range(rows):
        scores = block.scores + row * pitch
        even, odd = lowest, lowest
        whole = keys & -2 * _LANES
        for at in range(0, whole, 2 * _LANES):
            even, odd = _larger(even, load(scores, at)), _larger(odd, load(scores, at + _LANES))
        for at in range(whole, keys, _LANES):
            even = _larger(even, where(first_lanes(scores, keys - at), load(scores, at), lowest))
        block.fades[row] = lane_max(_larger(even, odd))
    for row in range(0, rows, _LANES):
        before = load(block.peaks, row)
        peaks = _larger(before, load(block.fades, row))
        store(block.peaks, row, peaks)
        store(block.fades, row, _exp_of_negative(before - _shift(peaks)))
    for row in range(rows):
        scores, shift = block.scores + row * pitch, _shift(block.peaks[row])
        total, whole = load(block.totals, row * _LANES) * block.fades[row], keys & -_LANES
        for at in range(0, whole, _LANES):
            weights = _exp_of_negative(load(scores, at) - shift)
            store(scores, at, weights)
            total += weights
        if whole < keys:
            weights = _exp_of_negative(load(scores, whole) - shift)
            store(scores, whole, weights)
            total += where(first_lanes(scores, keys - whole), weights, 0)
        store(block.totals, row * _LANES, total)


@inline
def _begin(block: _Block, q: Pointer, scale: Any, rows: int, sizes: _Sizes) -> None:
    for row in range(rows):
        target = block.queries + block.query_rows[row]
        for at in range(0, sizes.depth, _LANES):
            store(target, at, load(q, row * sizes.q_row + at, sizes.depth - at) * scale)
        block.peaks[row] = -np.inf
        store(block.totals, row * _LANES, splat(q, 0))
    for at in range(0, rows * block.pitches[1], _LANES):
        store(block.sums, at, splat(q, 0))


@inline
def _end(block: _Block, y: Pointer, rows: int, sizes: _Sizes) -> None:
    for row in range(rows):
        total = lane_sum(load(block.totals, row * _LANES))
        sums = block.sums + row * block.pitches[1]
        share, zeroed = np.float32(1) / total, sizes.zero_bad_rows and not total > 0
        for at in range(0, sizes.width, _LANES):
            value = splat(y, 0) if zeroed else load(sums, at) * share
            store(y, row * sizes.y_row + at, value, sizes.width - at)


@inline
def _score_one_row(block: _Block, k: Pointer, rows: int, keys: int, sizes: _Sizes) -> None:
    for key in range(keys):
        total = splat(k, 0)
        for at in range(0, sizes.depth, _LANES):
            total = fma(
                load(block.queries, at), load(k, key * sizes.k_row + at, sizes.depth - at), total
            )
        block.scores[key] = lane_sum(total)


@inline
def _weigh_one_row(block: _Block, v: Pointer, rows: int, keys: int, sizes: _Sizes) -> None:
    for at in range(0, sizes.width, _LANES):
        even, odd, left = load(block.sums, at) * block.fades[0], splat(v, 0), sizes.width - at
        for key in range(keys):
            even, odd = odd, fma(load(v, key * sizes.v_row + at, left), block.scores[key], even)
        store(block.sums, at, even + odd)


def _tiled_steps(first: TileShape, second: TileShape) -> tuple[Any, Any]:
    """The two products for many rows. Each packs a panel, which then stays in L1 for all of them."""
    score = tile_function(first, CompiledEpilogue(trace(lambda x: x, [FLOAT32]), ()))
    weigh = tile_function(
        second,
        CompiledEpilogue(
            trace(lambda x, sums, fade: fma(sums, fade, x), [FLOAT32] * 3), (VECTORS, ONE_FOR_A_ROW)
        ),
    )
    (height, width), (weighed_height, weighed_width) = (
        (each.rows, each.columns) for each in (first, second)
    )

    @inline
    def score_rows(block: _Block, k: Pointer, rows: int, keys: int, sizes: _Sizes) -> None:
        terms, panel = Sum(block.query_rows, 1, sizes.depth, 1, width), block.panel
        for column in range(0, keys, width):
            for key in range(column, min(column + width, keys), _LANES):
                for at in range(0, sizes.depth, _LANES):
                    target = panel + (at * width + key - column)
                    transpose_square(
                        k + (key * sizes.k_row + at),
                        sizes.k_row,
                        target,
                        width,
                        keys - key,
                        sizes.depth - at,
                    )
            for row in range(0, rows, height):
                score(
                    block.queries, block.query_rows + row, min(height, rows - row), panel, terms, panel, 0,
                    (block.scores,), block.pitches, row, column, width, panel, 0,
                )  # fmt: skip

    @inline
    def weigh_rows(block: _Block, v: Pointer, rows: int, keys: int, sizes: _Sizes) -> None:
        terms, panel = Sum(block.score_rows, 1, keys, 1, weighed_width), block.panel
        for column in range(0, sizes.width, weighed_width):
            for key in range(keys):
                for at in range(0, min(weighed_width, sizes.width - column), _LANES):
                    value = load(v, key * sizes.v_row + column + at, sizes.width - column - at)
                    store(panel, key * weighed_width + at, value)
            for row in range(0, rows, weighed_height):
                weigh(
                    block.scores, block.score_rows + row, min(weighed_height, rows - row), panel,
                    terms, panel, 0, (block.sums, block.fades, block.sums), block.pitches + 1, row,
                    column, weighed_width, panel, 0,
                )  # fmt: skip

    return score_rows, weigh_rows


@functools.cache
def _attention_kernel(
    tiles: tuple[TileShape, TileShape] | None, formula: Formula, kinds: AccessKinds
) -> Kernel:
    score, weigh = _tiled_steps(*tiles) if tiles else (_score_one_row, _weigh_one_row)
    adjust = block_function("map", formula, kinds)
    adjusts = not formula.is_identity
    pointers = len(kinds)

    def attention(
        start: int, stop: int, tensors: Any, scale: Pointer, operands: Any, steps: Pointer,
        batches: Pointer, sizes: _Sizes, block: _Block,
    ) -> None:  # fmt: skip
        """`steps` has four rows of strides for `adjust`: to the next column and row within a
        block, and then to a block's first query and first key."""
        for item in range(start, stop):
            batch, part = divmod(item, sizes.query_blocks)
            first = part * sizes.queries // sizes.query_blocks
            rows = (part + 1) * sizes.queries // sizes.query_blocks - first
            offsets = batches + batch * (4 + pointers)
            q, k, v, y = advance(tensors, offsets, 1)
            here = advance((block.scores,) + operands + (block.scores,), offsets + 4, 1)
            here = advance(here, steps + 2 * pointers, first)
            _begin(block, q + first * sizes.q_row, scale[0], rows, sizes)
            for key in range(0, sizes.keys, sizes.key_block):
                keys = min(sizes.key_block, sizes.keys - key)
                score(block, k + key * sizes.k_row, rows, keys, sizes)
                if adjusts:
                    adjust(advance(here, steps + 3 * pointers, key), steps, rows, keys)
                _exponentiate(block, rows, keys)
                weigh(block, v + key * sizes.v_row, rows, keys, sizes)
            _end(block, y + first * sizes.y_row, rows, sizes)

    return kernel(attention)


def _padded(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit


def attend(
    emit: Launcher,
    tensors: Sequence[Buffer],
    scale: Buffer,
    formula: Formula,
    operands: Sequence[Buffer],
    zero_bad_rows: bool,
) -> None:
    """`tensors` are Q, K, V and the result, as [*batch, queries or keys, depth]. None is empty.

    Q is multiplied by `scale`. `formula` takes a product and the `operands`, as [*batch, queries, keys].
    With `zero_bad_rows`, a query whose softmax would be NaN gives zeros.
    """
    q, k, v, y = (x if x.shape[-1] == 1 or x.strides[-1] == 1 else emit.dense(x) for x in tensors)
    (*batch, queries, depth), (keys, width) = q.shape, v.shape[-2:]
    formula, constants = formula.with_constants_as_inputs()
    operands = [
        *operands,
        *(emit.constant(each).broadcast_to((*batch, queries, keys)) for each in constants),
    ]
    tiles, most_rows, key_unit, sums_pitch = None, 1, _LANES, _padded(width, _LANES)
    if not known_equal(queries, 1):
        # A narrow tile wastes less on a number of keys that may be small.
        shapes = [(typical(queries), keys, 2 * varies(keys)), (typical(queries), width, 0)]
        first, second = (
            choose_tile(m, n, FLOAT32, vectors)._replace(streams=False) for m, n, vectors in shapes
        )
        tiles, most_rows, key_unit = (first, second), _MOST_QUERIES, first.columns
        sums_pitch = _padded(width, second.columns)
    most_keys = _padded(_MOST_KEYS, key_unit)
    key_block = _padded(ceil_div(keys, ceil_div(keys, most_keys)), key_unit)
    query_pitch, score_pitch = _padded(depth, _LANES), most_keys + _LANES
    block = _Block(
        queries=emit.scratch(most_rows * query_pitch, FLOAT32),
        scores=emit.scratch(most_rows * score_pitch, FLOAT32),
        sums=emit.scratch(most_rows * sums_pitch, FLOAT32),
        panel=emit.scratch(max(depth * key_unit, most_keys * sums_pitch), FLOAT32),
        peaks=emit.scratch(_padded(most_rows, _LANES), FLOAT32),
        fades=emit.scratch(_padded(most_rows, _LANES), FLOAT32),
        totals=emit.scratch(most_rows * _LANES, FLOAT32),
        query_rows=np.arange(most_rows, dtype=np.int64) * query_pitch,
        score_rows=np.arange(most_rows, dtype=np.int64) * score_pitch,
        pitches=table([score_pitch, sums_pitch, 1, sums_pitch]),
    )
    columns, rows = ([each.strides[axis] for each in operands] for axis in (-1, -2))
    steps = table([1, *columns, 1, score_pitch, *rows, score_pitch, 0, *rows, 0, 0, *columns, 0])
    starts = [Offsets(tuple(batch), each.strides[:-2]) for each in (q, k, v, y, *operands)]
    query_blocks = ceil_div(queries, most_rows)
    row_steps = (q.strides[-2], k.strides[-2], v.strides[-2], y.strides[-2])
    sizes = _Sizes(
        queries, keys, depth, width, query_blocks, key_block, *row_steps, int(zero_bad_rows)
    )
    emit.launch(
        _attention_kernel(tiles, formula, access_kinds([1, *columns, 1])),
        math.prod(batch) * query_blocks,
        *((q, k, v, y), scale, tuple(operands), steps),
        offset_table(emit, batch, *starts[:4], Offsets(), *starts[4:], Offsets()),
        sizes,
        block,
        cost=100
        + (smaller(queries, most_rows) + 8) * keys * (depth + width + 32) * NS_PER_MULTIPLY_ADD,
        flush_denormals=True,
    )
