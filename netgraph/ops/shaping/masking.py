"""Keeping the rows that a mask selects. The result's shape depends on the data."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.context import Context
from netgraph.ir.emitter import check_size
from netgraph.ir.export import Exporter
from netgraph.ir.operator import HostOperator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import ANY_DTYPE, BOOL, INT64, TensorType, require
from netgraph.kernels.jit import kernel
from netgraph.ops.sample_tensors import bools, floats


@kernel
def _copy_rows(
    start: int, stop: int, source: Any, reads: Any, target: Any, writes: Any, width: int
) -> None:
    for row in range(start, stop):
        read, write = reads[row] * width, writes[row] * width
        for at in range(width):
            target[write + at] = source[read + at]


def _moved(source: np.ndarray, reads: np.ndarray, writes: np.ndarray, rows: int) -> np.ndarray:
    """`rows` rows of zeros, with the rows `reads` of `source` at `writes`."""
    tensor = TensorType((rows, *source.shape[1:]), source.dtype)
    check_size(tensor)
    target = np.zeros(tensor.shape, tensor.dtype)
    source_bytes, target_bytes = (each.reshape(-1).view(np.uint8) for each in (source, target))
    width = math.prod(source.shape[1:]) * source.itemsize
    _copy_rows(len(reads), source_bytes, reads, target_bytes, writes, width)
    return target


def _selected(x: Any, mask: Any) -> np.ndarray:
    numeric = all(isinstance(each, np.ndarray) and each.dtype in ANY_DTYPE for each in (x, mask))
    require(numeric and x.ndim >= 1, "the data must be a dense tensor with at least one axis")
    require(mask.dtype == BOOL and mask.ndim == 1, "the mask must be a vector of bools")
    return np.flatnonzero(mask).astype(INT64)


@register("BooleanMask")
class BooleanMask(HostOperator):
    """Y = X[mask], and `indices` are the positions of those rows"""

    signature = "X, mask -> Y, indices?"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        x, mask = inputs
        rows = _selected(x, mask)
        require(len(mask) == len(x), "the mask must have one value for each row of X")
        return [_moved(x, rows, np.arange(len(rows)), len(rows)), rows]

    def reference(self, x: Any, mask: Any) -> Any:
        return x[mask], np.flatnonzero(mask)

    def gradient(self, back: Backward) -> None:
        back.add("BooleanMaskGradient", [back.x[1], back.dy()], [back.dx()])

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        rows = onnx.node("Squeeze", onnx.node("NonZero", inputs[1]), onnx.constant([0], INT64))
        return [onnx.node("Compress", *inputs, axis=0), rows]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 4, 3)
        yield Sample(x, np.array([True, False, True, True]), outputs=2)
        yield Sample(x, np.zeros(4, bool))
        yield Sample(x, bools(rng, 5), error="each row")
        yield Sample(x, floats(rng, 4), error="vector of bools")


@register("BooleanMaskGradient")
class BooleanMaskGradient(HostOperator):
    """dX = zeros, with dX[mask] = dY"""

    signature = "mask, dY -> dX"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        mask, dy = inputs
        rows = _selected(dy, mask)
        require(len(dy) == len(rows), "dY must have one row for each true value of the mask")
        return [_moved(dy, np.arange(len(rows)), rows, len(mask))]

    def reference(self, mask: Any, dy: Any) -> Any:
        dx = np.zeros(mask.shape + dy.shape[1:], dy.dtype)
        dx[mask] = dy
        return dx

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        mask = np.array([True, False, True])
        yield Sample(mask, floats(rng, 2, 3))
        yield Sample(mask[:0], floats(rng, 0))
        yield Sample(mask, floats(rng, 3), error="one row for each")
