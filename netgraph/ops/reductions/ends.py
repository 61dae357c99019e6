"""Reductions over the leading or the trailing axes, optionally of ragged length."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, maximum, where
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
    require,
    require_shape,
)
from netgraph.ops.elementwise.variadic import where_chosen
from netgraph.ops.extents import folded_shape
from netgraph.ops.range_check import in_range
from netgraph.ops.reductions.axes import lowest
from netgraph.ops.sample_tensors import floats
from netgraph.ops.small_inputs import integer_list
from netgraph.primitives import broadcast, elementwise, iota, reduce, reshape


class _AtOneEnd(Operator):
    """`x` and `lengths` are tensor types or, for a reference, arrays."""

    num_reduce_dim: int = 1
    front: ClassVar[bool]
    kind: ClassVar[Literal["Sum", "Mean", "Max"]]

    def folded(self, x: Any) -> range:
        count = self.num_reduce_dim
        require(0 <= count <= x.ndim, f"it cannot reduce {count} of {x.ndim} axes")
        return range(count) if self.front else range(x.ndim - count, x.ndim)

    def result_shape(self, x: Any, lengths: Any = None) -> Shape:
        shape = folded_shape(x.shape, self.folded(x), keepdims=False)
        if lengths is not None:
            require(self.num_reduce_dim == 1, "with lengths, num_reduce_dim must be 1")
            one_each = lengths.dtype in INDICES and lengths.size == math.prod(shape)
            require(one_each, f"lengths must be {math.prod(shape)} integers, one for each result")
        return shape

    def kept_shape(self, x: Any) -> Shape:
        return folded_shape(x.shape, self.folded(x))

    def count(self, x: Any) -> int:
        return math.prod(x.shape[axis] for axis in self.folded(x))

    def ragged(self, graph: Graph, x: Value, lengths: Value) -> tuple[Value, Value]:
        """The positions along the folded axis and the lengths, both to broadcast against `x`."""
        count = self.count(x)
        checked = in_range(graph, "length", lengths, 0, count + 1)
        positions = iota(graph, count, x.ndim - 1 if self.front else 0)
        return positions, reshape(graph, checked, self.kept_shape(x))

    def averaged(self, graph: Graph, total: Value, x: Value, ragged: Sequence[Value]) -> Value:
        if self.kind != "Mean":
            return total
        if not ragged:
            return elementwise(graph, lambda each: each / max(self.count(x), 1), total)
        return elementwise(graph, lambda t, n: t / cast(maximum(n, 1), t.dtype), total, ragged[1])

    def reference_mask(self, x: Any, lengths: Any) -> tuple[np.ndarray, np.ndarray]:
        """Which elements count, and what their sums are divided by."""
        mask = np.ones(x.shape, bool)
        if lengths is not None:
            positions = np.indices(x.shape)[self.folded(x)[0]]
            mask = positions < lengths.reshape(self.kept_shape(x))
        counts = mask.sum(tuple(self.folded(x)), keepdims=True).clip(1)
        return mask, (counts if self.kind == "Mean" else np.ones_like(counts)).astype(x.dtype)

    @classmethod
    def sample_inputs(cls, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return floats(rng, 5, 5), np.array([5, 1, 3, 2, 4], np.int32)


class _EndReduction(_AtOneEnd):
    signature = "X, lengths? -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dtype = common_dtype(inputs[:1], FLOATS if self.kind == "Mean" else NUMBERS)
        return [TensorType(self.result_shape(*inputs), dtype)]

    def _padding(self, x: Any) -> Any:
        return lowest(x.dtype) if self.kind == "Max" else 0

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, ragged = inputs[0], self.ragged(graph, *inputs) if inputs[1:] else ()

        def term(value: Any, *place: Any) -> Any:
            return where(place[0] < place[1], value, self._padding(x)) if place else value

        fold: Any = "max" if self.kind == "Max" else "sum"
        total = reduce(graph, fold, self.folded(x), x, *ragged, of=term)
        return [reshape(graph, self.averaged(graph, total, x, ragged), self.result_shape(x))]

    def reference(self, x: Any, lengths: Any = None) -> Any:
        (mask, divisors), axes = self.reference_mask(x, lengths), tuple(self.folded(x))
        if self.kind == "Max":
            return x.max(axes, where=mask, initial=self._padding(x))
        total = x.sum(axes, x.dtype, where=mask)
        return total / divisors.reshape(total.shape) if self.kind == "Mean" else total

    def gradient(self, back: Backward) -> None:
        inputs = [back.dy(), back.x[0], *(back.y if self.kind == "Max" else ()), *back.x[1:]]
        back.add(f"{self.op_type}Gradient", inputs, [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if inputs[1:]:
            raise NetError("it has no ONNX mapping with lengths")
        axes = onnx.constant(self.folded(onnx.type_of(inputs[0])), INT64)
        return [onnx.node(f"Reduce{self.kind}", *inputs, axes, keepdims=0, noop_with_empty_axes=1)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, lengths = cls.sample_inputs(rng)
        yield Sample(floats(rng, 3, 2, 19), num_reduce_dim=2)
        yield Sample(x, lengths)
        yield Sample(floats(rng, 2, 0, 2))
        yield Sample(x, lengths + 1, error="length 6 is out of range")
        yield Sample(x, num_reduce_dim=3, error="cannot reduce")


class _EndGradient(_AtOneEnd):
    def _roles(self, inputs: Sequence[Any]) -> tuple[Any, Any, Sequence[Any], Sequence[Any]]:
        """dY, X, Y if there is one, and lengths if there are any."""
        dy, x, *rest = inputs
        if self.kind != "Max" and x.dtype in INDICES and dy.dtype in FLOATS:  # X's shape, for X
            shape = integer_list("X", x)
            require(all(n >= 0 for n in shape), f"{shape} is not a shape")
            x = TensorType(shape, dy.dtype)
        return (dy, x, rest[:1], rest[1:]) if self.kind == "Max" else (dy, x, (), rest)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dy, x, y, lengths = self._roles(inputs)
        for role, tensor in zip(("dY", "Y"), [dy, *y], strict=False):
            require_shape(role, tensor, self.result_shape(x, *lengths))
        return [x.like(dtype=common_dtype([dy, x, *y]))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        dy, x, y, lengths = self._roles(inputs)
        ragged = self.ragged(graph, x, *lengths) if lengths else ()
        dx = self.averaged(graph, reshape(graph, dy, self.kept_shape(x)), x, ragged)
        if y:
            dx = elementwise(graph, where_chosen, dx, x, reshape(graph, y[0], dx.shape))
        if ragged:
            dx = elementwise(graph, lambda each, at, n: where(at < n, each, 0), dx, *ragged)
        return [broadcast(graph, dx, x.shape)]

    def reference(self, *inputs: Any) -> Any:
        dy, x, y, lengths = self._roles(inputs)
        mask, divisors = self.reference_mask(x, lengths[0] if lengths else None)
        if y:
            mask = mask & (x == y[0].reshape(divisors.shape))
        return np.where(mask, dy.reshape(divisors.shape) / divisors, 0)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        (x, lengths), dy = cls.sample_inputs(rng), floats(rng, 5)
        y = [x[0] if cls.front else x[:, 0]] if cls.kind == "Max" else []
        yield Sample(dy, x, *y, lengths)
        yield Sample(dy, x[:0] if cls.front else x[:, :0], *y)
        if not y:
            yield Sample(dy, np.array(x.shape))
        yield Sample(dy[:4], x, *y, error="dY must have shape")


def _define(end: str, kind: str, gradient: str) -> None:
    """Register Reduce<end><kind> and its gradient op."""
    name, axes = f"Reduce{end}{kind}", "first" if end == "Front" else "last"
    formula = f"""Y = the {kind.lower()} of X over its {axes} `num_reduce_dim` axes

    With `lengths`, each result covers only that many elements, from the start of the axis.
    """
    shared = {"__module__": __name__, "front": end == "Front", "kind": kind}
    register(name)(type(name, (_EndReduction,), {**shared, "__doc__": formula}))
    signature = f"dY, X, {'Y, ' if kind == 'Max' else ''}lengths? -> dX"
    members = {**shared, "__doc__": f"{gradient}, and 0 past a length", "signature": signature}
    register(f"{name}Gradient")(type(f"{name}Gradient", (_EndGradient,), members))


for _end in ("Front", "Back"):
    _define(_end, "Sum", "dX = dY, where X may be just its shape")
    _define(_end, "Mean", "dX = dY / N, where X may be just its shape")
    _define(_end, "Max", "dX = dY where X == Y")
