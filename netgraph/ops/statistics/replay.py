"""Running the ops of a net again, one at a time, on values of the caller's choosing."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from netgraph._settings import settings
from netgraph.ir.arguments import nested_nets
from netgraph.ir.blob import with_nested_ops
from netgraph.ir.dataflow import Dataflow, Read, Step, Write, is_probe, real_readers
from netgraph.ir.operator import Effect, Operator
from netgraph.ir.origin import OnnxNode
from netgraph.ir.registry import OPERATORS, parse_quietly
from netgraph.proto import NetDef, OperatorDef

Runner = Callable[[Mapping[str, Any]], dict[str, Any]]
Apart = Callable[[NetDef], Runner]
"""Creates a net in a workspace of its own."""

_MOST_NETS_KEPT, _LARGEST_KEPT = 256, 4 << 20


def can_replay(op: OperatorDef) -> bool:
    """Whether running it again gives the same results, and does nothing else."""
    if is_probe(op) or op.type not in OPERATORS:
        return is_probe(op)
    if inner := [each for net in nested_nets(op) for each in net.op]:
        return all(map(can_replay, inner))
    cls = OPERATORS[op.type]
    if cls.effects & Effect.IO:
        return False
    if cls.is_repeatable is Operator.is_repeatable:
        return not cls.effects
    return parse_quietly(op).is_repeatable


def decides_on(read: Read) -> bool:
    """Whether a NaN there would make a wrong integer. Not if the op takes a shape or looks for NaN."""
    op, slot = read
    tests_for_nan = op.type in ("IsNaN", "IsInf") or (
        len(op.input) == 2 and len(set(op.input)) == 1
    )
    return not tests_for_nan and slot not in getattr(OPERATORS.get(op.type), "shape_only", ())


def results_of(flow: Dataflow, declared: Sequence[str]) -> list[Write]:
    """Where a bad value does harm: the outputs, the losses and the state that the net updates.

    Every blob of a built net can be fetched, so there an op that nothing reads gives an output too.
    """
    incoming = {write.blob for write in flow.writes if write.op is None}
    found = [flow.last[name] for name in declared if name in flow.last]
    steps = [step for step in flow.steps if step.writes and not is_probe(step.op)]
    read = {write for step in steps for write in step.reads}
    for op, _, writes in steps:
        is_end = read.isdisjoint(writes) and not (declared and OnnxNode.of(op))
        for write in writes:
            readers = [each.op for each in real_readers(write) if each.op.output]
            is_state = write.is_last and write.blob in incoming and write not in read
            is_loss = not op.is_gradient_op and readers and all(r.is_gradient_op for r in readers)
            if is_state or is_loss or (is_end and write.blob in op.output):
                found.append(write)
    return list(dict.fromkeys(found))


def _anonymous(op: OperatorDef) -> tuple[NetDef, dict[str, str]]:
    """A net of the op on the CPU, and its blobs' new names. Ops that are alike give equal nets."""
    net = NetDef(op=[op])
    for each in with_nested_ops(net.op[0]):
        each.ClearField("device_option")
    if any(nested_nets(op)):
        return net, {}
    names = {name: str(at) for at, name in enumerate(dict.fromkeys([*op.input, *op.output]))}
    (copy,) = net.op
    copy.input[:], copy.output[:] = map(names.get, op.input), map(names.get, op.output)  # type: ignore[arg-type]
    copy.ClearField("name")
    copy.ClearField("debug_info")
    return net, names


class Replayer:
    """Ops run without any optimisation. Those that are alike share one plan."""

    def __init__(self, apart: Apart) -> None:
        self._apart = apart
        self._runners: dict[bytes, Runner] = {}

    def run(self, step: Step, values: Mapping[Write, Any]) -> dict[Write, Any]:
        """The op's outputs. A nested net may leave some unwritten."""
        results = self.run_op(step.op, {w.blob: values[w] for w in step.reads if w in values})
        return {write: results[write.blob] for write in step.writes if write.blob in results}

    def run_op(self, op: OperatorDef, blobs: Mapping[str, Any]) -> dict[str, Any]:
        net, names = _anonymous(op)
        key = net.SerializeToString()
        with settings.override(optimize=False, winograd=False):
            runner = self._runners.pop(key, None) or self._apart(net)
            results = runner({names.get(name, name): value for name, value in blobs.items()})
        size = sum(x.nbytes for x in (*blobs.values(), *results.values()) if type(x) is np.ndarray)
        if names and size + len(key) <= _LARGEST_KEPT:
            self._runners[key] = runner
            if len(self._runners) > _MOST_NETS_KEPT:
                del self._runners[next(iter(self._runners))]
        if not names:
            return results
        return {name: results[names[name]] for name in op.output if names[name] in results}
