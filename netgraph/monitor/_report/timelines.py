"""A series over the steps, in the compact form that the charts read."""

import base64
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.monitor._history import History, Span
from netgraph.ops.statistics import summary

_MOST_CELLS, _FEWEST_PERIODS = 80_000, 4
"""The page holds about this many periods of all its series together."""


def rounded(value: float) -> float | None:
    """Four digits, and null for what JSON cannot hold."""
    value = float(f"{value:.4g}")
    return value if math.isfinite(value) else None


def _rounded(values: np.ndarray) -> list[float | None]:
    return list(map(rounded, values.tolist()))


def _periods(windows: Iterable[Span]) -> list[list[int]]:
    return [[int(w.first_step), int(w.last_step), w.samples] for w in windows]


class _Track:
    """Windows as arrays of [series, window]."""

    def __init__(self, windows: Sequence[Span]) -> None:
        self.moments = np.stack([each.moments for each in windows], axis=1)
        self._least = np.stack([each.least_norms for each in windows], axis=1)
        self._greatest = np.stack([each.greatest_norms for each in windows], axis=1)
        self._not_finite = self.moments[..., summary.NANS :].sum(axis=-1).astype(np.int64)

    def norms(self, row: int) -> dict[str, Any]:
        found: dict[str, Any] = {"high": _rounded(self._greatest[row])}
        if (low := _rounded(self._least[row])) != found["high"]:
            found["low"] = low
        if self._not_finite[row].any():
            found["notFinite"] = self._not_finite[row].tolist()
        return found


class Timeline:
    """The series that were sampled together. `rows_on_page` sets how far their periods merge."""

    def __init__(self, number: int, history: History, rows_on_page: int) -> None:
        self._number, self._history = number, history
        self._windows = history.coarsened(max(_MOST_CELLS // rows_on_page, _FEWEST_PERIODS))
        self._whole = _Track(self._windows)
        is_merged = any(each.samples > 1 for each in self._windows)
        fits = rows_on_page * len(history.close_up) <= 4 * _MOST_CELLS
        self._samples = list(history.close_up) if is_merged and fits else []
        self._close_up = _Track(self._samples) if self._samples else None

    def data(self) -> dict[str, Any]:
        return {"whole": _periods(self._windows), "closeUp": _periods(self._samples)}

    def series(self, row: int) -> dict[str, Any]:
        """`levels` has a byte per period and bucket: the root of its share of the period's tallest."""
        found: dict[str, Any] = {
            "timeline": self._number,
            "start": rounded(self._history.first_norms[row]),
            "whole": self._whole.norms(row),
            "mins": _rounded(self._whole.moments[row, :, summary.MINIMUM]),
            "maxes": _rounded(self._whole.moments[row, :, summary.MAXIMUM]),
        }
        if self._close_up:
            found["closeUp"] = self._close_up.norms(row)
        counts = np.stack([window.buckets(row) for window in self._windows])[:, summary.ASCENDING]
        if (used := np.flatnonzero(counts.any(axis=0))).size:
            shares = counts[:, used] / np.maximum(counts.max(axis=1, keepdims=True), 1)
            levels = np.ceil(255 * np.sqrt(shares)).astype(np.uint8)
            levels = levels[:1] if (levels == levels[0]).all() else levels
            found["buckets"] = [int(used[0]), *(used[1:] - used[:-1]).tolist()]
            found["levels"] = base64.b64encode(levels.tobytes()).decode()
        return found
