"""One watched write over the steps, and its place in the net."""

import collections
from typing import NamedTuple

import numpy as np

from netgraph.ir.dataflow import Dataflow, Write, real_readers
from netgraph.modifiers._watching import is_weight
from netgraph.monitor._history import History
from netgraph.ops.statistics.summary import Statistics
from netgraph.proto import NetDef, OperatorDef


class NetMap:
    """What a monitor knows of a watched net."""

    def __init__(self, net: NetDef) -> None:
        self.name = net.name
        flow = Dataflow(net)
        self.writes, self.ops = flow.writes, flow.ops
        self.order = {write: position for position, write in enumerate(self.writes)}
        self.watched = {w.blob: w.sources[0] for w in self.writes if w.op and w.op.type == "Watch"}
        """The write that each record is of."""
        self.roles: dict[Write, str] = {}
        self._followers: dict[Write, list[Write]] = collections.defaultdict(list)
        incoming = {write.blob: write for write in self.writes if write.op is None}
        for write in self.writes:
            self.roles[write] = self._role(write, incoming.get(write.blob))
            for source in write.sources:
                self._followers[source].append(write)
            if write.is_last and write.op is not None and write.blob in incoming:
                self._followers[write].append(incoming[write.blob])  # on the next step
        self.has_updates = any(w.op and role == "weight" for w, role in self.roles.items())
        self._writes_watched = collections.Counter(w.blob for w in set(self.watched.values()))

    def _role(self, write: Write, incoming: Write | None) -> str:
        if incoming is not None and is_weight(incoming):
            return "weight"
        if write.op is None:
            return "input"
        from_gradient = any(self.roles[source] == "gradient" for source in write.sources)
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
            fresh = [each for each in self._followers[pending.pop()] if each not in reached]
            reached.update(fresh)
            pending += fresh
        return reached


def op_of(write: Write) -> OperatorDef:
    """The op that makes a value, or else the first that reads it. Blank if there is none."""
    return write.op or next((read.op for read in real_readers(write)), OperatorDef())


def op_type_of(write: Write) -> str:
    return op_of(write).type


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
        self.blob, self.op_index, self.op_type = write.blob, write.op_index, op_type_of(write)
        self.label, self.role = net.label(write), net.roles[write]
        self.rank, self.label = rank, self.label + ("" if rank is None else f" (rank {rank})")
        self._write, self._history, self._row = write, history, row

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
    def history(self) -> list[Period]:
        """The whole run in at most 64 periods of equal length."""
        return [
            Period(w.first_step, w.last_step, w.samples, self._history.statistics(w, self._row))
            for w in self._history.windows
        ]
