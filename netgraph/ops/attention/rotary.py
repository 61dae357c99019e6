"""Rotary position embeddings."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    INDICES,
    INT64,
    Shape,
    TensorType,
    common_dtype,
    require,
    require_dtype,
)
from netgraph.ops.extents import with_extent
from netgraph.ops.range_check import in_range
from netgraph.ops.sample_tensors import floats, integers
from netgraph.ops.shaping.gathering import take
from netgraph.ops.shaping.slicing import cut
from netgraph.ops.small_inputs import int64
from netgraph.primitives import concatenate, elementwise, iota, reshape


@register("RotaryEmbedding")
class RotaryEmbedding(Operator):
    """Turns pairs of each head's features by the angles in row `positions[n, step]` of the tables

    X is [batch, heads, length, size] or [batch, length, heads * size]. In the second form there
    are `num_heads`, or else as many as the tables cover whole. Pair i is the features i and
    i + pairs, or 2i and 2i + 1 if `interleaved`; features past the pairs stay. A vector of
    `positions` gives the first one, for all examples or for each.
    """

    num_heads: int = 0
    interleaved: bool = False
    signature = "X, positions, cos, sin -> Y"

    def _heads(self, x: Any, pairs: int) -> tuple[Shape, int]:
        """X's shape with the heads apart, and the axis of its steps."""
        require(x.ndim in (3, 4), "X must have three or four axes")
        if x.ndim == 4:
            return x.shape, 2
        heads = self.num_heads or x.shape[2] // max(2 * pairs, 1)
        whole = heads > 0 and x.shape[2] % (heads if self.num_heads else max(2 * pairs, 1)) == 0
        require(whole, f"{x.shape[2]} features do not divide into heads")
        return (*x.shape[:2], heads, x.shape[2] // heads), 1

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, positions, cos, sin = inputs
        require(cos.ndim == 2 and cos.shape == sin.shape, "cos and sin must be [positions, pairs]")
        shape, time = self._heads(x, cos.shape[1])
        require(2 * cos.shape[1] <= shape[3], f"a head of {shape[3]} has no {cos.shape[1]} pairs")
        require_dtype("positions", positions, INDICES)
        examples, steps = positions.shape[:1], positions.shape[1:]
        fits = examples in ((), (1,), shape[:1]) and steps in ((), (shape[time],))
        require(
            fits, f"positions must have shape [{shape[0]} or 1, {shape[time]}], or give the first"
        )
        return [TensorType(x.shape, common_dtype([x, cos, sin]))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def turned(own: Any, other: Any, side: Any, cos: Any, sin: Any) -> Any:
            return own * cos + other * where(side == 0, -sin, sin)

        (x, positions, *tables), (rows, pairs) = inputs, inputs[2].shape
        shape, time = self._heads(x, pairs)
        if positions.ndim < 2:
            first, steps = reshape(graph, positions, (positions.size, 1)), iota(graph, shape[time])
            positions = elementwise(graph, lambda first, at: cast(first, INT64) + at, first, steps)
        positions = in_range(graph, "position", positions, 0, rows)
        side = 4 if self.interleaved else 3
        spread = with_extent((positions.shape[0], 1, 1, pairs), time, shape[time])
        angles = [
            reshape(graph, take(graph, each, positions), (*spread[:side], 1, *spread[side:]))
            for each in tables
        ]
        heads, outer = reshape(graph, x, shape), [slice(None)] * 3
        paired = (*shape[:3], *((pairs, 2) if self.interleaved else (2, pairs)))
        own = reshape(graph, cut(graph, heads, [*outer, slice(2 * pairs)]), paired)
        other = cut(graph, own, [*[slice(None)] * side, slice(None, None, -1)])
        y = elementwise(graph, turned, own, other, iota(graph, 2, 4 - side), *angles)
        y = reshape(graph, y, (*shape[:3], 2 * pairs))
        if 2 * pairs < shape[3]:
            y = concatenate(graph, [y, cut(graph, heads, [*outer, slice(2 * pairs, None)])], 3)
        return [reshape(graph, y, x.shape)]

    def _pairs(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        first = np.arange(count) * (2 if self.interleaved else 1)
        return first, first + (1 if self.interleaved else count)

    def reference(self, x: Any, positions: Any, cos: Any, sin: Any) -> Any:
        shape, time = self._heads(x, cos.shape[1])
        if positions.ndim < 2:
            positions = positions.reshape(-1, 1) + np.arange(shape[time])
        y, (real, imaginary) = x.reshape(shape).copy(), self._pairs(cos.shape[1])
        turns = np.expand_dims((cos + 1j * sin)[positions], 3 - time)
        z = (y[..., real] + 1j * y[..., imaginary]) * turns
        y[..., real], y[..., imaginary] = z.real, z.imag
        return y.reshape(x.shape)

    def gradient(self, back: Backward) -> None:
        backwards = back.add("Negative", [back.x[3]], [back.temporary("sin")])
        back.add(self.op_type, [back.dy(), *back.x[1:3], backwards], [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        def integers(*values: Any) -> str:
            return onnx.constant(values[0] if len(values) == 1 else values, INT64)

        x, positions, cos, sin = inputs
        pairs, rank = onnx.type_of(cos).shape[1], onnx.type_of(positions).ndim
        shape, time = self._heads(onnx.type_of(x), pairs)
        heads = onnx.node("Reshape", x, integers(0, 0, -1, shape[3]))
        positions = onnx.node("Cast", positions, to=INT64)
        if rank < 2:
            count = onnx.node("Gather", onnx.node("Shape", x), integers(time))
            steps = onnx.node("Range", integers(0), count, integers(1))
            positions = onnx.node("Add", onnx.node("Reshape", positions, integers(-1, 1)), steps)
        positions = onnx.node("Unsqueeze", positions, integers([3 - time]))
        cos, sin = (onnx.node("Gather", each, positions) for each in (cos, sin))
        first, second = self._pairs(pairs)
        a, b = (onnx.node("Gather", heads, integers(each), axis=3) for each in (first, second))
        turned = (
            onnx.node("Sub", onnx.node("Mul", a, cos), onnx.node("Mul", b, sin)),
            onnx.node("Add", onnx.node("Mul", a, sin), onnx.node("Mul", b, cos)),
        )
        order = np.arange(shape[3]) + 2 * pairs
        order[np.concatenate([first, second])] = np.arange(2 * pairs)
        y = onnx.node(
            "Gather", onnx.node("Concat", *turned, heads, axis=3), integers(order), axis=3
        )
        return [onnx.node("Reshape", y, onnx.node("Shape", x))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, tables = floats(rng, 2, 3, 12), floats(rng, 2, 9, 2)
        yield Sample(x, integers(rng, 2, 3, within=(0, 9)), *tables)
        yield Sample(x.reshape(2, 2, 3, 6), int64(4), *tables, interleaved=1)
        yield Sample(x[:0], int64(4), *tables, num_heads=2)
        yield Sample(x, int64(7), *tables, error="position 9 is out of range")
