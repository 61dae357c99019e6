"""Show the time that each op takes, how near the machine's limits it runs, and what was fused."""

import argparse
import itertools
import json
from collections.abc import Sequence
from typing import Any

from netgraph.cli._job import load_job
from netgraph.cli._options import add_job_options, add_json_option, check_destinations, positive_int
from netgraph.cli._output import print_json, print_table
from netgraph.io.atomic import atomic_write
from netgraph.runtime.profiling import Machine, Timing, measure_machine, time_nodes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)
    add_json_option(parser)
    add = parser.add_argument
    add("--iters", type=positive_int, default=20, metavar="N", help="runs to take the median of")
    add("--output", action="append", metavar="BLOB", help="in place of the net's own; repeatable")
    add("--top", type=positive_int, metavar="N", help="only the N slowest, slowest first")
    add("--trace", metavar="OUT.json", help="write a trace for chrome://tracing or Perfetto")


def _row(timing: Timing, machine: Machine) -> dict[str, Any]:
    last = timing.origins[-1]
    return {
        "op_indices": [origin.position for origin in timing.origins],
        "op_types": [origin.op_type for origin in timing.origins],
        "node_types": [origin.shown_type for origin in timing.origins],
        "blob": last.outputs[0] if last.outputs else "",
        "kernels": timing.kernels,
        "seconds": timing.seconds,
        "gflops": timing.flops / timing.seconds / 1e9,
        "floor_share": machine.floor(timing) / timing.seconds,
    }


def _write_trace(path: str, rows: Sequence[dict[str, Any]]) -> None:
    starts = itertools.accumulate((row["seconds"] for row in rows), initial=0.0)
    events = [
        {"name": "+".join(row["node_types"]), "ph": "X", "pid": 0, "tid": 0, "args": row}
        | {"ts": start * 1e6, "dur": row["seconds"] * 1e6}
        for row, start in zip(rows, starts, strict=False)
    ]
    with atomic_write(path, "w") as file:
        json.dump({"traceEvents": events}, file)


def main(args: argparse.Namespace) -> int:
    check_destinations(args, args.trace)
    job = load_job(args)
    with job.blaming_inputs():
        timings = time_nodes(job.workspace._create(job.net, args.output or job.outputs), args.iters)
    machine = measure_machine()
    rows = [_row(timing, machine) for timing in timings]
    total = sum(row["seconds"] for row in rows)
    if args.trace:
        _write_trace(args.trace, rows)
    if args.top:
        rows = sorted(rows, key=lambda row: -row["seconds"])[: args.top]
    if args.json:
        print_json({"seconds": total, "machine": vars(machine), "ops": rows})
        return 0
    print_table(
        ["op", "ms", "% of time", "GFLOP/s", "% of floor", "fused ops", "kernels", "blob"],
        [
            [
                row["op_indices"][0],
                *(f"{1e3 * row['seconds']:.3f}", f"{100 * row['seconds'] / total:.1f}"),
                *(
                    f"{row['gflops']:.0f}" if row["gflops"] else "",
                    f"{100 * row['floor_share']:.0f}",
                ),
                *("+".join(row["node_types"]), " ".join(row["kernels"]), row["blob"]),
            ]
            for row in rows
        ],
    )
    print(
        f"\n{1e3 * total:.3f} ms in {len(timings)} steps. The floor is the time at the FMA peak "
        f"({machine.flops_per_second / 1e9:.0f} GFLOP/s) or at memory speed "
        f"({machine.bytes_per_second / 1e9:.0f} GB/s),\nwhichever is longer. "
        "Winograd, and data that stays in cache, can pass 100%."
    )
    return 0
