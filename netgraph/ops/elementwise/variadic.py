"""Ops that combine any number of tensors, element by element."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from netgraph.ir import expr
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    FLOATS,
    NUMBERS,
    TensorType,
    broadcast_shapes,
    common_dtype,
    require,
    require_shape,
)
from netgraph.ops.elementwise.base import same_shapes
from netgraph.ops.gradient_steps import sum_to, sum_to_reference
from netgraph.ops.sample_tensors import floats, integers
from netgraph.primitives import elementwise, reshape

_AT_ONCE = 4  # so that a long list of inputs compiles no kernel of its own


def _combined(graph: Graph, combine: Callable[[Any, Any], Any], inputs: Sequence[Value]) -> Value:
    total = inputs[0]
    for at in range(1, len(inputs), _AT_ONCE - 1):
        more = inputs[at : at + _AT_ONCE - 1]
        total = elementwise(graph, lambda *xs: functools.reduce(combine, xs), total, *more)
    return total


class _Variadic(Operator):
    signature = "X+ -> Y"
    in_place = None
    dtypes: ClassVar[Sequence[np.dtype]] = NUMBERS

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType(same_shapes(inputs)[0], common_dtype(inputs, self.dtypes))]

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node(type(self).__name__, *inputs)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(*floats(rng, 5, 2, 19))
        yield Sample(floats(rng, 3))
        yield Sample(*floats(rng, 2, 0))
        yield Sample(floats(rng, 2), floats(rng, 3), error="shape")
        yield Sample(floats(rng, 2), integers(rng, 2), error="share a dtype")


@register("Sum")
class Sum(_Variadic):
    """Y = X0 + X1 + ..., all of one shape"""

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [_combined(graph, operator.add, inputs)]

    def reference(self, *inputs: Any) -> Any:
        return functools.reduce(np.add, inputs)

    def gradient(self, back: Backward) -> None:
        for index in range(len(back.x)):
            back.set_dx(index, back.output_gradients[0])

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if onnx.type_of(inputs[0]).dtype in FLOATS:
            return super().to_onnx(onnx, inputs)
        return [functools.reduce(functools.partial(onnx.node, "Add"), inputs)]


@register("Mean")
class Mean(_Variadic):
    """Y = (X0 + X1 + ...) / N, all of one shape"""

    dtypes = FLOATS

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        total = _combined(graph, operator.add, inputs)
        return [elementwise(graph, lambda x: x / len(inputs), total)]

    def reference(self, *inputs: Any) -> Any:
        return np.mean(inputs, axis=0)

    def gradient(self, back: Backward) -> None:
        back.add("MeanGradient", [back.dy()], [back.dx(at) for at in range(len(back.x))])


@register("MeanGradient")
class MeanGradient(Operator):
    """Each of the N outputs is dY / N"""

    signature = "dY -> dX+"
    in_place = [(0, 0)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        return [inputs[0].like()] * self.output_count

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [elementwise(graph, lambda dy: dy / self.output_count, *inputs)] * self.output_count

    def reference(self, dy: Any) -> Any:
        return (dy / self.output_count,) * self.output_count

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 19), outputs=3)
        yield Sample(floats(rng, 0))
        yield Sample(integers(rng, 2), error="must be float32")


class _Extreme(_Variadic):
    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        shape = broadcast_shapes(*(each.shape for each in inputs))
        return [TensorType(shape, common_dtype(inputs, self.dtypes))]

    def gradient(self, back: Backward) -> None:
        outputs = [back.dx(at) for at in range(len(back.x))]
        back.add(f"{self.op_type}Gradient", [back.y[0], back.dy(), *back.x], outputs)


@register("Max")
class Max(_Extreme):
    """Y = the largest of X0, X1, ..., which broadcast"""

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [_combined(graph, expr.maximum, inputs)]

    def reference(self, *inputs: Any) -> Any:
        return functools.reduce(np.maximum, inputs)


@register("Min")
class Min(_Extreme):
    """Y = the smallest of X0, X1, ..., which broadcast"""

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [_combined(graph, expr.minimum, inputs)]

    def reference(self, *inputs: Any) -> Any:
        return functools.reduce(np.minimum, inputs)


def where_chosen(dy: Any, x: Any, y: Any) -> Any:
    """The gradient of a maximum or a minimum. Every tied input gets all of it."""
    return expr.where(x == y, dy, 0)


@register("MaxGradient", "MinGradient")
class MaxGradient(Operator):
    """dXi = dY where Xi == Y, and 0 elsewhere"""

    signature = "Y, dY, X+ -> dX+"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        y, dy, *xs = inputs
        common_dtype(inputs)
        require(self.output_count == len(xs), "it takes an X for each output")
        for role, tensor in (("Y", y), ("dY", dy)):
            require_shape(role, tensor, broadcast_shapes(*(x.shape for x in xs)))
        return [x.like() for x in xs]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        y, dy, *xs = inputs
        return [sum_to(graph, x.shape, dy, x, y, of=where_chosen) for x in xs]

    def reference(self, y: Any, dy: Any, *xs: Any) -> Any:
        return tuple(sum_to_reference(np.where(x == y, dy, 0), x.shape) for x in xs)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        dy, a, b = floats(rng, 3, 2, 19)
        yield Sample(np.maximum(a, b), dy, a, b, outputs=2)
        yield Sample(*floats(rng, 3, 0))
        yield Sample(a, dy[0], a, error="dY must have shape")


def _check_pairs(pairs: Sequence[TensorType]) -> None:
    require(len(pairs) % 2 == 0, "the inputs must be pairs of a tensor and its weight")
    common_dtype(pairs[::2])
    same_shapes(pairs[::2])
    weights_fit = all(w.size == 1 and w.dtype in FLOATS for w in pairs[1::2])
    require(weights_fit, "each weight must be one float")


def _dot(*pairs: Any) -> Any:
    products = (x * expr.cast(w, x.dtype) for x, w in zip(pairs[::2], pairs[1::2], strict=True))
    return functools.reduce(operator.add, products)


def _sample_pairs(rng: np.random.Generator, count: int, *shape: int) -> list[np.ndarray]:
    return [each for _ in range(count) for each in (floats(rng, *shape), floats(rng, 1))]


@register("WeightedSum")
class WeightedSum(Operator):
    """Y = X0 * w0 + X1 * w1 + ..., where each weight is one number

    The weights get gradients only with `grad_on_w`.
    """

    grad_on_w: bool = False
    signature = "X0, w0, more* -> Y"
    in_place = [(0, 0)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        _check_pairs(inputs)
        return [inputs[0].like()]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        pairs = [reshape(graph, x, ()) if at % 2 else x for at, x in enumerate(inputs)]
        starts = range(0, len(pairs), _AT_ONCE)
        parts = [elementwise(graph, _dot, *pairs[at : at + _AT_ONCE]) for at in starts]
        return [_combined(graph, operator.add, parts)]

    def reference(self, *pairs: Any) -> Any:
        return sum(x * w.item() for x, w in zip(pairs[::2], pairs[1::2], strict=True))

    def gradient(self, back: Backward) -> None:
        count = len(back.x)
        wanted = [*range(0, count, 2), *(range(1, count, 2) if self.grad_on_w else ())]
        outputs = [back.dx(at) for at in wanted]
        back.add("WeightedSumGradient", [back.dy(), *back.x], outputs, inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        products = [
            onnx.node("Mul", x, onnx.node("CastLike", onnx.node("Squeeze", w), x))
            for x, w in zip(inputs[::2], inputs[1::2], strict=True)
        ]
        return [onnx.node("Sum", *products)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(*_sample_pairs(rng, 3, 2, 19), grad_on_w=1)
        yield Sample(*_sample_pairs(rng, 2, 0))
        yield Sample(*floats(rng, 2, 3), error="one float")
        yield Sample(*floats(rng, 3, 1), error="pairs")


@register("WeightedSumGradient")
class WeightedSumGradient(Operator):
    """dXi = dY * wi. With `grad_on_w`, they are followed by dwi = sum(dY * Xi)."""

    grad_on_w: bool = False
    signature = "dY, X0, w0, more* -> gradients+"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dy, *pairs = inputs
        _check_pairs(pairs)
        require(dy.key == pairs[0].key, "dY must have the shape and dtype of X0")
        wanted = pairs[::2] + (pairs[1::2] if self.grad_on_w else [])
        require(self.output_count == len(wanted), f"it must have {len(wanted)} outputs")
        return [each.like() for each in wanted]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        dy, *pairs = inputs

        def weight_gradient(x: Value, w: Value) -> Value:
            total = sum_to(graph, (), dy, x, of=lambda a, b: expr.cast(a * b, w.dtype))
            return reshape(graph, total, w.shape)

        dxs = [elementwise(graph, _dot, dy, reshape(graph, w, ())) for w in pairs[1::2]]
        return dxs + (list(map(weight_gradient, pairs[::2], pairs[1::2])) if self.grad_on_w else [])

    def reference(self, dy: Any, *pairs: Any) -> Any:
        xs, ws = pairs[::2], pairs[1::2]
        dws = [np.full_like(w, np.sum(dy * x)) for x, w in zip(xs, ws, strict=True)]
        return (*(dy * w.item() for w in ws), *(dws if self.grad_on_w else ()))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 19), *_sample_pairs(rng, 2, 2, 19), grad_on_w=1, outputs=4)
        yield Sample(floats(rng, 0), *_sample_pairs(rng, 1, 0))
        yield Sample(floats(rng, 2), *_sample_pairs(rng, 1, 3), error="dY must have")
