"""What it takes to add an op of your own. See docs/extending.md."""

from netgraph.ir.expr import (
    cast,
    cos,
    erf,
    exp,
    expm1,
    floor,
    log,
    log1p,
    maximum,
    minimum,
    power,
    sigmoid,
    sin,
    sqrt,
    tanh,
    where,
)
from netgraph.ir.operator import HostOperator, Operator
from netgraph.ir.registry import register
from netgraph.ir.types import TensorType, require
from netgraph.ops.elementwise.formula import Elementwise
from netgraph.primitives import elementwise, reduce, reshape, transpose

__all__ = [
    "Elementwise",
    "HostOperator",
    "Operator",
    "TensorType",
    "cast",
    "cos",
    "elementwise",
    "erf",
    "exp",
    "expm1",
    "floor",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "power",
    "reduce",
    "register",
    "require",
    "reshape",
    "sigmoid",
    "sin",
    "sqrt",
    "tanh",
    "transpose",
    "where",
]
