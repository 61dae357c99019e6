"""What is known of a tensor's values, and the flat form that kernels write it in.

A record is float64: a header, the moments, optionally the bucket counts, and optionally a row of
moments per channel.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from netgraph.errors import InputError
from netgraph.ir.types import CODE_OF_DTYPE, DTYPE_OF_CODE, Shape, TensorType

MOMENTS = 9
FINITE, MINIMUM, MAXIMUM, MEAN, SPREAD, ZEROS, NANS, POSITIVE_INFS, NEGATIVE_INFS = range(MOMENTS)
"""The first five are of the finite values. SPREAD is the sum of their squared deviations."""
NO_MOMENTS = np.array([0, np.inf, -np.inf, 0, 0, 0, 0, 0, 0])

BUCKET_SHIFT = 22
BUCKETS = 1 << (32 - BUCKET_SHIFT)
"""A value's bucket is the top of its float32 bits: the sign, the exponent and one bit more."""
NEGATIVE = BUCKETS // 2

_MOST_AXES = 6
HEADER = 3 + _MOST_AXES
_MAGNITUDES = np.minimum(
    np.arange(NEGATIVE + 1, dtype=np.uint32) << BUCKET_SHIFT, np.float32("inf").view(np.uint32)
).view(np.float32)
EDGES = np.concatenate([-_MAGNITUDES[:0:-1], _MAGNITUDES]).astype(np.float64)
ASCENDING = np.r_[BUCKETS - 1 : NEGATIVE - 1 : -1, :NEGATIVE]
"""Bucket `ASCENDING[i]` lies between `EDGES[i]` and `EDGES[i + 1]`."""


class Header(NamedTuple):
    """What a record is of."""

    dtype: np.dtype
    shape: Shape
    buckets: int

    @classmethod
    def of(cls, tensor: TensorType, histogram: bool) -> "Header":
        shape = tensor.shape
        if len(shape) > _MOST_AXES:
            shape = (*shape[: _MOST_AXES - 1], math.prod(shape[_MOST_AXES - 1 :]))
        return cls(tensor.dtype, shape, BUCKETS * histogram)

    @classmethod
    def decode(cls, record: np.ndarray) -> "Header":
        code, buckets, rank, *extents = map(int, record[:HEADER])
        return cls(DTYPE_OF_CODE[code], tuple(extents[:rank]), buckets)

    def fields(self) -> list[int]:
        fields = [CODE_OF_DTYPE[self.dtype], self.buckets, len(self.shape), *self.shape]
        return fields + [0] * (HEADER - len(fields))

    def encode(self) -> np.ndarray:
        return np.array(self.fields(), np.float64)


def merge_moments(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The moments of both sets of values, row by row."""
    with np.errstate(over="ignore", invalid="ignore"):
        merged = a + b
        share = b[..., FINITE] / np.maximum(merged[..., FINITE], 1)
        gap = b[..., MEAN] - a[..., MEAN]
        merged[..., MEAN] = a[..., MEAN] + gap * share
        merged[..., SPREAD] += gap * share * a[..., FINITE] * gap
    merged[..., MINIMUM] = np.minimum(a[..., MINIMUM], b[..., MINIMUM])
    merged[..., MAXIMUM] = np.maximum(a[..., MAXIMUM], b[..., MAXIMUM])
    return merged


def root_mean_square(moments: np.ndarray) -> np.ndarray:
    variance = moments[..., SPREAD] / np.maximum(moments[..., FINITE], 1)
    return np.hypot(moments[..., MEAN], np.sqrt(variance))


def _moments_of(values: np.ndarray) -> np.ndarray:
    finite, moments = values[np.isfinite(values)], NO_MOMENTS.copy()
    if finite.size:
        mean = finite.mean()
        moments[:ZEROS] = finite.size, finite.min(), finite.max(), mean, finite.var() * finite.size
    special = (values == 0, np.isnan(values), values == np.inf, values == -np.inf)
    moments[ZEROS:] = [np.count_nonzero(each) for each in special]
    return moments


def _count(column: int, meaning: str) -> Any:
    return property(lambda self: int(self._moments[column]), doc=meaning)


def _of_finite(column: int, meaning: str) -> Any:
    return property(
        lambda self: float(self._moments[column]) if self.finite else math.nan, doc=meaning
    )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """A summary of any number of values. NaN and infinities are counted, and otherwise left out."""

    _moments: np.ndarray
    _buckets: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    _channels: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, MOMENTS)))

    finite = _count(FINITE, "How many values are finite, the zeros included.")
    zeros = _count(ZEROS, "How many values are exactly zero.")
    nans = _count(NANS, "How many values are NaN.")
    positive_infs = _count(POSITIVE_INFS, "How many values are +infinity.")
    negative_infs = _count(NEGATIVE_INFS, "How many values are -infinity.")
    min = _of_finite(MINIMUM, "The lowest finite value, or NaN if there is none.")
    max = _of_finite(MAXIMUM, "The highest finite value, or NaN if there is none.")
    mean = _of_finite(MEAN, "The mean of the finite values, or NaN if there are none.")

    @classmethod
    def of(
        cls, values: ArrayLike, histogram: bool = True, channel_axis: int | None = None
    ) -> "Statistics":
        """The same as the kernels find, worked out in NumPy."""
        x = np.asarray(values, np.float64)
        counted = x[np.isfinite(x) & (x != 0)]
        magnitude = np.searchsorted(_MAGNITUDES, np.abs(counted), "right") - 1
        buckets = np.bincount(magnitude + NEGATIVE * (counted < 0), minlength=BUCKETS)
        channels = () if channel_axis is None else np.moveaxis(x, channel_axis, 0)
        return cls(
            _moments_of(x),
            buckets[: BUCKETS * histogram].astype(np.float64),
            np.reshape([_moments_of(each) for each in channels], (-1, MOMENTS)),
        )

    @classmethod
    def from_array(cls, array: ArrayLike, histogram: bool = True) -> "Statistics":
        """The reverse of `to_array`. `histogram` says whether the statistics had one."""
        flat, channels_at = np.asarray(array, np.float64), MOMENTS + BUCKETS * histogram
        if flat.ndim != 1 or flat.size < channels_at or (flat.size - channels_at) % MOMENTS:
            raise InputError(f"An array of shape {list(flat.shape)} does not hold Statistics.")
        channels = flat[channels_at:].reshape(-1, MOMENTS)
        return cls(flat[:MOMENTS], flat[MOMENTS:channels_at], channels)

    def to_array(self) -> np.ndarray:
        """Everything as one float64 vector, to store or to send to another process."""
        return np.concatenate([self._moments, self._buckets, self._channels.ravel()])

    def merge(self, other: "Statistics") -> "Statistics":
        """The statistics of both sets of values. Counts and extremes are exact.

        The histogram and the channels are kept if both sides have them alike.
        """
        merged = Statistics(merge_moments(self._moments, other._moments))
        if self._buckets.shape == other._buckets.shape:
            merged = dataclasses.replace(merged, _buckets=self._buckets + other._buckets)
        if self._channels.shape == other._channels.shape:
            channels = merge_moments(self._channels, other._channels)
            merged = dataclasses.replace(merged, _channels=channels)
        return merged

    @property
    def infs(self) -> int:
        return self.positive_infs + self.negative_infs

    @property
    def count(self) -> int:
        return self.finite + self.nans + self.infs

    @property
    def std(self) -> float:
        """The population standard deviation, as NumPy's."""
        return math.sqrt(self._moments[SPREAD] / self.finite) if self.finite else math.nan

    @property
    def rms(self) -> float:
        return float(root_mean_square(self._moments))

    @property
    def l2_norm(self) -> float:
        """The square root of the sum of squares."""
        return self.rms * math.sqrt(self.finite)

    @property
    def channels(self) -> list["Statistics"]:
        """Each channel's statistics, without a histogram. Empty unless they were asked for."""
        return [Statistics(row) for row in self._channels]

    def histogram(self) -> tuple[np.ndarray, np.ndarray]:
        """(counts, edges) of the finite values other than zero, as `numpy.histogram` gives them.

        Edges fall at ±1, 1.5, 2, 3, 4, 6, ... and so on down; the outer two are the extremes. A
        bucket includes its edge nearer to zero.
        """
        used = np.flatnonzero(self._buckets[ASCENDING]) if self._buckets.size else np.zeros(0)
        if not used.size:
            return np.zeros(0, np.int64), np.zeros(0)
        first, stop = used[0], used[-1] + 1
        edges = np.clip(EDGES[first : stop + 1], self.min, self.max)
        return self._buckets[ASCENDING[first:stop]].astype(np.int64), edges

    def __str__(self) -> str:
        parts = [f"count {self.count}"]
        if self.finite:
            parts += [f"{name} {getattr(self, name):.4g}" for name in ("min", "max", "mean", "std")]
        special = (("zeros", self.zeros), ("NaN", self.nans), ("inf", self.infs))
        return ", ".join(parts + [f"{name} {count}" for name, count in special if count])

    def __repr__(self) -> str:
        return f"<Statistics: {self}>"


def decode_record(record: np.ndarray) -> Statistics:
    return Statistics.from_array(record[HEADER:], histogram=bool(Header.decode(record).buckets))
