"""The import hook that stands in for the `caffe2` package."""

import importlib
import importlib.abc
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from netgraph._settings import settings
from netgraph.errors import NetError

_PACKAGES = {"", ".proto", ".python", ".python.helpers", ".python.modeling"}
_SAME_NAME = {
    "brew", "cnn", "core", "model_helper", "optimizer", "optimizer_context", "schema", "scope",
    "utils", "workspace",
}  # fmt: skip
_ELSEWHERE = {
    "caffe2.proto.caffe2_pb2": "netgraph.proto",
    "caffe2.proto.metanet_pb2": "netgraph.proto",
    "caffe2.python.caffe2_pb2": "netgraph.proto",
    "caffe2.python.helpers.*": "netgraph.brew",
    "caffe2.python.modeling.*": "netgraph.modifiers",
    "caffe2.python.lazy_dyndep": "netgraph.caffe2.dyndep",
}
_INSTEAD = {
    "attention": "Build attention from BatchMatMul and Softmax, in recurrent.recurrent_net.",
    "caffe_translator": "Convert the Caffe model to ONNX, and open that with netgraph.load_net.",
    "checkpoint": "Use netgraph.checkpoint, or the Save and Load ops.",
    "context modifier_context": "Use Python's contextlib and contextvars.",
    "convnet_benchmarks lstm_benchmark": "Time a net with `netgraph profile`.",
    "control control_ops_util": "Use net_builder, or brew.cond and brew.loop.",
    "crf crf_predict hsm_util tt_core": "Write the ops that it needs with netgraph.custom.",
    "data_workers parallel_workers queue_util record_queue": (
        "Fill a CreateBlobsQueue from a thread of your own, or call workspace.FeedBlob."
    ),
    "cached_reader dataio dataset db_file_reader pipeline text_file_reader": (
        "Use brew.db_input, or pass each batch to workspace.FeedBlob."
    ),
    "device_checker gradient_checker hypothesis_test_util test_util": "Use netgraph.testing.",
    "functional": "Use core.CreateOperator and workspace.RunOperatorOnce.",
    "ideep mkl trt": "Run the net as it is: netgraph chooses its own kernels.",
    "layer_model_helper layer_model_instantiator layers": "Use model_helper and brew.",
    "models": "Pass the model's files to workspace.Predictor, or build it with brew.",
    "muji": "Use data_parallel_model, or netgraph.modifiers.DataParallel.",
    "nomnigraph nomnigraph_transformations transformations": "Use netgraph.modifiers.NetEditor.",
    "normalizer normalizer_context regularizer regularizer_context": (
        "Use optimizer.add_weight_decay, or add the penalty to the loss."
    ),
    "session task": "Use core.Plan and workspace.RunPlan.",
}
_NUMPY_NAMES = {
    "float": float, "int": int, "object": object, "str": str, "unicode": str, "complex": complex,
    "float_": np.float64, "string_": np.bytes_, "unicode_": np.str_, "Inf": np.inf,
    "NINF": -np.inf, "NaN": np.nan, "product": np.prod, "alltrue": np.all, "round_": np.round,
    "asscalar": lambda array: array.item(),
}  # fmt: skip
"""What NumPy has dropped since these scripts were written."""


def _counterpart(name: str) -> str | None:
    """The netgraph module that answers for one of Caffe2's."""
    if found := _ELSEWHERE.get(name) or _ELSEWHERE.get(f"{name.rpartition('.')[0]}.*"):
        return found
    inner = name.removeprefix("caffe2.python.")
    if inner in _SAME_NAME:
        return f"netgraph.{inner}"
    try:
        return spec.name if (spec := importlib.util.find_spec(f"{__package__}.{inner}")) else None
    except ModuleNotFoundError:
        return None


def _advice(name: str) -> str | None:
    family = name.removeprefix("caffe2.python.").partition(".")[0]
    return next((text for names, text in _INSTEAD.items() if family in names.split()), None)


class _Missing(ModuleType):
    """Scripts import more than they use, so the error waits for the first use."""

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        raise ImportError(f"netgraph has no {self.__name__}. {_advice(self.__name__)}")


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "caffe2":
            return None
        if name.removeprefix("caffe2") in _PACKAGES:
            return ModuleSpec(name, self, is_package=True)
        if counterpart := _counterpart(name):
            return ModuleSpec(name, self, loader_state=counterpart)
        if _advice(name):
            return ModuleSpec(name, self, is_package=True)
        raise ModuleNotFoundError(
            f"netgraph has no {name}. docs/migrating.md lists what it has in Caffe2's place."
        )

    def exec_module(self, module: ModuleType) -> None:
        name, spec = module.__name__, module.__spec__
        if spec and spec.loader_state:
            sys.modules[name] = importlib.import_module(spec.loader_state)
        elif name.removeprefix("caffe2") not in _PACKAGES:
            module.__class__ = _Missing


def install() -> None:
    """Make `import caffe2...` give netgraph's modules, for the rest of this process.

    As in Caffe2, an unknown argument then stops nothing, and a net's ops may use any path. NumPy
    gets back old names such as `np.float`.
    """
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    if "caffe2" in sys.modules:
        raise NetError("Another caffe2 package is already imported. Call install() before that.")
    sys.meta_path.insert(0, _Finder())
    for switch in ("ignore_unknown_arguments", "allow_outside_paths"):
        if f"NETGRAPH_{switch.upper()}" not in os.environ:
            setattr(settings, switch, True)
    for name, value in _NUMPY_NAMES.items():
        vars(np).setdefault(name, value)
