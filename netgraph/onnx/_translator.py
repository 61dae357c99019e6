"""The walk over an ONNX model: scopes, subgraphs and the inlining of functions."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto
from onnx.checker import ValidationError
from onnx.defs import OpSchema
from onnx.shape_inference import InferenceError

import netgraph.onnx._converters  # noqa: F401 (fills the table)
from netgraph._settings import settings
from netgraph.errors import FileError, LimitError, NetError
from netgraph.ir.arguments import nested_nets
from netgraph.ir.origin import OnnxNode
from netgraph.ir.pruning import STAND_IN
from netgraph.onnx._control import NESTING_CONVERTERS, Body
from netgraph.onnx._fallback import fall_back
from netgraph.onnx._graphs import (
    constant_of,
    domain_of,
    given_to,
    in_order,
    initializers_of,
    opsets_of,
    reads_of,
    subgraphs_of,
)
from netgraph.onnx._node import CONVERTERS, Converter, Node
from netgraph.onnx._reading import Stored, is_apart
from netgraph.onnx._schemas import Inference, definition_of, schema_of, version_of
from netgraph.onnx._source import defaults_of, whereabouts
from netgraph.onnx._tensors import array_of, tensor_type, values_of, without_shape
from netgraph.onnx._translation import Problem, Translation
from netgraph.proto import NetDef, OperatorDef

_OLDEST_OPSET = 7
_NEWEST_OP_VERSION = 29
"""An op that ONNX changed after this opset may mean something that its converter does not know."""
_NEWEST_OPSET = onnx.defs.onnx_opset_version()


class Part(NamedTuple):
    """What one node of the main graph became."""

    position: int
    node: NodeProto
    ops: list[OperatorDef]
    problems: list[Problem]
    """With any, its one op is a stand-in that cannot run."""


@dataclasses.dataclass(frozen=True)
class _Scope:
    """Where a node stands: in the main graph, in a subgraph, or in one call of a function."""

    opsets: dict[str, int]
    blobs: MutableMapping[str, str]
    """The blob that holds each tensor made so far."""
    promised: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The blobs for tensors that are still to be made. The others get fresh names."""
    attributes: Mapping[str, AttributeProto] = dataclasses.field(default_factory=dict)
    caller: str = ""
    depth: int = 0
    is_hidden: bool = False
    """It is in ONNX's definition of an op, whose nodes the user's model does not have."""

    def blob(self, tensor: str) -> str:
        if tensor and tensor not in self.blobs:
            raise FileError(f"the tensor {tensor!r} is read, but nothing makes it")
        return self.blobs.get(tensor, "")

    def prefixed(self, name: str) -> str:
        return "/".join(filter(None, (self.caller, name)))

    def nested(self, **changes: Any) -> "_Scope":
        if self.depth == settings.max_nesting:
            raise LimitError(
                f"Functions or subgraphs nest more than {self.depth} deep (NETGRAPH_MAX_NESTING)."
            )
        return dataclasses.replace(self, depth=self.depth + 1, **changes)


class Translator:
    """Translates a whole model as it is made. A large tensor without an array is left unknown."""

    def __init__(self, stored: Stored, fallback: bool = False) -> None:
        model, self._arrays = stored
        self._fallback, graph = fallback, model.graph
        self._functions = {(domain_of(f), f.name, f.overload): f for f in model.functions}
        made = [name for node in graph.node for name in node.output]
        names = [*given_to(graph), *made]
        _require_text(*names, graph.name)
        self.translation = translation = Translation(names)
        self.fallen_back: list[str] = []
        self._inference = Inference(translation.types, translation.constants)
        self._scope = _Scope(opsets_of(model), {}, {name: name for name in made})
        self._nodes_seen = self._position = 0

        defaults = defaults_of(model)
        for name, tensor in initializers_of(graph).items():
            self._scope.blobs[name] = name
            self._add_initializer(name, tensor, is_constant=name not in defaults)
        self.inputs = [each.name for each in graph.input if each.name not in self._scope.blobs]
        for each in graph.input:
            if each.name not in self._scope.blobs:
                self._scope.blobs[each.name] = each.name
                translation.set_type(each.name, each.type)
        self.parts = [self._part(*each, self._scope) for each in in_order(graph.node)]
        for output in graph.output:
            self._scope.blob(output.name)
        translation.ops = [op for part in self.parts for op in part.ops]

    def again(self, part: Part, opset: int) -> Part:
        """What the same node would become in another opset. Raises FileError if it is not valid."""
        scope = self._scope.nested(
            opsets=self._scope.opsets | {"": opset},
            blobs=collections.ChainMap({}, self._scope.blobs),
        )
        return self._part(part.position, part.node, scope)

    def _add_initializer(self, blob: str, tensor: Any, is_constant: bool) -> None:
        translation = self.translation
        translation.set_type(blob, tensor_type(values_of(tensor).data_type, tuple(tensor.dims)))
        is_text = values_of(tensor).data_type == onnx.TensorProto.STRING
        if blob in translation.unusable and not is_text:
            return
        array = self._arrays.get(blob) if is_apart(tensor) else array_of(tensor)
        if array is not None:
            translation.initializers[blob] = array
            if is_constant and not is_text:
                translation.constants[blob] = array

    def _part(self, position: int, node: NodeProto, scope: _Scope) -> Part:
        translation, self._position = self.translation, position
        translation.ops, translation.problems = [], []
        self._translate(node, scope)
        return Part(position, node, translation.ops, translation.problems)

    def _translate(self, original: NodeProto, scope: _Scope) -> None:
        translation = self.translation
        self._nodes_seen += 1
        if self._nodes_seen > settings.max_ops:
            raise LimitError(f"The model has over {settings.max_ops:,} nodes (NETGRAPH_MAX_OPS).")
        node = self._resolved(original, scope)
        first_op, first_problem = len(translation.ops), len(translation.problems)
        self._translate_node(node, scope)
        if len(translation.problems) > first_problem and not scope.is_hidden:
            del translation.ops[first_op:]
            if not (self._fallback and self._falls_back(node, scope, first_problem)):
                translation.ops.append(_stand_in_for(node, scope))
        if not scope.is_hidden:
            note = str(OnnxNode(self._position, node.op_type, *whereabouts(original)))
            _mark(translation.ops[first_op:], note, node.name)
        scope.blobs.update(zip(original.output, node.output, strict=False))

    def _falls_back(self, node: NodeProto, scope: _Scope, first_problem: int) -> bool:
        problems = self.translation.problems
        is_call = (node.domain, node.op_type, node.overload) in self._functions
        if is_call or (subgraphs_of(node) and scope.depth) or not any(node.output):
            return False  # its inner nodes have been tried
        try:
            fall_back(node, scope.opsets, self.translation)
        except NetError as error:
            what, where = problems[first_problem]
            if not subgraphs_of(node):
                problems[first_problem] = f"{what}; {str(error).splitlines()[0]:.200}", where
            return False
        del problems[first_problem:]
        self.fallen_back.append(node.op_type)
        return True

    def _resolved(self, node: NodeProto, scope: _Scope) -> NodeProto:
        """It names blobs, and holds the attributes that its function was called with."""
        _require_text(node.name, node.op_type)
        inputs = list(map(scope.blob, node.input))
        if not scope.depth:
            for name in node.output:
                if name and name in scope.blobs:
                    raise FileError(f"the tensor {name!r} is made twice")
            if not node.domain:
                return node
        _require_text(*node.output)
        fresh = self.translation.names.fresh
        resolved = NodeProto(
            op_type=node.op_type,
            domain=domain_of(node),
            overload=node.overload,
            name=scope.prefixed(node.name),
            input=inputs,
            output=[
                name and (scope.promised.get(name) or fresh(scope.prefixed(name)))
                for name in node.output
            ],
        )
        for attribute in node.attribute:
            reference = attribute.ref_attr_name
            if not reference or reference in scope.attributes:
                resolved.attribute.append(scope.attributes[reference] if reference else attribute)
                resolved.attribute[-1].name = attribute.name
        return resolved

    def _translate_node(self, node: NodeProto, scope: _Scope) -> None:
        translation, op_type, domain = self.translation, node.op_type, node.domain
        if function := self._functions.get((domain, op_type, node.overload)):
            return self._inline(function, function.attribute_proto, node, scope, scope.is_hidden)
        place = f"node {node.name!r}" if node.name else f"the node of {_first_output(node)!r}"
        opset = scope.opsets.get(domain, 0)
        if not domain and opset > _NEWEST_OPSET:  # its attributes may mean anything
            return translation.refuse(
                f"opset {opset}", f"the onnx package knows up to {_NEWEST_OPSET}"
            )
        schema = schema_of(op_type, domain, opset)
        if schema is None:
            qualified = ".".join(filter(None, (domain, op_type)))
            if qualified not in CONVERTERS or (not domain and onnx.defs.has(qualified)):
                return translation.refuse(f"op {qualified}", place)
            return self._convert_without_schema(CONVERTERS[qualified], node, place)
        if opset < _OLDEST_OPSET and version_of(op_type, _OLDEST_OPSET) != schema.since_version:
            return translation.refuse(f"{op_type} from before opset {_OLDEST_OPSET}", place)
        try:
            kinds = self._inference.output_types(node, schema)
        except (ValidationError, InferenceError, ValueError) as error:
            raise FileError(f"{place} ({op_type}): {_first_line(error)}") from None
        for name, kind in zip(node.output, kinds, strict=False):
            translation.set_type(name, kind)
        if not self._refuses_types(node):
            self._convert(node, schema, scope, place)

    def _refuses_types(self, node: NodeProto) -> bool:
        translation = self.translation
        if not translation.unusable:
            return False
        unusable = [name for name in (*node.input, *node.output) if name in translation.unusable]
        for name in unusable:
            translation.refuse(translation.unusable[name], f"tensor {name!r}")
        return bool(unusable)

    def _convert(self, node: NodeProto, schema: OpSchema, scope: _Scope, place: str) -> None:
        translation, converter = self.translation, CONVERTERS.get(node.op_type)
        if nesting := NESTING_CONVERTERS.get(node.op_type):
            subgraph = functools.partial(self._subgraph, scope)
            converter = functools.partial(nesting, translation=translation, subgraph=subgraph)
        if is_apart(constant_of(node)):
            if (array := self._arrays.get(node.output[0])) is not None:
                translation.add_constant(node.output[0], array, node.name)
        elif converter and schema.since_version <= _NEWEST_OP_VERSION:
            _apply(converter, Node(node, schema, translation, place))
        elif function := definition_of(node, schema, scope.opsets[""], translation.types):
            defaults = [each.default_value for each in schema.attributes.values()]
            is_hidden, before = not subgraphs_of(node), len(translation.problems)
            self._inline(function, [each for each in defaults if each.type], node, scope, is_hidden)
            if is_hidden and len(translation.problems) > before:
                translation.problems[before:] = [(f"op {node.op_type}", place)]
        else:
            translation.refuse(f"op {node.op_type}", place)

    def _convert_without_schema(self, converter: Converter, node: NodeProto, place: str) -> None:
        view, known = Node(node, None, self.translation, place), self.translation.types
        view.require(inputs=[0])
        if not any(node.output):
            raise FileError(f"{place}: it has no output")
        if self._refuses_types(node):
            return
        if node.input[0] in known:
            like_input = without_shape(known[node.input[0]])
            known.update(dict.fromkeys(filter(None, node.output), like_input))
        ops, problems = self.translation.ops, self.translation.problems
        first_op, problems_before = len(ops), len(problems)
        _apply(converter, view)
        if len(problems) == problems_before:  # no schema says how many inputs it may have
            read = {name for op in ops[first_op:] for name in op.input}
            for at, name in enumerate(node.input):
                if name and name not in read and at not in view.inputs_seen:
                    view.refuse(f"with input {at}")

    def _inline(
        self,
        function: FunctionProto,
        defaults: Iterable[AttributeProto],
        call: NodeProto,
        scope: _Scope,
        is_hidden: bool,
    ) -> None:
        given = dict(zip(function.input, call.input, strict=False))
        inner = scope.nested(
            opsets=scope.opsets | opsets_of(function),
            blobs=dict.fromkeys(function.input, "") | given,
            promised=dict(zip(function.output, call.output, strict=False)),
            attributes={each.name: each for each in (*defaults, *call.attribute)},
            caller=call.name or _first_output(call),
            is_hidden=is_hidden,
        )
        if subgraphs_of(call):  # they read from around the call
            inner = dataclasses.replace(inner, blobs=collections.ChainMap(inner.blobs, scope.blobs))
        for _, node in in_order(function.node):
            self._translate(node, inner)
        for tensor, blob in zip(function.output, call.output, strict=False):
            if blob and inner.blob(tensor) != blob:
                self.translation.add_op("Copy", [inner.blob(tensor)], [blob], "")
                self.translation.set_type(blob, self.translation.types.get(inner.blob(tensor)))

    def _subgraph(
        self, scope: _Scope, graph: GraphProto, kinds: Sequence[TypeProto | None]
    ) -> Body:
        translation = self.translation
        inner = scope.nested(blobs=collections.ChainMap({}, scope.blobs), promised={})
        _require_text(*given_to(graph), graph.name)
        inner.blobs.update((n, translation.names.fresh(scope.prefixed(n))) for n in given_to(graph))
        for name, tensor in initializers_of(graph).items():
            self._add_initializer(inner.blobs[name], tensor, is_constant=True)
        inputs = [inner.blobs[each.name] for each in graph.input]
        for blob, kind in zip(inputs, kinds, strict=True):
            translation.set_type(blob, kind)
        outer_ops, translation.ops = translation.ops, []
        for _, node in in_order(graph.node):
            self._translate(node, inner)
        net, translation.ops = NetDef(name=graph.name, op=translation.ops), outer_ops
        return Body(net, inputs, [inner.blob(each.name) for each in graph.output])


def _require_text(*names: str | bytes) -> None:
    """Protobuf gives bytes for a string that it cannot decode."""
    if not all(isinstance(name, str) for name in names):
        raise FileError("a name is not UTF-8")


def _apply(converter: Converter, node: Node) -> None:
    converter(node)
    for name in sorted(node.unread):
        node.refuse(f"with the attribute {name}")


def _mark(ops: Iterable[OperatorDef], note: str, name: str) -> None:
    """Say which node the ops come from, unless one inside it has done so."""
    for op in ops:
        if not op.debug_info:
            op.debug_info = note
            if name and not op.name:
                op.name = name
            for net in nested_nets(op):
                _mark(net.op, note, name)


def _stand_in_for(node: NodeProto, scope: _Scope) -> OperatorDef:
    """An op that no runtime has, so that the net can be described but not run."""
    inputs = list(filter(None, node.input))
    inputs += dict.fromkeys(scope.blobs.get(name, name) for name in reads_of(node)[len(inputs) :])
    outputs = filter(None, node.output)
    return OperatorDef(type=STAND_IN + node.op_type, input=inputs, output=outputs)


def _first_output(node: NodeProto) -> str:
    return next(filter(None, node.output), node.op_type)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]
