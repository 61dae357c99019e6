"""Run a Caffe2 script as it is: its imports of caffe2 get netgraph."""

import argparse
import os
import runpy
import sys
import traceback
import warnings
from typing import Any

from netgraph import caffe2
from netgraph.cli._output import notice
from netgraph.errors import NetgraphWarning
from netgraph.io.content import Kind, opened


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a Python 3 script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARG", help="passed to it")


def _show_warning(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
    if issubclass(category, NetgraphWarning):
        notice(str(message))
    else:
        sys.stderr.write(warnings.formatwarning(message, category, *place[:2]))


def _print_failure(error: Exception, file: str) -> None:
    """As Python would, so from the script's first frame on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != file:
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
    if isinstance(error, SyntaxError):
        notice("if this is Python 2, convert it first, as `2to3 -w FILE` does.")


def main(args: argparse.Namespace) -> int:
    with opened(args.file) as source:
        if source.kind is not Kind.TEXT:
            raise source.mistaken_for("a Python script")
        if args.file.endswith(".ipynb"):
            raise source.error("is a notebook. Call netgraph.caffe2.install() in its first cell")
    caffe2.install()
    warnings.showwarning = _show_warning  # type: ignore[assignment]
    sys.argv = [args.file, *args.arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(args.file)))
    try:
        runpy.run_path(args.file, run_name="__main__")
    except BrokenPipeError:
        raise
    except Exception as error:
        _print_failure(error, args.file)
        return 1
    return 0
