"""Ops that every rank of an MPI job runs together. In a lone process they pass their inputs on."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.errors import NetError, NetgraphWarning, RunError
from netgraph.io.mpi import World, world
from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Effect, HostOperator, Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import FLOAT64, FLOATS, INT64, NUMBERS, TensorType, require
from netgraph.ops.statistics.printing import Periodic

_DRIFT_TOLERANCE = 1e-6  # of a blob's norm; ranks on different CPUs round their updates differently


def _ranks() -> World:
    ranks = world()
    assert ranks is not None, "a lone process expands the op away"
    return ranks


def _what(context: Context) -> str:
    return f"{context.origin.op_type} of {', '.join(context.origin.inputs)}"


class _Collective(Operator):
    effects = Effect.COLLECTIVE
    in_place = None

    def _require_paired(self, tensors: Sequence[Any]) -> None:
        if len(tensors) != self.output_count:
            raise NetError(
                f"it has {len(tensors)} tensors, but {self.output_count} outputs for them"
            )


class _Summing(_Collective):
    """Several tensors travel as one buffer, since an exchange has a fixed cost."""

    average: bool = False

    def _types(self, tensors: Sequence[TensorType]) -> list[TensorType]:
        for tensor in tensors:
            require(tensor.dtype in NUMBERS, f"MPI cannot add {tensor.dtype}")
            require(tensor.dtype in FLOATS or not self.average, "only floats can be averaged")
        kinds = {tensor.dtype.kind for tensor in tensors}
        require(
            len(kinds) == 1, "the tensors must be all floats, or all integers of one signedness"
        )
        return [tensor.like() for tensor in tensors]

    def _start(self, context: Context, arrays: Sequence[np.ndarray]) -> int:
        size, dtype = sum(each.size for each in arrays), np.result_type(*arrays)
        bucket = context.state.get("bucket")
        if bucket is None or (bucket.size, bucket.dtype) != (size, dtype):
            bucket = context.state["bucket"] = np.empty(size, dtype)
        np.concatenate([each.reshape(-1) for each in arrays], out=bucket)
        return _ranks().start_sum(_what(context), bucket)

    def _finish(self, number: int, outputs: Sequence[np.ndarray]) -> None:
        bucket, ends = _ranks().finish(number), np.cumsum([each.size for each in outputs])
        if bucket.size != ends[-1]:
            raise RunError(f"{bucket.size} values were sent, and its tensors have {ends[-1]}")
        scale = 1 / _ranks().size if self.average else 1
        for part, output in zip(np.split(bucket, ends[:-1]), outputs, strict=True):
            np.multiply(part.reshape(output.shape), scale, out=output, casting="unsafe")

    def may_overwrite(self, input_index: int, output_index: int) -> bool:
        return True


@register("Allreduce")
class Allreduce(_Summing):
    """Y = the sum of X over the ranks or, with average, its mean; for each X"""

    signature = "X+ -> Y+"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        self._require_paired(inputs)
        return self._types(inputs)

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        return None if world() else inputs

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        def exchange(context: Context, *arrays: np.ndarray) -> None:
            self._finish(self._start(context, arrays[: len(inputs)]), arrays[len(inputs) :])

        emit.host(exchange, inputs, outputs)

    def reference(self, *inputs: np.ndarray) -> Any:
        return inputs

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.standard_normal((2, 3)), np.zeros((0, 2)), outputs=2, average=True)
        yield Sample(np.arange(3), average=True, error="floats")


@register("StartAllreduce")
class StartAllreduce(_Summing):
    """Starts an Allreduce and lets the net go on. FinishAllreduce takes the ticket"""

    signature = "X+ -> ticket"
    bookkeeping = ("ticket",)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        self._types(inputs)
        return [TensorType([1], INT64)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        return None if world() else [graph.constant([0], INT64)]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        def start(context: Context, *arrays: np.ndarray) -> None:
            arrays[-1][0] = self._start(context, arrays[:-1])

        emit.host(start, inputs, outputs)

    def reference(self, *inputs: np.ndarray) -> Any:
        return np.zeros(1, INT64)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.standard_normal((2, 3)), np.zeros((0, 2)))
        yield Sample(np.ones(2, bool), error="bool")


@register("FinishAllreduce")
class FinishAllreduce(_Summing):
    """Y = the sum or, with average, the mean over the ranks of each X given to StartAllreduce"""

    signature = "ticket, X+ -> Y+"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        ticket, *tensors = inputs
        require(ticket.key == ((1,), INT64, None), "the ticket must come from StartAllreduce")
        self._require_paired(tensors)
        return self._types(tensors)

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        return None if world() else inputs[1:]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        def finish(context: Context, ticket: np.ndarray, *arrays: np.ndarray) -> None:
            self._finish(int(ticket[0]), arrays)

        emit.host(finish, inputs[:1], outputs)

    def reference(self, ticket: np.ndarray, *inputs: np.ndarray) -> Any:
        return inputs

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(np.zeros(1, INT64), rng.standard_normal(3), np.zeros(0), outputs=2)
        yield Sample(np.zeros(2), np.zeros(2), error="ticket")


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype != object


@register("Broadcast")
class Broadcast(_Collective, HostOperator):
    """Y = the X of rank `root`, for each X. Shapes must agree; text and sparse blobs stay as they are"""

    root: int = 0

    signature = "X+ -> Y+"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [each.like() for each in inputs]

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        self._require_paired(inputs)
        ranks = world()
        size = ranks.size if ranks else 1
        require(0 <= self.root < size, f"root must be a rank below {size}, not {self.root}")
        return [
            ranks.broadcast(f"Broadcast of {name}", x, self.root) if ranks and _is_numeric(x) else x
            for name, x in zip(context.origin.inputs, inputs, strict=True)
        ]

    def reference(self, *inputs: np.ndarray) -> Any:
        return inputs

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.standard_normal((2, 3)), np.zeros(0, bool), outputs=2)
        yield Sample(np.zeros(2), root=-1, error="root")


@register("Allgather")
class Allgather(_Collective, HostOperator):
    """Y = the ranks' X, joined along the first axis, in which they may differ

    A scalar counts as one row. With average, Y is also divided by the number of ranks.
    """

    average: bool = False

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        (x,), ranks = inputs, world()
        require(_is_numeric(x), "X must be a dense numeric tensor")
        require(x.dtype.kind == "f" or not self.average, "only floats can be averaged")
        if ranks is None:
            return [np.atleast_1d(x)]
        joined = np.concatenate(ranks.gather(_what(context), x))
        return [np.divide(joined, ranks.size, out=joined) if self.average else joined]

    def reference(self, x: np.ndarray) -> Any:
        return np.atleast_1d(x)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.standard_normal((2, 3)), average=True)
        yield Sample(np.zeros((0, 2), np.int32))
        yield Sample(np.arange(3), average=True, error="floats")


@register("Barrier")
class Barrier(_Collective):
    """Waits until every rank gets here. It is an error if their `label`s differ"""

    label: str = ""

    signature = "->"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return []

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        return None if world() else []

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        emit.host(lambda context: _ranks().barrier(f"Barrier {self.label}".strip()), [])

    def reference(self) -> Any:
        return ()

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(label="start")


class Drifted(NamedTuple):
    """What a CheckReplicas op reports to the workspace's listeners."""

    net: str
    step: int
    blob: str
    ranks: tuple[int, ...]
    message: str


@register("CheckReplicas")
class CheckReplicas(_Collective, Periodic):
    """On one step in every_n, compares the sum and norm of each X between the ranks

    A difference goes to the workspace's monitor as a finding or, without one, is a warning.
    """

    signature = "X+ ->"

    @property
    def period(self) -> int:
        return self.every_n if world() else 1

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return []

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        return None if world() else []

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        moments = emit.temporary([len(inputs), 2], FLOAT64)
        for index, x in enumerate(inputs):
            flat, row = x.reshape(x.size), moments[index]
            emit.reduce("sum", lambda v: cast(v, FLOAT64), [flat], row[0:1])
            emit.reduce("sum", lambda v: cast(v, FLOAT64) * cast(v, FLOAT64), [flat], row[1:2])
        emit.host(_compare_replicas, [moments])

    def reference(self, *inputs: np.ndarray) -> Any:
        return ()

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.standard_normal(3), np.zeros(0))
        yield Sample(np.zeros(3), every_n=0, error="every_n")


def _compare_replicas(context: Context, moments: np.ndarray) -> None:
    """Each blob is reported once. The odd ranks are those outside the largest group that agrees."""
    ranks, reported = _ranks(), context.state.setdefault("reported", set())
    by_blob = np.stack(ranks.gather(_what(context), moments), axis=1)
    by_blob[..., 1] **= 0.5
    for name, found in zip(context.origin.inputs, by_blob, strict=True):
        tolerance = _DRIFT_TOLERANCE * found[:, 1].max(initial=0, where=np.isfinite(found[:, 1]))
        agree = np.isclose(found[:, None], found, 0, tolerance, equal_nan=True).all(axis=2)
        odd = tuple(np.flatnonzero(~agree[agree.sum(axis=1).argmax()]).tolist())
        if odd and name not in reported:
            reported.add(name)
            message = (
                f"The replicas of {name!r} have drifted apart by step {context.step}: "
                f"it differs on rank {', '.join(map(str, odd))}."
            )
            heard = context.report(Drifted(context.net_name, context.step, name, odd, message))
            if not heard and ranks.rank == 0:
                warnings.warn(message, NetgraphWarning, stacklevel=1)
