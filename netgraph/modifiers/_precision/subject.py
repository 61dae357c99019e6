"""The net that is being converted: its weights, its samples, and runs on them."""

import collections
import math
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from netgraph import core
from netgraph.errors import InputError, NetError, RunError
from netgraph.io.fills import add_fills
from netgraph.ir.blob import name_of
from netgraph.ir.dataflow import Dataflow
from netgraph.ir.types import CODE_OF_DTYPE, FLOAT32, TensorType, is_float
from netgraph.modifiers._deployment import remove_from_init_net
from netgraph.modifiers._precision.draft import (
    Draft,
    Rewrite,
    names_in_nested_nets,
    with_single_writes,
)
from netgraph.modifiers._precision.errors import Errors
from netgraph.modifiers._weights import loaded_weights, randomly_filled
from netgraph.ops.statistics.summary import Statistics, decode_record
from netgraph.proto import NetDef, OperatorDef
from netgraph.runtime.shapes import infer_ops
from netgraph.workspace import Workspace

Sample: TypeAlias = Mapping[Any, Any]

_TIMED_RUNS, _TIMED_SECONDS = 30, 0.3


class ToleranceError(RunError):
    """No useful part of the net can take the lower precision and stay within the tolerance."""


class Comparison(NamedTuple):
    """A net before and after. The times are of the first sample, on this machine."""

    bytes_before: int
    bytes_after: int
    seconds_before: float
    seconds_after: float
    error: float


class Runner:
    """A draft in a workspace of its own. Call it on a sample for the blobs that were asked for."""

    def __init__(self, draft: Draft, outputs: Collection[str]) -> None:
        self.workspace, self._outputs = Workspace(), outputs
        for name in draft.weights.keys() & draft.names_read().union(outputs):
            self.workspace.feed_blob(name, draft.weights[name])
        self.workspace.create_net(draft.net, outputs=outputs)
        self._name = draft.net.name

    def run(self, sample: Sample) -> None:
        for name, value in sample.items():
            self.workspace.feed_blob(name, value)
        self.workspace.seed(0)
        self.workspace.run_net(self._name)

    def __call__(self, sample: Sample) -> dict[str, Any]:
        self.run(sample)
        return {name: self.workspace.fetch_blob(name) for name in self._outputs}


def checked_samples(samples: Any) -> Iterable[Sample]:
    """Something that can be gone through several times."""
    if isinstance(samples, Mapping):
        return [samples]
    if not isinstance(samples, Iterable) or isinstance(samples, str | bytes | np.ndarray):
        raise NetError(f"samples must be dicts of arrays by name, not a {type(samples).__name__}.")
    return list(samples) if isinstance(samples, Iterator) else samples


def checked_tolerance(tolerance: Any) -> float:
    if not isinstance(tolerance, int | float | np.floating) or not 0 < tolerance < math.inf:
        raise NetError(f"tolerance must be a number above 0, not {tolerance!r}.")
    return float(tolerance)


def _types_of(values: Mapping[str, Any]) -> dict[str, TensorType]:
    arrays = {name: x for name, x in values.items() if isinstance(x, np.ndarray | np.generic)}
    return {n: TensorType(x.shape, x.dtype) for n, x in arrays.items() if x.dtype in CODE_OF_DTYPE}


class Subject:
    def __init__(self, net: core.Net, init_net: core.Net | None, samples: Iterable[Sample]) -> None:
        self._net, self._init_net, self._samples = net, init_net, samples
        self.sample_count = 0
        """Known once they have all been gone through."""
        self.first = next(self.samples(), {})
        if not self.first:
            raise InputError("There is no sample to run the net on.")
        flow = Dataflow(net.Proto())
        self.outputs = flow.outputs()
        if not self.outputs:
            raise NetError("The net has no outputs to compare.")
        self.original = Draft(net.Proto(), self._weights(flow))
        self.draft, self._old_names = with_single_writes(self.original, self.outputs)
        self.constants = self.draft.constants()
        self.by_name = names_in_nested_nets(self.draft.net).union(self.outputs)
        """The blobs that must keep their names and their dtypes."""
        writes = collections.Counter(each.blob for each in Dataflow(self.draft.net).writes)
        self.rewritten = {name for name, count in writes.items() if count > 1}
        """The names that still take several values. Ops that use them are left alone."""
        self.exact = Runner(self.original, self.outputs)
        for name, value in self.exact(self.first).items():
            if is_float(np.asarray(value).dtype) and np.isnan(value).any():
                raise RunError(f"{name!r} has a NaN before any change: diagnose the net first.")
        self.types = self._inferred_types()
        """The type of each numeric blob, on the first sample."""

    def _weights(self, flow: Dataflow) -> dict[str, np.ndarray]:
        values, weights = loaded_weights(self._net, self._init_net), {}
        random = randomly_filled(self._init_net)
        written = {write.blob for step in flow.steps for write in step.writes}
        for name in [*flow.needed(), *(name for name in self.outputs if name not in written)]:
            if name in self.first:
                continue
            if name not in values:
                raise NetError(
                    f"{name!r} is in no sample and is no weight. Give the init net, or put the "
                    "weights in net.initializers."
                )
            if name in random:
                raise NetError(f"The init net fills {name!r} at random: give the trained weights.")
            if name in written:
                raise NetError(f"The net updates {name!r}. Apply ExtractInference to it first.")
            weights[name] = values[name]
        return weights

    def _inferred_types(self) -> dict[str, TensorType]:
        fed = Workspace()  # which gives Python's numbers and lists their dtypes
        for name, value in self.first.items():
            fed.feed_blob(name, value)
        given = {name: fed.fetch_blob(name) for name in self.first}
        given |= self.draft.weights
        types, ops = _types_of(given), self.draft.net.op
        inferred = infer_ops(self.draft.net, dict(types), {name: given[name] for name in types})
        for op, found in zip(ops, inferred, strict=True):
            for name, each in zip(op.output, found.outputs, strict=True):
                if each is not None:
                    types[name] = TensorType(each.shape, each.dtype, each.encoding)
        unknown = [name for op in ops for name in op.output if name not in types]
        if unknown:  # their shapes depend on data
            runner = Runner(self.draft, unknown)
            runner.run(self.first)
            made = filter(runner.workspace.has_blob, unknown)
            types |= _types_of({name: runner.workspace.fetch_blob(name) for name in made})
        return types

    def samples(self) -> Iterator[dict[str, Any]]:
        expected = None
        for number, sample in enumerate(self._samples):
            if not isinstance(sample, Mapping):
                raise InputError(f"Sample {number} is a {type(sample).__name__}, not a dict.")
            named = {name_of(name): value for name, value in sample.items()}
            if named.keys() != (expected := expected or named.keys()):
                raise InputError(f"Sample {number} has other inputs than the first.")
            self.sample_count = max(self.sample_count, number + 1)
            yield named

    def is_float32(self, name: str) -> bool:
        found = self.types.get(name)
        return found is not None and found.dtype == FLOAT32 and found.encoding is None

    def old_name(self, name: str) -> str:
        return self._old_names.get(name, name)

    def label(self, op: OperatorDef) -> str:
        return op.name or self.old_name(op.output[0])

    def values_of(self, draft: Draft, names: Collection[str]) -> dict[str, np.ndarray]:
        """Work out these constants of the draft."""
        made, known = [name for name in names if name not in draft.weights], draft.constants()
        ops = [op for op in draft.net.op if op.output and known.issuperset(op.output)]
        values = Runner(Draft(NetDef(op=ops), draft.weights), made)({}) if made else {}
        return {name: values[name] if name in values else draft.weights[name] for name in names}

    def watch(
        self, draft: Draft, names: Collection[str], by_channel: Collection[str] = ()
    ) -> dict[str, Statistics]:
        """Each blob's statistics over all the samples. The channels are the last axis."""
        rewrite, records = Rewrite(draft, self.outputs), {}

        def add_watches(blobs: Iterable[str]) -> None:
            for name in (name for name in blobs if name in names):
                record = rewrite.fresh(f"{name}/watch")
                args = {"channel_axis": -1} if name in by_channel else {}
                records[name] = rewrite.add("Watch", [name], record, histogram=False, **args)

        add_watches(self.first)
        for op in draft.net.op:
            rewrite.neighbour = rewrite.copy(op)
            add_watches(op.output)
        runner = Runner(Draft(rewrite.net, rewrite.weights), list(records.values()))
        totals: dict[str, Statistics] = {}
        for found in map(runner, self.samples()) if records else ():
            for name, record in records.items():
                new = decode_record(found[record])
                totals[name] = totals[name].merge(new) if name in totals else new
        return totals

    def error_of(self, runner: Runner) -> tuple[float, Sample]:
        """The worst output's error over all the samples, and the sample that fares worst."""
        errors, worst = Errors(), (-1.0, self.first)
        for sample in self.samples():
            pair = self.exact(sample), runner(sample)
            errors.add(*pair)
            worst = max(worst, (Errors().add(*pair).worst, sample), key=lambda each: each[0])
        return errors.worst, worst[1]

    def errors_by_blob(self, draft: Draft, sample: Sample) -> dict[str, float]:
        """The error of each float32 blob that the draft has too, whatever its dtype is there."""
        made = {name for op in draft.net.op for name in op.output}
        names = [name for op in self.draft.net.op for name in op.output if self.is_float32(name)]
        names = [name for name in names if name in made]
        return Errors().add(*(Runner(x, names)(sample) for x in (self.draft, draft))).by_blob()

    def compare(self, draft: Draft, runner: Runner, error: float) -> Comparison:
        sizes = self.original.weight_bytes(), draft.weight_bytes()
        before, after = _best_seconds([self.exact, runner], self.first)
        return Comparison(*sizes, before, after, error)

    def commit(self, draft: Draft) -> None:
        """Make the draft the user's net. Its weights go where the old ones came from."""
        net, old = self._net, self.original.weights
        changed = {name: x for name, x in draft.weights.items() if old.get(name) is not x}
        stale = {name for name in old if draft.weights.get(name) is not old[name]}
        had_initializers = bool(net.initializers)
        net.Proto().CopyFrom(draft.net)
        for name in stale.intersection(net.initializers):
            del net.initializers[name]
        if self._init_net is not None:
            init = self._init_net.Proto()
            declared = bool(init.external_output)
            remove_from_init_net(init, stale, draft.net)
        if had_initializers:
            net.initializers.update(changed)
        elif self._init_net is not None:
            add_fills(init, changed)
            init.external_output[:] = dict.fromkeys([*init.external_output, *changed] * declared)
        else:  # a bare NetDef has nowhere else to keep them
            fills = NetDef()
            add_fills(fills, changed)
            del net.Proto().op[:]
            net.Proto().op.extend([*fills.op, *draft.net.op])
            net.Proto().external_input[:] = [
                n for n in draft.net.external_input if n not in changed
            ]


def _best_seconds(runners: Sequence[Runner], sample: Sample) -> list[float]:
    """They take turns, so that a busy machine slows them alike."""
    best, stop = [math.inf] * len(runners), time.perf_counter() + _TIMED_SECONDS
    for turn in range(_TIMED_RUNS):
        for at, runner in enumerate(runners):
            start = time.perf_counter()
            runner.run(sample)
            best[at] = min(best[at], time.perf_counter() - start)
        if turn >= 2 and time.perf_counter() > stop:
            break
    return best
