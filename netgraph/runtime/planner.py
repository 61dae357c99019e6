"""Finds the plan for a segment: among those in memory, on disk, or by compiling one."""

import dataclasses
from collections.abc import Callable, Collection, Mapping

import numpy as np

from netgraph._settings import settings
from netgraph.compiler.program import Example, Program
from netgraph.compiler.segments import Compiled, Segment
from netgraph.compiler.sources import Sources
from netgraph.ir.graph import Graph
from netgraph.ir.types import TensorType
from netgraph.runtime import program_cache
from netgraph.runtime.context import NetState, OpContext
from netgraph.runtime.device import Device
from netgraph.runtime.evaluation import run_graph
from netgraph.runtime.executable import Executable
from netgraph.runtime.plan import BoundProgram

_MOST_PLANS = 8


class Planner:
    """`net_key` is what the programs on disk are kept under, if they may be."""

    def __init__(
        self,
        net: NetState,
        segment: Segment,
        device: Device,
        context: Callable[[int | None], OpContext],
        declared_free: Mapping[str, Collection[int]],
        net_key: str | None,
    ) -> None:
        self.segment, self.device, self.plans = segment, device, list[BoundProgram]()
        self._net, self._context, self._net_key = net, context, net_key
        self._declared_free = declared_free
        self._earlier: dict[str, Example] = {}
        self._tried: set[str] = set()

    def plan(self) -> BoundProgram | None:
        """The plan for the blobs as they are, or None if the first op cannot be planned."""
        plans = self.plans
        found = next((plan for plan in plans if plan.fits()), None)
        if found and found.false_weights:
            changing = frozenset([*self.segment.changing, *found.false_weights])
            self.segment = dataclasses.replace(self.segment, changing=changing)
            plans.remove(found)
            found = None
        if not plans or found is not plans[0]:
            if plans:
                plans[0].release()
            found = found or self._new_plan()
            plans[:] = [each for each in dict.fromkeys([found, *plans]) if each][:_MOST_PLANS]
        return found

    def sources(self) -> Sources:
        store = self._net.store
        free = (self._earlier, self._declared_free) if self.device.kind == "cpu" else ()
        return Sources(lambda name: store.existing(name).type, store.peek, *free)

    def compile(
        self, sources: Sources, show: Callable[[Graph], None] = lambda graph: None
    ) -> Compiled | None:
        return self.segment.compile(sources, self.device.emitter, run_graph, show)

    def _new_plan(self) -> BoundProgram | None:
        on_cpu = self.device.kind == "cpu"
        key = self._net_key and on_cpu and program_cache.key_of(self._net_key, self.segment)
        for program in program_cache.stored(key, self._tried) if key else ():
            if plan := self._linked(Compiled(program)):
                return plan
        compiled = self.compile(self.sources())
        if compiled is None:
            return None
        plan = self._linked(compiled)
        if plan is None:  # its sizes are too large to be worked out natively
            compiled = self.compile(self.sources().without_free_sizes())
            plan = compiled and self._linked(compiled)
        if key and plan:
            program_cache.store(key, plan.program, self._tried)
        return plan

    def _linked(self, compiled: Compiled) -> BoundProgram | None:
        recompile = _Recompile(self.segment, self.device, compiled.program)
        shared = self._net.store.shared
        plan = BoundProgram(
            self._net,
            Executable(compiled, self.device, shared, self._context, settings.guard, recompile),
        )
        if not plan.fits():
            return None
        for each in compiled.program.examples:
            self._earlier[each.name] = each
        return plan


def _outline(program: Program) -> list[object]:
    rows = (*program.preparing.rows, *program.code.rows)
    return [(row.op, row.callback.function) for row in rows if row.callback]


class _Recompile:
    """Compiles a program again, for the blobs that it first met."""

    def __init__(self, segment: Segment, device: Device, program: Program) -> None:
        self._segment, self._device, self._program = segment, device, program
        self._settings = dataclasses.asdict(settings)

    def __call__(self) -> Compiled:
        examples = {each.name: each for each in self._program.examples}
        dtypes = {port.name: port.dtype for port in self._program.inputs}
        sources = Sources(
            lambda name: TensorType(examples[name].shape, dtypes[name]) if name in dtypes else None,
            lambda name: np.frombuffer(bytes(examples[name].contents or ()), dtypes[name]).reshape(
                examples[name].shape
            ),
            examples,
        )
        with settings.override(**self._settings):
            compiled = self._segment.compile(sources, self._device.emitter, run_graph)
        assert compiled is not None and _outline(compiled.program) == _outline(self._program)
        return compiled
