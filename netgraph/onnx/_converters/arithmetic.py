"""Elementwise ops, products and reductions that need more than a new name."""

import functools

import numpy as np

from netgraph.ir.types import FLOAT32, FLOATS, INT64, computed_as
from netgraph.onnx._converters.shapes import sliced
from netgraph.onnx._node import Node, converts

_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "L1", "L2", "Prod", "SumSquare", "LogSum", "LogSumExp")


def _float32_scalar(node: Node, index: int) -> float | None:
    """An input that can become an argument without losing digits or axes."""
    value = node.value(index)
    if value is None or value.size != 1 or value.ndim > (node.rank() or 0):
        return None
    return (
        float(value.item()) if computed_as(node.dtype()) == FLOAT32 and np.isfinite(value) else None
    )


@converts("Sum", "Mean")
def total(node: Node) -> None:
    shapes = {node.shape(at) for at in range(len(node.inputs))}
    if len(node.inputs) == 1 or (len(shapes) == 1 and "" not in (shapes.pop() or [""])):
        return node.emit(node.op_type)
    # Caffe2's Sum and Mean do not broadcast.
    *rest, last = node.inputs
    terms = [functools.reduce(functools.partial(node.step, "Add"), rest), last]
    if node.op_type == "Sum":
        node.emit("Add", terms)
    else:
        node.emit("Div", [node.step("Add", *terms), node.constant(len(node.inputs), node.dtype())])


@converts("Selu")
def selu(node: Node) -> None:
    node.emit("Selu", alpha=node["alpha"], scale=node["gamma"])


@converts("Gelu")
def gelu(node: Node) -> None:
    if node["approximate"] not in ("none", "tanh"):
        node.refuse(f"with approximate={node['approximate']}")
    node.emit("Gelu", fast_gelu=node["approximate"] == "tanh")


@converts("Pow")
def power(node: Node) -> None:
    if (exponent := _float32_scalar(node, 1)) is None:
        node.emit("Pow")
    else:
        node.emit("Pow", node.inputs[:1], exponent=exponent)


@converts("Clip")
def clip(node: Node) -> None:
    if node.version < 11:
        return node.emit("Clip", **node.attributes("min", "max"))
    x, low, high = map(node.input, range(3))
    least, most = _float32_scalar(node, 1), _float32_scalar(node, 2)
    if least is not None and most is not None and least <= most:
        node.emit("Clip", [x], min=least, max=most)
    elif low and high:
        node.emit("Min", [node.step("Max", x, low), high])
    else:
        node.emit("Max" if low else "Min" if high else "Copy")


@converts("MatMul")
def matmul(node: Node) -> None:
    node.emit("BatchMatMul", broadcast=True, scalar_product=True)


@converts("Gemm")
def gemm(node: Node) -> None:
    node.require_dtype(FLOATS)
    args = node.attributes("alpha", "beta", "transA", "transB")
    columns = (node.shape(1) or ("",))[0 if args["transB"] else -1]
    is_bias = not node.input(2) or (isinstance(columns, int) and node.shape(2) == (columns,))
    if is_bias and node.rank() == 2 and (args["alpha"], args["beta"], args["transA"]) == (1, 1, 0):
        node.emit("FC" if args["transB"] else "FCTransposed")
    else:
        node.emit("Gemm", **args)


@converts(*(f"Reduce{kind}" for kind in _REDUCTIONS))
def reduction(node: Node) -> None:
    args, axes = node.attributes("keepdims", "noop_with_empty_axes"), node.ints("axes", 1)
    is_known = axes is not None or not node.input(1)
    node.emit(node.op_type, node.inputs[: 1 if is_known else 2], axes=axes or None, **args)


@converts("ArgMax", "ArgMin")
def arg_extreme(node: Node) -> None:
    args, (x,) = node.attributes("axis", "keepdims"), node.inputs
    if not node["select_last_index"]:
        return node.emit(node.op_type, **args)
    flipped = node.step("OnnxSlice", *sliced(node, x, -1, np.iinfo(INT64).min, args["axis"], -1))
    axis = node.constant(args["axis"], INT64)
    extent = node.step("Gather", node.step("Shape", x), axis, wrap_indices=True)
    last = node.step("Sub", extent, node.constant(1, INT64))
    node.emit("Sub", [last, node.step(node.op_type, flipped, **args)])


@converts("TopK")
def top_k(node: Node) -> None:
    node.ignore("sorted")  # any order is allowed when it is off
    inputs = [node.inputs[0], node.input(1) or node.constant([node["k"]], INT64)]
    node.emit("OnnxTopK", inputs, **node.attributes("axis", "largest"))
