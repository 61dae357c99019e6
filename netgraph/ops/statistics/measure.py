"""The primitive that turns a tensor into a record of statistics."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import bitcast, cast, is_finite, maximum, minimum, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Relayout
from netgraph.ir.sizes import estimate, varies
from netgraph.ir.types import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INDICES,
    INT32,
    INT64,
    Shape,
    TensorType,
)
from netgraph.ops.sparse.zeros import as_dense_type, implicit_zeros, stored_values
from netgraph.ops.statistics import summary
from netgraph.ops.statistics.counting import count_codes, count_values
from netgraph.ops.statistics.measure_channels import measure_channels
from netgraph.ops.statistics.measure_cpu import measure_few, measure_float32
from netgraph.ops.statistics.summary import BUCKET_SHIFT, BUCKETS, HEADER, MOMENTS, Header
from netgraph.primitives import concatenate, elementwise

_FEW_INTEGERS, _FEW_FLOATS = 1024, 128


def _bucket(x: Any) -> Any:
    """A float64 takes the bucket of the next float32 toward zero."""
    single = cast(x, FLOAT32)
    bits = bitcast(single, INT32)
    bits = where(abs(cast(single, x.dtype)) > abs(x), bits - 1, bits)
    return where(is_finite(x) & (x != 0), (bits >> BUCKET_SHIFT) & (BUCKETS - 1), -1)


def _as_float(emit: Emitter, x: Buffer) -> Buffer:
    if x.dtype in (FLOAT32, FLOAT64):
        return x
    exact = FLOAT32 if x.dtype == FLOAT16 or x.dtype.itemsize <= 2 else FLOAT64
    converted = emit.temporary(x.shape, exact)
    emit.map(lambda value: cast(value, exact), [x], [converted])
    return converted


def _fold_moments(emit: Emitter, x: Buffer, axis: int | None, rows: Buffer) -> None:
    """A row of moments for each index of `axis`, or one row, with a reduction per column."""
    shape = [extent if at == axis else 1 for at, extent in enumerate(x.shape)]
    columns = emit.temporary([MOMENTS, *shape], FLOAT64)

    def fold(kind: Any, column: int, function: Any, *others: Buffer) -> None:
        emit.reduce(
            kind, lambda x, *rest: function(cast(x, FLOAT64), *rest), [x, *others], columns[column]
        )

    fold("sum", summary.FINITE, lambda x: cast(is_finite(x), FLOAT64))
    fold("min", summary.MINIMUM, lambda x: where(is_finite(x), x, np.inf))
    fold("max", summary.MAXIMUM, lambda x: where(is_finite(x), x, -np.inf))
    fold("sum", summary.MEAN, lambda x: where(is_finite(x), x, 0))
    mean = columns[summary.MEAN]
    emit.map(
        lambda total, count: total / maximum(count, 1), [mean, columns[summary.FINITE]], [mean]
    )
    fold("sum", summary.SPREAD, lambda x, m: where(is_finite(x), (x - m) * (x - m), 0), mean)
    fold("sum", summary.NANS, lambda x: cast(x != x, FLOAT64))
    special = {summary.ZEROS: 0.0, summary.POSITIVE_INFS: np.inf, summary.NEGATIVE_INFS: -np.inf}
    for column, value in special.items():
        fold("sum", column, lambda x, v: cast(x == v, FLOAT64), emit.constant(value))
    emit.copy(columns.reshape(MOMENTS, rows.shape[0]).T, rows)


def measure_portably(emit: Emitter, x: Buffer, result: Buffer) -> None:
    """`result` takes the moments, and then the bucket counts if it has room for them."""
    _fold_moments(emit, x, None, result[:MOMENTS].reshape(1, MOMENTS))
    if result.size > MOMENTS:
        count_codes(emit, _bucket, [x], result[MOMENTS:])


def _measure_bytes(emit: Emitter, x: Buffer, result: Buffer) -> None:
    """A byte has 256 values, so their counts give every statistic without a wider copy."""
    levels = np.arange(256, dtype=np.uint8).view(np.int8 if x.dtype.kind == "i" else np.uint8)
    counts, values = emit.temporary([256], FLOAT64), emit.constant(levels, FLOAT64)
    count_values(emit, emit.dense(x).reinterpret(x.shape, np.uint8), counts)

    def fold(kind: Any, column: int, function: Any, *others: Buffer) -> None:
        emit.reduce(kind, function, [counts, values, *others], result[column : column + 1])

    emit.fill(result[:MOMENTS], 0)
    fold("sum", summary.FINITE, lambda n, _: n)
    fold("min", summary.MINIMUM, lambda n, v: where(n > 0, v, np.inf))
    fold("max", summary.MAXIMUM, lambda n, v: where(n > 0, v, -np.inf))
    total, mean = (result[column : column + 1] for column in (summary.FINITE, summary.MEAN))
    fold("sum", summary.MEAN, lambda n, v: n * v)
    emit.map(lambda sum_, count: sum_ / maximum(count, 1), [mean, total], [mean])
    fold("sum", summary.SPREAD, lambda n, v, m: n * (v - m) * (v - m), mean)
    emit.copy(counts[0], result[summary.ZEROS])
    if result.size > MOMENTS:
        bucket_of = np.where(
            levels, levels.astype(FLOAT32).view(np.uint32) >> BUCKET_SHIFT, BUCKETS
        )
        operands = [counts.reshape(256, 1), emit.constant(bucket_of[:, None], FLOAT64)]
        emit.reduce(
            "sum",
            lambda n, own, bucket: where(own == bucket, n, 0),
            [*operands, emit.constant([np.arange(BUCKETS)], FLOAT64)],
            result[MOMENTS:].reshape(1, BUCKETS),
        )


class Tally(Operator):
    """The statistics of `summary`, without a header."""

    buckets: int
    channel_axis: int | None = None

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        channels = 0 if self.channel_axis is None else inputs[0].shape[self.channel_axis]
        return [TensorType([MOMENTS * (1 + channels) + self.buckets], FLOAT64)]

    def bind_with(
        self, whole: Any, emit: Emitter, x: Buffer, output: Buffer, by_channel: Any = _fold_moments
    ) -> None:
        """For float32, `whole` replaces `measure_portably`, and `by_channel` `_fold_moments`."""
        channels_at = MOMENTS + self.buckets
        with emit.once_for_weights(x):
            ahead = emit.preparing and not output.memory.static
            record = emit.temporary(output.shape, FLOAT64) if ahead else output
            if x.dtype.itemsize == 1 and x.dtype.kind in "biu":
                whole = _measure_bytes
            elif (x := _as_float(emit, x)).dtype != FLOAT32:
                whole = measure_portably
            whole(emit, x, record[:channels_at])
            if self.channel_axis is not None:
                rows = record[channels_at:].reshape(x.shape[self.channel_axis], MOMENTS)
                (by_channel if x.dtype == FLOAT32 else _fold_moments)(
                    emit, x, self.channel_axis, rows
                )
        if ahead:
            emit.copy(record, output)

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        self.bind_with(measure_portably, emit, inputs[0], outputs[0])

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x,), axis = inputs, self.channel_axis
        if x.dtype == FLOAT32:
            is_few = not varies(*x.shape) and x.size <= _FEW_FLOATS
        else:
            is_few = x.dtype in (*INDICES, BOOL) and estimate(x.size) <= _FEW_INTEGERS
        if not is_few:
            return self.bind_with(measure_float32, emit, x, outputs[0], measure_channels)
        channels = (0, 1) if axis is None else (x.shape[axis], math.prod(x.shape[axis + 1 :]))
        few = emit.dense(x), x.size, self.buckets, *channels
        emit.launch(measure_few, 1, *few, outputs[0], cost=1)

    def bind_cuda(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        from netgraph.ops.statistics import measure_cuda

        self.bind_with(measure_cuda.measure_float32, emit, inputs[0], outputs[0])

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        return (0,)

    def takes_pitched(self, inputs: Sequence[TensorType]) -> bool:
        return True

    def in_layout(self, axes: Shape, inputs: Sequence[TensorType]) -> Relayout:
        moved = None if self.channel_axis is None else axes.index(self.channel_axis)
        return Relayout(dataclasses.replace(self, channel_axis=moved), outputs=())


class Measure(Operator):
    """The record of `summary`. `header` describes the tensor as the net declares it."""

    header: Header
    channel_axis: int | None = None

    def _tally(self) -> Tally:
        return Tally(buckets=self.header.buckets, channel_axis=self.channel_axis)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType([HEADER + self._tally().infer(inputs)[0].size], FLOAT64)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        fields = self.header.fields()
        if varies(*fields):
            header = elementwise(graph, lambda n: cast(n, FLOAT64), graph.constant(fields, INT64))
        else:
            header = graph.constant(fields, FLOAT64)
        return [concatenate(graph, [header, graph.apply(self._tally(), *inputs)], 0)]


class _WithZeros(Operator):
    """A record without channels, as if the tensor also held `count` zeros."""

    count: int

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like()]

    def _merged(self, finite: Any, low: Any, high: Any, mean: Any, spread: Any, zeros: Any) -> Any:
        count = float(self.count)
        share = count / (finite + count)
        spread = spread + mean * share * finite * mean
        mean = mean * (finite / (finite + count))
        return finite + count, minimum(low, 0), maximum(high, 0), mean, spread, zeros + count

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        emit.copy(inputs[0], outputs[0])
        moments = [outputs[0][HEADER + column] for column in range(summary.ZEROS + 1)]
        emit.map(self._merged, moments, moments)


def measure(graph: Graph, x: Value, histogram: bool, channel_axis: int | None = None) -> Value:
    """The record of a tensor. A sparse one counts its implicit zeros, and has no `channel_axis`."""
    op = Measure(header=Header.of(as_dense_type(x), histogram), channel_axis=channel_axis)
    record, zeros = graph.apply(op, stored_values(graph, x)), implicit_zeros(x)
    return graph.apply(_WithZeros(count=zeros), record) if zeros else record
