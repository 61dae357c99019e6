"""Finds the GPUs, or why there are none, importing `numba.cuda` only if it can be of use."""

import ctypes
import functools
import importlib.util
import os
from typing import TYPE_CHECKING, Any, NamedTuple

from netgraph._system import CUDA_DRIVER_LIBRARY
from netgraph.errors import DeviceError, InputError
from netgraph.ir.buffer import Buffer
from netgraph.runtime.device import Storage

if TYPE_CHECKING:
    from netgraph.runtime.cuda.device import CudaDevice

_CURE = "in netgraph's source folder, run pip install '.[cuda]'"


class Found(NamedTuple):
    devices: "tuple[CudaDevice, ...]" = ()
    problem: str | None = None
    """Why there are no devices, and the cure."""


def _missing_parts() -> list[str]:
    missing = []
    try:
        ctypes.CDLL(CUDA_DRIVER_LIBRARY)
    except OSError:
        missing.append(f"The NVIDIA driver ({CUDA_DRIVER_LIBRARY}) was not found: install it.")
    if importlib.util.find_spec("numba_cuda") is None:
        missing.append(f"The cuda extra is not installed: {_CURE}.")
    return missing


def _broken_parts() -> list[str]:
    """Packages that disagree, or a library that is missing, fail with errors of many kinds."""
    try:
        importlib.import_module("netgraph.kernels.cuda.compiler").toolchain()
    except Exception as error:
        cause = str(error).partition("\n")[0][:300].rstrip(".")
        return [f"The CUDA packages do not work ({cause}): {_CURE}."]
    return []


@functools.cache
def find_gpus() -> Found:
    is_simulated = os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")
    if not is_simulated and (problems := _missing_parts() or _broken_parts()):
        return Found(problem=" ".join(problems))
    from netgraph.runtime.cuda.device import CudaDevice

    if is_simulated:
        from netgraph.kernels.cuda.simulator import SimulatedGpu

        return Found((CudaDevice(SimulatedGpu()),))
    from netgraph.kernels.cuda.hardware import HardwareGpu, gpu_count

    try:
        devices = tuple(CudaDevice(HardwareGpu(index)) for index in range(gpu_count()))
    except DeviceError as error:
        return Found(problem=f"{error} Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    return Found(devices, None if devices else "The NVIDIA driver lists no GPU.")


def required_gpus() -> "tuple[CudaDevice, ...]":
    devices, problem = find_gpus()
    if problem:
        raise DeviceError(f"No CUDA device is available. {problem}")
    return devices


def find_array(value: Any) -> "tuple[CudaDevice, Buffer, Storage]":
    """The device, layout and memory of a `__cuda_array_interface__`, once its values are ready."""
    devices = required_gpus()
    from netgraph.runtime.cuda.arrays import foreign_tensor

    source, place, stream = foreign_tensor(value)
    for device in devices:
        if not source.size or device.gpu.owns(place.address):
            device.gpu.synchronize(stream)
            return device, source, place
    raise InputError("its memory is on none of the GPUs")
