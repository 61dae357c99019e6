"""Watch every write of a net, and say what is wrong and where it starts.

The exit code is 1 if there is a fault. Notes, such as dead channels, leave it at 0.
"""

import argparse

from netgraph.cli._job import load_job
from netgraph.cli._options import add_job_options, add_json_option, check_destinations, positive_int
from netgraph.cli._output import console, print_json
from netgraph.modifiers import NetEditor
from netgraph.monitor._diagnose import Diagnosis
from netgraph.monitor._terminal import show_findings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)
    add_json_option(parser)
    add = parser.add_argument
    add("--iters", type=positive_int, default=1, metavar="N", help="how many times to run it")
    add("--output", action="append", metavar="BLOB", help="in place of the net's own; repeatable")
    add("--fp16", action="store_true", help="also say where it would break in float16")
    add("--bf16", action="store_true", help="likewise in bfloat16")
    add("--report", metavar="OUT.html", help="write a report that opens in a browser")


def main(args: argparse.Namespace) -> int:
    check_destinations(args, args.report)
    job = load_job(args, only_outputs=True)
    job.workspace.seed(args.seed or 0)
    with job.blaming_inputs():
        if args.output:
            chosen = NetEditor(job.net).select(args.output, last=True)
            job.net.Proto().external_output[:] = [write.blob for write in chosen]
        options = {"fp16": args.fp16, "bf16": args.bf16, "report": args.report}
        diagnosis = Diagnosis(job.net, job.workspace, **options)
    for _ in job.for_each_sample(lambda sample: diagnosis.run(args.iters, sample)):
        pass
    findings = diagnosis.findings()
    faulty = any(each.is_fault for each in findings)
    if args.json:
        print_json({"findings": [each.to_dict() for each in findings]} | job.refusals())
    else:
        show_findings(console(), findings, in_full=args.fp16 or args.bf16)
        if not faulty:
            count = 0 if job.samples is None else len(job.samples)
            print(f"No faults found{f' in {count:,} samples' if count > 1 else ''}.")
    return job.exit_code(faulty)
