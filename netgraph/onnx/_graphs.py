"""What can be told from ONNX's messages alone: what a node reads, and the order of nodes."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from netgraph.errors import FileError

AnyMessage = TypeVar("AnyMessage", bound=Message)


def without(message: AnyMessage, *fields: str) -> AnyMessage:
    """A copy that never touches these fields, which may be huge."""
    copy = type(message)()
    for name in set(message.DESCRIPTOR.fields_by_name).difference(fields):
        value = getattr(message, name)
        if hasattr(value, "extend"):
            getattr(copy, name).extend(value)
        elif isinstance(value, Message):
            if message.HasField(name):
                getattr(copy, name).CopyFrom(value)
        elif message.HasField(name):
            setattr(copy, name, value)
    return copy


def domain_of(named: Any) -> str:
    return "" if named.domain == "ai.onnx" else named.domain


def opsets_of(model_or_function: Any) -> dict[str, int]:
    return {domain_of(each): each.version for each in model_or_function.opset_import}


def initializers_of(graph: GraphProto) -> dict[str, Any]:
    sparse = {each.values.name: each for each in graph.sparse_initializer}
    return {**{each.name: each for each in graph.initializer}, **sparse}


def constant_of(node: NodeProto) -> TensorProto | None:
    """The tensor of a Constant node, if it has its value in that form."""
    if node.op_type != "Constant" or domain_of(node) or len(node.output) != 1:
        return None
    for each in node.attribute:
        if each.name == "value" and each.type == AttributeProto.TENSOR and each.HasField("t"):
            return each.t
    return None


def subgraphs_of(node: NodeProto) -> list[GraphProto]:
    attributes = node.attribute
    return [each.g for each in attributes if each.HasField("g")] if attributes else []


def given_to(graph: GraphProto) -> list[str]:
    return [*(each.name for each in graph.input), *initializers_of(graph)]


def reads_of(node: NodeProto) -> list[str]:
    """Its inputs, and then what its subgraphs read from around it."""
    names = list(filter(None, node.input))
    for graph in subgraphs_of(node):
        own = {*given_to(graph), *(name for each in graph.node for name in each.output)}
        read = [
            *(n for each in graph.node for n in reads_of(each)),
            *(e.name for e in graph.output),
        ]
        names += [name for name in read if name not in own]
    return names


def names_within(node: NodeProto) -> Iterator[str]:
    """The tensors that its subgraphs define."""
    for graph in subgraphs_of(node):
        yield from given_to(graph)
        for each in graph.node:
            yield from (*each.output, *names_within(each))


def rename_reads(node: NodeProto, names: Mapping[str, str]) -> None:
    node.input[:] = [names.get(name, name) for name in node.input]
    for graph in subgraphs_of(node):
        own = {*given_to(graph), *(name for each in graph.node for name in each.output)}
        outer = {old: new for old, new in names.items() if old not in own}
        for each in graph.node:
            rename_reads(each, outer)
        for output in graph.output:
            output.name = outer.get(output.name, output.name)


def in_order(nodes: Sequence[NodeProto]) -> Iterator[tuple[int, NodeProto]]:
    """With their positions. A node moves only if one before it reads what it makes."""
    nodes = list(nodes)
    unmade = {name: at for at, node in enumerate(nodes) for name in node.output}
    done, waiting = set[int](), set[int]()
    for start in range(len(nodes)):
        pending = [] if start in done else [start]
        while pending:
            at = pending[-1]
            missing = next((name for name in reads_of(nodes[at]) if name in unmade), None)
            if missing is None:
                done.add(pending.pop())
                for name in nodes[at].output:
                    unmade.pop(name, None)
                yield at, nodes[at]
                continue
            waiting.add(at)
            if unmade[missing] in waiting:
                raise FileError(f"the tensor {missing!r} depends on itself")
            pending.append(unmade[missing])


def leading_to(wanted: Collection[str], nodes: Sequence[NodeProto]) -> list[bool]:
    """Whether each of the nodes, which are in order, is on the way to these tensors."""
    live, needed = set(wanted), []
    for node in reversed(nodes):
        needed.append(not live.isdisjoint(node.output))
        if needed[-1]:
            live.update(reads_of(node))
    return needed[::-1]


def tensors_in(model: ModelProto) -> Iterator[TensorProto]:
    yield from _tensors_of_graph(model.graph)
    for function in model.functions:
        yield from _tensors_of_attributes(function.attribute_proto)
        yield from _tensors_of_attributes(each for node in function.node for each in node.attribute)


def _tensors_of_graph(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _tensors_of_attributes(each for node in graph.node for each in node.attribute)


def _tensors_of_attributes(attributes: Iterable[AttributeProto]) -> Iterator[TensorProto]:
    for each in attributes:
        if each.HasField("t"):
            yield each.t
        if each.HasField("sparse_tensor"):
            yield from (each.sparse_tensor.values, each.sparse_tensor.indices)
        if each.HasField("g"):
            yield from _tensors_of_graph(each.g)
        if each.type in (AttributeProto.TENSORS, AttributeProto.GRAPHS):
            yield from each.tensors
            for graph in each.graphs:
                yield from _tensors_of_graph(graph)
