"""Seeded random fills."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter
from netgraph.ir.expr import cast
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Effect, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import FLOAT16, FLOATS, INDICES, Shape, TensorType, dtype_of_code, require
from netgraph.ops.fills.base import Fill, converted
from netgraph.ops.random_bits import bits, normal, uniform
from netgraph.ops.sample_tensors import floats
from netgraph.ops.small_inputs import contents
from netgraph.primitives import elementwise
from netgraph.proto import TensorProto


def _fill_uniform(index: int, key: Any, y: Any, low: float, high: float) -> None:
    y[index] = low + (high - low) * uniform(key[0], index)


def _fill_normal(index: int, key: Any, y: Any, mean: float, std: float) -> None:
    y[index] = mean + std * normal(key[0], index)


def _fill_integers(index: int, key: Any, y: Any, low: int, high: int) -> None:
    y[index] = low + np.int64(bits(key[0], index) % np.uint64(high - low + 1))


class _RandomFill(Fill):
    """References draw from the same distribution, but not the same numbers."""

    dtype: int = TensorProto.FLOAT
    effects = Effect.RANDOM

    def output_dtype(self, inputs: Sequence[Any]) -> np.dtype:
        dtype = dtype_of_code(self.dtype)
        require(dtype in FLOATS, f"dtype must be float32 or float64, not {dtype}")
        return dtype

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(shape=[4, 3, 5])
        yield Sample(floats(rng, 3, 2), extra_shape=[2])
        yield Sample(shape=[0, 3])
        yield Sample(shape=[-3, 2], error="negative")


@register("UniformFill")
class UniformFill(_RandomFill):
    """Y is uniform between `min` and `max`, which may also be given as inputs"""

    min: float = 0.0
    max: float = 1.0
    signature = "like?, min?, max? -> Y"

    def _bounds(self, inputs: Sequence[Any]) -> tuple[Any, Any]:
        low, high = self.min, self.max
        if len(inputs) > 1:
            one_each = len(inputs) == 3 and all(each.size == 1 for each in inputs[1:])
            require(one_each, "min and max must both be given, as one number each")
            low, high = (contents(each).item() for each in inputs[1:])
        require(-math.inf < low <= high < math.inf, f"there is nothing from {low} to {high}")
        return low, high

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        self._bounds(inputs)
        return super().infer(inputs)

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if not inputs:
            return None
        low, high = self._bounds(inputs)
        return graph.add(
            type(self)(shape=self.output_shape(inputs), min=low, max=high, dtype=self.dtype)
        )

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (y,), bounds = outputs, (float(self.min), float(self.max))
        emit.for_each(_fill_uniform, y.size, emit.random_key(), y, *bounds, cost=2)

    def reference(self, *inputs: Any) -> Any:
        drawn = np.random.default_rng().uniform(*self._bounds(inputs), self.output_shape(inputs))
        return drawn.astype(self.output_dtype(inputs))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield from super().samples(rng)
        yield Sample(np.array([2, 3]), np.array(-4), np.array(4), input_as_shape=1)
        yield Sample(shape=[2], min=3, max=2, error="nothing from")


@register("UniformIntFill")
class UniformIntFill(UniformFill):
    """Y is a uniform int32 from `min` to `max` inclusive, which may also be given as inputs"""

    min: int = 0
    max: int = 1
    dtype: int = TensorProto.INT32

    def output_dtype(self, inputs: Sequence[Any]) -> np.dtype:
        dtype = dtype_of_code(self.dtype)
        require(dtype in INDICES, f"dtype must be int32 or int64, not {dtype}")
        low, high = converted(self._bounds(inputs), dtype).tolist()
        require(high - low < 1 << 62, "the range is too wide")
        return dtype

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (y,), bounds = outputs, (int(self.min), int(self.max))
        emit.for_each(_fill_integers, y.size, emit.random_key(), y, *bounds, cost=6)

    def reference(self, *inputs: Any) -> Any:
        shape, dtype = self.output_shape(inputs), self.output_dtype(inputs)
        return np.random.default_rng().integers(*self._bounds(inputs), shape, dtype, endpoint=True)


@register("Float16UniformFill")
class Float16UniformFill(UniformFill):
    """As UniformFill, rounded to float16"""

    def output_dtype(self, inputs: Sequence[Any]) -> np.dtype:
        return FLOAT16

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        low, high = self._bounds(inputs)
        (drawn,) = graph.add(UniformFill(shape=self.output_shape(inputs), min=low, max=high))
        return [elementwise(graph, lambda each: cast(each, FLOAT16), drawn)]


@register("GaussianFill")
class GaussianFill(_RandomFill):
    """Y is normal, with `mean` and standard deviation `std`"""

    mean: float = 0.0
    std: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.std >= 0:
            raise NetError(f"std cannot be {self.std}")

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if not inputs:
            return None
        shape = self.output_shape(inputs)
        return graph.add(GaussianFill(shape=shape, mean=self.mean, std=self.std, dtype=self.dtype))

    def bind(self, emit: Emitter, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        (y,) = outputs
        emit.for_each(_fill_normal, y.size, emit.random_key(), y, self.mean, self.std, cost=30)

    def reference(self, *inputs: Any) -> Any:
        drawn = np.random.default_rng().normal(self.mean, self.std, self.output_shape(inputs))
        return drawn.astype(self.output_dtype(inputs))


class _ScaledFill(_RandomFill):
    """A fill whose spread follows from its shape."""

    def plain(self, shape: Shape) -> Fill:
        raise NotImplementedError

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return graph.add(self.plain(self.output_shape(inputs)))

    def reference(self, *inputs: Any) -> Any:
        return self.plain(self.output_shape(inputs)).reference()


@register("XavierFill")
class XavierFill(_ScaledFill):
    """Y is uniform within sqrt(3 / n) of zero, where n = size / shape[0]"""

    def plain(self, shape: Shape) -> Fill:
        reach = math.sqrt(3 / max(math.prod(shape[1:]), 1))
        return UniformFill(shape=shape, min=-reach, max=reach, dtype=self.dtype)


@register("MSRAFill")
class MSRAFill(_ScaledFill):
    """Y is normal, with mean 0 and standard deviation sqrt(2 / n), where n = size / shape[1]"""

    def plain(self, shape: Shape) -> Fill:
        require(len(shape) >= 2, "the shape must have at least two axes")
        std = math.sqrt(2 / max(shape[0] * math.prod(shape[2:]), 1))
        return GaussianFill(shape=shape, std=std, dtype=self.dtype)
