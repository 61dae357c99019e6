"""The time that each part of a net takes, beside the least that this machine could take."""

import dataclasses
import time
from collections.abc import Callable

import numpy as np

from netgraph.errors import DeviceError
from netgraph.ir.graph import Node
from netgraph.ir.origin import Origin
from netgraph.kernels import peak_flops
from netgraph.kernels.emitter import CpuEmitter
from netgraph.runtime.context import NetState, OpContext
from netgraph.runtime.cpu import CPU
from netgraph.runtime.net import CreatedNet
from netgraph.runtime.plan import Plan
from netgraph.runtime.store import Store

_BANDWIDTH_PROBE_BYTES = 256 << 20


@dataclasses.dataclass
class Timing:
    """One node of a plan, which may do the work of several of the net's ops."""

    origins: tuple[Origin, ...]
    kernels: tuple[str, ...]
    flops: int
    nbytes: int
    """Of its inputs and outputs."""
    layer: str
    """Its key in the tuning file, if it can be tuned."""
    samples: list[float] = dataclasses.field(default_factory=list)

    @property
    def seconds(self) -> float:
        return float(np.median(self.samples))


@dataclasses.dataclass(frozen=True)
class Machine:
    flops_per_second: float
    bytes_per_second: float

    def floor(self, timing: Timing) -> float:
        """Data that stays in cache, and Winograd's shortcut, can both beat it."""
        return max(timing.flops / self.flops_per_second, timing.nbytes / self.bytes_per_second)


def _best_seconds(emit_work: Callable[[CpuEmitter], None]) -> float:
    emit = CPU.emitter()
    emit.context = OpContext(NetState(Store()), None)
    emit_work(emit)
    tape = CPU.tape(emit, emit.launches)
    memories = {memory for launch in emit.launches for memory in launch.memories}
    tape.locate(
        {
            m: np.ones(m.nbytes, np.uint8) if m.contents is None else CPU.hold(m.contents)
            for m in memories
        }
    )
    times = []
    for _ in range(7):
        start = time.perf_counter()
        tape.run()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_machine() -> Machine:
    """The float32 FMA peak and the memory read bandwidth, on the threads that nets get."""
    threads = CPU.emitter().threads

    def read(emit: CpuEmitter) -> None:
        values = emit.temporary([_BANDWIDTH_PROBE_BYTES // 4], np.int32)
        emit.reduce("sum", lambda x: x, [values], emit.temporary([1], np.int32))

    def multiply(emit: CpuEmitter) -> None:
        emit.launch(
            peak_flops.multiply_in_registers, 64 * threads, emit.scratch(1, np.float32), cost=1e5
        )

    return Machine(
        64 * threads * peak_flops.FLOPS_PER_ITEM / _best_seconds(multiply),
        _BANDWIDTH_PROBE_BYTES / _best_seconds(read),
    )


def _describe(plan: Plan, node: Node, first: int, last: int) -> Timing:
    launches = plan.executable.launches[first:last]
    return Timing(
        tuple(sorted(node.origins, key=lambda origin: origin.position or 0)),
        tuple(dict.fromkeys(launch.name.lstrip("_") for launch in launches)),
        node.op.flops(node.inputs, node.outputs),
        sum(value.nbytes for value in (*node.inputs, *node.outputs)),
        launches[-1].layer,
    )


def time_nodes(net: CreatedNet, steps: int) -> list[Timing]:
    """Run the net for real, a node at a time, so that each finds the caches as it usually would."""
    timings: dict[Node, Timing] = {}

    def run_timed(plan: Plan) -> None:
        if plan.executable.device is not CPU:
            raise DeviceError("Only nets on the CPU can be profiled and tuned.")
        tape, done = plan.executable.tape, 0
        for node, first, last in plan.executable.spans:
            if first < last:
                start = time.perf_counter()
                tape.run(first, last)
                seconds, done = time.perf_counter() - start, last
                if node not in timings:
                    timings[node] = _describe(plan, node, first, last)
                timings[node].samples.append(seconds)
        tape.run(done)

    net.run()
    for _ in range(steps):
        net.run(run_timed)
    return list(timings.values())
