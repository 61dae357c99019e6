"""The ops and values of a net as the report shows them, and the ops that it folds away."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from netgraph.ir.dataflow import Write, is_probe
from netgraph.ir.origin import shown_type
from netgraph.ir.types import is_float
from netgraph.monitor._series import NetMap, Series
from netgraph.ops.statistics.summary import Statistics
from netgraph.proto import OperatorDef

_READ_NO_VALUES = ("Shape", "Size")
_FILLS = ("Constant", "GivenTensor")
_LARGEST_CONSTANT = 8


@dataclasses.dataclass(eq=False)
class Value:
    """One write of a blob, or its samples on one rank."""

    number: int
    write: Write
    label: str
    role: str
    series: Series | None = None
    statistics: Statistics | None = None
    health: str = "unwatched"
    verdict: str = ""
    errors: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def is_listed(self) -> bool:
        return self.health != "unwatched"


@dataclasses.dataclass(eq=False)
class Node:
    """One op of the outermost net. It stands for the ops nested in it too."""

    index: int
    op: OperatorDef
    inputs: list[Value] = dataclasses.field(default_factory=list)
    outputs: list[Value] = dataclasses.field(default_factory=list)
    is_folded: bool = False


class Outline:
    def __init__(self, net: NetMap, series: Sequence[Series]) -> None:
        self.values: list[Value] = []
        self._net, self._labels = net, set[str]()
        self._of_write: dict[Write, list[Value]] = {}
        for each in series:
            value = self._add(each._write, each.label)
            value.series, value.statistics = each, each.total
            value.health, value.verdict = "healthy", "ok"
        self._add_unwatched()
        self.values.sort(key=lambda each: net.order[each.write])
        for number, value in enumerate(self.values):
            value.number = number
        self.nodes = self._nodes()
        # An op that works in place is also the first reader of the value that it overwrites.
        by_precedence = sorted(self.values, key=lambda each: each.is_listed)
        self.by_place = {(each.write.op_index, each.write.blob): each for each in by_precedence}

    def _add(self, write: Write, label: str) -> Value:
        """Labels are addresses, so no two are the same."""
        if label in self._labels:
            label += " (input)" if write.op is None else f" (op {write.op_index})"
        while label in self._labels:
            label += "'"
        self._labels.add(label)
        value = Value(0, write, label, self._net.roles[write])
        self.values.append(value)
        self._of_write.setdefault(write, []).append(value)
        return value

    def _add_unwatched(self) -> None:
        updated = {write.blob: write for write in self._of_write if write.op and write.is_last}
        for write in self._net.writes:
            if write in self._of_write or write._is_nested or is_probe(write.op):
                continue
            if write.op is None and self._net.roles[write] == "weight" and write.blob in updated:
                self._of_write[write] = self._of_write[updated[write.blob]]  # it comes in as left
            else:
                self._add(write, write.blob)

    def _nodes(self) -> dict[int, Node]:
        writes = [each for each in self._net.writes if not is_probe(each.op)]
        nodes = {w.op_index: Node(w.op_index, w.op) for w in writes if w.op and not w._is_nested}
        seen: set[int] = set()
        for write in writes:
            if write.op is None or not (node := nodes.get(write.op_index)):
                continue
            node.outputs += self._of_write.get(write, [])
            if id(write.op) not in seen:
                seen.add(id(write.op))
                outer = [each for each in write.sources if not each._is_nested]
                node.inputs += [
                    self._of_write[each][-1] for each in outer if each in self._of_write
                ]
        for node in nodes.values():
            node.inputs = list(dict.fromkeys(node.inputs))
        return {index: node for index, node in nodes.items() if node.outputs}

    def maker(self, value: Value) -> Node | None:
        return self.nodes.get(value.write.op_index) if value.write.op else None

    def fold(self) -> None:
        """Leave out of the graph what carries none of the net's data, unless a fault starts there."""
        nodes = list(self.nodes.values())
        readers: dict[Node | None, list[Node]] = {node: [] for node in (None, *nodes)}
        for node in nodes:
            node.is_folded = self._is_bookkeeping(node)
            for value in node.inputs:
                readers[self.maker(value)].append(node)
        for node in reversed(nodes):
            # The net's data can look like a constant. It then reaches a result with no other input.
            starved = [each for each in readers[node] if not each.is_folded]
            starved = [each for each in starved if not any(map(self._is_data, each.inputs))]
            if (
                node.inputs
                and shown_type(node.op) not in _READ_NO_VALUES
                and (starved or not readers[node])
            ):
                node.is_folded = False

    def _is_data(self, value: Value) -> bool:
        if maker := self.maker(value):
            return not maker.is_folded
        if value.role != "weight" or value.series is None:
            return value.role != "weight"
        return is_float(value.series.dtype) and math.prod(value.series.shape) > _LARGEST_CONSTANT

    def _is_bookkeeping(self, node: Node) -> bool:
        if _has_fault(node) or any(
            each.health == "fault" for each in node.inputs if not each.write.op
        ):
            return False
        if not node.inputs:
            return node.op.type.startswith(_FILLS)
        return shown_type(node.op) in _READ_NO_VALUES or not any(map(self._is_data, node.inputs))


def _has_fault(node: Node) -> bool:
    return any(each.health == "fault" for each in node.outputs)
