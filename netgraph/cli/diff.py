"""Name the first blob at which two nets, or two ways of running one, part, and rank the errors.

With one net, the optimised plan is compared with each op's NumPy reference, or with what --against
names. The exit code is 1 if they differ.
"""

import argparse
import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any

from netgraph._loading.nets import is_onnx_path, onnx_support
from netgraph.cli._job import Job, load_job
from netgraph.cli._options import add_job_options, add_json_option, check_destinations
from netgraph.cli._output import print_json, print_table, printable
from netgraph.errors import NetError
from netgraph.io.content import opened
from netgraph.io.tensors import ARCHIVE_KINDS, read_archive
from netgraph.monitor import Difference, diff
from netgraph.monitor._diff import EXCUSED, worst_of
from netgraph.monitor._report import write_error_report

_WAYS = ("reference", "unoptimized", "cpu", "onnxruntime")
_MOST_RANKED = 5


def _tolerance(text: str) -> float:
    if not 0 <= float(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 0 and below 1, not {text!r}")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)
    add_json_option(parser)
    add = parser.add_argument
    add(
        "other",
        nargs="?",
        metavar="OTHER",
        help="a second net for the same inputs, or an .npz of activations",
    )
    add("--other-init", metavar="FILE", help="its weights, if they are not those of --init")
    add("--against", metavar="WAY", help="what to compare one net with: reference (the default), "
        "unoptimized, cpu, onnxruntime, or an archive of activations")  # fmt: skip
    add_tolerance_option(parser)
    add("--all", action="store_true", help="list every blob")
    add("--report", metavar="OUT.html", help="write the graph, coloured by error")


def add_tolerance_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tolerance",
        type=_tolerance,
        default=1e-3,
        help="the largest gap, as a share of a blob's largest magnitude (default: 0.001)",
    )


def _onnxruntime_values(job: Job, path: str) -> Any:
    onnx, values = onnx_support(), job.values()
    inputs = {name: values.pop(name) for name in job.inputs}
    model = path if is_onnx_path(path) else onnx.export_model(job.net, inputs, values)
    return onnx.onnxruntime_blobs(model, inputs)


def _activations(path: str | None) -> dict[str, Any] | None:
    if path is None or not os.path.isfile(path):  # a pipe can be read only once
        return None
    with opened(path) as source:
        return read_archive(source) if source.kind in ARCHIVE_KINDS else None


def _other_side(job: Job, args: argparse.Namespace) -> Callable[[], tuple[Any, Any]]:
    """What gives the second and fourth arguments of `diff`, for the inputs that the job has then."""
    if args.against and (args.other or args.other_init):
        raise NetError("Give either a second net or --against, not both.")
    if (
        args.against not in _WAYS
        and (arrays := _activations(args.against or args.other)) is not None
    ):
        if job.samples is not None and len(job.samples) > 1:
            raise NetError("A file of activations is of one input, so it cannot go with --samples.")
        return lambda: (arrays, None)
    if args.against and args.against not in _WAYS:
        raise NetError(f"--against takes {', '.join(_WAYS)} or an .npz file, not {args.against!r}.")
    if args.against == "onnxruntime":
        return lambda: (_onnxruntime_values(job, args.net), None)
    if args.against == "cpu":
        args = argparse.Namespace(**vars(args) | {"device": "cpu"})
    elif not (args.other or args.other_init):
        return lambda: (args.against or "reference", None)
    if args.other and is_onnx_path(args.other):
        args = argparse.Namespace(**vars(args) | {"init": None})  # it brings its own weights
    if job.samples is not None:
        args = argparse.Namespace(**vars(args) | {"samples": [job.samples.first().path]})
    second = load_job(args, args.other, args.other_init)

    def fed() -> tuple[Any, Any]:
        for name in set(job.fed).intersection(second.fed):
            value, own = job.workspace.fetch_blob(name), second.fed[name].type
            second.workspace.feed_blob(name, value.astype(own.dtype) if own else value)
        return second.net, second.workspace

    return fed


def _print_rows(compared: Sequence[Difference]) -> None:
    rows = [
        (
            *(each.op_index, each.node_type or each.op_type),
            *(
                f"{each.error:.2g}",
                f"{each.local_error:.2g}",
                f"{each.cosine:.6f}",
                f"{each.snr_db:.1f}",
            ),
            *("DIFFERS" * (not each.agrees), each.blob),
        )
        for each in compared
    ]
    print_table(["op", "type", "error", "own error", "cosine", "SNR dB", "", "blob"], rows)


def _print_verdict(compared: Sequence[Difference], ranked: bool) -> None:
    if not (differing := [each for each in compared if not each.agrees]):
        worst = max(compared, key=lambda each: each.error * (not each.message.startswith(EXCUSED)))
        gap = f" The largest error is {worst.error:.2g}, in {worst.blob!r}." * bool(worst.error)
        return print(printable(f"All {len(compared):,} blobs agree.{gap}"))
    first, last = differing[0], compared[-1]
    sample = f", in sample {first.sample}" * (first.sample is not None)
    print(printable(f"They first differ at {first}{sample}."))
    print(f"{len(differing):,} of {len(compared):,} blobs differ.")
    if ranked and len(differing) > 1:
        likeness = f"a cosine of {last.cosine:.6f} and an SNR of {last.snr_db:.1f} dB"
        print(printable(f"The last, {last.blob!r}, has {likeness}. These ops add the most error:"))
        candidates = (each for each in compared if not each.message.startswith(EXCUSED))
        worst_first = sorted(candidates, key=lambda each: -each.local_error)[:_MOST_RANKED]
        _print_rows([each for each in worst_first if each.local_error])
    return None


def main(args: argparse.Namespace) -> int:
    check_destinations(args, args.report)
    job = load_job(args)
    other_side, compared = _other_side(job, args), list[Difference]()

    def compare(sample: str | None) -> list[Difference]:
        other, its_workspace = other_side()
        return diff(job.net, other, job.workspace, its_workspace, tolerance=args.tolerance)

    for sample, found in job.for_each_sample(compare):
        compared = worst_of(compared, found, sample)
    if args.report:
        summary = f"compared with {args.other or args.against or 'reference'}"
        write_error_report(args.report, job.net, compared, summary=summary)
    if args.json:
        blobs = list(map(dataclasses.asdict, compared))
        first = next((each for each in blobs if not each["agrees"]), None)
        print_json({"first": first, "blobs": blobs} | job.refusals())
    else:
        if args.all:
            _print_rows(compared)
        _print_verdict(compared, ranked=not args.all)
    return job.exit_code(not all(each.agrees for each in compared))
