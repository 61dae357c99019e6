"""List a net's real inputs, ops, shapes, parameters, FLOPs and unsupported ops.

Nothing but the init net is run. Shapes need the weights and an input or its shape.
"""

import argparse
from collections.abc import Iterable
from typing import Any

from netgraph._loading.model import load_model
from netgraph.cli._description import describe
from netgraph.cli._job import feed_from_options, load_job
from netgraph.cli._options import add_job_options, add_json_option
from netgraph.cli._output import notice, print_json, print_table, printable
from netgraph.errors import NetError
from netgraph.runtime.describing import plan_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)
    add_json_option(parser)
    parser.add_argument(
        "--plan", action="store_true", help="print the optimised graph and the program"
    )
    parser.add_argument("--summary", action="store_true", help="leave out the list of ops")


def _typed(blobs: Iterable[dict[str, Any]]) -> str:
    return ", ".join(
        f"{each['name']} {each['dtype']}{each['shape']}" if each["dtype"] else each["name"]
        for each in blobs
    )


def _count(number: int) -> str:
    return f"{number:,}" if number else ""


def _print_ops(ops: list[dict[str, Any]]) -> None:
    rows = (
        [op["index"], op["node_type"], _count(op["parameters"]), _count(op["flops"]),
         _typed(op["outputs"][:1]), ", ".join(op["inputs"])]
        for op in ops
    )  # fmt: skip
    print_table(["#", "op", "parameters", "FLOPs", "first output", "inputs"], rows)
    print()


def _print_totals(found: dict[str, Any]) -> None:
    counts, weights = found["node_counts"], found["weights"]
    absent = sum(each["shape"] is None for each in weights)
    unknown = sum(any(each["shape"] is None for each in op["outputs"][:1]) for op in found["ops"])
    lines = {
        "net": found["name"],
        "inputs": _typed(found["inputs"]) or "none",
        "outputs": _typed(found["outputs"]) or "none",
        "ops": ", ".join(f"{count} {op_type}" for op_type, count in counts.items()) or "none",
        "parameters": f"{len(weights):,} blobs, {absent:,} of them not given (--init FILE)"
        if absent
        else f"{found['parameters']:,} in {len(weights):,} blobs",
        "FLOPs": f"{found['flops']:,}"
        + (f", leaving out {unknown:,} ops whose shapes are unknown" if unknown else ""),
        "unsupported": ", ".join(found["unsupported"]) or "none",
    }
    for label, text in lines.items():
        print(f"{label:<13}{printable(text)}")


def _print_plan(args: argparse.Namespace) -> int:
    job = load_job(args)
    with job.blaming_inputs():
        lines = list(plan_lines(job.workspace._create(job.net, job.outputs)))
    if args.json:
        print_json({"plan": lines})
    else:
        print("\n".join(map(printable, lines)))
    return 0


def main(args: argparse.Namespace) -> int:
    if args.plan:
        return _print_plan(args)
    try:
        model = load_model(args.net, args.init, args.seed, strict=False, fallback=args.fallback)
    except NetError as error:
        if not args.init:
            raise
        notice(f"{error} Going on without the weights.")
        model = load_model(args.net, seed=args.seed, strict=False, fallback=args.fallback)
    job = feed_from_options(model, args)
    found = describe(model, list(dict.fromkeys([*job.fed, *model.real_inputs()])))
    if args.json:
        print_json(found)
        return 0
    if not args.summary:
        _print_ops(found["ops"])
    _print_totals(found)
    if found["problem"]:
        notice(f"the shapes stop at {found['problem']}")
    elif unshaped := [each["name"] for each in found["inputs"] if each["shape"] is None]:
        notice(f"for shapes, add --random-input {printable(unshaped[0])}=SHAPE or --input.")
    return 0
