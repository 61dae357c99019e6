"""Ops from sparse tensors to sparse tensors. A result has its first input's format."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import HostOperator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import BOOL, INT64, TensorType, require
from netgraph.kernels.jit import kernel
from netgraph.ops.segments.offsets import segment_ids
from netgraph.ops.sparse.base import SparseOperator, require_dense, sample_matrix
from netgraph.ops.sparse.conversion import DenseFromSparse, SparseWithValues
from netgraph.ops.sparse.layout import Parts, encode, layout_of, pack
from netgraph.ops.sparse.structure import (
    blank,
    first_not_below,
    parts_of,
    row_indices,
    transpose_to_csr,
)
from netgraph.ops.sparse.zeros import stored_values
from netgraph.primitives import elementwise


def _reference_from(model: Any, shape: Sequence[int], entries: Parts) -> Any:
    """One output, from entries in any order, in the format of `model`."""
    ordered = encode("coo", shape, entries)
    return [pack(model.encoding.format, shape, layout_of("S", ordered).entries(ordered.data))]


@register("SparseTranspose")
class SparseTranspose(SparseOperator):
    """T = S with its rows and columns swapped."""

    signature = "S -> T"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        layout = layout_of("S", inputs[0])
        return [dataclasses.replace(layout, shape=layout.shape[::-1]).type]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        layout, target = outputs[0].encoding, blank(emit, outputs[0])
        if layout.format == "csr":
            return transpose_to_csr(emit, inputs[0], target)
        offsets = emit.temporary([layout.shape[0] + 1], layout.index_dtype)
        transpose_to_csr(emit, inputs[0], target._replace(rows=offsets))
        rows = segment_ids(emit, offsets, layout.count)
        emit.map(lambda row: cast(row, layout.index_dtype), [rows], [target.rows])

    def reference(self, *inputs: Any) -> Any:
        ((data, layout),) = inputs
        values, columns, rows = layout.entries(data)
        return _reference_from(inputs[0], layout.shape[::-1], Parts(values, rows, columns))

    def gradient(self, back: Backward) -> None:
        sparse = back.add("SparseWithValues", [back.y[0], back.dy()], [back.temporary("sparse")])
        restored = back.add("SparseTranspose", [sparse], [back.temporary("transposed")])
        back.add("SparseValues", [restored], [back.dx()])

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        yield Sample(sample_matrix(rng, "coo"))
        yield from DenseFromSparse.samples(rng)


@register("SparseScale")
class SparseScale(SparseOperator):
    """T = S with each stored value times `scale`, which must be whole if the values are."""

    scale: int | float = 1.0

    signature = "S -> T"
    in_place = [(0, 0)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        layout = layout_of("S", inputs[0])
        require(layout.dtype != BOOL, "S must hold numbers, not bool")
        require(
            layout.dtype.kind == "f" or float(self.scale).is_integer(),
            f"{layout.dtype} values cannot be scaled by {self.scale}",
        )
        return [layout.type]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        values = elementwise(graph, lambda x: x * self.scale, stored_values(graph, inputs[0]))
        return graph.add(SparseWithValues(), inputs[0], values)

    def reference(self, *inputs: Any) -> Any:
        ((data, layout),) = inputs
        values = layout.parts(data).values * layout.dtype.type(self.scale)
        return SparseWithValues().reference(inputs[0], values)

    def gradient(self, back: Backward) -> None:
        back.add("Scale", [back.dy()], [back.dx()], scale=float(self.scale))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        yield Sample(sample_matrix(rng, "coo"), scale=-1.5)
        yield from DenseFromSparse.samples(rng)


@kernel
def _merge(_: int, __: int, a: Parts, b: Parts, sizes: Any, out: Parts) -> None:
    """`sizes` gives the counts of `a` and `b`, and takes that of `out`."""
    i = j = count = 0
    while i < sizes[0] or j < sizes[1]:
        from_a, from_b = i < sizes[0], j < sizes[1]
        if from_a and from_b:
            lead = a.rows[i] - b.rows[j] or a.columns[i] - b.columns[j]
            from_a, from_b = lead <= 0, lead >= 0
        out.values[count] = 0
        if from_a:
            out.rows[count], out.columns[count] = a.rows[i], a.columns[i]
            out.values[count] = a.values[i]
        if from_b:
            out.rows[count], out.columns[count] = b.rows[j], b.columns[j]
            out.values[count] += b.values[j]
        i, j, count = i + from_a, j + from_b, count + 1
    sizes[2] = count


@register("SparseAdd")
class SparseAdd(HostOperator):
    """C = A + B, with an entry wherever either has one, even if the two cancel."""

    signature = "A, B -> C"
    in_place = [(0, 0), (1, 0)]
    reads_encoded = True

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        a, b = layout_of("A", inputs[0]), layout_of("B", inputs[1])
        require((a.shape, a.dtype) == (b.shape, b.dtype), "A and B must share a shape and a dtype")
        require(a.dtype != BOOL, "A and B must hold numbers, not bool")
        sizes = np.array([a.count, b.count, 0], INT64)
        out = Parts(*(np.empty(a.count + b.count, dtype) for dtype in (a.dtype, INT64, INT64)))
        _merge(1, a.entries(inputs[0].data), b.entries(inputs[1].data), sizes, out)
        return [pack(a.format, a.shape, Parts(*(part[: sizes[2]] for part in out)))]

    def reference(self, *inputs: Any) -> Any:
        both = zip(*(layout.entries(data) for data, layout in inputs), strict=True)
        entries = Parts(*map(np.concatenate, both))
        return _reference_from(inputs[0], inputs[0].encoding.shape, entries)

    def gradient(self, back: Backward) -> None:
        for index, term in enumerate(back.x):
            back.add("SparseAddGradient", [term, back.y[0], back.dy()], [back.dx(index)])

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        yield Sample(sample_matrix(rng, "csr"), sample_matrix(rng, "coo"))
        yield Sample(sample_matrix(rng, "coo", 0), sample_matrix(rng, "csr", 0))
        yield Sample(sample_matrix(rng, "csr"), sample_matrix(rng, "csr", 3), error="share a shape")


def _look_up(at: int, wanted: Parts, held: Parts, count: int) -> None:
    row, column = wanted.rows[at], wanted.columns[at]
    first = first_not_below(held.rows, 0, count, row)
    last = first_not_below(held.rows, first, count, row + 1)
    place = first_not_below(held.columns, first, last, column)
    wanted.values[at] = held.values[place] if place < last and held.columns[place] == column else 0


@register("SparseAddGradient")
class SparseAddGradient(SparseOperator):
    """dA = the numbers of dC that belong to the entries of C which A has too."""

    signature = "A, C, dC -> dA"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        term, total = layout_of("A", inputs[0]), layout_of("C", inputs[1])
        require_dense("dC", inputs[2], [total.count])
        return [inputs[2].like([term.count])]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        wanted, held = (
            Parts(values, parts_of(sparse).columns, row_indices(emit, sparse))
            for sparse, values in ((inputs[0], outputs[0]), (inputs[1], inputs[2]))
        )
        emit.for_each(_look_up, outputs[0].size, wanted, held, inputs[2].size, cost=60)

    def reference(self, *inputs: Any) -> Any:
        wanted, held = (zip(*layout.entries(data)[1:], strict=True) for data, layout in inputs[:2])
        by_place = dict(zip(held, inputs[2], strict=True))
        return np.array([by_place.get(place, 0) for place in wanted], inputs[2].dtype)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        total = sample_matrix(rng, "csr")
        gradient = rng.standard_normal(layout_of("C", total).count, np.float32)
        yield Sample(sample_matrix(rng, "coo"), total, gradient)
        yield Sample(sample_matrix(rng, "coo", 0), total, gradient)
        yield Sample(total, total, gradient[1:], error="dC must have shape")
