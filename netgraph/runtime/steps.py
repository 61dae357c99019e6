"""The execution steps of a PlanDef: which net runs when."""

import dataclasses
import time
from collections.abc import Callable, Collection, Iterator

from netgraph.errors import NetError, suggestion
from netgraph.proto import ExecutionStep


def check_step(step: ExecutionStep, net_names: Collection[str]) -> None:
    """Refuse a malformed step before any net has run."""
    problem = ""
    if step.network and step.substep:
        problem = "has both nets and substeps."
    elif step.criteria_network:
        problem = "has a criteria_network, which is obsolete. Use should_stop_blob."
    elif step.num_iter < 0:
        problem = f"has num_iter {step.num_iter}."
    elif step.should_stop_blob and not (step.network or step.substep):
        problem = "runs nothing, so it would never stop."
    for name in [*step.network, *filter(None, [step.report_net])]:
        if name not in net_names:
            problem = f"runs the net {name!r}, which the plan lacks.{suggestion(name, net_names)}"
    if problem:
        raise NetError(f"The step {step.name!r} {problem}")
    for substep in step.substep:
        check_step(substep, net_names)


def _interleaved(runs: list[Iterator[str]]) -> Iterator[str]:
    while runs:
        for run in list(runs):
            name = next(run, None)
            if name is None:
                runs.remove(run)
            else:
                yield name


@dataclasses.dataclass
class _Report:
    step: ExecutionStep
    seconds: float
    last: float = dataclasses.field(default_factory=time.monotonic)


@dataclasses.dataclass
class StepOrder:
    """Yields the names of the nets to run. The caller runs each before it asks for the next.

    Concurrent steps take turns, a net at a time, and reports run between two nets.
    """

    should_stop: Callable[[str], bool]

    def of(self, step: ExecutionStep) -> Iterator[str]:
        reports = [_Report(sub, sub.run_every_ms / 1e3) for sub in step.substep if sub.run_every_ms]
        if step.report_net:
            reports.append(_Report(ExecutionStep(network=[step.report_net]), step.report_interval))
        for name in self._iterations(step):
            yield name
            for report in reports:
                if time.monotonic() - report.last >= report.seconds:
                    yield from self.of(report.step)
                    report.last = time.monotonic()
        for report in reports:
            yield from self.of(report.step)

    def _iterations(self, step: ExecutionStep) -> Iterator[str]:
        endless = step.should_stop_blob and not step.only_once
        left = step.num_iter if step.HasField("num_iter") else float("inf") if endless else 1
        while left > 0:
            left -= 1
            for part in self._parts(step):
                yield from part
                if step.should_stop_blob and self.should_stop(step.should_stop_blob):
                    return

    def _parts(self, step: ExecutionStep) -> list[Iterator[str]]:
        """One iteration, cut at each place where the step may stop."""
        substeps = [sub for sub in step.substep if not sub.run_every_ms]
        if not substeps:
            return [iter([name]) for name in step.network] or [iter(())]
        copies = max(step.num_concurrent_instances, 1)
        runs = [self.of(sub) for sub in substeps * copies]
        return [_interleaved(runs)] if step.concurrent_substeps or copies > 1 else runs
