"""What ONNX itself knows of a node: its schema, its outputs' types and its definition."""

import contextlib
import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import FunctionProto, NodeProto, TypeProto, helper, numpy_helper
from onnx.defs import OpSchema
from onnx.shape_inference import InferenceError, infer_node_outputs

from netgraph.onnx._graphs import constant_of, subgraphs_of
from netgraph.onnx._tensors import tensor_type, without_shape

NATIVE_OPSET = 21
"""The one that the ops' mappings are written for."""
MOST_ELEMENTS_FOR_INFERENCE = 64
_MOSTLY_SETTLED_IN = 11
_SETTLED_IN = {
    **dict.fromkeys(("Cast", "Constant", "Identity"), 7),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax", "Resize", "If", "Loop"), 13),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), 13),
    "BatchNormalization": 14,
    "RoiAlign": 16,
    **dict.fromkeys(("DFT", "GridSample"), 20),
    "GroupNormalization": 21,
}
"""The last opset that changed what a node means in a way that ONNX's checker cannot see."""


@functools.cache
def schema_of(op_type: str, domain: str, opset: int) -> OpSchema | None:
    """Only for the standard domain."""
    if op_type == "LayerNormalization" and opset:
        opset = max(opset, 17)  # ONNX Runtime had it first, and its tools write it in any opset
    if domain or not 0 < opset < 2**31 or not onnx.defs.has(op_type, opset):
        return None
    return onnx.defs.get_schema(op_type, opset)


def version_of(op_type: str, opset: int) -> int | None:
    schema = schema_of(op_type, "", opset)
    return None if schema is None else schema.since_version


def means_the_same(op_type: str, opset: int, other: int) -> bool:
    """Whether a node that is valid in both opsets does."""
    is_settled = min(opset, other) >= _SETTLED_IN.get(op_type, _MOSTLY_SETTLED_IN)
    return is_settled or version_of(op_type, opset) == version_of(op_type, other)


def check_node(node: NodeProto, opset: int) -> None:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    onnx.checker.check_node(node, context)


class Inference:
    """Checks nodes against their schemas, and gives their outputs' types.

    A model's layers repeat, so each kind of node is put to ONNX once.
    """

    def __init__(self, types: Mapping[str, TypeProto], constants: Mapping[str, np.ndarray]) -> None:
        self._types, self._constants = types, constants
        self._answers: dict[Hashable, tuple[list[TypeProto | None], object]] = {}

    def output_types(self, node: NodeProto, schema: OpSchema) -> list[TypeProto | None]:
        """None for one that is not known. Raises one of ONNX's errors, or ValueError."""
        if subgraphs_of(node):  # ONNX cannot check one whose subgraphs read from around it
            return []
        if len(node.attribute) == 1 and not node.input and (tensor := constant_of(node)):
            return [tensor_type(tensor.data_type, tuple(tensor.dims))]
        inputs = list(node.input)
        types = [self._types.get(name) for name in inputs]
        values = [self._constants.get(name) for name in inputs]
        values = [x if x is None or x.size <= MOST_ELEMENTS_FOR_INFERENCE else None for x in values]
        key = (
            id(schema),
            tuple(each.SerializeToString() for each in node.attribute),
            tuple(map(id, types)),
            tuple(x is None or x.tobytes() for x in values),
            tuple(map(bool, inputs)),
            tuple(map(bool, node.output)),
        )
        if key not in self._answers:  # holding `types` keeps their ids from being used again
            self._answers[key] = _inferred(node, schema, types, values), types
        return self._answers[key][0]


def _inferred(
    node: NodeProto, schema: OpSchema, given: Sequence[Any], values: Sequence[np.ndarray | None]
) -> list[TypeProto | None]:
    if schema.deprecated:  # ONNX neither checks nor infers these. Ours keep the input's dtype.
        if not (schema.min_input <= len(node.input) <= schema.max_input and node.output):
            raise ValueError("it has the wrong number of inputs or outputs")
        return [given[0] and without_shape(given[0])]
    check_node(node, schema.since_version)
    types = {name: each for name, each in zip(node.input, given, strict=True) if name}
    if any(each is None for each in types.values()):
        return []
    pairs = zip(node.input, values, strict=True)
    data = {name: numpy_helper.from_array(x) for name, x in pairs if x is not None}
    imports = [helper.make_opsetid("", schema.since_version)]
    try:
        found = infer_node_outputs(schema, node, types, data, opset_imports=imports)
    except InferenceError:
        # Shapes are checked when the node is planned. It may be in a branch that never is.
        types = {name: without_shape(each) for name, each in types.items()}
        found = infer_node_outputs(schema, node, types, opset_imports=imports)
    return [
        _shared(found[name].SerializeToString()) if name in found else None for name in node.output
    ]


@functools.lru_cache(4096)
def _shared(kind: bytes) -> TypeProto:
    """Equal types become one object, so that equal nodes can be told by identity."""
    return TypeProto.FromString(kind)


def definition_of(
    node: NodeProto, schema: Any, opset: int, types: Mapping[str, TypeProto]
) -> FunctionProto | None:
    """The body, for an op that ONNX defines in terms of others."""
    body, unknown = b"", tensor_type(onnx.TensorProto.FLOAT, None)
    with contextlib.suppress(RuntimeError, ValueError):  # it has none for these attributes
        if versions := schema.context_dependent_function_opset_versions:
            body = schema.get_context_dependent_function_with_opset_version(
                _nearest(versions, opset),
                node.SerializeToString(),
                [types.get(name, unknown).SerializeToString() for name in node.input],
            )
        elif versions := schema.function_opset_versions:
            body = schema.get_function_with_opset_version(_nearest(versions, opset))
    return FunctionProto.FromString(body) if body else None


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((each for each in versions if each <= opset), default=min(versions))
