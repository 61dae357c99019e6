"""Padding an image, and moving blocks of pixels into the batch."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import FLOATS, INT64, NUMBERS, Shape, TensorType, common_dtype, require
from netgraph.ops.images import Order, height_axis, with_size
from netgraph.ops.shaping.slicing import cut
from netgraph.ops.vision.resampling import Blend, Taps, adjoint, pick_pixels
from netgraph.primitives import reshape, transpose

Mode = Literal["constant", "reflect", "edge"]


def _pad_or_crop(x: np.ndarray, widths: Sequence[tuple[int, int]], mode: Any, **extra: Any) -> Any:
    """For references: `np.pad`, with negative widths."""
    padded = np.pad(x, np.maximum(widths, 0), mode, **extra)
    return padded[tuple(slice(max(-start, 0), min(end, 0) or None) for start, end in widths)]


class _Padded(Operator):
    pad: int = 0
    pads: tuple[int, ...] = ()
    pad_t: int | None = None
    pad_l: int | None = None
    pad_b: int | None = None
    pad_r: int | None = None

    def __post_init__(self) -> None:
        if len(self.pads) not in (0, 4):
            raise NetError(f"pads lists top, left, bottom and right, not {len(self.pads)} values")

    @property
    def margins(self) -> list[tuple[int, int]]:
        """(before, after) for the height, then for the width."""
        sides = self.pad_t, self.pad_l, self.pad_b, self.pad_r
        top, left, bottom, right = self.pads or [self.pad if n is None else n for n in sides]
        return [(top, bottom), (left, right)]

    def _grown(self, size: Sequence[int], sign: int = 1) -> Shape:
        grown = tuple(n + sign * sum(pair) for n, pair in zip(size, self.margins, strict=True))
        require(all(n >= 0 for n in grown), "the image is smaller than its padding")
        return grown

    def _tables(self, size: Sequence[int], mode: Mode = "constant") -> list[np.ndarray]:
        """For each padded row, then each column, where it comes from. -1 is the constant."""
        tables = []
        for extent, (before, after) in zip(size, self.margins, strict=True):
            kept = np.arange(max(-before, 0), extent + min(after, 0)) + 1
            tables.append(np.pad(kept, (max(before, 0), max(after, 0)), mode) - 1)
        return tables

    def _pad(
        self, graph: Graph, x: Value, axis: int, mode: Mode = "constant", fill: float = 0
    ) -> Value:
        size = x.shape[axis : axis + 2]
        if not np.any(self.margins):
            return x
        rows, columns = (graph.constant(each, INT64) for each in self._tables(size, mode))
        return pick_pixels(graph, x, axis, rows, columns, fill)

    def _widths(self, axis: int) -> list[tuple[int, int]]:
        return [(0, 0)] * axis + self.margins + [(0, 0)] * (2 - axis)

    def _onnx_pads(self, onnx: Exporter, axis: int, sign: int = 1) -> str:
        return onnx.constant(sign * np.transpose(self._widths(axis)).ravel(), INT64)


class _ImagePadding(_Padded):
    mode: Mode = "constant"
    value: float = 0.0
    order: Order = "NCHW"
    legacy_pad: Literal[0] = 0
    ignored_args = ("kernel", "kernels", "stride", "strides")

    def _check(self, size: Sequence[int]) -> None:
        for extent, pair in zip(size, self.margins, strict=True):
            most, kept = max(*pair, 0), extent + sum(min(each, 0) for each in pair)
            reach = {"constant": 0, "edge": min(most, 1), "reflect": most + (most > 0)}
            require(
                kept >= reach[self.mode],
                f"a side of {extent} is too short to pad by {list(pair)} in mode {self.mode!r}",
            )


@register("PadImage")
class PadImage(_ImagePadding):
    """Pads the height and the width with `value`, by reflection, or by repeating the edge.

    A negative pad crops.
    """

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,), axis = inputs, height_axis(inputs[0], self.order)
        common_dtype(inputs, NUMBERS)
        self._check(x.shape[axis : axis + 2])
        return [x.like(with_size(x.shape, axis, self._grown(x.shape[axis : axis + 2])))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [self._pad(graph, inputs[0], self.order.index("H"), self.mode, self.value)]

    def reference(self, *inputs: Any) -> Any:
        extra: Any = {"constant_values": self.value} if self.mode == "constant" else {}
        return _pad_or_crop(inputs[0], self._widths(self.order.index("H")), self.mode, **extra)

    def gradient(self, back: Backward) -> None:
        back.add("PadImageGradient", [back.dy()], [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        value = onnx.constant(self.value, onnx.type_of(inputs[0]).dtype)
        pads = self._onnx_pads(onnx, self.order.index("H"))
        return [onnx.node("Pad", inputs[0], pads, value, mode=self.mode)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.normal(size=(2, 3, 4, 3)).astype(np.float32)
        yield Sample(x, pad=1, pad_b=0, value=0.5)
        yield Sample(x, pads=[2, 1, 0, 3], mode="reflect", order="NHWC")
        yield Sample(x, pad=2, mode="edge")
        yield Sample(x[:0], pad=1)
        yield Sample(x, pad=3, mode="reflect", error="too short")
        yield Sample(x, pads=[-1, 1, 1, -1], mode="reflect")
        yield Sample(x, pad=-2, error="too short")


@register("PadImageGradient")
class PadImageGradient(_ImagePadding):
    """Sums each padded pixel's gradient into the pixel that it was copied from."""

    signature = "dY -> dX"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (dy,), axis = inputs, height_axis(inputs[0], self.order)
        common_dtype(inputs, FLOATS)
        size = self._grown(dy.shape[axis : axis + 2], -1)
        self._check(size)
        return [dy.like(with_size(dy.shape, axis, size))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        axis = self.order.index("H")
        size = self._grown(inputs[0].shape[axis : axis + 2], -1)
        rows, columns = (Taps.picking(each).transposed() for each in self._tables(size, self.mode))
        return graph.add(Blend(axis=axis, size=size, rows=rows, columns=columns), *inputs)

    def reference(self, *inputs: Any) -> Any:
        def forward(matrix: np.ndarray, which: int) -> np.ndarray:
            return _pad_or_crop(matrix, [self.margins[which], (0, 0)], self.mode)

        (dy,), axis = inputs, self.order.index("H")
        return adjoint(forward, dy, axis, self._grown(dy.shape[axis : axis + 2], -1))

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        dy = rng.normal(size=(2, 3, 6, 5)).astype(np.float32)
        yield Sample(dy, pad=1, mode="reflect")
        yield Sample(dy, pads=[-2, 1, 0, -1], mode="edge")
        yield Sample(dy[:0], pad=1)
        yield Sample(dy, pad=3, error="smaller than its padding")


class _Blocks(_Padded):
    block_size: int = 2
    order: Literal["NCHW"] = "NCHW"

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(min(pair) for pair in self.margins) < 0:
            raise NetError("a pad cannot be negative")
        if self.block_size < 1:
            raise NetError(f"block_size must be positive, not {self.block_size}")


# (N, C, H / b, b, W / b, b) becomes (b, b, N, C, H / b, W / b), and back.
_TO_BATCH, _TO_SPACE = (3, 5, 0, 1, 2, 4), (2, 3, 4, 0, 5, 1)


def _onnx_regroup(onnx: Exporter, x: str, parts: Shape, axes: Shape, shape: Shape) -> str:
    split = onnx.node("Reshape", x, onnx.constant(parts, INT64))
    moved = onnx.node("Transpose", split, perm=list(axes))
    return onnx.node("Reshape", moved, onnx.constant((-1, *shape[1:]), INT64))


@register("SpaceToBatch")
class SpaceToBatch(_Blocks):
    """Pads X with zeros, then `Y[(i * b + j) * N + n, c, h, w] = X[n, c, h * b + i, w * b + j]`."""

    def _parts(self, shape: Shape) -> Shape:
        block, (height, width) = self.block_size, self._grown(shape[2:])
        require(
            height % block == width % block == 0,
            f"block_size {block} must divide the padded size, {height} by {width}",
        )
        return (*shape[:2], height // block, block, width // block, block)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        height_axis(inputs[0], self.order)
        common_dtype(inputs, NUMBERS)
        batch, channels, height, block, width, _ = self._parts(inputs[0].shape)
        return [inputs[0].like((batch * block * block, channels, height, width))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        split = reshape(graph, self._pad(graph, inputs[0], 2), self._parts(inputs[0].shape))
        return [reshape(graph, transpose(graph, split, _TO_BATCH), self.infer(inputs)[0].shape)]

    def reference(self, *inputs: Any) -> Any:
        x, block = np.pad(inputs[0], self._widths(2)), self.block_size
        return np.concatenate([x[..., i::block, j::block] for i, j in np.ndindex(block, block)])

    def gradient(self, back: Backward) -> None:
        back.add("BatchToSpace", [back.dy()], [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        x = onnx.type_of(inputs[0])
        padded = onnx.node("Pad", inputs[0], self._onnx_pads(onnx, 2))
        parts = (-1, *self._parts(x.shape)[1:])
        return [_onnx_regroup(onnx, padded, parts, _TO_BATCH, self.infer([x])[0].shape)]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.normal(size=(2, 3, 4, 7)).astype(np.float32)
        yield Sample(x, block_size=3, pad=1)
        yield Sample(x[:0], pad_r=1)
        yield Sample(x, error="must divide")


@register("BatchToSpace")
class BatchToSpace(_Blocks):
    """The inverse of SpaceToBatch: the pads are cut off the result."""

    def _shapes(self, shape: Shape) -> tuple[Shape, Shape]:
        """The input as (b, b, N, C, H, W), and the result before it is cut."""
        (batch, channels, height, width), block = shape, self.block_size
        require(batch % block**2 == 0, f"block_size {block} squared must divide the batch size")
        batch //= block**2
        whole = batch, channels, height * block, width * block
        return (block, block, batch, channels, height, width), whole

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        height_axis(inputs[0], self.order)
        common_dtype(inputs, NUMBERS)
        _, whole = self._shapes(inputs[0].shape)
        return [inputs[0].like(whole[:2] + self._grown(whole[2:], -1))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        parts, whole = self._shapes(inputs[0].shape)
        y = reshape(graph, transpose(graph, reshape(graph, inputs[0], parts), _TO_SPACE), whole)
        kept = (
            slice(low, n - high) for n, (low, high) in zip(whole[2:], self.margins, strict=True)
        )
        return [cut(graph, y, [slice(None), slice(None), *kept])]

    def reference(self, *inputs: Any) -> Any:
        (x,), block = inputs, self.block_size
        y = np.empty(self._shapes(x.shape)[1], x.dtype)
        for (i, j), part in zip(np.ndindex(block, block), np.split(x, block**2), strict=True):
            y[..., i::block, j::block] = part
        (top, bottom), (left, right) = self.margins
        return y[..., top : y.shape[2] - bottom, left : y.shape[3] - right]

    def gradient(self, back: Backward) -> None:
        back.add("SpaceToBatch", [back.dy()], [back.dx()], inherit=True)

    def to_onnx(self, onnx: Exporter, inputs: Sequence[str]) -> Sequence[str]:
        parts, whole = self._shapes(onnx.type_of(inputs[0]).shape)
        y = _onnx_regroup(onnx, inputs[0], (*parts[:2], -1, *parts[3:]), _TO_SPACE, whole)
        return [onnx.node("Pad", y, self._onnx_pads(onnx, 2, sign=-1))]

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        x = rng.normal(size=(8, 3, 2, 3)).astype(np.float32)
        yield Sample(x, pad=1, pad_t=0)
        yield Sample(x[:0])
        yield Sample(x, block_size=3, error="must divide")
