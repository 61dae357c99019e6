"""Device options."""

from collections.abc import Iterable

from netgraph import proto
from netgraph.core._analysis import net_def_of


def DeviceOption(
    device_type: int,
    device_id: int = 0,
    random_seed: int | None = None,
    node_name: str | None = None,
    numa_node_id: int | None = None,
    extra_info: Iterable[str] | None = None,
) -> proto.DeviceOption:
    """Where an op runs: `DeviceOption(proto.CUDA, 0)`."""
    return proto.DeviceOption(
        device_type=device_type,
        device_id=device_id,
        random_seed=random_seed,
        node_name=node_name,
        numa_node_id=numa_node_id,
        extra_info=extra_info,
    )


def IsGPUDeviceType(device_type: int) -> bool:
    return device_type in (proto.CUDA, proto.HIP)


def device_option_equal(
    opt1: proto.DeviceOption | None,
    opt2: proto.DeviceOption | None,
    ignore_node_name: bool = True,
    ignore_random_seed: bool = True,
) -> bool:
    """Whether two options name the same device."""
    if opt1 is None or opt2 is None:
        return opt1 is opt2
    return (
        opt1.device_type == opt2.device_type
        and (opt1.device_type == proto.CPU or opt1.device_id == opt2.device_id)
        and (ignore_node_name or opt1.node_name == opt2.node_name)
        and (ignore_random_seed or opt1.random_seed == opt2.random_seed)
    )


def InferBlobDevices(net: object) -> dict[str, proto.DeviceOption]:
    """The device option of the last op that writes each blob."""
    net_def = net_def_of(net)
    return {
        name: op.device_option if op.HasField("device_option") else net_def.device_option
        for op in net_def.op
        for name in op.output
    }


def InferOpBlobDevices(
    op: proto.OperatorDef,
) -> tuple[list[proto.DeviceOption], list[proto.DeviceOption]]:
    """The device of each input, then of each output: the op's, but for the host's side of a copy."""
    host = proto.DeviceOption()
    source = host if op.type in ("CopyCPUToGPU", "CopyFromCPUInput") else op.device_option
    target = host if op.type in ("CopyGPUToCPU", "EnsureCPUOutput") else op.device_option
    return [source] * len(op.input), [target] * len(op.output)


def InferOpBlobDevicesAsDict(
    op: proto.OperatorDef,
) -> tuple[dict[str, proto.DeviceOption], dict[str, proto.DeviceOption]]:
    """`InferOpBlobDevices`, by blob name."""
    inputs, outputs = InferOpBlobDevices(op)
    return dict(zip(op.input, inputs, strict=True)), dict(zip(op.output, outputs, strict=True))
