"""A net and its weights in one database, which `netgraph run` also opens if it is a minidb."""

import copy
import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netgraph import core, proto, scope, workspace
from netgraph.caffe2.predictor import predictor_py_utils as parts
from netgraph.core._analysis import net_def_of
from netgraph.errors import NetError
from netgraph.io.databases import read_blobs, write_blobs
from netgraph.io.predictors import Keys, parsed_description
from netgraph.ir.arguments import make_argument
from netgraph.ir.blob import all_ops

predictor_constants = Keys


@dataclasses.dataclass
class PredictorExportMeta:
    """What to export. `shapes` gives those of inputs and outputs that the workspace lacks."""

    predict_net: Any
    parameters: Sequence[Any]
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    shapes: Mapping[Any, Sequence[int]] | None = None
    name: str = ""
    extra_init_net: Any = None
    global_init_net: Any = None
    net_type: str | None = None
    num_workers: int | None = None
    trainer_prefix: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.predict_net, core.Net | proto.NetDef):
            raise NetError(f"predict_net must be a net, not a {type(self.predict_net).__name__}.")
        self.predict_net = net_def_of(self.predict_net)
        self.parameters, self.inputs, self.outputs = (
            list(dict.fromkeys(map(str, each)))
            for each in (self.parameters, self.inputs, self.outputs)
        )
        if both := set(self.parameters) & {*self.inputs, *self.outputs}:
            raise NetError(f"{min(both)!r} is listed as a parameter, and as an input or output.")
        self.shapes = {str(name): shape for name, shape in (self.shapes or {}).items()}

    def inputs_name(self) -> str:
        return parts.get_comp_name(Keys.INPUTS_BLOB_TYPE, self.name)

    def outputs_name(self) -> str:
        return parts.get_comp_name(Keys.OUTPUTS_BLOB_TYPE, self.name)

    def parameters_name(self) -> str:
        return parts.get_comp_name(Keys.PARAMETERS_BLOB_TYPE, self.name)

    def global_init_name(self) -> str:
        return parts.get_comp_name(Keys.GLOBAL_INIT_NET_TYPE, self.name)

    def predict_init_name(self) -> str:
        return parts.get_comp_name(Keys.PREDICT_INIT_NET_TYPE, self.name)

    def predict_net_name(self) -> str:
        return parts.get_comp_name(Keys.PREDICT_NET_TYPE, self.name)


def _extended(net: proto.NetDef, extra: Any) -> proto.NetDef:
    net.op.extend(net_def_of(extra).op if extra is not None else ())
    return net


def get_meta_net_def(
    predictor_export_meta: PredictorExportMeta, ws: Any = None, db_type: str | None = None
) -> proto.MetaNetDef:
    """Three nets: one loads the weights, one makes the inputs and outputs exist, one predicts."""
    what, space = predictor_export_meta, ws or workspace.current()
    reader = [Keys.PREDICTOR_DBREADER]
    loader = proto.NetDef(
        name="global-init", external_input=reader, external_output=what.parameters
    )
    loader.op.add(type="Load", input=reader, output=what.parameters)
    setup = proto.NetDef(name="predict-init")
    for name in (*what.inputs, *what.outputs):
        held = np.shape(space.fetch_blob(name)) if space.has_blob(name) else [1]
        shape = make_argument("shape", list((what.shapes or {}).get(name, held)))
        setup.op.add(type="ConstantFill", output=[name], arg=[shape, make_argument("value", 0.0)])
    net = copy.deepcopy(what.predict_net)
    net.name = net.name or "predict"
    net.external_input[:], net.external_output[:] = [*what.inputs, *what.parameters], what.outputs
    described = proto.MetaNetDef()
    parts.AddBlobs(described, what.parameters_name(), what.parameters)
    parts.AddBlobs(described, what.inputs_name(), what.inputs)
    parts.AddBlobs(described, what.outputs_name(), what.outputs)
    parts.AddNet(described, what.predict_init_name(), _extended(setup, what.extra_init_net))
    parts.AddNet(described, what.global_init_name(), _extended(loader, what.global_init_net))
    parts.AddNet(described, what.predict_net_name(), net)
    return described


def save_to_db(
    db_type: str,
    db_destination: str | os.PathLike[str],
    predictor_export_meta: PredictorExportMeta,
    use_ideep: bool = False,
) -> None:
    """Write the nets, and the current workspace's values of the parameters."""
    described = get_meta_net_def(predictor_export_meta).SerializeToString()
    weights = {name: workspace.FetchBlob(name) for name in predictor_export_meta.parameters}
    write_blobs(db_destination, db_type, {Keys.META_NET_DEF: described, **weights})


def load_from_db(
    filename: str | os.PathLike[str], db_type: str, device_option: proto.DeviceOption | None = None
) -> proto.MetaNetDef:
    """The nets, on a device that is by default the scope's. The loading net is ready to run."""
    key = Keys.META_NET_DEF
    stored = read_blobs(filename, db_type, lambda names: [key] if key in names else []).get(key)
    described = parsed_description(filename, stored)
    reader = core.BlobReference(Keys.PREDICTOR_DBREADER)
    workspace.RunOperatorOnce(
        core.CreateOperator("CreateDB", [], reader, db=os.fspath(filename), db_type=db_type)
    )
    if (device := device_option or scope.CurrentDeviceScope()) is not None:
        for op in (op for each in described.nets for op in all_ops(each.value)):
            op.device_option.CopyFrom(device)
    return described


def prepare_prediction_net(
    filename: str | os.PathLike[str], db_type: str, device_option: proto.DeviceOption | None = None
) -> core.Net:
    """Load the weights into the current workspace, and return the net, already created."""
    described = load_from_db(filename, db_type, device_option)
    for key in (Keys.GLOBAL_INIT_NET_TYPE, Keys.PREDICT_INIT_NET_TYPE):
        workspace.RunNetOnce(parts.GetNet(described, key))
    net = core.Net(parts.GetNet(described, Keys.PREDICT_NET_TYPE))
    workspace.CreateNet(net)
    return net
