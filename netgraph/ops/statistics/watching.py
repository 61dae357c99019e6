"""The ops that WatchBlobs adds."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter, HostFunction
from netgraph.ir.expr import cast
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Effect, Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import FLOAT64, INT64, TensorType, computed_as, is_float, require
from netgraph.ops.sparse.zeros import as_dense_type
from netgraph.ops.statistics.measure import Measure, measure
from netgraph.ops.statistics.printing import Periodic
from netgraph.ops.statistics.summary import HEADER, MOMENTS, NO_MOMENTS, Header, Statistics
from netgraph.primitives import concatenate, elementwise


class Watched(NamedTuple):
    """What a ReportWatched op reports to the workspace's listeners."""

    net: str
    step: int
    names: tuple[str, ...]
    """The blobs that hold the records."""
    starts: np.ndarray
    """Where each record starts in `records`, and where the last ends."""
    records: np.ndarray


def _empty_record(dtype: np.dtype) -> np.ndarray:
    return np.concatenate([Header(dtype, (0,), 0).encode(), NO_MOMENTS])


@register("Remember")
class Remember(Periodic):
    """Y = X, on one run in every_n"""

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return inputs

    def reference(self, x: np.ndarray) -> Any:
        return x

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.standard_normal((2, 3)), differentiable=())
        yield Sample(np.zeros(0, np.int32))


@register("Watch")
class Watch(Periodic):
    """record = X's dtype, shape and `monitor.Statistics`, as one float64 vector

    With channel_axis, the record also has statistics per index of that axis, if X has two or more.
    With `before`, it is of X - before. With floats_only, an X of another type counts as empty.
    """

    histogram: bool = True
    channel_axis: int | None = None
    floats_only: bool = False

    signature = "X, before? -> record"
    in_place = ((1, 0),)
    reads_encoded = True

    def _axis(self, rank: int) -> int | None:
        if self.channel_axis is None or rank < 2:
            return None
        require(-rank <= self.channel_axis < rank, f"X has no axis {self.channel_axis}")
        return self.channel_axis % rank

    def _measure(self, x: TensorType) -> Measure:
        return Measure(header=Header.of(x, self.histogram), channel_axis=self._axis(x.ndim))

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, *before = inputs
        for each in before:
            require(each.key == x.key and not x.encoding, "X and `before` must be dense and alike")
        if self._passes_over(x):
            return [TensorType([HEADER + MOMENTS], FLOAT64)]
        return self._measure(x).infer([x])

    def _passes_over(self, x: TensorType) -> bool:
        return self.floats_only and not is_float(as_dense_type(x).dtype)

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, *before = inputs
        if self._passes_over(x):
            return [graph.constant(_empty_record(as_dense_type(x).dtype))]
        if before:
            wide = computed_as(x.dtype) if is_float(x.dtype) else FLOAT64
            x = elementwise(graph, lambda a, b: cast(a, wide) - cast(b, wide), x, *before)
        return [measure(graph, x, self.histogram, self._axis(x.ndim))]

    def reference(self, x: np.ndarray, before: np.ndarray | None = None) -> Any:
        if self.floats_only and not is_float(x.dtype):
            return _empty_record(x.dtype)
        if before is not None:
            wide = computed_as(x.dtype) if is_float(x.dtype) else FLOAT64
            x = np.asarray(x.astype(wide) - before.astype(wide))
        header = Header.of(TensorType(x.shape, x.dtype), self.histogram)
        found = Statistics.of(x, self.histogram, self._axis(x.ndim))
        return np.concatenate([header.encode(), found.to_array()])

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.standard_normal((3, 5, 7)).astype(np.float32)
        x[0, 0, :4] = 0, np.nan, np.inf, -np.inf
        yield Sample(x[1:])
        yield Sample(x, channel_axis=1)
        yield Sample(np.arange(-3, 9), histogram=False)
        yield Sample(x[:0])
        yield Sample(x[1], x[2], histogram=False)
        yield Sample(np.arange(3), floats_only=True)
        yield Sample(x, channel_axis=3, error="axis 3")


class _Call(Operator):
    """Returns to Python for `function(context, *inputs)`."""

    function: HostFunction
    effects = Effect.IO

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return []

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        emit.host(self.function, inputs)


@register("ReportWatched")
class ReportWatched(Periodic):
    """Hands the records of Watch ops to the workspace's monitors, all in one return to Python"""

    signature = "records+ ->"
    effects = Effect.IO

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        for each in inputs:
            is_record = each.dtype == FLOAT64 and each.ndim == 1 and each.size >= HEADER + MOMENTS
            require(is_record, "its inputs must be the outputs of Watch ops")
        return []

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        starts = list(itertools.accumulate((each.size for each in inputs), initial=0))
        return graph.add(
            _Call(function=self._report),
            concatenate(graph, inputs, 0),
            graph.constant(starts, INT64),
        )

    def _report(self, context: Context, records: np.ndarray, starts: np.ndarray) -> None:
        """The records are a view: a listener copies what it keeps."""
        names = context.origin.inputs
        context.report(Watched(context.net_name, context.step, names, starts.copy(), records))

    def reference(self, *records: np.ndarray) -> Any:
        return ()

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(Watch().reference(np.zeros(0)), Watch().reference(np.ones(3)))
        yield Sample(np.zeros(3), error="Watch")
