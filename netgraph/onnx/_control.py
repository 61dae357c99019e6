"""The converters of the nodes that hold subgraphs, and of sequences and optionals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TypeProto

from netgraph.errors import FileError
from netgraph.ir.dataflow import Dataflow
from netgraph.ir.types import CODE_OF_DTYPE, FLOAT32
from netgraph.onnx._node import Node, converts
from netgraph.onnx._tensors import DTYPE_OF_ELEMENT, declaration_of, tensor_type, without_shape
from netgraph.onnx._translation import Translation
from netgraph.ops.loops import Carried, Scanned, Stacked, loop_ops
from netgraph.proto import NetDef

_INDEX, _FLAG = (tensor_type(each, ()) for each in (onnx.TensorProto.INT64, onnx.TensorProto.BOOL))


class Body(NamedTuple):
    """A subgraph as a net, with the blobs that stand for its inputs and outputs."""

    net: NetDef
    inputs: list[str]
    outputs: list[str]


Subgraph = Callable[[onnx.GraphProto, Sequence[TypeProto | None]], Body]
"""Translates a subgraph whose inputs have these types."""


def _require(node: Node, holds: object, what: str) -> None:
    if not holds:
        raise FileError(f"{node.op_type} of {node.output(0)!r} needs {what}")


def _graph(node: Node, name: str, inputs: int, outputs: int) -> onnx.GraphProto:
    graph = node[name]
    fits = isinstance(graph, onnx.GraphProto)
    fits = fits and len(graph.input) == inputs and len(graph.output) == outputs
    _require(node, fits, f"a {name} with {inputs} inputs and {outputs} outputs")
    return graph


def _results(node: Node) -> list[str]:
    return [name or node.temporary("unused") for name in node.outputs]


def conditional(node: Node, translation: Translation, subgraph: Subgraph) -> None:
    _require(node, len(node.inputs) == 1 and node.inputs[0] and node.outputs, "one condition")
    outputs, nets, kinds = _results(node), [], []
    for side in ("then", "else"):
        net, _, results = subgraph(_graph(node, f"{side}_branch", 0, len(outputs)), [])
        for result, output in zip(results, outputs, strict=True):
            net.op.add(type="Copy", input=[result], output=[output])
        net.external_output.extend(outputs)
        nets.append(net)
        kinds.append(list(map(translation.types.get, results)))
    read = dict.fromkeys(name for net in nets for name in Dataflow(net).needed())
    node.emit("If", [*node.inputs, *read], outputs, then_net=nets[0], else_net=nets[1])
    for output, one, other in zip(outputs, *kinds, strict=True):
        translation.set_type(output, _either(one, other))


def _either(one: TypeProto | None, other: TypeProto | None) -> TypeProto | None:
    """The type of what may be either."""
    if one is None or other is None:
        return None
    if one == other:
        return one
    ranks = {
        len(e.shape) if (e := declaration_of(each)) and e.shape else 0 for each in (one, other)
    }
    if len(ranks) == 1 and (rank := ranks.pop()):
        return tensor_type(one.tensor_type.elem_type, (None,) * rank)
    return without_shape(one)


def _carried_type(declared: TypeProto, initial: TypeProto | None) -> TypeProto | None:
    """It may change shape as the loop runs, and rank too unless the body says otherwise."""
    if initial is None or initial.HasField("tensor_type") != declared.HasField("tensor_type"):
        return (
            without_shape(declared)
            if declared.WhichOneof("value")
            else initial and without_shape(initial)
        )
    loose = TypeProto()
    loose.CopyFrom(declared)
    for dim in loose.tensor_type.shape.dim:
        dim.Clear()
    loose.tensor_type.elem_type = initial.tensor_type.elem_type
    return _either(initial, loose) if initial.HasField("tensor_type") else without_shape(initial)


def loop(node: Node, translation: Translation, subgraph: Subgraph) -> None:
    initial, outputs = node.inputs[2:], _results(node)
    _require(
        node, all(initial) and len(outputs) >= len(initial), "an output for each carried value"
    )
    graph = _graph(node, "body", 2 + len(initial), 1 + len(outputs))
    pairs = zip(graph.input[2:], initial, strict=True)
    kinds = [_carried_type(each.type, translation.types.get(blob)) for each, blob in pairs]
    net, (iteration, entered, *current), (again, *results) = subgraph(
        graph, [_INDEX, _FLAG, *kinds]
    )
    node.constant(True, bool, entered)
    translation.ops += loop_ops(
        net,
        node.temporary,
        count=node.input(0),
        condition=node.input(1),
        again=again,
        iteration=iteration,
        carried=list(map(Carried, initial, current, results, outputs)),
        stacked=_stacked(
            node, translation, graph, results[len(initial) :], outputs[len(initial) :]
        ),
    )
    for output, kind, result in zip(outputs, kinds, results, strict=False):
        translation.set_type(output, _either(translation.types.get(result), kind))


def scan(node: Node, translation: Translation, subgraph: Subgraph) -> None:
    if node.version < 9:
        node.ignore(*node.unread)
        return node.refuse("from before opset 9")
    count, outputs = node["num_scan_inputs"], _results(node)
    _require(node, all(node.inputs) and isinstance(count, int), "inputs and num_scan_inputs")
    states = len(node.inputs) - count
    _require(node, count > 0 and 0 <= states <= len(outputs), "an output for each state")
    initial, sources = node.inputs[:states], node.inputs[states:]
    graph = _graph(node, "body", len(node.inputs), len(outputs))
    axes, reverse = (_per(node, f"scan_input_{what}", count) for what in ("axes", "directions"))
    kinds = list(map(translation.types.get, node.inputs))
    kinds[states:] = map(_without_axis, kinds[states:], axes)
    net, current, results = subgraph(graph, kinds)
    translation.ops += loop_ops(
        net,
        node.temporary,
        carried=list(map(Carried, initial, current, results, outputs)),
        scanned=list(map(Scanned, sources, current[states:], axes, map(bool, reverse))),
        stacked=_stacked(node, translation, graph, results[states:], outputs[states:]),
    )
    for output, kind in zip(outputs, kinds[:states], strict=False):
        translation.set_type(output, kind)


def _per(node: Node, attribute: str, count: int) -> list[int]:
    values = node[attribute] or [0] * count
    fits = isinstance(values, list) and [type(each) for each in values] == [int] * count
    _require(node, fits, f"{count} integers in {attribute}")
    return values


def _without_axis(kind: TypeProto | None, axis: int) -> TypeProto | None:
    dims = _dims(kind)
    if kind is None or dims is None or not -len(dims) <= axis < len(dims):
        return kind and without_shape(kind)
    del dims[axis]
    return tensor_type(kind.tensor_type.elem_type, tuple(dims))


def _dims(kind: TypeProto | None) -> list[int | None] | None:
    declared = declaration_of(kind)
    if declared is None or declared.shape is None:
        return None
    return [n if isinstance(n, int) else None for n in declared.shape]


def _stacked(
    node: Node,
    translation: Translation,
    graph: onnx.GraphProto,
    elements: Sequence[str],
    results: Sequence[str],
) -> list[Stacked]:
    """`elements` are the last of the body's outputs."""
    axes, reverse = (_per(node, f"scan_output_{e}", len(results)) for e in ("axes", "directions"))
    stacked, outputs = [], graph.output[len(graph.output) - len(elements) :]
    for at, (element, result) in enumerate(zip(elements, results, strict=True)):
        kind = translation.types.get(element, outputs[at].type)
        dims = _with_axis(_dims(kind), axes[at])
        translation.set_type(result, tensor_type(kind.tensor_type.elem_type, dims))
        declared = _with_axis(_dims(outputs[at].type), axes[at])
        dtype = DTYPE_OF_ELEMENT.get(kind.tensor_type.elem_type, FLOAT32)
        empty = node.constant(np.zeros([n or 0 for n in declared or dims or [0]], dtype))
        stacked.append(Stacked(element, result, empty, axes[at], bool(reverse[at])))
    return stacked


def _with_axis(dims: list[int | None] | None, axis: int) -> tuple[int | None, ...] | None:
    if dims is None:
        return None
    axis %= len(dims) + 1
    return (*dims[:axis], None, *dims[axis:])


NESTING_CONVERTERS = {"If": conditional, "Loop": loop, "Scan": scan}


@converts(
    "ConcatFromSequence",
    "OptionalGetElement",
    "OptionalHasElement",
    "SequenceAt",
    "SequenceConstruct",
    "SequenceErase",
    "SequenceInsert",
    "SequenceLength",
    "SplitToSequence",
)
def container(node: Node) -> None:
    node.emit(node.op_type, **node.attributes(*node.attribute_names))


@converts("SequenceEmpty")
def empty_sequence(node: Node) -> None:
    dtype = DTYPE_OF_ELEMENT[node["dtype"] or onnx.TensorProto.FLOAT]
    node.emit("SequenceConstruct", dtype=CODE_OF_DTYPE[dtype])


@converts("Optional")
def optional(node: Node) -> None:
    node.ignore("type")
    node.emit("Copy" if node.input(0) else "OptionalEmpty")
