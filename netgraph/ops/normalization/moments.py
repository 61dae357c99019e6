"""The arithmetic that batch, group, instance and layer normalization share.

Each computes `(x - mean) * inverse_std * scale + bias`. They differ in the axes that the moments
are taken over, and in those that the scale and bias broadcast along. All tensors have one rank.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from netgraph.ir.expr import fma, sqrt
from netgraph.ir.formula import ScalarFunction
from netgraph.ir.graph import Graph, Value
from netgraph.ir.types import Shape
from netgraph.ops.extents import count_over
from netgraph.primitives import elementwise, reduce, reshape


def _total(
    graph: Graph, axes: Collection[int], *inputs: Value, of: ScalarFunction = lambda x: x
) -> Value:
    if not axes:
        return elementwise(graph, of, *inputs)
    return reduce(graph, "sum", sorted(axes), *inputs, of=of)


def moments(graph: Graph, x: Value, axes: Shape) -> tuple[Value, Value]:
    """The mean and the biased variance. Two passes keep a large mean from costing precision."""
    count = count_over(x.shape, axes)
    mean = elementwise(graph, lambda total: total / count, _total(graph, axes, x))
    squares = _total(graph, axes, x, mean, of=lambda x, mean: (x - mean) * (x - mean))
    return mean, elementwise(graph, lambda total: total / count, squares)


def inverse_std(graph: Graph, variance: Value, epsilon: float) -> Value:
    return elementwise(graph, lambda variance: 1 / sqrt(variance + epsilon), variance)


def scale_and_shift(graph: Graph, x: Value, scale: Value, shift: Value) -> Value:
    """The form that the passes fold into a convolution."""
    return elementwise(graph, lambda x, scale, shift: x * scale + shift, x, scale, shift)


def normalize(
    graph: Graph, x: Value, mean: Value, inverse: Value, scale: Value, bias: Value
) -> Value:
    factor = elementwise(graph, lambda a, b: a * b, scale, inverse)
    return elementwise(graph, lambda x, m, a, b: fma(x - m, a, b), x, mean, factor, bias)


def gradients(
    graph: Graph, axes: Shape, x: Value, dy: Value, mean: Value, inverse: Value, scale: Value
) -> tuple[Value, Value, Value]:
    """dX, dscale and dbias, where the moments are those of `x` over `axes`."""
    shared = {axis for axis, n in enumerate(scale.shape) if n == 1}
    both, count = shared & set(axes), count_over(x.shape, axes)
    # The only two sums over the whole tensor. All others are taken from these.
    plain = _total(graph, both, dy)
    centered = _total(graph, both, dy, x, mean, of=lambda dy, x, mean: dy * (x - mean))
    dbias = _total(graph, shared - both, plain)
    dscale = _total(graph, shared - both, centered, inverse, of=lambda a, b: a * b)

    rest = set(axes) - both
    offset = _total(graph, rest, plain, scale, inverse, of=lambda t, s, r: t * s * r / -count)
    slope = _total(
        graph, rest, centered, scale, inverse, of=lambda t, s, r: t * r * s * r * r / -count
    )

    def formula(dy: Any, x: Any, mean: Any, inverse: Any, scale: Any, a: Any, b: Any) -> Any:
        return fma(dy, scale * inverse, fma(x - mean, a, b))

    return elementwise(graph, formula, dy, x, mean, inverse, scale, slope, offset), dscale, dbias


def reshaped_like(graph: Graph, values: Sequence[Value], models: Sequence[Any]) -> list[Value]:
    """Each value in the shape of its model. Values without a model are dropped."""
    return [reshape(graph, v, model.shape) for v, model in zip(values, models, strict=False)]


def reference_moments(x: np.ndarray, axes: Shape) -> tuple[np.ndarray, np.ndarray]:
    count = count_over(x.shape, axes)
    mean = x.sum(axes, keepdims=True) / count
    return mean, np.square(x - mean).sum(axes, keepdims=True) / count


def reference_gradients(
    axes: Shape, x: Any, dy: Any, mean: Any, inverse: Any, scale: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    def average(values: np.ndarray) -> np.ndarray:
        return values.sum(axes, keepdims=True) / count_over(x.shape, axes)

    unit, scaled = (x - mean) * inverse, dy * scale
    dx = inverse * (scaled - average(scaled) - unit * average(scaled * unit))
    shared = tuple(axis for axis, n in enumerate(scale.shape) if n == 1)
    return dx, (dy * unit).sum(shared).ravel(), dy.sum(shared).ravel()
