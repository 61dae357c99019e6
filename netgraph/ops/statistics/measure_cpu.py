"""The moments and the unbounded histogram of float32 values, in one trip through memory."""

import math
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.expr import fma, is_finite, maximum, where
from netgraph.ir.types import FLOAT64, ceil_div
from netgraph.kernels.jit import inline, kernel
from netgraph.kernels.vector import (
    Pointer,
    any_lane,
    lane_max,
    lane_min,
    lane_sum,
    lanes,
    like,
    load,
    splat,
    store,
    traced,
)
from netgraph.ops.statistics.counting import BLOCK, WINDOW, tally, tally_scratch, thread_tables
from netgraph.ops.statistics.summary import (
    BUCKET_SHIFT,
    BUCKETS,
    FINITE,
    MAXIMUM,
    MEAN,
    MINIMUM,
    MOMENTS,
    NANS,
    NEGATIVE,
    NEGATIVE_INFS,
    POSITIVE_INFS,
    SPREAD,
    ZEROS,
)

_ORDINARY = 2.0**-40, 2.0**40  # beyond these peaks, float32 squares would underflow or overflow
_FEW = 24  # up to this many values are cheaper to find one by one than with another window
_MAGNITUDE_BITS = 0x7FFFFFFF


@inline
def _clear(moments: Pointer) -> None:
    for column in range(MOMENTS):
        moments[column] = 0
    moments[MINIMUM], moments[MAXIMUM] = math.inf, -math.inf


@inline
def _absorb(
    moments: Pointer, count: float, low: float, high: float, mean: float, spread: float
) -> None:
    """Merge in the summary of some more finite values."""
    if count:
        gap, share = mean - moments[MEAN], count / (moments[FINITE] + count)
        moments[SPREAD] += spread + gap * gap * share * moments[FINITE]
        moments[MEAN] += gap * share
        moments[FINITE] += count
        moments[MINIMUM] = low if low < moments[MINIMUM] else moments[MINIMUM]
        moments[MAXIMUM] = high if high > moments[MAXIMUM] else moments[MAXIMUM]


@inline
def _measure_one_by_one(
    x: Pointer, bits: Pointer, size: int, moments: Pointer, counts: Pointer, buckets: int
) -> None:
    """For any values at all, in float64."""
    finite, low, high, centre, total, squares = 0.0, math.inf, -math.inf, 0.0, 0.0, 0.0
    for at in range(size):
        value = np.float64(x[at])
        if not abs(value) < math.inf:
            moments[POSITIVE_INFS if value > 0 else NEGATIVE_INFS if value < 0 else NANS] += 1
            continue
        if value == 0:
            moments[ZEROS] += 1
        elif buckets:
            counts[np.int64(bits[at]) >> BUCKET_SHIFT] += 1
        centre = centre if finite else value
        low, high = value if value < low else low, value if value > high else high
        finite, total, squares = (
            finite + 1,
            total + (value - centre),
            squares + (value - centre) ** 2,
        )
    _absorb(moments, finite, low, high, centre + total / finite, squares - total * total / finite)


@traced
def _lesser(a: Any, b: Any) -> Any:
    """One instruction, unlike `minimum`. It gives `b` if `a` is NaN."""
    return where(a < b, a, b)


@traced
def _greater(a: Any, b: Any) -> Any:
    return where(a > b, a, b)


@traced
def _add_sums(total: Any, squares: Any, x: Any, scale: Any, minus_centre: Any) -> Any:
    deviation = fma(x, scale, minus_centre)
    return total + deviation, fma(deviation, deviation, squares)


@traced
def _finite_or(x: Any, other: Any) -> Any:
    return where(is_finite(x), x, other)


@traced
def _count(total: Any, condition: Any) -> Any:
    return where(condition, total + 1, total)


@inline
def _count_buckets(
    bits: Pointer, size: int, left: int, low: float, high: float, carries: Pointer, counts: Pointer
) -> None:
    """Count the `left` values that are not zero, in windows of buckets from the largest down."""
    peak = np.float32(high if high > -low else -low)
    floor = int(np.int64(peak.view(np.uint32)) >> BUCKET_SHIFT) + 1
    while left > _FEW and floor > WINDOW:
        floor -= WINDOW
        for sign in range(0 if high > 0 else NEGATIVE, BUCKETS if low < 0 else NEGATIVE, NEGATIVE):
            left -= tally(bits, size, BUCKET_SHIFT, sign + floor, carries, counts)
    limit, at, width = floor << BUCKET_SHIFT, 0, lanes(bits)
    while left > 0 and at < size:
        a, b = load(bits, at), load(bits, at + width)
        if any_lane(_lesser((a & _MAGNITUDE_BITS) - 1, (b & _MAGNITUDE_BITS) - 1) < limit - 1):
            for each in range(at, at + 2 * width):
                word = np.int64(bits[each])
                missed = int(0 < (word & _MAGNITUDE_BITS) < limit)
                counts[word >> BUCKET_SHIFT] += missed
                left -= missed
        at += 2 * width


@inline
def _extremes(x: Pointer, bits: Pointer, size: int, moments: Pointer) -> tuple[Any, Any, int]:
    """Of the finite values. Zeros and infinities are counted into `moments`, and their sum returned."""
    width, none = lanes(x), splat(bits, 0)
    low, high, zeros = splat(x, math.inf), splat(x, -math.inf), none
    other_low, other_high, other_zeros = low, high, none
    for at in range(0, size, 2 * width):
        a, b = load(x, at), load(x, at + width)
        low, high, zeros = _lesser(a, low), _greater(a, high), _count(zeros, a == 0)
        other_low, other_high = _lesser(b, other_low), _greater(b, other_high)
        other_zeros = _count(other_zeros, b == 0)
    least, most = lane_min(_lesser(low, other_low)), lane_max(_greater(high, other_high))
    moments[ZEROS] = lane_sum(zeros + other_zeros)
    if least == -math.inf or most == math.inf:
        low, high, above, below = splat(x, math.inf), splat(x, -math.inf), none, none
        for at in range(0, size, width):
            a = load(x, at)
            low, high = (
                _lesser(_finite_or(a, math.inf), low),
                _greater(_finite_or(a, -math.inf), high),
            )
            above, below = _count(above, a == math.inf), _count(below, a == -math.inf)
        least, most = lane_min(low), lane_max(high)
        moments[POSITIVE_INFS], moments[NEGATIVE_INFS] = lane_sum(above), lane_sum(below)
    return np.float64(least), np.float64(most), int(moments[POSITIVE_INFS] + moments[NEGATIVE_INFS])


@inline
def _measure_vectors(
    x: Pointer, bits: Pointer, size: int, moments: Pointer, buckets: int, scratch: Any, wary: bool
) -> bool:
    """For an even number of vectors. Returns whether some are not finite: the next block is then `wary`."""
    least, most, infinite = _extremes(x, bits, size, moments)
    width, peak, factor = lanes(x), max(most, -least), 1.0
    while 0 < peak * factor < _ORDINARY[0] and factor < 2.0**120:
        factor *= _ORDINARY[1]
    while peak * factor > _ORDINARY[1]:
        factor *= _ORDINARY[0]
    # Sums are taken about a rough mean, so that a large offset does not drown the spread.
    scale, first, second = like(x, factor), load(x, 0), load(x, width)
    samples = lane_sum(_count(_count(splat(bits, 0), is_finite(first)), is_finite(second)))
    some = lane_sum(fma(_finite_or(first, 0), scale, _finite_or(second, 0) * scale))
    centre = (
        some / samples if samples else min(max(0.0, least), most) * factor if least <= most else 0.0
    )
    offset, finite, nothing = -like(x, centre), size, splat(x, 0)
    even = odd = (nothing, nothing)
    wary = wary or infinite > 0
    if not wary:
        for at in range(0, size, 2 * width):
            even = _add_sums(even[0], even[1], load(x, at), scale, offset)
            odd = _add_sums(odd[0], odd[1], load(x, at + width), scale, offset)
        wary = any_lane(~is_finite(even[1] + odd[1]))
    if wary:
        even, odd, counted = (nothing, nothing), (nothing, nothing), splat(bits, 0)
        for at in range(0, size, width):
            deviation = fma(load(x, at), scale, offset)
            good, (total, squares), even = is_finite(deviation), even, odd
            odd = (
                where(good, total + deviation, total),
                where(good, fma(deviation, deviation, squares), squares),
            )
            counted = _count(counted, good)
        finite = int(lane_sum(counted))
        moments[NANS] = size - finite - infinite
    if finite:
        sums, power = np.float64(lane_sum(even[0] + odd[0])), np.float64(lane_sum(even[1] + odd[1]))
        spread = max(power - sums * sums / finite, 0.0) / factor**2
        _absorb(moments, finite, least, most, (sums / finite - offset) / factor, spread)
        if buckets:
            _count_buckets(
                bits, size, finite - int(moments[ZEROS]), least, most, scratch[0], scratch[1]
            )
    return finite < size


@kernel
def _measure_blocks(
    start: int,
    stop: int,
    x: Pointer,
    bits: Pointer,
    size: int,
    rows: Pointer,
    buckets: int,
    scratch: Any,
    rectified: tuple[Pointer, Pointer, int],
) -> None:
    """`rectified` is where max(x, 0) goes, its bits, and how many rows later its moments go, if at all."""
    wary = False
    for block in range(start, stop):
        first = block * BLOCK
        length = min(BLOCK, size - first)
        done = length & (-2 * lanes(x))
        values, words, moments, counted = x + first, bits + first, rows + block * MOMENTS, buckets
        for turn in range(2 if rectified[2] else 1):
            if turn:
                for at in range(0, length, lanes(x)):
                    store(
                        rectified[0],
                        first + at,
                        maximum(load(values, at, length - at), 0),
                        length - at,
                    )
                values, words = rectified[0] + first, rectified[1] + first
                moments, counted = moments + rectified[2] * MOMENTS, 0
            _clear(moments)
            if done:
                wary = _measure_vectors(values, words, done, moments, counted, scratch, wary)
            _measure_one_by_one(
                values + done, words + done, length - done, moments, scratch[1], counted
            )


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
    _clear(result)
    for block in range(blocks):
        row = rows + block * MOMENTS
        _absorb(result, row[FINITE], row[MINIMUM], row[MAXIMUM], row[MEAN], row[SPREAD])
        for column in range(ZEROS, MOMENTS):
            result[column] += row[column]
    for bucket in range(buckets):
        result[MOMENTS + bucket] = 0
    for thread in range(threads):
        for bucket in range(counted):
            result[MOMENTS + bucket] += tables[thread * BUCKETS + bucket]


@kernel
def measure_few_integers(
    start: int, stop: int, x: Pointer, size: int, buckets: int, result: Pointer
) -> None:
    """Shapes, positions and masks are many and small, so each takes one launch."""
    _clear(result)
    for bucket in range(buckets):
        result[MOMENTS + bucket] = 0
    for at in range(size):
        value = np.float64(x[at])
        _absorb(result, 1.0, value, value, value, 0.0)
        if value == 0:
            result[ZEROS] += 1
        elif buckets:
            single = np.float32(value)
            toward_zero = np.int64(single.view(np.uint32)) - (abs(single) > abs(value))
            result[MOMENTS + (toward_zero >> BUCKET_SHIFT)] += 1


def measure_float32(emit: Any, x: Buffer, result: Buffer, *rectified: Buffer) -> None:
    """`result` takes the moments, and then the bucket counts if it has room for them.

    `rectified` may be another such result and a tensor, for max(x, 0). Its buckets are those of
    the positive values, so they need no counting.
    """
    x, blocks, buckets = emit.dense(x), ceil_div(x.size, BLOCK), result.size - MOMENTS
    rows, y = (
        emit.temporary([2 if rectified else 1, blocks, MOMENTS], FLOAT64),
        rectified[1] if rectified else x,
    )
    own_counts, tables = thread_tables(emit, BUCKETS)
    emit.launch(
        _measure_blocks,
        blocks,
        *(x, x.reinterpret(x.shape, np.uint32), x.size, rows, buckets),
        (tally_scratch(emit), own_counts),
        (y, y.reinterpret(y.shape, np.uint32), blocks if rectified else 0),
        cost=(0.3 if buckets else 0.1) * BLOCK,
    )
    for at, (target, counted) in enumerate(
        zip([result, *rectified[:1]], (buckets, min(buckets, NEGATIVE)), strict=False)
    ):
        emit.launch(
            _merge_blocks,
            1,
            rows[at],
            blocks,
            tables,
            emit.threads,
            buckets,
            counted,
            target,
            cost=1,
        )
