"""Segments that all have one length."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netgraph.errors import InputError
from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INT32, TensorType, require
from netgraph.ops.segments.checks import check_lengths, require_list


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
