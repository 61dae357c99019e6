"""Cut a net down to the smallest part that still shows a fault, a difference or a failure.

The part's recorded inputs go beside it, as OUT with the suffix .npz. Without --against or --check,
it keeps the first fault that `diagnose` finds.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from netgraph._loading.nets import save_net
from netgraph._system import split_command
from netgraph.cli._job import load_job
from netgraph.cli._options import add_job_options, add_json_option, check_destinations
from netgraph.cli._output import notice, print_json, printable
from netgraph.cli.diff import add_tolerance_option
from netgraph.core import Net
from netgraph.errors import FileError, NetError
from netgraph.io.atomic import check_writable
from netgraph.io.tensors import write_tensors
from netgraph.ir.origin import shown_type
from netgraph.monitor._reduce import NothingToReduce, Reduced, reduce

_MOST_TYPES_SHOWN = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)
    add_json_option(parser)
    add_tolerance_option(parser)
    parser.add_argument("-o", "--out", required=True, help="ONNX for .onnx, and otherwise a NetDef")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--against", choices=["onnxruntime", "reference", "unoptimized"], help="keep a difference")
    add("--check", metavar="COMMAND", help="keep what makes it fail. The paths of a part and of "
        "its inputs are added to its arguments")  # fmt: skip
    add("--fp16", action="store_true", help="keep the first fault that float16 would bring")
    add("--bf16", action="store_true", help="likewise for bfloat16")


def _save(part: Reduced, path: Path) -> list[str]:
    save_net(part.net, path)
    write_tensors(path.with_suffix(".npz"), part.inputs)
    return [str(path), str(path.with_suffix(".npz"))]


class _Command:
    """A part fails if the command ends as it did for the whole net, and not for another reason."""

    def __init__(self, text: str, name: str) -> None:
        try:
            self._words = split_command(text)
        except ValueError as error:
            raise NetError(f"--check: {error}.") from None
        if not self._words:
            raise NetError("--check needs a command.")
        self._name, self._code, self.runs = name, 0, 0

    def __call__(self, net: Net, inputs: dict[str, Any]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            words = [*self._words, *_save(Reduced(net, inputs), Path(folder, self._name))]
            try:
                quiet = subprocess.DEVNULL
                code = subprocess.run(words, stdin=quiet, stdout=quiet, stderr=quiet).returncode
            except OSError as error:
                raise FileError(f"--check cannot run {words[0]!r}: {error.strerror}.") from None
        self._code, self.runs = self._code or code, self.runs + 1
        return code != 0 and code == self._code


def main(args: argparse.Namespace) -> int:
    check_writable(args.out)
    check_destinations(args, args.out, Path(args.out).with_suffix(".npz"))
    command = None if args.check is None else _Command(args.check, Path(args.out).name)
    job = load_job(args)
    options = {name: getattr(args, name) for name in ("against", "tolerance", "fp16", "bf16")}

    def attempt(sample: str | None) -> Reduced | NothingToReduce:
        try:
            return reduce(job.net, job.workspace, check=command, **options)
        except NothingToReduce as nothing:
            return nothing

    for sample, part in job.for_each_sample(attempt):  # noqa: B007
        if isinstance(part, Reduced):
            break
    if not isinstance(part, Reduced):
        raise part
    net_path, inputs_path = _save(part, Path(args.out))
    types = list(map(shown_type, part.net.Proto().op))
    if args.json:
        found = {"net": net_path, "inputs": inputs_path, "sample": sample, "op_types": types}
        print_json(found | job.refusals())
        return 0
    if sample is not None:
        notice(printable(f"{sample} is the first sample that shows it."))
    listed = f" ({', '.join(types)})" * (len(types) <= _MOST_TYPES_SHOWN)
    count = f"{len(types):,} of {len(job.net.Proto().op):,} ops{listed}"
    print(printable(f"Wrote {net_path}, with {count}, and its inputs as {inputs_path}."))
    return 0
