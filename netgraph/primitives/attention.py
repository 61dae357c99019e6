"""Attention as one primitive. Only a pass makes it, and only for the CPU."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from netgraph.ir.buffer import Buffer
from netgraph.ir.formula import Formula
from netgraph.ir.primitive import Primitive
from netgraph.ir.types import Shape, TensorType
from netgraph.kernels.attention import attend


class Strided(NamedTuple):
    """How a tensor is read or written: split, transposed, cut or repeated, at no cost."""

    shape: Shape
    strides: Shape
    start: int

    def of(self, whole: Buffer) -> Buffer:
        return whole.strided(self.shape, self.strides, self.start)


class Attention(Primitive):
    """Takes a scale, Q, K, V and then the operands of `scores`. See `kernels.attention.attend`."""

    views: tuple[Strided, ...]
    """Of each input but the scale, and then of the result."""
    shape: Shape
    scores: Formula
    zero_bad_rows: bool

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[1].like(self.shape)]

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        q, k, v, *operands, y = map(Strided.of, self.views, [*inputs[1:], *outputs])
        attend(emit, (q, k, v, y), inputs[0], self.scores, operands, self.zero_bad_rows)

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        return [at for at, each in enumerate(inputs) if at not in (1, 2, 3) and each.size == 1]

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        (*rows, depth), (keys, width) = self.views[0].shape, self.views[2].shape[-2:]
        return 2 * math.prod(rows) * keys * (depth + width)
