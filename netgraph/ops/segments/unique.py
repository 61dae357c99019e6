"""Finding repeated indices."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter
from netgraph.ir.operator import HostOperator, Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INDICES, INT32, INT64, TensorType, common_dtype, require
from netgraph.ops.segments.checks import require_rows
from netgraph.ops.segments.scatter import sample_rows, sum_by_index

_MIXER = 0x1E3779B97F4A7C15  # odd, with well-spread bits


def _first_positions(_: int, indices: Any, count: int, slots: Any, bits: int, first: Any) -> None:
    """Where each index first occurs, by a hash table of `2 ** bits` slots that start as -1."""
    for position in range(count):
        index = indices[position]
        mixed = (int(index) * _MIXER) >> 24
        slot = mixed & ((1 << bits) - 1)
        while slots[slot] >= 0 and indices[slots[slot]] != index:
            slot = (slot + 1) & ((1 << bits) - 1)
        if slots[slot] < 0:
            slots[slot] = position
        first[position] = slots[slot]


@register("DeduplicateRows")
class DeduplicateRows(Operator):
    """The same sparse gradient with repeats added up: their sum in the first row, and 0 in the rest.

    Y has the shape of `values`, and the norm of the dense tensor that the two inputs stand for.
    """

    signature = "indices, values -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        indices, values = inputs
        common_dtype([values])
        require_rows("values", values, indices, values.like([0, *values.shape[indices.ndim :]]))
        return [values.like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (indices, values), count = inputs, inputs[0].size
        bits = 1
        while 2 * count >= 1 << bits:
            bits += 1
        slots, first = emit.temporary([1 << bits], INT64), emit.temporary([count], INT64)
        emit.fill(slots, -1)
        emit.for_each(_first_positions, 1, indices, count, slots, bits, first)
        sum_by_index(emit, first, values, outputs[0].reshape(count, values.size // count))

    def reference(self, *inputs: Any) -> Any:
        indices, values = inputs
        rows = values.reshape(indices.size, *values.shape[indices.ndim :])
        _, first, inverse = np.unique(indices.ravel(), return_index=True, return_inverse=True)
        sums = np.zeros_like(rows)
        np.add.at(sums, first[inverse], rows)
        return sums.reshape(values.shape)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        _, indices, rows = sample_rows(rng)
        yield Sample(indices, rows)
        yield Sample(rng.integers(-20, 20, (6, 10)), rng.standard_normal((6, 10), np.float32))
        yield Sample(indices[:0], rows[:0])
        yield Sample(indices, rows[:3], error="values must have shape")


@register("Unique")
class Unique(HostOperator):
    """The distinct indices in ascending order, and int32 places with `unique[remapping] == indices`."""

    signature = "indices -> unique, remapping?"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        (indices,) = inputs
        require(
            isinstance(indices, np.ndarray) and indices.dtype in INDICES,
            "the indices must be int32 or int64",
        )
        unique, remapping = np.unique(indices, return_inverse=True)
        return unique, remapping.reshape(indices.shape).astype(INT32)

    def reference(self, *inputs: Any) -> Any:
        unique = np.array(sorted(set(inputs[0].flat)), inputs[0].dtype)
        return unique, np.searchsorted(unique, inputs[0]).astype(INT32)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        yield Sample(rng.integers(-3, 5, 12), outputs=2)
        yield Sample(np.zeros(0, INT32), outputs=2)
        yield Sample(np.zeros(3, np.float32), error="int32 or int64")
