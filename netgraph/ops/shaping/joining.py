"""Joining tensors along an axis, and splitting them again."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INT32, INT64, Shape, TensorType, ceil_div, normalize_axis, require
from netgraph.ops.exporting import unless_empty
from netgraph.ops.extents import with_extent
from netgraph.ops.gradient_steps import dy_or_zeros
from netgraph.ops.images import Order
from netgraph.ops.sample_tensors import floats, integers
from netgraph.ops.shaping.slicing import cut
from netgraph.ops.small_inputs import int64, integer_list
from netgraph.primitives import Concatenate, concatenate, reshape


class _Joining(Operator):
    axis: int | None = None
    order: Order = "NCHW"
    add_axis: bool = False

    def axis_in(self, rank: int) -> int:
        """The axis of the whole tensor: by default, an image's channels."""
        return normalize_axis(self.order.index("C") if self.axis is None else self.axis, rank)


@register("Concat", "DepthConcat")
class Concat(_Joining):
    """Y = the inputs joined along `axis`, or stacked along a new one with `add_axis`

    By default the axis is that of the channels in `order`. `sizes` has each input's extent on it.
    """

    signature = "X+ -> Y, sizes?"
    bookkeeping = ("sizes",)
    ignored_args = ["split"]

    def _parts(self, inputs: Sequence[Any]) -> tuple[int, list[Shape]]:
        require(len({x.ndim for x in inputs}) == 1, "the inputs must have the same rank")
        axis = self.axis_in(inputs[0].ndim + self.add_axis)
        return axis, [x.shape[:axis] + (1,) * self.add_axis + x.shape[axis:] for x in inputs]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        axis, shapes = self._parts(inputs)
        parts = [x.like(shape) for x, shape in zip(inputs, shapes, strict=True)]
        return [*Concatenate(axis=axis).infer(parts), TensorType([len(inputs)], INT32)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        axis, shapes = self._parts(inputs)
        parts = [reshape(graph, x, shape) for x, shape in zip(inputs, shapes, strict=True)]
        return [concatenate(graph, parts, axis), graph.constant([s[axis] for s in shapes], INT32)]

    def reference(self, *inputs: Any) -> Any:
        axis, shapes = self._parts(inputs)
        join = np.stack if self.add_axis else np.concatenate
        return join(inputs, axis), np.array([shape[axis] for shape in shapes], INT32)

    def gradient(self, back: Backward) -> None:
        outputs = back.y
        if len(outputs) == 1:
            outputs = [back.temporary("joined"), back.temporary("sizes")]
            back.add("Concat", back.x, outputs, inherit=True)
        gradients = [back.dx(at) for at in range(len(back.x))]
        back.add("Split", [back.dy(), outputs[1]], gradients, inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        axis = self.axis_in(onnx.type_of(inputs[0]).ndim + self.add_axis)
        if self.add_axis:
            inputs = [onnx.node("Unsqueeze", x, onnx.constant([axis], INT64)) for x in inputs]
        extents = [onnx.node("Shape", x, start=axis, end=axis + 1) for x in inputs]
        sizes = onnx.node("Cast", onnx.node("Concat", *extents, axis=0), to=INT32)
        return [onnx.node("Concat", *inputs, axis=axis), sizes]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        a, b = floats(rng, 2, 3, 5), floats(rng, 2, 1, 5)
        yield Sample(a, b, floats(rng, 2, 0, 5), outputs=2)
        yield Sample(a, -a, axis=-1, add_axis=1)
        yield Sample(floats(rng, 0, 2), floats(rng, 0, 3), outputs=2)
        yield Sample(a, b, axis=0, outputs=2, error="agree on every axis")
        yield Sample(a, integers(rng, 2, 1, 5), outputs=2, error="share a dtype")


@register("Split", "DepthSplit")
class Split(_Joining):
    """The outputs are X cut along `axis`: into the extents `split`, or else into equal parts

    By default the axis is that of the channels in `order`. With `add_axis`, each part has
    extent 1 and loses the axis.
    """

    split: tuple[int, ...] = ()
    signature = "X, split? -> Y+"

    def _sizes(self, x: Any, given: Any = None) -> Sequence[int]:
        extent, count = x.shape[self.axis_in(x.ndim)], self.output_count
        require(given is None or not self.split, "it takes split as an input or as an argument")
        sizes = self.split if given is None else integer_list("split", given)
        if given is None and not sizes:
            require(extent % count == 0, f"extent {extent} does not make {count} equal parts")
            sizes = [extent // count] * count
        require(
            len(sizes) == count and sum(sizes) == extent and all(n >= 0 for n in sizes),
            f"split must be {count} extents that add up to {extent}, not {list(sizes)}",
        )
        require(
            not self.add_axis or extent == count == sum(map(bool, sizes)),
            "with add_axis, each part must have extent 1",
        )
        return sizes

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x = inputs[0]
        axis = self.axis_in(x.ndim)
        middles = [() if self.add_axis else (size,) for size in self._sizes(*inputs)]
        return [x.like(with_extent(x.shape, axis, *middle)) for middle in middles]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x = inputs[0]
        before = [slice(None)] * self.axis_in(x.ndim)
        edges = itertools.accumulate(self._sizes(*inputs), initial=0)
        parts = [cut(graph, x, [*before, slice(*pair)]) for pair in itertools.pairwise(edges)]
        return [reshape(graph, p, y.shape) for p, y in zip(parts, self.infer(inputs), strict=True)]

    def reference(self, *inputs: Any) -> Any:
        axis = self.axis_in(inputs[0].ndim)
        parts = np.split(inputs[0], np.cumsum(self._sizes(*inputs))[:-1], axis)
        return tuple(part.squeeze(axis) if self.add_axis else part for part in parts)

    def gradient(self, back: Backward) -> None:
        parts = [dy_or_zeros(back, at) for at in range(len(back.y))]
        outputs = [back.dx(), f"_{back.x[0]}_grad_dims"]
        back.add("Concat", parts, outputs, inherit=True, **self._implied_args())

    def _implied_args(self) -> dict[str, Any]:
        """The defaults that Concat does not share."""
        return {}

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x, count = inputs[0], self.output_count
        axis = self.axis_in(onnx.type_of(x).ndim)
        if len(inputs) == 2:
            sizes = onnx.node("Cast", inputs[1], to=INT64)
        else:
            sizes = onnx.constant(self.split, INT64) if self.split else ""
        if sizes:
            parts = onnx.nodes("Split", x, sizes, outputs=count, axis=axis)
        else:
            parts = onnx.nodes("Split", x, outputs=count, axis=axis, num_outputs=count)
        if self.add_axis:
            return [onnx.node("Squeeze", part, onnx.constant([axis], INT64)) for part in parts]
        return parts

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 2, 6, 5)
        yield Sample(x, outputs=3)
        yield Sample(x, np.array([1, 0, 4], np.int32), axis=-1, outputs=3)
        yield Sample(x, axis=0, add_axis=1, outputs=2)
        yield Sample(floats(rng, 0, 3), split=[1, 2], outputs=2)
        yield Sample(x, outputs=4, error="equal parts")
        yield Sample(x, split=[7, -1], outputs=2, error="add up to 6")


@register("OnnxSplit")
class OnnxSplit(Split):
    """Split, where no sizes mean equal parts of which the last ones may be shorter"""

    axis: int = 0
    signature = "X, sizes -> Y+"

    def _sizes(self, x: Any, given: Any = None) -> Sequence[int]:
        if given.size:
            return super()._sizes(x, given)
        extent, count = x.shape[self.axis_in(x.ndim)], self.output_count
        most = ceil_div(extent, count)
        sizes = [min(most, max(extent - at * most, 0)) for at in range(count)]
        require(not self.add_axis or extent == count, "with add_axis, each part must have extent 1")
        return sizes

    def _implied_args(self) -> dict[str, Any]:
        return {"axis": self.axis}

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return super().to_onnx(onnx, [inputs[0], *filter(None, unless_empty(onnx, inputs[1:]))])

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.random((2, 7), np.float32)
        yield Sample(x, int64(), axis=-1, outputs=3)
        yield Sample(x, int64(0, 2), outputs=2)
        yield Sample(x, int64(1, 2), outputs=2, error="add up to")


@register("SplitByLengths")
class SplitByLengths(Split):
    """Split, where each output takes an equal share of `lengths` and is as long as their sum.

    With `use_scaling_lengths`, the lengths only give the proportions.
    """

    use_scaling_lengths: bool = False
    signature = "X, lengths -> Y+"

    def _sizes(self, x: Any, given: Any = None) -> Sequence[int]:
        lengths, count = integer_list("lengths", given), self.output_count
        require(len(lengths) % count == 0, f"{len(lengths)} lengths do not make {count} shares")
        extent, total, share = x.shape[self.axis_in(x.ndim)], sum(lengths), len(lengths) // count
        factor = extent // total if self.use_scaling_lengths and total else 1
        fits = total * factor == extent and all(n >= 0 for n in lengths)
        require(fits, f"the lengths must add up to {extent}")
        return [factor * sum(lengths[at * share : (at + 1) * share]) for at in range(count)]

    def gradient(self, back: Backward) -> None:
        parts = [dy_or_zeros(back, at) for at in range(len(back.y))]
        outputs = [back.dx(), f"_{back.x[0]}_grad_dims"]
        back.add("Concat", parts, outputs, axis=self.axis, order=self.order, add_axis=self.add_axis)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x, count = inputs[0], self.output_count
        axis, one = self.axis_in(onnx.type_of(x).ndim), onnx.constant([1], INT64)
        lengths = onnx.node("Cast", inputs[1], to=INT64)
        shares = onnx.node("Reshape", lengths, onnx.constant([count, -1], INT64))
        sizes = onnx.node("ReduceSum", shares, one, keepdims=0)
        if self.use_scaling_lengths:
            extent = onnx.node("Shape", x, start=axis, end=axis + 1)
            total = onnx.node("Max", onnx.node("ReduceSum", sizes), one)
            sizes = onnx.node("Mul", sizes, onnx.node("Div", extent, total))
        parts = onnx.nodes("Split", x, sizes, outputs=count, axis=axis)
        if self.add_axis:
            return [onnx.node("Squeeze", each, onnx.constant([axis], INT64)) for each in parts]
        return parts

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x, lengths = rng.random((6, 2), np.float32), np.array([1, 3, 0, 2], np.int32)
        yield Sample(x, lengths, axis=0, outputs=2)
        yield Sample(x, np.array([1, 2], np.int32), axis=0, outputs=2, use_scaling_lengths=True)
        yield Sample(x[:0], 0 * lengths, axis=0, outputs=2)
        yield Sample(x[1:], lengths, axis=0, outputs=2, error="add up to 5")
