"""From the shared options to a net that is ready to run."""

import argparse
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from netgraph import proto
from netgraph._loading.model import Model, load_model
from netgraph.cli._inputs.feeding import Fed, InputRequest, feed_inputs
from netgraph.cli._inputs.samples import Samples
from netgraph.cli._output import notice, printable, progress
from netgraph.core import Net
from netgraph.errors import DeviceError, InputError, LimitError, NetError, RunError
from netgraph.io.images import ImageOptions
from netgraph.io.tables import TableOptions
from netgraph.ir.blob import all_ops
from netgraph.ir.declarations import declared_inputs
from netgraph.runtime.devices import device_for
from netgraph.workspace import Workspace

Result = TypeVar("Result")


@dataclasses.dataclass
class Job:
    model: Model
    fed: dict[str, Fed]
    outputs: list[str]
    samples: Samples | None = None
    """With --samples. The workspace starts out holding the first."""

    @property
    def net(self) -> Net:
        """The ops as given. It has not been created in the workspace."""
        return self.model.net

    @property
    def workspace(self) -> Workspace:
        """The job's own, holding the weights and the inputs."""
        return self.model.workspace

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([*self.fed, *self.model.placeholders]))

    def values(self) -> dict[str, Any]:
        """A copy of every blob in the workspace."""
        return self.model.values()

    def for_each_sample(
        self, work: Callable[[str | None], Result]
    ) -> Iterator[tuple[str | None, Result]]:
        """Feed each sample and call `work(path)`; without --samples, call `work(None)` once.

        A sample that the net refuses is named and passed over, like one that cannot be read.
        """
        if self.samples is None:
            with self.blaming_inputs():
                result = work(None)
            yield None, result
            return
        for sample in self.samples:
            self.fed |= sample.fed
            try:
                with self.blaming_inputs():
                    self.model.feed(sample)
                    result = work(sample.path)
            except (InputError, LimitError) as error:
                self.samples.refuse(sample.path, error)
            except RunError as error:
                error.args = (f"{sample.path}: {error}",)
                raise
            else:
                yield sample.path, result

    @property
    def refused(self) -> dict[str, str]:
        """The samples that were passed over, each with the reason."""
        return {} if self.samples is None else self.samples.refused

    def refusals(self) -> dict[str, Any]:
        """For a command's JSON."""
        return {} if self.samples is None else {"refused": self.refused}

    def exit_code(self, found_something: bool = False) -> int:
        if self.samples is not None and self.refused:
            notice(
                f"{len(self.refused):,} of {len(self.samples.paths):,} samples were passed over."
            )
        return 1 if found_something else 2 * bool(self.refused)

    @contextlib.contextmanager
    def blaming_inputs(self) -> Iterator[None]:
        """Say which files are behind an error about an op or the tensors that it was given."""
        try:
            yield
        except NetError as error:
            error.args = (f"{self.model.path}: {error}",)
            raise
        except InputError as error:
            lines = [f"{self.model.path}: {error}"]
            for name in self.inputs:
                if name in self.fed:
                    origin, tensor, _ = self.fed[name]
                    lines.append(f"input {name!r} is {tensor or 'not a dense tensor'} ({origin})")
                else:
                    lines.append(f"{name!r} is the init net's placeholder: give it with --input")
            error.args = ("\n  ".join(lines),)
            raise


def image_options(args: argparse.Namespace) -> ImageOptions:
    in_unit_range = 0 < max(args.mean) < 1 and max(args.std) <= 1
    pixel_max = args.pixel_max or (1 if in_unit_range else 255)
    return ImageOptions(
        args.resize, args.crop, args.channels, args.layout, pixel_max, args.mean, args.std
    )


def feed_from_options(model: Model, args: argparse.Namespace, sample_declared: bool = False) -> Job:
    """Feed the inputs that were given and, if asked, random values for the other declared ones."""
    table, image = TableOptions(args.decimal, args.skip_rows), image_options(args)
    if image.pixel_max == 1 and not args.pixel_max:
        notice("--mean is below 1, so pixels run from 0 to 1. To say otherwise, give --pixel-max.")
    request = InputRequest(args.input, args.random_input, dict(args.dtype), table, image, args.seed)
    fed, samples = feed_inputs(model, request), None
    if args.samples:
        samples = Samples(
            model,
            args.samples,
            request,
            on_error=lambda reason: notice("\n".join(map(printable, reason.splitlines()))),
            progress=lambda paths: progress(paths, "Samples"),
        )
        first = samples.first()
        if twice := sorted(fed.keys() & first.keys()):
            raise InputError(f"Input {twice[0]!r} is given twice: by --samples and by itself.")
        model.feed(first)
        fed |= first.fed
    if sample_declared:
        declared = declared_inputs(model.net.Proto())
        shapes = [(n, declared[n].sample_shape()) for n in model.missing() if n in declared]
        fed |= feed_inputs(model, InputRequest(random=shapes, seed=args.seed))
    return Job(model, fed, model.outputs(), samples)


def _move_to(net: proto.NetDef, device: str) -> None:
    device_type = proto.CUDA if device == "cuda" else proto.CPU
    net.device_option.device_type = device_type
    try:
        device_for(net.device_option, outright=True)
    except DeviceError as error:
        raise NetError(f"--device {device}: {error}") from None
    for op in all_ops(net):
        if op.HasField("device_option"):
            op.device_option.device_type = device_type


def load_job(
    args: argparse.Namespace,
    path: str | None = None,
    init: str | None = None,
    only_outputs: bool = False,
) -> Job:
    """`path` and `init` stand in for NET and --init. `only_outputs` if no other blob is wanted."""
    outputs = getattr(args, "output", None)
    model = load_model(
        path or args.net, init or args.init, args.seed, outputs=outputs, fallback=args.fallback
    )
    if outputs and only_outputs:
        model.keep_only(outputs)
    if args.device:
        _move_to(model.net.Proto(), args.device)
    job = feed_from_options(model, args)
    model.require_complete()
    return job
