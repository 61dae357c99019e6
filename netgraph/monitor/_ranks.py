"""Watching a net that runs on several MPI ranks."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from netgraph.io.mpi import World
from netgraph.ir.dataflow import Write
from netgraph.modifiers._data_parallel import replicated
from netgraph.monitor._finding import Finding
from netgraph.monitor._series import NetMap, op_of
from netgraph.ops.collective import Drifted
from netgraph.ops.statistics.summary import Header, Statistics, decode_record
from netgraph.ops.statistics.watching import Watched


class Ranks:
    """Merges the ranks' samples, and remembers what merging would hide."""

    def __init__(self, world: World, net: NetMap) -> None:
        self._world, self._net = world, net
        weights = {write for write, role in net.roles.items() if role == "weight"}
        self._copies = weights | replicated(net.writes, {write.blob for write in weights})
        """A guess, which holds for a sample only if every rank has the same."""
        self._first_bad: dict[tuple[str, int, str], list[int]] = {}
        """For each (kind, op index, blob), the ranks of its first NaN or infinity."""

    def gather(self, event: Watched) -> list[Watched]:
        """Each rank's sample of this step. All of them must call it."""
        what = f"the Monitor's sample of {', '.join(event.names)}"
        parts = self._world.gather(what, event.records[None])
        return [event._replace(records=part[0]) for part in parts]

    def merge(self, events: Sequence[Watched]) -> Watched:
        first = events[0]
        merged = [
            self._merge(self._net.watched[name], [each.records[start:stop] for each in events])
            for name, start, stop in zip(first.names, first.starts, first.starts[1:], strict=False)
        ]
        return first._replace(records=np.concatenate(merged))

    def _merge(self, write: Write, records: Sequence[np.ndarray]) -> np.ndarray:
        found = list(map(decode_record, records))
        for kind in ("nan", "inf"):
            if ranks := [rank for rank, each in enumerate(found) if getattr(each, f"{kind}s")]:
                self._first_bad.setdefault((kind, write.op_index, write.blob), ranks)
        if write in self._copies and all(
            np.array_equal(each, records[0], True) for each in records
        ):
            return records[0]
        header = Header.decode(records[0])
        rows = sum(math.prod(Header.decode(each).shape[:1]) for each in records)
        joined = header._replace(shape=(rows, *header.shape[1:])).encode()
        return np.concatenate([joined, functools.reduce(Statistics.merge, found).to_array()])

    def name_ranks(self, findings: Sequence[Finding]) -> None:
        """Add to the findings where each NaN or infinity began."""
        for finding in findings:
            ranks = self._first_bad.get((finding.kind, finding.op_index, finding.blob), [])
            if len(ranks) == self._world.size:
                finding.message += " Every rank has it in the same sample."
            elif ranks:
                finding.rank = ranks[0]
                finding.message += f" It starts on rank {', '.join(map(str, ranks))}."


def drift_finding(net: NetMap, event: Drifted) -> Finding:
    write = next(each for each in net.writes if each.blob == event.blob)
    place = (write.op_index, op_of(write).type, write.blob)
    return Finding("drift", *place, event.message, event.step, rank=event.ranks[0])
