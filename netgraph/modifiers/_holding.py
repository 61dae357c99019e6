"""Keeping the values that it takes to do a run again."""

from collections.abc import Collection, Sequence

from netgraph.ir.arguments import nested_nets
from netgraph.ir.dataflow import Dataflow, Step, Write, is_probe
from netgraph.modifiers._editor import NetEditor
from netgraph.modifiers._selection import holds_data
from netgraph.ops.statistics.replay import can_replay
from netgraph.proto import NetDef, OperatorDef

_LARGEST_REPLAYED_FILL = 4096


def _is_large_fill(op: OperatorDef) -> bool:
    return not op.input and not any(nested_nets(op)) and op.ByteSize() > _LARGEST_REPLAYED_FILL


def needed_for_replay(steps: Sequence[Step], results: Collection[Write]) -> list[Write]:
    """What comes from outside, and what is made by ops that cannot run again."""
    replayed = {id(op) for op, _, _ in steps if can_replay(op) and not _is_large_fill(op)}
    needed = [write for write in results if id(write.op) not in replayed]
    for op, reads, writes in steps:
        needed += [
            write
            for write in reads
            if id(write.op) not in replayed and (id(op) in replayed or holds_data(write)) and writes
        ]
    return list(dict.fromkeys(needed))


def remove_probes(net: NetDef) -> None:
    for position in reversed(range(len(net.op))):
        if is_probe(net.op[position]):
            del net.op[position]
        else:
            for inner in nested_nets(net.op[position]):
                remove_probes(inner)


def outline_of(flow: Dataflow) -> tuple[NetDef, dict[Write, int]]:
    """The net without its probes and the contents of large fills, and each write's number there."""
    net = NetDef(external_input=[write.blob for write in flow.writes if write.op is None])
    for op in (step.op for step in flow.steps if not is_probe(step.op)):
        net.op.append(OperatorDef(type=op.type, output=op.output) if _is_large_fill(op) else op)
    remove_probes(net)
    copies = Dataflow(net).writes
    incoming = {write.blob: at for at, write in enumerate(copies) if write.op is None}
    numbers = {write: incoming[write.blob] for write in flow.writes if write.op is None}
    probed = {write.blob for write in flow.writes if is_probe(write.op)}
    made = (write for write in flow.writes if write.op is not None and write.blob not in probed)
    places = (
        at for at, write in enumerate(copies) if write.op is not None and write.blob not in probed
    )
    return net, numbers | dict(zip(made, places, strict=True))


class Holder:
    """Gives a second name to a value whose own is about to be written over. That costs no copy."""

    def __init__(self, editor: NetEditor) -> None:
        self._editor = editor
        self._names: dict[tuple[int, Write], str] = {}
        self._overwriters: dict[Write, OperatorDef] = {}
        current = {write.blob: write for write in editor.writes if write.op is None}
        for op, _, writes in editor._flow.steps:
            for write in writes:
                if write.blob in current and current[write.blob] is not write:
                    self._overwriters[current[write.blob]] = op
                current[write.blob] = write

    def before(self, op: OperatorDef, write: Write) -> str:
        """A name under which the value can be read after this op."""
        return self._hold(op, write) if write.blob in op.output else write.blob

    def to_the_end(self, write: Write) -> str:
        return (
            self._hold(self._overwriters[write], write)
            if write in self._overwriters
            else write.blob
        )

    def names(self) -> list[str]:
        return list(self._names.values())

    def _hold(self, op: OperatorDef, write: Write) -> str:
        if (id(op), write) not in self._names:
            name = self._names[id(op), write] = self._editor.new_name(f"{write.blob}/before")
            self._editor.insert_before(op, "Copy", write.blob, name)
        return self._names[id(op), write]
