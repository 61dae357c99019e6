"""Batch normalization."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import GradientError, NetError
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.expr import constant
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import TensorType, common_dtype, require, require_shape
from netgraph.ops.extents import count_over
from netgraph.ops.gradient_steps import refuse_gradients_from
from netgraph.ops.normalization import moments
from netgraph.ops.normalization.channels import PerChannel, sample_images, with_channels_first
from netgraph.primitives import elementwise, reduce


class _BatchNorm(PerChannel):
    is_test: bool = False
    epsilon: float = 1e-5
    momentum: float = 0.9
    num_batches: int = 1
    ignored_args = ("spatial",)

    def _sums(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """The last two inputs, by role, which come with a `num_batches` above 1."""
        wanted = 7 if self.num_batches > 1 and not self.is_test else 5
        require(
            len(inputs) == wanted, f"it takes {wanted} inputs with num_batches={self.num_batches}"
        )
        return dict(zip(("the first sum", "the second sum"), inputs[5:], strict=False))

    def _count(self, x: Any) -> Any:
        return max(self.num_batches, 1) * count_over(x.shape, self.other_axes(x.ndim))


@register("SpatialBN")
class SpatialBN(_BatchNorm):
    """Y = (X - mean) / sqrt(var + epsilon) * scale + bias, per channel.

    With `is_test`, mean and var are the inputs. Otherwise they are the batch's own, and the inputs
    are running averages: `running = momentum * running + (1 - momentum) * batch`. Y uses the
    biased variance and the running average takes the unbiased one. An empty batch changes neither.

    With `num_batches`, X is one of that many, whose sums of X and X ** 2 are the last inputs.
    """

    signature = (
        "X, scale, bias, mean, var, sum?, squares? -> Y, mean?, var?, saved_mean?, saved_inv_std?"
    )
    in_place = [(0, 0), (3, 1), (4, 2), (5, 3), (6, 4)]

    def __post_init__(self) -> None:
        if not self.is_test and self.output_count != 5:
            raise NetError("it needs all 5 outputs to train. For inference, pass is_test=1")

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        x, scale, bias, mean, var = inputs[:5]
        vectors = {"scale": scale, "bias": bias, "mean": mean, "var": var} | self._sums(inputs)
        vector = self.check_channels(x, vectors)
        return [x.like()] if self.is_test else [x.like(), *[vector] * 4]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x = inputs[0]
        scale, bias, old_mean, old_var, *sums = self.spread(graph, *inputs)
        if self.is_test:
            inverse = moments.inverse_std(graph, old_var, self.epsilon)
            factor = elementwise(graph, lambda a, b: a * b, scale, inverse)
            shift = elementwise(graph, lambda b, m, a: b - m * a, bias, old_mean, factor)
            return [moments.scale_and_shift(graph, x, factor, shift)]
        if sums:
            mean, var = elementwise(graph, lambda *v: self._from_sums(x, *v), *sums)
        else:
            mean, var = moments.moments(graph, x, self.other_axes(x.ndim))
        inverse = moments.inverse_std(graph, var, self.epsilon)
        if not x.size:
            mean = inverse = elementwise(graph, lambda each: constant(0, each.dtype), scale)
        running = elementwise(graph, lambda *v: self._blend(x, *v), old_mean, old_var, mean, var)
        vectors = moments.reshaped_like(graph, [*running, mean, inverse], inputs[1:5])
        return [moments.normalize(graph, x, mean, inverse, scale, bias), *vectors]

    def _from_sums(self, x: Any, total: Any, squares: Any) -> tuple[Any, Any]:
        count = max(self._count(x), 1)
        mean = total / count
        return mean, squares / count - mean * mean

    def _blend(self, x: Any, old_mean: Any, old_var: Any, mean: Any, var: Any) -> tuple[Any, Any]:
        count = self._count(x)
        keep = self.momentum if x.size else 1.0
        unbiased = var * (count / max(count - 1, 1))
        return keep * old_mean + (1 - keep) * mean, keep * old_var + (1 - keep) * unbiased

    def reference(self, *inputs: Any) -> Any:
        x = inputs[0]
        scale, bias, *old = self.spread_arrays(*inputs)
        mean, var = old if self.is_test else moments.reference_moments(x, self.other_axes(x.ndim))
        if old[2:]:
            mean, squares = (
                each / max(self.num_batches * x.size // each.size, 1) for each in old[2:]
            )
            var = squares - mean**2
        inverse = 1 / np.sqrt(var + self.epsilon)
        if not (x.size or self.is_test):
            mean = inverse = np.zeros_like(scale)
        y = (x - mean) * inverse * scale + bias
        seen = x.size // max(scale.size, 1) * (self.num_batches if old[2:] else 1)
        share, unbiased = 1 - self.momentum if seen else 0, var * seen / max(seen - 1, 1)
        running = ((1 - share) * a + share * b for a, b in zip(old, (mean, unbiased), strict=False))
        vectors = (*running, mean, inverse)
        return y if self.is_test else (y, *map(np.ravel, vectors))

    def gradient(self, back: Backward) -> None:
        if back.x[5:]:
            raise GradientError("with num_batches, its gradient needs sums from the other batches")
        refuse_gradients_from(back, 3)  # the running averages count as constants
        statistics = back.x[3:] if self.is_test else back.y[3:]
        inputs = [*back.x[:2], back.dy(0), *statistics]
        back.add("SpatialBNGradient", inputs, [back.dx(at) for at in range(3)], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        if not self.is_test:
            raise NetError("it has no ONNX mapping in training mode")
        return with_channels_first(
            onnx,
            inputs[0],
            self.order,
            lambda x: onnx.node("BatchNormalization", x, *inputs[1:], epsilon=self.epsilon),
        )

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for order, x, vectors in sample_images(rng, 4):
            yield Sample(x, *vectors, order=order, is_test=True)
            yield Sample(x, *vectors, order=order, momentum=0.7, epsilon=1e-3, outputs=5)
        sums = [np.sin(vectors[0]), 3 + np.cos(vectors[0])]
        yield Sample(x, *vectors, *sums, order=order, num_batches=3, outputs=5, differentiable=[])
        yield Sample(x[:, :3], *vectors, is_test=True, error="one value per channel")
        yield Sample(x, *vectors, error="is_test")


@register("SpatialBNGradient")
class SpatialBNGradient(_BatchNorm):
    """The gradient of SpatialBN. With `is_test`, the last inputs are the running mean and var.

    With `num_batches`, it also takes dscale and dbias summed over that many, and averages them.
    """

    signature = "X, scale, dY, saved_mean, saved_inv_std, dscale?, dbias? -> dX, dscale, dbias"
    in_place = [(2, 0), (5, 1), (6, 2)]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        common_dtype(inputs)
        x, scale, dy, mean, spread = inputs[:5]
        require_shape("dY", dy, x.shape)
        vectors = {"scale": scale, "mean": mean, "inv_std": spread} | self._sums(inputs)
        vector = self.check_channels(x, vectors)
        return [x.like(), vector, vector]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, dy, axes = inputs[0], inputs[2], self.other_axes(inputs[0].ndim)
        scale, mean, inverse, *sums = self.spread(graph, x, inputs[1], *inputs[3:])
        if sums:
            share, count = 1 / self.num_batches if x.size else 0, max(self._count(x), 1)

            def dx(x: Any, dy: Any, s: Any, m: Any, r: Any, ds: Any, db: Any) -> Any:
                return s * r * (dy - ((x - m) * r * ds + db) / count)

            results: Any = (
                elementwise(graph, dx, x, dy, scale, mean, inverse, *sums),
                *elementwise(graph, lambda ds, db: (ds * share, db * share), *sums),
            )
        elif self.is_test:
            inverse = moments.inverse_std(graph, inverse, self.epsilon)
            results = (
                elementwise(graph, lambda dy, s, r: dy * (s * r), dy, scale, inverse),
                reduce(
                    graph,
                    "sum",
                    axes,
                    dy,
                    x,
                    mean,
                    inverse,
                    of=lambda dy, x, m, r: dy * (x - m) * r,
                ),
                reduce(graph, "sum", axes, dy),
            )
        else:
            results = moments.gradients(graph, axes, x, dy, mean, inverse, scale)
        return moments.reshaped_like(graph, results, self.infer(inputs))

    def reference(self, x: Any, scale: Any, dy: Any, *statistics: Any) -> Any:
        scale, mean, inverse, *sums = self.spread_arrays(x, scale, *statistics)
        if sums:
            ds, db = (each / self.num_batches * bool(x.size) for each in sums)
            through = ((x - mean) * inverse * ds + db) / max(x.size // scale.size, 1)
            return (dy - through) * scale * inverse, ds.ravel(), db.ravel()
        if self.is_test:
            inverse = 1 / np.sqrt(inverse + self.epsilon)
        dx, *rest = moments.reference_gradients(
            self.other_axes(x.ndim), x, dy, mean, inverse, scale
        )
        return dy * scale * inverse if self.is_test else dx, *rest

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for order, x, (scale, *statistics) in sample_images(rng, 3):
            yield Sample(x, scale, np.cos(x), *statistics, order=order, is_test=order == "NHWC")
        yield Sample(x, scale, np.cos(x), *statistics, *statistics, order=order, num_batches=2)
        yield Sample(x, scale, scale, *statistics, error="dY must have shape")
