"""Handing one node to ONNX Runtime."""

import re

from onnx import NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from netgraph.errors import NetError
from netgraph.ir.types import COMPACT, FLOAT16
from netgraph.onnx._graphs import reads_of, rename_reads, subgraphs_of, without
from netgraph.onnx._schemas import version_of
from netgraph.onnx._tensors import DTYPE_OF_ELEMENT, tensor_part, tensor_type
from netgraph.onnx._translation import Translation
from netgraph.ops.fallback import OnnxRuntime

OP_TYPE = "OnnxRuntime"
_IR_VERSION = 10
_PASSED = {TensorProto.STRING} | {
    code for code, dtype in DTYPE_OF_ELEMENT.items() if dtype not in COMPACT or dtype == FLOAT16
}
"""The element types that its Python interface takes and gives."""


def fall_back(node: NodeProto, opsets: dict[str, int], translation: Translation) -> None:
    """Add the op that runs the node there, and type its outputs. Raises NetError if it cannot."""
    inputs, outputs = list(dict.fromkeys(reads_of(node))), list(filter(None, node.output))
    if not all(name in translation.types for name in inputs):
        raise NetError("the type of an input is not known")
    given = [translation.types[name] for name in inputs]
    model = _model_of(node, opsets, dict(zip(inputs, given, strict=True)))
    made = [
        _type_of(each.type, each.shape) for each in OnnxRuntime(model=model).session.get_outputs()
    ]
    elements = [[tensor_part(each).elem_type for each in side] for side in (given, made)]
    if not _PASSED.issuperset([*elements[0], *elements[1]]):
        raise NetError("its types cannot be passed to ONNX Runtime and back")
    texts = [
        [at for at, e in enumerate(side) if e == TensorProto.STRING] or None for side in elements
    ]
    args = {"model": model, "text_inputs": texts[0], "text_outputs": texts[1]}
    translation.add_op(OP_TYPE, inputs, outputs, node.name, **args)
    for name, kind in zip(outputs, made, strict=True):
        translation.set_type(name, kind)


def _model_of(node: NodeProto, opsets: dict[str, int], inputs: dict[str, TypeProto]) -> bytes:
    """With names of its own, so that equal nodes give equal models."""
    alone = without(node, "name", "doc_string", "metadata_props")
    names = {name: f"netgraph/input{at}" for at, name in enumerate(inputs)}
    rename_reads(alone, names)
    alone.output[:] = [name and f"netgraph/output{at}" for at, name in enumerate(node.output)]
    given = [helper.make_value_info(names[name], _rank_only(kind)) for name, kind in inputs.items()]
    made = [ValueInfoProto(name=name) for name in alone.output if name]
    if not subgraphs_of(node):  # it may not know the model's opset yet, but know this op
        standard = version_of(node.op_type, opsets.get("", 0)) if not node.domain else None
        opsets = {"": max(standard or min(opsets.get("", 21), 21), 7)} | {
            domain: version
            for domain, version in opsets.items()
            if domain and domain == node.domain
        }
    imports = [helper.make_opsetid(*each) for each in opsets.items()]
    graph = helper.make_graph([alone], "fallback", given, made)
    return helper.make_model(
        graph, opset_imports=imports, ir_version=_IR_VERSION
    ).SerializeToString()


def _rank_only(kind: TypeProto) -> TypeProto:
    """Declared sizes are not enforced."""
    copy = TypeProto()
    copy.CopyFrom(kind)
    for dim in tensor_part(copy).shape.dim:
        dim.Clear()
    return copy


def _type_of(text: str, shape: list[int | str | None]) -> TypeProto:
    """From such text as "seq(tensor(float))". An empty shape may also be an unknown one."""
    found = re.fullmatch(r"(?:optional\()?(seq\()?tensor\((\w+)\)+", text)
    if not found or found[2].upper() not in TensorProto.DataType.keys():  # noqa: SIM118
        raise NetError(f"it gives a {text}, which no blob can hold")
    element = TensorProto.DataType.Value(found[2].upper())
    if found[1]:
        return helper.make_sequence_type_proto(tensor_type(element, None))
    return tensor_type(element, tuple(n if isinstance(n, int) else None for n in shape) or None)
