"""Loading and saving nets, with the weights that some of them carry."""

import importlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from netgraph._collector import collector_paused
from netgraph.core import Net
from netgraph.errors import NetError, NetgraphError
from netgraph.io.atomic import PathLike, check_writable
from netgraph.io.content import Kind, Source, opened
from netgraph.io.fills import add_fills, init_net_for
from netgraph.io.mapping import require_intact
from netgraph.io.nets import check_room, read_netdef, write_netdef
from netgraph.io.predictors import read_predictor
from netgraph.io.tensors import ARCHIVE_SUFFIXES, write_tensors
from netgraph.ir.blob import patterns_of
from netgraph.proto import NetDef
from netgraph.workspace import Workspace

_WEIGHTS_ARGUMENT = "leading_weights_v1"
"""Its `i` counts the ops at the start of a saved net that only make the blobs in its `strings`."""


def onnx_support() -> Any:
    """`netgraph.onnx`, which most runs never need to import."""
    return importlib.import_module("netgraph.onnx")


def is_onnx_path(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def _lift_weights(source: Source, net: Net) -> None:
    proto = net.Proto()
    for position, arg in enumerate(proto.arg):
        if arg.name == _WEIGHTS_ARGUMENT:
            fills, workspace = NetDef(op=proto.op[: arg.i]), Workspace()
            try:
                if not all(op.type.endswith(("Fill", "Add", "Cast", "ToHalf")) for op in fills.op):
                    raise NetError("its first ops do more than make weights")
                workspace.run_net_once(fills)
                names = [name.decode(errors="replace") for name in arg.strings]
                net.initializers = {name: workspace._store.peek(name) for name in names}
            except NetgraphError as error:
                raise source.error(f"has damaged weights: {error}") from None
            del proto.op[: arg.i], proto.arg[position]
            return


@collector_paused()
def net_from(source: Source, **onnx_options: Any) -> Net:
    """The options are `import_model`'s. A NetDef always keeps the ops that netgraph lacks."""
    if source.kind is Kind.ONNX:
        return onnx_support().import_model(source, **onnx_options)
    if source.kind is Kind.MINIDB:
        predictor, weights = read_predictor(source)
        net = Net(predictor, inplace=True)
        net.initializers.update(weights)
        return net
    net = Net(read_netdef(source), inplace=True)
    _lift_weights(source, net)
    return net


def load_net(
    path: PathLike, *, outputs: Iterable[Any] | None = None, fallback: str | None = None
) -> Net:
    """Read a NetDef, an ONNX model or an exported predictor. The content decides, not the file's name.

    `outputs` take the place of the net's own, and ONNX nodes that netgraph lacks then matter only
    on the way to those. With `fallback="onnxruntime"` such nodes run there.
    """
    names = None if outputs is None else patterns_of(outputs)
    with opened(path) as source:
        net = net_from(source, outputs=names, fallback=fallback)
    if names is not None and source.kind is not Kind.ONNX:
        del net.Proto().external_output[:]
        net.AddExternalOutput(*names)
    return net


def save_net(net: Net | NetDef, path: PathLike) -> None:
    """Write a net: as text if `path` ends in .pbtxt, .prototxt or .txt, as ONNX if in .onnx, and
    otherwise as a binary NetDef. The file is replaced atomically.

    Weights that came with the net become fill ops at its start, and `load_net` takes them back.
    """
    if not isinstance(net, Net | NetDef):
        raise NetError(f"save_net takes a Net or a NetDef first, not a {type(net).__name__}.")
    check_writable(path)
    if is_onnx_path(path):
        onnx = onnx_support()
        return onnx.save_model(onnx.export_model(net), path)
    proto = net.Proto() if isinstance(net, Net) else net
    if isinstance(net, Net) and net.initializers:
        whole, weights = NetDef(), dict(net.initializers)
        check_room(path, weights)
        for each in weights.values():
            require_intact(each)
        add_fills(whole, weights)
        names = [name.encode() for name in net.initializers]
        whole.arg.add(name=_WEIGHTS_ARGUMENT, i=len(whole.op), strings=names)
        whole.MergeFrom(proto)
        proto = whole
    return write_netdef(proto, path)


def save_weights(weights: Net | Mapping[str, Any], path: PathLike) -> None:
    """Write an init net, or blobs: as an archive if the suffix names one, and else as an init net."""
    if Path(path).suffix.lower() not in ARCHIVE_SUFFIXES:
        check_room(path, {} if isinstance(weights, Net) else weights)
        return save_net(weights if isinstance(weights, Net) else init_net_for(weights), path)
    return write_tensors(path, weights_of(weights))


def weights_of(weights: Net | Mapping[str, Any]) -> Mapping[str, Any]:
    """The blobs themselves, for which an init net has to run."""
    if not isinstance(weights, Net):
        return weights
    workspace = Workspace()
    workspace.run_net_once(weights)
    return {name: workspace.fetch_blob(name) for name in workspace.blob_names()}
