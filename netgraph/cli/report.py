"""Make the report of a metrics file, or of several side by side, or follow runs as they train.

With --serve, the page is at an address that only this machine can reach, until Ctrl-C.
"""

import argparse
import contextlib
import os
from pathlib import Path

from netgraph.cli._output import notice, printable
from netgraph.errors import NetError
from netgraph.monitor._log_reports import ReportServer, write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("metrics", nargs="+", metavar="METRICS.jsonl", help="what --metrics wrote")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("-o", "--output", metavar="OUT.html", help="the page to write")
    where.add_argument("--serve", action="store_true", help="follow the files as they grow")
    parser.add_argument("--port", type=int, help="with --serve (default: any that is free)")


def main(args: argparse.Namespace) -> int:
    if not args.serve:
        if args.port is not None:
            raise NetError("--port goes with --serve.")
        write_report(args.metrics, args.output)
        notice(f"wrote {printable(Path(args.output).absolute().as_uri())}")
        return 0
    with ReportServer(args.metrics, args.port or 0) as server:
        for path in args.metrics:
            if not os.path.exists(path):
                notice(f"{printable(path)} is not there yet. The page fills in when it is.")
        print(f"The report is at {server.url} until Ctrl-C.", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
    return 0
