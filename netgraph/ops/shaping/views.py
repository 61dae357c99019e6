"""Ops that give the same elements another shape."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import GradientError, NetError
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import INT32, INT64, MAX_RANK, TensorType, require
from netgraph.ops.exporting import ExportedAsIs, unless_empty
from netgraph.ops.extents import folded_shape, matrix_shape
from netgraph.ops.sample_tensors import floats, integers
from netgraph.ops.small_inputs import distinct_axes, int64, integer_list, optional_integers
from netgraph.primitives import reshape


class _Reshaping(Operator):
    in_place = [(0, 0)]

    def new_shape(self, *inputs: Any) -> Sequence[int]:
        """`inputs` are tensor types or, for a reference, arrays."""
        raise NotImplementedError

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, shape = inputs[0], self.new_shape(*inputs)
        require(math.prod(shape) == x.size, f"{x.size} elements do not fit shape {list(shape)}")
        return [x.like(shape)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [reshape(graph, inputs[0], self.new_shape(*inputs))]

    def reference(self, *inputs: Any) -> Any:
        return inputs[0].reshape(self.new_shape(*inputs))

    def gradient(self, back: Backward) -> None:
        if back.x[0] == back.y[0]:
            raise GradientError(
                "in place, it loses its input's shape. Give the output another name."
            )
        back.add("ResizeLike", [back.dy(), back.x[0]], [back.dx()])


def _worked_out(x: Any, shape: list[int], copies_zeros: bool) -> list[int]:
    """`shape` without its -1, and with X's extents for its zeros if `copies_zeros`."""
    require(
        shape.count(-1) <= 1 and all(n >= -1 for n in shape),
        f"a shape may have one -1 and nothing else negative, unlike {shape}",
    )
    if copies_zeros:
        shape = [x.shape[at] if n == 0 and at < x.ndim else n for at, n in enumerate(shape)]
    if -1 in shape:
        known = -math.prod(shape)
        require(
            not x.size or (known and not x.size % known),
            f"{x.size} elements do not fit shape {shape}",
        )
        shape[shape.index(-1)] = x.size // max(known, 1)
    return shape


@register("Reshape")
class Reshape(_Reshaping):
    """Y = X in the shape given by `shape` or by the second input

    One extent may be -1, to be worked out. A 0 copies the extent of X, unless X is empty.
    """

    shape: tuple[int, ...] | None = None
    signature = "X, shape? -> Y, old_shape?"
    bookkeeping = ("old_shape",)

    def new_shape(self, x: Any, given: Any = None) -> Sequence[int]:
        one_shape = (given is None) != (self.shape is None)
        require(one_shape, "it takes either a second input or the argument 'shape'")
        shape = integer_list("the shape", given, MAX_RANK) if self.shape is None else [*self.shape]
        return _worked_out(x, shape, copies_zeros=x.size > 0)

    def _old_dtype(self, x: Any, given: Any = None) -> np.dtype:
        narrow = given is not None and given.dtype == INT32 and all(n < 1 << 31 for n in x.shape)
        return INT32 if narrow else INT64

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [*super().infer(inputs), TensorType([inputs[0].ndim], self._old_dtype(*inputs))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        old = graph.constant(inputs[0].shape, self._old_dtype(*inputs))
        return [*super().expand(graph, inputs), old]

    def reference(self, *inputs: Any) -> Any:
        return super().reference(*inputs), np.array(inputs[0].shape, self._old_dtype(*inputs))

    def gradient(self, back: Backward) -> None:
        if len(back.y) == 1:
            return super().gradient(back)
        back.add("Reshape", [back.dy(), back.y[1]], [back.dx(), f"_{back.x[0]}_grad_dims"])

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x = inputs[0]
        old = onnx.node("Shape", x)
        if self.shape is None:
            shape = onnx.node("Cast", inputs[1], to=INT64)
            old = onnx.node("CastLike", old, inputs[1])
        else:
            shape = onnx.constant(self.shape, INT64)
        return [onnx.node("Reshape", x, shape), old]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = floats(rng, 2, 3, 4)
        yield Sample(x, shape=[0, -1], outputs=2)
        yield Sample(x, np.array([4, 6], np.int32), outputs=2)
        yield Sample(floats(rng, 0, 3), shape=[-1, 6])
        yield Sample(x, shape=[5, -1], error="24 elements do not fit")
        yield Sample(x, shape=[-1, -1], error="one -1")


@register("OnnxReshape")
class OnnxReshape(ExportedAsIs, _Reshaping):
    """Reshape, where a 0 copies the extent of X even if X is empty, or with `allowzero` means 0"""

    allowzero: bool = False
    signature = "X, shape -> Y"

    def new_shape(self, x: Any, given: Any) -> Sequence[int]:
        return _worked_out(x, optional_integers("the shape", given), not self.allowzero)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.random((2, 6), np.float32), int64(0, 3, -1))
        yield Sample(np.zeros((3, 0), np.float32), int64(0, 5), allowzero=True)
        yield Sample(np.zeros((2, 6), np.float32), int64(5, -1), error="do not fit")


@register("ResizeLike")
class ResizeLike(_Reshaping):
    """Y = X in the shape of the second input"""

    signature = "X, like -> Y"
    ignored_args = ["axis"]  # inherited from Flatten, in Caffe2's gradient of it

    def new_shape(self, x: Any, like: Any) -> Sequence[int]:
        return like.shape

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Reshape", inputs[0], onnx.node("Shape", inputs[1]), allowzero=1)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 6), integers(rng, 3, 4))
        yield Sample(floats(rng, 0), floats(rng, 2, 0))
        yield Sample(floats(rng, 2), floats(rng, 3), error="do not fit")


@register("Flatten")
class Flatten(_Reshaping):
    """Y = X as a matrix, whose rows run over the axes before `axis`"""

    axis: int = 1

    def new_shape(self, x: Any) -> Sequence[int]:
        return (x.size, 1) if self.axis == x.ndim else matrix_shape(x.shape, self.axis)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Flatten", *inputs, axis=self.axis)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 3, 4), axis=2)
        yield Sample(floats(rng, 0, 3, 4))
        yield Sample(floats(rng, 2), axis=2, error="out of range")


@register("FlattenToVec")
class FlattenToVec(_Reshaping):
    """Y = X as a vector"""

    def new_shape(self, x: Any) -> Sequence[int]:
        return [x.size]

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Reshape", *inputs, onnx.constant([-1], INT64))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 3, 4))
        yield Sample(floats(rng, 0, 3))


def _with_axes(x: Any, axes: Collection[int]) -> Sequence[int]:
    shape = list(x.shape)
    for axis in distinct_axes(axes, x.ndim + len(axes)):
        shape.insert(axis, 1)
    return shape


def _without_axes(x: Any, axes: Collection[int]) -> Sequence[int]:
    axes = distinct_axes(axes, x.ndim)
    require(all(x.shape[axis] == 1 for axis in axes), f"axes {axes} must have extent 1")
    return folded_shape(x.shape, axes, keepdims=False)


@register("ExpandDims")
class ExpandDims(_Reshaping):
    """Y = X with axes of extent 1 added, at the positions `dims` of Y"""

    dims: tuple[int, ...]

    def new_shape(self, x: Any) -> Sequence[int]:
        return _with_axes(x, set(self.dims))

    def gradient(self, back: Backward) -> None:
        back.add("Squeeze", [back.dy()], [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Unsqueeze", *inputs, onnx.constant(sorted(set(self.dims)), INT64))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 3), dims=[3, 0])
        yield Sample(floats(rng, 0), dims=[1])
        yield Sample(floats(rng, 2), dims=[2], error="out of range")


@register("Squeeze")
class Squeeze(_Reshaping):
    """Y = X without the axes `dims`, which must have extent 1"""

    dims: tuple[int, ...]

    def new_shape(self, x: Any) -> Sequence[int]:
        return _without_axes(x, set(self.dims))

    def gradient(self, back: Backward) -> None:
        back.add("ExpandDims", [back.dy()], [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.node("Squeeze", *inputs, onnx.constant(sorted(set(self.dims)), INT64))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 2, 1, 3, 1), dims=[1, 3])
        yield Sample(floats(rng, 0, 1), dims=[1])
        yield Sample(floats(rng, 2, 3), dims=[0], error="extent 1")


@register("Unsqueeze")
class Unsqueeze(ExportedAsIs, _Reshaping):
    """ExpandDims, with the axes as an input"""

    signature = "X, axes -> Y"

    def new_shape(self, x: Any, axes: Any) -> Sequence[int]:
        return _with_axes(x, optional_integers("axes", axes))

    def reference(self, *inputs: Any) -> Any:
        return np.expand_dims(inputs[0], tuple(inputs[1].ravel()))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.random((2, 3), np.float32), int64(-1, 0))
        yield Sample(np.zeros((0, 3), np.float32), int64(1))
        yield Sample(np.zeros(3, np.float32), int64(0, -3), error="named twice")


@register("OnnxSqueeze")
class OnnxSqueeze(ExportedAsIs, _Reshaping):
    """Squeeze, with the axes as an input. No axes mean every axis of extent 1."""

    signature = "X, axes -> Y"

    def new_shape(self, x: Any, axes: Any) -> Sequence[int]:
        given = optional_integers("axes", axes)
        return _without_axes(x, given or [at for at, n in enumerate(x.shape) if n == 1])

    def reference(self, *inputs: Any) -> Any:
        return inputs[0].squeeze(tuple(inputs[1].ravel()) or None)

    def exported_inputs(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [inputs[0], *unless_empty(onnx, inputs[1:])]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.random((1, 3, 1), np.float32), int64(-1))
        yield Sample(np.zeros((1, 0, 1), np.float32), int64())
        yield Sample(np.zeros((2, 3), np.float32), int64(0), error="extent 1")


def _onnx_new_front(onnx: Exporter, x: str, front: Sequence[int], replaced: int) -> str:
    rest = onnx.node("Shape", x, start=replaced)
    return onnx.node("Reshape", x, onnx.node("Concat", onnx.constant(front, INT64), rest, axis=0))


@register("PrependDim")
class PrependDim(_Reshaping):
    """Y = X with its first axis split in two, of which the first has extent `dim_size`"""

    dim_size: int

    def __post_init__(self) -> None:
        if self.dim_size <= 0:
            raise NetError("dim_size must be positive")

    def new_shape(self, x: Any) -> Sequence[int]:
        divides = x.ndim and x.shape[0] % self.dim_size == 0
        require(divides, f"the first extent must be a multiple of {self.dim_size}")
        return self.dim_size, x.shape[0] // self.dim_size, *x.shape[1:]

    def gradient(self, back: Backward) -> None:
        back.add("MergeDim", [back.dy()], [back.dx()])

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [_onnx_new_front(onnx, inputs[0], [self.dim_size, -1], 1)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 6, 2), dim_size=3)
        yield Sample(floats(rng, 0, 2), dim_size=3)
        yield Sample(floats(rng, 5), dim_size=2, error="multiple of 2")


@register("MergeDim")
class MergeDim(_Reshaping):
    """Y = X with its first two axes made one"""

    def new_shape(self, x: Any) -> Sequence[int]:
        require(x.ndim >= 2, "X must have at least two axes")
        return x.shape[0] * x.shape[1], *x.shape[2:]

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [_onnx_new_front(onnx, inputs[0], [-1], 2)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(floats(rng, 3, 2, 4))
        yield Sample(floats(rng, 0, 2))
        yield Sample(floats(rng, 5), error="two axes")
