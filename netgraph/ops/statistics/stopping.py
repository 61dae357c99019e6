"""The ops that `CheckFinite("*")` adds. They test a net's results, and look for the cause later."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from google.protobuf.message import DecodeError

from netgraph._settings import settings
from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.dataflow import Dataflow, Write
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast, is_finite
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Effect, Operator, Relayout, Sample
from netgraph.ir.origin import shown_type
from netgraph.ir.registry import register
from netgraph.ir.types import FLOAT16, FLOAT32, Shape, TensorType, computed_as, is_float, require
from netgraph.kernels.launcher import Signal
from netgraph.ops.sparse.zeros import stored_values
from netgraph.ops.statistics.finite import NonFiniteError, complaint, first_bad, where_built
from netgraph.ops.statistics.harm import Source, Trace
from netgraph.ops.statistics.replay import Replayer
from netgraph.proto import NetDef

_TESTS = {
    "any": lambda x: ~is_finite(x),
    "nan": lambda x: x != x,
    "overflow": lambda x: x == np.inf,
}


class _Count(Operator):
    """The first input, plus how many values of the second pass a test."""

    test: str

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like()]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (before, x), test = inputs, _TESTS[self.test]
        with emit.once_for_weights(x):
            found = emit.temporary([1] * x.ndim, FLOAT32)
            emit.reduce(
                "sum", lambda v: cast(test(cast(v, computed_as(v.dtype))), FLOAT32), [x], found
            )
        emit.map(lambda a, b: a + b, [before, found.reshape(*before.shape)], outputs)

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        return (1,)

    def takes_pitched(self, inputs: Sequence[TensorType]) -> bool:
        return True

    def in_layout(self, axes: Shape, inputs: Sequence[TensorType]) -> Relayout:
        return Relayout(self, (1,), ())


def _counted(graph: Graph, count: Value, test: str, tensors: Iterable[Value]) -> Value:
    for x in (stored_values(graph, each) for each in tensors):
        if is_float(x.dtype):
            count = graph.apply(_Count(test=test), count, x)
    return count


def _require_count(count: TensorType) -> None:
    require(count.dtype == FLOAT32 and count.shape == (1,), "a count must be one float32")


@register("CountNonFinite")
class CountNonFinite(Operator):
    """total = count + the number of NaNs and infinities in X

    With which="hidden", it counts only those that may do harm without reaching an output as such:
    +inf if X is float16, and the NaNs in `sources` if X, which was made from them, is not a float.
    """

    which: Literal["all", "hidden"] = "all"

    signature = "count, X, sources* -> total"
    in_place = ((0, 0),)
    reads_encoded = True

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        _require_count(inputs[0])
        return [inputs[0].like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        count, x, *sources = inputs
        if self.which == "all":
            return [_counted(graph, count, "any", [x])]
        if x.dtype == FLOAT16:
            return [_counted(graph, count, "overflow", [x])]
        decides = not is_float(x.dtype) and x.encoding is None
        return [_counted(graph, count, "nan", sources if decides else ())]

    def reference(self, count: np.ndarray, x: np.ndarray, *sources: np.ndarray) -> Any:
        if self.which == "all":
            return count + np.count_nonzero(~np.isfinite(x))
        if is_float(x.dtype):
            return count + np.count_nonzero(np.isposinf(x) & (x.dtype == FLOAT16))
        return count + sum(np.count_nonzero(np.isnan(each)) for each in sources)

    def gradient(self, back: Backward) -> None:
        pass

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        count, x = np.ones(1, np.float32), np.array([[1, np.nan], [np.inf, -np.inf]], np.float32)
        yield Sample(count, x, differentiable=())
        yield Sample(count, x[:0], differentiable=())
        yield Sample(count, x.astype(np.float16), which="hidden", differentiable=())
        yield Sample(count, np.arange(2), x, which="hidden", differentiable=())
        yield Sample(x, x, error="one float32")


def pack_ops(net: NetDef) -> bytes:
    return zlib.compress(net.SerializeToString(), 1)


@register("StopAtHarm")
class StopAtHarm(Operator):
    """Stops the run if a NaN or an infinity has done harm, and blames the op that made it

    `ops` is the net so far, compressed. `writes` numbers the values of that net which `values` are:
    first `results` results, then what it takes to run the net again. That is done only if a result
    is not finite or `hidden` is above 0. With `checked`, the bad values must also pass through one
    of those writes, and `seen` must be above 0. The outputs are empty.
    """

    ops: bytes = b""
    writes: tuple[int, ...] = ()
    results: int = 0
    checked: tuple[int, ...] = ()

    signature = "hidden, seen, values* -> released*"
    in_place = None
    reads_encoded = True
    effects = Effect.IO

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        for count in inputs[:2]:
            _require_count(count)
        require(len(inputs) - 2 == len(self.writes), "`writes` must have a number for each value")
        return [TensorType([0], FLOAT32)] * self.output_count

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        hidden, seen, *values = inputs
        alarm = _counted(graph, hidden, "any", values[: self.results])
        stop = _Stop(user=self, encodings=tuple(each.encoding for each in values))
        graph.add(stop, alarm, hidden, seen, *values)
        return [graph.constant(np.zeros(0, FLOAT32))] * self.output_count

    def _flow(self) -> Dataflow:
        try:
            text = zlib.decompressobj().decompress(self.ops, settings.max_file_bytes)
            flow = Dataflow(NetDef.FromString(text))
        except (zlib.error, DecodeError):
            raise NetError("its copy of the net is damaged") from None
        if not all(0 <= each < len(flow.writes) for each in (*self.writes, *self.checked)):
            raise NetError("its copy of the net lacks some of the writes")
        return flow

    def stop_if_harmed(self, context: Context, values: Sequence[Any], spoiled: bool) -> None:
        flow = self._flow()
        held = [flow.writes[each] for each in self.writes]
        given = dict(zip(held[self.results :], values[self.results :], strict=True))
        checked = {flow.writes[each] for each in self.checked}
        replayer = context.state.setdefault("replayer", Replayer(context.apart))
        for source in Trace(flow, held[: self.results], given.get, replayer).run():
            if not checked or not checked.isdisjoint([source.write, *source.carriers]):
                raise _error_of(source, context.step)
        for write, x in zip(held[: self.results], values, strict=False):
            if spoiled and not checked and (found := first_bad(x)):
                more = ["run one by one, the ops do not make it: try NETGRAPH_OPTIMIZE=0"]
                raise _error(write, found, context.step, more)

    def reference(self, *inputs: np.ndarray) -> Any:
        return (np.zeros(0, np.float32),) * self.output_count

    def gradient(self, back: Backward) -> None:
        pass

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        return range(len(inputs))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        net, zero = NetDef(), np.zeros(1, np.float32)
        net.op.add(type="Log", input=["x"], output=["y"])
        args: dict[str, Any] = {"ops": pack_ops(net), "writes": (1, 0), "results": 1}
        x, y = np.array([[1, -1], [0, np.nan]], np.float32)
        yield Sample(zero, zero, y[:1], x[:1], differentiable=(), **args)
        yield Sample(zero, zero, y[:0], x[:0], differentiable=(), **args)
        yield Sample(zero, zero, y, error="a number for each", **args)


def _error(write: Write, found: Any, step: int, more: Sequence[str]) -> NonFiniteError:
    made_by, place = (shown_type(write.op), where_built(write.op)) if write.op else ("", "")
    return complaint(write.blob, found, step, write.op_index, made_by, more, place)


def _error_of(source: Source, step: int) -> NonFiniteError:
    more = [f"there, {' and '.join(source.operands)}"] * bool(source.operands)
    more += [f"input {name!r}: {found}" for name, found in source.ranges.items()]
    if source.harms not in (None, source.write):
        more.append(f"it spoils {source.harms.blob!r}")  # type: ignore[union-attr]
    return _error(
        source.write, (source.position, source.value, source.count, source.size), step, more
    )


class _Stop(Operator):
    user: StopAtHarm
    encodings: tuple[Any, ...]

    effects = Effect.IO
    reads_encoded = True

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return []

    def _examine(self, context: Context, *arrays: np.ndarray) -> None:
        counts = alarm, hidden, seen = [float(each[0]) for each in arrays[:3]]
        # What was harmless on one step, such as a mask that overflows, is there on the next too.
        if (self.user.checked and not seen) or counts == context.state.get("cleared"):
            return
        pairs = zip(self.encodings, arrays[3:], strict=True)
        values = [x if encoding is None else encoding.decode(x.copy()) for encoding, x in pairs]
        self.user.stop_if_harmed(context, values, alarm > hidden)
        context.state["cleared"] = counts

    def bind(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        emit.check(lambda alarm: alarm == 0, inputs[:1], self._examine, shown=inputs)

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        emit.signal_unless(lambda alarm: alarm == 0, inputs[:1], Signal(self._examine, inputs))

    def weight_inputs(self, inputs: Sequence[TensorType]) -> Sequence[int]:
        return range(3, len(inputs))
