"""The moments and the unbounded histogram of float32 values, in one trip through memory."""

import math
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.expr import fma, is_finite, where
from netgraph.ir.types import FLOAT64, ceil_div
from netgraph.kernels.folding import Running, fold_function
from netgraph.kernels.jit import inline, kernel
from netgraph.kernels.signature import Scratch
from netgraph.kernels.tally import BLOCK
from netgraph.kernels.vector import Pointer
from netgraph.ops.statistics.counting import thread_tables
from netgraph.ops.statistics.log_buckets import count_buckets
from netgraph.ops.statistics.moments import (
    SUM,
    absorb,
    clear,
    count_if,
    count_of,
    greater,
    lesser,
    merge_rows,
)
from netgraph.ops.statistics.summary import (
    BUCKET_SHIFT,
    BUCKETS,
    MOMENTS,
    NANS,
    NEGATIVE,
    NEGATIVE_INFS,
    POSITIVE_INFS,
    ZEROS,
)

_ORDINARY = 2.0**-40, 2.0**40  # beyond these peaks, float32 squares would underflow or overflow
_SAMPLED = 32


def _widen_and_add(low: Any, high: Any, total: Any, squares: Any, x: Any, offset: Any) -> Any:
    deviation = x + offset
    return lesser(x, low), greater(x, high), total + deviation, fma(deviation, deviation, squares)


def _widen_if_finite(low: Any, high: Any, x: Any) -> Any:
    good = is_finite(x)
    return where(good, lesser(x, low), low), where(good, greater(x, high), high)


def _add_if_finite(total: Any, squares: Any, finite: Any, x: Any, scale: Any, offset: Any) -> Any:
    good, deviation = is_finite(x), fma(x, scale, offset)
    total = where(good, total + deviation, total)
    squares = where(good, fma(deviation, deviation, squares), squares)
    return total, squares, count_if(finite, good)


_LOW, _HIGH = Running(np.float32("inf"), lesser), Running(np.float32("-inf"), greater)
_plain_moments = fold_function(_widen_and_add, _LOW, _HIGH, SUM, SUM)
_extremes = fold_function(lambda low, high, x: (lesser(x, low), greater(x, high)), _LOW, _HIGH)
_finite_extremes = fold_function(_widen_if_finite, _LOW, _HIGH)
_finite_sums = fold_function(_add_if_finite, SUM, SUM, SUM)


@inline
def _is_ordinary(low: float, high: float, squares: float) -> bool:
    peak = max(high, -low)
    return squares < math.inf and (peak == 0 or _ORDINARY[0] <= peak <= _ORDINARY[1])


@inline
def _awkward_sums(x: Pointer, size: int, low: float, high: float) -> tuple[Any, ...]:
    """For values of any size, some perhaps not finite. The sums are of `x * factor + offset`."""
    peak, factor = max(high, -low), 1.0
    while 0 < peak * factor < _ORDINARY[0] and factor < 2.0**120:
        factor *= _ORDINARY[1]
    while peak * factor > _ORDINARY[1]:
        factor *= _ORDINARY[0]
    scale = np.float32(factor)
    total, squares, finite = _finite_sums(x, min(size, _SAMPLED), (scale, np.float32(0)))
    offset = -np.float32(total / finite if finite else min(max(0.0, low), high) * factor)
    total, squares, finite = _finite_sums(x, size, (scale, offset))
    return total, squares, int(finite), factor, offset


@inline
def _measure_block(
    x: Pointer, size: int, moments: Pointer, buckets: int, counts: Pointer, upcoming: Pointer
) -> None:
    # Sums are taken about a rough mean, so that a large offset does not drown the spread.
    sampled, finite, factor = min(size, _SAMPLED), size, 1.0
    low, high, total, squares = _plain_moments(x, sampled, (np.float32(0),))
    offset = -np.float32(total / sampled)
    if _is_ordinary(low, high, squares):
        low, high, total, squares = _plain_moments(x, size, (offset,))
    else:
        (low, high), squares = _extremes(x, size, ()), np.float32(math.inf)
    if not _is_ordinary(low, high, squares):
        above = count_of(math.inf, x, size) if high == math.inf else 0
        below = count_of(-math.inf, x, size) if low == -math.inf else 0
        if above or below:
            low, high = _finite_extremes(x, size, ())
        total, squares, finite, factor, offset = _awkward_sums(
            x, size, np.float64(low), np.float64(high)
        )
        moments[POSITIVE_INFS] += above
        moments[NEGATIVE_INFS] += below
        moments[NANS] += size - finite - above - below
    if not finite:
        return
    sums = np.float64(total)
    spread = max(squares - sums * sums / finite, 0.0) / factor**2
    absorb(moments, finite, low, high, (sums / finite - offset) / factor, spread)
    if buckets:
        moments[ZEROS] += count_buckets(x, size, finite, low, high, counts, upcoming)
    elif low <= 0 <= high:
        moments[ZEROS] += count_of(0, x, size)


@kernel
def _measure_pieces(
    start: int,
    stop: int,
    x: Any,
    size: int,
    length: int,
    rows: Pointer,
    buckets: int,
    counts: Pointer,
    upcoming: Any,
) -> None:
    for piece in range(start, stop):
        values, moments = x[0] + piece * x[1], rows + piece * MOMENTS
        end = min(length, size - piece * length)
        clear(moments)
        for at in range(0, end, BLOCK):
            ahead = upcoming[0] + (piece * upcoming[1] + at + min(upcoming[1], BLOCK))
            _measure_block(values + at, min(BLOCK, end - at), moments, buckets, counts, ahead)


@kernel
def _merge_blocks(
    start: int,
    stop: int,
    rows: Pointer,
    blocks: int,
    tables: Pointer,
    threads: int,
    buckets: int,
    counted: int,
    result: Pointer,
) -> None:
    """The buckets after the first `counted` are empty."""
    merge_rows(rows, blocks, MOMENTS, result)
    for bucket in range(buckets):
        result[MOMENTS + bucket] = 0
    for thread in range(threads):
        for bucket in range(counted):
            result[MOMENTS + bucket] += tables[thread * BUCKETS + bucket]


@inline
def _add_value(moments: Pointer, value: float) -> None:
    if not abs(value) < math.inf:
        moments[POSITIVE_INFS if value > 0 else NEGATIVE_INFS if value < 0 else NANS] += 1
    else:
        absorb(moments, 1.0, value, value, value, 0.0)
        moments[ZEROS] += value == 0


@kernel
def measure_few(
    start: int,
    stop: int,
    x: Pointer,
    size: int,
    buckets: int,
    channels: int,
    channel_stride: int,
    result: Pointer,
) -> None:
    """Shapes, masks, biases and scalars are many and small, so each takes one launch to plan."""
    by_channel = result + MOMENTS + buckets
    clear(result)
    for bucket in range(buckets):
        result[MOMENTS + bucket] = 0
    for channel in range(channels):
        clear(by_channel + channel * MOMENTS)
    for at in range(size):
        value = np.float64(x[at])
        _add_value(result, value)
        if channels:
            _add_value(by_channel + at // channel_stride % channels * MOMENTS, value)
        if buckets and 0 < abs(value) < math.inf:
            single = np.float32(value)
            toward_zero = np.int64(single.view(np.uint32)) - (abs(single) > abs(value))
            result[MOMENTS + (toward_zero >> BUCKET_SHIFT)] += 1


class Pieces(NamedTuple):
    """A tensor that is made or read a piece at a time."""

    place: Scratch
    step: int
    """From one piece to the next. With 0, each thread has room for just the piece that it is on."""

    @classmethod
    def of(cls, x: Buffer, length: int) -> "Pieces":
        return cls(Scratch(x, 0), length)


class Measuring:
    """The launches that measure `size` values in pieces of `length`: `take`, and later `finish`.

    If they are max(x, 0), and `rectifies` measures x, its counts of positive values are theirs too.
    """

    def __init__(
        self, emit: Any, size: int, length: int, buckets: int, rectifies: "Measuring | None" = None
    ) -> None:
        self.emit, self.size, self.length, self.buckets = emit, size, length, buckets
        self.rows = emit.temporary([ceil_div(size, length), MOMENTS], FLOAT64)
        self.counts_itself = rectifies is None
        self.tables: Any = rectifies.tables if rectifies else thread_tables(emit, BUCKETS)

    def take(self, x: Pieces, upcoming: Buffer | None = None) -> None:
        """Meanwhile, it fetches the next piece of `upcoming`, or else of `x`."""
        buckets = self.buckets * self.counts_itself
        ahead = x if upcoming is None else Pieces.of(upcoming, self.length)
        self.emit.launch(
            _measure_pieces,
            self.rows.shape[0],
            *(tuple(x), self.size, self.length, self.rows, buckets, self.tables[0], tuple(ahead)),
            cost=(0.25 if buckets else 0.1) * self.length,
        )

    def finish(self, result: Buffer) -> None:
        counted = self.buckets if self.counts_itself else min(self.buckets, NEGATIVE)
        tables = self.tables[1], self.emit.threads, self.buckets, counted
        self.emit.launch(_merge_blocks, 1, self.rows, self.rows.shape[0], *tables, result, cost=1)


def measure_float32(emit: Any, x: Buffer, result: Buffer) -> None:
    """`result` takes the moments, and then the bucket counts if it has room for them."""
    x, measuring = emit.dense(x), Measuring(emit, x.size, BLOCK, result.size - MOMENTS)
    measuring.take(Pieces.of(x, BLOCK))
    measuring.finish(result)
