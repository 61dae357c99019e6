"""Convert between binary NetDef, text NetDef and ONNX, by OUT's extension.

The weights go into OUT, unless --init-out gives them a file of their own. Writing ONNX from a
NetDef needs sample inputs, to learn their shapes and types.
"""

import argparse
import os
from typing import Any

from netgraph._loading.model import model_from
from netgraph._loading.nets import is_onnx_path, onnx_support, save_net, save_weights
from netgraph.cli._job import Job, feed_from_options
from netgraph.cli._options import (
    add_job_options,
    add_json_option,
    add_output_options,
    check_output_options,
    positive_int,
)
from netgraph.cli._output import notice, print_json, print_table
from netgraph.errors import NetError
from netgraph.io.content import Kind, opened
from netgraph.ir.declarations import declared_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)
    add_output_options(parser)
    add_json_option(parser)
    add = parser.add_argument
    add(
        "--verify",
        action="store_true",
        help="compare with ONNX Runtime first; exit 1 if they differ",
    )
    add("--opset", type=positive_int, metavar="N", help="for ONNX (default: NET's own, or 21)")


def _compare(job: Job, onnx_model: Any, weights: dict[str, Any], as_json: bool) -> bool:
    job.model.require_complete()
    inputs = {name: job.workspace.fetch_blob(name) for name in job.inputs}
    comparisons = onnx_support().verify(onnx_model, job.net, inputs, weights, outputs=job.outputs)
    if as_json:
        print_json({"comparisons": [each._asdict() for each in comparisons]})
    else:
        rows = [
            [c.blob, list(c.shape), f"{c.error:.1e}", "yes" if c.agrees else "NO"]
            for c in comparisons
        ]
        print_table(["output", "shape", "error", "agrees with ONNX Runtime"], rows)
    return all(each.agrees for each in comparisons)


def main(args: argparse.Namespace) -> int:
    check_output_options(args)
    to_onnx = is_onnx_path(args.out)
    if to_onnx and args.init_out:
        raise NetError("An ONNX file holds its own weights, so --init-out does not apply.")
    with opened(args.net) as source:  # once, since it may be a pipe
        from_onnx = source.kind is Kind.ONNX
        if args.verify and not (from_onnx or to_onnx):
            raise NetError("--verify compares with ONNX Runtime, so NET or OUT must be ONNX.")
        # Between NetDef forms, ops that netgraph lacks are carried over as they are.
        strict = from_onnx or to_onnx
        model = model_from(source, args.init, args.seed, strict, fallback=args.fallback)
    job = feed_from_options(model, args, sample_declared=args.verify)
    values = job.values()
    inputs = {name: values.pop(name) for name in job.fed}
    weights = values if from_onnx else {n: values[n] for n in model.needed if n in values}

    with job.blaming_inputs():
        exported = None
        if to_onnx or (args.verify and not os.path.isfile(args.net)):
            if not (from_onnx or declared_inputs(job.net.Proto())):
                model.require_complete(allow_placeholders=False)
            exported = onnx_support().export_model(
                job.net, inputs, weights, outputs=job.outputs, opset=args.opset
            )
        if args.verify and not _compare(job, exported or args.net, weights, args.json):
            notice(f"the outputs differ, so {args.out} was not written.")
            return 1
    if to_onnx:
        onnx_support().save_model(exported, args.out)
    elif args.init_out:
        save_weights(weights, args.init_out)
        save_net(job.net, args.out)
    else:
        job.net.initializers = {n: v for n, v in weights.items() if n not in model.placeholders}
        save_net(job.net, args.out)
    notice(f"wrote {' and '.join(filter(None, (args.out, args.init_out)))}.")
    return 0
