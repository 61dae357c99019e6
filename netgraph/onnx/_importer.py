"""The walk over an ONNX model: scopes, types, subgraphs and the inlining of functions."""

import collections
import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Iterable, Mapping, MutableMapping, Sequence

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, helper, numpy_helper
from onnx.checker import ValidationError
from onnx.defs import OpSchema
from onnx.shape_inference import InferenceError, infer_node_outputs

import netgraph.onnx._converters  # noqa: F401 (fills the table)
from netgraph import core
from netgraph._settings import settings
from netgraph.errors import FileError, LimitError, NetgraphWarning
from netgraph.ir.declarations import declare_inputs
from netgraph.ir.origin import OnnxNode
from netgraph.onnx._control import NESTING_CONVERTERS
from netgraph.onnx._files import Source, label_of, read_model
from netgraph.onnx._fusion import fuse_layer_norms
from netgraph.onnx._node import CONVERTERS, Converter, Node
from netgraph.onnx._problems import listing
from netgraph.onnx._tensors import declaration_of
from netgraph.onnx._translation import Translation
from netgraph.proto import NetDef, OperatorDef

_OLDEST_OPSET = 7
_NEWEST_OP_VERSION = 29
"""An op that ONNX changed after this opset may mean something that its converter does not know."""
_MOST_ELEMENTS_FOR_INFERENCE = 64
_UNKNOWN_TYPE = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)


def import_model(source: Source, strict: bool) -> core.Net:
    model, label = read_model(source), label_of(source)
    try:
        importer = _Importer(model, strict)
        net_def = importer.net_def()
    except (FileError, UnicodeError) as error:
        raise FileError(f"{label} is not valid ONNX: {error}") from None
    translation = importer.translation
    if translation.problems:
        refusal = listing(f"{label} uses what netgraph does not support:", translation.problems)
        if strict:
            raise refusal
        warnings.warn(str(refusal), NetgraphWarning, stacklevel=3)
    if translation.has_float16:
        notice = f"{label} uses float16. netgraph computes those tensors in float32."
        warnings.warn(notice, NetgraphWarning, stacklevel=3)
    net = core.Net(net_def, inplace=True)
    net.initializers = translation.initializers
    return net


@dataclasses.dataclass(frozen=True)
class _Scope:
    """Where a node stands: in the main graph, in a branch, or in one call of a function."""

    opsets: Mapping[str, int]
    blobs: MutableMapping[str, str]
    """The blob that holds each tensor made so far."""
    promised: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The blobs for tensors that are still to be made. The others get fresh names."""
    attributes: Mapping[str, AttributeProto] = dataclasses.field(default_factory=dict)
    caller: str = ""
    depth: int = 0

    def blob(self, tensor: str) -> str:
        if tensor and tensor not in self.blobs:
            raise FileError(f"the tensor {tensor!r} is read before anything makes it")
        return self.blobs.get(tensor, "")

    def prefixed(self, name: str) -> str:
        return "/".join(filter(None, (self.caller, name)))

    def nested(self, **changes: object) -> "_Scope":
        if self.depth == settings.max_nesting:
            raise LimitError(
                f"Functions or subgraphs nest more than {self.depth} deep (NETGRAPH_MAX_NESTING)."
            )
        return dataclasses.replace(self, depth=self.depth + 1, **changes)  # type: ignore[arg-type]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def _initializers(graph: GraphProto) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    sparse = {each.values.name: each for each in graph.sparse_initializer}
    return {**{each.name: each for each in graph.initializer}, **sparse}


def _is_half(value: onnx.ValueInfoProto) -> bool:
    return value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16


class _Importer:
    def __init__(self, model: onnx.ModelProto, strict: bool) -> None:
        graph = model.graph
        self._model, self._strict = model, strict
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self._made = [name for node in graph.node for name in node.output]
        self._nodes_seen = self._position = 0
        given = [*(each.name for each in graph.input), *_initializers(graph)]
        if not all(isinstance(name, str) for name in (*given, *self._made, graph.name)):
            raise FileError("a name is not UTF-8")
        self.translation = Translation([*given, *self._made])

    def net_def(self) -> NetDef:
        graph, translation = self._model.graph, self.translation
        names, opsets = translation.names, _opsets(self._model.opset_import)
        if opsets.get("", 0) > (newest := onnx.defs.onnx_opset_version()):
            translation.refuse(f"opset {opsets['']}", f"the onnx package knows up to {newest}")
        widened = {e.name: names.fresh(f"{e.name}/float32") for e in graph.output if _is_half(e)}
        scope = _Scope(opsets, {}, {name: name for name in self._made} | widened)
        inputs = self._take_inputs(scope)
        self._translate(graph.node, scope)
        for output in graph.output:
            blob = scope.blob(output.name)
            if output.name in self._made and blob != output.name:
                translation.add_cast(blob, output.name, to_half=True)
        outputs = [each.name for each in graph.output]
        fuse_layer_norms(translation)
        net = NetDef(
            name=graph.name or "onnx_model",
            op=translation.ops,
            external_input=[*inputs, *translation.initializers],
            external_output=outputs,
        )
        declared = {name: declaration_of(translation.types[name]) for name in inputs}
        declare_inputs(net, {name: each for name, each in declared.items() if each})
        return net

    def _take_inputs(self, scope: _Scope) -> list[str]:
        """Define the initializers and the real inputs, and name the latter."""
        graph, translation = self._model.graph, self.translation
        # Before IR version 4, every initializer had to be listed as an input. Now that means
        # that it is only a default.
        defaults = {each.name for each in graph.input} if self._model.ir_version >= 4 else ()
        for name, tensor in _initializers(graph).items():
            scope.blobs[name] = name
            translation.add_initializer(name, tensor, is_constant=name not in defaults)
        inputs = [each for each in graph.input if each.name not in scope.blobs]
        for each in inputs:
            blob = each.name
            translation.set_type(blob, each.type)
            if _is_half(each):
                blob = translation.names.fresh(f"{each.name}/float32")
                translation.add_cast(each.name, blob, to_half=False)
                translation.set_type(blob, each.type)
            scope.blobs[each.name] = blob
        return [each.name for each in inputs]

    def _translate(self, nodes: Iterable[NodeProto], scope: _Scope) -> None:
        translation = self.translation
        for position, original in enumerate(nodes):
            if not scope.depth:
                self._position = position
            self._nodes_seen += 1
            if self._nodes_seen > settings.max_ops:
                raise LimitError(
                    f"The model has over {settings.max_ops:,} nodes (NETGRAPH_MAX_OPS)."
                )
            node = self._resolved(original, scope)
            ops, problems = len(translation.ops), translation.refusals
            self._translate_node(node, scope)
            if not self._strict and translation.refusals > problems:
                translation.ops[ops:] = [_stand_in_for(node)]
            for op in translation.ops[ops:]:
                op.debug_info = op.debug_info or str(OnnxNode(self._position, node.op_type))
            scope.blobs.update(zip(original.output, node.output, strict=False))

    def _resolved(self, node: NodeProto, scope: _Scope) -> NodeProto:
        """A copy that names blobs, and holds the attributes that its function was called with."""
        if not all(isinstance(name, str) for name in (node.name, node.op_type, *node.output)):
            raise FileError("a name is not UTF-8")
        for name in node.output:
            if name and name in scope.blobs and not scope.depth:
                raise FileError(f"the tensor {name!r} is made twice")
        fresh = self.translation.names.fresh
        resolved = NodeProto(
            op_type=node.op_type,
            domain=_domain(node.domain),
            overload=node.overload,
            name=scope.prefixed(node.name),
            input=map(scope.blob, node.input),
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
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._inline(function, function.attribute_proto, node, scope)
        place = f"node {node.name!r}" if node.name else f"the node of {_first_output(node)!r}"
        opset = scope.opsets.get(node.domain, 0)
        schema = _schema(node.op_type, node.domain, opset)
        if schema is None:
            qualified = ".".join(filter(None, (node.domain, node.op_type)))
            if qualified not in CONVERTERS or (not node.domain and onnx.defs.has(qualified)):
                return self.translation.refuse(f"op {qualified}", place)
            return self._convert_without_schema(CONVERTERS[qualified], node, place)
        if opset > onnx.defs.onnx_opset_version():
            return None  # refused already, and its attributes may mean anything
        if opset < _OLDEST_OPSET and _has_changed_by(_OLDEST_OPSET, schema):
            return self.translation.refuse(
                f"{node.op_type} from before opset {_OLDEST_OPSET}", place
            )
        try:
            self._infer_types(node, schema, scope)
        except (ValidationError, InferenceError, ValueError) as error:
            raise FileError(f"{place} ({node.op_type}): {_first_line(error)}") from None
        converter = CONVERTERS.get(node.op_type)
        if nesting := NESTING_CONVERTERS.get(node.op_type):
            converter = functools.partial(nesting, subgraph=functools.partial(self._branch, scope))
        if converter and schema.since_version <= _NEWEST_OP_VERSION:
            _convert(converter, Node(node, schema, self.translation, place))
        elif function := self._definition(schema, node, opset):
            defaults = [each.default_value for each in schema.attributes.values()]
            self._inline(function, [each for each in defaults if each.type], node, scope)
        else:
            self.translation.refuse(f"op {node.op_type}", place)

    def _convert_without_schema(self, converter: Converter, node: NodeProto, place: str) -> None:
        view, known = Node(node, None, self.translation, place), self.translation.types
        view.require(inputs=[0])
        if not any(node.output):
            raise FileError(f"{place}: it has no output")
        if node.input[0] in known:
            like_input = _without_shape(known[node.input[0]])
            known.update(dict.fromkeys(filter(None, node.output), like_input))
        _convert(converter, view)

    def _infer_types(self, node: NodeProto, schema: OpSchema, scope: _Scope) -> None:
        """This also checks the node against its schema."""
        known, constants = self.translation.types, self.translation.constants
        opsets = {**scope.opsets, "": max(scope.opsets[""], schema.since_version)}
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, opsets
        if any(each.HasField("g") for each in node.attribute):
            return _check_branching(node)
        if schema.deprecated:  # ONNX neither checks nor infers these. Ours keep the input's dtype.
            if not (schema.min_input <= len(node.input) <= schema.max_input and node.output):
                raise ValueError("it has the wrong number of inputs or outputs")
            if node.input[0] in known:
                known[node.output[0]] = _without_shape(known[node.input[0]])
            return None
        onnx.checker.check_node(node, context)
        inputs = list(filter(None, node.input))
        if not all(name in known for name in inputs):
            return None
        types = {name: known[name] for name in inputs}
        data = {
            name: numpy_helper.from_array(constants[name])
            for name in inputs
            if name in constants and constants[name].size <= _MOST_ELEMENTS_FOR_INFERENCE
        }
        imports = [helper.make_opsetid(*each) for each in opsets.items()]
        try:
            inferred = infer_node_outputs(schema, node, types, data, opset_imports=imports)
        except InferenceError:
            # Shapes are checked when the node is planned. It may be in a branch that never is.
            types = {name: _without_shape(each) for name, each in types.items()}
            inferred = infer_node_outputs(schema, node, types, opset_imports=imports)
        for name, kind in inferred.items():
            if name:
                self.translation.set_type(name, kind)

    def _definition(self, schema: OpSchema, node: NodeProto, opset: int) -> FunctionProto | None:
        """The body, for an op that ONNX defines in terms of others."""
        body = b""
        with contextlib.suppress(RuntimeError, ValueError):  # it has none for these attributes
            if versions := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
                types = [self.translation.types.get(name, _UNKNOWN_TYPE) for name in node.input]
                body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                    _nearest(versions, opset),
                    node.SerializeToString(),
                    [each.SerializeToString() for each in types],
                )
            elif versions := schema.function_opset_versions:  # type: ignore[attr-defined]
                body = schema.get_function_with_opset_version(_nearest(versions, opset))  # type: ignore[attr-defined]
        return FunctionProto.FromString(body) if body else None

    def _inline(
        self,
        function: FunctionProto,
        defaults: Iterable[AttributeProto],
        call: NodeProto,
        scope: _Scope,
    ) -> None:
        inner = scope.nested(
            opsets={**scope.opsets, **_opsets(function.opset_import)},
            blobs=dict.fromkeys(function.input, "")
            | dict(zip(function.input, call.input, strict=False)),
            promised=dict(zip(function.output, call.output, strict=False)),
            attributes={each.name: each for each in (*defaults, *call.attribute)},
            caller=call.name or _first_output(call),
        )
        self._translate(function.node, inner)
        for tensor, blob in zip(function.output, call.output, strict=False):
            if blob and inner.blob(tensor) != blob:
                self._copy(inner.blob(tensor), blob)

    def _branch(self, scope: _Scope, graph: GraphProto, outputs: Sequence[str]) -> NetDef:
        if len(graph.output) != len(outputs):
            raise FileError(f"the branch {graph.name!r} does not give {len(outputs)} outputs")
        translation = self.translation
        inner = scope.nested(blobs=collections.ChainMap({}, scope.blobs), promised={})
        outer_ops, translation.ops = translation.ops, []
        for name, tensor in _initializers(graph).items():
            inner.blobs[name] = translation.names.fresh(scope.prefixed(name))
            translation.add_initializer(inner.blobs[name], tensor, is_constant=True)
        self._translate(graph.node, inner)
        for result, blob in zip(graph.output, outputs, strict=True):
            self._copy(inner.blob(result.name), blob)
            if blob in translation.types:  # the other branch may give another shape
                translation.types[blob] = _without_shape(translation.types[blob])
        net, translation.ops = NetDef(name=graph.name, op=translation.ops), outer_ops
        return net

    def _copy(self, source: str, target: str) -> None:
        self.translation.add_op("Copy", [source], [target], "")
        if source in self.translation.types:
            self.translation.types[target] = self.translation.types[source]


def _convert(converter: Converter, node: Node) -> None:
    converter(node)
    for name in sorted(node.unread):
        node.refuse(f"with the attribute {name}")


def _stand_in_for(node: NodeProto) -> OperatorDef:
    """An op that no runtime has, so that the net can be described but not run."""
    inputs, outputs = filter(None, node.input), filter(None, node.output)
    return OperatorDef(type=f"onnx::{node.op_type}", input=inputs, output=outputs, name=node.name)


def _schema(op_type: str, domain: str, opset: int) -> OpSchema | None:
    """Only the standard domain is supported."""
    if op_type == "LayerNormalization" and opset:
        opset = max(opset, 17)  # ONNX Runtime had it first, and its tools write it in any opset
    if domain or not 0 < opset < 2**31 or not onnx.defs.has(op_type, opset):
        return None
    return onnx.defs.get_schema(op_type, opset)


def _has_changed_by(opset: int, schema: OpSchema) -> bool:
    return onnx.defs.get_schema(schema.name, opset).since_version > schema.since_version


def _check_branching(node: NodeProto) -> None:
    """ONNX's own checker cannot take a node whose subgraphs read from around it."""
    branches = sorted(each.name for each in node.attribute if each.HasField("g"))
    if node.op_type == "If" and (branches != ["else_branch", "then_branch"] or not any(node.input)):
        raise ValueError("it needs a condition and two branches")


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((each for each in versions if each <= opset), default=min(versions))


def _without_shape(kind: onnx.TypeProto) -> onnx.TypeProto:
    if not kind.HasField("tensor_type"):
        return kind
    return helper.make_tensor_type_proto(kind.tensor_type.elem_type, None)


def _first_output(node: NodeProto) -> str:
    return next(filter(None, node.output), node.op_type)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]
