"""From a run of ops and the types of the blobs that they read to an SSA graph."""

from collections.abc import Callable

import numpy as np

from netgraph.compiler import precision
from netgraph.compiler.instruction import Instruction
from netgraph.errors import InputError
from netgraph.ir.graph import Graph, Node, Value, folded
from netgraph.ir.origin import Origin
from netgraph.ir.sizes import as_array, varies
from netgraph.ir.types import TensorType, ValuesUnknown

_MOST_PLAN_TIME_ELEMENTS = 256
RunGraph = Callable[[Graph], list[np.ndarray]]
"""Gives the outputs of a graph that has no inputs."""


class Lowering:
    """`type_of` and `contents_of` look up the blobs that the ops read before they write them."""

    def __init__(
        self,
        device: str,
        type_of: Callable[[str], TensorType | None],
        contents_of: Callable[[str], np.ndarray],
        run: RunGraph,
    ) -> None:
        self.graph = Graph(device, self._evaluate)
        self.graph.folds = True
        self.written: dict[str, Value] = {}
        self._type_of, self._contents_of, self._run = type_of, contents_of, run
        self._input_names: dict[Value, str] = {}
        self._aliases: dict[str, set[str]] = {}

    def close(self) -> None:
        """A graph has cycles, so only the collector frees it. It must not keep the blobs till then."""
        del self._type_of, self._contents_of, self._run

    def read(self, name: str) -> Value:
        value = self.written.get(name) or self.graph.inputs.get(name)
        if value is None:
            tensor = self._type_of(name)
            if tensor is None:
                raise InputError(f"blob {name!r} holds text, not a numeric tensor")
            value = self.graph.input(name, tensor)
            self._input_names[value] = name
        return value

    def add(
        self, instruction: Instruction, accept: Callable[[Node], bool] = lambda node: True
    ) -> bool:
        """Append an op. If it needs data that is not there yet, or is not accepted, return False."""
        graph, origin, before = self.graph, instruction.origin, len(self.graph.nodes)
        graph.origins = (origin,)
        with origin.blamed():
            inputs = [self.read(name) for name in origin.inputs]
        try:
            with origin.blamed(inputs):
                outputs = precision.add(graph, instruction.op, inputs, origin)
                if instruction.op.keeps_shape_in_place:
                    _refuse_growth(origin, inputs, outputs[0])
        except ValuesUnknown:
            outputs = None
        if outputs is None or not all(map(accept, graph.nodes[before:])):
            del graph.nodes[before:]
            return False
        for name, value in zip(origin.outputs, outputs, strict=False):
            self._write(name, value, in_place=name in origin.inputs)
        if instruction.op.shares_storage:
            group = self._aliases.setdefault(origin.inputs[0], {origin.inputs[0]})
            group.add(origin.outputs[0])
            self._aliases[origin.outputs[0]] = group
        return True

    def _write(self, name: str, value: Value, in_place: bool) -> None:
        if name in self._aliases:
            if in_place and value.key == self.read(name).key:
                self.written.update(dict.fromkeys(self._aliases[name], value))
            else:
                self._aliases.pop(name).discard(name)
        self.written[name] = value

    def _evaluate(self, wanted: Value) -> np.ndarray:
        """Work out a small value now: by folding, or with the kernels that would have made it."""
        if wanted in self._input_names:
            return as_array(self._contents_of(self._input_names[wanted]), wanted.dtype)[0]
        nodes: dict[Node, None] = {}
        sources, pending = [], [(wanted, False)]
        while pending:
            value, inputs_listed = pending.pop()
            node = value.producer if value.contents is None else None
            impure = node is not None and (node.op.effects or not node.op.binds_on("cpu"))
            if impure or (value.contents is None and not _is_small(value)):
                raise ValuesUnknown
            if node is None:
                sources.append(value)
            elif inputs_listed:
                nodes[node] = None
            elif node not in nodes:
                pending += [(value, True), *((each, False) for each in node.inputs)]
        for value in sources:
            value.known()
        for node in nodes:
            result = folded(node.op, node.inputs, node.outputs)
            for value, contents in zip(
                node.outputs, self._run_node(node) if result is None else [result], strict=False
            ):
                value.contents = contents
        return wanted.known()

    def _run_node(self, node: Node) -> list[np.ndarray]:
        graph = Graph()
        graph.origins = node.origins
        outputs = graph.add(node.op, *(graph.constant(value.values()) for value in node.inputs))
        graph.outputs = {str(at): value for at, value in enumerate(outputs)}
        return self._run(graph)


def _is_small(value: Value) -> bool:
    return not varies(*value.shape) and value.size <= _MOST_PLAN_TIME_ELEMENTS


def _refuse_growth(origin: Origin, inputs: list[Value], output: Value) -> None:
    for name, value in zip(origin.inputs, inputs, strict=True):
        if name == origin.outputs[0] and value.shape != output.shape:
            raise InputError(
                f"in place, it cannot broadcast {name!r} to {list(output.shape)}. "
                "Give the output another name."
            )
