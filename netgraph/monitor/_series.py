"""One watched write over the steps, and its place in the net."""

import collections
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from netgraph.ir.dataflow import Dataflow, Write, is_probe, real_readers
from netgraph.modifiers._watching import subject_of, weights_among
from netgraph.monitor._history import History, Span
from netgraph.ops.statistics.replay import results_of
from netgraph.ops.statistics.summary import Statistics
from netgraph.proto import NetDef, OperatorDef


def _aside(record: Write, weights: Mapping[str, Write]) -> str | None:
    source, *before = record.sources
    if before:
        return "update"
    if source.op is not None and source is not subject_of(record):
        return "clipping" if source.blob == source.op.output[1] else None
    return "before" if source is weights.get(source.blob) and not source.is_last else None


class NetMap:
    """What a monitor knows of a watched net."""

    def __init__(self, net: NetDef) -> None:
        self.name, self.proto, self.flow = net.name, net, Dataflow(net)
        self.writes, self.ops = self.flow.writes, self.flow.ops
        self.order = {write: position for position, write in enumerate(self.writes)}
        records = [write for write in self.writes if write.op and write.op.type == "Watch"]
        self.watched = {write.blob: subject_of(write) for write in records}
        """The write that each record is of."""
        self.results = results_of(self.flow, net.external_output)
        weights = {write.blob: write for write in weights_among(self.writes, net)}
        self.asides = {w.blob: kind for w in records if (kind := _aside(w, weights))}
        """The records that only add to another, and what each tells."""
        self.roles: dict[Write, str] = {}
        self.followers: dict[Write, list[Write]] = collections.defaultdict(list)
        incoming = {write.blob: write for write in self.writes if write.op is None}
        for write in self.writes:
            self.roles[write] = "weight" if write.blob in weights else self._role(write)
            for source in () if is_probe(write.op) else write.sources:
                self.followers[source].append(write)
            if write.is_last and write.op is not None and write.blob in incoming:
                self.followers[write].append(incoming[write.blob])  # on the next step
        self.has_updates = any(w.op and role == "weight" for w, role in self.roles.items())
        shown = {write for name, write in self.watched.items() if name not in self.asides}
        self._writes_watched = collections.Counter(write.blob for write in shown)

    def _role(self, write: Write) -> str:
        if write.op is None:
            return "input"
        from_gradient = any(self.roles.get(source) == "gradient" for source in write.sources)
        return "gradient" if write.op.is_gradient_op or from_gradient else "activation"

    def label(self, write: Write) -> str:
        if self._writes_watched[write.blob] < 2:
            return write.blob
        place = "input" if write.op is None else f"op {write.op_index}"
        return f"{write.blob} ({place})"

    def downstream(self, write: Write) -> set[Write]:
        """The write, and all that it can affect on this step or a later one."""
        reached, pending = {write}, [write]
        while pending:
            fresh = [each for each in self.followers[pending.pop()] if each not in reached]
            reached.update(fresh)
            pending += fresh
        return reached


def op_of(write: Write) -> OperatorDef:
    """The op that makes a value, or else the first that reads it. Blank if there is none."""
    return write.op or next((read.op for read in real_readers(write)), OperatorDef())


class Period(NamedTuple):
    """The merged statistics of consecutive samples."""

    first_step: int
    last_step: int
    samples: int
    statistics: Statistics


class Series:
    """The samples of one write of a blob.

    `op_index` and `op_type` are of the op that makes the value or, for one from outside, first
    reads it. `role` is "input", "weight", "activation" or "gradient". `label` tells apart the
    writes of one name. `rank` is None unless the samples are of one MPI rank among several.
    """

    def __init__(
        self, net: NetMap, write: Write, history: History, row: int, rank: int | None = None
    ) -> None:
        self.blob, self.op_index, self.op_type = write.blob, write.op_index, op_of(write).type
        self.label, self.role = net.label(write), net.roles[write]
        self.rank, self.label = rank, self.label + ("" if rank is None else f" (rank {rank})")
        self._write, self._history, self._row = write, history, row
        self._asides: dict[str, Series] = {}

    def __repr__(self) -> str:
        return f"<Series {self.label!r}: {self.total}>"

    @property
    def dtype(self) -> np.dtype:
        return self._history.header(self._row).dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """In the latest sample. Axes past the sixth are merged into it."""
        return self._history.header(self._row).shape

    @property
    def has_histogram(self) -> bool:
        return bool(self._history.header(self._row).buckets)

    @property
    def latest(self) -> Statistics:
        history = self._history
        return history.statistics(history.latest, self._row, history.latest_channels)

    @property
    def total(self) -> Statistics:
        """All the samples, merged."""
        history = self._history
        return history.statistics(history.total, self._row, history.total_channels)

    @property
    def update_ratio(self) -> float | None:
        """For a trained weight: the RMS of its last sampled update, as a share of its own RMS."""
        return self._ratio_in(self._history.latest)

    def _update_ratios(self) -> list[float | None]:
        """One for each period of `history`."""
        return list(map(self._ratio_in, self._history.windows))

    def _ratio_in(self, span: Span) -> float | None:
        if "update" not in self._asides:
            return None
        rows = (self, self._asides["before"], self._asides["update"])
        after, before, update = (Statistics(span.moments[each._row]) for each in rows)
        if update.finite < update.count:
            return math.nan
        return update.rms / max(after.rms, before.rms) if update.rms else 0.0

    @property
    def clipped(self) -> float | None:
        """For a quantized tensor: the share of its last sample that is at the ends of its range."""
        return self._asides["clipping"].latest.mean if "clipping" in self._asides else None

    def _at(self, step: int) -> Statistics:
        """Without a histogram: of that step if something began then, or else of the whole run."""
        onset = self._history.onsets.get(step)
        return Statistics((self._history.total if onset is None else onset).moments[self._row])

    @property
    def history(self) -> list[Period]:
        """The whole run in at most 64 periods of equal length."""
        return [
            Period(w.first_step, w.last_step, w.samples, self._history.statistics(w, self._row))
            for w in self._history.windows
        ]
