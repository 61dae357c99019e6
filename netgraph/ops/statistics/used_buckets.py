"""The few buckets that are not empty, out of the thousand in each of many records."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.ir.types import FLOAT64, INT32, INT64
from netgraph.kernels.jit import inline, kernel
from netgraph.kernels.vector import Pointer
from netgraph.ops.statistics.summary import (
    BUCKET_SHIFT,
    BUCKETS,
    FINITE,
    MAXIMUM,
    MINIMUM,
    MOMENTS,
    NEGATIVE,
    ZEROS,
)

Counts = tuple[np.ndarray, np.ndarray]
"""Ascending int32 keys, `row * BUCKETS + bucket`, and their float64 counts."""
_PAST_EVERY_KEY = 2**31 - 1


@inline
def _levels_in_use(moments: Pointer, buckets: Pointer) -> tuple[int, int]:
    """The range of buckets that holds every count of either sign. Most of a record goes unread."""
    peak = np.float32(max(moments[MAXIMUM], -moments[MINIMUM], 0.0))
    top = int(np.int64(peak.view(np.uint32)) >> BUCKET_SHIFT) % NEGATIVE
    low = high = min(top + 2, NEGATIVE)  # with one to spare, for a peak that a log has rounded
    left = moments[FINITE] - moments[ZEROS]
    while low and left > 0:
        low -= 1
        left -= buckets[low] + buckets[NEGATIVE + low]
    return low, high


@kernel
def _list_counts(
    start: int, stop: int, records: Pointer, places: Pointer, keys: Pointer, counts: Pointer
) -> int:
    listed = 0
    for at in range(start, stop):
        row, buckets = places[2 * at], records + places[2 * at + 1]
        low, high = _levels_in_use(buckets + -MOMENTS, buckets)
        for sign in (0, NEGATIVE):
            for bucket in range(sign + low, sign + high):
                keys[listed], counts[listed] = row * BUCKETS + bucket, buckets[bucket]
                listed += buckets[bucket] != 0
    return listed


class UsedBuckets:
    """`places` has the row of each record with a histogram, and where its buckets start."""

    def __init__(self, places: Sequence[tuple[int, int]]) -> None:
        self._places, room = np.array(places, INT64).reshape(-1, 2), len(places) * BUCKETS
        self._keys, self._counts = np.empty(room, INT32), np.empty(room)

    def __call__(self, records: np.ndarray) -> Counts:
        used, records = 0, np.ascontiguousarray(records, FLOAT64)
        if self._places.size:
            if self._places[:, 1].max() + BUCKETS > records.size:
                raise ValueError("a record is too short for its histogram")
            used = _list_counts(len(self._places), records, self._places, self._keys, self._counts)
        return self._keys[:used].copy(), self._counts[:used].copy()


@kernel
def _merge_counts(start: int, stop: int, first: Any, second: Any, merged: Any) -> int:
    """`first` and `second` are keys, counts and how many there are. Returns how many it merged."""
    i = j = listed = 0
    while i < first[2] or j < second[2]:
        left = first[0][i] if i < first[2] else _PAST_EVERY_KEY
        right = second[0][j] if j < second[2] else _PAST_EVERY_KEY
        count = 0.0
        if left <= right:
            count, i = count + first[1][i], i + 1
        if right <= left:
            count, j = count + second[1][j], j + 1
        merged[0][listed], merged[1][listed] = min(left, right), count
        listed += 1
    return listed


def add_counts(first: Counts, second: Counts) -> Counts:
    room = first[0].size + second[0].size
    keys, counts = np.empty(room, INT32), np.empty(room)
    listed = _merge_counts(1, (*first, first[0].size), (*second, second[0].size), (keys, counts))
    return keys[:listed].copy(), counts[:listed].copy()
