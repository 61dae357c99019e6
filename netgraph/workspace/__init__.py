"""Blobs, and the nets that run on them. The module's functions act on the current workspace."""

from netgraph.ir.encoding import Int8Tensor
from netgraph.workspace._benchmark import BenchmarkNet, BenchmarkNetOnce
from netgraph.workspace._current import (
    Blobs,
    CreateBlob,
    CreateNet,
    CurrentWorkspace,
    FeedBlob,
    FetchBlob,
    FetchBlobs,
    FetchInt8Blob,
    GetBlobSizeBytes,
    HasBlob,
    Nets,
    ResetBlob,
    ResetWorkspace,
    RootFolder,
    RunNet,
    RunNetOnce,
    RunOperatorMultiple,
    RunOperatorOnce,
    RunOperatorsOnce,
    RunPlan,
    RunPlanInBackground,
    SwitchWorkspace,
    WorkspaceGuard,
    Workspaces,
    blobs,
    current,
    fetch_device_array,
    seed,
)
from netgraph.workspace._environment import (
    GetNameScope,
    GetNetName,
    GlobalInit,
    GpuDeviceType,
    NumCudaDevices,
    NumGpuDevices,
    RegisteredOperators,
    StringifyProto,
    has_hip_support,
)
from netgraph.workspace._objects import C, DeserializeBlob, SerializeBlob
from netgraph.workspace._predictor import Predictor
from netgraph.workspace._shapes import InferShapesAndTypes
from netgraph.workspace._workspace import Workspace

__all__ = [
    "BenchmarkNet",
    "BenchmarkNetOnce",
    "Blobs",
    "C",
    "CreateBlob",
    "CreateNet",
    "CurrentWorkspace",
    "DeserializeBlob",
    "FeedBlob",
    "FetchBlob",
    "FetchBlobs",
    "FetchInt8Blob",
    "GetBlobSizeBytes",
    "GetNameScope",
    "GetNetName",
    "GlobalInit",
    "GpuDeviceType",
    "HasBlob",
    "InferShapesAndTypes",
    "Int8Tensor",
    "Nets",
    "NumCudaDevices",
    "NumGpuDevices",
    "Predictor",
    "RegisteredOperators",
    "ResetBlob",
    "ResetWorkspace",
    "RootFolder",
    "RunNet",
    "RunNetOnce",
    "RunOperatorMultiple",
    "RunOperatorOnce",
    "RunOperatorsOnce",
    "RunPlan",
    "RunPlanInBackground",
    "SerializeBlob",
    "StringifyProto",
    "SwitchWorkspace",
    "Workspace",
    "WorkspaceGuard",
    "Workspaces",
    "blobs",
    "current",
    "fetch_device_array",
    "has_hip_support",
    "seed",
]


def __getattr__(name: str) -> bool:
    # Looking for a GPU is slow, so it waits until a script asks.
    if name in ("has_gpu_support", "has_cuda_support"):
        return NumCudaDevices() > 0
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
