"""Counting values into buckets of equal width, with one below and one above them."""

import functools
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.expr import bitcast, cast, fma, where
from netgraph.ir.types import INT32, ceil_div
from netgraph.kernels.jit import Kernel, kernel
from netgraph.kernels.tally import BLOCK, WINDOW, tally_function
from netgraph.kernels.target import FEATURES, IS_ARM
from netgraph.kernels.vector import Pointer, lanes, load, prefetch, store, traced
from netgraph.ops.statistics.counting import thread_tables

_MOST_TALLIED_BUCKETS = 6 * WINDOW  # past this, an increment per value is faster
_HAS_FMA = IS_ARM or "+fma" in FEATURES.split(",")


def _bucket(x: Any, place: Any, lower: Any, upper: Any, count: Any) -> Any:
    """Rounding cannot move a value across a bound. NaN fails every test, and so lands on top."""
    place = where(x < upper, where(place < count - 1, place, count - 1), count)
    return cast(where(x < lower, -1, place), INT32) + 1


def even_bucket(x: Any, lower: Any, upper: Any, width: Any, count: Any) -> Any:
    return _bucket(x, (x - lower) / width, lower, upper, count)


@traced
def _code_by_division(x: Any, lower: Any, upper: Any, width: Any, count: Any) -> Any:
    return bitcast(even_bucket(x, lower, upper, width, count), np.uint32)


@traced
def _code_by_reciprocal(x: Any, lower: Any, upper: Any, width: Any, count: Any) -> Any:
    """One step of correction gives the division's result, in a fraction of its time."""
    offset, inverse = x - lower, 1 / width
    rough = offset * inverse
    place = fma(fma(-rough, width, offset), inverse, rough)
    return bitcast(_bucket(x, place, lower, upper, count), np.uint32)


def _place_above(code: Any, base: Any) -> Any:
    return code - base


@functools.cache
def _counting_kernel(code_of: Any, one_window: bool) -> Kernel:
    tally = tally_function(code_of if one_window else _place_above)

    def in_one_window(
        start: int, stop: int, x: Pointer, size: int, scale: Any, counts: Pointer
    ) -> None:
        for first in range(start * BLOCK, stop * BLOCK, BLOCK):
            tally(x + first, min(BLOCK, size - first), scale, (counts,), x + (first + BLOCK))

    def in_many(
        start: int,
        stop: int,
        x: Pointer,
        size: int,
        scale: Any,
        counts: Pointer,
        codes: Pointer,
        buckets: int,
    ) -> None:
        for first in range(start * BLOCK, stop * BLOCK, BLOCK):
            block, length = x + first, min(BLOCK, size - first)
            for at in range(0, length, lanes(x)):
                prefetch(block, at + BLOCK)
                value = load(block, at, length - at)
                store(codes, at, code_of(value, scale[0], scale[1], scale[2], scale[3]))
            if buckets <= _MOST_TALLIED_BUCKETS:
                for base in range(0, buckets, WINDOW):
                    tally(codes, length, (np.uint32(base),), (counts + base,), codes)
            else:
                for at in range(length):
                    counts[codes[at]] += 1

    even_buckets: Any = in_one_window if one_window else in_many
    even_buckets.__name__ = "even_buckets"
    return kernel(even_buckets)


def count_even_buckets(emit: Any, x: Buffer, scale: tuple[Any, ...], counts: Buffer) -> None:
    """For float32 on the CPU. `scale` is the arguments of `even_bucket` after x."""
    invertible = _HAS_FMA and 1e-25 < scale[2] < 1e25
    own_counts, tables = thread_tables(emit, counts.size)
    one_window = counts.size <= WINDOW
    emit.launch(
        _counting_kernel(_code_by_reciprocal if invertible else _code_by_division, one_window),
        ceil_div(x.size, BLOCK),
        *(emit.dense(x), x.size, scale, own_counts),
        *(() if one_window else (emit.scratch(BLOCK, np.uint32), counts.size)),
        cost=0.2 * BLOCK,
    )
    emit.reduce("sum", lambda n: n, [tables], counts.reshape(1, counts.size))
