"""Running an ONNX model, or turning it into an init net and a predict net."""

from typing import Any

from netgraph import core, proto
from netgraph.io.fills import init_net_for
from netgraph.onnx import backend, import_model
from netgraph.onnx.backend import run_model, supports_device
from netgraph.workspace import Workspace

__all__ = ["Caffe2Backend", "onnx_graph_to_caffe2_net", "prepare", "run_model", "supports_device"]


def _predict_net(net: core.Net) -> proto.NetDef:
    """The net, which declares its weights after its inputs."""
    predict_net = net.Clone(net.Name()).Proto()
    predict_net.external_input[:] = dict.fromkeys([*predict_net.external_input, *net.initializers])
    return predict_net


class Caffe2Rep(backend.PreparedModel):
    """A prepared model, with the parts that `mobile_exporter.Export` takes."""

    @property
    def workspace(self) -> Workspace:
        return self._workspace

    @property
    def predict_net(self) -> proto.NetDef:
        return _predict_net(self._net)

    @property
    def init_net(self) -> proto.NetDef:
        return init_net_for(self._net.initializers)


def prepare(model: Any, device: str = "CPU", **options: Any) -> Any:
    prepared = backend.prepare(model, device)
    prepared.__class__ = Caffe2Rep
    return prepared


def onnx_graph_to_caffe2_net(
    model: Any, device: str = "CPU", opset_version: int | None = None
) -> tuple[proto.NetDef, proto.NetDef]:
    """The init net and the predict net. Caffe2 itself lacks some of the op types that they use."""
    net = import_model(model)
    nets = init_net_for(net.initializers), _predict_net(net)
    if device.startswith("CUDA"):
        for each in nets:
            each.device_option.CopyFrom(core.DeviceOption(proto.CUDA, int(device[5:] or 0)))
    return nets


class Caffe2Backend:
    prepare = staticmethod(prepare)
    run_model = staticmethod(run_model)
    supports_device = staticmethod(supports_device)
    onnx_graph_to_caffe2_net = staticmethod(onnx_graph_to_caffe2_net)
