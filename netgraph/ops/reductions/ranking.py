"""The positions of the largest or smallest values. Ties go to the lower index, and NaN wins."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter, Reduction
from netgraph.ir.export import Exporter
from netgraph.ir.expr import where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    FLOATS,
    INDICES,
    INT64,
    NUMBERS,
    Shape,
    TensorType,
    common_dtype,
    normalize_axis,
    require,
    require_dtype,
    require_shape,
)
from netgraph.kernels.jit import inline
from netgraph.ops.exporting import ExportedAsIs
from netgraph.ops.extents import folded_shape, with_extent
from netgraph.ops.range_check import in_range
from netgraph.ops.sample_tensors import floats, integers
from netgraph.ops.small_inputs import int64, one_integer, one_number
from netgraph.primitives import elementwise, iota, reduce, reshape


class _ArgExtreme(Operator):
    axis: int = -1
    keepdims: bool = True
    kind: ClassVar[Reduction]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        common_dtype(inputs, NUMBERS)
        axis = normalize_axis(self.axis, x.ndim)
        require(x.shape[axis], f"axis {axis} is empty")
        return [TensorType(folded_shape(x.shape, [axis], self.keepdims), INT64)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (x,) = inputs
        axis = normalize_axis(self.axis, x.ndim)

        def position_if_best(value: Any, best: Any, position: Any) -> Any:
            return where((value == best) | (value != value), position, x.shape[axis])

        best = reduce(graph, self.kind, [axis], x)
        positions = iota(graph, x.shape[axis], x.ndim - 1 - axis)
        first = reduce(graph, "min", [axis], x, best, positions, of=position_if_best)
        return [reshape(graph, first, self.infer(inputs)[0].shape)]

    def reference(self, x: Any) -> Any:
        return getattr(x, f"arg{self.kind}")(self.axis, keepdims=self.keepdims)

    def gradient(self, back: Backward) -> None:
        pass

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [
            onnx.node(type(self).__name__, *inputs, axis=self.axis, keepdims=int(self.keepdims))
        ]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(integers(rng, 3, 37, dtype=np.float32))
        yield Sample(floats(rng, 3, 19), axis=0, keepdims=0)
        yield Sample(floats(rng, 0, 3))
        yield Sample(floats(rng, 3, 0), error="is empty")


@register("ArgMax")
class ArgMax(_ArgExtreme):
    """Y = the first position of the largest value along `axis`, as int64"""

    kind = "max"


@register("ArgMin")
class ArgMin(_ArgExtreme):
    """Y = the first position of the smallest value along `axis`, as int64"""

    kind = "min"


class _Lines(NamedTuple):
    """X is [outer, extent, inner], and the results are [outer, k, inner]."""

    extent: int
    k: int
    inner: int


def _lines(shape: Shape, axis: int, k: int) -> tuple[int, _Lines]:
    inner = math.prod(shape[axis + 1 :])
    return math.prod(shape[:axis]) * inner, _Lines(shape[axis], k, inner)


@inline
def _starts(line: int, lines: _Lines) -> tuple[int, int]:
    """Where a line begins in X and in the results."""
    outer = line // lines.inner
    within = line - outer * lines.inner
    return outer * lines.extent * lines.inner + within, outer * lines.k * lines.inner + within


@inline
def _ranks_below(x: Any, first: int, second: int) -> bool:
    a, b = x[first], x[second]
    if a != a or b != b:
        return b != b and (a == a or first > second)
    return a < b or (a == b and first > second)


@inline
def _sink(x: Any, heap: Any, root: int, stride: int, size: int, at: int, entry: int) -> None:
    """Put `entry`, a position in `x`, at or under `at` in a heap whose root ranks lowest."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        slot = root + child * stride
        if child + 1 < size and _ranks_below(x, heap[slot + stride], heap[slot]):
            child, slot = child + 1, slot + stride
        if not _ranks_below(x, heap[slot], entry):
            break
        heap[root + at * stride] = heap[slot]
        at = child
    heap[root + at * stride] = entry


def _top_k(line: int, x: Any, values: Any, indices: Any, flat: Any, lines: _Lines) -> None:
    (source, root), stride = _starts(line, lines), lines.inner
    size = lines.k if lines.k < lines.extent else lines.extent
    for at in range(size - 1, -1, -1):
        _sink(x, flat, root, stride, size, at, source + at * stride)
    for at in range(size, lines.extent):
        if _ranks_below(x, flat[root], source + at * stride):
            _sink(x, flat, root, stride, size, 0, source + at * stride)
    for at in range(lines.k - 1, -1, -1):
        slot = root + at * stride
        if at < size:
            lowest = flat[root]
            _sink(x, flat, root, stride, at, 0, flat[slot])
            values[slot], indices[slot], flat[slot] = x[lowest], (lowest - source) // stride, lowest
        else:
            values[slot], indices[slot], flat[slot] = 0, -1, -1


@register("TopK")
class TopK(Operator):
    """The `k` largest values along `axis` in falling order, their positions on it, and in all X

    Ties go to the lower position. Past the axis's extent, values are 0 and positions are -1.
    """

    k: int | None = None
    axis: int = -1
    signature = "X, k? -> values, indices, flat_indices?"

    def _k(self, given: Sequence[Any]) -> int:
        k = one_integer("k", given[0]) if given else self.k
        require(k is not None and k >= 0, "it needs a k of 0 or more, as an argument or an input")
        return k or 0

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x = inputs[0]
        common_dtype([x], NUMBERS)
        axis = normalize_axis(self.axis, x.ndim)
        values = x.like(with_extent(x.shape, axis, self._k(inputs[1:])))
        return [values, values.like(dtype=INT64), TensorType([values.size], INT64)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if not self.op_type:  # the copy made below, which has k as an argument and every output
            return None
        return graph.add(TopK(k=self._k(inputs[1:]), axis=self.axis), inputs[0])

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x,) = inputs
        count, lines = _lines(x.shape, self.axis % x.ndim, self._k(()))
        emit.for_each(_top_k, count, x, *outputs, lines, cost=2 * lines.extent + 40 * lines.k)

    def reference(self, x: Any, *given: Any) -> Any:
        k, extent = self._k(given), x.shape[self.axis]
        backwards = np.argsort(np.flip(x, self.axis), self.axis, kind="stable")
        order = (extent - 1 - np.flip(backwards, self.axis)).take(range(min(k, extent)), self.axis)
        flat = np.take_along_axis(np.arange(x.size).reshape(x.shape), order, self.axis)
        padding = [(0, 0)] * x.ndim
        padding[self.axis] = (0, max(k - extent, 0))
        found = ((x.ravel()[flat], 0), (order, -1), (flat, -1))
        values, order, flat = (np.pad(each, padding, constant_values=pad) for each, pad in found)
        return values, order, flat.ravel()

    def gradient(self, back: Backward) -> None:
        back.add("TopKGradient", [back.dy(), back.y[1], back.x[0]], [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        known = [onnx.value_of(each) for each in inputs[1:]]
        extent = onnx.type_of(inputs[0]).shape[self.axis]
        if all(each is not None for each in known) and self._k(known) > extent:
            raise NetError("it has no ONNX mapping with a k past the axis's extent")
        k = (
            onnx.node("Cast", inputs[1], to=INT64)
            if inputs[1:]
            else onnx.constant(self._k(()), INT64)
        )
        k = onnx.node("Reshape", k, onnx.constant([1], INT64))
        return onnx.nodes("TopK", inputs[0], k, outputs=2, axis=self.axis)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 3, 19), k=5)
        yield Sample(integers(rng, 2, 30, 3, dtype=np.float32), k=9, axis=1, differentiable=())
        yield Sample(floats(rng, 2, 3), np.array([4]), outputs=3)
        yield Sample(floats(rng, 0, 3), k=2)
        yield Sample(floats(rng, 3), error="needs a k")


def _put_back(line: int, dy: Any, indices: Any, dx: Any, lines: _Lines) -> None:
    target, source = _starts(line, lines)
    for at in range(lines.k):
        index = indices[source + at * lines.inner]
        if index >= 0:
            dx[target + index * lines.inner] += dy[source + at * lines.inner]


class _PutBack(Operator):
    """`TopKGradient`, on indices that are known to be in range."""

    axis: int
    shape: Shape

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like(self.shape)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        count, lines = _lines(self.shape, self.axis, inputs[0].shape[self.axis])
        emit.fill(outputs[0], 0)
        emit.for_each(_put_back, count, *inputs, *outputs, lines, cost=5 + 2 * lines.k)


@register("TopKGradient")
class TopKGradient(Operator):
    """dX = zeros in the shape of X, with each of dvalues added at its index"""

    axis: int = -1
    signature = "dvalues, indices, X -> dX"
    ignored_args = ["k", "largest"]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dy, indices, x = inputs
        axis = normalize_axis(self.axis, x.ndim)
        require_dtype("the indices", indices, INDICES)
        require(dy.ndim == x.ndim, "dvalues and X must have the same rank")
        require_shape("dvalues", dy, with_extent(x.shape, axis, dy.shape[axis]))
        require_shape("the indices", indices, dy.shape)
        return [x.like(dtype=common_dtype([dy]))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        dy, indices, x = inputs
        checked = in_range(graph, "index", indices, -1, x.shape[self.axis])
        return graph.add(_PutBack(axis=self.axis % x.ndim, shape=x.shape), dy, checked)

    def reference(self, dy: Any, indices: Any, x: Any) -> Any:
        dx, places = np.zeros(x.shape, dy.dtype), np.indices(dy.shape)
        places[self.axis] = indices
        np.add.at(dx, tuple(places[:, indices >= 0]), dy[indices >= 0])
        return dx

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        dy, x = floats(rng, 2, 2), floats(rng, 2, 3)
        yield Sample(dy, np.array([[2, 0], [1, -1]]), x)
        yield Sample(dy[:0], np.zeros((0, 2), INT64), x[:0])
        yield Sample(dy, np.array([[2, 0], [1, 3]]), x, error="index 3 is out of range")


@register("OnnxTopK")
class OnnxTopK(ExportedAsIs):
    """TopK, or without `largest` the `k` smallest values, for a `k` within the axis's extent"""

    signature = "X, k -> values, indices"
    axis: int = -1
    largest: bool = True

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, k = inputs[0], one_number("k", inputs[1])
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
        x, k = inputs[0], one_number("k", inputs[1])
        if not k:
            return [graph.constant(np.empty(e.shape, e.dtype)) for e in self.infer(inputs)]
        top = TopK(k=k, axis=self.axis % x.ndim, output_count=2)
        values, indices = graph.add(top, elementwise(graph, self._reversed, x))[:2]
        return [elementwise(graph, self._reversed, values), indices]

    def gradient(self, back: Backward) -> None:
        TopK(axis=self.axis).gradient(back)

    def reference(self, x: np.ndarray, k: np.ndarray) -> Any:
        keys = x if not self.largest else -x if x.dtype in FLOATS else ~x
        order = np.lexsort((keys, x == x), self.axis).take(range(k.item()), self.axis)  # NaN first
        return np.take_along_axis(x, order, self.axis), order

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.random((4, 5), np.float32)
        yield Sample(x, int64(2), axis=0, largest=False)
        yield Sample(x[:0], int64(2))
        yield Sample(x, int64(6), error="between 0 and 5")
