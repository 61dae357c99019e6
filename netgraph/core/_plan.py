"""Plans: nets, and the steps that say how often each one runs."""

from collections.abc import Iterable, Iterator
from typing import Any

from netgraph import proto
from netgraph.core._naming import UniqueNames
from netgraph.core._net import Net
from netgraph.core._operators import ScopedName
from netgraph.errors import NetError

_step_names = UniqueNames()


def _as_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def _builds(item: Any) -> bool:
    """Whether it is a `net_builder.NetBuilder`, which this layer cannot import."""
    return hasattr(item, "_as_step")


class ExecutionStep:
    """Runs either nets or substeps in order, `num_iter` times or until a blob says to stop."""

    def __init__(self, name: str, nets: Any = None, num_iter: int | None = None) -> None:
        self._step = proto.ExecutionStep(name=name, num_iter=num_iter)
        self._nets: dict[str, Net] = {}
        self._substeps: list[ExecutionStep] = []
        for net in [] if nets is None else _as_list(nets):
            self.AddNet(net)

    def Name(self) -> str:
        return self._step.name

    def __str__(self) -> str:
        return self._step.name

    def Proto(self) -> proto.ExecutionStep:
        del self._step.substep[:]
        self._step.substep.extend(substep.Proto() for substep in self._substeps)
        return self._step

    def HasNets(self) -> bool:
        return bool(self._step.network)

    def HasSubsteps(self) -> bool:
        return bool(self._substeps)

    def Nets(self) -> list[Net]:
        """The nets of this step and of its substeps."""
        return list({net.Name(): net for net in self._all_nets()}.values())

    def _all_nets(self) -> Iterator[Net]:
        for substep in self._substeps:
            yield from substep._all_nets()
        yield from self._nets.values()

    def get_net(self, name: str) -> Net:
        return {net.Name(): net for net in self._all_nets()}[name]

    def Substeps(self) -> list["ExecutionStep"]:
        return self._substeps

    def AddNet(self, net: Net | proto.NetDef) -> "ExecutionStep":
        if self.HasSubsteps():
            raise NetError(f"The step {self.Name()!r} has substeps, so it cannot have nets too.")
        net = net if isinstance(net, Net) else Net(net)
        self._nets[net.Name()] = net
        self._step.network.append(net.Name())
        return self

    def AddSubstep(self, substep: "ExecutionStep") -> "ExecutionStep":
        if self.HasNets():
            raise NetError(f"The step {self.Name()!r} has nets, so it cannot have substeps too.")
        if not isinstance(substep, ExecutionStep):
            raise NetError(f"A substep is an ExecutionStep, not a {type(substep).__name__}.")
        self._substeps.append(substep)
        return self

    def SetIter(self, num_iter: int) -> None:
        self._step.num_iter = num_iter

    def SetShouldStopBlob(self, should_stop_blob: Any) -> None:
        """Repeat until this bool blob is true. It is read after each net or substep."""
        self._step.should_stop_blob = str(should_stop_blob)

    def SetOnlyOnce(self, only_once: bool) -> None:
        self._step.only_once = only_once

    def SetConcurrentSubsteps(self, concurrent_substeps: bool) -> None:
        self._step.concurrent_substeps = concurrent_substeps

    def SetNumConcurrentInstances(self, num_concurrent_instances: int) -> None:
        self._step.num_concurrent_instances = num_concurrent_instances

    def SetCreateWorkspace(self, create_workspace: bool) -> None:
        self._step.create_workspace = create_workspace

    def RunEveryMillis(self, interval: int) -> None:
        """As a substep, run at this interval and once at the end, instead of in turn."""
        self._step.run_every_ms = interval

    def SetReportNet(self, report_net: Net, report_interval: int) -> None:
        """Also run `report_net` every `report_interval` seconds, and once at the end."""
        self._nets[report_net.Name()] = report_net
        self._step.report_net, self._step.report_interval = report_net.Name(), report_interval

    def get_all_attributes(self, name: str) -> list[Any]:
        return [each for net in self.Nets() for each in net.get_attributes(name)]


class Plan:
    """Steps that `workspace.RunPlan` runs in order."""

    def __init__(self, name_or_step: str | ExecutionStep) -> None:
        self._name = str(name_or_step)
        self._nets: dict[str, Net] = {}
        self._steps: list[ExecutionStep] = []
        if isinstance(name_or_step, ExecutionStep):
            self.AddStep(name_or_step)

    def __str__(self) -> str:
        return self._name

    def Proto(self) -> proto.PlanDef:
        return proto.PlanDef(
            name=self._name,
            network=[net.Proto() for net in self.Nets()],
            execution_step=[step.Proto() for step in self._steps],
        )

    def AddNets(self, nets: Iterable[Net]) -> None:
        self._nets.update((net.Name(), net) for net in nets)

    def Nets(self) -> list[Net]:
        of_steps = {net.Name(): net for step in self._steps for net in step.Nets()}
        return list((self._nets | of_steps).values())

    def AddStep(self, step: ExecutionStep) -> None:
        if not isinstance(step, ExecutionStep):
            raise NetError(f"A plan takes ExecutionSteps, not a {type(step).__name__}.")
        self._steps.append(step)

    def Steps(self) -> list[ExecutionStep]:
        return self._steps

    def get_all_attributes(self, name: str) -> list[Any]:
        return [each for net in self.Nets() for each in net.get_attributes(name)]


def to_execution_step(step_or_nets: Any, default_name: str | None = None) -> ExecutionStep:
    if isinstance(step_or_nets, ExecutionStep):
        return step_or_nets
    if _builds(step_or_nets):
        return step_or_nets._as_step()
    return execution_step(default_name or "step", step_or_nets)


def execution_step(
    default_name: str,
    steps_or_nets: Any,
    num_iter: int | None = None,
    report_net: Net | None = None,
    report_interval: int | None = None,
    concurrent_substeps: bool | None = None,
    should_stop_blob: Any = None,
    only_once: bool | None = None,
    num_concurrent_instances: int | None = None,
    create_workspace: bool = False,
    run_every_ms: int | None = None,
) -> ExecutionStep:
    """A step from a net, a step, or a list of them."""
    if num_iter is not None and should_stop_blob is not None:
        raise NetError("A step takes num_iter or should_stop_blob, not both.")
    if report_net is not None and report_interval is None:
        raise NetError("A report_net needs a report_interval, in seconds.")
    step = ExecutionStep(_step_names.claim(default_name))
    settings: dict[str, Any] = {
        "num_iter": 1 if num_iter is None and should_stop_blob is None else num_iter,
        "should_stop_blob": None if should_stop_blob is None else str(should_stop_blob),
        "concurrent_substeps": concurrent_substeps,
        "only_once": only_once,
        "num_concurrent_instances": num_concurrent_instances,
        "create_workspace": create_workspace or None,
        "run_every_ms": run_every_ms,
    }
    step._step.MergeFrom(proto.ExecutionStep(**settings))
    if report_net is not None:
        step.SetReportNet(report_net, report_interval or 0)
    parts = _as_list(steps_or_nets)
    only_nets = all(isinstance(part, Net | proto.NetDef) for part in parts)
    for part in parts:
        if only_nets:
            step.AddNet(part)
        elif isinstance(part, ExecutionStep | Net | proto.NetDef | list | tuple) or _builds(part):
            step.AddSubstep(to_execution_step(part))
        else:
            raise NetError(f"A step runs nets or steps, not a {type(part).__name__}.")
    return step


def scoped_execution_step(name: str, *args: Any, **kwargs: Any) -> ExecutionStep:
    return execution_step(ScopedName(name), *args, **kwargs)
