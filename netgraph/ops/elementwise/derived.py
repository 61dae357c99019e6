"""The gradient of an op that is one formula, worked out from that formula."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import GradientError
from netgraph.ir import expr
from netgraph.ir.backward import Backward
from netgraph.ir.expr import Expr, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator
from netgraph.ir.types import TensorType, is_float, require_shape
from netgraph.ops.elementwise.formula import Elementwise
from netgraph.ops.gradient_steps import dy_or_zeros, sum_to
from netgraph.primitives import reshape

SUFFIX = "DerivedGradient"

_PARTIALS: dict[str, Sequence[Callable[..., Any]]] = {
    "add": (lambda d, y, a, b: d, lambda d, y, a, b: d),
    "sub": (lambda d, y, a, b: d, lambda d, y, a, b: -d),
    "mul": (lambda d, y, a, b: d * b, lambda d, y, a, b: a * d),
    # A divisor that overflowed, as a sigmoid's does, gives 0 and not infinity over infinity.
    "div": (lambda d, y, a, b: d / b, lambda d, y, a, b: where(abs(b) == np.inf, 0, -y * (d / b))),
    "rem": (lambda d, y, a, b: d, lambda d, y, a, b: (y - a) / b * d),
    "fma": (lambda d, y, a, b, c: d * b, lambda d, y, a, b, c: a * d, lambda d, y, a, b, c: d),
    "pow": (
        lambda d, y, a, b: where(b == 0, 0, d * b * expr.power(a, b - 1)),
        lambda d, y, a, b: where(a == 0, 0, d * y * expr.log(a)),
    ),
    "neg": (lambda d, y, x: -d,),
    "abs": (lambda d, y, x: where(x < 0, -d, where(x == 0, 0, d)),),
    "sqrt": (lambda d, y, x: 0.5 * d / y,),
    "exp": (lambda d, y, x: d * y,),
    "expm1": (lambda d, y, x: d * (y + 1),),
    "log": (lambda d, y, x: d / x,),
    "log1p": (lambda d, y, x: d / (x + 1),),
    "sin": (lambda d, y, x: d * expr.cos(x),),
    "cos": (lambda d, y, x: -d * expr.sin(x),),
    "tanh": (lambda d, y, x: d * (1 - y * y),),
    "erf": (lambda d, y, x: d * (2 / math.sqrt(math.pi)) * expr.exp(-x * x),),
    "cast": (lambda d, y, x: expr.cast(d, y.dtype),),
}
"""For each operand of a step: how the result `y` moves when that operand moves by `d`."""
_FLAT = ("floor", "ceil", "rint")


def _total(terms: Sequence[Any]) -> Any:
    return functools.reduce(operator.add, terms) if terms else None


def slope(y: Expr, x: Expr) -> Expr | None:
    """dy/dx, or None where it is 0 everywhere.

    It is built from x forward, so a NaN in the branch that a `where` leaves out does not get in.
    """
    known: dict[int, Any] = {id(x): expr.constant(1, x.dtype)}

    def of(node: Expr) -> Any:
        if id(node) not in known:
            known[id(node)] = None if node.op in _FLAT or not is_float(node.dtype) else step(node)
        return known[id(node)]

    def step(node: Expr) -> Any:
        slopes = [of(each) for each in node.operands]
        if all(each is None for each in slopes):
            return None
        if node.op == "where":
            return where(node.operands[0], *(0 if each is None else each for each in slopes[1:]))
        if node.op not in _PARTIALS:
            raise GradientError(f"its formula uses {node.op}, which has no derivative")
        pairs = zip(_PARTIALS[node.op], slopes, strict=True)
        return _total([rule(d, node, *node.operands) for rule, d in pairs if d is not None])

    return of(y)


def derived_rule(self: Operator, back: Backward) -> None:
    """An `Operator.gradient` for an op that has a `derived_gradient` registered beside it."""
    dys = [dy_or_zeros(back, at) for at in range(len(back.y))]
    dxs = [back.dx(at) for at in range(len(back.x))]
    back.add(self.op_type + SUFFIX, [*back.x, *dys], dxs, inherit=True)


def derived_gradient(forward: type[Elementwise]) -> type[Operator]:
    """An op with the same arguments, from the inputs and the outputs' gradients to the inputs'."""

    class Gradient(forward):  # type: ignore[valid-type,misc]
        signature, in_place = "X+, dY+ -> dX+", ()
        gradient = Operator.gradient

        def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
            xs, dys = inputs[: self.output_count], inputs[self.output_count :]
            for y, dy in zip(forward.infer(self, xs), dys, strict=False):
                require_shape("dY", dy, y.shape)
            return [x.like() for x in xs]

        def _change(self, which: int, *values: Any) -> Any:
            x, dys = values[which], values[self.output_count :]
            ys = self.formula(*values[: self.output_count])
            pairs = zip([ys] if isinstance(ys, Expr) else ys, dys, strict=False)
            slopes = [(slope(y, x), dy) for y, dy in pairs] if is_float(x.dtype) else []
            terms = [expr.cast(s * dy, x.dtype) for s, dy in slopes if s is not None]
            return _total(terms) if terms else expr.constant(0, x.dtype)

        def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
            xs, dys = inputs[: self.output_count], inputs[self.output_count :]
            shapes = self.aligned_shapes(xs)
            aligned = [reshape(graph, x, shape) for x, shape in zip(xs, shapes, strict=True)]
            changes = (functools.partial(self._change, at) for at in range(len(xs)))
            return [
                reshape(graph, sum_to(graph, shape, *aligned, *dys, of=change), x.shape)
                for x, shape, change in zip(xs, shapes, changes, strict=True)
            ]

    Gradient.__name__, Gradient.__module__ = forward.__name__ + SUFFIX, forward.__module__
    Gradient.__doc__ = f"The gradient of {forward.__name__}, from its formula."
    return Gradient
