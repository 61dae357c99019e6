"""Modifiers: passes that edit a net. Also Caffe2's initializers and parameter sharing."""

from netgraph._modeling import (
    ExternalInitializer,
    Initializer,
    ParameterInfo,
    ParameterSharing,
    ParameterTags,
    PseudoFP16Initializer,
    ReversePseudoFP16Initializer,
    parameter_sharing_context,
    update_initializer,
)
from netgraph.ir.dataflow import Write
from netgraph.modifiers._base import NetModifier
from netgraph.modifiers._checking import CheckFinite
from netgraph.modifiers._clipping import GradientClipping
from netgraph.modifiers._data_parallel import DataParallel, MergeAcrossRanks
from netgraph.modifiers._deployment import ExtractInference, StripDeviceState
from netgraph.modifiers._editor import NetEditor
from netgraph.modifiers._folding import FoldBatchNorm
from netgraph.modifiers._precision.mixed import MixedPrecision
from netgraph.modifiers._precision.quantize import Quantize
from netgraph.modifiers._precision.subject import ToleranceError
from netgraph.modifiers._results import (
    ComputeHistogramForBlobs,
    ComputeNormForBlobs,
    ComputeStatisticsForBlobs,
    GetEntryFromBlobs,
)
from netgraph.modifiers._watching import LogBlobs, NormalizeBlobs, WatchBlobs
from netgraph.ops.statistics.finite import NonFiniteError

__all__ = [
    "CheckFinite",
    "ComputeHistogramForBlobs",
    "ComputeNormForBlobs",
    "ComputeStatisticsForBlobs",
    "DataParallel",
    "ExternalInitializer",
    "ExtractInference",
    "FoldBatchNorm",
    "GetEntryFromBlobs",
    "GradientClipping",
    "Initializer",
    "LogBlobs",
    "MergeAcrossRanks",
    "MixedPrecision",
    "NetEditor",
    "NetModifier",
    "NonFiniteError",
    "NormalizeBlobs",
    "ParameterInfo",
    "ParameterSharing",
    "ParameterTags",
    "PseudoFP16Initializer",
    "Quantize",
    "ReversePseudoFP16Initializer",
    "StripDeviceState",
    "ToleranceError",
    "WatchBlobs",
    "Write",
    "parameter_sharing_context",
    "update_initializer",
]
