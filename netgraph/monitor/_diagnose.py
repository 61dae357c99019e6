"""Watching every write of a net in order to find its faults."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from netgraph import core
from netgraph import workspace as workspaces
from netgraph._collector import collector_paused
from netgraph.errors import InputError, NetError
from netgraph.io.atomic import PathLike, check_writable
from netgraph.ir.blob import all_ops
from netgraph.ir.dataflow import Write, real_readers
from netgraph.ir.types import BFLOAT16, COMPACT, FLOAT16, HALVES, is_float
from netgraph.modifiers._base import as_net, whole_number
from netgraph.modifiers._holding import remove_probes
from netgraph.modifiers._selection import holds_data
from netgraph.monitor._evidence import Rerun
from netgraph.monitor._finding import Claim, Finding
from netgraph.monitor._monitor import Monitor
from netgraph.monitor._series import Series
from netgraph.monitor._survey import Survey, key_of
from netgraph.monitor._symptoms import only_rearranges
from netgraph.ops.statistics.harm import is_stray
from netgraph.ops.statistics.replay import Replayer, decides_on
from netgraph.proto import NetDef
from netgraph.runtime.net import apart


def private_copy(net: Any) -> core.Net:
    """A copy without probes, under the same name."""
    source, proto = as_net(net), NetDef()
    proto.CopyFrom(source.Proto())
    remove_probes(proto)
    clone = as_net(proto)
    clone.initializers, clone.from_file = dict(source.initializers), source.from_file
    return clone


def scratch_workspace(net: core.Net, source: workspaces.Workspace | None) -> workspaces.Workspace:
    """A copy of the blobs that the net mentions. Its random ops draw the same each time."""
    source, scratch = source or workspaces.current(), workspaces.Workspace()
    scratch.seed(0)
    written = {name for op in all_ops(net.Proto()) for name in op.output}
    for name in filter(source.has_blob, net.UsedBlobNames()):
        if name in written:
            scratch.feed_blob(name, source._store.peek(name))
        else:
            scratch._borrow(name, source)
    return scratch


class Diagnosis:
    """Runs a watched copy of a net in a workspace, which it changes as the net would.

    Statistics show which steps have values that are not finite. Only those that may do harm are
    replayed, without optimisations, to follow the values themselves.
    """

    @collector_paused()
    def __init__(
        self,
        net: Any,
        workspace: workspaces.Workspace,
        *,
        fp16: bool = False,
        bf16: bool = False,
        report: PathLike | None = None,
    ) -> None:
        if report is not None:
            check_writable(report)
        self._net, self._workspace, self._report = private_copy(net), workspace, report
        self._narrow = [FLOAT16] * fp16 + [BFLOAT16] * bf16
        types = {name: workspace._store.blob(name).type for name in workspace.blob_names()}
        integers = {n for n, t in types.items() if t and not t.encoding and not is_float(t.dtype)}
        watching = Survey(integers, for_a_report=report is not None)
        watching(self._net)
        together = any(op.type.endswith("Allreduce") for op in self._net.Proto().op)
        ranks: Literal["merged", "own"] = "merged" if together else "own"
        self._monitor = Monitor(self._net, workspace, fp16=fp16, ranks=ranks)
        # A replay is of one rank, and cannot repeat what the ranks do together.
        self._replays = self._monitor._ranks is None
        self._monitor._evidence = [] if self._replays else None
        self._held, self._replayer, self._steps = watching.held, Replayer(apart), 0
        self._seen: dict[Any, list[Finding]] = {}
        self._claims: dict[tuple[Write, str], Claim] = {}
        self._samples: dict[int, int] = {}
        """By the id of a finding, how many samples show it."""
        workspace.create_net(self._net, overwrite=True, outputs=list(self._held.values()))

    def run(self, steps: int = 1, sample: str | None = None) -> None:
        self._monitor.sample, shown = sample, dict[int, None]()
        for _ in range(whole_number("steps", steps, 1)):
            step = Rerun(self._monitor._net, self._given, self._replayer, self._steps, sample)
            try:
                with self._monitor:
                    self._workspace.run_net(self._net)
            except InputError:
                # A length or an index that was worked out from a NaN may be what stopped it.
                if not (self._replays and self._add(map(step.claim_of, step.trace().run()))):
                    raise
                return
            finally:
                self._steps += 1
            if self._replays:
                shown |= dict.fromkeys(map(id, self._examine(step)))
        for each in shown:
            self._samples[each] = self._samples.get(each, 0) + 1

    def _given(self, write: Write) -> Any:
        name = self._held.get(key_of(write))
        if name is not None and not self._workspace.has_blob(name) and write.op is None:
            name = write.blob  # the run ended before the op that writes over it
        if name is None or not self._workspace.has_blob(name):
            return None
        store = self._workspace._store
        value = store.peek(name)
        return value if isinstance(value, np.ndarray) else store.fetch(name)

    def _add(self, claims: Iterable[Claim]) -> list[Finding]:
        added = [self._claims.setdefault((c.write, c.finding.kind), c) for c in claims]
        self._monitor._evidence = list(self._claims.values())
        return [claim.finding for claim in added]

    def _examine(self, step: Rerun) -> list[Finding]:
        net, found = step.net, list[Finding]()
        if net.has_updates and any(claim.finding.is_fault for claim in self._claims.values()):
            return found  # the weights carry the damage on
        bad = self._monitor._not_finite_at(step.number)
        if bad and self._may_do_harm(bad):
            signature = tuple((each._write, bool(each.latest.nans)) for each in bad)
            if signature not in self._seen:
                self._seen[signature] = self._add(self._replay(step, bad))
            found += self._seen[signature]
        if self._narrow and not any(each.dtype in HALVES for each in self._monitor.series()):
            for dtype in self._narrow:
                found += self._add(step.in_low_precision(dtype))
        return found

    def _may_do_harm(self, bad: Sequence[Series]) -> bool:
        """Otherwise the values end at ops whose results are finite floats, as a mask's do."""
        net = self._monitor._net
        floats = {each._write for each in self._monitor.series() if is_float(each.dtype)}
        results, pending = set(net.results), [each._write for each in bad]
        if any(each._write._is_nested or each.dtype in COMPACT for each in bad):
            return True
        if any(is_stray(each._write, each.latest.nans, each.latest.count) for each in bad):
            return True
        while pending:
            if (write := pending.pop()) in results:
                return True
            deciders = {id(read.op) for read in real_readers(write) if decides_on(read)}
            for follower in (each for each in net.followers[write] if each not in floats):
                if only_rearranges(follower):
                    pending.append(follower)
                elif id(follower.op) in deciders and holds_data(follower):
                    return True
        return False

    def _replay(self, step: Rerun, bad: Sequence[Series]) -> Iterator[Claim]:
        sources = step.trace().run(max(each.op_index for each in bad))
        yield from map(step.claim_of, sources)
        spoiled = {each._write for each in bad}.intersection(step.net.results)
        if spoiled and not sources:
            upstream = (
                s._write for s in bad if not spoiled.isdisjoint(step.net.downstream(s._write))
            )
            message = (
                "It is not finite in the optimised plan, but is when the ops run one by one. "
                "The cause is netgraph's rounding, not the net: NETGRAPH_OPTIMIZE=0 avoids it."
            )
            yield step.claim(next(upstream), "optimizer", message, is_fault=False)

    def findings(self) -> list[Finding]:
        """The root cause comes first. This also writes the report."""
        self._monitor._evidence = self._monitor._evidence and [
            claim._replace(finding=self._with_count(claim.finding))
            for claim in self._claims.values()
        ]
        if self._report is not None:
            self._monitor.write_report(self._report)
        return self._monitor.findings()

    def _with_count(self, finding: Finding) -> Finding:
        others = self._samples.get(id(finding), 1) - 1
        more = f" {others:,} later sample{'s show' if others > 1 else ' shows'} it too." * bool(
            others
        )
        return dataclasses.replace(finding, message=finding.message + more)


def diagnose(
    net: Any,
    workspace: workspaces.Workspace | None = None,
    steps: int = 1,
    *,
    fp16: bool = False,
    bf16: bool = False,
    report: PathLike | None = None,
    samples: Iterable[Mapping[str, Any]] | None = None,
) -> list[Finding]:
    """Run a net `steps` times on a copy of a workspace's blobs, and say what is wrong with it.

    With `samples`, it does so for each mapping of inputs. Neither the net nor the workspace changes.
    `fp16` and `bf16` also try the net in that precision. The root cause comes first.
    """
    scratch = scratch_workspace(as_net(net), workspace)
    diagnosis = Diagnosis(net, scratch, fp16=fp16, bf16=bf16, report=report)
    if samples is None:
        diagnosis.run(steps)
    for number, sample in enumerate(samples or ()):
        for name, value in sample.items():
            scratch.feed_blob(name, value)
        diagnosis.run(steps, str(getattr(sample, "path", number)))
    if not diagnosis._steps:
        raise NetError("There is no sample to diagnose.")
    return diagnosis.findings()
