"""netgraph as an `onnx.backend.base.Backend`, for ONNX's own test suite and tools like it."""

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from netgraph import workspace
from netgraph._settings import settings
from netgraph.errors import DeviceError, InputError, NetgraphError, import_extra
from netgraph.ir.declarations import declared_defaults
from netgraph.onnx import import_model
from netgraph.ops.containers import Containers, TensorSequence

if TYPE_CHECKING:
    import onnx
    from onnx.backend import base
else:
    onnx = import_extra("onnx", "onnx", "The ONNX backend")
    base = import_extra("onnx.backend.base", "onnx", "The ONNX backend")

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_RUNNING = threading.RLock()
"""Models run one at a time, since a run changes a setting of the whole process."""


class PreparedModel(base.BackendRep):
    """An imported model in a workspace of its own."""

    def __init__(
        self, model: Any, device: str, fallback: str | None = None, round_16_bit: bool = False
    ) -> None:
        self._net, self._workspace = import_model(model, fallback=fallback), workspace.Workspace()
        if device.startswith("CUDA"):
            self._net.RunAllOnGPU(int(device.partition(":")[2] or 0))

        net_def, weights = self._net.Proto(), dict(self._net.initializers)
        self._inputs = [name for name in net_def.external_input if name not in weights]
        self._defaults = {
            name: weights[name] for name in declared_defaults(net_def) if name in weights
        }
        self._overridden: set[str] = set()
        self._containers, self._round_16_bit = Containers(net_def), round_16_bit
        self._outputs = list(net_def.external_output)
        self._results = base.namedtupledict("Outputs", self._outputs)
        self._workspace.create_net(self._net, outputs=self._outputs)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Inputs come by name or in the model's order. Outputs can be taken either way too.

        An input that has a default is given by name, and holds for this call only.
        """
        if not isinstance(inputs, Mapping):
            given = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            if len(given) != len(self._inputs):
                raise InputError(f"The model takes {self._inputs}, not {len(given)} inputs.")
            inputs = dict(zip(self._inputs, given, strict=True))
        request = self._containers.encoded(inputs)
        if request.keys() - self._defaults.keys() != set(self._inputs):
            raise InputError(f"The model takes {self._inputs}, not {list(inputs)}.")
        with _RUNNING, settings.override(round_16_bit=self._round_16_bit):
            restored = {name: self._defaults[name] for name in self._overridden}
            self._overridden |= self._defaults.keys() & request.keys()
            for name, value in {**restored, **request}.items():
                self._workspace.feed_blob(name, value)
            self._overridden.intersection_update(request)
            self._workspace.run_net(self._net.Name())
            return self._results(*map(self._workspace.fetch_blob, self._outputs))


def supports_device(device: str) -> bool:
    """`device` is "CPU", "CUDA" or "CUDA:1"."""
    kind, _, number = device.partition(":")
    if kind != "CUDA" or not (number or "0").isdecimal():
        return kind == "CPU"
    return int(number or 0) < workspace.NumCudaDevices()


def is_compatible(model: Any, device: str = "CPU", **options: Any) -> bool:
    """Whether `prepare` would take it."""
    try:
        prepare(model, device, **options)
    except NetgraphError:
        return False
    return True


def prepare(model: Any, device: str = "CPU", **options: Any) -> PreparedModel:
    """The options that count are `import_model`'s `fallback`, and the setting `round_16_bit`.

    That is off by default here: ONNX's tests expect the digits that float32 between nodes keeps.
    """
    if not supports_device(device):
        raise DeviceError(f"The device {device!r} is not available.")
    return PreparedModel(model, device, options.get("fallback"), options.get("round_16_bit", False))


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
) -> tuple[Any, ...]:
    """One NodeProto, in `opset_version` or else the newest. `inputs` skips those left out."""
    names = list(filter(None, node.input))
    if not isinstance(inputs, Mapping):
        if len(inputs) != len(names):
            raise InputError(f"The node takes {names}, not {len(inputs)} inputs.")
        inputs = dict(zip(names, inputs, strict=True))
    given = [_described(name, value) for name, value in inputs.items()]
    made = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    opsets = {node.domain: 1, "": options.get("opset_version", onnx.defs.onnx_opset_version())}
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "node", given, made),
        opset_imports=[onnx.helper.make_opsetid(*each) for each in opsets.items()],
    )
    return run_model(model, inputs, device, **options)


def _described(name: str, value: Any) -> Any:
    is_sequence = isinstance(value, list)
    array = np.empty(0, TensorSequence(value).dtype) if is_sequence else np.asarray(value)
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    if is_sequence:
        return onnx.helper.make_tensor_sequence_value_info(name, element, None)
    return onnx.helper.make_tensor_value_info(name, element, array.shape)
