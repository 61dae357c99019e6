"""The command line. Each module here whose name has no leading underscore is a command.

Its docstring is the help, `add_arguments(parser)` declares its options, and `main(args)` returns
its exit code. Only the command that is asked for is imported, so `--help` is quick.
"""

import argparse
import importlib
import os
import pkgutil
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn

from netgraph import __version__
from netgraph.errors import DeviceError, NetgraphError, NetgraphWarning, RunError, suggestion

FAILED, BAD_INPUT, INTERNAL_ERROR = 1, 2, 70
SUMMARIES = {
    "convert": "Convert between binary NetDef, text NetDef and ONNX.",
    "demo": "Train a small net, watch inside it, and write a report.",
    "devices": "Show the CPUs, their vector width, the GPUs and the kernel cache.",
    "diagnose": "Watch every write of a net, and say what is wrong and where it starts.",
    "diff": "Name the first blob at which two nets, or two ways of running one, part.",
    "inspect": "List a net's real inputs, ops, shapes, parameters and FLOPs.",
    "modify": "Apply modifiers to a net and save the result.",
    "profile": "Show the time that each op takes, and what was fused.",
    "reduce": "Cut a failing net down to the few ops that still fail.",
    "report": "Write the HTML report of a metrics file.",
    "run": "Run a net, watching any of its blobs, and print or save its outputs.",
    "script": "Run a Python script that was written for Caffe2.",
    "tune": "Search for the fastest kernel for each Conv and FC.",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"{self.prog}: error: {message}\nSee '{self.prog} --help'.\n")


def _dispatch(words: Sequence[str]) -> int:
    overview = _Parser(
        prog="netgraph",
        description="Run Caffe2 and ONNX nets, and see inside them.",
        epilog="'netgraph COMMAND --help' lists a command's options.",
    )
    overview.add_argument("--version", action="version", version=f"netgraph {__version__}")
    commands = overview.add_subparsers(title="commands", metavar="COMMAND")
    for _, name, _ in pkgutil.iter_modules(__path__):
        if not name.startswith("_"):
            commands.add_parser(name, help=SUMMARIES.get(name), allow_abbrev=False)
    if not words or words[0] not in commands.choices:
        if words and not words[0].startswith("-"):
            hint = suggestion(words[0], commands.choices)
            overview.error(f"there is no command {words[0]!r}.{hint}")
        overview.parse_args(words)
        overview.print_help(sys.stderr)
        return BAD_INPUT
    from netgraph._settings import settings
    from netgraph.cli._output import announcing_compilation, show_warning

    command = importlib.import_module(f"{__name__}.{words[0]}")
    parser = commands.choices[words[0]]
    parser.description = command.__doc__
    command.add_arguments(parser)
    args = parser.parse_args(words[1:])
    threads = getattr(args, "threads", None) or settings.threads
    with warnings.catch_warnings(), announcing_compilation(), settings.override(threads=threads):
        warnings.simplefilter("default", NetgraphWarning)
        warnings.showwarning = show_warning
        return command.main(args)


def _flush_output() -> None:
    """What cannot be written is dropped, or Python would complain of it again at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    if argv is None:  # the process is ours: let `kill` unwind it, so that no partial file stays
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        try:
            return _dispatch(sys.argv[1:] if argv is None else argv)
        finally:
            _flush_output()
    except NetgraphError as error:
        print(f"netgraph: error: {error}", file=sys.stderr)
        return FAILED if isinstance(error, RunError | DeviceError) else BAD_INPUT
    except MemoryError:
        print("netgraph: error: out of memory.", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        print("netgraph: interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as in `netgraph inspect net.pb | head`
        return FAILED
    except OSError as error:  # every file has its own message, so this is mostly standard output
        print(
            f"netgraph: error: {error.filename or 'output'}: {error.strerror or error}.",
            file=sys.stderr,
        )
        return BAD_INPUT
    except Exception:
        traceback.print_exc()
        print("netgraph: internal error: this is a bug in netgraph or a plugin.", file=sys.stderr)
        return INTERNAL_ERROR
