"""A watched tensor's moments and histogram, in one trip through memory.

The sums are float64 on purpose: then no float32 value can overflow them or be lost in them.
"""

import math
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.types import FLOAT64
from netgraph.kernels.cuda.histogram import add_table, clear_table, counting_blocks, streaming
from netgraph.kernels.cuda.indexing import Matrix, load, matrix
from netgraph.kernels.cuda.language import CudaKernel, as_array, cuda, kernel_factory
from netgraph.kernels.cuda.launcher import Launcher
from netgraph.kernels.jit import inline
from netgraph.ops.statistics.summary import (
    BUCKET_SHIFT,
    BUCKETS,
    FINITE,
    MAXIMUM,
    MEAN,
    MINIMUM,
    MOMENTS,
    NANS,
    NEGATIVE_INFS,
    POSITIVE_INFS,
    SPREAD,
    ZEROS,
)

_INFINITY, _ZERO = np.float32(np.inf), np.float32(0)


@inline
def _clear(moments: Any) -> None:
    for column in range(MOMENTS):
        moments[column] = 0
    moments[MINIMUM], moments[MAXIMUM] = math.inf, -math.inf


@inline
def _merge(moments: Any, other: Any) -> None:
    if other[FINITE]:
        gap, share = other[MEAN] - moments[MEAN], other[FINITE] / (moments[FINITE] + other[FINITE])
        moments[SPREAD] += other[SPREAD] + gap * gap * share * moments[FINITE]
        moments[MEAN] += gap * share
        moments[FINITE] += other[FINITE]
        moments[MINIMUM] = min(moments[MINIMUM], other[MINIMUM])
        moments[MAXIMUM] = max(moments[MAXIMUM], other[MAXIMUM])
    for column in range(ZEROS, MOMENTS):
        moments[column] += other[column]


@inline
def _merge_block(rows: Any, target: Any, start: int) -> None:
    """Merge the threads' rows of shared memory, and store the result from `target[start]` on."""
    thread, half = cuda.threadIdx.x, cuda.blockDim.x >> 1
    while half:
        cuda.syncthreads()
        if thread < half:
            _merge(rows[thread], rows[thread + half])
        half >>= 1
    if thread == 0:
        for column in range(MOMENTS):
            target[start + column] = rows[0, column]


@inline
def _absorb(state: Any, value: Any, args: Any) -> Any:
    """Sums are taken about the first finite value, so that an offset does not drown the spread."""
    finite, zeros, low, high, centre, total, squares = state
    moments, table, buckets = args
    if not abs(value) < _INFINITY:
        moments[POSITIVE_INFS if value > _ZERO else NEGATIVE_INFS if value < _ZERO else NANS] += 1
        return state
    if buckets and value != _ZERO:
        cuda.atomic.add(table, np.float32(value).view(np.uint32) >> BUCKET_SHIFT, 1)
    centre = centre if finite else np.float64(value)
    gap = value - centre
    low, high, zeros = min(low, value), max(high, value), zeros + (value == _ZERO)
    return finite + 1, zeros, low, high, centre, total + gap, squares + gap * gap


@kernel_factory
def measure_kernel(threads: int) -> CudaKernel:
    stream = streaming(load, _absorb)

    def measure(x: Matrix, size: int, partial: Any, counts: Any, buckets: int) -> None:
        table = cuda.shared.array(BUCKETS, np.int32)
        rows = cuda.shared.array((threads, MOMENTS), np.float64)
        moments = rows[cuda.threadIdx.x]
        _clear(moments)
        clear_table(table, buckets)
        nothing = (0, 0, _INFINITY, -_INFINITY, 0.0, 0.0, 0.0)
        finite, zeros, low, high, centre, total, squares = stream(
            x, size, nothing, (moments, table, buckets)
        )
        if finite:
            moments[FINITE], moments[ZEROS] = finite, zeros
            moments[MINIMUM], moments[MAXIMUM] = low, high
            moments[MEAN] = centre + total / finite
            moments[SPREAD] = max(squares - total * total / finite, 0.0)
        add_table(table, buckets, as_array(counts, buckets))
        _merge_block(rows, partial, cuda.blockIdx.x * MOMENTS)

    return CudaKernel(measure, threads)


@kernel_factory
def merge_kernel(threads: int) -> CudaKernel:
    def merge_moments(partial: Any, blocks: int, result: Any) -> None:
        rows = cuda.shared.array((threads, MOMENTS), np.float64)
        moments, found = rows[cuda.threadIdx.x], as_array(partial, blocks * MOMENTS)
        _clear(moments)
        for block in range(cuda.threadIdx.x, blocks, threads):
            _merge(moments, found[block * MOMENTS :])
        _merge_block(rows, result, 0)

    return CudaKernel(merge_moments, threads)


def measure_float32(emit: Launcher, x: Buffer, result: Buffer) -> None:
    threads, blocks = emit.geometry.threads, counting_blocks(emit.geometry, x.size)
    partial, counts = emit.temporary([blocks, MOMENTS], FLOAT64), result[MOMENTS:]
    emit.fill(counts, 0)
    emit.launch(measure_kernel(threads), blocks, matrix(x, 0), x.size, partial, counts, counts.size)
    emit.launch(merge_kernel(threads), 1, partial, blocks, result)
