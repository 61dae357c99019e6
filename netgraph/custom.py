"""What it takes to add an op of your own. See docs/extending.md."""

from collections.abc import Callable

from netgraph.ir import registry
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
from netgraph.ir.registry import OperatorClass
from netgraph.ir.types import TensorType, require
from netgraph.ops.elementwise import derived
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


def register(*names: str) -> Callable[[OperatorClass], OperatorClass]:
    """Make an op available to nets: `@register("Snake")`. Registering it again replaces it.

    An `Elementwise` without a `gradient` of its own gets one from its formula.
    """

    def decorate(cls: OperatorClass) -> OperatorClass:
        registry.register(*names)(cls)
        if issubclass(cls, Elementwise) and cls.gradient in (
            Operator.gradient,
            derived.derived_rule,
        ):
            cls.gradient = derived.derived_rule  # type: ignore[method-assign]
            gradient_names = (name + derived.SUFFIX for name in names)
            registry.register(*gradient_names)(derived.derived_gradient(cls))
        return cls

    return decorate
