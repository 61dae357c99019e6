"""Layer normalization."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.export import Exporter
from netgraph.ir.expr import fma, sqrt, where
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import (
    Shape,
    TensorType,
    common_dtype,
    normalize_axis,
    require,
    require_shape,
)
from netgraph.kernels.jit import kernel
from netgraph.kernels.vector import first_lanes, lane_sum, lanes, like, load, splat, store
from netgraph.ops.extents import matrix_shape
from netgraph.ops.gradient_steps import refuse_gradients_from
from netgraph.ops.normalization import moments
from netgraph.primitives import elementwise, reshape

_ROWS_AT_ONCE = 4


@kernel
def layer_norm(start: int, stop: int, inputs: Any, outputs: Any, length: int, epsilon: Any) -> None:
    """Each pass covers a few rows, whose chains of additions then overlap in the pipeline."""
    (x, gamma, beta), (y, means, stds) = inputs, outputs
    width, count = lanes(x), like(x, max(length, 1))
    whole = length - length % width
    rest = length - whole
    for first in range(start, stop, _ROWS_AT_ONCE):
        last = min(first + _ROWS_AT_ONCE, stop)
        for row in range(first, last):
            source = x + row * length
            total = load(source, whole, rest) if rest else splat(x, 0)
            for at in range(0, whole, width):
                total += load(source, at)
            means[row] = lane_sum(total) / count
        for row in range(first, last):
            source, mean, total = x + row * length, means[row], splat(x, 0)
            if rest:
                gap = where(first_lanes(x, rest), load(source, whole, rest) - mean, 0)
                total = gap * gap
            for at in range(0, whole, width):
                gap = load(source, at) - mean
                total = fma(gap, gap, total)
            stds[row] = sqrt(lane_sum(total) / count + epsilon)
        for row in range(first, last):
            source, target = x + row * length, y + row * length
            mean, inverse = means[row], like(x, 1) / stds[row]
            for at in range(0, length, width):
                left = length - at
                unit = (load(source, at, left) - mean) * inverse
                store(target, at, fma(unit, load(gamma, at, left), load(beta, at, left)), left)


class LayerNormRows(Operator):
    """X (rows, length), gamma and beta -> Y, and the columns of means and deviations."""

    epsilon: float

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x = inputs[0]
        return [x.like(), *[x.like((x.shape[0], 1))] * 2]

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        x, (y, mean, std), count = inputs[0], outputs, max(inputs[0].shape[1], 1)
        emit.reduce("sum", lambda x: x, [x], mean)
        emit.map(lambda total: total / count, [mean], [mean])
        emit.reduce("sum", lambda x, mean: (x - mean) * (x - mean), [x, mean], std)
        emit.map(lambda total: sqrt(total / count + self.epsilon), [std], [std])
        emit.map(lambda x, g, b, m, s: fma((x - m) / s, g, b), [*inputs, mean, std], [y])

    def bind_cpu(self, emit: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (rows, length), epsilon = inputs[0].shape, inputs[0].dtype.type(self.epsilon)
        emit.launch(
            layer_norm, rows, tuple(inputs), tuple(outputs), length, epsilon, cost=10 + 0.3 * length
        )

    def may_overwrite(self, input_index: int, output_index: int) -> bool:
        return input_index == output_index == 0


class _LayerNorm(Operator):
    axis: int = 1
    epsilon: float = 1e-5
    elementwise_affine: bool = False

    def _split(self, x: Any) -> tuple[Shape, Shape]:
        axis = normalize_axis(self.axis, x.ndim)
        return x.shape[:axis], x.shape[axis:]

    def _matrix(self, x: Any) -> tuple[int, int]:
        return matrix_shape(x.shape, self.axis)

    def _check_vectors(self, x: TensorType, vectors: Sequence[TensorType]) -> None:
        if bool(vectors) != self.elementwise_affine:
            raise NetError("it takes gamma if, and only if, elementwise_affine is set")
        length = self._matrix(x)[1]
        require(
            all(each.size == length for each in vectors), f"gamma and beta need {length} values"
        )

    def _rows(self, graph: Graph, x: Value, given: Sequence[Value], defaults: Shape) -> list[Value]:
        """The given vectors as rows, then rows of the defaults for those that are left out."""
        shape = 1, self._matrix(x)[1]
        filled = [
            graph.constant(np.full(shape, value, x.dtype)) for value in defaults[len(given) :]
        ]
        return [reshape(graph, each, shape) for each in given] + filled


@register("LayerNorm")
class LayerNorm(_LayerNorm):
    """Y = (X - mean) / std * gamma + beta, where std = sqrt(var + epsilon).

    The moments, gamma and beta cover the axes from `axis` on.
    """

    signature = "X, gamma?, beta? -> Y, mean?, std?"
    in_place = [(0, 0)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        x, *vectors = inputs
        self._check_vectors(x, vectors)
        return [x.like(), *[x.like((*self._split(x)[0], 1))] * 2]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, *vectors = inputs
        rows = reshape(graph, x, self._matrix(x)), *self._rows(graph, x, vectors, (1, 0))
        results = graph.add(LayerNormRows(epsilon=self.epsilon), *rows)
        return moments.reshaped_like(graph, results, self.infer(inputs))

    def reference(self, x: Any, gamma: Any = 1, beta: Any = 0) -> Any:
        rows = x.reshape(*self._split(x)[0], self._matrix(x)[1])
        mean, variance = moments.reference_moments(rows, (rows.ndim - 1,))
        std = np.sqrt(variance + self.epsilon)
        y = (rows - mean) / std * np.ravel(gamma) + np.ravel(beta)
        return y.astype(x.dtype).reshape(x.shape), mean, std

    def gradient(self, back: Backward) -> None:
        refuse_gradients_from(back, 1)
        saved = back.y
        if len(saved) < 3:
            saved = [back.temporary(name) for name in ("y", "mean", "std")]
            back.add("LayerNorm", back.x, saved, inherit=True)
        results = [back.dx(at) for at in range(len(back.x))]
        back.add("LayerNormGradient", [back.dy(0), *saved, *back.x[:2]], results, inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x, *vectors = inputs
        kind = onnx.type_of(x)
        shape = self._split(kind)[1]
        vectors = [onnx.node("Reshape", each, onnx.constant(shape, np.int64)) for each in vectors]
        vectors = vectors or [onnx.constant(np.ones(shape, kind.dtype))]
        return [onnx.node("LayerNormalization", x, *vectors, axis=self.axis, epsilon=self.epsilon)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = 3 + rng.standard_normal((5, 2, 11), np.float32)
        yield Sample(x, x[0], x[1], elementwise_affine=True, outputs=3)
        yield Sample(x, axis=-1)
        yield Sample(x[:0], outputs=3)
        yield Sample(x, x[0, 0], elementwise_affine=True, error="need 22 values")
        yield Sample(x, x[0], error="elementwise_affine")


@register("LayerNormGradient")
class LayerNormGradient(_LayerNorm):
    """The gradient of LayerNorm. Y is not read."""

    signature = "dY, Y, mean, std, X, gamma? -> dX, dgamma?, dbeta?"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        dy, _, mean, std, x, *gamma = inputs
        self._check_vectors(x, gamma)
        require_shape("dY", dy, x.shape)
        rows = self._matrix(x)[0]
        require(mean.size == std.size == rows, f"mean and std need {rows} values")
        return [x.like(), *[gamma[0].like() if gamma else x.like(self._split(x)[1])] * 2]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        dy, _, mean, std, x, *gamma = inputs
        (scale,) = self._rows(graph, x, gamma, (1,))
        x, dy = (reshape(graph, each, self._matrix(each)) for each in (x, dy))
        mean, std = (reshape(graph, each, (each.size, 1)) for each in (mean, std))
        inverse = elementwise(graph, lambda std: 1 / std, std)
        results = moments.gradients(graph, (1,), x, dy, mean, inverse, scale)
        return moments.reshaped_like(graph, results, self.infer(inputs))

    def reference(self, dy: Any, y: Any, mean: Any, std: Any, x: Any, gamma: Any = None) -> Any:
        gamma = np.ones(self._split(x)[1], x.dtype) if gamma is None else gamma
        rows = x.reshape(self._matrix(x)), dy.reshape(self._matrix(x))
        columns = mean.reshape(-1, 1), 1 / std.reshape(-1, 1)
        dx, *rest = moments.reference_gradients((1,), *rows, *columns, gamma.reshape(1, -1))
        return dx.reshape(x.shape), *(each.reshape(gamma.shape) for each in rest)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, column = rng.standard_normal((5, 11), np.float32), 1 + rng.random((5, 1), np.float32)
        yield Sample(np.cos(x), x, column - 1, column, x, x[0], elementwise_affine=True, outputs=3)
        yield Sample(x[:0], x[:0], column[:0], column[:0], x[:0])
        yield Sample(x, x, x, column, x, error="need 5 values")
