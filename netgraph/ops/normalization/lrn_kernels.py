"""LRN on the CPU. Each input is read from memory once, and the backward pass recomputes the scale.

A window's sum is always added up afresh. A running sum would lose precision after a large value,
and would carry a NaN on to channels whose windows do not hold it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.expr import bitcast, exp, fma, log, power, where
from netgraph.ir.types import FLOAT32, INT32, ceil_div
from netgraph.kernels.emitter import CpuEmitter
from netgraph.kernels.jit import Kernel, inline, kernel
from netgraph.kernels.target import lanes_of
from netgraph.kernels.vector import Pointer, Vec, lanes, load, prefetch, splat, store, traced

_SCRATCH_BYTES = 24 << 10  # stays in the level 1 cache
_FEW_CHANNELS, _SHORT_STEP = 8, 128
_INVERSE_FOURTH_ROOT_BITS = 0x4F58CAE5  # less a quarter of a float's bits, a guess within 3.2%

Powers = Callable[[Any, Any], tuple[Any, Any]]
"""`(s, beta) -> (s ** -beta, 1 / s)`"""


class Neighbourhood(NamedTuple):
    """`scale = bias + weight * (sum of squares from `before` channels below to `after` above)`"""

    before: int
    after: int
    weight: Any
    beta: Any
    bias: Any


class _Tiling(NamedTuple):
    """An item is `block` of the `positions` (in one image, if the channels are strided)."""

    channels: int
    positions: int
    block: int
    pitch: int
    """How far apart the rows of the scratch are."""
    lookahead: int
    """How far on lies the memory that will be needed next."""


@traced
def _three_quarters(s: Any, beta: Any) -> tuple[Any, Any]:
    """Multiplications alone, which run several times as fast as two roots and a division."""
    root = bitcast(_INVERSE_FOURTH_ROOT_BITS - (bitcast(s, INT32) >> 2), FLOAT32)
    for _ in range(2):  # each step cubes the error
        square = root * root
        error = fma(s * square, -square, 1)
        root = fma(root * error, fma(error, 5 / 32, 1 / 4), root)
    root = where(s == np.inf, 0, root)
    square = root * root
    return square * root, square * square


@traced
def _by_logarithm(s: Any, beta: Any) -> tuple[Any, Any]:
    return exp(-beta * log(s)), 1 / s


@traced
def _any_power(s: Any, beta: Any) -> tuple[Any, Any]:
    return power(s, -beta), 1 / s


def _fastest_powers(window: Neighbourhood, dtype: np.dtype) -> Powers:
    scale_is_positive = window.bias >= np.finfo(dtype).tiny and window.weight >= 0
    if dtype != FLOAT32 or not scale_is_positive or window.beta == 0:
        return _any_power
    return _three_quarters if window.beta == 0.75 else _by_logarithm


@inline
def _sum(values: Pointer, at: int, count: int, stride: int) -> Vec:
    total = load(values, at)
    for index in range(1, count):
        total += load(values, at + index * stride)
    return total


@inline
def _clear(values: Pointer, count: int) -> None:
    for at in range(0, count, lanes(values)):
        store(values, at, splat(values, 0))


@functools.cache
def _strided_kernel(powers: Powers, backward: bool, size: int) -> Kernel:
    """Walks up the channels. Rings in the scratch hold the last `size` channels' terms.

    Each step squares the channel `ahead`, which completes the window of `center`. Going backward,
    that gives `center`'s share of its neighbours' gradients, which completes dX `behind`.
    """

    def lrn_strided(
        start: int, stop: int, x: Any, dy: Any, out: Any, squares: Any, w: Neighbourhood, t: _Tiling
    ) -> None:
        width, blocks = lanes(x), (t.positions + t.block - 1) // t.block
        shares, direct = squares + size * t.pitch, squares + 2 * size * t.pitch
        lag = size - 1 if backward else w.after
        for item in range(start, stop):
            first = item % blocks * t.block
            columns = min(t.block, t.positions - first)
            first += item // blocks * t.channels * t.positions
            _clear(squares, (2 if backward else 1) * size * t.pitch)
            for lead in range(t.channels + lag):
                slot, oldest = lead % size * width, (lead + size - w.before) % size * width
                ahead = first + lead * t.positions
                center, behind = ahead - w.after * t.positions, ahead - lag * t.positions
                for at in range(0, columns, width):
                    left, ring = columns - at, at * size
                    value = splat(x, 0)
                    if lead < t.channels:
                        prefetch(x, ahead + t.lookahead + at)
                        value = load(x, ahead + at, left)
                    store(squares, ring + slot, value * value)
                    if lead < w.after:
                        continue
                    share = splat(x, 0)
                    if lead - w.after < t.channels:
                        prefetch(out, center + t.lookahead + at)
                        scale = fma(_sum(squares, ring, size, width), w.weight, w.bias)
                        factor, inverse = powers(scale, w.beta)
                        if backward:
                            prefetch(dy, center + t.lookahead + at)
                            term = load(dy, center + at, left) * factor
                            store(direct, ring + slot, term)
                            share = term * load(x, center + at, left) * inverse
                        else:
                            store(out, center + at, load(x, center + at, left) * factor, left)
                    if backward:
                        store(shares, ring + slot, share)
                        if lead >= lag:
                            pull = load(x, behind + at, left) * (-2 * w.weight * w.beta)
                            total = _sum(shares, ring, size, width)
                            dx = fma(pull, total, load(direct, ring + oldest))
                            store(out, behind + at, dx, left)

    return kernel(lrn_strided)


@functools.cache
def _contiguous_kernel(powers: Powers, backward: bool, size: int) -> Kernel:
    """Lays each position's channels in the scratch between zeros, and sums shifted vectors."""

    def lrn_contiguous(
        start: int, stop: int, x: Any, dy: Any, out: Any, scratch: Any, w: Neighbourhood, t: _Tiling
    ) -> None:
        width, area = lanes(x), (t.block + 1) * t.pitch
        squares = scratch + (t.pitch - (t.channels + width - 1) // width * width)
        shares, direct = squares + area, squares + 2 * area
        _clear(scratch, (2 if backward else 1) * area)
        for item in range(start, stop):
            first, rows = item * t.block * t.channels, min(t.block, t.positions - item * t.block)
            for row in range(rows):
                for at in range(0, t.channels, width):
                    value = load(x, first + row * t.channels + at, t.channels - at)
                    store(squares, row * t.pitch + at, value * value)
            for row in range(rows):
                for at in range(0, t.channels, width):
                    here, held = first + row * t.channels + at, row * t.pitch + at
                    left = t.channels - at
                    prefetch(x, here + t.lookahead)
                    prefetch(out, here + t.lookahead)
                    scale = fma(_sum(squares, held - w.before, size, 1), w.weight, w.bias)
                    factor, inverse = powers(scale, w.beta)
                    if backward:
                        prefetch(dy, here + t.lookahead)
                        term = load(dy, here, left) * factor
                        store(direct, held, term)
                        store(shares, held, term * load(x, here, left) * inverse, left)
                    else:
                        store(out, here, load(x, here, left) * factor, left)
            for row in range(rows if backward else 0):
                for at in range(0, t.channels, width):
                    here, held = first + row * t.channels + at, row * t.pitch + at
                    left = t.channels - at
                    pull = load(x, here, left) * (-2 * w.weight * w.beta)
                    total = _sum(shares, held - w.after, size, 1)
                    store(out, here, fma(pull, total, load(direct, held)), left)

    return kernel(lrn_contiguous)


def launch(emit: CpuEmitter, window: Neighbourhood, inputs: Sequence[Buffer], out: Buffer) -> None:
    """Y from [X], or dX from [X, dY], all (outer, channels, inner). `out` may be an input."""
    outer, channels, inner = out.shape
    backward, size, dtype = len(inputs) == 2, window.before + 1 + window.after, out.dtype
    width, areas = lanes_of(dtype), 3 if backward else 1
    room = _SCRATCH_BYTES // dtype.itemsize // areas
    if inner == 1:
        build = _contiguous_kernel
        pitch = (ceil_div(channels, width) + ceil_div(size - 1, width)) * width
        block = min(max(room // 2 // pitch, 1), outer)
        tiling = _Tiling(channels, outer, block, pitch, block * channels)
        items, area = ceil_div(outer, block), (block + 1) * pitch
    else:
        build = _strided_kernel
        # A few channels stream side by side, in short steps. Of many, the next one comes next.
        few = channels <= _FEW_CHANNELS
        longest = min(room // size, _SHORT_STEP) if few else room // size
        blocks = ceil_div(inner, max(longest, width))
        block = ceil_div(inner, blocks * width) * width
        tiling = _Tiling(channels, inner, block, block, 4 * block if few else inner)
        items, area = outer * ceil_div(inner, block), size * block
    emit.launch(
        build(_fastest_powers(window, dtype), backward, size),
        items,
        inputs[0],
        inputs[-1],
        out,
        emit.scratch(areas * area, dtype),
        Neighbourhood(window.before, window.after, *map(dtype.type, window[2:])),
        tiling,
        cost=0.4 * len(inputs) * channels * tiling.block,
    )
