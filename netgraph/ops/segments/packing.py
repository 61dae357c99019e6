"""Between segments laid end to end and segments padded to one length."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.expr import cast, minimum, where
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import BOOL, INT64, TensorType, require, require_shape
from netgraph.ops.segments import to_onnx
from netgraph.ops.segments.checks import check_lengths, require_list, require_within, row_width
from netgraph.ops.segments.offsets import (
    checked_offsets,
    require_total,
    running_total,
    total_length,
)
from netgraph.ops.segments.rows import copy_rows, counting


def _pack(emit: Emitter, offsets: Buffer, x: Buffer, y: Buffer, padding: float = 0) -> Buffer:
    """Returns the row of `x` that each place in `y` holds, or -1."""
    column, picks = offsets.reshape(offsets.size, 1), emit.temporary(y.shape[:2], INT64)
    emit.map(
        lambda start, stop, at: where(start + at < stop, start + at, -1),
        [column[:-1], column[1:], counting(emit, y.shape[1])],
        [picks],
    )
    copy_rows(emit, x, picks, y, padding)
    return picks


def _padded_places(segment: int, offsets: Any, padded: int, picks: Any) -> None:
    for at in range(offsets[segment + 1] - offsets[segment]):
        picks[offsets[segment] + at] = segment * padded + at if at < padded else -1


class _Padded(Operator):
    max_length: int = -1

    def __post_init__(self) -> None:
        if self.max_length < -1:
            raise NetError(f"max_length cannot be {self.max_length}")


@register("PackSegments")
class PackSegments(_Padded):
    """Y[s] = the next `lengths[s]` rows of X, padded with 0, or with -inf if `pad_minf`.

    Segments are cut or padded to `max_length`. Without it they are padded to the longest, and new
    lengths need a new plan. `presence` is true where Y is not padding.
    """

    pad_minf: bool = False

    signature = "lengths, X -> Y, presence?"
    ignored_args = ["return_presence_mask"]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        lengths, x = inputs
        require_list("lengths", lengths)
        row_width("X", x)
        require(x.dtype.kind == "f" or not self.pad_minf, "pad_minf needs floats")
        longest = self.max_length
        if longest < 0:
            require_total(total_length(lengths.values()), x.shape[0])
            longest = lengths.values().max(initial=0)
        grid = (lengths.size, longest)
        return [x.like(grid + x.shape[1:]), TensorType(grid, BOOL)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (lengths, x), (y, *presence) = inputs, outputs
        offsets = checked_offsets(emit, lengths, x.shape[0])
        picks = _pack(emit, offsets, x, y, -np.inf if self.pad_minf else 0)
        if presence:
            emit.map(lambda pick: pick >= 0, [picks], presence)

    def reference(self, *inputs: Any) -> Any:
        lengths, x = inputs
        require_total(total_length(lengths), len(x))
        longest = lengths.max(initial=0) if self.max_length < 0 else self.max_length
        presence = np.arange(longest) < lengths[:, None]
        y = np.full(presence.shape + x.shape[1:], -np.inf if self.pad_minf else 0, x.dtype)
        y[presence] = x[((np.cumsum(lengths) - lengths)[:, None] + np.arange(longest))[presence]]
        return y, presence

    def gradient(self, back: Backward) -> None:
        inputs, cut = [back.x[0], back.dy()], True if self.max_length >= 0 else None
        back.add("UnpackSegments", inputs, [back.dx(1)], restore_lengths=cut)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        lengths, x = np.array([2, 0, 3], np.int32), rng.standard_normal((5, 2), np.float32)
        yield Sample(lengths, x)
        yield Sample(lengths, x, max_length=2)
        yield Sample(lengths, x, outputs=2, max_length=4, pad_minf=1, differentiable=[])
        yield Sample(lengths[:0], x[:0])
        yield Sample(lengths, x[:4], error="add up to 5")
        yield Sample(lengths, x[:4], max_length=3, error="add up to 5")


@register("UnpackSegments")
class UnpackSegments(_Padded):
    """Y = the first `lengths[s]` rows of each X[s], end to end.

    With `max_length`, which X must be padded to, longer segments are cut to it. With
    `restore_lengths` they are filled up with zeros instead. New lengths need a new plan.
    """

    restore_lengths: bool = False

    signature = "lengths, X -> Y"

    def _offsets(self, emit: Emitter, lengths: Buffer, padded: int) -> Buffer:
        """Where each segment starts in Y. `infer` has checked the lengths."""
        kept = lengths
        if not self.restore_lengths:
            kept = emit.temporary(lengths.shape, INT64)
            emit.map(lambda length: minimum(cast(length, INT64), padded), [lengths], [kept])
        return running_total(emit, kept)

    def _kept(self, lengths: np.ndarray, padded: int) -> np.ndarray:
        total_length(lengths)
        if self.restore_lengths:
            return lengths
        if self.max_length < 0:
            require_within(lengths, padded + 1, "length")
        return np.minimum(lengths, padded, dtype=INT64)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        lengths, x = inputs
        require_list("lengths", lengths)
        require(x.ndim >= 2, "X must have shape [segments, steps, ...]")
        require_shape("lengths", lengths, x.shape[:1])
        require(self.max_length in (-1, x.shape[1]), "X must be padded to max_length")
        return [x.like([total_length(self._kept(lengths.values(), x.shape[1])), *x.shape[2:]])]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (lengths, x), (y,) = inputs, outputs
        offsets = self._offsets(emit, lengths, x.shape[1])
        picks = emit.temporary(y.shape[:1], INT64)
        emit.for_each(_padded_places, lengths.size, offsets, x.shape[1], picks, cost=x.shape[1] + 1)
        copy_rows(emit, x, picks, y)

    def reference(self, *inputs: Any) -> Any:
        lengths, x = inputs
        kept = self._kept(lengths, x.shape[1])
        missing = max(0, kept.max(initial=0) - x.shape[1])
        x = np.pad(x, [(0, 0), (0, missing)] + [(0, 0)] * (x.ndim - 2))
        return x[np.arange(x.shape[1]) < kept[:, None]]

    def gradient(self, back: Backward) -> None:
        inputs = [back.x[0], back.dy(), back.x[1]]
        back.add("UnpackSegmentsGradient", inputs, [back.dx(1)], inherit=True)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        lengths, x = np.array([2, 0, 3], np.int32), rng.standard_normal((3, 4, 2), np.float32)
        yield Sample(lengths, x)
        yield Sample(lengths, x[:, :2], max_length=2)
        yield Sample(lengths, x[:, :2], restore_lengths=1)
        yield Sample(lengths * 0, x)
        yield Sample(lengths, x[:, :2], error="length at position 2 is 3")


@register("UnpackSegmentsGradient")
class UnpackSegmentsGradient(UnpackSegments):
    """dX = dY packed again, in the shape of X."""

    signature = "lengths, dY, X -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        lengths, dy, x = inputs
        require_shape("dY", dy, super().infer([lengths, x])[0].shape)
        return [dy.like(x.shape)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        _pack(emit, self._offsets(emit, inputs[0], outputs[0].shape[1]), inputs[1], outputs[0])

    def reference(self, *inputs: Any) -> Any:
        lengths, dy, x = inputs
        return PackSegments(max_length=x.shape[1]).reference(self._kept(lengths, x.shape[1]), dy)[0]

    def gradient(self, back: Backward) -> None:
        Operator.gradient(self, back)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        for sample in UnpackSegments.samples(rng):
            lengths, x = sample.inputs
            dy = x if sample.error else UnpackSegments(**sample.args).reference(lengths, x)
            yield Sample(lengths, dy, x, error=sample.error, **sample.args)


@register("ReversePackedSegs")
class ReversePackedSegs(Operator):
    """X[steps, batch, ...] with the first `lengths[n]` steps of each example in reverse order.

    Padding stays where it is. Without `lengths`, every step is reversed.
    """

    signature = "X, lengths? -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x = inputs[0]
        require(x.ndim >= 2, "X must have shape [steps, batch, ...]")
        for lengths in inputs[1:]:
            require_list("lengths", lengths)
            require_shape("lengths", lengths, x.shape[1:2])
        return [x.like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x, *lengths), (steps, batch) = inputs, inputs[0].shape[:2]
        if not lengths:
            return emit.copy(x[::-1], outputs[0])

        def source_row(t: Any, example: Any, length: Any) -> Any:
            length = cast(length, INT64)
            return where(t < length, length - 1 - t, t) * batch + example

        check_lengths(emit, lengths[0], steps)
        picks = emit.temporary([steps, batch], INT64)
        times = counting(emit, steps).reshape(steps, 1)
        emit.map(source_row, [times, counting(emit, batch), *lengths], [picks])
        copy_rows(emit, x, picks, outputs[0])

    def reference(self, *inputs: Any) -> Any:
        x, y = inputs[0], inputs[0].copy()
        for example, length in enumerate(inputs[1] if inputs[1:] else [len(x)] * x.shape[1]):
            y[:length, example] = x[:length, example][::-1]
        return y

    def gradient(self, back: Backward) -> None:
        back.add("ReversePackedSegs", [back.dy(), *back.x[1:]], [back.dx()])

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x = inputs[0]
        if inputs[1:]:  # runtimes differ on a length of 0, which means the same as 1
            lengths = onnx.node("Max", to_onnx.as_list(onnx, inputs[1]), onnx.constant(1, INT64))
        else:
            batch = onnx.node("Shape", x, start=1, end=2)
            lengths = onnx.node("Expand", to_onnx.row_count(onnx, x), batch)
        return [onnx.node("ReverseSequence", x, lengths, batch_axis=1, time_axis=0)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterator[Sample]:
        lengths, x = np.array([2, 0, 4], np.int32), rng.standard_normal((4, 3, 2), np.float32)
        yield Sample(x, lengths)
        yield Sample(x)
        yield Sample(x[:0], lengths * 0)
        yield Sample(x, lengths + 1, error="length at position 2 is 5")
