"""Counts a block of float32 values into the buckets of `summary`, which have no bounds, on the CPU."""

from typing import Any

import numpy as np

from netgraph.ir.expr import bitcast
from netgraph.kernels.jit import inline
from netgraph.kernels.lanes import I1, I64, call
from netgraph.kernels.lazy import intrinsic, types
from netgraph.kernels.tally import WINDOW, tally_function
from netgraph.kernels.vector import Pointer, lanes, load, traced
from netgraph.ops.statistics.moments import count_of
from netgraph.ops.statistics.summary import (
    BUCKET_SHIFT,
    NEGATIVE,
)

_FEW = 48  # up to this many values are cheaper to find one by one than with another window
_SEARCHED = 4


def _place(x: Any, base: Any) -> Any:
    return (bitcast(x, np.uint32) >> BUCKET_SHIFT) - base


_tally_one_sign = tally_function(_place)
_tally_both_signs = tally_function(lambda x, base: (_place(x, base), _place(x, base + NEGATIVE)))


@traced
def _is_under(bits: Any, bucket: Any, least: Any) -> Any:
    """Whether the magnitude is below that bucket's. A `least` of 1 leaves the zeros out."""
    return (bits << 1) - least < (bucket << BUCKET_SHIFT + 1) - least


@intrinsic
def _as_bits(typing: Any, mask: Any) -> Any:
    def lower(context: Any, b: Any, signature: Any, values: Any) -> Any:
        return b.zext(b.bitcast(values[0], type(I64)(mask.width)), I64)

    return types.int64(mask), lower


@intrinsic
def _lowest_bit(typing: Any, bits: Any) -> Any:
    return types.int64(bits), lambda _, b, __, values: call(b, "llvm.cttz.i64", I64, *values, I1(1))


@inline
def _count_under(
    x: Pointer, size: int, bucket: int, left: int, counts: Pointer, with_zeros: bool
) -> int:
    """Find and count the `left` values below that bucket. Returns how many are zeros."""
    at, width, zeros, least = 0, lanes(x), 0, np.uint32(not with_zeros)
    while left > 0 and at < size:
        found = 0
        for part in range(0, _SEARCHED * width, width):
            bits = bitcast(load(x, at + part, size - at - part), np.uint32)
            found |= _as_bits(_is_under(bits, bucket, least)) << part
        while found and left:  # lanes past the end are zeros, and come last
            bits_of_one = np.float32(x[at + _lowest_bit(found)]).view(np.uint32)
            is_zero = bits_of_one & 0x7FFFFFFF == 0
            counts[bits_of_one >> BUCKET_SHIFT] += not is_zero
            zeros += is_zero
            found, left = found & (found - 1), left - 1
        at += _SEARCHED * width
    return zeros


@inline
def count_buckets(
    x: Pointer, size: int, left: int, low: float, high: float, counts: Pointer, upcoming: Pointer
) -> int:
    """Count the `left` finite values, in windows from the largest down. Returns how many are zeros."""
    peak, zeros = np.float32(max(abs(low), abs(high))), -1
    floor = int(np.int64(peak.view(np.uint32)) >> BUCKET_SHIFT) + 1
    while left > _FEW and floor > WINDOW:
        floor -= WINDOW
        if low < 0 < high:
            windows = (counts + floor, counts + (floor + NEGATIVE))
            left -= _tally_both_signs(x, size, (np.uint32(floor),), windows, upcoming)
        else:
            base = floor + (NEGATIVE if low < 0 else 0)
            left -= _tally_one_sign(x, size, (np.uint32(base),), (counts + base,), upcoming)
        if zeros < 0 and left > _FEW:
            zeros = count_of(0, x, size)
            left -= zeros
    if zeros < 0 and left > _FEW:
        zeros = count_of(0, x, size)
        left -= zeros
    return max(zeros, 0) + _count_under(x, size, floor, left, counts, zeros < 0)
