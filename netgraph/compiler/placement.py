"""Gives each value of a graph its memory, and has each node emit its work."""

import math
from collections.abc import Collection

from netgraph._settings import settings
from netgraph.compiler.joining import places_in_joins
from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.emitter import Emitter
from netgraph.ir.graph import Graph, Node, Value
from netgraph.ir.origin import NO_OP
from netgraph.ir.sizes import known_equal, same_shape


def _whole(memory: Memory, value: Value) -> Buffer:
    return Buffer(memory, value.shape, value.dtype, encoding=value.encoding)


class Placement:
    """A blob's own storage is written directly, and dead memory in place, wherever that is safe."""

    def __init__(
        self,
        graph: Graph,
        emit: Emitter,
        static: Collection[Value],
    ) -> None:
        self.graph, self.emit, self.static = graph, emit, static
        self.inputs = {name: Memory(v.nbytes, v in static) for name, v in graph.inputs.items()}
        self.outputs = {name: self._output_memory(name, v) for name, v in graph.outputs.items()}
        self.spans: list[tuple[Node, int, int]] = []
        """Each node, with the range of launches that it emitted."""
        self.ready_after: dict[str, int] = {}
        """How many launches it takes until each output is in its blob."""

        self._last_read: dict[Value, float] = {}
        for position, node in enumerate(graph.nodes):
            self._last_read.update((value.root, position) for value in node.inputs)
        self._last_read.update((value.root, math.inf) for value in graph.outputs.values())
        self._published_as = {value.root: name for name, value in graph.outputs.items()}
        self._read, self._written = set(self.inputs.values()), set(self.outputs.values())
        self._busy_until: dict[Memory, float] = {}
        self._buffers: dict[Value, Buffer] = {}
        self._made_after: dict[Value, int] = {}
        for name, value in graph.inputs.items():
            self._settle(value, _whole(self.inputs[name], value))
        if settings.optimize:
            for value, buffer in places_in_joins(graph, {*static, *self._published_as}).items():
                self._settle(value, buffer)
        for position, node in enumerate(graph.nodes):
            self._bind(position, node)
        self._publish()

    def _output_memory(self, name: str, value: Value) -> Memory:
        before = self.graph.inputs.get(name)
        return (
            self.inputs[name]
            if before is not None and before.key == value.key
            else Memory(value.nbytes)
        )

    def _settle(self, value: Value, buffer: Buffer) -> None:
        self._buffers[value] = buffer
        until = self._last_read.get(value.root, -1)
        self._busy_until[buffer.memory] = max(self._busy_until.get(buffer.memory, -1), until)

    def _buffer(self, value: Value) -> Buffer:
        if value not in self._buffers:
            self._buffers[value] = self.emit.constant(value.known(), value.dtype)
        return self._buffers[value]

    def _bind(self, position: int, node: Node) -> None:
        emit, first = self.emit, len(self.emit.launches)
        inputs = [self._buffer(value) for value in node.inputs]
        if node.op.is_view:
            return self._settle(node.outputs[0], node.op.view(inputs[0]))
        origin = node.origins[0] if node.origins else NO_OP
        emit.preparing = bool(node.outputs) and node.outputs[0] in self.static
        with origin.blamed():
            outputs: list[Buffer] = []
            for index, value in enumerate(node.outputs):
                outputs.append(self._choose(position, node, index, inputs, outputs))
                self._settle(value, outputs[-1])
            emit.begin(origin, node.op.engine, inputs, outputs)
            for index, source in node.op.updates.items():
                if index < len(outputs) and outputs[index].memory is not inputs[source].memory:
                    emit.copy(inputs[source], outputs[index])
            all_empty = outputs and not any(each.size for each in outputs)
            if node.op.effects or node.op.checks_contents or not all_empty:
                emit.include(node.op, inputs, outputs)
        emit.preparing = False
        self.spans.append((node, first, len(emit.launches)))
        self._made_after.update(dict.fromkeys(node.outputs, len(emit.launches)))

    def _choose(
        self, position: int, node: Node, index: int, inputs: list[Buffer], taken: list[Buffer]
    ) -> Buffer:
        value = node.outputs[index]
        if value in self._buffers:  # a joined tensor, or one of its parts
            return self._buffers[value]

        def is_free(memory: Memory) -> bool:
            """No later node reads it, and this one only where it may be overwritten."""
            return (
                self._busy_until.get(memory, -1) <= position
                and all(each.memory is not memory for each in taken)
                and all(
                    (node.op.may_overwrite(at, index) or node.op.updates.get(index) == at)
                    and same_shape((*each.shape, each.offset), (*value.shape, 0))
                    and each.dtype == value.dtype
                    and each.contiguous
                    for at, each in enumerate(inputs)
                    if each.memory is memory
                )
            )

        if self.emit.preparing:  # never a blob's storage, which others may write between runs
            return _whole(Memory(value.nbytes, static=True), value)
        candidates = []
        if value in self._published_as:
            candidates.append(self.outputs[self._published_as[value]])
        else:
            if index in node.op.updates:
                updated = inputs[node.op.updates[index]].memory
                # A blob may hold a passing value if the graph gives it a new one anyway.
                if self._is_scratch(updated) or updated in self._written:
                    candidates.append(updated)
            if settings.optimize:
                candidates += [each.memory for each in inputs if self._is_scratch(each.memory)]
        for memory in candidates:
            if is_free(memory) and known_equal(memory.nbytes, value.nbytes):
                return _whole(memory, value)
        return _whole(Memory(value.nbytes), value)

    def _is_scratch(self, memory: Memory) -> bool:
        return not (memory.static or memory in self._read or memory in self._written)

    def _publish(self) -> None:
        """Copy the outputs that could not be made in their blobs."""
        emit, pending = self.emit, []
        emit.begin(NO_OP, "", (), ())
        for name, value in self.graph.outputs.items():
            source = self._buffer(value)
            if source.memory is self.outputs[name]:
                self.ready_after[name] = self._made_after.get(value.root, 0)
                continue
            if source.memory in self._written and source.memory in self._read:
                staged = emit.temporary(source.shape, source.dtype)  # another copy may overwrite it
                emit.copy(source, staged)
                source = staged
            pending.append((name, source, _whole(self.outputs[name], value)))
        for name, source, target in pending:
            emit.copy(source, target)
            self.ready_after[name] = len(emit.launches)
