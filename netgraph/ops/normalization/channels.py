"""The base of the ops that have a scale and a bias per channel."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from netgraph.ir.export import Exporter
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator
from netgraph.ir.types import Shape, TensorType, require, require_shape
from netgraph.ops.images import Order
from netgraph.primitives import reshape


def with_channels_first(
    onnx: Exporter, x: str, order: Order, build: Callable[[str], str]
) -> Sequence[str]:
    """Apply an ONNX op, which knows only NCHW, to a tensor in either order."""
    if order == "NCHW":
        return [build(x)]
    last = onnx.type_of(x).ndim - 1
    y = build(onnx.node("Transpose", x, perm=[0, last, *range(1, last)]))
    return [onnx.node("Transpose", y, perm=[0, *range(2, last + 1), 1])]


def sample_images(
    rng: np.random.Generator, vectors: int
) -> Iterator[tuple[Order, np.ndarray, list[np.ndarray]]]:
    """Tensors of 4 channels, each with some positive per-channel vectors."""
    shapes: list[tuple[Order, Shape]] = [
        ("NCHW", (2, 4, 3, 2)),
        ("NHWC", (2, 5, 4)),
        ("NCHW", (0, 4, 3, 2)),
    ]
    for order, shape in shapes:
        x = rng.standard_normal(shape, np.float32)
        yield order, x, list(0.5 + rng.random((vectors, 4), np.float32))


class PerChannel(Operator):
    order: Order = "NCHW"

    def channel_axis(self, rank: int) -> int:
        return 1 if self.order == "NCHW" else rank - 1

    def other_axes(self, rank: int) -> Shape:
        return tuple(axis for axis in range(rank) if axis != self.channel_axis(rank))

    def channel_shape(self, shape: Shape) -> Shape:
        """The shape in which a per-channel vector broadcasts against `shape`."""
        return tuple(n if at == self.channel_axis(len(shape)) else 1 for at, n in enumerate(shape))

    def check_channels(self, x: TensorType, vectors: Mapping[str, TensorType]) -> TensorType:
        """Validate the per-channel inputs, and give their type."""
        require(x.ndim >= 2, "X needs a batch axis and a channel axis")
        shape = [x.shape[self.channel_axis(x.ndim)]]
        for role, vector in vectors.items():
            require_shape(f"{role} (one value per channel, in {self.order})", vector, shape)
        return TensorType(shape, x.dtype)

    def spread(self, graph: Graph, x: Value, *vectors: Value) -> list[Value]:
        return [reshape(graph, vector, self.channel_shape(x.shape)) for vector in vectors]

    def spread_arrays(self, x: np.ndarray, *vectors: np.ndarray) -> list[np.ndarray]:
        return [vector.reshape(self.channel_shape(x.shape)) for vector in vectors]
