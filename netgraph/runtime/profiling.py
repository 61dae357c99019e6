"""The time that each part of a net takes, beside the least that this machine could take."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netgraph.compiler.program import Work
from netgraph.errors import DeviceError
from netgraph.ir.buffer import Buffer
from netgraph.ir.graph import Graph
from netgraph.ir.operator import Operator
from netgraph.ir.origin import Origin
from netgraph.ir.types import TensorType
from netgraph.kernels import peak_flops
from netgraph.kernels.emitter import CpuEmitter
from netgraph.runtime.cpu import CPU
from netgraph.runtime.evaluation import run_graph
from netgraph.runtime.executable import Executable
from netgraph.runtime.net import CreatedNet, Timer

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


class _Probe(Operator):
    emit_work: Callable[[Any], None]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return []

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        self.emit_work(emit)


def _best_seconds(emit_work: Callable[[CpuEmitter], None]) -> float:
    """Of the work's launches, but for the first, which may set things up."""
    graph, times = Graph(), list[float]()
    graph.add(_Probe(emit_work=emit_work))

    def execute(executable: Executable) -> None:
        count = len(executable.program.code.rows)
        executable.run_launches(0, count)
        for _ in range(7):
            start = time.perf_counter()
            executable.run_launches(min(1, count - 1), count)
            times.append(time.perf_counter() - start)

    run_graph(graph, execute=execute)
    return min(times)


def measure_machine() -> Machine:
    """The float32 FMA peak and the memory read bandwidth, on the threads that nets get."""
    threads = CPU.emitter().threads

    def read(emit: CpuEmitter) -> None:
        values = emit.temporary([_BANDWIDTH_PROBE_BYTES // 4], np.int32)
        emit.fill(values, 1)
        emit.reduce("sum", lambda x: x, [values], emit.temporary([1], np.int32))

    def multiply(emit: CpuEmitter) -> None:
        emit.launch(
            peak_flops.multiply_in_registers, 64 * threads, emit.scratch(1, np.float32), cost=1e5
        )

    return Machine(
        64 * threads * peak_flops.FLOPS_PER_ITEM / _best_seconds(multiply),
        _BANDWIDTH_PROBE_BYTES / _best_seconds(read),
    )


def _describe(executable: Executable, work: Work) -> Timing:
    rows = executable.program.code.rows[work.first : work.stop]
    return Timing(
        tuple(executable.context(op).origin for op in work.ops),
        tuple(dict.fromkeys(row.name.lstrip("_") for row in rows)),
        executable.numbers.item(work.flops),
        executable.numbers.item(work.nbytes),
        work.layer,
    )


def time_nodes(net: CreatedNet, steps: int) -> list[Timing]:
    """Run the net for real, a node at a time, so that each finds the caches as it usually would."""
    timings: dict[object, Timing] = {}

    def run_timed(executable: Executable) -> None:
        if executable.device is not CPU:
            raise DeviceError("Only nets on the CPU can be profiled and tuned.")
        done = 0
        for work in executable.program.work:
            start = time.perf_counter()
            executable.run_launches(done, work.stop)
            seconds, done, key = time.perf_counter() - start, work.stop, (executable, work.first)
            if key not in timings:
                timings[key] = _describe(executable, work)
            timings[key].samples.append(seconds)
        executable.run_launches(done, len(executable.program.code.rows))

    def note_host_step(origin: Origin, seconds: float) -> None:
        timing = timings.setdefault(origin, Timing((origin,), ("host",), 0, 0, ""))
        timing.samples.append(seconds)

    net.run()
    for _ in range(steps):
        net.run(Timer(run_timed, note_host_step))
    return list(timings.values())
