"""Every value that a net's blobs take, with the op that makes it and the ops that read it.

The rule for nested nets: an op also reads what they take from outside, and writes what they write.
They may not run at all, so it reads the earlier value of what they write too, if the net has one.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from netgraph.ir.arguments import nested_nets
from netgraph.ir.blob import shares_names
from netgraph.ir.origin import PROBE
from netgraph.proto import NetDef, OperatorDef


class Read(NamedTuple):
    op: OperatorDef
    slot: int


class Place(NamedTuple):
    """The gap before an op of a net, or after the last."""

    net: NetDef
    position: int


@dataclasses.dataclass(eq=False, repr=False)
class Write:
    """One value of a blob. A name that is written twice has two."""

    blob: str
    op: OperatorDef | None
    """The op that makes it, or None if it comes from outside the net."""
    op_index: int
    """The number of that op, or else of the first reader. A nested op has its outer op's."""
    sources: Sequence["Write"]
    """The values that the op reads."""
    _after: Place
    readers: list[Read] = dataclasses.field(default_factory=list)
    is_last: bool = False
    """Nothing in its net writes the name again."""
    _is_nested: bool = False
    _is_joined: bool = False
    """The op only holds nested nets that write the name."""
    _is_pinned: bool = False
    """Control flow decides who reads it, so it must keep its name."""

    def __repr__(self) -> str:
        source = "from outside" if self.op is None else f"by op {self.op_index} ({self.op.type})"
        return f"<Write of {self.blob!r} {source}>"


class Step(NamedTuple):
    """An op's inputs and outputs, each followed by those that its nested nets add."""

    op: OperatorDef
    reads: list[Write]
    writes: list[Write]


def is_probe(op: OperatorDef | None) -> bool:
    return op is not None and op.name == PROBE


def real_readers(write: Write) -> list[Read]:
    return [read for read in write.readers if not is_probe(read.op)]


class Dataflow:
    """The one walk of a net. It refers to the net's own ops, so it is stale once those change."""

    def __init__(self, net: NetDef) -> None:
        self.writes: list[Write] = []
        """In the order they arise, nested ones too. One from outside arises at its first reader."""
        self.ops: list[OperatorDef] = []
        """Nested ops too. Holding them keeps `id(op)` meaningful."""
        self.places: dict[int, Place] = {}
        self._declared, self._outputs = set(net.external_input), net.external_output
        self._incoming: dict[str, Write] = {}
        self._outermost, self._number = Place(net, 0), 0
        self._handed_in: list[Write] = []
        """The inputs of the op whose nets, with names of their own, are being walked."""
        current: dict[str, Write] = {}
        self.steps = self._scan(net, current, nested=False, private=False)
        """One for each of the net's own ops."""
        self._outermost = Place(net, len(net.op))
        for name in net.external_input:
            self._value(name, current, private=False)
        self.last = self._incoming | current
        """The value that each name is left with."""
        for write in self.last.values():
            write.is_last = True

    def needed(self) -> list[str]:
        """The blobs that ops read before any op writes them, in that order."""
        reads = (write for step in self.steps for write in step.reads)
        return list(dict.fromkeys(write.blob for write in reads if write.op is None))

    def outputs(self) -> list[str]:
        """Those declared, or else each op's first output that no op goes on to read."""
        steps = [step for step in self.steps if not is_probe(step.op)]
        read = {write for step in steps for write in step.reads}
        ends = (step.writes[0] for step in steps if step.writes and read.isdisjoint(step.writes))
        return list(dict.fromkeys(self._outputs or (each.blob for each in ends if each.is_last)))

    def _value(self, name: str, current: dict[str, Write], private: bool) -> Write:
        if name in current:
            return current[name]
        if private:  # its op hands it in, so it is no value of the outer net
            handed = Write(name, None, self._number, self._handed_in, self._outermost)
            return current.setdefault(name, handed)
        if name not in self._incoming:
            self._incoming[name] = Write(name, None, self._number, (), self._outermost)
            self.writes.append(self._incoming[name])
        return self._incoming[name]

    def _scan(
        self, net: NetDef, current: dict[str, Write], nested: bool, private: bool
    ) -> list[Step]:
        steps = []
        for position, op in enumerate(net.op):
            self.ops.append(op)
            self.places[id(op)] = Place(net, position)
            if not nested:
                self._outermost = Place(net, position)
            inputs = [self._value(name, current, private) for name in op.input]
            for slot, source in enumerate(inputs):
                source.readers.append(Read(op, slot))
            if not private:
                self._handed_in = inputs
            taken, results = self._scan_inside(op, current, private)
            added = [name for name in results if name not in op.output]
            made: dict[str, Write] = {}
            for name in dict.fromkeys([*op.output, *added]):
                sources, after = inputs + results.get(name, []), Place(net, position + 1)
                made[name] = write = Write(name, op, self._number, sources, after)
                write._is_nested, write._is_joined = nested, name in results
            current.update(made)
            self.writes += made.values()
            reads = inputs + [write for write in taken if write not in inputs]
            steps.append(Step(op, reads, [made[name] for name in (*op.output, *added)]))
            self._number += not (nested or is_probe(op))
        return steps

    def _scan_inside(
        self, op: OperatorDef, current: dict[str, Write], private: bool
    ) -> tuple[dict[Write, None], dict[str, list[Write]]]:
        """The outer values that the op's nets read, and the values that each name may end with."""
        taken: dict[Write, None] = {}
        results: dict[str, list[Write]] = {}
        for net in nested_nets(op):
            is_shared = shares_names(op)
            inner = dict(current) if is_shared else {}
            steps = self._scan(net, inner, nested=True, private=private or not is_shared)
            own = {write for step in steps for write in step.writes}
            lasts = [write for write in inner.values() if write in own]
            for write in lasts:
                write.is_last = write._is_pinned = True
            if is_shared:
                taken |= {write: None for step in steps for write in step.reads if write not in own}
                for write in lasts:
                    results.setdefault(write.blob, []).append(write)
        for name, values in results.items():
            if name in current or name in self._incoming or name in self._declared:
                earlier = self._value(name, current, private)
                earlier._is_pinned, taken[earlier] = True, None
                values.append(earlier)
        return taken, results
