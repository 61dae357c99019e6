"""Building nets, under Caffe2's names."""

import importlib
from typing import Any

from netgraph.core._analysis import (
    get_op_ids_in_path,
    get_output_producers,
    get_ssa,
    get_undefined_blobs,
)
from netgraph.core._devices import (
    DeviceOption,
    InferBlobDevices,
    InferOpBlobDevices,
    InferOpBlobDevicesAsDict,
    IsGPUDeviceType,
    device_option_equal,
)
from netgraph.core._gradients import GradientRegistry
from netgraph.core._net import Net
from netgraph.core._operators import (
    CreateOperator,
    CreatePythonOperator,
    DataType,
    IsOperator,
    IsOperatorWithEngine,
    ScopedBlobReference,
    ScopedName,
    SetEnginePref,
    SetGlobalEnginePref,
    SetOpEnginePref,
    SetPerOpEnginePref,
)
from netgraph.core._plan import (
    ExecutionStep,
    Plan,
    execution_step,
    scoped_execution_step,
    to_execution_step,
)
from netgraph.ir.backward import GradientSlice
from netgraph.ir.blob import BlobReference
from netgraph.scope import DeviceScope, NameScope

__all__ = [
    "BlobReference",
    "CreateOperator",
    "CreatePythonOperator",
    "DataType",
    "DeviceOption",
    "DeviceScope",
    "ExecutionStep",
    "GradientRegistry",
    "GradientSlice",
    "InferBlobDevices",
    "InferOpBlobDevices",
    "InferOpBlobDevicesAsDict",
    "IsGPUDeviceType",
    "IsOperator",
    "IsOperatorWithEngine",
    "NameScope",
    "Net",
    "Plan",
    "ScopedBlobReference",
    "ScopedName",
    "SetEnginePref",
    "SetGlobalEnginePref",
    "SetOpEnginePref",
    "SetPerOpEnginePref",
    "device_option_equal",
    "execution_step",
    "get_op_ids_in_path",
    "get_output_producers",
    "get_ssa",
    "get_undefined_blobs",
    "scoped_execution_step",
    "to_execution_step",
]


def __getattr__(name: str) -> Any:
    # Caffe2's core has these too. They wait for their first use, since building needs no runtime.
    if name in ("C", "GlobalInit", "workspace"):
        workspace = importlib.import_module("netgraph.workspace")
        return workspace if name == "workspace" else getattr(workspace, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
