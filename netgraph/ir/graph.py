"""The SSA graph: each write to a blob name is a value of its own."""

import collections
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netgraph.errors import InputError
from netgraph.ir.computation import Computation
from netgraph.ir.emitter import check_size
from netgraph.ir.origin import Origin
from netgraph.ir.primitive import Opaque, Primitive
from netgraph.ir.sizes import Size, as_array, pinned, varies
from netgraph.ir.types import BOOL, INDICES, MAX_RANK, TensorType, ValuesUnknown

_MOST_FOLDED = 32
_FOLDED_DTYPES = (BOOL, *INDICES)


class Value(TensorType):
    """Made by `producer`; or, without one, a constant or an input of the graph."""

    __slots__ = ("contents", "evaluate", "producer")

    def __init__(
        self, tensor: TensorType, evaluate: "Evaluator", producer: "Node | None" = None
    ) -> None:
        self.shape, self.dtype, self.encoding = tensor.key
        self.evaluate, self.producer = evaluate, producer
        self.contents: np.ndarray | None = None
        """Its value, if that is known while planning. It holds objects if some are `Size`s."""

    @property
    def root(self) -> "Value":
        """The value whose bytes a view shows."""
        value = self
        while value.producer and value.producer.op.is_view:
            value = value.producer.inputs[0]
        return value

    def known(self) -> np.ndarray:
        """`contents`, worked out now if need be."""
        if self.contents is None:
            self.contents = self.evaluate(self)
        return self.contents

    def values(self) -> np.ndarray:
        contents = self.known()
        if contents.dtype != object:
            return contents
        return np.array(list(map(pinned, self.sizes())), self.dtype).reshape(contents.shape)

    def sizes(self) -> list[int]:
        return self.known().ravel().tolist()


Evaluator = Callable[[Value], np.ndarray]


class Node:
    """`origins` are the user's ops that this one does the work of, the main one first."""

    __slots__ = ("inputs", "op", "origins", "outputs")

    def __init__(self, op: Primitive, inputs: Sequence[Value], origins: tuple[Origin, ...]) -> None:
        self.op, self.inputs, self.origins = op, list(inputs), origins
        self.outputs: list[Value] = []


def folded(
    op: Computation, inputs: Sequence[Value], outputs: Sequence[TensorType]
) -> np.ndarray | None:
    """The one output of an op on the few integers that describe shapes, if it can be had for free."""
    if len(outputs) != 1 or type(op).work_out is Computation.work_out:
        return None
    if any(each.contents is None for each in inputs):
        return None
    if any(varies(*each.shape) or each.size > _MOST_FOLDED for each in (*inputs, *outputs)):
        return None
    # Exporters pass a size through a float, as the end of a Range for one.
    is_one_size = len(inputs) == 1 and [type(each) for each in inputs[0].sizes()] == [Size]
    if not (is_one_size or all(each.dtype in _FOLDED_DTYPES for each in (*inputs, *outputs))):
        return None
    result = op.work_out([each.known().astype(object) for each in inputs], outputs)
    return (
        None if result is None else as_array(result, outputs[0].dtype)[0].reshape(outputs[0].shape)
    )


def _cannot_evaluate(value: Value) -> np.ndarray:
    raise ValuesUnknown


class Graph:
    """Nodes in the order they run. `inputs` and `outputs` tie values to blob names."""

    def __init__(self, device: str = "cpu", evaluate: Evaluator = _cannot_evaluate) -> None:
        self.device, self.evaluate = device, evaluate
        self.folds = False
        """Whether arithmetic on shapes is done as it is added, and makes no node."""
        self.nodes: list[Node] = []
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self.origins: tuple[Origin, ...] = ()
        """Given to the nodes added next."""

    def input(self, name: str, tensor: TensorType) -> Value:
        value = self.inputs[name] = Value(tensor, self.evaluate)
        return value

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """Its elements may be `Size`s."""
        array, dtype = as_array(values, dtype)
        value = Value(TensorType(array.shape, dtype), self.evaluate)
        value.contents = array
        return value

    def add(self, op: Computation, *inputs: Value) -> list[Value]:
        """Validate an op and append it, or what it expands to. Returns every output it infers."""
        if not op.reads_encoded and any(value.encoding is not None for value in inputs):
            raise InputError("it takes dense tensors only")
        if not op.takes_sizes:
            for value in inputs:
                value.shape = tuple(map(int, value.shape))
        types = op.infer(inputs)
        if op.op_type:
            types = types[: op.output_count]
        for tensor in types:
            if tensor.ndim > MAX_RANK or any(n < 0 for n in tensor.shape):
                raise InputError(f"its output would have the impossible shape {list(tensor.shape)}")
            check_size(tensor)
        expanded = op.expand(self, inputs)
        if expanded is not None:
            outputs = list(expanded[: len(types)])
            if [value.key for value in outputs] != [tensor.key for tensor in types]:
                raise TypeError(f"{type(op).__name__} infers {types} but expands to {outputs}")
            return outputs
        if self.folds and (result := folded(op, inputs, types)) is not None:
            return [self.constant(result, types[0].dtype)]
        node = Node(op if isinstance(op, Primitive) else Opaque(op=op), inputs, self.origins)
        node.outputs = [Value(tensor, self.evaluate, node) for tensor in types]
        self.nodes.append(node)
        return list(node.outputs)

    def apply(self, op: Computation, *inputs: Value) -> Value:
        """`add`, for the first output alone."""
        return self.add(op, *inputs)[0]

    def use_counts(self) -> collections.Counter[Value]:
        """How often each value is read. Being an output of the graph counts."""
        counts = collections.Counter(value for node in self.nodes for value in node.inputs)
        counts.update(self.outputs.values())
        return counts

    def verify(self) -> None:
        """Check that values are made before they are read, with the types that their ops infer."""
        made: set[Value] = set(self.inputs.values())

        def check_known(values: Iterable[Value], reader: object) -> None:
            for value in values:
                if value not in made and (value.producer or value.contents is None):
                    raise TypeError(f"{reader} reads a {value} that nothing has made")

        for node in self.nodes:
            check_known(node.inputs, node.op)
            inferred = node.op.infer(node.inputs)[: len(node.outputs)]
            if [each.key for each in inferred] != [each.key for each in node.outputs]:
                raise TypeError(f"{node.op} infers {inferred} but has outputs {node.outputs}")
            made.update(node.outputs)
        check_known(self.outputs.values(), "the graph's result")
