"""ONNX models to nets, and nets to ONNX models. The functions need the `onnx` extra."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from netgraph.errors import import_extra
from netgraph.ir.blob import patterns_of
from netgraph.ops.containers import TensorSequence

if TYPE_CHECKING:
    from onnx import ModelProto

    from netgraph.core import Net
    from netgraph.onnx._onnxruntime import Comparison

__all__ = [
    "TensorSequence",
    "export_model",
    "import_model",
    "onnxruntime_blobs",
    "save_model",
    "verify",
]

_Model: TypeAlias = "str | os.PathLike[str] | bytes | ModelProto"
_Arrays: TypeAlias = Mapping[Any, np.ndarray]


def _require_onnx() -> None:
    import_extra("onnx", "onnx", "Reading or writing ONNX")


def import_model(
    model: _Model,
    *,
    strict: bool = True,
    outputs: Iterable[Any] | None = None,
    fallback: str | None = None,
) -> "Net":
    """A net with the model's tensor and node names, and its weights in `net.initializers`.

    What netgraph does not support on the way to `outputs`, which replace the model's own, is
    listed in one `NetError`. Unsupported nodes elsewhere are left out, with all that follows from
    them. Without `strict` the list is a warning, and they become ops of type `onnx::Name`, which
    cannot run. With `fallback="onnxruntime"` they run there.
    """
    _require_onnx()
    from netgraph.onnx import _importer

    names = None if outputs is None else patterns_of(outputs)
    return _importer.import_model(model, strict, names, fallback)


def export_model(
    net: Any,
    inputs: _Arrays | None = None,
    weights: _Arrays | None = None,
    *,
    outputs: Iterable[Any] | None = None,
    opset: int | None = None,
) -> "ModelProto":
    """The ops that lead to `outputs` (by default the net's), with a free batch dimension.

    `inputs` holds a sample of each real input; an imported net needs none. `weights` holds the
    other blobs that the net reads, beyond `net.initializers`. A name in both is an input.

    An imported net keeps the nodes that no modifier touched, and its own opset if that can say the
    rest. Otherwise the default opset is 21.
    """
    _require_onnx()
    from netgraph.onnx import _exporter, _source_net

    return _exporter.export_model(_source_net.SourceNet(net, inputs, weights, outputs), opset)


def save_model(model: "ModelProto", path: str | os.PathLike[str]) -> None:
    """If that fails, an earlier file stays whole. Over 2 GiB, the weights go to `<path>.data`."""
    _require_onnx()
    from netgraph.onnx import _files

    _files.save_model(model, path)


def verify(
    model: _Model,
    net: Any,
    inputs: _Arrays | None = None,
    weights: _Arrays | None = None,
    *,
    outputs: Iterable[Any] | None = None,
    tolerance: float = 1e-4,
) -> list["Comparison"]:
    """Run an exported model in ONNX Runtime and its net in netgraph, and compare each output.

    Takes what `export_model` was given. Both run on `inputs`, then on a batch that is one larger.
    Each result has `blob`, `shape`, `agrees`, and `error` relative to the output's largest value.
    """
    _require_onnx()
    from netgraph.onnx import _onnxruntime, _source_net

    return _onnxruntime.verify(
        model, _source_net.SourceNet(net, inputs, weights, outputs), tolerance
    )


def onnxruntime_blobs(model: _Model, inputs: _Arrays) -> dict[str, np.ndarray]:
    """Every tensor that the main graph's nodes make, in their order, as ONNX Runtime computes it."""
    _require_onnx()
    from netgraph.onnx import _onnxruntime

    return _onnxruntime.onnxruntime_blobs(model, inputs)
