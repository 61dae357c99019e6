"""The op that stands in for an ONNX node that netgraph lacks."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph._settings import settings
from netgraph.errors import InputError, NetError, import_extra
from netgraph.ir.context import Context
from netgraph.ir.encoding import Encoded
from netgraph.ir.operator import HostOperator
from netgraph.ir.registry import register
from netgraph.ir.types import require
from netgraph.ops.containers import NO_VALUE, TensorSequence

_FATAL_ONLY = 4


@register("OnnxRuntime")
class OnnxRuntime(HostOperator):
    """Runs a serialized ONNX `model` in ONNX Runtime, on its CPU provider

    `text_inputs` and `text_outputs` are the positions that hold strings, which globs pass over.
    """

    model: bytes
    text_inputs: tuple[int, ...] = ()
    text_outputs: tuple[int, ...] = ()
    signature = "inputs* -> outputs+"

    @functools.cached_property
    def session(self) -> Any:
        runtime = import_extra("onnxruntime", "onnxruntime", "Falling back to ONNX Runtime")
        options = runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, settings.threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            return runtime.InferenceSession(self.model, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no common base
            raise NetError(f"ONNX Runtime cannot run it: {_reason(error)}") from None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "session"}

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        session = self.session
        names = [each.name for each in session.get_inputs()]
        counts = len(names), len(session.get_outputs())
        require(counts == (len(inputs), self.output_count), "its blobs are not those of its model")
        try:
            results = session.run(None, dict(zip(names, map(_theirs, inputs), strict=True)))
        except Exception as error:
            raise InputError(f"in ONNX Runtime: {_reason(error)}") from None
        return list(map(_ours, results))


def _reason(error: Exception) -> str:
    return f"{str(error).strip().rpartition('Status Message: ')[2]:.400}"


def _theirs(value: Any) -> Any:
    if isinstance(value, Encoded):
        decoded = value.encoding.decode(value.data)
        return list(decoded) if isinstance(decoded, list) else decoded
    array = np.array(value, object) if isinstance(value, bytes) else value
    if array.dtype != object:
        return array
    texts = [each.decode(errors="replace") for each in array.flat]
    return np.array(texts, object).reshape(array.shape)


def _ours(value: Any) -> Any:
    return (
        NO_VALUE if value is None else TensorSequence(value) if isinstance(value, list) else value
    )
