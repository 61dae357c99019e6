"""What the CPU kernels that write a row of moments have in common."""

import math
from typing import Any

import numpy as np

from netgraph.ir.expr import where
from netgraph.kernels.folding import Running, fold_function
from netgraph.kernels.jit import inline
from netgraph.kernels.vector import Pointer
from netgraph.ops.statistics.summary import (
    FINITE,
    MAXIMUM,
    MEAN,
    MINIMUM,
    MOMENTS,
    SPREAD,
    ZEROS,
)


@inline
def clear(moments: Pointer) -> None:
    for column in range(MOMENTS):
        moments[column] = 0
    moments[MINIMUM], moments[MAXIMUM] = math.inf, -math.inf


@inline
def absorb(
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


def lesser(a: Any, b: Any) -> Any:
    """One instruction, unlike `minimum`. It gives `b` if `a` is NaN."""
    return where(a < b, a, b)


def greater(a: Any, b: Any) -> Any:
    return where(a > b, a, b)


def _plus(a: Any, b: Any) -> Any:
    return a + b


def count_if(total: Any, condition: Any) -> Any:
    return where(condition, total + 1, total)


@inline
def merge_rows(rows: Pointer, count: int, pitch: int, result: Pointer) -> None:
    clear(result)
    for at in range(count):
        row = rows + at * pitch
        absorb(result, row[FINITE], row[MINIMUM], row[MAXIMUM], row[MEAN], row[SPREAD])
        for column in range(ZEROS, MOMENTS):
            result[column] += row[column]


SUM = Running(np.float32(0), _plus)  # a block's counts are exact in it too
_equal_to = fold_function(lambda count, x, value: count_if(count, x == value), SUM)


@inline
def count_of(value: float, x: Pointer, size: int) -> int:
    return int(_equal_to(x, size, (np.float32(value),))[0])
