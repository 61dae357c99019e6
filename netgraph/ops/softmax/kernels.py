"""Softmax on the CPU: the peak, then the exponentials and their total, then the scaling.

The search for the peak passes over a NaN, which then reaches every result through the total.
"""

import functools
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.expr import exp, log, where
from netgraph.ir.sizes import larger
from netgraph.ir.types import ceil_div
from netgraph.kernels.emitter import CpuEmitter
from netgraph.kernels.jit import Kernel, kernel
from netgraph.kernels.target import lanes_of
from netgraph.kernels.vector import (
    first_lanes,
    lane_max,
    lane_sum,
    lanes,
    like,
    load,
    splat,
    store,
    traced,
)

_BLOCK_ELEMENTS = 2048


@traced
def _larger(peak: Any, value: Any) -> Any:
    return where(value > peak, value, peak)


@functools.cache
def _contiguous_kernel(logarithmic: bool) -> Kernel:
    """Each pass covers a block of rows, so that short rows overlap in the CPU's pipeline."""

    def softmax(
        start: int, stop: int, x: Any, y: Any, peaks: Any, totals: Any, length: int, block: int
    ) -> None:
        width = lanes(x)
        whole = length - length % width
        rest, in_rest = length - whole, first_lanes(x, length - whole)
        for first in range(start, stop, block):
            last = min(first + block, stop)
            for row in range(first, last):
                source, peak = x + row * length, splat(x, -np.inf)
                if rest:
                    peak = _larger(peak, where(in_rest, load(source, whole, rest), peak))
                for at in range(0, whole, width):
                    peak = _larger(peak, load(source, at))
                peaks[row] = lane_max(peak)
            for row in range(first, last):
                source, target, top = x + row * length, y + row * length, peaks[row]
                total = splat(x, 0)
                for at in range(0, whole, width):
                    value = exp(load(source, at) - top)
                    total += value
                    if not logarithmic:
                        store(target, at, value)
                if rest:
                    value = exp(load(source, whole, rest) - top)
                    total += where(in_rest, value, 0)
                    if not logarithmic:
                        store(target, whole, value, rest)
                totals[row] = lane_sum(total)
            for row in range(first, last):
                source, target, top = x + row * length, y + row * length, peaks[row]
                adjust = log(totals[row]) if logarithmic else like(x, 1) / totals[row]
                for at in range(0, length, width):
                    left = length - at
                    if logarithmic:
                        store(target, at, load(source, at, left) - top - adjust, left)
                    else:
                        store(target, at, load(target, at, left) * adjust, left)

    return kernel(softmax)


@functools.cache
def _strided_kernel(logarithmic: bool) -> Kernel:
    """An item is one vector of neighbouring positions."""

    def softmax_strided(
        start: int, stop: int, x: Any, y: Any, peaks: Any, totals: Any, length: int, inner: int
    ) -> None:
        vectors = (inner + lanes(x) - 1) // lanes(x)
        for item in range(start, stop):
            outer, column = item // vectors, item % vectors * lanes(x)
            first, left = outer * length * inner + column, inner - column
            peak, total = splat(x, -np.inf), splat(x, 0)
            for step in range(length):
                peak = _larger(peak, load(x, first + step * inner, left))
            for step in range(length):
                value = exp(load(x, first + step * inner, left) - peak)
                total += value
                if not logarithmic:
                    store(y, first + step * inner, value, left)
            adjust = log(total) if logarithmic else 1 / total
            for step in range(length):
                at = first + step * inner
                if logarithmic:
                    store(y, at, load(x, at, left) - peak - adjust, left)
                else:
                    store(y, at, load(y, at, left) * adjust, left)
            store(peaks, outer * inner + column, peak, left)
            store(totals, outer * inner + column, total, left)

    return kernel(softmax_strided)


def launch(emit: CpuEmitter, logarithmic: bool, x: Buffer, *outputs: Buffer) -> None:
    """Write Y, the peaks and the totals. X is (outer, length, inner), and Y may be X."""
    outer, length, inner = x.shape
    if inner == 1:
        chosen, items, cost = _contiguous_kernel(logarithmic), outer, 10 + 0.5 * length
        last = larger(_BLOCK_ELEMENTS // larger(length, 1), 1)
    else:
        chosen, cost, last = _strided_kernel(logarithmic), 10 + 6 * length, inner
        items = outer * ceil_div(inner, lanes_of(x.dtype))
    # Probabilities below 1e-38 would slow down this kernel and every one that reads them.
    emit.launch(chosen, items, x, *outputs, length, last, cost=cost, flush_denormals=True)
