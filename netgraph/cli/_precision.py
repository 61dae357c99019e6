"""`modify --precision`: its options, its samples, and what it prints."""

import argparse
import collections
import copy
import os
from collections.abc import Iterator
from typing import Any

from netgraph import modifiers
from netgraph._loading.model import model_of
from netgraph.cli._job import feed_from_options
from netgraph.cli._options import add_input_options, check_destinations
from netgraph.cli._output import print_table, printable
from netgraph.core import Net
from netgraph.errors import FileError, NetError

_INT8_ONLY = ("calibration", "percentile", "weight_bits")


def add_precision_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("lower precision, checked on --samples or --input").add_argument
    add("--precision", choices=("float16", "bfloat16", "int8"),
        help="convert what can be, and keep the rest in float32")  # fmt: skip
    add("--tolerance", type=float, metavar="T",
        help="the outputs' relative error (default: 0.01 for float16, else 0.05)")  # fmt: skip
    add("--calibration", choices=("mse", "minmax", "percentile"),
        help="how int8 ranges are chosen (default: mse)")  # fmt: skip
    add("--percentile", type=float, metavar="P", help="for that calibration (default: 99.999)")
    add("--weight-bits", type=int, choices=(7, 8), help="in int8 products (default: 7)")
    add("--report", metavar="OUT.html", help="write a page with the net coloured by error")
    add_input_options(parser)
    parser.set_defaults(seed=0)


def check_precision_options(args: argparse.Namespace) -> None:
    has_inputs = args.samples or args.input or args.random_input
    if args.precision and not has_inputs:
        raise NetError("--precision needs real inputs to measure on: give --samples or --input.")
    for name in ("tolerance", "report", "samples", "input", "random_input", *_INT8_ONLY):
        flag, is_given = f"--{name.replace('_', '-')}", getattr(args, name) not in (None, [])
        if is_given and name in _INT8_ONLY and args.precision != "int8":
            raise NetError(f"{flag} goes with --precision int8.")
        if is_given and not args.precision:
            raise NetError(f"{flag} goes with --precision.")
    if args.percentile is not None and args.calibration != "percentile":
        raise NetError("--percentile goes with --calibration percentile.")
    if args.report:
        check_destinations(args, args.report)
        if os.path.realpath(args.report) in map(os.path.realpath, (args.out, args.init_out or "")):
            raise FileError(f"Cannot write both the net and its report to {args.report}.")


class _Requests:
    """Each sample that the net accepts, together with the inputs that were given singly."""

    def __init__(self, net: Net, init_net: Net | None, args: argparse.Namespace) -> None:
        trial = Net(net.Proto())
        trial.initializers = dict(net.initializers)
        model = model_of(args.net, trial, args.init, init_net or {})
        self.job = job = feed_from_options(model, args)
        job.model.require_complete(allow_placeholders=False)
        self.first = {name: job.workspace.fetch_blob(name) for name in job.fed}
        job.workspace.create_net(trial, outputs=job.outputs)
        collections.deque(job.for_each_sample(lambda _: job.workspace.run_net(trial)), maxlen=0)
        self.first = next(iter(self))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for sample in [dict[str, Any]()] if self.job.samples is None else self.job.samples:
            yield self.first | sample


class Conversion:
    def __init__(self, net: Net, init_net: Net | None, args: argparse.Namespace) -> None:
        self._args, self._before = args, copy.deepcopy(net.Proto())
        self.requests = _Requests(net, init_net, args)
        options = {"tolerance": args.tolerance, "per_blob": bool(args.report)}
        self._modifier: modifiers.Quantize | modifiers.MixedPrecision
        if args.precision == "int8":
            options |= {n: getattr(args, n) for n in _INT8_ONLY if getattr(args, n) is not None}
            self._modifier = modifiers.Quantize(self.requests, **options)
        else:
            self._modifier = modifiers.MixedPrecision(self.requests, args.precision, **options)
        try:
            self._modifier(net, init_net)
        except modifiers.ToleranceError:
            self._print_choices()
            raise
        self._print_choices()
        self._print_comparison()

    def _print_choices(self) -> None:
        if isinstance(self._modifier, modifiers.Quantize):
            return _print_ranking(self._modifier)
        kept, count = self._modifier.kept, self._modifier.converted
        if kept:
            rows = [(each.name, each.op_type, each.reason) for each in kept]
            print_table(["kept in float32", "type", "because"], rows)
            print()
        if masks := self._modifier.masks:
            print(printable(f"Masks brought into range: {', '.join(masks)}."))
        print(f"Ops in {self._args.precision}: {count:,}. Kept in float32: {len(kept):,}.")

    def _print_comparison(self) -> None:
        found, tolerance = self._modifier.comparison, self._modifier.tolerance
        assert found is not None
        print()
        print_table(
            ["", "before", "after", ""],
            [
                ["weights", *(f"{n / 1e6:.4g} MB" for n in found[:2]), ""],
                ["time", *(f"{1e3 * t:.3g} ms" for t in found[2:4]), "on the first sample"],
                ["error", 0, f"{found.error:.2g}", f"the tolerance is {tolerance:g}"],
            ],
        )

    def write_report(self) -> None:
        from netgraph.monitor._report import write_error_report

        modifier, alone = self._modifier, None
        assert modifier.comparison is not None
        if isinstance(modifier, modifiers.Quantize):
            alone = {each.blob: each.damage for each in modifier.layers}
            notes = {x.blob: f"backed off to {x.form}" for x in modifier.layers if x.form != "int8"}
        else:
            notes = {each.blob: f"kept in float32: {each.reason}" for each in modifier.kept}
        summary = (
            f"{self._args.precision} against float32: the outputs are off by "
            f"{modifier.comparison.error:.2g}. The graph shows the sample that fares worst."
        )
        details: dict[str, Any] = {"summary": summary, "notes": notes, "local_errors": alone}
        write_error_report(self._args.report, self._before, modifier.errors, **details)


def _print_ranking(modifier: modifiers.Quantize) -> None:
    rows = [
        (x.name, x.op_type, f"{x.weights:,}", f"{x.damage:.1e}", x.form, f"{x.damage_left:.1e}")
        for x in modifier.layers
    ]
    print_table(["layer", "type", "weights", "error alone", "becomes", "its error"], rows)
    counts = collections.Counter(each.form for each in modifier.layers)
    print("\nLayers:", ", ".join(f"{count} {form}" for form, count in sorted(counts.items())) + ".")
