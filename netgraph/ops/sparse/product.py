"""A sparse matrix times a dense tensor."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import NUMBERS, TensorType, common_dtype, require
from netgraph.ops.segments.checks import row_width
from netgraph.ops.segments.lengths import as_column
from netgraph.ops.segments.rows import dot_rows, sum_rows
from netgraph.ops.sparse.base import SparseOperator, require_dense, sample_matrix
from netgraph.ops.sparse.layout import Parts, layout_of
from netgraph.ops.sparse.structure import parts_of, row_indices, row_offsets, transpose_to_csr


class _Product(SparseOperator):
    trans_a: bool = False

    def product_type(self, sparse: TensorType, x: TensorType) -> TensorType:
        layout = layout_of("S", sparse)
        require_dense("X", x)
        common_dtype([layout.part_types[0], x], NUMBERS)
        rows, terms = self.oriented(*layout.shape)
        require(x.shape[:1] == (terms,), f"X must have {terms} rows")
        return x.like([rows, *x.shape[1:]])

    def oriented(self, rows: Any, columns: Any) -> tuple[Any, Any]:
        """Of the two sides of S, the one that indexes Y and the one that indexes X."""
        return (columns, rows) if self.trans_a else (rows, columns)

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        return (0,)

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return 2 * inputs[0].encoding.count * row_width("X", inputs[1])


@register("SparseMatMul")
class SparseMatMul(_Product):
    """Y = S @ X, or `S.T @ X` with `trans_a`, summed over the first axis of a dense X.

    Only stored entries are multiplied, so a NaN in X reaches only the rows that refer to it.
    """

    signature = "S, X -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [self.product_type(*inputs)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (sparse, x), (y,) = inputs, outputs
        values, columns, _ = parts_of(sparse)
        if self.trans_a:
            with emit.once_for_weights(sparse):
                values, columns = (emit.temporary(p.shape, p.dtype) for p in (values, columns))
                offsets = emit.temporary([y.shape[0] + 1], columns.dtype)
                transpose_to_csr(emit, sparse, Parts(values, columns, offsets))
        else:
            offsets = row_offsets(emit, sparse)
        sum_rows(emit, x, columns, offsets, values, y)

    def reference(self, *inputs: Any) -> Any:
        (data, layout), x = inputs
        values, columns, rows = layout.entries(data)
        targets, sources = self.oriented(rows, columns)
        y = np.zeros((self.oriented(*layout.shape)[0], *x.shape[1:]), x.dtype)
        np.add.at(y, targets, as_column(values, x.ndim) * x[sources])
        return y

    def gradient(self, back: Backward) -> None:
        back.add("SparseMatMul", [back.x[0], back.dy()], [back.dx(1)], trans_a=not self.trans_a)
        back.add("SparseMatMulGradient", [*back.x, back.dy()], [back.dx(0)], inherit=True)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        x = rng.standard_normal((5, 3), np.float32)
        yield Sample(sample_matrix(rng, "csr"), x, differentiable=[])
        yield Sample(sample_matrix(rng, "coo"), x[:4, 0], trans_a=1, differentiable=[])
        yield Sample(sample_matrix(rng, "csr", 0), x, differentiable=[])
        yield Sample(sample_matrix(rng, "csr"), x[:4], error="X must have 5 rows")


@register("SparseMatMulGradient")
class SparseMatMulGradient(_Product):
    """dS = `dY @ X.T`, or its transpose with `trans_a`, worked out only at the stored entries."""

    signature = "S, X, dY -> dS"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        sparse, x, dy = inputs
        require_dense("dY", dy, self.product_type(sparse, x).shape)
        return [TensorType([sparse.encoding.count], common_dtype([x, dy]))]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        sparse, x, dy = inputs
        targets, sources = self.oriented(row_indices(emit, sparse), parts_of(sparse).columns)
        dot_rows(emit, x, sources, dy, targets, outputs[0])

    def reference(self, *inputs: Any) -> Any:
        (data, layout), x, dy = inputs
        _, columns, rows = layout.entries(data)
        targets, sources = self.oriented(rows, columns)
        return (dy[targets] * x[sources]).sum(tuple(range(1, x.ndim)))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        for sample in SparseMatMul.samples(rng):
            dy = (
                sample.inputs[1]
                if sample.error
                else SparseMatMul(**sample.args).reference(*sample.inputs)
            )
            yield Sample(*sample.inputs, dy, error=sample.error, **sample.args)
