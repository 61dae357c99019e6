"""Constants, and the ops that move or rearrange data."""

import numpy as np
import onnx

from netgraph.ir.types import CODE_OF_DTYPE, INT64, SMALL_FLOATS, is_float
from netgraph.onnx._node import Node, converts
from netgraph.onnx._tensors import DTYPE_OF_ELEMENT, array_of, values_of

_END = np.iinfo(np.int64).max
_CONSTANT_DTYPES = {
    "value_float": "f4",
    "value_floats": "f4",
    "value_int": "i8",
    "value_ints": "i8",
}


def _is_supported(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> bool:
    """If not, the dtype of the node's output has been refused already."""
    return values_of(tensor).data_type in DTYPE_OF_ELEMENT


@converts("Constant")
def constant(node: Node) -> None:
    for name in list(node.unread):
        value = node[name]
        if name in _CONSTANT_DTYPES:
            node.constant(value, _CONSTANT_DTYPES[name], node.outputs[0])
        elif name in ("value", "sparse_value") and _is_supported(value):
            node.constant(array_of(value), blob=node.outputs[0])


@converts("ConstantOfShape")
def constant_of_shape(node: Node) -> None:
    tensor = node["value"]
    if tensor is None or _is_supported(tensor):
        value = np.zeros(1, np.float32) if tensor is None else array_of(tensor)
        if value.size != 1:
            return node.refuse(f"with {value.size} values")
        node.emit("Expand", [node.constant(value.reshape(())), *node.inputs])


@converts("Cast", "CastLike")
def cast(node: Node) -> None:
    dtype = node.dtype(1) if node.op_type == "CastLike" else DTYPE_OF_ELEMENT.get(node["to"])
    if dtype is None:
        return node.refuse(f"to the data type {node['to']}")
    args = node.attributes("saturate", "round_mode")
    node.emit(
        "Cast", node.inputs[:1], to=CODE_OF_DTYPE[dtype], **(args if dtype in SMALL_FLOATS else {})
    )


@converts("BitCast")
def bit_cast(node: Node) -> None:
    if (dtype := DTYPE_OF_ELEMENT.get(node["to"])) is not None:
        node.emit("BitCast", to=CODE_OF_DTYPE[dtype])


def sliced(node: Node, x: str, start: int, end: int, axis: int = 0, step: int = 1) -> list[str]:
    """The inputs of an OnnxSlice."""
    return [x, *(node.constant([each], INT64) for each in (start, end, axis, step))]


@converts("Shape")
def shape(node: Node) -> None:
    start, end = node["start"] or 0, node["end"]
    if not start and end is None:
        return node.emit("Shape")
    whole = node.step("Shape", *node.inputs)
    node.emit("OnnxSlice", sliced(node, whole, start, _END if end is None else end))


@converts("Reshape")
def reshape(node: Node) -> None:
    wanted = node.value(1)
    allowzero = node["allowzero"]
    if wanted is not None and wanted.size and wanted.all():
        node.emit("Reshape", node.inputs[:1], shape=wanted)
    else:  # Caffe2 reads a 0 differently where X is empty
        node.emit("OnnxReshape", allowzero=allowzero)


@converts("Squeeze", "Unsqueeze")
def squeeze(node: Node) -> None:
    axes, squeezes = node.ints("axes", 1), node.op_type == "Squeeze"
    if axes and min(axes) >= 0 and len(set(axes)) == len(axes):
        node.emit("Squeeze" if squeezes else "ExpandDims", node.inputs[:1], dims=sorted(axes))
    else:
        inputs = [node.inputs[0], node.operand("axes", 1)]
        node.emit("OnnxSqueeze" if squeezes else "Unsqueeze", inputs)


@converts("Transpose")
def transpose(node: Node) -> None:
    node.emit("Transpose", axes=node["perm"] or None)


@converts("Split")
def split(node: Node) -> None:
    if node["num_outputs"] not in (None, len(node.outputs)):
        node.refuse("with a num_outputs that is not its number of outputs")
    if sizes := node.ints("split", 1):
        node.emit("Split", node.inputs[:1], axis=node["axis"], split=sizes)
    else:
        node.emit("OnnxSplit", [node.inputs[0], node.operand("split", 1)], axis=node["axis"])


@converts("Slice")
def slice_(node: Node) -> None:
    bounds = map(node.operand, ("starts", "ends", "axes", "steps"), range(1, 5))
    node.emit("OnnxSlice", [node.inputs[0], *bounds])


@converts("Pad")
def pad(node: Node) -> None:
    operands = node.operand("pads", 1), node.operand("value", 2, node.dtype()), node.operand("", 3)
    node.emit("Pad", [node.inputs[0], *operands], mode=node["mode"])


@converts("Gather")
def gather(node: Node) -> None:
    indices = node.value(1)
    # A sparse gradient cannot name a row from the end.
    from_the_end = indices is not None and bool((indices < 0).any())
    node.emit("Gather", axis=node["axis"], wrap_indices=True, dense_gradient=from_the_end or None)


@converts("Range")
def range_(node: Node) -> None:
    node.ignore("stash_type")
    node.emit("Range", count_in_float64=is_float(node.dtype()) or None)
