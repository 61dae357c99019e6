"""Ops that rename or rearrange axes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import Shape, TensorType, dtype_of_code, require
from netgraph.ops.onnx.base import OnnxOperator, int64, ints, ordered_axes, unless_empty
from netgraph.primitives import broadcast, reshape, transpose


@register("Constant")
class Constant(Operator):
    """Y = the little-endian bytes `data`, read as a tensor of `dtype` and `shape`"""

    signature = "-> Y"
    data: bytes
    dtype: int
    shape: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        tensor = TensorType(self.shape, dtype_of_code(self.dtype))
        if min(self.shape, default=0) < 0 or len(self.data) != tensor.nbytes:
            raise NetError(f"{len(self.data)} bytes do not make a tensor of {tensor}")

    def _array(self) -> np.ndarray:
        dtype = dtype_of_code(self.dtype)
        return np.frombuffer(self.data, dtype.newbyteorder("<")).astype(dtype).reshape(self.shape)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType(self.shape, dtype_of_code(self.dtype))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [graph.constant(self._array())]

    def reference(self) -> Any:
        return self._array()

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [onnx.constant(self._array())]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(data=np.array([0.1, 2]).tobytes(), dtype=13, shape=[2, 1])
        yield Sample(data=b"", dtype=1, shape=[0])
        yield Sample(data=b"abc", dtype=1, error="3 bytes")


class _Reshaping(OnnxOperator):
    def shape_for(self, x: TensorType, given: list[int]) -> Sequence[int]:
        raise NotImplementedError

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [inputs[0].like(self.shape_for(inputs[0], ints("the second input", inputs[1])))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [reshape(graph, inputs[0], self.infer(inputs)[0].shape)]

    def gradient(self, back: Backward) -> None:
        back.add("ResizeLike", [back.dy(0), back.x[0]], [back.dx(0)])


@register("OnnxReshape")
class OnnxReshape(_Reshaping):
    """Y = X in the given shape, where one -1 takes what is left

    A 0 copies X's extent, even if X is empty. With `allowzero`, it means 0.
    """

    signature = "X, shape -> Y"
    allowzero: bool = False

    def shape_for(self, x: Any, given: list[int]) -> Sequence[int]:
        copies = () if self.allowzero else range(x.ndim)
        shape = [x.shape[at] if n == 0 and at in copies else n for at, n in enumerate(given)]
        known = math.prod(n for n in shape if n != -1)
        shape = [x.size // known if n == -1 and known else n for n in shape]
        fits = given.count(-1) <= 1 and min(shape, default=0) >= 0 and math.prod(shape) == x.size
        require(fits, f"X cannot take the shape {given}")
        return shape

    def reference(self, x: np.ndarray, shape: np.ndarray) -> Any:
        return x.reshape(self.shape_for(x, shape.tolist()))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.random((2, 6), np.float32), int64(0, 3, -1))
        yield Sample(np.zeros((3, 0), np.float32), int64(0, 5), allowzero=True)
        yield Sample(np.zeros((2, 6), np.float32), int64(5, -1), error="cannot take the shape")


@register("Unsqueeze")
class Unsqueeze(_Reshaping):
    """Y = X with new axes of extent 1, at the positions `axes` of Y"""

    signature = "X, axes -> Y"

    def shape_for(self, x: TensorType, given: list[int]) -> Sequence[int]:
        rank, old = x.ndim + len(given), iter(x.shape)
        new = ordered_axes(given, rank)
        return [1 if axis in new else next(old) for axis in range(rank)]

    def reference(self, x: np.ndarray, axes: np.ndarray) -> Any:
        return np.expand_dims(x, tuple(axes.ravel()))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.random((2, 3), np.float32), int64(-1, 0))
        yield Sample(np.zeros((0, 3), np.float32), int64(1))
        yield Sample(np.zeros(3, np.float32), int64(0, -3), error="named twice")


@register("OnnxSqueeze")
class OnnxSqueeze(_Reshaping):
    """Y = X without `axes`, which must have extent 1. With no axes, without every such axis."""

    signature = "X, axes -> Y"

    def shape_for(self, x: TensorType, given: list[int]) -> Sequence[int]:
        ones = [axis for axis, n in enumerate(x.shape) if n == 1]
        dropped = ordered_axes(given, x.ndim) or ones
        require(set(dropped) <= set(ones), f"the axes {given} must have extent 1")
        return [n for axis, n in enumerate(x.shape) if axis not in dropped]

    def reference(self, x: np.ndarray, axes: np.ndarray) -> Any:
        return x.squeeze(tuple(axes.ravel()) or None)

    def exported_inputs(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        return [inputs[0], *unless_empty(onnx, inputs[1:])]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.random((1, 3, 1), np.float32), int64(-1))
        yield Sample(np.zeros((1, 0, 1), np.float32), int64())
        yield Sample(np.zeros((2, 3), np.float32), int64(0), error="extent 1")


@register("OnnxTile")
class OnnxTile(OnnxOperator):
    """Y = X repeated `repeats[i]` times along each axis i"""

    signature = "X, repeats -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, repeats = inputs[0], ints("repeats", inputs[1])
        require(
            len(repeats) == x.ndim and min(repeats, default=0) >= 0,
            f"repeats must hold a count for each of {x.ndim} axes, not {repeats}",
        )
        return [x.like(n * count for n, count in zip(x.shape, repeats, strict=True))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        x, shape = inputs[0], self.infer(inputs)[0].shape
        pairs = list(zip(ints("repeats", inputs[1]), x.shape, strict=True))
        spaced = reshape(graph, x, [n for _, extent in pairs for n in (1, extent)])
        return [
            reshape(graph, broadcast(graph, spaced, [n for pair in pairs for n in pair]), shape)
        ]

    def reference(self, x: np.ndarray, repeats: np.ndarray) -> Any:
        return np.tile(x, repeats)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(rng.random((2, 3), np.float32), int64(2, 3))
        yield Sample(np.zeros((2, 3), np.float32), int64(0, 1))
        yield Sample(np.zeros((2, 3), np.float32), int64(2), error="each of 2 axes")


class _BlockShuffle(OnnxOperator):
    """Both directions go through the axes (N, C, H, row in block, W, column in block)."""

    blocksize: int
    mode: Literal["DCR", "CRD"] = "DCR"

    def __post_init__(self) -> None:
        if self.blocksize < 1:
            raise NetError(f"blocksize must be positive, not {self.blocksize}")

    @property
    def depth_order(self) -> Shape:
        """Those axes as the tensor with many channels has them."""
        return (0, 3, 5, 1, 2, 4) if self.mode == "DCR" else (0, 1, 3, 5, 2, 4)

    def steps(self, shape: Shape) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
        """The shape to split into, the order to put those axes in, and the shape to merge to."""
        raise NotImplementedError

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        require(x.ndim == 4, "X must have the axes N, C, H, W")
        split, _, merged = self.steps(x.shape)
        require(math.prod(split) == x.size, f"X does not divide into blocks of {self.blocksize}")
        return [x.like(merged)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        split, order, merged = self.steps(inputs[0].shape)
        return [reshape(graph, transpose(graph, reshape(graph, inputs[0], split), order), merged)]

    def reference(self, x: np.ndarray) -> Any:
        split, order, merged = self.steps(x.shape)
        return x.reshape(split).transpose(order).reshape(merged)


@register("DepthToSpace")
class DepthToSpace(_BlockShuffle):
    """[N, C * b * b, H, W] -> [N, C, H * b, W * b], where b is `blocksize`

    Along X's channels, C varies fastest in mode DCR and slowest in mode CRD.
    """

    def steps(self, shape: Shape) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
        (n, c, h, w), b = shape, self.blocksize
        spatial = (n, c // (b * b), h, b, w, b)
        split = [spatial[axis] for axis in self.depth_order]
        return split, np.argsort(self.depth_order).tolist(), (n, c // (b * b), h * b, w * b)

    def gradient(self, back: Backward) -> None:
        back.add("SpaceToDepth", [back.dy(0)], [back.dx(0)], inherit=True)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for mode in ("DCR", "CRD"):
            yield Sample(rng.random((2, 8, 2, 3), np.float32), blocksize=2, mode=mode)
        yield Sample(np.zeros((0, 4, 2, 3), np.float32), blocksize=2)
        yield Sample(np.zeros((1, 6, 2, 2), np.float32), blocksize=2, error="blocks of 2")


@register("SpaceToDepth")
class SpaceToDepth(_BlockShuffle):
    """[N, C, H * b, W * b] -> [N, C * b * b, H, W]: the inverse of DepthToSpace"""

    def steps(self, shape: Shape) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
        (n, c, h, w), b = shape, self.blocksize
        return (n, c, h // b, b, w // b, b), self.depth_order, (n, c * b * b, h // b, w // b)

    def gradient(self, back: Backward) -> None:
        back.add("DepthToSpace", [back.dy(0)], [back.dx(0)], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        y = onnx.node("SpaceToDepth", *inputs, blocksize=self.blocksize)
        if self.mode == "DCR":
            return [y]
        channels = np.arange(onnx.type_of(inputs[0]).shape[1] * self.blocksize**2)
        order = channels.reshape(self.blocksize**2, -1).T.ravel()
        return [onnx.node("Gather", y, onnx.constant(order), axis=1)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        for mode in ("DCR", "CRD"):
            yield Sample(rng.random((2, 2, 4, 6), np.float32), blocksize=2, mode=mode)
        yield Sample(np.zeros((0, 1, 2, 2), np.float32), blocksize=2)
        yield Sample(np.zeros((1, 1, 3, 2), np.float32), blocksize=2, error="blocks of 2")
