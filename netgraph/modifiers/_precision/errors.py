"""How far a converted net's blobs are from the original's."""

import collections
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from netgraph.ir.types import is_float


def _squares(expected: Any, actual: Any) -> tuple[float, float]:
    """The sums of squares of the difference and of `expected`."""
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.shape != actual.shape:
        return math.inf, 1
    if not is_float(expected.dtype):  # so that the error is the share of values that differ
        return float(np.count_nonzero(expected != actual)), expected.size
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        return math.inf, 1
    off = np.square(actual[finite] - expected[finite]).sum()
    return (off if np.isfinite(off) else math.inf), np.square(expected[finite]).sum()


class Errors:
    """Each blob's |actual - expected| / |expected|, in L2 norms over all the samples so far."""

    def __init__(self) -> None:
        self._sums = collections.defaultdict[str, np.ndarray](lambda: np.zeros(2))
        self._counted: set[str] = set()

    def add(self, expected: Mapping[str, Any], actual: Mapping[str, Any]) -> "Errors":
        for name, value in expected.items():
            self._sums[name] += _squares(value, actual[name])
            if not is_float(np.asarray(value).dtype):
                self._counted.add(name)
        return self

    def by_blob(self) -> dict[str, float]:
        shares = {
            name: float(off / whole) if whole else math.inf if off else 0.0
            for name, (off, whole) in self._sums.items()
        }
        return {name: x if name in self._counted else math.sqrt(x) for name, x in shares.items()}

    @property
    def worst(self) -> float:
        return max(self.by_blob().values(), default=0.0)
