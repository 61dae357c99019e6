"""A copy of a model for each device of one process, with their gradients summed.

The copies run in turn. For speed from several processes or machines, use `modifiers.DataParallel`.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from netgraph import core, model_helper, proto, scope, workspace
from netgraph.core import BlobReference, GradientSlice
from netgraph.errors import DeviceError, NetError
from netgraph.ir.blob import rename_in_net

_Builder = Callable[..., Any]


def _prefix(model: Any, device: int) -> str:
    return f"{model._device_prefix}_{device}/"


@contextlib.contextmanager
def _on(model: Any, device: int) -> Iterator[None]:
    with (
        core.DeviceScope(core.DeviceOption(model._device_type, device)),
        core.NameScope(_prefix(model, device)[:-1]),
    ):
        yield


def stripBlobName(param: Any) -> str:
    """A blob's name without its device's scope."""
    if isinstance(param, GradientSlice):
        return ":".join(map(stripBlobName, param))
    return str(param).partition("/")[2]


def _copies(model: Any, name: str) -> list[BlobReference]:
    return [BlobReference(_prefix(model, device) + name) for device in model._devices]


def _of_first_device(model: Any, blobs: Iterable[Any]) -> list[str]:
    first = _prefix(model, model._devices[0])
    return list(dict.fromkeys(stripBlobName(b) for b in blobs if str(b).startswith(first)))


def _spread(model: Any, net: core.Net, copies: list[Any]) -> None:
    for device, copy in list(zip(model._devices, copies, strict=True))[1:]:
        with _on(model, device):
            net.Copy(copies[0], copy)


def AddBlobSync(model: Any, blobs: Iterable[Any], net: core.Net | None = None) -> None:
    """Copy the first device's blobs of these names, given without its scope, to the others."""
    for name in blobs:
        _spread(model, net or model.net, _copies(model, str(name)))


def _sum_gradients(model: Any) -> None:
    for name in _of_first_device(model, model.param_to_grad):
        params = _copies(model, name)
        if not all(param in model.param_to_grad for param in params):
            raise NetError(f"The parameter {name!r} has a gradient on only some of the devices.")
        parts = [model.param_to_grad[param] for param in params]
        with _on(model, model._devices[0]):
            if not isinstance(parts[0], GradientSlice):
                _spread(model, model.net, [model.net.Sum(parts, parts[0]), *parts[1:]])
                continue
            joined = []
            for role, pieces in zip(("indices", "values"), zip(*parts, strict=True), strict=True):
                joined.append([param + f"_grad_all_{role}" for param in params])
                model.net.Concat(pieces, [joined[-1][0], joined[-1][0] + "_split"], axis=0)
                _spread(model, model.net, joined[-1])
        for param, indices, values in zip(params, *joined, strict=True):
            model.param_to_grad[param] = GradientSlice(indices, values)


def Parallelize(
    model_helper_obj: Any,
    input_builder_fun: _Builder,
    forward_pass_builder_fun: _Builder,
    param_update_builder_fun: _Builder | None = None,
    optimizer_builder_fun: _Builder | None = None,
    post_sync_builder_fun: _Builder | None = None,
    pre_grad_net_transformer_fun: _Builder | None = None,
    net_transformer_fun: _Builder | None = None,
    devices: Iterable[int] | None = None,
    rendezvous: Any = None,
    net_type: str = "dag",
    broadcast_computed_params: bool = True,
    *,
    cpu_device: bool = False,
    combine_spatial_bn: bool = False,
    **tuning: Any,
) -> None:
    """Call the builders under each device's scope, `gpu_N/` or `cpu_N/`.

    `forward_pass_builder_fun(model, loss_scale)` returns the losses. `optimizer_builder_fun` is
    called once for all devices. With neither it nor `param_update_builder_fun`, nothing trains.
    """
    model = model_helper_obj
    if rendezvous or combine_spatial_bn:
        raise NetError(
            "data_parallel_model takes no rendezvous and no combine_spatial_bn. "
            "For several machines, use netgraph.modifiers.DataParallel under mpiexec."
        )
    if param_update_builder_fun and optimizer_builder_fun:
        raise NetError("Give param_update_builder_fun or optimizer_builder_fun, not both.")
    default = [0] if cpu_device else range(workspace.NumCudaDevices())
    model._devices = list(default if devices is None else devices)
    if not model._devices:
        raise DeviceError("There is no device to run on. Without a GPU, use Parallelize_CPU.")
    model._device_type, model._device_prefix = (
        (proto.CPU, "cpu") if cpu_device else (proto.CUDA, "gpu")
    )
    model._optimizer = None

    def on_each_device(build: _Builder | None) -> None:
        for device in model._devices if build else ():
            with _on(model, device):
                build(model)  # type: ignore[misc]

    def build_tower(model: Any) -> None:
        input_builder_fun(model)
        losses.extend(forward_pass_builder_fun(model, 1 / len(model._devices)) or ())

    losses: list[Any] = []
    on_each_device(build_tower)
    if pre_grad_net_transformer_fun:
        pre_grad_net_transformer_fun(model)
    trains = param_update_builder_fun or optimizer_builder_fun
    if trains:
        model.AddGradientOperators(losses)
    if net_transformer_fun:
        net_transformer_fun(model, len(model._devices), model._device_prefix, model._device_type)
    if not trains:
        return  # a test model shares its blobs with the one that trains
    if broadcast_computed_params:
        AddBlobSync(model, _of_first_device(model, model.GetComputedParams("")))
    if len(model._devices) > 1:
        _sum_gradients(model)
    on_each_device(param_update_builder_fun)
    if optimizer_builder_fun:
        model._optimizer = optimizer_builder_fun(model)
    AddBlobSync(model, _of_first_device(model, model.GetAllParams("")), model.param_init_net)
    on_each_device(post_sync_builder_fun)


Parallelize_GPU = functools.partial(Parallelize, cpu_device=False)
Parallelize_CPU = functools.partial(Parallelize, cpu_device=True)


def CreateNet(model: Any, overwrite: bool = False) -> None:
    workspace.CreateNet(model.net, overwrite=overwrite)


def RunInitNet(model: Any) -> None:
    workspace.RunNetOnce(model.param_init_net)
    CreateNet(model, overwrite=True)


def RunNet(model: Any, num_iterations: int) -> None:
    workspace.RunNet(model.net, num_iterations)


def OptimizeGradientMemory(model: Any, *options: Any, **more_options: Any) -> None:
    """Does nothing: see `memonger`."""


def Synchronize(model: Any, timeout_sec: float = 300) -> None:
    """Does nothing, since there is one process."""


def GetCheckpointParams(model: Any) -> set[Any]:
    """The first device's parameters and optimizer state, and the iteration counters."""
    init_ops = [op for op in model.param_init_net.Proto().op if not op.type.startswith("Create")]
    made = [*model.GetAllParams(""), *(name for op in init_ops for name in op.output)]
    kept = {_copies(model, name)[0] for name in _of_first_device(model, made)}
    counters = (op.output[0] for op in model.net.Proto().op if op.type in ("Iter", "AtomicIter"))
    return kept | {name for name in counters if not name.startswith(f"{model._device_prefix}_")}


def FinalizeAfterCheckpoint(model: Any, blobs: Any = None, cpu_mode: bool = False) -> None:
    """After a load, copy the first device's blobs to the others."""
    net = core.Net("after_checkpoint")
    AddBlobSync(model, _of_first_device(model, blobs or GetCheckpointParams(model)), net)
    workspace.RunNetOnce(net)


def GetLearningRateBlobNames(model: Any) -> list[str]:
    return [op.output[0] for op in model.net.Proto().op if op.type == "LearningRate"]


def ExtractPredictorNet(
    model: Any, inputs: Iterable[Any], outputs: Iterable[Any], device: Any
) -> tuple[core.Net, list[str]]:
    """The first device's net. Its inputs and outputs are named without that device's scope."""
    sides = [{_copies(model, str(b))[0]: str(b) for b in side} for side in (inputs, outputs)]
    return model_helper.ExtractPredictorNet(model.net, *sides, device, sides[0] | sides[1])  # type: ignore[call-arg,arg-type]


def ConvertNetForDevice(net: core.Net, device: proto.DeviceOption | None = None) -> core.Net:
    """A copy that runs on a device, by default the scope's, with every blob under its prefix."""
    device = device or scope.CurrentDeviceScope() or proto.DeviceOption()
    prefix = f"{'gpu' if core.IsGPUDeviceType(device.device_type) else 'cpu'}_{device.device_id}/"
    converted = net.Clone(net.Name())
    rename_in_net(converted.Proto(), lambda name: prefix + name)
    for op in converted.Proto().op:
        op.device_option.CopyFrom(device)
    return converted
