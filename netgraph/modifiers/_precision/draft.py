"""A net with its weights, and the writing of a changed copy of it."""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from netgraph.ir.arguments import make_argument
from netgraph.ir.blob import all_ops
from netgraph.ir.dataflow import Dataflow, Write
from netgraph.ir.registry import OPERATORS
from netgraph.proto import NetDef, OperatorDef


@dataclasses.dataclass
class Draft:
    net: NetDef
    weights: dict[str, np.ndarray]

    def names_read(self) -> set[str]:
        return {name for op in all_ops(self.net) for name in op.input}

    def constants(self) -> set[str]:
        """The weights, and what the net's own ops make from nothing else."""
        found = set(self.weights)
        for op in self.net.op:
            is_constant = found.issuperset(op.input) and not OPERATORS[op.type].effects
            (found.update if is_constant else found.difference_update)(op.output)
        return found

    def weight_bytes(self) -> int:
        """The weights that ops read, and the floats that fill ops hold."""
        read = self.names_read()
        held = sum(len(arg.floats) for op in self.net.op for arg in op.arg if arg.name == "values")
        return 4 * held + sum(x.nbytes for name, x in self.weights.items() if name in read)


class Rewrite:
    """Builds a draft from another, an op at a time. The source does not change."""

    def __init__(self, source: Draft, outputs: Collection[str]) -> None:
        self.net, self.weights = NetDef(), dict(source.weights)
        self.net.CopyFrom(source.net)
        del self.net.op[:]
        self.neighbour = OperatorDef()
        """The op whose device the next ones are added on."""
        self._source, self._outputs = source, outputs
        self._taken = {*source.weights, *source.net.external_input, *source.names_read()}
        self._taken.update(name for op in all_ops(source.net) for name in op.output)

    def fresh(self, wanted: str) -> str:
        candidates = itertools.chain([wanted], (f"{wanted}_{n}" for n in itertools.count(2)))
        name = next(each for each in candidates if each not in self._taken)
        self._taken.add(name)
        return name

    def weight(self, wanted: str, value: np.ndarray) -> str:
        name = self.fresh(wanted)
        self.weights[name] = value
        self.net.external_input.append(name)
        return name

    def copy(
        self, op: OperatorDef, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
    ) -> OperatorDef:
        """Add an op of the source. `inputs` and `outputs` replace its first ones."""
        self.net.op.append(op)
        added = self.net.op[-1]
        added.input[: len(inputs)] = inputs
        added.output[: len(outputs)] = outputs
        return added

    def add(self, op_type: str, inputs: Sequence[str], output: str, **args: Any) -> str:
        op = self.net.op.add(type=op_type, input=inputs, output=[output])
        op.arg.extend(make_argument(*each) for each in args.items())
        if self.neighbour.HasField("device_option"):
            op.device_option.CopyFrom(self.neighbour.device_option)
        return output

    def finish(self) -> Draft:
        """Drop the constants that have lost their last reader."""
        source = self._source
        spare = source.constants() & source.names_read() - set(self._outputs)
        readers = collections.Counter(name for op in all_ops(self.net) for name in op.input)
        for position in reversed(range(len(self.net.op))):
            op = self.net.op[position]
            if op.output and all(name in spare and not readers[name] for name in op.output):
                readers.subtract(op.input)
                del self.net.op[position]
        gone = {name for name in spare if not readers[name]}
        self.net.external_input[:] = [n for n in self.net.external_input if n not in gone]
        return Draft(self.net, {n: x for n, x in self.weights.items() if n not in gone})


def with_single_writes(source: Draft, outputs: Collection[str]) -> tuple[Draft, dict[str, str]]:
    """Give each value a name of its own, but for those that nested nets know by name.

    Also returns the name that each renamed value had.
    """
    flow, rewrite = Dataflow(source.net), Rewrite(source, outputs)
    given, nested = set(flow.needed()), names_in_nested_nets(source.net)
    names: dict[Write, str] = {}
    for op, reads, writes in flow.steps:
        for write in writes:
            is_result = write.is_last and (write.blob in outputs or write.blob not in given)
            if not is_result and write.blob not in nested:
                names[write] = rewrite.fresh(f"{write.blob}/op{write.op_index}")
        sides = reads[: len(op.input)], writes[: len(op.output)]
        rewrite.copy(op, *([names.get(each, each.blob) for each in side] for side in sides))
    return Draft(rewrite.net, rewrite.weights), {new: old.blob for old, new in names.items()}


def names_in_nested_nets(net: NetDef) -> set[str]:
    """Those that ops with nested nets read or write, inside those nets or as their own."""
    found: set[str] = set()
    for op in net.op:
        if any(arg.HasField("n") or arg.nets for arg in op.arg):
            ops = all_ops(NetDef(op=[op]))
            found.update(name for each in ops for name in (*each.input, *each.output))
    return found
