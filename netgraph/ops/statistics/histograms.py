"""Caffe2's histogram ops."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast, exp, is_finite, log, maximum, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Effect, Operator, Relayout, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    Shape,
    TensorType,
    common_dtype,
    require_dtype,
)
from netgraph.ops.sparse.zeros import as_dense_type, implicit_zeros, stored_values
from netgraph.ops.statistics.counting import count_codes
from netgraph.ops.statistics.even_buckets import count_even_buckets, even_bucket
from netgraph.primitives import elementwise

_MOST_BUCKETS = 1 << 24  # every bucket's number is exact in float32


def _check_bucket_count(name: str, count: int) -> None:
    if not 1 <= count <= _MOST_BUCKETS:
        raise NetError(f"{name} must be from 1 to {_MOST_BUCKETS:,}, not {count}")


class _Counting(Operator):
    def bind_with(
        self, count: Any, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        """`count` is `count_codes`, or a device's own version of it."""
        raise NotImplementedError

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        self.bind_with(count_codes, emit, inputs, outputs)

    def bind_cuda(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        from netgraph.kernels.cuda.histogram import count

        self.bind_with(count, emit, inputs, outputs)


@register("AccumulateHistogram")
class AccumulateHistogram(_Counting):
    """current = counts of X: below lower_bound, in each of num_buckets equal buckets, and the rest

    A bucket includes its left edge. NaN is counted in the last count, with the values from
    upper_bound on. accumulated = the sum of `current` over this op's runs.
    """

    lower_bound: float = 0.0
    upper_bound: float = 1.0
    num_buckets: int = 1

    signature = "X -> current, accumulated"
    effects = Effect.STATE
    reads_encoded = True

    def __post_init__(self) -> None:
        _check_bucket_count("num_buckets", self.num_buckets)
        if not 0 < self._scale(FLOAT32)[2] < math.inf:
            raise NetError(
                f"lower_bound ({self.lower_bound:g}) must be below upper_bound "
                f"({self.upper_bound:g}), and float32 must hold the width between them"
            )

    def _scale(self, dtype: np.dtype) -> tuple[Any, ...]:
        lower, upper, count = map(
            dtype.type, (self.lower_bound, self.upper_bound, self.num_buckets)
        )
        with np.errstate(all="ignore"):
            return lower, upper, (upper - lower) / count, count

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        require_dtype("X", as_dense_type(inputs[0]), FLOATS)
        return [TensorType([self.num_buckets + 2], INT64)] * 2

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if inputs[0].encoding is None:
            return None
        values = stored_values(graph, inputs[0])
        op = _AccumulateWithZeros(
            lower_bound=self.lower_bound,
            upper_bound=self.upper_bound,
            num_buckets=self.num_buckets,
            zeros=implicit_zeros(inputs[0]),
            dtype=values.dtype,
        )
        return graph.add(op, values)

    def bind_with(
        self, count: Any, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        (x,) = inputs
        count(emit, even_bucket, [x, *map(emit.constant, self._scale(x.dtype))], outputs[0])
        self.accumulate(emit, *outputs)

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (x,) = inputs
        if x.dtype != FLOAT32:
            return self.bind(emit, inputs, outputs)
        count_even_buckets(emit, x, self._scale(FLOAT32), outputs[0])
        self.accumulate(emit, *outputs)

    def accumulate(self, emit: Emitter, current: Buffer, accumulated: Buffer) -> None:
        total = emit.state("total", current.shape, INT64)
        emit.map(lambda a, b: (a + b, a + b), [total, current], [total, accumulated])

    def reference(self, x: np.ndarray) -> Any:
        lower, upper, width, count = self._scale(x.dtype)
        inside = x[(x >= lower) & (x < upper)]
        inner = np.minimum((inside - lower) / width, count - 1).astype(np.int64)
        below = np.count_nonzero(x < lower)
        counts = [below, *np.bincount(inner, minlength=int(count)), x.size - below - inside.size]
        return np.array(counts, np.int64), np.array(counts, np.int64)

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        return (0,)

    def takes_pitched(self, inputs: Sequence[TensorType]) -> bool:
        return True

    def in_layout(self, axes: Shape, inputs: Sequence[TensorType]) -> Relayout:
        return Relayout(self, outputs=())

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.standard_normal((7, 901)).astype(np.float32)
        x[0, :5] = np.nan, np.inf, -np.inf, -1, 2
        for count in (30, 45, 300):
            yield Sample(x, lower_bound=-1.0, upper_bound=2.0, num_buckets=count)
        yield Sample(x[:2].astype(np.float64), num_buckets=4)
        yield Sample(x[:0])
        yield Sample(x, lower_bound=1.0, upper_bound=1.0, error="lower_bound")
        yield Sample(x, num_buckets=0, error="num_buckets")


class _AccumulateWithZeros(AccumulateHistogram):
    """For the stored values of a sparse tensor. It has `zeros` more."""

    zeros: int
    dtype: np.dtype

    def accumulate(self, emit: Emitter, current: Buffer, accumulated: Buffer) -> None:
        def with_zeros(count: Any, bucket: Any, *zero_and_scale: Any) -> Any:
            return where(bucket == even_bucket(*zero_and_scale), count + self.zeros, count)

        numbers = [
            np.arange(current.size, dtype=INT32),
            self.dtype.type(0),
            *self._scale(self.dtype),
        ]
        emit.map(with_zeros, [current, *map(emit.constant, numbers)], [current])
        super().accumulate(emit, current, accumulated)


def _find_bin(index: int, x: Any, edges: Any, edge_count: int, codes: Any) -> None:
    """The last edge that is not above the value: -1 if there is none, and the very last for NaN."""
    low, high = 0, edge_count
    while low < high:
        middle = (low + high) >> 1
        if x[index] < edges[middle]:
            high = middle
        else:
            low = middle + 1
    codes[index] = low - 1


def _bins_of(emit: Emitter, inputs: Sequence[Buffer], edges: Buffer) -> Buffer:
    codes, at = emit.temporary([sum(x.size for x in inputs)], INT32), 0
    for x in inputs:
        emit.for_each(_find_bin, x.size, x, edges, edges.size, codes[at : at + x.size], cost=10)
        at += x.size
    return codes


def _flattened(inputs: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([x.ravel() for x in inputs])


@register("Histogram")
class Histogram(_Counting):
    """counts[i] = how many values of all the inputs lie in [bin_edges[i], bin_edges[i + 1])

    Values outside the edges, and NaN, are not counted.
    """

    bin_edges: tuple[float, ...]

    signature = "X+ -> counts"
    reads_encoded = True

    def __post_init__(self) -> None:
        if len(self.bin_edges) < 2 or not (np.diff(self.bin_edges) > 0).all():
            raise NetError("bin_edges must be two or more numbers, each above the last")

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype([as_dense_type(x) for x in inputs])
        return [TensorType([len(self.bin_edges) - 1], INT64)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if all(x.encoding is None for x in inputs):
            return None
        counts = graph.apply(self, *(stored_values(graph, x) for x in inputs))
        edges = np.array(self.bin_edges)
        zeros = ((edges[:-1] <= 0) & (edges[1:] > 0)) * sum(map(implicit_zeros, inputs))
        return [elementwise(graph, lambda a, b: a + b, counts, graph.constant(zeros, INT64))]

    def bind_with(
        self, count: Any, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        edges = emit.constant(self.bin_edges, inputs[0].dtype)
        with_overflow = emit.temporary(edges.shape, INT64)
        count(emit, lambda code: code, [_bins_of(emit, inputs, edges)], with_overflow)
        emit.copy(with_overflow[:-1], outputs[0])

    def reference(self, *inputs: np.ndarray) -> Any:
        bins = np.searchsorted(self.bin_edges, _flattened(inputs), "right")
        return np.bincount(bins, minlength=len(self.bin_edges) + 1)[1:-1]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.standard_normal((5, 1000)).astype(np.float32)
        yield Sample(
            x, np.array([np.nan, 0, 2, np.inf], np.float32), bin_edges=[-1.0, 0.0, 0.25, 2.0]
        )
        yield Sample(x[:0].astype(np.float64), bin_edges=[0.0, 1.0])
        yield Sample(x, bin_edges=[1.0, 1.0], error="bin_edges")


_HEADROOM = 1.0001  # so that the largest value is inside the last bin


@register("SelfBinningHistogram")
class SelfBinningHistogram(_Counting):
    """edges = num_bins + 1 points from the least finite value of the inputs to just past the greatest

    counts[i] = how many values lie in [edges[i], edges[i + 1]). The first bin also takes whatever
    is below it, or every finite value if they are all equal. The last count is of NaN and
    +infinity. A logarithmic scale starts no lower than logspace_start. abs bins the magnitudes.
    """

    num_bins: int
    bin_spacing: Literal["linear", "logarithmic"] = "linear"
    logspace_start: float = 1e-24
    abs: bool = False

    signature = "X+ -> edges, counts"

    def __post_init__(self) -> None:
        _check_bucket_count("num_bins", self.num_bins)
        if not self.logspace_start > 0:
            raise NetError(f"logspace_start must be above 0, not {self.logspace_start:g}")

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        shape = [self.num_bins + 1]
        return [TensorType(shape, common_dtype(inputs)), TensorType(shape, INT64)]

    def _edge(self, low: Any, high: Any, fraction: Any) -> Any:
        dtype, any_finite = low.dtype, low <= high
        low, high = cast(low, FLOAT64), cast(high, FLOAT64)
        if self.bin_spacing == "linear":
            edge = low + (high - low) * _HEADROOM * fraction
        else:
            low, high = maximum(low, self.logspace_start), maximum(high, self.logspace_start)
            edge = low * exp(log(1 + (high / low - 1) * _HEADROOM) * fraction)
        return cast(where(any_finite, edge, 0), dtype)

    def bind_with(
        self, count: Any, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        (edges, counts), bins = outputs, self.num_bins
        values, at = emit.temporary([sum(x.size for x in inputs)], edges.dtype), 0
        for x in inputs:
            emit.map(abs if self.abs else lambda x: x, [x.flat()], [values[at : at + x.size]])
            at += x.size
        low, high = emit.temporary([1], edges.dtype), emit.temporary([1], edges.dtype)
        emit.reduce("min", lambda x: where(is_finite(x), x, np.inf), [values], low)
        emit.reduce("max", lambda x: where(is_finite(x), x, -np.inf), [values], high)
        emit.map(self._edge, [low, high, emit.constant(np.linspace(0, 1, bins + 1))], [edges])

        def settled(code: Any, x: Any, first: Any, last: Any) -> Any:
            inner = where((code < 0) | (first == last), 0, where(code < bins, code, bins - 1))
            return where(x < np.inf, inner, bins)

        count(
            emit, settled, [_bins_of(emit, [values], edges), values, edges[:1], edges[-1:]], counts
        )

    def reference(self, *inputs: np.ndarray) -> Any:
        x = np.abs(_flattened(inputs)) if self.abs else _flattened(inputs)
        finite, edges = x[np.isfinite(x)].astype(np.float64), np.zeros(self.num_bins + 1, x.dtype)
        if finite.size:
            linear = self.bin_spacing == "linear"
            finite = finite if linear else np.maximum(finite, self.logspace_start)
            end = finite.min() + np.ptp(finite) * _HEADROOM
            edges[:] = (np.linspace if linear else np.geomspace)(finite.min(), end, edges.size)
        bins = np.searchsorted(edges[1:-1], x, "right") * (edges[0] != edges[-1])
        return edges, np.bincount(np.where(x < np.inf, bins, self.num_bins), minlength=edges.size)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.standard_normal((3, 50)).astype(np.float32)
        yield Sample(x, np.array([np.nan, np.inf, -np.inf, 9], np.float32), num_bins=7)
        yield Sample(x, num_bins=5, bin_spacing="logarithmic", logspace_start=0.125, abs=True)
        yield Sample(np.full(4, 2, np.float32), num_bins=3)
        yield Sample(x[:0], num_bins=2)
        yield Sample(x, num_bins=0, error="num_bins")
