"""Moving blocks of pixels into the channels, and back."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Sample
from netgraph.ir.registry import register
from netgraph.ir.types import Shape, TensorType, require
from netgraph.ops.exporting import ExportedAsIs
from netgraph.primitives import reshape, transpose


class _BlockShuffle(ExportedAsIs):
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
        divides = math.prod(split[1:]) == math.prod(x.shape[1:])
        require(divides, f"X does not divide into blocks of {self.blocksize}")
        return [x.like(merged)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        split, order, merged = self.steps(inputs[0].shape)
        return [reshape(graph, transpose(graph, reshape(graph, inputs[0], split), order), merged)]

    def channels_of(self, row: int, column: int, count: int) -> slice:
        """For references: the channels that hold one position of the block, for `count` planes."""
        place = row * self.blocksize + column
        if self.mode == "DCR":
            return slice(place * count, (place + 1) * count)
        return slice(place, None, self.blocksize**2)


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

    def reference(self, x: np.ndarray) -> Any:
        (n, c, h, w), b = x.shape, self.blocksize
        y = np.empty((n, c // b**2, h * b, w * b), x.dtype)
        for i, j in np.ndindex(b, b):
            y[:, :, i::b, j::b] = x[:, self.channels_of(i, j, c // b**2)]
        return y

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

    def reference(self, x: np.ndarray) -> Any:
        (n, c, h, w), b = x.shape, self.blocksize
        y = np.empty((n, c * b**2, h // b, w // b), x.dtype)
        for i, j in np.ndindex(b, b):
            y[:, self.channels_of(i, j, c)] = x[:, :, i::b, j::b]
        return y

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
