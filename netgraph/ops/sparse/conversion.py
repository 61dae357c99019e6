"""Between sparse tensors, dense tensors and lists of stored values."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter
from netgraph.ir.operator import HostOperator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INT64, TensorType, require, require_dtype
from netgraph.kernels.jit import kernel
from netgraph.ops.sparse.base import SparseOperator, reference_sparse, require_dense, sample_matrix
from netgraph.ops.sparse.layout import DTYPES, Format, Parts, layout_of, pack, to_dense
from netgraph.ops.sparse.structure import blank, parts_of, row_indices


@kernel
def _list_nonzeros(_: int, height: int, dense: Any, width: int, entries: Parts) -> None:
    count = 0
    for row in range(height):
        for column in range(width):
            if dense[row * width + column] != 0:
                entries.values[count] = dense[row * width + column]
                entries.columns[count], entries.rows[count] = column, row
                count += 1


@register("SparseFromDense")
class SparseFromDense(HostOperator):
    """S = the matrix X, with its zeros left out."""

    format: Format = "csr"

    signature = "X -> S"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        (x,) = inputs
        require(isinstance(x, np.ndarray) and x.ndim == 2, "X must be a dense matrix")
        require_dtype("X", TensorType(x.shape, x.dtype), DTYPES)
        count = np.count_nonzero(x)
        entries = Parts(*(np.empty(count, dtype) for dtype in (x.dtype, INT64, INT64)))
        _list_nonzeros(len(x) if count else 0, x, x.shape[1], entries)
        return [pack(self.format, x.shape, entries)]

    def reference(self, *inputs: Any) -> Any:
        return [reference_sparse(self.format, inputs[0], inputs[0] != 0)]

    def gradient(self, back: Backward) -> None:
        sparse = back.add("SparseWithValues", [back.y[0], back.dy()], [back.temporary("sparse")])
        back.add("DenseFromSparse", [sparse], [back.dx()])

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        x = to_dense(sample_matrix(rng, "csr"))
        yield Sample(x, differentiable=[])
        yield Sample(x[:0], format="coo", differentiable=[])
        yield Sample(x[0], error="dense matrix")


def _scatter_entry(at: int, values: Any, columns: Any, rows: Any, width: int, dense: Any) -> None:
    dense[rows[at] * width + columns[at]] = values[at]


def _gather_entry(at: int, values: Any, columns: Any, rows: Any, width: int, dense: Any) -> None:
    values[at] = dense[rows[at] * width + columns[at]]


@register("DenseFromSparse")
class DenseFromSparse(SparseOperator):
    """Y = S, with its zeros written out."""

    signature = "S -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        layout = layout_of("S", inputs[0])
        return [TensorType(layout.shape, layout.dtype)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        values, columns, _ = parts_of(inputs[0])
        rows = row_indices(emit, inputs[0])
        (y,) = outputs
        emit.fill(y, 0)
        emit.for_each(_scatter_entry, values.size, values, columns, rows, y.shape[1], y, cost=2)

    def reference(self, *inputs: Any) -> Any:
        return to_dense(inputs[0])

    def gradient(self, back: Backward) -> None:
        back.add("DenseFromSparseGradient", [back.x[0], back.dy()], [back.dx()])

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        yield Sample(sample_matrix(rng, "csr"))
        yield Sample(sample_matrix(rng, "coo", 0))
        yield Sample(np.eye(2), error="must be a sparse tensor")


@register("DenseFromSparseGradient")
class DenseFromSparseGradient(SparseOperator):
    """dS = the elements of dY at the stored entries of S."""

    signature = "S, dY -> dS"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        layout = layout_of("S", inputs[0])
        require_dense("dY", inputs[1], layout.shape)
        return [inputs[1].like([layout.count])]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (sparse, dy), (ds,) = inputs, outputs
        places = parts_of(sparse).columns, row_indices(emit, sparse)
        emit.for_each(_gather_entry, ds.size, ds, *places, dy.shape[1], dy, cost=2)

    def reference(self, *inputs: Any) -> Any:
        sparse, dy = inputs
        _, columns, rows = sparse.encoding.entries(sparse.data)
        return dy[rows, columns]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        dy = rng.standard_normal((4, 5), np.float32)
        yield Sample(sample_matrix(rng, "csr"), dy)
        yield Sample(sample_matrix(rng, "csr", 0), dy[:0])
        yield Sample(sample_matrix(rng, "csr"), dy.T, error="dY must have shape")


@register("SparseValues")
class SparseValues(SparseOperator):
    """The stored values of S, in row-major order."""

    signature = "S -> values"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return layout_of("S", inputs[0]).part_types[:1]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        emit.copy(parts_of(inputs[0]).values, outputs[0])

    def reference(self, *inputs: Any) -> Any:
        return inputs[0].encoding.parts(inputs[0].data).values

    def gradient(self, back: Backward) -> None:
        back.set_dx(0, back.dy())

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        return DenseFromSparse.samples(rng)


@register("SparseWithValues")
class SparseWithValues(SparseOperator):
    """T = S, with `values` in place of its stored values. Only `values` gets a gradient."""

    signature = "S, values -> T"
    in_place = [(0, 0)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        layout, values = layout_of("S", inputs[0]), inputs[1]
        require_dense("values", values, [layout.count])
        require_dtype("values", values, DTYPES)
        return [dataclasses.replace(layout, dtype=values.dtype).type]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        sources = parts_of(inputs[0])._replace(values=inputs[1])
        for source, target in zip(sources, blank(emit, outputs[0]), strict=True):
            emit.copy(source, target)

    def reference(self, *inputs: Any) -> Any:
        (data, layout), values = inputs
        return [pack(layout.format, layout.shape, layout.entries(data)._replace(values=values))]

    def gradient(self, back: Backward) -> None:
        back.set_dx(1, back.dy())

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        sparse = sample_matrix(rng, "coo")
        values = rng.standard_normal(layout_of("S", sparse).count, np.float32)
        yield Sample(sparse, values, differentiable=[])
        yield Sample(sample_matrix(rng, "csr", 0), values[:0], differentiable=[])
        yield Sample(sparse, values[1:], error="values must have shape")
