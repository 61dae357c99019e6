"""Leaving ops out of an imported net, in which every blob is written once."""

from collections.abc import Collection, Iterable

from netgraph.ir.dataflow import Dataflow
from netgraph.proto import NetDef

STAND_IN = "onnx::"
"""What the type of an op starts with that stands for an unsupported ONNX node."""


def _remove(net: NetDef, positions: Iterable[int]) -> None:
    for at in sorted(positions, reverse=True):
        del net.op[at]


def keep_ops_leading_to(net: NetDef, outputs: Collection[str]) -> None:
    live, unneeded = set(outputs), []
    for at, step in reversed(list(enumerate(Dataflow(net).steps))):
        if live.isdisjoint(each.blob for each in step.writes):
            unneeded.append(at)
        else:
            live.update(each.blob for each in step.reads)
    _remove(net, unneeded)


def drop_stand_ins(net: NetDef, outputs: Collection[str]) -> bool:
    """And all that follows from them. If an output does, change nothing and return False."""
    if not any(op.type.startswith(STAND_IN) for op in net.op):
        return True
    lacking, blocked = set[str](), []
    for at, (op, reads, writes) in enumerate(Dataflow(net).steps):
        if op.type.startswith(STAND_IN) or not lacking.isdisjoint(each.blob for each in reads):
            lacking.update(each.blob for each in writes)
            blocked.append(at)
    if lacking.isdisjoint(outputs):
        _remove(net, blocked)
    return lacking.isdisjoint(outputs)
