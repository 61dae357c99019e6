"""A net and its weights, from their files."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from netgraph._loading.nets import net_from
from netgraph.compiler.instruction import unsupported_ops
from netgraph.core import Net
from netgraph.errors import BlobError, FileError, NetError, NetgraphError, suggestion
from netgraph.io.content import Kind, Source, opened
from netgraph.io.tensors import ARCHIVE_KINDS, read_archive
from netgraph.ir.dataflow import Dataflow
from netgraph.ir.declarations import declared_inputs
from netgraph.ir.pruning import keep_ops_leading_to
from netgraph.ir.registry import OPERATORS
from netgraph.proto import NetDef
from netgraph.workspace import Workspace

_MOST_NAMES_SHOWN = 5


def listed(names: Iterable[str]) -> str:
    """A few names, for a message."""
    shown = list(map(repr, names))
    more = len(shown) - _MOST_NAMES_SHOWN
    return ", ".join(shown[:_MOST_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


@contextlib.contextmanager
def blaming(path: str) -> Iterator[None]:
    """Put a file's name before the message of any netgraph error that the block raises."""
    try:
        yield
    except NetgraphError as error:
        error.args = (f"{path}: {error}",)
        raise


def require_supported(net: NetDef) -> None:
    if missing := unsupported_ops(net):
        hint = suggestion(missing[0], OPERATORS) if len(missing) == 1 else ""
        raise NetError(f"it uses op types that are not supported: {', '.join(missing)}.{hint}")


def read_weights(path: str) -> Net | dict[str, Any]:
    """An init net, or the blobs of a checkpoint or an archive."""
    with opened(path) as source:
        return read_archive(source) if source.kind in ARCHIVE_KINDS else net_from(source)


@dataclasses.dataclass
class Model:
    path: str
    net: Net
    """Its own weights have moved to the workspace."""
    workspace: Workspace
    needed: list[str]
    """The blobs that the net reads from outside: weights and inputs."""
    placeholders: list[str] = dataclasses.field(default_factory=list)
    """Inputs that the init net fills with a constant, only so that they exist."""
    has_weights: bool = False
    is_onnx: bool = False

    def keep_only(self, outputs: Sequence[str]) -> None:
        """Of an ONNX model, the nodes on the way to these. A NetDef's other ops may have effects."""
        if self.is_onnx:
            keep_ops_leading_to(self.net.Proto(), outputs)
            self.needed = Dataflow(self.net.Proto()).needed()

    def missing(self) -> list[str]:
        return [name for name in self.needed if not self.workspace.has_blob(name)]

    def real_inputs(self) -> list[str]:
        """The blobs that a user is meant to feed.

        Where no weights were given, an op's first input is taken for data and the rest for weights.
        """
        proto, missing = self.net.Proto(), self.missing()
        if not self.has_weights:
            data = {name for op in proto.op for name in op.input[:1]}.union(declared_inputs(proto))
            missing = [name for name in missing if name in data]
        return self.placeholders + missing

    def require_complete(self, allow_placeholders: bool = True) -> None:
        missing = self.missing() + ([] if allow_placeholders else self.placeholders)
        if not missing or any(op.type == "Load" for op in self.net.Proto().op):
            return
        inputs = [name for name in self.real_inputs() if name in missing]
        weights = [name for name in missing if name not in inputs]
        lines = [f"{self.path} reads blobs that are not given."]
        if inputs:
            lines.append(f"{listed(inputs)}: give --input NAME=FILE or --random-input NAME=SHAPE")
        if weights:
            lines.append(f"{listed(weights)}: give the weights with --init FILE, or use --input")
        raise BlobError("\n  ".join(lines))

    def outputs(self) -> list[str]:
        proto = self.net.Proto()  # a large net takes a while to walk
        return list(dict.fromkeys(proto.external_output)) or Dataflow(proto).outputs()

    def feed(self, inputs: Mapping[str, Any]) -> None:
        for name, value in inputs.items():
            self.workspace.feed_blob(name, value)
        self.placeholders = [name for name in self.placeholders if name not in inputs]

    def values(self) -> dict[str, Any]:
        """A copy of every blob in the workspace."""
        return {name: self.workspace.fetch_blob(name) for name in self.workspace.blob_names()}

    def _run_init(self, path: str, init: Net) -> None:
        proto, init_proto = self.net.Proto(), init.Proto()
        made = {name for op in proto.op for name in op.output}
        if not self.needed and made.intersection(Dataflow(init_proto).needed()):
            raise FileError(
                f"{self.path} only makes weights, and {path} reads them: the two look swapped. "
                f"Try: {path} --init {self.path}"
            )
        with blaming(path):
            require_supported(init_proto)
            self.workspace.run_net_once(init)
        constants = {n for op in init_proto.op if op.type == "ConstantFill" for n in op.output}
        first = next((op.input[0] for op in proto.op if op.input), None)
        if first in constants and first in self.needed and first not in made:
            self.placeholders.append(first)


def load_model(path: str, *args: Any, **options: Any) -> Model:
    with opened(path) as source:
        return model_from(source, *args, **options)


def model_from(
    source: Source,
    init_path: str | None = None,
    seed: int | None = None,
    strict: bool = True,
    **onnx_options: Any,
) -> Model:
    """Unless `strict`, the net may have ops that netgraph lacks."""
    path, net = str(source.path), net_from(source, strict=strict, **onnx_options)
    if strict:
        with blaming(path):
            require_supported(net.Proto())
    model = model_of(path, net, init_path, read_weights(init_path) if init_path else {}, seed)
    model.is_onnx = source.kind is Kind.ONNX
    return model


def model_of(
    path: str,
    net: Net,
    init_path: str | None,
    weights: Net | dict[str, Any],
    seed: int | None = None,
) -> Model:
    """The arrays in `weights` and in `net.initializers` move to the model's workspace."""
    model = Model(path, net, Workspace(), Dataflow(net.Proto()).needed())
    model.has_weights = bool(init_path or net.initializers)
    if seed is not None:
        model.workspace.seed(seed)
    for name in list(net.initializers):
        model.workspace._store.feed(name, net.initializers.pop(name), borrow=True)
    if isinstance(weights, Net):
        model._run_init(str(init_path), weights)
    else:
        for name in list(weights):
            model.workspace.feed_blob(name, weights.pop(name))
    return model
