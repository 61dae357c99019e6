"""The samples of one ReportWatched op, a row per blob, in memory that does not grow."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np

from netgraph.ops.statistics import summary
from netgraph.ops.statistics.summary import BUCKETS, HEADER, MOMENTS, Statistics, merge_moments
from netgraph.ops.statistics.used_buckets import UsedBuckets, add_counts
from netgraph.ops.statistics.watching import Watched

MOST_WINDOWS = 64
NEVER = -1
_CLOSE_UP, _AFTER_ONSET = 48, 12
HUGE, LARGE, GROWTH = 1e6, 1e3, 1e3
"""Values have exploded at an RMS above HUGE, or above LARGE and GROWTH times the first sample's."""
JUMP = 100
"""An RMS has jumped when it is this many times the highest before it."""
_RISE, _MEMORY = 4.0, 0.9
"""An RMS is rising while it is _RISE times its moving geometric mean."""


class Onset(NamedTuple):
    """A sample in which something went wrong for the first time."""

    previous_step: int
    sample: str | None
    moments: np.ndarray


@dataclasses.dataclass
class Span:
    """Consecutive samples. `keys`, ascending, are `row * BUCKETS + bucket` of the buckets in use."""

    first_step: int
    last_step: int
    samples: int
    moments: np.ndarray
    keys: np.ndarray
    counts: np.ndarray
    least_norms: np.ndarray
    greatest_norms: np.ndarray
    """The extremes of one sample's L2 norm, over its finite values. NaN where there are none."""

    def followed_by(self, later: "Span") -> "Span":
        keys, counts = add_counts((self.keys, self.counts), (later.keys, later.counts))
        moments = merge_moments(self.moments, later.moments)
        return Span(
            self.first_step,
            later.last_step,
            self.samples + later.samples,
            moments,
            keys,
            counts,
            np.fmin(self.least_norms, later.least_norms),
            np.fmax(self.greatest_norms, later.greatest_norms),
        )

    def buckets(self, row: int) -> np.ndarray:
        start, stop = self.keys.searchsorted(np.array([row, row + 1], np.int32) * BUCKETS)
        dense = np.zeros(BUCKETS)
        dense[self.keys[start:stop] % BUCKETS] = self.counts[start:stop]
        return dense


class _Layout:
    """Where the parts of each record lie among all the records."""

    def __init__(self, event: Watched) -> None:
        self.starts = starts = event.starts
        self.leading = starts[:-1, None] + np.arange(HEADER + MOMENTS)
        channels, places = [], []
        for row, start in enumerate(starts[:-1] + HEADER + MOMENTS):
            buckets = summary.Header.decode(event.records[starts[row] :]).buckets
            places += [(row, start)] * bool(buckets)
            channels.append(np.arange(start + buckets, starts[row + 1]).reshape(-1, MOMENTS))
        self.used_buckets, self.channels = UsedBuckets(places), np.concatenate(channels)
        self.channel_starts = np.cumsum([0, *map(len, channels)])


class History:
    """When the windows run out, neighbours merge, so older and newer steps stay equally detailed."""

    def __init__(self, first: Watched) -> None:
        self.names, rows = first.names, len(first.names)
        self.windows: list[Span] = []
        self.first_nan, self.first_inf, self.first_huge, self.zero_since = np.full((4, rows), NEVER)
        self.zero_samples, self.peak_rms = np.zeros(rows, int), np.zeros(rows)
        self.first_rms, self._usual = np.zeros(rows), np.zeros(rows)
        self.first_jump, self.rising_since = np.full((2, rows), NEVER)
        """`rising_since` stops changing once the row is huge."""
        self.onsets: dict[int, Onset] = {}
        """By step. The first sample is always there."""
        self._layout = _Layout(first)
        self._samples_per_window = 1
        self._total: Span | None = None
        self.total_channels = np.zeros((0, MOMENTS))
        self.first_norms = np.zeros(rows)
        """The first L2 norm above zero."""
        self.close_up: collections.deque[Span] = collections.deque(maxlen=_CLOSE_UP)
        """Single samples, without histograms: those around the first trouble, or else the latest."""
        self._close_up_left: int | None = None

    def add(self, event: Watched, sample: str | None = None) -> None:
        if not np.array_equal(event.starts, self._layout.starts):  # a blob has other channels now
            self._layout, self.total_channels = _Layout(event), self.total_channels[:0]
        layout, records = self._layout, event.records
        leading = records[layout.leading]
        self.headers, moments = leading[:, :HEADER], leading[:, HEADER:]
        finite = moments[:, summary.FINITE]
        with np.errstate(over="ignore", invalid="ignore"):
            norms = summary.root_mean_square(moments) * np.sqrt(np.where(finite, finite, np.nan))
        self.first_norms = np.where(self.first_norms > 0, self.first_norms, norms)
        self.latest = Span(
            event.step, event.step, 1, moments, *layout.used_buckets(records), norms, norms
        )
        self.latest_channels = channels = records[layout.channels]
        if self.total_channels.size:
            channels = merge_moments(self.total_channels, channels)
        self.total_channels, self._total = channels, None
        self._note_onsets(event.step, moments, sample)
        self._keep_close_up(self.latest)
        self._store(self.latest)

    def _keep_close_up(self, sample: Span) -> None:
        if self._close_up_left == 0:
            return
        self.close_up.append(
            dataclasses.replace(sample, keys=np.zeros(0, np.int32), counts=np.zeros(0))
        )
        onsets = (self.first_nan, self.first_inf, self.first_huge)
        if self._close_up_left is not None:
            self._close_up_left -= 1
        elif self.windows and any((each == sample.first_step).any() for each in onsets):
            self._close_up_left = _AFTER_ONSET

    def _note_onsets(self, step: int, moments: np.ndarray, sample: str | None) -> None:
        rms = summary.root_mean_square(moments)
        self.first_rms = np.where(self.first_rms > 0, self.first_rms, rms)
        usual = np.where(self._usual > 0, self._usual, rms)
        with np.errstate(over="ignore", invalid="ignore"):
            rising, jumps = rms > _RISE * usual, (rms > JUMP * self.peak_rms) & (self.peak_rms > 0)
            self._usual = np.where(rms > 0, usual**_MEMORY * rms ** (1 - _MEMORY), usual)
        calm = self.first_huge == NEVER
        self.rising_since[calm & ~rising] = NEVER
        self.rising_since[calm & rising & (self.rising_since == NEVER)] = step
        self.peak_rms = np.fmax(self.peak_rms, rms)
        finite = moments[:, summary.FINITE]
        infs = moments[:, summary.POSITIVE_INFS] + moments[:, summary.NEGATIVE_INFS]
        nans = moments[:, summary.NANS]
        all_zero = (moments[:, summary.ZEROS] == finite + infs + nans) & (finite > 0)
        self.zero_since[~all_zero] = NEVER
        self.zero_since[all_zero & (self.zero_since == NEVER)] = step
        self.zero_samples = (self.zero_samples + 1) * all_zero
        is_news = not self.windows
        for onset, now in (
            (self.first_nan, nans > 0),
            (self.first_inf, infs > 0),
            (self.first_huge, (rms > HUGE) | ((rms > LARGE) & (rms / GROWTH > self.first_rms))),
            (self.first_jump, jumps),
        ):
            if now.any() and (now := now & (onset == NEVER)).any():
                onset[now], is_news = step, True
        if is_news:
            previous = self.windows[-1].last_step if self.windows else NEVER
            self.onsets[step] = Onset(previous, sample, moments)

    def _store(self, sample: Span) -> None:
        windows = self.windows
        if len(windows) == MOST_WINDOWS and windows[-1].samples == self._samples_per_window:
            pairs = zip(windows[::2], windows[1::2], strict=True)
            windows[:] = [a.followed_by(b) for a, b in pairs]
            self._samples_per_window *= 2
        if windows and windows[-1].samples < self._samples_per_window:
            sample = windows.pop().followed_by(sample)
        windows.append(sample)

    def coarsened(self, most: int) -> list[Span]:
        """The windows, with neighbours merged until there are at most `most`."""
        windows = self.windows
        while len(windows) > most:
            pairs = zip(windows[::2], windows[1::2], strict=False)
            odd = windows[len(windows) // 2 * 2 :]
            windows = [a.followed_by(b) for a, b in pairs] + odd
        return windows

    @property
    def total(self) -> Span:
        if self._total is None:
            self._total = self.windows[0]
            for window in self.windows[1:]:
                self._total = self._total.followed_by(window)
        return self._total

    def header(self, row: int) -> summary.Header:
        return summary.Header.decode(self.headers[row])

    def statistics(self, window: Span, row: int, channels: np.ndarray | None = None) -> Statistics:
        buckets = window.buckets(row) if self.header(row).buckets else np.zeros(0)
        if channels is None:
            return Statistics(window.moments[row], buckets)
        start, stop = self._layout.channel_starts[row : row + 2]
        return Statistics(window.moments[row], buckets, channels[start:stop])
