"""Running sums and products along an axis."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import NUMBERS, TensorType, normalize_axis, require, require_dtype
from netgraph.ops.along_axis import AlongAxis
from netgraph.ops.exporting import ExportedAsIs
from netgraph.ops.small_inputs import optional_integers


def _scan(
    lane: int, x: Any, y: Any, length: int, inner: int, reverse: int, skip: int, multiply: int
) -> None:
    step = -inner if reverse else inner
    at = (lane // inner * length + reverse * (length - 1)) * inner + lane % inner
    y[at] = x[at]
    if skip:
        y[at] = multiply
    for _ in range(1, length):
        term = x[at if skip else at + step]
        y[at + step] = y[at] * term if multiply else y[at] + term
        at += step


class _Scan(AlongAxis):
    exclusive: bool
    reverse: bool
    multiply: bool

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        x, y = self.three_axes(inputs[0], outputs[0])
        outer, length, inner = x.shape
        options = int(self.reverse), int(self.exclusive), int(self.multiply)
        emit.for_each(_scan, outer * inner, x, y, length, inner, *options, cost=2 * length)


class _Running(ExportedAsIs):
    signature = "X, axis -> Y"
    exclusive: bool = False
    reverse: bool = False
    ufunc: ClassVar[Any]

    def _axis(self, inputs: Sequence[TensorType]) -> int:
        require(inputs[1].size == 1, "axis must be one number")
        return normalize_axis(optional_integers("axis", inputs[1])[0], inputs[0].ndim)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        require_dtype("X", inputs[0], NUMBERS)
        self._axis(inputs)
        return [inputs[0].like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        axis, multiply = self._axis(inputs), self.ufunc is np.multiply
        scan = _Scan(axis=axis, exclusive=self.exclusive, reverse=self.reverse, multiply=multiply)
        return graph.add(scan, inputs[0])

    def reference(self, x: np.ndarray, axis: np.ndarray) -> Any:
        rows = np.moveaxis(x, axis.item(), 0)[:: -1 if self.reverse else 1]
        if self.exclusive:
            rows = np.concatenate([np.full_like(rows[:1], self.ufunc.identity), rows[:-1]])
        running = self.ufunc.accumulate(rows, 0, x.dtype)
        return np.moveaxis(running[:: -1 if self.reverse else 1], 0, axis.item())

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.random((2, 4, 3), np.float32)
        yield Sample(x, np.array(-1))
        yield Sample(x, np.array(1), exclusive=True, reverse=True)
        yield Sample(x[:0], np.array(0))
        yield Sample(x, np.array(3), error="out of range")


@register("CumSum")
class CumSum(_Running):
    """Y[i] = X[0] + ... + X[i] along `axis`, without X[i] if `exclusive`, from the end if `reverse`"""

    ufunc = np.add

    def gradient(self, back: Backward) -> None:
        inputs = [back.dy(), back.x[1]]
        back.add("CumSum", inputs, [back.dx()], inherit=True, reverse=not self.reverse)


@register("CumProd")
class CumProd(_Running):
    """Y[i] = X[0] * ... * X[i] along `axis`, with CumSum's arguments"""

    ufunc = np.multiply
    to_onnx = Operator.to_onnx  # ONNX has it only after the opset that exports are written in
