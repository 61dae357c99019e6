"""Run a net, watching any of its blobs, and print or save its outputs."""

import argparse
import contextlib
import dataclasses
import os
import secrets
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from netgraph import distributed
from netgraph.cli._inputs.sharding import Shares
from netgraph.cli._job import Job, image_options, load_job
from netgraph.cli._options import add_job_options, add_json_option, check_destinations, positive_int
from netgraph.cli._output import console, print_json, print_table, printable, progress
from netgraph.errors import FileError
from netgraph.io.images import ImageOptions
from netgraph.io.tensors import check_destination, write_tensors
from netgraph.ir.registry import OPERATORS
from netgraph.ir.types import COMPACT, TensorType, computed_as

_VALUES_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)
    add_json_option(parser)
    add = parser.add_argument
    add("--iters", type=positive_int, default=1, metavar="N", help="how many times to run it")
    add("--output", action="append", metavar="BLOB", help="in place of the net's own; repeatable")
    add(
        "--save",
        metavar="OUT",
        help=".npz, .safetensors; for one output .npy, .csv or an image. "
        "With --samples, {} in OUT stands for the name of each file",
    )

    add = parser.add_argument_group("watching (a GLOB is a name or a pattern)").add_argument
    add("--histogram", action="append", default=[], metavar="GLOB", help="histograms; repeatable")
    add("--norm", action="append", default=[], metavar="GLOB", help="norms only; repeatable")
    add("--every", type=positive_int, default=1, metavar="N", help="sample one run in N")
    add("--check-finite", action="store_true", help="stop at the first NaN or infinity")
    add("--metrics", metavar="OUT.jsonl", help="write each sample as a line of JSON")
    add("--report", metavar="OUT.html", help="write a report that opens in a browser")
    add("--per-rank", action="store_true", help="under mpiexec, also report each rank's samples")
    add("--logdir", metavar="DIR", help="write TensorBoard events")


def _watch(job: Job, args: argparse.Namespace) -> Any:
    """Add the watching ops, and return the monitor that hears them, if there are any."""
    files = {"metrics": args.metrics, "report": args.report, "logdir": args.logdir}
    histograms = args.histogram or (["*"] if any(files.values()) and not args.norm else [])
    if not (histograms or args.norm or args.check_finite):
        return None
    from netgraph import modifiers, monitor  # a plain run starts sooner without them

    if histograms:
        modifiers.WatchBlobs(histograms, every=args.every)(job.net)
    if args.norm:
        modifiers.WatchBlobs(args.norm, every=args.every, histogram=False)(job.net)
    if args.check_finite:
        modifiers.CheckFinite()(job.net)
    return (
        monitor.Monitor(
            job.net, job.workspace, ranks="each" if args.per_rank else "merged", **files
        )
        if histograms or args.norm
        else None
    )


def _picture_options(job: Job, args: argparse.Namespace) -> ImageOptions:
    """A picture goes out in the form in which one came in."""
    given = image_options(args)
    for op in job.net.Proto().op:
        if form := OPERATORS[op.type].picture_form:
            given = dataclasses.replace(given, channels=given.channels or form[0], layout=form[1])
    return next((fed.image for fed in job.fed.values() if fed.image), given)


def _spread(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Each tensor of a sequence as an output of its own. An optional without a value gives none."""
    tensors: dict[str, Any] = {}
    for name, value in outputs.items():
        if isinstance(value, list):
            tensors |= {f"{name}[{at}]": each for at, each in enumerate(value)}
        elif value is not None:
            tensors[name] = value
    return tensors


def _summary(value: Any) -> dict[str, Any]:
    array = np.asarray(value.data if hasattr(value, "toarray") else value)
    found = {"dtype": str(array.dtype), "shape": getattr(value, "shape", ())}
    array = array.astype(computed_as(array.dtype)) if array.dtype in COMPACT else array
    found["first"] = array.flat[:_VALUES_SHOWN]
    if array.size and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            mean = array.mean(dtype=np.float64)
        found |= {"min": array.min(), "mean": mean, "max": array.max(), "argmax": array.argmax()}
    return found


def _print_outputs(outputs: Mapping[str, Any]) -> None:
    def shown(value: Any) -> str:
        return f"{value:.6g}" if isinstance(value, np.floating) else str(value)[:40]

    statistics, rows = ("min", "mean", "max", "argmax"), []
    for name, value in outputs.items():
        found = _summary(value)
        tensor = TensorType(found["shape"], found["dtype"])
        first = " ".join(map(shown, found["first"])) + (
            " ..." if tensor.size > _VALUES_SHOWN else ""
        )
        rows.append([name, tensor, *(shown(found.get(key, "")) for key in statistics), first])
    print_table(["output", "type", *statistics, "values"], rows)


def _destinations(job: Job, template: str | None) -> dict[str | None, str]:
    """Where --save puts the outputs of each sample."""
    if template is None or job.samples is None:
        return {} if template is None else {None: template}
    paths = job.samples.paths
    if "{}" not in template and len(paths) > 1:
        raise FileError("With --samples, --save needs {} for each file's name, as in 'out/{}.npz'.")
    found = {path: template.replace("{}", Path(path).stem) for path in paths}
    taken = set(map(os.path.realpath, paths))
    for destination in found.values():
        if os.path.realpath(destination) in taken:
            raise FileError(
                f"Cannot write {destination}: a sample, or another's outputs, is there."
            )
        taken.add(os.path.realpath(destination))
    return dict(found.items())


def main(args: argparse.Namespace) -> int:
    check_destinations(args, args.save, args.metrics, args.report)
    if args.seed is None:  # every rank must make the same random inputs and weights
        args.seed = int(distributed.broadcast(secrets.randbits(62)))
    watching = (
        args.histogram,
        args.norm,
        args.check_finite,
        args.metrics,
        args.report,
        args.logdir,
    )
    job, is_first = load_job(args, only_outputs=not any(watching)), distributed.rank() == 0
    names = list(dict.fromkeys(args.output or job.outputs))
    destinations = _destinations(job, args.save)
    if args.save:
        check_destination(args.save, names)
    monitor = _watch(job, args)

    def run(sample: str | None) -> dict[str, Any]:
        shares, steps = Shares(job.model, job.fed), range(args.iters)
        if monitor:
            monitor.sample = sample
        with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
            shown = args.iters > 1 and is_first and sample is None
            for _ in progress(steps, "Running") if shown else steps:
                job.workspace.run_net(job.net.Name())
        return shares.joined(_spread({name: job.workspace.fetch_blob(name) for name in names}))

    results = []
    with monitor or contextlib.nullcontext():
        with job.blaming_inputs():
            job.workspace.create_net(job.net, outputs=names)
        for sample, outputs in job.for_each_sample(run):
            if args.save and is_first:
                write_tensors(destinations[sample], outputs, _picture_options(job, args))
            if args.json:
                summaries = {name: _summary(value) for name, value in outputs.items()}
                results.append({"sample": sample, "outputs": summaries})
            elif sample is not None and is_first:
                print(printable(sample))
                _print_outputs(outputs)
    if not is_first:
        return 0
    if args.json:
        found = {"samples": results} if args.samples else {"outputs": results[0]["outputs"]}
        print_json(found | job.refusals())
        return job.exit_code()
    if monitor:
        monitor.show(console())
    if not args.samples:
        _print_outputs(outputs)
    return job.exit_code()
