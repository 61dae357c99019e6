"""A created net: its ops, cut into segments that are planned on demand and remembered."""

import collections
import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence

from netgraph._settings import settings
from netgraph.compiler import passes
from netgraph.compiler.instruction import Instruction, parse_net
from netgraph.compiler.lowering import Lowering
from netgraph.compiler.passes.weights import static_values
from netgraph.errors import BlobError, NetError, suggestion
from netgraph.ir.operator import HostOperator
from netgraph.ir.origin import Origin
from netgraph.proto import NetDef
from netgraph.runtime.context import NetState, OpContext
from netgraph.runtime.devices import device_for, fall_back
from netgraph.runtime.executable import Executable
from netgraph.runtime.plan import Plan
from netgraph.runtime.reordered import defer_transposes
from netgraph.runtime.store import Store
from netgraph.runtime.threads import thread_count

_PLANS_PER_SEGMENT = 8
_MOST_SCHEDULES = 8


class _Schedule:
    """The ops that run on one kind of step, and the plans of their segments, newest first."""

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self.instructions = instructions
        self.last_read = {name: at for at, each in enumerate(instructions) for name in each.reads}
        self.plans: dict[int, list[Plan]] = collections.defaultdict(list)


def _carried_over(instructions: Sequence[Instruction]) -> set[str]:
    """The blobs that one step may read from an earlier one."""
    carried, period_of = set[str](), dict[str, int]()
    for each in instructions:
        carried.update(
            name for name in each.reads if period_of.get(name) not in (1, each.op.period)
        )
        period_of.update(dict.fromkeys(each.writes, each.op.period))
    return carried


class CreatedNet:
    """A snapshot of a NetDef. With `outputs`, other blobs are kept only if a later step reads them."""

    def __init__(
        self,
        net: NetDef,
        store: Store,
        outputs: Collection[str] | None = None,
        from_file: bool = True,
    ) -> None:
        self.state = NetState(store, net.name, from_file, nest=self._nest)
        self._instructions = parse_net(net)
        self._written = {name for each in self._instructions for name in each.writes}
        self._kept = None if outputs is None else {*outputs, *_carried_over(self._instructions)}
        known = self._written.union(
            net.external_input, *(each.reads for each in self._instructions)
        )
        for name in outputs or ():
            if name not in known:
                raise BlobError(f"Net {net.name!r} has no blob {name!r}.{suggestion(name, known)}")
        self._declared_outputs = list(net.external_output)
        self._noticed: set[str] = set()
        self._devices = {
            each: device_for(each.option, not from_file, self._noticed)
            for each in self._instructions
        }
        self._contexts = self._make_contexts()
        self._periods = sorted({each.op.period for each in self._instructions} - {1})
        self._schedules: dict[tuple[int, ...], _Schedule] = {}
        self._changing = set(self._written)
        self._lock = threading.RLock()
        _created.add(self)

    def _make_contexts(self) -> dict[int | None, OpContext]:
        contexts: dict[int | None, OpContext] = {None: OpContext(self.state, None)}
        writers = collections.Counter[tuple[str, ...]]()
        for each in self._instructions:
            seed = each.option.random_seed if each.option.HasField("random_seed") else None
            writers[each.origin.outputs] += 1
            contexts[each.origin.position] = OpContext(
                self.state, each.origin, seed, writers[each.origin.outputs]
            )
        return contexts

    def _context_of(self, origin: Origin | None) -> OpContext:
        return self._contexts[origin.position if origin else None]

    def _nest(self, net: NetDef) -> Callable[[], None]:
        inner = CreatedNet(net, self.state.store, from_file=self.state.confined)
        outer, last_called, lap = self.state, None, 0

        def run() -> None:
            nonlocal last_called, lap
            now = outer.step, outer.laps
            last_called, lap = now, lap + 1 if now == last_called else 0
            inner.state.name, inner.state.step = outer.name, outer.step
            inner.state.laps = (*outer.laps, lap)
            inner.run()

        return run

    def _schedule(self) -> _Schedule:
        step = self.state.step
        due = (
            tuple(period for period in self._periods if period > 0 and step % period == 0)
            if self._periods
            else ()
        )
        if due not in self._schedules:
            if len(self._schedules) == _MOST_SCHEDULES:
                del self._schedules[next(reversed(self._schedules))]
            self._schedules[due] = _Schedule(
                [e for e in self._instructions if e.op.period in (1, *due)]
            )
        return self._schedules[due]

    def run(self, execute: Callable[[Plan], None] | None = None) -> None:
        """One step. `execute` runs each plan's tape, for a caller that times it."""
        with self._lock:
            for plan in self.plans():
                plan.run(execute)
            self.state.step += 1

    def plans(self) -> Iterator[Plan]:
        """This step's plans, each to be run before the next is asked for. Host ops run in between."""
        schedule, position = self._schedule(), 0
        while position < len(schedule.instructions):
            instruction = schedule.instructions[position]
            if isinstance(instruction.op, HostOperator):
                self._run_on_host(instruction.op, instruction.origin)
                position += 1
            else:
                plan = self._plan_at(schedule, position)
                yield plan
                position = plan.stop

    def _run_on_host(self, op: HostOperator, origin: Origin) -> None:
        store = self.state.store
        with origin.blamed():
            inputs = [store.peek(name) for name in origin.inputs]
        with origin.blamed([store.blob(name).type or "text" for name in origin.inputs]):
            for name, value in zip(
                origin.outputs, op.run(self._context_of(origin), inputs), strict=False
            ):
                store.feed(name, value)

    def _plan_at(self, schedule: _Schedule, position: int) -> Plan:
        plans = schedule.plans[position]
        for index, plan in enumerate(plans):
            if plan.fits():
                if plan.false_weights:
                    self._changing.update(plans.pop(index).false_weights)
                    break
                if index:
                    plans.insert(0, plans.pop(index))
                return plan
        del plans[_PLANS_PER_SEGMENT - 1 :]
        plans.insert(0, self._make_plan(schedule, position))
        return plans[0]

    def _lower(self, instructions: Sequence[Instruction], start: int) -> tuple[Lowering, int]:
        """As many ops as can be planned at once, and the position after them."""
        store, first = self.state.store, instructions[start]
        device = self._devices[first]
        lowering = Lowering(device.kind, lambda name: store.existing(name).type, store.peek)
        for position in range(start, len(instructions)):
            each = instructions[position]
            plannable = self._devices[each] is device and not isinstance(each.op, HostOperator)
            if not (plannable and lowering.add(each, lambda node: device.supports(node.op))):
                if position > start:
                    return lowering, position
                if device.kind == "cpu":
                    raise NetError(first.origin.explain("its output shapes cannot be worked out"))
                self._devices[first] = fall_back(
                    f"{first.origin.op_type} has no CUDA kernel", self._noticed
                )
                return self._lower(instructions, start)
        return lowering, len(instructions)

    def _make_plan(self, schedule: _Schedule, start: int) -> Plan:
        lowering, stop = self._lower(schedule.instructions, start)
        graph, dropped = lowering.graph, []
        for name, value in lowering.written.items():
            # To drop what an earlier segment handed over would have it allocated on every run.
            crosses_segments = name in graph.inputs or schedule.last_read.get(name, -1) >= stop
            if self._kept is None or name in self._kept or crosses_segments:
                graph.outputs[name] = value
            else:
                dropped.append(name)
        passes.optimize(graph, self._changing, thread_count())
        deferred = {}
        if self._kept is None and graph.device == "cpu" and settings.optimize:
            read_later = (name for name, last in schedule.last_read.items() if last >= stop)
            deferred = defer_transposes(
                graph, {*self._declared_outputs, *graph.inputs, *read_later}
            )
        static = static_values(graph, self._changing) if settings.optimize else ()
        executable = Executable(
            graph, self._devices[schedule.instructions[start]], static, self._context_of
        )
        return Plan(self.state, graph, executable, lowering.assumed, dropped, deferred, stop)


_created: weakref.WeakSet[CreatedNet] = weakref.WeakSet()


def _unlock_after_fork() -> None:
    for net in _created:
        net._lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_after_fork)
