"""The ONNX ops that are one op here, with the same inputs and arguments."""

import functools

from netgraph.ir.registry import operator_class
from netgraph.onnx._node import CONVERTERS, Node

_SAME_NAME = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr
    BitwiseXor Ceil Col2Im Concat Cos Cosh CumProd CumSum DepthToSpace Det Div Einsum Elu Erf Exp
    Expand Expm1 Flatten Floor GatherElements GatherND HardSigmoid HardSwish IsInf IsNaN LeakyRelu
    Log Log1p LRN Max MaxUnpool Min Mod Mul NonZero Not Or Reciprocal Relu ReverseSequence Round
    ScatterElements ScatterND Sigmoid Sign Sin Sinh Size Softplus Softsign SpaceToDepth Sqrt Sub
    Tan Tanh TensorScatter Trilu Where Xor
"""
_OP_TYPES = {name: name for name in _SAME_NAME.split()} | {
    "Equal": "EQ",
    "Greater": "GT",
    "GreaterOrEqual": "GE",
    "Identity": "Copy",
    "Less": "LT",
    "LessOrEqual": "LE",
    "Neg": "Negative",
    "OneHot": "OnnxOneHot",
    "PRelu": "OnnxPRelu",
    "Tile": "OnnxTile",
    "Unique": "OnnxUnique",
}


def _convert(op_type: str, node: Node) -> None:
    """Every attribute is spelled out, since ONNX's defaults are not always Caffe2's."""
    if dtypes := getattr(operator_class(op_type), "dtypes", None):
        node.require_dtype(dtypes, len(node.inputs) - 1)
    node.emit(op_type, **node.attributes(*node.attribute_names))


CONVERTERS.update({name: functools.partial(_convert, ours) for name, ours in _OP_TYPES.items()})
