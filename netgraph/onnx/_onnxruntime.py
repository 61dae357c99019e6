"""ONNX Runtime as a second opinion."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from netgraph.errors import InputError, RunError, import_extra
from netgraph.onnx._files import fits_one_file, save_model
from netgraph.onnx._reading import Source, read_model
from netgraph.onnx._source_net import SourceNet
from netgraph.onnx._tensors import declaration_of

_FATAL_ONLY = 4
_MOST_PIXELS_OFF_BY_ONE = 0.01


class Comparison(NamedTuple):
    """One output, in ONNX Runtime and in netgraph."""

    blob: str
    shape: tuple[int, ...]
    error: float
    """The largest difference, over the largest magnitude. Infinite if shapes or NaNs differ."""
    agrees: bool


@contextlib.contextmanager
def _loadable(model: onnx.ModelProto) -> Iterator[bytes | str]:
    if fits_one_file(model):
        yield model.SerializeToString()
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        save_model(model, path := os.path.join(folder, "model.onnx"))
        yield path


def _run(model: onnx.ModelProto, inputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
    runtime = import_extra("onnxruntime", "onnxruntime", "Comparing with ONNX Runtime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    taken = {each.name for each in model.graph.input}
    feeds = {name: np.asarray(x, order="C") for name, x in inputs.items() if name in taken}
    with _loadable(model) as data:
        try:
            session = runtime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
            values = session.run(None, feeds)
        except Exception as error:  # its errors have no common base
            raise RunError(
                f"ONNX Runtime cannot run the model: {str(error).strip():.600}"
            ) from None
    return {each.name: value for each, value in zip(session.get_outputs(), values, strict=True)}


def onnxruntime_blobs(source: Source, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    model = onnx.ModelProto()
    model.CopyFrom(read_model(source))
    made = [name for node in model.graph.node for name in node.output if name]
    listed = {each.name for each in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in made if n not in listed)
    values = _run(model, inputs)
    return {name: values[name] for name in made if isinstance(values[name], np.ndarray)}


def verify(source: Source, job: SourceNet, tolerance: float) -> list[Comparison]:
    model = read_model(source)
    if len(model.graph.output) != len(job.outputs):
        raise InputError(
            f"The model has {len(model.graph.output)} outputs, and the net {len(job.outputs)}. "
            "Give the `outputs` that it was exported with."
        )
    comparisons = list(
        _compare(model, job, job.inputs, job.run(job.inputs, job.outputs), tolerance)
    )
    if larger := _with_larger_batch(model, job):
        try:
            expected = job.run(larger, job.outputs)
        except InputError:  # the net itself takes one batch size only
            return comparisons
        comparisons += _compare(model, job, larger, expected, tolerance)
    return comparisons


def _with_larger_batch(model: onnx.ModelProto, job: SourceNet) -> dict[str, np.ndarray]:
    """The inputs with their first example repeated at the end, if the model has a free batch."""
    declared = {each.name: declaration_of(each.type) for each in model.graph.input}
    grown = {
        name: np.concatenate([job.inputs[name], job.inputs[name][:1]])
        for name, each in declared.items()
        if name in job.inputs and each and each.shape and isinstance(each.shape[0], str)
    }
    return job.inputs | grown if grown else {}


def _compare(
    model: onnx.ModelProto,
    job: SourceNet,
    inputs: Mapping[str, np.ndarray],
    expected: list[np.ndarray],
    tolerance: float,
) -> Iterator[Comparison]:
    theirs = _run(model, inputs).values()
    for blob, ours, other in zip(job.outputs, expected, theirs, strict=True):
        error = _relative_error(ours, other)
        allowed = tolerance if ours.dtype.kind == "f" else 0
        agrees = error <= allowed or (error < np.inf and _same_pixels(ours, other))
        yield Comparison(blob, ours.shape, error, agrees)


def _same_pixels(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Floats that agree may still fall on either side of a whole number when they become an image."""
    if ours.dtype != np.uint8:
        return False
    difference = abs(ours.astype(int) - theirs)
    return bool(difference.max() <= 1 and difference.mean() <= _MOST_PIXELS_OFF_BY_ONE)


def _relative_error(ours: np.ndarray, theirs: np.ndarray) -> float:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return np.inf
    a, b = ours.astype(np.float64), theirs.astype(np.float64)
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return np.inf
    scale = abs(a[finite]).max(initial=0) or 1.0
    return float(abs(a[finite] - b[finite]).max(initial=0) / scale)
