"""Ops that fold, scan or rank along axes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter, Reduction
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, exp, is_finite, log, sqrt, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    BOOL,
    FLOAT64,
    FLOATS,
    INT64,
    NUMBERS,
    UINT8,
    Shape,
    TensorType,
    normalize_axis,
    require,
    require_dtype,
)
from netgraph.ops.along_axis import AlongAxis
from netgraph.ops.extents import folded_shape, with_extent
from netgraph.ops.onnx.base import OnnxOperator, int64, ints, ordered_axes, scalar
from netgraph.ops.reductions.ranking import TopK
from netgraph.primitives import elementwise, reduce, reshape

_FOLDS: dict[str, Reduction] = {"Max": "max", "Min": "min", "Prod": "prod"}
_TERMS: dict[str, Any] = {"L1": abs, "L2": lambda x: x * x, "SumSquare": lambda x: x * x}
_NEED_FLOATS = ("L2", "LogSum", "LogSumExp", "Mean")


def _converted(graph: Graph, x: Value, dtype: np.dtype) -> Value:
    return elementwise(graph, lambda v: cast(v, dtype), x)


@register("OnnxReduce")
class OnnxReduce(OnnxOperator):
    """ONNX's Reduce`kind` of X over `axes`

    No axes mean all of them, or none with `noop_with_empty_axes`.
    """

    signature = "X, axes -> Y"
    kind: Literal[
        "Sum", "Prod", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"
    ]
    keepdims: bool = True
    noop_with_empty_axes: bool = False

    def _axes(self, given: list[int], rank: int) -> Shape:
        return tuple(ordered_axes(given or range(0 if self.noop_with_empty_axes else rank), rank))

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, axes = inputs[0], self._axes(ints("axes", inputs[1]), inputs[0].ndim)
        require_dtype("X", x, (*NUMBERS, BOOL) if self.kind in ("Max", "Min") else NUMBERS)
        return [x.like(folded_shape(x.shape, axes, self.keepdims))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, axes = inputs[0], self._axes(ints("axes", inputs[1]), inputs[0].ndim)
        if x.dtype == BOOL:
            x = _converted(graph, x, UINT8)
        elif x.dtype not in FLOATS and self.kind in _NEED_FLOATS:
            x = _converted(graph, x, FLOAT64)
        y = _converted(graph, self._folded(graph, x, axes), inputs[0].dtype)
        return [reshape(graph, y, self.infer(inputs)[0].shape)]

    def _folded(self, graph: Graph, x: Value, axes: Shape) -> Value:
        if self.kind == "LogSumExp":
            peak = reduce(graph, "max", axes, x)
            shift = elementwise(graph, lambda peak: where(is_finite(peak), peak, 0), peak)
            total = reduce(graph, "sum", axes, x, shift, of=lambda x, shift: exp(x - shift))
            return elementwise(graph, lambda total, shift: log(total) + shift, total, shift)
        term = _TERMS.get(self.kind, lambda x: x)
        y = reduce(graph, _FOLDS.get(self.kind, "sum"), axes, x, of=term)
        count = math.prod(x.shape[axis] for axis in axes)
        finish = {"L2": sqrt, "LogSum": log, "Mean": lambda total: total / count}.get(self.kind)
        return elementwise(graph, finish, y) if finish else y

    def reference(self, x: np.ndarray, axes: np.ndarray) -> Any:
        over: Any = {"axis": self._axes(axes.tolist(), x.ndim), "keepdims": self.keepdims}
        low: float
        high: float
        if x.dtype.kind in "iu":
            low, high = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        else:
            low, high = (False, True) if x.dtype == BOOL else (-np.inf, np.inf)
        results = {
            "Sum": lambda: x.sum(**over),
            "Prod": lambda: x.prod(**over),
            "Mean": lambda: x.mean(**over),
            "Max": lambda: x.max(**over, initial=low),
            "Min": lambda: x.min(**over, initial=high),
            "L1": lambda: abs(x).sum(**over),
            "L2": lambda: np.sqrt((x * x).sum(**over)),
            "SumSquare": lambda: (x * x).sum(**over),
            "LogSum": lambda: np.log(x.sum(**over)),
            "LogSumExp": lambda: np.logaddexp.reduce(x, **over),
        }
        return np.asarray(results[self.kind]()).astype(x.dtype)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        options = {"keepdims": self.keepdims, "noop_with_empty_axes": self.noop_with_empty_axes}
        return [onnx.node(f"Reduce{self.kind}", *inputs, **options)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.random((2, 3, 4), np.float32)
        yield Sample(x, int64(0, -1), kind="Prod", keepdims=False)
        yield Sample(200 * x, int64(1), kind="LogSumExp")
        yield Sample(x, int64(), kind="L2")
        yield Sample(x[:0], int64(0), kind="Sum")
        yield Sample(x, int64(3), kind="Sum", error="out of range")


def _scan(lane: int, x: Any, y: Any, length: int, inner: int, reverse: int, skip: int) -> None:
    step = -inner if reverse else inner
    at = (lane // inner * length + reverse * (length - 1)) * inner + lane % inner
    y[at] = x[at]
    if skip:
        y[at] = 0
    for _ in range(1, length):
        y[at + step] = y[at] + x[at if skip else at + step]
        at += step


class _Scan(AlongAxis):
    exclusive: bool
    reverse: bool

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        x, y = self.three_axes(inputs[0], outputs[0])
        outer, length, inner = x.shape
        options = int(self.reverse), int(self.exclusive)
        emit.for_each(_scan, outer * inner, x, y, length, inner, *options, cost=2 * length)


@register("CumSum")
class CumSum(OnnxOperator):
    """Y[i] = X[0] + ... + X[i] along `axis`, without X[i] if `exclusive`, from the end if `reverse`"""

    signature = "X, axis -> Y"
    exclusive: bool = False
    reverse: bool = False

    def _axis(self, inputs: Sequence[TensorType]) -> int:
        require(inputs[1].size == 1, "axis must be one number")
        return normalize_axis(ints("axis", inputs[1])[0], inputs[0].ndim)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        require_dtype("X", inputs[0], NUMBERS)
        self._axis(inputs)
        return [inputs[0].like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        scan = _Scan(axis=self._axis(inputs), exclusive=self.exclusive, reverse=self.reverse)
        return graph.add(scan, inputs[0])

    def reference(self, x: np.ndarray, axis: np.ndarray) -> Any:
        rows = np.moveaxis(x, axis.item(), 0)[:: -1 if self.reverse else 1]
        if self.exclusive:
            rows = np.concatenate([np.zeros_like(rows[:1]), rows[:-1]])
        return np.moveaxis(rows.cumsum(0, x.dtype)[:: -1 if self.reverse else 1], 0, axis.item())

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.random((2, 4, 3), np.float32)
        yield Sample(x, np.array(-1))
        yield Sample(x, np.array(1), exclusive=True, reverse=True)
        yield Sample(x[:0], np.array(0))
        yield Sample(x, np.array(3), error="out of range")


@register("OnnxTopK")
class OnnxTopK(OnnxOperator):
    """The `k` largest (or smallest) values along `axis`, in order, and their positions

    Of equal values, the first comes first.
    """

    signature = "X, k -> values, indices"
    axis: int = -1
    largest: bool = True

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, k = inputs[0], scalar("k", inputs[1])
        require_dtype("X", x, NUMBERS)
        require_dtype("k", inputs[1], [INT64])
        axis = normalize_axis(self.axis, x.ndim)
        require(0 <= k <= x.shape[axis], f"k must be between 0 and {x.shape[axis]}, not {k}")
        shape = with_extent(x.shape, axis, k)
        return [x.like(shape), x.like(shape, INT64)]

    def _reversed(self, x: Any) -> Any:
        """Turns the order round, and is its own inverse."""
        if self.largest:
            return x
        return -x if x.dtype in FLOATS else ~x

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, k = inputs[0], scalar("k", inputs[1])
        if not k:
            return [graph.constant(np.empty(e.shape, e.dtype)) for e in self.infer(inputs)]
        top = TopK(k=k, axis=self.axis % x.ndim, output_count=2)
        values, indices = graph.add(top, elementwise(graph, self._reversed, x))[:2]
        return [elementwise(graph, self._reversed, values), indices]

    def reference(self, x: np.ndarray, k: np.ndarray) -> Any:
        descending = -self._reversed(x) if x.dtype in FLOATS else ~self._reversed(x)
        order = descending.argsort(self.axis, kind="stable").take(range(k.item()), self.axis)
        return np.take_along_axis(x, order, self.axis), order

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.random((4, 5), np.float32)
        yield Sample(x, int64(2), axis=0, largest=False)
        yield Sample(x[:0], int64(2))
        yield Sample(x, int64(6), error="between 0 and 5")
