"""Apply modifiers to a net and save the result.

They apply in the order in which they are listed below, with --precision after --modifier. A GLOB is
a blob's name or a pattern, and the options that take one can be repeated.
"""

import argparse
from collections.abc import Iterator
from typing import Any

from netgraph import modifiers
from netgraph._loading.model import read_weights
from netgraph._loading.nets import (
    is_onnx_path,
    load_net,
    onnx_support,
    save_net,
    save_weights,
    weights_of,
)
from netgraph.cli._options import (
    add_net_options,
    add_output_options,
    check_output_options,
    positive_int,
)
from netgraph.cli._plugins import modifier_from
from netgraph.cli._precision import Conversion, add_precision_options, check_precision_options
from netgraph.core import Net
from netgraph.errors import NetError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_net_options(parser)
    add_output_options(parser)

    add = parser.add_argument_group("modifiers").add_argument
    add(
        "--extract",
        action="append",
        metavar="BLOB",
        help="keep only what these need, for inference",
    )
    add("--extract-from", action="append", metavar="BLOB",
        help="with --extract: feed this blob, and drop what makes it")  # fmt: skip
    add("--fold-batch-norm", action="store_true", help="fold it into the weights of the op before")
    add("--strip-devices", action="store_true", help="remove device options and engines")
    add("--normalize", action="append", metavar="GLOB", help="give these blobs an L2 norm of 1")
    add("--modifier", action="append", default=[], metavar="MODULE:CLASS",
        help="a NetModifier, with any arguments as in 'my_module:Scale(by=2)'")  # fmt: skip
    add("--histogram", action="append", metavar="GLOB", help="add Caffe2's histogram ops")
    add("--norm", action="append", metavar="GLOB", help="add Caffe2's norm ops")
    add("--watch", action="append", metavar="GLOB", help="add ops that report to a Monitor")
    add("--log", action="append", metavar="GLOB", help="print these blobs")
    add("--check-finite", action="store_true", help="stop at the first NaN or infinity")

    add = parser.add_argument_group("their settings").add_argument
    add("--every", type=positive_int, default=1, metavar="N", help="report on one run in N")
    add("--buckets", type=positive_int, default=30, metavar="N", help="per histogram (default: 30)")
    add("--range", type=float, nargs=2, default=(0.0, 1.0), metavar=("LOW", "HIGH"),
        help="what the buckets span (default: 0 1)")  # fmt: skip
    add("--accumulate", action="store_true", help="add up histograms over runs")
    add_precision_options(parser)


def _changing(args: argparse.Namespace) -> Iterator[modifiers.NetModifier]:
    if args.extract_from and not args.extract:
        raise NetError("--extract-from goes with --extract.")
    if args.extract:
        yield modifiers.ExtractInference(args.extract, args.extract_from or ())
    if args.fold_batch_norm:
        yield modifiers.FoldBatchNorm()
    if args.strip_devices:
        yield modifiers.StripDeviceState()
    if args.normalize:
        yield modifiers.NormalizeBlobs(args.normalize)
    yield from map(modifier_from, args.modifier)


def _watching(args: argparse.Namespace) -> Iterator[modifiers.NetModifier]:
    if args.histogram:
        low, high = args.range
        yield modifiers.ComputeHistogramForBlobs(
            args.histogram, args.every, args.buckets, low, high, args.accumulate
        )
    if args.norm:
        yield modifiers.ComputeNormForBlobs(args.norm, args.every)
    if args.watch:
        yield modifiers.WatchBlobs(args.watch, every=args.every)
    if args.log:
        yield modifiers.LogBlobs(args.log, every=args.every)
    if args.check_finite:
        yield modifiers.CheckFinite()


def _save(net: Net, init_net: Net | None, sample: Any, args: argparse.Namespace) -> None:
    if is_onnx_path(args.out):
        onnx = onnx_support()
        onnx.save_model(onnx.export_model(net, sample, init_net and weights_of(init_net)), args.out)
    if args.init_out:
        save_weights(init_net or net.initializers, args.init_out)
        if not init_net:
            net.initializers = {}
    if not is_onnx_path(args.out):
        save_net(net, args.out)


def main(args: argparse.Namespace) -> int:
    check_output_options(args)
    check_precision_options(args)
    changing, watching = list(_changing(args)), list(_watching(args))
    if not (changing or watching or args.precision):
        raise NetError("No modifier was given. See 'netgraph modify --help'.")
    net = load_net(args.net, fallback=args.fallback)
    weights = read_weights(args.init) if args.init else {}
    init_net = weights if isinstance(weights, Net) else None
    if not isinstance(weights, Net):
        net.initializers.update(weights)
    op_count, init_before = len(net.Proto().op), init_net and init_net.Proto().SerializeToString()

    def require_a_place_for_weights(change: bool) -> None:
        if change and not (args.init_out or is_onnx_path(args.out)):
            raise NetError(f"The weights in {args.init} change too: give --init-out FILE for them.")

    require_a_place_for_weights(bool(init_net and args.precision))
    for modifier in changing:
        modifier(net, init_net=init_net)
    conversion = Conversion(net, init_net, args) if args.precision else None
    for modifier in watching:
        modifier(net, init_net=init_net)
    require_a_place_for_weights(init_before != (init_net and init_net.Proto().SerializeToString()))
    _save(net, init_net, conversion and conversion.requests.first, args)
    print(f"Wrote {args.out}: {len(net.Proto().op):,} ops, from {op_count:,}.")
    if conversion and args.report:
        conversion.write_report()
    return conversion.requests.job.exit_code() if conversion else 0
