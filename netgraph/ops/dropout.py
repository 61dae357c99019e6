"""Dropout."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Effect, Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import BOOL, Shape, TensorType, common_dtype, require_dtype, require_shape
from netgraph.primitives import elementwise

_ROW = 1024


def _scramble(bits: Any) -> Any:
    for shift, multiplier in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        bits = (bits ^ (bits >> shift)) * multiplier
    return bits ^ (bits >> 15)


def _write_row_start(row: int, starts: Any) -> None:
    starts[row] = row * _ROW


class RandomMask(Operator):
    """False with probability `ratio`. An element's draw follows from the key and its position."""

    shape: Shape
    ratio: float
    effects = Effect.RANDOM

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType(self.shape, BOOL)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        def keep(row_start: Any, column: Any, low: Any, high: Any) -> Any:
            return _scramble(_scramble((row_start + column) ^ low) + high) >= int(
                self.ratio * 2**32
            )

        # Positions come from a row's start plus a column, which lets the hash run in vectors.
        mask, key = outputs[0].flat(), emit.random_key().reinterpret([2], np.uint32)
        if not mask.size:
            return
        rows = (mask.size - 1) // _ROW  # the last row has what is left, and is never empty
        starts = emit.temporary((rows + 1, 1), np.uint32)
        emit.for_each(_write_row_start, rows + 1, starts)
        columns = emit.constant(np.arange(_ROW), np.uint32)
        whole, rest = mask.strided((rows, _ROW), (_ROW, 1)), mask.size - rows * _ROW
        emit.map(keep, [starts[:rows], columns, key[0], key[1]], [whole])
        emit.map(keep, [starts[rows], columns[:rest], key[0], key[1]], [mask[rows * _ROW :]])


class _Dropout(Operator):
    ratio: float = 0.5
    is_test: bool = False
    in_place = [(0, 0)]

    def __post_init__(self) -> None:
        if not 0 <= self.ratio < 1:
            raise NetError(f"ratio must be at least 0 and below 1, not {self.ratio}")

    def _masked(self, graph: Graph, x: Value, mask: Value) -> Value:
        # A product, not a choice, so that a dropped NaN still shows.
        gain = 1 / (1 - self.ratio)
        return elementwise(graph, lambda x, keep: x * (cast(keep, x.dtype) * gain), x, mask)


@register("Dropout")
class Dropout(_Dropout):
    """Y = X * mask / (1 - ratio), where mask is false with probability `ratio`.

    With `is_test`, Y = X and the mask is not written.
    """

    signature = "X -> Y, mask?"
    bookkeeping = ("mask",)

    @property
    def is_repeatable(self) -> bool:
        return bool(self.is_test)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        (x,) = inputs
        return [x.like()] if self.is_test else [x.like(), x.like(dtype=BOOL)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        if self.is_test:
            return inputs
        mask = graph.apply(RandomMask(shape=inputs[0].shape, ratio=self.ratio))
        return [self._masked(graph, inputs[0], mask), mask]

    def reference(self, x: Any) -> Any:
        if not self.is_test and self.ratio:
            raise NotImplementedError("the mask is random")
        return x if self.is_test else (x, np.ones(x.shape, BOOL))

    def gradient(self, back: Backward) -> None:
        if self.is_test:
            return back.set_dx(0, back.output_gradients[0])
        if self.output_count < 2:
            raise NetError("its gradient needs the mask. Give it a second output")
        back.add("DropoutGrad", [back.dy(0), back.y[1]], [back.dx(0)], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if self.is_test:
            return [onnx.node("Identity", *inputs)]
        ratio, training = onnx.constant(self.ratio, np.float32), onnx.constant(True)
        return onnx.nodes("Dropout", *inputs, ratio, training, outputs=2)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.standard_normal((3, 7), np.float32)
        yield Sample(x, is_test=True)
        yield Sample(x, ratio=0.0, outputs=2)
        yield Sample(x[:0], ratio=0.0, outputs=2)
        yield Sample(x, ratio=1.0, error="below 1")


@register("DropoutGrad")
class DropoutGrad(_Dropout):
    """dX = dY * mask / (1 - ratio), or dY with `is_test`."""

    signature = "dY, mask? -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs[:1])
        if not self.is_test:
            if len(inputs) < 2:
                raise NetError("it needs the mask, unless is_test is set")
            require_dtype("the mask", inputs[1], [BOOL])
            require_shape("the mask", inputs[1], inputs[0].shape)
        return [inputs[0].like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [inputs[0] if self.is_test else self._masked(graph, *inputs)]

    def reference(self, dy: Any, mask: Any = None) -> Any:
        return dy if self.is_test else dy * mask / (1 - self.ratio)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        dy = rng.standard_normal((3, 7), np.float32)
        yield Sample(dy, dy > 0, ratio=0.25)
        yield Sample(dy[:0], is_test=True)
        yield Sample(dy, dy[0] > 0, error="the mask must have shape")
