"""The moments of each channel of a float32 tensor, on the CPU. Each lane of a vector has a channel."""

import math
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.expr import bitcast, fma, is_finite, maximum, minimum, where
from netgraph.ir.types import FLOAT32, FLOAT64, INT32, ceil_div
from netgraph.kernels.jit import inline, kernel
from netgraph.kernels.target import lanes_of
from netgraph.kernels.vector import Pointer, any_lane, load, splat, store, traced
from netgraph.ops.statistics.moments import absorb, clear, count_if, greater, lesser, merge_rows
from netgraph.ops.statistics.summary import MOMENTS, NANS, NEGATIVE_INFS, POSITIVE_INFS, ZEROS

_LANES = lanes_of(FLOAT32)
_ROWS = 128
"""Sums are taken about the middle of so few rows' range, which then cannot drown their spread."""

_EXPONENT, _TWO_TO_THE_127 = 0x7F800000, 0x7F000000
_LOW, _HIGH, _FINITE, _ZEROS, _SCALE, _OFFSET, _TOTAL, _SQUARES, _ABOVE, _BELOW, _FOUND = range(
    0, 11 * _LANES, _LANES
)


@traced
def _survey(low: Any, high: Any, finite: Any, zeros: Any, x: Any) -> Any:
    good = is_finite(x)
    low, high = where(good, lesser(x, low), low), where(good, greater(x, high), high)
    return low, high, count_if(finite, good), count_if(zeros, x == 0)


@traced
def _centring(low: Any, high: Any) -> Any:
    """A power of two that keeps squares from overflow and underflow, and the offset to go with it."""
    peak = minimum(maximum(greater(high, -low), 2.0**-120), 2.0**120)
    scale = bitcast(_TWO_TO_THE_127 - (bitcast(peak, INT32) & _EXPONENT), FLOAT32)
    return scale, (low * scale + high * scale) * -0.5


@traced
def _add(total: Any, squares: Any, x: Any, scale: Any, offset: Any) -> Any:
    good, deviation = is_finite(x), fma(x, scale, offset)
    return where(good, total + deviation, total), where(
        good, fma(deviation, deviation, squares), squares
    )


@traced
def _count_infinities(above: Any, below: Any, x: Any) -> Any:
    return count_if(above, x == np.inf), count_if(below, x == -np.inf)


@inline
def _measure_lanes(x: Pointer, rows: int, pitch: int, channels: int, found: Pointer) -> None:
    low, high = splat(x, math.inf), splat(x, -math.inf)
    finite = zeros = total = squares = above = below = splat(x, 0)
    for row in range(rows):
        low, high, finite, zeros = _survey(low, high, finite, zeros, load(x, row * pitch, channels))
    scale, offset = _centring(low, high)
    for row in range(rows):
        total, squares = _add(total, squares, load(x, row * pitch, channels), scale, offset)
    for row in range(rows if any_lane(finite < rows) else 0):
        above, below = _count_infinities(above, below, load(x, row * pitch, channels))
    vectors = low, high, finite, zeros, scale, offset, total, squares, above, below
    for at in range(len(vectors)):
        store(found, at * _LANES, vectors[at])


@kernel
def _measure_channels(
    start: int, stop: int, x: Pointer, rows: int, channels: int, moments: Pointer, found: Pointer
) -> None:
    for item in range(start, stop):
        block, group = divmod(item, (channels + _LANES - 1) // _LANES)
        first, taken = group * _LANES, min(_ROWS, rows - block * _ROWS)
        _measure_lanes(
            x + (block * _ROWS * channels + first), taken, channels, channels - first, found
        )
        for lane in range(min(_LANES, channels - first)):
            own, result = found + lane, moments + (block * channels + first + lane) * MOMENTS
            finite = np.float64(own[_FINITE])
            total = np.float64(own[_TOTAL])
            scale = np.float64(own[_SCALE])
            clear(result)
            if finite:
                spread = max(own[_SQUARES] - total * total / finite, 0.0) / scale**2
                absorb(
                    result,
                    finite,
                    own[_LOW],
                    own[_HIGH],
                    (total / finite - own[_OFFSET]) / scale,
                    spread,
                )
            result[ZEROS], result[NANS] = own[_ZEROS], taken - finite - own[_ABOVE] - own[_BELOW]
            result[POSITIVE_INFS], result[NEGATIVE_INFS] = own[_ABOVE], own[_BELOW]


@kernel
def _merge_channels(
    start: int, stop: int, moments: Pointer, blocks: int, channels: int, result: Pointer
) -> None:
    for channel in range(start, stop):
        merge_rows(
            moments + channel * MOMENTS, blocks, channels * MOMENTS, result + channel * MOMENTS
        )


def measure_channels(emit: Any, x: Buffer, axis: int, result: Buffer) -> None:
    """`result` is [channels, MOMENTS]."""
    channels, others = x.shape[axis], [at for at in range(x.ndim) if at != axis]
    rows = math.prod(x.shape[at] for at in others)
    x, blocks = emit.dense(x.transpose(*others, axis)), ceil_div(rows, _ROWS)
    moments = emit.temporary([blocks, channels, MOMENTS], FLOAT64)
    found = emit.scratch(_FOUND, FLOAT32)
    items = blocks * ceil_div(channels, _LANES)
    emit.launch(_measure_channels, items, x, rows, channels, moments, found, cost=5 * _ROWS)
    emit.launch(_merge_channels, channels, moments, blocks, channels, result, cost=10 * blocks + 10)
