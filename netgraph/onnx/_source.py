"""The model that a net was imported from. Its outline travels as an argument of the NetDef."""

import ntpath
import re

from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto

from netgraph.errors import NetError
from netgraph.ir.origin import ONNX_SOURCE
from netgraph.onnx._graphs import initializers_of
from netgraph.proto import NetDef

_SCOPE = re.compile(r"'([^'\n]*)', '[^']*'\]$")
_FRAMES = (
    re.compile(r'File "(?P<path>[^"\n]+)", line (?P<line>\d+)'),
    re.compile(r"^(?P<path>.+\.py)\((?P<line>\d+)\): ", re.MULTILINE),
)
_IN_PYTORCH = re.compile(r"[\\/]torch[\\/]")


def attach_outline(net: NetDef, outline: ModelProto) -> None:
    net.arg.add(name=ONNX_SOURCE, s=outline.SerializeToString())


def outline_of(net: NetDef) -> ModelProto | None:
    """A fresh copy. None for a net that was not imported."""
    try:
        return next((ModelProto.FromString(a.s) for a in net.arg if a.name == ONNX_SOURCE), None)
    except DecodeError:
        raise NetError(f"The net's argument {ONNX_SOURCE!r} is damaged.") from None


def defaults_of(model: ModelProto) -> set[str]:
    """The initializers that a request may override. Before IR version 4, all had to be inputs."""
    inputs = {each.name for each in model.graph.input} if model.ir_version >= 4 else set()
    return inputs.intersection(initializers_of(model.graph))


def _metadata(node: NodeProto) -> dict[str, str]:
    return {each.key: str(each.value) for each in node.metadata_props}


def whereabouts(node: NodeProto) -> tuple[str, str]:
    """The module and the line of Python that PyTorch's exporters noted, or empty strings."""
    if not (node.metadata_props or node.doc_string):
        return "", ""
    metadata = _metadata(node)
    scope = _SCOPE.search(metadata.get("pkg.torch.onnx.name_scopes", "")[-1000:])
    # One lists the innermost call last, and the other first.
    frames = _FRAMES[0].findall(metadata.get("pkg.torch.onnx.stack_trace", ""))[::-1]
    frames += _FRAMES[1].findall(str(node.doc_string)[:10_000])
    own = (
        f"{ntpath.basename(path)}:{line}" for path, line in frames if not _IN_PYTORCH.search(path)
    )
    return scope[1] if scope else "", next(own, "")
