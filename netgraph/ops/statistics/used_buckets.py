"""The few buckets that are not empty, out of the thousand in each of many records."""

from collections.abc import Sequence

import numpy as np

from netgraph.ir.types import FLOAT64, INT32, INT64
from netgraph.kernels.jit import kernel
from netgraph.kernels.vector import Pointer, any_lane, lanes, load
from netgraph.ops.statistics.summary import BUCKETS


@kernel
def _list_counts(
    start: int,
    stop: int,
    records: Pointer,
    places: Pointer,
    keys: Pointer,
    counts: Pointer,
    used: Pointer,
) -> None:
    listed, width = 0, lanes(records)
    for at in range(start, stop):
        row, buckets = places[2 * at], records + places[2 * at + 1]
        for first in range(0, BUCKETS, width):
            if any_lane(load(buckets, first) != 0):
                for bucket in range(first, first + width):
                    keys[listed], counts[listed] = row * BUCKETS + bucket, buckets[bucket]
                    listed += buckets[bucket] != 0
    used[0] = listed


class UsedBuckets:
    """`places` has the row of each record with a histogram, and where its buckets start."""

    def __init__(self, places: Sequence[tuple[int, int]]) -> None:
        self._places, room = np.array(places, INT64).reshape(-1, 2), len(places) * BUCKETS
        self._keys, self._counts = np.empty(room, INT32), np.empty(room)

    def __call__(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ascending keys, `row * BUCKETS + bucket`, and their counts."""
        used, records = np.zeros(1, INT64), np.ascontiguousarray(records, FLOAT64)
        if self._places.size:
            if self._places[:, 1].max() + BUCKETS > records.size:
                raise ValueError("a record is too short for its histogram")
            _list_counts(len(self._places), records, self._places, self._keys, self._counts, used)
        return self._keys[: used[0]].copy(), self._counts[: used[0]].copy()
