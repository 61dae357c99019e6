"""A created net: which of its ops are due on a step, and in which segments they run."""

import collections
import hashlib
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph import _system
from netgraph._collector import collector_paused
from netgraph.compiler.instruction import Instruction, parse_net
from netgraph.compiler.segments import Segment
from netgraph.errors import BlobError, NetError, suggestion
from netgraph.ir.arguments import nested_nets
from netgraph.ir.blob import all_ops
from netgraph.ir.context import Starting
from netgraph.ir.declarations import declared_inputs
from netgraph.ir.graph import Graph
from netgraph.ir.operator import Effect, HostOperator, Operator
from netgraph.ir.origin import Origin
from netgraph.proto import NetDef
from netgraph.runtime.context import NetState, OpContext
from netgraph.runtime.devices import device_for, fall_back
from netgraph.runtime.evaluation import run_graph
from netgraph.runtime.executable import Executable
from netgraph.runtime.plan import BoundProgram
from netgraph.runtime.planner import Planner
from netgraph.runtime.store import Store
from netgraph.runtime.threads import thread_count

_MOST_SCHEDULES = 8
_FEWEST_OPS_WORTH_STORING, _MOST_FLOATS_WORTH_HASHING = 8, 1 << 18


class _Schedule(NamedTuple):
    """The ops that run on one kind of step, and a planner for each position where a segment starts."""

    instructions: Sequence[Instruction]
    planners: dict[int, Planner]


class Timer(NamedTuple):
    """For a caller that times a run."""

    execute: Callable[[Executable], None]
    host_step: Callable[[Origin, float], None]


def _carried_over(instructions: Sequence[Instruction]) -> set[str]:
    """The blobs that one step may read from an earlier one."""
    carried, period_of = set[str](), dict[str, int]()
    for each in instructions:
        carried.update(
            name for name in each.reads if period_of.get(name) not in (1, each.op.period)
        )
        period_of.update(dict.fromkeys(each.writes, each.op.period))
    return carried


def _key_on_disk(net: NetDef, instructions: Sequence[Instruction]) -> str | None:
    """None where the NetDef does not say all: a user's op can change, and so can the number of ranks.

    Nor is it worth hashing a net that is tiny, or mostly holds weights.
    """
    ops = [each.op for each in instructions]
    if len(ops) < _FEWEST_OPS_WORTH_STORING or any(
        not op.takes_sizes or op.effects & Effect.COLLECTIVE for op in ops
    ):
        return None
    if sum(len(arg.floats) for op in net.op for arg in op.arg) > _MOST_FLOATS_WORTH_HASHING:
        return None
    return hashlib.sha256(net.SerializeToString()).hexdigest()


class CreatedNet:
    """With `outputs`, other blobs are kept only if a later step reads them.

    The NetDef must not change afterwards.
    """

    @collector_paused()
    def __init__(
        self,
        net: NetDef,
        store: Store,
        outputs: Collection[str] | None = None,
        from_file: bool = True,
        on_disk: bool = True,
    ) -> None:
        self.definition, self.outputs = net, outputs
        self._instructions = instructions = parse_net(net)
        self._written = frozenset(name for each in instructions for name in each.writes)
        self.carried = _carried_over(instructions)
        self._kept = None if outputs is None else {*outputs, *self.carried}
        known = self._written.union(net.external_input, *(each.reads for each in instructions))
        for name in outputs or ():
            if name not in known:
                raise BlobError(f"Net {net.name!r} has no blob {name!r}.{suggestion(name, known)}")
        self.state = NetState(
            store, net.name, from_file, services=_Services(net, instructions, self._kept)
        )
        self._noticed: set[str] = set()
        self._devices = {
            each: device_for(each.option, not from_file, self._noticed) for each in instructions
        }
        self.contexts = self._make_contexts()
        self._periods = sorted({each.op.period for each in instructions} - {1})
        self._schedules: dict[tuple[int, ...], _Schedule] = {}
        self._key = _key_on_disk(net, instructions) if on_disk else None
        self._declared_free = {
            name: [axis for axis, n in enumerate(declared.shape or ()) if isinstance(n, str)]
            for name, declared in declared_inputs(net).items()
        }
        self._lock = threading.RLock()
        _created.add(self)

    def _make_contexts(self) -> dict[int | None, OpContext]:
        contexts: dict[int | None, OpContext] = {None: OpContext(self.state, None)}
        writers = collections.Counter[tuple[str, ...]]()
        for each in self._instructions:
            seed = each.option.random_seed if each.option.HasField("random_seed") else None
            writers[each.origin.outputs] += 1
            contexts[each.origin.position] = OpContext(
                self.state, each.origin, each.op, seed, writers[each.origin.outputs]
            )
        return contexts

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
                [each for each in self._instructions if each.op.period in (1, *due)], {}
            )
        return self._schedules[due]

    def run(self, timer: Timer | None = None) -> None:
        """One step."""
        state = self.state
        with self._lock:
            if state.store.listeners and not state.laps:
                for listener in list(state.store.listeners):
                    listener(Starting(state.name, state.step))
            schedule, position = self._schedule(), 0
            while position < len(schedule.instructions):
                instruction = schedule.instructions[position]
                if isinstance(instruction.op, HostOperator):
                    # Without the store's lock, since it may wait for another thread's net.
                    started = time.perf_counter()
                    self._run_on_host(instruction.op, instruction.origin)
                    if timer:
                        timer.host_step(instruction.origin, time.perf_counter() - started)
                    position += 1
                    continue
                with state.store.lock:
                    plan = self._plan_at(schedule, position)
                    plan.run(timer and timer.execute)
                position = plan.program.stop
            state.step += 1

    def plans(self) -> Iterator[tuple[Planner, BoundProgram]]:
        """For inspection: this step's plans. Each is run, as are host ops, when the next is asked for."""
        schedule, position = self._schedule(), 0
        while position < len(schedule.instructions):
            instruction = schedule.instructions[position]
            if isinstance(instruction.op, HostOperator):
                self._run_on_host(instruction.op, instruction.origin)
                position += 1
                continue
            plan = self._plan_at(schedule, position)
            yield schedule.planners[position], plan
            position = plan.program.stop
            if position < len(schedule.instructions):
                plan.run()

    def _run_on_host(self, op: HostOperator, origin: Origin) -> None:
        store = self.state.store
        with origin.blamed():
            inputs = [store.peek(name) for name in origin.inputs]
        with origin.blamed([store.blob(name).type or "text" for name in origin.inputs]):
            results = op.run(self.contexts[origin.position], inputs)
            for name, value in zip(origin.outputs, results, strict=False):
                store.feed(name, value)

    def _plan_at(self, schedule: _Schedule, position: int) -> BoundProgram:
        if position not in schedule.planners:
            schedule.planners[position] = self._planner(schedule.instructions, position)
        if plan := schedule.planners[position].plan():
            return plan
        first = schedule.instructions[position]
        if self._devices[first].kind == "cpu":
            raise NetError(first.origin.explain("its output shapes cannot be worked out"))
        self._devices[first] = fall_back(
            f"{first.origin.op_type} has no CUDA kernel", self._noticed
        )
        del schedule.planners[position]
        return self._plan_at(schedule, position)

    def _planner(self, instructions: Sequence[Instruction], start: int) -> Planner:
        device, limit = self._devices[instructions[start]], start
        while limit < len(instructions) and self._devices[instructions[limit]] is device:
            if isinstance(instructions[limit].op, HostOperator):
                break
            limit += 1
        outputs = list(self.definition.external_output)
        segment = Segment(
            instructions,
            start,
            limit,
            device.kind,
            thread_count(),
            self._kept,
            outputs,
            self._written,
        )
        return Planner(
            self.state, segment, device, self.contexts.__getitem__, self._declared_free, self._key
        )


class _Services(NamedTuple):
    """What an op's context does by running other nets. It holds no net, so that none is in a cycle."""

    definition: NetDef
    instructions: Sequence[Instruction]
    kept: Collection[str] | None

    def compute(self, op: Operator, inputs: Sequence[np.ndarray]) -> np.ndarray:
        graph = Graph()
        graph.outputs["result"] = graph.apply(op, *map(graph.constant, inputs))
        return run_graph(graph)[0]

    def apart(self, net: NetDef) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
        return apart(net)

    def nest(self, outer: NetState, position: int, net: NetDef) -> Callable[[], None]:
        inner = CreatedNet(net, outer.store, self._wanted_from(position, net), outer.confined)
        last_called, lap = None, 0

        def run() -> None:
            nonlocal last_called, lap
            now = outer.step, outer.laps
            last_called, lap = now, lap + 1 if now == last_called else 0
            inner.state.name, inner.state.step = outer.name, outer.step
            inner.state.laps = (*outer.laps, lap)
            inner.run()

        return run

    def _wanted_from(self, position: int, net: NetDef) -> set[str] | None:
        """A nested net that declares its outputs keeps those, and what is read outside it."""
        if self.kept is None or not net.external_output:
            return None
        op = self.definition.op[position]
        others = (each for each in self.instructions if each.origin.position != position)
        siblings = (inner for each in nested_nets(op) if each != net for inner in all_ops(each))
        wanted = {*net.external_output, *self.kept, *op.input, *op.output}
        wanted.update(*(each.reads for each in others), *(each.input for each in siblings))
        return wanted & {name for each in all_ops(net) for name in each.output}


def apart(net: NetDef) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """A function that runs the net on the blobs given, in a store of its own, and returns what it wrote."""
    store = Store()
    created = CreatedNet(net, store, on_disk=False)

    def run(blobs: Mapping[str, Any]) -> dict[str, Any]:
        for name, value in blobs.items():
            store.feed(name, value, borrow=True)
        created.run()
        return {name: store.fetch(name) for name in created._written if name in store}

    return run


_created: weakref.WeakSet[CreatedNet] = weakref.WeakSet()


def _unlock_after_fork() -> None:
    for net in _created:
        net._lock = threading.RLock()


_system.at_fork(after_in_child=_unlock_after_fork)
