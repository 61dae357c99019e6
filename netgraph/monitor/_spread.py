"""Where NaNs and infinities come from, as far as statistics can tell without the values."""

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from netgraph.ir.arguments import nested_nets
from netgraph.ir.dataflow import Write, real_readers
from netgraph.ir.types import FLOAT16, is_float
from netgraph.modifiers._selection import holds_data
from netgraph.monitor._finding import Claim, Finding, finding_at, not_finite_in_words
from netgraph.monitor._history import NEVER
from netgraph.monitor._series import NetMap, Series
from netgraph.monitor._symptoms import inputs_in_words, since_the_last_sample
from netgraph.ops.statistics.replay import decides_on


class _Bad(NamedTuple):
    write: Write
    kind: str


def _reached(starts: Iterable[_Bad], links: Mapping[_Bad, list[_Bad]]) -> set[_Bad]:
    found, fresh = set[_Bad](), set(starts)
    while fresh:
        found |= fresh
        fresh = {each for bad in fresh for each in links[bad]} - found
    return found


class Spread:
    """A bad value is laid on the bad values that its op read in the same sample."""

    def __init__(self, net: NetMap, series: Mapping[Write, Series]) -> None:
        self._net, self._series, self._results = net, series, set(net.results)
        self._onsets: dict[_Bad, int] = {}
        for write, each in sorted(series.items(), key=lambda pair: net.order[pair[0]]):
            for kind, steps in (("nan", each._history.first_nan), ("inf", each._history.first_inf)):
                if steps[each._row] != NEVER:
                    self._onsets[_Bad(write, kind)] = int(steps[each._row])
        self._loops = {
            write.op_index
            for write in net.writes
            if write.op and write.op.type != "If" and any(nested_nets(write.op))
        }
        self._masks: set[Write] = set()
        self._unsure: set[_Bad] = set()
        self._causes = {bad: self._causes_of(bad) for bad in self._onsets}

    def _watched_sources(self, write: Write) -> tuple[list[Write], bool]:
        """The nearest ones, and whether any value was passed on the way."""
        found, seen, pending, has_gaps = [], set(write.sources), list(write.sources), False
        while pending:
            if (source := pending.pop()) in self._series:
                found.append(source)
                continue
            has_gaps |= holds_data(source) and not source._is_joined
            pending += [each for each in source.sources if each not in seen]
            seen.update(source.sources)
        return found, has_gaps

    def _causes_of(self, bad: _Bad) -> list[_Bad]:
        write, step = bad.write, self._onsets[bad]
        sources, has_gaps = self._watched_sources(write)
        if write.op is None:  # the state that the step before left
            sources, step = [self._net.flow.last[write.blob]], step - 1
        nans, infs = (
            [_Bad(w, kind) for w in sources if self._onsets.get(_Bad(w, kind), step + 1) <= step]
            for kind in ("nan", "inf")
        )
        harmful = [each for each in infs if each.write not in self._masks]
        if bad.kind == "inf" and not harmful:
            found = self._series[write]._at(self._onsets[bad])
            if not found.positive_infs and (infs or found.finite == found.zeros):
                self._masks.add(write)
        causes = (nans or harmful) if bad.kind == "nan" else (harmful or infs)
        if has_gaps and not causes:
            self._unsure.add(bad)
        return causes

    def _does_harm(self, bad: _Bad) -> bool:
        """It is a result, or it leaves what was watched on its way to one."""
        series = self._series[bad.write]
        if bad.write in self._results:
            return True
        if bad.kind == "inf" and not series.total.positive_infs:
            return False  # masks are made of these, and nothing shows otherwise
        if bad.kind == "inf" and series.dtype == FLOAT16 and bad.write.sources:
            return True
        deciders = {id(read.op) for read in real_readers(bad.write) if decides_on(read)}
        seen, pending = {bad.write}, [bad.write]
        while pending:
            for follower in self._net.followers[pending.pop()]:
                if follower in self._series:
                    decides = id(follower.op) in deciders and holds_data(follower)
                    if decides and bad.kind == "nan" and not is_float(self._series[follower].dtype):
                        return True
                elif follower in self._results:
                    return True
                elif follower not in seen and holds_data(follower):
                    seen.add(follower)
                    pending.append(follower)
        return False

    def _finding(self, bad: _Bad) -> Finding:
        series, step = self._series[bad.write], self._onsets[bad]
        found = series._at(step)
        count = found.nans if bad.kind == "nan" else found.infs
        message = not_finite_in_words(bad.write, series.role, bad.kind, step, count, found.count)
        message += "." + inputs_in_words(bad.write, self._series, step)
        return finding_at(
            bad.write, bad.kind, message, step, sample=series._history.onsets[step].sample
        )

    def claims(self) -> Iterator[Claim]:
        harmful = _reached(filter(self._does_harm, self._onsets), self._causes)
        effects = collections.defaultdict(list)
        for bad, causes in self._causes.items():
            for cause in causes:
                effects[cause].append(bad)
        in_order = sorted(self._onsets, key=self._onsets.__getitem__)
        roots = [bad for bad in in_order if bad in harmful and not self._causes[bad]]
        told: set[Write] = set()
        for root in (each for each in roots if each.write not in told):
            step, series = self._onsets[root], self._series[root.write]
            interval = since_the_last_sample(series, step)
            alike = {each for each in roots if each.write is root.write}
            if interval and self._is_state(root):  # one unseen step spoils all the weights
                alike = {each for each in roots if self._is_state(each)}
            in_loop = root.write.op is not None and root.write.op_index in self._loops
            if in_loop:  # one lap hands the values to the next, and the samples mix the laps
                loop = root.write.op_index
                alike = {each for each in roots if each.write.op and each.write.op_index == loop}
            reached = _reached(alike, effects)
            finding = self._finding(root)
            finding.message += interval
            if interval and self._is_state(root):
                finding.message += " The cause was on a step between: CheckFinite would name it."
            if in_loop:
                finding.message += " In a loop, only `diagnose` can tell which op had it first."
            if root in self._unsure:
                finding.message += (
                    " Not all that it is made from is watched, so the cause may lie there."
                )
            told.add(root.write)
            for bad in (each for each in in_order if each in reached):
                if bad.write not in told or (bad.write is root.write and self._onsets[bad] > step):
                    told.add(bad.write)
                    finding.consequences.append(self._finding(bad))
            yield Claim(root.write, finding, step, is_not_finite=True)

    def _is_state(self, bad: _Bad) -> bool:
        write = bad.write
        return write.op is None and not write.is_last and self._net.roles[write] == "weight"
