"""Options that several commands share."""

import argparse
import math
import os
import re

import numpy as np

from netgraph.cli._inputs.samples import sample_paths
from netgraph.errors import FileError
from netgraph.io.atomic import PathLike, check_writable
from netgraph.io.images import CHANNELS
from netgraph.ir.types import CODE_OF_DTYPE, MAX_RANK, Shape


def _at_least(least: int, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text) or int(text) < least:
        raise argparse.ArgumentTypeError(
            f"must be a whole number of at least {least}, not {text!r}"
        )
    return int(text)


def positive_int(text: str) -> int:
    return _at_least(1, text)


def _count(text: str) -> int:
    return _at_least(0, text)


def _split(text: str) -> list[str]:
    return re.findall(r"[^\sx,()\[\]]+", text)


def _named_shape(text: str) -> tuple[str | None, Shape]:
    name, _, shape = text.rpartition("=")
    if not re.fullmatch(r"[\d\sx,()\[\]]*", shape) or len(_split(shape)) > MAX_RANK:
        raise argparse.ArgumentTypeError(f"must be like data=1,3,224,224, not {text!r}")
    return name or None, tuple(map(_count, _split(shape)))


def _named_dtype(text: str) -> tuple[str, np.dtype]:
    name, _, dtype = text.rpartition("=")
    known = [each.name for each in CODE_OF_DTYPE]
    if not name or dtype not in known:
        raise argparse.ArgumentTypeError(f"must be NAME=DTYPE, with one of {', '.join(known)}")
    return name, np.dtype(dtype)


def _size(text: str) -> Shape:
    if len(_split(text)) not in (1, 2):
        raise argparse.ArgumentTypeError(f"must be like 224 or 480x640, not {text!r}")
    return tuple(map(positive_int, _split(text)))


def _numbers(text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, _split(text)))
    except ValueError:
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise argparse.ArgumentTypeError(f"must be numbers with commas between, not {text!r}")
    return numbers


def _positive_numbers(text: str) -> tuple[float, ...]:
    if min(_numbers(text)) <= 0:
        raise argparse.ArgumentTypeError(f"must be above 0, not {text!r}")
    return _numbers(text)


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_net_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET", help="a binary or text NetDef, or an ONNX model")
    parser.add_argument(
        "--init", metavar="FILE", help="the weights: an init net, or safetensors, .npz or minidb"
    )
    parser.add_argument(
        "--fallback", choices=["onnxruntime"], help="run the ONNX nodes that netgraph lacks there"
    )


def add_output_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--out", required=True, help="text for .pbtxt, ONNX for .onnx, and otherwise binary")
    add("--init-out", metavar="FILE", help="the weights apart: an init net, .safetensors or .npz")


def check_output_options(args: argparse.Namespace) -> None:
    for path in filter(None, (args.out, args.init_out)):
        check_writable(path)
    if args.init_out and os.path.realpath(args.init_out) == os.path.realpath(args.out):
        raise FileError(f"Cannot write both the net and its weights to {args.out}.")


def check_destinations(args: argparse.Namespace, *paths: PathLike | None) -> None:
    """No file that is written may be another of them, or one that the command reads."""
    sources = [vars(args).get(name) for name in ("net", "init", "other", "other_init", "against")]
    sources += [path for given in args.input for path in (given, given.partition("=")[2])]
    sources += sample_paths(args.samples)
    taken = {os.path.realpath(os.path.expanduser(path)) for path in sources if path}
    for path in filter(None, paths):
        check_writable(path)
        if os.path.realpath(path) in taken:
            raise FileError(f"Cannot write {path}: this command also reads or writes it elsewhere.")
        taken.add(os.path.realpath(path))


def add_job_options(parser: argparse.ArgumentParser) -> None:
    """NET, and all that `load_job` needs."""
    add_net_options(parser)
    add = parser.add_argument
    add("--device", choices=("cpu", "cuda"), help="run every op there (default: as the net says)")
    add("--threads", type=positive_int, metavar="N", help="CPU threads (default: every core)")
    add("--seed", type=_count, metavar="N", help="make random inputs and ops repeatable")
    add_input_options(parser)


def add_input_options(parser: argparse.ArgumentParser) -> None:
    """All that `feed_from_options` needs, but for --seed."""
    add = parser.add_argument_group(
        "inputs (NAME= may be left out if the net has one)"
    ).add_argument
    add("--input", action="append", default=[], metavar="NAME=FILE",
        help=".npy, .npz, CSV, TSV or an image; repeatable")  # fmt: skip
    add("--samples", action="append", default=[], metavar="PATH",
        help="a folder or a glob of files, each one request; repeatable")  # fmt: skip
    add("--random-input", action="append", default=[], type=_named_shape, metavar="NAME=SHAPE",
        help="random values, such as data=1,3,224,224; repeatable")  # fmt: skip
    add("--dtype", action="append", default=[], type=_named_dtype, metavar="NAME=DTYPE",
        help="an input's type (default: the likeliest that the net accepts)")  # fmt: skip
    add("--decimal", choices=(".", ","), metavar="MARK", help="a table's decimal mark, . or ,")
    add("--skip-rows", type=_count, metavar="N", help="the lines above a table's numbers")

    add = parser.add_argument_group("images: (pixel - mean) / std, as a batch of one").add_argument
    add("--resize", type=_size, metavar="SIZE", help="HEIGHTxWIDTH, or the shorter side")
    add("--crop", type=_size, metavar="SIZE", help="then keep this much of the centre")
    add("--channels", choices=CHANNELS, help="default: rgb, or what the net accepts")
    add("--layout", choices=("nchw", "nhwc"), type=str.lower, help="default: what the net accepts")
    add("--pixel-max", type=positive_int, metavar="N", help="the value of white (default: 255)")
    add("--mean", type=_numbers, default=(0.0,), metavar="M", help="one value, or one per channel")
    add("--std", type=_positive_numbers, default=(1.0,), metavar="S", help="likewise")
