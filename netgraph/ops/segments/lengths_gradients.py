"""The gradients of the Lengths ops, under Caffe2's names. Each hands a segment's dY to its rows."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import where
from netgraph.ir.registry import register
from netgraph.ir.types import TensorType, common_dtype, require, require_shape
from netgraph.ops.segments.checks import require_list, row_width
from netgraph.ops.segments.lengths import (
    ByRole,
    as_column,
    count_terms,
    picked_rows,
    reference_terms,
)
from netgraph.ops.segments.offsets import checked_offsets, reference_ids, segment_ids, total_length
from netgraph.ops.segments.rows import divide_rows, dot_rows, take_rows


class _Spread(ByRole):
    averages: ClassVar[bool] = False

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        given = self.by_role(inputs)
        dy, lengths = given["dY"], given["lengths"]
        common_dtype([given[role] for role in ("dY", "weights", "X", "Y") if role in given])
        require_list("lengths", lengths)
        require(dy.shape[:1] == lengths.shape, "dY must have a row for each length")
        if "X" in given:
            count = count_terms(given)
            require_shape("dY", dy, [lengths.size, *given["X"].shape[1:]])
            require_shape("Y", given.get("Y", dy), dy.shape)
        elif "weights" in given:
            count = given["weights"].size
        elif "like" in given:
            row_width("the last input", given["like"])
            count = given["like"].shape[0]
        else:
            count = total_length(lengths.values())
        return [dy.like([count, *dy.shape[1:]]), dy.like([count])]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        given, count = self.by_role(inputs), outputs[0].shape[0]
        dy = given["dY"]
        ids = segment_ids(emit, checked_offsets(emit, given["lengths"], count), count)
        if self.averages:
            dy = emit.temporary(dy.shape, dy.dtype)
            divide_rows(emit, given["dY"], given["lengths"], dy)
        take_rows(emit, dy, ids, given.get("weights"), outputs[0])
        self.finish(emit, given, ids, outputs)

    def finish(
        self, emit: Emitter, given: dict[str, Buffer], ids: Buffer, outputs: Sequence[Buffer]
    ) -> None:
        """What is left to do once the first output holds each row's share of dY."""

    def reference(self, *inputs: Any) -> Any:
        given = self.by_role(inputs)
        dy, lengths = given["dY"], given["lengths"]
        if self.averages:
            dy = dy / as_column(lengths.clip(1), dy.ndim).astype(dy.dtype)
        dx = np.repeat(dy, lengths, 0)
        return dx * as_column(given["weights"], dx.ndim) if "weights" in given else dx


@register(
    "LengthsIndicesInGradientSumGradient",
    "SparseLengthsIndicesInGradientSumGradient",
    "LengthsSumGradient",
    "SparseLengthsSumGradient",
)
class LengthsSumGradient(_Spread):
    """dX = each row of dY, `lengths[s]` times. `like` has as many rows as dX."""

    signature = "dY, lengths, like? -> dX"


@register(
    "LengthsIndicesInGradientMeanGradient",
    "SparseLengthsIndicesInGradientMeanGradient",
    "LengthsMeanGradient",
    "SparseLengthsMeanGradient",
)
class LengthsMeanGradient(LengthsSumGradient):
    """dX = each `dY[s] / lengths[s]`, `lengths[s]` times. `like` has as many rows as dX."""

    averages = True


@register(
    "LengthsWeightedSumGradient",
    "SparseLengthsIndicesInGradientWeightedSumGradient",
    "SparseLengthsWeightedSumGradient",
)
class LengthsWeightedSumGradient(_Spread):
    """dX[k] = weights[k] * dY[the segment of k]"""

    signature = "weights, dY, lengths, indices? -> dX"
    ignored_args = ["grad_on_weights"]


@register(
    "LengthsWeightedSumWithMainInputGradient",
    "SparseLengthsIndicesInGradientWeightedSumWithMainInputGradient",
)
class LengthsWeightedSumWithMainInputGradient(LengthsWeightedSumGradient):
    """LengthsWeightedSumGradient, and `dweights[k] = sum(X[indices[k]] * dY[the segment of k])`."""

    signature = "weights, dY, lengths, X, indices? -> dX, dweights"

    def finish(
        self, emit: Emitter, given: dict[str, Buffer], ids: Buffer, outputs: Sequence[Buffer]
    ) -> None:
        dot_rows(emit, given["X"], picked_rows(emit, given), given["dY"], ids, outputs[1])

    def reference(self, *inputs: Any) -> Any:
        given = self.by_role(inputs)
        products = reference_terms(given) * np.repeat(given["dY"], given["lengths"], 0)
        return super().reference(*inputs), products.sum(tuple(range(1, products.ndim)))


@register("LengthsMaxWithMainInputAndForwardOutputGradient")
class LengthsMaxGradient(_Spread):
    """dX = its segment's dY wherever X equals its segment's Y, and 0 elsewhere."""

    signature = "Y, dY, lengths, X -> dX"

    def finish(
        self, emit: Emitter, given: dict[str, Buffer], ids: Buffer, outputs: Sequence[Buffer]
    ) -> None:
        (dx,), x = outputs, given["X"]
        largest = emit.temporary(x.shape, x.dtype)
        take_rows(emit, given["Y"], ids, None, largest)
        emit.map(lambda x, y, dy: where(x == y, dy, 0), [x, largest, dx], [dx])

    def reference(self, *inputs: Any) -> Any:
        y, dy, lengths, x = inputs
        ids = reference_ids(lengths, len(x))
        return np.where(x == y[ids], dy[ids], 0)
