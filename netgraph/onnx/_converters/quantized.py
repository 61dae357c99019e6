"""Quantized ops, ONNX Runtime's own among them.

A QLinear op becomes the float op between DequantizeLinear and QuantizeLinear, which the passes
fold into a product of integers where there are weights.
"""

from typing import Any

import numpy as np

from netgraph.ir.types import CODE_OF_DTYPE, FLOAT32
from netgraph.onnx._converters.windows import window_arguments
from netgraph.onnx._node import Node, converts
from netgraph.onnx._tensors import DTYPE_OF_ELEMENT

_FLOAT32_CODE = CODE_OF_DTYPE[FLOAT32]


def _code(node: Node, attribute: str) -> int | None:
    dtype = DTYPE_OF_ELEMENT.get(node[attribute])
    return None if dtype is None else CODE_OF_DTYPE[dtype]


def _scaling(node: Node) -> dict[str, Any]:
    node.require(inputs=[0, 1])
    return node.attributes("axis", "block_size") | {"output_dtype": _code(node, "output_dtype")}


@converts("QuantizeLinear")
def quantize_linear(node: Node) -> None:
    args = {"saturate": node["saturate"], "precision": _code(node, "precision")}
    node.emit("QuantizeLinear", **_scaling(node), **args)


@converts("com.microsoft.QuantizeLinear")
def runtime_quantize_linear(node: Node) -> None:
    node.declare(0, node.dtype(2) if node.input(2) else np.uint8)
    node.emit("QuantizeLinear", **_scaling(node))


@converts("DequantizeLinear")
def dequantize_linear(node: Node) -> None:
    node.emit("DequantizeLinear", **_scaling(node))


@converts("com.microsoft.DequantizeLinear")
def runtime_dequantize_linear(node: Node) -> None:
    node.declare(0, node.dtype(1), node.shape())
    dequantize_linear(node)


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Node) -> None:
    node.emit("DynamicQuantizeLinear")


def _integer_inputs(node: Node) -> list[str]:
    if node.input(3) and not node.input(2):
        return [*node.inputs[:2], node.constant(0, node.dtype()), node.input(3)]
    return [name for name in node.inputs if name]


@converts("MatMulInteger")
def matmul_integer(node: Node) -> None:
    node.emit("MatMulInteger", _integer_inputs(node))


@converts("ConvInteger")
def conv_integer(node: Node) -> None:
    node.emit("ConvInteger", _integer_inputs(node), group=node["group"], **window_arguments(node))


def _dequantized(node: Node, *inputs: str, axis: int | None = None) -> str:
    given = filter(None, inputs)
    return node.step("DequantizeLinear", *given, axis=axis, output_dtype=_FLOAT32_CODE)


def _real(node: Node, first: int, axis: int | None = None) -> str:
    """The input that is followed by its scale and its zero point, as float32."""
    node.require(inputs=[first, first + 1])
    return _dequantized(node, *node.inputs[first : first + 3], axis=axis)


def _finish(node: Node, real: str, scale: int, like: int = 0) -> None:
    """Quantize the result with that input and the next. Without a zero point it is like `like`."""
    node.require(inputs=[scale])
    dtype = node.dtype(scale + 1 if node.input(scale + 1) else like)
    inputs = [real, *filter(None, node.inputs[scale : scale + 2])]
    node.emit("QuantizeLinear", inputs, output_dtype=CODE_OF_DTYPE[dtype])
    if not node.has_schema:
        node.declare(0, dtype)


def _bias(node: Node, index: int, x_scale: int, w_scale: int) -> list[str]:
    if not node.input(index):
        return []
    scale = node.step("Mul", node.input(x_scale), node.input(w_scale))
    return [_dequantized(node, node.input(index), scale, axis=-1)]


def _layout(node: Node) -> dict[str, str]:
    return {"order": "NHWC" if node["channels_last"] else "NCHW"}


@converts("QLinearConv")
def qlinear_conv(node: Node) -> None:
    inputs = _real(node, 0), _real(node, 3, axis=0), *_bias(node, 8, 1, 4)
    _finish(node, node.step("Conv", *inputs, group=node["group"], **window_arguments(node)), 6)


def _product(node: Node, a: str, b: str) -> str:
    return node.step("BatchMatMul", a, b, broadcast=True, scalar_product=True)


@converts("QLinearMatMul")
def qlinear_matmul(node: Node) -> None:
    _finish(node, _product(node, _real(node, 0, axis=-2), _real(node, 3, axis=-1)), 6)


@converts("com.microsoft.QGemm")
def qgemm(node: Node) -> None:
    args = {name: node.get(name, 0) for name in ("transA", "transB")}
    inputs = _real(node, 0), _real(node, 3, axis=0 if args["transB"] else 1), *_bias(node, 6, 1, 4)
    alpha = node.get("alpha", 1.0)
    if node.input(7):
        return _finish(node, node.step("Gemm", *inputs, alpha=alpha, beta=alpha, **args), 7)
    node.declare(0, FLOAT32)
    node.emit("Gemm", inputs, alpha=alpha, beta=alpha, **args)


def _scaled_product(node: Node, a: str, b: str, bias: str) -> None:
    y = _product(node, a, b)
    y = node.step("Add", y, node.step("Cast", bias)) if bias else y
    node.emit("Cast", [y], to=CODE_OF_DTYPE[node.dtype(2)])
    node.declare(0, node.dtype(2))


@converts("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(node: Node) -> None:
    node.require(inputs=[0, 1, 2, 3])
    a, b, a_scale, b_scale, a_zero, b_zero, bias = map(node.input, range(7))
    a, b = (_dequantized(node, *x, axis=-1) for x in ((a, a_scale, a_zero), (b, b_scale, b_zero)))
    _scaled_product(node, a, b, bias)


@converts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(node: Node) -> None:
    node.require(inputs=[0, 1, 2])
    parts = [node.temporary(role) for role in ("quantized", "scale", "zero_point")]
    node.emit("DynamicQuantizeLinear", node.inputs[:1], parts)
    _scaled_product(node, _dequantized(node, *parts), _real(node, 1, axis=-1), node.input(4))


@converts("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def qlinear_binary(node: Node) -> None:
    op_type = node.op_type.removeprefix("QLinear")
    _finish(node, node.step(op_type, _real(node, 0), _real(node, 3)), 6)


@converts("com.microsoft.QLinearSigmoid")
def qlinear_sigmoid(node: Node) -> None:
    _finish(node, node.step("Sigmoid", _real(node, 0)), 3)


@converts("com.microsoft.QLinearLeakyRelu")
def qlinear_leaky_relu(node: Node) -> None:
    _finish(node, node.step("LeakyRelu", _real(node, 0), alpha=node.get("alpha", 0.01)), 3)


@converts("com.microsoft.QLinearSoftmax")
def qlinear_softmax(node: Node) -> None:
    node.require(attributes=["opset"])
    args = {"axis": node.get("axis", -1), "flatten": node["opset"] < 13}
    _finish(node, node.step("Softmax", _real(node, 0), **args), 3)


@converts("com.microsoft.QLinearGlobalAveragePool")
def qlinear_global_average_pool(node: Node) -> None:
    _finish(node, node.step("AveragePool", _real(node, 0), global_pooling=True, **_layout(node)), 3)


@converts("com.microsoft.QLinearAveragePool")
def qlinear_average_pool(node: Node) -> None:
    node.require(attributes=["kernel_shape"])
    args = window_arguments(node) | node.attributes("count_include_pad", "ceil_mode")
    _finish(node, node.step("AveragePool", _real(node, 0), **args, **_layout(node)), 3)


@converts("com.microsoft.QLinearConcat")
def qlinear_concat(node: Node) -> None:
    node.require(inputs=[2], attributes=["axis"])
    parts = [_real(node, first) for first in range(2, len(node.inputs), 3)]
    _finish(node, node.step("Concat", *parts, axis=node["axis"]), 0, like=2)


@converts("com.microsoft.QLinearWhere")
def qlinear_where(node: Node) -> None:
    node.require(inputs=[0])
    _finish(node, node.step("Where", node.input(0), _real(node, 1), _real(node, 4)), 7, like=1)


@converts("com.microsoft.MatMulNBits")
def matmul_n_bits(node: Node) -> None:
    node.require(inputs=[0, 1, 2], attributes=["K", "N", "block_size"])
    node.ignore("accuracy_level")  # the least precision that would do
    if node.input(4):
        node.refuse("with g_idx")
    zeros, bias = node.input(3), node.input(5)
    rest = [zeros or node.constant([], np.uint8), bias] if bias else [zeros] if zeros else []
    args = node.attributes("K", "N", "block_size", "bits")
    node.emit("MatMulNBits", [*node.inputs[:3], *rest], **args)
    if shape := node.shape():
        node.declare(0, node.dtype(), (*shape[:-1], args["N"]))
