"""The determinant."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import FLOAT64, TensorType, common_dtype, require
from netgraph.ops.exporting import ExportedAsIs
from netgraph.ops.sample_tensors import floats


def _eliminate(matrix: int, rows: Any, y: Any, n: int) -> None:
    """Gaussian elimination in place, with the largest of each column as its pivot."""
    base, product = matrix * n * n, 1.0
    for column in range(n):
        top = best = base + column * n
        for row in range(top + n, base + n * n, n):
            if not abs(rows[row + column]) <= abs(rows[best + column]):
                best = row
        if best != top:
            product = -product
            for at in range(column, n):
                rows[top + at], rows[best + at] = rows[best + at], rows[top + at]
        pivot = rows[top + column]
        product *= pivot
        for row in range(top + n, base + n * n, n):
            factor = rows[row + column] / pivot if pivot != 0 else 0.0
            for at in range(column + 1, n):
                rows[row + at] -= factor * rows[top + at]
    y[matrix] = product


@register("Det")
class Det(ExportedAsIs):
    """Y = the determinant of each square matrix in the last two axes of X"""

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        require(x.ndim >= 2 and x.shape[-1] == x.shape[-2], "X must hold square matrices")
        return [TensorType(x.shape[:-2], common_dtype(inputs))]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x,), (y,) = inputs, outputs
        rows, n = emit.temporary(x.shape, FLOAT64), x.shape[-1]
        emit.map(lambda each: cast(each, FLOAT64), [x], [rows])
        emit.for_each(_eliminate, y.size, rows, y, n, cost=10 + n * n * n / 3)

    def reference(self, x: Any) -> Any:
        return np.asarray(np.linalg.det(x))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 4, 4))
        yield Sample(floats(rng, 0, 2, 2))
        yield Sample(floats(rng, 2, 3), error="square")
