"""Writing into a copy of a tensor, at given positions."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from netgraph.errors import GradientError, NetError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, maximum, minimum
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import argument_fields, register
from netgraph.ir.types import (
    ANY_DTYPE,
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
from netgraph.ops.elementwise.base import as_dtype
from netgraph.ops.exporting import ExportedAsIs
from netgraph.ops.extents import with_extent
from netgraph.ops.range_check import in_range
from netgraph.ops.sample_tensors import floats, integers
from netgraph.ops.segments.row_updates import update_rows
from netgraph.ops.shaping.gathering import add_back
from netgraph.ops.shaping.indexing import GatherElements, GatherND
from netgraph.ops.small_inputs import int64
from netgraph.primitives import broadcast, elementwise, iota, reshape

_Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_COMBINATIONS: dict[str, Any] = {
    "none": lambda old, new: new,
    "add": operator.add,
    "mul": operator.mul,
    "max": maximum,
    "min": minimum,
}


class _UpdateRows(Operator):
    """table[rows[k]] is combined with updates[k], in order. The rows are known to be in range."""

    reduction: _Reduction
    updates = {0: 0}

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        table, rows, _ = inputs
        if self.reduction != "mean":
            return None

        def mean(total: Any, count: Any) -> Any:
            if total.dtype in FLOATS:
                return total / (count + 1)
            return total / (count + 1) - cast(total % (count + 1) < 0, total.dtype)

        # Narrow integers would overflow in the sum.
        wide = table.dtype if table.dtype in FLOATS or table.dtype.itemsize == 8 else INT64
        table, updates = (as_dtype(graph, each, wide) for each in inputs[::2])
        totals = graph.apply(_UpdateRows(reduction="add"), table, rows, updates)
        ones = broadcast(graph, graph.constant(1, wide), (rows.size, 1))
        counts = add_back(graph, ones, rows, 0, table.shape[0])
        return [as_dtype(graph, elementwise(graph, mean, totals, counts), inputs[0].dtype)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        update_rows(emit, _COMBINATIONS[self.reduction], inputs[1], outputs, inputs[2:])


def scatter(
    graph: Graph, x: Value, depth: int, rows: Value, updates: Value, reduction: _Reduction = "none"
) -> Value:
    """`rows` are int64 positions, known to be in range, in the flattened first `depth` axes."""
    width = math.prod(x.shape[depth:])
    table = reshape(graph, x, (math.prod(x.shape[:depth]), width))
    operands = reshape(graph, rows, [rows.size]), reshape(graph, updates, (rows.size, width))
    return reshape(graph, graph.apply(_UpdateRows(reduction=reduction), table, *operands), x.shape)


def _positions(graph: Graph, shape: Shape) -> Value:
    return reshape(graph, iota(graph, math.prod(shape)), shape)


class _Scatter(ExportedAsIs):
    """Which positions it writes is found by running the matching gather on the positions."""

    reduction: _Reduction = "none"
    signature = "X, indices, updates -> Y"
    gather_type: ClassVar[str]

    def _check_dtypes(self, x: TensorType, indices: TensorType, updates: TensorType) -> None:
        require_dtype("indices", indices, INDICES)
        common_dtype([x, updates], ANY_DTYPE if self.reduction == "none" else NUMBERS)

    def _combined(self, x: np.ndarray, key: Any, updates: np.ndarray) -> np.ndarray:
        """The reference. `key` has an array of indices for each leading axis."""
        y, counts = x.copy(), np.ones(x.shape, int)
        if self.reduction == "none":
            y[key] = updates
            return y
        if self.reduction != "mean":
            ufuncs = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
            ufuncs[self.reduction].at(y, key, updates)
            return y
        totals = y.astype(float if x.dtype.kind == "f" else object)
        np.add.at(totals, key, updates.astype(totals.dtype))
        np.add.at(counts, key, 1)
        return (totals / counts if x.dtype.kind == "f" else totals // counts).astype(x.dtype)

    def gradient(self, back: Backward) -> None:
        if self.reduction not in ("none", "add"):
            raise GradientError(f"it has no gradient with the reduction {self.reduction}")
        args = {name: getattr(self, name) for name in argument_fields(type(self))}
        del args["reduction"]
        back.add(self.gather_type, [back.dy(), back.x[1]], [back.dx(2)], **args)
        if self.reduction == "add":
            return back.set_dx(0, back.dy())
        zeros = back.add("ConstantFill", [back.x[2]], [back.temporary("zeros")], like_input=True)
        back.add(self.op_type, [back.dy(), back.x[1], zeros], [back.dx(0)], **args)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if self.reduction == "mean":
            raise NetError("it has no ONNX mapping with the reduction mean")
        return super().to_onnx(onnx, [inputs[0], onnx.node("Cast", inputs[1], to=INT64), inputs[2]])


@register("ScatterND")
class ScatterND(_Scatter):
    """Y = X, then Y[tuple(indices[p])] = updates[p] for each position p of indices' leading axes

    With a `reduction`, each update is combined with what is there.
    """

    gather_type = "GatherND"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, indices, updates = inputs
        self._check_dtypes(*inputs)
        require(indices.ndim and indices.shape[-1] <= x.ndim, "indices must name axes that X has")
        require_shape("updates", updates, indices.shape[:-1] + x.shape[indices.shape[-1] :])
        return [x.like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, indices, updates = inputs
        if depth := int(indices.shape[-1]):
            rows = graph.apply(GatherND(), _positions(graph, x.shape[:depth]), indices)
        else:
            rows = broadcast(graph, graph.constant(0, INT64), indices.shape[:-1])
        return [scatter(graph, x, depth, rows, updates, self.reduction)]

    def reference(self, x: Any, indices: Any, updates: Any) -> Any:
        key = np.zeros(indices.shape[:-1], int), *np.moveaxis(indices, -1, 0)
        return self._combined(x[None], key, updates)[0]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, repeated = floats(rng, 3, 4, 2), np.array([[1], [1]])
        yield Sample(x, np.array([[0, -1], [2, 1]]), floats(rng, 2, 2))
        yield Sample(x, repeated, floats(rng, 2, 4, 2), reduction="add")
        yield Sample(integers(rng, 3, 4), repeated, integers(rng, 2, 4), reduction="mean")
        yield Sample(x, repeated[:0], x[:0])
        yield Sample(x, repeated + 2, x[:2], error="index 3 is out of range")
        yield Sample(x, repeated, x, error="updates must have shape")


@register("ScatterElements")
class ScatterElements(_Scatter):
    """Y = X, then Y[i, indices[i, j, k], k] = updates[i, j, k] for `axis` 1, and likewise

    With a `reduction`, each update is combined with what is there.
    """

    axis: int = 0
    gather_type = "GatherElements"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, indices, updates = inputs
        self._check_dtypes(*inputs)
        GatherElements(axis=self.axis).infer([x, indices])
        require_shape("updates", updates, indices.shape)
        return [x.like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, indices, updates = inputs
        rows = graph.apply(GatherElements(axis=self.axis), _positions(graph, x.shape), indices)
        return [scatter(graph, x, x.ndim, rows, updates, self.reduction)]

    def reference(self, x: Any, indices: Any, updates: Any) -> Any:
        key: list[Any] = list(np.indices(indices.shape))
        key[self.axis] = indices
        return self._combined(x, tuple(key), updates)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, indices = floats(rng, 3, 4), np.array([[3, 0], [-2, 1]])
        yield Sample(x, indices, floats(rng, 2, 2), axis=1)
        yield Sample(x, indices % 2, floats(rng, 2, 2), reduction="max")
        yield Sample(x, indices[:0], floats(rng, 0, 2))
        yield Sample(x, indices, floats(rng, 2, 2), error="index 3 is out of range")


@register("TensorScatter")
class TensorScatter(Operator):
    """Y = the cache X, with `update` written along `axis` from each example's start on

    The starts are 0 by default. In `mode` circular, what passes the end goes on at the beginning.
    """

    axis: int = -2
    mode: Literal["linear", "circular"] = "linear"
    signature = "X, update, starts? -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, update, *starts = inputs
        common_dtype([x, update], ANY_DTYPE)
        axis = normalize_axis(self.axis, x.ndim)
        require(axis > 0, "axis cannot be that of the batch")
        fits = update.ndim == x.ndim and update.shape[axis] <= x.shape[axis]
        require(fits, f"the update must have X's rank, and be no longer along axis {axis}")
        require_shape("the update", update, with_extent(x.shape, axis, update.shape[axis]))
        for each in starts:
            require_dtype("starts", each, INDICES)
            require_shape("starts", each, x.shape[:1])
        return [x.like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def row(outer: Any, start: Any, step: Any, extent: Any) -> Any:
            at = cast(start, INT64) + step
            return outer * extent + (
                at if self.mode == "linear" else (at % extent + extent) % extent
            )

        (x, update), axis = inputs[:2], self.axis % inputs[0].ndim
        extent, count, starts = x.shape[axis], update.shape[axis], graph.constant(0, INT64)
        if inputs[2:]:
            starts = reshape(graph, inputs[2], (x.shape[0],) + (1,) * axis)
            if self.mode == "linear":
                starts = in_range(graph, "the write index", starts, 0, extent - count + 1)
        outer = _positions(graph, (*x.shape[:axis], 1))
        rows = elementwise(
            graph, row, outer, starts, iota(graph, count), graph.constant(extent, INT64)
        )
        return [scatter(graph, x, axis + 1, rows, update)]

    def reference(self, x: Any, update: Any, starts: Any = None) -> Any:
        y = x.copy()
        cache, new = np.moveaxis(y, self.axis, 1), np.moveaxis(update, self.axis, 1)
        for example, step in np.ndindex(new.shape[:2]):
            start = 0 if starts is None else int(starts[example])
            cache[example, (start + step) % cache.shape[1]] = new[example, step]
        return y

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x, update, *starts = inputs
        rank = onnx.type_of(x).ndim
        axis, (zero, one) = self.axis % rank, (onnx.constant(n, INT64) for n in (0, 1))

        def extent(of: str) -> str:
            return onnx.node("Gather", onnx.node("Shape", of), onnx.constant(axis, INT64))

        def along_axis(vector: str, axis: int) -> str:
            shape = onnx.constant(with_extent((1,) * rank, axis, -1), INT64)
            return onnx.node("Reshape", onnx.node("Cast", vector, to=INT64), shape)

        steps = along_axis(onnx.node("Range", zero, extent(update), one), axis)
        for each in starts:
            steps = onnx.node("Mod", onnx.node("Add", steps, along_axis(each, 0)), extent(x))
        indices = onnx.node("Expand", steps, onnx.node("Shape", update))
        return [onnx.node("ScatterElements", x, indices, update, axis=axis)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, update = floats(rng, 2, 2, 4, 3), floats(rng, 2, 2, 2, 3)
        yield Sample(x, update, int64(2, 0))
        yield Sample(x, update, int64(3, 9), mode="circular")
        yield Sample(x, update[:, :, :0])
        yield Sample(x, update, int64(3, 0), error="write index 3 is out of range")
