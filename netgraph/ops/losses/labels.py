"""Integer class labels: their validation, and looking up each row's labelled score."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator
from netgraph.ir.types import INDICES, INT64, TensorType, require, require_dtype
from netgraph.ops.range_check import Checked
from netgraph.primitives import reshape

SMALLEST_PROBABILITY = 1e-20
"""Probabilities are raised to this before their logarithm is taken."""


def check_labels(labels: TensorType, rows: int) -> None:
    require_dtype("the labels", labels, INDICES)
    require(
        labels.size == rows, f"there must be {rows} labels, one for each row, not {labels.size}"
    )


def _pick(row: int, scores: Any, labels: Any, picked: Any, classes: int) -> None:
    picked[row] = scores[row * classes + labels[row]]


class LabelledScore(Operator):
    """`scores[row, labels[row]]`, as a column. The labels must be checked already."""

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like((inputs[0].shape[0], 1))]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        rows, classes = inputs[0].shape
        emit.for_each(_pick, rows, *inputs, *outputs, classes, cost=2)


def checked_labels(graph: Graph, scores: Value, labels: Value) -> Value:
    """The labels as a column. One that is no column of `scores` stops the run."""
    rows, classes = scores.shape

    def complaint(given: np.ndarray) -> str:
        row = np.flatnonzero((given < 0) | (given >= classes))[0]
        return f"label {given.flat[row]} in row {row} is out of range for {classes} classes"

    check = Checked(condition=lambda label: (label >= 0) & (label < classes), complaint=complaint)
    return graph.apply(check, reshape(graph, labels, (rows, 1)))


def labelled_scores(graph: Graph, scores: Value, labels: Value) -> Value:
    return graph.apply(LabelledScore(), scores, checked_labels(graph, scores, labels))


def columns_and_labels(graph: Graph, scores: Value, labels: Value) -> tuple[Value, Value]:
    """Two tensors that broadcast to the (rows, classes) scores, and are equal at each label."""
    columns = graph.constant(np.arange(scores.shape[1])[None], labels.dtype)
    return columns, checked_labels(graph, scores, labels)


def reference_one_hot(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return labels.reshape(-1, 1) == np.arange(scores.shape[1])


def onnx_pick(onnx: Exporter, scores: str, labels: str) -> str:
    """The vector of each row's labelled score."""
    column = onnx.node("Reshape", labels, onnx.constant([-1, 1], INT64))
    picked = onnx.node("GatherElements", scores, column, axis=1)
    return onnx.node("Squeeze", picked, onnx.constant([1], INT64))


def sample_probabilities(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of 5 probabilities, and a label for each."""
    scores = 0.5 + rng.random((rows, 5), np.float32)
    return scores / scores.sum(1, keepdims=True), rng.integers(5, size=rows, dtype=np.int32)
