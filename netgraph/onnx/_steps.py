"""The ops of a net that an export needs, in the order and the groups in which it writes them."""

import collections
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from netgraph.compiler.instruction import Instruction, parse_net
from netgraph.ir.arguments import nested_nets
from netgraph.ir.origin import OnnxNode
from netgraph.ir.registry import parse_quietly
from netgraph.onnx._original import Untouched
from netgraph.ops.control import Do
from netgraph.proto import NetDef, OperatorDef


class Step(NamedTuple):
    op: OperatorDef
    instruction: Instruction
    used: list[str]
    """Those of its results that are read later."""


def _opened(net: NetDef) -> Iterator[OperatorDef]:
    """With the ops of each Do in its place."""
    for op in net.op:
        if any(nested_nets(op)) and isinstance(parsed := parse_quietly(op), Do):
            yield from _opened(parsed.bound(op.input, op.output))
        else:
            yield op


def steps_of(net: NetDef) -> list[Step]:
    net = NetDef(op=_opened(net), external_input=net.external_input)
    return [Step(op, each, []) for op, each in zip(net.op, parse_net(net), strict=True)]


def needed(steps: Sequence[Step], wanted: Collection[str]) -> tuple[list[Step], set[str]]:
    """The steps that `wanted` depends on, and the blobs that are needed from before them."""
    live, kept = set(wanted), []
    for op, each, _ in reversed(steps):
        if used := [name for name in dict.fromkeys(each.writes) if name in live]:
            kept.append(Step(op, each, used))
            live.difference_update(used)
            live.update(each.reads)
    return kept[::-1], live


def overwritten_aliases(steps: Sequence[Step]) -> Iterator[Instruction]:
    """The ops that write in place to storage that has two names, which ONNX cannot say."""
    shared: set[str] = set()
    for _, each, _ in steps:
        if shared.intersection(each.reads).intersection(each.writes):
            yield each
        shared.difference_update(each.writes)
        if each.op.shares_storage and each.reads[0] != each.writes[0]:
            shared.update((each.reads[0], each.writes[0]))


def grouped(
    steps: Sequence[Step], wanted: Collection[str], untouched: Mapping[int, Untouched]
) -> Iterator[tuple[Untouched | None, list[Step]]]:
    """The steps of each node that can be written as one come together."""
    members, readers = collections.defaultdict(list), collections.defaultdict(set)
    for at, step in enumerate(steps):
        if (node := OnnxNode.of(step.op)) and node.position in untouched:
            members[node.position].append(at)
        for name in step.instruction.reads:
            readers[name].add(at)
    meetings: dict[int, Untouched] = {}
    place = list(range(len(steps)))
    for position, own in members.items():
        part, blobs = untouched[position]
        written = {name for at in own for name in steps[at].instruction.writes}
        inner = written.difference(map(blobs.get, part.node.output))
        is_exposed = any(name in wanted or not readers[name].issubset(own) for name in inner)
        meeting = next((at for at in reversed(own) if _can_meet(own, at, steps)), None)
        if not is_exposed and meeting is not None:
            meetings[meeting] = untouched[position]
            for at in own:
                place[at] = meeting
    order = sorted(range(len(steps)), key=place.__getitem__)
    for meeting, group in itertools.groupby(order, place.__getitem__):
        yield meetings.get(meeting), [steps[at] for at in group]


def _can_meet(own: Sequence[int], place: int, steps: Sequence[Step]) -> bool:
    """Whether these steps can all move to one of them, past whatever was put between."""
    if own[-1] - own[0] < len(own):
        return True
    for at in own:
        moving = steps[at].instruction
        for other in set(range(min(at, place), max(at, place))).difference(own):
            passed = steps[other].instruction
            touched = {*passed.reads, *passed.writes}
            if not (
                touched.isdisjoint(moving.writes) and set(moving.reads).isdisjoint(passed.writes)
            ):
                return False
    return True
