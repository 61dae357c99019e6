"""Choosing what 8 bits stand for: the range of an activation, and the scales of a weight."""

from typing import Literal, NamedTuple

import numpy as np

from netgraph.ir.types import FLOAT32

Method = Literal["minmax", "percentile", "mse"]

STEPS = 255
_SHARES_TRIED = np.geomspace(1, 0.05, 40)
_WEIGHT_SHARES_TRIED = (1.0, 0.95, 0.9, 0.85, 0.8, 0.7)
_SMALLEST_SCALE = 1e-30
_BLOCK = 1 << 18  # elements at a time, so that temporaries stay in the cache


class Grid(NamedTuple):
    """A uint8 `q` stands for `(q - zero) * scale`."""

    scale: np.ndarray
    zero: np.ndarray

    @classmethod
    def over(cls, low: float, high: float) -> "Grid":
        """Zero is always on it, since padding and Relu make exact zeros."""
        low, high = min(low, 0), max(high, 0)
        scale = max((high - low) / STEPS, _SMALLEST_SCALE) if high > low else 1.0
        return cls(np.array(scale, FLOAT32), np.array(round(-low / scale), np.uint8))


def percentile_range(counts: np.ndarray, edges: np.ndarray, share: float) -> tuple[float, float]:
    """The range that leaves out at most `1 - share` of the values at each end."""
    spare = (1 - share) * counts.sum()
    below, above = (np.searchsorted(np.cumsum(x), spare, "right") for x in (counts, counts[::-1]))
    return edges[min(below, counts.size)], edges[max(counts.size - above, 0)]


def least_error_range(counts: np.ndarray, edges: np.ndarray) -> tuple[float, float]:
    """A value inside is off by step² / 12 on average, and one outside by its distance."""
    centres = (edges[:-1] + edges[1:]) / 2
    lows, highs = (end * _SHARES_TRIED[:, None] for end in (min(edges[0], 0), max(edges[-1], 0)))
    below = np.square(np.maximum(lows - centres, 0)) @ counts
    above = np.square(np.maximum(centres - highs, 0)) @ counts
    rounding = counts.sum() * np.square((highs.T - lows) / STEPS) / 12
    low, high = np.unravel_index(np.argmin(below[:, None] + above + rounding), rounding.shape)
    return lows[low, 0], highs[high, 0]


def _integers(rows: np.ndarray, scales: np.ndarray, largest: int) -> np.ndarray:
    return np.clip(np.rint(rows / scales[:, None]), -largest, largest)


def quantize_rows(
    rows: np.ndarray, largest: int, importance: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """int8 values up to ±`largest`, and a scale for each row.

    A scale spans its row. Given the `importance` of each column, it may clip a few weights, where
    that lowers the squared error so weighted.
    """
    integers, scales = np.empty(rows.shape, np.int8), np.empty(len(rows), FLOAT32)
    step = max(_BLOCK // rows.shape[1], 1)
    for start in range(0, len(rows), step):
        block = np.ascontiguousarray(rows[start : start + step])
        best = np.maximum(np.abs(block).max(1) / largest, np.float32(_SMALLEST_SCALE))
        if importance is not None:
            tried = np.outer(_WEIGHT_SHARES_TRIED, best).astype(FLOAT32)
            errors = [
                np.square(
                    _integers(block, each, largest) * (each / best)[:, None] - block / best[:, None]
                )
                @ importance
                for each in tried
            ]
            best = np.choose(np.argmin(errors, 0), tried)
        integers[start : start + step] = _integers(block, best, largest)
        scales[start : start + step] = best
    return integers, scales
