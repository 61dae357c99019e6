"""Ops that take each segment as a unit."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netgraph.errors import InputError
from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter, check_size
from netgraph.ir.expr import cast
from netgraph.ir.operator import HostOperator, Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INT32, INT64, TensorType, require
from netgraph.kernels.jit import kernel
from netgraph.ops.segments.checks import check_lengths, require_list, require_within, row_width
from netgraph.ops.segments.offsets import require_total, total_length


def _refuse_ragged(context: Context, lengths: np.ndarray, first: np.ndarray) -> None:
    at = int(np.argmax(lengths != first))
    raise InputError(f"the length at position {at} is {lengths[at]}, but the first is {first[0]}")


@register("LengthsToShape")
class LengthsToShape(Operator):
    """Y = (how many lengths there are, the length that they all have), as int32."""

    signature = "lengths -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        require_list("lengths", inputs[0])
        require(inputs[0].size, "there must be at least one length")
        return [TensorType([2], INT32)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (lengths,), (shape,) = inputs, outputs
        check_lengths(emit, lengths, np.iinfo(INT32).max)
        emit.check(lambda each, first: each == first, [lengths, lengths[:1]], _refuse_ragged)
        emit.copy(emit.constant(lengths.size, INT32), shape[:1])
        emit.map(lambda first: cast(first, INT32), [lengths[:1]], [shape[1:]])

    def reference(self, *inputs: Any) -> Any:
        return np.array([len(inputs[0]), inputs[0][-1]], INT32)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        yield Sample(np.array([4, 4, 4], INT32))
        yield Sample(np.zeros(0, INT32), error="at least one")
        yield Sample(np.array([4, 4, 3]), error="position 2 is 3, but the first is 4")


@kernel
def _join_spans(_: int, count: int, source: Any, starts: Any, sizes: Any, target: Any) -> None:
    written = 0
    for span in range(count):
        for at in range(sizes[span]):
            target[written + at] = source[starts[span] + at]
        written += sizes[span]


@register("LengthsGather")
class LengthsGather(HostOperator):
    """Y = the rows of the segments `indices` of `items`, end to end."""

    signature = "items, lengths, indices -> Y"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        dense = all(isinstance(each, np.ndarray) and each.dtype != object for each in inputs)
        require(dense, "the inputs must be dense numeric tensors")
        items, lengths, indices = inputs
        row_bytes = row_width("items", items) * items.itemsize
        for role, each in (("lengths", lengths), ("indices", indices)):
            require_list(role, TensorType(each.shape, each.dtype))
        require_total(total_length(lengths), len(items))
        require_within(indices, len(lengths), "index")
        sizes = lengths[indices].astype(INT64)
        starts = np.cumsum(lengths, dtype=INT64)[indices] - sizes
        check_size(made := TensorType([int(sizes.sum()), *items.shape[1:]], items.dtype))
        y = np.empty(made.shape, made.dtype)
        source, target = (each.ravel().view(np.uint8) for each in (items, y))
        _join_spans(indices.size, source, starts * row_bytes, sizes * row_bytes, target)
        return [y]

    def reference(self, *inputs: Any) -> Any:
        items, lengths, indices = inputs
        segments = np.split(items, np.cumsum(lengths))
        return np.concatenate([items[:0], *(segments[index] for index in indices)])

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        items, lengths = rng.standard_normal((5, 3), np.float32), np.array([2, 0, 3], INT32)
        yield Sample(items, lengths, np.array([2, 1, 0, 2]))
        yield Sample(items, lengths, np.zeros(0, INT32))
        yield Sample(items, lengths, np.array([0, 3]), error="index at position 1 is 3")
        yield Sample(items[1:], lengths, np.array([0]), error="add up to 5")
