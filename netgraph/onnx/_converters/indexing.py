"""Ops that find, pick or write elements by position."""

from netgraph.ir.types import INT64
from netgraph.onnx._node import Node, converts


@converts("Scatter")
def old_scatter(node: Node) -> None:
    node.emit("ScatterElements", axis=node["axis"])


@converts("Compress")
def compress(node: Node) -> None:
    (x, condition), axis = node.inputs, node["axis"]
    kept = node.step("FlattenToVec", node.step("NonZero", condition))
    x = node.step("FlattenToVec", x) if axis is None else x
    node.emit("Gather", [x, kept], axis=axis or 0, dense_gradient=True)


@converts("EyeLike")
def eye_like(node: Node) -> None:
    one, k = node.constant(1, node.output_dtype()), node.constant(node["k"], INT64)
    node.ignore("dtype")
    ones = node.step("Expand", one, node.step("Shape", *node.inputs))
    node.emit("Trilu", [node.step("Trilu", ones, k), k], upper=False)


@converts("Hardmax")
def hardmax(node: Node) -> None:
    (x,), axis = node.inputs, node["axis"]
    rows, axis = (node.step("Flatten", x, axis=axis), 1) if node.version < 13 else (x, axis)
    first = node.step("ArgMax", rows, axis=axis, keepdims=False)
    depth = node.step("Shape", rows, axes=[axis])
    marks = node.step("OnnxOneHot", first, depth, node.constant([0, 1], node.dtype()), axis=axis)
    node.emit("ResizeLike", [marks, x])
