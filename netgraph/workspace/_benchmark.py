"""Timing a created net, as Caffe2's scripts do."""

import collections
import time
from typing import Any

from netgraph.runtime.profiling import time_nodes
from netgraph.workspace._current import RunNet, current


def BenchmarkNetOnce(name: Any) -> float:
    """The milliseconds that one run of a created net takes."""
    return _milliseconds(name, 1)


def _milliseconds(name: Any, runs: int) -> float:
    start = time.perf_counter()
    RunNet(name, runs)
    return (time.perf_counter() - start) * 1e3 / max(runs, 1)


def BenchmarkNet(
    name: Any, warmup_runs: int, main_runs: int, run_individual: bool = False
) -> list[float]:
    """Print the milliseconds that a run of a created net takes, and return them in a list.

    With `run_individual` the net runs as often again, and the time of each kernel follows, in the
    print and in the list. Ops that were fused share a kernel.
    """
    RunNet(name, warmup_runs)
    whole = _milliseconds(name, main_runs)
    print(
        f"{whole:.4g} ms a run, {1e3 / max(whole, 1e-9):.4g} runs a second, over {main_runs} runs"
    )
    if not run_individual:
        return [whole]
    timings = time_nodes(current()._created(name), main_runs)
    by_type = collections.Counter[str]()
    for timing in timings:
        print(f"{timing.seconds * 1e3:10.4f} ms  {' + '.join(map(str, timing.origins))}")
        types = " + ".join(dict.fromkeys(origin.op_type for origin in timing.origins))
        by_type[types] += timing.seconds * 1e3  # type: ignore[assignment]
    print("By op type:")
    for types, spent in by_type.most_common():
        print(f"{spent:10.4f} ms  {spent / by_type.total():4.0%}  {types}")
    return [whole, *(timing.seconds * 1e3 for timing in timings)]
